//! CREATE, and the clauses that ALTER shares with it.

use super::Parser;
use crate::Result;
use crate::ast::*;

const CONSTRAINT_KEYWORDS: &[&str] = &["primary key", "foreign key", "unique (", "check ("];

impl Parser<'_, '_> {
    pub(super) fn parse_create(&mut self) -> Result<Statement> {
        if self.consume_any_phrase(&["database", "schema"]).is_some() {
            return self.parse_create_database().map(Into::into);
        }
        if self.consume_phrase("temporary macro") {
            return self.parse_create_macro();
        }
        if let Some(phrase) = self.consume_any_phrase(&["view", "or replace view"]) {
            let view = Box::new(self.parse_create_view(phrase != "view")?);
            self.expect_phrase("as")?;
            return Ok(Command::CreateView(view, self.parse_view_definition()?).into());
        }
        let table = Box::new(self.parse_create_table()?);
        Ok(match self.parse_clause("as", Self::parse_query)? {
            Some(query) => Statement::CreateTableAs(table, Box::new(query)),
            None => Command::CreateTable(table).into(),
        })
    }

    fn parse_create_database(&mut self) -> Result<Command> {
        Ok(Command::CreateDatabase(CreateDatabase {
            if_not_exists: self.consume_phrase("if not exists"),
            name: self.parse_name()?,
            comment: self.parse_clause("comment", Self::parse_string)?,
            location: self.parse_clause("location", Self::parse_string)?,
            properties: self.parse_clause("with dbproperties", Self::parse_properties)?.unwrap_or_default(),
        }))
    }

    fn parse_create_macro(&mut self) -> Result<Statement> {
        let name = self.parse_name()?;
        let parameters = if self.consume_phrase("( )") {
            Vec::new()
        } else {
            self.parse_parenthesized_list(|parser| Ok((parser.parse_name()?, parser.parse_type_name()?)))?
        };
        Ok(Statement::Session(SessionStatement::CreateMacro(Macro { name, parameters, body: self.parse_expr()? })))
    }

    fn parse_create_view(&mut self, or_replace: bool) -> Result<CreateView> {
        let column = |parser: &mut Self| {
            Ok(ColumnDefinition {
                name: parser.parse_name()?,
                ty: None,
                comment: parser.parse_clause("comment", Self::parse_string)?,
            })
        };
        Ok(CreateView {
            or_replace,
            if_not_exists: self.consume_phrase("if not exists"),
            name: self.parse_table_name()?,
            columns: if self.peek_phrase("(") { self.parse_parenthesized_list(column)? } else { Vec::new() },
            comment: self.parse_clause("comment", Self::parse_string)?,
            partitioned_on: self.parse_clause("partitioned on", Self::parse_name_list)?.unwrap_or_default(),
            properties: self.parse_clause("tblproperties", Self::parse_properties)?.unwrap_or_default(),
        })
    }

    pub(super) fn parse_view_definition(&mut self) -> Result<ViewDefinition> {
        let start = self.current_offset();
        Ok(ViewDefinition { query: Box::new(self.parse_query()?), text: self.get_text_since(start).into() })
    }

    fn parse_create_table(&mut self) -> Result<CreateTable> {
        let temporary = self.consume_phrase("temporary");
        if self.peek_phrase("transactional") {
            return Err(self.unsupported_error("A transactional table", "Plain tables are written all or nothing."));
        }
        let external = self.consume_phrase("external");
        self.expect_phrase("table")?;
        let mut table = CreateTable {
            temporary,
            external,
            if_not_exists: self.consume_phrase("if not exists"),
            name: self.parse_table_name()?,
            like: self.parse_clause("like", Self::parse_table_name)?,
            columns: Vec::new(),
            constraints: Vec::new(),
            comment: None,
            partitioned_by: Vec::new(),
            buckets: None,
            skew: None,
            storage: Storage::default(),
            location: None,
            properties: Vec::new(),
        };
        if self.peek_phrase("(") {
            table.columns = self.parse_table_elements(&mut table.constraints)?;
        }
        // Hive requires these clauses in a fixed order, but any order is unambiguous.
        loop {
            if self.consume_phrase("comment") {
                table.comment = Some(self.parse_string()?);
            } else if self.consume_phrase("partitioned by") {
                table.partitioned_by = self.parse_parenthesized_list(|parser| {
                    if parser.peek_phrase_at(1, ",") || parser.peek_phrase_at(1, ")") {
                        return Ok(ColumnDefinition { name: parser.parse_name()?, ty: None, comment: None });
                    }
                    parser.parse_column_definition(&mut table.constraints)
                })?;
            } else if self.consume_phrase("clustered by") {
                table.buckets = Some(self.parse_buckets()?);
            } else if self.consume_phrase("skewed by") {
                table.skew = Some(self.parse_skew()?);
            } else if self.peek_phrase("row format") {
                table.storage.row_format = self.parse_row_format()?;
            } else if self.consume_phrase("stored as") {
                table.storage.file_format = Some(self.parse_file_format()?);
            } else if self.peek_phrase("stored by") {
                return Err(self.unsupported_error("A storage handler (STORED BY)", ""));
            } else if self.consume_phrase("location") {
                table.location = Some(self.parse_string()?);
            } else if self.consume_phrase("tblproperties") {
                table.properties.extend(self.parse_properties()?);
            } else {
                return Ok(table);
            }
        }
    }

    fn parse_table_elements(&mut self, constraints: &mut Vec<Constraint>) -> Result<Vec<ColumnDefinition>> {
        let elements = self.parse_parenthesized_list(|parser| {
            let is_named = parser.peek_phrase("constraint")
                && CONSTRAINT_KEYWORDS.iter().any(|start| parser.peek_phrase_at(2, start));
            if is_named || parser.peek_any_phrase(CONSTRAINT_KEYWORDS) {
                constraints.push(parser.parse_table_constraint()?);
                return Ok(None);
            }
            parser.parse_column_definition(constraints).map(Some)
        })?;
        Ok(elements.into_iter().flatten().collect())
    }

    pub(super) fn parse_column_definition(&mut self, constraints: &mut Vec<Constraint>) -> Result<ColumnDefinition> {
        let mut column =
            ColumnDefinition { name: self.parse_name()?, ty: Some(self.parse_type_name()?), comment: None };
        loop {
            let name = self.parse_clause("constraint", Self::parse_name)?;
            let kind = match self.consume_any_phrase(&[
                "comment",
                "not null",
                "primary key",
                "unique",
                "references",
                "default",
                "check",
            ]) {
                None if name.is_some() => return Err(self.syntax_error("a constraint")),
                None => return Ok(column),
                Some("comment") => {
                    column.comment = Some(self.parse_string()?);
                    continue;
                }
                Some("not null") => ConstraintKind::NotNull,
                Some("primary key") => ConstraintKind::PrimaryKey,
                Some("unique") => ConstraintKind::Unique,
                Some("references") => self.parse_foreign_key_reference()?,
                Some("default") => ConstraintKind::Default(self.parse_expr_text()?),
                Some(_) => ConstraintKind::Check(self.parse_expr_text()?),
            };
            constraints.push(self.parse_constraint_state(name, kind, vec![column.name.clone()]));
        }
    }

    pub(super) fn parse_table_constraint(&mut self) -> Result<Constraint> {
        let name = self.parse_clause("constraint", Self::parse_name)?;
        let (columns, kind) = match self.consume_any_phrase(&["primary key", "unique", "foreign key", "check"]) {
            Some("primary key") => (self.parse_name_list()?, ConstraintKind::PrimaryKey),
            Some("unique") => (self.parse_name_list()?, ConstraintKind::Unique),
            Some("foreign key") => {
                let columns = self.parse_name_list()?;
                self.expect_phrase("references")?;
                (columns, self.parse_foreign_key_reference()?)
            }
            Some(_) => (Vec::new(), ConstraintKind::Check(self.parse_expr_text()?)),
            None => return Err(self.syntax_error("PRIMARY KEY, UNIQUE, FOREIGN KEY or CHECK")),
        };
        Ok(self.parse_constraint_state(name, kind, columns))
    }

    fn parse_foreign_key_reference(&mut self) -> Result<ConstraintKind> {
        Ok(ConstraintKind::ForeignKey { table: self.parse_table_name()?, columns: self.parse_name_list()? })
    }

    fn parse_expr_text(&mut self) -> Result<String> {
        let start = self.current_offset();
        self.parse_expr()?;
        Ok(self.get_text_since(start).into())
    }

    fn parse_constraint_state(&mut self, name: Option<Ident>, kind: ConstraintKind, columns: Vec<Ident>) -> Constraint {
        let enabled = !matches!(
            self.consume_any_phrase(&["enable", "enforced", "disable", "not enforced"]),
            Some("disable" | "not enforced")
        );
        let validated = self.consume_any_phrase(&["validate", "novalidate"]) == Some("validate");
        let rely = self.consume_any_phrase(&["rely", "norely"]).map_or(enabled, |word| word == "rely");
        Constraint { name, kind, columns, enabled, validated, rely }
    }

    pub(super) fn parse_buckets(&mut self) -> Result<Buckets> {
        let columns = self.parse_name_list()?;
        let key = |parser: &mut Self| {
            let key = (parser.parse_name()?, parser.consume_any_phrase(&["asc", "desc"]) != Some("desc"));
            // Buckets are sorted with NULL as the smallest value, the only null order that Hive accepts in this clause.
            parser.consume_phrase(if key.1 { "nulls first" } else { "nulls last" });
            Ok(key)
        };
        let sorted_by =
            self.parse_clause("sorted by", |parser| parser.parse_parenthesized_list(key))?.unwrap_or_default();
        self.expect_phrase("into")?;
        let count = self.parse_number()?;
        self.expect_phrase("buckets")?;
        Ok(Buckets { columns, sorted_by, count })
    }

    pub(super) fn parse_skew(&mut self) -> Result<Skew> {
        let columns = self.parse_name_list()?;
        self.expect_phrase("on")?;
        let values = self.parse_parenthesized_list(|parser| {
            if parser.peek_phrase("(") {
                parser.parse_parenthesized_list(Self::parse_literal_text)
            } else {
                Ok(vec![parser.parse_literal_text()?])
            }
        })?;
        Ok(Skew { columns, values, stored_as_directories: self.consume_phrase("stored as directories") })
    }

    pub(super) fn parse_storage(&mut self) -> Result<Storage> {
        Ok(Storage {
            row_format: self.parse_row_format()?,
            file_format: self.parse_clause("stored as", Self::parse_file_format)?,
        })
    }

    pub(super) fn parse_row_format(&mut self) -> Result<Option<RowFormat>> {
        const CLAUSES: &[(&str, &str)] = &[
            ("fields terminated by", "field.delim"),
            ("escaped by", "escape.delim"),
            ("collection items terminated by", "collection.delim"),
            ("map keys terminated by", "mapkey.delim"),
            ("lines terminated by", "line.delim"),
            ("null defined as", "serialization.null.format"),
        ];
        self.parse_clause("row format", |parser| {
            if parser.consume_phrase("serde") {
                let class = parser.parse_string()?;
                return Ok(RowFormat::SerDe { class, properties: parser.parse_serde_properties()? });
            }
            parser.expect_phrase("delimited")?;
            let mut properties = Vec::new();
            while let Some((_, key)) = CLAUSES.iter().find(|(phrase, _)| parser.consume_phrase(phrase)) {
                properties.push((key.to_string(), parser.parse_string()?));
            }
            Ok(RowFormat::Delimited(properties))
        })
    }

    pub(super) fn parse_serde_properties(&mut self) -> Result<Properties> {
        Ok(self.parse_clause("with serdeproperties", Self::parse_properties)?.unwrap_or_default())
    }

    pub(super) fn parse_file_format(&mut self) -> Result<FileFormat> {
        let Some(input) = self.parse_clause("inputformat", Self::parse_string)? else {
            return self.parse_name().map(FileFormat::Named);
        };
        self.expect_phrase("outputformat")?;
        Ok(FileFormat::Classes {
            input,
            output: self.parse_string()?,
            serde: self.parse_clause("serde", Self::parse_string)?,
        })
    }
}
