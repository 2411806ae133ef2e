//! The HiveQL dialect of sqlparser: operator precedence, and the hooks through which the two parsers call each other.
//!
//! sqlparser's tree has no operator positions and no node for a query of ours, and it represents a long chain of
//! operators as a deep tree. So the hooks convert each node as soon as it is parsed, store the result, and give sqlparser
//! a placeholder for it. Its tree thus stays shallow, and the nesting limit is checked as our tree grows.

use std::cell::{Cell, RefCell};

use sqlparser::ast as sql;
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser as LibraryParser, ParserError};
use sqlparser::tokenizer::{Location, Span};

use super::Parser;
use crate::ast::Expr;
use crate::tokens::TokenTable;
use crate::{ParseError, Result, lexer};

/// Hive's operator precedence. A larger value binds more tightly.
pub(super) mod precedence {
    pub const NONE: u8 = 0;
    pub const OR: u8 = 1;
    pub const AND: u8 = 2;
    pub const NOT: u8 = 3;
    pub const EQUALITY: u8 = 4;
    pub const COMPARISON: u8 = 5;
    pub const BITWISE_OR: u8 = 6;
    pub const BITWISE_AND: u8 = 7;
    pub const CONCATENATION: u8 = 8;
    pub const ADDITION: u8 = 9;
    pub const MULTIPLICATION: u8 = 10;
    pub const BITWISE_XOR: u8 = 11;
    pub const UNARY: u8 = 12;
}

const PREDICATE_KEYWORDS: &[&str] = &["in", "between", "like", "rlike", "regexp"];

/// Limits the arguments of a call, or the operands of a CASE or a row, each of which takes up to 1 KB in sqlparser's tree.
const MAX_PENDING_OPERANDS: usize = 1_000_000;

type LibraryResult<T> = std::result::Result<T, ParserError>;

/// The dialect, with the state of parsing one statement.
#[derive(Debug)]
pub(super) struct HiveQlDialect {
    pub tokens: TokenTable,
    /// The nesting depth at the current token.
    pub depth: Cell<usize>,
    /// The greatest depth that the expression being parsed reaches.
    pub max_depth: Cell<usize>,
    /// The expressions that placeholders refer to, by index.
    operands: RefCell<Vec<Option<Operand>>>,
    /// The error of a failed hook, which `ParserError` cannot carry.
    hook_error: RefCell<Option<ParseError>>,
    skip_next_hook: Cell<bool>,
}

#[derive(Debug)]
struct Operand {
    expr: Expr,
    height: usize,
}

impl HiveQlDialect {
    pub fn new(tokens: TokenTable) -> Self {
        Self {
            tokens,
            depth: Cell::new(0),
            max_depth: Cell::new(0),
            operands: RefCell::default(),
            hook_error: RefCell::default(),
            skip_next_hook: Cell::new(false),
        }
    }

    /// Returns the precedence of the infix or postfix operator at the token `index`.
    pub fn get_precedence(&self, index: usize) -> u8 {
        let token = self.tokens.get(index);
        match token.text {
            "," | ")" => precedence::NONE,
            "=" | "==" | "<>" | "!=" | "<=>" => precedence::EQUALITY,
            "<" | "<=" | ">" | ">=" => precedence::COMPARISON,
            "|" => precedence::BITWISE_OR,
            "&" => precedence::BITWISE_AND,
            "||" => precedence::CONCATENATION,
            "+" | "-" => precedence::ADDITION,
            "*" | "/" | "%" => precedence::MULTIPLICATION,
            "^" => precedence::BITWISE_XOR,
            _ if token.is_any_of(&["or"]) => precedence::OR,
            _ if token.is_any_of(&["and", "&&"]) => precedence::AND,
            _ if token.is_any_of(&["is"]) => precedence::EQUALITY,
            _ if token.is_any_of(&["div", "mod"]) => precedence::MULTIPLICATION,
            _ => {
                let keyword = if token.is_any_of(&["not", "!"]) { self.tokens.get(index + 1) } else { token };
                if keyword.is_any_of(PREDICATE_KEYWORDS) { precedence::COMPARISON } else { precedence::NONE }
            }
        }
    }

    /// Runs `rule` one level deeper, stores the expression, and returns a placeholder for it.
    fn run_hook(
        &self,
        library: &mut LibraryParser,
        is_parenthesized: bool,
        rule: impl FnOnce(&mut Parser) -> Result<Expr>,
    ) -> Option<LibraryResult<sql::Expr>> {
        if self.skip_next_hook.replace(false) {
            return None;
        }
        let depth = self.depth.get();
        let outer_max_depth = self.max_depth.replace(depth);
        let mut parser = Parser { library, dialect: self };
        let result = if self.operands.borrow().len() < MAX_PENDING_OPERANDS {
            parser.with_nesting(rule)
        } else {
            let message = format!("a function call, CASE or row has more than {MAX_PENDING_OPERANDS} operands");
            Err(ParseError::new(message, parser.current_offset()))
        };
        let height = self.max_depth.replace(outer_max_depth) - depth;
        Some(match result {
            Ok(expr) => {
                let mut operands = self.operands.borrow_mut();
                let location = Location::new(0, operands.len() as u64);
                // Parentheses add no node to the tree.
                operands.push(Some(Operand { expr, height: height - usize::from(is_parenthesized) }));
                Ok(sql::Expr::Value(sql::Value::Placeholder(String::new()).with_span(Span::new(location, location))))
            }
            Err(error) => {
                self.hook_error.replace(Some(error));
                // After any other error sqlparser backtracks, which can take exponential time.
                Err(ParserError::RecursionLimitExceeded)
            }
        })
    }
}

impl Dialect for HiveQlDialect {
    fn is_identifier_start(&self, character: char) -> bool {
        lexer::is_name_char(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        lexer::is_name_char(character)
    }

    fn parse_prefix(&self, library: &mut LibraryParser) -> Option<LibraryResult<sql::Expr>> {
        let is_parenthesized = self.tokens.get(library.index()).text == "(";
        self.run_hook(library, is_parenthesized, |parser| parser.parse_prefix_expr())
    }

    fn parse_infix(
        &self,
        library: &mut LibraryParser,
        left: &sql::Expr,
        precedence: u8,
    ) -> Option<LibraryResult<sql::Expr>> {
        // `left` is a placeholder, so the clone is cheap.
        self.run_hook(library, false, |parser| parser.parse_infix_expr(left.clone(), precedence))
    }

    fn get_next_precedence(&self, library: &LibraryParser) -> Option<LibraryResult<u8>> {
        Some(Ok(self.get_precedence(library.index())))
    }

    /// With `get_next_precedence` overridden, sqlparser uses these values only for the operands of operators.
    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::UnaryNot => precedence::NOT,
            Precedence::Between | Precedence::Like => precedence::COMPARISON,
            // The operands of unary `+`, `-` and `~`.
            Precedence::MulDivModOp | Precedence::PlusMinus => precedence::UNARY,
            _ => precedence::NONE,
        }
    }

    /// Prevents a malformed CASE, for example, from being parsed again as a column named `case`.
    fn is_reserved_for_identifier(&self, _keyword: Keyword) -> bool {
        true
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_string_literal_concatenation(&self) -> bool {
        true
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }
}

impl<'library> Parser<'_, 'library> {
    /// Runs a rule of sqlparser, and converts its error.
    pub(super) fn call_library<T>(
        &mut self,
        rule: impl FnOnce(&mut LibraryParser<'library>) -> LibraryResult<T>,
    ) -> Result<T> {
        rule(self.library).map_err(|error| self.dialect.hook_error.take().unwrap_or_else(|| self.convert_error(error)))
    }

    /// Runs sqlparser's own `parse_prefix` or `parse_infix`, which would otherwise call the running hook again.
    pub(super) fn call_library_without_hook(
        &mut self,
        rule: impl FnOnce(&mut LibraryParser<'library>) -> LibraryResult<sql::Expr>,
    ) -> Result<sql::Expr> {
        self.dialect.skip_next_hook.set(true);
        self.call_library(rule)
    }

    /// Removes and returns the expression that the placeholder with `span` refers to.
    pub(super) fn take_operand(&self, span: Span) -> Result<Expr> {
        let mut operands = self.dialect.operands.borrow_mut();
        let operand = operands.get_mut(span.start.column as usize).and_then(Option::take);
        let Operand { expr, height } = operand.ok_or_else(|| self.syntax_error("an expression"))?;
        while operands.pop_if(|operand| operand.is_none()).is_some() {}
        self.record_depth(self.dialect.depth.get() + height)?;
        Ok(expr)
    }

    /// Rewrites `Expected: X, found: Y at Line: 1, Column: OFFSET` in Hive's wording.
    fn convert_error(&self, error: ParserError) -> ParseError {
        let ParserError::ParserError(message) = error else { return self.syntax_error("an expression") };
        let expected = match message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
            // sqlparser's list includes predicates that HiveQL lacks.
            Some((expected, _)) if expected.ends_with("after IS") => "NULL, TRUE, FALSE or DISTINCT FROM",
            Some((expected, _)) => expected,
            None => "an expression",
        };
        let offset = message.rsplit_once(" at Line: 1, Column: ").and_then(|(_, offset)| offset.parse().ok());
        self.syntax_error_at(offset.unwrap_or_else(|| self.current_offset()), expected)
    }
}
