//! The state that one running statement shares with its caller: cancellation, log, progress and plan metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use skep_formats::{MalformedReport, SharedMalformedReport};
use skep_storage::network::Cancellation;
use skep_types::{Error, Result};
use tokio_util::sync::CancellationToken;

#[derive(Debug, Default)]
pub struct Job {
    cancellation: CancellationToken,
    log: Mutex<Vec<String>>,
    plan: Mutex<Option<Arc<dyn PlanMetrics>>>,
    total_bytes: AtomicU64,
    bytes_read: AtomicU64,
    rows_read: AtomicU64,
    pub malformed: SharedMalformedReport,
}

const WARNING_PREFIX: &str = "WARN  : ";

/// A plan that can describe its operators, with their metrics so far.
pub trait PlanMetrics: std::fmt::Debug + Send + Sync {
    fn format_metrics(&self) -> String;
}

/// A finished plan is retained as text, because its operators reference hash tables and file lists.
impl PlanMetrics for String {
    fn format_metrics(&self) -> String {
        self.clone()
    }
}

/// How much of its input files a statement has read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub total_bytes: u64,
    pub bytes_read: u64,
    pub rows_read: u64,
}

impl Job {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Stops the statement. A write that has begun to commit still finishes, and reports success.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    /// For loops that do not wait, and so cannot be dropped midway.
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Runs `work` until it ends or the job is cancelled. It must be safe to drop at any await point.
    pub async fn run_cancellable<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.cancellation.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::cancelled()))
    }

    /// Lets cancellation interrupt `work`'s reads from a store, which block and so cannot be dropped.
    pub fn with_cancellation_scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        Cancellation::from_token(self.cancellation.clone()).scope(work)
    }

    pub fn info(&self, message: impl AsRef<str>) {
        self.log.lock().push(format!("INFO  : {}", message.as_ref()));
    }

    pub fn warn(&self, message: impl AsRef<str>) {
        self.log.lock().push(format!("{WARNING_PREFIX}{}", message.as_ref()));
    }

    /// The log's lines after the first `skip`.
    pub fn log(&self, skip: usize) -> Vec<String> {
        self.log.lock().iter().skip(skip).cloned().collect()
    }

    /// The log's warnings, without their level.
    pub fn get_warnings(&self) -> Vec<String> {
        self.log.lock().iter().filter_map(|line| line.strip_prefix(WARNING_PREFIX)).map(String::from).collect()
    }

    pub fn progress(&self) -> Progress {
        Progress {
            total_bytes: self.total_bytes.load(Relaxed),
            bytes_read: self.bytes_read.load(Relaxed),
            rows_read: self.rows_read.load(Relaxed),
        }
    }

    /// The operators of the statement with their metrics so far, if it has any.
    pub fn plan(&self) -> Option<String> {
        self.plan.lock().as_ref().map(|plan| plan.format_metrics())
    }

    pub fn set_plan(&self, plan: Arc<dyn PlanMetrics>) {
        *self.plan.lock() = Some(plan);
    }

    /// Replaces the progress with the totals that a cluster's tasks have reported.
    pub fn set_progress(&self, bytes_read: u64, rows_read: u64, malformed: MalformedReport) {
        self.bytes_read.store(bytes_read.min(self.total_bytes.load(Relaxed)), Relaxed);
        self.rows_read.store(rows_read, Relaxed);
        *self.malformed.lock() = malformed;
    }

    /// Before the statement starts again.
    pub fn reset_progress(&self) {
        for count in [&self.total_bytes, &self.bytes_read, &self.rows_read] {
            count.store(0, Relaxed);
        }
        *self.malformed.lock() = Default::default();
    }

    /// Releases the operators and logs the read totals, however the work ends.
    pub fn finish_plan_on_drop(&self) -> impl Drop + '_ {
        struct Finish<'a>(&'a Job);
        impl Drop for Finish<'_> {
            fn drop(&mut self) {
                let mut plan = self.0.plan.lock();
                *plan = plan.take().map(|plan| Arc::new(plan.format_metrics()) as Arc<dyn PlanMetrics>);
                let malformed = std::mem::take(&mut *self.0.malformed.lock());
                malformed.format_warnings().iter().for_each(|warning| self.0.warn(warning));
            }
        }
        Finish(self)
    }

    pub fn add_total_bytes(&self, bytes: u64) {
        self.total_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn record_read(&self, bytes: u64, rows: u64) {
        self.bytes_read.fetch_add(bytes, Relaxed);
        self.rows_read.fetch_add(rows, Relaxed);
    }
}

/// Converts the error of a task that panicked or was aborted.
pub fn from_join_error(error: tokio::task::JoinError) -> Error {
    if error.is_cancelled() { Error::cancelled() } else { Error::internal(error.to_string()) }
}
