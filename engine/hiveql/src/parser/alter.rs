//! ALTER.

use super::Parser;
use crate::Result;
use crate::ast::*;

impl Parser<'_, '_> {
    pub(super) fn parse_alter(&mut self) -> Result<Statement> {
        let kind = self.consume_any_phrase(&["table", "view", "database", "schema"]);
        let view = match kind.ok_or_else(|| self.syntax_error("TABLE, VIEW or DATABASE"))? {
            "database" | "schema" => return self.parse_alter_database().map(Into::into),
            kind => kind == "view",
        };
        let (table, leading_partition) = (self.parse_table_name()?, self.parse_optional_partition_spec()?);
        let Some(action) = self.consume_any_phrase(&["concatenate", "archive", "unarchive", "recover partitions"])
        else {
            if view && self.consume_phrase("as") {
                return Ok(Command::RedefineView(table, self.parse_view_definition()?).into());
            }
            let change = self.parse_table_change()?;
            return Ok(Command::AlterTable { name: table, view, partition: leading_partition, change }.into());
        };
        let partition =
            if leading_partition.is_empty() { self.parse_optional_partition_spec()? } else { leading_partition };
        Ok(match action {
            "concatenate" => Maintenance::Concatenate { table, partition }.into(),
            "archive" => Maintenance::Archive { table, partition }.into(),
            "unarchive" => Maintenance::Unarchive { table, partition }.into(),
            _ => Command::CheckPartitions { table, repair: true, add: true, drop: false }.into(),
        })
    }

    fn parse_alter_database(&mut self) -> Result<Command> {
        let name = self.parse_name()?;
        let change = match self.consume_any_phrase(&["set dbproperties", "set owner", "set location"]) {
            Some("set dbproperties") => DatabaseChange::Properties(self.parse_properties()?),
            Some("set owner") => DatabaseChange::Owner(self.parse_owner()?),
            Some(_) => DatabaseChange::Location(self.parse_string()?),
            None => return Err(self.syntax_error("SET DBPROPERTIES, SET OWNER or SET LOCATION")),
        };
        Ok(Command::AlterDatabase { name, change })
    }

    fn parse_owner(&mut self) -> Result<Owner> {
        let kind = self
            .consume_any_phrase(&["USER", "ROLE", "GROUP"])
            .ok_or_else(|| self.syntax_error("USER, ROLE or GROUP"))?;
        Ok(Owner { kind, name: self.parse_name()?.written })
    }

    fn parse_table_change(&mut self) -> Result<TableChange> {
        if self.peek_any_phrase(&["compact", "set skewed location", "enable", "disable", "update columns"]) {
            let feature = format!("ALTER TABLE … {}", self.peek_token().text.to_uppercase());
            return Err(
                self.unsupported_error(&feature, if self.peek_phrase("compact") { "Use CONCATENATE." } else { "" })
            );
        }
        Ok(match () {
            _ if self.peek_phrase("rename to partition (") && self.consume_phrase("rename to") => {
                TableChange::RenamePartition(self.parse_partition_spec()?)
            }
            _ if self.consume_phrase("rename to") => TableChange::Rename(self.parse_table_name()?),
            _ if self.consume_phrase("set tblproperties") => TableChange::SetProperties(self.parse_properties()?),
            _ if self.consume_phrase("unset tblproperties") => TableChange::UnsetProperties {
                if_exists: self.consume_phrase("if exists"),
                keys: self.parse_parenthesized_list(Self::parse_string)?,
            },
            _ if self.consume_phrase("set serde") => {
                TableChange::SetSerDe { class: self.parse_string()?, properties: self.parse_serde_properties()? }
            }
            _ if self.consume_phrase("set serdeproperties") => {
                TableChange::SetSerDeProperties(self.parse_properties()?)
            }
            _ if self.consume_phrase("unset serdeproperties") => {
                TableChange::UnsetSerDeProperties(self.parse_parenthesized_list(Self::parse_string)?)
            }
            _ if self.consume_phrase("set fileformat") => TableChange::SetFileFormat(self.parse_file_format()?),
            _ if self.consume_phrase("set location") => TableChange::SetLocation(self.parse_string()?),
            _ if self.consume_phrase("set owner") => TableChange::SetOwner(self.parse_owner()?),
            _ if self.consume_phrase("add columns") => {
                TableChange::AddColumns { columns: self.parse_unconstrained_columns()?, cascade: self.parse_cascade() }
            }
            _ if self.consume_phrase("replace columns") => TableChange::ReplaceColumns {
                columns: self.parse_unconstrained_columns()?,
                cascade: self.parse_cascade(),
            },
            _ if self.consume_phrase("change") => self.parse_change_column()?,
            _ if self.consume_phrase("partition column") => {
                TableChange::ChangePartitionColumn(self.parse_parenthesized(Self::parse_unconstrained_column)?)
            }
            _ if self.peek_phrase("add constraint") && self.consume_phrase("add") => {
                TableChange::AddConstraint(self.parse_table_constraint()?)
            }
            _ if self.consume_phrase("drop constraint") => TableChange::DropConstraint(self.parse_name()?),
            _ if self.consume_phrase("add") => self.parse_add_partitions()?,
            _ if self.consume_phrase("drop") => self.parse_drop_partitions()?,
            _ if self.consume_phrase("exchange") => {
                let partition = self.parse_partition_spec()?;
                self.expect_phrase("with table")?;
                TableChange::ExchangePartition { partition, source: self.parse_table_name()? }
            }
            _ if self.consume_phrase("clustered by") => TableChange::SetBuckets(Some(self.parse_buckets()?)),
            _ if self.consume_phrase("not clustered") => TableChange::SetBuckets(None),
            _ if self.consume_phrase("into") => {
                let count = self.parse_number()?;
                self.expect_phrase("buckets")?;
                TableChange::SetBucketCount(count)
            }
            _ if self.consume_phrase("not sorted") => TableChange::NotSorted,
            _ if self.consume_phrase("skewed by") => TableChange::SetSkew(Some(self.parse_skew()?)),
            _ if self.consume_phrase("not skewed") => TableChange::SetSkew(None),
            _ if self.consume_phrase("not stored as directories") => TableChange::NotStoredAsDirectories,
            _ if self.consume_phrase("touch") => TableChange::Touch(self.parse_optional_partition_spec()?),
            _ if self.consume_phrase("update statistics") => {
                let column = self.consume_any_phrase(&["for column", "for"]).map(|_| self.parse_name()).transpose()?;
                self.expect_phrase("set")?;
                TableChange::UpdateStatistics { column, values: self.parse_properties()? }
            }
            _ => return Err(self.syntax_error("a change to the table")),
        })
    }

    fn parse_unconstrained_column(&mut self) -> Result<ColumnDefinition> {
        Ok(ColumnDefinition {
            name: self.parse_name()?,
            ty: Some(self.parse_type_name()?),
            comment: self.parse_clause("comment", Self::parse_string)?,
        })
    }

    fn parse_unconstrained_columns(&mut self) -> Result<Vec<ColumnDefinition>> {
        self.parse_parenthesized_list(Self::parse_unconstrained_column)
    }

    fn parse_change_column(&mut self) -> Result<TableChange> {
        self.consume_phrase("column");
        let mut constraints = Vec::new();
        let (old, new) = (self.parse_name()?, self.parse_column_definition(&mut constraints)?);
        let position = if self.consume_phrase("first") {
            Some(ColumnPosition::First)
        } else {
            self.parse_clause("after", Self::parse_name)?.map(ColumnPosition::After)
        };
        Ok(TableChange::ChangeColumn { old, new, constraints, position, cascade: self.parse_cascade() })
    }

    fn parse_add_partitions(&mut self) -> Result<TableChange> {
        let if_not_exists = self.consume_phrase("if not exists");
        let mut partitions = Vec::new();
        while partitions.is_empty() || self.consume_phrase(",") || self.peek_phrase("partition") {
            partitions.push((self.parse_partition_spec()?, self.parse_clause("location", Self::parse_string)?));
        }
        Ok(TableChange::AddPartitions { if_not_exists, partitions })
    }

    fn parse_drop_partitions(&mut self) -> Result<TableChange> {
        let if_exists = self.consume_phrase("if exists");
        let comparison = |parser: &mut Self| {
            let column = parser.parse_name()?;
            let operator = match parser.consume_any_phrase(&["=", "==", "<>", "!=", "<", "<=", ">", ">="]) {
                Some("==") => "=",
                Some("!=") => "<>",
                other => other.ok_or_else(|| parser.syntax_error("a comparison"))?,
            };
            Ok(PartitionComparison { column, operator, value: parser.parse_partition_value()? })
        };
        let partitions = self.parse_comma_separated(|parser| {
            parser.expect_phrase("partition")?;
            parser.parse_parenthesized_list(comparison)
        })?;
        Ok(TableChange::DropPartitions { if_exists, partitions, purge: self.consume_phrase("purge") })
    }
}
