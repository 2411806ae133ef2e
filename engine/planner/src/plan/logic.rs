//! Logical analysis of predicates.

use datafusion_common::ScalarValue;
use datafusion_expr::{BinaryExpr, Expr, Operator};

use crate::plan::{VarSet, Vars, constant, expr};

/// Past this many alternatives an OR is a generated list of values, with nothing to factor out.
const MAX_ALTERNATIVES: usize = 64;

/// The conjuncts of `condition`, with those that all alternatives of an OR share pulled out of it.
pub fn split_conjuncts(condition: Expr) -> Vec<Expr> {
    let parts = expr::split_operands(condition, Operator::And)
        .into_iter()
        .flat_map(factor_common_conjuncts)
        .map(constant::fold);
    parts.filter(|part| expr::as_literal(part) != Some(&ScalarValue::Boolean(Some(true)))).collect()
}

pub fn is_never_true(condition: &Expr) -> bool {
    expr::as_literal(condition).is_some_and(|value| *value != ScalarValue::Boolean(Some(true)))
}

fn split_disjuncts(condition: &Expr) -> Option<Vec<Vec<Expr>>> {
    expr::as_binary(condition, Operator::Or)?;
    let alternatives = expr::split_operands(condition.clone(), Operator::Or);
    let worthwhile = alternatives.len() <= MAX_ALTERNATIVES && !condition.is_volatile();
    worthwhile
        .then(|| alternatives.into_iter().map(|alternative| expr::split_operands(alternative, Operator::And)).collect())
}

fn factor_common_conjuncts(condition: Expr) -> Vec<Expr> {
    let Some(mut alternatives) = split_disjuncts(&condition) else { return vec![condition] };
    alternatives.retain(|parts| !parts.iter().any(is_never_true));
    alternatives.iter_mut().for_each(|parts| parts.retain(|part| expr::as_literal(part).is_none()));
    let in_all = |part: &&Expr| alternatives.iter().all(|parts| parts.contains(part));
    let mut shared: Vec<Expr> = alternatives.iter().take(1).flatten().filter(in_all).cloned().collect();
    alternatives.iter_mut().for_each(|parts| parts.retain(|part| !shared.contains(part)));
    if alternatives.iter().all(|parts| !parts.is_empty()) {
        shared.push(expr::disjunction(alternatives.into_iter().map(expr::conjunction).collect()));
    }
    shared
}

/// A condition on `vars` alone that follows from an OR: `(a and x) or (b and y)` implies `a or b`.
pub fn derive_implied_condition(condition: &Expr, vars: &VarSet) -> Option<Expr> {
    let narrow = |parts: Vec<Expr>| {
        let local =
            |part: Expr| if expr::uses_only(&part, vars) { Some(part) } else { derive_implied_condition(&part, vars) };
        let local: Vec<_> = parts.into_iter().filter_map(local).collect();
        (!local.is_empty()).then(|| expr::conjunction(local))
    };
    split_disjuncts(condition)?.into_iter().map(narrow).collect::<Option<_>>().map(expr::disjunction)
}

/// Whether `condition` cannot hold for a row in which all of `nulls` are NULL, as an outer join pads them.
pub fn rejects_nulls(condition: &Expr, nulls: &VarSet, vars: &Vars) -> bool {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            rejects_nulls(left, nulls, vars) || rejects_nulls(right, nulls, vars)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            rejects_nulls(left, nulls, vars) && rejects_nulls(right, nulls, vars)
        }
        _ if expr::uses_only(condition, nulls) => {
            with_nulls(condition, vars).is_some_and(|value| is_never_true(&value))
        }
        _ => is_null(condition, nulls, vars),
    }
}

fn is_null(value: &Expr, nulls: &VarSet, vars: &Vars) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, Minus, Multiply, NotEq, Plus};
    match value {
        _ if expr::uses_only(value, nulls) => {
            with_nulls(value, vars).is_some_and(|value| expr::as_literal(&value).is_some_and(ScalarValue::is_null))
        }
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | Plus | Minus | Multiply,
            right,
        }) => is_null(left, nulls, vars) || is_null(right, nulls, vars),
        Expr::Not(inner) => is_null(inner, nulls, vars),
        Expr::Cast(cast) => is_null(&cast.expr, nulls, vars),
        _ => false,
    }
}

/// `value` evaluated with NULL for every variable.
fn with_nulls(value: &Expr, vars: &Vars) -> Option<Expr> {
    let folded = constant::fold(expr::replace(value.clone(), |node| {
        expr::null_literal_for(&vars.get(expr::as_var(node)?)).ok()
    }));
    expr::as_literal(&folded).is_some().then_some(folded)
}
