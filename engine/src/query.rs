//! Running a query, from its bound plan to the stream of its result.

use std::sync::Arc;

use datafusion_execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use skep_execution::BatchStream;
use skep_execution::operators::{self, Exec, RunningPlan};
use skep_execution::physical::{PhysicalPlanner, Strategy, should_spill};
use skep_job::Job;
use skep_planner::optimizer::optimize;
use skep_planner::plan::StatementPlan;
use skep_types::{Error, Result};
use tokio::sync::mpsc;

use crate::cluster::submit::{self, OutputMode};
use crate::context::StatementContext;
use crate::statement::{Output, Prepared};

/// How many batches are buffered between a query and its client.
const BATCHES_AHEAD: usize = 2;

pub fn prepare(cx: StatementContext, mut plan: StatementPlan) -> Result<Prepared> {
    optimize(&cx.planning, &mut plan)?;
    let (job, columns) = (cx.job.clone(), plan.result_columns.clone());
    let batches = match submit::select_cluster(&cx, &plan) {
        Some(cluster) => {
            let start = async move { submit::run_statement(&cx, &*cluster, &plan, &[OutputMode::Return]).await };
            stream::once(start).map_ok(|roots| stream::iter(roots).flatten()).try_flatten().boxed()
        }
        None => {
            let physical_plan = create_physical_plan(&cx, &plan, Strategy::InMemory)?;
            stream::once(start_locally(cx, plan, physical_plan)).try_flatten().boxed()
        }
    };
    Ok(Prepared::new(Some(columns), async move {
        Ok(Output { rows: Some(spawn_query(job, batches)), modified_rows: None })
    }))
}

fn create_physical_plan(
    cx: &StatementContext,
    plan: &StatementPlan,
    strategy: Strategy,
) -> Result<(Exec, Arc<TaskContext>)> {
    let mut planner = PhysicalPlanner::new(&cx.execution, plan, strategy);
    Ok((planner.create_physical_plan(&plan.roots[0])?, planner.create_task_context()))
}

/// Runs the query up to its first batch, and starts it again with spilling operators if memory runs out before that.
async fn start_locally(
    cx: StatementContext,
    plan: StatementPlan,
    (exec, task): (Exec, Arc<TaskContext>),
) -> Result<BatchStream> {
    let _permit = cx.execution.resources.admission.acquire_permit(&cx.job, plan.input_bytes()).await?;
    cx.job.set_plan(Arc::new(RunningPlan(exec.clone())));
    let mut batches = operators::execute(&exec, 0, &task)?;
    let mut first = batches.try_next().await;
    if first.as_ref().is_err_and(|error| should_spill(&cx.job, &plan, error)) {
        // The first attempt's memory must be free before the second begins.
        drop((batches, exec));
        let (exec, task) = create_physical_plan(&cx, &plan, Strategy::Spilling)?;
        cx.job.set_plan(Arc::new(RunningPlan(exec.clone())));
        batches = operators::execute(&exec, 0, &task)?;
        first = batches.try_next().await;
    }
    Ok(first?
        .map_or_else(|| stream::empty().boxed(), |first| stream::iter([Ok::<_, Error>(first)]).chain(batches).boxed()))
}

/// Runs `batches` on this thread's pool until they end, the job is cancelled, or the result is dropped.
fn spawn_query(job: Arc<Job>, mut batches: BatchStream) -> BatchStream {
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let task = operators::spawn(async move {
        let _finished = job.finish_plan_on_drop();
        job.run_cancellable(async move {
            while let Some(batch) = batches.try_next().await? {
                if batch.num_rows() > 0 && sender.send(batch).await.is_err() {
                    break;
                }
            }
            Ok(())
        })
        .await
    });
    operators::gather::receive_batches(receiver, task)
}
