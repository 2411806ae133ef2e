//! Rewrites a `java.util.regex` pattern in the syntax of Rust's engines.

use std::fmt::Write;

/// What ends a line in Java, as the inside of a character class.
const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
const SPACES: &str = r" \t\n\x0B\f\r";
const HORIZONTAL_SPACES: &str = r" \t\xA0\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}";
const VERTICAL_SPACES: &str = r"\n\x0B\f\r\x{85}\x{2028}\x{2029}";

#[derive(Default)]
pub struct Translation {
    pub pattern: String,
    /// Whether it uses look-around, a back reference or possessiveness, which need a backtracking engine.
    pub backtracks: bool,
    /// Whether it has a `$` that may also match before a final line break.
    pub has_end_anchor: bool,
    /// The one text that it matches, if it has no special characters.
    pub literal: Option<String>,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    dot_all: bool,
    multiline: bool,
    comments: bool,
    unicode_classes: bool,
}

struct Translator<'a> {
    rest: &'a str,
    done: Translation,
    flags: Flags,
    /// The flags to restore as each open group closes.
    outer: Vec<Flags>,
    exact_end: bool,
}

/// Unless `exact_end`, the result is right only for texts that do not end in a line break.
pub fn translate(pattern: &str, exact_end: bool) -> Result<Translation, String> {
    let done = Translation { literal: Some(String::new()), ..Translation::default() };
    let mut translator = Translator { rest: pattern, done, flags: Flags::default(), outer: Vec::new(), exact_end };
    while let Some(next) = translator.next() {
        translator.translate_item(next)?;
    }
    Ok(translator.done)
}

impl<'a> Translator<'a> {
    fn translate_item(&mut self, next: char) -> Result<(), String> {
        match next {
            '\\' => return self.translate_escape(false),
            '[' => return self.translate_class(),
            '(' => return self.translate_group(),
            ')' => {
                self.flags = self.outer.pop().ok_or("Unmatched closing ')'")?;
                self.push_syntax(")");
            }
            '.' if self.flags.dot_all => self.push_syntax("(?s:.)"),
            '.' => self.push_syntax(&format!("[^{LINE_ENDS}]")),
            '^' if self.flags.multiline => self.push_syntax("(?m:^)"),
            '$' if self.flags.multiline => self.push_syntax("(?m:$)"),
            '$' => self.translate_end_anchor(),
            '^' | '|' => self.push_syntax(&next.to_string()),
            '*' | '+' | '?' | '{' => {
                if self.done.pattern.is_empty() && next != '{' {
                    return Err(format!("Dangling meta character '{next}'"));
                }
                self.push_syntax(&next.to_string());
                if next == '{' {
                    let is_count = |bounds: &&str| bounds.starts_with(|c: char| c.is_ascii_digit());
                    let bounds = self.consume_until('}').ok().filter(is_count).ok_or("Illegal repetition")?;
                    self.push_syntax(&format!("{bounds}}}"));
                }
                self.done.backtracks |= self.rest.starts_with('+');
            }
            '#' if self.flags.comments => self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest),
            _ if self.flags.comments && next.is_ascii_whitespace() => {}
            _ => self.push_character(next),
        }
        Ok(())
    }

    fn translate_end_anchor(&mut self) {
        self.done.has_end_anchor = true;
        self.done.backtracks |= self.exact_end;
        self.push_syntax(&if self.exact_end { format!(r"(?=(?:\r\n|[{LINE_ENDS}])?\z)") } else { r"\z".into() });
    }

    fn translate_group(&mut self) -> Result<(), String> {
        self.outer.push(self.flags);
        if let Some(opening) = ["?=", "?!", "?<=", "?<!", "?>"].into_iter().find(|opening| self.consume(opening)) {
            self.done.backtracks = true;
            self.push_syntax(&format!("({opening}"));
        } else if self.consume("?<") {
            let name = self.consume_until('>')?;
            self.push_syntax(&format!("(?P<{name}>"));
        } else if self.consume("?") {
            return self.translate_inline_flags();
        } else {
            self.push_syntax("(");
        }
        Ok(())
    }

    fn translate_inline_flags(&mut self) -> Result<(), String> {
        let (mut on, mut case) = (true, "");
        loop {
            match self.next() {
                Some('-') => on = false,
                Some('i') => case = if on { "i" } else { "-i" },
                Some('s') => self.flags.dot_all = on,
                Some('m') => self.flags.multiline = on,
                Some('x') => self.flags.comments = on,
                Some('U') => self.flags.unicode_classes = on,
                Some('u' | 'd') => {}
                Some(':') => break self.push_syntax(&format!("(?{case}:")),
                Some(')') => {
                    self.outer.pop();
                    break self.push_syntax(&if case.is_empty() { String::new() } else { format!("(?{case})") });
                }
                _ => return Err("Unknown inline modifier".into()),
            }
        }
        Ok(())
    }

    fn translate_class(&mut self) -> Result<(), String> {
        let (mut depth, mut at_start, mut may_start_range) = (1, true, false);
        self.open_class();
        while depth > 0 {
            let (next, before) = (self.next().ok_or("Unclosed character class")?, self.done.pattern.len());
            let ends_range = self.done.pattern.ends_with('-') && !self.done.pattern.ends_with(r"\-");
            match next {
                ']' if !at_start => {
                    depth -= 1;
                    self.push_syntax("]");
                }
                '[' => {
                    depth += 1;
                    self.open_class();
                }
                '&' if self.consume("&") => self.push_syntax("&&"),
                '-' if may_start_range && !self.rest.starts_with([']', '[']) => self.push_syntax("-"),
                '\\' => self.translate_escape(true)?,
                _ => self.push_character(next),
            }
            let added = &self.done.pattern[before..];
            may_start_range = !ends_range && !added.starts_with(['[', ']', '-', '&']);
            at_start = next == '[';
        }
        Ok(())
    }

    fn open_class(&mut self) {
        let opening = if self.consume("^") { "[^" } else { "[" };
        self.push_syntax(opening);
    }

    fn translate_escape(&mut self, in_class: bool) -> Result<(), String> {
        let letter = self.next().ok_or("Unexpected end after a backslash")?;
        let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
        match letter {
            'd' | 'D' | 'w' | 'W' | 's' | 'S' if self.flags.unicode_classes => {
                self.push_syntax(&format!(r"[\{letter}]"))
            }
            'd' | 'D' => self.push_syntax(&format!("[{negation}0-9]")),
            'w' | 'W' => self.push_syntax(&format!("[{negation}0-9A-Za-z_]")),
            's' | 'S' => self.push_syntax(&format!("[{negation}{SPACES}]")),
            'h' | 'H' => self.push_syntax(&format!("[{negation}{HORIZONTAL_SPACES}]")),
            'v' | 'V' => self.push_syntax(&format!("[{negation}{VERTICAL_SPACES}]")),
            'p' | 'P' => {
                let name = if self.consume("{") {
                    self.consume_until('}')?.into()
                } else {
                    self.next().map(String::from).unwrap_or_default()
                };
                self.push_syntax(&format!("[{negation}{}]", translate_property(&name)));
            }
            'Q' => {
                let quoted;
                (quoted, self.rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                quoted.chars().for_each(|quoted| self.push_character(quoted));
            }
            'R' if !in_class => self.push_syntax(&format!(r"(?:\r\n|[{VERTICAL_SPACES}])")),
            'b' | 'B' | 'A' | 'z' if !in_class => self.push_syntax(&format!(r"\{letter}")),
            'Z' if !in_class => self.translate_end_anchor(),
            '1'..='9' | 'G' | 'k' if !in_class => {
                let name = if letter == 'k' { format!("{}>", self.consume_until('>')?) } else { String::new() };
                self.done.backtracks = true;
                self.push_syntax(&format!(r"(?:\{letter}{name})"));
            }
            _ => {
                let escaped = self.parse_escaped_character(letter).ok_or("Illegal/unsupported escape sequence")?;
                self.push_character(escaped);
            }
        }
        Ok(())
    }

    fn parse_escaped_character(&mut self, letter: char) -> Option<char> {
        char::from_u32(match letter {
            't' => 9,
            'n' => 10,
            'f' => 12,
            'r' => 13,
            'a' => 7,
            'e' => 27,
            'c' => u32::from(self.next()?) ^ 64,
            '0' => {
                let max = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                self.parse_number(self.rest.chars().take(max).take_while(|digit| digit.is_digit(8)).count(), 8)?
            }
            'x' if self.consume("{") => u32::from_str_radix(self.consume_until('}').ok()?, 16).ok()?,
            'x' => self.parse_number(2, 16)?,
            'u' => match self.parse_number(4, 16)? {
                high @ 0xD800..0xDC00 if self.consume(r"\u") => {
                    0x10000 + ((high & 0x3ff) << 10 | self.parse_number(4, 16)? & 0x3ff)
                }
                // Half of a surrogate pair, in a range written to catch emoji, represents the characters that it can
                // begin or end.
                high @ 0xD800..0xDC00 => 0x10000 + ((high & 0x3ff) << 10),
                0xDC00..0xE000 => char::MAX.into(),
                unit => unit,
            },
            _ if letter.is_ascii_alphanumeric() => return None,
            _ => letter.into(),
        })
    }

    fn push_character(&mut self, character: char) {
        self.done.literal.iter_mut().for_each(|literal| literal.push(character));
        if character.is_alphanumeric() {
            self.done.pattern.push(character);
        } else {
            let _ = write!(self.done.pattern, r"\x{{{:x}}}", u32::from(character));
        }
    }

    fn push_syntax(&mut self, text: &str) {
        self.done.literal = None;
        self.done.pattern.push_str(text);
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn consume(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn consume_until(&mut self, end: char) -> Result<&'a str, String> {
        let (text, rest) = self.rest.split_once(end).ok_or_else(|| format!("Missing '{end}'"))?;
        self.rest = rest;
        Ok(text)
    }

    fn parse_number(&mut self, digits: usize, radix: u32) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(digits)?;
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok()
    }
}

/// What `\p{name}` matches, as the inside of a character class. Java's POSIX classes are of ASCII only.
fn translate_property(name: &str) -> String {
    match name {
        "Lower" | "Upper" | "ASCII" | "Alpha" | "Digit" | "Alnum" | "Punct" | "Graph" | "Print" | "Blank" | "Cntrl"
        | "XDigit" | "Space" => format!("[:{}:]", name.to_lowercase()),
        "javaLowerCase" => r"\p{Lowercase}".into(),
        "javaUpperCase" => r"\p{Uppercase}".into(),
        "javaWhitespace" => r"\s".into(),
        "javaDigit" => r"\d".into(),
        "javaLetter" => r"\p{L}".into(),
        "javaLetterOrDigit" => r"\p{L}\d".into(),
        "InCJKUnifiedIdeographs" | "InCJK_Unified_Ideographs" => r"\x{4e00}-\x{9fff}".into(),
        "InCombiningDiacriticalMarks" => r"\x{300}-\x{36f}".into(),
        "InBasicLatin" | "InBasic_Latin" => "[:ascii:]".into(),
        _ => format!(r"\p{{{}}}", name.strip_prefix("Is").unwrap_or(name)),
    }
}
