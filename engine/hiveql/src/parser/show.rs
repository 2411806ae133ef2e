//! SHOW and DESCRIBE.

use super::Parser;
use crate::Result;
use crate::ast::*;
use crate::lexer::TokenKind;

impl Parser<'_, '_> {
    pub(super) fn parse_show(&mut self) -> Result<Statement> {
        if self.consume_phrase("storage") {
            let table = self.peek_name().then(|| self.parse_table_name()).transpose()?;
            return Ok(Maintenance::ShowStorage { table, partition: self.parse_optional_partition_spec()? }.into());
        }
        if self.consume_phrase("conf") {
            return Ok(Statement::Session(SessionStatement::DescribeSetting(self.parse_string()?)));
        }
        let show = match () {
            _ if self.consume_any_phrase(&["databases", "schemas"]).is_some() => {
                Show::Databases { pattern: self.parse_pattern()? }
            }
            _ if self.consume_phrase("tables") => {
                Show::Tables { database: self.parse_database_clause()?, pattern: self.parse_pattern()? }
            }
            _ if self.consume_phrase("views") => {
                Show::Views { database: self.parse_database_clause()?, pattern: self.parse_pattern()? }
            }
            _ if self.consume_phrase("table extended") => Show::TableExtended {
                database: self.parse_database_clause()?,
                pattern: self.parse_pattern()?.ok_or_else(|| self.syntax_error("LIKE"))?,
                partition: self.parse_optional_partition_spec()?,
            },
            _ if self.consume_any_phrase(&["columns from", "columns in"]).is_some() => {
                let mut table = self.parse_table_name()?;
                table.database = self.parse_database_clause()?.or(table.database);
                Show::Columns { table, pattern: self.parse_pattern()? }
            }
            _ if self.consume_phrase("partitions") => Show::Partitions {
                table: self.parse_table_name()?,
                partition: self.parse_optional_partition_spec()?,
                filter: self.parse_clause("where", Self::parse_expr)?,
                limit: self.parse_clause("limit", Self::parse_number)?,
            },
            _ if self.consume_phrase("tblproperties") => Show::TableProperties {
                table: self.parse_table_name()?,
                key: self.peek_phrase("(").then(|| self.parse_parenthesized(Self::parse_string)).transpose()?,
            },
            _ if self.consume_phrase("create table") => Show::CreateTable(self.parse_table_name()?),
            _ if self.consume_phrase("create view") => Show::CreateView(self.parse_table_name()?),
            _ if self.consume_any_phrase(&["create database", "create schema"]).is_some() => {
                Show::CreateDatabase(self.parse_name()?)
            }
            _ if self.consume_phrase("functions") => Show::Functions { pattern: self.parse_pattern()? },
            _ => self.parse_empty_show()?,
        };
        Ok(Command::Show(show).into())
    }

    /// Parses SHOW for kinds of object that never exist in Skep. The result is empty, so any filter is skipped.
    fn parse_empty_show(&mut self) -> Result<Show> {
        let show = match self.consume_any_phrase(&[
            "materialized views",
            "grant",
            "locks",
            "index",
            "indexes",
            "formatted index",
            "formatted indexes",
        ]) {
            Some("materialized views") => Show::MaterializedViews,
            Some("grant") => Show::Grants,
            Some("locks") => Show::Locks,
            Some(_) => Show::Indexes,
            None if self.peek_any_phrase(&[
                "compactions",
                "transactions",
                "roles",
                "role",
                "current roles",
                "principals",
            ]) =>
            {
                return Err(self.unsupported_error(&format!("SHOW {}", self.peek_token().text.to_uppercase()), ""));
            }
            None => return Err(self.syntax_error("something to show, such as TABLES")),
        };
        while !self.peek_phrase(";") && self.next_token().kind != TokenKind::End {}
        Ok(show)
    }

    fn parse_database_clause(&mut self) -> Result<Option<Ident>> {
        self.consume_any_phrase(&["in", "from"]).map(|_| self.parse_name()).transpose()
    }

    fn parse_pattern(&mut self) -> Result<Option<String>> {
        if self.consume_phrase("like") || self.peek_string() || self.peek_name() {
            return Ok(Some(if self.peek_string() { self.parse_string()? } else { self.parse_name()?.written }));
        }
        Ok(None)
    }

    pub(super) fn parse_describe(&mut self) -> Result<Describe> {
        // A table may be named `database` or `extended`, so these are keywords only if another token follows.
        let consume_keyword = |parser: &mut Self, words: &[&'static str]| {
            let is_last = matches!(parser.peek_nth_token(1).text, "" | ";" | ".");
            if is_last { None } else { parser.consume_any_phrase(words) }
        };
        if consume_keyword(self, &["database", "schema"]).is_some() {
            return Ok(Describe::Database {
                extended: consume_keyword(self, &["extended"]).is_some(),
                name: self.parse_name()?,
            });
        }
        if consume_keyword(self, &["function"]).is_some() {
            let extended = consume_keyword(self, &["extended"]).is_some();
            let name = match self.peek_token().kind {
                TokenKind::String => self.parse_string()?,
                TokenKind::Symbol => self.next_token().text.into(),
                _ => self.parse_name()?.written,
            };
            return Ok(Describe::Function { name, extended });
        }
        let detail = match consume_keyword(self, &["extended", "formatted"]) {
            Some("extended") => DescribeDetail::Extended,
            Some(_) => DescribeDetail::Formatted,
            None => DescribeDetail::Plain,
        };
        let (name, partition) = (self.parse_table_name()?, self.parse_optional_partition_spec()?);
        let mut column = Vec::new();
        while if column.is_empty() { self.peek_name() } else { self.consume_phrase(".") } {
            column.push(self.parse_name()?.name);
        }
        Ok(Describe::Table { name, detail, partition, column })
    }
}
