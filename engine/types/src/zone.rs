//! Time zones, under the names that Java gives them.

use std::fmt;

use chrono::{DateTime, NaiveDateTime, Offset, TimeZone as _};
use chrono_tz::Tz;

use crate::calendar::{SECONDS_PER_DAY, nanos_from_seconds, split_nanos};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TimeZone {
    Named(Tz),
    /// Seconds east of UTC.
    Fixed(i32),
}

/// The three-letter names that Java accepts and the time zone database lacks.
const JAVA_ALIASES: [(&str, Tz); 25] = [
    ("ACT", Tz::Australia__Darwin),
    ("AET", Tz::Australia__Sydney),
    ("AGT", Tz::America__Argentina__Buenos_Aires),
    ("ART", Tz::Africa__Cairo),
    ("AST", Tz::America__Anchorage),
    ("BET", Tz::America__Sao_Paulo),
    ("BST", Tz::Asia__Dhaka),
    ("CAT", Tz::Africa__Harare),
    ("CNT", Tz::America__St_Johns),
    ("CST", Tz::America__Chicago),
    ("CTT", Tz::Asia__Shanghai),
    ("EAT", Tz::Africa__Addis_Ababa),
    ("ECT", Tz::Europe__Paris),
    ("IET", Tz::America__Indiana__Indianapolis),
    ("IST", Tz::Asia__Kolkata),
    ("JST", Tz::Asia__Tokyo),
    ("MIT", Tz::Pacific__Apia),
    ("NET", Tz::Asia__Yerevan),
    ("NST", Tz::Pacific__Auckland),
    ("PLT", Tz::Asia__Karachi),
    ("PNT", Tz::America__Phoenix),
    ("PRT", Tz::America__Puerto_Rico),
    ("PST", Tz::America__Los_Angeles),
    ("SST", Tz::Pacific__Guadalcanal),
    ("VST", Tz::Asia__Ho_Chi_Minh),
];

impl TimeZone {
    pub const UTC: Self = Self::Named(Tz::UTC);

    /// Reads `Europe/Paris`, `PST`, `GMT+8`, `UTC-03:30`, `+0800` or `Z`.
    pub fn parse(name: &str) -> Result<Self> {
        Self::find(name).ok_or_else(|| {
            Error::semantic(format!("Unknown time zone '{name}'"))
                .with_suggestion(name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()))
        })
    }

    /// As [`Self::parse`], without the cost of formatting an error.
    pub fn find(name: &str) -> Option<Self> {
        if name == "Z" {
            return Some(Self::UTC);
        }
        if let Ok(zone) = name.parse() {
            return Some(Self::Named(zone));
        }
        if let Some((_, zone)) = JAVA_ALIASES.iter().find(|(alias, _)| *alias == name) {
            return Some(Self::Named(*zone));
        }
        let offset = ["GMT", "UTC", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        parse_offset(offset).map(Self::Fixed)
    }

    /// The zone that a JVM would use: `TZ`, or else the operating system's.
    pub fn system() -> Self {
        let name = std::env::var("TZ").ok().or_else(|| iana_time_zone::get_timezone().ok());
        name.and_then(|name| Self::find(name.trim_start_matches(':'))).unwrap_or(Self::UTC)
    }

    /// Seconds east of UTC at an instant.
    #[inline]
    pub fn offset_at(self, utc_seconds: i64) -> i32 {
        match self {
            Self::Named(Tz::UTC | Tz::Etc__UTC | Tz::GMT) => 0,
            Self::Named(zone) => zone.offset_from_utc_datetime(&to_database_time(utc_seconds)).fix().local_minus_utc(),
            Self::Fixed(offset) => offset,
        }
    }

    /// Seconds east of UTC at a wall-clock time. As in `java.time`, a time that is repeated or skipped takes the
    /// offset from before the change.
    #[inline]
    pub fn offset_of_local(self, local_seconds: i64) -> i32 {
        let before = self.offset_at(local_seconds.saturating_sub(SECONDS_PER_DAY));
        let found = self.offset_at(local_seconds.saturating_sub(before.into()));
        if found != before && self.offset_at(local_seconds.saturating_sub(found.into())) == found {
            found
        } else {
            before
        }
    }

    /// The wall-clock time of an instant, both in epoch nanoseconds.
    #[inline]
    pub fn to_local(self, utc_nanos: i128) -> i128 {
        utc_nanos + nanos_from_seconds(self.offset_at(split_nanos(utc_nanos).0).into())
    }

    /// The instant of a wall-clock time, both in epoch nanoseconds.
    #[inline]
    pub fn to_utc(self, local_nanos: i128) -> i128 {
        local_nanos - nanos_from_seconds(self.offset_of_local(split_nanos(local_nanos).0).into())
    }

    /// The short name in force at an instant, such as `PDT`.
    pub fn abbreviation(self, utc_seconds: i64) -> String {
        match self {
            Self::Named(zone) => zone.offset_from_utc_datetime(&to_database_time(utc_seconds)).to_string(),
            Self::Fixed(_) => self.to_string(),
        }
    }
}

/// The database lists changes of offset up to 2099. A later instant is moved back by whole 28-year cycles, which
/// keeps summer time in force.
fn to_database_time(seconds: i64) -> NaiveDateTime {
    const YEAR_2099: i64 = 4_070_908_800;
    const YEAR_2040: i64 = 2_208_988_800;
    const CYCLE: i64 = 146_097 * SECONDS_PER_DAY;
    const SHORT_CYCLE: i64 = 10_227 * SECONDS_PER_DAY;
    let seconds = if seconds > YEAR_2099 { YEAR_2040 + (seconds - YEAR_2040) % CYCLE % SHORT_CYCLE } else { seconds };
    DateTime::from_timestamp(seconds.max(-100_000_000_000), 0).unwrap_or_default().naive_utc()
}

/// Reads `+8`, `-0330`, `+05:45` or `+05:45:00`.
fn parse_offset(text: &str) -> Option<i32> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['+', '-']).filter(|rest| rest.bytes().all(|b| b.is_ascii_digit() || b == b':'))?;
    let digits = digits.strip_suffix(":00").filter(|rest| rest.contains(':')).unwrap_or(digits);
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at(digits.len() - 2),
        None => (digits, "00"),
    };
    let two_digit_minutes = minutes.len() == 2;
    let (hours, minutes) = (hours.parse::<i32>().ok()?, minutes.parse::<i32>().ok()?);
    (two_digit_minutes && hours < 24 && minutes < 60).then(|| sign * (hours * 3600 + minutes * 60))
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(zone) => f.write_str(zone.name()),
            Self::Fixed(offset) => {
                let (sign, minutes) = (if *offset < 0 { '-' } else { '+' }, offset.abs() / 60);
                write!(f, "GMT{sign}{:02}:{:02}", minutes / 60, minutes % 60)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::parse_timestamp;

    #[test]
    fn names_and_offsets_are_read() {
        for (name, shown) in [("GMT+8", "GMT+08:00"), ("-0330", "GMT-03:30"), ("PST", "America/Los_Angeles")] {
            assert_eq!(TimeZone::parse(name).unwrap().to_string(), shown);
        }
        assert!(TimeZone::parse("Europe/Pariss").unwrap_err().hint.unwrap().contains("Europe/Paris"));
        assert!(TimeZone::parse("GMT+25").is_err());
    }

    #[test]
    fn changes_of_offset_resolve_as_in_java() {
        let zone = TimeZone::parse("US/Pacific").unwrap();
        for (local, utc) in [
            ("2021-03-14 02:30:00", "2021-03-14 10:30:00"),
            ("2021-03-14 03:30:00", "2021-03-14 10:30:00"),
            ("2021-11-07 01:30:00", "2021-11-07 08:30:00"),
            ("2021-11-07 02:30:00", "2021-11-07 10:30:00"),
            ("9000-07-01 00:00:00", "9000-07-01 07:00:00"),
        ] {
            assert_eq!(parse_timestamp(local.as_bytes()).map(|t| zone.to_utc(t)), parse_timestamp(utc.as_bytes()));
        }
    }
}
