//! The scheduler's gRPC service. Every call is a bidirectional stream, and closing it cancels the work that it started.
//!
//! Ballista's own service is not exposed: it would plan and run whatever DataFusion can, on any file.

use ballista_core::serde::protobuf::{ExecutorRegistration, PartitionLocation, TaskDefinition, TaskStatus};
use bytes::Bytes;
use futures::Stream;
use prost::{Enumeration, Message, Oneof};
use skep_types::Error;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

/// From a server: [`Empty`], answered by [`CoreCount`].
pub const COUNT_CORES: &str = "/skep.Scheduler/CountCores";
/// From a server: one [`Submission`], answered by [`JobUpdate`]s.
pub const RUN: &str = "/skep.Scheduler/Run";
/// From a worker: [`WorkerMessage`], answered by [`SchedulerCommand`]s.
pub const JOIN: &str = "/skep.Scheduler/Join";

/// A submission lists every file that a statement reads.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

#[derive(Clone, Message)]
pub struct Empty {}

#[derive(Clone, Message)]
pub struct CoreCount {
    #[prost(uint32, tag = "1")]
    pub count: u32,
}

#[derive(Clone, Message)]
pub struct Submission {
    #[prost(bytes = "bytes", tag = "1")]
    pub config: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub stages: Vec<Stage>,
    /// The name of a shuffle codec in Ballista.
    #[prost(string, tag = "3")]
    pub compression: String,
}

#[derive(Clone, Message)]
pub struct Stage {
    #[prost(message, optional, tag = "1")]
    pub schema: Option<datafusion_proto::protobuf::Schema>,
    /// One entry for each partition.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub partition_splits: Vec<Bytes>,
    #[prost(uint32, repeated, tag = "3")]
    pub inputs: Vec<u32>,
    #[prost(enumeration = "ExchangeKind", tag = "4")]
    pub exchange_kind: i32,
    #[prost(uint32, repeated, tag = "5")]
    pub hash_columns: Vec<u32>,
    #[prost(uint32, tag = "6")]
    pub hash_partition_count: u32,
    #[prost(bytes = "bytes", tag = "7")]
    pub plan: Bytes,
}

/// As [`skep_engine::cluster::ExchangeKind`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
pub enum ExchangeKind {
    Hash = 0,
    Broadcast = 1,
    Materialized = 2,
    Result = 3,
}

/// The shuffle files of the final stage of one of Ballista's jobs.
#[derive(Clone, Message)]
pub struct StageOutput {
    #[prost(uint32, tag = "1")]
    pub stage: u32,
    #[prost(message, optional, tag = "2")]
    pub schema: Option<datafusion_proto::protobuf::Schema>,
    #[prost(uint32, tag = "3")]
    pub partition_count: u32,
    /// At most one for each partition.
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<PartitionLocation>,
}

#[derive(Clone, Message)]
pub struct JobUpdate {
    #[prost(oneof = "UpdateKind", tags = "1, 2, 3")]
    pub kind: Option<UpdateKind>,
}

#[derive(Clone, Oneof)]
pub enum UpdateKind {
    #[prost(bytes = "bytes", tag = "1")]
    Metrics(Bytes),
    /// The workers retain these files until the call ends.
    #[prost(message, tag = "2")]
    Finished(StageOutputs),
    /// From [`encode_error`].
    #[prost(string, tag = "3")]
    Failed(String),
}

#[derive(Clone, Message)]
pub struct StageOutputs {
    #[prost(message, repeated, tag = "1")]
    pub outputs: Vec<StageOutput>,
}

/// A worker's first message has only `registration`, and each later one is about one task.
#[derive(Clone, Message)]
pub struct WorkerMessage {
    #[prost(message, optional, tag = "1")]
    pub registration: Option<ExecutorRegistration>,
    #[prost(string, tag = "2")]
    pub statement_id: String,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub metrics: Option<Bytes>,
    #[prost(message, optional, tag = "4")]
    pub status: Option<TaskStatus>,
    /// Sent once for every task, whether it succeeded or failed.
    #[prost(uint32, tag = "5")]
    pub freed_cores: u32,
}

#[derive(Clone, Message)]
pub struct SchedulerCommand {
    #[prost(string, tag = "1")]
    pub statement_id: String,
    #[prost(oneof = "CommandKind", tags = "2, 3, 4")]
    pub kind: Option<CommandKind>,
}

#[derive(Clone, Oneof)]
pub enum CommandKind {
    /// Precedes the statement's first task on this worker, and has no stages.
    #[prost(message, tag = "2")]
    Prepare(Submission),
    #[prost(message, tag = "3")]
    Launch(TaskDefinition),
    /// Cancels the statement's tasks, and deletes its shuffle files.
    #[prost(message, tag = "4")]
    Release(Empty),
}

pub async fn start_call<Sent: Message + 'static, Received: Message + Default + 'static>(
    channel: &Channel,
    path: &'static str,
    messages: impl Stream<Item = Sent> + Send + 'static,
) -> Result<Streaming<Received>, Status> {
    let mut client = tonic::client::Grpc::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let path = PathAndQuery::from_static(path);
    Ok(client.streaming(Request::new(messages), path, ProstCodec::default()).await?.into_inner())
}

/// Creates the server side of [`start_call`].
pub fn create_handler<Received, Sent, Responses, HandlerFuture>(
    handle_request: impl Fn(Request<Streaming<Received>>) -> HandlerFuture + Clone + Send + Sync + 'static,
) -> axum::routing::MethodRouter
where
    Received: Message + Default + 'static,
    Sent: Message + 'static,
    Responses: Stream<Item = Result<Sent, Status>> + Send + 'static,
    HandlerFuture: Future<Output = Result<Responses, Status>> + Send + 'static,
{
    axum::routing::post(move |request: axum::extract::Request| async move {
        let service =
            tower::service_fn(move |request| futures::TryFutureExt::map_ok(handle_request(request), Response::new));
        let mut server = tonic::server::Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        server.streaming(service, request).await
    })
}

/// Ballista forwards a task's error only as text, embedded in its own message.
const ERROR_PREFIX: &str = "skep-error:";

pub fn encode_error(error: &Error) -> String {
    format!("{ERROR_PREFIX}{}", serde_json::to_string(error).unwrap_or_default())
}

/// An error that originates in Ballista is treated as retryable.
pub fn decode_error(text: &str) -> Error {
    let error = text.split_once(ERROR_PREFIX).and_then(|(_, json)| serde_json::from_str(json.trim_end()).ok());
    error.unwrap_or_else(|| skep_engine::cluster::retryable_error(text.trim_end()))
}
