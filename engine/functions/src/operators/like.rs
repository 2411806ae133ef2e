//! LIKE. `%` is any text and `_` any character; a backslash escapes those two, and is otherwise itself.

use datafusion_expr::{Expr, Operator};
use memchr::memmem::Finder;
use skep_types::{HiveType, Result};

use super::logic::build_balanced_tree;
use crate::batch::Compiled;
use crate::call::Call;
use crate::function::Function as F;
use crate::{TypedExpr, cast, null};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "text LIKE pattern",
        "Whether the text fits a pattern in which `%` is any text and `_` any character.",
        "'hive' like 'h_v%' => true",
        bind_like,
    )
    .named("like"),
    F::scalar(
        "text LIKE ANY (pattern, ...)",
        "Whether it fits one of them.",
        "'hive' like any ('a%', 'h%') => true",
        |call| bind_like_any_or_all(call, Operator::Or),
    )
    .named("likeany"),
    F::scalar(
        "text LIKE ALL (pattern, ...)",
        "Whether it fits them all.",
        "'hive' like all ('a%', 'h%') => false",
        |call| bind_like_any_or_all(call, Operator::And),
    )
    .named("likeall"),
];

fn bind_like(mut call: Call) -> Result<TypedExpr> {
    call.check_argument_count(2, 2)?;
    call.convert_all(&HiveType::String)?;
    // Arrow is quick at prefixes and suffixes, and a prefix can prune. For the rest it compiles a regular expression.
    if call.as_constant_str(1).is_some_and(|pattern| !pattern.trim_matches('%').contains(['%', '_', '\\'])) {
        let [text, pattern] = call.take_operands()?;
        return Ok(TypedExpr::new(text.expr.like(pattern.expr), HiveType::Boolean));
    }
    let pattern = Compiled::new(&call, 1, |pattern| Ok(Pattern::new(pattern)))?;
    call.bind_kernel(HiveType::Boolean, move |batch| {
        let mut pattern = pattern.clone();
        batch.map_booleans(|row| Some(pattern.get(row)?.matches(row.str(0))))
    })
}

fn bind_like_any_or_all(call: Call, operator: Operator) -> Result<TypedExpr> {
    call.check_argument_count(2, usize::MAX)?;
    // Unlike OR and AND, Hive returns NULL for a NULL pattern regardless of the others.
    if call.args.iter().any(|arg| arg.constant().is_some_and(|value| value.is_null())) {
        return cast(null(), &HiveType::Boolean, call.cx);
    }
    call.bind_expansion(|mut call| {
        let text = call.args.remove(0);
        let tests =
            call.args.into_iter().map(|pattern| Ok(crate::call("like", vec![text.clone(), pattern], call.cx)?.expr));
        Ok(build_balanced_tree(tests.collect::<Result<Vec<Expr>>>()?, operator))
    })
}

/// The parts between the `%` signs.
#[derive(Clone)]
struct Pattern(Vec<Segment>);

#[derive(Clone)]
struct Segment {
    /// `None` is any character.
    characters: Vec<Option<char>>,
    /// Present if there is no `_`.
    finder: Option<Finder<'static>>,
}

impl Pattern {
    fn new(pattern: &str) -> Self {
        let (mut segments, mut current, mut rest) = (Vec::new(), Vec::new(), pattern.chars().peekable());
        while let Some(next) = rest.next() {
            match next {
                '%' => segments.push(std::mem::take(&mut current)),
                '_' => current.push(None),
                '\\' => current.push(rest.next_if(|c| matches!(c, '%' | '_')).or(Some('\\'))),
                other => current.push(Some(other)),
            }
        }
        segments.push(current);
        let segment = |characters: Vec<Option<char>>| {
            let plain: Option<String> = characters.iter().copied().collect();
            Segment { finder: plain.map(|plain| Finder::new(&plain).into_owned()), characters }
        };
        Self(segments.into_iter().map(segment).collect())
    }

    fn matches(&self, text: &str) -> bool {
        match self.0.as_slice() {
            [first, middle @ .., last] => {
                let rest = first.strip_from_start(text).and_then(|rest| last.strip_from_end(rest));
                rest.and_then(|rest| middle.iter().try_fold(rest, |rest, segment| segment.skip_past(rest))).is_some()
            }
            whole => whole.iter().all(|only| only.strip_from_start(text) == Some("")),
        }
    }
}

fn matches_at(expected: &Option<char>, found: Option<char>) -> bool {
    found.is_some() && (expected.is_none() || *expected == found)
}

impl Segment {
    fn strip_from_start<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut rest = text.chars();
        self.characters.iter().all(|expected| matches_at(expected, rest.next())).then_some(rest.as_str())
    }

    fn strip_from_end<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut rest = text.chars();
        self.characters.iter().rev().all(|expected| matches_at(expected, rest.next_back())).then_some(rest.as_str())
    }

    /// Returns the text after the segment's first match.
    fn skip_past<'a>(&self, text: &'a str) -> Option<&'a str> {
        match &self.finder {
            Some(finder) => text.get(finder.find(text.as_bytes())? + finder.needle().len()..),
            None => text.char_indices().find_map(|(index, _)| self.strip_from_start(&text[index..])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_hive() {
        for (text, pattern, expected) in [
            ("special requests", "%special%requests%", true),
            ("requests special", "%special%requests%", false),
            ("aba", "ab%ba", false),
            ("añb", "a_b", true),
            ("a_b", r"a\_b", true),
            ("axb", r"a\_b", false),
            (r"a\b", r"a\b", true),
            ("xaybz", "%a_b%", true),
            ("", "%%", true),
            ("", "_", false),
        ] {
            assert_eq!(Pattern::new(pattern).matches(text), expected, "{text} {pattern}");
        }
    }
}
