//! Our own physical operators, beside DataFusion's. Each implements [`Operator`], and [`node`] adapts it.

pub mod gather;
pub mod group;
mod integers;
pub mod join;
pub mod reshape;
pub mod runtime_filter;
pub mod scan;
pub mod script;
pub mod sort;
pub mod spool;
pub mod window;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion_physical_plan::display::DisplayableExecutionPlan;
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt};
use skep_functions::errors::{DataFusionResultExt, from_datafusion, to_datafusion};
use skep_storage::network::Cancellation;
use skep_types::Result;

/// Dropping the stream stops the work.
pub type BatchStream = futures::stream::BoxStream<'static, Result<arrow::array::RecordBatch>>;

pub type Exec = Arc<dyn ExecutionPlan>;

pub trait Operator: Any + Send + Sync {
    /// The operator's line in EXPLAIN.
    fn describe(&self) -> String;

    /// Returns the batches of one partition. No work may start before the stream is polled.
    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream>;
}

/// The arguments for producing one partition.
#[derive(Clone)]
pub struct PartitionContext {
    pub partition: usize,
    pub inputs: Vec<Exec>,
    /// Of the operator's own output.
    pub schema: SchemaRef,
    pub task: Arc<TaskContext>,
}

impl PartitionContext {
    /// The same partition of the only input.
    pub fn execute_input(&self) -> Result<BatchStream> {
        execute(&self.inputs[0], self.partition, &self.task)
    }
}

pub fn execute(plan: &Exec, partition: usize, task: &Arc<TaskContext>) -> Result<BatchStream> {
    Ok(plan.execute(partition, task.clone()).map_datafusion_error()?.map_err(from_datafusion).boxed())
}

pub fn get_partition_count(plan: &Exec) -> usize {
    plan.properties().partitioning.partition_count()
}

pub fn node(operator: impl Operator, inputs: Vec<Exec>, schema: SchemaRef, partitions: usize) -> Exec {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let properties = PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Incremental,
        Boundedness::Bounded,
    );
    Arc::new(Node {
        operator: Arc::new(operator),
        inputs,
        properties: Arc::new(properties),
        metrics: ExecutionPlanMetricsSet::new(),
    })
}

/// Whether the top of `plan` is an [`Operator`], rather than one of DataFusion's.
pub fn is_custom_operator(plan: &Exec) -> bool {
    plan.downcast_ref::<Node>().is_some()
}

/// The operator at the top of `plan`, if it is a `T`.
pub fn as_operator<T: Operator>(plan: &Exec) -> Option<&T> {
    (&*plan.downcast_ref::<Node>()?.operator as &dyn Any).downcast_ref()
}

/// Runs `work` on its own task, which stops when the returned future is dropped. A panic becomes an error.
pub fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + Unpin {
    let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(Cancellation::current().scope(work)));
    futures::FutureExt::map(task, |joined| joined.unwrap_or_else(|error| Err(skep_job::from_join_error(error))))
}

#[derive(Clone)]
struct Node {
    operator: Arc<dyn Operator>,
    inputs: Vec<Exec>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.operator.describe())
    }
}

impl DisplayAs for Node {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for Node {
    fn name(&self) -> &str {
        "SkepOperator"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Exec> {
        self.inputs.iter().collect()
    }

    /// Only DataFusion's optimiser rules look at expressions this way, and none of them runs.
    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion_common::Result<TreeNodeRecursion>,
    ) -> datafusion_common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Exec>) -> datafusion_common::Result<Exec> {
        Ok(Arc::new(Self { inputs, ..(*self).clone() }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> datafusion_common::Result<SendableRecordBatchStream> {
        let context = PartitionContext { partition, inputs: self.inputs.clone(), schema: self.schema(), task };
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let batches = self.operator.clone().run(context).map_err(to_datafusion)?;
        let batches = batches.inspect_ok(move |batch| rows.add(batch.num_rows())).map_err(to_datafusion);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

/// Streams `items`, yielding regularly so that the task can be cancelled and other statements can run.
pub fn cooperative<T: Send + 'static>(
    items: impl Iterator<Item = T> + Send + 'static,
) -> futures::stream::BoxStream<'static, T> {
    let (mut items, mut timer) = (items, std::time::Instant::now());
    Box::pin(futures::stream::poll_fn(move |waker| {
        if timer.elapsed() > TIME_SLICE {
            timer = std::time::Instant::now();
            // Tokio's yield puts the task behind the waiting ones, which waking it directly would not.
            let _ = std::pin::pin!(tokio::task::yield_now()).poll(waker);
            return std::task::Poll::Pending;
        }
        std::task::Poll::Ready(items.next())
    }))
}

/// Yields regularly during one long computation.
pub struct YieldTimer {
    start: std::time::Instant,
    unclocked_rows: usize,
}

impl YieldTimer {
    pub fn start() -> Self {
        Self { start: std::time::Instant::now(), unclocked_rows: 0 }
    }

    /// Yields if the time slice has expired. `rows` is the number of rows processed since the last call.
    pub async fn yield_if_due(&mut self, rows: usize) {
        /// Reading the clock takes as long as sorting a few rows.
        const ROWS_PER_READING: usize = 4096;
        self.unclocked_rows += rows;
        if self.unclocked_rows < ROWS_PER_READING {
            return;
        }
        self.unclocked_rows = 0;
        if self.start.elapsed() > TIME_SLICE {
            tokio::task::yield_now().await;
            *self = Self::start();
        }
    }
}

/// How long a task runs before it yields.
const TIME_SLICE: std::time::Duration = std::time::Duration::from_millis(5);

/// Shows a running plan's operators in its job.
#[derive(Debug)]
pub struct RunningPlan(pub Exec);

impl skep_job::PlanMetrics for RunningPlan {
    fn format_metrics(&self) -> String {
        DisplayableExecutionPlan::with_metrics(self.0.as_ref()).indent(false).to_string()
    }
}
