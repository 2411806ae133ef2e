//! Estimates an operator's row count from file sizes, footers, samples and the form of predicates.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion_expr::{BinaryExpr, Expr, Operator};
use skep_types::Result;

use crate::context::PlanningContext;
use crate::plan::{Op, Plan, TableScan, Var, VarId, expr};

/// The fraction of rows that pass a condition about which nothing is known.
const DEFAULT_SELECTIVITY: f64 = 0.3;
/// The same for an equality or a LIKE on a column without statistics.
const EQUALITY_SELECTIVITY: f64 = 0.1;

/// A table of up to this many rows is its own sample. Such tables are often sorted, which would skew any other.
const MAX_FULLY_SAMPLED_ROWS: u64 = 100_000;

/// What is known of a column before any filter.
#[derive(Debug, Clone, Copy)]
pub struct ColumnEstimate {
    /// At most this many values.
    pub distinct_count: f64,
    /// The rows of the table or aggregate that it comes from.
    pub source_rows: f64,
    range: Option<(f64, f64)>,
}

pub struct Estimator<'a> {
    /// Present when the statement is large enough, and has enough join orders, to justify sampling.
    sampling: Option<&'a PlanningContext>,
    column_estimates: HashMap<VarId, ColumnEstimate>,
    pub spool_rows: HashMap<usize, (f64, Vec<Var>)>,
}

impl<'a> Estimator<'a> {
    pub fn new(sampling: Option<&'a PlanningContext>) -> Self {
        Self { sampling, column_estimates: HashMap::new(), spool_rows: HashMap::new() }
    }

    /// Returns the estimate for the one column that `value` depends on.
    pub fn get_column_estimate(&self, value: &Expr) -> Option<ColumnEstimate> {
        let vars = expr::collect_vars([value]);
        let estimate = *self.column_estimates.get(vars.first().filter(|_| vars.len() == 1)?)?;
        Some(if expr::as_var(value).is_some() { estimate } else { ColumnEstimate { range: None, ..estimate } })
    }

    /// The rows of an operator other than a join, given those of its inputs.
    pub fn estimate_rows(&mut self, plan: &Plan, inputs: &[f64]) -> Result<f64> {
        let input = inputs.first().copied().unwrap_or(1.0);
        let rows = match &plan.op {
            Op::Scan(scan) => self.estimate_scan_rows(scan)?,
            Op::Rows { batch, .. } => batch.num_rows() as f64,
            Op::Spooled { spool, vars } => {
                let (rows, spool_var_ids) = self.spool_rows.get(spool).cloned().unwrap_or_default();
                vars.iter()
                    .zip(&spool_var_ids)
                    .for_each(|(var, spool_var_ids)| self.inherit_estimate(var, &spool_var_ids.expr()));
                rows
            }
            Op::Filter(conditions) => input * self.estimate_selectivity(conditions),
            Op::Compute(definitions) => {
                definitions.iter().for_each(|(var, value)| self.inherit_estimate(var, value));
                input
            }
            Op::Aggregate { keys, .. } => {
                let values =
                    |key: &Var| self.column_estimates.get(&key.id).map_or(input, |estimate| estimate.distinct_count);
                // A bound close to the input's row count is uninformative, and grouping by a unique key is rare.
                keys.iter().map(values).product::<f64>().min(input * DEFAULT_SELECTIVITY)
            }
            Op::Expand { variants, .. } => input * variants.len() as f64,
            Op::Unnest { .. } => input * 4.0,
            Op::Union { vars, sources } => {
                let largest = (0..inputs.len()).max_by(|a, b| inputs[*a].total_cmp(&inputs[*b])).unwrap_or(0);
                vars.iter().zip(&sources[largest]).for_each(|(var, source)| self.inherit_estimate(var, &source.expr()));
                inputs.iter().sum()
            }
            Op::Limit { count, .. } => input.min(*count as f64),
            Op::Window(_) | Op::Sort(_) | Op::Distribute { .. } | Op::Script { .. } | Op::Join(_) | Op::Write(_) => {
                input
            }
        };
        let rows = rows.max(1.0);
        for var in plan.op.defined_vars() {
            self.column_estimates.entry(var.id).or_insert(ColumnEstimate {
                distinct_count: rows,
                source_rows: rows,
                range: None,
            });
        }
        Ok(rows)
    }

    fn inherit_estimate(&mut self, var: &Var, value: &Expr) {
        self.column_estimates.extend(self.get_column_estimate(value).map(|estimate| (var.id, estimate)));
    }

    fn estimate_scan_rows(&mut self, scan: &TableScan) -> Result<f64> {
        let statistics = scan.estimate_statistics()?;
        let rows = statistics.rows as f64;
        for (index, var) in scan.data_columns.iter().enumerate() {
            let bounds = statistics.bounds.get(index).map_or(&[][..], Vec::as_slice);
            let numbers =
                bounds.iter().map(|bound| to_f64(bound.as_ref())).collect::<Option<Vec<_>>>().unwrap_or_default();
            let range = numbers.iter().copied().reduce(f64::min).zip(numbers.iter().copied().reduce(f64::max));
            let is_discrete = var.data_type.is_integer() || var.data_type == DataType::Date32;
            let distinct = range.filter(|_| is_discrete).map_or(rows, |(low, high)| rows.min(high - low + 1.0));
            self.column_estimates.insert(var.id, ColumnEstimate { distinct_count: distinct, source_rows: rows, range });
        }
        for var in &scan.partition_keys {
            self.column_estimates.insert(
                var.id,
                ColumnEstimate {
                    distinct_count: rows.min(statistics.partitions as f64),
                    source_rows: rows,
                    range: None,
                },
            );
        }
        let mut conditions: Vec<_> = scan.row_filters().cloned().collect();
        let Some(cx) = self.sampling else { return Ok(rows * self.estimate_selectivity(&conditions)) };
        let is_full_scan = statistics.rows <= MAX_FULLY_SAMPLED_ROWS;
        let sampled_conditions: Vec<_> =
            conditions.extract_if(.., |condition| is_full_scan || self.as_bound(condition).is_none()).collect();
        // A predicate that fails on the sample may be guarded by another when the query runs.
        let sampled = if sampled_conditions.is_empty() {
            1.0
        } else {
            let selectivity = scan.sample_selectivity(cx, sampled_conditions.clone(), is_full_scan);
            selectivity.unwrap_or_else(|_| self.estimate_selectivity(&sampled_conditions))
        };
        Ok(rows * sampled * self.estimate_selectivity(&conditions))
    }

    /// The fraction of rows that pass all of `conditions`. Bounds on one column narrow one range; the rest are
    /// independent.
    pub fn estimate_selectivity(&self, conditions: &[Expr]) -> f64 {
        let mut ranges: BTreeMap<VarId, [(f64, f64); 2]> = BTreeMap::new();
        let mut selectivity = 1.0;
        for condition in conditions {
            let Some((id, range, low, high)) = self.as_bound(condition) else {
                selectivity *= self.estimate_condition_selectivity(condition);
                continue;
            };
            let [_, retained] = ranges.entry(id).or_insert([range; 2]);
            *retained = (retained.0.max(low), retained.1.min(high));
        }
        let compute_selectivity =
            |[range, retained]: &[(f64, f64); 2]| ((retained.1 - retained.0) / (range.1 - range.0)).clamp(1e-4, 1.0);
        selectivity * ranges.values().map(compute_selectivity).product::<f64>()
    }

    /// A column, its whole range, and the part of it that `condition` keeps.
    fn as_bound(&self, condition: &Expr) -> Option<(VarId, (f64, f64), f64, f64)> {
        let (id, operator, value) = expr::as_comparison(condition)?;
        let range = self.column_estimates.get(&id)?.range.filter(|(low, high)| low < high)?;
        let value = to_f64(value.to_array().ok()?.as_ref())?;
        match operator {
            Operator::Lt | Operator::LtEq => Some((id, range, f64::MIN, value)),
            Operator::Gt | Operator::GtEq => Some((id, range, value, f64::MAX)),
            _ => None,
        }
    }

    fn estimate_condition_selectivity(&self, condition: &Expr) -> f64 {
        let one_value = |value: &Expr| match self.get_column_estimate(value) {
            Some(estimate) if estimate.range.is_some() => 1.0 / estimate.distinct_count.clamp(1.0, 10_000.0),
            Some(estimate) => EQUALITY_SELECTIVITY.min(3.0 / estimate.distinct_count.max(1.0).sqrt()).max(0.04),
            None => EQUALITY_SELECTIVITY,
        };
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => self.estimate_selectivity(&expr::split_operands(condition.clone(), Operator::And)),
                Operator::Or => {
                    (self.estimate_condition_selectivity(left) + self.estimate_condition_selectivity(right)).min(1.0)
                }
                Operator::Eq | Operator::IsNotDistinctFrom => {
                    one_value(if left.any_column_refs() { left } else { right })
                }
                Operator::NotEq => 1.0 - EQUALITY_SELECTIVITY,
                _ => DEFAULT_SELECTIVITY,
            },
            Expr::InList(list) if !list.negated => (one_value(&list.expr) * list.list.len() as f64).min(0.8),
            Expr::Like(like) if !like.negated => EQUALITY_SELECTIVITY / 2.0,
            Expr::Not(inner) => (1.0 - self.estimate_condition_selectivity(inner)).max(EQUALITY_SELECTIVITY),
            Expr::IsNull(_) => EQUALITY_SELECTIVITY,
            Expr::IsNotNull(_) | Expr::InList(_) | Expr::Like(_) => 1.0 - EQUALITY_SELECTIVITY,
            _ => DEFAULT_SELECTIVITY,
        }
    }
}

/// Maps the first value of an array to a number that preserves its type's order.
fn to_f64(array: &dyn Array) -> Option<f64> {
    let days;
    let array = match array.data_type() {
        DataType::Date32 => {
            days = arrow::compute::cast(array, &DataType::Int32).ok()?;
            days.as_ref()
        }
        other if other.is_numeric() => array,
        _ => return None,
    };
    let numbers = arrow::compute::cast(array, &DataType::Float64).ok()?;
    numbers.as_primitive::<Float64Type>().iter().next().flatten().filter(|number| number.is_finite())
}
