//! Functions that accept a regular expression, in Java's syntax.

use skep_types::{Error, HiveType, Result, ViewBuilder};

use super::nested::build_map_array;
use crate::batch::{Compiled, append_bytes};
use crate::call::Call;
use crate::function::Function as F;
use crate::java::regex::Regex;
use crate::literal::int;
use crate::{TypedExpr, string_literal};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "text RLIKE pattern",
        "Whether the pattern matches anywhere in the text.",
        "'hive' rlike '^h.v' => true",
        bind_rlike,
    )
    .named("rlike")
    .alias("regexp"),
    F::scalar(
        "regexp_extract(string text, string pattern[, int group])",
        "A group of the first match, the first unless given; empty if there is no match.",
        r"regexp_extract('100-200', '(\\d+)-(\\d+)', 2) => 200",
        bind_regexp_extract,
    ),
    F::scalar(
        "regexp_replace(string text, string pattern, string replacement)",
        "Replaces each match. `$1` and `${name}` stand for groups.",
        r"regexp_replace('100-200', '(\\d)0+', '<$1>') => <1>-<2>",
        bind_regexp_replace,
    ),
    F::scalar(
        "split(string text, string pattern)",
        "The parts between the matches.",
        r#"split('a,b,', ',') => ["a","b",""]"#,
        bind_split,
    ),
    F::scalar(
        "str_to_map(string text[, string between_entries[, string within_entry]])",
        "Reads a map, whose separators are patterns: `,` and `:` unless given. NULL gives an empty map.",
        r#"str_to_map('a:1,b') => {"a":"1","b":null}"#,
        bind_str_to_map,
    ),
];

fn bind_rlike(mut call: Call) -> Result<TypedExpr> {
    call.check_argument_count(2, 2)?;
    call.convert_all(&HiveType::String)?;
    let pattern = Compiled::new(&call, 1, Regex::new)?;
    call.bind_kernel(HiveType::Boolean, move |batch| {
        let mut pattern = pattern.clone();
        // In Hive the empty pattern matches nothing.
        batch.map_booleans(|row| Some(!row.str(1).is_empty() && row.check(pattern.get(row)?.is_match(row.str(0)))?))
    })
}

fn missing_group_error(group: impl std::fmt::Display) -> Error {
    Error::execution(format!("No group {group} in the regular expression"))
}

fn bind_regexp_extract(mut call: Call) -> Result<TypedExpr> {
    call.set_default_argument(2, int(1));
    let pattern = Compiled::new(&call, 1, Regex::new)?;
    call.bind_kernel(HiveType::String, move |batch| {
        let mut pattern = pattern.clone();
        batch.map_substrings(|row| {
            let (text, regex, group) = (row.str(0), pattern.get(row)?, row.int(2));
            match row.check(regex.find(text, 0, group != 0))? {
                None => Some(""),
                Some(_) if group as usize > regex.group_count() => row.fail(missing_group_error(group)),
                Some(_) => text.get(regex.group(group as usize)?),
            }
        })
    })
}

fn bind_regexp_replace(call: Call) -> Result<TypedExpr> {
    let pattern = Compiled::new(&call, 1, Regex::new)?;
    call.bind_kernel(HiveType::String, move |batch| {
        let mut pattern = pattern.clone();
        batch.map_bytes(|row, out| {
            let (text, replacement, mut start) = (row.str(0), row.str(2), 0);
            let is_plain = !replacement.bytes().any(|byte| matches!(byte, b'$' | b'\\'));
            row.check(pattern.get(row)?.for_each_match(text, !is_plain, |regex, found| {
                append_bytes(out, &text[start..found.start]);
                start = found.end;
                let before = out.len();
                let written = if is_plain {
                    append_bytes(out, replacement)
                } else {
                    row.check(expand_replacement(replacement, regex, text, out))
                };
                written.and_then(|()| row.reserve(out.len() - before)).is_some()
            }))?;
            append_bytes(out, &text[start..])
        })
    })
}

/// Writes a replacement as `Matcher.appendReplacement` does.
fn expand_replacement(replacement: &str, regex: &Regex, text: &str, out: &mut Vec<u8>) -> Result<()> {
    let invalid = || Error::execution(format!("Illegal group reference or escape in the replacement '{replacement}'"));
    let mut rest = replacement.as_bytes();
    loop {
        let group;
        (group, rest) = match rest {
            [] => return Ok(()),
            [b'$', b'{', tail @ ..] => {
                let end = memchr::memchr(b'}', tail).ok_or_else(invalid)?;
                let name = String::from_utf8_lossy(&tail[..end]);
                (regex.find_group_index(&name).ok_or_else(|| missing_group_error(name))?, &tail[end + 1..])
            }
            [b'$', first @ b'0'..=b'9', tail @ ..] => {
                // Further digits belong to the number for as long as there is such a group.
                let (mut group, mut tail) = (usize::from(first - b'0'), tail);
                while let [digit @ b'0'..=b'9', after @ ..] = tail
                    && group * 10 + usize::from(digit - b'0') <= regex.group_count()
                {
                    (group, tail) = (group * 10 + usize::from(digit - b'0'), after);
                }
                if group > regex.group_count() {
                    return Err(missing_group_error(group));
                }
                (group, tail)
            }
            [b'$', ..] | [b'\\'] => return Err(invalid()),
            [b'\\', byte, tail @ ..] | [byte, tail @ ..] => {
                out.push(*byte);
                rest = tail;
                continue;
            }
        };
        append_bytes(out, regex.group(group).map_or("", |range| &text[range]));
    }
}

fn bind_split(call: Call) -> Result<TypedExpr> {
    let pattern = Compiled::new(&call, 1, Regex::new)?;
    call.bind_kernel(HiveType::array(HiveType::String), move |batch| {
        let (mut pattern, mut parts) = (pattern.clone(), ViewBuilder::text(batch.rows * 4));
        let shape = batch.build_list_offsets(|row| {
            row.check(pattern.get(row)?.split(row.str(0), usize::MAX, |part| parts.push(part)))?;
            Some(parts.len())
        })?;
        shape.with(parts.finish())
    })
}

fn bind_str_to_map(mut call: Call) -> Result<TypedExpr> {
    for (index, default) in [(1, ","), (2, ":")] {
        call.set_default_argument(index, string_literal(default));
        call.args[index] = crate::call("coalesce", vec![call.args[index].clone(), string_literal(default)], call.cx)?;
    }
    let patterns = (Compiled::new(&call, 1, Regex::new)?, Compiled::new(&call, 2, Regex::new)?);
    call.with_null_rows().bind_kernel(HiveType::map(HiveType::String, HiveType::String), move |batch| {
        let (mut between, mut within) = patterns.clone();
        let (mut keys, mut values) = (ViewBuilder::text(batch.rows), ViewBuilder::text(batch.rows));
        let shape = batch.build_list_offsets(|row| {
            let mut entries = Vec::new();
            if let Some(text) = row.if_not_null(0).map(|row| row.str(0)) {
                row.check(between.get(row)?.split(text, usize::MAX, |entry| entries.push(entry)))?;
                while !text.is_empty() && entries.pop_if(|last| last.is_empty()).is_some() {}
            }
            for entry in entries {
                let (mut key, mut value) = (None, None);
                row.check(
                    within
                        .get(row)?
                        .split(entry, 2, |part| *(if key.is_none() { &mut key } else { &mut value }) = Some(part)),
                )?;
                keys.push_option(key);
                values.push_option(value);
            }
            Some(keys.len())
        })?;
        build_map_array(shape, keys.finish(), values.finish())
    })
}
