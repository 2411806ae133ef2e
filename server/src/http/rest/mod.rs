//! REST, under `/api/v1`, and its OpenAPI document.

mod catalog;
mod operations;
mod parameters;
mod query;
mod sessions;
mod upload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use chrono::{DateTime, SecondsFormat, Utc};
use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa::OpenApi;
use uuid::Uuid;

use super::problem::Problem;
use crate::service::{Operation, Service};

type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Skep", description = "HiveQL over HTTP. A server that checks passwords accepts them by Basic authentication."),
    servers((url = "/")),
    paths(
        query::run_query,
        sessions::open_session, sessions::list_sessions, sessions::get_session, sessions::close_session,
        operations::start_operation, operations::list_operations, operations::get_operation, operations::fetch_rows,
        operations::cancel_operation, operations::close_operation,
        catalog::list_databases, catalog::list_tables, catalog::get_table, catalog::list_partitions,
        upload::upload_file,
    )
)]
struct Document;

pub(super) fn create_routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/openapi.json", get(async || Json(Document::openapi())))
        .route("/query", post(query::run_query))
        .route("/sessions", post(sessions::open_session).get(sessions::list_sessions))
        .route("/sessions/{id}", get(sessions::get_session).delete(sessions::close_session))
        .route("/operations", post(operations::start_operation).get(operations::list_operations))
        .route("/operations/{id}", get(operations::get_operation).delete(operations::close_operation))
        .route("/operations/{id}/rows", get(operations::fetch_rows))
        .route("/operations/{id}/cancel", post(operations::cancel_operation))
        .route("/databases", get(catalog::list_databases))
        .route("/databases/{database}/tables", get(catalog::list_tables))
        .route("/databases/{database}/tables/{table}", get(catalog::get_table))
        .route("/databases/{database}/tables/{table}/partitions", get(catalog::list_partitions))
        .route("/databases/{database}/tables/{table}/data", post(upload::upload_file))
}

/// A JSON request body. Content-Type is ignored so that `curl -d` works, and an empty body is parsed as `{}`.
struct JsonBody<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(|error| Problem::new(error.status(), error.body_text()))?;
        let json = if bytes.is_empty() { b"{}" } else { &bytes[..] };
        serde_json::from_slice(json)
            .map(Self)
            .map_err(|error| bad_request_error(format!("The request's JSON: {error}")))
    }
}

/// Closes an operation when the request or response stream that owns the guard is dropped.
struct OperationGuard(Arc<Service>, Arc<Operation>);

impl Drop for OperationGuard {
    fn drop(&mut self) {
        self.0.close_operation(&self.1);
    }
}

fn bad_request_error(message: impl ToString) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, message)
}

/// Returns the nil UUID, which matches nothing, if `text` is not a valid ID.
fn parse_id(text: &str) -> Uuid {
    text.parse().unwrap_or_default()
}

/// Settings may be given as strings, numbers or booleans.
fn stringify_settings(settings: BTreeMap<String, Value>) -> impl Iterator<Item = (String, String)> {
    settings.into_iter().map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), Into::into)))
}

fn format_timestamp(time: SystemTime) -> String {
    DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Millis, true)
}
