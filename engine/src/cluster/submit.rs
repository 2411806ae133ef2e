//! The server's side: decides whether a statement runs on the cluster, plans its stages, and retries failed attempts.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use skep_execution::BatchStream;
use skep_execution::codec::encode_stage;
use skep_execution::operators::reshape::Discard;
use skep_execution::operators::spool::{BatchHandle, BatchStore};
use skep_execution::operators::{cooperative, get_partition_count, node};
use skep_execution::physical::stages::{Stage, drop_exchange_columns};
use skep_execution::physical::{PhysicalPlanner, Strategy, create_session_config, should_spill};
use skep_execution::sink::{WriteSpec, create_write_operator};
use skep_planner::plan::{Op, StatementPlan};
use skep_settings::{Settings, keys};
use skep_types::{Error, Result};

use super::config::JobConfig;
use super::metrics::JobMetrics;
use super::{Cluster, ExchangeKind, JobEvent, JobSubmission, RETRYABLE_ERROR_CODE, from_json, to_json};
use crate::context::StatementContext;

/// A smaller partition costs more to schedule and shuffle than it gains.
const MIN_PARTITION_BYTES: u64 = 16 << 20;
/// These bound a task's hash tables and its list of splits.
const MAX_PARTITION_BYTES: u64 = 512 << 20;
const MAX_PARTITION_FILES: u64 = 10_000;
const MAX_PARTITIONS_PER_CORE: u64 = 64;
const MAX_ATTEMPTS: u32 = 5;
/// The delay before the second attempt, in which the scheduler detects the failure too.
const INITIAL_BACKOFF: Duration = Duration::from_millis(100);

/// What workers do with the rows of one root of a statement.
#[derive(Clone)]
pub enum OutputMode {
    Return,
    /// For EXPLAIN ANALYZE.
    Discard,
    Write(Box<WriteSpec>),
}

/// Returns the cluster if `statement` should run there.
pub fn select_cluster(cx: &StatementContext, statement: &StatementPlan) -> Option<Arc<dyn Cluster>> {
    let cluster = cx.cluster.clone()?;
    let mut needs_server = !cx.settings().has_value(&keys::DATAFUSION_OPERATORS, "none");
    let mut is_full_scan = false;
    for plan in statement.plans() {
        plan.walk(&mut |node| match &node.op {
            Op::Scan(scan) => {
                // A temporary table is on the server's local disk.
                needs_server |= !scan.table.key.scope.is_empty();
                is_full_scan |= scan.row_filters().next().is_some();
            }
            // Only the server is allowed to run scripts.
            Op::Script { .. } => needs_server = true,
            Op::Compute(_) | Op::Limit { .. } | Op::Write(_) => {}
            _ => is_full_scan = true,
        });
        is_full_scan |= !plan.any(&|op| matches!(op, Op::Limit { .. }));
    }
    let (byte_count, file_count) = measure_input(statement);
    let is_small = !is_full_scan
        || byte_count <= cx.settings().get_size(&keys::LOCAL_MODE_BYTES)
            && file_count as i64 <= cx.settings().get_integer(&keys::LOCAL_MODE_FILES);
    let is_local = needs_server || file_count == 0 || is_small && cx.settings().get_flag(&keys::LOCAL_MODE);
    (!is_local).then_some(cluster)
}

/// Returns the total size and number of the files that `statement` reads.
fn measure_input(statement: &StatementPlan) -> (u64, u64) {
    let (mut byte_count, mut file_count) = (0, 0);
    for plan in statement.plans() {
        plan.walk(&mut |node| {
            if let Op::Scan(scan) = &node.op {
                byte_count += scan.bytes();
                file_count += scan.file_count() as u64;
            }
        });
    }
    (byte_count, file_count)
}

/// A small input uses only some of the cores, and a large one uses each core several times.
pub fn choose_partition_count(settings: &Settings, statement: &StatementPlan, core_count: usize) -> usize {
    let (cost, (_, file_count), core_count) = (statement.input_bytes(), measure_input(statement), core_count as u64);
    let max_split_bytes = Some(settings.get_size(&keys::MAX_SPLIT_SIZE)).filter(|size| *size > 0).unwrap_or(u64::MAX);
    let max_useful_count = cost.div_ceil(MIN_PARTITION_BYTES.min(max_split_bytes)).max(2);
    let min_count = cost.div_ceil(MAX_PARTITION_BYTES).max(file_count.div_ceil(MAX_PARTITION_FILES));
    if min_count <= core_count {
        return max_useful_count.max(min_count).min(core_count) as usize;
    }
    (core_count * min_count.div_ceil(core_count).min(MAX_PARTITIONS_PER_CORE)) as usize
}

/// `output_modes` has one entry for each root of `statement`.
pub fn plan_stages(
    cx: &StatementContext,
    statement: &StatementPlan,
    output_modes: &[OutputMode],
    strategy: Strategy,
    partition_count: usize,
) -> Result<Vec<Stage>> {
    let mut planner = PhysicalPlanner::for_cluster(&cx.execution, statement, strategy, partition_count);
    for (root, mode) in statement.roots.iter().zip(output_modes) {
        let plan = planner.create_physical_plan(root)?;
        planner.send_to_server(match (mode, root.as_write_target()) {
            (OutputMode::Write(spec), Some(target)) => create_write_operator(&planner, target, plan, spec)?,
            (OutputMode::Discard, _) => node(Discard, vec![plan.clone()], plan.schema(), get_partition_count(&plan)),
            _ => plan,
        });
    }
    Ok(planner.into_stages())
}

/// Runs `statement`, and returns the output of each root.
///
/// The whole output is buffered before any of it is returned, so that even a late failure can be retried.
pub async fn run_statement(
    cx: &StatementContext,
    cluster: &dyn Cluster,
    statement: &StatementPlan,
    output_modes: &[OutputMode],
) -> Result<Vec<BatchStream>> {
    let (mut strategy, mut attempt) = (Strategy::InMemory, 1);
    loop {
        cx.job.reset_progress();
        let partition_count = choose_partition_count(cx.settings(), statement, cluster.count_cores().await?);
        let stages = plan_stages(cx, statement, output_modes, strategy, partition_count)?;
        match run_attempt(cx, cluster, stages, JobConfig::new(cx, strategy, partition_count)).await {
            Err(error) if error.code == Some(RETRYABLE_ERROR_CODE) && attempt < MAX_ATTEMPTS => {
                cx.job.warn(format!("{}. Starting again.", error.message));
                tokio::time::sleep(INITIAL_BACKOFF * attempt * attempt).await;
                attempt += 1;
            }
            Err(error) if strategy == Strategy::InMemory && should_spill(&cx.job, statement, &error) => {
                strategy = Strategy::Spilling;
            }
            result => return result,
        }
    }
}

async fn run_attempt(
    cx: &StatementContext,
    cluster: &dyn Cluster,
    stages: Vec<Stage>,
    config: JobConfig,
) -> Result<Vec<BatchStream>> {
    let total_partitions: usize = stages.iter().map(|stage| get_partition_count(&stage.plan)).sum();
    cx.job.info(format!("Running on the cluster: {} stages, {total_partitions} partitions in all", stages.len()));
    let session_config = create_session_config(&cx.execution, config.strategy, config.partition_count);
    let mut events = cluster.submit_job(JobSubmission {
        config: to_json(&config)?.into(),
        stages: stages.iter().map(encode_stage).collect::<Result<_>>()?,
        compression: session_config.spill_compression(),
    });

    let metrics = Arc::new(JobMetrics::new(stages));
    metrics.publish(&cx.job);
    let task = cx.execution.resources.create_task_context(session_config);
    let mut store = BatchStore::new("A result from the cluster", &task);
    let mut stage_outputs: Vec<Vec<BatchHandle>> = metrics.stages.iter().map(|_| Vec::new()).collect();
    while let Some(event) = events.try_next().await? {
        match event {
            JobEvent::Metrics(json) => {
                metrics.update(from_json(&json)?);
                metrics.publish(&cx.job);
            }
            JobEvent::Rows { stage, rows } => {
                let output = stage_outputs.get_mut(stage);
                output.ok_or_else(|| Error::internal(format!("rows of unknown stage {stage}")))?.push(store.put(rows)?);
            }
        }
    }
    let store = Arc::new(store);
    let read_output = |(batches, stage): (Vec<BatchHandle>, &Stage)| {
        let store = store.clone();
        let batches = cooperative(batches.into_iter().map(move |batch| store.get(&batch)));
        drop_exchange_columns(batches, stage.plan.children()[0].schema())
    };
    let outputs = stage_outputs.into_iter().zip(&metrics.stages);
    Ok(outputs.filter(|(_, stage)| stage.exchange_kind == ExchangeKind::Result).map(read_output).collect())
}
