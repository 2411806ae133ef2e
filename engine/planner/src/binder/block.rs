//! The state of one SELECT while its expressions are bound.
//!
//! An expression can need operators under it: an aggregate, a window, a join with a subquery. Binding it records them
//! as [`Step`]s and uses their result variables, and [`Block::build_block_plan`] builds them once every clause is
//! bound.

use std::collections::HashMap;

use datafusion_expr::Expr;
use skep_functions::TypedExpr;
use skep_hiveql::ast;
use skep_types::{Error, HiveType, Result};

use super::grouping::Grouping;
use super::subquery::Subquery;
use super::{Binder, NamedColumn, Scope};
use crate::plan::{Definition, Op, Plan, Var, VarId, expr};

#[derive(Default)]
pub(super) struct Block {
    pub scope: Scope,
    /// Variables from this number on belong to this block; earlier ones to enclosing queries.
    pub first_var: VarId,
    pub grouping: Option<Grouping>,
    /// Whether expressions are now evaluated per group. False in WHERE, in GROUP BY and inside an aggregate's
    /// arguments.
    pub sees_groups: bool,
    pub allows_windows: bool,
    pub named_windows: Vec<(ast::Ident, ast::Window)>,
    /// The select list's aliases, in the clauses that may use them.
    pub aliases: Vec<(String, ast::Expr)>,
    /// The same, for when an OVER clause is reached.
    pub window_aliases: Vec<(String, ast::Expr)>,
    /// In ORDER BY and similar clauses, the select list's columns, which hide those of `scope`.
    pub outputs: Scope,
    /// In a macro's body, its arguments.
    pub parameters: HashMap<String, TypedExpr>,
    before_grouping: Vec<Step>,
    after_grouping: Vec<Step>,
}

pub(super) enum Step {
    Filter(Expr),
    Compute(Definition),
    Window(Definition),
    Subquery(Box<Subquery>),
}

impl Block {
    pub fn new(scope: Scope, first_var: VarId) -> Self {
        Self { scope, first_var, ..Self::default() }
    }

    /// Resolves `path` in the block's scope. After grouping, a name that is ambiguous there may still name one key.
    pub fn resolve_column(&self, path: &[&ast::Ident]) -> Result<Option<(&NamedColumn, usize)>> {
        self.scope.resolve(path).or_else(|ambiguity| {
            let grouping = self.grouping.as_ref().filter(|_| self.sees_groups);
            let is_key = |column: &NamedColumn| grouping.is_some_and(|grouping| grouping.has_key(&column.var));
            self.scope.resolve_among(path, is_key)?.map(Some).ok_or(ambiguity)
        })
    }

    pub fn steps_mut(&mut self) -> &mut Vec<Step> {
        if self.sees_groups { &mut self.after_grouping } else { &mut self.before_grouping }
    }
}

impl Binder<'_> {
    pub(super) fn current_block(&mut self) -> Result<&mut Block> {
        self.blocks.last_mut().ok_or_else(|| Error::internal("an expression was bound outside a query"))
    }

    /// Runs `bind` with `block` as the innermost one, and returns the block.
    pub(super) fn bind_in_block<T>(
        &mut self,
        block: Block,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Block)> {
        self.blocks.push(block);
        let bound = bind(self);
        let block = self.blocks.pop().unwrap_or_default();
        Ok((bound?, block))
    }

    /// A variable of this block that holds `value`.
    pub(super) fn define_var(&mut self, label: &str, value: TypedExpr) -> Result<Var> {
        let first_var = self.current_block()?.first_var;
        if let Some(id) = expr::as_var(&value.expr).filter(|id| *id >= first_var) {
            // A cast that changes no bytes leaves a bare column, so the type may differ from the variable's.
            return Ok(Var { ty: value.ty, ..self.vars.get(id) });
        }
        self.define_new_var(label, value)
    }

    /// Like [`Self::define_var`], but never reuses the variable that `value` already is.
    pub(super) fn define_new_var(&mut self, label: &str, value: TypedExpr) -> Result<Var> {
        let var = self.vars.create(label, value.ty);
        self.current_block()?.steps_mut().push(Step::Compute((var.clone(), value.expr)));
        Ok(var)
    }

    /// Replaces the aggregate or window functions in `expr` by variables, and returns their definitions. `as_call`
    /// recognizes one, and returns the expression for its variable.
    pub(super) fn extract_calls(
        &self,
        expr: Expr,
        ty: &HiveType,
        existing: &[Definition],
        as_call: impl Fn(&Expr) -> Option<Expr>,
    ) -> Result<(Expr, Vec<Definition>)> {
        let ty = if as_call(&expr).is_some() { ty } else { &HiveType::Void };
        let mut calls = Vec::new();
        let expr = expr::replace(expr, |node| {
            let call = as_call(node)?;
            if let Some((var, _)) = existing.iter().find(|(_, other)| *other == call) {
                return Some(var.expr());
            }
            let label = match &call {
                Expr::AggregateFunction(function) => function.func.name(),
                _ => "window",
            };
            let var = self.vars.create_for_call(label, &call, ty.clone());
            let replacement = var.as_ref().ok().map(Var::expr);
            calls.push(var.map(|var| (var, call)));
            replacement
        });
        Ok((expr, calls.into_iter().collect::<Result<_>>()?))
    }

    /// Puts the block's steps, and its aggregation, on top of `input`.
    pub(super) fn build_block_plan(&self, input: Plan, block: Block) -> Result<Plan> {
        let mut plan = self.apply_steps(input, block.before_grouping)?;
        if let Some(grouping) = block.grouping {
            plan = self.plan_aggregate(plan, grouping)?;
        }
        self.apply_steps(plan, block.after_grouping)
    }

    pub(super) fn apply_steps(&self, mut plan: Plan, steps: Vec<Step>) -> Result<Plan> {
        let mut steps = steps.into_iter().peekable();
        while let Some(step) = steps.next() {
            plan = match step {
                Step::Filter(condition) => plan.filter(vec![condition]),
                Step::Subquery(subquery) => self.attach_subquery(plan, *subquery)?,
                first => {
                    let run =
                        std::iter::from_fn(|| steps.next_if(|step| matches!(step, Step::Compute(_) | Step::Window(_))));
                    add_columns(plan, std::iter::once(first).chain(run).collect())
                }
            };
        }
        Ok(plan)
    }
}

/// Adds computed columns and windows with few operators. Each round adds all definitions whose inputs are available.
fn add_columns(mut plan: Plan, mut pending: Vec<Step>) -> Plan {
    fn definition(step: &Step) -> Option<&Definition> {
        if let Step::Compute(definition) | Step::Window(definition) = step { Some(definition) } else { None }
    }
    while !pending.is_empty() {
        let undefined = pending.iter().filter_map(definition).map(|(var, _)| var.id).collect();
        let (ready, rest) = pending
            .into_iter()
            .partition::<Vec<_>, _>(|step| definition(step).is_none_or(|(_, expr)| !expr::uses_any(expr, &undefined)));
        let (mut computed, mut windows) = (Vec::new(), Vec::<Vec<Definition>>::new());
        for step in ready {
            match step {
                Step::Compute(definition) => computed.push(definition),
                Step::Window(call) => {
                    match windows.iter_mut().find(|group| super::window::has_same_sort_order(&group[0].1, &call.1)) {
                        Some(group) => group.push(call),
                        None => windows.push(vec![call]),
                    }
                }
                _ => {}
            }
        }
        plan = windows.into_iter().fold(plan, |plan, calls| plan.then(Op::Window(calls))).compute(computed);
        pending = rest;
    }
    plan
}
