//! Renaming tables and partitions, and moving partitions between tables. A managed table's directories move with them.

use skep_ddl::{PartitionSpec, TableName};
use skep_metastore::{Change, Field, Partition, Table, TableKind};
use skep_types::{Error, Result};
use skep_warehouse::{Commit, LockMode, Step};

use super::alter::check_kind;
use super::create::{
    already_exists_error, build_table_key, check_name, get_default_location, table_exists, update_ddl_time,
};
use super::reject_view;
use crate::catalog::{Catalog, partition_not_found_error, reject_archived};

pub(super) async fn rename_table(catalog: &Catalog, name: &TableName, view: bool, new_name: &TableName) -> Result<()> {
    check_name(&new_name.table)?;
    let found = catalog.get_table(name).await?;
    let key = build_table_key(catalog, new_name, found.is_temporary());
    let lock = catalog.lock(&[found.key, key.clone()], LockMode::Exclusive).await?;
    let old = catalog.get_table(name).await?;
    check_kind(&old, view)?;
    let database = catalog.get_database(&key.database).await?;
    if table_exists(catalog, &key).await? {
        return Err(already_exists_error(&key));
    }
    let mut commit = Commit::new(format!("RENAME {} TO {key}", old.key), &lock);
    let mut renamed = Table { key: key.clone(), ..old.clone() };
    update_ddl_time(&mut renamed.properties);
    let mut moved = Vec::new();
    // As in Hive, a table that was given a LOCATION stays there.
    let old_database = catalog.get_database(&old.key.database).await?;
    if old.kind == TableKind::Managed && old.location == format!("{}/{}", old_database.location, old.key.name) {
        let to = get_default_location(catalog, &database.location, &key.name)?;
        renamed.location = to.stored().into();
        commit.steps.push(Step::Move { from: catalog.warehouse().locate(&old.location)?, to });
        for partition in catalog.metastore().list_partitions(&old, &[]).await? {
            if let Some(inside) = format!("{}/", partition.location).strip_prefix(&format!("{}/", old.location)) {
                let location = format!("{}/{inside}", renamed.location).trim_end_matches('/').into();
                moved.push(Partition { location, ..partition });
            }
        }
    }
    commit.changes = vec![Change::AlterTable(old.key, renamed.into()), Change::PutPartitions(key, moved)];
    catalog.warehouse().commit(commit).await
}

pub(super) async fn rename_partition(
    catalog: &Catalog,
    name: &TableName,
    from: &PartitionSpec,
    to: &PartitionSpec,
) -> Result<()> {
    let (table, lock) = catalog.lock_table(name, LockMode::Exclusive).await?;
    let (old_name, new_name) =
        (catalog.resolve_partition_name(&table, from)?, catalog.resolve_partition_name(&table, to)?);
    let old = catalog
        .metastore()
        .get_partitions(&table, &[old_name])
        .await?
        .pop()
        .ok_or_else(|| partition_not_found_error(from))?;
    let mut commit = Commit::new(format!("RENAME PARTITION {}/{}", table.key, old.name), &lock);
    let moves_files = table.kind == TableKind::Managed;
    move_partitions(catalog, &table, &table, vec![(old, new_name)], moves_files, &mut commit).await?;
    catalog.warehouse().commit(commit).await
}

/// EXCHANGE PARTITION, which despite its name only moves partitions from `source` into the table.
pub(super) async fn exchange_partitions(
    catalog: &Catalog,
    name: &TableName,
    spec: &PartitionSpec,
    source: &TableName,
) -> Result<()> {
    let lock = catalog
        .lock(&[catalog.get_table(name).await?.key, catalog.get_table(source).await?.key], LockMode::Exclusive)
        .await?;
    let (target, source) = (catalog.get_table(name).await?, catalog.get_table(source).await?);
    reject_view(&target, "EXCHANGE PARTITION")?;
    reject_view(&source, "EXCHANGE PARTITION")?;
    let shape = |field: &Field| (field.name.clone(), field.ty.clone());
    if !target.all_columns().map(shape).eq(source.all_columns().map(shape))
        || target.partition_keys.len() != source.partition_keys.len()
    {
        return Err(Error::coded(10235, "Tables have incompatible schemas and their partitions cannot be exchanged."));
    }
    let partitions = catalog.resolve_partitions(&source, spec).await?;
    let partitions = partitions.into_iter().map(|partition| (partition.clone(), partition.name)).collect();
    let mut commit = Commit::new(format!("EXCHANGE PARTITION from {} to {}", source.key, target.key), &lock);
    move_partitions(catalog, &source, &target, partitions, true, &mut commit).await?;
    catalog.warehouse().commit(commit).await
}

/// Moves partitions from `source` to `target`, under their new names.
async fn move_partitions(
    catalog: &Catalog,
    source: &Table,
    target: &Table,
    partitions: Vec<(Partition, String)>,
    moves_files: bool,
    commit: &mut Commit,
) -> Result<()> {
    let new_names: Vec<_> = partitions.iter().map(|(_, name)| name.clone()).collect();
    if let Some(taken) = catalog.metastore().get_partitions(target, &new_names).await?.first() {
        return Err(Error::coded(10118, format!("Partition already exists: {}/{}", target.key, taken.name)));
    }
    let (mut dropped, mut added) = (Vec::new(), Vec::new());
    for (mut partition, new_name) in partitions {
        reject_archived(&partition)?;
        if moves_files {
            let to = catalog.warehouse().locate(&format!("{}/{new_name}", target.location))?;
            let from = catalog.warehouse().locate(&partition.location)?;
            partition.location = to.stored().into();
            commit.steps.push(Step::Move { from, to });
        }
        dropped.push(std::mem::replace(&mut partition.name, new_name));
        added.push(partition);
    }
    commit.changes.push(Change::DropPartitions(source.key.clone(), dropped));
    commit.changes.push(Change::PutPartitions(target.key.clone(), added));
    Ok(())
}
