//! Statements that measure or rearrange a table's files.

mod analyze;
mod archive;
mod compare;
mod concatenate;
mod show_storage;
mod truncate;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use skep_catalog::Catalog;
use skep_hiveql::ast::{Maintenance, PartitionSpec};
use skep_metastore::ddl::quote_identifier;
use skep_metastore::{Partition, Storage, Table, TableKind};
use skep_planner::plan::StatementPlan;
use skep_settings::keys;
use skep_tables::{InputFile, hive};
use skep_types::{Error, Result};

use crate::context::StatementContext;
use crate::query;
use crate::statement::Prepared;

pub async fn prepare(cx: StatementContext, statement: Maintenance) -> Result<Prepared> {
    Ok(match statement {
        Maintenance::Analyze { table, partition, no_scan, columns } => {
            Prepared::from_action(
                async move { analyze::analyze_table(&cx, &table, &partition, no_scan, columns).await },
            )
        }
        Maintenance::Concatenate { table, partition } => Prepared::from_action(async move {
            concatenate::concatenate_files(cx.catalog(), &table, &partition, cx.execution.thread_count()).await
        }),
        Maintenance::Archive { table, partition } => {
            Prepared::from_action(async move { archive::archive_partitions(cx.catalog(), &table, &partition).await })
        }
        Maintenance::Unarchive { table, partition } => {
            Prepared::from_action(async move { archive::unarchive_partitions(cx.catalog(), &table, &partition).await })
        }
        Maintenance::TruncateColumns { table, partition, columns } => {
            Prepared::from_action(async move { truncate::truncate_columns(&cx, &table, &partition, &columns).await })
        }
        Maintenance::CompareStorage { table, partition } => {
            let table = cx.catalog().get_table(&table).await?;
            Prepared::from_rows(compare::get_result_columns(), async move {
                compare::compare_storage(&cx, &table, &partition).await
            })
        }
        Maintenance::ShowStorage { table, partition } => {
            let table = if let Some(name) = table { Some(cx.catalog().get_table(&name).await?) } else { None };
            Prepared::from_rows(show_storage::get_result_columns(), async move {
                show_storage::show_storage(cx.catalog(), table, &partition).await
            })
        }
    })
}

/// One directory of data files: an unpartitioned table's, or a partition's.
struct DataDirectory {
    partition: Option<Partition>,
    files: Vec<InputFile>,
}

impl DataDirectory {
    /// The table's directories that `spec` names, all of them if it is empty.
    async fn list(catalog: &Catalog, table: &Table, spec: &PartitionSpec) -> Result<Vec<Self>> {
        if table.kind == TableKind::View {
            return Err(Error::semantic(format!("{} is a view, which has no files", table.key)));
        }
        let snapshot = catalog.warehouse().take_snapshot(table).await?;
        let table = &snapshot.table;
        let partitions: Vec<_> = match table.is_partitioned() || !spec.is_empty() {
            true => catalog.resolve_partitions(table, spec).await?.into_iter().map(Some).collect(),
            false => vec![None],
        };
        let requested: Vec<_> = partitions.iter().map(Option::as_ref).collect();
        let files = tokio::task::block_in_place(|| hive::list_files(catalog, table, &requested))?;
        Ok(partitions.into_iter().zip(files).map(|(partition, files)| Self { partition, files }).collect())
    }

    fn storage<'a>(&'a self, table: &'a Table) -> &'a Storage {
        self.partition.as_ref().map_or(&table.storage, |partition| &partition.storage)
    }

    fn location<'a>(&'a self, table: &'a Table) -> &'a str {
        self.partition.as_ref().map_or(&table.location, |partition| &partition.location)
    }

    fn name(&self) -> &str {
        self.partition.as_ref().map_or("", |partition| &partition.name)
    }

    fn bytes(&self) -> u64 {
        self.files.iter().map(InputFile::size).sum()
    }

    fn fingerprint(&self) -> u64 {
        skep_warehouse::compute_fingerprint(&self.files.iter().map(|file| file.file.clone()).collect::<Vec<_>>())
    }
}

fn format_qualified_name(table: &Table) -> String {
    format!("{}.{}", quote_identifier(&table.key.database), quote_identifier(&table.key.name))
}

/// Returns a context for a command's own plans, to which the session's strict checks do not apply.
fn without_strict_checks(cx: &StatementContext) -> Result<StatementContext> {
    cx.with_planning_setting(&keys::MAPRED_MODE, "nonstrict")?
        .with_planning_setting(&keys::DYNAMIC_PARTITION_MODE, "nonstrict")
}

async fn collect_rows(cx: &StatementContext, plan: StatementPlan) -> Result<Vec<RecordBatch>> {
    match query::prepare(without_strict_checks(cx)?, plan)?.run().await?.rows {
        Some(rows) => rows.try_collect().await,
        None => Ok(Vec::new()),
    }
}
