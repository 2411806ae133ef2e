//! Reading the source's catalog. No statement here changes anything.
//!
//! Only Hive's JSON output is exact: SHOW CREATE TABLE truncates a line at its first tab, and DESCRIBE pads values with
//! spaces. The text forms are the fallback for servers that do not allow JSON output, including Skep.

mod json;
mod plan;
mod text;

use std::collections::HashMap;

use skep_client::Connection;
use skep_metastore::ddl::quote_identifier;
use skep_metastore::{Database, Partition, Table, TableKey};

use crate::Result;
use crate::session::{Session, format_partition_clause, format_table_name};

/// Hive holds a plan's whole text in memory, at about 3 kB for each partition.
const PARTITIONS_PER_PLAN: usize = 1000;

const AS_JSON: &str = "SET hive.ddl.output.format=json";
const AS_TEXT: &str = "SET hive.ddl.output.format=text";

pub struct Source {
    pub session: Session,
    has_json: bool,
}

impl Source {
    pub fn new(connection: Connection) -> Self {
        let mut session = Session::new(connection);
        let has_json = session.run(AS_JSON).and_then(|()| session.run(AS_TEXT)).is_ok();
        Self { session, has_json }
    }

    pub fn get_database(&mut self, name: &str) -> Result<Database> {
        let sql = format!("DESCRIBE DATABASE EXTENDED {}", quote_identifier(name));
        let database = match self.has_json {
            true => json::parse_database(&self.query_json(&sql)?)?,
            false => text::parse_database(&self.session.query_rows(&sql)?)?,
        };
        Ok(Database { name: name.into(), ..database })
    }

    /// A table or view.
    pub fn get_table(&mut self, key: &TableKey) -> Result<Table> {
        let describe = format!("DESCRIBE EXTENDED {}", format_table_name(key));
        if self.has_json {
            return json::parse_table(key, &self.query_json(&describe)?);
        }
        let statement =
            self.session.query_first_column(&format!("SHOW CREATE TABLE {}", format_table_name(key)))?.join("\n");
        if statement.starts_with("CREATE VIEW")
            && !statement.contains('\t')
            && text::contains_tab(&self.session.query_rows(&describe)?)
        {
            return Err(
                "The source cuts the view's text short at a tab. Let this user SET hive.ddl.output.format".into()
            );
        }
        text::parse_table(key, &statement)
    }

    /// Hive takes tens of milliseconds to describe one partition. So the locations and layouts of `PARTITIONS_PER_PLAN`
    /// partitions are read from one query plan, and DESCRIBE runs only once for each layout and for partitions that the
    /// plan omits.
    pub fn get_partitions(&mut self, table: &Table, progress: impl Fn(usize, usize)) -> Result<Vec<Partition>> {
        let names = self.session.list_partition_names(table)?;
        let (mut partitions, mut examples) = (Vec::new(), HashMap::<_, Partition>::new());
        for chunk in names.chunks(PARTITIONS_PER_PLAN) {
            let text = self
                .session
                .query_first_column(&plan::build_explain_statement(table, chunk))
                .unwrap_or_default()
                .concat();
            let mut planned = plan::parse_partitions(table, &text);
            for name in chunk {
                progress(partitions.len(), names.len());
                let Some(plan::PlannedPartition { location, layout }) = planned.remove(name) else {
                    partitions.push(self.get_partition(table, name)?);
                    continue;
                };
                if !examples.contains_key(&layout) {
                    examples.insert(layout.clone(), self.get_partition(table, name)?);
                }
                let storage = examples[&layout].storage.clone();
                partitions.push(Partition { name: name.clone(), location, storage, ..Partition::default() });
            }
        }
        Ok(partitions)
    }

    /// Whether the table is known to have no row.
    pub fn is_empty(&mut self, table: &Table) -> bool {
        self.session
            .query_rows(&format!("SELECT * FROM {} LIMIT 1", format_table_name(&table.key)))
            .is_ok_and(|rows| rows.is_empty())
    }

    /// Each as `database.name`.
    pub fn list_permanent_functions(&mut self) -> Vec<String> {
        self.session
            .query_first_column("SHOW FUNCTIONS")
            .unwrap_or_default()
            .into_iter()
            .filter(|name| name.contains('.'))
            .collect()
    }

    fn get_partition(&mut self, table: &Table, partition: &str) -> Result<Partition> {
        let subject = format!("{} {}", format_table_name(&table.key), format_partition_clause(table, partition));
        let described = match self.has_json {
            true => self
                .query_json(&format!("DESCRIBE EXTENDED {subject}"))
                .and_then(|text| json::parse_partition(table, &text)),
            false => (self.session.query_rows(&format!("DESCRIBE FORMATTED {subject}")))
                .and_then(|rows| text::parse_partition(table, &rows)),
        };
        let described = described.map_err(|reason| format!("Partition {partition}: {reason}"))?;
        Ok(Partition { name: partition.into(), ..described })
    }

    fn query_json(&mut self, sql: &str) -> Result<String> {
        self.session.run(AS_JSON)?;
        let lines = self.session.query_first_column(sql);
        self.session.run(AS_TEXT)?;
        Ok(lines?.concat())
    }
}
