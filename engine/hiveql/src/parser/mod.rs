//! The parser. sqlparser owns the token cursor and parses expressions, sort keys and window frames. The modules here add
//! the grammar for which it has no hook: SELECT clauses, table factors, types and Hive's statements.

mod alter;
mod convert;
mod create;
mod dialect;
mod expr;
mod primitives;
mod query;
mod relation;
mod show;
mod statement;
#[cfg(test)]
mod tests;
mod window;

use sqlparser::parser::Parser as LibraryParser;

use self::dialect::HiveQlDialect;
pub use self::statement::split_words;
use crate::Result;
use crate::ast::{Expr, Query, Statement};
use crate::lexer::TokenKind;
use crate::tokens::TokenTable;

/// The maximum depth of a syntax tree. A list, or a chain of AND, OR or UNION, counts as one level.
pub const MAX_NESTING: usize = 1000;

/// Words that cannot be an unquoted name. Hive reserves many more, but only these are ambiguous.
pub const RESERVED_WORDS: &[&str] = &[
    "and", "as", "between", "by", "case", "cross", "distinct", "else", "exists", "false", "from", "having", "in",
    "inner", "into", "is", "join", "not", "null", "on", "or", "select", "then", "true", "union", "when", "where",
    "with",
];

/// Words that begin a clause, and so are an alias only after AS.
const CLAUSE_WORDS: &[&str] = &[
    "cluster",
    "distribute",
    "except",
    "full",
    "group",
    "insert",
    "intersect",
    "lateral",
    "left",
    "limit",
    "map",
    "minus",
    "natural",
    "order",
    "reduce",
    "right",
    "sort",
    "tablesample",
    "using",
    "window",
];

/// Parses one statement, which may end with a semicolon.
pub fn parse(sql: &str) -> Result<Statement> {
    match statement::parse_raw_command(sql)? {
        Some(command) => Ok(Statement::Session(command)),
        None => parse_to_end(sql, |parser| parser.parse_statement()),
    }
}

pub fn parse_query(sql: &str) -> Result<Query> {
    parse_to_end(sql, |parser| parser.parse_query())
}

pub fn parse_expression(sql: &str) -> Result<Expr> {
    parse_to_end(sql, |parser| parser.parse_expr())
}

/// The receiver of the HiveQL grammar rules. It has no state of its own, so each dialect hook can create one.
struct Parser<'a, 'library> {
    library: &'a mut LibraryParser<'library>,
    dialect: &'a HiveQlDialect,
}

fn parse_to_end<T>(sql: &str, rule: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
    let dialect = HiveQlDialect::new(TokenTable::new(sql)?);
    // Every recursion of sqlparser passes through a hook, which enforces MAX_NESTING.
    let mut library = LibraryParser::new(&dialect)
        .with_recursion_limit(usize::MAX)
        .with_tokens_with_locations(dialect.tokens.to_library_tokens());
    let mut parser = Parser { library: &mut library, dialect: &dialect };
    let parsed = rule(&mut parser)?;
    while parser.consume_phrase(";") {}
    if parser.peek_token().kind != TokenKind::End {
        return Err(parser.syntax_error("the end of the statement"));
    }
    Ok(parsed)
}
