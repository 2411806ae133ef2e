//! Hive's plain tables: a directory of files for the table or for each partition, with the partitions in the metastore.

pub mod har;
mod open_files;
mod pruning;
mod symlink;
mod write;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use skep_catalog::{Catalog, has_manifests, is_archived};
use skep_formats::Format;
use skep_metastore::{Partition, Storage, Table};
use skep_storage::local::parallel_map;
use skep_types::Result;
use skep_warehouse::{DataFile, MIN_PARALLEL_DIRECTORIES, Snapshot};

use self::pruning::parse_partition_names;
pub use self::symlink::reject_manifests;
use crate::format::{TableDestination, TableFormat, TableWrite};
use crate::format_spec::FormatSpec;
use crate::scan::{InputFile, PartitionFilter, ScanPartition};

pub struct HiveTableFormat;

impl TableFormat for HiveTableFormat {
    fn plan_scan<'a>(
        &self,
        catalog: &'a Catalog,
        snapshot: &'a Snapshot,
        filter: &'a PartitionFilter<'a>,
    ) -> BoxFuture<'a, Result<Vec<ScanPartition>>> {
        let table = &snapshot.table;
        async move {
            let mut partitions = list_scan_partitions(catalog, table, filter).await?;
            for partition in &mut partitions {
                if has_manifests(partition.storage.as_deref().unwrap_or(&table.storage)) {
                    partition.files = symlink::resolve_targets(catalog, &partition.files)?;
                }
            }
            open_files::truncate_open_files(catalog, &mut partitions)?;
            Ok(partitions)
        }
        .boxed()
    }

    fn begin_write(&self, catalog: &Catalog, destination: &TableDestination) -> Result<Arc<dyn TableWrite>> {
        Ok(Arc::new(write::HiveWrite::new(catalog, destination)?))
    }
}

async fn list_scan_partitions(
    catalog: &Catalog,
    table: &Table,
    filter: &PartitionFilter<'_>,
) -> Result<Vec<ScanPartition>> {
    let open_format = |storage: &Storage| -> Result<_> {
        let spec = FormatSpec::for_scan(catalog, table, storage)?;
        Ok((spec.open(&catalog.get_format_options())?, Some(Arc::new(spec))))
    };
    if !table.is_partitioned() {
        let (format, format_spec) = open_format(&table.storage)?;
        let files = list_files(catalog, table, &[None])?.remove(0);
        return Ok(vec![ScanPartition { format_spec, ..ScanPartition::unpartitioned(format, files) }]);
    }
    let partitions = pruning::prune_partitions(catalog, table, filter).await?;
    let names: Vec<_> = partitions.iter().map(|partition| &partition.name).collect();
    let key_columns = parse_partition_names(catalog, table, &names)?;
    let files = list_files(catalog, table, &partitions.iter().map(Some).collect::<Vec<_>>())?;
    let mut formats = HashMap::new();
    let to_scan_partition = |(row, (partition, files)): (usize, (Partition, Vec<InputFile>))| {
        let (format, format_spec) = match formats.entry(Arc::as_ptr(&partition.storage)) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(entry) => entry.insert(open_format(&partition.storage)?),
        }
        .clone();
        let values = key_columns.iter().map(|column| column.slice(row, 1)).collect();
        Ok(ScanPartition { files, name: partition.name, values, storage: Some(partition.storage), format, format_spec })
    };
    partitions.into_iter().zip(files).enumerate().map(to_scan_partition).collect()
}

/// Lists the files of each of `partitions`, where `None` represents the table itself. This blocks.
pub fn list_files(catalog: &Catalog, table: &Table, partitions: &[Option<&Partition>]) -> Result<Vec<Vec<InputFile>>> {
    let locate = |partition: &Option<&Partition>| {
        catalog.job.check_cancelled()?;
        catalog.warehouse().locate(partition.map_or(&table.location, |partition| &partition.location))
    };
    let listings =
        catalog.warehouse().list_files_of_each(&parallel_map(partitions, MIN_PARALLEL_DIRECTORIES, locate)?)?;
    let to_input_files = |(partition, files): (&Option<&Partition>, Vec<DataFile>)| match partition {
        Some(partition) if is_archived(partition) => har::list_members(catalog, partition, files),
        _ => Ok(files.into_iter().map(|file| InputFile { file, member: None }).collect()),
    };
    partitions.iter().zip(listings).map(to_input_files).collect()
}

/// Returns the format that reads files stored as `storage` into the table's current columns.
pub fn open_scan_format(catalog: &Catalog, table: &Table, storage: &Storage) -> Result<Arc<dyn Format>> {
    FormatSpec::for_scan(catalog, table, storage)?.open(&catalog.get_format_options())
}
