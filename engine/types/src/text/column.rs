//! Writes the values of a column as text.

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};

use super::*;
use crate::{HiveType, TimeZone, decimal};

/// Appends the value of one row.
pub type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Writes values that are not NULL: CHAR and DECIMAL padded, BINARY as it is, and nested values as the JSON that
/// HiveServer2 sends. The array has the Arrow type of `ty`.
pub fn create_writer<'a>(array: &'a dyn Array, ty: &HiveType, zone: TimeZone) -> Writer<'a> {
    match ty {
        HiveType::Void => Box::new(|_, out| out.extend_from_slice(b"null")),
        HiveType::Boolean => {
            let values = array.as_boolean();
            Box::new(|row, out| out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }))
        }
        HiveType::TinyInt => create_primitive_writer::<Int8Type>(array, |value, out| write_long(value.into(), out)),
        HiveType::SmallInt => create_primitive_writer::<Int16Type>(array, |value, out| write_long(value.into(), out)),
        HiveType::Int => create_primitive_writer::<Int32Type>(array, |value, out| write_long(value.into(), out)),
        HiveType::BigInt => create_primitive_writer::<Int64Type>(array, write_long),
        HiveType::Float => create_primitive_writer::<Float32Type>(array, write_float),
        HiveType::Double => create_primitive_writer::<Float64Type>(array, write_double),
        &HiveType::Decimal(_, scale) => {
            create_primitive_writer::<Decimal128Type>(array, move |value, out| write_decimal(value, scale, out))
        }
        HiveType::String | HiveType::Varchar(_) => {
            let values = array.as_string_view();
            Box::new(|row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
        &HiveType::Char(length) => {
            let values = array.as_string_view();
            Box::new(move |row, out| {
                let value = values.value(row);
                out.extend_from_slice(value.as_bytes());
                out.resize(out.len() + usize::from(length).saturating_sub(value.chars().count()), b' ');
            })
        }
        HiveType::Binary => {
            let values = array.as_binary_view();
            Box::new(|row, out| out.extend_from_slice(values.value(row)))
        }
        HiveType::Date => create_primitive_writer::<Date32Type>(array, |days, out| write_date(days.into(), out)),
        HiveType::Timestamp => create_primitive_writer::<Decimal128Type>(array, write_timestamp),
        HiveType::TimestampLocalTz => create_primitive_writer::<Decimal128Type>(array, move |nanos, out| {
            write_timestamp_local_tz(nanos, zone, out)
        }),
        HiveType::IntervalYearMonth => create_primitive_writer::<Int32Type>(array, write_interval_year_month),
        HiveType::IntervalDayTime => create_primitive_writer::<Decimal128Type>(array, write_interval_day_time),
        HiveType::Array(element) => {
            write_list(array, *b"[]", create_member_writer(array.as_list::<i32>().values(), element, zone))
        }
        HiveType::Map(key, value) => {
            let entries = array.as_list::<i32>().values().as_struct();
            let (key, value) = (
                create_member_writer(entries.column(0), key, zone),
                create_member_writer(entries.column(1), value, zone),
            );
            let entry = move |row, out: &mut Vec<u8>| {
                key(row, out);
                out.push(b':');
                value(row, out);
            };
            write_list(array, *b"{}", Box::new(entry))
        }
        HiveType::Struct(fields) => {
            let fields: Vec<_> = (fields.iter().zip(array.as_struct().columns()))
                .map(|(field, values)| {
                    (format!("\"{}\":", field.name.to_lowercase()), create_member_writer(values, &field.ty, zone))
                })
                .collect();
            Box::new(move |row, out| {
                out.push(b'{');
                for (offset, (label, value)) in fields.iter().enumerate() {
                    out.extend_from_slice(if offset > 0 { b"," } else { b"" });
                    out.extend_from_slice(label.as_bytes());
                    value(row, out);
                }
                out.push(b'}');
            })
        }
        HiveType::Union(alternatives) => {
            let columns = array.as_struct().columns();
            let tags = columns[0].as_primitive::<Int8Type>();
            let values: Vec<_> =
                alternatives.iter().zip(&columns[1..]).map(|(ty, v)| create_member_writer(v, ty, zone)).collect();
            Box::new(move |row, out| {
                out.push(b'{');
                write_long(tags.value(row).into(), out);
                out.push(b':');
                match values.get(tags.value(row) as usize) {
                    Some(value) => value(row, out),
                    None => out.extend_from_slice(b"null"),
                }
                out.push(b'}');
            })
        }
    }
}

fn create_primitive_writer<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(T::Native, &mut Vec<u8>) + 'a,
) -> Writer<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row, out| write(values[row], out))
}

fn write_list<'a>(array: &'a dyn Array, [open, close]: [u8; 2], element: Writer<'a>) -> Writer<'a> {
    let offsets = array.as_list::<i32>().value_offsets();
    Box::new(move |row, out| {
        out.push(open);
        for offset in offsets[row]..offsets[row + 1] {
            out.extend_from_slice(if offset > offsets[row] { b"," } else { b"" });
            element(offset as usize, out);
        }
        out.push(close);
    })
}

/// Writes a member of a nested value. There, text and times are quoted and decimals are not padded.
fn create_member_writer<'a>(array: &'a dyn Array, ty: &HiveType, zone: TimeZone) -> Writer<'a> {
    let plain = create_writer(array, ty, zone);
    let present: Writer<'a> = match ty {
        &HiveType::Decimal(_, scale) => create_primitive_writer::<Decimal128Type>(array, move |value, out| {
            let (value, scale) = decimal::normalize(value, scale);
            write_decimal(value, scale, out);
        }),
        _ if ty.is_text() || ty.is_datetime() => Box::new(move |row, out| {
            let start = out.len();
            out.push(b'"');
            plain(row, out);
            if out[start + 1..].iter().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
                let raw = out.split_off(start);
                write_json_string(&raw[1..], out);
            } else {
                out.push(b'"');
            }
        }),
        _ => plain,
    };
    Box::new(move |row, out| if array.is_null(row) { out.extend_from_slice(b"null") } else { present(row, out) })
}

/// Writes text quoted and escaped for JSON.
pub fn write_json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0c => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            ..b' ' => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}
