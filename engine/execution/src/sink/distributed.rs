//! A write on a cluster. Each task attempt stages its own files, and the server's sink merges the successful attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray};
use arrow::datatypes::{DataType, Field, Schema};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skep_planner::plan::{Var, WriteTarget};
use skep_tables::{OutputFormats, StagedFiles};
use skep_types::{Column, Error, Result, arrow_schema, create_batch};
use skep_warehouse::{FilePath, StagingDescription};

use super::{Layout, Sink};
use crate::cluster::{WorkerContext, from_json, to_json};
use crate::operators::{BatchStream, Exec, Operator, PartitionContext, get_partition_count, node};
use crate::physical::PhysicalPlanner;

/// What a worker needs to write files for one target.
#[derive(Clone, Serialize, Deserialize)]
pub struct WriteSpec {
    target_name: String,
    columns: Vec<Column>,
    layout: Layout,
    staging: StagingDescription,
    formats: OutputFormats,
}

/// The serializable part of [`WriteFiles`].
#[derive(Clone, Serialize, Deserialize)]
pub struct WriteTask {
    spec: WriteSpec,
    /// How many of the operator's partitions write to one directory.
    writer_count: u32,
}

/// Writes each partition of its input, and returns one row for it: a serialized [`TaskCommitMessage`].
pub struct WriteFiles {
    pub task: WriteTask,
    /// Absent on the server, which only plans this operator.
    pub worker: Option<Arc<WorkerContext>>,
}

#[derive(Serialize, Deserialize)]
struct TaskCommitMessage {
    row_count: u64,
    /// The files of each partition, and their numbers.
    partitions: BTreeMap<String, (Vec<FilePath>, BTreeSet<u32>)>,
}

pub fn create_write_operator(
    planner: &PhysicalPlanner,
    target: &WriteTarget,
    input: Exec,
    spec: &WriteSpec,
) -> Result<Exec> {
    // A bucket must be one file, and a dynamic partition should be.
    let keys: Vec<_> = target.dynamic_keys.iter().chain(&target.file_number).map(Var::expr).collect();
    let is_routed = !keys.is_empty();
    let input = if is_routed && get_partition_count(&input) > 1 { planner.add_exchange(input, &keys)? } else { input };
    let partition_count = get_partition_count(&input);
    let task = WriteTask { spec: spec.clone(), writer_count: if is_routed { 1 } else { partition_count as u32 } };
    let schema = Schema::new(vec![Field::new("commit_message", DataType::Binary, true)]);
    Ok(node(WriteFiles { task, worker: None }, vec![input], Arc::new(schema), partition_count))
}

impl Operator for WriteFiles {
    fn describe(&self) -> String {
        format!("Write: {}", self.task.spec.target_name)
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let worker = self.worker.clone().ok_or_else(|| Error::internal("a distributed write ran outside a worker"))?;
        let write = async move {
            let WriteTask { spec, writer_count } = &self.task;
            let (first_number, other_writers) = (context.partition as u32 % writer_count, writer_count - 1);
            let sink = Arc::new(Sink {
                cx: worker.execution.clone(),
                staging: worker.files.create_attempt_staging(&spec.staging)?,
                schema: arrow_schema(&spec.columns),
                layout: Layout { first_number, other_writers, ..spec.layout.clone() },
                open_format: Box::new(move |name| self.task.spec.formats.open(name, &worker.format_options)),
                state: Mutex::default(),
            });
            let message = to_json(&sink.write_task_output(&context).await?)?;
            create_batch(context.schema, vec![Arc::new(BinaryArray::from_vec(vec![&message]))], 1)
        };
        Ok(stream::once(write).boxed())
    }
}

impl Sink {
    pub fn create_write_spec(&self, target: &WriteTarget, formats: OutputFormats) -> Result<WriteSpec> {
        let (columns, layout) = (target.parse_file_columns()?, self.layout.clone());
        Ok(WriteSpec { target_name: target.name(), columns, layout, staging: self.staging.describe(), formats })
    }

    /// Creates no empty files, because only the server can tell which are missing.
    async fn write_task_output(self: Arc<Self>, context: &PartitionContext) -> Result<TaskCommitMessage> {
        let row_count =
            self.write_all(vec![context.execute_input()?], context.inputs[0].schema(), context.task.clone()).await?;
        let sink = self.into_unique()?;
        sink.staging.persist_for_commit().await?;
        let partitions = sink.state.into_inner().partitions.into_iter();
        let partitions = partitions.map(|(name, partition)| (name, (partition.files, partition.numbers))).collect();
        Ok(TaskCommitMessage { row_count, partitions })
    }

    /// Accepts the output of [`WriteFiles`]. The limits on partitions and files apply to all tasks together.
    pub async fn merge_task_outputs(self: Arc<Self>, mut commit_messages: BatchStream) -> Result<StagedFiles> {
        let mut row_count = 0;
        while let Some(batch) = commit_messages.try_next().await? {
            for json in batch.column(0).as_binary::<i32>().iter().flatten() {
                let message: TaskCommitMessage = from_json(json)?;
                row_count += message.row_count;
                for (name, (files, numbers)) in message.partitions {
                    if !files.iter().all(|file| self.staging.contains(file)) {
                        return Err(Error::internal("a worker wrote a file outside the staging directory"));
                    }
                    let state = &mut *self.state.lock();
                    self.count_files(state, files.len())?;
                    let partition = self.get_partition_files(state, &name)?;
                    partition.files.extend(files);
                    partition.numbers.extend(numbers);
                }
            }
        }
        self.finish(row_count).await
    }
}
