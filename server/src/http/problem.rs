//! Errors as HTTP responses: a status, and Hive's error code, SQLSTATE and message.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use skep_types::{Error, ErrorKind};
use utoipa::ToSchema;

use crate::service::{FORBIDDEN, INVALID_HANDLE, UNAVAILABLE, format_error};

#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Problem {
    #[serde(skip)]
    status: StatusCode,
    pub error: ErrorDetail,
}

#[derive(Debug, Serialize, ToSchema)]
pub(super) struct ErrorDetail {
    /// Hive's error code, or 0 for an invalid request.
    code: i32,
    sql_state: String,
    message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        let sql_state = if status == StatusCode::UNAUTHORIZED { "28000" } else { "HY000" };
        Self { status, error: ErrorDetail { code: 0, sql_state: sql_state.into(), message: message.to_string() } }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match (error.code, error.kind) {
            (Some(UNAVAILABLE), _) => StatusCode::SERVICE_UNAVAILABLE,
            (Some(FORBIDDEN), _) => StatusCode::FORBIDDEN,
            (Some(INVALID_HANDLE | 10001 | 10006 | 10072), _) => StatusCode::NOT_FOUND,
            (Some(10073 | 10118), _) | (_, ErrorKind::Cancelled) => StatusCode::CONFLICT,
            (_, ErrorKind::Parse | ErrorKind::Semantic | ErrorKind::Unsupported) => StatusCode::BAD_REQUEST,
            (_, ErrorKind::Execution) => StatusCode::UNPROCESSABLE_ENTITY,
            (_, ErrorKind::Internal) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let (code, sql_state) = (error.vendor_code(), error.sql_state().into());
        Self { status, error: ErrorDetail { code, sql_state, message: format_error(&error) } }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Basic realm=\"Skep\", charset=\"UTF-8\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

pub(super) async fn handle_unknown_path() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "No such path. Thrift is at /cliservice, and REST under /api/v1.")
}

/// Converts the plain-text errors of the router and its extractors to the JSON error format.
pub(super) async fn convert_error_to_json(response: Response) -> Response {
    let status = response.status();
    if status.as_u16() < 400
        || response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 1 << 16).await.ok().filter(|text| !text.is_empty());
    let message = text.map_or(status.to_string(), |text| String::from_utf8_lossy(&text).into());
    let mut problem = Problem::new(status, message).into_response();
    problem.headers_mut().extend(parts.headers.remove(header::ALLOW).map(|allowed| (header::ALLOW, allowed)));
    problem
}
