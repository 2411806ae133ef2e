//! Building window function calls.

use datafusion_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion_expr::{Expr, SortExpr, WindowFrame};
use skep_functions as functions;
use skep_types::{Error, HiveType, Result};

use super::{Definition, Var, Vars, expr};

/// A bound OVER clause.
pub(crate) struct OverClause {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortExpr>,
    pub frame: WindowFrame,
}

/// `row_number() over (partition by … order by …)`, for the rewrites that need one.
pub(crate) fn build_row_number(
    cx: &functions::Context,
    vars: &Vars,
    partition_by: &[Var],
    order_by: Vec<SortExpr>,
) -> Result<Definition> {
    let value = functions::window("row_number", Vec::new(), false, false, cx)?;
    let over = OverClause {
        partition_by: partition_by.iter().map(Var::expr).collect(),
        order_by,
        frame: WindowFrame::new(None),
    };
    let mut call = None;
    expr::walk(&value.expr, |node| call = over.apply_to_call(node).or(call.take()));
    let call = call.ok_or_else(|| Error::internal("row_number is not a window function"))?;
    Ok((vars.create_for_call("row_number", &call, HiveType::Void)?, call))
}

impl OverClause {
    /// `node` as a window function with this clause, if it is an aggregate or window function.
    pub fn apply_to_call(&self, node: &Expr) -> Option<Expr> {
        let mut function = match node {
            Expr::WindowFunction(function) => (**function).clone(),
            Expr::AggregateFunction(aggregate) => {
                let mut function = WindowFunction::new(aggregate.func.clone(), aggregate.params.args.clone());
                function.params.distinct = aggregate.params.distinct;
                function
            }
            _ => return None,
        };
        let WindowFunctionParams { partition_by, order_by, window_frame, .. } = &mut function.params;
        (*partition_by, *order_by, *window_frame) =
            (self.partition_by.clone(), self.order_by.clone(), self.frame.clone());
        Some(function.into())
    }
}
