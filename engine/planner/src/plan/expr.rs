//! Inspecting expressions, and building those that the planner itself needs.

use datafusion_common::ScalarValue;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};
use skep_types::Result;

use super::{Var, VarId, VarSet};

/// The number in a variable's name.
pub fn parse_var_id(name: &str) -> VarId {
    name.rsplit_once('#').and_then(|(_, id)| id.parse().ok()).unwrap_or(VarId::MAX)
}

pub fn as_var(expr: &Expr) -> Option<VarId> {
    if let Expr::Column(column) = expr { Some(parse_var_id(&column.name)) } else { None }
}

pub fn as_literal(expr: &Expr) -> Option<&ScalarValue> {
    if let Expr::Literal(value, _) = expr { Some(value) } else { None }
}

/// The operands of `expr`, if it is a binary `operator`.
pub fn as_binary(expr: &Expr, operator: Operator) -> Option<(&Expr, &Expr)> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == operator => Some((left, right)),
        _ => None,
    }
}

/// Visits `expr` and everything in it.
pub fn walk<'a>(expr: &'a Expr, mut visit: impl FnMut(&'a Expr)) {
    // The visitor never fails.
    let _ = expr.apply(|node| {
        visit(node);
        Ok(TreeNodeRecursion::Continue)
    });
}

pub fn collect_vars<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> VarSet {
    let mut vars = VarSet::new();
    exprs.into_iter().for_each(|expr| walk(expr, |node| vars.extend(as_var(node))));
    vars
}

pub fn uses_only(expr: &Expr, vars: &VarSet) -> bool {
    collect_vars([expr]).is_subset(vars)
}

pub fn uses_any(expr: &Expr, vars: &VarSet) -> bool {
    !collect_vars([expr]).is_disjoint(vars)
}

pub fn count_nodes(expr: &Expr) -> usize {
    let mut nodes = 0;
    walk(expr, |_| nodes += 1);
    nodes
}

/// Replaces the outermost nodes for which `replacement` returns `Some`.
pub fn replace(expr: Expr, mut replacement: impl FnMut(&Expr) -> Option<Expr>) -> Expr {
    let replaced = expr.transform_down(|node| {
        Ok(match replacement(&node) {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(node),
        })
    });
    // The closure never fails, so the default is never seen.
    replaced.map(|replaced| replaced.data).unwrap_or_default()
}

/// Replaces each of `old` by its counterpart in `new`.
pub fn rename_vars(expr: Expr, old: &[Var], new: &[Var]) -> Expr {
    replace(expr, |node| {
        let id = as_var(node)?;
        old.iter().position(|var| var.id == id).map(|index| new[index].expr())
    })
}

/// The operands of a tree of `operator`, from left to right.
pub fn split_operands(expr: Expr, operator: Operator) -> Vec<Expr> {
    let (mut parts, mut stack) = (Vec::new(), vec![expr]);
    while let Some(next) = stack.pop() {
        match next {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if op == operator => stack.extend([*right, *left]),
            other => parts.push(other),
        }
    }
    parts
}

pub fn conjunction(conditions: Vec<Expr>) -> Expr {
    build_balanced_tree(conditions, Operator::And).unwrap_or_else(|| lit(true))
}

pub fn disjunction(conditions: Vec<Expr>) -> Expr {
    build_balanced_tree(conditions, Operator::Or).unwrap_or_else(|| lit(false))
}

fn build_balanced_tree(mut operands: Vec<Expr>, operator: Operator) -> Option<Expr> {
    if operands.len() <= 1 {
        return operands.pop();
    }
    let right = operands.split_off(operands.len() / 2);
    Some(binary_expr(build_balanced_tree(operands, operator)?, operator, build_balanced_tree(right, operator)?))
}

/// `<=>` between variables of one type.
pub fn null_safe_eq(left: &Var, right: &Var) -> Expr {
    binary_expr(left.expr(), Operator::IsNotDistinctFrom, right.expr())
}

pub fn null_literal_for(var: &Var) -> Result<Expr> {
    Ok(lit(ScalarValue::try_new_null(&var.data_type).map_err(skep_functions::errors::from_datafusion)?))
}

pub fn if_else(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    Expr::Case(datafusion_expr::Case::new(None, vec![(Box::new(condition), Box::new(then))], Some(Box::new(otherwise))))
}

/// An equality whose sides each use one input of a join.
pub struct JoinKey<'a> {
    pub left: &'a Expr,
    pub right: &'a Expr,
    pub null_matches: bool,
}

pub fn as_join_key<'a>(condition: &'a Expr, left_vars: &VarSet, right_vars: &VarSet) -> Option<JoinKey<'a>> {
    let null_safe = as_binary(condition, Operator::IsNotDistinctFrom);
    let (first, second) = null_safe.or_else(|| as_binary(condition, Operator::Eq))?;
    let (first_vars, second_vars) = (collect_vars([first]), collect_vars([second]));
    let fits = |left: &VarSet, right: &VarSet| {
        !left.is_empty() && !right.is_empty() && left.is_subset(left_vars) && right.is_subset(right_vars)
    };
    let (left, right) = match (fits(&first_vars, &second_vars), fits(&second_vars, &first_vars)) {
        (true, _) => (first, second),
        (_, true) => (second, first),
        _ => return None,
    };
    Some(JoinKey { left, right, null_matches: null_safe.is_some() })
}

/// `column op constant`, whichever way round it was written.
pub fn as_comparison(condition: &Expr) -> Option<(VarId, Operator, &ScalarValue)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    match (as_var(left), as_literal(right)) {
        (Some(id), Some(value)) => Some((id, *op, value)),
        _ => Some((as_var(right)?, op.swap()?, as_literal(left)?)),
    }
}
