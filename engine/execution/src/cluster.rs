//! The interface to a scheduler and its workers.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion_common::config::SpillCompression;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use skep_types::{Error, Result};
use skep_warehouse::FileSystems;

use crate::context::ExecutionContext;
pub use crate::physical::stages::{ExchangeKind, ShuffleInput};

/// A scheduler with its workers.
pub trait Cluster: fmt::Debug + Send + Sync {
    /// Returns the total number of cores of all workers, which is at least 1.
    fn count_cores(&self) -> BoxFuture<'_, Result<usize>>;

    /// Runs every stage, then streams the rows of the [`ExchangeKind::Result`] stages, partition by partition.
    /// Dropping the stream cancels the job.
    fn submit_job(&self, job: JobSubmission) -> BoxStream<'static, Result<JobEvent>>;
}

/// One attempt at a statement.
pub struct JobSubmission {
    /// The serialized settings and function context, which every worker receives once.
    pub config: Bytes,
    /// A stage reads only earlier stages.
    pub stages: Vec<StageDescriptor>,
    /// The compression of shuffle files.
    pub compression: SpillCompression,
}

pub struct StageDescriptor {
    /// The serialized physical plan, which names no input file.
    pub plan: Bytes,
    /// For each partition, the serialized splits that it reads.
    pub partition_splits: Vec<Bytes>,
    pub schema: SchemaRef,
    pub inputs: Vec<usize>,
    pub exchange_kind: ExchangeKind,
}

pub enum JobEvent {
    /// A task's serialized metrics.
    Metrics(Bytes),
    Rows {
        stage: usize,
        rows: RecordBatch,
    },
}

/// What a worker decodes and runs one statement's plans with.
pub struct WorkerContext {
    pub execution: ExecutionContext,
    pub functions: skep_functions::Context,
    pub format_options: skep_formats::Options,
    pub files: Arc<FileSystems>,
}

/// The error code of a failure that another attempt can recover from. Hive uses it for a failed MapReduce job.
pub const RETRYABLE_ERROR_CODE: i32 = 2;

/// Returns the error for an unreachable worker, scheduler or shuffle file.
pub fn retryable_error(cause: impl fmt::Display) -> Error {
    Error { code: Some(RETRYABLE_ERROR_CODE), ..Error::execution(format!("A part of the cluster was lost: {cause}")) }
}

pub fn to_json(message: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(message).map_err(|error| Error::internal(format!("cannot serialize a cluster message: {error}")))
}

pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(malformed_message_error)
}

pub(crate) fn malformed_message_error(cause: impl fmt::Display) -> Error {
    Error::execution(format!("Malformed cluster message: {cause}"))
        .with_hint("Run the same build of Skep on the server, the scheduler and every worker.")
}
