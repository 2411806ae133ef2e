//! Binds a request's parameters into its statement as escaped literals.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// Replaces each `?` with the next value of an array, or each `:name` with that value of an object.
pub(super) fn bind_parameters(sql: &str, parameters: &RawValue) -> Result<String, String> {
    let invalid = |_| "`parameters` must be an array or an object".to_string();
    let is_named = parameters.get().starts_with('{');
    let named: BTreeMap<String, &RawValue> =
        if is_named { serde_json::from_str(parameters.get()).map_err(invalid)? } else { BTreeMap::new() };
    let listed: Vec<&RawValue> =
        if is_named { Vec::new() } else { serde_json::from_str(parameters.get()).map_err(invalid)? };
    let (mut bound, mut rest, mut listed) = (String::with_capacity(sql.len()), sql, listed.into_iter());
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = rest.chars().next() {
        let mut length = get_verbatim_length(rest).unwrap_or(first.len_utf8());
        let value = match first {
            '?' if !is_named => Some(listed.next().ok_or("The statement has more ? marks than there are parameters")?),
            // After a name, a colon belongs to a struct's field or to a variable.
            ':' if is_named && !bound.ends_with(|c| is_word(c) || c == '`') => {
                length = rest[1..].find(|c| !is_word(c)).map_or(rest.len(), |end| end + 1);
                named.get(&rest[1..length]).copied()
            }
            _ => None,
        };
        match value {
            // The spaces keep `1-?` with a negative value from becoming a comment.
            Some(value) => bound += &format!(" {} ", format_literal(value, true)?),
            None => bound += &rest[..length],
        }
        rest = &rest[length..];
    }
    if listed.next().is_some() {
        Err("There are more parameters than the statement has ? marks".into())
    } else {
        Ok(bound)
    }
}

/// Returns the length of the quoted text or comment at the start of `text`.
fn get_verbatim_length(text: &str) -> Option<usize> {
    let through = |end: &str| text[2..].find(end).map_or(text.len(), |offset| 2 + offset + end.len());
    match text.as_bytes() {
        [b'-', b'-', ..] => Some(through("\n")),
        [b'/', b'*', ..] => Some(through("*/")),
        bytes @ [quote @ (b'\'' | b'"' | b'`'), ..] => {
            let mut offset = 1;
            while bytes.get(offset).is_some_and(|byte| byte != quote) {
                offset += if bytes[offset] == b'\\' && *quote != b'`' { 2 } else { 1 };
            }
            Some((offset + 1).min(text.len()))
        }
        _ => None,
    }
}

/// JSON numbers, booleans and null are valid HiveQL, and are copied without loss of precision.
fn format_literal(value: &RawValue, may_be_array: bool) -> Result<String, String> {
    let json = value.get();
    match json.chars().next() {
        Some('"') => {
            let text: String = serde_json::from_str(json).map_err(|error| error.to_string())?;
            // Escaping the dollar sign prevents variable substitution in the value.
            Ok(format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'").replace('$', "\\u0024")))
        }
        Some('[') if may_be_array => {
            let elements: Vec<&RawValue> = serde_json::from_str(json).map_err(|error| error.to_string())?;
            let elements = elements.into_iter().map(|element| format_literal(element, false));
            Ok(format!("array({})", elements.collect::<Result<Vec<_>, _>>()?.join(",")))
        }
        Some('[' | '{') => Err("A parameter must be a string, a number, a boolean, null or an array of those".into()),
        _ => Ok(json.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bind_json(sql: &str, json: &str) -> Result<String, String> {
        bind_parameters(sql, serde_json::from_str(json).unwrap())
    }

    #[test]
    fn placeholders_in_quotes_and_comments_are_ignored() {
        let sql = "select '?\\'?', `?` /* ? */, 1-? -- ?\n, ?";
        assert_eq!(
            bind_json(sql, r#"[-1.10, "a'\\${b}"]"#).unwrap(),
            "select '?\\'?', `?` /* ? */, 1- -1.10  -- ?\n,  'a\\'\\\\\\u0024{b}' "
        );
        assert_eq!(
            bind_json("struct<a:int> :int :北", r#"{"int": [1, null]}"#).unwrap(),
            "struct<a:int>  array(1,null)  :北"
        );
        assert!(
            bind_json("? ?", "[1]").is_err() && bind_json("?", "[1, 2]").is_err() && bind_json("?", "[{}]").is_err()
        );
    }
}
