//! One statement or metadata call, from its start until the client closes it.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use arrow::array::RecordBatch;
use futures::FutureExt;
use futures::future::BoxFuture;
use skep_engine::{Job, Prepared};
use skep_settings::keys;
use skep_types::{Column, Error, ErrorKind, Result, TimeZone};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::audit::redact_statement;
use super::cursor::Cursor;
use super::{Caller, HISTORY_LENGTH, INVALID_HANDLE, LastUsed, Service, Session, service_error};

/// A query is reported as finished once this many rows, or all rows, are buffered. The rest are computed on demand.
const ROWS_READ_AHEAD: usize = 10_000;

#[derive(Debug, Clone)]
pub enum State {
    Compiling,
    Running,
    Finished,
    Failed(Error),
    Cancelled,
    TimedOut,
}

impl State {
    pub fn is_terminal(&self) -> bool {
        !matches!(self, Self::Compiling | Self::Running)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Compiling => "compiling",
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Failed(_) => "failed",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed_out",
        }
    }

    /// Returns the error for a failed, cancelled or timed-out state.
    pub fn to_result(&self) -> Result<()> {
        match self {
            Self::Failed(error) => Err(error.clone()),
            Self::Cancelled => Err(Error::cancelled()),
            Self::TimedOut => Err(Error::new(ErrorKind::Cancelled, "Query timed out")),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Default)]
pub struct Statement {
    pub sql: String,
    /// Settings that apply only to this statement.
    pub overlay: Vec<(String, String)>,
    /// Zero means no timeout.
    pub timeout: Duration,
}

pub struct Operation {
    pub id: Uuid,
    pub secret: Uuid,
    pub login: Caller,
    /// The effective user.
    pub user: String,
    /// The start of the statement, without secrets. Empty for a metadata call.
    pub sql: String,
    pub job: Arc<Job>,
    pub zone: TimeZone,
    pub is_v6_client: bool,
    pub start_time: SystemTime,
    pub end_time: OnceLock<SystemTime>,
    /// Set when compilation ends, to `None` for a statement without a result set.
    columns: OnceLock<Option<Vec<Column>>>,
    pub modified_rows: OnceLock<u64>,
    /// How many lines of the log the client has read.
    pub log_position: AtomicUsize,
    pub last_used: LastUsed,
    session: Weak<Session>,
    state: watch::Sender<State>,
    cursor: Mutex<Cursor>,
    timeout: Option<Duration>,
    timed_out: AtomicBool,
    cancellation: CancellationToken,
}

impl Service {
    /// Starts a statement. It runs in the background until it ends or is cancelled.
    pub fn execute_statement(self: &Arc<Self>, session: &Arc<Session>, statement: Statement) -> Result<Arc<Operation>> {
        let Statement { sql, overlay, timeout } = statement;
        let (engine, redacted_sql) = (session.engine.clone(), redact_statement(&sql));
        self.start_operation(session, redacted_sql, timeout, |job| {
            async move { engine.prepare(&sql, &overlay, job).await }.boxed()
        })
    }

    /// Starts an operation that `prepare` builds. `sql` is its text for display.
    pub fn start_operation(
        self: &Arc<Self>,
        session: &Arc<Session>,
        sql: String,
        timeout: Duration,
        prepare: impl FnOnce(Arc<Job>) -> BoxFuture<'static, Result<Prepared>>,
    ) -> Result<Arc<Operation>> {
        self.ensure_not_draining()?;
        let settings = session.engine.settings();
        let timeouts = [timeout, settings.get_duration(&keys::QUERY_TIMEOUT)];
        let operation = Arc::new(Operation {
            id: Uuid::new_v4(),
            secret: Uuid::new_v4(),
            login: session.login.clone(),
            user: session.engine.user().into(),
            sql,
            job: Job::new(),
            zone: settings.get_time_zone()?,
            is_v6_client: session.is_v6_client,
            start_time: SystemTime::now(),
            end_time: OnceLock::new(),
            columns: OnceLock::new(),
            modified_rows: OnceLock::new(),
            log_position: AtomicUsize::new(0),
            last_used: LastUsed::now(),
            session: Arc::downgrade(session),
            state: watch::Sender::new(State::Compiling),
            cursor: Mutex::default(),
            timeout: timeouts.into_iter().filter(|timeout| !timeout.is_zero()).min(),
            timed_out: AtomicBool::new(false),
            cancellation: CancellationToken::new(),
        });
        self.operations.lock().insert(operation.id, operation.clone());
        session.add_operation(&operation).inspect_err(|_| drop(self.operations.lock().remove(&operation.id)))?;
        let (service, running, prepare_future) = (self.clone(), operation.clone(), prepare(operation.job.clone()));
        let database = session.engine.database();
        tokio::spawn(async move {
            let result = running.run_with_timeout(running.run(prepare_future)).await;
            let state = result.map_or_else(|error| running.get_failure_state(error), |()| State::Finished);
            running.end_time.get_or_init(SystemTime::now);
            running.last_used.touch();
            if !running.sql.is_empty() {
                service.metrics.record_statement(&state, running.elapsed());
                service.audit.record_statement(&running, &database, &state);
            }
            running.state.send_replace(state);
            if running.cancellation.is_cancelled() {
                running.discard_rows();
            }
        });
        Ok(operation)
    }

    /// Returns the caller's open operation `id`, and resets its idle timer and its session's.
    pub fn get_operation(&self, caller: &Caller, id: Uuid) -> Result<Arc<Operation>> {
        let operation = self.operations.lock().get(&id).cloned();
        let operation = operation.filter(|operation| self.may_use(caller, &operation.login.user));
        operation.inspect(|operation| operation.touch()).ok_or_else(|| invalid_operation_error(id))
    }

    /// Returns the open or recent statement `id`, if the caller may monitor it.
    pub fn get_statement(&self, caller: &Caller, id: Uuid) -> Result<Arc<Operation>> {
        let recent = || self.history.lock().iter().find(|operation| operation.id == id).cloned();
        let open = self.operations.lock().get(&id).cloned();
        let operation = open.or_else(recent).filter(|operation| self.may_monitor(caller, &operation.login.user));
        operation.inspect(|operation| operation.touch()).ok_or_else(|| invalid_operation_error(id))
    }

    pub fn list_open_operations(&self) -> Vec<Arc<Operation>> {
        self.operations.lock().values().cloned().collect()
    }

    /// Lists the open and recent statements that the caller may monitor, newest first.
    pub fn list_statements(&self, caller: &Caller) -> Vec<Arc<Operation>> {
        let mut all = self.list_open_operations();
        all.extend(self.history.lock().iter().cloned());
        all.retain(|operation| !operation.sql.is_empty() && self.may_monitor(caller, &operation.login.user));
        all.sort_by_key(|operation| std::cmp::Reverse(operation.start_time));
        all
    }

    /// Cancels the operation, frees its rows, and closes its session if that is single-use.
    pub fn close_operation(self: &Arc<Self>, operation: &Arc<Operation>) {
        operation.cancel();
        if let Some(session) = operation.session.upgrade()
            && session.remove_operation(operation)
            && session.is_single_use
        {
            self.close_session(&session);
        }
        if self.operations.lock().remove(&operation.id).is_some() && !operation.sql.is_empty() {
            let mut history = self.history.lock();
            history.truncate(HISTORY_LENGTH - 1);
            history.push_front(operation.clone());
        }
    }
}

impl Operation {
    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// The result's columns, once the statement has compiled and if it has a result.
    pub fn columns(&self) -> Option<&[Column]> {
        self.columns.get()?.as_deref()
    }

    pub fn elapsed(&self) -> Duration {
        self.end_time.get().copied().unwrap_or_else(SystemTime::now).duration_since(self.start_time).unwrap_or_default()
    }

    /// Waits until compilation ends, and returns its error if it failed.
    pub async fn wait_until_compiled(&self) -> Result<()> {
        let state = self.wait_for_state(|state| !matches!(state, State::Compiling)).await;
        if self.columns.get().is_some() { Ok(()) } else { state.to_result() }
    }

    pub async fn wait_until_terminal(&self) -> State {
        self.wait_for_state(State::is_terminal).await
    }

    async fn wait_for_state(&self, test: fn(&State) -> bool) -> State {
        let _ = self.state.subscribe().wait_for(test).await;
        self.state()
    }

    /// Requests cancellation. A write that has started to commit still completes, and its state is then `Finished`.
    pub fn cancel(self: &Arc<Self>) {
        self.job.cancel();
        self.cancellation.cancel();
        if self.state().is_terminal() {
            self.discard_rows();
        }
    }

    /// Whether the operation is running, or a client is still fetching its rows.
    pub fn is_in_use(&self) -> bool {
        !self.state().is_terminal()
            || self.last_used.idle_duration() < Duration::from_secs(1)
            || self.cursor.try_lock().is_err()
    }

    /// Whether the engine is still executing it, which can continue while a client fetches rows.
    pub fn is_active(&self) -> bool {
        !self.state().is_terminal() || self.cursor.try_lock().map_or(true, |cursor| cursor.is_streaming())
    }

    /// Returns the offset of the next row, and up to `rows` rows. An empty result marks the end.
    pub async fn fetch_rows(&self, rows: usize, from_start: bool) -> Result<(usize, Vec<RecordBatch>)> {
        self.wait_until_terminal().await;
        let mut cursor = self.cursor.lock().await;
        self.state().to_result()?;
        if self.columns().is_none() {
            return Err(Error::execution("The statement has no result set"));
        }
        if self.cancellation.is_cancelled() {
            return self.get_failure_state(Error::cancelled()).to_result().map(|()| Default::default());
        }
        if from_start {
            cursor.rewind()?;
        }
        if let Err(error) = self.run_with_timeout(self.fill_cursor(&mut cursor, rows)).await {
            // The stream cannot resume, and a failure must not be mistaken for the end of the result.
            *cursor = Cursor::default();
            self.state.send_replace(self.get_failure_state(error));
            self.state().to_result()?;
        }
        self.touch();
        Ok((cursor.position, cursor.take_rows(rows)))
    }

    async fn run(&self, prepare_future: BoxFuture<'static, Result<Prepared>>) -> Result<()> {
        let prepared = prepare_future.await?;
        self.columns.get_or_init(|| prepared.columns.clone());
        self.state.send_replace(State::Running);
        if self.cancellation.is_cancelled() {
            return Err(Error::cancelled());
        }
        let output = prepared.run().await?;
        output.modified_rows.inspect(|rows| _ = self.modified_rows.set(*rows));
        let mut cursor = Cursor::new(output.rows);
        if self.columns().is_some() {
            self.fill_cursor(&mut cursor, ROWS_READ_AHEAD).await?;
        }
        *self.cursor.lock().await = cursor;
        Ok(())
    }

    async fn fill_cursor(&self, cursor: &mut Cursor, rows: usize) -> Result<()> {
        self.cancellation.run_until_cancelled(cursor.fill(rows)).await.unwrap_or_else(|| Err(Error::cancelled()))
    }

    /// Awaits `work`, and requests cancellation if the timeout expires. A panic fails only this operation.
    async fn run_with_timeout(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let timer = async {
            if let Some(timeout) = self.timeout {
                tokio::time::sleep(timeout).await;
                self.timed_out.store(true, Relaxed);
                self.job.cancel();
                self.cancellation.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            result = AssertUnwindSafe(work).catch_unwind() => {
                result.unwrap_or_else(|_| Err(Error::internal("The statement panicked; see the server's log")))
            }
            never = timer => never,
        }
    }

    fn get_failure_state(&self, error: Error) -> State {
        match error.kind {
            ErrorKind::Cancelled if self.timed_out.load(Relaxed) => State::TimedOut,
            ErrorKind::Cancelled => State::Cancelled,
            _ => State::Failed(error),
        }
    }

    /// Frees the rows of a cancelled operation. A fetch in progress holds the cursor, but releases it promptly.
    fn discard_rows(self: &Arc<Self>) {
        match self.cursor.try_lock() {
            Ok(mut cursor) => *cursor = Cursor::default(),
            Err(_) => {
                let operation = self.clone();
                tokio::spawn(async move { *operation.cursor.lock().await = Cursor::default() });
            }
        }
    }

    fn touch(&self) {
        self.last_used.touch();
        self.session.upgrade().inspect(|session| session.last_used.touch());
    }
}

pub fn invalid_operation_error(id: Uuid) -> Error {
    service_error(INVALID_HANDLE, format!("Invalid OperationHandle: OperationHandle [{id}]"))
}
