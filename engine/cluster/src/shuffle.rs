//! Reads shuffle files, for the next stage or for the server.

use std::sync::Arc;

use ballista_core::config::{
    BALLISTA_CLIENT_IO_RETRIES_TIMES, BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, BALLISTA_SHUFFLE_COMPRESSION_CODEC,
};
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::extension::SessionConfigExt;
use datafusion::common::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt};
use skep_engine::cluster::{ShuffleInput, retryable_error};
use skep_types::Result;

use crate::protocol::{MAX_MESSAGE_BYTES, StageOutput};
use crate::stage_plan::decode_schema;
use crate::{Network, internal_error};

/// Returns the configuration of Ballista's shuffle readers and writers.
pub fn create_config(network: &Network, compression: &str) -> SessionConfig {
    let endpoints = network.clone();
    SessionConfig::new_with_ballista()
        .with_ballista_use_tls(network.uses_tls())
        .with_ballista_override_create_grpc_client_endpoint(Arc::new(move |endpoint| {
            Ok(endpoints.configure_endpoint(endpoint)?)
        }))
        .with_ballista_grpc_client_max_message_size(MAX_MESSAGE_BYTES)
        .set_str(BALLISTA_SHUFFLE_COMPRESSION_CODEC, compression)
        // Rerunning a failed worker's tasks is faster than retrying the connection at length.
        .set_str(BALLISTA_CLIENT_IO_RETRIES_TIMES, "2")
        .set_str(BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, "50")
}

pub fn create_reader(output: &StageOutput) -> Result<ShuffleReaderExec> {
    let mut partitions = vec![Vec::new(); output.partition_count as usize];
    for location in &output.locations {
        let location: ballista_core::serde::scheduler::PartitionLocation =
            location.clone().try_into().map_err(internal_error)?;
        let partition = partitions.get_mut(location.partition_id.partition_id);
        partition.ok_or_else(|| internal_error("a shuffle file has an unknown partition"))?.push(location);
    }
    let (schema, count) = (decode_schema(&output.schema).map_err(internal_error)?, partitions.len());
    ShuffleReaderExec::try_new(output.stage as usize, partitions, schema, Partitioning::UnknownPartitioning(count))
        .map_err(internal_error)
}

/// `partitions` has the stage's partition number for each partition of `reader`. Files in `local_directory` are read
/// without the network. `on_error` receives the original of each error.
pub fn open_input(
    reader: &ShuffleReaderExec,
    partitions: Vec<usize>,
    local_directory: &str,
    context: &Arc<TaskContext>,
    on_error: impl Fn(DataFusionError) + Clone + Send + Sync + 'static,
) -> ShuffleInput {
    let (reader, context) = (reader.with_work_dir(local_directory.into()), context.clone());
    Arc::new(move |partition| {
        let index = partitions.iter().position(|number| *number == partition);
        let index =
            index.ok_or_else(|| internal_error(format!("partition {partition} is not an input of the task")))?;
        let on_error = on_error.clone();
        let convert_error = move |error: DataFusionError| {
            let converted = retryable_error(error.message());
            on_error(error);
            converted
        };
        Ok(reader.execute(index, context.clone()).map_err(internal_error)?.map_err(convert_error).boxed())
    })
}
