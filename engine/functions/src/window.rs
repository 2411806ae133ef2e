//! Functions that exist only over a window. DataFusion's agree with Hive's except in their types.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_expr::expr::{NullTreatment, WindowFunction};
use datafusion_expr::{Expr, WindowUDF, lit};
use datafusion_functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use skep_types::{HiveType, Result};

use crate::call::Call;
use crate::function::Function as F;
use crate::literal::int;
use crate::{TypedExpr, boolean, null};

pub const FUNCTIONS: &[F] = &[
    F::window(
        "row_number()",
        "The row's place, counting from 1.",
        "row_number() over (order by y) => 1; 2; 3; 4",
        |_| Ok(bind_ranking(row_number::row_number_udwf(), vec![])),
    ),
    F::window(
        "rank()",
        "The place of the first row that ties with this one.",
        "rank() over (order by x) => 1; 2; 2; 4",
        |_| Ok(bind_ranking(rank::rank_udwf(), vec![])),
    ),
    F::window("dense_rank()", "As rank, without gaps.", "dense_rank() over (order by x) => 1; 2; 2; 3", |_| {
        Ok(bind_ranking(rank::dense_rank_udwf(), vec![]))
    }),
    F::window(
        "percent_rank()",
        "The rank, scaled from 0 to 1.",
        "round(percent_rank() over (order by x), 2) => 0.0; 0.33; 0.33; 1.0",
        |_| Ok(TypedExpr::new(build_window_call(rank::percent_rank_udwf(), vec![], false), HiveType::Double)),
    ),
    F::window(
        "cume_dist()",
        "The share of rows that come before this one or tie with it.",
        "cume_dist() over (order by x) => 0.25; 0.75; 0.75; 1.0",
        |_| Ok(TypedExpr::new(build_window_call(cume_dist::cume_dist_udwf(), vec![], false), HiveType::Double)),
    ),
    F::window(
        "ntile(groups)",
        "The row's group, of so many nearly equal ones.",
        "ntile(3) over (order by y) => 1; 1; 2; 3",
        bind_ntile,
    ),
    F::window(
        "lead(value[, rows[, default]])",
        "The value so many rows later, one unless given, or the default if there is no such row.",
        "lead(y) over (order by y) => 20; 30; 60; NULL",
        |call| bind_lead_or_lag(call, lead_lag::lead_udwf()),
    ),
    F::window(
        "lag(value[, rows[, default]])",
        "The value so many rows earlier.",
        "lag(y, 2, 0) over (order by y) => 0; 0; 10; 20",
        |call| bind_lead_or_lag(call, lead_lag::lag_udwf()),
    ),
    F::window(
        "first_value(value[, skip_nulls])",
        "The first value in the frame.",
        "first_value(y) over (order by y) => 10; 10; 10; 10",
        |call| bind_first_or_last_value(call, nth_value::first_value_udwf()),
    ),
    F::window(
        "last_value(value[, skip_nulls])",
        "The last value in the frame.",
        "last_value(nullif(y, 30), true) over (order by y) => 10; 20; 20; 60",
        |call| bind_first_or_last_value(call, nth_value::last_value_udwf()),
    ),
];

fn build_window_call(function: Arc<WindowUDF>, args: Vec<Expr>, ignore_nulls: bool) -> Expr {
    let mut call = WindowFunction::new(function, args);
    call.params.null_treatment = ignore_nulls.then_some(NullTreatment::IgnoreNulls);
    call.into()
}

fn bind_ranking(function: Arc<WindowUDF>, args: Vec<Expr>) -> TypedExpr {
    TypedExpr::new(datafusion_expr::cast(build_window_call(function, args, false), DataType::Int32), HiveType::Int)
}

fn bind_ntile(mut call: Call) -> Result<TypedExpr> {
    match call.get_constant_int(0)? {
        groups @ 1.. => Ok(bind_ranking(ntile::ntile_udwf(), vec![lit(i64::from(groups))])),
        _ => Err(call.wrong_arguments_error("NTILE requires a positive number of groups")),
    }
}

fn bind_lead_or_lag(mut call: Call, function: Arc<WindowUDF>) -> Result<TypedExpr> {
    call.set_default_argument(1, int(1));
    call.set_default_argument(2, null());
    let rows = call.get_constant_int(1)?;
    if rows < 0 {
        return Err(call.wrong_arguments_error(format!("{} amount can not be negative. Specified: {rows}", call.name)));
    }
    let ty = call.ty(if *call.ty(0) == HiveType::Void { 2 } else { 0 }).clone();
    call.cast(0, &ty)?;
    call.cast(2, &ty)?;
    let ([value, _, default], rows) = (call.take_operands()?, lit(i64::from(rows)));
    if default.constant().is_some() {
        return Ok(TypedExpr::new(
            build_window_call(function, vec![value.expr, rows, default.expr], call.ignore_nulls),
            ty,
        ));
    }
    // DataFusion accepts only a constant default, so a second call finds whether the row exists.
    let exists =
        TypedExpr::new(build_window_call(function.clone(), vec![lit(true), rows.clone()], false), HiveType::Boolean);
    let found = TypedExpr::new(build_window_call(function, vec![value.expr, rows], call.ignore_nulls), ty);
    crate::call("if", vec![exists, found, default], call.cx)
}

fn bind_first_or_last_value(mut call: Call, function: Arc<WindowUDF>) -> Result<TypedExpr> {
    call.set_default_argument(1, boolean(call.ignore_nulls));
    let skip_nulls = call.get_constant(1, &HiveType::Boolean)? == true.into();
    let [value, _] = call.take_operands()?;
    Ok(TypedExpr::new(build_window_call(function, vec![value.expr], skip_nulls), value.ty))
}
