//! Decides which shared subplans run once, and which are copied into their readers.

use std::collections::HashMap;

use datafusion_expr::Expr;
use skep_types::{Error, Result};

use super::filters::push_down_filters;
use crate::plan::{Op, Plan, Spool, StatementPlan, Var, VarId, Vars, expr};

/// A larger plan is shared even if it is cheap, so that common tables that each use the last twice cannot double it.
const MAX_COPIED_OPERATORS: usize = 64;

struct InlinedSpool {
    spool: Spool,
    reader_count: usize,
}

/// Copies a spool into its readers if it has one, or if reading its tables again is cheaper than holding its rows.
pub fn inline_spools(statement: &mut StatementPlan) -> Result<()> {
    let mut readers = vec![0usize; statement.spools.len()];
    let count = |plan: &Plan, readers: &mut [usize]| {
        plan.walk(&mut |node| {
            if let Op::Spooled { spool, .. } = node.op {
                readers[spool] += 1;
            }
        });
    };
    statement.plans().for_each(|plan| count(plan, &mut readers));
    let mut copied: Vec<Option<InlinedSpool>> = Vec::new();
    for (slot, readers) in statement.spools.iter_mut().zip(readers) {
        let Some(spool) = slot else { continue };
        replace_inlined_readers(&mut spool.plan, &mut copied, &statement.vars)?;
        let mut operators = 0;
        spool.plan.walk(&mut |_| operators += 1);
        let is_costly = |op: &Op| {
            matches!(
                op,
                Op::Join(_) | Op::Aggregate { .. } | Op::Window(_) | Op::Script { .. } | Op::Limit { .. } | Op::Sort(_)
            ) || op.exprs().into_iter().any(Expr::is_volatile)
        };
        let is_shared = readers > 1 && (operators > MAX_COPIED_OPERATORS || spool.plan.any(&is_costly));
        copied.push(if is_shared {
            None
        } else {
            slot.take().map(|spool| InlinedSpool { spool, reader_count: readers })
        });
    }
    statement.roots.iter_mut().try_for_each(|root| replace_inlined_readers(root, &mut copied, &statement.vars))
}

fn replace_inlined_readers(plan: &mut Plan, copied: &mut [Option<InlinedSpool>], vars: &Vars) -> Result<()> {
    plan.rewrite(&mut |node| {
        if let Op::Spooled { spool, vars: reader_vars } = &node.op
            && let Some(spool) = copied.get_mut(*spool).ok_or_else(|| Error::internal("a spool reads a later one"))?
        {
            *node = instantiate_spool(spool, reader_vars, vars)?;
        }
        Ok(())
    })
}

/// Returns the spool's plan with the reader's variables as its columns.
///
/// A single reader gets the plan itself, so that a chain of common tables takes linear time. Each of several readers
/// gets a copy with new variables throughout.
fn instantiate_spool(
    InlinedSpool { spool, reader_count }: &mut InlinedSpool,
    reader_vars: &[Var],
    vars: &Vars,
) -> Result<Plan> {
    if *reader_count == 1
        && spool.vars.iter().zip(reader_vars).all(|(spool_var, reader_vars)| spool_var.id == reader_vars.id)
    {
        return Ok(spool.plan.take());
    }
    let mut renamed: HashMap<VarId, Var> = HashMap::new();
    let mut repeats = Vec::new();
    for (spool_var, reader_vars) in spool.vars.iter().zip(reader_vars) {
        let first = renamed.entry(spool_var.id).or_insert_with(|| reader_vars.clone());
        if first.id != reader_vars.id {
            repeats.push((reader_vars.clone(), first.expr()));
        }
    }
    let mut rename = |id: VarId| renamed.entry(id).or_insert_with(|| vars.copy(&vars.get(id))).clone();
    let mut plan = spool.plan.clone();
    plan.rewrite(&mut |node| {
        for var in node.op.vars_mut() {
            *var = Var { ty: var.ty.clone(), ..rename(var.id) };
        }
        for value in node.op.exprs_mut() {
            *value = expr::replace(std::mem::take(value), |part| expr::as_var(part).map(|id| rename(id).expr()));
        }
        Ok(())
    })?;
    Ok(plan.compute(repeats))
}

/// Pushes filters down in every plan. A spool need hold only the rows that some reader keeps.
pub fn push_filters(statement: &mut StatementPlan) {
    let StatementPlan { roots, spools, vars, .. } = statement;
    let columns: Vec<Vec<Var>> =
        spools.iter().map(|spool| spool.iter().flat_map(|spool| spool.vars.clone()).collect()).collect();
    let mut required: Vec<Vec<Expr>> = vec![Vec::new(); spools.len()];
    for root in roots {
        *root = push_down_filters(root.take(), Vec::new(), vars);
        collect_reader_conditions(root, &[], &columns, &mut required);
    }
    for (index, slot) in spools.iter_mut().enumerate().rev() {
        if required[index].is_empty() {
            *slot = None;
        }
        let Some(spool) = slot else { continue };
        let conditions = crate::plan::logic::split_conjuncts(expr::disjunction(std::mem::take(&mut required[index])));
        spool.plan = push_down_filters(spool.plan.take(), conditions, vars);
        collect_reader_conditions(&spool.plan, &[], &columns, &mut required);
    }
}

/// Adds to `required` each reader's condition, in its spool's own variables.
fn collect_reader_conditions(plan: &Plan, above: &[Expr], columns: &[Vec<Var>], required: &mut [Vec<Expr>]) {
    if let Op::Spooled { spool, vars } = &plan.op {
        let deterministic = above.iter().filter(|condition| !condition.is_volatile()).cloned().collect();
        required[*spool].push(expr::rename_vars(expr::conjunction(deterministic), vars, &columns[*spool]));
    }
    let conditions = if let Op::Filter(conditions) = &plan.op { conditions.as_slice() } else { &[] };
    plan.inputs.iter().for_each(|input| collect_reader_conditions(input, conditions, columns, required));
}
