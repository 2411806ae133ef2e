//! AND, OR, NOT and the IS tests.

use datafusion_expr::{Expr, Operator};
use skep_types::{HiveType, Result};

use super::build_binary_expr;
use crate::call::Call;
use crate::function::Function as F;
use crate::{TypedExpr, boolean};

pub const FUNCTIONS: &[F] = &[
    F::scalar("a AND b", "False if either is false, else NULL if either is NULL.", "true and null => NULL", |call| {
        bind_and_or(call, Operator::And)
    })
    .named("and"),
    F::scalar("a OR b", "True if either is true, else NULL if either is NULL.", "true or null => true", |call| {
        bind_and_or(call, Operator::Or)
    })
    .named("or"),
    F::scalar("NOT a", "The opposite.", "not true => false", |mut call| {
        call.check_argument_count(1, 1)?;
        convert_to_boolean(&mut call, 0)?;
        bind_null_test(call, Expr::Not)
    })
    .named("not")
    .alias("!"),
    F::scalar("isnull(a)", "a IS NULL.", "isnull(null) => true", |call| bind_null_test(call, Expr::IsNull)),
    F::scalar("isnotnull(a)", "a IS NOT NULL.", "isnotnull(null) => false", |call| {
        bind_null_test(call, Expr::IsNotNull)
    }),
    F::scalar("istrue(a)", "a IS TRUE.", "istrue(null) => false", |call| bind_truth_test(call, Expr::IsTrue)),
    F::scalar("isnottrue(a)", "a IS NOT TRUE.", "isnottrue(null) => true", |call| {
        bind_truth_test(call, Expr::IsNotTrue)
    }),
    F::scalar("isfalse(a)", "a IS FALSE.", "isfalse(null) => false", |call| bind_truth_test(call, Expr::IsFalse)),
    F::scalar("isnotfalse(a)", "a IS NOT FALSE.", "isnotfalse(null) => true", |call| {
        bind_truth_test(call, Expr::IsNotFalse)
    }),
];

/// Checks that an argument is a condition.
pub fn convert_to_boolean(call: &mut Call, index: usize) -> Result<()> {
    match call.ty(index) {
        HiveType::Boolean | HiveType::Void => call.cast(index, &HiveType::Boolean),
        _ => Err(call.wrong_type_error(index, "boolean")),
    }
}

fn bind_and_or(mut call: Call, operator: Operator) -> Result<TypedExpr> {
    (0..call.args.len()).try_for_each(|index| convert_to_boolean(&mut call, index))?;
    Ok(build_balanced_tree(call.args.into_iter().map(|arg| arg.expr).collect(), operator))
}

/// Joins conditions in a tree of logarithmic depth, so that thousands of them do not exhaust the stack.
pub fn build_balanced_tree(mut conditions: Vec<Expr>, operator: Operator) -> TypedExpr {
    if conditions.len() < 2 {
        return conditions
            .pop()
            .map_or(boolean(operator == Operator::And), |only| TypedExpr::new(only, HiveType::Boolean));
    }
    let right = build_balanced_tree(conditions.split_off(conditions.len().div_ceil(2)), operator);
    TypedExpr::new(
        build_binary_expr(build_balanced_tree(conditions, operator).expr, operator, right.expr),
        HiveType::Boolean,
    )
}

fn bind_null_test(mut call: Call, form: fn(Box<Expr>) -> Expr) -> Result<TypedExpr> {
    let [value] = call.take_operands()?;
    Ok(TypedExpr::new(form(Box::new(value.expr)), HiveType::Boolean))
}

fn bind_truth_test(mut call: Call, form: fn(Box<Expr>) -> Expr) -> Result<TypedExpr> {
    call.cast(0, &HiveType::Boolean)?;
    bind_null_test(call, form)
}
