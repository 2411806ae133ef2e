//! Encodes rows as RFC 4180 CSV. As in Postgres, NULL is an empty field and the empty string is `""`.

use arrow::array::RecordBatch;
use skep_types::{Column, HiveType, TimeZone, text};

use super::json;

pub(super) fn write_header(columns: &[Column], spreadsheet: bool, out: &mut Vec<u8>) {
    for (index, column) in columns.iter().enumerate() {
        let start = out.len();
        out.extend(column.name.bytes());
        quote_if_needed(out, start, spreadsheet);
        out.extend(if index + 1 < columns.len() { &b","[..] } else { b"\r\n" });
    }
}

pub(super) fn write_rows(
    batch: &RecordBatch,
    columns: &[Column],
    zone: TimeZone,
    spreadsheet: bool,
    out: &mut Vec<u8>,
) {
    let cells = batch.columns().iter().zip(columns).map(|(array, Column { ty, .. })| {
        let write =
            if ty.is_nested() { json::create_writer(array, ty, zone) } else { text::create_writer(array, ty, zone) };
        (write, array.logical_nulls(), ty.is_text() || ty.is_nested() || *ty == HiveType::Binary)
    });
    let cells: Vec<_> = cells.collect();
    for row in 0..batch.num_rows() {
        for (index, (write, nulls, is_free_text)) in cells.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let start = out.len();
                write(row, out);
                if *is_free_text {
                    quote_if_needed(out, start, spreadsheet);
                }
            }
        }
        out.extend(b"\r\n");
    }
}

/// Quotes the value at `out[start..]` if necessary.
fn quote_if_needed(out: &mut Vec<u8>, start: usize, spreadsheet: bool) {
    let value = &out[start..];
    let is_formula = spreadsheet && value.trim_ascii_start().first().is_some_and(|first| b"=+-@".contains(first));
    // Spreadsheets in some locales split at semicolons and tabs too.
    let is_special =
        |byte: &u8| matches!(byte, b',' | b'"' | b'\r' | b'\n') || (spreadsheet && matches!(byte, b';' | b'\t'));
    if !is_formula && !value.is_empty() && !value.iter().any(is_special) {
        return;
    }
    let value = out.split_off(start);
    out.extend(if is_formula { &b"\"'"[..] } else { b"\"" });
    for byte in value {
        out.extend((byte == b'"').then_some(b'"'));
        out.push(byte);
    }
    out.push(b'"');
}
