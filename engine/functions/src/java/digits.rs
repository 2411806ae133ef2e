//! A number as decimal digits, which is how Java rounds and formats one.

use skep_types::text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    HalfUp,
    HalfEven,
    Down,
}

#[derive(Clone)]
pub struct Digits {
    pub negative: bool,
    /// ASCII, with no zeros at either end. Empty for zero.
    digits: Vec<u8>,
    /// How many of the digits stand before the point. May be negative, or more than there are.
    pub point: i64,
}

impl Digits {
    /// The digits that Java prints for a finite number.
    pub fn from_shortest(value: f64) -> Self {
        let mut printed = Vec::new();
        text::write_double(value, &mut printed);
        Self::read(&String::from_utf8_lossy(&printed))
    }

    /// All the digits of a finite number's binary value.
    pub fn from_exact(value: f64) -> Self {
        Self::read(&format!("{value:.770E}"))
    }

    pub fn from_decimal(unscaled: i128, scale: u8) -> Self {
        Self::read(&format!("{unscaled}E-{scale}"))
    }

    fn read(number: &str) -> Self {
        let (mantissa, exponent) = number.split_once('E').unwrap_or((number, "0"));
        let whole = mantissa.split('.').next().unwrap_or_default().trim_start_matches('-');
        let all: String = mantissa.chars().filter(char::is_ascii_digit).collect();
        let significant = all.trim_start_matches('0');
        let point = whole.len() as i64 - (all.len() - significant.len()) as i64 + exponent.parse().unwrap_or(0);
        let digits = significant.trim_end_matches('0').as_bytes().to_vec();
        Self { negative: number.starts_with('-'), point: if digits.is_empty() { 0 } else { point }, digits }
    }

    pub fn is_zero(&self) -> bool {
        self.digits.is_empty()
    }

    /// How many digits stand after the point.
    pub fn fraction_digit_count(&self) -> i64 {
        if self.is_zero() { 0 } else { (self.digits.len() as i64 - self.point).max(0) }
    }

    /// Whether rounding to `fraction_digits` would meet exactly a half.
    pub fn is_tie(&self, fraction_digits: i64) -> bool {
        self.point + fraction_digits + 1 == self.digits.len() as i64 && self.digits.ends_with(b"5")
    }

    /// Keeps `fraction_digits` digits after the point; a negative count rounds to tens, hundreds and so on.
    pub fn round(mut self, fraction_digits: i64, rounding: Rounding) -> Self {
        let retained = self.point + fraction_digits;
        let rounds_up = match rounding {
            Rounding::Down => false,
            Rounding::HalfEven if self.is_tie(fraction_digits) => self.get_digit(retained - 1) % 2 == 1,
            _ => self.get_digit(retained) >= b'5',
        };
        self.digits.truncate(retained.max(0) as usize);
        while self.digits.pop_if(|last| *last == if rounds_up { b'9' } else { b'0' }).is_some() {}
        match self.digits.last_mut() {
            Some(last) => *last += u8::from(rounds_up),
            None if rounds_up => (self.digits, self.point) = (vec![b'1'], self.point + 1),
            None => self.point = 0,
        }
        self
    }

    fn get_digit(&self, index: i64) -> u8 {
        usize::try_from(index).ok().and_then(|index| self.digits.get(index)).copied().unwrap_or(b'0')
    }

    pub fn to_double(&self) -> f64 {
        let sign = if self.negative && !self.is_zero() { "-" } else { "" };
        format!("{sign}0.{}0e{}", String::from_utf8_lossy(&self.digits), self.point).parse().unwrap_or(f64::NAN)
    }

    /// Writes the digits before the point, at least `width` of them, with commas between groups of `group` unless 0.
    pub fn write_integer_part(&self, width: i64, group: i64, out: &mut Vec<u8>) {
        for left in (1..=self.point.max(width)).rev() {
            out.push(self.get_digit(self.point - left));
            if left > 1 && group > 0 && (left - 1) % group == 0 {
                out.push(b',');
            }
        }
    }

    /// Writes the point and so many digits after it, or nothing for none.
    pub fn write_fraction(&self, fraction_digits: i64, out: &mut Vec<u8>) {
        out.extend((fraction_digits > 0).then_some(b'.'));
        out.extend((0..fraction_digits).map(|index| self.get_digit(self.point + index)));
    }
}
