//! Declaring columns, and ALTER TABLE's changes to them.

use std::collections::HashSet;

use skep_ddl::{ColumnDefinition, ColumnPosition, Ident, TableChange};
use skep_formats::ColumnHistory;
use skep_metastore::{Field, Storage, Table, TableKind};
use skep_types::{Error, HiveType, Result};

use super::storage::find_column_index;
use crate::catalog::Catalog;

pub(super) fn define_fields(definitions: &[ColumnDefinition]) -> Result<Vec<Field>> {
    definitions.iter().map(define_field).collect()
}

pub(super) fn define_field(ColumnDefinition { name, ty, comment }: &ColumnDefinition) -> Result<Field> {
    let ty = ty
        .as_ref()
        .ok_or_else(|| Error::semantic(format!("Column {} has no type", name.name)).with_offset(name.offset))?;
    let parsed: HiveType = ty.text.parse().map_err(|error: Error| error.with_offset(ty.offset))?;
    Ok(Field { comment: comment.clone(), ..Field::new(&name.name, parsed) })
}

pub(super) fn check_columns(columns: &[Field], partition_keys: &[Field]) -> Result<()> {
    let mut names = HashSet::new();
    if let Some(column) = columns.iter().find(|column| !names.insert(&column.name)) {
        return Err(Error::coded(10036, format!("Duplicate column name: {}", column.name)));
    }
    for key in partition_keys {
        if !names.insert(&key.name) {
            return Err(Error::coded(10035, format!("Column repeated in partitioning columns: {}", key.name)));
        }
        if key.ty.parse::<HiveType>()?.is_nested() {
            let message = format!("Partition column must be of primitive type. Found {} of type: {}", key.name, key.ty);
            return Err(Error::coded(10126, message));
        }
    }
    Ok(())
}

/// CHANGE COLUMN. Buckets and skew follow a renamed column. Only the metadata changes, as in Hive.
pub(super) fn change_column(
    storage: &mut Storage,
    old: &Ident,
    new: &ColumnDefinition,
    position: Option<&ColumnPosition>,
) -> Result<()> {
    let mut index = find_column_index(&storage.columns, old)?;
    let mut changed = define_field(new)?;
    changed.comment = changed.comment.or(storage.columns.remove(index).comment);
    match position {
        Some(ColumnPosition::First) => index = 0,
        Some(ColumnPosition::After(other)) if other != old => index = find_column_index(&storage.columns, other)? + 1,
        _ => {}
    }
    storage.columns.insert(index, changed);
    for name in get_layout_columns_mut(storage).filter(|name| **name == old.name) {
        name.clone_from(&new.name.name);
    }
    Ok(())
}

/// REPLACE COLUMNS, which must keep those that assign rows to buckets.
pub(super) fn replace_columns(storage: &mut Storage, definitions: &[ColumnDefinition]) -> Result<()> {
    let columns = define_fields(definitions)?;
    if let Some(lost) = get_layout_columns_mut(storage).find(|name| !columns.iter().any(|column| column.name == **name))
    {
        return Err(Error::semantic(format!(
            "Column {lost} cannot go: the table is clustered, sorted or skewed by it"
        )));
    }
    storage.columns = columns;
    Ok(())
}

/// Records `old`'s column names in `table` if `change` altered them and its files are matched by name.
pub(super) async fn record_history(
    catalog: &Catalog,
    old: &Table,
    table: &mut Table,
    change: &TableChange,
) -> Result<()> {
    let list_names = |table: &Table| table.storage.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
    let old_names = list_names(old);
    if table.kind == TableKind::View || old_names == list_names(table) {
        return Ok(());
    }
    let rename = match change {
        TableChange::ChangeColumn { old, new, .. } if old.name != new.name.name => Some((&*old.name, &*new.name.name)),
        _ => None,
    };
    let is_columnar = |storage: &Storage| ["Orc", "Parquet"].iter().any(|name| storage.input_format.contains(name));
    let mut needs_history = is_columnar(&table.storage) || table.properties.contains_key(ColumnHistory::PROPERTY);
    if !needs_history && rename.is_some() && table.is_partitioned() {
        let partitions = catalog.metastore().list_partitions(old, &[]).await?;
        needs_history = partitions.iter().any(|partition| is_columnar(&partition.storage));
    }
    if needs_history {
        let mut history = ColumnHistory::from_properties(&table.properties);
        history.record_change(old_names, rename);
        table.properties.insert(ColumnHistory::PROPERTY.into(), history.to_json());
    }
    Ok(())
}

/// The column names in CLUSTERED BY, SORTED BY and SKEWED BY.
fn get_layout_columns_mut(storage: &mut Storage) -> impl Iterator<Item = &mut String> {
    let buckets = storage.buckets.iter_mut().flat_map(|buckets| {
        buckets.columns.iter_mut().chain(buckets.sorted_by.iter_mut().map(|column| &mut column.name))
    });
    buckets.chain(storage.skew.iter_mut().flat_map(|skew| &mut skew.columns))
}
