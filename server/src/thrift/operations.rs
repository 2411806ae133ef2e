//! The calls that start, poll, fetch and cancel operations.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use skep_types::{Error, Result};
use skep_wire::messages::*;
use skep_wire::{Framing, MessageHeader, RowSetEncoder};
use tokio::time::timeout;

use super::{Peer, SUCCESS, create_handle_id, rows, to_error_status, to_status};
use crate::service::metadata::Call;
use crate::service::{Operation, State, Statement};

const MAX_FETCH_ROWS: usize = 100_000;

impl Peer {
    /// Compiles the statement before replying, even with `run_async`, because clients read `has_result_set` from the handle.
    pub(super) async fn execute_statement(&self, request: ExecuteRequest) -> Result<OperationHandle> {
        let statement = Statement {
            sql: request.statement,
            overlay: request.overlay.unwrap_or_default().into_iter().collect(),
            timeout: Duration::from_secs(request.timeout_seconds.unwrap_or(0).clamp(0, i32::MAX.into()) as u64),
        };
        let operation = self.service.execute_statement(&self.get_session(&request.session)?, statement)?;
        self.wait_for_handle(operation, OperationKind::EXECUTE_STATEMENT, request.run_async == Some(true)).await
    }

    pub(super) async fn execute_metadata_call(
        &self,
        session: &SessionHandle,
        kind: OperationKind,
        call: Call,
    ) -> Result<OperationHandle> {
        let session = self.get_session(session)?;
        let prepare_future = call.prepare(session.engine.clone()).boxed();
        self.wait_for_handle(
            self.service.start_operation(&session, String::new(), Duration::ZERO, |_| prepare_future)?,
            kind,
            false,
        )
        .await
    }

    async fn wait_for_handle(
        &self,
        operation: Arc<Operation>,
        kind: OperationKind,
        run_async: bool,
    ) -> Result<OperationHandle> {
        let result = if run_async {
            operation.wait_until_compiled().await
        } else {
            operation.wait_until_terminal().await.to_result()
        };
        result.inspect_err(|_| self.service.close_operation(&operation))?;
        Ok(OperationHandle {
            id: create_handle_id(operation.id, operation.secret),
            kind,
            has_result_set: operation.columns().is_some(),
            modified_rows: operation.modified_rows.get().map(|rows| (*rows as f64).into()),
        })
    }

    /// A long poll with a short timeout: JDBC cannot send a cancel request while this call is pending, whereas Python
    /// clients sleep for seconds between polls.
    pub(super) async fn get_operation_status(&self, request: OperationStatusRequest) -> OperationStatusResponse {
        let operation = match self.get_operation(&request.operation) {
            Ok(operation) => operation,
            Err(error) => {
                let status = to_error_status(&error);
                return OperationStatusResponse::new(status, None, None, None, None, None, None, None, None, None);
            }
        };
        let poll_timeout = Duration::from_millis(if operation.is_v6_client { 1000 } else { 100 });
        let state = timeout(poll_timeout, operation.wait_until_terminal()).await.unwrap_or(State::Running);
        let Status { sql_state, error_code, message, .. } = to_status(&state.to_result());
        OperationStatusResponse {
            status: SUCCESS,
            state: Some(match state {
                State::Compiling | State::Running => OperationState::RUNNING,
                State::Finished => OperationState::FINISHED,
                State::Failed(_) => OperationState::ERROR,
                State::Cancelled => OperationState::CANCELED,
                State::TimedOut => OperationState::TIMED_OUT,
            }),
            sql_state,
            error_code,
            message,
            started_millis: Some(to_epoch_millis(operation.start_time)),
            completed_millis: operation.end_time.get().copied().map(to_epoch_millis),
            has_result_set: Some(operation.columns().is_some()),
            progress: (request.include_progress == Some(true) && !state.is_terminal())
                .then(|| get_progress(&operation)),
            modified_rows: operation.modified_rows.get().map(|rows| *rows as i64),
        }
    }

    pub(super) fn get_result_schema(&self, request: OperationRequest) -> SchemaResponse {
        let schema = self
            .get_operation(&request.operation)
            .map(|operation| rows::convert_schema(operation.columns().unwrap_or_default(), operation.is_v6_client));
        SchemaResponse { status: to_status(&schema), schema: schema.ok() }
    }

    /// Returns the encoded reply to `call`.
    pub(super) async fn fetch_results(
        &self,
        request: FetchRequest,
        call: &MessageHeader,
        framing: Framing,
    ) -> io::Result<Vec<u8>> {
        let reply_with_error = |status| call.encode_reply(&FetchResponse::new(status, None, None), framing);
        if ![FetchOrientation::NEXT, FetchOrientation::FIRST].contains(&request.orientation) {
            let error = Error::unsupported("A fetch orientation other than FETCH_NEXT and FETCH_FIRST");
            return reply_with_error(Status { sql_state: Some("HY106".into()), ..to_error_status(&error) });
        }
        let operation = match self.get_operation(&request.operation) {
            Ok(operation) => operation,
            Err(error) => return reply_with_error(to_error_status(&error)),
        };
        let from_start = request.orientation == FetchOrientation::FIRST;
        let max_rows = usize::try_from(request.max_rows).ok().filter(|rows| (1..MAX_FETCH_ROWS).contains(rows));
        let max_rows = max_rows.unwrap_or(MAX_FETCH_ROWS);
        if request.kind == Some(FETCH_KIND_LOG) {
            let offset = if from_start { 0 } else { operation.log_position.load(Relaxed) };
            let mut lines = operation.job.log(offset);
            lines.truncate(max_rows);
            operation.log_position.store(offset + lines.len(), Relaxed);
            return rows::encode_log(RowSetEncoder::new(call, framing, offset, 1)?, &lines);
        }
        match operation.fetch_rows(max_rows, from_start).await {
            Ok((offset, batches)) => {
                let columns = operation.columns().unwrap_or_default();
                let encoder = RowSetEncoder::new(call, framing, offset, columns.len())?;
                rows::encode_batches(encoder, columns, &batches, operation.zone)
            }
            Err(error) => reply_with_error(to_error_status(&error)),
        }
    }

    /// Waits up to one second for the statement to stop, so that the next status poll returns a terminal state.
    pub(super) async fn cancel_operation(&self, request: OperationRequest) -> Result<()> {
        let operation = self.get_operation(&request.operation)?;
        operation.cancel();
        let _ = timeout(Duration::from_secs(1), operation.wait_until_terminal()).await;
        Ok(())
    }
}

fn get_progress(operation: &Operation) -> Progress {
    let skep_engine::Progress { total_bytes, bytes_read, rows_read } = operation.job.progress();
    let (read, total) = (format!("{:.1}", bytes_read as f64 / 1e6), format!("{:.1}", total_bytes as f64 / 1e6));
    // Beeline lays out exactly eight columns.
    let headers = ["STAGE", "", "STATUS", "MB", "MB READ", "ROWS", "", ""];
    Progress {
        headers: headers.map(Into::into).into(),
        rows: vec![["Scan", "", "RUNNING", &total, &read, &rows_read.to_string(), "", ""].map(Into::into).into()],
        fraction: (bytes_read as f64 / total_bytes.max(1) as f64).min(1.0).into(),
        status: ProgressStatus::IN_PROGRESS,
        summary: format!("{rows_read} rows, {read}/{total} MB"),
        started_millis: to_epoch_millis(operation.start_time),
    }
}

fn to_epoch_millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}
