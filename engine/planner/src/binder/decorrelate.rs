//! Joins a subquery to its outer query, so that it runs once and not once for each outer row.
//!
//! Usually the correlated predicates can be pulled up from the subquery into the join. Where they cannot, the subquery
//! is evaluated for each distinct value of the outer columns that it uses, its *domain*, as in Neumann and Kemper's
//! "Unnesting Arbitrary Queries".

use datafusion_expr::{Expr, SortExpr, lit};
use skep_types::{Error, HiveType, Result};

use crate::binder::Binder;
use crate::plan::logic::split_conjuncts;
use crate::plan::window::build_row_number;
use crate::plan::{Definition, Join, JoinKind, Op, Plan, Var, VarSet, constant, expr};

pub struct Decorrelator<'a> {
    binder: &'a Binder<'a>,
    /// The outer query's variables that the subquery uses.
    outer_vars: Vec<Var>,
    outer_ids: VarSet,
}

/// A plan with no outer reference left, and the predicates that correlate it with the outer row.
type CorrelatedPredicates = (Plan, Vec<Expr>);

impl<'a> Decorrelator<'a> {
    pub fn new(binder: &'a Binder<'a>, outer: &Plan, subquery: &Plan) -> Self {
        let outer_ids = &subquery.free_vars() & &outer.output_ids();
        Self { binder, outer_vars: outer_ids.iter().map(|id| binder.vars.get(*id)).collect(), outer_ids }
    }

    pub fn decorrelate_join(
        &self,
        outer: Plan,
        kind: JoinKind,
        mut subquery: Plan,
        mut conditions: Vec<Expr>,
    ) -> Result<Plan> {
        if self.outer_ids.is_empty() {
            let always_one_row = is_one_aggregate_row(&subquery);
            if conditions.is_empty() && !matches!(kind, JoinKind::Left) {
                subquery = subquery.then(Op::Limit { offset: 0, count: 1 });
            }
            let kind = if always_one_row && matches!(kind, JoinKind::Left) { JoinKind::Inner } else { kind };
            return Ok(outer.join(kind, subquery, conditions));
        }
        if matches!(kind, JoinKind::Left)
            && is_one_aggregate_row(&subquery)
            && let Some(plan) = self.decorrelate_aggregate(&outer, &subquery)?
        {
            return Ok(plan);
        }
        // Only the conditions see the columns of EXISTS and IN, so their definitions can move there.
        while !matches!(kind, JoinKind::Left)
            && let Op::Compute(definitions) = &subquery.op
            && !definitions.iter().any(|(_, value)| value.is_volatile())
        {
            let value_of = |node: &Expr| {
                definitions.iter().find(|(var, _)| Some(var.id) == expr::as_var(node)).map(|(_, value)| value.clone())
            };
            conditions = conditions.into_iter().map(|condition| expr::replace(condition, value_of)).collect();
            subquery = subquery.inputs.remove(0);
        }
        let (subquery, correlated) = match self.pull_up_correlated_predicates(&subquery) {
            Some(lifted) => lifted,
            None => {
                let (plan, domain) = self.push_down_domain(subquery, &outer)?;
                (plan, build_null_safe_equalities(&self.outer_vars, &domain))
            }
        };
        conditions.extend(correlated);
        Ok(outer.join(kind, subquery, conditions))
    }

    /// An aggregate without GROUP BY has a row even for an outer row that nothing matches. So it is outer-joined, the
    /// missing rows get the calls' values for no input, and what is computed from those is computed after the join.
    fn decorrelate_aggregate(&self, outer: &Plan, subquery: &Plan) -> Result<Option<Plan>> {
        match &subquery.op {
            Op::Aggregate { calls, .. } => {
                let Some((input, correlated)) = self
                    .pull_up_correlated_predicates(&subquery.inputs[0])
                    .filter(|_| !self.references_outer_vars(&subquery.op))
                else {
                    return Ok(None);
                };
                let Some((input, keys, correlated)) = self.group_by_correlated_keys(input, correlated) else {
                    return Ok(None);
                };
                self.with_missing_groups(outer.clone(), input, keys, calls.clone(), correlated).map(Some)
            }
            other => Ok(self.decorrelate_aggregate(outer, &subquery.inputs[0])?.map(|plan| plan.then(other.clone()))),
        }
    }

    /// Joins each row of `rows` to its group of `input`, or to the values that the calls have for an empty group.
    fn with_missing_groups(
        &self,
        rows: Plan,
        input: Plan,
        keys: Vec<Var>,
        mut calls: Vec<Definition>,
        correlated: Vec<Expr>,
    ) -> Result<Plan> {
        let vars = &self.binder.vars;
        let mut patches = Vec::new();
        for call in &mut calls {
            let of_no_rows = constant::evaluate_on_empty_input(call, &vars.get_input_schema([&call.1]))?;
            if !of_no_rows.is_null() {
                let found = vars.copy(&call.0);
                let value = expr::if_else(found.expr().is_null(), lit(of_no_rows), found.expr());
                patches.push((std::mem::replace(&mut call.0, found), value));
            }
        }
        Ok(rows.join(JoinKind::Left, input.then(Op::Aggregate { keys, calls }), correlated).compute(patches))
    }

    fn references_outer_vars(&self, op: &Op) -> bool {
        !op.used_vars().is_disjoint(&self.outer_ids)
    }

    fn is_correlated(&self, plan: &Plan) -> bool {
        plan.any(&|op| self.references_outer_vars(op))
    }

    fn pull_up_correlated_predicates(&self, plan: &Plan) -> Option<CorrelatedPredicates> {
        if !self.is_correlated(plan) {
            return Some((plan.clone(), Vec::new()));
        }
        let sort_out = |conditions: &[Expr], correlated: &mut Vec<Expr>| {
            let mut local: Vec<_> = conditions.iter().cloned().flat_map(split_conjuncts).collect();
            correlated.extend(local.extract_if(.., |condition| expr::uses_any(condition, &self.outer_ids)));
            local
        };
        let (input, mut correlated) = self.pull_up_correlated_predicates(plan.inputs.first()?)?;
        let plan = match &plan.op {
            Op::Filter(conditions) => input.filter(sort_out(conditions, &mut correlated)),
            Op::Join(Join { kind: JoinKind::Inner, conditions, .. }) => {
                let (right, right_ties) = self.pull_up_correlated_predicates(&plan.inputs[1])?;
                correlated.extend(right_ties);
                input.join(JoinKind::Inner, right, sort_out(conditions, &mut correlated))
            }
            op if self.references_outer_vars(op) => return None,
            Op::Join(join) if !matches!(join.kind, JoinKind::Full) && !self.is_correlated(&plan.inputs[1]) => {
                input.join(join.kind.clone(), plan.inputs[1].clone(), join.conditions.clone())
            }
            Op::Compute(_) | Op::Unnest { .. } => input.then(plan.op.clone()),
            Op::Sort(_) | Op::Distribute { .. } => input,
            Op::Aggregate { keys, calls } if !keys.is_empty() => {
                let (input, tied_keys, grouped_ties) = self.group_by_correlated_keys(input, correlated)?;
                correlated = grouped_ties;
                input.then(Op::Aggregate { keys: [keys.clone(), tied_keys].concat(), calls: calls.clone() })
            }
            _ => return None,
        };
        Some((plan, correlated))
    }

    /// Correlated predicates can be pulled above an aggregation if each is an equality, whose inner side becomes a
    /// group key.
    fn group_by_correlated_keys(&self, input: Plan, correlated: Vec<Expr>) -> Option<(Plan, Vec<Var>, Vec<Expr>)> {
        let (inner_ids, vars) = (input.output_ids(), &self.binder.vars);
        let (mut keys, mut computed, mut grouped_ties) = (Vec::new(), Vec::new(), Vec::new());
        for tie in correlated {
            if !expr::uses_any(&tie, &inner_ids) {
                grouped_ties.push(tie);
                continue;
            }
            let inner = expr::as_join_key(&tie, &self.outer_ids, &inner_ids)?.right.clone();
            let key = match expr::as_var(&inner) {
                Some(id) => vars.get(id),
                None => {
                    let var = vars.create_for_call("key", &inner, HiveType::Void).ok()?;
                    computed.push((var.clone(), inner.clone()));
                    var
                }
            };
            grouped_ties.push(expr::replace(tie, |node| (*node == inner).then(|| key.expr())));
            keys.push(key);
        }
        Some((input.compute(computed), keys, grouped_ties))
    }

    /// The distinct values of the outer variables, under new names.
    fn build_domain(&self, outer: &Plan) -> (Plan, Vec<Var>) {
        let vars: Vec<_> = self.outer_vars.iter().map(|var| self.binder.vars.copy(var)).collect();
        let copies = vars.iter().cloned().zip(self.outer_vars.iter().map(Var::expr)).collect();
        (outer.clone().compute(copies).distinct(vars.clone()), vars)
    }

    /// Returns `plan`'s rows for every value of the domain, and the variables that identify each row's domain value.
    fn push_down_domain(&self, mut plan: Plan, outer: &Plan) -> Result<(Plan, Vec<Var>)> {
        if !self.is_correlated(&plan) {
            let (domain, vars) = self.build_domain(outer);
            return Ok((domain.join(JoinKind::Inner, plan, Vec::new()), vars));
        }
        let mut domains = Vec::new();
        let second_needs_none = matches!(&plan.op, Op::Join(join) if !matches!(join.kind, JoinKind::Full) && !self.is_correlated(&plan.inputs[1]));
        let count = if second_needs_none { 1 } else { plan.inputs.len() };
        for input in &mut plan.inputs[..count] {
            let (rewritten, domain) = self.push_down_domain(input.take(), outer)?;
            *input = rewritten;
            domains.push(domain);
        }
        let domain = domains.first().cloned().ok_or_else(|| Error::internal("a leaf of a plan is correlated"))?;
        for value in plan.op.exprs_mut() {
            *value = expr::rename_vars(std::mem::take(value), &self.outer_vars, &domain);
        }
        let copies = || domain.iter().map(|var| self.binder.vars.copy(var)).collect::<Vec<_>>();
        match &mut plan.op {
            Op::Aggregate { keys, calls } if keys.is_empty() => {
                let (all, all_vars) = self.build_domain(outer);
                let (correlated, calls) = (build_null_safe_equalities(&all_vars, &domain), std::mem::take(calls));
                return Ok((
                    self.with_missing_groups(all, plan.inputs.remove(0), domain, calls, correlated)?,
                    all_vars,
                ));
            }
            Op::Aggregate { keys, .. } => keys.extend_from_slice(&domain),
            Op::Window(calls) => {
                for (_, call) in calls {
                    if let Expr::WindowFunction(function) = call {
                        function.params.partition_by.extend(domain.iter().map(Var::expr));
                    }
                }
            }
            Op::Limit { offset, count } => {
                let (first, last) = (*offset, offset.saturating_add(*count));
                return Ok((self.limit_per_domain_value(plan.inputs.remove(0), &domain, first, last)?, domain));
            }
            Op::Union { vars, sources } => {
                let merged = copies();
                vars.extend_from_slice(&merged);
                sources.iter_mut().zip(domains).for_each(|(source, domain)| source.extend(domain));
                return Ok((plan, merged));
            }
            Op::Join(join) if !second_needs_none => {
                if matches!(join.kind, JoinKind::Full) {
                    return Err(Error::unsupported("A FULL JOIN in a subquery that depends on the outer query"));
                }
                join.conditions.extend(build_null_safe_equalities(&domain, &domains[1]));
            }
            Op::Script { .. } => {
                return Err(Error::unsupported("TRANSFORM in a subquery that depends on the outer query"));
            }
            _ => {}
        }
        Ok((plan, domain))
    }

    /// Keeps, for each value of the domain, the rows after the `first` and up to the `last`.
    fn limit_per_domain_value(&self, mut input: Plan, domain: &[Var], first: u64, last: u64) -> Result<Plan> {
        let mut order: Vec<SortExpr> = Vec::new();
        if let Op::Sort(keys) = &mut input.op {
            order = std::mem::take(keys);
            input = input.inputs.remove(0);
        }
        let number = build_row_number(&self.binder.cx.functions, &self.binder.vars, domain, order)?;
        let position = datafusion_expr::cast(number.0.expr(), arrow::datatypes::DataType::UInt64);
        Ok(input
            .then(Op::Window(vec![number]))
            .filter(vec![position.clone().gt(lit(first)), position.lt_eq(lit(last))]))
    }
}

/// Whether the plan is an aggregate without GROUP BY or HAVING, and what is computed from it.
fn is_one_aggregate_row(plan: &Plan) -> bool {
    match &plan.op {
        Op::Compute(_) => is_one_aggregate_row(&plan.inputs[0]),
        Op::Aggregate { keys, .. } => keys.is_empty(),
        _ => false,
    }
}

fn build_null_safe_equalities(left: &[Var], right: &[Var]) -> Vec<Expr> {
    left.iter().zip(right).map(|(left, right)| expr::null_safe_eq(left, right)).collect()
}
