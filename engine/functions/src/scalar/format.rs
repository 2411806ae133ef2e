//! Formatting numbers and other values as text.

use arrow::array::AsArray;
use arrow::datatypes::{Float32Type, Int8Type, Int16Type};
use skep_types::{Error, HiveType, Result, get_precision_and_scale, text};

use crate::TypedExpr;
use crate::batch::{Batch, Compiled, Row, append_bytes};
use crate::call::Call;
use crate::function::Function as F;
use crate::java::digits::Digits;
use crate::java::number_pattern::NumberPattern;
use crate::java::printf::{self, Segment, Value};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "format_number(x, places_or_pattern)",
        "A number with commas and so many places, or in a pattern of Java's `DecimalFormat`.",
        "format_number(12345.678, 2), format_number(0.256, '0.0%') => 12,345.68, 25.6%",
        bind_format_number,
    ),
    F::scalar(
        "printf(string format[, value, ...])",
        "Formats as Java's `String.format` does.",
        "printf('%s: %05.1f', 'a', 2.25) => a: 002.3",
        bind_printf,
    ),
];

fn bind_format_number(mut call: Call) -> Result<TypedExpr> {
    /// Java shows no more fraction digits than this.
    const MAX_FRACTION_DIGITS: i32 = 340;
    let is_exact = call.ty(0).is_integer() || matches!(call.ty(0), HiveType::Decimal(..));
    let (precision, scale) = get_precision_and_scale(call.ty(0));
    call.convert(0, &if is_exact { HiveType::Decimal(precision, scale) } else { HiveType::Double })?;
    let pattern = match call.ty(1).is_text() {
        true => Some(Compiled::new(&call, 1, NumberPattern::parse)?),
        false => call.convert(1, &HiveType::Int).map(|()| None)?,
    };
    call.bind_kernel(HiveType::String, move |batch| {
        let mut pattern = pattern.clone();
        batch.map_bytes(|row, out| {
            let pattern = match &mut pattern {
                Some(pattern) => &*pattern.get(row)?,
                None if row.int(1) < 0 => {
                    return row.fail(Error::execution("Argument 2 of function FORMAT_NUMBER must be >= 0"));
                }
                None => &NumberPattern::with_fraction_digits(row.int(1).min(MAX_FRACTION_DIGITS).into()),
            };
            if is_exact {
                pattern.write(Digits::from_decimal(row.wide(0), scale), out);
            } else {
                pattern.write_double(row.double(0), out);
            }
            Some(())
        })
    })
}

fn bind_printf(mut call: Call) -> Result<TypedExpr> {
    for index in 1..call.args.len() {
        if matches!(call.ty(index), HiveType::Decimal(..)) {
            call.cast(index, &HiveType::Double)?;
        }
    }
    let types: Vec<_> = call.args.iter().map(|arg| arg.ty.clone()).collect();
    let (format, zone) = (Compiled::new(&call, 0, printf::parse)?, call.cx.zone);
    call.with_null_rows().bind_kernel(HiveType::String, move |batch| {
        let writers: Vec<_> = types
            .iter()
            .enumerate()
            .map(|(index, ty)| text::create_writer(batch.input(index).array, ty, zone))
            .collect();
        let mut format = format.clone();
        batch.map_bytes(|row, out| {
            format.get(row.if_not_null(0)?)?.iter().try_for_each(|segment| match segment {
                Segment::Text(text) => append_bytes(out, text),
                Segment::Value(conversion) => {
                    let index = conversion.argument + 1;
                    let shown = || {
                        let mut shown = Vec::new();
                        writers[index](row.argument_index(index), &mut shown);
                        String::from_utf8_lossy(&shown).into_owned()
                    };
                    let written = types
                        .get(index)
                        .and_then(|ty| conversion.write(get_printf_value(batch, row, index, ty), shown, out));
                    written.or_else(|| {
                        row.fail(Error::execution(format!(
                            "Value {index} of printf is missing, or does not suit '{}'",
                            row.str(0)
                        )))
                    })
                }
            })
        })
    })
}

fn get_printf_value(batch: &Batch, row: Row, index: usize, ty: &HiveType) -> Value {
    let (array, position) = (batch.input(index).array, row.argument_index(index));
    match ty {
        _ if row.if_not_null(index).is_none() => Value::Null,
        HiveType::Boolean => Value::Boolean(array.as_boolean().value(position)),
        HiveType::TinyInt => Value::Integer(array.as_primitive::<Int8Type>().value(position).into(), 8),
        HiveType::SmallInt => Value::Integer(array.as_primitive::<Int16Type>().value(position).into(), 16),
        HiveType::Int => Value::Integer(row.int(index).into(), 32),
        HiveType::BigInt => Value::Integer(row.long(index), 64),
        HiveType::Float => Value::Floating(array.as_primitive::<Float32Type>().value(position).into()),
        HiveType::Double => Value::Floating(row.double(index)),
        _ => Value::Other,
    }
}
