//! The plan that Ballista schedules: one [`StageExec`] for each stage, with an exchange at each stage boundary.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use bytes::Bytes;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Distribution, EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use prost::Message;

use crate::protocol::{ExchangeKind, Stage, StageOutput};

pub type Exec = Arc<dyn ExecutionPlan>;

/// Carries one stage's serialized physical plan, which the scheduler does not decode.
///
/// Ballista restricts the leaves of a task's plan to the task's partitions. So the first child is an in-memory table
/// with one row in each partition: its number and its splits. The other children are the stage's [`Input`]s.
#[derive(Debug)]
pub struct StageExec {
    pub spec: StageSpec,
    children: Vec<Exec>,
    properties: Arc<PlanProperties>,
}

#[derive(Clone, Message)]
pub struct StageSpec {
    #[prost(uint32, tag = "1")]
    pub stage: u32,
    #[prost(message, optional, tag = "2")]
    schema: Option<datafusion_proto::protobuf::Schema>,
    #[prost(message, repeated, tag = "3")]
    inputs: Vec<Input>,
    /// Ballista's plans are trees, so a stage with several consumers runs first, as a separate job.
    #[prost(message, repeated, tag = "4")]
    pub materialized_inputs: Vec<StageOutput>,
    #[prost(bytes = "bytes", tag = "5")]
    pub plan: Bytes,
}

#[derive(Clone, Message)]
pub struct Input {
    #[prost(uint32, tag = "1")]
    pub stage: u32,
    /// Whether a task reads all partitions of the input, rather than those with the task's partition numbers.
    #[prost(bool, tag = "2")]
    pub is_broadcast: bool,
    #[prost(uint32, tag = "3")]
    pub partition_count: u32,
}

/// Returns the plan of stage `number` and its inputs, except those that are already `materialized`.
pub fn build_plan(stages: &[Stage], number: u32, materialized: &BTreeMap<u32, StageOutput>) -> Result<Exec> {
    let stage = &stages[number as usize];
    let mut spec =
        StageSpec { stage: number, schema: stage.schema.clone(), plan: stage.plan.clone(), ..StageSpec::default() };
    let mut children = vec![create_splits_table(&stage.partition_splits)?];
    for input in stage.inputs.iter().copied() {
        let producer =
            stages[..number as usize].get(input as usize).ok_or_else(|| missing_error("an earlier stage"))?;
        if let Some(output) = materialized.get(&input) {
            spec.materialized_inputs.push(output.clone());
            continue;
        }
        let (rows, is_broadcast) =
            (build_plan(stages, input, materialized)?, producer.exchange_kind() == ExchangeKind::Broadcast);
        let partition_count =
            if is_broadcast { producer.partition_splits.len() as u32 } else { producer.hash_partition_count };
        spec.inputs.push(Input { stage: input, is_broadcast, partition_count });
        children.push(if is_broadcast {
            Arc::new(CoalescePartitionsExec::new(rows))
        } else {
            add_hash_exchange(rows, producer)?
        });
    }
    StageExec::create(spec, children)
}

fn add_hash_exchange(rows: Exec, producer: &Stage) -> Result<Exec> {
    let schema = rows.schema();
    let column = |index: &u32| -> Result<Arc<dyn PhysicalExpr>> {
        let field = schema.fields().get(*index as usize).ok_or_else(|| missing_error("a column to hash"))?;
        Ok(Arc::new(Column::new(field.name(), *index as usize)))
    };
    let keys = producer.hash_columns.iter().map(column).collect::<Result<_>>()?;
    Ok(Arc::new(RepartitionExec::try_new(rows, Partitioning::Hash(keys, producer.hash_partition_count as usize))?))
}

fn create_splits_table(partition_splits: &[Bytes]) -> Result<Exec> {
    let fields = vec![Field::new("partition", DataType::UInt32, false), Field::new("splits", DataType::Binary, false)];
    let schema = Arc::new(Schema::new(fields));
    let create_partition = |(number, splits): (u32, &Bytes)| {
        let (number, splits) = (UInt32Array::from(vec![number]), BinaryArray::from_vec(vec![splits]));
        Ok(vec![RecordBatch::try_new(schema.clone(), vec![Arc::new(number), Arc::new(splits)])?])
    };
    let partitions = (0..).zip(partition_splits).map(create_partition).collect::<Result<Vec<_>>>()?;
    Ok(MemorySourceConfig::try_new_exec(&partitions, schema, None)?)
}

pub fn decode_schema(schema: &Option<datafusion_proto::protobuf::Schema>) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::try_from(schema.as_ref().ok_or_else(|| missing_error("a schema"))?)?))
}

fn missing_error(part: &str) -> DataFusionError {
    internal_datafusion_err!("a stage lacks {part}")
}

impl StageExec {
    fn create(spec: StageSpec, children: Vec<Exec>) -> Result<Exec> {
        let splits_table = children.first().ok_or_else(|| missing_error("its splits table"))?;
        let properties = PlanProperties::new(
            EquivalenceProperties::new(decode_schema(&spec.schema)?),
            Partitioning::UnknownPartitioning(splits_table.properties().partitioning.partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(Self { spec, children, properties: Arc::new(properties) }))
    }

    /// Returns the partitions of a task's plan, each with its splits.
    pub fn get_task_partitions(&self) -> Result<Vec<(usize, Bytes)>> {
        let source = self.children[0].downcast_ref::<DataSourceExec>().map(DataSourceExec::data_source);
        let table = source.and_then(|source| source.downcast_ref::<MemorySourceConfig>());
        let rows = table.ok_or_else(|| missing_error("its splits table"))?.partitions().iter().flatten();
        let decode_row = |row: &RecordBatch| {
            let partition = row.column(0).as_primitive::<UInt32Type>().value(0) as usize;
            (partition, Bytes::copy_from_slice(row.column(1).as_binary::<i32>().value(0)))
        };
        Ok(rows.map(decode_row).collect())
    }

    /// Returns each input of a task's plan, with the operator that fetches it.
    pub fn get_shuffle_readers(&self) -> impl Iterator<Item = (&Input, &Exec)> {
        let readers = self.children[1..].iter();
        let uncoalesced = readers
            .map(|child| child.downcast_ref::<CoalescePartitionsExec>().map_or(child, |coalesce| coalesce.input()));
        self.spec.inputs.iter().zip(uncoalesced)
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "StageExec: Stage-{}", self.spec.stage)
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        "StageExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Exec> {
        self.children.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let is_broadcast = std::iter::once(false).chain(self.spec.inputs.iter().map(|input| input.is_broadcast));
        let required = |is_broadcast| {
            if is_broadcast { Distribution::SinglePartition } else { Distribution::UnspecifiedDistribution }
        };
        InputDistributionRequirements::new(is_broadcast.map(required).collect())
    }

    /// Keeps Ballista's planner from adding exchanges of its own.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Exec>) -> Result<Exec> {
        Self::create(self.spec.clone(), children)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Err(internal_datafusion_err!("StageExec must be replaced by its decoded plan"))
    }
}

/// Serializes [`StageExec`]s, and delegates other nodes to Ballista. The first byte selects the codec.
#[derive(Debug, Default)]
pub struct StageCodec(BallistaPhysicalExtensionCodec);

impl PhysicalExtensionCodec for StageCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Exec],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Exec> {
        match bytes.split_first().ok_or_else(|| missing_error("any content"))? {
            (0, payload) => self.0.try_decode(payload, inputs, task, converter),
            (_, spec) => StageExec::create(
                StageSpec::decode(spec).map_err(|_| missing_error("a valid StageSpec"))?,
                inputs.to_vec(),
            ),
        }
    }

    fn try_encode(
        &self,
        node: Exec,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let spec = node.downcast_ref::<StageExec>().map(|stage| stage.spec.encode_to_vec());
        bytes.push(spec.is_some().into());
        match spec {
            Some(spec) => bytes.extend(spec),
            None => self.0.try_encode(node, bytes, converter)?,
        }
        Ok(())
    }
}
