//! Cuts a plan into stages for a cluster, wherever one partition needs the rows of another.
//!
//! Within a stage, partition N of an operator reads only partition N of its input, or all of a stage that is sent
//! [`ExchangeKind::Broadcast`] or [`ExchangeKind::Materialized`]. So any partition of a stage can run alone, on any machine, and can run again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_expr::Expr;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use skep_functions::errors::DataFusionResultExt;
use skep_planner::plan::constant::{Compiled, Compiler, evaluate_all};
use skep_planner::plan::expr;
use skep_types::{Error, Result, create_batch};

use super::PhysicalPlanner;
use super::remote_runtime_filters::add_filter_filling;
use crate::operators::spool::compact_batch;
use crate::operators::{BatchStream, Exec, Operator, PartitionContext, as_operator, get_partition_count, node};

#[derive(Debug)]
pub struct Stage {
    pub plan: Exec,
    pub exchange_kind: ExchangeKind,
}

/// Where a stage's rows go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExchangeKind {
    /// Each row to one partition of the stage that reads this one, by the values of some columns.
    Hash {
        columns: Vec<usize>,
        partition_count: usize,
    },
    /// All partitions, still apart and in order, to every task of the stage that reads this one.
    Broadcast,
    /// All partitions, still apart and in order, to every task of any number of stages.
    Materialized,
    Result,
}

/// Opens one partition of a stage's output.
pub type ShuffleInput = Arc<dyn Fn(usize) -> Result<BatchStream> + Send + Sync>;

/// A task's inputs, by their stages' numbers. It is an extension of the task's configuration.
pub struct ShuffleInputs(pub HashMap<usize, ShuffleInput>);

/// The stages created so far.
#[derive(Default)]
pub(super) struct Stages(Mutex<Vec<Stage>>);

impl Stage {
    /// The numbers of the stages that this one reads.
    pub fn get_input_stages(&self) -> Vec<usize> {
        let receives = iter_operators(&self.plan).filter_map(as_operator::<Receive>);
        receives.map(|receive| receive.stage).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

pub(crate) fn iter_operators(plan: &Exec) -> impl Iterator<Item = &Exec> {
    let mut stack = vec![plan];
    std::iter::from_fn(move || stack.pop().inspect(|operator| stack.extend(operator.children())))
}

impl PhysicalPlanner<'_> {
    pub fn is_distributed(&self) -> bool {
        self.stages.is_some()
    }

    /// Whether the partitions of an operator may be on different machines.
    pub(super) fn is_multi_task(&self) -> bool {
        self.is_distributed() && self.partition_count > 1
    }

    pub fn into_stages(self) -> Vec<Stage> {
        let mut stages = self.stages.map_or_else(Vec::new, |stages| stages.0.into_inner());
        // A join's build side has further readers when its keys filter the scans of other stages.
        let mut read = HashSet::new();
        let read_again: Vec<_> =
            stages.iter().flat_map(Stage::get_input_stages).filter(|input| !read.insert(*input)).collect();
        read_again.into_iter().for_each(|number| stages[number].exchange_kind = ExchangeKind::Materialized);
        stages
    }

    /// Inserts a stage boundary so that one task can read every partition of `input`.
    pub(super) fn add_broadcast_boundary(&self, input: Exec) -> Exec {
        if self.is_multi_task() && get_partition_count(&input) > 1 {
            self.add_stage_boundary(input, Vec::new(), ExchangeKind::Broadcast)
        } else {
            input
        }
    }

    /// Makes all of `input` available to every partition of another operator. It is computed once, so that tasks on
    /// different machines see the same rows from LIMIT or `rand()`.
    pub(super) fn broadcast(&self, input: Exec) -> Exec {
        if self.is_multi_task() { self.add_stage_boundary(input, Vec::new(), ExchangeKind::Broadcast) } else { input }
    }

    /// Computes `input` once for several readers.
    pub(super) fn materialize(&self, input: Exec) -> Exec {
        self.add_stage_boundary(input, Vec::new(), ExchangeKind::Materialized)
    }

    /// Ballista hashes only columns, so other keys are added as extra columns.
    pub(super) fn add_hash_exchange(&self, input: Exec, keys: &[Expr]) -> Result<Exec> {
        let (schema, mut computed, mut columns) = (input.schema(), Vec::new(), Vec::new());
        for key in keys {
            let is_key = |field: &Arc<Field>| expr::as_var(key) == Some(expr::parse_var_id(field.name()));
            columns.push(schema.fields().iter().position(is_key).unwrap_or_else(|| {
                computed.push(key);
                schema.fields().len() + computed.len() - 1
            }));
        }
        let with_type = |key: Compiled| Ok((key.data_type(&schema).map_datafusion_error()?, key));
        let computed =
            Compiler::new(&schema)?.compile_all(computed)?.into_iter().map(with_type).collect::<Result<_>>()?;
        Ok(self.add_stage_boundary(
            input,
            computed,
            ExchangeKind::Hash { columns, partition_count: self.partition_count },
        ))
    }

    pub fn send_to_server(&self, input: Exec) {
        self.add_stage_boundary(input, Vec::new(), ExchangeKind::Result);
    }

    /// Ends a stage with `input`, and returns the operator that reads its output.
    fn add_stage_boundary(&self, input: Exec, keys: Vec<(DataType, Compiled)>, exchange_kind: ExchangeKind) -> Exec {
        let Some(stages) = &self.stages else { return input };
        let input = add_filter_filling(input);
        let (schema, count) = (input.schema(), get_partition_count(&input));
        let mut fields: Vec<_> = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect();
        fields.extend(
            keys.iter().enumerate().map(|(index, (ty, _))| Field::new(format!("key{index}"), ty.clone(), true)),
        );
        // Ballista treats a partition of zero bytes as having no rows.
        let padded = fields.iter().all(|field| field.data_type().is_null());
        fields.extend(padded.then(|| Field::new("padding", DataType::Boolean, false)));
        let (compacts, received) = match exchange_kind {
            ExchangeKind::Hash { partition_count, .. } => (false, partition_count),
            _ => (true, count),
        };
        let send = SendRows { keys: keys.into_iter().map(|(_, key)| key).collect(), padded, compacts };
        let mut stages = stages.0.lock();
        stages.push(Stage { plan: node(send, vec![input], Arc::new(Schema::new(fields)), count), exchange_kind });
        node(Receive { stage: stages.len() - 1 }, Vec::new(), schema, received)
    }
}

pub(crate) struct SendRows {
    pub keys: Vec<Compiled>,
    pub padded: bool,
    /// String views are written with their entire buffers, unless the hash exchange compacts them.
    pub compacts: bool,
}

impl Operator for SendRows {
    fn describe(&self) -> String {
        let keys: Vec<_> = self.keys.iter().map(Compiled::to_string).collect();
        if keys.is_empty() { "Send".into() } else { format!("Send: with {}", keys.join(", ")) }
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let batches = context.execute_input()?.try_filter(|rows| std::future::ready(rows.num_rows() > 0));
        let send = move |rows: Result<_>| {
            let rows = if self.compacts { compact_batch(&rows?)? } else { rows? };
            let padding = || Arc::new(BooleanArray::from(BooleanBuffer::new_unset(rows.num_rows()))) as ArrayRef;
            let columns = [rows.columns().to_vec(), evaluate_all(&self.keys, &rows)?].concat();
            create_batch(
                context.schema.clone(),
                columns.into_iter().chain(self.padded.then(padding)).collect(),
                rows.num_rows(),
            )
        };
        Ok(batches.map(send).boxed())
    }
}

pub(crate) struct Receive {
    pub stage: usize,
}

impl Operator for Receive {
    fn describe(&self) -> String {
        format!("Receive: Stage-{}", self.stage)
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let feeds = context.task.session_config().get_extension::<ShuffleInputs>();
        let feed = feeds.and_then(|feeds| feeds.0.get(&self.stage).cloned());
        let feed = feed.ok_or_else(|| Error::internal(format!("a task lacks the rows of stage {}", self.stage)))?;
        Ok(drop_exchange_columns(
            stream::once(async move { feed(context.partition) }).try_flatten().boxed(),
            context.schema,
        ))
    }
}

/// Drops the key and padding columns that were added for the exchange.
pub fn drop_exchange_columns(batches: BatchStream, schema: SchemaRef) -> BatchStream {
    let own_columns = move |rows: RecordBatch| {
        create_batch(schema.clone(), rows.columns()[..schema.fields().len()].to_vec(), rows.num_rows())
    };
    batches.map(move |rows| own_columns(rows?)).boxed()
}

impl fmt::Display for ExchangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hash { columns, partition_count } => {
                write!(f, "to {partition_count} partitions by columns {columns:?}")
            }
            Self::Broadcast => f.write_str("whole"),
            Self::Materialized => f.write_str("to several stages"),
            Self::Result => f.write_str("to the server"),
        }
    }
}
