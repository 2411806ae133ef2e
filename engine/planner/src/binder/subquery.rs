//! Subqueries in expressions. Each becomes a join; `decorrelate` removes its references to the outer query.

use datafusion_expr::{Expr, lit};
use skep_functions::{self as functions, TypedExpr};
use skep_hiveql::ast::{self, ExprKind};
use skep_types::{Error, HiveType, Result};

use super::block::Step;
use super::decorrelate::Decorrelator;
use super::{Binder, Bound};
use crate::plan::{Definition, JoinKind, Op, Plan, PlannerFunction, Var, expr};

pub(super) struct Subquery {
    plan: Plan,
    /// `Left` for a plan with at most one row for each outer row.
    kind: JoinKind,
    /// Between the subquery's columns and the outer row.
    conditions: Vec<Expr>,
}

impl Binder<'_> {
    /// Binds WHERE or HAVING. Each EXISTS or IN that must hold becomes a semi or anti join, after the plain conditions.
    pub(super) fn bind_filter(&mut self, condition: &ast::Expr) -> Result<()> {
        let mut conjuncts = Vec::new();
        split_conjuncts(condition, &mut conjuncts);
        let is_subquery = |expr: &ast::Expr| {
            matches!(expr.kind, ExprKind::Subquery(_) | ExprKind::Exists(_) | ExprKind::InSubquery(..))
        };
        let (with_subqueries, plain) =
            conjuncts.into_iter().partition::<Vec<_>, _>(|conjunct| conjunct.any(&is_subquery));
        let plain = plain.into_iter().map(|conjunct| self.bind_condition(conjunct)).collect::<Result<_>>()?;
        self.current_block()?.steps_mut().push(Step::Filter(expr::conjunction(plain)));
        for conjunct in with_subqueries {
            let (positive, test) = match &conjunct.kind {
                ExprKind::Operator("not", operand) => (false, &operand[0]),
                _ => (true, conjunct),
            };
            let kind = if positive { JoinKind::Semi } else { JoinKind::Anti };
            let remaining = match &test.kind {
                ExprKind::Exists(query) => self
                    .bind_query(query)
                    .and_then(|bound| self.add_subquery(bound.plan, kind, Vec::new()))
                    .map(|()| None),
                ExprKind::InSubquery(value, query) => {
                    self.build_membership_condition(value, query, kind).map(|unknown| unknown.map(|unknown| !unknown))
                }
                _ => self.bind_condition(conjunct).map(Some),
            };
            let remaining = remaining.map_err(|error| error.with_offset(test.offset))?;
            self.current_block()?.steps_mut().extend(remaining.map(Step::Filter));
        }
        Ok(())
    }

    pub(super) fn bind_exists(&mut self, query: &ast::Query) -> Result<TypedExpr> {
        let (plan, mark) = (self.bind_query(query)?.plan, self.vars.create("exists", HiveType::Boolean));
        self.add_subquery(plan, JoinKind::Mark(mark.clone()), Vec::new())?;
        Ok(mark.typed())
    }

    pub(super) fn bind_in_subquery(&mut self, value: &ast::Expr, query: &ast::Query) -> Result<TypedExpr> {
        let found = self.vars.create("in", HiveType::Boolean);
        let unknown =
            self.build_membership_condition(value, query, JoinKind::Mark(found.clone()))?.unwrap_or(lit(false));
        let not_found = expr::if_else(unknown, expr::null_literal_for(&found)?, lit(false));
        Ok(TypedExpr { expr: found.expr().or(not_found), ty: HiveType::Boolean })
    }

    /// Joins on `value` being among the subquery's rows. Unless only matches matter, also returns the condition under
    /// which no match means NULL rather than false.
    fn build_membership_condition(
        &mut self,
        value: &ast::Expr,
        query: &ast::Query,
        kind: JoinKind,
    ) -> Result<Option<Expr>> {
        let rows = self.bind_query(query)?;
        let values = match &value.kind {
            ExprKind::Operator("struct", fields) if rows.columns.len() > 1 => self.bind_arguments(fields)?,
            _ => vec![self.bind_expr(value)?],
        };
        if values.len() != rows.columns.len() {
            let message =
                format!("The subquery of IN must have {} column(s), and has {}", values.len(), rows.columns.len());
            return Err(Error::coded(10249, message));
        }
        let equalities = |binder: &Self, rows: &Bound| -> Result<Vec<Expr>> {
            let pairs = values.iter().zip(&rows.columns);
            pairs
                .map(|(value, column)| Ok(binder.call_function("=", vec![value.clone(), column.var.typed()])?.expr))
                .collect()
        };
        let only_matches_matter = matches!(kind, JoinKind::Semi);
        let conditions = equalities(self, &rows)?;
        self.add_subquery(rows.plan, kind, conditions)?;
        if only_matches_matter {
            return Ok(None);
        }
        let again = self.bind_query(query)?;
        let [value] = values.as_slice() else {
            let possible = self.vars.create("possible", HiveType::Boolean);
            let conditions = equalities(self, &again)?.into_iter().map(Expr::is_not_false).collect();
            self.add_subquery(again.plan, JoinKind::Mark(possible.clone()), conditions)?;
            return Ok(Some(possible.expr()));
        };
        let all = self.build_aggregate_call("count", Vec::new())?;
        let non_null_count = self.build_aggregate_call("count", vec![again.columns[0].var.typed()])?;
        let unknown =
            all.0.expr().gt(non_null_count.0.expr()).or(value.expr.clone().is_null().and(all.0.expr().gt(lit(0i64))));
        let counts = again.plan.then(Op::Aggregate { keys: Vec::new(), calls: vec![all, non_null_count] });
        self.add_subquery(counts, JoinKind::Left, Vec::new())?;
        Ok(Some(unknown))
    }

    pub(super) fn bind_scalar_subquery(&mut self, query: &ast::Query) -> Result<TypedExpr> {
        let Bound { mut plan, columns } = self.bind_query(query)?;
        let [column] = columns.as_slice() else {
            return Err(Error::coded(
                10249,
                format!("A subquery used as a value must have 1 column, and has {}", columns.len()),
            ));
        };
        let mut value = column.var.typed();
        if !plan.has_at_most_one_row() {
            let (rows, only) =
                (self.build_aggregate_call("count", Vec::new())?, self.build_any_value_call(&column.var));
            value.expr = PlannerFunction::SingleRow.into_udf().call(vec![rows.0.expr(), only.0.expr()]);
            plan = plan.then(Op::Aggregate { keys: Vec::new(), calls: vec![rows, only] });
        }
        self.add_subquery(plan, JoinKind::Left, Vec::new())?;
        Ok(value)
    }

    fn build_aggregate_call(&self, function: &str, args: Vec<TypedExpr>) -> Result<Definition> {
        let call = functions::aggregate(function, args, false, &self.cx.functions)?;
        Ok((self.vars.create(function, call.ty), call.expr))
    }

    fn build_any_value_call(&self, var: &Var) -> Definition {
        (self.vars.copy(var), crate::optimizer::distinct::build_single_value_aggregate(var))
    }

    fn add_subquery(&mut self, plan: Plan, kind: JoinKind, conditions: Vec<Expr>) -> Result<()> {
        self.current_block()?.steps_mut().push(Step::Subquery(Box::new(Subquery { plan, kind, conditions })));
        Ok(())
    }

    pub(super) fn attach_subquery(&self, outer: Plan, subquery: Subquery) -> Result<Plan> {
        Decorrelator::new(self, &outer, &subquery.plan).decorrelate_join(
            outer,
            subquery.kind,
            subquery.plan,
            subquery.conditions,
        )
    }
}

impl Subquery {
    /// The enclosing queries' variables that this subquery or its join uses.
    pub(super) fn outer_vars(&self) -> crate::plan::VarSet {
        &(&self.plan.free_vars() | &expr::collect_vars(&self.conditions)) - &self.plan.output_ids()
    }
}

fn split_conjuncts<'a>(condition: &'a ast::Expr, conjuncts: &mut Vec<&'a ast::Expr>) {
    match &condition.kind {
        ExprKind::Operator("and", operands) => operands.iter().for_each(|operand| split_conjuncts(operand, conjuncts)),
        _ => conjuncts.push(condition),
    }
}
