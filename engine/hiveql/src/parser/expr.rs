//! The expression syntax that sqlparser lacks or parses differently from Hive. All other syntax is delegated to it.

use sqlparser::ast as sql;
use sqlparser::parser::Parser as LibraryParser;

use super::Parser;
use super::convert::{make_call, make_operator, negate_if};
use super::dialect::precedence;
use crate::ast::{Call, Expr, ExprKind, TypeName};
use crate::lexer::TokenKind;
use crate::{ParseError, Result};

/// The symbols and reserved words that can start an expression of sqlparser.
const LIBRARY_PREFIXES: &[&str] = &["(", "-", "+", "~", "!", "not", "null", "true", "false", "case"];
const INTERVAL_UNITS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];

impl Parser<'_, '_> {
    pub(super) fn parse_expr(&mut self) -> Result<Expr> {
        self.parse_subexpr(precedence::NONE)
    }

    pub(super) fn parse_exprs(&mut self) -> Result<Vec<Expr>> {
        self.parse_comma_separated(Self::parse_expr)
    }

    /// Parses an expression whose operators bind more tightly than `precedence`.
    fn parse_subexpr(&mut self, precedence: u8) -> Result<Expr> {
        let node = self.call_library(|library| library.parse_subexpr(precedence))?;
        self.convert_expr(node)
    }

    pub(super) fn parse_function_call(&mut self) -> Result<Call> {
        let name = self.parse_library_identifier()?;
        match self.call_library(|library| library.parse_function(vec![name].into()))? {
            sql::Expr::Function(function) => self.parse_over_clause(function),
            _ => Err(self.syntax_error("a function call")),
        }
    }

    /// Completes a call. OVER is not a keyword to sqlparser, whose window specification lacks Hive's clauses.
    fn parse_over_clause(&mut self, function: sql::Function) -> Result<Call> {
        let call = self.convert_function(function)?;
        Ok(Call { over: self.parse_clause("over", Self::parse_window)?, ..call })
    }

    /// The body of the `parse_infix` hook: parses the operator after `left` and its other operands.
    pub(super) fn parse_infix_expr(&mut self, left: sql::Expr, precedence: u8) -> Result<Expr> {
        if matches!(precedence, precedence::AND | precedence::OR) {
            return self.parse_logical_chain(left, precedence);
        }
        let keyword_index = usize::from(self.peek_any_phrase(&["not", "!"]));
        let keyword = self.peek_nth_token(keyword_index);
        let is_quantified_like = ["like any (", "like all ("].iter().any(|it| self.peek_phrase_at(keyword_index, it));
        // sqlparser tries its own query grammar after IN, and drops a NULL that follows RLIKE.
        if is_quantified_like || keyword.is_any_of(&["in", "rlike", "regexp"]) {
            return self.parse_predicate(left);
        }
        if let Some(word) = self.consume_any_phrase(&["div", "mod"]) {
            let operands = vec![self.convert_expr(left)?, self.parse_subexpr(precedence)?];
            return Ok(make_operator(if word == "div" { "div" } else { "%" }, operands, keyword.offset));
        }
        if precedence <= precedence::COMPARISON
            && keyword.kind == TokenKind::Symbol
            && self.peek_nth_token(1).is_any_of(&["any", "some", "all"])
            && self.peek_subquery(2)
        {
            return self.parse_quantified_comparison(left);
        }
        // The right operand of IS DISTINCT FROM cannot be a comparison.
        let precedence = if keyword.is_any_of(&["is"]) { precedence::COMPARISON } else { precedence };
        let node = self.call_library_without_hook(|library| library.parse_infix(left, precedence))?;
        self.convert_node(node, keyword.offset)
    }

    /// Generated SQL has thousands of ORs, so a chain becomes one node instead of a deep tree.
    fn parse_logical_chain(&mut self, first: sql::Expr, precedence: u8) -> Result<Expr> {
        let offset = self.current_offset();
        let mut operands = vec![self.convert_expr(first)?];
        while self.dialect.get_precedence(self.library.index()) == precedence {
            self.next_token();
            operands.push(self.parse_subexpr(precedence)?);
        }
        Ok(make_operator(if precedence == precedence::OR { "or" } else { "and" }, operands, offset))
    }

    /// Parses `[NOT] IN`, `[NOT] RLIKE` or `[NOT] LIKE ANY|ALL`.
    fn parse_predicate(&mut self, value: sql::Expr) -> Result<Expr> {
        let value = self.convert_expr(value)?;
        let negated = self.consume_any_phrase(&["not", "!"]).is_some();
        let offset = self.current_offset();
        let predicate = match self.consume_any_phrase(&["in", "like any", "like all", "rlike", "regexp"]) {
            Some("in") if self.peek_subquery(0) => {
                Expr { kind: ExprKind::InSubquery(Box::new(value), self.parse_subquery()?), offset }
            }
            Some(phrase @ ("in" | "like any" | "like all")) => {
                let name = match phrase {
                    "like any" => "likeany",
                    "like all" => "likeall",
                    _ => "in",
                };
                let list = self.parse_parenthesized(Self::parse_exprs)?;
                make_operator(name, [value].into_iter().chain(list).collect(), offset)
            }
            _ => make_operator("rlike", vec![value, self.parse_subexpr(precedence::COMPARISON)?], offset),
        };
        Ok(negate_if(negated, predicate))
    }

    /// Parses `= ANY (query)` as IN, and `<> ALL (query)` as NOT IN.
    fn parse_quantified_comparison(&mut self, left: sql::Expr) -> Result<Expr> {
        let operator = self.next_token();
        let is_all = self.next_token().is_any_of(&["all"]);
        if !operator.is_any_of(if is_all { &["<>", "!="] } else { &["=", "=="] }) {
            let hint = "Compare with the subquery's min() or max(), or use EXISTS.";
            return Err(self.unsupported_error("An ANY or ALL comparison other than = ANY and <> ALL", hint));
        }
        let kind = ExprKind::InSubquery(Box::new(self.convert_expr(left)?), self.parse_subquery()?);
        Ok(negate_if(is_all, Expr { kind, offset: operator.offset }))
    }

    /// The body of the `parse_prefix` hook. It includes fields and subscripts, which sqlparser would parse after the hook
    /// returns, where `a[a[a[…` would not count towards the nesting limit.
    pub(super) fn parse_prefix_expr(&mut self) -> Result<Expr> {
        let expr = self.parse_primary_expr()?;
        if !self.peek_any_phrase(&[".", "["]) {
            return Ok(expr);
        }
        // Checked in advance, because sqlparser collects the whole chain before returning it.
        self.check_depth(self.dialect.depth.get() + self.count_accesses())?;
        let unused_root = sql::Expr::value(sql::Value::Null);
        match self.call_library(|library| library.parse_compound_expr(unused_root, Vec::new()))? {
            sql::Expr::CompoundFieldAccess { access_chain, .. } => self.convert_access_chain(expr, access_chain),
            _ => Err(ParseError::new("only a table or column can precede .*", expr.offset)),
        }
    }

    /// Counts the consecutive `.name` and `[…]` accesses at the current token.
    fn count_accesses(&self) -> usize {
        let tokens = self.tokens();
        let skip_access = |index: &usize| match tokens.get(*index).text {
            "." => Some(index + 2),
            "[" => tokens.get_closing_index(*index).map(|closing_index| closing_index + 1),
            _ => None,
        };
        std::iter::successors(Some(self.library.index()), skip_access).count() - 1
    }

    /// Parses a primary expression, or a prefix operator and its operand.
    fn parse_primary_expr(&mut self) -> Result<Expr> {
        let token = self.peek_token();
        let expr = match self.parse_hive_prefix()? {
            Some(kind) => Expr { kind, offset: token.offset },
            None => match self.parse_library_prefix()? {
                sql::Expr::Function(function) => {
                    Expr { kind: ExprKind::Call(Box::new(self.parse_over_clause(function)?)), offset: token.offset }
                }
                node => self.convert_node(node, token.offset)?,
            },
        };
        // As in Hive, `3 days`, `'3' day` and `(n) day` are intervals, even where the unit could be an alias.
        let can_be_amount = matches!(token.kind, TokenKind::Number | TokenKind::String) || token.text == "(";
        if can_be_amount && self.peek_interval_unit(0).is_some() {
            return Ok(Expr { kind: self.parse_interval_qualifier(expr)?, offset: token.offset });
        }
        Ok(expr)
    }

    /// Literals and columns bypass `parse_prefix`, which first tries to parse a type and formats an error when that fails.
    fn parse_library_prefix(&mut self) -> Result<sql::Expr> {
        match self.peek_token().kind {
            TokenKind::Number | TokenKind::String => {
                self.call_library(LibraryParser::parse_value).map(sql::Expr::Value)
            }
            _ if self.peek_name() && !self.peek_phrase_at(1, "(") => {
                self.parse_library_identifier().map(sql::Expr::Identifier)
            }
            _ => self.call_library_without_hook(LibraryParser::parse_prefix),
        }
    }

    /// Returns `None`, and consumes nothing, if sqlparser should parse the next prefix.
    fn parse_hive_prefix(&mut self) -> Result<Option<ExprKind>> {
        let (token, next) = (self.peek_token(), self.peek_nth_token(1));
        Ok(Some(match token.kind {
            TokenKind::Number | TokenKind::String => return Ok(None),
            // The sign is a part of the literal, or the smallest BIGINT could not be written.
            _ if next.kind == TokenKind::Number && self.consume_phrase("-") => {
                ExprKind::Number(format!("-{}", self.next_token().text))
            }
            _ if self.peek_subquery(0) => ExprKind::Subquery(self.parse_subquery()?),
            _ if token.is_any_of(LIBRARY_PREFIXES) => return Ok(None),
            _ if self.consume_phrase("exists") => ExprKind::Exists(self.parse_subquery()?),
            _ if self.consume_phrase("*") => ExprKind::Star(Vec::new()),
            _ if !self.peek_name() => return Err(self.syntax_error("an expression")),
            _ if self.consume_phrase("cast (") => self.parse_cast()?,
            _ if self.peek_interval() => self.parse_interval()?,
            _ if next.kind == TokenKind::String && token.is_any_of(&["date", "timestamp", "timestamplocaltz"]) => {
                let type_name = TypeName { text: self.next_token().text.into(), offset: token.offset };
                ExprKind::TypedLiteral(type_name, self.parse_string()?)
            }
            _ if token.text.starts_with('_') && self.peek_charset_literal() => self.parse_charset_literal()?,
            _ if next.text != "(" && token.is_any_of(&["current_date", "current_timestamp"]) => {
                make_call(self.parse_name()?, Vec::new())
            }
            _ if self.peek_qualified_star() => {
                let mut qualifier = Vec::new();
                while !self.consume_phrase("*") {
                    qualifier.push(self.parse_name()?);
                    self.expect_phrase(".")?;
                }
                ExprKind::Star(qualifier)
            }
            _ => return Ok(None),
        }))
    }

    fn peek_qualified_star(&self) -> bool {
        let name_count = (0..).take_while(|index| self.peek_phrase_at(2 * index + 1, ".")).count();
        name_count > 0 && self.peek_phrase_at(2 * name_count, "*")
    }

    /// Parses the rest of `CAST (`. sqlparser's types cannot express UNIONTYPE, or a comment on a struct field.
    fn parse_cast(&mut self) -> Result<ExprKind> {
        let value = self.parse_expr()?;
        self.expect_phrase("as")?;
        let type_name = self.parse_type_name()?;
        self.expect_phrase(")")?;
        Ok(ExprKind::Cast(Box::new(value), type_name))
    }

    /// Distinguishes an interval literal from a column named `interval`.
    fn peek_interval(&self) -> bool {
        let amount = self.peek_nth_token(1);
        self.peek_phrase("interval")
            && (matches!(amount.kind, TokenKind::Number | TokenKind::String)
                || amount.text == "("
                || matches!(amount.text, "-" | "+") && self.peek_interval_unit(3).is_some())
    }

    fn parse_interval(&mut self) -> Result<ExprKind> {
        self.next_token();
        let offset = self.current_offset();
        let amount = match self.peek_token().kind {
            TokenKind::String => Expr { kind: ExprKind::String(self.parse_string()?), offset },
            _ if self.peek_phrase("(") => self.parse_parenthesized(Self::parse_expr)?,
            _ => {
                let sign = self.consume_any_phrase(&["-", "+"]).filter(|sign| *sign == "-").unwrap_or_default();
                Expr { kind: ExprKind::Number(format!("{sign}{}", self.parse_number::<String>()?)), offset }
            }
        };
        self.parse_interval_qualifier(amount)
    }

    fn peek_interval_unit(&self, lookahead: usize) -> Option<&'static str> {
        let word = self.peek_nth_token(lookahead).text;
        let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
        INTERVAL_UNITS.into_iter().find(|unit| unit.eq_ignore_ascii_case(singular))
    }

    fn parse_interval_unit(&mut self) -> Result<&'static str> {
        let unit = self.peek_interval_unit(0).ok_or_else(|| self.syntax_error("a unit of time"))?;
        self.next_token();
        Ok(unit)
    }

    /// Parses `unit [TO unit]`, and returns the interval of `amount` such units.
    fn parse_interval_qualifier(&mut self, amount: Expr) -> Result<ExprKind> {
        let offset = self.current_offset();
        let leading_unit = self.parse_interval_unit()?;
        let qualifier = match self.parse_clause("to", Self::parse_interval_unit)? {
            Some(trailing_unit) => format!("{leading_unit} to {trailing_unit}"),
            None => leading_unit.into(),
        };
        Ok(ExprKind::Operator("internal_interval", vec![Expr { kind: ExprKind::String(qualifier), offset }, amount]))
    }

    /// Matches `_UTF-8 'text'` and `_UTF-8 0xE4B8AD`.
    fn peek_charset_literal(&self) -> bool {
        let value = self.peek_nth_token(if self.peek_phrase_at(1, "-") { 3 } else { 1 });
        value.kind == TokenKind::String || value.text.starts_with("0x") || value.text.starts_with("0X")
    }

    fn parse_charset_literal(&mut self) -> Result<ExprKind> {
        if self.consume_any_phrase(&["_utf - 8", "_utf8"]).is_none() {
            let hint = "Use decode(unhex(…), charset).";
            return Err(self.unsupported_error("A literal in a character set other than UTF-8", hint));
        }
        if self.peek_string() {
            return self.parse_string().map(ExprKind::String);
        }
        let digits = self.peek_token().text.get(2..).filter(|_| self.peek_token().text.starts_with('0'));
        let bytes = digits.and_then(|digits| {
            let parse_byte = |offset: usize| u8::from_str_radix(digits.get(offset..offset + 2)?, 16).ok();
            (0..digits.len()).step_by(2).map(parse_byte).collect::<Option<Vec<u8>>>()
        });
        let bytes = bytes.ok_or_else(|| self.syntax_error("pairs of hexadecimal digits"))?;
        self.next_token();
        Ok(ExprKind::String(String::from_utf8_lossy(&bytes).into_owned()))
    }
}
