//! Adds the position of an error in the statement to its message.

use skep_types::{Error, ErrorKind};

/// How many characters of a long line are shown on each side of the caret.
const EXCERPT_RADIUS: usize = 60;

/// Adds the line and column of `error.offset` in Hive's format, and then the line itself with a caret.
pub fn add_error_position(mut error: Error, sql: &str) -> Error {
    let Some((before, after)) = error.offset.take().and_then(|offset| sql.split_at_checked(offset)) else {
        return error;
    };
    let line_start = before.rsplit('\n').next().unwrap_or_default();
    let (line, column) = (before.matches('\n').count() + 1, line_start.chars().count());
    let word = if error.kind == ErrorKind::Parse { "line" } else { "Line" };
    // PyHive looks for "SemanticException … Table not found name", which a position in front does not disturb.
    error.message = format!("{word} {line}:{column} {}", error.message);

    let blank_tabs = |c: char| if c == '\t' { ' ' } else { c };
    let left: String = line_start.chars().skip(column.saturating_sub(EXCERPT_RADIUS)).map(blank_tabs).collect();
    let right: String = after.lines().next().unwrap_or_default().chars().take(EXCERPT_RADIUS).map(blank_tabs).collect();
    let excerpt = format!("{left}{right}\n{}^", " ".repeat(left.chars().count()));
    error.hint = Some(error.hint.map_or(excerpt.clone(), |hint| format!("{excerpt}\n{hint}")));
    error
}
