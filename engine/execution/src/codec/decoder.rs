//! Resolves the references into the tables of an [`EncodedPlan`].

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use datafusion_common::{Result as DataFusionResult, ScalarValue, internal_err};
use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_expr::{AggregateUDF, ScalarUDF};
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use parking_lot::Mutex;
use skep_functions::errors::{DataFusionResultExt, to_datafusion};
use skep_planner::plan::constant::Compiled;
use skep_types::Result;

use super::{EncodedPlan, ExprIndex, ScalarIndex, SchemaIndex};
use crate::cluster::{WorkerContext, from_json, malformed_message_error};
use crate::operators::Exec;
use crate::operators::runtime_filter::RuntimeFilter;

pub struct PlanDecoder {
    pub worker: Arc<WorkerContext>,
    plan: EncodedPlan,
    task: Arc<TaskContext>,
    /// The nodes that have been decoded, which precede the one in progress.
    nodes: Mutex<Vec<Exec>>,
    filters: Mutex<HashMap<usize, Arc<RuntimeFilter>>>,
}

impl PlanDecoder {
    pub(super) fn decode(plan: EncodedPlan, worker: &Arc<WorkerContext>) -> Result<Exec> {
        let task = worker.execution.resources.create_task_context(SessionConfig::new());
        let decoder = Self { worker: worker.clone(), plan, task, nodes: Mutex::default(), filters: Mutex::default() };
        let context = PhysicalPlanDecodeContext::new(&decoder.task, &decoder);
        for node in &decoder.plan.nodes {
            let node = decoder.default_proto_to_execution_plan(node, &context).map_datafusion_error()?;
            decoder.nodes.lock().push(node);
        }
        decoder.nodes.into_inner().pop().ok_or_else(|| malformed_message_error("the plan has no nodes"))
    }

    pub fn get_expr(&self, index: ExprIndex, input_schema: &Schema) -> Result<Compiled> {
        let context = PhysicalPlanDecodeContext::new(&self.task, self);
        self.default_proto_to_physical_expr(get_entry(&self.plan.exprs, index)?, input_schema, &context)
            .map_datafusion_error()
    }

    pub fn get_exprs(&self, indices: &[ExprIndex], input_schema: &Schema) -> Result<Vec<Compiled>> {
        indices.iter().map(|index| self.get_expr(*index, input_schema)).collect()
    }

    pub fn get_scalar(&self, index: ScalarIndex) -> Result<ScalarValue> {
        get_entry(&self.plan.scalars, index)?.try_into().map_err(malformed_message_error)
    }

    pub fn get_schema(&self, index: SchemaIndex) -> Result<SchemaRef> {
        Schema::try_from(get_entry(&self.plan.schemas, index)?).map(Arc::new).map_err(malformed_message_error)
    }

    pub fn get_batch(&self, index: usize) -> Result<RecordBatch> {
        let mut reader = StreamReader::try_new(&get_entry(&self.plan.batches, index)?[..], None)?;
        Ok(reader.next().ok_or_else(|| malformed_message_error("an IPC stream has no batch"))??)
    }

    pub fn get_filter(&self, id: usize) -> Arc<RuntimeFilter> {
        self.filters.lock().entry(id).or_default().clone()
    }
}

pub fn get_entry<T>(table: &[T], index: usize) -> Result<&T> {
    table.get(index).ok_or_else(|| malformed_message_error(format!("index {index} in a table of {}", table.len())))
}

impl fmt::Debug for PlanDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PlanDecoder")
    }
}

impl PhysicalExtensionCodec for PlanDecoder {
    fn try_decode(
        &self,
        json: &[u8],
        inputs: &[Exec],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Exec> {
        self.decode_operator(json, inputs).map_err(to_datafusion)
    }

    fn try_decode_udf(&self, _: &str, json: &[u8]) -> DataFusionResult<Arc<ScalarUDF>> {
        self.decode_scalar_function(json).map_err(to_datafusion)
    }

    fn try_decode_udaf(&self, _: &str, json: &[u8]) -> DataFusionResult<Arc<AggregateUDF>> {
        from_json(json).and_then(|spec| self.decode_aggregate_function(spec)).map_err(to_datafusion)
    }

    fn try_encode(&self, _: Exec, _: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> DataFusionResult<()> {
        internal_err!("PlanDecoder cannot encode")
    }
}

impl PhysicalProtoConverterExtension for PlanDecoder {
    fn proto_to_execution_plan(
        &self,
        reference: &PhysicalPlanNode,
        _: &PhysicalPlanDecodeContext,
    ) -> DataFusionResult<Exec> {
        if let Some(PhysicalPlanType::Extension(reference)) = &reference.physical_plan_type
            && let Ok(index) = reference.node.as_slice().try_into().map(u64::from_le_bytes)
        {
            return get_entry(&self.nodes.lock(), index as usize).cloned().map_err(to_datafusion);
        }
        internal_err!("the child of a plan node is not a reference")
    }

    fn proto_to_physical_expr(
        &self,
        reference: &PhysicalExprNode,
        input_schema: &Schema,
        _: &PhysicalPlanDecodeContext,
    ) -> DataFusionResult<Compiled> {
        match reference {
            PhysicalExprNode { expr_id: Some(index), expr_type: None } => {
                self.get_expr(*index as usize, input_schema).map_err(to_datafusion)
            }
            _ => internal_err!("the child of an expression is not a reference"),
        }
    }

    fn execution_plan_to_proto(&self, _: &Exec, _: &dyn PhysicalExtensionCodec) -> DataFusionResult<PhysicalPlanNode> {
        internal_err!("PlanDecoder cannot encode")
    }

    fn physical_expr_to_proto(
        &self,
        _: &Compiled,
        _: &dyn PhysicalExtensionCodec,
    ) -> DataFusionResult<PhysicalExprNode> {
        internal_err!("PlanDecoder cannot encode")
    }
}
