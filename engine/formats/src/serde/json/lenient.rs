//! The superset of JSON that OpenX's SerDe accepts, which no JSON library implements.
//!
//! Strings may be in single quotes or unquoted, and may contain control characters. `=` and `=>` may replace `:`, and
//! `;` may replace `,`. A trailing separator is allowed, and an omitted array element is null. Duplicate keys are errors.

use std::hash::BuildHasher;

use skep_types::text;

use super::{SyntaxError, strings};
use crate::malformed::format_sample;

const MAX_DEPTH: usize = 256;

/// Detects duplicate keys by their hashes. One instance is reused for many lines.
pub struct DuplicateCheck {
    ignores_case: bool,
    hasher: hashbrown::DefaultHashBuilder,
    /// The hash and offset of each key of the objects that are open.
    keys: Vec<(u64, usize)>,
    lowercase_key: Vec<u8>,
}

impl DuplicateCheck {
    pub fn new(ignores_case: bool) -> Self {
        Self { ignores_case, hasher: Default::default(), keys: Vec::new(), lowercase_key: Vec::new() }
    }

    fn add_key(&mut self, key: &[u8], offset: usize) {
        let key = strings::decode_key(key, self.ignores_case);
        let mut key = &*key;
        if self.ignores_case && key.iter().any(u8::is_ascii_uppercase) {
            self.lowercase_key.clear();
            self.lowercase_key.extend(key.iter().map(u8::to_ascii_lowercase));
            key = &self.lowercase_key;
        }
        self.keys.push((self.hasher.hash_one(key), offset));
    }

    /// Removes the keys from `start` on, and returns the offset of one that is a duplicate among them.
    fn close_object(&mut self, start: usize) -> Option<usize> {
        let keys = &mut self.keys[start..];
        keys.sort_unstable();
        let duplicate = keys.windows(2).find(|pair| pair[0].0 == pair[1].0).map(|pair| pair[1].1);
        self.keys.truncate(start);
        duplicate
    }
}

/// Calls `visit` with the text of each key and value of the object that starts `text`. Returns what follows it.
pub fn visit_members<'a>(
    text: &'a [u8],
    duplicate_check: Option<&mut DuplicateCheck>,
    visit: impl FnMut(&'a [u8], &'a [u8]),
) -> Result<&'a [u8], SyntaxError> {
    let mut scanner = Scanner::new(text, duplicate_check);
    if !scanner.consume(b"{") {
        return Err(scanner.create_error("expected '{'"));
    }
    scanner.scan_members(0, visit)?;
    Ok(&text[scanner.position..])
}

/// Calls `visit` with the text of each element of the array that starts `text`. Returns what follows it.
pub fn visit_elements<'a>(
    text: &'a [u8],
    duplicate_check: Option<&mut DuplicateCheck>,
    visit: impl FnMut(&'a [u8]),
) -> Result<&'a [u8], SyntaxError> {
    let mut scanner = Scanner::new(text, duplicate_check);
    if !scanner.consume(b"[") {
        return Err(scanner.create_error("expected '['"));
    }
    scanner.scan_elements(0, visit)?;
    Ok(&text[scanner.position..])
}

struct Scanner<'a, 'b> {
    text: &'a [u8],
    position: usize,
    duplicate_check: Option<&'b mut DuplicateCheck>,
}

impl<'a, 'b> Scanner<'a, 'b> {
    fn new(text: &'a [u8], mut duplicate_check: Option<&'b mut DuplicateCheck>) -> Self {
        if let Some(check) = &mut duplicate_check {
            check.keys.clear();
        }
        Self { text, position: 0, duplicate_check }
    }

    #[cold]
    fn create_error(&self, cause: &str) -> SyntaxError {
        format!("{cause} at byte {}", self.position + 1).into()
    }

    /// Skips white space, and returns the next byte.
    #[inline]
    fn peek_byte(&mut self) -> Option<u8> {
        while let Some(1..=b' ') = self.text.get(self.position) {
            self.position += 1;
        }
        self.text.get(self.position).copied()
    }

    /// Consumes the next byte if it is one of `expected`.
    #[inline]
    fn consume<const N: usize>(&mut self, expected: &[u8; N]) -> bool {
        let is_expected = self.peek_byte().is_some_and(|byte| expected.contains(&byte));
        self.position += usize::from(is_expected);
        is_expected
    }

    fn scan_members(&mut self, depth: usize, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Result<(), SyntaxError> {
        let first_key = self.duplicate_check.as_ref().map_or(0, |check| check.keys.len());
        while !self.consume(b"}") {
            let key_offset = self.position;
            let key = self.scan_value(depth)?;
            if let Some(check) = &mut self.duplicate_check {
                check.add_key(key, key_offset);
            }
            if !self.consume(b":") {
                if !self.consume(b"=") {
                    return Err(self.create_error("expected ':'"));
                }
                self.position += usize::from(self.text.get(self.position) == Some(&b'>'));
            }
            visit(key, self.scan_value(depth)?);
            if !self.consume(b",;") && self.peek_byte() != Some(b'}') {
                return Err(self.create_error("expected ',' or '}'"));
            }
        }
        let Some(offset) = self.duplicate_check.as_mut().and_then(|check| check.close_object(first_key)) else {
            return Ok(());
        };
        let key = format_sample(Scanner::new(&self.text[offset..], None).scan_value(depth)?);
        Err(format!("duplicate key {key} (case is ignored unless 'case.insensitive'='false')").into())
    }

    fn scan_elements(&mut self, depth: usize, mut visit: impl FnMut(&'a [u8])) -> Result<(), SyntaxError> {
        while !self.consume(b"]") {
            visit(if self.peek_byte() == Some(b',') { b"" } else { self.scan_value(depth)? });
            if !self.consume(b",;") && self.peek_byte() != Some(b']') {
                return Err(self.create_error("expected ',' or ']'"));
            }
        }
        Ok(())
    }

    fn scan_value(&mut self, depth: usize) -> Result<&'a [u8], SyntaxError> {
        let first = self.peek_byte();
        let start = self.position;
        match first {
            Some(quote @ (b'"' | b'\'')) => self.skip_string(quote)?,
            Some(b'{' | b'[') if depth >= MAX_DEPTH => return Err(self.create_error("nesting is too deep")),
            Some(b'{') => {
                self.position += 1;
                self.scan_members(depth + 1, |_, _| {})?;
            }
            Some(b'[') => {
                self.position += 1;
                self.scan_elements(depth + 1, |_| {})?;
            }
            _ => return self.scan_unquoted(),
        }
        Ok(&self.text[start..self.position])
    }

    fn scan_unquoted(&mut self) -> Result<&'a [u8], SyntaxError> {
        let is_delimiter = |byte: &u8| {
            matches!(byte, ..b' ' | b',' | b':' | b']' | b'}' | b'/' | b'\\' | b'"' | b'[' | b'{' | b';' | b'=' | b'#')
        };
        let remainder = &self.text[self.position..];
        let length = remainder.iter().position(is_delimiter).unwrap_or(remainder.len());
        if length == 0 {
            return Err(self.create_error("expected a value"));
        }
        self.position += length;
        Ok(text::trim(&remainder[..length]))
    }

    fn skip_string(&mut self, quote: u8) -> Result<(), SyntaxError> {
        self.position += 1;
        while let Some(offset) = memchr::memchr2(quote, b'\\', &self.text[self.position..]) {
            self.position += offset;
            self.position += match &self.text[self.position..] {
                [b'\\', b'b' | b't' | b'n' | b'f' | b'r' | b'a' | b'v' | b'"' | b'\'' | b'\\' | b'/', ..] => 2,
                escape @ [b'\\', ..] if strings::parse_unicode_escape(escape).is_some() => 6,
                [b'\\', ..] => return Err(self.create_error("invalid escape")),
                _ => {
                    self.position += 1;
                    return Ok(());
                }
            };
        }
        Err(self.create_error("unterminated string"))
    }
}
