//! One SELECT, with its ordering and limit clauses.

use datafusion_expr::SortExpr;
use skep_functions::{Kind, TypedExpr};
use skep_hiveql::ast::{self, ExprKind, OrderKey, OrderLimitClauses, Select, SelectItem};
use skep_settings::{keys, strict_mode_error};
use skep_types::{Error, HiveType, Result};

use super::block::Block;
use super::expr::get_function_kind;
use super::grouping::is_aggregate;
use super::relation::Source;
use super::{Binder, Bound, NamedColumn, Scope};
use crate::plan;
use crate::plan::{Op, Plan, Var, expr};

/// The bound keys of ORDER BY, DISTRIBUTE BY and SORT BY.
#[derive(Default)]
struct OrderKeys {
    order_by: Vec<SortExpr>,
    distribute_by: Vec<Var>,
    sort_by: Vec<SortExpr>,
}

/// What replaces the select list's rows, after which only its own columns can be sorted by.
enum Generator {
    None,
    Distinct,
    Operator(Op),
}

impl Binder<'_> {
    pub(super) fn bind_select(&mut self, select: &Select, order_limit: &OrderLimitClauses) -> Result<Bound> {
        // A multi-insert's source was bound before its branches.
        let first_var = if self.blocks.is_empty() { 0 } else { self.vars.next_id() };
        let mut source = match &select.from {
            Some(relation) => self.bind_relation(relation)?,
            None => Source { plan: Plan::one_row()?, scope: Scope::default() },
        };
        if select.grouping != ast::Grouping::Plain {
            source = self.separate_aliased_columns(source);
        }
        let mut block = Block::new(source.scope, first_var);
        block.named_windows.clone_from(&select.windows);
        let ((columns, generator, keys), block) =
            self.bind_in_block(block, |binder| binder.bind_select_clauses(select, order_limit))?;
        let plan = self.build_block_plan(source.plan, block)?;
        let vars = columns.iter().map(|column| column.var.clone());
        match (generator, keys) {
            (Generator::Operator(op), _) => self.bind_order_limit(Bound { plan: plan.then(op), columns }, order_limit),
            (Generator::Distinct, (keys, extra)) => {
                let plan = plan.distinct(vars.chain(extra).collect());
                Ok(Bound { plan: self.apply_order_limit(plan, keys, order_limit)?, columns })
            }
            (Generator::None, (keys, _)) => {
                Ok(Bound { plan: self.apply_order_limit(plan, keys, order_limit)?, columns })
            }
        }
    }

    /// Hive shows a decimal constant in a query's result without the zeros that its type would add, unless a CAST
    /// asks for them.
    pub(crate) fn narrow_constants(&mut self, query: &ast::Query, mut bound: Bound) -> Bound {
        let ast::QueryBody::Select(select) = &query.body else { return bound };
        let mut narrowed = Vec::new();
        for (column, item) in bound.columns.iter_mut().zip(&select.items) {
            if matches!(item.expr.kind, ExprKind::Star(_)) {
                break;
            }
            if matches!(item.expr.kind, ExprKind::Cast(..)) || !matches!(column.var.ty, HiveType::Decimal(..)) {
                continue;
            }
            let mut steps = std::iter::successors(Some(&bound.plan), |plan| match plan.op {
                Op::Compute(_) | Op::Sort(_) | Op::Limit { .. } => plan.inputs.first(),
                _ => None,
            });
            let constant = steps.find_map(|plan| match &plan.op {
                Op::Compute(all) => all.iter().find(|(var, _)| var.id == column.var.id)?.1.as_literal(),
                _ => None,
            });
            if let Some(value) = constant.and_then(skep_functions::narrowest_decimal) {
                column.var = self.vars.create(&column.name, value.ty);
                narrowed.push((column.var.clone(), value.expr));
            }
        }
        Bound { plan: bound.plan.compute(narrowed), ..bound }
    }

    #[expect(clippy::type_complexity)]
    fn bind_select_clauses(
        &mut self,
        select: &Select,
        order_limit: &OrderLimitClauses,
    ) -> Result<(Vec<NamedColumn>, Generator, (OrderKeys, Vec<Var>))> {
        if let Some(condition) = &select.filter {
            self.bind_filter(condition)?;
        }
        let aliases =
            select.items.iter().filter_map(|item| Some((item.aliases.first()?.name.clone(), item.expr.clone())));
        self.current_block()?.aliases = aliases.collect();
        if is_grouped(select, order_limit) {
            let keys = self.resolve_group_positions(select)?;
            self.bind_group_by(&keys, &select.grouping)?;
        }
        if let Some(condition) = &select.having {
            self.bind_filter(condition)?;
        }
        let block = self.current_block()?;
        (block.window_aliases, block.allows_windows) = (std::mem::take(&mut block.aliases), true);

        if let Some((op, columns)) = self.bind_generator(select)? {
            return Ok((columns, Generator::Operator(op), Default::default()));
        }
        let items = self.bind_select_list(&select.items)?;
        let columns: Vec<_> = items.iter().map(|(column, _)| column.clone()).collect();
        let keys = self.bind_order_keys(order_limit, &items, select.distinct)?;
        Ok((columns, if select.distinct { Generator::Distinct } else { Generator::None }, keys))
    }

    /// GROUP BY's expressions, with positions replaced by the select items that they name.
    fn resolve_group_positions(&mut self, select: &Select) -> Result<Vec<ast::Expr>> {
        // With positions off a number is a constant, and any bare column in the select list would be Hive's error 10025.
        // So reading it as a position then changes no answer.
        let is_bare_column =
            |item: &SelectItem| !item.expr.any(&is_aggregate) && item.expr.any(&|expr| expr.path().is_some());
        let names_ungrouped_item = |key: &ast::Expr| {
            let item = as_position(key).and_then(|number| select.items.get(number.checked_sub(1)?));
            item.is_some_and(|item| is_bare_column(item) && !select.group_by.contains(&item.expr))
        };
        let only_numbers = select.group_by.iter().all(|key| as_position(key).is_some());
        let by_position = self.cx.settings().get_flag(&keys::GROUP_BY_POSITION)
            || (only_numbers && select.group_by.iter().any(names_ungrouped_item));
        let key = |key: &ast::Expr| match as_position(key).filter(|_| by_position) {
            Some(number) => get_item_at_position(&select.items, number, key, 10220).map(|item| item.expr.clone()),
            None => Ok(key.clone()),
        };
        select.group_by.iter().map(key).collect()
    }

    /// The table function or script that the select list consists of, if it does.
    fn bind_generator(&mut self, select: &Select) -> Result<Option<(Op, Vec<NamedColumn>)>> {
        if let Some(script) = &select.script {
            let arguments = self.bind_select_list(&select.items)?.into_iter().map(|(column, _)| column.var).collect();
            return self.bind_script(script, arguments).map(Some);
        }
        let table_call = |item: &SelectItem| match &item.expr.kind {
            ExprKind::Call(call) if get_function_kind(call) == Some(Kind::Table) => Some(call.clone()),
            _ => None,
        };
        let Some(call) = select.items.iter().find_map(table_call) else { return Ok(None) };
        if select.items.len() > 1 || select.distinct {
            let message = "Only a single expression in the SELECT clause is supported with UDTF's, and no DISTINCT";
            return Err(Error::coded(10075, message).with_offset(call.name.offset).with_hint("Use LATERAL VIEW."));
        }
        let args = self.bind_arguments(&call.args)?;
        self.bind_table_function(&call, args, &select.items[0].aliases, false).map(Some)
    }

    /// Each result column, with the value that its variable holds.
    fn bind_select_list(&mut self, items: &[SelectItem]) -> Result<Vec<(NamedColumn, TypedExpr)>> {
        let mut columns = Vec::new();
        for item in items {
            if let Some(extra) = item.aliases.get(1) {
                return Err(Error::coded(10082, "AS clause has an invalid number of aliases").with_offset(extra.offset));
            }
            let spread = match (&item.expr.kind, item.expr.path()) {
                (ExprKind::Star(qualifier), _) => Some(self.expand_star(qualifier, item.expr.offset)?),
                (_, Some(path)) if item.aliases.is_empty() => self.expand_column_regex(&path)?,
                _ => None,
            };
            if let Some(spread) = spread {
                for (column, value) in spread {
                    columns.push((NamedColumn { var: self.define_var(&column.name, value.clone())?, ..column }, value));
                }
                continue;
            }
            let value = self.find_grouping_set_key(&item.expr)?.map_or_else(|| self.bind_expr(&item.expr), Ok)?;
            let name = match (item.aliases.first(), &item.expr.kind) {
                (Some(name), _) | (None, ExprKind::Column(name) | ExprKind::Field(_, name)) => name.name.clone(),
                _ => {
                    let name = format!("_c{}", columns.len());
                    let is_taken = columns.iter().any(|(column, _): &(NamedColumn, _)| column.name == name);
                    if is_taken { name + "_1" } else { name }
                }
            };
            columns.push((NamedColumn::new(&name, self.define_var(&name, value.clone())?), value));
        }
        Ok(columns)
    }

    /// With quoted identifiers off, a name in backticks is a regular expression over column names.
    fn expand_column_regex(&mut self, path: &[&ast::Ident]) -> Result<Option<Vec<(NamedColumn, TypedExpr)>>> {
        let Some((pattern, qualifier)) = path.split_last() else { return Ok(None) };
        let is_plain = pattern.name.chars().all(|c| c.is_alphanumeric() || c == '_');
        if !pattern.quoted || is_plain || !self.cx.settings().has_value(&keys::QUOTED_IDENTIFIERS, "none") {
            return Ok(None);
        }
        let anchored_pattern = skep_functions::string_literal(&format!("(?i)^(?:{})$", pattern.written));
        let columns: Vec<_> = self.current_block()?.scope.get_star_columns(qualifier).into_iter().cloned().collect();
        let mut matching = Vec::new();
        for column in columns {
            let test = self
                .call_function("rlike", vec![skep_functions::string_literal(&column.name), anchored_pattern.clone()])?;
            if plan::constant::evaluate_constant(&test.expr)? == true.into() {
                let value = self.get_column_value(self.blocks.len() - 1, &column)?;
                matching.push((column, value));
            }
        }
        let none = || {
            Error::coded(10002, format!("Invalid column reference '`{}`'", pattern.written)).with_offset(pattern.offset)
        };
        if matching.is_empty() { Err(none()) } else { Ok(Some(matching)) }
    }

    /// Applies the ordering, distribution and limit clauses to a result whose own columns are the only ones in scope.
    pub(super) fn bind_order_limit(&mut self, bound: Bound, order_limit: &OrderLimitClauses) -> Result<Bound> {
        if *order_limit == OrderLimitClauses::default() {
            return Ok(bound);
        }
        let items: Vec<_> = bound.columns.iter().map(|column| (column.clone(), column.var.typed())).collect();
        let mut block = Block::new(Scope { columns: bound.columns.clone() }, 0);
        block.allows_windows = true;
        let ((keys, _), block) =
            self.bind_in_block(block, |binder| binder.bind_order_keys(order_limit, &items, false))?;
        let plan = self.build_block_plan(bound.plan, block)?;
        Ok(Bound { plan: self.apply_order_limit(plan, keys, order_limit)?, columns: bound.columns })
    }

    /// Binds the keys, and also returns their variables. Under DISTINCT each must follow from the select list.
    fn bind_order_keys(
        &mut self,
        order_limit: &OrderLimitClauses,
        items: &[(NamedColumn, TypedExpr)],
        distinct: bool,
    ) -> Result<(OrderKeys, Vec<Var>)> {
        let outputs = items.iter().map(|(column, _)| NamedColumn::new(&column.name, column.var.clone()));
        self.current_block()?.outputs = Scope { columns: outputs.collect() };
        let mut vars = Vec::new();
        let mut key = |binder: &mut Self, written: &ast::Expr, by_position: bool| {
            let mut value = match as_position(written).filter(|_| by_position) {
                Some(number) => get_item_at_position(items, number, written, 10221)?.0.var.typed(),
                None => binder.bind_key_expr(written)?,
            };
            value.expr = expr::replace(value.expr, |node| {
                let is_repeatable =
                    |item: &TypedExpr| expr::as_literal(node).is_none() && item.expr == *node && !node.is_volatile();
                items.iter().find(|(_, item)| is_repeatable(item)).map(|(column, _)| column.var.expr())
            });
            if distinct && !expr::uses_only(&value.expr, &plan::ids(items.iter().map(|(column, _)| &column.var))) {
                return Err(Error::coded(
                    10002,
                    "Invalid column reference: with DISTINCT, a key must be in the select list",
                )
                .with_offset(written.offset));
            }
            if distinct && value.expr.is_volatile() {
                return Ok(value);
            }
            let var = binder.define_var("key", value)?;
            vars.push(var.clone());
            Ok(var.typed())
        };
        let by_position = self.cx.settings().get_flag(&keys::ORDER_BY_POSITION);
        let mut order = |binder: &mut Self, keys: &[OrderKey], by_position| -> Result<Vec<SortExpr>> {
            let bind = |written: &OrderKey| {
                let value = key(binder, &written.expr, by_position)?;
                Ok(binder.bind_sort_key(value.expr, written))
            };
            keys.iter().map(bind).collect()
        };
        let order_by = order(self, &order_limit.order_by, by_position)?;
        let sort_by = order(self, &order_limit.sort_by, by_position)?;
        let mut distribute_by = Vec::new();
        for written in &order_limit.distribute_by {
            let value = key(self, written, false)?;
            distribute_by.push(self.define_var("key", value)?);
        }
        vars.extend(distribute_by.iter().filter(|_| !distinct).cloned());
        Ok((OrderKeys { order_by, distribute_by, sort_by }, vars))
    }

    pub(super) fn bind_sort_key(&self, value: datafusion_expr::Expr, key: &OrderKey) -> SortExpr {
        let nulls_first = key.nulls_first.unwrap_or_else(|| self.cx.settings().sorts_nulls_first(key.ascending));
        SortExpr::new(value, key.ascending, nulls_first)
    }

    /// A key resolves against the select list's columns first, and then against the FROM clause's.
    fn bind_key_expr(&mut self, written: &ast::Expr) -> Result<TypedExpr> {
        self.bind_expr(written).or_else(|error| {
            let outputs = std::mem::take(&mut self.current_block()?.outputs);
            let value = self.bind_expr(written);
            self.current_block()?.outputs = outputs;
            value.map_err(|_| error)
        })
    }

    fn apply_order_limit(&self, mut plan: Plan, keys: OrderKeys, order_limit: &OrderLimitClauses) -> Result<Plan> {
        if !keys.order_by.is_empty() {
            if !keys.distribute_by.is_empty() || !keys.sort_by.is_empty() {
                return Err(Error::coded(
                    10111,
                    "Cannot have both ORDER BY and CLUSTER, DISTRIBUTE or SORT BY clauses",
                ));
            }
            if order_limit.limit.is_none() && self.cx.settings().is_strict_check_enabled(&keys::STRICT_ORDER_BY) {
                return Err(strict_mode_error("Order by-s without limit", &keys::STRICT_ORDER_BY)
                    .with_offset(order_limit.order_by[0].expr.offset));
            }
            plan = plan.then(Op::Sort(keys.order_by));
        } else if order_limit.limit.is_some() && !keys.sort_by.is_empty() {
            // Hive sorts once more, in one reducer, before it applies the limit.
            plan = plan.then(Op::Sort(keys.sort_by));
        } else if !keys.distribute_by.is_empty() || !keys.sort_by.is_empty() {
            let file = self.vars.create("file", HiveType::Int);
            plan = plan.then(Op::Distribute { keys: keys.distribute_by, order: keys.sort_by, file });
        }
        Ok(match order_limit.limit {
            Some(count) => plan.then(Op::Limit { offset: order_limit.offset, count }),
            None => plan,
        })
    }
}

fn is_grouped(select: &Select, order_limit: &OrderLimitClauses) -> bool {
    let items = select.items.iter().map(|item| &item.expr);
    let order = order_limit.order_by.iter().chain(&order_limit.sort_by).map(|key| &key.expr);
    let windows = select.windows.iter().flat_map(|(_, window)| window.keys());
    !select.group_by.is_empty()
        || select.grouping != ast::Grouping::Plain
        || items.chain(&select.having).chain(order).chain(windows).any(|expr| expr.any(&is_aggregate))
}

fn as_position(key: &ast::Expr) -> Option<usize> {
    if let ExprKind::Number(text) = &key.kind { text.parse().ok() } else { None }
}

fn get_item_at_position<'a, T>(items: &'a [T], number: usize, key: &ast::Expr, code: i32) -> Result<&'a T> {
    let message = || format!("Invalid position alias {number}: the select list has {} items", items.len());
    number
        .checked_sub(1)
        .and_then(|index| items.get(index))
        .ok_or_else(|| Error::coded(code, message()).with_offset(key.offset))
}
