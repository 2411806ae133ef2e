//! Numbers and booleans, read and written as Java does.

use crate::decimal::{self, MAX_PRECISION};

#[inline]
pub fn parse_boolean(bytes: &[u8]) -> Option<bool> {
    if bytes.eq_ignore_ascii_case(b"true") { Some(true) } else { bytes.eq_ignore_ascii_case(b"false").then_some(false) }
}

/// Whether the number is negative, and what follows its sign.
#[inline]
fn split_sign(bytes: &[u8]) -> (bool, &[u8]) {
    match bytes {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, bytes),
    }
}

/// Reads an integer and drops any fraction. A narrower type is NULL where this does not fit it.
#[inline]
pub fn parse_long(bytes: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(bytes);
    if digits.is_empty() || bytes == b"." {
        return None;
    }
    let mut magnitude = 0u64;
    for (offset, byte) in digits.iter().enumerate() {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            let is_fraction = *byte == b'.' && digits[offset + 1..].iter().all(u8::is_ascii_digit);
            if is_fraction && (digits.len() > 1) {
                break;
            }
            return None;
        }
        if magnitude > i64::MAX as u64 / 10 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

#[inline]
pub fn parse_double(bytes: &[u8]) -> Option<f64> {
    fast_float2::parse(strip_java_float_syntax(bytes)?).ok()
}

#[inline]
pub fn parse_float(bytes: &[u8]) -> Option<f32> {
    fast_float2::parse(strip_java_float_syntax(bytes)?).ok()
}

/// Java allows surrounding space and a type suffix, and just one spelling each of infinity and NaN.
#[inline]
fn strip_java_float_syntax(bytes: &[u8]) -> Option<&[u8]> {
    match super::trim(bytes) {
        all @ [.., b'0'..=b'9' | b'.'] => Some(all),
        all @ [.., b'0'..=b'9' | b'.', b'd' | b'D' | b'f' | b'F'] => Some(&all[..all.len() - 1]),
        // Java has one NaN, whatever its sign.
        all => match split_sign(all).1 {
            nan @ b"NaN" => Some(nan),
            unsigned => (unsigned == b"Infinity").then_some(all),
        },
    }
}

/// Reads a decimal, with or without an exponent, and rounds it to `scale`; `None` if it then exceeds `precision`.
#[inline]
pub fn parse_decimal(bytes: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let (negative, digits) = split_sign(bytes);
    let magnitude = match parse_short_decimal(digits) {
        Some((unscaled, written_scale)) => decimal::rescale(unscaled.into(), written_scale, precision, scale)?,
        None => parse_long_decimal(digits, precision, scale)?,
    };
    Some(if negative { -magnitude } else { magnitude })
}

/// The common case: no exponent, and few enough digits for 64 bits.
#[inline]
fn parse_short_decimal(digits: &[u8]) -> Option<(u64, u8)> {
    if !(1..=19).contains(&digits.len()) || digits == b"." {
        return None;
    }
    let (mut unscaled, mut point) = (0u64, None);
    for (offset, byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => unscaled = unscaled * 10 + u64::from(digit),
            _ if *byte == b'.' && point.is_none() => point = Some(offset),
            _ => return None,
        }
    }
    Some((unscaled, point.map_or(0, |offset| digits.len() - offset - 1) as u8))
}

fn parse_long_decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let (mantissa, exponent) = match memchr::memchr2(b'e', b'E', text) {
        Some(offset) => (&text[..offset], std::str::from_utf8(&text[offset + 1..]).ok()?.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let (integer_part, fraction) = match memchr::memchr(b'.', mantissa) {
        Some(offset) => (&mantissa[..offset], &mantissa[offset + 1..]),
        None => (mantissa, &[][..]),
    };
    let mut digits = integer_part.iter().chain(fraction);
    if integer_part.len() + fraction.len() == 0 || !digits.clone().all(u8::is_ascii_digit) {
        return None;
    }
    let Ok(retained) = usize::try_from(integer_part.len() as i64 + i64::from(exponent) + i64::from(scale)) else {
        return Some(0);
    };
    let mut unscaled = 0i128;
    for digit in digits.by_ref().take(retained) {
        unscaled = decimal::check_precision(unscaled, MAX_PRECISION - 1)? * 10 + i128::from(digit - b'0');
    }
    let zeros = retained.saturating_sub(integer_part.len() + fraction.len()).min(MAX_PRECISION.into());
    let rounded = unscaled + i128::from(digits.next().is_some_and(|digit| *digit >= b'5'));
    decimal::rescale(rounded, 0, precision, zeros as u8)
}

#[inline]
pub fn write_long(value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes exactly `scale` digits after the point.
pub fn write_decimal(value: i128, scale: u8, out: &mut Vec<u8>) {
    if value < 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    let (integer_part, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale.into()));
    out.extend_from_slice(if integer_part.is_empty() { b"0" } else { integer_part });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + usize::from(scale) - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

pub fn write_double(value: f64, out: &mut Vec<u8>) {
    write_floating(value, ryu::Buffer::new().format(value), f64::MANTISSA_DIGITS, out);
}

pub fn write_float(value: f32, out: &mut Vec<u8>) {
    write_floating(value.into(), ryu::Buffer::new().format(value), f32::MANTISSA_DIGITS, out);
}

/// Java's layout: plain from 0.001 up to ten million, and otherwise like `1.0E-5`.
fn write_floating(value: f64, shortest: &str, mantissa_bits: u32, out: &mut Vec<u8>) {
    let size = value.abs();
    if size == 0.0 || (1e-3..1e7).contains(&size) {
        return out.extend_from_slice(shortest.as_bytes());
    }
    if value.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    if value < 0.0 {
        out.push(b'-');
    }
    if value.is_infinite() {
        return out.extend_from_slice(b"Infinity");
    }
    let (digits, exponent) = whole_number_digits(size, mantissa_bits).unwrap_or_else(|| {
        // Java prints at least two digits, which for the very smallest numbers need not be one digit and a zero.
        let two_digits = (!shortest.contains('.')).then(|| format!("{size:.1e}"));
        let shortest = two_digits.as_deref().unwrap_or(shortest);
        let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).fold(0, |n, digit| n * 10 + u64::from(digit - b'0'));
        let fraction_digits = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        (digits, exponent.parse().unwrap_or(0) - fraction_digits as i64)
    });
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(digits);
    let rest = digits[1..].trim_end_matches('0');
    out.extend_from_slice(&[digits.as_bytes()[0], b'.']);
    out.extend_from_slice(if rest.is_empty() { b"0" } else { rest.as_bytes() });
    out.push(b'E');
    write_long(exponent + digits.len() as i64 - 1, out);
}

/// Java 8 prints a whole number below 2^63 with more digits than the shortest that identify it: it drops only those
/// that lie below a quarter of the last bit. Returns the digits and their power of ten.
fn whole_number_digits(size: f64, mantissa_bits: u32) -> Option<(u64, i64)> {
    if size.fract() != 0.0 || size >= i64::MAX as f64 {
        return None;
    }
    let integer_part = size as u64;
    let dropped = (1u64 << integer_part.ilog2().saturating_sub(mantissa_bits + 1)).ilog10();
    let unit = 10u64.pow(dropped);
    Some(((integer_part + unit / 2) / unit, dropped.into()))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn integers_drop_fractions_and_refuse_the_rest() {
        for (text, value) in [("1.9", 1), ("-.5", 0), ("+7", 7), ("3.", 3), ("-9223372036854775808", i64::MIN)] {
            assert_eq!(parse_long(text.as_bytes()), Some(value), "{text}");
        }
        for text in ["", "-", ".", "1e3", " 1", "1.2.3", "9223372036854775808", "99999999999999999999"] {
            assert_eq!(parse_long(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn doubles_have_javas_spellings() {
        assert_eq!(parse_double(b" 1.5d "), Some(1.5));
        assert_eq!(parse_double(b"-Infinity"), Some(f64::NEG_INFINITY));
        assert_eq!([parse_double(b"inf"), parse_double(b"nan"), parse_double(b"1e"), parse_double(b".")], [None; 4]);
        for (value, text) in [(1e7, "1.0E7"), (9999999.0, "9999999.0"), (-1.25e-4, "-1.25E-4"), (1e100, "1.0E100")] {
            assert_eq!(written(|out| write_double(value, out)), text);
        }
        assert_eq!(written(|out| write_double(f64::from_bits(1), out)), "4.9E-324");
        assert_eq!(written(|out| write_float(i32::MAX as f32, out)), "2.14748365E9");
    }

    #[test]
    fn decimals_round_half_up() {
        for (text, value) in [
            ("1.005", Some(101)),
            ("-1.004", Some(-100)),
            ("999.995", None),
            ("1e2", Some(10000)),
            ("5e-3", Some(1)),
            ("1e-99", Some(0)),
            ("0e99", Some(0)),
            ("1e99", None),
            ("00000000000000000000000000000000000000001.5", Some(150)),
            ("1..", None),
            ("e1", None),
        ] {
            assert_eq!(parse_decimal(text.as_bytes(), 5, 2), value, "{text}");
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let double = f64::from_bits(random.random());
            let read = parse_double(written(|out| write_double(double, out)).as_bytes()).unwrap();
            assert!(read == double || double.is_nan());
            let float = f32::from_bits(random.random());
            assert!(parse_float(written(|out| write_float(float, out)).as_bytes()) == Some(float) || float.is_nan());
            let value = random.random::<i128>() % decimal::power_of_ten(random.random_range(1..=38));
            let scale = random.random_range(0..=38);
            assert_eq!(
                parse_decimal(written(|out| write_decimal(value, scale, out)).as_bytes(), 38, scale),
                Some(value)
            );
        }
    }
}
