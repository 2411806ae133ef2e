//! What footers and indexes say about rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringViewArray};
use skep_orc::{ColumnSummary, Value};
use skep_types::HiveType;

use crate::table::Table;

#[derive(Debug, Clone, Default)]
pub struct FileStatistics {
    pub rows: u64,
    /// One for each table column.
    pub columns: Vec<ColumnStatistics>,
}

/// `min` and `max` each hold one value of the column's type. They are bounds, which no row need reach.
#[derive(Debug, Clone, Default)]
pub struct ColumnStatistics {
    pub min: Option<ArrayRef>,
    pub max: Option<ArrayRef>,
    pub nulls: Option<u64>,
}

impl FileStatistics {
    pub(crate) fn empty(table: &Table) -> Self {
        Self { rows: 0, columns: vec![ColumnStatistics { nulls: Some(0), ..Default::default() }; table.columns.len()] }
    }
}

impl ColumnStatistics {
    pub(crate) fn new(summary: ColumnSummary, ty: &HiveType, rows: u64) -> Self {
        let (min, max) = summary.bounds.map_or((None, None), |(min_value, max_value)| {
            (to_single_value_array(min_value, ty), to_single_value_array(max_value, ty))
        });
        Self { min, max, nulls: summary.values.and_then(|values| rows.checked_sub(values)) }
    }
}

fn to_single_value_array(value: Value, ty: &HiveType) -> Option<ArrayRef> {
    let array: ArrayRef = match (value, ty) {
        (Value::Integer(value), HiveType::Boolean) => Arc::new(BooleanArray::from(vec![value != 0])),
        (Value::Integer(value), HiveType::Decimal(..) | HiveType::Timestamp | HiveType::TimestampLocalTz) => {
            Arc::new(Decimal128Array::from(vec![value]).with_data_type(ty.arrow_type()))
        }
        (Value::Integer(value), _) => Arc::new(Int64Array::from(vec![i64::try_from(value).ok()?])),
        (Value::Float(value), _) => Arc::new(Float64Array::from(vec![value])),
        (Value::Bytes(value), _) => Arc::new(StringViewArray::from(vec![String::from_utf8(value).ok()?])),
    };
    arrow::compute::cast(&array, &ty.arrow_type()).ok().filter(|array| array.null_count() == 0)
}
