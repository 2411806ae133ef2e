//! Which rows a LIMIT without ORDER BY keeps. Any would be right, but scripts that were written on Hive expect Hive's.

use datafusion_expr::lit;
use skep_types::{HiveType, Result};

use crate::context::PlanningContext;
use crate::plan::window::build_row_number;
use crate::plan::{Op, Plan, Vars};

pub fn order_rows_under_limit(cx: &PlanningContext, node: &mut Plan, vars: &Vars) -> Result<()> {
    let Op::Limit { offset, count } = node.op else { return Ok(()) };
    let mut source = &mut node.inputs[0];
    let mut is_filtered = false;
    while matches!(source.op, Op::Compute(_) | Op::Filter(_)) {
        is_filtered |= matches!(source.op, Op::Filter(_));
        source = &mut source.inputs[0];
    }
    let is_one_scan = is_one_scan(&source.inputs);
    let order = match &mut source.op {
        // A reducer emits its groups in the order of their keys.
        Op::Aggregate { keys, .. } if !keys.is_empty() => keys.clone(),
        // One mapper feeds each row of a table to every branch that reads it, so the branches are interleaved.
        Op::Union { vars: outputs, sources } if is_one_scan && !is_filtered && count > 1 => {
            let mut order = Vec::new();
            for (index, (input, columns)) in source.inputs.iter_mut().zip(sources).enumerate() {
                let (turn, branch) =
                    (build_row_number(&cx.functions, vars, &[], Vec::new())?, vars.create("branch", HiveType::Int));
                order = vec![vars.copy(&turn.0), vars.copy(&branch)];
                columns.extend([turn.0.clone(), branch.clone()]);
                let first_rows = input.take().then(Op::Limit { offset: 0, count: offset.saturating_add(count) });
                *input = first_rows.then(Op::Window(vec![turn])).compute(vec![(branch, lit(index as i32))]);
            }
            outputs.extend_from_slice(&order);
            order
        }
        _ => return Ok(()),
    };
    node.inputs[0] =
        node.inputs[0].take().then(Op::Sort(order.iter().map(|key| key.expr().sort(true, true)).collect()));
    Ok(())
}

/// Whether the branches only filter and compute, on one and the same table.
fn is_one_scan(branches: &[Plan]) -> bool {
    fn get_scanned_table_id(plan: &Plan) -> Option<i64> {
        match &plan.op {
            Op::Scan(scan) => Some(scan.table.id),
            Op::Compute(_) | Op::Filter(_) => get_scanned_table_id(&plan.inputs[0]),
            _ => None,
        }
    }
    branches
        .first()
        .and_then(get_scanned_table_id)
        .is_some_and(|first| branches.iter().all(|branch| get_scanned_table_id(branch) == Some(first)))
}
