//! Concatenating, slicing, padding and measuring strings. Positions count characters, from 1.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use skep_types::{HiveType, Result};

use crate::batch::{Row, append_bytes};
use crate::call::Call;
use crate::function::Function as F;
use crate::literal::int;
use crate::{TypedExpr, cast, string_literal};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "concat(text, ...)",
        "Joins strings, or binary values.",
        "concat('a', 1), 'a' || null => a1, NULL",
        bind_concat,
    )
    .alias("||"),
    F::scalar(
        "concat_ws(string separator, text, ...)",
        "Joins strings and arrays of strings with a separator, skipping NULL arguments.",
        "concat_ws('-', 'a', null, array('b', 'c')) => a-b-c",
        bind_concat_ws,
    ),
    F::scalar(
        "substr(text, int start[, int length])",
        "A part of a string or binary value. A negative start counts from the end.",
        "substr('warehouse', 5), substr('warehouse', -5, 3) => house, hou",
        bind_substring,
    )
    .alias("substring"),
    F::scalar(
        "length(text)",
        "The characters in a string, or the bytes in a binary value.",
        "length('añb') => 3",
        |call| {
            if *call.ty(0) == HiveType::Binary {
                bind_length(call, <[u8]>::len)
            } else {
                bind_length(call, count_characters)
            }
        },
    ),
    F::scalar(
        "character_length(text)",
        "The characters in a string or in UTF-8 bytes.",
        "character_length('añb') => 3",
        |call| bind_length(call, count_characters),
    )
    .alias("char_length"),
    F::scalar("octet_length(text)", "The bytes in a string.", "octet_length('añb') => 4", |call| {
        bind_length(call, <[u8]>::len)
    }),
    F::scalar("upper(text)", "In capitals.", "upper('añb') => AÑB", |call| {
        bind_case_conversion(call, <[u8]>::make_ascii_uppercase, str::to_uppercase)
    })
    .alias("ucase"),
    F::scalar("lower(text)", "In lower case.", "lower('AÑB') => añb", |call| {
        bind_case_conversion(call, <[u8]>::make_ascii_lowercase, str::to_lowercase)
    })
    .alias("lcase"),
    F::scalar("trim(string text)", "Without spaces at either end.", "trim(' a ') => a", |call| {
        call.bind_substring(|row| Some(row.str(0).trim_matches(' ')))
    }),
    F::scalar("ltrim(string text)", "Without leading spaces.", "ltrim(' a') => a", |call| {
        call.bind_substring(|row| Some(row.str(0).trim_start_matches(' ')))
    }),
    F::scalar("rtrim(string text)", "Without trailing spaces.", "rtrim('a ') => a", |call| {
        call.bind_substring(|row| Some(row.str(0).trim_end_matches(' ')))
    }),
    F::scalar(
        "lpad(string text, int length, string pad)",
        "Pads on the left, or cuts, to a length. NULL if the pad is empty.",
        "lpad('7', 3, '0') => 007",
        |call| bind_pad(call, true),
    ),
    F::scalar(
        "rpad(string text, int length, string pad)",
        "Pads on the right, or cuts.",
        "rpad('a', 4, 'xy') => axyx",
        |call| bind_pad(call, false),
    ),
    F::scalar("repeat(string text, int times)", "The text, repeated.", "repeat('ab', 2) => abab", |call| {
        call.bind_bytes(HiveType::String, |row, out| {
            let times = row.int(1).max(0) as usize;
            row.reserve(times * row.str(0).len())?;
            append_bytes(out, row.str(0).repeat(times))
        })
    }),
    F::scalar("space(int count)", "So many spaces.", "length(space(3)) => 3", |mut call| {
        crate::call("repeat", vec![string_literal(" "), call.args.remove(0)], call.cx)
    }),
    F::scalar("reverse(string text)", "The characters, backwards.", "reverse('añb') => bña", |call| {
        call.bind_bytes(HiveType::String, |row, out| {
            row.str(0).chars().rev().try_for_each(|character| append_char(out, character))
        })
    }),
    F::scalar(
        "ascii(string text)",
        "The first byte, as a signed number; 0 if there is none.",
        "ascii('Ab') => 65",
        |call| {
            call.bind_numeric(HiveType::Int, |row| Some(row.bytes(0).first().map_or(0, |byte| i32::from(*byte as i8))))
        },
    ),
    F::scalar(
        "chr(bigint code)",
        "The character of a code, modulo 256; empty for a negative one.",
        "chr(65) => A",
        |call| {
            call.bind_bytes(HiveType::String, |row, out| match row.long(0) {
                code if code < 0 || (code as i16) < 0 => Some(()),
                code => append_char(out, char::from(code as u8)),
            })
        },
    ),
    F::scalar("elt(int n, text, ...)", "The n-th of the other arguments.", "elt(2, 'a', 'b') => b", |mut call| {
        (1..call.args.len()).try_for_each(|index| call.convert(index, &HiveType::String))?;
        call.with_null_rows().bind_substring(|row| {
            let index = usize::try_from(row.if_not_null(0)?.int(0)).ok().filter(|index| *index > 0)?;
            Some(row.if_not_null(index)?.str(index))
        })
    }),
];

#[inline]
pub fn append_char(out: &mut Vec<u8>, character: char) -> Option<()> {
    append_bytes(out, character.encode_utf8(&mut [0; 4]))
}

pub fn count_characters(bytes: &[u8]) -> usize {
    if bytes.is_ascii() { bytes.len() } else { bytes.iter().filter(|byte| **byte & 0xc0 != 0x80).count() }
}

/// Makes a string of an argument unless it is binary.
pub fn convert_to_text_or_binary(call: &mut Call, index: usize) -> Result<()> {
    if *call.ty(index) == HiveType::Binary { Ok(()) } else { call.convert(index, &HiveType::String) }
}

fn bind_concat(mut call: Call) -> Result<TypedExpr> {
    let joined = call.args.iter().map(|arg| arg.ty.clone()).reduce(|a, b| match (a, b) {
        (HiveType::Binary, HiveType::Binary) => HiveType::Binary,
        (HiveType::Char(a), HiveType::Char(b)) if a + b <= 255 => HiveType::Char(a + b),
        (HiveType::Char(_), HiveType::Char(_)) => HiveType::String,
        (HiveType::Char(a) | HiveType::Varchar(a), HiveType::Char(b) | HiveType::Varchar(b)) => {
            a.checked_add(b).map_or(HiveType::String, HiveType::Varchar)
        }
        _ => HiveType::String,
    });
    let ty = joined.filter(|ty| ty.is_text() || *ty == HiveType::Binary).unwrap_or(HiveType::String);
    (0..call.args.len()).try_for_each(|index| convert_to_text_or_binary(&mut call, index))?;
    call.bind_bytes(ty, |row, out| (0..row.width()).try_for_each(|index| append_bytes(out, row.bytes(index))))
}

fn bind_concat_ws(mut call: Call) -> Result<TypedExpr> {
    let is_array: Vec<_> = call.args.iter().map(|arg| matches!(arg.ty, HiveType::Array(_))).collect();
    for (index, is_array) in is_array.iter().enumerate() {
        call.convert(index, &if *is_array { HiveType::array(HiveType::String) } else { HiveType::String })?;
    }
    call.with_null_rows().bind_kernel(HiveType::String, move |batch| {
        let elements: Vec<_> =
            (0..batch.width()).map(|index| is_array[index].then(|| batch.elements(index).as_string_view())).collect();
        batch.map_bytes(|row, out| {
            let separator = row.if_not_null(0)?.bytes(0);
            for (position, index) in (1..row.width()).filter(|index| row.if_not_null(*index).is_some()).enumerate() {
                append_bytes(out, if position > 0 { separator } else { &[] });
                let Some(elements) = elements[index] else {
                    append_bytes(out, row.bytes(index));
                    continue;
                };
                for (position, element) in row.list(index).enumerate() {
                    append_bytes(out, if position > 0 { separator } else { &[] });
                    // Hive skips a NULL argument, but spells out a NULL element.
                    append_bytes(out, if elements.is_null(element) { "null" } else { elements.value(element) });
                }
            }
            Some(())
        })
    })
}

fn bind_substring(mut call: Call) -> Result<TypedExpr> {
    #[inline]
    fn get_substring_range(row: Row, size: usize) -> Range<usize> {
        let (index, length) = (row.int(1), row.int(2).max(0) as usize);
        let start = match index.unsigned_abs() as usize {
            distance if distance > size => size,
            distance if index < 0 => size - distance,
            distance => distance.saturating_sub(1),
        };
        start..size.min(start + length)
    }
    call.set_default_argument(2, int(i32::MAX));
    if *call.ty(0) == HiveType::Binary {
        return call.bind_bytes(HiveType::Binary, |row, out| {
            append_bytes(out, &row.bytes(0)[get_substring_range(row, row.bytes(0).len())])
        });
    }
    call.convert(0, &HiveType::String)?;
    call.bind_substring(|row| {
        let text = row.str(0);
        if text.is_ascii() {
            return text.get(get_substring_range(row, text.len()));
        }
        let characters = get_substring_range(row, text.chars().count());
        let rest = &text[skep_types::text::truncate_chars(text, characters.start).len()..];
        Some(skep_types::text::truncate_chars(rest, characters.len()))
    })
}

fn bind_length(mut call: Call, size: impl Fn(&[u8]) -> usize + Send + Sync + 'static) -> Result<TypedExpr> {
    convert_to_text_or_binary(&mut call, 0)?;
    call.bind_numeric(HiveType::Int, move |row| Some(size(row.bytes(0)) as i32))
}

/// A CHAR or VARCHAR keeps its type, and so is truncated if the other case is longer.
fn bind_case_conversion(mut call: Call, ascii: fn(&mut [u8]), unicode: fn(&str) -> String) -> Result<TypedExpr> {
    let (cx, ty) = (call.cx, Some(call.ty(0).clone()).filter(HiveType::is_text).unwrap_or(HiveType::String));
    call.convert(0, &HiveType::String)?;
    let recased = call.bind_bytes(HiveType::String, move |row, out| match (row.str(0), out.len()) {
        (text, start) if text.is_ascii() => append_bytes(out, text).map(|()| ascii(&mut out[start..])),
        (text, _) => append_bytes(out, unicode(text)),
    });
    cast(recased?, &ty, cx)
}

fn bind_pad(call: Call, on_left: bool) -> Result<TypedExpr> {
    call.bind_bytes(HiveType::String, move |row, out| {
        let (length, pad) = (usize::try_from(row.int(1)).ok()?, Some(row.str(2)).filter(|pad| !pad.is_empty())?);
        row.reserve(length)?;
        let text = skep_types::text::truncate_chars(row.str(0), length);
        append_bytes(out, if on_left { "" } else { text });
        pad.chars()
            .cycle()
            .take(length - count_characters(text.as_bytes()))
            .try_for_each(|character| append_char(out, character));
        append_bytes(out, if on_left { text } else { "" })
    })
}
