//! ALTER TABLE and ALTER VIEW. These change only the metadata; `rename` and `partitions` have those that move files.

use std::sync::Arc;

use skep_ddl::{PartitionSpec, TableChange, TableName};
use skep_metastore::{Change, Partition, Properties, Storage, Table, TableKind};
use skep_types::{Error, Result};
use skep_warehouse::{Commit, LockMode};

use super::create::{finalize_table, update_ddl_time};
use super::{ExpressionValidator, columns, constraints, partitions, rename, statistics, storage};
use crate::catalog::{Catalog, find_partition_key, reject_archived};

/// Applies `change` to the table or view `name`, or to its partitions that match `spec`.
pub async fn alter_table(
    catalog: &Catalog,
    name: &TableName,
    is_view: bool,
    spec: &PartitionSpec,
    change: TableChange,
    validator: &dyn ExpressionValidator,
) -> Result<()> {
    match &change {
        TableChange::Rename(new_name) => return rename::rename_table(catalog, name, is_view, new_name).await,
        TableChange::RenamePartition(new_spec) => return rename::rename_partition(catalog, name, spec, new_spec).await,
        TableChange::ExchangePartition { partition, source } => {
            return rename::exchange_partitions(catalog, name, partition, source).await;
        }
        _ => {}
    }
    let (table, lock) = catalog.lock_table(name, LockMode::Exclusive).await?;
    check_kind(&table, is_view)?;
    let changes = match change {
        TableChange::AddPartitions { if_not_exists, partitions } => {
            return partitions::add_partitions(catalog, &table, &lock, partitions, if_not_exists).await;
        }
        TableChange::DropPartitions { if_exists, partitions, purge } => {
            return partitions::drop_partitions(catalog, &table, &lock, &partitions, if_exists, purge).await;
        }
        TableChange::UpdateStatistics { column, values } => {
            statistics::update_statistics(catalog, &table, spec, column, &values).await?
        }
        TableChange::Touch(ref touched) if !touched.is_empty() => {
            alter_partitions(catalog, &table, touched, &change).await?
        }
        _ if !spec.is_empty() => alter_partitions(catalog, &table, spec, &change).await?,
        _ => change_table(catalog, &table, &change, validator).await?,
    };
    catalog.warehouse().commit(Commit { changes, ..Commit::new(format!("ALTER TABLE {}", table.key), &lock) }).await
}

pub(super) fn check_kind(table: &Table, as_view: bool) -> Result<()> {
    match (table.kind == TableKind::View, as_view) {
        (true, false) => Err(Error::coded(10131, "To alter a view you need to use the ALTER VIEW command.")),
        (false, true) => Err(Error::coded(10132, "To alter a base table you need to use the ALTER TABLE command.")),
        _ => Ok(()),
    }
}

async fn change_table(
    catalog: &Catalog,
    old: &Table,
    change: &TableChange,
    validator: &dyn ExpressionValidator,
) -> Result<Vec<Change>> {
    let mut table = old.clone();
    update_ddl_time(&mut table.properties);
    match change {
        TableChange::SetOwner(owner) => table.owner.clone_from(&owner.name),
        TableChange::AddConstraint(constraint) => {
            constraints::add_constraint(catalog, &mut table, constraint, validator).await?
        }
        TableChange::DropConstraint(name) => constraints::remove_constraint(&mut table, name)?,
        TableChange::ChangePartitionColumn(definition) => {
            let index = find_partition_key(&table, &definition.name)?;
            table.partition_keys[index] = columns::define_field(definition)?;
        }
        _ => apply_storage_change(catalog, change, &mut table.storage, &mut table.properties, &mut table.location)?,
    }
    if let TableChange::ChangeColumn { old, new, constraints: added, .. } = change {
        let constrained = table.constraints.iter_mut().flat_map(|constraint| &mut constraint.columns);
        constrained.filter(|name| **name == old.name).for_each(|name| name.clone_from(&new.name.name));
        for constraint in added {
            constraints::add_constraint(catalog, &mut table, constraint, validator).await?;
        }
    }
    finalize_table(catalog, &mut table)?;
    columns::record_history(catalog, old, &mut table, change).await?;
    let names: Vec<_> = table.all_columns().map(|column| column.name.clone()).collect();
    table.constraints.retain(|constraint| constraint.columns.iter().all(|column| names.contains(column)));

    // Files are read by position, so statistics hold only for a column that is still what and where it was.
    let is_changed = |(index, old): &(usize, &skep_metastore::Field)| {
        table.storage.columns.get(*index).is_none_or(|new| (&new.name, &new.ty) != (&old.name, &old.ty))
    };
    let stale = old.storage.columns.iter().enumerate().filter(is_changed);
    let mut changes: Vec<_> =
        stale.map(|(_, old)| Change::DropColumnStatistics(table.key.clone(), old.name.clone())).collect();
    if let TableChange::AddColumns { cascade: true, .. }
    | TableChange::ReplaceColumns { cascade: true, .. }
    | TableChange::ChangeColumn { cascade: true, .. } = change
    {
        let mut partitions = catalog.metastore().list_partitions(old, &[]).await?;
        edit_storages(&mut partitions, |storage| {
            storage.columns.clone_from(&table.storage.columns);
            Ok(())
        })?;
        changes.push(Change::PutPartitions(table.key.clone(), partitions));
    }
    changes.push(Change::AlterTable(table.key.clone(), table.into()));
    Ok(changes)
}

async fn alter_partitions(
    catalog: &Catalog,
    table: &Table,
    spec: &PartitionSpec,
    change: &TableChange,
) -> Result<Vec<Change>> {
    if matches!(change, TableChange::SetLocation(_)) {
        catalog.resolve_partition_name(table, spec)?;
    }
    let mut partitions = catalog.resolve_partitions(table, spec).await?;
    for partition in &mut partitions {
        if matches!(change, TableChange::SetLocation(_)) {
            reject_archived(partition)?;
        }
        update_ddl_time(&mut partition.properties);
        let storage = Arc::make_mut(&mut partition.storage);
        apply_storage_change(catalog, change, storage, &mut partition.properties, &mut partition.location)?;
    }
    edit_storages(&mut partitions, |finalized| {
        storage::finalize_storage(catalog, table, finalized)?;
        columns::check_columns(&finalized.columns, &table.partition_keys)
    })?;
    Ok(vec![Change::PutPartitions(table.key.clone(), partitions)])
}

/// Edits each partition's storage, once for a run of partitions that are stored identically.
fn edit_storages(partitions: &mut [Partition], edit: impl Fn(&mut Storage) -> Result<()>) -> Result<()> {
    for alike in partitions.chunk_by_mut(|a, b| a.storage == b.storage) {
        let mut storage = alike[0].storage.clone();
        edit(Arc::make_mut(&mut storage))?;
        alike.iter_mut().for_each(|partition| partition.storage = storage.clone());
    }
    Ok(())
}

/// The changes that apply equally to a table and to a partition.
fn apply_storage_change(
    catalog: &Catalog,
    change: &TableChange,
    storage: &mut Storage,
    properties: &mut Properties,
    location: &mut String,
) -> Result<()> {
    match change {
        TableChange::SetProperties(added) => properties.extend(added.clone()),
        TableChange::UnsetProperties { keys, if_exists } => {
            for key in keys {
                if properties.remove(key).is_none() && !if_exists {
                    let message = format!("The following property {key} does not exist");
                    return Err(
                        Error::coded(10215, message).with_hint("Write UNSET TBLPROPERTIES IF EXISTS to ignore it.")
                    );
                }
            }
        }
        TableChange::SetSerDe { class, properties } => {
            storage.serde.clone_from(class);
            storage.serde_properties.extend(properties.clone());
        }
        TableChange::SetSerDeProperties(added) => storage.serde_properties.extend(added.clone()),
        TableChange::UnsetSerDeProperties(keys) => storage.serde_properties.retain(|key, _| !keys.contains(key)),
        TableChange::SetFileFormat(format) => storage::set_file_format(catalog, storage, format)?,
        TableChange::SetLocation(path) => *location = catalog.resolve_path(path)?.stored().into(),
        TableChange::AddColumns { columns, .. } => storage.columns.extend(columns::define_fields(columns)?),
        TableChange::ReplaceColumns { columns, .. } => columns::replace_columns(storage, columns)?,
        TableChange::ChangeColumn { old, new, position, .. } => {
            columns::change_column(storage, old, new, position.as_ref())?
        }
        TableChange::SetBuckets(buckets) => {
            storage.buckets = buckets.as_ref().map(|buckets| storage::define_buckets(storage, buckets)).transpose()?;
        }
        TableChange::SetBucketCount(count) => {
            let buckets = storage.buckets.as_mut().ok_or_else(|| Error::coded(10014, "The table is not bucketed"))?;
            buckets.count = storage::validate_bucket_count(*count)?;
        }
        TableChange::NotSorted => storage.buckets.iter_mut().for_each(|buckets| buckets.sorted_by.clear()),
        TableChange::SetSkew(skew) => {
            storage.skew = skew.as_ref().map(|skew| storage::define_skew(storage, skew)).transpose()?
        }
        TableChange::NotStoredAsDirectories => {
            storage.skew.iter_mut().for_each(|skew| skew.stored_as_directories = false)
        }
        TableChange::Touch(_) => {}
        _ => return Err(Error::semantic("This change applies to a whole table, and not to a partition")),
    }
    Ok(())
}
