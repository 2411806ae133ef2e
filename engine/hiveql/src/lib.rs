//! Parses HiveQL text to a syntax tree, with sqlparser.
//!
//! [`parse`] parses one statement. The tree retains all accepted syntax, so that the engine can implement it or report it as
//! unsupported.

pub mod ast;
mod lexer;
mod parser;
mod tokens;

pub use lexer::unescape_string_literal;
pub use parser::{MAX_NESTING, RESERVED_WORDS, parse, parse_expression, parse_query, split_words};

/// A syntax error, or valid HiveQL that Skep does not support.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParseError {
    pub message: String,
    /// The byte offset of the offending token.
    pub offset: usize,
    pub hint: Option<String>,
    /// True when `message` names an unsupported feature.
    pub unsupported: bool,
}

impl ParseError {
    fn new(message: impl Into<String>, offset: usize) -> Self {
        Self { message: message.into(), offset, hint: None, unsupported: false }
    }
}

type Result<T> = std::result::Result<T, ParseError>;
