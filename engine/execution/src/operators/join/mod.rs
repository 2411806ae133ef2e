//! The hash join. The build side is buffered, and each row of the probe side is looked up in it.
//!
//! All threads read the build side into one [`get_or_build_table`], whose [`index`] needs no hashing for most integer keys. The
//! probe side starts afterwards, so that its scans find the runtime filters filled. This operator cannot spill, so a
//! statement that runs out of memory restarts with sort-merge joins.

mod index;
mod probe;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_common::{JoinSide, JoinType};
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use skep_planner::plan::constant::Compiled;
use skep_types::{Error, Result};

use self::probe::Probe;
use self::table::Table;
pub use self::table::evaluate_keys;
use super::runtime_filter::RuntimeFilter;
use super::{Exec, Operator, PartitionContext, cooperative, execute, get_partition_count, node};
use crate::operators::BatchStream;

/// As in DataFusion, the build side is called left.
pub struct HashJoin {
    pub kind: JoinType,
    pub build_keys: Vec<Compiled>,
    pub probe_keys: Vec<Compiled>,
    pub nulls_match: bool,
    /// The residual condition for pairs of rows with equal keys.
    pub filter: Option<JoinFilter>,
    /// The source of each output column. `JoinSide::None` is the match flag.
    pub columns: Vec<ColumnIndex>,
    /// Filters to fill, each with the position of its key.
    pub runtime_filters: Vec<(usize, Arc<RuntimeFilter>)>,
    /// Whether one table holds all build partitions. Otherwise each is joined with the same probe partition.
    ///
    /// The first partition to start builds a shared table. If the join emits build rows by their match flags, the last
    /// partition to finish emits them, so all partitions must run.
    pub is_shared: bool,
}

impl HashJoin {
    pub fn into_plan(self, build: Exec, probe: Exec, schema: SchemaRef) -> Exec {
        let count = get_partition_count(&probe);
        let shared_state = Mutex::new(SharedBuildState { table: None, remaining_partitions: count });
        node(HashJoinOperator { join: Arc::new(self), shared_state }, vec![build, probe], schema, count)
    }

    /// Returns the join at the top of `plan`, if there is one.
    pub fn from_plan(plan: &Exec) -> Option<&Self> {
        super::as_operator::<HashJoinOperator>(plan).map(|operator| &*operator.join)
    }

    /// Whether an unmatched probe row produces an output row.
    pub fn keeps_unmatched_probe(kind: JoinType) -> bool {
        matches!(kind, JoinType::Right | JoinType::Full | JoinType::RightAnti | JoinType::RightMark)
    }

    /// Whether build rows are emitted at the end, by their match flags.
    fn marks_build(&self) -> bool {
        use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
        matches!(self.kind, Left | Full | LeftSemi | LeftAnti | LeftMark)
    }

    /// Whether the lookup of a probe row can stop at its first match.
    fn needs_one_match(&self) -> bool {
        use JoinType::{Full, Inner, Left, Right};
        self.filter.is_none() && !matches!(self.kind, Inner | Left | Right | Full)
    }

    /// The columns of the build side that are read from the table, ascending.
    fn get_retained_columns(&self) -> Vec<usize> {
        let used = self.columns.iter().chain(self.filter.iter().flat_map(JoinFilter::column_indices));
        let mut retained: Vec<_> =
            used.filter(|column| column.side == JoinSide::Left).map(|column| column.index).collect();
        retained.sort_unstable();
        retained.dedup();
        retained
    }
}

struct HashJoinOperator {
    join: Arc<HashJoin>,
    shared_state: Mutex<SharedBuildState>,
}

struct SharedBuildState {
    table: Option<Shared<BoxFuture<'static, Result<Arc<Table>>>>>,
    /// The number of partitions that have not yet taken the table. After the last, only they reference it. A worker
    /// runs only some partitions, and drops the operator when it starts another stage.
    remaining_partitions: usize,
}

impl Operator for HashJoinOperator {
    fn describe(&self) -> String {
        let join = &self.join;
        let mode = if join.is_shared { "CollectLeft" } else { "Partitioned" };
        let on: Vec<_> = join.build_keys.iter().zip(&join.probe_keys).map(|(a, b)| format!("{a} = {b}")).collect();
        let filter = join.filter.as_ref().map(|filter| format!(", filter={}", filter.expression()));
        format!("HashJoin: mode={mode}, type={}, on=[{}]{}", join.kind, on.join(", "), filter.unwrap_or_default())
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let start = async move {
            let (table, join) = (self.get_or_build_table(&context).await?, self.join.clone());
            // A partitioned probe side must still be read, or its exchange would buffer the rows.
            let can_skip_probe =
                join.is_shared && table.index.is_empty() && !HashJoin::keeps_unmatched_probe(join.kind);
            let input = match can_skip_probe {
                true => stream::empty().boxed(),
                false => execute(&context.inputs[1], context.partition, &context.task)?,
            };
            let batch_rows = context.task.session_config().batch_size();
            let probe = Arc::new(Probe { join, table, schema: context.schema, batch_rows });
            let at_end = probe.clone();
            let matches = input.map(move |rows| Ok::<_, Error>(cooperative(probe.clone().probe_batch(rows?)?)));
            let leftovers = stream::once(async move { at_end.emit_unmatched_rows().map(cooperative) });
            let batches = matches.chain(leftovers).try_flatten();
            Ok::<_, Error>(batches.try_filter_map(|rows| std::future::ready(Ok(rows))))
        };
        Ok(stream::once(start).try_flatten().boxed())
    }
}

impl HashJoinOperator {
    fn get_or_build_table(&self, context: &PartitionContext) -> BoxFuture<'static, Result<Arc<Table>>> {
        let build = |local, probers| {
            Table::build(self.join.clone(), context.inputs[0].clone(), local, probers, context.task.clone())
        };
        if !self.join.is_shared {
            return build(context.partition..context.partition + 1, 1).boxed();
        }
        let mut shared_state = self.shared_state.lock();
        let start = || {
            build(0..get_partition_count(&context.inputs[0]), get_partition_count(&context.inputs[1])).boxed().shared()
        };
        let table = shared_state.table.take().unwrap_or_else(start);
        shared_state.remaining_partitions = shared_state.remaining_partitions.saturating_sub(1);
        shared_state.table = (shared_state.remaining_partitions > 0).then(|| table.clone());
        table.boxed()
    }
}
