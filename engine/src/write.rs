//! Running INSERT and CREATE TABLE … AS SELECT.
//!
//! A write acquires its tables' locks, has a [`Sink`] put each root's rows into a staging directory, and then
//! publishes all of them in one commit of the warehouse.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use skep_execution::operators::RunningPlan;
use skep_execution::physical::{PhysicalPlanner, Strategy, should_spill};
use skep_execution::sink::{Layout, Sink};
use skep_planner::binder::{WriteStatement, bind_write};
use skep_planner::optimizer::optimize;
use skep_planner::plan::{StatementPlan, WriteTarget};
use skep_settings::{Settings, keys};
use skep_tables::{StagedFiles, TableDestination, TableWrite, WriteMode};
use skep_types::{Error, Result};
use skep_warehouse::{Commit, LockMode, Step};

use crate::cluster::submit::select_cluster;
use crate::cluster::write::stage_on_cluster;
use crate::context::StatementContext;
use crate::statement::{Output, Prepared};

/// `plan` is the result of binding `statement`.
pub fn prepare(cx: StatementContext, statement: WriteStatement, plan: StatementPlan) -> Prepared {
    Prepared::new(None, async move {
        let row_count = run_write(&cx, &statement, plan).await?;
        Ok(Output { rows: None, modified_rows: Some(row_count) })
    })
}

/// Returns the number of rows written. The input files are listed only under the locks, or overwriting a table from
/// itself could lose a concurrent insert.
pub async fn run_write(cx: &StatementContext, statement: &WriteStatement, mut plan: StatementPlan) -> Result<u64> {
    let destinations = || plan.write_targets().filter_map(WriteTarget::as_table);
    let table_keys: Vec<_> = destinations().map(|destination| destination.table.key.clone()).collect();
    let is_append = destinations().all(|destination| destination.mode == WriteMode::Append);
    let lock = cx.catalog().lock(&table_keys, if is_append { LockMode::Shared } else { LockMode::Exclusive }).await?;
    if !are_destinations_current(cx, &plan).await? {
        let current_plan = bind_write(&cx.planning, statement)?;
        if !current_plan.accesses.is_subset(&plan.accesses) {
            cx.catalog().authorize(&current_plan.accesses)?;
        }
        plan = current_plan;
    }
    optimize(&cx.planning, &mut plan)?;

    let _finished = cx.job.finish_plan_on_drop();
    let writes = plan.write_targets().map(|target| target.begin_write(cx.catalog())).collect::<Result<Vec<_>>>()?;
    let staged = match select_cluster(cx, &plan) {
        Some(cluster) => cx.job.run_cancellable(stage_on_cluster(cx, &*cluster, &plan, &writes)).await?,
        None => cx.job.run_cancellable(stage_locally(cx, &plan, &writes)).await?,
    };
    check_output_conflicts(&plan, &staged)?;
    let row_count = staged.iter().map(|files| files.row_count).sum();
    let operation = match statement {
        WriteStatement::Load(_) => "LOAD DATA",
        _ if is_append => "INSERT INTO",
        _ => "INSERT OVERWRITE",
    };
    let names: Vec<_> = plan.write_targets().map(WriteTarget::name).collect();
    let mut commit = Commit::new(format!("{operation} {}", names.join(", ")), &lock);
    for ((name, write), files) in names.iter().zip(&writes).zip(staged) {
        cx.job.info(format!("Wrote {} rows in {} files to {name}", files.row_count, files.file_count()));
        write.add_to_commit(&mut commit, files).await?;
    }
    if let WriteStatement::Load(load) = statement
        && load.removes_files
    {
        commit.steps.push(Step::TrashLoadedFiles(load.files.clone()));
    }
    cx.catalog().warehouse().commit(commit).await?;
    Ok(row_count)
}

/// Returns how many branches of a multi-insert run at a time.
pub fn get_branch_parallelism(settings: &Settings) -> usize {
    if settings.get_flag(&keys::PARALLEL) { settings.get_integer(&keys::PARALLEL_BRANCHES).max(1) as usize } else { 1 }
}

/// Two branches may append to the same directory, but neither may replace what the other has written.
fn check_output_conflicts(plan: &StatementPlan, staged: &[StagedFiles]) -> Result<()> {
    let mut outputs = HashMap::new();
    for (target, files) in plan.write_targets().zip(staged) {
        let is_append = target.as_table().is_some_and(|destination| destination.mode == WriteMode::Append);
        for partition in files.partitions.keys() {
            if outputs.insert((target.name(), partition), is_append).is_some_and(|was_append| !is_append || !was_append)
            {
                let message =
                    format!("The same output cannot be present multiple times: {} {partition}", target.name());
                return Err(Error::coded(10087, message.trim_end()));
            }
        }
    }
    Ok(())
}

/// Whether the target tables are still as they were when `plan` was bound, before their locks were acquired.
async fn are_destinations_current(cx: &StatementContext, plan: &StatementPlan) -> Result<bool> {
    for TableDestination { table, mode, .. } in Vec::from_iter(plan.write_targets().filter_map(WriteTarget::as_table)) {
        let is_unchanged = match cx.catalog().find_table_by_key(&table.key).await? {
            Some(current) => *mode != WriteMode::Create && current == *table,
            None => *mode == WriteMode::Create,
        };
        if !is_unchanged || *mode == WriteMode::NewPartitionOnly {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn stage_locally(
    cx: &StatementContext,
    plan: &StatementPlan,
    writes: &[Arc<dyn TableWrite>],
) -> Result<Vec<StagedFiles>> {
    let _permit = cx.execution.resources.admission.acquire_permit(&cx.job, plan.input_bytes()).await?;
    match run_sinks(cx, plan, writes, Strategy::InMemory).await {
        Err(error) if should_spill(&cx.job, plan, &error) => run_sinks(cx, plan, writes, Strategy::Spilling).await,
        other => other,
    }
}

async fn run_sinks(
    cx: &StatementContext,
    plan: &StatementPlan,
    writes: &[Arc<dyn TableWrite>],
    strategy: Strategy,
) -> Result<Vec<StagedFiles>> {
    let mut planner = PhysicalPlanner::new(&cx.execution, plan, strategy);
    let mut branches = Vec::new();
    for ((root, target), write) in plan.roots.iter().zip(plan.write_targets()).zip(writes) {
        let input = planner.create_physical_plan(root)?;
        cx.job.set_plan(Arc::new(RunningPlan(input.clone())));
        let layout = Layout::new(target, planner.reducer_count);
        let sink = Sink::new(&cx.execution, target, write.clone(), write.create_staging()?, layout)?;
        branches.push(sink.write(input, planner.create_task_context()));
    }
    drop(planner);
    stream::iter(branches).buffered(get_branch_parallelism(cx.settings())).try_collect().await
}
