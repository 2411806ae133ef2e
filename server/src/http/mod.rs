//! The HTTP port: Thrift, REST, the web console, health and metrics.

mod console;
mod guard;
mod problem;
mod rest;
mod results;
mod thrift;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use problem::Problem;
use serde_json::{Value, json};
use tower::Layer;

use crate::service::{Service, UNAVAILABLE, service_error};
use crate::stream::Stream;
use crate::{MAX_MESSAGE_BYTES, Network};

/// The idle timeout between requests and within an upload.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The address of the client.
#[derive(Debug, Clone)]
struct PeerAddress(String);

pub(crate) fn create_router(service: Arc<Service>, network: &Network) -> Router {
    let site = guard::ListenerProperties { is_loopback: network.bind.is_loopback(), is_secure: network.tls.is_some() };
    let configured_path = service.policy.thrift_path.as_deref();
    let thrift_paths: BTreeSet<_> = ["/", "/cliservice", "/cliservice/"].into_iter().chain(configured_path).collect();
    let thrift =
        thrift_paths.into_iter().fold(Router::new(), |router, path| router.route(path, post(thrift::handle_call)));
    thrift
        .merge(console::create_routes())
        .nest("/api/v1", rest::create_routes().layer(middleware::map_response(problem::convert_error_to_json)))
        .route("/metrics", get(get_metrics))
        .layer(middleware::from_fn_with_state((service.clone(), site), guard::authenticate))
        .route("/health", get(check_health))
        .fallback(problem::handle_unknown_path)
        .layer(middleware::from_fn_with_state(site, guard::check_origin))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
        .with_state(service)
}

pub(crate) async fn serve_connection(router: Router, stream: Box<dyn Stream>, address: String) -> io::Result<()> {
    let service = TowerToHyperService::new(Extension(PeerAddress(address)).layer(router));
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

/// Requires no authentication, so that a load balancer can call it.
async fn check_health(State(service): State<Arc<Service>>) -> Result<Json<Value>, Problem> {
    service.ensure_not_draining()?;
    let ping = tokio::time::timeout(Duration::from_secs(3), service.engine.warehouse().ping_metastore());
    if !matches!(ping.await, Ok(Ok(()))) {
        return Err(service_error(UNAVAILABLE, "The metastore is not responding").into());
    }
    Ok(Json(json!({"status": "ok", "version": env!("CARGO_PKG_VERSION")})))
}

async fn get_metrics(State(service): State<Arc<Service>>) -> Result<impl IntoResponse, Problem> {
    let text = service.encode_metrics().map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
