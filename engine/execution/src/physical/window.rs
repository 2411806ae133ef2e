//! Window functions: an exchange by partition, a sort, and our window operator.

use std::sync::Arc;

use datafusion_common::ScalarValue;
use datafusion_expr::expr::{AggregateFunction, NullTreatment};
use datafusion_expr::{Expr, WindowFunctionDefinition};
use datafusion_physical_plan::InputOrderMode;
use datafusion_physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, create_window_expr};
use skep_functions::errors::DataFusionResultExt;
use skep_planner::plan::constant::{self, Compiler};
use skep_planner::plan::{Definition, Plan, expr};
use skep_types::{Error, Result};

use super::{PhysicalPlanner, RequiredProperties, extend_schema, sort_partitions};
use crate::operators::window::{Call, Window, WindowUdfCall};
use crate::operators::{Exec, get_partition_count, node};

impl PhysicalPlanner<'_> {
    pub(super) fn plan_window(
        &mut self,
        input: &Plan,
        calls: &[Definition],
        required: &RequiredProperties,
    ) -> Result<Exec> {
        let calls = required.filter_definitions(calls);
        let Some((_, Expr::WindowFunction(first))) = calls.first() else { return self.plan_node(input, required) };
        let (partition_by, order_by) = (&first.params.partition_by, &first.params.order_by);
        let used = expr::collect_vars(calls.iter().map(|(_, call)| call));
        let input = self.plan_node(input, &RequiredProperties::from_vars(&required.vars | &used))?;
        let input = if get_partition_count(&input) > 1 { self.add_exchange(input, partition_by)? } else { input };
        let order: Vec<_> =
            partition_by.iter().map(|key| key.clone().sort(true, true)).chain(order_by.iter().cloned()).collect();
        // DataFusion's window operators read the order from their input's properties, which only its own sort sets.
        let uses_datafusion = self.uses_datafusion("window");
        let (input, _) = sort_partitions(input, &order, None, uses_datafusion || self.uses_datafusion("sort"))?;
        if uses_datafusion {
            return plan_datafusion_window(input, &calls);
        }

        let compiler = Compiler::new(&input.schema())?;
        let window = Window {
            partition_by: compiler.compile_all(partition_by)?,
            order_by: compiler.compile_all(order_by.iter().map(|key| &key.expr))?,
            calls: calls.iter().map(|call| compile_window_call(call, &compiler, &input)).collect::<Result<_>>()?,
            description: calls.iter().map(|(_, call)| call.to_string()).collect::<Vec<_>>().join(", "),
        };
        let vars: Vec<_> = calls.iter().map(|(var, _)| var.clone()).collect();
        let schema = extend_schema(&input, &(0..input.schema().fields().len()).collect::<Vec<_>>(), &vars);
        Ok(node(window, vec![input.clone()], schema, get_partition_count(&input)))
    }
}

fn compile_window_call((var, call): &Definition, compiler: &Compiler, input: &Exec) -> Result<Call> {
    let Expr::WindowFunction(function) = call else {
        return Err(Error::internal(format!("{call} is not a window function")));
    };
    let params = &function.params;
    let frame = &params.window_frame;
    let skip_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
    match (&function.fun, params.args.as_slice()) {
        (WindowFunctionDefinition::AggregateUDF(udf), args) => {
            let whole = AggregateFunction::new_udf(udf.clone(), args.to_vec(), params.distinct, None, Vec::new(), None);
            Ok(Call::Aggregate(
                compiler.compile_aggregate(&(var.clone(), Expr::AggregateFunction(whole)))?.0,
                frame.clone(),
            ))
        }
        (WindowFunctionDefinition::WindowUDF(udf), args) => match (udf.name(), args) {
            ("row_number", _) => Ok(Call::RowNumber),
            (name @ ("rank" | "dense_rank"), _) => Ok(Call::Rank { dense: name != "rank" }),
            (name @ ("first_value" | "last_value"), [value]) => Ok(Call::Edge {
                value: compiler.compile(value)?,
                last: name == "last_value",
                skip_nulls,
                frame: frame.clone(),
            }),
            (name @ ("lead" | "lag"), [value, Expr::Literal(ScalarValue::Int64(Some(rows)), _), default @ ..])
                if !skip_nulls =>
            {
                let default = constant::evaluate_constant(
                    &default.first().cloned().map_or_else(|| expr::null_literal_for(var), Ok)?,
                )?;
                let offset = if name == "lag" { -rows } else { *rows } as isize;
                Ok(Call::Shift { value: compiler.compile(value)?, offset, default })
            }
            _ => WindowUdfCall {
                function: udf.clone(),
                name: var.name.to_string(),
                args: compiler.compile_all(args)?,
                order_by: compiler.compile_sort_keys(&params.order_by)?,
                frame: frame.clone(),
                skip_nulls,
            }
            .compile(input.schema()),
        },
    }
}

fn plan_datafusion_window(input: Exec, calls: &[&Definition]) -> Result<Exec> {
    let compiler = Compiler::new(&input.schema())?;
    let compile_call = |(var, call): &&Definition| {
        let Expr::WindowFunction(function) = call else {
            return Err(Error::internal(format!("{call} is not a window function")));
        };
        let params = &function.params;
        create_window_expr(
            &function.fun,
            var.name.to_string(),
            &compiler.compile_all(&params.args)?,
            &compiler.compile_all(&params.partition_by)?,
            &compiler.compile_sort_keys(&params.order_by)?,
            Arc::new(params.window_frame.clone()),
            input.schema(),
            params.null_treatment == Some(NullTreatment::IgnoreNulls),
            params.distinct,
            None,
        )
        .map_datafusion_error()
    };
    let calls = calls.iter().map(compile_call).collect::<Result<Vec<_>>>()?;
    Ok(if calls.iter().all(|call| call.uses_bounded_memory()) {
        Arc::new(BoundedWindowAggExec::try_new(calls, input, InputOrderMode::Sorted, true).map_datafusion_error()?)
    } else {
        Arc::new(WindowAggExec::try_new(calls, input, true).map_datafusion_error()?)
    })
}
