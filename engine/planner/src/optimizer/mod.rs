//! Rewrites a statement's logical plans into cheaper ones with the same result.
//!
//! [`optimize`] runs each pass once, in an order in which none undoes another. Subqueries are gone by then, because the
//! binder decorrelates them as it meets them, and unused columns go later, when the plan is made physical.

pub(crate) mod distinct;
mod estimate;
mod filters;
mod join_order;
mod limits;
mod scan_files;
mod scan_statistics;
mod spools;

use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, lit};
use skep_settings::{keys, strict_mode_error};
use skep_types::Result;

use crate::context::PlanningContext;
use crate::plan::{JoinKind, Op, Plan, StatementPlan, expr};

pub fn optimize(cx: &PlanningContext, statement: &mut StatementPlan) -> Result<()> {
    spools::inline_spools(statement)?;
    spools::push_filters(statement);

    let (mut plans, vars) = statement.plans_mut();
    if cx.settings().is_strict_check_enabled(&keys::STRICT_CARTESIAN)
        && plans.iter().any(|plan| has_cartesian_product(plan))
    {
        return Err(strict_mode_error("Cartesian products", &keys::STRICT_CARTESIAN));
    }
    scan_files::resolve_files(cx, &mut plans)?;
    for plan in plans {
        plan.rewrite(&mut |node| {
            distinct::rewrite_distinct_aggregates(node, vars)?;
            limits::order_rows_under_limit(cx, node, vars)?;
            remove_unneeded_sorts(node);
            if cx.settings().get_flag(&keys::ANSWER_FROM_STATISTICS) { count_from_footers(node) } else { Ok(()) }
        })?;
    }
    join_order::reorder_joins(cx, statement)
}

/// Whether some tables are joined with no chain of equalities between them.
fn has_cartesian_product(plan: &Plan) -> bool {
    let inputs = match &plan.op {
        Op::Join(join) => {
            let (inputs, conditions) = match join.kind {
                JoinKind::Inner => join_order::flatten_inner_joins(plan.clone()),
                _ => (plan.inputs.clone(), join.conditions.clone()),
            };
            let mut apart: Vec<_> =
                inputs.iter().filter(|input| !input.has_at_most_one_row()).map(Plan::output_ids).collect();
            let mut reached = apart.pop().unwrap_or_default();
            let touches = |reached: &_, other: &_| {
                conditions.iter().any(|condition| expr::as_join_key(condition, reached, other).is_some())
            };
            while let Some(next) = apart.iter().position(|other| touches(&reached, other)) {
                reached.extend(apart.swap_remove(next));
            }
            if !apart.is_empty() && matches!(join.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Full) {
                return true;
            }
            return inputs.iter().any(has_cartesian_product);
        }
        _ => &plan.inputs,
    };
    inputs.iter().any(has_cartesian_product)
}

/// A join guarantees no order, so its inputs need none. An aggregate's input keeps its own, for `collect_list`.
fn remove_unneeded_sorts(node: &mut Plan) {
    if matches!(node.op, Op::Join(_)) {
        for input in &mut node.inputs {
            if matches!(input.op, Op::Sort(_) | Op::Distribute { .. }) {
                *input = input.inputs.remove(0);
            }
        }
    }
}

/// Answers `select count(*)` over whole files from their footers.
fn count_from_footers(node: &mut Plan) -> Result<()> {
    let (Op::Aggregate { keys, calls }, [Plan { op: Op::Scan(scan), .. }]) = (&node.op, node.inputs.as_slice()) else {
        return Ok(());
    };
    let counts_rows = |call: &Expr| match call {
        Expr::AggregateFunction(function) if function.func.name() == "count" && function.params.filter.is_none() => {
            function.params.args.iter().all(|arg| expr::as_literal(arg).is_some_and(|value| !value.is_null()))
        }
        _ => false,
    };
    if keys.is_empty()
        && calls.iter().all(|(_, call)| counts_rows(call))
        && let Some(rows) = scan.count_rows_from_footers()?
    {
        let count = lit(ScalarValue::from(rows as i64));
        *node = Plan::one_row()?.compute(calls.iter().map(|(var, _)| (var.clone(), count.clone())).collect());
    }
    Ok(())
}
