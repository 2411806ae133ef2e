//! The HiveQL lexer. sqlparser's tokenizer misreads `1L`, `2020_sales` and Hive's escape sequences.

use crate::{ParseError, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword or an unquoted name.
    Word,
    /// A name in backticks.
    QuotedName,
    Number,
    String,
    Symbol,
    End,
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: TokenKind,
    /// As written, quotes included.
    pub text: &'a str,
    pub offset: usize,
}

impl Token<'_> {
    /// Whether the token is one of the keywords or symbols in `words`, ignoring case.
    pub fn is_any_of(&self, words: &[&str]) -> bool {
        words.iter().any(|word| word.eq_ignore_ascii_case(self.text))
    }
}

/// Ordered by decreasing length. `>>` is not a symbol, because it closes two nested types.
const SYMBOLS: [&str; 29] = [
    "<=>", "<=", ">=", "<>", "!=", "==", "||", "&&", "=", "<", ">", "!", "+", "-", "*", "/", "%", "&", "|", "^", "~",
    "(", ")", "[", "]", ",", ".", ":", ";",
];

/// Returns the tokens of `sql`, ending with [`TokenKind::End`]. Comments and hints are dropped.
pub fn tokenize(sql: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut offset = skip_trivia(sql, 0)?;
    while offset < sql.len() {
        let rest = &sql[offset..];
        let after_name = tokens.last().is_some_and(|last| {
            last.offset + last.text.len() == offset && matches!(last.kind, TokenKind::Word | TokenKind::QuotedName)
        });
        let after_dot = tokens.last().is_some_and(|last| last.text == ".");
        // In `db.1st` and `t.1` the dot separates names, and starts no fraction.
        let number = if after_dot || (after_name && rest.starts_with('.')) { None } else { scan_number(rest) };
        let (kind, length) = match (rest.as_bytes()[0], number) {
            (_, Some(length)) => (TokenKind::Number, length),
            (b'\'' | b'"', _) => {
                (TokenKind::String, scan_quoted(rest).ok_or_else(|| unterminated_error("string", offset))?)
            }
            (b'`', _) => (TokenKind::QuotedName, scan_quoted(rest).ok_or_else(|| unterminated_error("name", offset))?),
            _ if rest.starts_with(is_name_char) => (TokenKind::Word, scan_name(rest)),
            _ => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
                Some(symbol) => (TokenKind::Symbol, symbol.len()),
                None => {
                    let character = rest.chars().next().unwrap_or_default();
                    return Err(ParseError::new(format!("character '{character}' not supported here"), offset));
                }
            },
        };
        tokens.push(Token { kind, text: &rest[..length], offset });
        offset = skip_trivia(sql, offset + length)?;
    }
    tokens.push(Token { kind: TokenKind::End, text: "", offset: sql.trim_end().len() });
    Ok(tokens)
}

/// Returns the offset of the first character from `offset` on that is not whitespace or a part of a comment.
pub fn skip_trivia(sql: &str, mut offset: usize) -> Result<usize> {
    loop {
        let rest = sql[offset..].trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        offset = sql.len() - rest.len();
        if rest.starts_with("--") {
            offset += rest.find(['\n', '\r']).unwrap_or(rest.len());
        } else if let Some(comment) = rest.strip_prefix("/*") {
            offset += comment.find("*/").ok_or_else(|| unterminated_error("comment", offset))? + 4;
        } else {
            return Ok(offset);
        }
    }
}

fn unterminated_error(construct: &str, offset: usize) -> ParseError {
    ParseError::new(format!("unterminated {construct}"), offset)
}

pub fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// Returns the length in bytes of the name at the start of `text`.
pub fn scan_name(text: &str) -> usize {
    text.find(|c| !is_name_char(c)).unwrap_or(text.len())
}

/// Returns the length of the number at the start of `text`, or `None`, also for a name that begins with digits, such as `2020_sales`.
fn scan_number(text: &str) -> Option<usize> {
    let skip_digits = |start: usize| start + text[start..].bytes().take_while(u8::is_ascii_digit).count();
    let integer_end = skip_digits(0);
    let mut end = if text[integer_end..].starts_with('.') { skip_digits(integer_end + 1) } else { integer_end };
    if !text[..end].bytes().any(|byte| byte.is_ascii_digit()) {
        return None;
    }
    if text[end..].starts_with(['e', 'E']) {
        let exponent = end + 1 + usize::from(text[end + 1..].starts_with(['+', '-']));
        if skip_digits(exponent) > exponent {
            end = skip_digits(exponent);
        }
    }
    let suffix = &text[end..end + scan_name(&text[end..])];
    if ["", "l", "s", "y", "bd", "d"].iter().any(|valid_suffix| valid_suffix.eq_ignore_ascii_case(suffix)) {
        return Some(end + suffix.len());
    }
    // `1.5x` is a number and a name, and `15x` one name.
    text[integer_end..].starts_with('.').then_some(end)
}

/// Returns the length of the quoted token at the start of `text`, or `None` if it is unterminated.
fn scan_quoted(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let (quote, mut offset) = (bytes[0], 1);
    loop {
        match *bytes.get(offset)? {
            b'\\' if quote != b'`' => offset += 2,
            b'`' if quote == b'`' && bytes.get(offset + 1) == Some(&b'`') => offset += 2,
            byte if byte == quote => return Some(offset + 1),
            _ => offset += 1,
        }
    }
}

/// Returns the value of a string token, by Hive's rules: `\uXXXX`, three octal digits up to `\177`, and MySQL's letters.
/// `\%` and `\_` keep their backslash, for LIKE.
pub fn unescape_string_literal(quoted: &str) -> String {
    let mut rest = &quoted[1..quoted.len() - 1];
    if !rest.contains('\\') {
        return rest.to_string();
    }
    // UTF-16, so that two escaped surrogates make one character.
    let mut units: Vec<u16> = Vec::with_capacity(rest.len());
    while let Some((literal, escape)) = rest.split_once('\\') {
        units.extend(literal.encode_utf16());
        let parse_code_unit = |digits: Option<&str>, radix| {
            u16::from_str_radix(digits.filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?, radix).ok()
        };
        let letter = escape.chars().next().unwrap_or('\\');
        rest = if let Some(unit) = parse_code_unit(escape.get(1..5), 16).filter(|_| letter == 'u') {
            units.push(unit);
            &escape[5..]
        } else if let Some(unit) = parse_code_unit(escape.get(..3), 8).filter(|unit| *unit < 128) {
            units.push(unit);
            &escape[3..]
        } else {
            if matches!(letter, '%' | '_') {
                units.push(u16::from(b'\\'));
            }
            let value = match letter {
                '0' => '\0',
                'b' => '\u{8}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'Z' => '\u{1a}',
                other => other,
            };
            units.extend_from_slice(value.encode_utf16(&mut [0; 2]));
            escape.get(letter.len_utf8()..).unwrap_or_default()
        };
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_tokens(sql: &str) -> String {
        let tokens = tokenize(sql).unwrap();
        let marked = tokens.iter().map(|token| match token.kind {
            TokenKind::Number => format!("#{}", token.text),
            _ => token.text.to_string(),
        });
        marked.collect::<Vec<_>>().join(" ").trim_end().to_string()
    }

    #[test]
    fn distinguishes_numbers_from_names() {
        assert_eq!(
            format_tokens("1L 1.5BD .5 1. 1e-3 2D 15x 2020_sales"),
            "#1L #1.5BD #.5 #1. #1e-3 #2D 15x 2020_sales"
        );
        assert_eq!(format_tokens("db.1st a[0]._c1 1e"), "db . 1st a [ #0 ] . _c1 1e");
    }

    #[test]
    fn skips_comments_and_hints_outside_quotes() {
        assert_eq!(format_tokens("a /*+ x */ '--' -- b\r\n`c``--` <=>"), "a '--' `c``--` <=>");
    }

    #[test]
    fn unescapes_like_hive() {
        assert_eq!(unescape_string_literal(r"'\001\t\u4e2d\'\\'"), "\u{1}\t中'\\");
        assert_eq!(unescape_string_literal(r"'\d\%\_\0\200'"), "d\\%\\_\u{0}200");
        assert_eq!(unescape_string_literal(r"'\ud83d\ude00'"), "😀");
    }
}
