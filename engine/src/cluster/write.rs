//! Writes on a cluster: the workers stage the files, and the server commits them.

use std::sync::Arc;

use skep_execution::physical::{PhysicalPlanner, Strategy};
use skep_execution::sink::{Layout, Sink};
use skep_planner::plan::{self, Destination, StatementPlan, WriteTarget};
use skep_tables::{StagedFiles, TableWrite};
use skep_types::Result;

use super::Cluster;
use super::submit::{OutputMode, run_statement};
use crate::context::StatementContext;

/// `writes` has one entry for each write target of `plan`.
pub async fn stage_on_cluster(
    cx: &StatementContext,
    cluster: &dyn Cluster,
    plan: &StatementPlan,
    writes: &[Arc<dyn TableWrite>],
) -> Result<Vec<StagedFiles>> {
    let planner = PhysicalPlanner::new(&cx.execution, plan, Strategy::InMemory);
    let (reducer_count, task) = (planner.reducer_count, planner.create_task_context());
    drop(planner);
    let (targets, mut sinks, mut output_modes) = (Vec::from_iter(plan.write_targets()), Vec::new(), Vec::new());
    for (target, write) in targets.iter().zip(writes) {
        let layout = Layout::new(target, reducer_count);
        let sink = Sink::new(&cx.execution, target, write.clone(), write.create_staging()?, layout)?;
        output_modes.push(if is_on_server_disk(target) {
            OutputMode::Return
        } else {
            OutputMode::Write(Box::new(sink.create_write_spec(target, write.describe_file_formats().await?)?))
        });
        sinks.push(sink);
    }
    let outputs = run_statement(cx, cluster, plan, &output_modes).await?;
    let mut staged_files = Vec::new();
    for ((target, sink), output) in targets.into_iter().zip(sinks).zip(outputs) {
        staged_files.push(if is_on_server_disk(target) {
            sink.write_streams(vec![output], plan::schema(&target.vars()), task.clone()).await?
        } else {
            sink.merge_task_outputs(output).await?
        });
    }
    Ok(staged_files)
}

/// Workers may have no access to such a target, so the server writes its files.
fn is_on_server_disk(target: &WriteTarget) -> bool {
    match &target.destination {
        Destination::Table(destination) => destination.table.is_temporary(),
        Destination::Directory(directory, _) => directory.is_local,
    }
}
