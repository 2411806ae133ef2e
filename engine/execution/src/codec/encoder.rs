//! Fills the tables of an [`EncodedPlan`].

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::StreamWriter;
use datafusion_common::{Result as DataFusionResult, ScalarValue, internal_err};
use datafusion_execution::TaskContext;
use datafusion_expr::{AggregateUDF, ScalarUDF};
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalExtensionNode, PhysicalPlanNode};
use parking_lot::Mutex;
use skep_functions::errors::{DataFusionResultExt, to_datafusion};
use skep_planner::plan::constant::Compiled;
use skep_types::{Error, Result};

use super::{EncodedPlan, ExprIndex, ScalarIndex, SchemaIndex};
use crate::cluster::to_json;
use crate::operators::runtime_filter::RuntimeFilter;
use crate::operators::scan::SplitQueue;
use crate::operators::{Exec, is_custom_operator};

#[derive(Default)]
pub struct PlanEncoder {
    plan: Mutex<EncodedPlan>,
    /// By the address of the node.
    node_indices: Mutex<HashMap<usize, usize>>,
    /// By the address of the filter.
    filter_ids: Mutex<HashMap<usize, usize>>,
    scans: Mutex<Vec<Arc<SplitQueue>>>,
}

impl PlanEncoder {
    /// Returns the encoded plan, and the splits of its scans by scan index.
    pub(super) fn encode(root: &Exec) -> Result<(EncodedPlan, Vec<Arc<SplitQueue>>)> {
        let encoder = Self::default();
        encoder.execution_plan_to_proto(root, &encoder).map_datafusion_error()?;
        Ok((encoder.plan.into_inner(), encoder.scans.into_inner()))
    }

    fn encode_node(&self, plan: &Exec) -> DataFusionResult<PhysicalPlanNode> {
        if !is_custom_operator(plan) {
            return PhysicalPlanNode::try_from_physical_plan_with_converter(plan.clone(), self, self);
        }
        // DataFusion would nest the children of an extension node, without calling the converter.
        let inputs = plan.children().into_iter().map(|input| self.execution_plan_to_proto(input, self));
        let mut extension = PhysicalExtensionNode { inputs: inputs.collect::<Result<_, _>>()?, ..Default::default() };
        self.try_encode(plan.clone(), &mut extension.node, self)?;
        Ok(PhysicalPlanNode { physical_plan_type: Some(PhysicalPlanType::Extension(extension)) })
    }

    pub fn add_expr(&self, expr: &Compiled) -> Result<ExprIndex> {
        let node = serialize_physical_expr_with_converter(expr, self, self).map_datafusion_error()?;
        Ok(append(&mut self.plan.lock().exprs, node))
    }

    pub fn add_exprs(&self, exprs: &[Compiled]) -> Result<Vec<ExprIndex>> {
        exprs.iter().map(|expr| self.add_expr(expr)).collect()
    }

    pub fn add_scalar(&self, value: &ScalarValue) -> Result<ScalarIndex> {
        Ok(append(&mut self.plan.lock().scalars, value.try_into().map_err(encoding_error)?))
    }

    pub fn add_schema(&self, schema: &Schema) -> Result<SchemaIndex> {
        Ok(append(&mut self.plan.lock().schemas, schema.try_into().map_err(encoding_error)?))
    }

    pub fn add_batch(&self, batch: RecordBatch) -> Result<usize> {
        let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
        writer.write(&batch)?;
        Ok(append(&mut self.plan.lock().batches, writer.into_inner()?))
    }

    /// Returns the scan index.
    pub(super) fn add_scan(&self, splits: &Arc<SplitQueue>) -> usize {
        append(&mut self.scans.lock(), splits.clone())
    }

    /// Returns the same ID to the operator that fills `filter` and to the scans that apply it.
    pub fn get_filter_id(&self, filter: &Arc<RuntimeFilter>) -> usize {
        let mut ids = self.filter_ids.lock();
        let next_id = ids.len();
        *ids.entry(Arc::as_ptr(filter).addr()).or_insert(next_id)
    }
}

/// Returns the index of `item`.
fn append<T>(table: &mut Vec<T>, item: T) -> usize {
    table.push(item);
    table.len() - 1
}

pub fn encoding_error(cause: impl fmt::Display) -> Error {
    Error::internal(format!("cannot serialize the plan: {cause}"))
}

impl fmt::Debug for PlanEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PlanEncoder")
    }
}

impl PhysicalExtensionCodec for PlanEncoder {
    fn try_encode(
        &self,
        node: Exec,
        buffer: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        self.encode_operator(&node).map(|json| buffer.extend(json)).map_err(to_datafusion)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> DataFusionResult<()> {
        self.encode_scalar_function(function).map(|json| buffer.extend(json)).map_err(to_datafusion)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, buffer: &mut Vec<u8>) -> DataFusionResult<()> {
        let spec = self.encode_aggregate_function(function);
        spec.and_then(|spec| to_json(&spec)).map(|json| buffer.extend(json)).map_err(to_datafusion)
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Exec],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Exec> {
        internal_err!("PlanEncoder cannot decode")
    }
}

/// Adds each node to its table, and returns a reference in its place.
impl PhysicalProtoConverterExtension for PlanEncoder {
    fn execution_plan_to_proto(
        &self,
        plan: &Exec,
        _: &dyn PhysicalExtensionCodec,
    ) -> DataFusionResult<PhysicalPlanNode> {
        let address = Arc::as_ptr(plan).addr();
        let existing_index = self.node_indices.lock().get(&address).copied();
        let index = match existing_index {
            Some(index) => index,
            None => {
                let node = self.encode_node(plan)?;
                append(&mut self.plan.lock().nodes, node)
            }
        };
        self.node_indices.lock().insert(address, index);
        let reference = PhysicalExtensionNode { node: (index as u64).to_le_bytes().into(), ..Default::default() };
        Ok(PhysicalPlanNode { physical_plan_type: Some(PhysicalPlanType::Extension(reference)) })
    }

    fn physical_expr_to_proto(
        &self,
        expr: &Compiled,
        _: &dyn PhysicalExtensionCodec,
    ) -> DataFusionResult<PhysicalExprNode> {
        Ok(PhysicalExprNode { expr_id: Some(self.add_expr(expr).map_err(to_datafusion)? as u64), expr_type: None })
    }

    fn proto_to_execution_plan(&self, _: &PhysicalPlanNode, _: &PhysicalPlanDecodeContext) -> DataFusionResult<Exec> {
        internal_err!("PlanEncoder cannot decode")
    }

    fn proto_to_physical_expr(
        &self,
        _: &PhysicalExprNode,
        _: &Schema,
        _: &PhysicalPlanDecodeContext,
    ) -> DataFusionResult<Compiled> {
        internal_err!("PlanEncoder cannot decode")
    }
}
