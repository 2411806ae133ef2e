//! The plans that ANALYZE and TRUNCATE COLUMNS run, which no statement's text describes.

use datafusion_expr::Expr;
use skep_functions::{self as functions, TypedExpr};
use skep_metastore::Table;
use skep_metastore::partition_name::DEFAULT_PARTITION;
use skep_types::{HiveType, Result};

use super::{Binder, Bound, NamedColumn};
use crate::context::PlanningContext;
use crate::plan::{Op, Plan, StatementPlan, TableScan, Var};

impl Binder<'_> {
    /// Scans all columns of `table`, in the partitions that have `values`.
    pub(super) fn scan_partitions(&self, table: &Table, values: &[Option<String>]) -> Result<Bound> {
        let scan = TableScan::new(table.clone(), &self.vars)?;
        let mut conditions = Vec::new();
        for (key, value) in scan.partition_keys.iter().zip(values) {
            let literal = match value.as_deref() {
                None => continue,
                Some(DEFAULT_PARTITION) if key.ty != HiveType::String => functions::null(),
                Some(value) => functions::string_literal(value),
            };
            let literal = self.cast_to(literal, &key.ty)?;
            // Pruning in the metastore recognizes only `=`.
            let operator = if literal.constant().is_some_and(|value| value.is_null()) { "<=>" } else { "=" };
            conditions.push(self.call_function(operator, vec![key.typed(), literal])?.expr);
        }
        let columns = scan.columns().map(|var| NamedColumn::new(var.label(), var.clone())).collect();
        Ok(Bound { plan: Plan::leaf(Op::Scan(Box::new(scan))).filter(conditions), columns })
    }

    /// Like [`Self::scan_partitions`], with NULL in place of the columns `null_columns`.
    pub(super) fn scan_with_null_columns(
        &self,
        table: &Table,
        values: &[Option<String>],
        null_columns: &[String],
    ) -> Result<Bound> {
        let Bound { plan, mut columns } = self.scan_partitions(table, values)?;
        let null = self.vars.create("null", HiveType::Void);
        for column in columns.iter_mut().filter(|column| null_columns.contains(&column.name)) {
            column.var = null.clone();
        }
        Ok(Bound { plan: plan.compute(vec![(null, functions::null().expr)]), columns })
    }
}

/// Plans the first `row_count` rows of the data columns of `table`, in the partitions that have `values`.
pub fn bind_sample(
    cx: &PlanningContext,
    table: &Table,
    values: &[Option<String>],
    row_count: u64,
) -> Result<StatementPlan> {
    let binder = Binder::new(cx);
    let Bound { plan, mut columns } = binder.scan_partitions(table, values)?;
    columns.truncate(table.storage.columns.len());
    Ok(binder.finish_query(Bound { plan: plan.then(Op::Limit { offset: 0, count: row_count }), columns }))
}

/// Plans one row of strings for each non-empty partition of `table` that has `values`: its key values, and then the
/// aggregates that `build_aggregates` returns for the table's columns.
pub fn bind_statistics(
    cx: &PlanningContext,
    table: &Table,
    values: &[Option<String>],
    build_aggregates: impl FnOnce(&[Var]) -> Result<Vec<TypedExpr>>,
) -> Result<StatementPlan> {
    let binder = Binder::new(cx);
    let scan = binder.scan_partitions(table, values)?;
    let mut data_columns = scan.vars();
    let keys = data_columns.split_off(table.storage.columns.len());
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    for value in keys.iter().map(Var::typed).chain(build_aggregates(&data_columns)?) {
        let as_call = |node: &Expr| matches!(node, Expr::AggregateFunction(_)).then(|| node.clone());
        let (expr, new_calls) = binder.extract_calls(value.expr, &value.ty, &calls, as_call)?;
        calls.extend(new_calls);
        let text = binder.cast_to(TypedExpr { expr, ty: value.ty }, &HiveType::String)?;
        results.push((binder.vars.create("statistic", text.ty), text.expr));
    }
    let columns = results.iter().map(|(var, _)| NamedColumn::new(var.label(), var.clone())).collect();
    Ok(binder.finish_query(Bound { plan: scan.plan.then(Op::Aggregate { keys, calls }).compute(results), columns }))
}
