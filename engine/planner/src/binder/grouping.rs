//! GROUP BY, grouping sets and aggregate calls.

use std::collections::{BTreeSet, HashMap};
use std::mem::discriminant;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, new_null_array};
use datafusion_expr::{Expr, lit};
use datafusion_functions_aggregate::sum::sum_udaf;
use skep_functions::{self as functions, TypedExpr};
use skep_hiveql::ast::{self, ExprKind};
use skep_types::{Error, HiveType, Result};

use super::relation::Source;
use super::{Binder, NamedColumn};
use crate::plan;
use crate::plan::{Definition, Op, Plan, Var, constant, expr};

/// Hive's own limit on the keys of grouping sets, whose number must fit `grouping__id`.
const MAX_SET_KEYS: usize = 63;
const MAX_SETS: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Grouping {
    keys: Vec<Key>,
    calls: Vec<Definition>,
    sets: Option<GroupingSets>,
}

struct Key {
    written: ast::Expr,
    value: Expr,
    /// Holds `value` before the aggregation.
    input: Var,
    /// The same as `input`, except under grouping sets, where it can be NULL instead.
    output: Var,
}

struct GroupingSets {
    /// As `grouping__id`: a bit for each key, the first one highest, set where the key is left out.
    /// As in Hive, a set that is listed twice counts once.
    masks: BTreeSet<i64>,
    id: Var,
}

impl Grouping {
    pub fn has_key(&self, var: &Var) -> bool {
        self.keys.iter().any(|key| key.input.id == var.id)
    }
}

impl Binder<'_> {
    /// Binds the keys; from here on the block's expressions see groups.
    pub(super) fn bind_group_by(&mut self, keys: &[ast::Expr], kind: &ast::Grouping) -> Result<()> {
        let mut grouping = Grouping::default();
        let has_sets = *kind != ast::Grouping::Plain;
        let listed = keys.iter().map(|key| self.add_key(&mut grouping, key, has_sets)).collect::<Result<Vec<_>>>()?;
        let sets: Vec<Vec<usize>> = match kind {
            ast::Grouping::Plain => Vec::new(),
            ast::Grouping::Rollup => (0..=listed.len()).rev().map(|length| listed[..length].to_vec()).collect(),
            ast::Grouping::Cube if listed.len() > MAX_SETS.ilog2() as usize => {
                return Err(Error::semantic(format!("A query may have at most {MAX_SETS} grouping sets")));
            }
            ast::Grouping::Cube => {
                let subset =
                    |bits: usize| (0..listed.len()).filter(|key| bits >> key & 1 == 0).map(|key| listed[key]).collect();
                (0..1 << listed.len()).map(subset).collect()
            }
            ast::Grouping::Sets(sets) => {
                let mut bind =
                    |set: &Vec<ast::Expr>| set.iter().map(|key| self.add_key(&mut grouping, key, true)).collect();
                sets.iter().map(&mut bind).collect::<Result<_>>()?
            }
        };
        if has_sets {
            let count = grouping.keys.len();
            if count > MAX_SET_KEYS {
                return Err(Error::coded(10411, format!("Grouping sets may have at most {MAX_SET_KEYS} keys")));
            }
            let mask = |set: &Vec<usize>| (0..count).fold(0, |mask, key| mask << 1 | i64::from(!set.contains(&key)));
            let id = self.vars.create("grouping__id", HiveType::BigInt);
            grouping.sets = Some(GroupingSets { masks: sets.iter().map(mask).collect(), id });
        }
        let block = self.current_block()?;
        (block.grouping, block.sees_groups) = (Some(grouping), true);
        Ok(())
    }

    /// Creates a separate variable for each name of one column, since a grouping set can omit one name and keep the
    /// other.
    pub(super) fn separate_aliased_columns(&self, Source { plan, mut scope }: Source) -> Source {
        let (mut first_names, mut copies) = (HashMap::new(), Vec::new());
        for column in &mut scope.columns {
            if *first_names.entry(column.var.id).or_insert_with(|| column.name.clone()) != column.name {
                let copy = self.vars.copy(&column.var);
                copies.push((copy.clone(), std::mem::replace(&mut column.var, copy).expr()));
            }
        }
        Source { plan: plan.compute(copies), scope }
    }

    fn add_key(&mut self, grouping: &mut Grouping, written: &ast::Expr, has_sets: bool) -> Result<usize> {
        let value = self.bind_expr(written)?;
        // Under grouping sets a column and a cast that leaves it unchanged are two keys.
        let is_column = written.path().is_some();
        let is_same = |key: &Key| {
            key.value == value.expr
                && key.input.ty == value.ty
                && (!has_sets || key.written.path().is_some() == is_column || expr::as_var(&key.value).is_none())
        };
        if let Some(index) = grouping.keys.iter().position(is_same) {
            return Ok(index);
        }
        let input = if has_sets && !is_column {
            self.define_new_var("key", value.clone())?
        } else {
            self.define_var("key", value.clone())?
        };
        let output = if has_sets { self.vars.copy(&input) } else { input.clone() };
        grouping.keys.push(Key { written: written.clone(), value: value.expr, input, output });
        Ok(grouping.keys.len() - 1)
    }

    /// The key that `expr` repeats. Plain columns are left to [`Self::get_column_value`], and constants stay constants.
    pub(super) fn find_group_key(&mut self, expr: &ast::Expr) -> Result<Option<TypedExpr>> {
        let block = self.current_block()?;
        let Some(grouping) = block.grouping.as_ref().filter(|_| block.sees_groups) else { return Ok(None) };
        if !matches!(
            expr.kind,
            ExprKind::Field(..)
                | ExprKind::Operator(..)
                | ExprKind::Call(_)
                | ExprKind::Cast(..)
                | ExprKind::Subquery(_)
        ) {
            return Ok(None);
        }
        let mut candidates = grouping.keys.iter().filter(|key| expr::as_literal(&key.value).is_none());
        if let Some(key) = candidates.clone().find(|key| key.written == *expr) {
            return Ok(Some(key.output.typed()));
        }
        // The same expression may be spelled differently, as `t.a + 1` and `a + 1` are.
        let may_match =
            |key: &Key| discriminant(&key.written.kind) == discriminant(&expr.kind) || key.written.path().is_some();
        if !candidates.any(|key| expr::as_var(&key.value).is_none() && may_match(key)) || expr.any(&needs_operator) {
            return Ok(None);
        }
        let Ok(value) = self.bind_before_grouping(|binder| binder.bind_expr(expr)) else { return Ok(None) };
        let keys = self.current_block()?.grouping.iter().flat_map(|grouping| &grouping.keys);
        let mut matches = keys.filter(|key| key.value == value.expr && key.input.ty == value.ty);
        Ok(matches.next().map(|key| key.output.typed()))
    }

    /// The key that a whole select item repeats, even a constant, which grouping sets can turn into NULL.
    pub(super) fn find_grouping_set_key(&mut self, item: &ast::Expr) -> Result<Option<TypedExpr>> {
        let keys = self
            .current_block()?
            .grouping
            .iter()
            .filter(|grouping| grouping.sets.is_some())
            .flat_map(|grouping| &grouping.keys);
        Ok(keys.into_iter().find(|key| key.written == *item).map(|key| key.output.typed()))
    }

    /// Returns the current value of a column of the block at `level`: the column itself, or after grouping its group
    /// key.
    pub(super) fn get_column_value(&self, level: usize, column: &NamedColumn) -> Result<TypedExpr> {
        let block = &self.blocks[level];
        let Some(grouping) = block.grouping.as_ref().filter(|_| block.sees_groups) else {
            return Ok(column.var.typed());
        };
        let key = grouping.keys.iter().find(|key| key.input.id == column.var.id);
        let not_grouped = || Error::coded(10025, format!("Expression not in GROUP BY key '{}'", column.name));
        key.map(|key| key.output.typed()).ok_or_else(not_grouped)
    }

    /// Binds against the block's rows before they are grouped.
    fn bind_before_grouping<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let block = self.current_block()?;
        let saved = (
            std::mem::take(&mut block.sees_groups),
            std::mem::take(&mut block.allows_windows),
            std::mem::take(&mut block.outputs),
        );
        let bound = bind(self);
        let block = self.current_block()?;
        (block.sees_groups, block.allows_windows, block.outputs) = saved;
        bound
    }

    pub(super) fn bind_aggregate_call(&mut self, call: &ast::Call) -> Result<TypedExpr> {
        if !self.current_block()?.sees_groups {
            return self.bind_outer_aggregate_call(call);
        }
        let args = self.bind_before_grouping(|binder| binder.bind_aggregate_arguments(call))?;
        let value = functions::aggregate(&call.name.name, args, call.distinct, &self.cx.functions)?;
        let existing =
            self.blocks.last().and_then(|block| block.grouping.as_ref()).map_or(&[][..], |grouping| &grouping.calls);
        let as_call = |node: &Expr| matches!(node, Expr::AggregateFunction(_)).then(|| node.clone());
        let (expr, calls) = self.extract_calls(value.expr, &value.ty, existing, as_call)?;
        self.current_block()?.grouping.get_or_insert_default().calls.extend(calls);
        Ok(TypedExpr { expr, ty: value.ty })
    }

    /// In a subquery of HAVING, an aggregate in WHERE belongs to the enclosing query.
    fn bind_outer_aggregate_call(&mut self, call: &ast::Call) -> Result<TypedExpr> {
        if !matches!(self.blocks.as_slice(), [.., outer, _] if outer.sees_groups) {
            return Err(Error::coded(10128, format!("Not yet supported place for UDAF '{}'", call.name.written)));
        }
        let inner = self.blocks.pop();
        let value = self.bind_aggregate_call(call);
        self.blocks.extend(inner);
        value
    }

    pub(super) fn bind_aggregate_arguments(&mut self, call: &ast::Call) -> Result<Vec<TypedExpr>> {
        match call.args.as_slice() {
            [ast::Expr { kind: ExprKind::Star(_), .. }] if call.name.name == "count" && !call.distinct => {
                Ok(Vec::new())
            }
            args => self.bind_arguments(args),
        }
    }

    pub(super) fn bind_grouping_id(&mut self) -> Result<TypedExpr> {
        let block = self.current_block()?;
        match block.grouping.as_ref().filter(|_| block.sees_groups) {
            Some(Grouping { sets: Some(sets), .. }) => Ok(sets.id.typed()),
            Some(_) => Ok(bigint_literal(0)),
            None => Err(Error::semantic("GROUPING__ID and grouping() need a GROUP BY")),
        }
    }

    /// `grouping(a, b)`: the bits of `grouping__id` that belong to those keys.
    pub(super) fn bind_grouping_call(&mut self, args: &[ast::Expr]) -> Result<TypedExpr> {
        let mut result = bigint_literal(0);
        for arg in args {
            let (id, value) =
                (self.bind_grouping_id()?, self.find_grouping_set_key(arg)?.map_or_else(|| self.bind_expr(arg), Ok)?);
            let mut keys = self.current_block()?.grouping.iter().flat_map(|grouping| grouping.keys.iter().rev());
            let bit = keys.position(|key| key.output.expr() == value.expr || key.value == value.expr);
            let bit = bit.ok_or_else(|| {
                Error::coded(10409, "Expression in GROUPING function not present in GROUP BY").with_offset(arg.offset)
            })?;
            let is_left_out = (id.expr & lit(1i64 << bit.min(62))).not_eq(lit(0i64));
            result.expr = result.expr * lit(2i64) + expr::if_else(is_left_out, lit(1i64), lit(0i64));
        }
        Ok(result)
    }

    pub(super) fn plan_aggregate(&self, input: Plan, grouping: Grouping) -> Result<Plan> {
        let Grouping { keys, mut calls, sets } = grouping;
        let mut outputs: Vec<Var> = keys.iter().map(|key| key.output.clone()).collect();
        let Some(GroupingSets { masks, id }) = sets else {
            return Ok(input.then(Op::Aggregate { keys: outputs, calls }));
        };
        let (input, results) = self.aggregate_before_expanding(input, &keys, &mut calls)?;
        outputs.push(id);
        let variant = |mask: &i64| {
            let value = |(index, key): (usize, &Key)| {
                if mask >> (keys.len() - 1 - index) & 1 == 1 {
                    expr::null_literal_for(&key.input)
                } else {
                    Ok(key.input.expr())
                }
            };
            keys.iter().enumerate().map(value).chain([Ok(lit(*mask))]).collect()
        };
        let variants = masks.iter().map(variant).collect::<Result<Vec<Vec<_>>>>()?;
        let mut plan = input.then(Op::Expand { vars: outputs.clone(), variants });
        let grand_total = ((1u64 << keys.len()) - 1) as i64;
        if masks.contains(&grand_total) {
            plan = self.ensure_grand_total_row(plan, &outputs, &mut calls, grand_total)?;
        }
        Ok(plan.then(Op::Aggregate { keys: outputs, calls }).compute(results))
    }

    /// If every call can merge its own partial results, groups by all keys first, so that the grouping sets expand
    /// groups instead of rows. `calls` become the merge step, and the definitions cast back to their types.
    fn aggregate_before_expanding(
        &self,
        input: Plan,
        keys: &[Key],
        calls: &mut Vec<Definition>,
    ) -> Result<(Plan, Vec<Definition>)> {
        let second_step = |(_, call): &Definition| match call {
            Expr::AggregateFunction(function) if !function.params.distinct => match function.func.name() {
                "count" => Some(sum_udaf()),
                "sum" | "min" | "max" => Some(function.func.clone()),
                _ => None,
            },
            _ => None,
        };
        let Some(functions) = calls.iter().map(second_step).collect::<Option<Vec<_>>>().filter(|_| !keys.is_empty())
        else {
            return Ok((input, Vec::new()));
        };
        let (mut first, mut results) = (Vec::new(), Vec::new());
        for (definition, function) in std::mem::take(calls).into_iter().zip(functions) {
            let of_no_rows =
                constant::evaluate_on_empty_input(&definition, &self.vars.get_input_schema([&definition.1]))?;
            let (var, call) = definition;
            let early = self.vars.copy(&var);
            let again = function.call(vec![early.expr()]);
            let late = self.vars.create_for_call(var.label(), &again, HiveType::Void)?;
            let value = if late.data_type == var.data_type {
                late.expr()
            } else {
                datafusion_expr::try_cast(late.expr(), var.data_type.clone())
            };
            results.push((
                var,
                if of_no_rows.is_null() {
                    value
                } else {
                    expr::if_else(value.clone().is_null(), lit(of_no_rows), value)
                },
            ));
            first.push((early, call));
            calls.push((late, again));
        }
        Ok((
            input.then(Op::Aggregate { keys: keys.iter().map(|key| key.input.clone()).collect(), calls: first }),
            results,
        ))
    }

    /// The grand total has its row even when there is no input. So this adds a row to its group that every call ignores.
    fn ensure_grand_total_row(&self, plan: Plan, keys: &[Var], calls: &mut [Definition], mask: i64) -> Result<Plan> {
        let is_real = self.vars.create("real", HiveType::Boolean);
        let arguments = expr::collect_vars(calls.iter().map(|(_, call)| call));
        let mut vars: Vec<Var> = plan.output_vars().into_iter().filter(|var| arguments.contains(&var.id)).collect();
        vars.push(is_real.clone());
        vars.extend_from_slice(keys);
        for (_, call) in calls {
            if let Expr::AggregateFunction(function) = call {
                function.params.filter = Some(Box::new(is_real.expr()));
            }
        }
        let placeholders: Vec<Var> = vars.iter().map(|var| self.vars.copy(var)).collect();
        let nulls = placeholders[..vars.len() - 1].iter().map(|var| new_null_array(&var.data_type, 1));
        let columns = nulls.chain([Arc::new(Int64Array::from(vec![mask])) as ArrayRef]).collect();
        let row = Plan::leaf(Op::Rows {
            batch: skep_types::create_batch(plan::schema(&placeholders), columns, 1)?,
            vars: placeholders.clone(),
        });
        let inputs = vec![plan.compute(vec![(is_real, lit(true))]), row];
        Ok(Plan { op: Op::Union { sources: vec![vars.clone(), placeholders], vars }, inputs })
    }
}

fn bigint_literal(value: i64) -> TypedExpr {
    TypedExpr { expr: lit(value), ty: HiveType::BigInt }
}

pub(super) fn is_aggregate(expr: &ast::Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call(call) if call.over.is_none() && super::expr::get_function_kind(call) == Some(functions::Kind::Aggregate))
}

fn needs_operator(expr: &ast::Expr) -> bool {
    match &expr.kind {
        ExprKind::Subquery(_) | ExprKind::Exists(_) | ExprKind::InSubquery(..) => true,
        ExprKind::Call(call) => call.over.is_some() || is_aggregate(expr),
        _ => false,
    }
}
