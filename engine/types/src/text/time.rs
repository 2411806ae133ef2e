//! Dates, timestamps and intervals. Hive 3.1 reads them leniently: February 30th is a day in March.

use super::{trim, write_long};
use crate::TimeZone;
use crate::calendar::{
    CivilDate, NANOS_PER_SECOND, SECONDS_PER_DAY, days_from_civil, nanos_from_days, nanos_from_seconds, split_nanos,
};

/// Reads `y-m-d` as a day number. Anything after a space is ignored.
#[inline]
pub fn parse_date(bytes: &[u8]) -> Option<i32> {
    let mut cursor = Cursor(trim(bytes));
    let days = cursor.read_date()?;
    if matches!(cursor.0, [] | [b' ', ..]) { i32::try_from(days).ok() } else { None }
}

/// Reads `y-m-d`, `y-m-d h:m:s[.f]` or `y-m-dTh:m[:s[.f]]` as epoch nanoseconds.
#[inline]
pub fn parse_timestamp(bytes: &[u8]) -> Option<i128> {
    let mut cursor = Cursor(trim(bytes));
    let nanos = cursor.read_timestamp()?;
    cursor.0.is_empty().then_some(nanos)
}

/// Reads a timestamp and the zone that may follow it.
#[inline]
pub fn parse_zoned(bytes: &[u8]) -> Option<(i128, Option<TimeZone>)> {
    let mut cursor = Cursor(trim(bytes));
    let nanos = cursor.read_timestamp()?;
    if cursor.0.is_empty() {
        return Some((nanos, None));
    }
    cursor.consume(b' ');
    Some((nanos, Some(TimeZone::find(std::str::from_utf8(cursor.0).ok()?)?)))
}

/// Reads an instant; text that names no zone is in `zone`.
pub fn parse_timestamp_local_tz(bytes: &[u8], zone: TimeZone) -> Option<i128> {
    parse_zoned(bytes).map(|(nanos, named)| named.unwrap_or(zone).to_utc(nanos))
}

/// Reads `[-]y-m` as months.
pub fn parse_interval_year_month(bytes: &[u8]) -> Option<i32> {
    let mut cursor = Cursor(trim(bytes));
    let sign = cursor.read_sign();
    let years = cursor.read_number_before(10, b'-')?;
    let months = cursor.read_number(10).filter(|months| *months < 12 && cursor.0.is_empty())?;
    i32::try_from(sign * (years * 12 + months)).ok()
}

/// Reads `[-]d h:m:s[.f]` as nanoseconds.
pub fn parse_interval_day_time(bytes: &[u8]) -> Option<i128> {
    let mut cursor = Cursor(trim(bytes));
    let sign = cursor.read_sign();
    let days = cursor.read_number_before(10, b' ').filter(|days| *days <= i32::MAX.into())?;
    let hours = cursor.read_number_before(10, b':').filter(|hours| *hours < 24)?;
    let minutes = cursor.read_number_before(10, b':').filter(|minutes| *minutes < 60)?;
    let seconds = days * SECONDS_PER_DAY + hours * 3600 + minutes * 60 + cursor.read_number(10)?;
    let nanos = nanos_from_seconds(seconds) + i128::from(cursor.read_fraction()?);
    cursor.0.is_empty().then_some(i128::from(sign) * nanos)
}

/// The text that remains to be parsed.
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline]
    fn read_date(&mut self) -> Option<i64> {
        if let [a, b, c, d, b'-', e, f, b'-', g, h, ref rest @ ..] = *self.0
            && let [Some(century), Some(year), Some(month), Some(day)] =
                [parse_digit_pair(a, b), parse_digit_pair(c, d), parse_digit_pair(e, f), parse_digit_pair(g, h)]
        {
            self.0 = rest;
            return Some(days_from_civil(century * 100 + year, month, day));
        }
        let sign = if self.consume(b'-') { -1 } else { 1 };
        let year = sign * self.read_number_before(7, b'-')?;
        Some(days_from_civil(year, self.read_number_before(2, b'-')?, self.read_number(2)?))
    }

    #[inline]
    fn read_timestamp(&mut self) -> Option<i128> {
        let days = self.read_date()?;
        if let [b' ', a, b, b':', c, d, b':', e, f, ref rest @ ..] = *self.0
            && let [Some(hour), Some(minute), Some(second)] =
                [parse_digit_pair(a, b), parse_digit_pair(c, d), parse_digit_pair(e, f)]
        {
            self.0 = rest;
            let seconds = days * SECONDS_PER_DAY + hour * 3600 + minute * 60 + second;
            return Some(nanos_from_seconds(seconds) + i128::from(self.read_fraction()?));
        }
        let [separator @ (b' ' | b'T'), b'0'..=b'9', ..] = self.0 else { return Some(nanos_from_days(days)) };
        self.0 = &self.0[1..];
        let minute = days * SECONDS_PER_DAY + self.read_number_before(2, b':')? * 3600 + self.read_number(2)? * 60;
        if !self.consume(b':') {
            return (*separator == b'T').then(|| nanos_from_seconds(minute));
        }
        Some(nanos_from_seconds(minute + self.read_number(2)?) + i128::from(self.read_fraction()?))
    }

    /// The nanoseconds after a point, if there is one. Finer digits are dropped.
    #[inline]
    fn read_fraction(&mut self) -> Option<i64> {
        if !self.consume(b'.') {
            return Some(0);
        }
        let before = self.0.len();
        let nanos = self.read_number(9)? * 10i64.pow(9 - (before - self.0.len()) as u32);
        while self.read_number(9).is_some() {}
        Some(nanos)
    }

    #[inline]
    fn read_number(&mut self, max_digits: usize) -> Option<i64> {
        let (mut value, mut digits) = (0, 0);
        while digits < max_digits
            && let Some(digit @ b'0'..=b'9') = self.0.get(digits)
        {
            (value, digits) = (value * 10 + i64::from(digit - b'0'), digits + 1);
        }
        self.0 = &self.0[digits..];
        (digits > 0).then_some(value)
    }

    #[inline]
    fn read_number_before(&mut self, max_digits: usize, separator: u8) -> Option<i64> {
        self.read_number(max_digits).filter(|_| self.consume(separator))
    }

    fn read_sign(&mut self) -> i64 {
        if !self.consume(b'+') && self.consume(b'-') { -1 } else { 1 }
    }

    #[inline]
    fn consume(&mut self, byte: u8) -> bool {
        let found = self.0.first() == Some(&byte);
        if found {
            self.0 = &self.0[1..];
        }
        found
    }
}

/// The number that two ASCII digits spell.
#[inline]
pub fn parse_digit_pair(tens: u8, units: u8) -> Option<i64> {
    let (tens, units) = (tens.wrapping_sub(b'0'), units.wrapping_sub(b'0'));
    (tens.max(units) < 10).then(|| i64::from(tens) * 10 + i64::from(units))
}

/// A number below 100.
#[inline]
pub fn format_two_digits(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

/// Writes a number with leading zeros up to `width`.
#[inline]
pub fn write_padded(value: u64, width: usize, out: &mut Vec<u8>) {
    match (width, value) {
        (2, ..100) => out.extend_from_slice(&format_two_digits(value as u32)),
        (4, ..10_000) => out.extend_from_slice(
            [format_two_digits(value as u32 / 100), format_two_digits(value as u32 % 100)].as_flattened(),
        ),
        _ => {
            let mut buffer = itoa::Buffer::new();
            let digits = buffer.format(value);
            out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
            out.extend_from_slice(digits.as_bytes());
        }
    }
}

pub fn write_date(days: i64, out: &mut Vec<u8>) {
    let date = CivilDate::from_days(days);
    match date.year {
        ..0 => out.push(b'-'),
        10_000.. => out.push(b'+'),
        _ => {}
    }
    write_padded(date.year.unsigned_abs(), 4, out);
    let (month, day) = (format_two_digits(date.month), format_two_digits(date.day));
    out.extend_from_slice(&[b'-', month[0], month[1], b'-', day[0], day[1]]);
}

fn write_time_of_day(seconds: u32, out: &mut Vec<u8>) {
    let [hour, minute, second] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(format_two_digits);
    out.extend_from_slice(&[b' ', hour[0], hour[1], b':', minute[0], minute[1], b':', second[0], second[1]]);
}

/// The fraction has no trailing zeros, and is left out when it is zero.
pub fn write_timestamp(nanos: i128, out: &mut Vec<u8>) {
    let (seconds, fraction) = split_nanos(nanos);
    write_date(seconds.div_euclid(SECONDS_PER_DAY), out);
    write_time_of_day(seconds.rem_euclid(SECONDS_PER_DAY) as u32, out);
    if fraction != 0 {
        out.push(b'.');
        write_padded(fraction.into(), 9, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// Writes an instant as `2016-01-03 12:26:34.0 US/Pacific`.
pub fn write_timestamp_local_tz(nanos: i128, zone: TimeZone, out: &mut Vec<u8>) {
    write_timestamp(zone.to_local(nanos), out);
    if split_nanos(nanos).1 == 0 {
        out.extend_from_slice(b".0");
    }
    out.extend_from_slice(format!(" {zone}").as_bytes());
}

pub fn write_interval_year_month(months: i32, out: &mut Vec<u8>) {
    let (sign, months) = (if months < 0 { "-" } else { "" }, months.unsigned_abs());
    out.extend_from_slice(format!("{sign}{}-{}", months / 12, months % 12).as_bytes());
}

pub fn write_interval_day_time(nanos: i128, out: &mut Vec<u8>) {
    if nanos < 0 {
        out.push(b'-');
    }
    let seconds = (nanos.abs() / NANOS_PER_SECOND) as i64;
    write_long(seconds / SECONDS_PER_DAY, out);
    write_time_of_day(seconds.rem_euclid(SECONDS_PER_DAY) as u32, out);
    out.push(b'.');
    write_padded((nanos.abs() % NANOS_PER_SECOND) as u64, 9, out);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_are_read_leniently() {
        for (text, expected) in [
            ("2011-1-2 3:4:5.060", "2011-01-02 03:04:05.06"),
            (" 9999-12-31 23:59:59.9999999999 ", "9999-12-31 23:59:59.999999999"),
            ("1969-12-31T23:59", "1969-12-31 23:59:00"),
            ("2015-02-30", "2015-03-02 00:00:00"),
            ("0000-01-01", "0000-01-01 00:00:00"),
        ] {
            let mut out = Vec::new();
            write_timestamp(parse_timestamp(text.as_bytes()).unwrap(), &mut out);
            assert_eq!(out, expected.as_bytes());
        }
        for text in ["", "2011", "2011-01-01 10:00", "2011-01-01 10:00:00.", "2011/01/01", "2011-01-011"] {
            assert_eq!(parse_timestamp(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn intervals_keep_their_sign() {
        let mut out = Vec::new();
        write_interval_day_time(parse_interval_day_time(b"-1 2:3:4.5").unwrap(), &mut out);
        write_interval_year_month(parse_interval_year_month(b"-0-11").unwrap(), &mut out);
        assert_eq!(out, b"-1 02:03:04.500000000-0-11");
        assert_eq!(parse_interval_year_month(b"1-12"), None);
    }
}
