//! Scalar and aggregate functions. A kernel or accumulator travels as the call that bound it, and is bound again.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_expr::{AggregateUDF, ScalarUDF};
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use serde::{Deserialize, Serialize};
use skep_functions::binding::{Argument, BindCall, EntryPoint, FunctionBinding, FunctionSignature};
use skep_functions::errors::DataFusionResultExt;
use skep_functions::rebind;
use skep_planner::plan::PlannerFunction;
use skep_types::{HiveType, Result};

use super::decoder::PlanDecoder;
use super::encoder::{PlanEncoder, encoding_error};
use super::{ExprIndex, ScalarIndex};
use crate::cluster::{from_json, to_json};

#[derive(Serialize, Deserialize)]
enum ScalarFunctionSpec {
    Kernel(BindingSpec),
    Planner(PlannerFunction),
}

#[derive(Serialize, Deserialize)]
pub enum AggregateFunctionSpec {
    Accumulator(BindingSpec),
    /// One of DataFusion's, by name.
    Builtin(String),
}

/// A serialized [`FunctionBinding`].
#[derive(Serialize, Deserialize)]
pub struct BindingSpec {
    entry_point: EntryPoint,
    arguments: Vec<(HiveType, Argument<ScalarIndex>)>,
    signature: FunctionSignature,
    constants: Vec<Option<ScalarIndex>>,
}

#[derive(Serialize, Deserialize)]
pub struct AggregateCallSpec {
    function: AggregateFunctionSpec,
    args: Vec<ExprIndex>,
    name: String,
    display_name: String,
    is_distinct: bool,
}

impl PlanEncoder {
    pub fn encode_scalar_function(&self, function: &ScalarUDF) -> Result<Vec<u8>> {
        to_json(&match (rebind::get_scalar_binding(function), PlannerFunction::from_udf(function)) {
            (Some(binding), _) => ScalarFunctionSpec::Kernel(self.encode_binding(binding)?),
            (_, Some(function)) => ScalarFunctionSpec::Planner(function.clone()),
            _ => return Err(encoding_error(format!("function {} has no recorded binding", function.name()))),
        })
    }

    pub fn encode_aggregate_function(&self, function: &AggregateUDF) -> Result<AggregateFunctionSpec> {
        if let Some(binding) = rebind::get_aggregate_binding(function) {
            return self.encode_binding(binding).map(AggregateFunctionSpec::Accumulator);
        }
        // Some of our accumulators have the name of one of DataFusion's.
        if *rebind::find_builtin_aggregate(function.name())? != *function {
            return Err(encoding_error(format!("aggregate {} has no recorded binding", function.name())));
        }
        Ok(AggregateFunctionSpec::Builtin(function.name().into()))
    }

    pub fn encode_aggregate_call(&self, call: &AggregateFunctionExpr) -> Result<AggregateCallSpec> {
        Ok(AggregateCallSpec {
            function: self.encode_aggregate_function(call.fun())?,
            args: self.add_exprs(&call.expressions())?,
            name: call.name().into(),
            display_name: call.human_display().unwrap_or_default().into(),
            is_distinct: call.is_distinct(),
        })
    }

    fn encode_binding(&self, FunctionBinding { call, signature, constants }: &FunctionBinding) -> Result<BindingSpec> {
        let add_scalar = |value: &_| self.add_scalar(value);
        let arguments = call.arguments.iter().map(|(ty, argument)| Ok((ty.clone(), argument.try_map(add_scalar)?)));
        Ok(BindingSpec {
            entry_point: call.entry_point.clone(),
            arguments: arguments.collect::<Result<_>>()?,
            signature: signature.clone(),
            constants: constants
                .iter()
                .map(|value| value.as_ref().map(add_scalar).transpose())
                .collect::<Result<_>>()?,
        })
    }
}

impl PlanDecoder {
    pub fn decode_scalar_function(&self, json: &[u8]) -> Result<Arc<ScalarUDF>> {
        match from_json(json)? {
            ScalarFunctionSpec::Kernel(spec) => {
                rebind::rebind_scalar(&self.decode_binding(spec)?, &self.worker.functions)
            }
            ScalarFunctionSpec::Planner(function) => Ok(Arc::new(function.into_udf())),
        }
    }

    pub fn decode_aggregate_function(&self, spec: AggregateFunctionSpec) -> Result<Arc<AggregateUDF>> {
        match spec {
            AggregateFunctionSpec::Accumulator(spec) => {
                rebind::rebind_aggregate(&self.decode_binding(spec)?, &self.worker.functions)
            }
            AggregateFunctionSpec::Builtin(name) => rebind::find_builtin_aggregate(&name),
        }
    }

    pub fn decode_aggregate_call(
        &self,
        spec: AggregateCallSpec,
        schema: &SchemaRef,
    ) -> Result<Arc<AggregateFunctionExpr>> {
        AggregateExprBuilder::new(self.decode_aggregate_function(spec.function)?, self.get_exprs(&spec.args, schema)?)
            .schema(schema.clone())
            .alias(spec.name)
            .human_display(spec.display_name)
            .with_distinct(spec.is_distinct)
            .build()
            .map(Arc::new)
            .map_datafusion_error()
    }

    fn decode_binding(&self, spec: BindingSpec) -> Result<FunctionBinding> {
        let BindingSpec { entry_point, arguments, signature, constants } = spec;
        let get_scalar = |index: &ScalarIndex| self.get_scalar(*index);
        let arguments = arguments.into_iter().map(|(ty, argument)| Ok((ty, argument.try_map(get_scalar)?)));
        Ok(FunctionBinding {
            call: Arc::new(BindCall { entry_point, arguments: arguments.collect::<Result<_>>()? }),
            signature,
            constants: constants
                .iter()
                .map(|index| index.as_ref().map(get_scalar).transpose())
                .collect::<Result<_>>()?,
        })
    }
}
