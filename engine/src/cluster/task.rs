//! The worker's side: decodes a stage's plan, and runs some of its partitions.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use skep_execution::BatchStream;
use skep_execution::codec::{decode_plan, decode_splits};
use skep_execution::operators::{self, Exec, Operator, PartitionContext, node};
use skep_execution::physical::create_session_config;
use skep_execution::physical::stages::ShuffleInputs;
use skep_job::Job;
use skep_types::{Error, Result};

use super::config::JobConfig;
use super::metrics::TaskMetrics;
use super::{ShuffleInput, WorkerContext, from_json, to_json};
use crate::engine::Engine;

/// The state that all tasks of one statement share on a worker.
pub struct WorkerStatement {
    context: Arc<WorkerContext>,
    session_config: SessionConfig,
    cached_plan: Mutex<Option<CachedPlan>>,
}

/// The operators of the latest stage. Its tasks share them, so that a broadcast join builds its table once per worker.
struct CachedPlan {
    stage: usize,
    stage_attempt: u32,
    plan: Exec,
    /// An operator can run each partition only once.
    started_partitions: Vec<usize>,
}

pub struct TaskSpec {
    pub stage: usize,
    /// Another attempt at a stage may have other input rows.
    pub stage_attempt: u32,
    /// [`super::StageDescriptor::plan`].
    pub plan: Bytes,
    /// Each partition to run, with its entry of [`super::StageDescriptor::partition_splits`].
    pub partitions: Vec<(usize, Bytes)>,
    /// The output of each stage that this one reads, by stage number.
    pub inputs: HashMap<usize, ShuffleInput>,
}

/// Some partitions of one stage.
pub struct Task {
    stage: usize,
    /// The first partition that `plan` ran. The metrics of all tasks that share `plan` are reported under it.
    first_partition: usize,
    partitions: Vec<usize>,
    plan: Exec,
    context: Arc<TaskContext>,
    job: Arc<Job>,
    first_error: OnceLock<Error>,
}

impl WorkerStatement {
    /// `config` is [`super::JobSubmission::config`].
    pub fn new(engine: &Engine, config: &[u8]) -> Result<Self> {
        let config: JobConfig = from_json(config)?;
        let context = Arc::new(config.create_worker_context(engine)?);
        let session_config = create_session_config(&context.execution, config.strategy, config.partition_count);
        Ok(Self { context, session_config, cached_plan: Mutex::default() })
    }

    /// Call this on the engine's thread pool.
    pub fn create_task(&self, spec: TaskSpec) -> Result<Arc<Task>> {
        let partitions: Vec<_> = spec.partitions.iter().map(|(partition, _)| *partition).collect();
        let (plan, first_partition) = self.get_or_decode_plan(&spec, &partitions)?;
        let splits = decode_splits(&spec.partitions, &self.context)?;
        let config = self.session_config.clone().with_extension(Arc::new(splits));
        let config = config.with_extension(Arc::new(ShuffleInputs(spec.inputs)));
        Ok(Arc::new(Task {
            stage: spec.stage,
            first_partition,
            partitions,
            plan,
            context: self.context.execution.resources.create_task_context(config),
            job: Job::new(),
            first_error: OnceLock::new(),
        }))
    }

    /// Returns operators that have not run any of `partitions`, and the first partition that they run.
    fn get_or_decode_plan(&self, spec: &TaskSpec, partitions: &[usize]) -> Result<(Exec, usize)> {
        let TaskSpec { stage, stage_attempt, .. } = *spec;
        let is_reusable = |cached: &CachedPlan| {
            (cached.stage, cached.stage_attempt) == (stage, stage_attempt)
                && !partitions.iter().any(|partition| cached.started_partitions.contains(partition))
        };
        let mut cache = self.cached_plan.lock();
        let cached = match cache.take().filter(is_reusable) {
            Some(cached) => cached,
            None => {
                let plan = decode_plan(&spec.plan, &self.context)?;
                CachedPlan { stage, stage_attempt, plan, started_partitions: Vec::new() }
            }
        };
        let cached = cache.insert(cached);
        cached.started_partitions.extend(partitions);
        Ok((cached.plan.clone(), cached.started_partitions.first().copied().unwrap_or(0)))
    }
}

impl Task {
    /// Returns a plan that has only the task's partitions, in their order.
    pub fn create_plan(self: &Arc<Self>) -> Exec {
        node(TaskOperator(self.clone()), Vec::new(), self.plan.schema(), self.partitions.len())
    }

    pub fn cancel(&self) {
        self.job.cancel();
    }

    pub fn is_cancelled(&self) -> bool {
        self.job.is_cancelled()
    }

    /// Returns the first error of the task's operators, of which the shuffle writer keeps only the text.
    pub fn get_error(&self) -> Option<Error> {
        self.first_error.get().cloned()
    }

    /// Returns the content of a [`super::JobEvent::Metrics`].
    pub fn encode_metrics(&self) -> Result<Bytes> {
        to_json(&TaskMetrics::new(self.stage, self.first_partition, &self.plan)).map(Bytes::from)
    }
}

struct TaskOperator(Arc<Task>);

impl Operator for TaskOperator {
    fn describe(&self) -> String {
        format!("Stage-{}: partitions {:?}", self.0.stage, self.0.partitions)
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let task = self.0.clone();
        let batches = operators::execute(&task.plan, task.partitions[context.partition], &task.context)?;
        let batches = stream::try_unfold((batches, task.job.clone()), async |(mut batches, job)| {
            Ok(job.run_cancellable(batches.try_next()).await?.map(|batch| (batch, (batches, job))))
        });
        Ok(batches.inspect_err(move |error: &Error| drop(task.first_error.set(error.clone()))).boxed())
    }
}
