//! The web console: static files inside the binary, which use only the REST API.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::service::Service;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: [(&str, &str); 8] =
    files!("index.html", "console.css", "main.js", "common.js", "editor.js", "queries.js", "sessions.js", "storage.js");

pub(super) fn create_routes() -> Router<Arc<Service>> {
    FILES.into_iter().fold(Router::new(), |router, (name, text)| {
        let (path, media_type) = match name.rsplit_once('.') {
            Some((_, "html")) => ("/".into(), "text/html; charset=utf-8"),
            Some((_, "css")) => (format!("/console/{name}"), "text/css; charset=utf-8"),
            _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
        };
        router.route(&path, get(move || async move { ([(CONTENT_TYPE, media_type)], text) }))
    })
}
