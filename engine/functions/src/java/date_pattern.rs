//! The patterns of `java.text.SimpleDateFormat`, in English, in UTC and lenient, as Hive 3.1 uses them.

use skep_types::calendar::{CivilDate, SECONDS_PER_DAY, days_from_civil, weekday};
use skep_types::text::{format_two_digits, parse_digit_pair, write_padded};
use skep_types::{Error, Result, TimeZone};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// The abbreviations that a text may give as its zone, with their hours east of UTC.
const ZONE_NAMES: [(&str, i64); 14] = [
    ("UTC", 0),
    ("PST", -8),
    ("PDT", -7),
    ("MST", -7),
    ("MDT", -6),
    ("CST", -6),
    ("CDT", -5),
    ("EST", -5),
    ("EDT", -4),
    ("BST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("JST", 9),
    ("KST", 9),
];

#[derive(Clone)]
pub struct DatePattern {
    segments: Vec<Segment>,
    /// A year of two digits falls in the hundred that start here, 80 years ago.
    century_start: i64,
    layout: Option<Layout>,
}

/// A pattern of only `yyyy`, `MM`, `dd`, `HH`, `mm` and `ss`, whose text has everything at a fixed offset.
#[derive(Clone, Default)]
struct Layout {
    template: Vec<u8>,
    /// The offsets of the bytes that are not digits of a field.
    literals: Vec<usize>,
    /// The offset of each pair of digits, and which it is of century, year, month, day, hour, minute and second.
    pairs: Vec<(usize, usize)>,
}

impl Layout {
    fn of(segments: &[Segment]) -> Option<Self> {
        let mut layout = Self::default();
        for segment in segments {
            let index = layout.template.len();
            match *segment {
                Segment::Byte(byte) if !byte.is_ascii_digit() => {
                    layout.literals.push(index);
                    layout.template.push(byte);
                    continue;
                }
                Segment::Field(b'y', 4) => layout.pairs.extend([(index, 0), (index + 2, 1)]),
                Segment::Field(letter, 2) => {
                    layout.pairs.push((index, 2 + b"MdHms".iter().position(|candidate| *candidate == letter)?))
                }
                _ => return None,
            }
            layout.template.resize(layout.literals.len() + 2 * layout.pairs.len(), b'0');
        }
        Some(layout)
    }

    #[inline]
    fn write(&self, date: CivilDate, time: u32, out: &mut Vec<u8>) {
        let (year, start) = (date.year as u32, out.len());
        let values = [year / 100, year % 100, date.month, date.day, time / 3600, time / 60 % 60, time % 60];
        out.extend_from_slice(&self.template);
        let text = &mut out[start..];
        self.pairs
            .iter()
            .for_each(|(index, which)| text[*index..*index + 2].copy_from_slice(&format_two_digits(values[*which])));
    }

    /// `None` unless the text fits exactly.
    #[inline]
    fn read(&self, text: &[u8]) -> Option<i64> {
        if text.len() != self.template.len() || self.literals.iter().any(|index| text[*index] != self.template[*index])
        {
            return None;
        }
        let mut values = [19, 70, 1, 1, 0, 0, 0];
        for (index, which) in &self.pairs {
            values[*which] = parse_digit_pair(text[*index], text[*index + 1])?;
        }
        let [century, year, month, day, hour, minute, second] = values;
        Some(
            (days_from_civil(century * 100 + year, month, day) * SECONDS_PER_DAY + hour * 3600 + minute * 60 + second)
                * 1000,
        )
    }
}

#[derive(Clone, Copy)]
enum Segment {
    Byte(u8),
    /// A letter, and how often it is repeated.
    Field(u8, usize),
}

impl DatePattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let (mut segments, mut quoted, mut rest) = (Vec::new(), false, pattern.bytes().peekable());
        while let Some(next) = rest.next() {
            match next {
                b'\'' if rest.next_if_eq(&b'\'').is_none() => quoted = !quoted,
                _ if quoted || !next.is_ascii_alphabetic() => segments.push(Segment::Byte(next)),
                _ if b"GyYMLwWDdFEuaHkKhmsSzZX".contains(&next) => {
                    segments.push(Segment::Field(next, 1 + std::iter::from_fn(|| rest.next_if_eq(&next)).count()));
                }
                _ => return Err(Error::semantic(format!("Illegal pattern character '{}'", char::from(next)))),
            }
        }
        if quoted {
            return Err(Error::semantic("Unterminated quote"));
        }
        let this_year = CivilDate::from_days(chrono::Utc::now().timestamp() / SECONDS_PER_DAY).year;
        Ok(Self { layout: Layout::of(&segments), segments, century_start: this_year - 80 })
    }

    pub fn write(&self, seconds: i64, millis: u32, out: &mut Vec<u8>) {
        let (days, time) = (seconds.div_euclid(SECONDS_PER_DAY), seconds.rem_euclid(SECONDS_PER_DAY));
        let (date, hour) = (CivilDate::from_days(days), time / 3600);
        if let (Some(layout), 1..=9999) = (&self.layout, date.year) {
            return layout.write(date, time as u32, out);
        }
        // American weeks start on Sunday, and belong to the year of their Saturday.
        let since_sunday = || i64::from((weekday(days) + 1) % 7);
        let saturday = || days - since_sunday() + 6;
        let week_year = || CivilDate::from_days(saturday()).year;
        let of_era =
            |year: i64, count| (if year > 0 { year } else { 1 - year }) % if count == 2 { 100 } else { i64::MAX };
        for segment in &self.segments {
            let (letter, count) = match *segment {
                Segment::Byte(byte) => {
                    out.push(byte);
                    continue;
                }
                Segment::Field(letter, count) => (letter, count),
            };
            let number = match letter {
                b'y' => of_era(date.year, count),
                b'M' | b'L' if count < 3 => date.month.into(),
                b'd' => date.day.into(),
                b'H' => hour,
                b'm' => time / 60 % 60,
                b's' => time % 60,
                b'S' => millis.into(),
                b'k' => (hour + 23) % 24 + 1,
                b'K' => hour % 12,
                b'h' => (hour + 11) % 12 + 1,
                b'u' => (weekday(days) + 1).into(),
                b'D' => days - days_from_civil(date.year, 1, 0),
                b'F' => i64::from(date.day - 1) / 7 + 1,
                b'Y' => of_era(week_year(), count),
                b'w' => (saturday() - days_from_civil(week_year(), 1, 1)) / 7 + 1,
                b'W' => (i64::from(date.day) - since_sunday() + 5) / 7 + 1,
                _ => {
                    let sized = |name: &'static str| if count < 4 { &name[..3] } else { name };
                    let text = match letter {
                        b'M' | b'L' => sized(MONTHS[date.month as usize - 1]),
                        b'E' => sized(WEEKDAYS[weekday(days) as usize]),
                        b'a' => ["AM", "PM"][usize::from(hour >= 12)],
                        b'G' => ["BC", "AD"][usize::from(date.year > 0)],
                        b'z' => ["UTC", "Coordinated Universal Time"][usize::from(count >= 4)],
                        b'Z' => "+0000",
                        _ => "Z",
                    };
                    out.extend_from_slice(text.as_bytes());
                    continue;
                }
            };
            write_padded(number as u64, count, out);
        }
    }

    /// Epoch milliseconds. What follows the pattern in the text is ignored, and a field out of range rolls over.
    pub fn read(&self, mut text: &[u8]) -> Option<i64> {
        if let Some(millis) = self.layout.as_ref().and_then(|layout| layout.read(text)) {
            return Some(millis);
        }
        let mut fields = Fields { year: 1970, month: 1, day: 1, ..Fields::default() };
        for (index, segment) in self.segments.iter().enumerate() {
            let (letter, count) = match *segment {
                Segment::Byte(byte) => {
                    text = text.strip_prefix(&[byte])?;
                    continue;
                }
                Segment::Field(letter, count) => (letter, count),
            };
            // Only a field that is adjacent to the next is limited to its width, and spaces before it count towards
            // that.
            let is_abutting = matches!(self.segments.get(index + 1), Some(Segment::Field(..)));
            let spaces = text.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
            if is_abutting && text.len() < count {
                return None;
            }
            text = &text[spaces..];
            match letter {
                b'M' | b'L' if count >= 3 => fields.month = read_name(&mut text, &MONTHS)? + 1,
                b'E' => fields.weekday = Some(read_name(&mut text, &WEEKDAYS)?),
                b'a' => fields.afternoon = read_name(&mut text, &["AM", "PM"])?,
                b'G' => fields.before_common_era = read_name(&mut text, &["AD", "BC"])? == 1,
                b'z' | b'Z' | b'X' => fields.offset = read_zone(&mut text, letter == b'X')?,
                _ => {
                    let before = text.len();
                    let mut value =
                        read_number(&mut text, if is_abutting { count.saturating_sub(spaces) } else { usize::MAX })?;
                    if matches!(letter, b'y' | b'Y') && count <= 2 && before - text.len() == 2 && value >= 0 {
                        value = self.century_start + (value - self.century_start).rem_euclid(100);
                    }
                    fields.set(letter, value);
                }
            }
        }
        fields.to_millis()
    }
}

#[derive(Default)]
struct Fields {
    year: i64,
    month: i64,
    day: i64,
    hour: i64,
    millisecond: i64,
    second: i64,
    minute: i64,
    is_twelve_hour: bool,
    afternoon: i64,
    before_common_era: bool,
    is_week_year: bool,
    week: Option<i64>,
    /// Monday is 0.
    weekday: Option<i64>,
    /// Seconds east of UTC.
    offset: i64,
}

impl Fields {
    #[inline]
    fn set(&mut self, letter: u8, value: i64) {
        match letter {
            b'y' | b'Y' => (self.year, self.is_week_year) = (value, letter == b'Y'),
            b'M' | b'L' => self.month = value,
            b'd' => self.day = value,
            b'D' => (self.month, self.day) = (1, value),
            b'H' | b'K' => (self.hour, self.is_twelve_hour) = (value, letter == b'K'),
            b'k' => self.hour = if value == 24 { 0 } else { value },
            b'h' => (self.hour, self.is_twelve_hour) = (if value == 12 { 0 } else { value }, true),
            b'm' => self.minute = value,
            b's' => self.second = value,
            b'S' => self.millisecond = value,
            b'w' => self.week = Some(value),
            b'u' => self.weekday = Some(value - 1),
            _ => {}
        }
    }

    fn to_millis(&self) -> Option<i64> {
        let year = if self.before_common_era { 1 - self.year } else { self.year };
        // With YYYY, Java ignores the month and the day, and returns the Sunday that starts the year.
        let days = if self.is_week_year || self.week.is_some() {
            let new_year = days_from_civil(year, 1, 1);
            let first_sunday = new_year - i64::from((weekday(new_year) + 1) % 7);
            first_sunday + (self.week.unwrap_or(1) - 1) * 7 + self.weekday.map_or(0, |day| (day + 1).rem_euclid(7))
        } else {
            days_from_civil(year, self.month, self.day)
        };
        let hour = self.hour + if self.is_twelve_hour { 12 * self.afternoon } else { 0 };
        let seconds = days * SECONDS_PER_DAY + hour * 3600 + self.minute * 60 + self.second - self.offset;
        seconds.checked_mul(1000)?.checked_add(self.millisecond)
    }
}

/// Reads a number from at most `width` bytes. Java narrows it to 32 bits.
#[inline]
fn read_number(text: &mut &[u8], width: usize) -> Option<i64> {
    let sign = usize::from(text.first() == Some(&b'-'));
    let (mut value, mut end) = (0i32, sign);
    while end < width
        && let Some(digit @ b'0'..=b'9') = text.get(end)
    {
        (value, end) = (value.wrapping_mul(10).wrapping_add((digit - b'0').into()), end + 1);
    }
    *text = &text[end..];
    (end > sign).then_some(if sign == 1 { -i64::from(value) } else { value.into() })
}

fn consume(text: &mut &[u8], word: &str) -> bool {
    let found = text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
    found.map(|(_, rest)| *text = rest).is_some()
}

/// Reads one of the names, in full or as its first three letters.
fn read_name(text: &mut &[u8], names: &[&str]) -> Option<i64> {
    names
        .iter()
        .position(|name| consume(text, name) || consume(text, &name[..name.len().min(3)]))
        .map(|index| index as i64)
}

fn read_zone(text: &mut &[u8], is_iso: bool) -> Option<i64> {
    let is_gmt = !is_iso && consume(text, "GMT");
    if let [b'+' | b'-', rest @ ..] = text {
        let length = 1 + rest.iter().take(5).take_while(|byte| byte.is_ascii_digit() || **byte == b':').count();
        let zone = TimeZone::find(std::str::from_utf8(&text[..length]).ok()?)?;
        *text = &text[length..];
        return Some(zone.offset_at(0).into());
    }
    if is_gmt || is_iso {
        return (is_gmt || consume(text, "Z")).then_some(0);
    }
    ZONE_NAMES.iter().find(|(name, _)| consume(text, name)).map(|(_, hours)| hours * 3600)
}
