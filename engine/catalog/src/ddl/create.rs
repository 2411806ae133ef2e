//! CREATE TABLE, with columns of its own, those of a query, or those of another table.

use skep_ddl::{CreateTable, Ident, TableName};
use skep_metastore::{Change, Field, Table, TableKey, TableKind, now};
use skep_settings::keys;
use skep_types::{Column, Error, Result};
use skep_warehouse::{Commit, Location, LockMode, Step};

use super::columns::{check_columns, define_fields};
use super::shared_warehouse::reject_foreign_files;
use super::{ExpressionValidator, constraints, storage};
use crate::authorizer::{Access, Privilege, Resource};
use crate::catalog::Catalog;

/// Hive's limit, which also keeps a name within what file systems allow.
const MAX_NAME_BYTES: usize = 250;

pub async fn create_table(catalog: &Catalog, create: &CreateTable, validator: &dyn ExpressionValidator) -> Result<()> {
    let lock = catalog.lock(&[build_table_key(catalog, &create.name, create.temporary)], LockMode::Exclusive).await?;
    let Some(table) = define_table(catalog, create, None, validator).await? else { return Ok(()) };
    let mut commit = Commit::new(format!("CREATE TABLE {}", table.key), &lock);
    if !table.is_migrated() {
        commit.steps.push(Step::CreateDirectory(catalog.warehouse().locate(&table.location)?));
    }
    commit.changes.push(Change::CreateTable(table.into()));
    catalog.warehouse().commit(commit).await
}

/// Returns the privileges that `create` needs.
pub fn get_create_table_accesses(catalog: &Catalog, create: &CreateTable) -> Result<Vec<Access>> {
    let mut accesses = vec![Privilege::Create.on(Resource::Database(catalog.qualify_name(&create.name).database))];
    accesses
        .extend(create.like.iter().map(|model| Privilege::Describe.on(Resource::Table(catalog.qualify_name(model)))));
    accesses.extend(catalog.get_location_accesses(&create.location)?);
    Ok(accesses)
}

/// Builds the table without storing it, or returns `None` when IF NOT EXISTS finds it. `query_columns` are those of
/// CREATE TABLE … AS SELECT; the ones that PARTITIONED BY names become its partition keys.
pub async fn define_table(
    catalog: &Catalog,
    create: &CreateTable,
    query_columns: Option<Vec<Column>>,
    validator: &dyn ExpressionValidator,
) -> Result<Option<Table>> {
    check_name(&create.name.table)?;
    let key = build_table_key(catalog, &create.name, create.temporary);
    let database = catalog.get_database(&key.database).await?;
    if table_exists(catalog, &key).await? {
        return if create.if_not_exists { Ok(None) } else { Err(already_exists_error(&key)) };
    }
    let location = match &create.location {
        Some(location) => catalog.resolve_path(location)?,
        None if create.temporary => catalog.warehouse().create_temporary_location(&key.scope)?,
        None => get_default_location(catalog, &database.location, &key.name)?,
    };
    if create.temporary {
        catalog.warehouse().use_scope(&key.scope)?;
    }
    let mut table = Table { location: location.stored().into(), ..new_table(catalog, key) };
    table.kind = if create.external { TableKind::External } else { TableKind::Managed };
    table.properties.insert("bucketing_version".into(), "2".into());
    table.storage = storage::define_storage(catalog, &create.storage, get_default_format(catalog, create.external))?;
    match (&create.like, query_columns) {
        (Some(model), _) => copy_layout(catalog, &mut table, &catalog.get_table(model).await?, create)?,
        (None, Some(columns)) => take_query_columns(&mut table, create, columns)?,
        (None, None) => {
            table.storage.columns = define_fields(&create.columns)?;
            table.partition_keys = define_fields(&create.partitioned_by)?;
        }
    }
    table.properties.extend(create.comment.clone().map(|comment| ("comment".into(), comment)));
    table.properties.extend(create.properties.clone());
    if create.external {
        table.properties.insert("EXTERNAL".into(), "TRUE".into());
    }
    finalize_table(catalog, &mut table)?;
    if create.location.is_none() && !create.temporary && super::drop::owns_files(&table) {
        reject_foreign_files(catalog, &location).await?;
    }
    if let Some(buckets) = &create.buckets {
        table.storage.buckets = Some(storage::define_buckets(&table.storage, buckets)?);
    }
    if let Some(skew) = &create.skew {
        table.storage.skew = Some(storage::define_skew(&table.storage, skew)?);
    }
    for constraint in &create.constraints {
        constraints::add_constraint(catalog, &mut table, constraint, validator).await?;
    }
    Ok(Some(table))
}

/// Derives what follows from a table's properties and storage, and rejects a table that could not be used.
pub(super) fn finalize_table(catalog: &Catalog, table: &mut Table) -> Result<()> {
    if table.kind != TableKind::View {
        let is_external = table.properties.get("EXTERNAL").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        table.kind = if is_external { TableKind::External } else { TableKind::Managed };
        let mut finalized = table.storage.clone();
        storage::finalize_storage(catalog, table, &mut finalized)?;
        table.storage = finalized;
    }
    check_columns(&table.storage.columns, &table.partition_keys)
}

fn get_default_format(catalog: &Catalog, external: bool) -> &str {
    let for_managed = !external && !catalog.settings.has_value(&keys::DEFAULT_MANAGED_FILE_FORMAT, "none");
    catalog.settings.get_text(if for_managed { &keys::DEFAULT_MANAGED_FILE_FORMAT } else { &keys::DEFAULT_FILE_FORMAT })
}

fn take_query_columns(table: &mut Table, create: &CreateTable, columns: Vec<Column>) -> Result<()> {
    if !create.columns.is_empty() {
        let message = "CREATE TABLE AS SELECT command cannot specify the list of columns for the target table";
        return Err(Error::coded(10065, message));
    }
    if let Some(column) = columns.iter().find(|column| column.ty == skep_types::HiveType::Void) {
        let message = format!(
            "CREATE-TABLE-AS-SELECT creates a VOID type, please use CAST to specify the type, near field: {}",
            column.name
        );
        return Err(Error::coded(10305, message));
    }
    table.storage.columns = columns.iter().map(|column| Field::new(column.name.to_lowercase(), &column.ty)).collect();
    for key in &create.partitioned_by {
        if key.ty.is_some() {
            let error = Error::coded(10068, "CREATE-TABLE-AS-SELECT takes partition columns by name, without types");
            return Err(error.with_offset(key.name.offset));
        }
        let index = storage::find_column_index(&table.storage.columns, &key.name)?;
        table.partition_keys.push(table.storage.columns.remove(index));
    }
    Ok(())
}

/// CREATE TABLE … LIKE copies the layout, and those properties without which the files would be read differently.
fn copy_layout(catalog: &Catalog, table: &mut Table, model: &Table, create: &CreateTable) -> Result<()> {
    table.partition_keys = model.partition_keys.clone();
    if model.kind == TableKind::View {
        table.storage.columns = model.storage.columns.clone();
        return Ok(());
    }
    table.storage = model.storage.clone();
    if let Some(format) = &create.storage.file_format {
        storage::set_file_format(catalog, &mut table.storage, format)?;
    }
    if let Some(row_format) = &create.storage.row_format {
        storage::set_row_format(&mut table.storage, row_format)?;
    }
    const COPIED: [&str; 7] = [
        skep_formats::ColumnHistory::PROPERTY,
        "orc.",
        "parquet.",
        "avro.",
        "serialization.",
        "timestamp.formats",
        "bucketing_version",
    ];
    let copied = model.properties.iter().filter(|(key, _)| COPIED.iter().any(|prefix| key.starts_with(prefix)));
    table.properties.extend(copied.map(|(key, value)| (key.clone(), value.clone())));
    Ok(())
}

pub(super) fn new_table(catalog: &Catalog, key: TableKey) -> Table {
    let mut table = Table { key, owner: catalog.user.clone(), created: now(), ..Table::default() };
    update_ddl_time(&mut table.properties);
    table
}

/// Records the time of a change to a table or partition, under Hive's key.
pub fn update_ddl_time(properties: &mut skep_metastore::Properties) {
    properties.insert("transient_lastDdlTime".into(), now().to_string());
}

pub(super) fn build_table_key(catalog: &Catalog, name: &TableName, temporary: bool) -> TableKey {
    TableKey { scope: if temporary { catalog.scope.clone() } else { String::new() }, ..catalog.qualify_name(name) }
}

pub(super) async fn table_exists(catalog: &Catalog, key: &TableKey) -> Result<bool> {
    Ok(catalog.find_table_by_key(key).await?.is_some())
}

pub(super) fn already_exists_error(key: &TableKey) -> Error {
    Error::coded(10073, format!("Table already exists: {key}"))
}

/// The directory of a managed table in a database at `database_location`.
pub(super) fn get_default_location(catalog: &Catalog, database_location: &str, name: &str) -> Result<Location> {
    // Hive writes a slash in a table's name as its character code between hyphens.
    catalog.warehouse().resolve_child(&catalog.warehouse().locate(database_location)?, &name.replace('/', "-47-"))
}

/// The name of a database or table is also the name of its directory.
pub(super) fn check_name(name: &Ident) -> Result<()> {
    let is_plain = name.name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '/');
    if name.name.is_empty() || !is_plain || name.name.len() > MAX_NAME_BYTES {
        let hint = format!("A name has letters, digits, underscores and slashes, and at most {MAX_NAME_BYTES} bytes.");
        return Err(Error::semantic(format!("[{}]: is not a valid object name", name.written))
            .with_offset(name.offset)
            .with_hint(hint));
    }
    Ok(())
}
