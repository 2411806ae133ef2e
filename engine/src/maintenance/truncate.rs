//! TRUNCATE TABLE … COLUMNS: makes some columns NULL in every row, by overwriting the table from itself.

use skep_hiveql::ast::{Ident, PartitionSpec, TableName};
use skep_metastore::{Table, TableKind};
use skep_planner::binder::{WriteStatement, bind_write};
use skep_tables::hive;
use skep_types::{Error, Result};

use super::{DataDirectory, without_strict_checks};
use crate::context::StatementContext;
use crate::write::run_write;

pub async fn truncate_columns(
    cx: &StatementContext,
    name: &TableName,
    spec: &PartitionSpec,
    columns: &[Ident],
) -> Result<()> {
    let table = cx.catalog().get_table(name).await?;
    if table.kind != TableKind::Managed {
        return Err(Error::coded(10146, format!("Cannot truncate non-managed table {name}.")));
    }
    cx.catalog().resolve_partitions(&table, spec).await?;
    for column in columns {
        if table.storage.columns.iter().all(|existing| existing.name != column.name) {
            return Err(Error::coded(10002, format!("Invalid column reference '{}'", column.written))
                .with_offset(column.offset));
        }
        if table.storage.buckets.as_ref().is_some_and(|buckets| buckets.columns.contains(&column.name)) {
            return Err(Error::coded(10232, "A column on which a partition/table is bucketed cannot be truncated.")
                .with_offset(column.offset));
        }
    }
    let directories = DataDirectory::list(cx.catalog(), &table, spec).await?;
    tokio::task::block_in_place(|| directories.iter().try_for_each(|directory| check_lossless(cx, &table, directory)))?;
    let columns = columns.iter().map(|column| column.name.clone()).collect();
    let statement = WriteStatement::TruncateColumns { table: name.clone(), partition: spec.clone(), columns };
    let cx = without_strict_checks(cx)?;
    run_write(&cx, &statement, bind_write(&cx.planning, &statement)?).await.map(drop)
}

/// Rejects a file that stores more than the table's columns return, since the overwrite would drop the rest.
fn check_lossless(cx: &StatementContext, table: &Table, directory: &DataDirectory) -> Result<()> {
    let format = hive::open_scan_format(cx.catalog(), table, directory.storage(table))?;
    for file in directory.files.iter().filter(|file| file.size() > 0) {
        cx.job.check_cancelled()?;
        if !format.is_rewrite_lossless(&file.open()?)? {
            let message = format!(
                "Cannot truncate columns of {}: rewriting {} could lose fields, digits or header lines that the table does not declare",
                table.key,
                file.uri()
            );
            return Err(Error::execution(message)
                .with_hint("To keep only what the table's columns return, use INSERT OVERWRITE … SELECT instead."));
        }
    }
    Ok(())
}
