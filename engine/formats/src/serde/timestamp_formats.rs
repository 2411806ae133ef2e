//! `timestamp.formats`: the Joda-Time patterns that are tried before Hive's own format.
//!
//! As in Hive 3.1, a pattern keeps milliseconds only, absent fields are those of 1970-01-01 00:00, and a time with an
//! offset or zone becomes its time in UTC.

use std::time::SystemTime;

use skep_types::calendar::{CivilDate, SECONDS_PER_DAY, days_from_civil, days_in_month, nanos_from_seconds};
use skep_types::{Error, Result, TimeZone, text};

use crate::table::Table;

const MONTH_NAMES: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAY_NAMES: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// The only zone names that Joda-Time parses for `z`.
const ZONE_NAMES: [(&str, &str); 11] = [
    ("UTC", "UTC"),
    ("UT", "UTC"),
    ("GMT", "UTC"),
    ("EST", "America/New_York"),
    ("EDT", "America/New_York"),
    ("CST", "America/Chicago"),
    ("CDT", "America/Chicago"),
    ("MST", "America/Denver"),
    ("MDT", "America/Denver"),
    ("PST", "America/Los_Angeles"),
    ("PDT", "America/Los_Angeles"),
];

#[derive(Default)]
pub struct TimestampFormats(Vec<Pattern>);

enum Pattern {
    /// Milliseconds since 1970. A fraction is ignored.
    Millis,
    Tokens(Vec<Token>),
}

enum Token {
    Literal(String),
    /// A pattern letter, and how often it is repeated.
    Field(char, usize),
}

impl Token {
    fn is_numeric(&self) -> bool {
        matches!(
            self,
            Self::Field('y' | 'Y' | 'd' | 'D' | 'e' | 'h' | 'H' | 'k' | 'K' | 'm' | 's' | 'S', _)
                | Self::Field('M', ..=2)
        )
    }
}

impl TimestampFormats {
    pub fn from_table(table: &Table) -> Result<Self> {
        let Some(formats) = table.get_property("timestamp.formats") else { return Ok(Self::default()) };
        // A comma within a pattern is escaped with a backslash.
        let formats = formats.replace("\\,", "\0");
        let patterns = formats.split(',').filter(|format| !format.is_empty());
        patterns.map(|format| compile_pattern(&format.replace('\0', ","))).collect::<Result<_>>().map(Self)
    }

    /// The first pattern that matches all of `value` decides, even if a field is then out of range.
    #[inline]
    pub fn parse(&self, value: &[u8]) -> Option<i128> {
        let apply_pattern = |pattern: &Pattern| match pattern {
            Pattern::Millis => text::parse_long(value).map(|millis| Some(i128::from(millis) * 1_000_000)),
            Pattern::Tokens(tokens) => parse_fields(tokens, value).map(|fields| fields.to_nanos()),
        };
        self.0.iter().find_map(apply_pattern).unwrap_or_else(|| text::parse_timestamp(value))
    }
}

fn compile_pattern(format: &str) -> Result<Pattern> {
    if format.eq_ignore_ascii_case("millis") {
        return Ok(Pattern::Millis);
    }
    let (mut tokens, mut is_quoted) = (Vec::new(), false);
    let characters: Vec<_> = format.chars().collect();
    for run in characters.chunk_by(|left, right| left == right) {
        match run[0] {
            '\'' => {
                tokens.push(Token::Literal("'".repeat(run.len() / 2)));
                is_quoted ^= run.len() % 2 == 1;
            }
            literal if is_quoted || !literal.is_ascii_alphabetic() => tokens.push(Token::Literal(run.iter().collect())),
            letter if "yYMdDeEahHkKmsSzZ".contains(letter) => tokens.push(Token::Field(letter, run.len())),
            letter => {
                return Err(Error::unsupported(format!("The letter {letter} in the timestamp format '{format}'")));
            }
        }
    }
    Ok(Pattern::Tokens(tokens))
}

/// The parsed fields, before their ranges are validated.
#[derive(Default)]
struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day_of_month: Option<i64>,
    day_of_year: Option<i64>,
    /// 1 is Monday.
    day_of_week: Option<i64>,
    /// With its pattern letter, which sets its range.
    hour: Option<(char, i64)>,
    is_afternoon: bool,
    minute: i64,
    second: i64,
    millisecond: i64,
    zone: Option<TimeZone>,
}

fn parse_fields(tokens: &[Token], mut input: &[u8]) -> Option<Fields> {
    let (mut fields, input) = (Fields::default(), &mut input);
    for (index, token) in tokens.iter().enumerate() {
        let (letter, count) = match token {
            Token::Literal(literal) => {
                consume_text(input, literal).then_some(())?;
                continue;
            }
            Token::Field(letter, count) => (*letter, *count),
        };
        let mut parse_field = |max_digits: usize| parse_digits(input, max_digits.max(count)).map(|(value, _)| value);
        match (letter, count) {
            ('y' | 'Y', _) => {
                fields.year = Some(parse_year(input, count, tokens.get(index + 1).is_some_and(Token::is_numeric))?)
            }
            ('M', ..=2) => fields.month = Some(parse_field(2)?),
            ('M', _) => fields.month = Some(parse_name(input, &MONTH_NAMES)?),
            ('d', _) => fields.day_of_month = Some(parse_field(2)?),
            ('D', _) => fields.day_of_year = Some(parse_field(3)?),
            ('e', _) => fields.day_of_week = Some(parse_field(1)?),
            ('E', _) => fields.day_of_week = Some(parse_name(input, &WEEKDAY_NAMES)?),
            ('a', _) => fields.is_afternoon = parse_name(input, &["am", "pm"])? == 2,
            ('h' | 'H' | 'k' | 'K', _) => fields.hour = Some((letter, parse_field(2)?)),
            ('m', _) => fields.minute = parse_field(2)?,
            ('s', _) => fields.second = parse_field(2)?,
            ('S', _) => {
                let (fraction, digit_count) = parse_digits(input, count)?;
                fields.millisecond = (i128::from(fraction) * 1000 / 10i128.pow(digit_count as u32)) as i64;
            }
            ('Z', ..=2) => fields.zone = Some(parse_offset(input)?),
            ('Z', _) => fields.zone = Some(parse_zone_id(input)?),
            _ => fields.zone = TimeZone::find(ZONE_NAMES.iter().find(|(name, _)| consume_text(input, name))?.1),
        }
    }
    input.is_empty().then_some(fields)
}

/// Consumes `expected`, in any case, if `input` starts with it.
fn consume_text(input: &mut &[u8], expected: &str) -> bool {
    let is_match = input.get(..expected.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(expected.as_bytes()));
    *input = &input[if is_match { expected.len() } else { 0 }..];
    is_match
}

/// Returns the value of one to `max_digits` digits, and their count.
fn parse_digits(input: &mut &[u8], max_digits: usize) -> Option<(i64, usize)> {
    let digit_count = input.iter().take(max_digits.min(18)).take_while(|byte| byte.is_ascii_digit()).count();
    Some((text::parse_long(input.split_off(..digit_count)?)?, digit_count))
}

/// Returns the position, from 1, of a full name or of its first three letters.
fn parse_name(input: &mut &[u8], names: &[&str]) -> Option<i64> {
    let index =
        names.iter().position(|name| consume_text(input, name) || consume_text(input, &name[..name.len().min(3)]));
    Some(index? as i64 + 1)
}

fn parse_year(input: &mut &[u8], letter_count: usize, precedes_number: bool) -> Option<i64> {
    let is_negative = consume_text(input, "-");
    let has_sign = is_negative || consume_text(input, "+");
    let (year, digit_count) = parse_digits(input, if precedes_number { letter_count.min(9) } else { 9 })?;
    if (letter_count, digit_count, has_sign) != (2, 2, false) {
        return Some(if is_negative { -year } else { year });
    }
    // A two-digit year is in the century that starts 80 years ago.
    let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64 / SECONDS_PER_DAY;
    let first_year = CivilDate::from_days(today).year - 80;
    Some(first_year + (year - first_year).rem_euclid(100))
}

/// Parses `Z`, `+hh`, `+hhmm` or `+hh:mm`.
fn parse_offset(input: &mut &[u8]) -> Option<TimeZone> {
    if consume_text(input, "Z") {
        return Some(TimeZone::UTC);
    }
    let sign = [("+", 1), ("-", -1)].into_iter().find(|(symbol, _)| consume_text(input, symbol))?.1;
    let (hours @ ..24, 2) = parse_digits(input, 2)? else { return None };
    let has_minutes = consume_text(input, ":") || input.first().is_some_and(u8::is_ascii_digit);
    let (minutes @ ..60, 2) = (if has_minutes { parse_digits(input, 2)? } else { (0, 2) }) else { return None };
    Some(TimeZone::Fixed((sign * (hours * 60 + minutes) * 60) as i32))
}

fn parse_zone_id(input: &mut &[u8]) -> Option<TimeZone> {
    let length = input.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte)).count();
    TimeZone::find(str::from_utf8(input.split_off(..length)?).ok()?)
}

impl Fields {
    fn to_nanos(&self) -> Option<i128> {
        let (year, month) = (self.year.unwrap_or(1970), self.month.unwrap_or(1));
        let validate = |value: i64, min: i64, max: i64| (min..=max).contains(&value).then_some(value);
        validate(year, -292_275_054, 292_278_993)?;
        let month_length = days_in_month(year, validate(month, 1, 12)? as u32);
        let mut day = days_from_civil(year, month, validate(self.day_of_month.unwrap_or(1), 1, month_length.into())?);
        if let Some(day_of_year) = self.day_of_year {
            let year_start = days_from_civil(year, 1, 1);
            day = year_start + validate(day_of_year, 1, days_from_civil(year + 1, 1, 1) - year_start)? - 1;
        }
        // Joda-Time sets the day of the week last, within the date's week. 1970-01-01 was a Thursday.
        if let Some(day_of_week) = self.day_of_week {
            day += validate(day_of_week, 1, 7)? - 1 - (day + 3).rem_euclid(7);
        }
        let half_day = if self.is_afternoon { 12 } else { 0 };
        let hour = match self.hour {
            Some(('H', hour)) => validate(hour, 0, 23)?,
            Some(('k', hour)) => validate(hour, 1, 24)? % 24,
            Some(('K', hour)) => validate(hour, 0, 11)? + half_day,
            Some((_, hour)) => validate(hour, 1, 12)? % 12 + half_day,
            None => half_day,
        };
        let seconds = (hour * 60 + validate(self.minute, 0, 59)?) * 60 + validate(self.second, 0, 59)?;
        let nanos = nanos_from_seconds(day * SECONDS_PER_DAY + seconds) + i128::from(self.millisecond) * 1_000_000;
        Some(self.zone.map_or(nanos, |zone| zone.to_utc(nanos)))
    }
}
