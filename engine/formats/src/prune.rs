//! Decides from statistics and bloom filters whether a part of a file can hold a matching row.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use skep_orc::{ColumnSummary, Value};
use skep_types::{HiveType, Result};

use crate::{CompareOp, Predicate};

/// A longer IN list is not worth probing a bloom filter with.
const MAX_PROBES: usize = 256;

/// What is known about the table's columns in one part of a file.
pub(crate) trait PruningStatistics {
    fn row_count(&self) -> u64;
    fn get_summary(&mut self, column: usize) -> Result<ColumnSummary>;
    fn may_contain(&mut self, _column: usize, _value: &Value) -> Result<bool> {
        Ok(true)
    }
}

/// A [`Predicate`] with its values taken out of their arrays.
pub(crate) enum Pruner {
    And(Vec<Pruner>),
    Or(Vec<Pruner>),
    Compare(usize, CompareOp, Value),
    /// With its values in order.
    In(usize, Vec<Value>),
    IsNull(usize),
    IsNotNull(usize),
}

impl Pruner {
    const ALWAYS: Self = Self::And(Vec::new());

    pub fn new(predicate: Option<&Predicate>) -> Self {
        let all = |parts: &[Predicate]| parts.iter().map(|part| Self::new(Some(part))).collect();
        match predicate {
            None => Self::ALWAYS,
            Some(Predicate::And(parts)) => Self::And(all(parts)),
            Some(Predicate::Or(parts)) => Self::Or(all(parts)),
            Some(
                Predicate::In { column, values } | Predicate::Compare { column, op: CompareOp::Eq, value: values },
            ) => sort_values(values).map_or(Self::ALWAYS, |values| Self::In(*column, values)),
            Some(Predicate::Compare { column, op, value }) => match sort_values(value).and_then(|mut one| one.pop()) {
                Some(value) => Self::Compare(*column, *op, value),
                None => Self::ALWAYS,
            },
            Some(Predicate::IsNull(column)) => Self::IsNull(*column),
            Some(Predicate::IsNotNull(column)) => Self::IsNotNull(*column),
        }
    }

    pub fn may_match(&self, statistics: &mut dyn PruningStatistics) -> Result<bool> {
        let column = match self {
            Self::And(parts) | Self::Or(parts) => {
                let decisive = matches!(self, Self::Or(_));
                for part in parts {
                    if part.may_match(statistics)? == decisive {
                        return Ok(decisive);
                    }
                }
                return Ok(!decisive);
            }
            Self::Compare(column, ..) | Self::In(column, _) | Self::IsNull(column) | Self::IsNotNull(column) => *column,
        };
        let summary = statistics.get_summary(column)?;
        Ok(match (self, &summary.bounds) {
            (Self::IsNull(_), _) => summary.values != Some(statistics.row_count()),
            _ if summary.values == Some(0) => false,
            (Self::Compare(_, op, value), Some((min, max))) => {
                // Bounds do not tell 0.0 from -0.0, and Arrow's comparisons do.
                let is_float = matches!(value, Value::Float(_));
                match op {
                    CompareOp::NotEq => is_float || min != value || max != value,
                    CompareOp::Lt if !is_float => min < value,
                    CompareOp::Gt if !is_float => max > value,
                    CompareOp::Lt | CompareOp::LtEq => min <= value,
                    CompareOp::Gt | CompareOp::GtEq | CompareOp::Eq => max >= value,
                }
            }
            (Self::In(_, values), bounds) => {
                let within = bounds.as_ref().map_or(&values[..], |(min, max)| {
                    let values = &values[values.partition_point(|value| value < min)..];
                    &values[..values.partition_point(|value| value <= max)]
                });
                for value in within {
                    if within.len() > MAX_PROBES || statistics.may_contain(column, value)? {
                        return Ok(true);
                    }
                }
                false
            }
            _ => true,
        })
    }
}

/// Whether statistics of a file's column hold for a table's column.
pub(crate) fn preserves_values(from: &HiveType, to: &HiveType) -> bool {
    from == to
        || (from.is_integer() && to.is_integer() && from < to)
        || matches!((from, to), (HiveType::Varchar(_), HiveType::String))
}

/// The values that are not NULL; `None` if statistics cannot be compared with them.
fn sort_values(array: &ArrayRef) -> Option<Vec<Value>> {
    let rows = (0..array.len()).filter(|row| array.is_valid(*row));
    let mut values = rows.map(|row| get_value(array, row)).collect::<Option<Vec<_>>>()?;
    values.sort_by(|left, right| left.partial_cmp(right).unwrap_or(std::cmp::Ordering::Equal));
    Some(values)
}

pub(crate) fn get_value(array: &ArrayRef, row: usize) -> Option<Value> {
    let float = |value: f64| (!value.is_nan()).then_some(Value::Float(value));
    Some(Value::Integer(match array.data_type() {
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int8 => array.as_primitive::<Int8Type>().value(row).into(),
        DataType::Int16 => array.as_primitive::<Int16Type>().value(row).into(),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Date32 => array.as_primitive::<Date32Type>().value(row).into(),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value(row),
        DataType::Float32 => return float(array.as_primitive::<Float32Type>().value(row).into()),
        DataType::Float64 => return float(array.as_primitive::<Float64Type>().value(row)),
        DataType::Utf8View => return Some(Value::Bytes(array.as_string_view().value(row).into())),
        _ => return None,
    }))
}
