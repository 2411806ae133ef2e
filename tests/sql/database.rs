//! Adapts a session to sqllogictest.

use std::sync::Arc;

use futures::TryStreamExt;
use skep_engine::{Config, Engine, Job, Session};
use skep_types::{Error, Result, text};
use sqllogictest::{DB, DBOutput, DefaultColumnType};
use tokio::runtime::Handle;

use crate::plan_snapshot::normalize_plan;

#[derive(Clone)]
pub struct Database {
    pub session: Arc<Session>,
    /// Whether the output of EXPLAIN passes through [`normalize_plan`].
    pub normalize_plans: bool,
    runtime: Handle,
    is_cluster: bool,
}

impl Database {
    pub fn open(config: Config, runtime: &Handle) -> Result<Self> {
        let is_cluster = config.cluster.is_some();
        let session =
            runtime.block_on(async { Engine::open(config).await.map(|engine| Session::new(&engine, "tester")) })?;
        session.set("hive.local.time.zone", "UTC")?;
        Ok(Self { session, normalize_plans: false, runtime: runtime.clone(), is_cluster })
    }

    /// Runs `sql` and returns one line per row, with ` | ` between the values.
    pub fn execute_sql(&self, sql: &str) -> Result<Vec<String>> {
        self.runtime.block_on(async {
            let prepared = self.session.prepare(sql, &[], Job::new()).await?;
            let columns = prepared.columns.clone().unwrap_or_default();
            let time_zone = self.session.settings().get_time_zone()?;
            let Some(mut batches) = prepared.run().await?.rows else { return Ok(Vec::new()) };
            let mut rows = Vec::new();
            while let Some(batch) = batches.try_next().await? {
                let mut lines = vec![Vec::new(); batch.num_rows()];
                for (column_index, (array, column)) in batch.columns().iter().zip(&columns).enumerate() {
                    assert_eq!(*array.data_type(), column.ty.arrow_type(), "{sql}");
                    let (write_value, nulls) =
                        (text::create_writer(array, &column.ty, time_zone), array.logical_nulls());
                    for (row_index, line) in lines.iter_mut().enumerate() {
                        if column_index > 0 {
                            line.extend(b" | ");
                        }
                        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row_index)) {
                            line.extend(b"NULL");
                        } else {
                            write_value(row_index, line);
                        }
                    }
                }
                rows.extend(lines.iter().map(|line| String::from_utf8_lossy(line).trim_end().to_string()));
            }
            Ok(rows)
        })
    }
}

impl DB for Database {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let mut lines = self.execute_sql(sql)?;
        if self.normalize_plans && sql.starts_with("explain") {
            lines = normalize_plan(&lines);
        }
        // An empty line would end the record.
        let rows = lines.into_iter().map(|line| vec![if line.is_empty() { "(empty)".into() } else { line }]).collect();
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Text], rows })
    }

    /// The label for `skipif` and `onlyif`.
    fn engine_name(&self) -> &str {
        if self.is_cluster { "cluster" } else { "local" }
    }
}
