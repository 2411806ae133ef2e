//! A scan's filters in the two forms that formats take: a predicate for skipping, and exact tests of rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::ScalarValue;
use datafusion_expr::{BinaryExpr, Expr, Operator};
use skep_formats::{CompareOp, Predicate, RowFilter};
use skep_planner::plan;
use skep_planner::plan::constant::{self, Compiled, Compiler};
use skep_planner::plan::{Var, VarId, expr};
use skep_types::Result;

/// An exact filter on some of a scan's data columns.
pub struct ScanFilter {
    /// An estimate, so that cheap filters can run first.
    pub cost: usize,
    pub columns: Vec<usize>,
    /// The schema of `columns`, which `condition` refers to.
    pub schema: SchemaRef,
    pub condition: Compiled,
}

impl ScanFilter {
    pub fn to_row_filter(&self) -> RowFilter {
        let condition = self.condition.clone();
        let test = Arc::new(move |batch: &RecordBatch| constant::evaluate_condition(&condition, batch));
        RowFilter { columns: self.columns.clone(), test }
    }
}

/// Returns a predicate that `condition` implies, if statistics can evaluate one.
pub fn to_pruning_predicate(condition: &Expr, columns: &[Var]) -> Option<Predicate> {
    let position = |id: VarId| columns.iter().position(|column| column.id == id);
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            let known: Vec<_> =
                [left, right].into_iter().filter_map(|side| to_pruning_predicate(side, columns)).collect();
            (!known.is_empty()).then_some(Predicate::And(known))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(Predicate::Or(vec![to_pruning_predicate(left, columns)?, to_pruning_predicate(right, columns)?]))
        }
        Expr::IsNull(value) => Some(Predicate::IsNull(position(expr::as_var(value)?)?)),
        Expr::IsNotNull(value) => Some(Predicate::IsNotNull(position(expr::as_var(value)?)?)),
        Expr::InList(list) if !list.negated => {
            let values = list.list.iter().map(expr::as_literal).collect::<Option<Vec<_>>>()?;
            let values =
                ScalarValue::iter_to_array(values.into_iter().filter(|value| !value.is_null()).cloned()).ok()?;
            Some(Predicate::In { column: position(expr::as_var(&list.expr)?)?, values })
        }
        _ => {
            let (id, operator, value) = expr::as_comparison(condition).filter(|(.., value)| !value.is_null())?;
            let op = match operator {
                Operator::Eq | Operator::IsNotDistinctFrom => CompareOp::Eq,
                Operator::NotEq => CompareOp::NotEq,
                Operator::Lt => CompareOp::Lt,
                Operator::LtEq => CompareOp::LtEq,
                Operator::Gt => CompareOp::Gt,
                Operator::GtEq => CompareOp::GtEq,
                _ => return None,
            };
            Some(Predicate::Compare { column: position(id)?, op, value: value.to_array().ok()? })
        }
    }
}

/// `low <= column <= high`, for a column of integers or dates.
pub fn create_range_predicate(column: usize, data_type: &DataType, (low, high): (i64, i64)) -> Option<Predicate> {
    let bound = |op, value: i64| {
        let value =
            if *data_type == DataType::Int64 { value.into() } else { ScalarValue::from(i32::try_from(value).ok()?) };
        Some(Predicate::Compare { column, op, value: value.cast_to(data_type).ok()?.to_array().ok()? })
    };
    Some(Predicate::And(vec![bound(CompareOp::GtEq, low)?, bound(CompareOp::LtEq, high)?]))
}

/// Returns one filter for each set of columns that `conditions` use.
pub fn compile_row_filters<'a>(conditions: impl Iterator<Item = &'a Expr>, columns: &[Var]) -> Result<Vec<ScanFilter>> {
    let mut groups: Vec<(Vec<usize>, Vec<Expr>)> = Vec::new();
    for condition in conditions {
        let used = expr::collect_vars([condition]);
        let positions: Vec<_> = (0..columns.len()).filter(|index| used.contains(&columns[*index].id)).collect();
        match groups.iter_mut().find(|(known, _)| *known == positions) {
            Some((_, same)) => same.push(condition.clone()),
            None => groups.push((positions, vec![condition.clone()])),
        }
    }
    let filter = |(positions, conditions): (Vec<usize>, Vec<Expr>)| {
        let (vars, condition) = (positions.iter().map(|index| &columns[*index]), expr::conjunction(conditions));
        let mut cost: usize = vars.clone().map(|var| if var.data_type.is_primitive() { 1 } else { 4 }).sum();
        expr::walk(&condition, |node| {
            cost += if matches!(node, Expr::ScalarFunction(_) | Expr::Like(_)) { 8 } else { 0 }
        });
        let schema = plan::schema(vars);
        let condition = Compiler::new(&schema)?.compile(&condition)?;
        Ok(ScanFilter { cost, columns: positions, schema, condition })
    };
    groups.into_iter().map(filter).collect()
}
