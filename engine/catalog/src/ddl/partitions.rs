//! ADD PARTITION and DROP PARTITION.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, Scalar};
use arrow::compute::kernels::cmp;
use skep_ddl::{PartitionComparison, PartitionSpec};
use skep_metastore::{Change, Partition, Table, TableKind};
use skep_types::{Error, HiveType, Result};
use skep_warehouse::{Commit, Step, TableLock, partition_name};

use super::create::update_ddl_time;
use super::drop::{owns_files, skips_trash, trash_unless_shared};
use crate::catalog::{Catalog, find_partition_key};

pub(super) async fn add_partitions(
    catalog: &Catalog,
    table: &Table,
    lock: &TableLock,
    specs: Vec<(PartitionSpec, Option<String>)>,
    if_not_exists: bool,
) -> Result<()> {
    let names =
        specs.iter().map(|(spec, _)| catalog.resolve_partition_name(table, spec)).collect::<Result<Vec<_>>>()?;
    let existing = catalog.metastore().get_partitions(table, &names).await?;
    let mut taken: BTreeSet<_> = existing.into_iter().map(|partition| partition.name).collect();
    let mut commit = Commit::new(format!("ADD PARTITION {}", table.key), lock);
    let (storage, mut added) = (Arc::new(table.storage.clone()), Vec::new());
    for (name, (_, location)) in names.into_iter().zip(specs) {
        if !taken.insert(name.clone()) {
            if if_not_exists {
                continue;
            }
            return Err(Error::coded(10118, format!("Partition already exists: {}/{name}", table.key)));
        }
        let mut partition = Partition { storage: storage.clone(), ..Partition::new(table, name) };
        update_ddl_time(&mut partition.properties);
        if table.kind != TableKind::View {
            let directory = match location {
                // A relative location is under the table's, as in Hive.
                Some(relative) if !relative.starts_with('/') && !relative.contains(":/") => {
                    catalog.warehouse().resolve_child(&catalog.warehouse().locate(&table.location)?, &relative)?
                }
                Some(location) => catalog.resolve_path(&location)?,
                None => catalog.warehouse().locate(&partition.location)?,
            };
            partition.location = directory.stored().into();
            commit.steps.extend((!table.is_migrated()).then_some(Step::CreateDirectory(directory)));
        } else if location.is_some() {
            return Err(Error::semantic("LOCATION clause illegal for view partition"));
        }
        added.push(partition);
    }
    commit.changes.push(Change::AddPartitions(table.key.clone(), added));
    catalog.warehouse().commit(commit).await
}

pub(super) async fn drop_partitions(
    catalog: &Catalog,
    table: &Table,
    lock: &TableLock,
    conditions: &[Vec<PartitionComparison>],
    if_exists: bool,
    purge: bool,
) -> Result<()> {
    let mut names = BTreeSet::new();
    for comparisons in conditions {
        let found = filter_partition_names(catalog, table, comparisons).await?;
        if found.is_empty() && !if_exists && catalog.settings.get("hive.exec.drop.ignorenonexistent") == Some("false") {
            return Err(Error::coded(10006, "Partition not found"));
        }
        names.extend(found);
    }
    let names: Vec<_> = names.into_iter().collect();
    let partitions = catalog.metastore().get_partitions(table, &names).await?;
    let mut commit = Commit::new(format!("DROP PARTITION {}", table.key), lock);
    commit.purge = purge || skips_trash(table);
    commit.purge_history = !table.is_temporary();
    commit.table_location = Some(table.location.clone());
    let mut emptied = Vec::new();
    for partition in partitions.iter().filter(|_| owns_files(table)) {
        trash_unless_shared(catalog, table, &partition.location, &partitions, &mut commit).await?;
        emptied.push(catalog.warehouse().locate(&partition.location)?);
    }
    names.iter().for_each(|name| catalog.job.info(format!("Dropping the partition {name}")));
    commit.changes.push(Change::DropPartitions(table.key.clone(), names));
    commit.restoring_changes.push(Change::PutPartitions(table.key.clone(), partitions));
    catalog.warehouse().commit(commit).await?;

    // As in Hive, the directories of outer keys are removed with their last partition. One that is not empty stays.
    let root = if emptied.is_empty() { return Ok(()) } else { catalog.warehouse().locate(&table.location)? };
    let parents = emptied.iter().flat_map(|directory| directory.path().ancestors().skip(1));
    let parents: BTreeSet<_> =
        parents.filter(|offset| offset.starts_with(root.path()) && offset != root.path()).collect();
    let system = catalog.warehouse().files().get_file_system(root.path())?;
    let _ = parents.iter().rev().try_for_each(|directory| system.remove_directory(directory));
    Ok(())
}

/// The names of the partitions whose values, in their keys' types, meet every comparison.
pub async fn filter_partition_names(
    catalog: &Catalog,
    table: &Table,
    comparisons: &[PartitionComparison],
) -> Result<Vec<String>> {
    let mut names = catalog.metastore().list_partition_names(table, &[]).await?;
    for PartitionComparison { column, operator, value } in comparisons {
        let index = find_partition_key(table, column)?;
        let key = &table.partition_keys[index];
        let requested =
            catalog.partition_codec().normalize_value(key, value).map_err(|error| error.with_offset(column.offset))?;
        let values = names.iter().map(|name| partition_name::parse_values(name).nth(index).unwrap_or_default());
        let passes: BooleanArray = if catalog.partition_codec().is_default(&requested) {
            if !["=", "<>"].contains(operator) {
                return Err(Error::semantic("Only '=' and '!=' are allowed for the default partition")
                    .with_offset(column.offset));
            }
            values.map(|value| Some((value == requested) == (*operator == "="))).collect()
        } else {
            let ty: HiveType = key.ty.parse()?;
            let compare = match *operator {
                "=" => cmp::eq,
                "<>" => cmp::neq,
                "<" => cmp::lt,
                "<=" => cmp::lt_eq,
                ">" => cmp::gt,
                _ => cmp::gt_eq,
            };
            compare(
                &catalog.partition_codec().parse_values(&ty, values)?,
                &Scalar::new(catalog.partition_codec().parse_values(&ty, [requested])?),
            )?
        };
        names =
            names.into_iter().zip(&passes).filter(|(_, passes)| *passes == Some(true)).map(|(name, _)| name).collect();
    }
    Ok(names)
}
