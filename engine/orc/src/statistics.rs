//! What statistics say about a column in a row group, a stripe or a file.

use skep_types::{HiveType, decimal, text};

use crate::proto;

/// Longer strings are recorded as bounds of about this length.
const MAX_BOUND_BYTES: usize = 1024;

/// A value in the form that statistics compare. Booleans, dates, timestamps and decimals are their Arrow integers.
#[derive(Debug, Clone, PartialEq, PartialOrd)]
pub enum Value {
    Integer(i128),
    Float(f64),
    Bytes(Vec<u8>),
}

#[derive(Debug, Clone, Default)]
pub struct ColumnSummary {
    /// No value is outside these, and none need reach them.
    pub bounds: Option<(Value, Value)>,
    /// How many rows are not NULL.
    pub values: Option<u64>,
}

/// The bounds that a file states. The caller knows which writers to distrust.
pub(crate) fn decode_bounds(stored: &proto::ColumnStatistics, ty: &HiveType) -> Option<(Value, Value)> {
    let integers = |min: i128, max: i128| Some((Value::Integer(min), Value::Integer(max)));
    match *ty {
        HiveType::Boolean => {
            let trues = *stored.bucket.as_ref()?.counts.first()?;
            integers((trues == stored.values?).into(), (trues > 0).into())
        }
        HiveType::TinyInt | HiveType::SmallInt | HiveType::Int | HiveType::BigInt => {
            stored.integer.as_ref().and_then(|stored| integers(stored.minimum?.into(), stored.maximum?.into()))
        }
        HiveType::Date => stored.date.as_ref().and_then(|date| integers(date.minimum?.into(), date.maximum?.into())),
        HiveType::Float | HiveType::Double => {
            // Only the sum shows whether there is a NaN, which the bounds leave out.
            let stored = stored.double.as_ref().filter(|stored| stored.sum.is_some_and(|sum| !sum.is_nan()))?;
            Some((Value::Float(stored.minimum?), Value::Float(stored.maximum?)))
        }
        HiveType::Decimal(precision, scale) => {
            let parse = |bound: &Option<String>| text::parse_decimal(bound.as_ref()?.as_bytes(), precision, scale);
            stored.decimal.as_ref().and_then(|stored| integers(parse(&stored.minimum)?, parse(&stored.maximum)?))
        }
        HiveType::Timestamp | HiveType::TimestampLocalTz => {
            // Writers round to milliseconds in different ways, and Hive reads the second before 1970 a second late.
            let stored = stored.timestamp.as_ref()?;
            let nanos = |millis: i64, slack: i128| (i128::from(millis) + slack) * 1_000_000;
            integers(nanos(stored.minimum_utc?, -1001), nanos(stored.maximum_utc?, 1001))
        }
        HiveType::String | HiveType::Varchar(_) => {
            let stored = stored.string.as_ref()?;
            let bound = |exact: &Option<Vec<u8>>, cut: &Option<Vec<u8>>| {
                exact.clone().or_else(|| cut.clone()).filter(|bytes| str::from_utf8(bytes).is_ok()).map(Value::Bytes)
            };
            Some((bound(&stored.minimum, &stored.lower_bound)?, bound(&stored.maximum, &stored.upper_bound)?))
        }
        _ => None,
    }
}

/// Statistics being gathered by a writer.
#[derive(Debug, Clone, Default)]
pub(crate) struct StatisticsBuilder {
    pub values: u64,
    pub has_null: bool,
    bounds: Option<(Value, Value)>,
    /// Of integers, decimals, lengths or trues.
    sum: i128,
    overflowed: bool,
    pub float_sum: f64,
}

impl StatisticsBuilder {
    pub fn update_bounds(&mut self, min: Value, max: Value) {
        self.bounds = Some(match self.bounds.take() {
            Some((low, high)) => (if min < low { min } else { low }, if max > high { max } else { high }),
            None => (min, max),
        });
    }

    #[inline]
    pub fn add(&mut self, amount: i128) {
        let (sum, overflowed) = self.sum.overflowing_add(amount);
        (self.sum, self.overflowed) = (sum, self.overflowed | overflowed);
    }

    pub fn merge(&mut self, other: &Self) {
        self.values += other.values;
        self.has_null |= other.has_null;
        self.overflowed |= other.overflowed;
        self.float_sum += other.float_sum;
        self.add(other.sum);
        if let Some((min, max)) = other.bounds.clone() {
            self.update_bounds(min, max);
        }
    }

    /// `None` if the statistics lack something that those of a merged file must have.
    pub fn from_proto(stored: &proto::ColumnStatistics, ty: &HiveType) -> Option<Self> {
        let values = stored.values?;
        // The bounds of a CHAR are compared with their padding, as those of a string.
        let bounds = decode_bounds(stored, if ty.is_text() { &HiveType::String } else { ty }).filter(|_| values > 0);
        if bounds.is_none() && values > 0 && !ty.is_nested() && *ty != HiveType::Binary {
            return None;
        }
        let sum = match *ty {
            HiveType::Boolean => {
                stored.bucket.as_ref().and_then(|bucket| bucket.counts.first()).map(|trues| (*trues).into())
            }
            HiveType::Binary => stored.binary.as_ref().and_then(|binary| binary.sum).map(i128::from),
            HiveType::Decimal(_, scale) => (stored.decimal.as_ref().and_then(|stored| stored.sum.as_ref()))
                .and_then(|sum| text::parse_decimal(sum.as_bytes(), decimal::MAX_PRECISION, scale)),
            _ if ty.is_text() => stored.string.as_ref().and_then(|string| string.sum).map(i128::from),
            _ => stored.integer.as_ref().and_then(|integer| integer.sum).map(i128::from),
        };
        Some(Self {
            values,
            has_null: stored.has_null?,
            bounds,
            sum: sum.unwrap_or(0),
            overflowed: sum.is_none() && values > 0,
            float_sum: stored.double.as_ref().and_then(|double| double.sum).unwrap_or(0.0),
        })
    }

    pub fn to_proto(&self, ty: &HiveType) -> proto::ColumnStatistics {
        let mut stored =
            proto::ColumnStatistics { values: Some(self.values), has_null: Some(self.has_null), ..Default::default() };
        let wide_sum = (!self.overflowed).then_some(self.sum);
        let sum = wide_sum.and_then(|sum| i64::try_from(sum).ok());
        let (min, max) = match self.bounds {
            Some((Value::Integer(min), Value::Integer(max))) => (Some(min), Some(max)),
            _ => (None, None),
        };
        match *ty {
            HiveType::Boolean => stored.bucket = Some(proto::BucketStatistics { counts: vec![self.sum as u64] }),
            HiveType::TinyInt | HiveType::SmallInt | HiveType::Int | HiveType::BigInt => {
                let [minimum, maximum] = [min, max].map(|bound| bound.map(|bound| bound as i64));
                stored.integer = Some(proto::IntegerStatistics { minimum, maximum, sum });
            }
            HiveType::Date => {
                let [minimum, maximum] = [min, max].map(|bound| bound.map(|bound| bound as i32));
                stored.date = Some(proto::DateStatistics { minimum, maximum });
            }
            HiveType::Float | HiveType::Double => {
                let (minimum, maximum) = match self.bounds {
                    Some((Value::Float(min), Value::Float(max))) => (Some(min), Some(max)),
                    _ => (None, None),
                };
                stored.double = Some(proto::DoubleStatistics { minimum, maximum, sum: Some(self.float_sum) });
            }
            HiveType::Decimal(_, scale) => {
                let sum = wide_sum.and_then(|sum| decimal::check_precision(sum, decimal::MAX_PRECISION));
                let [minimum, maximum, sum] = [min, max, sum].map(|value| Some(format_decimal(value?, scale)));
                stored.decimal = Some(proto::DecimalStatistics { minimum, maximum, sum });
            }
            HiveType::Timestamp | HiveType::TimestampLocalTz => {
                let [minimum_utc, maximum_utc] = [min, max].map(|nanos| Some(nanos?.div_euclid(1_000_000) as i64));
                // The nanoseconds within the millisecond are stored plus one.
                let [minimum_nanos, maximum_nanos] =
                    [min, max].map(|nanos| Some(nanos?.rem_euclid(1_000_000) as i32 + 1));
                stored.timestamp =
                    Some(proto::TimestampStatistics { minimum_utc, maximum_utc, minimum_nanos, maximum_nanos });
            }
            HiveType::Binary => stored.binary = Some(proto::BinaryStatistics { sum }),
            HiveType::String | HiveType::Varchar(_) | HiveType::Char(_) => {
                let mut string = proto::StringStatistics { sum, ..Default::default() };
                // Short bounds replace long values, since older readers interpret a missing minimum as all NULL.
                if let Some((Value::Bytes(min), Value::Bytes(max))) = &self.bounds {
                    (string.minimum, string.maximum) =
                        (Some(truncate_lower_bound(min)), Some(truncate_upper_bound(max)));
                }
                stored.string = Some(string);
            }
            _ => {}
        }
        stored
    }
}

/// A decimal as Hive prints it in statistics and hashes it in bloom filters.
pub(crate) fn format_decimal(value: i128, scale: u8) -> String {
    let ((value, scale), mut digits) = (decimal::normalize(value, scale), Vec::new());
    text::write_decimal(value, scale, &mut digits);
    String::from_utf8_lossy(&digits).into_owned()
}

fn truncate_lower_bound(value: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(value);
    text[..text.floor_char_boundary(MAX_BOUND_BYTES)].into()
}

fn truncate_upper_bound(value: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(value);
    let (retained, rest) = text.split_at(text.floor_char_boundary(MAX_BOUND_BYTES));
    match rest.chars().next() {
        Some(next) if next != char::MAX => format!("{retained}{}", char::MAX).into_bytes(),
        _ => value.to_vec(),
    }
}
