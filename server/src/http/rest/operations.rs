//! Asynchronous statements.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::query::QueryRequest;
use super::{JsonBody, Result, bad_request_error, format_timestamp, parse_id};
use crate::http::problem::{ErrorDetail, Problem};
use crate::http::results::{self, ColumnInfo, Encoder, RenderOptions, ResultSet};
use crate::service::{Caller, Operation, Service};

const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_PAGE_ROWS: usize = 100_000;

#[derive(Serialize, ToSchema)]
pub(super) struct OperationInfo {
    id: String,
    user: String,
    sql: String,
    /// `compiling`, `running`, `finished`, `failed`, `cancelled` or `timed_out`. A query is finished once it has rows to
    /// read, though it may compute the rest only as they are read.
    state: &'static str,
    /// Whether the engine is still executing it, so that it can be cancelled.
    active: bool,
    started: String,
    seconds: f64,
    progress: Progress,
    columns: Option<Vec<ColumnInfo>>,
    modified_rows: Option<u64>,
    error: Option<ErrorDetail>,
    /// Omitted from lists, like `plan`.
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<Vec<String>>,
    /// The operators, with their metrics so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Progress {
    total_bytes: u64,
    bytes_read: u64,
    rows_read: u64,
}

impl OperationInfo {
    fn summarize(operation: &Arc<Operation>) -> Self {
        let (state, progress) = (operation.state(), operation.job.progress());
        Self {
            id: operation.id.to_string(),
            user: operation.user.clone(),
            sql: operation.sql.clone(),
            state: state.name(),
            active: operation.is_active(),
            started: format_timestamp(operation.start_time),
            seconds: operation.elapsed().as_secs_f64(),
            progress: Progress {
                total_bytes: progress.total_bytes,
                bytes_read: progress.bytes_read,
                rows_read: progress.rows_read,
            },
            columns: operation.columns().map(|columns| columns.iter().map(ColumnInfo::new).collect()),
            modified_rows: operation.modified_rows.get().copied(),
            error: state.to_result().err().map(|error| Problem::from(error).error),
            log: None,
            plan: None,
        }
    }

    fn describe(operation: &Arc<Operation>) -> Json<Self> {
        Json(Self { log: Some(operation.job.log(0)), plan: operation.job.plan(), ..Self::summarize(operation) })
    }
}

/// Starts a statement, and responds once it has compiled.
#[utoipa::path(
    post, path = "/api/v1/operations", tag = "statements", request_body = QueryRequest,
    responses((status = 202, description = "The operation", body = OperationInfo), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn start_operation(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    JsonBody(request): JsonBody<QueryRequest>,
) -> Result<(StatusCode, Json<OperationInfo>)> {
    let operation = request.start_operation(&service, &caller).await?;
    operation.wait_until_compiled().await.inspect_err(|_| service.close_operation(&operation))?;
    Ok((StatusCode::ACCEPTED, OperationInfo::describe(&operation)))
}

/// Lists the open and recent statements that the caller may see, of every front end.
#[utoipa::path(
    get, path = "/api/v1/operations", tag = "statements",
    responses((status = 200, description = "Newest first", body = [OperationInfo]))
)]
pub(super) async fn list_operations(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
) -> Json<Vec<OperationInfo>> {
    Json(service.list_statements(&caller).iter().map(OperationInfo::summarize).collect())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct WaitParameters {
    /// Wait up to this long, and at most a minute, for the statement to end.
    wait_millis: Option<u64>,
}

/// Returns a statement's state, progress, log and plan.
#[utoipa::path(
    get, path = "/api/v1/operations/{id}", tag = "statements", params(("id" = String, Path), WaitParameters),
    responses((status = 200, description = "The operation", body = OperationInfo), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn get_operation(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(WaitParameters { wait_millis }): Query<WaitParameters>,
) -> Result<Json<OperationInfo>> {
    let operation = service.get_statement(&caller, parse_id(&id))?;
    let _ =
        timeout(Duration::from_millis(wait_millis.unwrap_or(0)).min(MAX_WAIT), operation.wait_until_terminal()).await;
    Ok(OperationInfo::describe(&operation))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Page {
    /// From 1 to 100,000; 1,000 by default.
    limit: Option<usize>,
    /// The expected offset of the page, or 0 to rewind. A mismatch is an error, which detects a lost page.
    offset: Option<usize>,
}

/// Returns the next page of rows, waiting for it if necessary. An empty page marks the end.
#[utoipa::path(
    get, path = "/api/v1/operations/{id}/rows", tag = "statements", operation_id = "rows", params(("id" = String, Path), Page, RenderOptions),
    responses((status = 200, description = "In any format of /query", body = ResultSet), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn fetch_rows(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(Page { limit, offset }): Query<Page>,
    Query(rendering): Query<RenderOptions>,
    headers: HeaderMap,
) -> Result<Response> {
    let (format, limit) = (results::negotiate_format(&headers)?, limit.unwrap_or(1000));
    if !(1..=MAX_PAGE_ROWS).contains(&limit) {
        return Err(bad_request_error(format!("`limit` must be from 1 to {MAX_PAGE_ROWS}")));
    }
    let operation = service.get_operation(&caller, parse_id(&id))?;
    let (position, _) = operation.fetch_rows(0, offset == Some(0)).await?;
    if offset.is_some_and(|offset| offset != position) {
        return Err(Problem::new(StatusCode::CONFLICT, format!("The next page starts at row {position}")));
    }
    let (_, batches) = operation.fetch_rows(limit, false).await?;
    Ok(results::create_page_response(Encoder::new(format, rendering, &operation)?, &batches)?)
}

/// Stops a statement. A write that has begun to commit still finishes.
#[utoipa::path(
    post, path = "/api/v1/operations/{id}/cancel", tag = "statements", operation_id = "cancel", params(("id" = String, Path)),
    responses((status = 200, description = "The operation", body = OperationInfo), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn cancel_operation(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<Json<OperationInfo>> {
    let operation = service.get_statement(&caller, parse_id(&id))?;
    operation.cancel();
    let _ = timeout(Duration::from_secs(1), operation.wait_until_terminal()).await;
    Ok(OperationInfo::describe(&operation))
}

/// Stops a statement if it runs, and frees its rows.
#[utoipa::path(
    delete, path = "/api/v1/operations/{id}", tag = "statements", params(("id" = String, Path)),
    responses((status = 204, description = "Closed"), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn close_operation(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    service.close_operation(&service.get_operation(&caller, parse_id(&id))?);
    Ok(StatusCode::NO_CONTENT)
}
