//! Lookahead, errors, combinators and the small rules that the whole grammar shares.
//!
//! Keywords are matched by text, as phrases such as `"if not exists"`, because sqlparser's `Keyword` lacks many of Hive's.

use sqlparser::ast as sql;
use sqlparser::parser::Parser as LibraryParser;
use sqlparser::tokenizer::Token as LibraryToken;

use super::convert::convert_identifier;
use super::{CLAUSE_WORDS, MAX_NESTING, Parser, RESERVED_WORDS};
use crate::ast::{Ident, Properties, TableName, TypeName};
use crate::lexer::{Token, TokenKind};
use crate::tokens::TokenTable;
use crate::{ParseError, Result};

/// In a debug build, one level of nesting can use more than the 128 KiB that sqlparser's own check reserves.
const MIN_FREE_STACK_BYTES: usize = 512 << 10;
const STACK_SEGMENT_BYTES: usize = 8 << 20;

impl<'a> Parser<'a, '_> {
    pub(super) fn tokens(&self) -> &'a TokenTable {
        &self.dialect.tokens
    }

    pub(super) fn peek_token(&self) -> Token<'a> {
        self.peek_nth_token(0)
    }

    pub(super) fn peek_nth_token(&self, lookahead: usize) -> Token<'a> {
        self.tokens().get(self.library.index() + lookahead)
    }

    pub(super) fn next_token(&mut self) -> Token<'a> {
        let token = self.peek_token();
        if token.kind != TokenKind::End {
            self.library.advance_token();
        }
        token
    }

    pub(super) fn current_offset(&self) -> usize {
        self.peek_token().offset
    }

    /// Returns the source text from the offset `start` to the end of the last consumed token.
    pub(super) fn get_text_since(&self, start: usize) -> &'a str {
        let last = self.tokens().get(self.library.get_current_index());
        &self.tokens().sql[start..(last.offset + last.text.len()).max(start)]
    }

    /// Whether the next tokens are the space-separated keywords and symbols of `phrase`.
    pub(super) fn peek_phrase(&self, phrase: &str) -> bool {
        self.peek_phrase_at(0, phrase)
    }

    pub(super) fn peek_phrase_at(&self, lookahead: usize, phrase: &str) -> bool {
        self.tokens().matches_phrase(self.library.index() + lookahead, phrase)
    }

    pub(super) fn peek_any_phrase(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.peek_phrase(phrase))
    }

    pub(super) fn peek_subquery(&self, lookahead: usize) -> bool {
        self.tokens().opens_subquery(self.library.index() + lookahead)
    }

    pub(super) fn consume_phrase(&mut self, phrase: &str) -> bool {
        let is_match = self.peek_phrase(phrase);
        if is_match {
            phrase.split(' ').for_each(|_| self.library.advance_token());
        }
        is_match
    }

    /// Consumes and returns the first of `phrases` that matches.
    pub(super) fn consume_any_phrase(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.consume_phrase(phrase))
    }

    pub(super) fn expect_phrase(&mut self, phrase: &str) -> Result<()> {
        if self.consume_phrase(phrase) { Ok(()) } else { Err(self.syntax_error(&phrase.to_uppercase())) }
    }

    /// Parses an optional clause that consists of `phrase` and `rule`.
    pub(super) fn parse_clause<T>(
        &mut self,
        phrase: &str,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.consume_phrase(phrase) { rule(self).map(Some) } else { Ok(None) }
    }

    pub(super) fn syntax_error(&self, expected: &str) -> ParseError {
        self.syntax_error_at(self.current_offset(), expected)
    }

    /// Quotes the three tokens from the byte offset `offset` on, as Hive does.
    pub(super) fn syntax_error_at(&self, offset: usize, expected: &str) -> ParseError {
        let first_index = self.tokens().find_index(offset);
        let context = (first_index..first_index + 3).map(|index| match self.tokens().get(index) {
            Token { kind: TokenKind::End, .. } => "'<EOF>'".to_string(),
            token => format!("'{}'", token.text.chars().take(40).collect::<String>()),
        });
        let context = context.collect::<Vec<_>>().join(" ");
        let message = format!("cannot recognize input near {context}: expected {expected}");
        ParseError::new(message, self.tokens().get(first_index).offset)
    }

    pub(super) fn unsupported_error(&self, feature: &str, hint: &str) -> ParseError {
        let hint = (!hint.is_empty()).then(|| hint.to_string());
        ParseError { message: feature.into(), offset: self.current_offset(), hint, unsupported: true }
    }

    pub(super) fn check_depth(&self, depth: usize) -> Result<()> {
        if depth > MAX_NESTING {
            let message = format!("the statement nests more than {MAX_NESTING} levels deep");
            return Err(ParseError::new(message, self.current_offset()));
        }
        Ok(())
    }

    /// Records that the tree reaches `depth`, which must not exceed [`MAX_NESTING`].
    pub(super) fn record_depth(&self, depth: usize) -> Result<()> {
        self.check_depth(depth)?;
        self.dialect.max_depth.update(|max_depth| max_depth.max(depth));
        Ok(())
    }

    /// Adds a level until the enclosing [`Self::with_nesting`] returns.
    pub(super) fn increase_depth(&mut self) -> Result<()> {
        self.dialect.depth.update(|depth| depth + 1);
        self.record_depth(self.dialect.depth.get())
    }

    /// Runs `rule` one level deeper. The stack grows on demand.
    pub(super) fn with_nesting<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let depth = self.dialect.depth.get();
        self.increase_depth()?;
        let parsed = stacker::maybe_grow(MIN_FREE_STACK_BYTES, STACK_SEGMENT_BYTES, || rule(self));
        self.dialect.depth.set(depth);
        parsed
    }

    pub(super) fn parse_comma_separated<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.library.consume_token(&LibraryToken::Comma) {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    pub(super) fn parse_parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_phrase("(")?;
        let parsed = rule(self)?;
        self.expect_phrase(")")?;
        Ok(parsed)
    }

    pub(super) fn parse_parenthesized_list<T>(&mut self, rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parse_parenthesized(|parser| parser.parse_comma_separated(rule))
    }

    /// Whether the next token is a quoted name or an unreserved word.
    pub(super) fn peek_name(&self) -> bool {
        let token = self.peek_token();
        token.kind == TokenKind::QuotedName || token.kind == TokenKind::Word && !token.is_any_of(RESERVED_WORDS)
    }

    /// Parses a name in a position where no keyword is valid, so it accepts reserved words too.
    pub(super) fn parse_name(&mut self) -> Result<Ident> {
        self.parse_library_identifier().map(convert_identifier)
    }

    pub(super) fn parse_library_identifier(&mut self) -> Result<sql::Ident> {
        match self.peek_token().kind {
            TokenKind::Word | TokenKind::QuotedName => self.call_library(LibraryParser::parse_identifier),
            _ => Err(self.syntax_error("a name")),
        }
    }

    pub(super) fn parse_name_list(&mut self) -> Result<Vec<Ident>> {
        self.parse_parenthesized_list(Self::parse_name)
    }

    pub(super) fn parse_optional_name_list(&mut self) -> Result<Vec<Ident>> {
        if self.peek_phrase("(") { self.parse_name_list() } else { Ok(Vec::new()) }
    }

    pub(super) fn parse_alias(&mut self) -> Result<Option<Ident>> {
        let has_alias = self.consume_phrase("as") || self.peek_name() && !self.peek_token().is_any_of(CLAUSE_WORDS);
        has_alias.then(|| self.parse_name()).transpose()
    }

    pub(super) fn parse_table_name(&mut self) -> Result<TableName> {
        if !self.peek_name() {
            return Err(self.syntax_error("a table name"));
        }
        let first = self.parse_name()?;
        if self.consume_phrase(".") {
            return Ok(TableName { database: Some(first), table: self.parse_name()? });
        }
        // Hive before 4 reads `db.t` in one pair of backticks as two names, and its SHOW CREATE TABLE prints that form.
        Ok(match first.written.split_once('.') {
            Some((database, table)) => {
                TableName { database: Some(Ident::new(database, first.offset)), table: Ident::new(table, first.offset) }
            }
            None => TableName { database: None, table: first },
        })
    }

    pub(super) fn peek_string(&self) -> bool {
        self.peek_token().kind == TokenKind::String
    }

    /// Parses a string literal. Adjacent literals are concatenated.
    pub(super) fn parse_string(&mut self) -> Result<String> {
        let literal = self.peek_string().then(|| self.call_library(LibraryParser::parse_value)).transpose()?;
        literal.and_then(sql::ValueWithSpan::into_string).ok_or_else(|| self.syntax_error("a string in quotes"))
    }

    pub(super) fn parse_number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let token = self.peek_token();
        let number = token.text.parse().ok().filter(|_| token.kind == TokenKind::Number);
        let number = number.ok_or_else(|| self.syntax_error("a number in range"))?;
        self.next_token();
        Ok(number)
    }

    pub(super) fn parse_properties(&mut self) -> Result<Properties> {
        if self.consume_phrase("( )") {
            return Ok(Vec::new());
        }
        self.parse_parenthesized_list(|parser| {
            let key = parser.parse_string()?;
            parser.expect_phrase("=")?;
            Ok((key, parser.parse_string()?))
        })
    }

    /// Collects the text of a type, with its parameters. `skep-types` parses that text, as it does the metastore's.
    pub(super) fn parse_type_name(&mut self) -> Result<TypeName> {
        let offset = self.current_offset();
        if self.peek_token().kind != TokenKind::Word {
            return Err(self.syntax_error("a type"));
        }
        let multiword_name = self.consume_any_phrase(&["double precision", "timestamp with local time zone"]);
        let mut text = multiword_name.unwrap_or_else(|| self.next_token().text).to_string();
        let mut bracket_depth = 0usize;
        while bracket_depth > 0 || self.peek_any_phrase(&["(", "<"]) {
            // Comments on struct fields are discarded, as in Hive.
            if self.peek_nth_token(1).kind == TokenKind::String && self.consume_phrase("comment") {
                self.next_token();
                continue;
            }
            let token = self.next_token();
            match token.text {
                "(" | "<" => bracket_depth += 1,
                ")" | ">" => bracket_depth -= 1,
                "" => return Err(self.syntax_error("the end of the type")),
                _ if text.ends_with(char::is_alphanumeric) && token.kind == TokenKind::Word => text.push(' '),
                _ => {}
            }
            text.push_str(token.text);
        }
        Ok(TypeName { text, offset })
    }
}
