//! Our own operators. Those that never run on a cluster, such as TRANSFORM, cannot be serialized.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion_common::{JoinSide, JoinType};
use datafusion_physical_expr::LexOrdering;
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use serde::{Deserialize, Serialize};
use skep_job::Job;
use skep_types::{Result, create_batch};

use super::decoder::{PlanDecoder, get_entry};
use super::encoder::{PlanEncoder, encoding_error};
use super::functions::AggregateCallSpec;
use super::predicate::PredicateSpec;
use super::window::{SortKeySpec, WindowCallSpec};
use super::{ExprIndex, SchemaIndex};
use crate::cluster::{from_json, malformed_message_error, to_json};
use crate::operators::gather::Gather;
use crate::operators::group::{AggregateMode, HashAggregate, InputSize, TableLimits};
use crate::operators::join::HashJoin;
use crate::operators::reshape::{Concatenate, Discard, Project, Rows, Unnest};
use crate::operators::scan::{ScanFilter, ScanOperator, ScanParameters, SplitSource};
use crate::operators::sort::Sort;
use crate::operators::spool::Compact;
use crate::operators::window::Window;
use crate::operators::{Exec, as_operator, get_partition_count, node};
use crate::physical::remote_runtime_filters::FillFilters;
use crate::physical::stages::{Receive, SendRows};
use crate::sink::{WriteFiles, WriteTask};

#[derive(Serialize, Deserialize)]
struct NodeSpec {
    operator: OperatorSpec,
    schema: SchemaIndex,
    partition_count: usize,
}

/// The fields are those of the operator with the same name. A runtime filter is given by its ID.
#[derive(Serialize, Deserialize)]
enum OperatorSpec {
    Scan(ScanSpec),
    HashJoin(HashJoinSpec),
    Aggregate(AggregateSpec),
    Rows { batch: Option<usize>, row_count: usize },
    Project(Vec<Vec<ExprIndex>>),
    Concatenate(Concatenate),
    Unnest { lists: ExprIndex, retained: Vec<usize>, fields: Vec<usize>, outer: bool },
    Window { partition_by: Vec<ExprIndex>, order_by: Vec<ExprIndex>, calls: Vec<WindowCallSpec>, description: String },
    Sort(Vec<SortKeySpec>),
    Gather { in_order: Option<usize> },
    Compact,
    Discard,
    FillFilters(Vec<(usize, ExprIndex)>),
    SendRows { keys: Vec<ExprIndex>, padded: bool, compacts: bool },
    Receive { stage: usize },
    WriteFiles(Box<WriteTask>),
}

#[derive(Serialize, Deserialize)]
struct ScanSpec {
    scan_index: usize,
    parameters: ScanParameters,
    data_types: SchemaIndex,
    predicates: Vec<PredicateSpec>,
    filters: Vec<ScanFilterSpec>,
    runtime_filters: Vec<(usize, usize)>,
}

#[derive(Serialize, Deserialize)]
struct ScanFilterSpec {
    cost: usize,
    columns: Vec<usize>,
    schema: SchemaIndex,
    condition: ExprIndex,
}

#[derive(Serialize, Deserialize)]
struct HashJoinSpec {
    #[serde(with = "JoinTypeSpec")]
    kind: JoinType,
    build_keys: Vec<ExprIndex>,
    probe_keys: Vec<ExprIndex>,
    nulls_match: bool,
    filter: Option<(ExprIndex, Vec<JoinColumnSpec>, SchemaIndex)>,
    columns: Vec<JoinColumnSpec>,
    runtime_filters: Vec<(usize, usize)>,
    is_shared: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JoinType")]
enum JoinTypeSpec {
    Inner,
    Left,
    Right,
    Full,
    LeftSemi,
    RightSemi,
    LeftAnti,
    RightAnti,
    LeftMark,
    RightMark,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JoinSide")]
enum JoinSideSpec {
    Left,
    Right,
    None,
}

#[derive(Serialize, Deserialize)]
struct JoinColumnSpec(usize, #[serde(with = "JoinSideSpec")] JoinSide);

#[derive(Serialize, Deserialize)]
struct AggregateSpec {
    step: AggregateMode,
    keys: Vec<usize>,
    calls: Vec<(AggregateCallSpec, Option<ExprIndex>)>,
    argument_schema: SchemaIndex,
    trial_rows: Option<usize>,
    input_size: InputSize,
    divides_first: bool,
}

impl PlanEncoder {
    pub fn encode_operator(&self, plan: &Exec) -> Result<Vec<u8>> {
        let operator = if let Some(scan) = as_operator(plan) {
            OperatorSpec::Scan(self.encode_scan(scan)?)
        } else if let Some(join) = HashJoin::from_plan(plan) {
            OperatorSpec::HashJoin(self.encode_hash_join(join)?)
        } else if let Some(aggregate) = as_operator(plan) {
            OperatorSpec::Aggregate(self.encode_aggregate(aggregate)?)
        } else if let Some(Rows(columns, row_count)) = as_operator(plan) {
            let add_batch = || self.add_batch(create_batch(plan.schema(), columns.clone(), *row_count)?);
            OperatorSpec::Rows { batch: (!columns.is_empty()).then(add_batch).transpose()?, row_count: *row_count }
        } else if let Some(Project(variants)) = as_operator(plan) {
            OperatorSpec::Project(variants.iter().map(|exprs| self.add_exprs(exprs)).collect::<Result<_>>()?)
        } else if let Some(union) = as_operator::<Concatenate>(plan) {
            OperatorSpec::Concatenate(union.clone())
        } else if let Some(Unnest { lists, retained, fields, outer }) = as_operator(plan) {
            OperatorSpec::Unnest {
                lists: self.add_expr(lists)?,
                retained: retained.clone(),
                fields: fields.clone(),
                outer: *outer,
            }
        } else if let Some(Window { partition_by, order_by, calls, description }) = as_operator(plan) {
            OperatorSpec::Window {
                partition_by: self.add_exprs(partition_by)?,
                order_by: self.add_exprs(order_by)?,
                calls: calls.iter().map(|call| self.encode_window_call(call)).collect::<Result<_>>()?,
                description: description.clone(),
            }
        } else if let Some(Sort(ordering)) = as_operator(plan) {
            OperatorSpec::Sort(self.encode_sort_keys(ordering)?)
        } else if let Some(Gather { in_order }) = as_operator(plan) {
            OperatorSpec::Gather { in_order: *in_order }
        } else if let Some(Compact) = as_operator(plan) {
            OperatorSpec::Compact
        } else if let Some(Discard) = as_operator(plan) {
            OperatorSpec::Discard
        } else if let Some(FillFilters { filters, .. }) = as_operator(plan) {
            let filters = filters.iter().map(|(filter, key)| Ok((self.get_filter_id(filter), self.add_expr(key)?)));
            OperatorSpec::FillFilters(filters.collect::<Result<_>>()?)
        } else if let Some(SendRows { keys, padded, compacts }) = as_operator(plan) {
            OperatorSpec::SendRows { keys: self.add_exprs(keys)?, padded: *padded, compacts: *compacts }
        } else if let Some(Receive { stage }) = as_operator(plan) {
            OperatorSpec::Receive { stage: *stage }
        } else if let Some(WriteFiles { task, .. }) = as_operator(plan) {
            OperatorSpec::WriteFiles(Box::new(task.clone()))
        } else {
            return Err(encoding_error(format!("unsupported operator {plan:?}")));
        };
        to_json(&NodeSpec {
            operator,
            schema: self.add_schema(&plan.schema())?,
            partition_count: get_partition_count(plan),
        })
    }

    fn encode_scan(&self, scan: &ScanOperator) -> Result<ScanSpec> {
        let SplitSource::Planned(_, splits) = &scan.source else { return Err(encoding_error("a scan has no splits")) };
        let fields: Vec<_> = scan.data_types.iter().map(|data_type| Field::new("", data_type.clone(), true)).collect();
        let encode_filter = |ScanFilter { cost, columns, schema, condition }: &_| {
            let (schema, condition) = (self.add_schema(schema)?, self.add_expr(condition)?);
            Ok(ScanFilterSpec { cost: *cost, columns: columns.clone(), schema, condition })
        };
        Ok(ScanSpec {
            scan_index: self.add_scan(splits),
            parameters: scan.parameters.clone(),
            data_types: self.add_schema(&Schema::new(fields))?,
            predicates: self.encode_predicates(&scan.predicates, 0)?,
            filters: scan.filters.iter().map(encode_filter).collect::<Result<_>>()?,
            runtime_filters: scan
                .runtime_filters
                .iter()
                .map(|(column, filter)| (*column, self.get_filter_id(filter)))
                .collect(),
        })
    }

    fn encode_hash_join(&self, join: &HashJoin) -> Result<HashJoinSpec> {
        let encode_columns = |columns: &[ColumnIndex]| -> Vec<_> {
            columns.iter().map(|column| JoinColumnSpec(column.index, column.side)).collect()
        };
        let encode_filter = |filter: &JoinFilter| -> Result<_> {
            let columns = encode_columns(filter.column_indices());
            Ok((self.add_expr(filter.expression())?, columns, self.add_schema(filter.schema())?))
        };
        Ok(HashJoinSpec {
            kind: join.kind,
            build_keys: self.add_exprs(&join.build_keys)?,
            probe_keys: self.add_exprs(&join.probe_keys)?,
            nulls_match: join.nulls_match,
            filter: join.filter.as_ref().map(encode_filter).transpose()?,
            columns: encode_columns(&join.columns),
            runtime_filters: join
                .runtime_filters
                .iter()
                .map(|(key, filter)| (*key, self.get_filter_id(filter)))
                .collect(),
            is_shared: join.is_shared,
        })
    }

    fn encode_aggregate(&self, aggregate: &HashAggregate) -> Result<AggregateSpec> {
        let calls = aggregate.calls.iter().map(|(call, filter)| {
            Ok((self.encode_aggregate_call(call)?, filter.as_ref().map(|filter| self.add_expr(filter)).transpose()?))
        });
        Ok(AggregateSpec {
            step: aggregate.step,
            keys: aggregate.keys.clone(),
            calls: calls.collect::<Result<_>>()?,
            argument_schema: self.add_schema(&aggregate.argument_schema)?,
            trial_rows: aggregate.trial_rows,
            input_size: aggregate.input_size,
            divides_first: aggregate.divides_first,
        })
    }
}

impl PlanDecoder {
    pub fn decode_operator(&self, json: &[u8], inputs: &[Exec]) -> Result<Exec> {
        let NodeSpec { operator, schema, partition_count } = from_json(json)?;
        let schema = self.get_schema(schema)?;
        let input_schema = inputs.first().map_or_else(|| schema.clone(), |input| input.schema());
        let get_exprs = |indices: &Vec<ExprIndex>| self.get_exprs(indices, &input_schema);
        macro_rules! node {
            ($operator:expr) => {
                node($operator, inputs.to_vec(), schema, partition_count)
            };
        }
        Ok(match operator {
            OperatorSpec::Scan(spec) => node!(self.decode_scan(spec)?),
            OperatorSpec::HashJoin(spec) => {
                let (build, probe) = (get_entry(inputs, 0)?, get_entry(inputs, 1)?);
                self.decode_hash_join(spec, build, probe)?.into_plan(build.clone(), probe.clone(), schema)
            }
            OperatorSpec::Aggregate(spec) => node!(self.decode_aggregate(spec)?),
            OperatorSpec::Rows { batch, row_count } => {
                let batch = batch.map(|index| self.get_batch(index)).transpose()?;
                node!(Rows(batch.map_or_default(|batch| batch.columns().to_vec()), row_count))
            }
            OperatorSpec::Project(variants) => node!(Project(variants.iter().map(get_exprs).collect::<Result<_>>()?)),
            OperatorSpec::Concatenate(union) => node!(union),
            OperatorSpec::Unnest { lists, retained, fields, outer } => {
                node!(Unnest { lists: self.get_expr(lists, &input_schema)?, retained, fields, outer })
            }
            OperatorSpec::Window { partition_by, order_by, calls, description } => {
                let (partition_by, order_by) = (get_exprs(&partition_by)?, get_exprs(&order_by)?);
                let calls = calls.into_iter().map(|call| self.decode_window_call(call, &input_schema));
                node!(Window { partition_by, order_by, calls: calls.collect::<Result<_>>()?, description })
            }
            OperatorSpec::Sort(keys) => {
                let ordering = LexOrdering::new(self.decode_sort_keys(keys, &input_schema)?);
                node!(Sort(ordering.ok_or_else(|| malformed_message_error("a sort has no keys"))?))
            }
            OperatorSpec::Gather { in_order } => node!(Gather { in_order }),
            OperatorSpec::Compact => node!(Compact),
            OperatorSpec::Discard => node!(Discard),
            OperatorSpec::FillFilters(filters) => {
                let filters = filters.into_iter().zip(inputs.iter().skip(1));
                let filters =
                    filters.map(|((id, key), input)| Ok((self.get_filter(id), self.get_expr(key, &input.schema())?)));
                node!(FillFilters::new(filters.collect::<Result<_>>()?))
            }
            OperatorSpec::SendRows { keys, padded, compacts } => {
                node!(SendRows { keys: get_exprs(&keys)?, padded, compacts })
            }
            OperatorSpec::Receive { stage } => node!(Receive { stage }),
            OperatorSpec::WriteFiles(task) => node!(WriteFiles { task: *task, worker: Some(self.worker.clone()) }),
        })
    }

    fn decode_scan(&self, spec: ScanSpec) -> Result<ScanOperator> {
        let decode_filter = |ScanFilterSpec { cost, columns, schema, condition }| {
            let schema = self.get_schema(schema)?;
            Ok(ScanFilter { cost, columns, condition: self.get_expr(condition, &schema)?, schema })
        };
        Ok(ScanOperator {
            source: SplitSource::Task { scan_index: spec.scan_index },
            parameters: spec.parameters,
            data_types: self
                .get_schema(spec.data_types)?
                .fields()
                .iter()
                .map(|field| field.data_type().clone())
                .collect(),
            predicates: self.decode_predicates(spec.predicates)?,
            filters: spec.filters.into_iter().map(decode_filter).collect::<Result<_>>()?,
            runtime_filters: spec
                .runtime_filters
                .into_iter()
                .map(|(column, id)| (column, self.get_filter(id)))
                .collect(),
            cache: self.worker.execution.column_cache(),
            dictionaries: Arc::default(),
            // Each copy of a stage's operators reports only what its own scans have read.
            job: Job::new(),
        })
    }

    fn decode_hash_join(&self, spec: HashJoinSpec, build: &Exec, probe: &Exec) -> Result<HashJoin> {
        let decode_columns = |columns: Vec<JoinColumnSpec>| -> Vec<_> {
            columns.into_iter().map(|JoinColumnSpec(index, side)| ColumnIndex { index, side }).collect()
        };
        let decode_filter = |(expr, columns, schema)| -> Result<_> {
            let schema = self.get_schema(schema)?;
            Ok(JoinFilter::new(self.get_expr(expr, &schema)?, decode_columns(columns), schema))
        };
        Ok(HashJoin {
            kind: spec.kind,
            build_keys: self.get_exprs(&spec.build_keys, &build.schema())?,
            probe_keys: self.get_exprs(&spec.probe_keys, &probe.schema())?,
            nulls_match: spec.nulls_match,
            filter: spec.filter.map(decode_filter).transpose()?,
            columns: decode_columns(spec.columns),
            runtime_filters: spec.runtime_filters.into_iter().map(|(key, id)| (key, self.get_filter(id))).collect(),
            is_shared: spec.is_shared,
        })
    }

    fn decode_aggregate(&self, spec: AggregateSpec) -> Result<HashAggregate> {
        let AggregateSpec { step, keys, calls, argument_schema, trial_rows, input_size, divides_first } = spec;
        let argument_schema = self.get_schema(argument_schema)?;
        let calls = calls.into_iter().map(|(call, filter)| {
            let filter = filter.map(|filter| self.get_expr(filter, &argument_schema)).transpose()?;
            Ok((self.decode_aggregate_call(call, &argument_schema)?, filter))
        });
        let (calls, limits) =
            (calls.collect::<Result<_>>()?, TableLimits::new(&self.worker.execution, step, input_size));
        Ok(HashAggregate { step, keys, calls, argument_schema, trial_rows, input_size, limits, divides_first })
    }
}
