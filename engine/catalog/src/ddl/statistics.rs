//! ALTER TABLE … UPDATE STATISTICS. The figures are tied to the files as they are now, like those of ANALYZE.

use skep_ddl::{self as ddl, PartitionSpec};
use skep_metastore::{Change, ColumnStatistics, Partition, Statistics, Table};
use skep_types::{Error, Result};
use skep_warehouse::{compute_fingerprint, run_blocking};

use super::storage;
use crate::catalog::Catalog;

pub(super) async fn update_statistics(
    catalog: &Catalog,
    table: &Table,
    spec: &PartitionSpec,
    column: Option<ddl::Ident>,
    values: &ddl::Properties,
) -> Result<Vec<Change>> {
    let mut partition = None;
    if !spec.is_empty() {
        catalog.resolve_partition_name(table, spec)?;
        partition = catalog.resolve_partitions(table, spec).await?.pop();
    }
    let (warehouse, location) =
        (catalog.warehouse().clone(), partition.as_ref().map_or(&table.location, |p| &p.location).clone());
    let files = run_blocking(move || warehouse.list_files(&warehouse.locate(&location)?)).await?;
    let invalid = |key: &str, value: &str| Error::semantic(format!("'{key}'='{value}' is not a valid statistic"));
    let Some(column) = column else {
        let (bytes, fingerprint) = (files.iter().map(|file| file.size()).sum(), compute_fingerprint(&files));
        let mut statistics = Statistics { rows: None, files: files.len() as u64, bytes, fingerprint };
        for (key, value) in values {
            match (key.as_str(), value.parse()) {
                ("numRows", Ok(rows)) => statistics.rows = Some(rows),
                ("rawDataSize", Ok(_)) => {}
                _ => return Err(invalid(key, value)),
            }
        }
        let statistics = Some(statistics);
        return Ok(vec![match partition {
            Some(partition) => Change::PutPartitions(table.key.clone(), vec![Partition { statistics, ..partition }]),
            None => Change::AlterTable(table.key.clone(), Table { statistics, ..table.clone() }.into()),
        }]);
    };
    storage::find_column_index(&table.storage.columns, &column)?;
    let partition = partition.map(|partition| partition.name);
    let existing = catalog.metastore().get_column_statistics(table, partition.as_deref()).await?;
    let existing = existing.into_iter().find(|existing| existing.column == column.name).unwrap_or_default();
    let mut statistics = ColumnStatistics { column: column.name, fingerprint: compute_fingerprint(&files), ..existing };
    for (key, value) in values {
        let number = || value.parse::<f64>().ok().filter(|number| *number >= 0.0).ok_or_else(|| invalid(key, value));
        match key.as_str() {
            "lowValue" => statistics.min = Some(value.clone()),
            "highValue" => statistics.max = Some(value.clone()),
            "numNulls" => statistics.nulls = Some(number()? as u64),
            "numDVs" => statistics.distinct = Some(number()? as u64),
            "avgColLen" => statistics.average_length = Some(number()?),
            "maxColLen" => statistics.max_length = Some(number()? as u64),
            "numTrues" => statistics.trues = Some(number()? as u64),
            "numFalses" => statistics.falses = Some(number()? as u64),
            _ => return Err(invalid(key, value)),
        }
    }
    Ok(vec![Change::PutColumnStatistics(table.key.clone(), partition, vec![statistics])])
}
