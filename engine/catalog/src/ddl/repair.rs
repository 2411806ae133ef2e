//! MSCK: comparing a table's partitions with its directories.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use skep_ddl::TableName;
use skep_metastore::{Change, Partition, Table};
use skep_types::{Error, Result};
use skep_warehouse::{Commit, Location, LockMode, MetadataCache, is_hidden, partition_name, run_blocking};

use super::reject_view;
use crate::catalog::Catalog;

/// Logs the differences, and repairs those of the requested kinds.
pub async fn check_partitions(catalog: &Catalog, name: &TableName, add: bool, drop: bool) -> Result<()> {
    let (table, lock) = catalog.lock_table(name, LockMode::Exclusive).await?;
    reject_view(&table, "MSCK")?;
    if !table.is_partitioned() {
        return Ok(());
    }
    let existing = catalog.metastore().list_partitions(&table, &[]).await?;
    let (walker, walked) = (catalog.clone(), table.clone());
    let (unknown, missing) = run_blocking(move || {
        let view = walker.warehouse().files().create_metadata_cache();
        let mut found = list_partition_directories(&walker, &view, &walked)?;
        let locations: HashSet<_> = existing.iter().map(|partition| &partition.location).collect();
        found.retain(|_, location| !locations.contains(location));
        let mut missing = Vec::new();
        let directories = existing.iter().map(|partition| walker.warehouse().locate(&partition.location));
        let directories = directories.collect::<Result<Vec<_>>>()?;
        view.load_statuses(directories.iter().map(Location::path))?;
        for (partition, directory) in existing.iter().zip(&directories) {
            found.remove(&partition.name);
            if !view.exists(directory.path())? {
                missing.push(partition.name.clone());
            }
        }
        Ok((found, missing))
    })
    .await?;

    let report = |what: &str, name: &String| catalog.job.info(format!("{what}: {}:{name}", table.key.name));
    let found = if add { "Repair: Added partition to metastore" } else { "Partition not in metastore" };
    unknown.keys().for_each(|name| report(found, name));
    let lost = if drop { "Repair: Dropped partition from metastore" } else { "Partition missing from filesystem" };
    missing.iter().for_each(|name| report(lost, name));

    let mut commit = Commit::new(format!("MSCK {}", table.key), &lock);
    if add {
        let (storage, created) = (Arc::new(table.storage.clone()), skep_metastore::now());
        let partition =
            |(name, location)| Partition { name, location, storage: storage.clone(), created, ..Default::default() };
        commit.changes.push(Change::AddPartitions(table.key.clone(), unknown.into_iter().map(partition).collect()));
    }
    if drop {
        commit.changes.push(Change::DropPartitions(table.key.clone(), missing));
    }
    catalog.warehouse().commit(commit).await
}

/// The name and location of each directory under the table that is laid out as a partition.
fn list_partition_directories(
    catalog: &Catalog,
    view: &MetadataCache,
    table: &Table,
) -> Result<BTreeMap<String, String>> {
    let root = catalog.warehouse().locate(&table.location)?;
    let mut level = vec![(Vec::new(), root.clone())];
    for key in &table.partition_keys {
        let mut deeper = Vec::new();
        view.load_listings(level.iter().map(|(_, directory)| directory.path()))?;
        for (segments, directory) in level {
            for (path, status) in view.list_children(directory.path())? {
                let name = path.name();
                let value = name.split_once('=').filter(|(found, value)| {
                    partition_name::unescape(found).to_lowercase() == key.name && !value.is_empty()
                });
                let value = value.and_then(|(_, value)| {
                    catalog.partition_codec().normalize_value(key, &partition_name::unescape(value)).ok()
                });
                match value {
                    _ if !status.is_directory() => {}
                    Some(value) => {
                        let segments = [&segments[..], &[partition_name::format_segment(&key.name, &value)]].concat();
                        deeper.push((segments, catalog.warehouse().resolve_child(&directory, &name)?));
                    }
                    None if is_hidden(&name) => {}
                    None => catalog.job.warn(format!("Skipping {path}, which is not a value of {}", key.name)),
                }
            }
        }
        level = deeper;
    }
    let mut found = BTreeMap::new();
    for (segments, directory) in level {
        if let Some(other) = found.insert(segments.join("/"), directory.stored().to_string()) {
            return Err(Error::execution(format!("{other} and {} are the same partition", directory.stored())));
        }
    }
    Ok(found)
}
