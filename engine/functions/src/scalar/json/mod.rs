//! Extracting values from JSON. An invalid document returns NULL, and the last of a repeated key counts.

mod scan;

use skep_types::{HiveType, Result};

use crate::batch::Compiled;
use crate::call::Call;
use crate::function::Function as F;
use crate::generator::bind_tuple;
use crate::{TableCall, TypedExpr};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "get_json_object(string json, string path)",
        "The value at a path made of `$`, `.key`, `[n]` and `[*]`. A key applied to an array picks from each element.",
        r#"get_json_object('{"a":[{"b":1},{"b":2}]}', '$.a[1].b') => 2"#,
        bind_get_json_object,
    ),
    F::table(
        "json_tuple(string json, string key, ...)",
        "A table function: one row with the value of each key, read in one pass.",
        r#"json_tuple('{"a":1,"b":[2]}', 'b', 'c') => [2], NULL"#,
        get_several,
    ),
];

#[derive(Clone)]
enum Step {
    /// Applied in turn, as in `.a.b`.
    Keys(Vec<String>),
    /// Applied together, as in `[0][*]`. `None` is every element.
    Indexes(Vec<Option<usize>>),
}

#[derive(Clone)]
struct Path {
    /// The first bytes that the document may have.
    roots: &'static [u8],
    steps: Vec<Step>,
}

impl Path {
    /// As in Hive, a key ends at the first character that is not an ASCII letter or digit, a space or one of `_-:`.
    fn parse(path: &str) -> Option<Self> {
        let rest = path.strip_prefix('$')?;
        let roots: &[u8] = match rest.as_bytes() {
            [] => b"[{",
            [b'[', ..] | [b'.', b'[', ..] => b"[",
            [b'.', ..] => b"{",
            _ => return None,
        };
        let mut steps = Vec::new();
        for (position, part) in
            rest.strip_prefix('.').unwrap_or(rest).split('.').enumerate().filter(|_| !rest.is_empty())
        {
            if position > 0 || roots == b"{" {
                let key = part
                    .split(|c: char| !c.is_ascii_alphanumeric() && !c.is_ascii_whitespace() && !"_-:".contains(c))
                    .next();
                let key = key.filter(|key| !key.is_empty())?.into();
                match steps.last_mut() {
                    Some(Step::Keys(keys)) => keys.push(key),
                    _ => steps.push(Step::Keys(vec![key])),
                }
            }
            let inside_brackets = part.split('[').skip(1).filter_map(|tail| Some(tail.split_once(']')?.0));
            let indexes: Vec<_> = inside_brackets
                .filter_map(|index| if index == "*" { Some(None) } else { index.parse().ok().map(Some) })
                .collect();
            steps.extend((!indexes.is_empty()).then_some(Step::Indexes(indexes)));
        }
        Some(Self { roots, steps })
    }

    fn write(&self, document: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let document = document.trim_ascii_start();
        self.roots.contains(document.first()?).then_some(())?;
        let root = Found::One(if self.steps.is_empty() { scan::first_value(document)? } else { document });
        match self.steps.iter().try_fold(root, Found::apply_step)? {
            Found::One(value) => scan::write_bare(value, out),
            Found::Many(values) => scan::write_array(&values, out),
        }
    }
}

/// What a path has reached: the text of one value, or of several that now act as an array.
enum Found<'a> {
    One(&'a [u8]),
    Many(Vec<&'a [u8]>),
}

impl<'a> Found<'a> {
    #[inline]
    fn apply_step(self, step: &Step) -> Option<Self> {
        match (self, step) {
            (Self::One(object @ [b'{', ..]), Step::Keys(keys)) => {
                let mut found = None;
                scan::descend(object, keys, 0, &mut found)?;
                found.and_then(|(value, keys_left)| keys_left.iter().try_fold(Self::One(value), Self::members))
            }
            (array, Step::Keys(keys)) => keys.iter().try_fold(array, Self::members),
            (array, Step::Indexes(indexes)) => array.get_element(indexes),
        }
    }

    fn elements(self) -> Option<Vec<&'a [u8]>> {
        match self {
            Self::One(array) => scan::split_elements(array),
            Self::Many(values) => Some(values),
        }
    }

    /// A key's value in each element of an array. Values that are arrays are spliced in.
    fn members(self, key: &String) -> Option<Self> {
        let member = |element| {
            let mut found = None;
            scan::descend(element, std::slice::from_ref(key), 0, &mut found)?;
            found.map(|(value, _)| value).filter(|value| *value != b"null")
        };
        let members = self.elements()?.into_iter().filter_map(member);
        let flat: Vec<_> = members.flat_map(|value| scan::split_elements(value).unwrap_or(vec![value])).collect();
        (!flat.is_empty()).then_some(Self::Many(flat))
    }

    fn get_element(self, indexes: &[Option<usize>]) -> Option<Self> {
        let pick = |all: Vec<&'a [u8]>, index: Option<usize>| match index {
            Some(position) => all.get(position).copied().into_iter().collect(),
            None => all,
        };
        let picked = indexes[1..].iter().fold(pick(self.elements()?, indexes[0]), |arrays, index| {
            arrays.into_iter().filter_map(scan::split_elements).flat_map(|all| pick(all, *index)).collect()
        });
        if picked.len() > 1 { Some(Self::Many(picked)) } else { picked.first().copied().map(Self::One) }
    }
}

fn bind_get_json_object(call: Call) -> Result<TypedExpr> {
    let path = Compiled::new(&call, 1, |path| Ok(Path::parse(path)))?;
    call.bind_kernel(HiveType::String, move |batch| {
        let mut path = path.clone();
        batch.map_bytes(|row, out| path.get(row)?.as_ref()?.write(row.bytes(0), out))
    })
}

fn get_several(call: Call) -> Result<TableCall> {
    bind_tuple(call, |row, columns| {
        let mut values = vec![None; columns.len()];
        scan::for_each_member(row.bytes(0).trim_ascii_start(), 0, |key, value| {
            for (index, found) in values.iter_mut().enumerate() {
                if row.if_not_null(index + 1).is_some_and(|row| key.is(row.str(index + 1))) {
                    *found = Some(value);
                }
            }
        })?;
        columns
            .iter_mut()
            .zip(values)
            .for_each(|(column, value)| column.push_with(|out| scan::write_bare(value?, out)));
        Some(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bind_get_json_object(document: &str, path: &str) -> Option<String> {
        let mut out = Vec::new();
        Path::parse(path)?.write(document.as_bytes(), &mut out)?;
        String::from_utf8(out).ok()
    }

    #[test]
    fn paths_pick_as_in_hive() {
        let document = r#" {"a": [{"b": 1.50}, {"b": [2, 3]}, {"c": null}], "s": "x\u00e9\n", "s\u0032": 1e2, "n": {"k": "\/"}} junk"#;
        for (path, expected) in [
            ("$.a.b", Some("[1.5,2,3]")),
            ("$.a[1].b[*]", Some("[2,3]")),
            ("$.a[0]", Some(r#"{"b":1.5}"#)),
            ("$.a[2].c", None),
            ("$.s", Some("xé\n")),
            ("$.s2", Some("100.0")),
            ("$.n", Some(r#"{"k":"/"}"#)),
            ("$.n.k", Some("/")),
            ("$.n.k.x", None),
            ("$[0]", None),
            ("a", None),
        ] {
            assert_eq!(bind_get_json_object(document, path).as_deref(), expected, "{path}");
        }
        assert_eq!(bind_get_json_object(r#"{"a":{"b":1},"a":{"c":2}}"#, "$.a.b"), None);
    }

    #[test]
    fn a_document_is_valid_exactly_when_serde_json_reads_it() {
        use rand::rngs::StdRng;
        use rand::{RngExt, SeedableRng};
        let (whole, mut random) =
            (r#"{"a":[1,-0.5e+2,true,null,{"b":"some longer text"}],"c":{},"d":[]}"#, StdRng::seed_from_u64(1));
        for _ in 0..5000 {
            let mut document = whole.to_string();
            let index = random.random_range(1..whole.len());
            document.replace_range(
                index..=index,
                ["", ",", "]", "}", "\"", "0", ":", " ", "e", "."][random.random_range(0..10)],
            );
            let first = serde_json::Deserializer::from_str(&document).into_iter::<serde_json::Value>().next();
            assert_eq!(bind_get_json_object(&document, "$").is_some(), first.unwrap().is_ok(), "{document}");
        }
        assert_eq!(bind_get_json_object(&"[".repeat(100_000), "$"), None);
    }
}
