//! Arithmetic on the unscaled 128-bit integers that hold decimals. Rounding is half away from zero, as in Hive.

pub const MAX_PRECISION: u8 = 38;

pub static POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// 10 to a power of at most 38.
#[inline]
pub fn power_of_ten(exponent: u8) -> i128 {
    POWERS_OF_TEN[usize::from(exponent)]
}

/// The value, if it has at most `precision` digits.
#[inline]
pub fn check_precision(value: i128, precision: u8) -> Option<i128> {
    (value.unsigned_abs() < power_of_ten(precision) as u128).then_some(value)
}

/// Quotient and remainder, in 64 bits where the operands allow, which is several times faster.
#[inline]
pub fn div_rem(dividend: u128, divisor: u128) -> (u128, u128) {
    if (dividend | divisor) >> 64 == 0 {
        let (dividend, divisor) = (dividend as u64, divisor as u64);
        ((dividend / divisor).into(), (dividend % divisor).into())
    } else {
        let quotient = dividend / divisor;
        (quotient, dividend - quotient * divisor)
    }
}

/// The rounded quotient. The divisor is not zero.
#[inline]
pub fn divide_rounding(dividend: i128, divisor: i128) -> i128 {
    let (quotient, remainder) = div_rem(dividend.unsigned_abs(), divisor.unsigned_abs());
    let magnitude = (quotient + u128::from(remainder >= divisor.unsigned_abs() - remainder)) as i128;
    if (dividend < 0) != (divisor < 0) { magnitude.wrapping_neg() } else { magnitude }
}

/// Moves a value from one scale to another; `None` if it then has more than `precision` digits.
#[inline]
pub fn rescale(value: i128, from_scale: u8, precision: u8, scale: u8) -> Option<i128> {
    if scale >= from_scale {
        let added = scale - from_scale;
        check_precision(value, precision.saturating_sub(added)).map(|value| value * power_of_ten(added))
    } else {
        check_precision(divide_rounding(value, power_of_ten(from_scale - scale)), precision)
    }
}

/// The value without trailing zeros after the point, and its scale then. Hive holds every decimal so.
pub fn normalize(mut value: i128, mut scale: u8) -> (i128, u8) {
    while scale > 0 {
        let (quotient, 0) = div_rem(value.unsigned_abs(), 10) else { break };
        (value, scale) = (quotient as i128 * value.signum(), scale - 1);
    }
    (value, scale)
}

/// The nearest double.
#[inline]
pub fn to_double(value: i128, scale: u8) -> f64 {
    // Both operands are then exact, so the division rounds once.
    if value.unsigned_abs() < 1 << 53 && scale <= 18 {
        return value as i64 as f64 / power_of_ten(scale) as i64 as f64;
    }
    fast_float2::parse(format!("{value}e-{scale}")).unwrap_or(f64::NAN)
}
