//! Moves each condition as close to the scans as it can go.

use datafusion_expr::{Expr, Operator};

use crate::plan;
use crate::plan::logic::{derive_implied_condition, is_never_true, rejects_nulls, split_conjuncts};
use crate::plan::{Definition, Join, JoinKind, Op, Plan, Var, VarSet, Vars, expr};

/// Substituting definitions into each other can double an expression at every level, so it stops at this size.
const MAX_SUBSTITUTED_SIZE: usize = 500;
/// The limit for all conditions that grow at one operator. Without it a chain of filtered projections takes cubic time.
const MAX_TOTAL_SUBSTITUTED_SIZE: usize = 1000;

/// `plan`, filtered by `conditions`, with every condition in it pushed down. `conditions` are deterministic.
pub fn push_down_filters(mut plan: Plan, mut conditions: Vec<Expr>, vars: &Vars) -> Plan {
    if conditions.iter().any(is_never_true) {
        return Plan::no_rows(plan.output_vars());
    }
    let mut below = Vec::new();
    match &mut plan.op {
        Op::Filter(filter_conditions) => {
            let filter_conditions = std::mem::take(filter_conditions).into_iter().flat_map(split_conjuncts);
            // A condition with rand() in it must see the rows that it was written over.
            let (volatile, mut filter_conditions) = filter_conditions.partition::<Vec<_>, _>(Expr::is_volatile);
            filter_conditions.extend(conditions);
            return push_down_filters(plan.inputs.remove(0), filter_conditions, vars).filter(volatile);
        }
        Op::Join(_) => return push_into_join(plan, conditions, vars),
        Op::Union { vars: outputs, sources } => {
            let push = |(input, source): (Plan, &Vec<Var>)| {
                let filter_conditions =
                    conditions.iter().map(|condition| expr::rename_vars(condition.clone(), outputs, source));
                push_down_filters(input, filter_conditions.collect(), vars)
            };
            plan.inputs = std::mem::take(&mut plan.inputs).into_iter().zip(&*sources).map(push).collect();
            return plan;
        }
        Op::Scan(scan) => {
            for columns in [plan::ids(&scan.partition_keys), plan::ids(&scan.data_columns)] {
                for condition in extract_applicable_conditions(&mut conditions, &columns) {
                    if !scan.filters.contains(&condition) {
                        scan.filters.push(condition);
                    }
                }
            }
        }
        Op::Compute(definitions) => {
            let mut size_budget = MAX_TOTAL_SUBSTITUTED_SIZE;
            conditions.retain(|condition| {
                let substituted = substitute_definitions(condition, definitions, &mut size_budget);
                substituted.map(|substituted| below.extend(split_conjuncts(substituted))).is_none()
            });
        }
        Op::Aggregate { keys, .. } if !keys.is_empty() => {
            below = extract_applicable_conditions(&mut conditions, &plan::ids(&*keys))
        }
        Op::Window(calls) => {
            let Expr::WindowFunction(function) = &calls[0].1 else { return plan.filter(conditions) };
            below = extract_applicable_conditions(
                &mut conditions,
                &function.params.partition_by.iter().filter_map(expr::as_var).collect(),
            );
        }
        Op::Sort(_) | Op::Distribute { .. } | Op::Unnest { .. } | Op::Expand { .. } => {
            below = extract_applicable_conditions(&mut conditions, &plan.inputs[0].output_ids());
        }
        Op::Aggregate { .. }
        | Op::Limit { .. }
        | Op::Script { .. }
        | Op::Rows { .. }
        | Op::Spooled { .. }
        | Op::Write(_) => {}
    }
    if let Some(input) = plan.inputs.pop() {
        plan.inputs.push(push_down_filters(input, below, vars));
    }
    plan.filter(conditions)
}

/// Removes and returns the conditions that use only `available`, along with what the others imply about them.
fn extract_applicable_conditions(conditions: &mut Vec<Expr>, available: &VarSet) -> Vec<Expr> {
    let mut usable: Vec<_> = conditions.extract_if(.., |condition| expr::uses_only(condition, available)).collect();
    usable.extend(
        conditions
            .iter()
            .filter_map(|condition| derive_implied_condition(condition, available))
            .flat_map(split_conjuncts),
    );
    usable
}

fn substitute_definitions(condition: &Expr, definitions: &[Definition], size_budget: &mut usize) -> Option<Expr> {
    let substituted = expr::replace(condition.clone(), |node| {
        let id = expr::as_var(node)?;
        definitions.iter().find(|(var, _)| var.id == id).map(|(_, value)| value.clone())
    });
    let size = expr::count_nodes(&substituted);
    if size > expr::count_nodes(condition) {
        *size_budget = size_budget.checked_sub(size).filter(|_| size <= MAX_SUBSTITUTED_SIZE)?;
    }
    (!substituted.is_volatile()).then_some(substituted)
}

fn push_into_join(mut plan: Plan, mut above: Vec<Expr>, vars: &Vars) -> Plan {
    let (Op::Join(Join { kind, conditions, .. }), [left, right]) = (&mut plan.op, plan.inputs.as_mut_slice()) else {
        return plan.filter(above);
    };
    let (mut left_vars, mut right_vars) = (left.output_ids(), right.output_ids());
    let drops_padding = |side: &VarSet| {
        above.iter().any(|condition| expr::uses_any(condition, side) && rejects_nulls(condition, side, vars))
    };
    match kind {
        JoinKind::Left if drops_padding(&right_vars) => *kind = JoinKind::Inner,
        JoinKind::Full => match (drops_padding(&left_vars), drops_padding(&right_vars)) {
            (true, true) => *kind = JoinKind::Inner,
            (true, false) => *kind = JoinKind::Left,
            (false, true) => {
                *kind = JoinKind::Left;
                std::mem::swap(left, right);
                std::mem::swap(&mut left_vars, &mut right_vars);
            }
            (false, false) => {}
        },
        _ => {}
    }

    let join_conditions = std::mem::take(conditions).into_iter().flat_map(split_conjuncts);
    let (volatile, mut join_conditions) = join_conditions.partition::<Vec<_>, _>(Expr::is_volatile);
    let (mut to_left, mut to_right) = (Vec::new(), Vec::new());
    if matches!(kind, JoinKind::Inner) {
        join_conditions.append(&mut above);
    }
    if !matches!(kind, JoinKind::Full) {
        to_left = extract_applicable_conditions(&mut above, &left_vars);
        to_right = extract_applicable_conditions(&mut join_conditions, &right_vars);
        to_right.extend(derive_not_null_filters(&join_conditions, &left_vars, &right_vars));
    }
    let drops_unmatched = matches!(kind, JoinKind::Inner | JoinKind::Semi);
    if drops_unmatched {
        to_left.extend(extract_applicable_conditions(&mut join_conditions, &left_vars));
    }

    // What holds for one side of an equality holds for the other side of every match.
    let pairs = join_conditions.iter().filter_map(|condition| {
        let key = expr::as_join_key(condition, &left_vars, &right_vars)?;
        Some((vars.get(expr::as_var(key.left)?), vars.get(expr::as_var(key.right)?)))
    });
    // Equal floating-point numbers can still differ, as 0.0 and -0.0 do.
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = pairs.filter(|(left, _)| !left.data_type.is_floating()).unzip();
    let carried = |conditions: &[Expr], from: &[Var], to: &[Var]| -> Vec<Expr> {
        let keys = plan::ids(from);
        let on_keys =
            conditions.iter().filter(|condition| condition.any_column_refs() && expr::uses_only(condition, &keys));
        on_keys.map(|condition| expr::rename_vars(condition.clone(), from, to)).collect()
    };
    let (from_left, from_right) =
        (carried(&to_left, &left_keys, &right_keys), carried(&to_right, &right_keys, &left_keys));
    to_right.extend(from_left);
    if drops_unmatched {
        to_left.extend(from_right);
    }

    *left = push_down_filters(left.take(), to_left, vars);
    *right = push_down_filters(right.take(), to_right, vars);
    *conditions = join_conditions;
    for condition in volatile {
        conditions.push(hoist_volatile_key(condition, [(left, &left_vars), (right, &right_vars)], vars));
    }
    plan.filter(above)
}

/// A hash join matches NULLs in all of its keys or in none. With both `=` and `<=>` keys it would therefore pair up every
/// row whose `=` key is NULL, only to reject each pair. Returns the filters that remove those rows from the right input.
fn derive_not_null_filters(conditions: &[Expr], left_vars: &VarSet, right_vars: &VarSet) -> Vec<Expr> {
    let keys = conditions.iter().filter_map(|condition| expr::as_join_key(condition, left_vars, right_vars));
    let (null_safe_keys, strict_keys): (Vec<_>, Vec<_>) = keys.partition(|key| key.null_matches);
    if null_safe_keys.is_empty() {
        return Vec::new();
    }
    strict_keys.into_iter().map(|key| key.right.clone().is_not_null()).collect()
}

/// In `on if(a.id is null, rand(), a.id) = b.id`, Hive draws one number for each row of `a`. So does this, by computing
/// the key under the join, where no reordering can repeat it.
fn hoist_volatile_key(condition: Expr, sides: [(&mut Plan, &VarSet); 2], vars: &Vars) -> Expr {
    let Some(key) = expr::as_join_key(&condition, sides[0].1, sides[1].1) else { return condition };
    let operator = if key.null_matches { Operator::IsNotDistinctFrom } else { Operator::Eq };
    let mut keys = [key.left.clone(), key.right.clone()];
    for (key, (input, _)) in keys.iter_mut().zip(sides) {
        if key.is_volatile()
            && let Ok(var) = vars.create_for_call("key", key, skep_types::HiveType::Void)
        {
            let value = std::mem::replace(key, var.expr());
            *input = input.take().compute(vec![(var, value)]);
        }
    }
    let [left, right] = keys;
    datafusion_expr::binary_expr(left, operator, right)
}
