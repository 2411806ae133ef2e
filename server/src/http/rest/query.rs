//! Running a statement and streaming its rows in one request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::Response;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{JsonBody, OperationGuard, Result, bad_request_error, parameters, parse_id, stringify_settings};
use crate::http::problem::Problem;
use crate::http::results::{self, Encoder, RenderOptions, ResultSet};
use crate::service::{Caller, Operation, Service, SessionOptions, Statement};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct QueryRequest {
    /// One HiveQL statement.
    sql: String,
    /// The current database, when there is no `session`.
    database: Option<String>,
    /// The id of a session to run in. Without it, the statement has a session of its own.
    session: Option<String>,
    /// Settings for this statement alone.
    #[schema(value_type = Option<Object>)]
    settings: Option<BTreeMap<String, Value>>,
    /// An array of values for the statement's `?` marks, or an object of values for its `:name` marks.
    #[schema(value_type = Option<Value>)]
    parameters: Option<Box<RawValue>>,
    timeout_seconds: Option<u32>,
}

/// Runs a statement and streams its rows.
///
/// If it fails after rows have been sent, the body ends with the error, is not valid in its format, and is truncated.
#[utoipa::path(
    post, path = "/api/v1/query", tag = "statements", operation_id = "query", request_body = QueryRequest, params(RenderOptions),
    responses(
        (status = 200, description = "The rows, in the format that Accept asks for", content(
            (ResultSet = "application/json"),
            (String = "application/x-ndjson"),
            (String = "text/csv"),
            (String = "application/vnd.apache.arrow.stream"),
        )),
        (status = "default", description = "The statement or the request failed", body = Problem),
    )
)]
pub(super) async fn run_query(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Query(rendering): Query<RenderOptions>,
    headers: HeaderMap,
    JsonBody(request): JsonBody<QueryRequest>,
) -> Result<Response> {
    let format = results::negotiate_format(&headers)?;
    let operation = request.start_operation(&service, &caller).await?;
    let closing = OperationGuard(service, operation.clone());
    operation.wait_until_terminal().await.to_result()?;
    Ok(results::create_stream_response(Encoder::new(format, rendering, &operation)?, operation, closing))
}

impl QueryRequest {
    pub async fn start_operation(self, service: &Arc<Service>, caller: &Caller) -> Result<Arc<Operation>> {
        let sql = match &self.parameters {
            Some(values) => parameters::bind_parameters(&self.sql, values).map_err(bad_request_error)?,
            None => self.sql,
        };
        let mut statement = Statement {
            sql,
            timeout: Duration::from_secs(self.timeout_seconds.unwrap_or(0).into()),
            overlay: Vec::new(),
        };
        let settings = stringify_settings(self.settings.unwrap_or_default());
        let session = match (self.session, self.database) {
            (Some(_), Some(_)) => {
                return Err(bad_request_error(
                    "Specify `session` or `database`, not both: a session changes database with USE",
                ));
            }
            (Some(id), None) => {
                statement.overlay.extend(settings);
                service.get_session(caller, parse_id(&id))?
            }
            (None, database) => {
                let options = SessionOptions {
                    database,
                    settings: settings.collect(),
                    is_single_use: true,
                    ..Default::default()
                };
                service.open_session(caller, options).await?
            }
        };
        let started = service.execute_statement(&session, statement);
        if started.is_err() && session.is_single_use {
            service.close_session(&session);
        }
        Ok(started?)
    }
}
