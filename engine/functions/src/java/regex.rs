//! Java's regular expressions, each run on the quickest engine that can.

use std::ops::Range;

use memchr::memmem::Finder;
use skep_types::regex_syntax::{Translation, translate};
use skep_types::{Error, Result};

/// The maximum number of backtracking steps on one text.
const BACKTRACK_LIMIT: usize = 10_000_000;

#[derive(Clone)]
pub struct Regex {
    engine: Engine,
    /// For texts that end in a line break, before which Java's `$` also matches.
    before_line_break: Option<Box<Engine>>,
    /// The name of each group, from the whole match on.
    names: Vec<Option<String>>,
    /// Where each group was in the last match.
    groups: Vec<Option<Range<usize>>>,
}

#[derive(Clone)]
enum Engine {
    Literal(Box<Finder<'static>>),
    Automaton(regex::Regex, regex::CaptureLocations),
    Backtracking(Box<fancy_regex::Regex>),
}

impl Engine {
    fn new(translation: &Translation) -> Result<Self, String> {
        Ok(match &translation.literal {
            Some(literal) => Self::Literal(Box::new(Finder::new(literal).into_owned())),
            None if translation.backtracks => {
                let built =
                    fancy_regex::RegexBuilder::new(&translation.pattern).backtrack_limit(BACKTRACK_LIMIT).build();
                Self::Backtracking(Box::new(built.map_err(|error| error.to_string())?))
            }
            None => {
                // The last line has the cause. Those before it quote the translation, which the user never wrote.
                let cause =
                    |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                let regex = regex::Regex::new(&translation.pattern).map_err(cause)?;
                let locations = regex.capture_locations();
                Self::Automaton(regex, locations)
            }
        })
    }
}

impl Regex {
    pub fn new(pattern: &str) -> Result<Self> {
        Self::compile(pattern)
            .map_err(|cause| Error::semantic(format!("Invalid regular expression '{pattern}': {cause}")))
    }

    fn compile(pattern: &str) -> Result<Self, String> {
        let translation = translate(pattern, false)?;
        let engine = Engine::new(&translation)?;
        let exact = || Engine::new(&translate(pattern, true)?).map(Box::new);
        let names: Vec<_> = match &engine {
            Engine::Literal(_) => vec![None],
            Engine::Automaton(regex, _) => regex.capture_names().map(|name| name.map(String::from)).collect(),
            Engine::Backtracking(regex) => regex.capture_names().map(|name| name.map(String::from)).collect(),
        };
        let before_line_break = translation.has_end_anchor.then(exact).transpose()?;
        Ok(Self { engine, before_line_break, groups: vec![None; names.len()], names })
    }

    /// Not counting the whole match.
    pub fn group_count(&self) -> usize {
        self.names.len() - 1
    }

    pub fn find_group_index(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|group_name| group_name.as_deref() == Some(name))
    }

    /// Where a group was in the last match that asked for groups; `None` if it took no part.
    pub fn group(&self, number: usize) -> Option<Range<usize>> {
        self.groups.get(number)?.clone()
    }

    /// The one byte that the pattern matches, if it is that simple.
    pub fn as_byte(&self) -> Option<u8> {
        match &self.engine {
            Engine::Literal(finder) => <[u8; 1]>::try_from(finder.needle()).ok().map(|[byte]| byte),
            _ => None,
        }
    }

    pub fn is_match(&mut self, text: &str) -> Result<bool> {
        match &self.engine {
            Engine::Automaton(regex, _) if self.before_line_break.is_none() || !ends_in_line_break(text) => {
                Ok(regex.is_match(text))
            }
            _ => Ok(self.find(text, 0, false)?.is_some()),
        }
    }

    /// The first match at or after `start`.
    #[inline]
    pub fn find(&mut self, text: &str, start: usize, with_groups: bool) -> Result<Option<Range<usize>>> {
        let exact = self.before_line_break.as_deref_mut().filter(|_| ends_in_line_break(text));
        self.groups[0] = match exact.unwrap_or(&mut self.engine) {
            Engine::Literal(finder) => {
                finder.find(&text.as_bytes()[start..]).map(|index| start + index..start + index + finder.needle().len())
            }
            Engine::Automaton(regex, _) if !with_groups => regex.find_at(text, start).map(|found| found.range()),
            Engine::Automaton(regex, locations) => {
                let found = regex.captures_read_at(locations, text, start).map(|found| found.range());
                self.groups
                    .iter_mut()
                    .enumerate()
                    .for_each(|(index, group)| *group = locations.get(index).map(|(from, to)| from..to));
                found
            }
            Engine::Backtracking(regex) => {
                let failed = |error| Error::execution(format!("A regular expression failed: {error}"));
                let Some(found) = regex.captures_from_pos(text, start).map_err(failed)? else { return Ok(None) };
                self.groups
                    .iter_mut()
                    .enumerate()
                    .for_each(|(index, group)| *group = found.get(index).map(|part| part.range()));
                self.group(0)
            }
        };
        Ok(self.group(0))
    }

    /// Visits the matches as `Matcher.find` returns them. Unlike Rust's iterators, it allows an empty match just after
    /// another match.
    pub fn for_each_match(
        &mut self,
        text: &str,
        with_groups: bool,
        mut visit: impl FnMut(&Self, Range<usize>) -> bool,
    ) -> Result<()> {
        let mut start = 0;
        while start <= text.len()
            && let Some(found) = self.find(text, start, with_groups)?
        {
            let step = || text[found.end..].chars().next().map_or(1, char::len_utf8);
            start = found.end + if found.is_empty() { step() } else { 0 };
            if !visit(self, found) {
                break;
            }
        }
        Ok(())
    }

    /// Visits at most `limit` parts of a text, as `String.split` splits it. Empty parts at the end are kept.
    #[inline]
    pub fn split<'t>(&mut self, text: &'t str, limit: usize, mut visit: impl FnMut(&'t str)) -> Result<()> {
        let (mut start, mut parts) = (0, 1);
        let mut cut = |separator_range: Range<usize>| {
            if separator_range.end > 0 {
                visit(&text[start..separator_range.start]);
                (start, parts) = (separator_range.end, parts + 1);
            }
            parts < limit
        };
        match self.as_byte() {
            Some(separator) => {
                _ = text.bytes().enumerate().all(|(index, byte)| byte != separator || cut(index..index + 1))
            }
            None => self.for_each_match(text, false, |_, found| cut(found))?,
        }
        visit(&text[start..]);
        Ok(())
    }
}

fn ends_in_line_break(text: &str) -> bool {
    text.ends_with(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'])
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;

    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_java() {
        for (pattern, text, expected) in [
            (r"\w+", "añb", Some("a")),
            (r"[\w-.]+", "a-b.c d", Some("a-b.c")),
            (r"[a-c-e]+", "d-eb", Some("-eb")),
            (r"[]a]+", "x]a", Some("]a")),
            (r"[a-z&&[^aeiou]]+", "abcde", Some("bcd")),
            (r"\Q.*\E+", "a.**", Some(".**")),
            (r"a.b", "a\rb", None),
            (r"(?s)a.b", "a\rb", Some("a\rb")),
            (r"b$", "ab\n", Some("b")),
            (r"a++a", "aaa", None),
            (r"(?<=a)(?<x>b)\k<x>", "abb", Some("bb")),
            (r"(?i)\p{Alpha}\u0042\0103\x44", "abcd", Some("abcd")),
            (r"[\u4e00-\u9fa5]+", "a中文", Some("中文")),
            (r"[\ud800\udc00-\udbff\udfff]", "a😀", Some("😀")),
            (r"\<a}\_", "<a}_", Some("<a}_")),
        ] {
            let found = Regex::new(pattern).unwrap().find(text, 0, true).unwrap();
            assert_eq!(found.map(|found| &text[found]), expected, "{pattern}");
        }
        for pattern in ["*", "(", ")", "[", "a{", r"\y", "\\"] {
            assert!(Regex::new(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn any_pattern_compiles_or_is_refused() {
        let segments =
            ["\\", "[", "]", "(", ")", "?", "<", ">", "{", "}", "1", "-", "^", "$", "é", "u", "p", "+", "|", "Q", "0"];
        let mut random = StdRng::seed_from_u64(1);
        let mut compiled = 0;
        for _ in 0..2000 {
            let pattern: String = (0..5).map(|_| *segments.choose(&mut random).unwrap()).collect();
            if let Ok(mut regex) = Regex::new(&pattern) {
                regex.split("é1-u\n", usize::MAX, |_| compiled += 1).unwrap();
            }
        }
        assert!(compiled > 100);
    }
}
