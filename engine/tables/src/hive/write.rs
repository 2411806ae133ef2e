//! Writing to a Hive table: the format of new files, and the renames and partitions that publish them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use skep_catalog::{Catalog, reject_archived};
use skep_formats::Format;
use skep_metastore::{Change, Partition, Storage, Table, now};
use skep_settings::keys;
use skep_types::{Error, Result};
use skep_warehouse::{Commit, FilePath, Location, Staging, Step};

use super::symlink;
use crate::format::{StagedFiles, TableDestination, TableWrite, WriteMode};
use crate::format_spec::{FormatSpec, OutputFormats};

pub struct HiveWrite {
    catalog: Catalog,
    destination: TableDestination,
    table_format: Arc<dyn Format>,
}

impl HiveWrite {
    pub fn new(catalog: &Catalog, destination: &TableDestination) -> Result<Self> {
        let table = &destination.table;
        symlink::reject_manifests(&table.storage, "INSERT")?;
        let table_format = catalog.open_format(table, &table.storage)?;
        Ok(Self { catalog: catalog.clone(), destination: destination.clone(), table_format })
    }
}

impl TableWrite for HiveWrite {
    fn create_staging(&self) -> Result<Staging> {
        let warehouse = self.catalog.warehouse();
        warehouse.create_staging(&warehouse.locate(&self.destination.table.location)?)
    }

    /// Files that are appended to a partition have that partition's format, and all others the table's.
    fn get_file_format(&self, partition_name: &str) -> Result<Arc<dyn Format>> {
        let (catalog, TableDestination { table, mode, .. }) = (&self.catalog, &self.destination);
        if *mode != WriteMode::Append || partition_name.is_empty() {
            return Ok(self.table_format.clone());
        }
        let partitions = catalog.block_on(catalog.get_partitions(table, &[partition_name.into()]))?;
        let storage = partitions.into_iter().next().map(|partition| partition.storage);
        match storage.filter(|storage| **storage != table.storage) {
            Some(storage) => catalog.open_format(table, &get_storage_after_append(table, partition_name, &storage)?),
            None => Ok(self.table_format.clone()),
        }
    }

    fn describe_file_formats(&self) -> BoxFuture<'_, Result<OutputFormats>> {
        let (catalog, TableDestination { table, values, mode }) = (&self.catalog, &self.destination);
        async move {
            let mut partitions = BTreeMap::new();
            if *mode == WriteMode::Append && table.is_partitioned() {
                for Partition { name, storage, .. } in catalog.list_partitions(table, values).await? {
                    if *storage != table.storage {
                        let storage = get_storage_after_append(table, &name, &storage);
                        partitions
                            .insert(name, storage.and_then(|storage| FormatSpec::for_write(catalog, table, &storage)));
                    }
                }
            }
            Ok(OutputFormats { default: FormatSpec::for_write(catalog, table, &table.storage)?, partitions })
        }
        .boxed()
    }

    fn add_to_commit<'a>(&'a self, commit: &'a mut Commit, files: StagedFiles) -> BoxFuture<'a, Result<()>> {
        publish_files(&self.catalog, commit, &self.destination, files).boxed()
    }
}

/// A partition keeps its format, and adopts the table's current columns so that every written column is readable.
fn get_storage_after_append(table: &Table, name: &str, old: &Storage) -> Result<Storage> {
    symlink::reject_manifests(old, "INSERT")?;
    let is_retyped = old.columns.iter().zip(&table.storage.columns).any(|(old, new)| old.ty != new.ty);
    if is_retyped && old.serde.contains("LazyBinary") {
        let message = format!("Partition {name} is stored with other column types than {} has now", table.key);
        return Err(Error::semantic(message).with_hint("Rewrite the partition with INSERT OVERWRITE first."));
    }
    let buckets = old.buckets.clone().filter(|buckets| Some(buckets) == table.storage.buckets.as_ref());
    Ok(Storage { columns: table.storage.columns.clone(), buckets, ..Storage::clone(old) })
}

async fn publish_files(
    catalog: &Catalog,
    commit: &mut Commit,
    TableDestination { table, values, mode, .. }: &TableDestination,
    StagedFiles { staging, partitions, .. }: StagedFiles,
) -> Result<()> {
    if partitions.is_empty() && values.contains(&None) && catalog.settings.get_flag(&keys::ERROR_ON_EMPTY_PARTITION) {
        return Err(Error::execution(
            "This query creates no partitions. To turn off this error, set hive.error.on.empty.partition=false.",
        ));
    }
    commit.purge |= table.properties.get("auto.purge").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if *mode == WriteMode::Create {
        commit.steps.push(Step::CreateDirectory(catalog.warehouse().locate(&table.location)?));
        commit.changes.push(Change::CreateTable(Box::new(table.clone())));
    }
    let mut existing = HashMap::new();
    if table.is_partitioned() && *mode != WriteMode::Create {
        let names: Vec<_> = partitions.keys().cloned().collect();
        existing.extend(
            catalog
                .get_partitions(table, &names)
                .await?
                .into_iter()
                .map(|partition| (partition.name.clone(), partition)),
        );
    }
    if !existing.is_empty() && *mode != WriteMode::Append {
        commit.restoring_changes.push(Change::PutPartitions(table.key.clone(), existing.values().cloned().collect()));
    }
    let (storage, mut changed) = (Arc::new(table.storage.clone()), Vec::new());
    for (name, files) in partitions {
        let mut location = table.location.clone();
        if table.is_partitioned() {
            let mut partition = existing
                .remove(&name)
                .unwrap_or_else(|| Partition { storage: storage.clone(), ..Partition::new(table, name) });
            reject_archived(&partition)?;
            if partition.storage != storage {
                partition.storage = if *mode == WriteMode::Append {
                    Arc::new(get_storage_after_append(table, &partition.name, &partition.storage)?)
                } else {
                    storage.clone()
                };
            }
            partition.properties.insert("transient_lastDdlTime".into(), now().to_string());
            location.clone_from(&partition.location);
            changed.push(partition);
        }
        let directory = catalog.warehouse().locate(&location)?;
        let files = restage_on_target_file_system(catalog, commit, &staging, files, &directory)?;
        let adds = matches!(mode, WriteMode::Append | WriteMode::Create);
        commit.steps.push(if adds { Step::Add { files, directory } } else { Step::Replace { files, directory } });
    }
    commit.changes.extend((!changed.is_empty()).then(|| Change::PutPartitions(table.key.clone(), changed)));
    commit.staging.push(staging);
    Ok(())
}

/// Copies staged files to the file system of `directory`, if a partition is on a different one from its table.
fn restage_on_target_file_system(
    catalog: &Catalog,
    commit: &mut Commit,
    staging: &Staging,
    files: Vec<FilePath>,
    directory: &Location,
) -> Result<Vec<FilePath>> {
    if staging.is_on_same_file_system(directory) {
        return Ok(files);
    }
    let target_staging = catalog.warehouse().create_staging(directory)?;
    let copy = |(index, file): (usize, &FilePath)| {
        catalog.job.check_cancelled()?;
        target_staging.copy(&format!("{index}/{}", file.name()), file)
    };
    let copies = tokio::task::block_in_place(|| files.iter().enumerate().map(copy).collect());
    commit.staging.push(target_staging);
    copies
}
