//! DROP and TRUNCATE. The files of managed tables go to the trash; those of external tables stay.

use skep_ddl::{Ident, PartitionSpec, TableName};
use skep_metastore::{Change, LocationOwner, Partition, Table, TableKind};
use skep_types::{Error, Result};
use skep_warehouse::{Commit, LockMode, Step};

use super::database::get_database_lock_key;
use super::reject_view;
use crate::catalog::{Catalog, reject_archived};

#[derive(Debug, Clone, Copy, Default)]
pub struct DropOptions {
    /// Whether the request is DROP VIEW.
    pub view: bool,
    pub if_exists: bool,
    pub purge: bool,
}

pub async fn drop_table(catalog: &Catalog, name: &TableName, options: DropOptions) -> Result<()> {
    let DropOptions { view, if_exists, purge } = options;
    // Hive ignores a missing table even without IF EXISTS, unless told not to.
    let ignore_missing = if_exists || catalog.settings.get("hive.exec.drop.ignorenonexistent") != Some("false");
    let (table, lock) = match catalog.lock_table(name, LockMode::Exclusive).await {
        Err(error) if error.code == Some(10001) && ignore_missing => return Ok(()),
        other => other?,
    };
    match (table.kind == TableKind::View, view) {
        (true, false) | (false, true) if if_exists => return Ok(()),
        (true, false) => return Err(Error::execution("Cannot drop a view with DROP TABLE")),
        (false, true) => return Err(Error::execution("Cannot drop a base table with DROP VIEW")),
        _ => {}
    }
    let mut commit = Commit::new(format!("DROP TABLE {}", table.key), &lock);
    commit.purge = purge || skips_trash(&table);
    commit.purge_history = !table.is_temporary();
    add_drop_to_commit(catalog, &table, &mut commit).await?;
    catalog.warehouse().commit(commit).await
}

pub async fn drop_database(catalog: &Catalog, name: &Ident, if_exists: bool, cascade: bool) -> Result<()> {
    if name.name == "default" {
        return Err(Error::execution("Can not drop default database"));
    }
    let entries = catalog.metastore().list_table_entries(&name.name, "").await?;
    let keys: Vec<_> = entries.into_iter().map(|entry| entry.key).chain([get_database_lock_key(&name.name)]).collect();
    let lock = catalog.lock(&keys, LockMode::Exclusive).await?;
    let database = match catalog.get_database(&name.name).await {
        Err(error) if error.code == Some(10072) && if_exists => return Ok(()),
        other => other?,
    };
    // A table created since the names were listed is not dropped, and so makes the metastore reject the transaction.
    let mut tables = catalog.metastore().list_tables(&name.name, "").await?;
    tables.retain(|table| keys.contains(&table.key));
    if !cascade && !tables.is_empty() {
        let error = Error::execution(format!("Database {} is not empty. One or more tables exist.", name.name));
        return Err(error.with_hint("Add CASCADE to drop them too."));
    }
    let mut commit = Commit::new(format!("DROP DATABASE {}", name.name), &lock);
    commit.restoring_changes.push(Change::CreateDatabase(database.clone()));
    // Unlike Hive, this keeps the directory if it holds an external table's files, or is another database's too.
    let is_inside = |location: &str| format!("{location}/").starts_with(&format!("{}/", database.location));
    let others = catalog.metastore().list_databases().await?;
    let owners = catalog.metastore().list_location_owners(&database.location).await?;
    let is_retained =
        |owner: &LocationOwner| owner.table.kind == TableKind::External || owner.table.key.database != name.name;
    if !owners.iter().any(is_retained)
        && !others.iter().any(|other| other.name != name.name && is_inside(&other.location))
    {
        commit.steps.push(Step::Trash(catalog.warehouse().locate(&database.location)?));
    }
    for table in &tables {
        add_drop_to_commit(catalog, table, &mut commit).await?;
    }
    commit.changes.push(Change::DropDatabase(name.name.clone()));
    catalog.warehouse().commit(commit).await
}

async fn add_drop_to_commit(catalog: &Catalog, table: &Table, commit: &mut Commit) -> Result<()> {
    commit.changes.push(Change::DropTable(table.key.clone()));
    commit.restoring_changes.push(Change::CreateTable(table.clone().into()));
    if table.kind == TableKind::View {
        return Ok(());
    }
    let partitions = catalog.metastore().list_partitions(table, &[]).await?;
    if owns_files(table) {
        let inside = format!("{}/", table.location);
        let outside =
            partitions.iter().map(|partition| &partition.location).filter(|offset| !offset.starts_with(&inside));
        for location in std::iter::once(&table.location).chain(outside) {
            trash_unless_shared(catalog, table, location, &[], commit).await?;
        }
    }
    commit.restoring_changes.push(Change::PutPartitions(table.key.clone(), partitions));
    Ok(())
}

/// Trashes a directory of `table`, unless another table with exactly that location owns it: a managed table, or an
/// older one. `dropped` are the sorted partitions that are dropped, or empty if the whole table is.
pub(super) async fn trash_unless_shared(
    catalog: &Catalog,
    table: &Table,
    location: &str,
    dropped: &[Partition],
    commit: &mut Commit,
) -> Result<()> {
    let is_dropped = |name: &String| dropped.binary_search_by(|partition| partition.name.cmp(name)).is_ok();
    let has_claim = |owner: &LocationOwner| match owner.table_id == table.id {
        true => !dropped.is_empty() && !owner.partition.as_ref().is_some_and(is_dropped),
        false => owner.table.kind == TableKind::Managed || owner.table_id < table.id,
    };
    let owners = catalog.metastore().list_location_owners(location).await?;
    match owners.iter().find(|owner| owner.location == location && has_claim(owner)) {
        Some(other) => catalog.job.warn(format!("The files in {location} stay, because {} uses them", other.table.key)),
        None => commit.steps.push(Step::Trash(catalog.warehouse().locate(location)?)),
    }
    Ok(())
}

pub async fn truncate_table(catalog: &Catalog, name: &TableName, spec: &PartitionSpec) -> Result<()> {
    let (table, lock) = catalog.lock_table(name, LockMode::Exclusive).await?;
    reject_view(&table, "TRUNCATE")?;
    if !owns_files(&table) {
        return Err(Error::coded(10146, format!("Cannot truncate non-managed table {name}.")));
    }
    let partitions = catalog.resolve_partitions(&table, spec).await?;
    partitions.iter().try_for_each(reject_archived)?;
    let table_location = (!table.is_partitioned()).then_some(&table.location);
    let mut commit = Commit::new(format!("TRUNCATE {}", table.key), &lock);
    commit.purge = skips_trash(&table);
    for location in partitions.iter().map(|partition| &partition.location).chain(table_location) {
        commit.steps.push(Step::Replace { files: Vec::new(), directory: catalog.warehouse().locate(location)? });
    }
    catalog.warehouse().commit(commit).await
}

/// Whether dropping the table, or one of its partitions, removes the files.
pub(super) fn owns_files(table: &Table) -> bool {
    let purges_external = table.kind == TableKind::External && is_set(table, "external.table.purge");
    (table.kind == TableKind::Managed || purges_external) && !table.is_migrated()
}

/// Whether the table's files skip the trash.
pub fn skips_trash(table: &Table) -> bool {
    table.is_temporary() || is_set(table, "auto.purge")
}

fn is_set(table: &Table, property: &str) -> bool {
    table.properties.get(property).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
