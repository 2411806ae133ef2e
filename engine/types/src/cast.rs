//! Hive's conversions between types. A value that does not convert becomes NULL.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray,
    NullBufferBuilder, PrimitiveArray, StructArray, new_null_array,
};
use arrow::compute::kernels::cast::cast as arrow_cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};

use crate::calendar::{checked_timestamp, days_from_nanos, nanos_from_days, split_nanos};
use crate::decimal::{self, MAX_PRECISION, power_of_ten};
use crate::{Column, Error, HiveType, Result, TimeZone, ViewBuilder, text};

/// Whether [`cast`] accepts the pair.
pub fn can_cast(from: &HiveType, to: &HiveType) -> bool {
    use HiveType::*;
    match (from, to) {
        _ if from == to => true,
        (Void, _) | (_, Void) => true,
        (Array(from), Array(to)) => can_cast(from, to),
        (Map(from_key, from), Map(to_key, to)) => can_cast(from_key, to_key) && can_cast(from, to),
        (Struct(from), Struct(to)) => from.iter().zip(to).all(|(from, to)| can_cast(&from.ty, &to.ty)),
        (Union(from), Union(to)) => from.len() <= to.len() && from.iter().zip(to).all(|(from, to)| can_cast(from, to)),
        _ if from.is_nested() || to.is_nested() => false,
        _ if from.is_text() || to.is_text() => true,
        _ if from.is_datetime() && to.is_datetime() => true,
        _ => {
            (from.is_numeric() || *from == Boolean || from.is_datetime())
                && (to.is_numeric() || matches!(to, Boolean | Timestamp))
        }
    }
}

/// Converts a column. Struct fields are matched by position, and those that `from` lacks are NULL.
pub fn cast(array: &ArrayRef, from: &HiveType, to: &HiveType, zone: TimeZone) -> Result<ArrayRef> {
    use HiveType::*;
    if !can_cast(from, to) {
        return Err(Error::semantic(format!("Cannot convert {from} to {to}")));
    }
    Ok(match (from, to) {
        _ if from == to => array.clone(),
        (Void, _) | (_, Void) => new_null_array(&to.arrow_type(), array.len()),
        (Map(..) | Union(_), _) => cast(array, &from.storage_type(), &to.storage_type(), zone)?,
        (Array(from), Array(to)) => {
            let list = array.as_list::<i32>();
            let field = Arc::new(Field::new_list_field(to.arrow_type(), true));
            let elements = cast(list.values(), from, to, zone)?;
            Arc::new(ListArray::try_new(field, list.offsets().clone(), elements, list.nulls().cloned())?)
        }
        (Struct(from), Struct(to)) => cast_struct(array.as_struct(), from, to, zone)?,
        _ if to.is_text() => limit_length(to_string(array, from, zone), from, to),
        _ if from.is_text() => from_text(array, from, to, zone),
        _ if from.is_datetime() && to.is_datetime() => cast_between_time_types(array, from, to, zone),
        // Hive converts these to a number through their text, which is never numeric.
        (Date | TimestampLocalTz, _) => new_null_array(&to.arrow_type(), array.len()),
        (Boolean | TinyInt | SmallInt | Int | BigInt, _) => from_integer(array, to)?,
        (Float | Double, _) => from_floating(array, from, to)?,
        (Decimal(precision, scale), _) => from_decimal(array.as_primitive(), *precision, *scale, to),
        _ => from_timestamp(array.as_primitive(), to),
    })
}

fn cast_struct(array: &StructArray, from: &[Column], to: &[Column], zone: TimeZone) -> Result<ArrayRef> {
    let columns = to.iter().enumerate().map(|(offset, field)| match from.get(offset) {
        Some(source) => cast(array.column(offset), &source.ty, &field.ty, zone),
        None => Ok(new_null_array(&field.ty.arrow_type(), array.len())),
    });
    let (fields, columns) = (to.iter().map(Column::arrow_field).collect(), columns.collect::<Result<_>>()?);
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, array.nulls().cloned(), array.len())?))
}

/// Unlike a query's result, CAST returns `TRUE` in upper case and a decimal without trailing zeros.
fn to_string(array: &ArrayRef, from: &HiveType, zone: TimeZone) -> ArrayRef {
    let write: text::Writer = match *from {
        _ if from.is_text() => return array.clone(),
        HiveType::Boolean => {
            let values = array.as_boolean();
            Box::new(|row, out| out.extend_from_slice(if values.value(row) { b"TRUE" } else { b"FALSE" }))
        }
        HiveType::Decimal(_, scale) => {
            let values = array.as_primitive::<Decimal128Type>();
            Box::new(move |row, out| {
                let (value, scale) = decimal::normalize(values.value(row), scale);
                text::write_decimal(value, scale, out);
            })
        }
        _ => text::create_writer(array, from, zone),
    };
    let (mut strings, nulls) = (ViewBuilder::text(array.len()), array.nulls());
    for row in 0..array.len() {
        strings.push_with(|out| nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| write(row, out)));
    }
    strings.finish()
}

fn limit_length(array: ArrayRef, from: &HiveType, to: &HiveType) -> ArrayRef {
    let (keep, length): (fn(&str, usize) -> &str, usize) = match (from, to) {
        (HiveType::Char(from), HiveType::Char(to) | HiveType::Varchar(to)) if from <= to => return array,
        (_, HiveType::Varchar(length)) => (text::truncate_chars, (*length).into()),
        (_, HiveType::Char(length)) => (text::stored_char, (*length).into()),
        _ => return array,
    };
    let values = array.as_string_view();
    if values.iter().flatten().all(|value| keep(value, length).len() == value.len()) {
        return array;
    }
    let mut strings = ViewBuilder::text(values.len());
    values.iter().for_each(|value| strings.push_option(value.map(|value| keep(value, length))));
    strings.finish()
}

fn from_text(array: &ArrayRef, from: &HiveType, to: &HiveType, zone: TimeZone) -> ArrayRef {
    fn parse<T: ArrowPrimitiveType>(
        array: &ArrayRef,
        to: &HiveType,
        read: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> ArrayRef {
        let strings = array.as_string_view();
        let mut nulls = NullBufferBuilder::new(strings.len());
        let values = strings.iter().map(|string| {
            let value = string.and_then(|string| read(text::trim(string.as_bytes())));
            nulls.append(value.is_some());
            value.unwrap_or_default()
        });
        let values: Vec<_> = values.collect();
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(to.arrow_type()))
    }
    let timestamp = |bytes: &[u8]| text::parse_zoned(bytes).map(|(nanos, _)| nanos);
    match *to {
        HiveType::Boolean => Arc::new(BooleanArray::from_unary(array.as_string_view(), |value| {
            !["", "0", "no", "off", "false"].iter().any(|word| value.eq_ignore_ascii_case(word))
        })),
        HiveType::TinyInt => parse::<Int8Type>(array, to, |bytes| text::parse_long(bytes)?.try_into().ok()),
        HiveType::SmallInt => parse::<Int16Type>(array, to, |bytes| text::parse_long(bytes)?.try_into().ok()),
        HiveType::Int => parse::<Int32Type>(array, to, |bytes| text::parse_long(bytes)?.try_into().ok()),
        HiveType::BigInt => parse::<Int64Type>(array, to, text::parse_long),
        HiveType::Float => parse::<Float32Type>(array, to, text::parse_float),
        HiveType::Double => parse::<Float64Type>(array, to, text::parse_double),
        HiveType::Decimal(precision, scale) => {
            parse::<Decimal128Type>(array, to, |bytes| text::parse_decimal(bytes, precision, scale))
        }
        HiveType::Date => parse::<Date32Type>(array, to, |bytes| {
            text::parse_date(bytes).or_else(|| days_from_nanos(timestamp(bytes)?).try_into().ok())
        }),
        HiveType::Timestamp => parse::<Decimal128Type>(array, to, |bytes| {
            timestamp(bytes).or_else(|| Some(nanos_from_days(text::parse_date(bytes)?.into())))
        }),
        HiveType::TimestampLocalTz => {
            parse::<Decimal128Type>(array, to, |bytes| text::parse_timestamp_local_tz(bytes, zone))
        }
        HiveType::IntervalYearMonth => parse::<Int32Type>(array, to, text::parse_interval_year_month),
        HiveType::IntervalDayTime => parse::<Decimal128Type>(array, to, text::parse_interval_day_time),
        // The remaining target is BINARY, for which a CHAR keeps its padding.
        _ if matches!(from, HiveType::Char(_)) => {
            let (write, mut padded) = (text::create_writer(array, from, zone), ViewBuilder::binary(array.len()));
            (0..array.len()).for_each(|row| padded.push_with(|out| array.is_valid(row).then(|| write(row, out))));
            padded.finish()
        }
        _ => Arc::new(array.as_string_view().clone().to_binary_view()),
    }
}

fn cast_between_time_types(array: &ArrayRef, from: &HiveType, to: &HiveType, zone: TimeZone) -> ArrayRef {
    let wall_clock: Decimal128Array = match from {
        HiveType::Date => array.as_primitive::<Date32Type>().unary(|days| nanos_from_days(days.into())),
        HiveType::TimestampLocalTz => array.as_primitive::<Decimal128Type>().unary(|nanos| zone.to_local(nanos)),
        _ => array.as_primitive().clone(),
    };
    match to {
        HiveType::Date => {
            Arc::new(wall_clock.unary_opt::<_, Date32Type>(|nanos| days_from_nanos(nanos).try_into().ok()))
        }
        HiveType::TimestampLocalTz => build_primitive_array(wall_clock.unary(|nanos| zone.to_utc(nanos)), to),
        _ => build_primitive_array(wall_clock, to),
    }
}

fn build_primitive_array(array: Decimal128Array, ty: &HiveType) -> ArrayRef {
    Arc::new(array.with_data_type(ty.arrow_type()))
}

/// Narrows as Java does, keeping the low bits.
fn wrap_to_integer(longs: &Int64Array, to: &HiveType) -> ArrayRef {
    match to {
        HiveType::TinyInt => Arc::new(longs.unary::<_, Int8Type>(|value| value as i8)),
        HiveType::SmallInt => Arc::new(longs.unary::<_, Int16Type>(|value| value as i16)),
        HiveType::Int => Arc::new(longs.unary::<_, Int32Type>(|value| value as i32)),
        _ => Arc::new(longs.clone()),
    }
}

/// Narrows to an integer type. A value that does not fit becomes NULL.
fn narrow_to_integer(longs: Int64Array, to: &HiveType) -> ArrayRef {
    match to {
        HiveType::TinyInt => Arc::new(longs.unary_opt::<_, Int8Type>(|value| value.try_into().ok())),
        HiveType::SmallInt => Arc::new(longs.unary_opt::<_, Int16Type>(|value| value.try_into().ok())),
        HiveType::Int => Arc::new(longs.unary_opt::<_, Int32Type>(|value| value.try_into().ok())),
        _ => Arc::new(longs),
    }
}

fn cast_to_floating_point(doubles: Float64Array, to: &HiveType) -> ArrayRef {
    match to {
        HiveType::Float => Arc::new(doubles.unary::<_, Float32Type>(|value| value as f32)),
        _ => Arc::new(doubles),
    }
}

fn from_integer(array: &ArrayRef, to: &HiveType) -> Result<ArrayRef> {
    let longs = arrow_cast(array, &DataType::Int64)?;
    let longs = longs.as_primitive::<Int64Type>();
    Ok(match *to {
        HiveType::Boolean => Arc::new(BooleanArray::from_unary(longs, |value| value != 0)),
        HiveType::Float => Arc::new(longs.unary::<_, Float32Type>(|value| value as f32)),
        HiveType::Double => Arc::new(longs.unary::<_, Float64Type>(|value| value as f64)),
        HiveType::Decimal(precision, scale) => {
            build_primitive_array(longs.unary_opt(|value| decimal::rescale(value.into(), 0, precision, scale)), to)
        }
        // Integers count milliseconds, though every other number counts seconds.
        HiveType::Timestamp => build_primitive_array(longs.unary(|value| i128::from(value) * 1_000_000), to),
        _ => wrap_to_integer(longs, to),
    })
}

fn from_floating(array: &ArrayRef, from: &HiveType, to: &HiveType) -> Result<ArrayRef> {
    let doubles = arrow_cast(array, &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    Ok(match *to {
        HiveType::Boolean => Arc::new(BooleanArray::from_unary(doubles, |value| value != 0.0)),
        HiveType::Float | HiveType::Double => cast_to_floating_point(doubles.clone(), to),
        HiveType::Decimal(precision, scale) if *from == HiveType::Float => {
            let read =
                |value: f64| text::parse_decimal(ryu::Buffer::new().format(value as f32).as_bytes(), precision, scale);
            build_primitive_array(doubles.unary_opt(read), to)
        }
        HiveType::Decimal(precision, scale) => {
            build_primitive_array(doubles.unary_opt(|value| convert_double_to_decimal(value, precision, scale)), to)
        }
        HiveType::Timestamp => {
            let nanos =
                |value| checked_timestamp(convert_double_to_decimal(value, MAX_PRECISION, 21)? / power_of_ten(12));
            build_primitive_array(doubles.unary_opt(nanos), to)
        }
        HiveType::BigInt => Arc::new(doubles.unary::<_, Int64Type>(|value| value as i64)),
        // Java saturates to an int, and wraps from there.
        _ => wrap_to_integer(&doubles.unary(|value| (value as i32).into()), to),
    })
}

fn from_decimal(values: &Decimal128Array, from_precision: u8, from_scale: u8, to: &HiveType) -> ArrayRef {
    match *to {
        HiveType::Boolean => Arc::new(BooleanArray::from_unary(values, |value| value != 0)),
        HiveType::Float | HiveType::Double => {
            cast_to_floating_point(values.unary(|value| decimal::to_double(value, from_scale)), to)
        }
        HiveType::Decimal(precision, scale) if scale == from_scale && precision >= from_precision => {
            build_primitive_array(values.clone(), to)
        }
        HiveType::Decimal(precision, scale) => {
            build_primitive_array(values.unary_opt(|value| decimal::rescale(value, from_scale, precision, scale)), to)
        }
        HiveType::Timestamp => {
            let (up, down) = (power_of_ten(9u8.saturating_sub(from_scale)), power_of_ten(from_scale.saturating_sub(9)));
            build_primitive_array(values.unary_opt(|value| checked_timestamp(value.checked_mul(up)? / down)), to)
        }
        _ => narrow_to_integer(values.unary_opt(|value| (value / power_of_ten(from_scale)).try_into().ok()), to),
    }
}

/// A timestamp's number is its seconds since the epoch.
fn from_timestamp(values: &Decimal128Array, to: &HiveType) -> ArrayRef {
    let seconds = |nanos| {
        let (seconds, fraction) = split_nanos(nanos);
        seconds as f64 + f64::from(fraction) / 1e9
    };
    match *to {
        HiveType::Boolean => Arc::new(BooleanArray::from_unary(values, |nanos| nanos != 0)),
        HiveType::Float | HiveType::Double => cast_to_floating_point(values.unary(seconds), to),
        HiveType::Decimal(precision, scale) => build_primitive_array(
            values.unary_opt(|nanos| convert_double_to_decimal(seconds(nanos), precision, scale)),
            to,
        ),
        _ => narrow_to_integer(values.unary(|nanos| split_nanos(nanos).0), to),
    }
}

/// Hive converts a double through its shortest digits, so 0.1 becomes exactly 0.1.
#[inline]
fn convert_double_to_decimal(value: f64, precision: u8, scale: u8) -> Option<i128> {
    text::parse_decimal(ryu::Buffer::new().format(value).as_bytes(), precision, scale)
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;

    use super::*;

    /// Casts text through each type in turn, and shows the result as a query would.
    fn through(value: &str, types: &[&str]) -> String {
        let (mut array, mut ty): (ArrayRef, _) = (Arc::new(StringViewArray::from(vec![value])), HiveType::String);
        for to in types.iter().map(|to| to.parse::<HiveType>().unwrap()) {
            array = cast(&array, &ty, &to, TimeZone::parse("US/Pacific").unwrap()).unwrap();
            assert_eq!(array.data_type(), &to.arrow_type());
            ty = to;
        }
        let mut out = Vec::new();
        if array.is_null(0) {
            return "NULL".into();
        }
        text::create_writer(&array, &ty, TimeZone::UTC)(0, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn casts_agree_with_hive() {
        for (value, types, expected) in [
            (" 1.9 ", &["int"][..], "1"),
            ("128", &["tinyint"], "NULL"),
            ("300", &["int", "tinyint"], "44"),
            ("300", &["decimal(5,0)", "tinyint"], "NULL"),
            ("1e10", &["double", "int"], "2147483647"),
            ("1e10", &["double", "smallint"], "-1"),
            ("1.1", &["float", "decimal(20,15)"], "1.100000000000000"),
            ("1.50", &["decimal(5,2)", "string"], "1.5"),
            ("Off", &["boolean", "string"], "FALSE"),
            ("añb c", &["char(4)", "varchar(9)"], "añb"),
            ("a", &["char(3)"], "a  "),
            ("1500", &["bigint", "timestamp"], "1970-01-01 00:00:01.5"),
            ("-1.5", &["double", "timestamp", "int"], "-2"),
            ("2020-01-02 03:04:05", &["date", "timestamp"], "2020-01-02 00:00:00"),
            ("2020-01-02 03:04:05", &["timestamplocaltz"], "2020-01-02 11:04:05.0 UTC"),
            ("2020-01-02", &["date", "int"], "NULL"),
        ] {
            assert_eq!(through(value, types), expected, "{value} {types:?}");
        }
    }
}
