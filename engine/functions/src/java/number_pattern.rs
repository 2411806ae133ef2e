//! The patterns of `java.text.DecimalFormat`, such as `#,##0.00`.

use skep_types::{Error, Result};

use super::digits::{Digits, Rounding};

#[derive(Clone, Default)]
pub struct NumberPattern {
    /// The prefix and suffix of a positive number, then of a negative one.
    affixes: [[String; 2]; 2],
    min_integer_digits: i64,
    group: i64,
    min_fraction_digits: i64,
    max_fraction_digits: i64,
    /// The power of ten by which a percent or per mille sign scales the number.
    shift: i64,
}

impl NumberPattern {
    /// `#,##0.000`, with so many places.
    pub fn with_fraction_digits(fraction_digits: i64) -> Self {
        let affixes = [Default::default(), ["-".into(), String::new()]];
        Self {
            affixes,
            min_integer_digits: 1,
            group: 3,
            min_fraction_digits: fraction_digits,
            max_fraction_digits: fraction_digits,
            shift: 0,
        }
    }

    pub fn parse(pattern: &str) -> Result<Self> {
        let mut parsed = Self::default();
        let (mut number, mut side, mut past_number, mut quoted) = (String::new(), 0, false, false);
        let mut rest = pattern.chars().peekable();
        while let Some(next) = rest.next() {
            match next {
                '\'' if rest.next_if_eq(&'\'').is_none() => quoted = !quoted,
                ';' if !quoted => (side, past_number) = (1, false),
                '#' | '0' | ',' | '.' if !quoted => {
                    past_number = true;
                    number.extend((side == 0).then_some(next));
                }
                'E' if !quoted && past_number && rest.peek() == Some(&'0') => {
                    return Err(Error::unsupported("An exponent in a number pattern"));
                }
                _ => {
                    if let Some(shift) = ['%', '‰'].iter().position(|sign| *sign == next && !quoted) {
                        parsed.shift = 2 + shift as i64;
                    }
                    parsed.affixes[side][usize::from(past_number)].push(next);
                }
            }
        }
        if side == 0 {
            parsed.affixes[1] = [format!("-{}", parsed.affixes[0][0]), parsed.affixes[0][1].clone()];
        }
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        if fraction.contains(['.', ',']) || quoted {
            return Err(Error::semantic(format!("Malformed pattern \"{pattern}\"")));
        }
        // A pattern with a point and no zero, such as `#.##`, still shows one digit before the point.
        let has_implied_zero = !number.contains('0') && number.contains('.') && !whole.is_empty();
        parsed.min_integer_digits = whole.matches('0').count() as i64 + i64::from(has_implied_zero);
        parsed.group = whole.rsplit_once(',').map_or(0, |(_, last)| last.len() as i64);
        (parsed.min_fraction_digits, parsed.max_fraction_digits) =
            (fraction.matches('0').count() as i64, fraction.len() as i64);
        Ok(parsed)
    }

    pub fn write_double(&self, value: f64, out: &mut Vec<u8>) {
        if value.is_nan() {
            return out.extend_from_slice("\u{fffd}".as_bytes());
        }
        if value.is_infinite() {
            return out.extend_from_slice(self.affixes[usize::from(value < 0.0)].join("∞").as_bytes());
        }
        // What looks like a half is seldom exactly one in binary, and Java goes by the binary value.
        let printed = Digits::from_shortest(value);
        self.write(
            if printed.is_tie(self.max_fraction_digits + self.shift) { Digits::from_exact(value) } else { printed },
            out,
        );
    }

    pub fn write(&self, mut number: Digits, out: &mut Vec<u8>) {
        number.point += if number.is_zero() { 0 } else { self.shift };
        let number = number.round(self.max_fraction_digits, Rounding::HalfEven);
        let ([prefix, suffix], fraction_digits) =
            (&self.affixes[usize::from(number.negative)], number.fraction_digit_count().max(self.min_fraction_digits));
        out.extend_from_slice(prefix.as_bytes());
        number.write_integer_part(self.min_integer_digits.max((fraction_digits == 0).into()), self.group, out);
        number.write_fraction(fraction_digits, out);
        out.extend_from_slice(suffix.as_bytes());
    }
}
