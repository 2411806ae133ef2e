//! GROUP BY in memory: our own tables of keys, with DataFusion's accumulators.
//!
//! Finding a row's group dominates aggregation, and [`keys`] is several times as fast as DataFusion's general tables. A
//! final step that exceeds its memory limit continues in [`buckets`]. If that fails too, the statement restarts, mostly
//! with DataFusion's aggregate.

mod buckets;
mod integers;
mod keys;
mod recent;
mod strings;
mod words;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take_arrays};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_expr::{EmitTo, GroupsAccumulator};
use datafusion_physical_expr::GroupsAccumulatorAdapter;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use skep_functions::errors::DataFusionResultExt;
use skep_planner::plan::constant::{self, Compiled, evaluate_all};
use skep_types::{Error, Result, create_batch};

use self::keys::GroupIds;
pub use self::keys::supports_key_types;
use super::reshape::slice_into_batches;
use super::{Operator, PartitionContext, spool};
use crate::context::ExecutionContext;
use crate::operators::BatchStream;

/// A partial step emits its groups at this count, so that its table stays in the CPU caches.
const MAX_PARTIAL_GROUPS: usize = 1 << 18;
/// Partial aggregation is skipped when the ratio of groups to rows exceeds this.
const MAX_GROUP_RATIO: f64 = 0.8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AggregateMode {
    /// Rows to results.
    Single,
    /// Rows to states, of which a group may have several.
    Partial,
    /// Keys followed by states, to results.
    Final,
}

#[derive(Clone)]
pub struct HashAggregate {
    pub step: AggregateMode,
    /// The positions of the keys in the input.
    pub keys: Vec<usize>,
    /// Each with its FILTER.
    pub calls: Vec<(Arc<AggregateFunctionExpr>, Option<Compiled>)>,
    /// The schema that the arguments of `calls` refer to: the input of the first step.
    pub argument_schema: SchemaRef,
    /// The row count after which a partial step checks its reduction ratio; `None` to never check.
    pub trial_rows: Option<usize>,
    pub input_size: InputSize,
    pub limits: TableLimits,
    /// Whether the input is divided from the start.
    pub divides_first: bool,
}

/// The size of a statement's input, from which [`TableLimits`] follow.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct InputSize {
    pub bytes: u64,
    pub partition_count: usize,
}

#[derive(Clone, Copy)]
pub struct TableLimits {
    /// The widest range of integer keys that gets an array rather than a hash table.
    dense_range: u64,
    /// Above this size a partial step emits its table, and a final step divides its input into buckets.
    max_table_bytes: usize,
    /// The number of [`buckets`] when the input is divided.
    bucket_count: usize,
}

impl TableLimits {
    /// `cx` must belong to the process that runs the operator, because the limits depend on its memory.
    pub fn new(cx: &ExecutionContext, step: AggregateMode, input: InputSize) -> Self {
        let memory_limit = cx.resources.memory_limit.max(1);
        // A growing table briefly exists twice, and adjacent joins need memory too.
        let max_table_bytes = memory_limit as usize / 4 / cx.thread_count();
        // Initializing an array must stay cheap compared with reading the input.
        let mut dense_range = (input.bytes / 8).clamp(1 << 12, 1 << 25);
        if step == AggregateMode::Final {
            // Each partition of the final step initializes its array only once, so the array may be larger.
            let max_range = (input.bytes / 4 / input.partition_count as u64).min(max_table_bytes as u64 / 16);
            dense_range = dense_range.max(max_range);
        }
        // Groups take several times the size of compressed input, and each bucket must be well within the limit.
        let bucket_count = (input.bytes * 32 / memory_limit).clamp(32, 1024).next_power_of_two() as usize;
        Self { dense_range, max_table_bytes, bucket_count }
    }
}

struct State {
    aggregate: Arc<HashAggregate>,
    input: BatchStream,
    context: PartitionContext,
    /// Whether the input is one bucket, which is not divided again.
    is_bucket: bool,
    table: Option<Table>,
    /// Whether each row is emitted as its own state, without aggregation.
    skip_partial_aggregation: bool,
    memory: MemoryReservation,
}

struct Table {
    ids: GroupIds,
    /// The keys of the groups, in chunks.
    keys: Vec<RecordBatch>,
    key_bytes: usize,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    rows_seen: usize,
}

pub fn create_accumulator(aggregate: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if aggregate.groups_accumulator_supported() {
        return aggregate.create_groups_accumulator().map_datafusion_error();
    }
    let aggregate = aggregate.clone();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || aggregate.create_accumulator())))
}

impl HashAggregate {
    pub fn create_output_schema(&self, input: &Schema) -> Result<SchemaRef> {
        let mut fields: Vec<Field> = self.keys.iter().map(|key| input.field(*key).clone()).collect();
        for (call, _) in &self.calls {
            let call_fields = if self.step == AggregateMode::Partial {
                call.state_fields().map_datafusion_error()?
            } else {
                vec![call.field()]
            };
            fields.extend(call_fields.iter().map(|field| Field::clone(field)));
        }
        Ok(Arc::new(Schema::new(fields.into_iter().map(|field| field.with_nullable(true)).collect::<Vec<_>>())))
    }
}

impl Operator for HashAggregate {
    fn describe(&self) -> String {
        let calls: Vec<_> = self.calls.iter().map(|(call, _)| call.human_display().unwrap_or(call.name())).collect();
        format!("Group: mode={:?}, keys={}, calls=[{}]", self.step, self.keys.len(), calls.join(", "))
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        Ok(if self.divides_first {
            self.aggregate_in_buckets(context.execute_input()?, context)
        } else {
            self.aggregate_stream(context.execute_input()?, context, false)
        })
    }
}

impl HashAggregate {
    fn aggregate_stream(
        self: Arc<Self>,
        input: BatchStream,
        context: PartitionContext,
        is_bucket: bool,
    ) -> BatchStream {
        let (memory, input) =
            (MemoryConsumer::new("GROUP BY").register(context.task.memory_pool()), input.fuse().boxed());
        let state =
            State { aggregate: self, input, context, is_bucket, table: None, skip_partial_aggregation: false, memory };
        let results = stream::try_unfold(state, |mut state| async {
            Ok::<_, Error>(state.next_output().await?.map(|rows| (rows, state)))
        });
        results.try_flatten().boxed()
    }

    fn aggregate_in_buckets(self: Arc<Self>, input: BatchStream, context: PartitionContext) -> BatchStream {
        let divided = async move {
            let buckets =
                buckets::partition_into_buckets(input, &self.keys, self.limits.bucket_count, &context.task).await?;
            Ok::<_, Error>(
                stream::iter(buckets).flat_map(move |rows| self.clone().aggregate_stream(rows, context.clone(), true)),
            )
        };
        stream::once(divided).try_flatten().boxed()
    }
}

impl State {
    async fn next_output(&mut self) -> Result<Option<BatchStream>> {
        self.memory.free();
        let (step, batch_rows) = (self.aggregate.step, self.context.task.session_config().batch_size());
        while let Some(rows) = self.input.try_next().await? {
            if self.skip_partial_aggregation {
                return Ok(Some(stream::iter([self.convert_to_states(&rows)]).boxed()));
            }
            let table = match &mut self.table {
                Some(table) => table,
                empty => empty.insert(Table::new(&self.aggregate, &rows, self.is_bucket)?),
            };
            table.add_batch(&self.aggregate, &rows)?;
            let reserved = self.memory.try_resize(table.get_memory_size());
            let is_full = reserved.is_err() || table.get_memory_size() > self.aggregate.limits.max_table_bytes;
            if step == AggregateMode::Partial {
                let is_trial_over = self.aggregate.trial_rows.is_some_and(|rows| table.rows_seen >= rows);
                self.skip_partial_aggregation =
                    is_trial_over && table.ids.len() as f64 > table.rows_seen as f64 * MAX_GROUP_RATIO;
                if self.skip_partial_aggregation || is_full || table.ids.len() > MAX_PARTIAL_GROUPS {
                    break;
                }
            } else if let Some(table) =
                self.table.take_if(|_| is_full && step == AggregateMode::Final && !self.is_bucket)
            {
                // The current groups become partial states, like the rest of the input.
                let states = slice_into_batches(table.finish(AggregateMode::Partial, &rows.schema())?, batch_rows);
                let all = states.chain(std::mem::replace(&mut self.input, stream::empty().boxed())).boxed();
                self.memory.free();
                return Ok(Some(self.aggregate.clone().aggregate_in_buckets(all, self.context.clone())));
            } else {
                reserved.map_datafusion_error()?;
            }
        }
        self.table
            .take()
            .map(|table| Ok(slice_into_batches(table.finish(step, &self.context.schema)?, batch_rows)))
            .transpose()
    }

    fn convert_to_states(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = rows.project(&self.aggregate.keys)?.columns().to_vec();
        for (call, filter) in &self.aggregate.calls {
            let filter = filter.as_ref().map(|filter| constant::evaluate_condition(filter, rows)).transpose()?;
            columns.extend(
                create_accumulator(call)?
                    .convert_to_state(&evaluate_all(&call.expressions(), rows)?, filter.as_ref())
                    .map_datafusion_error()?,
            );
        }
        create_batch(self.context.schema.clone(), columns, rows.num_rows())
    }
}

impl Table {
    fn new(group: &HashAggregate, rows: &RecordBatch, is_bucket: bool) -> Result<Self> {
        let types: Vec<_> = group.keys.iter().map(|key| rows.column(*key).data_type()).collect();
        let dense_range = group.limits.dense_range / if is_bucket { group.limits.bucket_count as u64 } else { 1 };
        let ids = GroupIds::new(&types, dense_range).ok_or_else(|| Error::internal("these keys have no table"))?;
        let accumulators = group.calls.iter().map(|(call, _)| create_accumulator(call)).collect::<Result<_>>()?;
        Ok(Self { ids, keys: Vec::new(), key_bytes: 0, accumulators, rows_seen: 0 })
    }

    fn add_batch(&mut self, group: &HashAggregate, rows: &RecordBatch) -> Result<()> {
        let (keys, previous_count) = (rows.project(&group.keys)?, self.ids.len());
        let ids = self.ids.assign_ids(keys.columns());
        let count = self.ids.len();
        if count > previous_count || self.keys.is_empty() {
            // Groups are numbered in the order in which they first appear.
            let mut firsts = Vec::with_capacity(count - previous_count);
            for (row, id) in ids.iter().enumerate() {
                if *id == previous_count + firsts.len() {
                    firsts.push(row as u32);
                }
            }
            let new = take_arrays(keys.columns(), &UInt32Array::from(firsts), None)?;
            let new = spool::compact_batch(&create_batch(keys.schema(), new, count - previous_count)?)?;
            self.key_bytes += spool::get_batch_size(&new);
            self.keys.push(new);
        }
        self.rows_seen += rows.num_rows();
        let mut states = &rows.columns()[group.keys.len().min(rows.num_columns())..];
        for ((call, filter), accumulator) in group.calls.iter().zip(&mut self.accumulators) {
            if group.step == AggregateMode::Final {
                let call_states;
                (call_states, states) = states.split_at(call.state_fields().map_datafusion_error()?.len());
                accumulator.merge_batch(call_states, &ids, count).map_datafusion_error()?;
            } else {
                let filter = filter.as_ref().map(|filter| constant::evaluate_condition(filter, rows)).transpose()?;
                accumulator
                    .update_batch(&evaluate_all(&call.expressions(), rows)?, &ids, filter.as_ref(), count)
                    .map_datafusion_error()?;
            }
        }
        Ok(())
    }

    /// The keys count twice, because concatenating them copies them.
    fn get_memory_size(&self) -> usize {
        self.ids.get_memory_size()
            + 2 * self.key_bytes
            + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }

    fn finish(self, step: AggregateMode, schema: &SchemaRef) -> Result<RecordBatch> {
        let Self { ids, keys, accumulators, .. } = self;
        let count = ids.len();
        drop(ids);
        let whole =
            |index: usize| concat(&keys.iter().map(|chunk| chunk.column(index).as_ref()).collect::<Vec<&dyn Array>>());
        let mut columns: Vec<ArrayRef> = (0..keys[0].num_columns()).map(whole).collect::<Result<_, _>>()?;
        for mut accumulator in accumulators {
            match step {
                AggregateMode::Partial => columns.extend(accumulator.state(EmitTo::All).map_datafusion_error()?),
                AggregateMode::Single | AggregateMode::Final => {
                    columns.push(accumulator.evaluate(EmitTo::All).map_datafusion_error()?)
                }
            }
        }
        create_batch(schema.clone(), columns, count)
    }
}
