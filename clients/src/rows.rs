//! The rows of a result.

use std::fmt;
use std::io::Write;

use skep_wire::messages as wire;

use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// Hive's name for the type, without lengths or element types.
    pub type_name: &'static str,
}

/// One fetched batch of a result. It is never empty.
#[derive(Debug, Clone)]
pub struct Rows(pub(crate) Vec<ColumnData>);

#[derive(Debug, Clone)]
pub(crate) struct ColumnData {
    values: Values,
    /// One bit for each row, set for NULL. Trailing zero bytes may be omitted.
    null_bitmap: Vec<u8>,
}

#[derive(Debug, Clone)]
enum Values {
    Boolean(Vec<bool>),
    Integer(Vec<i64>),
    Double(Vec<f64>),
    Text(Vec<Vec<u8>>),
    Binary(Vec<Vec<u8>>),
}

impl TryFrom<wire::Column> for ColumnData {
    type Error = Error;

    fn try_from(column: wire::Column) -> Result<Self> {
        fn convert<T: Into<U>, U>(values: Vec<T>) -> Vec<U> {
            values.into_iter().map(Into::into).collect()
        }
        let (values, null_bitmap) = match column {
            wire::Column { bools: Some(column), .. } => (Values::Boolean(column.values), column.nulls),
            wire::Column { bytes: Some(column), .. } => (Values::Integer(convert(column.values)), column.nulls),
            wire::Column { shorts: Some(column), .. } => (Values::Integer(convert(column.values)), column.nulls),
            wire::Column { ints: Some(column), .. } => (Values::Integer(convert(column.values)), column.nulls),
            wire::Column { longs: Some(column), .. } => (Values::Integer(column.values), column.nulls),
            wire::Column { doubles: Some(column), .. } => (Values::Double(convert(column.values)), column.nulls),
            wire::Column { strings: Some(column), .. } => (Values::Text(column.values), column.nulls),
            wire::Column { binaries: Some(column), .. } => (Values::Binary(column.values), column.nulls),
            _ => return Err(Error::new("The server returned a column of an unknown type")),
        };
        Ok(Self { values, null_bitmap })
    }
}

impl ColumnData {
    fn len(&self) -> usize {
        match &self.values {
            Values::Boolean(values) => values.len(),
            Values::Integer(values) => values.len(),
            Values::Double(values) => values.len(),
            Values::Text(values) | Values::Binary(values) => values.len(),
        }
    }

    #[inline]
    fn is_null(&self, row: usize) -> bool {
        self.null_bitmap.get(row / 8).is_some_and(|byte| byte >> (row % 8) & 1 == 1)
    }
}

/// Decimals, dates, timestamps and nested values arrive as text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    /// UTF-8, unless the table's files hold something else.
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

impl Rows {
    pub fn len(&self) -> usize {
        self.0.first().map_or(0, ColumnData::len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the value at the zero-based `row` and `column`, or NULL if either is out of range.
    #[inline]
    pub fn get(&self, row: usize, column: usize) -> Value<'_> {
        let value = self.0.get(column).filter(|column| !column.is_null(row)).and_then(|column| match &column.values {
            Values::Boolean(values) => values.get(row).copied().map(Value::Boolean),
            Values::Integer(values) => values.get(row).copied().map(Value::Integer),
            Values::Double(values) => values.get(row).copied().map(Value::Double),
            Values::Text(values) => values.get(row).map(|value| Value::Text(value)),
            Values::Binary(values) => values.get(row).map(|value| Value::Binary(value)),
        });
        value.unwrap_or(Value::Null)
    }
}

impl Value<'_> {
    /// Appends the value as Beeline prints it.
    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"NULL"),
            Self::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Self::Integer(value) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
            Self::Double(value) => write_java_double(value, out),
            Self::Text(bytes) | Self::Binary(bytes) => out.extend_from_slice(bytes),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        f.pad(&String::from_utf8_lossy(&bytes))
    }
}

fn write_java_double(value: f64, out: &mut Vec<u8>) {
    let _ = if value.is_infinite() {
        write!(out, "{}Infinity", if value < 0.0 { "-" } else { "" })
    } else if value == 0.0 || value.is_nan() || (1e-3..1e7).contains(&value.abs()) {
        write!(out, "{value:?}")
    } else {
        let text = format!("{value:E}");
        write!(out, "{}", if text.contains('.') { text } else { text.replace('E', ".0E") })
    };
}

#[cfg(test)]
mod tests {
    use super::Value::Double;

    #[test]
    fn doubles_are_written_as_java_does() {
        let values = [1.0, -0.0, 0.001, 9.5e-4, 9_999_999.5, 1e7, f64::NEG_INFINITY, f64::NAN];
        let expected = ["1.0", "-0.0", "0.001", "9.5E-4", "9999999.5", "1.0E7", "-Infinity", "NaN"];
        assert_eq!(values.map(|value| Double(value).to_string()), expected);
    }
}
