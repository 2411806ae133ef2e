//! Decimal arithmetic, with Hive's result types. A result that does not fit its type is NULL.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{Decimal128Type, i256};
use skep_types::decimal::{MAX_PRECISION, check_precision, divide_rounding, power_of_ten, rescale};
use skep_types::{HiveType, Result, get_precision_and_scale};

use super::arithmetic::Operation;
use crate::TypedExpr;
use crate::batch::Batch;
use crate::call::Call;
use crate::literal::narrowest_decimal;

/// Precision and scale.
type DecimalType = (u8, u8);

/// A result that needs more than 38 digits gives up scale first, but keeps this much.
const MIN_ADJUSTED_SCALE: u8 = 6;

pub fn bind_arithmetic(mut call: Call, operation: Operation) -> Result<TypedExpr> {
    let (a, b) = (get_operand_type(&call.args[0]), get_operand_type(&call.args[1]));
    call.cast(0, &HiveType::Decimal(a.0, a.1))?;
    call.cast(1, &HiveType::Decimal(b.0, b.1))?;
    let (whole, scale) = ((a.0 - a.1, b.0 - b.1), a.1.max(b.1));
    let exact = match operation {
        Operation::Add | Operation::Subtract => (whole.0.max(whole.1) + scale + 1, scale),
        Operation::Multiply => (a.0 + b.0 + 1, a.1 + b.1),
        Operation::Divide => {
            let scale = MIN_ADJUSTED_SCALE.max(a.1 + b.0 + 1);
            (whole.0 + b.1 + scale, scale)
        }
        Operation::Remainder => ((whole.0.min(whole.1) + scale).max(1), scale),
        Operation::Modulus => ((whole.0.max(whole.1) + scale).min(MAX_PRECISION), scale),
    };
    let result = adjust_precision_and_scale(exact);
    let ty = HiveType::Decimal(result.0, result.1);
    match operation {
        Operation::Add => call.bind_kernel(ty, move |batch| add(batch, a.1, b.1, 1, exact, result)),
        Operation::Subtract => call.bind_kernel(ty, move |batch| add(batch, a.1, b.1, -1, exact, result)),
        Operation::Multiply => call.bind_kernel(ty, move |batch| multiply(batch, exact.1, result)),
        Operation::Divide => call.bind_numeric(ty, move |row| divide(row.wide(0), a.1, row.wide(1), b.1, result)),
        Operation::Remainder | Operation::Modulus => call.bind_numeric(ty, move |row| {
            let (dividend, divisor) =
                (widen_to_i256(row.wide(0), scale - a.1), widen_to_i256(row.wide(1), scale - b.1));
            let rest = dividend.checked_rem(divisor)?;
            narrow_to_i128(
                if operation == Operation::Modulus { (rest + divisor) % divisor } else { rest },
                scale,
                result,
            )
        }),
    }
}

fn get_operand_type(operand: &TypedExpr) -> DecimalType {
    let constant = operand.constant().and_then(narrowest_decimal);
    get_precision_and_scale(&constant.as_ref().unwrap_or(operand).ty)
}

fn adjust_precision_and_scale((precision, scale): DecimalType) -> DecimalType {
    if precision <= MAX_PRECISION {
        return (precision, scale);
    }
    (MAX_PRECISION, MAX_PRECISION.saturating_sub(precision - scale).max(scale.min(MIN_ADJUSTED_SCALE)))
}

/// Applies an operation to every row, NULL or not, in a loop without branches. The operation also returns bits that are
/// all zero if its result is right, and the column is `None` unless they are for every row.
#[inline]
fn unchecked(batch: &Batch, operation: impl Fn(i128, i128) -> (i128, i64)) -> Option<Result<ArrayRef>> {
    let values = |index| &batch.input(index).array.as_primitive::<Decimal128Type>().values()[..];
    let mut doubts = 0;
    let mut apply = |a: &i128, b: &i128| {
        let (value, doubt) = operation(*a, *b);
        doubts |= doubt;
        value
    };
    let results: Vec<i128> = match (values(0), values(1)) {
        ([a], right) if batch.input(0).is_constant() => right.iter().map(|b| apply(a, b)).collect(),
        (left, [b]) => left.iter().map(|a| apply(a, b)).collect(),
        (left, right) => left.iter().zip(right).map(|(a, b)| apply(a, b)).collect(),
    };
    (doubts == 0).then(|| batch.build_primitive_array(Buffer::from_vec(results), batch.get_selected_rows()))
}

/// Zero if the value fits in 64 bits.
#[inline]
fn excess(value: i128) -> i64 {
    (value >> 64) as i64 ^ (value as i64 >> 63)
}

/// The product of two values that fit in 64 bits, which has at most 38 digits.
#[inline]
fn small_product(a: i128, b: i128) -> i128 {
    i128::from(a as i64) * i128::from(b as i64)
}

fn add(
    batch: &Batch,
    a_scale: u8,
    b_scale: u8,
    sign: i128,
    exact: DecimalType,
    result: DecimalType,
) -> Result<ArrayRef> {
    let (a_shift, b_shift) = (exact.1 - a_scale, exact.1 - b_scale);
    let (a_factor, b_factor) = (power_of_ten(a_shift), sign * power_of_ten(b_shift));
    let quick = match (a_factor, b_factor) {
        (1, 1) if exact == result => unchecked(batch, |a, b| (a.wrapping_add(b), 0)),
        (1, -1) if exact == result => unchecked(batch, |a, b| (a.wrapping_sub(b), 0)),
        _ if exact.1 == result.1 && a_shift.max(b_shift) <= 18 => {
            unchecked(batch, |a, b| (small_product(a, a_factor) + small_product(b, b_factor), excess(a) | excess(b)))
        }
        _ => None,
    };
    quick.unwrap_or_else(|| {
        batch.map_numbers(|row| {
            narrow_to_i128(
                widen_to_i256(row.wide(0), a_shift) + widen_to_i256(sign * row.wide(1), b_shift),
                exact.1,
                result,
            )
        })
    })
}

fn multiply(batch: &Batch, exact_scale: u8, result: DecimalType) -> Result<ArrayRef> {
    let quick = || unchecked(batch, |a, b| (small_product(a, b), excess(a) | excess(b)));
    (exact_scale == result.1).then(quick).flatten().unwrap_or_else(|| {
        batch.map_numbers(|row| match (row.wide(0), row.wide(1)) {
            (a, b) if excess(a) | excess(b) == 0 && exact_scale - result.1 <= MAX_PRECISION => {
                rescale(small_product(a, b), exact_scale, result.0, result.1)
            }
            (a, b) => narrow_to_i128(i256::from_i128(a).wrapping_mul(i256::from_i128(b)), exact_scale, result),
        })
    })
}

/// The quotient, rounded to the result's scale.
#[inline]
pub fn divide(
    dividend: i128,
    dividend_scale: u8,
    divisor: i128,
    divisor_scale: u8,
    result: DecimalType,
) -> Option<i128> {
    if divisor == 0 {
        return None;
    }
    let up = (result.1 + divisor_scale).saturating_sub(dividend_scale);
    let down = dividend_scale.saturating_sub(result.1 + divisor_scale);
    if down == 0 && up <= MAX_PRECISION && check_precision(dividend, MAX_PRECISION - up).is_some() {
        return check_precision(divide_rounding(dividend * power_of_ten(up), divisor), result.0);
    }
    // A dividend that overflows 256 bits produces a quotient of more than 38 digits.
    let dividend = i256::from_i128(dividend).checked_mul(wide_power_of_ten(up))?;
    check_precision(wide_divide_rounding(dividend, widen_to_i256(divisor, down)).to_i128()?, result.0)
}

fn wide_power_of_ten(exponent: u8) -> i256 {
    let low = exponent.min(MAX_PRECISION);
    widen_to_i256(power_of_ten(low), exponent - low)
}

fn widen_to_i256(value: i128, shift: u8) -> i256 {
    i256::from_i128(value).wrapping_mul(i256::from_i128(power_of_ten(shift)))
}

fn wide_divide_rounding(dividend: i256, divisor: i256) -> i256 {
    let (quotient, rest) = (dividend / divisor, (dividend % divisor).wrapping_abs());
    if rest >= divisor.wrapping_abs() - rest { quotient + dividend.signum() * divisor.signum() } else { quotient }
}

fn narrow_to_i128(value: i256, scale: u8, result: DecimalType) -> Option<i128> {
    let rounded =
        if scale == result.1 { value } else { wide_divide_rounding(value, wide_power_of_ten(scale - result.1)) };
    check_precision(rounded.to_i128()?, result.0)
}
