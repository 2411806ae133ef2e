//! Splits text into statements, at the semicolons that are outside quotes and comments.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Token {
    Word,
    Quoted,
    Comment,
    Space,
    Semicolon,
    /// One of the shell's own commands, from `!` to the end of its line.
    Command,
    Other,
}

/// Returns every token of `text`, in order.
pub(super) fn tokenize(mut text: &str) -> impl Iterator<Item = (Token, &str)> {
    let (mut at_start, mut is_raw, mut at_line_start, mut after_word) = (true, false, true, false);
    std::iter::from_fn(move || {
        let end_of = |test: fn(char) -> bool| text.find(|c| !test(c)).unwrap_or(text.len());
        let (token, length) = match text.chars().next()? {
            '!' if at_start => (Token::Command, end_of(|c| c != '\n')),
            ';' => (Token::Semicolon, 1),
            '-' if text.starts_with("--") => (Token::Comment, end_of(|c| c != '\n')),
            '#' if at_line_start => (Token::Comment, end_of(|c| c != '\n')),
            // In `dfs -rm /t/*` and in SET, this opens no comment.
            '/' if text.starts_with("/*") && !is_raw => {
                (Token::Comment, text[2..].find("*/").map_or(text.len(), |offset| offset + 4))
            }
            '\'' | '"' | '`' if is_raw && (after_word || is_unclosed_in_line(text)) => (Token::Other, 1),
            '\'' | '"' | '`' => (Token::Quoted, get_quoted_length(text)),
            '\\' if text.starts_with("\\;") => (Token::Other, 2),
            c if c.is_whitespace() => (Token::Space, end_of(char::is_whitespace)),
            c if is_word(c) => (Token::Word, end_of(is_word)),
            c => (Token::Other, c.len_utf8()),
        };
        let (token_text, rest) = text.split_at(length);
        match token {
            Token::Semicolon | Token::Command => (at_start, is_raw) = (true, false),
            Token::Space | Token::Comment => {}
            _ if at_start => {
                (at_start, is_raw) =
                    (false, ["dfs", "set", "add"].iter().any(|raw| token_text.eq_ignore_ascii_case(raw)));
            }
            _ => {}
        }
        at_line_start = token == Token::Space && (at_line_start || token_text.contains('\n'));
        after_word = token == Token::Word;
        text = rest;
        Some((token, token_text))
    })
}

pub(super) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Whether `text` begins with a quote that is still open at the semicolon that ends its line.
fn is_unclosed_in_line(text: &str) -> bool {
    let line = text.lines().next().unwrap_or_default();
    line.trim_end().ends_with(';') && !line[1..].contains(&line[..1])
}

fn get_quoted_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut offset = 1;
    while offset < bytes.len() && bytes[offset] != bytes[0] {
        offset += if bytes[offset] == b'\\' && bytes[0] != b'`' { 2 } else { 1 };
    }
    (offset + 1).min(bytes.len())
}

/// Returns the complete statements and commands, without leading comments, and the incomplete remainder.
pub(super) fn split_statements(text: &str) -> (Vec<String>, String) {
    let (mut finished, mut current) = (Vec::new(), String::new());
    for (token, token_text) in tokenize(text.trim_start_matches('\u{feff}')) {
        match token {
            Token::Semicolon | Token::Space | Token::Comment if current.is_empty() => {}
            Token::Semicolon => finished.push(std::mem::take(&mut current).trim_end().into()),
            Token::Command => finished.push(token_text.trim_end().trim_end_matches(';').into()),
            // Servers do not accept `#` comments.
            Token::Comment if token_text.starts_with('#') => {}
            Token::Other if token_text == "\\;" => current.push(';'),
            _ => current.push_str(token_text),
        }
    }
    (finished, current.trim_end().into())
}

/// The statements of a complete script, the last of which needs no semicolon.
pub fn statements(text: &str) -> Vec<String> {
    let (finished, last) = split_statements(text);
    finished.into_iter().chain([last]).filter(|statement| !statement.is_empty()).collect()
}

/// Whether a `/*` is still open at the end of the text.
pub(super) fn ends_in_comment(text: &str) -> bool {
    tokenize(text).last().is_some_and(|(token, token_text)| {
        token == Token::Comment && token_text.starts_with("/*") && !token_text.ends_with("*/")
    })
}

#[cfg(test)]
mod tests {
    use super::split_statements;

    #[test]
    fn only_bare_semicolons_end_a_statement() {
        let script = "\u{feff}-- it's; a note\r\nselect ';', \"\\\";\", `a;\\` /* ; */ -- ;\n from t;;\n!set x y\ndfs -rm /t/*; select 1 != 2";
        let (finished, rest) = split_statements(script);
        assert_eq!(finished, ["select ';', \"\\\";\", `a;\\` /* ; */ -- ;\n from t", "!set x y", "dfs -rm /t/*"]);
        assert_eq!(rest, "select 1 != 2");
        assert_eq!(split_statements("select '北\\"), (vec![], "select '北\\".into()));
    }

    #[test]
    fn hash_comment_lines_are_dropped() {
        let (finished, _) = split_statements("# it's; a job\nselect 1,\n  # note;\n'\n#a' # b;");
        assert_eq!(finished, ["select 1,\n  \n'\n#a' # b"]);
    }

    #[test]
    fn an_apostrophe_in_a_set_value_opens_no_string() {
        let (finished, _) = split_statements("set a=it's; set b=';\nset c='x;y'; select 'z';");
        assert_eq!(finished, ["set a=it's", "set b='", "set c='x;y'", "select 'z'"]);
    }
}
