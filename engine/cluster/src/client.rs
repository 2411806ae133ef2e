//! A server's connection to its scheduler.

use std::fmt;
use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use datafusion::common::config::SpillCompression;
use datafusion::execution::TaskContext;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use prost::Message;
use skep_engine::cluster::{self, Cluster, JobEvent, JobSubmission, StageDescriptor, retryable_error};
use skep_types::{Error, Result};
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use crate::network::format_status;
use crate::protocol::{
    self, CoreCount, Empty, ExchangeKind, JobUpdate, Stage, StageOutput, Submission, UpdateKind, decode_error,
    start_call,
};
use crate::{Network, internal_error, shuffle};

#[derive(Clone)]
pub struct Client {
    address: String,
    channel: Channel,
    /// For reading results from the workers.
    shuffle_context: Arc<TaskContext>,
}

impl Client {
    /// A client of the scheduler at `HOST:PORT`, which need not be running yet. Call this on the network runtime.
    pub fn new(address: &str, network: &Network) -> Result<Self> {
        let config = shuffle::create_config(network, "none").with_ballista_shuffle_reader_force_remote_read(true);
        let shuffle_context = Arc::new(TaskContext::default().with_session_config(config));
        Ok(Self { address: address.into(), channel: network.create_channel(address)?, shuffle_context })
    }

    fn connection_error(&self, status: &Status) -> Error {
        Error::execution(format!("Cannot reach the scheduler at {}: {}", self.address, format_status(status)))
            .with_hint("Check that it runs, and that it has the same --cluster-secret as the server.")
    }

    /// Returns the events of the scheduler's next update, and whether more updates follow.
    async fn receive_update(
        &self,
        updates: &mut Streaming<JobUpdate>,
    ) -> Result<(BoxStream<'static, Result<JobEvent>>, bool)> {
        let update =
            updates.message().await.map_err(|status| retryable_error(self.connection_error(&status).message))?;
        match update.and_then(|update| update.kind).ok_or_else(|| retryable_error("the scheduler has stopped"))? {
            UpdateKind::Metrics(metrics) => Ok((stream::iter([Ok(JobEvent::Metrics(metrics))]).boxed(), true)),
            UpdateKind::Failed(error) => Err(decode_error(&error)),
            UpdateKind::Finished(finished) => {
                let rows =
                    finished.outputs.iter().map(|output| self.fetch_output(output)).collect::<Result<Vec<_>>>()?;
                Ok((stream::iter(rows).flatten().boxed(), false))
            }
        }
    }

    fn fetch_output(&self, output: &StageOutput) -> Result<BoxStream<'static, Result<JobEvent>>> {
        let (stage, partitions) = (output.stage as usize, 0..output.partition_count as usize);
        let open_partition = shuffle::open_input(
            &shuffle::create_reader(output)?,
            partitions.clone().collect(),
            "",
            &self.shuffle_context,
            drop,
        );
        let batches = stream::iter(partitions).map(move |partition| open_partition(partition)).try_flatten();
        Ok(batches.map_ok(move |rows| JobEvent::Rows { stage, rows }).boxed())
    }
}

impl Cluster for Client {
    fn count_cores(&self) -> BoxFuture<'_, Result<usize>> {
        async {
            let request = async {
                start_call(&self.channel, protocol::COUNT_CORES, stream::iter([Empty {}])).await?.message().await
            };
            match request.await.map_err(|status| self.connection_error(&status))? {
                Some(CoreCount { count: count @ 1.. }) => Ok(count as usize),
                _ => Err(Error::execution(format!("The scheduler at {} has no workers", self.address))
                    .with_hint(format!("Start one with: skep worker --scheduler {}", self.address))),
            }
        }
        .boxed()
    }

    fn submit_job(&self, job: JobSubmission) -> BoxStream<'static, Result<JobEvent>> {
        let client = self.clone();
        let start = async move {
            let updates = start_call(&client.channel, protocol::RUN, stream::iter([create_submission(job)?])).await;
            let updates = updates.map_err(|status| retryable_error(client.connection_error(&status).message))?;
            // The call stays open until the last row is read, because closing it deletes the shuffle files.
            let events = stream::try_unfold((client, updates, true), async |(client, mut updates, has_more)| {
                let next = if has_more { Some(client.receive_update(&mut updates).await?) } else { None };
                Ok::<_, Error>(next.map(|(events, has_more)| (events, (client, updates, has_more))))
            });
            Ok::<_, Error>(events.try_flatten())
        };
        stream::once(start).try_flatten().boxed()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the scheduler at {}", self.address)
    }
}

fn create_submission(job: JobSubmission) -> Result<Submission> {
    let compression = match job.compression {
        SpillCompression::Zstd => "zstd",
        SpillCompression::Lz4Frame => "lz4",
        SpillCompression::Uncompressed => "none",
    };
    let stages = job.stages.into_iter().map(convert_stage).collect::<Result<_>>()?;
    let submission = Submission { config: job.config, stages, compression: compression.into() };
    if submission.encoded_len() > protocol::MAX_MESSAGE_BYTES {
        return Err(Error::execution("The statement reads too many files to send their list to the cluster")
            .with_hint("Read fewer partitions at a time, or merge small files with ALTER TABLE … CONCATENATE."));
    }
    Ok(submission)
}

fn convert_stage(stage: StageDescriptor) -> Result<Stage> {
    let to_u32 = |numbers: &[usize]| numbers.iter().map(|number| *number as u32).collect();
    let (exchange_kind, hash_columns, hash_partition_count) = match &stage.exchange_kind {
        cluster::ExchangeKind::Hash { columns, partition_count } => {
            (ExchangeKind::Hash, to_u32(columns), *partition_count as u32)
        }
        cluster::ExchangeKind::Broadcast => (ExchangeKind::Broadcast, Vec::new(), 0),
        cluster::ExchangeKind::Materialized => (ExchangeKind::Materialized, Vec::new(), 0),
        cluster::ExchangeKind::Result => (ExchangeKind::Result, Vec::new(), 0),
    };
    Ok(Stage {
        schema: Some(stage.schema.as_ref().try_into().map_err(internal_error)?),
        partition_splits: stage.partition_splits,
        inputs: to_u32(&stage.inputs),
        exchange_kind: exchange_kind.into(),
        hash_columns,
        hash_partition_count,
        plan: stage.plan,
    })
}
