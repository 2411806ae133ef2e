//! Hiding the characters of a string, the digits of an integer or the fields of a date. Other types become NULL.

use std::ops::Range;

use skep_types::calendar::{CivilDate, days_from_civil};
use skep_types::{HiveType, Result};

use super::digest::bind_digest;
use super::string::append_char;
use crate::call::Call;
use crate::function::Function as F;
use crate::{TypedExpr, cast, null};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "mask(value[, upper, lower, digit, other, number, day, month, year])",
        "Replaces capitals by X, small letters by x and digits by n; an integer's digits by 1; a date's day, month (from 0) and year by 1, 0 and 1. The constants choose other replacements, and -1 leaves a kind alone.",
        "mask('Card-42'), mask(1234) => Xxxx-nn, 1111",
        |call| bind_mask(call, 1, |size, _| 0..size),
    ),
    F::scalar(
        "mask_first_n(value[, n, upper, lower, digit, other, number, day, month, year])",
        "Masks the first n characters or digits, 4 unless given.",
        "mask_first_n('1234-5678') => nnnn-5678",
        |call| bind_mask(call, 2, |_, n| 0..n),
    ),
    F::scalar(
        "mask_last_n(value[, n, upper, lower, digit, other, number, day, month, year])",
        "Masks the last n.",
        "mask_last_n('1234-5678') => 1234-nnnn",
        |call| bind_mask(call, 2, |size, n| size.saturating_sub(n)..size),
    ),
    F::scalar(
        "mask_show_first_n(value[, n, upper, lower, digit, other, number, day, month, year])",
        "Masks all but the first n.",
        "mask_show_first_n('1234-5678', 2) => 12nn-nnnn",
        |call| bind_mask(call, 2, |size, n| n..size),
    ),
    F::scalar(
        "mask_show_last_n(value[, n, upper, lower, digit, other, number, day, month, year])",
        "Masks all but the last n.",
        "mask_show_last_n('1234-5678', 2) => nnnn-nn78",
        |call| bind_mask(call, 2, |size, n| 0..size.saturating_sub(n)),
    ),
    F::scalar(
        "mask_hash(value)",
        "The SHA-256 digest of a string.",
        "substr(mask_hash('ABC'), 1, 16) => b5d4045c3f466fa9",
        |mut call| match call.ty(0).clone() {
            ty if ty.is_text() => {
                let (cx, ty) = (call.cx, prepare_arguments(&mut call)?);
                cast(bind_digest::<sha2::Sha256>(call)?, &ty, cx)
            }
            ty => cast(null(), &ty, call.cx),
        },
    ),
];

/// The option that leaves a kind of character or field as it is.
const UNMASKED: i32 = -1;

/// Returns the type of the result, in which Hive makes a CHAR or VARCHAR as long as it can be.
fn prepare_arguments(call: &mut Call) -> Result<HiveType> {
    Ok(match call.ty(0).clone() {
        HiveType::Char(_) => {
            // Unlike other functions, these see the padding. Going through BINARY keeps it.
            call.cast(0, &HiveType::Binary)?;
            call.cast(0, &HiveType::String)?;
            HiveType::Char(255)
        }
        HiveType::Varchar(_) => HiveType::Varchar(u16::MAX),
        other => other,
    })
}

/// A constant option: a number, or else a string that `read` makes one of. NULL leaves the default.
fn get_option(call: &mut Call, index: usize, default: i32, read: fn(&str) -> Option<i32>) -> Result<i32> {
    let Some(is_text) = call.args.get(index).map(|arg| arg.ty.is_text()) else { return Ok(default) };
    let value = call.get_constant(index, &HiveType::String)?;
    let number = value.try_as_str().flatten().and_then(|text| if is_text { read(text) } else { text.parse().ok() });
    Ok(number.unwrap_or(default))
}

/// `hidden` returns the indexes to mask, from a value's size and n. The replacements start at argument `first`.
fn bind_mask(mut call: Call, first: usize, hidden: fn(usize, usize) -> Range<usize>) -> Result<TypedExpr> {
    let mut character = |index, default: i32| {
        let code = get_option(&mut call, first + index, default, |text| text.chars().next().map(|first| first as i32))?;
        Ok::<_, skep_types::Error>(char::from_u32(code as u32))
    };
    let (upper, lower) = (character(0, 'X' as i32)?, character(1, 'x' as i32)?);
    let (digit, other) = (character(2, 'n' as i32)?, character(3, UNMASKED)?);
    let mut number = |index, default, allowed: Range<i32>| {
        get_option(&mut call, index, default, |text| text.parse().ok())
            .map(|value| if allowed.contains(&value) { value } else { default })
    };
    let n = if first == 2 { number(1, 4, i32::MIN..i32::MAX)?.max(0) as usize } else { 0 };
    let numeral = number(first + 4, 1, 0..10)?;
    let day = Some(number(first + 5, 1, UNMASKED..32)?).filter(|day| *day != UNMASKED).map(|day| day.max(1));
    let month = Some(number(first + 6, 0, UNMASKED..12)?).filter(|month| *month != UNMASKED).map(|month| month + 1);
    let year = Some(number(first + 7, 0, UNMASKED..10_000)?).filter(|year| *year != UNMASKED).map(|year| year.max(1));

    let (cx, ty) = (call.cx, prepare_arguments(&mut call)?);
    let mut call = call.with_null_rows();
    let masked = match ty {
        _ if ty.is_text() => call.bind_bytes(HiveType::String, move |row, out| {
            let text = row.if_not_null(0)?.str(0);
            let hidden = hidden(text.chars().count(), n);
            text.chars().enumerate().try_for_each(|(index, original)| {
                let replacement = match original {
                    _ if !hidden.contains(&index) => None,
                    _ if original.is_uppercase() => upper,
                    _ if original.is_lowercase() => lower,
                    _ if original.is_numeric() => digit,
                    _ => other,
                };
                append_char(out, replacement.unwrap_or(original))
            })
        }),
        _ if ty.is_integer() => {
            call.cast(0, &HiveType::BigInt)?;
            call.bind_numeric(HiveType::BigInt, move |row| {
                let value = row.if_not_null(0)?.long(0);
                let digits = value.unsigned_abs().to_string();
                let hidden = hidden(digits.len(), n);
                let shown = digits
                    .bytes()
                    .enumerate()
                    .map(|(index, digit)| if hidden.contains(&index) { numeral } else { (digit - b'0').into() });
                Some(
                    shown
                        .fold(0i64, |all, digit| all.wrapping_mul(10).wrapping_add(digit.into()))
                        .wrapping_mul(value.signum()),
                )
            })
        }
        HiveType::Date => call.bind_numeric(HiveType::Date, move |row| {
            let date = CivilDate::from_days(row.if_not_null(0)?.int(0).into());
            let field = |masked: Option<i32>, original: i64| masked.map_or(original, i64::from);
            i32::try_from(days_from_civil(
                field(year, date.year),
                field(month, date.month.into()),
                field(day, date.day.into()),
            ))
            .ok()
        }),
        _ => Ok(null()),
    };
    cast(masked?, &ty, cx)
}
