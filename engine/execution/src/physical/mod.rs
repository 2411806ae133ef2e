//! From the logical plan to DataFusion's operators and ours.
//!
//! [`PhysicalPlanner::plan_node`] descends the plan with [`RequiredProperties`]: the columns that parents need, and the
//! runtime filters that scans can apply. On the way up it adds the exchanges that each operator needs. On a cluster,
//! each exchange is a boundary between [`stages`].

mod aggregate;
mod common;
mod join;
pub(crate) mod remote_runtime_filters;
mod shared;
pub mod stages;
mod window;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion_common::config::SpillCompression;
use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_expr::{Expr, SortExpr, lit};
use datafusion_physical_expr::{LexOrdering, Partitioning};
use datafusion_physical_plan::filter::FilterExecBuilder;
use datafusion_physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion_physical_plan::repartition::RepartitionExec;
use datafusion_physical_plan::sorts::sort::SortExec;
use datafusion_physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use serde::{Deserialize, Serialize};
use skep_functions::errors::{DataFusionResultExt, OUT_OF_MEMORY};
use skep_job::Job;
use skep_planner::plan;
use skep_planner::plan::constant::Compiler;
use skep_planner::plan::{Definition, Op, Plan, StatementPlan, Var, VarId, VarSet, bucketing, expr};
use skep_settings::keys;
use skep_types::{Error, Result};

use self::shared::Shared;
use self::stages::Stages;
use crate::context::ExecutionContext;
use crate::operators::gather::{gather, gather_in_order};
use crate::operators::reshape::{Concatenate, Project, Rows, Unnest};
use crate::operators::runtime_filter::RuntimeFilter;
use crate::operators::scan::{ScanOptions, create_scan};
use crate::operators::script::ScriptOperator;
use crate::operators::spool::Compact;
use crate::operators::{Exec, get_partition_count, node};

/// A statement that reads less has one partition, because exchanges would cost more than they save.
const MIN_PARALLEL_BYTES: u64 = 256 << 10;
/// Up to this many rows, ORDER BY … LIMIT keeps a heap. A sort of everything can spill, and the heap cannot.
const MAX_HEAP_ROWS: u64 = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strategy {
    /// Hash joins, and our own GROUP BY.
    InMemory,
    /// Sort-merge joins and DataFusion's aggregate, which are slower but can spill. Used to retry after running out of
    /// memory.
    Spilling,
}

pub struct PhysicalPlanner<'a> {
    cx: &'a ExecutionContext,
    statement: &'a StatementPlan,
    pub partition_count: usize,
    /// The number of files of DISTRIBUTE BY.
    pub reducer_count: u32,
    strategy: Strategy,
    input_bytes: u64,
    /// The spools created so far.
    spools: Vec<Option<Shared>>,
    /// Present for a cluster.
    stages: Option<Stages>,
}

/// What an operator requires of its input.
#[derive(Clone, Default)]
pub struct RequiredProperties {
    /// The input returns at least those of these variables that it has.
    pub vars: VarSet,
    /// A row whose variable fails its filter has no match in a join above.
    pub runtime_filters: Vec<(VarId, Arc<RuntimeFilter>)>,
    /// Whether partitions will be read one after another, so that a scan should make one of each split.
    pub in_order: bool,
}

impl RequiredProperties {
    fn from_vars(vars: VarSet) -> Self {
        Self { vars, ..Self::default() }
    }

    fn with_vars(&self, more: VarSet) -> Self {
        Self { vars: &self.vars | &more, ..self.clone() }
    }

    fn filter_definitions<'a>(&self, definitions: &'a [Definition]) -> Vec<&'a Definition> {
        definitions.iter().filter(|(var, _)| self.vars.contains(&var.id)).collect()
    }

    /// Returns the indices of the required variables in `vars`.
    fn find_var_indices(&self, vars: &[Var]) -> Vec<usize> {
        (0..vars.len()).filter(|index| self.vars.contains(&vars[*index].id)).collect()
    }

    fn find_field_indices(&self, input: &Exec) -> Vec<usize> {
        let schema = input.schema();
        (0..schema.fields().len())
            .filter(|index| self.vars.contains(&expr::parse_var_id(schema.field(*index).name())))
            .collect()
    }
}

impl<'a> PhysicalPlanner<'a> {
    pub fn new(cx: &'a ExecutionContext, statement: &'a StatementPlan, strategy: Strategy) -> Self {
        let input_bytes = statement.input_bytes();
        let threads = if input_bytes < MIN_PARALLEL_BYTES { 1 } else { cx.thread_count() };
        let reducers = bucketing::get_reducer_count(&cx.settings, input_bytes);
        let spools = vec![None; statement.spools.len()];
        Self {
            cx,
            statement,
            partition_count: threads,
            reducer_count: reducers,
            strategy,
            input_bytes,
            spools,
            stages: None,
        }
    }

    /// The plan has a single partition only if it would have one in the server, and its input is a single split.
    pub fn for_cluster(
        cx: &'a ExecutionContext,
        statement: &'a StatementPlan,
        strategy: Strategy,
        partitions: usize,
    ) -> Self {
        let planner = Self::new(cx, statement, strategy);
        let split_bytes =
            Some(cx.settings.get_size(&keys::MAX_SPLIT_SIZE)).filter(|size| *size > 0).unwrap_or(u64::MAX);
        let threads = if planner.input_bytes < MIN_PARALLEL_BYTES.min(split_bytes) { 1 } else { partitions };
        Self { partition_count: threads, stages: Some(Stages::default()), ..planner }
    }

    /// Plans one of the statement's roots. For a write, the result is the rows that its sink consumes.
    pub fn create_physical_plan(&mut self, root: &Plan) -> Result<Exec> {
        match root.op {
            Op::Write(_) => self.plan_node(root, &RequiredProperties::default()),
            _ => self.plan_result(root, &self.statement.result_vars),
        }
    }

    /// The plan of a query's result: one stream whose columns are `vars`, or on a cluster several to be read in turn.
    fn plan_result(&mut self, plan: &Plan, vars: &[Var]) -> Result<Exec> {
        let in_order = !self.cx.settings.has_value(&keys::FETCH_CONVERSION, "none");
        let required = RequiredProperties::from_vars(plan::ids(vars));
        if self.is_multi_task() {
            return project_vars(
                self.plan_node(
                    plan,
                    &RequiredProperties { in_order: in_order && preserves_file_order(plan), ..required },
                )?,
                vars,
            );
        }
        project_vars(self.plan_single_partition(plan, required, in_order)?, vars)
    }

    /// The plan of a write: any number of streams whose columns are `vars`.
    fn plan_partitions(&mut self, plan: &Plan, vars: &[Var]) -> Result<Exec> {
        let required = RequiredProperties::from_vars(plan::ids(vars));
        project_vars(
            if self.partition_count == 1 {
                self.plan_single_partition(plan, required, true)?
            } else {
                self.plan_node(plan, &required)?
            },
            vars,
        )
    }

    /// One stream, in the order of the files if that is asked for and costs no parallelism.
    fn plan_single_partition(&mut self, plan: &Plan, required: RequiredProperties, in_order: bool) -> Result<Exec> {
        let in_order = in_order && self.partition_count > 1 && preserves_file_order(plan);
        let input = self.plan_node(plan, &RequiredProperties { in_order, ..required })?;
        Ok(if in_order {
            gather_in_order(self.add_broadcast_boundary(input), self.partition_count)
        } else {
            self.add_gather(input)
        })
    }

    fn add_gather(&self, input: Exec) -> Exec {
        if self.partition_count == 1 { gather_in_order(input, 1) } else { gather(self.add_broadcast_boundary(input)) }
    }

    fn plan_node(&mut self, plan: &Plan, required: &RequiredProperties) -> Result<Exec> {
        match &plan.op {
            Op::Scan(scan) => {
                let RequiredProperties { vars, runtime_filters, in_order } = required;
                let (thread_count, is_distributed) = (self.partition_count, self.is_multi_task());
                create_scan(
                    self.cx,
                    scan,
                    ScanOptions { vars, runtime_filters, in_order: *in_order, thread_count, is_distributed },
                )
            }
            Op::Write(target) => self.plan_partitions(&plan.inputs[0], &target.vars()),
            Op::Rows { vars, batch } => {
                let columns = required.find_var_indices(vars);
                let rows = Rows(batch.project(&columns)?.columns().to_vec(), batch.num_rows());
                Ok(node(rows, Vec::new(), plan::schema(columns.iter().map(|index| &vars[*index])), 1))
            }
            Op::Spooled { spool, vars } => self.read_spool(*spool, vars, required),
            Op::Filter(conditions) => {
                let input = self.plan_node(&plan.inputs[0], &required.with_vars(expr::collect_vars(conditions)))?;
                let condition = Compiler::new(&input.schema())?.compile(&expr::conjunction(conditions.clone()))?;
                let filter = FilterExecBuilder::new(condition, input.clone())
                    .apply_projection(Some(required.find_field_indices(&input)));
                Ok(Arc::new(filter.and_then(FilterExecBuilder::build).map_datafusion_error()?))
            }
            Op::Compute(definitions) => {
                let needed = required.filter_definitions(definitions);
                let input = self.plan_node(
                    &plan.inputs[0],
                    &required.with_vars(expr::collect_vars(needed.iter().map(|(_, value)| value))),
                )?;
                let (vars, mut values): (Vec<_>, Vec<_>) = needed.into_iter().cloned().unzip();
                let input = self.extract_common_subexpressions(input, &mut values)?;
                if vars.is_empty() { Ok(input) } else { add_columns(input, required, &vars, &[values]) }
            }
            Op::Expand { vars, variants } => {
                let columns = required.find_var_indices(vars);
                let variants: Vec<Vec<Expr>> = variants.iter().map(|values| pick_items(values, &columns)).collect();
                let input = self
                    .plan_node(&plan.inputs[0], &required.with_vars(expr::collect_vars(variants.iter().flatten())))?;
                add_columns(input, required, &pick_items(vars, &columns), &variants)
            }
            Op::Unnest { rows, vars, outer } => {
                let input = self.plan_node(&plan.inputs[0], &required.with_vars(expr::collect_vars([rows])))?;
                let (retained, fields) = (required.find_field_indices(&input), required.find_var_indices(vars));
                let schema = extend_schema(&input, &retained, &pick_items(vars, &fields));
                let unnest =
                    Unnest { lists: Compiler::new(&input.schema())?.compile(rows)?, retained, fields, outer: *outer };
                Ok(node(unnest, vec![input.clone()], schema, get_partition_count(&input)))
            }
            Op::Aggregate { keys, calls } => self.plan_aggregate(&plan.inputs[0], keys, calls, required),
            Op::Window(calls) => self.plan_window(&plan.inputs[0], calls, required),
            Op::Join(join) => self.plan_join(join, &plan.inputs, required),
            Op::Union { vars, sources } => self.plan_union(&plan.inputs, vars, sources, required),
            Op::Sort(order) => self.plan_sort(&plan.inputs[0], order, required, None),
            Op::Distribute { keys, order, file } => self.plan_distribute(&plan.inputs[0], keys, order, file, required),
            Op::Limit { offset, count } => {
                let (required, rows) =
                    (RequiredProperties::from_vars(required.vars.clone()), offset.saturating_add(*count));
                let input = match &plan.inputs[0] {
                    Plan { op: Op::Sort(order), inputs } if (1..=MAX_HEAP_ROWS).contains(&rows) => {
                        self.plan_sort(&inputs[0], order, &required, Some(rows as usize))?
                    }
                    // No task knows how many rows the others have found.
                    input if self.is_multi_task() => {
                        let each = Arc::new(LocalLimitExec::new(self.plan_node(input, &required)?, rows as usize));
                        gather_in_order(self.add_broadcast_boundary(each), self.partition_count)
                    }
                    input => self.plan_single_partition(input, required, true)?,
                };
                Ok(Arc::new(GlobalLimitExec::new(input, *offset as usize, Some(*count as usize))))
            }
            Op::Script { script, arguments, vars } => {
                let input = project_vars(
                    self.plan_single_partition(
                        &plan.inputs[0],
                        RequiredProperties::from_vars(plan::ids(arguments)),
                        true,
                    )?,
                    arguments,
                )?;
                let (scratch_directory, job) = (self.cx.resources.scratch_directory.clone(), self.cx.job.clone());
                Ok(node(
                    ScriptOperator { spec: script.clone(), scratch_directory, job },
                    vec![input],
                    plan::schema(vars),
                    1,
                ))
            }
        }
    }

    fn plan_union(
        &mut self,
        inputs: &[Plan],
        vars: &[Var],
        sources: &[Vec<Var>],
        required: &RequiredProperties,
    ) -> Result<Exec> {
        let columns = required.find_var_indices(vars);
        let (mut lowered, mut positions) = (Vec::new(), Vec::new());
        for (input, source) in inputs.iter().zip(sources) {
            let own_filter = |(id, filter): &(VarId, Arc<RuntimeFilter>)| {
                vars.iter().position(|var| var.id == *id).map(|index| (source[index].id, filter.clone()))
            };
            let (needed, runtime_filters) =
                (pick_items(source, &columns), required.runtime_filters.iter().filter_map(own_filter).collect());
            let input = self.plan_node(
                input,
                &RequiredProperties { vars: plan::ids(&needed), runtime_filters, in_order: required.in_order },
            )?;
            positions.push(needed.iter().map(|var| Ok(input.schema().index_of(&var.name)?)).collect::<Result<_>>()?);
            lowered.push(input);
        }
        let (is_aligned, counts) = (self.is_multi_task(), lowered.iter().map(get_partition_count));
        let count = if is_aligned { counts.max().unwrap_or(1) } else { counts.sum() };
        let union = node(
            Concatenate { columns: positions, is_aligned },
            lowered,
            plan::schema(&pick_items(vars, &columns)),
            count,
        );
        Ok(if self.partition_count == 1 { self.add_gather(union) } else { union })
    }

    fn plan_sort(
        &mut self,
        input: &Plan,
        order: &[SortExpr],
        required: &RequiredProperties,
        limit: Option<usize>,
    ) -> Result<Exec> {
        let required = RequiredProperties {
            in_order: false,
            ..required.with_vars(expr::collect_vars(order.iter().map(|key| &key.expr)))
        };
        let input = self.plan_node(input, &required)?;
        self.sort_all(input, order, limit)
    }

    /// Whether `skep.datafusion.operators` replaces our operator of `kind` with DataFusion's.
    fn uses_datafusion(&self, kind: &str) -> bool {
        [kind, "all"].iter().any(|value| self.cx.settings.has_value(&keys::DATAFUSION_OPERATORS, value))
    }

    /// Sorts each partition, and merges them.
    fn sort_all(&self, input: Exec, order: &[SortExpr], limit: Option<usize>) -> Result<Exec> {
        let (sorted, ordering) = sort_partitions(input, order, limit, self.uses_datafusion("sort"))?;
        Ok(match ordering {
            Some(ordering) if get_partition_count(&sorted) > 1 => {
                Arc::new(SortPreservingMergeExec::new(ordering, self.add_broadcast_boundary(sorted)).with_fetch(limit))
            }
            _ => self.add_gather(sorted),
        })
    }

    /// A sink routes rows to their files by `file`. Any other consumer reads the files in sequence, as in Hive.
    fn plan_distribute(
        &mut self,
        input: &Plan,
        keys: &[Var],
        order: &[SortExpr],
        file: &Var,
        required: &RequiredProperties,
    ) -> Result<Exec> {
        let is_written = required.vars.contains(&file.id);
        let sort_vars = expr::collect_vars(order.iter().map(|key| &key.expr));
        // With SORT BY alone Hive distributes rows at random, so any distribution is valid.
        let keys: Vec<_> = if keys.is_empty() && is_written {
            sort_vars.iter().map(|id| self.statement.vars.get(*id)).collect()
        } else {
            keys.to_vec()
        };
        let below = RequiredProperties { in_order: false, ..required.with_vars(&sort_vars | &plan::ids(&keys)) };
        let mut input = self.plan_node(input, &below)?;
        let is_multi_task = self.reducer_count > 1 && !keys.is_empty();
        let mut order = order.to_vec();
        if is_multi_task || is_written {
            let number = if is_multi_task {
                bucketing::build_bucket_number(keys.iter().map(Var::typed).collect(), 1, self.reducer_count)
            } else {
                lit(0i32)
            };
            input = add_columns(input, &below, std::slice::from_ref(file), &[vec![number]])?;
        }
        if is_multi_task && !is_written {
            order.insert(0, file.expr().sort(true, true));
        }
        if order.is_empty() { Ok(input) } else { self.sort_all(input, &order, None) }
    }

    /// Sends rows with equal `keys` to the same partition.
    pub fn add_exchange(&self, input: Exec, keys: &[Expr]) -> Result<Exec> {
        if keys.is_empty() || self.partition_count == 1 {
            return Ok(self.add_gather(input));
        }
        if self.is_multi_task() {
            return self.add_hash_exchange(input, keys);
        }
        let partitioning = Partitioning::Hash(Compiler::new(&input.schema())?.compile_all(keys)?, self.partition_count);
        Ok(Arc::new(RepartitionExec::try_new(input, partitioning).map_datafusion_error()?))
    }

    /// Returns the settings that affect the operators but do not appear in their descriptions, for EXPLAIN.
    pub fn format_notes(&self) -> Vec<String> {
        let task = self.create_task_context();
        let options = &task.session_config().options().execution;
        let early = match options.skip_partial_aggregation_probe_ratio_threshold.is_finite() {
            true => format!("checked after {} rows", options.skip_partial_aggregation_probe_rows_threshold),
            false => "always, for skewed keys".into(),
        };
        vec![format!("Partial aggregation: {early}"), format!("Spill files: {}", options.spill_compression)]
    }

    pub fn create_task_context(&self) -> Arc<TaskContext> {
        self.cx.resources.create_task_context(create_session_config(self.cx, self.strategy, self.partition_count))
    }
}

/// Returns the configuration with which the operators of a plan run.
pub fn create_session_config(cx: &ExecutionContext, strategy: Strategy, partition_count: usize) -> SessionConfig {
    let settings = &cx.settings;
    let mut config = SessionConfig::new().with_target_partitions(partition_count);
    if strategy == Strategy::Spilling {
        // Merging spill files takes a batch of memory for each.
        config = config.with_batch_size(2048);
    }
    let options = &mut config.options_mut().execution;
    options.sort_spill_reservation_bytes = (cx.resources.memory_limit / 128).min(10 << 20) as usize;
    options.skip_partial_aggregation_probe_rows_threshold =
        settings.get_integer(&keys::MAP_AGGREGATION_INTERVAL).max(1) as usize;
    if settings.get_flag(&keys::SKEWED_GROUPS) {
        options.skip_partial_aggregation_probe_ratio_threshold = f64::INFINITY;
    }
    if settings.get_flag(&keys::COMPRESS_INTERMEDIATE) || settings.get_flag(&keys::COMPRESS_MAP_OUTPUT) {
        let is_light =
            ["Snappy", "Lz4", "Lzo"].iter().any(|name| settings.get_text(&keys::MAP_OUTPUT_CODEC).contains(name));
        options.spill_compression = if is_light { SpillCompression::Lz4Frame } else { SpillCompression::Zstd };
    }
    config
}

/// Whether a statement that failed before returning any row should be retried with operators that can spill.
pub fn should_spill(job: &Job, statement: &StatementPlan, error: &Error) -> bool {
    let retry = error.code == Some(OUT_OF_MEMORY)
        && statement.plans().any(|plan| {
            plan.any(&|op| {
                matches!(op, Op::Join(_) | Op::Aggregate { .. } | Op::Window(_) | Op::Sort(_) | Op::Distribute { .. })
            })
        });
    if retry {
        job.info("The hash tables do not fit in memory. Starting again with operators that spill to disk.");
    }
    retry
}

/// Whether `plan` returns rows in the order in which its scans read them.
fn preserves_file_order(plan: &Plan) -> bool {
    !plan.any(&|op| {
        !matches!(
            op,
            Op::Scan(_) | Op::Rows { .. } | Op::Filter(_) | Op::Compute(_) | Op::Unnest { .. } | Op::Union { .. }
        )
    })
}

fn pick_items<T: Clone>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|index| items[*index].clone()).collect()
}

/// Returns the schema of the input columns `retained`, followed by `vars`.
fn extend_schema(input: &Exec, retained: &[usize], vars: &[Var]) -> Arc<Schema> {
    let schema = input.schema();
    let retained = retained.iter().map(|index| schema.field(*index).clone().with_nullable(true));
    Arc::new(Schema::new(retained.chain(vars.iter().map(Var::field)).collect::<Vec<Field>>()))
}

/// Projects the required columns and `vars`, once for each variant of their values.
fn add_columns(input: Exec, required: &RequiredProperties, vars: &[Var], variants: &[Vec<Expr>]) -> Result<Exec> {
    let (schema, retained) = (input.schema(), required.find_field_indices(&input));
    let compiler = Compiler::new(&schema)?;
    let columns: Vec<_> = retained
        .iter()
        .map(|index| Expr::Column(datafusion_common::Column::new_unqualified(schema.field(*index).name())))
        .collect();
    let variants =
        variants.iter().map(|values| compiler.compile_all(columns.iter().chain(values))).collect::<Result<_>>()?;
    Ok(node(
        Project(variants),
        vec![input.clone()],
        extend_schema(&input, &retained, vars),
        get_partition_count(&input),
    ))
}

/// Projects exactly `vars`, in their order.
fn project_vars(input: Exec, vars: &[Var]) -> Result<Exec> {
    if input.schema().fields().iter().map(|field| field.name().as_str()).eq(vars.iter().map(|var| &*var.name)) {
        return Ok(input);
    }
    add_columns(input, &RequiredProperties::default(), vars, &[vars.iter().map(Var::expr).collect()])
}

/// Sorts within each partition. There is no ordering when no key can tell two rows apart.
fn sort_partitions(
    input: Exec,
    order: &[SortExpr],
    limit: Option<usize>,
    uses_datafusion: bool,
) -> Result<(Exec, Option<LexOrdering>)> {
    let varying: Vec<_> = order.iter().filter(|key| expr::as_literal(&key.expr).is_none()).cloned().collect();
    let Some(ordering) = LexOrdering::new(Compiler::new(&input.schema())?.compile_sort_keys(&varying)?) else {
        return Ok((input, None));
    };
    let (schema, partition_count) = (input.schema(), get_partition_count(&input));
    let input = if limit.is_some() { input } else { node(Compact, vec![input], schema.clone(), partition_count) };
    let sorted = if limit.is_some() || uses_datafusion {
        Arc::new(SortExec::new(ordering.clone(), input).with_preserve_partitioning(true).with_fetch(limit))
    } else {
        node(crate::operators::sort::Sort(ordering.clone()), vec![input], schema, partition_count)
    };
    Ok((sorted, Some(ordering)))
}
