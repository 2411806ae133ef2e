//! CREATE VIEW and ALTER VIEW … AS. A view is stored as its text, and bound again by each query.

use skep_ddl::{CreateView, TableName};
use skep_metastore::{Change, Field, Table, TableKind, View};
use skep_types::{Column, Error, Result};
use skep_warehouse::LockMode;

use super::alter::check_kind;
use super::create::{already_exists_error, build_table_key, check_name, finalize_table, new_table, update_ddl_time};
use crate::catalog::Catalog;

/// The text of a view's query, and the columns that binding it produced.
pub struct ViewQuery {
    pub text: String,
    pub columns: Vec<Column>,
}

pub async fn create_view(catalog: &Catalog, create: &CreateView, query: ViewQuery) -> Result<()> {
    check_name(&create.name.table)?;
    let key = build_table_key(catalog, &create.name, false);
    catalog.get_database(&key.database).await?;
    let _lock = catalog.lock(std::slice::from_ref(&key), LockMode::Exclusive).await?;
    let existing = catalog.metastore().find_table(&key.database, &key.name, "").await?;
    match &existing {
        Some(_) if create.if_not_exists => return Ok(()),
        Some(_) if !create.or_replace => return Err(already_exists_error(&key)),
        Some(table) if table.kind != TableKind::View => {
            return Err(Error::coded(10218, format!("Existing table is not a view: {key}")));
        }
        _ => {}
    }
    let mut view =
        existing.clone().unwrap_or_else(|| Table { kind: TableKind::View, ..new_table(catalog, key.clone()) });
    view.properties.extend(create.comment.clone().map(|comment| ("comment".into(), comment)));
    view.properties.extend(create.properties.clone());
    set_query(catalog, &mut view, query);
    apply_column_list(&mut view, create)?;
    finalize_table(catalog, &mut view)?;
    let mut changes = Vec::new();
    if let Some(old) = &existing {
        if old.partition_keys != view.partition_keys {
            changes
                .push(Change::DropPartitions(key.clone(), catalog.metastore().list_partition_names(old, &[]).await?));
        }
        changes.push(Change::AlterTable(key, view.into()));
    } else {
        changes.push(Change::CreateTable(view.into()));
    }
    Ok(catalog.metastore().apply(&changes).await?)
}

/// ALTER VIEW … AS.
pub async fn redefine_view(catalog: &Catalog, name: &TableName, query: ViewQuery) -> Result<()> {
    let (mut view, lock) = catalog.lock_table(name, LockMode::Exclusive).await?;
    check_kind(&view, true)?;
    update_ddl_time(&mut view.properties);
    set_query(catalog, &mut view, query);
    finalize_table(catalog, &mut view)?;
    catalog.apply_changes(&[Change::AlterTable(view.key.clone(), view.into())], &lock).await
}

fn set_query(catalog: &Catalog, view: &mut Table, ViewQuery { text, columns }: ViewQuery) {
    view.storage.columns = columns.iter().map(|column| Field::new(column.name.to_lowercase(), &column.ty)).collect();
    view.partition_keys.clear();
    let query_columns = columns.into_iter().map(|column| column.name).collect();
    view.view = Some(View { query: text, database: catalog.database.clone(), query_columns });
}

/// Applies the view's own column list, and PARTITIONED ON, which names its last columns.
fn apply_column_list(view: &mut Table, create: &CreateView) -> Result<()> {
    let columns = &mut view.storage.columns;
    if !create.columns.is_empty() && create.columns.len() != columns.len() {
        let message = "The number of columns produced by the SELECT clause does not match the number of column names \
                       specified by CREATE VIEW";
        return Err(Error::coded(10089, message));
    }
    for (column, definition) in columns.iter_mut().zip(&create.columns) {
        (column.name, column.comment) = (definition.name.name.clone(), definition.comment.clone());
    }
    let first_key = columns.len().saturating_sub(create.partitioned_on.len());
    view.partition_keys = columns.split_off(first_key);
    let names = view.partition_keys.iter().map(|key| &key.name);
    if first_key == 0 || !names.eq(create.partitioned_on.iter().map(|key| &key.name)) {
        return Err(Error::coded(10093, "Rightmost columns in view output do not match PARTITIONED ON clause"));
    }
    Ok(())
}
