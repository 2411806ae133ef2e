//! Hive's partition names, `key=value/key=value`, which are also the partitions' directories.

use std::borrow::Cow;
use std::fmt::Write;

/// Stands for a NULL or empty value.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// The name for these keys and values.
pub fn format_name<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    pairs.into_iter().map(|(key, value)| format_segment(key, value)).collect::<Vec<_>>().join("/")
}

/// One `key=value`.
pub fn format_segment(key: &str, value: &str) -> String {
    format!("{}={}", escape(key), escape(if value.is_empty() { DEFAULT_PARTITION } else { value }))
}

/// The unescaped values in a name.
pub fn parse_values(name: &str) -> impl Iterator<Item = Cow<'_, str>> {
    name.split('/').map(|segment| unescape(segment.split_once('=').map_or("", |(_, value)| value)))
}

pub fn escape(text: &str) -> Cow<'_, str> {
    let is_special = |c: char| c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c);
    if !text.contains(is_special) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_special(c) {
            let _ = write!(escaped, "%{:02X}", c as u32);
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// As in Hive, `%XX` is one character and not one byte, and any other `%` represents itself.
pub fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('%') {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('%') {
        plain.push_str(before);
        let digits = after.get(..2).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let code = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        plain.push(code.map_or('%', char::from));
        rest = if code.is_some() { &after[2..] } else { after };
    }
    (plain + rest).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_escaped_as_hive_does() {
        let name = format_name([("ts", "2021-05-07 12:00:00"), ("path", "../a=b%"), ("city", "北京"), ("none", "")]);
        assert_eq!(name, "ts=2021-05-07 12%3A00%3A00/path=..%2Fa%3Db%25/city=北京/none=__HIVE_DEFAULT_PARTITION__");
        assert_eq!(
            parse_values(&name).collect::<Vec<_>>(),
            ["2021-05-07 12:00:00", "../a=b%", "北京", DEFAULT_PARTITION]
        );
    }

    #[test]
    fn a_stray_percent_sign_stands_for_itself() {
        assert_eq!(unescape("100%, %zz %北 %4"), "100%, %zz %北 %4");
    }
}
