//! Statements that are common to Hive and Skep.

use std::collections::BTreeSet;

use skep_client::Connection;
use skep_metastore::ddl::{quote_identifier, quote_literal};
use skep_metastore::{Properties, Table, TableKey, partition_name};

use crate::Result;

/// These prevent a server's configuration from altering or rejecting the migration's statements. A server may reject
/// any of them.
const SETTINGS: [&str; 8] = [
    "hive.variable.substitute=false",
    "hive.ddl.output.format=text",
    "hive.decode.partition.name=false",
    "hive.support.quoted.identifiers=column",
    "hive.mapred.mode=nonstrict",
    "hive.fetch.task.conversion=more",
    "hive.compute.query.using.stats=false",
    "hive.query.results.cache.enabled=false",
];

pub struct Session(Connection);

impl Session {
    pub fn new(mut connection: Connection) -> Self {
        SETTINGS.iter().for_each(|setting| drop(connection.query(&format!("SET {setting}"))));
        Self(connection)
    }

    pub fn query_rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.0.query(sql).map_err(|error| strip_error_prefix(&error.message))
    }

    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.query_rows(sql).map(drop)
    }

    /// The first cell of each row.
    pub fn query_first_column(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.query_rows(sql)?.into_iter().filter_map(|row| row.into_iter().next()).collect())
    }

    pub fn list_databases(&mut self) -> Result<Vec<String>> {
        self.query_first_column("SHOW DATABASES")
    }

    /// Lists tables and views.
    pub fn list_tables(&mut self, database: &str) -> Result<BTreeSet<TableKey>> {
        let names = self.query_first_column(&format!("SHOW TABLES IN {}", quote_identifier(database)))?;
        Ok(names.into_iter().map(|name| TableKey::new(database, name)).collect())
    }

    pub fn list_partition_names(&mut self, table: &Table) -> Result<Vec<String>> {
        match table.is_partitioned() {
            true => self.query_first_column(&format!("SHOW PARTITIONS {}", format_table_name(&table.key))),
            false => Ok(Vec::new()),
        }
    }

    pub fn get_properties(&mut self, key: &TableKey) -> Result<Properties> {
        let rows = self.query_rows(&format!("SHOW TBLPROPERTIES {}", format_table_name(key)))?;
        Ok(rows.into_iter().filter_map(|row| <[String; 2]>::try_from(row).ok()).map(Into::into).collect())
    }
}

/// A table's name in a statement.
pub fn format_table_name(key: &TableKey) -> String {
    format!("{}.{}", quote_identifier(&key.database), quote_identifier(&key.name))
}

/// `PARTITION (…)` for a partition's name.
pub fn format_partition_clause(table: &Table, partition: &str) -> String {
    let pairs = table.partition_keys.iter().zip(partition_name::parse_values(partition));
    let pairs: Vec<_> =
        pairs.map(|(key, value)| format!("{}={}", quote_identifier(&key.name), quote_literal(&value))).collect();
    format!("PARTITION ({})", pairs.join(", "))
}

/// Returns the first line of `message`, without Hive's standard prefixes.
fn strip_error_prefix(message: &str) -> String {
    let line = message.lines().next().unwrap_or_default();
    let starts =
        ["Error while compiling statement:", "Error while processing statement:", "FAILED:", "SemanticException"];
    starts.iter().fold(line, |rest, start| rest.strip_prefix(start).unwrap_or(rest).trim_start()).into()
}
