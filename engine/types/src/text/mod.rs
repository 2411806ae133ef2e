//! Hive's text forms, as in text files and query results.
//!
//! The parsers accept a field as a text file holds it, and return `None` where Hive reads NULL. CAST is a little more
//! tolerant: see [`crate::cast`].

mod column;
mod number;
mod time;

pub use column::{Writer, create_writer, write_json_string};
pub use number::{
    parse_boolean, parse_decimal, parse_double, parse_float, parse_long, write_decimal, write_double, write_float,
    write_long,
};
pub use time::{
    format_two_digits, parse_date, parse_digit_pair, parse_interval_day_time, parse_interval_year_month,
    parse_timestamp, parse_timestamp_local_tz, parse_zoned, write_date, write_interval_day_time,
    write_interval_year_month, write_padded, write_timestamp, write_timestamp_local_tz,
};

/// Drops spaces and control characters from both ends, as Java's `String.trim` does.
#[inline]
pub fn trim(mut bytes: &[u8]) -> &[u8] {
    while let [..=b' ', rest @ ..] = bytes {
        bytes = rest;
    }
    while let [rest @ .., ..=b' '] = bytes {
        bytes = rest;
    }
    bytes
}

/// The first `length` characters: what a VARCHAR keeps.
#[inline]
pub fn truncate_chars(value: &str, length: usize) -> &str {
    if value.len() <= length {
        return value;
    }
    value.char_indices().nth(length).map_or(value, |(end, _)| &value[..end])
}

/// What a CHAR keeps: the first `length` characters, without trailing spaces.
#[inline]
pub fn stored_char(value: &str, length: usize) -> &str {
    truncate_chars(value, length).trim_end_matches(' ')
}
