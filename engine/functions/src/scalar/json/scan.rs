//! Walks JSON text in place, checking it as Hive's parser does: strictly, except that a string may hold control
//! characters and escape any character. Each function accepts text that starts at a value, and may continue past it.

use skep_types::text;

use crate::batch::append_bytes;
use crate::scalar::string::append_char;

/// A document that nests deeper counts as invalid.
const MAX_DEPTH: usize = 200;
const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// The text between a string's quotes.
#[derive(Clone, Copy)]
pub struct Quoted<'a> {
    raw: &'a [u8],
    has_escapes: bool,
}

impl Quoted<'_> {
    #[inline]
    pub fn is(self, text: &str) -> bool {
        if self.has_escapes {
            self.unescape() == text.as_bytes()
        } else {
            self.raw.len() == text.len() && self.raw.iter().zip(text.bytes()).all(|(a, b)| *a == b)
        }
    }

    fn unescape(self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }

    fn write(self, out: &mut Vec<u8>) {
        let mut rest = self.raw;
        while self.has_escapes
            && let Some(index) = memchr::memchr(b'\\', rest)
        {
            append_bytes(out, &rest[..index]);
            rest = &rest[index..];
            let mut units = Vec::new();
            while let Some(unit) = rest.strip_prefix(b"\\u").and_then(parse_code_unit) {
                units.push(unit);
                rest = &rest[6..];
            }
            if units.is_empty() {
                out.push(
                    b"btnfr"
                        .iter()
                        .position(|letter| *letter == rest[1])
                        .map_or(rest[1], |index| b"\x08\t\n\x0c\r"[index]),
                );
                rest = &rest[2..];
            }
            char::decode_utf16(units).try_for_each(|character| append_char(out, character.unwrap_or('?')));
        }
        append_bytes(out, rest);
    }
}

fn parse_code_unit(hex: &[u8]) -> Option<u16> {
    hex.get(..4)?.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}

#[inline(always)]
fn skip_space(mut text: &[u8]) -> &[u8] {
    while let [space @ ..=b' ', rest @ ..] = text
        && matches!(space, b' ' | b'\n' | b'\t' | b'\r')
    {
        text = rest;
    }
    text
}

/// The offset of the next quote or backslash, looking at eight bytes at a time.
#[inline(always)]
fn find_special_byte(text: &[u8], mut index: usize) -> Option<usize> {
    while let Some(word) = text.get(index..)?.first_chunk() {
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES) & !word & (ONES << 7);
        match equal(b'"') | equal(b'\\') {
            0 => index += 8,
            marks => return Some(index + marks.trailing_zeros() as usize / 8),
        }
    }
    text[index..].iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|more| index + more)
}

/// Reads a string, and returns what follows it.
#[inline(always)]
fn parse_string(text: &[u8]) -> Option<(Quoted<'_>, &[u8])> {
    let (inside, mut index, mut has_escapes) = (text.strip_prefix(b"\"")?, 0, false);
    loop {
        index = find_special_byte(inside, index)?;
        match inside[index..] {
            [b'"', ref rest @ ..] => return Some((Quoted { raw: &inside[..index], has_escapes }, rest)),
            [_, b'u', ref hex @ ..] if parse_code_unit(hex).is_none() => return None,
            _ => (index, has_escapes) = (index + 2, true),
        }
    }
}

/// What follows one or more digits. Counting them in a word avoids a branch that is hard to predict.
#[inline(always)]
fn skip_digits(text: &[u8]) -> Option<&[u8]> {
    let others = text.first_chunk().map_or(0, |word| {
        let values = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'0'));
        (values | values.wrapping_add(ONES * 0x76)) & (ONES << 7)
    });
    let count = match others {
        0 => text.iter().take_while(|byte| byte.is_ascii_digit()).count(),
        _ => others.trailing_zeros() as usize / 8,
    };
    text.get(count..).filter(|_| count > 0)
}

#[inline(always)]
fn skip_number(text: &[u8]) -> Option<&[u8]> {
    let whole = text.strip_prefix(b"-").unwrap_or(text);
    // A leading zero is allowed only alone.
    let mut rest = skip_digits(whole).filter(|rest| (whole[0] != b'0') | (whole.len() == rest.len() + 1))?;
    if let [b'.', fraction @ ..] = rest {
        rest = skip_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => skip_digits(exponent),
        _ => Some(rest),
    }
}

/// Splits a value from what follows it.
#[inline(always)]
fn split_value(text: &[u8], depth: usize) -> Option<(&[u8], &[u8])> {
    let rest = match text.first()? {
        b'"' => parse_string(text)?.1,
        b'{' | b'[' => skip_nested(text, depth + 1)?,
        b't' => text.strip_prefix(b"true")?,
        b'f' => text.strip_prefix(b"false")?,
        b'n' => text.strip_prefix(b"null")?,
        _ => skip_number(text)?,
    };
    Some(text.split_at(text.len() - rest.len()))
}

#[inline(never)]
fn skip_nested(text: &[u8], depth: usize) -> Option<&[u8]> {
    match text[0] {
        _ if depth > MAX_DEPTH => None,
        b'{' => for_each_member(text, depth, |_, _| {}),
        _ => for_each_element(text, depth, |_| {}),
    }
}

/// Reads items between brackets, with commas between them, and returns what follows. `item` reads one item and returns
/// what follows it.
#[inline(always)]
fn for_each_item<'a>(
    text: &'a [u8],
    [open, close]: [u8; 2],
    mut item: impl FnMut(&'a [u8]) -> Option<&'a [u8]>,
) -> Option<&'a [u8]> {
    let mut rest = skip_space(text.strip_prefix(&[open])?);
    if let Some(after) = rest.strip_prefix(&[close]) {
        return Some(after);
    }
    loop {
        match skip_space(item(rest)?).split_first()? {
            (b',', after) => rest = skip_space(after),
            (end, after) => return (*end == close).then_some(after),
        }
    }
}

#[inline]
pub fn for_each_member<'a>(
    object: &'a [u8],
    depth: usize,
    mut visit: impl FnMut(Quoted<'a>, &'a [u8]),
) -> Option<&'a [u8]> {
    for_each_item(object, *b"{}", |member| {
        let (key, rest) = parse_string(member)?;
        let (value, rest) = split_value(skip_space(skip_space(rest).strip_prefix(b":")?), depth)?;
        visit(key, value);
        Some(rest)
    })
}

#[inline]
fn for_each_element<'a>(array: &'a [u8], depth: usize, mut visit: impl FnMut(&'a [u8])) -> Option<&'a [u8]> {
    for_each_item(array, *b"[]", |element| {
        split_value(element, depth).inspect(|(value, _)| visit(value)).map(|(_, rest)| rest)
    })
}

pub fn first_value(text: &[u8]) -> Option<&[u8]> {
    split_value(text, 0).map(|(value, _)| value)
}

/// Follows keys through nested objects in the one pass that checks them. `found` gets the last value reached and the
/// keys that are left, as happens when that value is not an object. Returns what follows the object.
pub fn descend<'a, 'k>(
    object: &'a [u8],
    keys: &'k [String],
    depth: usize,
    found: &mut Option<(&'a [u8], &'k [String])>,
) -> Option<&'a [u8]> {
    let (expected, deeper) = keys.split_first()?;
    for_each_item(object, *b"{}", |member| {
        let (key, rest) = parse_string(member)?;
        let value = skip_space(skip_space(rest).strip_prefix(b":")?);
        let is_selected = key.is(expected);
        if is_selected && !deeper.is_empty() && value.starts_with(b"{") && depth < MAX_DEPTH {
            *found = None;
            return descend(value, deeper, depth + 1, found);
        }
        let (value, rest) = split_value(value, depth)?;
        if is_selected {
            *found = Some((value, deeper));
        }
        Some(rest)
    })
}

/// `None` unless the text is an array.
pub fn split_elements(array: &[u8]) -> Option<Vec<&[u8]>> {
    let mut elements = Vec::new();
    for_each_element(array, 0, |element| elements.push(element))?;
    Some(elements)
}

/// Writes exactly one value as a function's result: a string without its quotes, and `None` for null.
pub fn write_bare(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match value {
        b"null" => None,
        [b'"', raw @ .., b'"'] if !raw.contains(&b'\\') => append_bytes(out, raw),
        [b'"', ..] => parse_string(value).map(|(text, _)| text.write(out)),
        _ => write_json(value, out),
    }
}

/// Hive parses a value and prints it again, which drops spaces and respells escapes and fractions.
fn write_json(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match value {
        [b'"', ..] => text::write_json_string(&parse_string(value)?.0.unescape(), out),
        [b'[', ..] => write_array(&split_elements(value)?, out)?,
        [b'{', ..] => {
            let mut members = indexmap::IndexMap::new();
            for_each_member(value, 0, |key, value| _ = members.insert(key.unescape(), value))?;
            out.push(b'{');
            for (index, (key, value)) in members.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                text::write_json_string(key, out);
                out.push(b':');
                write_json(value, out)?;
            }
            out.push(b'}');
        }
        b"-0" => out.push(b'0'),
        [b'-' | b'0'..=b'9', rest @ ..] if !rest.iter().all(u8::is_ascii_digit) => {
            text::write_double(text::parse_double(value)?, out)
        }
        _ => out.extend_from_slice(value),
    }
    Some(())
}

pub fn write_array(elements: &[&[u8]], out: &mut Vec<u8>) -> Option<()> {
    out.push(b'[');
    for (index, element) in elements.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_json(element, out)?;
    }
    append_bytes(out, "]")
}
