//! Converts between DataFusion's function objects and their [`FunctionBinding`]s, for the plan codec.

use std::sync::Arc;

use datafusion_expr::{AggregateUDF, Expr, ScalarUDF, WindowUDF, ident, lit};
use skep_types::{Error, HiveType, Result};

use crate::binding::{Argument, BindRecording, EntryPoint, FunctionBinding};
use crate::kernel::Kernel;
use crate::{Context, TypedExpr, aggregate};

/// Returns `None` unless `function` is a kernel that was bound with recording enabled.
pub fn get_scalar_binding(function: &ScalarUDF) -> Option<&FunctionBinding> {
    function.inner().downcast_ref::<Kernel>()?.binding.as_ref()
}

/// Returns `None` for DataFusion's own aggregates, which [`find_builtin_aggregate`] finds by name.
pub fn get_aggregate_binding(function: &AggregateUDF) -> Option<&FunctionBinding> {
    function.inner().downcast_ref::<aggregate::Aggregate>()?.binding.as_ref()
}

pub fn rebind_scalar(binding: &FunctionBinding, cx: &Context) -> Result<Arc<ScalarUDF>> {
    binding.find_function(&repeat_call(binding, cx)?, |node| match node {
        Expr::ScalarFunction(call) => Some((&call.func, get_scalar_binding(&call.func)?)),
        _ => None,
    })
}

pub fn rebind_aggregate(binding: &FunctionBinding, cx: &Context) -> Result<Arc<AggregateUDF>> {
    binding.find_function(&repeat_call(binding, cx)?, |node| match node {
        Expr::AggregateFunction(call) => Some((&call.func, get_aggregate_binding(&call.func)?)),
        _ => None,
    })
}

pub fn find_builtin_aggregate(name: &str) -> Result<Arc<AggregateUDF>> {
    let functions = datafusion_functions_aggregate::all_default_aggregate_functions();
    let function = functions.into_iter().find(|function| function.name() == name);
    function.ok_or_else(|| Error::internal(format!("DataFusion has no aggregate function {name}")))
}

pub fn find_builtin_window_function(name: &str) -> Result<Arc<WindowUDF>> {
    let functions = datafusion_functions_window::all_default_window_functions();
    let function = functions.into_iter().find(|function| function.name() == name);
    function.ok_or_else(|| Error::internal(format!("DataFusion has no window function {name}")))
}

fn repeat_call(binding: &FunctionBinding, cx: &Context) -> Result<Expr> {
    let cx = &Context { recording: BindRecording::Enabled, ..cx.clone() };
    // Placeholders are never evaluated, so only their declared types matter.
    let create_placeholder = |(ty, argument): &(HiveType, Argument)| {
        let expr = match argument {
            Argument::Literal(value) => lit(value.clone()),
            Argument::Column => ident("placeholder"),
            Argument::Deterministic => ident("placeholder").is_null(),
            Argument::NotCopyable => crate::call("rand", Vec::new(), cx)?.expr,
        };
        Ok(TypedExpr::new(expr, ty.clone()))
    };
    let args = binding.call.arguments.iter().map(create_placeholder).collect::<Result<Vec<_>>>()?;
    let get_operand = || args.first().cloned().ok_or_else(|| Error::internal("a recorded bind call has no argument"));
    Ok(match &binding.call.entry_point {
        EntryPoint::Scalar { name } => crate::call(name, args, cx)?.expr,
        EntryPoint::Aggregate { name, distinct } => crate::aggregate(name, args, *distinct, cx)?.expr,
        EntryPoint::Window { name, distinct, ignore_nulls } => {
            crate::window(name, args, *distinct, *ignore_nulls, cx)?.expr
        }
        EntryPoint::Table { name } => crate::table(name, args, cx)?.rows,
        EntryPoint::Cast(target_type) => crate::cast(get_operand()?, target_type, cx)?.expr,
        EntryPoint::Field(name) => crate::field(get_operand()?, name)?.expr,
    })
}
