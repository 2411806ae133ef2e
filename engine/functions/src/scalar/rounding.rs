//! Rounding. Hive rounds a DOUBLE as the decimal number that it prints as, so 1.005 rounds up to 1.01.

use skep_types::decimal::{MAX_PRECISION, POWERS_OF_TEN, div_rem, power_of_ten, rescale};
use skep_types::{HiveType, Result};

use crate::call::Call;
use crate::function::Function as F;
use crate::java::digits::{Digits, Rounding};
use crate::literal::int;
use crate::{TypedExpr, cast};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "round(x[, int places])",
        "Rounds halves away from zero. Negative places round to tens, hundreds and so on.",
        "round(2.5), round(1.005D, 2), round(1250, -2) => 3, 1.01, 1300",
        |call| bind_round(call, Rounding::HalfUp),
    ),
    F::scalar(
        "bround(x[, int places])",
        "Rounds halves to the even neighbour.",
        "bround(2.5), bround(3.5) => 2, 4",
        |call| bind_round(call, Rounding::HalfEven),
    ),
    F::scalar("floor(x)", "The greatest whole number not above x.", "floor(-1.5) => -2", |call| {
        bind_floor_or_ceil(call, -1)
    }),
    F::scalar("ceil(x)", "The least whole number not below x.", "ceil(-1.5) => -1", |call| bind_floor_or_ceil(call, 1))
        .alias("ceiling"),
];

pub fn bind_round(mut call: Call, rounding: Rounding) -> Result<TypedExpr> {
    call.set_default_argument(1, int(0));
    call.convert(1, &HiveType::Int)?;
    let (cx, ty) = (call.cx, call.ty(0).clone());
    // Hive's trunc ignores a NULL scale, and takes it from a column for decimals too.
    if rounding == Rounding::Down && call.args[1].constant().is_none() {
        call.args[1] = crate::call("coalesce", vec![call.args[1].clone(), int(0)], cx)?;
    }
    if let HiveType::Decimal(precision, scale) = ty {
        let (precision, new_scale) = if rounding == Rounding::Down {
            (MAX_PRECISION, 18)
        } else {
            let fraction_digits =
                if call.get_constant(1, &HiveType::Int)?.is_null() { 0 } else { call.get_constant_int(1)? };
            let new_scale = fraction_digits.clamp(0, MAX_PRECISION.into()) as u8;
            (
                (precision - scale + u8::from(fraction_digits < scale.into()) + new_scale).clamp(1, MAX_PRECISION),
                new_scale,
            )
        };
        return call.bind_numeric(HiveType::Decimal(precision, new_scale), move |row| {
            let rounded = round_digits(row.wide(0), i64::from(scale) - i64::from(row.int(1)), rounding);
            rescale(rounded, scale, precision, new_scale)
        });
    }
    if ty.is_integer() {
        call.cast(0, &HiveType::BigInt)?;
        let rounded = call.bind_numeric(HiveType::BigInt, move |row| {
            Some(round_digits(row.long(0).into(), -i64::from(row.int(1)), rounding) as i64)
        });
        return cast(rounded?, &ty, cx);
    }
    call.convert(0, &HiveType::Double)?;
    let rounded =
        call.bind_numeric(HiveType::Double, move |row| Some(round_double(row.double(0), row.int(1), rounding)))?;
    if ty == HiveType::Float { cast(rounded, &ty, cx) } else { Ok(rounded) }
}

/// Rounds so that the last `dropped` digits are zeros.
fn round_digits(value: i128, dropped: i64, rounding: Rounding) -> i128 {
    let Some(unit) = POWERS_OF_TEN.get(dropped.max(0) as usize).map(|unit| *unit as u128) else { return 0 };
    let (quotient, rest) = div_rem(value.unsigned_abs(), unit);
    let rounds_up = match rounding {
        Rounding::HalfUp => 2 * rest >= unit,
        Rounding::HalfEven => 2 * rest + quotient % 2 > unit,
        Rounding::Down => false,
    };
    ((quotient + u128::from(rounds_up)) * unit) as i128 * value.signum()
}

pub fn round_double(value: f64, fraction_digits: i32, rounding: Rounding) -> f64 {
    if !value.is_finite() {
        return value;
    }
    if rounding == Rounding::Down {
        return Digits::from_exact(value).round(fraction_digits.into(), rounding).to_double();
    }
    // Unless the scaled value is near a half, its own small error cannot change which way it rounds.
    if let Ok(fraction_digits @ ..=18) = u8::try_from(fraction_digits) {
        let factor = power_of_ten(fraction_digits) as i64 as f64;
        let scaled = value * factor;
        let nearest = (scaled + 0.5f64.copysign(scaled)) as i64 as f64;
        if scaled.abs() < 1e12 && (scaled - nearest).abs() < 0.499 {
            return nearest / factor;
        }
    }
    Digits::from_shortest(value).round(fraction_digits.into(), rounding).to_double()
}

/// Moves a number with a fraction to the next whole one in a direction, -1 or 1.
fn bind_floor_or_ceil(mut call: Call, direction: i128) -> Result<TypedExpr> {
    match *call.ty(0) {
        HiveType::Decimal(precision, scale) => {
            call.bind_numeric(HiveType::Decimal((precision - scale + 1).min(MAX_PRECISION), 0), move |row| {
                let (sign, (quotient, rest)) =
                    (row.wide(0).signum(), div_rem(row.wide(0).unsigned_abs(), power_of_ten(scale) as u128));
                Some(sign * (quotient as i128 + i128::from(rest > 0 && sign == direction)))
            })
        }
        _ => {
            call.convert(0, &HiveType::Double)?;
            let nearest = if direction < 0 { f64::floor } else { f64::ceil };
            call.bind_numeric(HiveType::BigInt, move |row| Some(nearest(row.double(0)) as i64))
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_quick_way_agrees_with_the_digits() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let value = f64::from(random.random::<i32>()) / 10f64.powi(random.random_range(0..9));
            let fraction_digits = random.random_range(0..8);
            let by_digits = Digits::from_shortest(value).round(fraction_digits.into(), Rounding::HalfUp).to_double();
            assert_eq!(
                round_double(value, fraction_digits, Rounding::HalfUp).to_bits(),
                by_digits.to_bits(),
                "{value} {fraction_digits}"
            );
        }
    }
}
