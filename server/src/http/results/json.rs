//! Encodes rows as JSON. Hive's text for nested values is not valid JSON: it leaves numeric keys and dates unquoted.

use std::borrow::Cow;

use arrow::array::{Array, AsArray, RecordBatch};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use skep_types::text::{self, Writer};
use skep_types::{Column, HiveType, TimeZone};

/// Writes each row as an array, separated by commas.
pub(super) fn write_arrays(batch: &RecordBatch, columns: &[Column], zone: TimeZone, as_text: bool, out: &mut Vec<u8>) {
    let cells = create_cell_writers(batch, columns, zone, as_text);
    write_separated(0..batch.num_rows(), out, |row, out| {
        out.push(b'[');
        write_separated(&cells, out, |cell, out| cell(row, out));
        out.push(b']');
    });
}

/// Writes each row as an object on one line. A duplicate name gets its column number as a suffix.
pub(super) fn write_objects(batch: &RecordBatch, columns: &[Column], zone: TimeZone, as_text: bool, out: &mut Vec<u8>) {
    let names = columns.iter().enumerate().map(|(index, column)| {
        let is_repeated = columns[..index].iter().any(|earlier| earlier.name == column.name);
        if is_repeated { format!("{}#{}", column.name, index + 1) } else { column.name.clone() }
    });
    let write = create_object_writer(names, create_cell_writers(batch, columns, zone, as_text));
    for row in 0..batch.num_rows() {
        write(row, out);
        out.push(b'\n');
    }
}

fn create_cell_writers<'a>(
    batch: &'a RecordBatch,
    columns: &[Column],
    zone: TimeZone,
    as_text: bool,
) -> Vec<Writer<'a>> {
    let cell = |(array, column): (&'a arrow::array::ArrayRef, &Column)| match as_text {
        true => with_nulls(array, with_quotes(text::create_writer(array, &column.ty, zone))),
        false => create_writer(array, &column.ty, zone),
    };
    batch.columns().iter().zip(columns).map(cell).collect()
}

pub(super) fn create_writer<'a>(array: &'a dyn Array, ty: &HiveType, zone: TimeZone) -> Writer<'a> {
    let write: Writer = match ty {
        HiveType::Float | HiveType::Double => {
            let write = text::create_writer(array, ty, zone);
            // JSON has no NaN or Infinity.
            Box::new(move |row, out| {
                let start = out.len();
                write(row, out);
                if !out.last().is_some_and(u8::is_ascii_digit) {
                    quote_from(start, out);
                }
            })
        }
        _ if ty.is_integer() || matches!(ty, HiveType::Boolean | HiveType::Void) => {
            text::create_writer(array, ty, zone)
        }
        HiveType::Binary => {
            let values = array.as_binary_view();
            with_quotes(Box::new(move |row, out| out.extend(BASE64_STANDARD.encode(values.value(row)).bytes())))
        }
        HiveType::Array(element) => {
            create_list_writer(array, *b"[]", create_writer(array.as_list::<i32>().values(), element, zone))
        }
        HiveType::Map(key, value) => {
            let entries = array.as_list::<i32>().values().as_struct();
            let (key, value) =
                (create_writer(entries.column(0), key, zone), create_writer(entries.column(1), value, zone));
            let entry = move |row, out: &mut Vec<u8>| {
                let start = out.len();
                key(row, out);
                if out[start] != b'"' {
                    quote_from(start, out);
                }
                out.push(b':');
                value(row, out);
            };
            create_list_writer(array, *b"{}", Box::new(entry))
        }
        HiveType::Struct(fields) => {
            let values = array
                .as_struct()
                .columns()
                .iter()
                .zip(fields)
                .map(|(array, field)| create_writer(array, &field.ty, zone));
            create_object_writer(fields.iter().map(|field| field.name.clone()), values.collect())
        }
        HiveType::Union(alternatives) => create_writer(array, &HiveType::union_struct(alternatives), zone),
        _ => with_quotes(text::create_writer(array, ty, zone)),
    };
    with_nulls(array, write)
}

fn with_nulls<'a>(array: &dyn Array, write: Writer<'a>) -> Writer<'a> {
    match array.logical_nulls() {
        Some(nulls) => Box::new(move |row, out| if nulls.is_null(row) { out.extend(b"null") } else { write(row, out) }),
        None => write,
    }
}

fn create_list_writer<'a>(array: &'a dyn Array, [open, close]: [u8; 2], element: Writer<'a>) -> Writer<'a> {
    let offsets = array.as_list::<i32>().value_offsets();
    Box::new(move |row, out| {
        out.push(open);
        write_separated(offsets[row] as usize..offsets[row + 1] as usize, out, &element);
        out.push(close);
    })
}

fn create_object_writer<'a>(names: impl Iterator<Item = String>, values: Vec<Writer<'a>>) -> Writer<'a> {
    let keys: Vec<_> = names.map(|name| format!("{}:", serde_json::Value::String(name))).collect();
    Box::new(move |row, out| {
        out.push(b'{');
        write_separated(keys.iter().zip(&values), out, |(key, value), out| {
            out.extend(key.bytes());
            value(row, out);
        });
        out.push(b'}');
    })
}

fn write_separated<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out);
    }
}

/// Most text needs no escape, so it is written in place and rewritten only if it does.
fn with_quotes(write: Writer) -> Writer {
    Box::new(move |row, out| {
        out.push(b'"');
        let start = out.len();
        write(row, out);
        let text = &out[start..];
        let has_special =
            text.iter().fold(false, |found, byte| found | (*byte < b' ') | (*byte == b'"') | (*byte == b'\\'));
        if !has_special && (text.is_ascii() || matches!(String::from_utf8_lossy(text), Cow::Borrowed(_))) {
            return out.push(b'"');
        }
        out.remove(start - 1);
        quote_from(start - 1, out);
    })
}

fn quote_from(start: usize, out: &mut Vec<u8>) {
    let text = out.split_off(start);
    // Writing to a vector cannot fail.
    let _ = serde_json::to_writer(out, &String::from_utf8_lossy(&text));
}
