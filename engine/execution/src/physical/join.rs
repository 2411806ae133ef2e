//! Joins: by hash table where there are equalities, and by nested loops where there are none.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion_common::{JoinSide, JoinType, NullEquality};
use datafusion_expr::{Expr, lit};
use datafusion_physical_plan::coop::CooperativeExec;
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion_physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec};
use skep_functions::errors::DataFusionResultExt;
use skep_planner::plan::constant::Compiler;
use skep_planner::plan::{Join, JoinKind, Plan, VarId, VarSet, expr};
use skep_settings::keys;
use skep_types::{HiveType, Result};

use super::{PhysicalPlanner, RequiredProperties, Strategy, add_columns, pick_items, sort_partitions};
use crate::operators::gather::gather;
use crate::operators::join::HashJoin;
use crate::operators::runtime_filter::{RuntimeFilter, RuntimeFilterSource};
use crate::operators::{Exec, get_partition_count};

/// The estimated size of a value in a hash table, for comparison with `hive.mapjoin.smalltable.filesize`.
const BYTES_PER_BUILD_COLUMN: f64 = 4.0;

/// A join's conditions, seen from its build side and its probe side.
#[derive(Default)]
struct Conditions {
    build_keys: Vec<Expr>,
    probe_keys: Vec<Expr>,
    nulls_match: bool,
    residual: Vec<Expr>,
}

impl PhysicalPlanner<'_> {
    pub(super) fn plan_join(&mut self, join: &Join, inputs: &[Plan], required: &RequiredProperties) -> Result<Exec> {
        let (build_plan, probe_plan) =
            if join.build.left { (&inputs[0], &inputs[1]) } else { (&inputs[1], &inputs[0]) };
        let (build_vars, probe_vars) = (build_plan.output_ids(), probe_plan.output_ids());
        let conditions = Conditions::new(&join.conditions, &build_vars, &probe_vars);
        let join_type = get_join_type(&join.kind, join.build.left);

        let mut below =
            RequiredProperties { in_order: false, ..required.with_vars(expr::collect_vars(&join.conditions)) };
        below.runtime_filters.extend(derive_equivalent_filters(join, &conditions, required));
        let for_side = |vars: &VarSet| {
            let runtime_filters = below.runtime_filters.iter().filter(|(id, _)| vars.contains(id)).cloned().collect();
            RequiredProperties { vars: &below.vars & vars, runtime_filters, in_order: false }
        };
        let (build_required, mut probe_required) = (for_side(&build_vars), for_side(&probe_vars));
        let build_bytes = join.build.rows * build_required.vars.len() as f64 * BYTES_PER_BUILD_COLUMN;
        // Unmatched build rows are known only after all probe rows have probed the same table.
        let needs_one_table = self.is_multi_task()
            && matches!(
                join_type,
                JoinType::Left | JoinType::Full | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark
            );
        let is_small =
            self.strategy == Strategy::InMemory && (self.partition_count == 1 || self.is_broadcastable(build_bytes));
        let is_shared = conditions.build_keys.is_empty() || is_small && !needs_one_table;
        let uses_datafusion = self.uses_datafusion("join");
        let can_filter =
            is_small && !uses_datafusion && !HashJoin::keeps_unmatched_probe(join_type) && !conditions.nulls_match;
        let filtered_keys = conditions.probe_keys.iter().enumerate().filter(|_| can_filter);
        let filtered_keys: Vec<_> =
            filtered_keys.filter_map(|(index, key)| Some((index, expr::as_var(key)?))).collect();

        let mut build = self.plan_node(build_plan, &build_required)?;
        // A stage can read only earlier stages, and any stage of the probe side may need the keys.
        let is_sent_first = self.is_multi_task() && !filtered_keys.is_empty();
        if is_sent_first {
            build = self.broadcast(build);
        }
        let mut new_filters = Vec::new();
        for (position, id) in filtered_keys {
            let key = Compiler::new(&build.schema())?.compile(&conditions.build_keys[position])?;
            let filter =
                Arc::new(RuntimeFilter::new(is_sent_first.then(|| RuntimeFilterSource { rows: build.clone(), key })));
            probe_required.runtime_filters.push((id, filter.clone()));
            new_filters.push((position, filter));
        }
        let mut probe = self.plan_node(probe_plan, &probe_required)?;
        drop(probe_required);
        // Drop the filters that no scan applies, and those of a partitioned join, whose tables have only some of the
        // keys.
        new_filters.retain(|(_, filter)| is_shared && Arc::strong_count(filter) > 1);

        if conditions.build_keys.is_empty() {
            (build, probe) = (self.ensure_one_column(build)?, self.ensure_one_column(probe)?);
        }
        if is_shared {
            probe = if needs_one_table { self.add_gather(probe) } else { probe };
            if !is_sent_first {
                build = if get_partition_count(&probe) > 1 {
                    self.broadcast(build)
                } else {
                    self.add_broadcast_boundary(build)
                };
            }
        } else {
            (build, probe) =
                (self.add_exchange(build, &conditions.build_keys)?, self.add_exchange(probe, &conditions.probe_keys)?);
        }

        let build_keys = Compiler::new(&build.schema())?.compile_all(&conditions.build_keys)?;
        let probe_keys = Compiler::new(&probe.schema())?.compile_all(&conditions.probe_keys)?;
        let (filter, nulls_match) =
            (compile_join_filter(&conditions.residual, &build, &probe)?, conditions.nulls_match);
        let (all_columns, sources) = build_join_schema(&build.schema(), &probe.schema(), &join_type);
        let is_projected = |index: &usize| {
            let name = all_columns.field(*index).name();
            name == MARK || required.vars.contains(&expr::parse_var_id(name))
        };
        let projection: Vec<_> = (0..all_columns.fields().len()).filter(is_projected).collect();
        let nulls = if nulls_match { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
        let joined = if build_keys.is_empty() {
            make_cooperative(Arc::new(
                NestedLoopJoinExec::try_new(gather(build), probe, filter, &join_type, Some(projection))
                    .map_datafusion_error()?,
            ))
        } else if self.strategy == Strategy::Spilling {
            let sorted = |input, keys: &[Expr]| {
                sort_partitions(
                    input,
                    &keys.iter().map(|key| key.clone().sort(true, true)).collect::<Vec<_>>(),
                    None,
                    self.uses_datafusion("sort"),
                )
            };
            let (build, probe) = (sorted(build, &conditions.build_keys)?.0, sorted(probe, &conditions.probe_keys)?.0);
            let options = vec![SortOptions::default(); build_keys.len()];
            let on = build_keys.into_iter().zip(probe_keys).collect();
            make_cooperative(Arc::new(
                SortMergeJoinExec::try_new(build, probe, on, filter, join_type, options, nulls)
                    .map_datafusion_error()?,
            ))
        } else if uses_datafusion {
            let (build, mode) = if is_shared {
                (gather(build), PartitionMode::CollectLeft)
            } else {
                (build, PartitionMode::Partitioned)
            };
            let on = build_keys.into_iter().zip(probe_keys).collect();
            make_cooperative(Arc::new(
                HashJoinExec::try_new(build, probe, on, filter, &join_type, Some(projection), mode, nulls, false)
                    .map_datafusion_error()?,
            ))
        } else {
            let (kind, columns, runtime_filters) = (join_type, pick_items(&sources, &projection), new_filters);
            let join =
                HashJoin { kind, build_keys, probe_keys, nulls_match, filter, columns, runtime_filters, is_shared };
            join.into_plan(build, probe, Arc::new(all_columns.project(&projection)?))
        };
        match &join.kind {
            JoinKind::Mark(var) => {
                add_columns(joined, required, std::slice::from_ref(var), &[vec![datafusion_expr::col(MARK)]])
            }
            _ => Ok(joined),
        }
    }

    /// Whether all partitions share one table for a build side of `bytes`. They fill it in parallel, so on one machine
    /// that is never slower than partitioning both sides, and only an explicit setting limits it.
    fn is_broadcastable(&self, bytes: f64) -> bool {
        let (settings, size) = (&self.cx.settings, &keys::SMALL_TABLE_SIZE);
        let has_limit = self.is_distributed() || settings.assigned().contains_key(size.key);
        settings.get_flag(&keys::AUTO_CONVERT_JOIN) && (!has_limit || bytes <= settings.get_size(size) as f64)
    }

    /// DataFusion's nested-loop join cannot count the rows of an input that has no columns.
    fn ensure_one_column(&self, input: Exec) -> Result<Exec> {
        if !input.schema().fields().is_empty() {
            return Ok(input);
        }
        add_columns(
            input,
            &RequiredProperties::default(),
            &[self.statement.vars.create("row", HiveType::Boolean)],
            &[vec![lit(true)]],
        )
    }
}

/// What DataFusion calls the column that a mark join adds.
const MARK: &str = "mark";

impl Conditions {
    fn new(conditions: &[Expr], build_vars: &VarSet, probe_vars: &VarSet) -> Self {
        let mut sorted = Self::default();
        let mut must_not_be_null = Vec::new();
        for condition in conditions {
            let Some(key) = expr::as_join_key(condition, build_vars, probe_vars) else {
                sorted.residual.push(condition.clone());
                continue;
            };
            sorted.build_keys.push(key.left.clone());
            sorted.probe_keys.push(key.right.clone());
            sorted.nulls_match |= key.null_matches;
            must_not_be_null.extend((!key.null_matches).then(|| key.left.clone().is_not_null()));
        }
        // NULL matches NULL in all of a hash join's keys or in none.
        if sorted.nulls_match {
            sorted.residual.extend(must_not_be_null);
        }
        sorted
    }
}

/// A runtime filter on one side of an inner join's key also applies to the other side.
fn derive_equivalent_filters(
    join: &Join,
    conditions: &Conditions,
    required: &RequiredProperties,
) -> Vec<(VarId, Arc<RuntimeFilter>)> {
    if !matches!(join.kind, JoinKind::Inner | JoinKind::Semi) {
        return Vec::new();
    }
    let pairs = conditions
        .build_keys
        .iter()
        .zip(&conditions.probe_keys)
        .filter_map(|(a, b)| expr::as_var(a).zip(expr::as_var(b)));
    let map_to_other_side = |(local, matched): (VarId, VarId)| {
        required
            .runtime_filters
            .iter()
            .filter(move |(id, _)| *id == local)
            .map(move |(_, filter)| (matched, filter.clone()))
    };
    pairs.flat_map(|(a, b)| [(a, b), (b, a)]).flat_map(map_to_other_side).collect()
}

/// DataFusion builds on its left input.
fn get_join_type(kind: &JoinKind, build_left: bool) -> JoinType {
    let as_written = match kind {
        JoinKind::Inner => JoinType::Inner,
        JoinKind::Left => JoinType::Left,
        JoinKind::Full => JoinType::Full,
        JoinKind::Semi => JoinType::LeftSemi,
        JoinKind::Anti => JoinType::LeftAnti,
        JoinKind::Mark(_) => JoinType::LeftMark,
    };
    if build_left { as_written } else { as_written.swap() }
}

fn compile_join_filter(conditions: &[Expr], build: &Exec, probe: &Exec) -> Result<Option<JoinFilter>> {
    if conditions.is_empty() {
        return Ok(None);
    }
    let used = RequiredProperties::from_vars(expr::collect_vars(conditions));
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (input, side) in [(build, JoinSide::Left), (probe, JoinSide::Right)] {
        for index in used.find_field_indices(input) {
            fields.push(input.schema().field(index).clone().with_nullable(true));
            columns.push(ColumnIndex { index, side });
        }
    }
    let schema = Arc::new(Schema::new(fields));
    Ok(Some(JoinFilter::new(
        Compiler::new(&schema)?.compile(&expr::conjunction(conditions.to_vec()))?,
        columns,
        schema,
    )))
}

/// Makes `join` yield between output batches, so that cancellation and other statements proceed during a long join.
///
/// Each `CooperativeExec` on a path takes one of Tokio's 128 budget units before it polls its input. With 128 of them
/// the leaf would never be polled, so joins above `MAX_COOPERATIVE_DEPTH` yield only when their inputs do.
fn make_cooperative(join: Exec) -> Exec {
    const MAX_COOPERATIVE_DEPTH: usize = 100;
    fn get_cooperative_depth(plan: &Exec) -> usize {
        let input_depth = plan.children().into_iter().map(get_cooperative_depth).max().unwrap_or(0);
        input_depth + usize::from(plan.is::<CooperativeExec>())
    }
    if get_cooperative_depth(&join) < MAX_COOPERATIVE_DEPTH { Arc::new(CooperativeExec::new(join)) } else { join }
}
