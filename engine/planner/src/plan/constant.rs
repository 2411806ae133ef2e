//! Compiling expressions, and evaluating them while planning.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::{Expr, SortExpr, lit};
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion_physical_expr::{PhysicalExpr, PhysicalSortExpr, create_physical_expr};
use skep_functions::errors::DataFusionResultExt;
use skep_types::{Error, Result};

use super::{Definition, expr};

pub type Compiled = Arc<dyn PhysicalExpr>;

/// Compiles expressions against the columns of a batch.
pub struct Compiler {
    schema: DFSchema,
    properties: ExecutionProps,
    planning: PhysicalPlanningContext,
}

impl Compiler {
    pub fn new(schema: &SchemaRef) -> Result<Self> {
        let schema = DFSchema::try_from(schema.clone()).map_datafusion_error()?;
        Ok(Self { schema, properties: ExecutionProps::new(), planning: PhysicalPlanningContext::default() })
    }

    pub fn compile(&self, expr: &Expr) -> Result<Compiled> {
        create_physical_expr(expr, &self.schema, &self.properties, &self.planning).map_datafusion_error()
    }

    pub fn compile_all<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Compiled>> {
        exprs.into_iter().map(|expr| self.compile(expr)).collect()
    }

    pub fn compile_sort_keys(&self, keys: &[SortExpr]) -> Result<Vec<PhysicalSortExpr>> {
        let compile = |key: &SortExpr| {
            let options = arrow::compute::SortOptions { descending: !key.asc, nulls_first: key.nulls_first };
            Ok(PhysicalSortExpr::new(self.compile(&key.expr)?, options))
        };
        keys.iter().map(compile).collect()
    }

    /// An aggregate call, and its FILTER if it has one.
    pub fn compile_aggregate(
        &self,
        (var, call): &Definition,
    ) -> Result<(Arc<AggregateFunctionExpr>, Option<Compiled>)> {
        let Expr::AggregateFunction(function) = call else {
            return Err(Error::internal(format!("{call} is not an aggregate")));
        };
        let aggregate = AggregateExprBuilder::new(function.func.clone(), self.compile_all(&function.params.args)?)
            .schema(self.schema.inner().clone())
            .alias(&*var.name)
            .human_display(call.to_string())
            .with_distinct(function.params.distinct)
            .build();
        let filter = function.params.filter.as_ref().map(|filter| self.compile(filter)).transpose()?;
        Ok((Arc::new(aggregate.map_datafusion_error()?), filter))
    }
}

pub fn evaluate(expr: &Compiled, batch: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).map_datafusion_error()
}

pub fn evaluate_all(exprs: &[Compiled], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| evaluate(expr, batch)).collect()
}

pub fn evaluate_condition(condition: &Compiled, batch: &RecordBatch) -> Result<BooleanArray> {
    let result = evaluate(condition, batch)?;
    match result.data_type() {
        DataType::Boolean => Ok(result.as_boolean().clone()),
        other => Err(Error::internal(format!("a condition gave {other}"))),
    }
}

/// The value of an expression that uses no column.
pub fn evaluate_constant(expr: &Expr) -> Result<ScalarValue> {
    if let Some(value) = expr::as_literal(expr) {
        return Ok(value.clone());
    }
    let row = skep_types::create_batch(super::schema([]), Vec::new(), 1)?;
    let array = evaluate(&Compiler::new(&row.schema())?.compile(expr)?, &row)?;
    ScalarValue::try_from_array(&array, 0).map_datafusion_error()
}

/// Replaces a constant expression by its value. One that fails is left for run time, which may never reach it.
pub fn fold(expr: Expr) -> Expr {
    let is_constant = expr::as_literal(&expr).is_none() && !expr.any_column_refs() && !expr.is_volatile();
    if is_constant { evaluate_constant(&expr).map_or(expr, lit) } else { expr }
}

/// Returns an aggregate call's result for no rows, such as 0 for `count`. `input` holds the variables that it uses.
pub fn evaluate_on_empty_input(call: &Definition, input: &SchemaRef) -> Result<ScalarValue> {
    let (aggregate, _) = Compiler::new(input)?.compile_aggregate(call)?;
    aggregate.create_accumulator().and_then(|mut accumulator| accumulator.evaluate()).map_datafusion_error()
}
