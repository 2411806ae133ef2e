//! Dispatches on the first keywords of a statement, and parses the short statements.

use super::Parser;
use crate::ast::*;
use crate::lexer::{self, TokenKind};
use crate::{ParseError, Result};

const JAVA_HINT: &str = "Skep has no JVM. Use a built-in function, CREATE TEMPORARY MACRO, or TRANSFORM with a script.";
const ACID_HINT: &str = "Skep has no transactional tables. Rewrite the table or partition with INSERT OVERWRITE.";

/// The leading keywords, feature name and hint of each unsupported statement.
const UNSUPPORTED_STATEMENTS: &[(&[&str], &str, &str)] = &[
    (&["update"], "UPDATE", ACID_HINT),
    (&["delete"], "DELETE", ACID_HINT),
    (&["merge"], "MERGE", ACID_HINT),
    (&["start transaction", "commit", "rollback", "abort"], "A transaction", "Each statement is all or nothing."),
    (
        &["create function", "create temporary function", "drop function", "drop temporary function"],
        "A Java UDF",
        JAVA_HINT,
    ),
    (&["create materialized", "alter materialized"], "A materialized view", "Use CREATE TABLE … AS SELECT."),
    (&["create index", "alter index", "drop index"], "An index", "ORC and Parquet files carry their own."),
    (&["grant", "revoke", "create role", "drop role"], "SQL authorization", ""),
    (&["lock", "unlock"], "LOCK and UNLOCK", "Statements lock what they need."),
    (
        &["export", "import", "repl"],
        "EXPORT, IMPORT or REPL",
        "Copy the files, and use CREATE EXTERNAL TABLE and MSCK REPAIR.",
    ),
];

/// Parses SET, RESET, DFS, ADD, DELETE and LIST, whose arguments are raw text in which `/*` and quotes are not special.
pub(super) fn parse_raw_command(sql: &str) -> Result<Option<SessionStatement>> {
    let start = lexer::skip_trivia(sql, 0)?;
    let (first, rest) = sql[start..].split_at(lexer::scan_name(&sql[start..]));
    if rest.starts_with(|c: char| !c.is_whitespace() && c != ';') {
        return Ok(None);
    }
    let verb = first.to_lowercase();
    let is_delete_from =
        verb == "delete" && split_words(rest).first().is_some_and(|word| word.eq_ignore_ascii_case("from"));
    if !["set", "reset", "dfs", "add", "delete", "list"].contains(&verb.as_str()) || is_delete_from {
        return Ok(None);
    }
    let arguments_start = start + first.len();
    let rest = sql[arguments_start..find_command_end(sql, arguments_start)?].trim();
    Ok(Some(match verb.as_str() {
        "set" if rest.split_whitespace().take(2).map(str::to_lowercase).eq(["time", "zone"]) => {
            SessionStatement::Set { key: "hive.local.time.zone".into(), value: split_words(rest)[2..].join(" ") }
        }
        "set" => match rest.split_once('=') {
            Some((key, value)) => SessionStatement::Set { key: key.trim().into(), value: value.trim().into() },
            None if rest.is_empty() || rest == "-v" => SessionStatement::ListSettings { all: rest == "-v" },
            None => SessionStatement::ShowSetting(rest.into()),
        },
        "reset" => SessionStatement::Reset(split_words(rest).into_iter().filter(|key| key != "-d").collect()),
        "dfs" => SessionStatement::Dfs(split_words(rest)),
        "add" | "delete" | "list" => {
            let mut words = split_words(rest).into_iter();
            match (words.next().unwrap_or_default().to_lowercase().trim_end_matches('s'), verb.as_str()) {
                ("file", "add") => SessionStatement::AddFiles(words.collect()),
                ("file", "delete") => SessionStatement::DeleteFiles(words.collect()),
                ("file", _) => SessionStatement::ListFiles,
                ("jar", "add") => SessionStatement::AddJars(words.collect()),
                ("jar", "delete") => SessionStatement::DeleteJars(words.collect()),
                ("jar", _) => SessionStatement::ListJars,
                ("archive", _) => {
                    let message = format!("{verb} archive").to_uppercase();
                    return Err(ParseError { message, offset: start, hint: Some(JAVA_HINT.into()), unsupported: true });
                }
                _ => return Ok(None),
            }
        }
        _ => return Ok(None),
    }))
}

/// Returns the offset at which the raw arguments that begin at `start` end.
///
/// A value may contain semicolons. But one that a statement follows is an error, or that statement would never run.
fn find_command_end(sql: &str, start: usize) -> Result<usize> {
    const STATEMENT_KEYWORDS: &str = "add alter analyze create delete desc describe dfs drop explain export from grant \
        import insert list load merge msck reset revoke select set show truncate update use values with";
    let mut offset = start;
    while let Some(length) = sql[offset..].find([';', '\'', '"']) {
        let (before, rest) = sql.split_at(offset + length);
        offset += length + 1;
        if !rest.starts_with(';') {
            // An apostrophe inside a word, or one that its line does not close, opens no string.
            let closing = rest.lines().next().and_then(|line| line[1..].find(&rest[..1]));
            offset += closing.filter(|_| !before.ends_with(char::is_alphanumeric)).map_or(0, |length| length + 1);
            continue;
        }
        let mut next = offset;
        while let Ok(token_start) = lexer::skip_trivia(sql, next) {
            next = token_start + usize::from(sql[token_start..].starts_with(';'));
            if next == token_start {
                break;
            }
        }
        if next == sql.len() {
            return Ok(before.len());
        }
        let following = sql[next..].trim_start_matches('(');
        let (word, after_word) = following.split_at(lexer::scan_name(following));
        if STATEMENT_KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(word))
            && after_word.chars().next().is_none_or(|c| c.is_whitespace() || "*(;'".contains(c))
        {
            let error = ParseError::new(format!("a second statement begins at '{word}'"), next);
            return Err(ParseError { hint: Some("Send one statement in each request.".into()), ..error });
        }
        offset = next;
    }
    Ok(sql.len())
}

/// Splits `text` at whitespace outside quotes, and removes the quotes.
pub fn split_words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for c in text.chars() {
        match quote {
            Some(open) if c == open => quote = None,
            None if c == '\'' || c == '"' => quote = Some(c),
            None if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

impl From<Command> for Statement {
    fn from(command: Command) -> Self {
        Self::Command(Box::new(command))
    }
}

impl From<Maintenance> for Statement {
    fn from(maintenance: Maintenance) -> Self {
        Self::Maintenance(Box::new(maintenance))
    }
}

impl Parser<'_, '_> {
    pub(super) fn parse_statement(&mut self) -> Result<Statement> {
        if let Some((_, feature, hint)) =
            UNSUPPORTED_STATEMENTS.iter().find(|(starts, ..)| self.peek_any_phrase(starts))
        {
            return Err(self.unsupported_error(feature, hint));
        }
        let keywords = [
            "explain",
            "create",
            "alter",
            "drop",
            "show",
            "describe",
            "desc",
            "use",
            "load data",
            "truncate",
            "msck",
            "analyze table",
        ];
        match self.consume_any_phrase(&keywords) {
            Some("explain") => self.parse_explain(),
            Some("create") => self.parse_create(),
            Some("alter") => self.parse_alter(),
            Some("drop") => self.parse_drop(),
            Some("show") => self.parse_show(),
            Some("describe" | "desc") => Ok(Command::Describe(self.parse_describe()?).into()),
            Some("use") => Ok(Command::Use(self.parse_name()?).into()),
            Some("load data") => self.parse_load().map(Into::into),
            Some("truncate") => self.parse_truncate(),
            Some("msck") => self.parse_msck().map(Into::into),
            Some(_) => self.parse_analyze().map(Into::into),
            None => self.parse_query_or_insert(),
        }
    }

    fn parse_explain(&mut self) -> Result<Statement> {
        const MODES: &[(&str, ExplainMode)] = &[
            ("extended", ExplainMode::Extended),
            ("formatted", ExplainMode::Formatted),
            ("dependency", ExplainMode::Dependency),
            ("authorization", ExplainMode::Authorization),
            ("logical", ExplainMode::Extended),
            ("cbo", ExplainMode::Extended),
            ("vectorization", ExplainMode::Plain),
            ("only", ExplainMode::Plain),
            ("summary", ExplainMode::Plain),
            ("operator", ExplainMode::Plain),
            ("expression", ExplainMode::Plain),
            ("detail", ExplainMode::Plain),
        ];
        let mut mode = ExplainMode::Plain;
        if !self.peek_phrase("analyze table") && self.consume_phrase("analyze") {
            mode = ExplainMode::Analyze;
        }
        while let Some((_, keyword_mode)) = MODES.iter().find(|(word, _)| self.consume_phrase(word)) {
            mode = *keyword_mode;
        }
        Ok(Statement::Explain(mode, Box::new(self.with_nesting(Self::parse_statement)?)))
    }

    fn parse_drop(&mut self) -> Result<Statement> {
        let kind =
            self.consume_any_phrase(&["table", "view", "materialized view", "database", "schema", "temporary macro"]);
        let kind = kind.ok_or_else(|| self.syntax_error("TABLE, VIEW, DATABASE or TEMPORARY MACRO"))?;
        let if_exists = self.consume_phrase("if exists");
        Ok(match kind {
            "table" => {
                Command::DropTable { name: self.parse_table_name()?, if_exists, purge: self.consume_phrase("purge") }
                    .into()
            }
            "view" => Command::DropView { name: self.parse_table_name()?, if_exists }.into(),
            "materialized view" => Command::DropMaterializedView { name: self.parse_table_name()?, if_exists }.into(),
            "temporary macro" => {
                Statement::Session(SessionStatement::DropMacro { name: self.parse_name()?, if_exists })
            }
            _ => {
                let name = self.parse_name()?;
                Command::DropDatabase { name, if_exists, cascade: self.parse_cascade() }.into()
            }
        })
    }

    pub(super) fn parse_cascade(&mut self) -> bool {
        self.consume_any_phrase(&["cascade", "restrict"]) == Some("cascade")
    }

    fn parse_load(&mut self) -> Result<Command> {
        let local = self.consume_phrase("local");
        self.expect_phrase("inpath")?;
        let path = self.parse_string()?;
        let overwrite = self.consume_phrase("overwrite");
        self.expect_phrase("into table")?;
        let command = Command::Load {
            path,
            local,
            overwrite,
            table: self.parse_table_name()?,
            partition: self.parse_optional_partition_spec()?,
        };
        if self.peek_phrase("inputformat") {
            return Err(self.unsupported_error(
                "LOAD DATA with INPUTFORMAT",
                "Create an external table on the files, and INSERT from it.",
            ));
        }
        Ok(command)
    }

    fn parse_truncate(&mut self) -> Result<Statement> {
        self.consume_phrase("table");
        let (table, partition) = (self.parse_table_name()?, self.parse_optional_partition_spec()?);
        Ok(match self.parse_clause("columns", Self::parse_name_list)? {
            Some(columns) => Maintenance::TruncateColumns { table, partition, columns }.into(),
            None => Command::Truncate { name: table, partition }.into(),
        })
    }

    fn parse_msck(&mut self) -> Result<Command> {
        let repair = self.consume_phrase("repair");
        self.expect_phrase("table")?;
        let table = self.parse_table_name()?;
        let action = self
            .consume_any_phrase(&["add partitions", "drop partitions", "sync partitions"])
            .unwrap_or("add partitions");
        Ok(Command::CheckPartitions {
            table,
            repair,
            add: action != "drop partitions",
            drop: action != "add partitions",
        })
    }

    fn parse_analyze(&mut self) -> Result<Maintenance> {
        let (table, partition) = (self.parse_table_name()?, self.parse_optional_partition_spec()?);
        if self.consume_phrase("compare storage") {
            return Ok(Maintenance::CompareStorage { table, partition });
        }
        self.expect_phrase("compute statistics")?;
        let columns = self.parse_clause("for columns", |parser| {
            if parser.peek_name() { parser.parse_comma_separated(Self::parse_name) } else { Ok(Vec::new()) }
        })?;
        Ok(Maintenance::Analyze { table, partition, columns, no_scan: self.consume_phrase("noscan") })
    }

    pub(super) fn parse_optional_partition_spec(&mut self) -> Result<PartitionSpec> {
        if self.peek_phrase("partition (") { self.parse_partition_spec() } else { Ok(Vec::new()) }
    }

    pub(super) fn parse_partition_spec(&mut self) -> Result<PartitionSpec> {
        self.expect_phrase("partition")?;
        self.parse_parenthesized_list(|parser| {
            let column = parser.parse_name()?;
            let value = parser.consume_any_phrase(&["=", "=="]).map(|_| parser.parse_partition_value()).transpose()?;
            Ok(PartitionKey { column, value })
        })
    }

    /// Parses a partition value. NULL is returned as the empty string, which also names the default partition.
    pub(super) fn parse_partition_value(&mut self) -> Result<String> {
        if self.consume_phrase("null") { Ok(String::new()) } else { self.parse_literal_text() }
    }

    /// Parses a partition or skew value of any type, and returns it as text.
    pub(super) fn parse_literal_text(&mut self) -> Result<String> {
        if self.peek_nth_token(1).kind == TokenKind::String {
            self.consume_any_phrase(&["date", "timestamp"]);
        }
        if let Some(word) = self.consume_any_phrase(&["true", "false", "null"]) {
            return Ok(if word == "null" { "__HIVE_DEFAULT_PARTITION__" } else { word }.into());
        }
        if self.peek_string() {
            return self.parse_string();
        }
        let sign = if self.consume_phrase("-") { "-" } else { "" };
        if self.peek_token().kind != TokenKind::Number {
            return Err(self.syntax_error("a constant"));
        }
        Ok(format!("{sign}{}", self.next_token().text.trim_end_matches(char::is_alphabetic)))
    }
}
