//! Runs one of Ballista's tasks: decodes its stage, and writes the output to shuffle files.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::error::BallistaError;
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::protobuf::{
    ExecutionError, FailedTask, ShuffleWritePartition, SuccessfulTask, TaskDefinition, TaskStatus,
};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine};
use datafusion::common::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use parking_lot::Mutex;
use skep_engine::cluster::{RETRYABLE_ERROR_CODE, ShuffleInput, Task, TaskSpec, WorkerStatement};
use skep_types::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::Registration;
use crate::protocol::{Submission, WorkerMessage, encode_error};
use crate::stage_plan::{StageCodec, StageExec};
use crate::{internal_error, shuffle};

const METRICS_INTERVAL: Duration = Duration::from_millis(250);

/// Dropping the handle cancels the statement's tasks on this worker.
pub struct StatementHandle(Arc<StatementState>);

/// Shared by a statement's tasks. Dropping it deletes their shuffle files.
struct StatementState {
    registration: Arc<Registration>,
    statement: Result<WorkerStatement>,
    /// For Ballista's shuffle readers and writers.
    shuffle_context: Arc<TaskContext>,
    job_ids: Mutex<HashSet<String>>,
    /// Tasks of one stage attempt share operators, so one task's failed fetch can fail the others too.
    fetch_failures: Arc<Mutex<HashMap<StageAttempt, FailedTask>>>,
    cancellation: CancellationToken,
}

/// Ballista's job ID, stage ID and attempt number.
type StageAttempt = (String, u32, u32);

fn get_stage_attempt(definition: &TaskDefinition) -> StageAttempt {
    (definition.job_id.clone(), definition.stage_id, definition.stage_attempt_num)
}

impl StatementHandle {
    pub fn new(registration: &Arc<Registration>, submission: Submission) -> Self {
        let config = shuffle::create_config(&registration.network, &submission.compression);
        Self(Arc::new(StatementState {
            registration: registration.clone(),
            statement: WorkerStatement::new(&registration.engine, &submission.config),
            shuffle_context: registration.engine.resources().create_task_context(config),
            job_ids: Mutex::default(),
            fetch_failures: Arc::default(),
            cancellation: CancellationToken::new(),
        }))
    }

    pub fn launch_task(&self, definition: TaskDefinition) {
        let (state, definition) = (self.0.clone(), Arc::new(definition));
        state.job_ids.lock().insert(definition.job_id.clone());
        let task = state.registration.engine.resources().thread_pool.spawn(state.clone().run_task(definition.clone()));
        tokio::spawn(async move {
            let result = task.await.unwrap_or_else(|panic| Err(Error::internal(panic.to_string())));
            state.registration.send_message(WorkerMessage {
                statement_id: definition.session_id.clone(),
                status: Some(state.create_task_status(&definition, result)),
                freed_cores: definition.vcores_consumed,
                ..WorkerMessage::default()
            });
        });
    }
}

impl Drop for StatementHandle {
    fn drop(&mut self) {
        self.0.cancellation.cancel();
    }
}

impl StatementState {
    async fn run_task(self: Arc<Self>, definition: Arc<TaskDefinition>) -> Result<Vec<ShuffleWritePartition>> {
        let codec = StageCodec::default();
        let writer = physical_plan_from_bytes_with_extension_codec(&definition.plan, &self.shuffle_context, &codec);
        let writer = writer.map_err(internal_error)?;
        let stage = writer.children().first().and_then(|child| child.downcast_ref::<StageExec>());
        let stage = stage.ok_or_else(|| internal_error("a task's plan has no StageExec"))?;
        let partitions = stage.get_task_partitions().map_err(internal_error)?;
        let task = self.statement.as_ref().map_err(Clone::clone)?.create_task(TaskSpec {
            stage: stage.spec.stage as usize,
            stage_attempt: definition.stage_attempt_num,
            plan: stage.spec.plan.clone(),
            inputs: self.open_inputs(&definition, stage, partitions.iter().map(|(partition, _)| *partition))?,
            partitions,
        })?;

        // Ballista names shuffle files by task ID, and reuses the IDs when it rolls a stage back. A reader prefers a
        // local file, so it could get the output of an earlier attempt that ran on this worker.
        let file_id = (definition.stage_attempt_num as usize) << 32 | definition.task_id as usize;
        let writer = DefaultExecutionEngine::new().create_query_stage_exec(
            definition.job_id.clone().into(),
            definition.stage_id as usize,
            file_id,
            definition.global_output_partition_ids.iter().map(|id| *id as usize).collect(),
            replace_children_if_necessary(writer, vec![task.create_plan()]).map_err(internal_error)?,
            &self.registration.shuffle_directory,
            self.shuffle_context.session_config(),
        );
        let writer = writer.map_err(internal_error)?;
        let mut write = writer.execute_query_stage(file_id, self.shuffle_context.clone());
        // Ballista's writers run on their own threads, so they are awaited even after cancellation.
        let result = loop {
            tokio::select! {
                result = &mut write => break result,
                () = self.cancellation.cancelled(), if !task.is_cancelled() => task.cancel(),
                () = tokio::time::sleep(METRICS_INTERVAL) => self.send_metrics(&definition, &task)?,
            }
        };
        task.cancel();
        self.send_metrics(&definition, &task)?;
        result.map_err(|error| {
            let message = format!("A worker cannot write its shuffle files: {}", error.message());
            task.get_error().unwrap_or_else(|| Error::execution(message))
        })
    }

    fn open_inputs(
        &self,
        definition: &TaskDefinition,
        stage: &StageExec,
        task_partitions: impl Iterator<Item = usize> + Clone,
    ) -> Result<HashMap<usize, ShuffleInput>> {
        let (directory, context) = (&self.registration.shuffle_directory, &self.shuffle_context);
        let (fetch_failures, attempt) = (self.fetch_failures.clone(), get_stage_attempt(definition));
        let record_failure = move |error: DataFusionError| {
            let failure = FailedTask::from(BallistaError::from(error));
            if matches!(failure.failed_reason, Some(FailedReason::FetchPartitionError(_))) {
                fetch_failures.lock().entry(attempt.clone()).or_insert(failure);
            }
        };
        let mut inputs = HashMap::new();
        for (input, reader) in stage.get_shuffle_readers() {
            let reader = reader.downcast_ref::<ShuffleReaderExec>();
            let reader = reader.ok_or_else(|| internal_error("a stage's input has no ShuffleReaderExec"))?;
            let all_partitions = 0..input.partition_count as usize;
            let partitions = if input.is_broadcast {
                all_partitions.collect()
            } else {
                task_partitions.clone().filter(|partition| all_partitions.contains(partition)).collect()
            };
            let rows = shuffle::open_input(reader, partitions, directory, context, record_failure.clone());
            inputs.insert(input.stage as usize, rows);
        }
        // These belong to earlier jobs, which Ballista cannot rerun. If one is lost, the server retries the statement.
        for output in &stage.spec.materialized_inputs {
            let (reader, partitions) =
                (shuffle::create_reader(output)?, (0..output.partition_count as usize).collect());
            inputs.insert(output.stage as usize, shuffle::open_input(&reader, partitions, directory, context, drop));
        }
        Ok(inputs)
    }

    fn send_metrics(&self, definition: &TaskDefinition, task: &Task) -> Result<()> {
        let (statement_id, metrics) = (definition.session_id.clone(), Some(task.encode_metrics()?));
        self.registration.send_message(WorkerMessage { statement_id, metrics, ..WorkerMessage::default() });
        Ok(())
    }

    /// After a failed fetch, Ballista reruns the tasks whose output is missing. Any other error fails the job.
    fn create_task_status(
        &self,
        definition: &TaskDefinition,
        result: Result<Vec<ShuffleWritePartition>>,
    ) -> TaskStatus {
        let status = match result {
            Ok(partitions) => {
                let executor_id = self.registration.executor_id.clone();
                Status::Successful(SuccessfulTask { executor_id, partitions, ..Default::default() })
            }
            Err(error) => {
                let fetch_failure = self.fetch_failures.lock().get(&get_stage_attempt(definition)).cloned();
                let fetch_failure = fetch_failure.filter(|_| error.code == Some(RETRYABLE_ERROR_CODE));
                Status::Failed(fetch_failure.unwrap_or_else(|| FailedTask {
                    error: encode_error(&error),
                    failed_reason: Some(FailedReason::ExecutionError(ExecutionError {})),
                    ..Default::default()
                }))
            }
        };
        TaskStatus {
            task_id: definition.task_id,
            job_id: definition.job_id.clone(),
            stage_id: definition.stage_id,
            stage_attempt_num: definition.stage_attempt_num,
            launch_time: definition.launch_time,
            status: Some(status),
            ..Default::default()
        }
    }
}

impl Drop for StatementState {
    fn drop(&mut self) {
        // A job ID is a directory name, and must not be able to name any other path.
        let job_ids = self.job_ids.get_mut().drain().filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let directories: Vec<_> = job_ids.map(|id| Path::new(&self.registration.shuffle_directory).join(id)).collect();
        self.registration.engine.resources().thread_pool.spawn_blocking(move || {
            directories.iter().for_each(|directory| drop(std::fs::remove_dir_all(directory)));
        });
    }
}
