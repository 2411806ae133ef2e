//! The text of JSON keys and values whose syntax has been validated.

use std::borrow::Cow;

use super::lenient;
use crate::java_hash_map::{hash_string, sort_by_bucket};

/// The content of a quoted string, with its escapes; any other value as it is.
#[inline]
pub fn strip_quotes(value: &[u8]) -> &[u8] {
    match value {
        [b'"' | b'\'', content @ .., _] => content,
        _ => value,
    }
}

#[inline]
pub fn has_escapes(value: &[u8]) -> bool {
    matches!(value, [b'"' | b'\'', content @ ..] if content.contains(&b'\\'))
}

#[inline]
pub fn decode_scalar(value: &[u8]) -> Cow<'_, [u8]> {
    if has_escapes(value) { unescape(strip_quotes(value)).into() } else { strip_quotes(value).into() }
}

/// With `ignores_case`, a key outside ASCII is converted to lower case. Callers compare ASCII without regard to case.
#[inline]
pub fn decode_key(key: &[u8], ignores_case: bool) -> Cow<'_, [u8]> {
    if key.iter().all(|byte| byte.is_ascii() && *byte != b'\\') {
        return strip_quotes(key).into();
    }
    let key = decode_scalar(key);
    if ignores_case { String::from_utf8_lossy(&key).to_lowercase().into_bytes().into() } else { key }
}

/// A key as OpenX stores it.
pub fn normalize_key(key: &[u8], ignores_case: bool) -> Cow<'_, [u8]> {
    let key = decode_key(key, ignores_case);
    if ignores_case && key.iter().any(u8::is_ascii_uppercase) { key.to_ascii_lowercase().into() } else { key }
}

/// The UTF-16 code unit of the `\uXXXX` that starts `text`.
pub fn parse_unicode_escape(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}

fn unescape(mut content: &[u8]) -> Vec<u8> {
    let mut output = Vec::with_capacity(content.len());
    while let Some(offset) = memchr::memchr(b'\\', content) {
        output.extend_from_slice(&content[..offset]);
        content = &content[offset..];
        if parse_unicode_escape(content).is_some() {
            let units = std::iter::from_fn(|| parse_unicode_escape(content).inspect(|_| content = &content[6..]));
            // Java encodes an unpaired surrogate as a question mark.
            for character in char::decode_utf16(units).map(|character| character.unwrap_or('?')) {
                output.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
            continue;
        }
        output.extend(content.get(1).map(|escaped| match escaped {
            b'a' => 7,
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            // OpenX reads `\v` as a horizontal tab.
            b't' | b'v' => b'\t',
            other => *other,
        }));
        content = content.get(2..).unwrap_or_default();
    }
    output.extend_from_slice(content);
    output
}

pub fn is_boolean_literal(value: &[u8]) -> bool {
    value.eq_ignore_ascii_case(b"true") || value.eq_ignore_ascii_case(b"false")
}

/// Appends `value` as OpenX serializes it for a string column: keys are in hash order, and numbers and null are quoted.
pub fn write_openx_json(value: &[u8], ignores_case: bool, output: &mut Vec<u8>) {
    match value {
        [b'{', ..] => {
            let mut members = Vec::new();
            let _ = lenient::visit_members(value, None, |key, value| {
                members.push((normalize_key(key, ignores_case), value))
            });
            sort_by_bucket(&mut members, |(key, _)| hash_string(key));
            output.push(b'{');
            for (index, (key, value)) in members.iter().enumerate() {
                output.extend((index > 0).then_some(b','));
                write_openx_string(key, output);
                output.push(b':');
                write_openx_json(value, ignores_case, output);
            }
            output.push(b'}');
        }
        [b'[', ..] => {
            output.push(b'[');
            let start = output.len();
            let _ = lenient::visit_elements(value, None, |element| {
                output.extend((output.len() > start).then_some(b','));
                write_openx_json(element, ignores_case, output);
            });
            output.push(b']');
        }
        _ if value.is_empty() || value.eq_ignore_ascii_case(b"null") => write_openx_string(b"null", output),
        _ if is_boolean_literal(value) => output.extend(value.to_ascii_lowercase()),
        _ => write_openx_string(&decode_scalar(value), output),
    }
}

fn write_openx_string(content: &[u8], output: &mut Vec<u8>) {
    let mut quoted = Vec::with_capacity(content.len() + 2);
    skep_types::text::write_json_string(content, &mut quoted);
    for character in String::from_utf8_lossy(&quoted).chars() {
        match character {
            '/' if output.ends_with(b"<") => output.extend(b"\\/"),
            '\u{80}'..'\u{a0}' | '\u{2000}'..'\u{2100}' => {
                output.extend(format!("\\u{:04x}", u32::from(character)).bytes())
            }
            _ => output.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}
