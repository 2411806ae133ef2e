//! The formats of `java.util.Formatter`, except its dates.

use skep_types::{Error, Result};

use super::digits::{Digits, Rounding};

/// The most characters that a width or a precision may ask for.
const MAX_WIDTH: usize = 10_000;

#[derive(Clone)]
pub enum Segment {
    Text(String),
    Value(Conversion),
}

#[derive(Clone)]
pub struct Conversion {
    /// Counting from 0.
    pub argument: usize,
    flags: String,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

#[derive(Clone, Copy)]
pub enum Value {
    Null,
    Boolean(bool),
    /// The value, and the bits of its type.
    Integer(i64, u32),
    Floating(f64),
    Other,
}

pub fn parse(format: &str) -> Result<Vec<Segment>> {
    let invalid = || Error::semantic(format!("Invalid format '{format}'"));
    let (mut segments, mut rest, mut next_argument, mut last_argument) = (Vec::new(), format, 0, 0);
    while let Some((text, tail)) = rest.split_once('%') {
        segments.push(Segment::Text(text.into()));
        let end = tail.find(|c: char| c.is_ascii_alphabetic() || c == '%').ok_or_else(invalid)?;
        let (options, letter) = (&tail[..end], char::from(tail.as_bytes()[end]));
        rest = &tail[end + 1..];
        let (index, options) =
            options.split_once('$').map_or((None, options), |(index, options)| (Some(index), options));
        let sizes = options.trim_start_matches(['-', '#', '+', ' ', '0', ',', '(', '<']);
        let flags = options[..options.len() - sizes.len()].to_string();
        let number = |text: &str| text.parse().ok().filter(|size| *size <= MAX_WIDTH).ok_or_else(invalid);
        let (width, precision) =
            sizes.split_once('.').map_or((sizes, None), |(width, precision)| (width, Some(precision)));
        let (width, precision) =
            (if width.is_empty() { 0 } else { number(width)? }, precision.map(number).transpose()?);
        match letter {
            '%' | 'n' => segments.push(Segment::Text(if letter == 'n' { "\n" } else { "%" }.into())),
            't' | 'T' => return Err(Error::unsupported("A date conversion in printf").with_hint("Use date_format.")),
            _ if "bBhHsScCdoxXeEfgGaA".contains(letter) => {
                if let Some(index) = index {
                    last_argument = number(index)?.checked_sub(1).ok_or_else(invalid)?;
                } else if !flags.contains('<') {
                    (last_argument, next_argument) = (next_argument, next_argument + 1);
                }
                segments.push(Segment::Value(Conversion { argument: last_argument, flags, width, precision, letter }));
            }
            _ => return Err(invalid()),
        }
    }
    segments.push(Segment::Text(rest.into()));
    Ok(segments)
}

impl Conversion {
    /// Writes a value, whose own text `shown` returns. `None` if the conversion does not suit its type.
    pub fn write(&self, value: Value, shown: impl FnOnce() -> String, out: &mut Vec<u8>) -> Option<()> {
        let alternate = |prefix| if self.flags.contains('#') { prefix } else { "" };
        let clipped = |text: String| text.chars().take(self.precision.unwrap_or(usize::MAX)).collect();
        let text = match (self.letter.to_ascii_lowercase(), value) {
            ('b', _) => clipped((!matches!(value, Value::Null | Value::Boolean(false))).to_string()),
            (_, Value::Null) => clipped("null".into()),
            ('s', _) => clipped(shown()),
            ('h', Value::Integer(number, 64)) => format!("{:x}", (number ^ (number >> 32)) as i32),
            ('h', Value::Integer(number, _)) => format!("{:x}", number as i32),
            ('h', Value::Other) => {
                format!(
                    "{:x}",
                    shown().encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
                )
            }
            ('c', Value::Integer(code, _)) => char::from_u32(code.try_into().ok()?)?.into(),
            ('d', Value::Integer(number, _)) => {
                self.add_sign(number < 0, &self.format_fixed_point(Digits::from_decimal(number.into(), 0), 0))
            }
            ('x', Value::Integer(number, bits)) => {
                self.pad_with_zeros(alternate("0x"), &format!("{:x}", to_unsigned(number, bits)), "")
            }
            ('o', Value::Integer(number, bits)) => {
                self.pad_with_zeros(alternate("0"), &format!("{:o}", to_unsigned(number, bits)), "")
            }
            ('e' | 'f' | 'g' | 'a', Value::Floating(number)) if !number.is_finite() => shown(),
            (letter @ ('e' | 'f' | 'g' | 'a'), Value::Floating(number)) => {
                self.add_sign(number.is_sign_negative(), &self.format_floating_point(letter, number.abs()))
            }
            _ => return None,
        };
        let (text, width) = (if self.letter.is_ascii_uppercase() { text.to_uppercase() } else { text }, self.width);
        let padded = if self.flags.contains('-') { format!("{text:<width$}") } else { format!("{text:>width$}") };
        out.extend_from_slice(padded.as_bytes());
        Some(())
    }

    fn format_floating_point(&self, letter: char, size: f64) -> String {
        let (number, precision) = (Digits::from_shortest(size), self.precision.unwrap_or(6) as i64);
        let significant = |count: i64| number.clone().round(count - number.point, Rounding::HalfUp);
        let scientific = |mut number: Digits, fraction_digits| {
            let exponent = if number.is_zero() { 0 } else { number.point - 1 };
            number.point = 1;
            format!("{}e{exponent:+03}", self.format_fixed_point(number, fraction_digits))
        };
        match letter {
            'f' => self.format_fixed_point(number.round(precision, Rounding::HalfUp), precision),
            'e' => scientific(significant(precision + 1), precision),
            'g' => match (significant(precision.max(1)), precision.max(1)) {
                (zero, count) if zero.is_zero() => self.format_fixed_point(zero, count - 1),
                (rounded, count) if (-3..=count).contains(&rounded.point) => {
                    self.format_fixed_point(rounded.clone(), count - rounded.point)
                }
                (rounded, count) => scientific(rounded, count - 1),
            },
            _ => {
                let (exponent, fraction) =
                    ((size.to_bits() >> 52) as i64, format!("{:013x}", size.to_bits() & ((1 << 52) - 1)));
                let power = if size == 0.0 { 0 } else { exponent.max(1) - 1023 };
                format!("0x{}.{:0<1}p{power}", exponent.min(1), fraction.trim_end_matches('0'))
            }
        }
    }

    fn format_fixed_point(&self, number: Digits, fraction_digits: i64) -> String {
        let mut out = Vec::new();
        number.write_integer_part(1, if self.flags.contains(',') { 3 } else { 0 }, &mut out);
        number.write_fraction(fraction_digits, &mut out);
        String::from_utf8_lossy(&out).into_owned()
    }

    fn add_sign(&self, negative: bool, digits: &str) -> String {
        match negative {
            true if self.flags.contains('(') => self.pad_with_zeros("(", digits, ")"),
            true => self.pad_with_zeros("-", digits, ""),
            false => self.pad_with_zeros(
                ["+", " "].into_iter().find(|sign| self.flags.contains(sign)).unwrap_or(""),
                digits,
                "",
            ),
        }
    }

    fn pad_with_zeros(&self, prefix: &str, digits: &str, suffix: &str) -> String {
        let width = if self.flags.contains('0') { self.width.saturating_sub(prefix.len() + suffix.len()) } else { 0 };
        format!("{prefix}{digits:0>width$}{suffix}")
    }
}

fn to_unsigned(number: i64, bits: u32) -> u64 {
    number as u64 & u64::MAX >> (64 - bits)
}
