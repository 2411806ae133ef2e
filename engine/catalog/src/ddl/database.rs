//! CREATE and ALTER DATABASE.

use std::io::ErrorKind;

use skep_ddl::{CreateDatabase, DatabaseChange, Ident};
use skep_metastore::{Change, Database, TableKey};
use skep_settings::keys;
use skep_types::{Error, Result};
use skep_warehouse::{Commit, LockMode, Step, Warehouse};

use super::create::check_name;
use super::shared_warehouse::{SHARED, is_in_use, reject_foreign_files};
use crate::catalog::Catalog;

/// Adds the database `default` to a new catalog.
pub async fn create_default_database(warehouse: &Warehouse, warehouse_dir: &str) -> Result<()> {
    if warehouse.metastore().find_database("default").await?.is_some() {
        return Ok(());
    }
    let location = warehouse.resolve(warehouse_dir, "hive")?;
    warehouse.files().get_file_system(location.path())?.create_directory(location.path())?;
    let database = Database {
        name: "default".into(),
        comment: Some("Default Hive database".into()),
        location: location.stored().into(),
        owner: "public".into(),
        owner_type: "ROLE".into(),
        properties: is_in_use(warehouse, &location)?.then(|| (SHARED.into(), "true".into())).into_iter().collect(),
    };
    match warehouse.metastore().apply(&[Change::CreateDatabase(database)]).await {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

pub async fn create_database(catalog: &Catalog, request: CreateDatabase) -> Result<()> {
    let CreateDatabase { ref name, if_not_exists, comment, location, properties } = request;
    check_name(name)?;
    if name.name.contains('/') {
        return Err(Error::semantic(format!("{} is not a valid database name", name.written)).with_offset(name.offset));
    }
    let lock = catalog.lock(&[get_database_lock_key(&name.name)], LockMode::Exclusive).await?;
    if catalog.metastore().find_database(&name.name).await?.is_some() {
        return if if_not_exists {
            Ok(())
        } else {
            Err(Error::execution(format!("Database {} already exists", name.name)))
        };
    }
    let default_location = format!("{}/{}.db", catalog.settings.get_text(&keys::WAREHOUSE_DIR), name.name);
    let (is_default_location, location) =
        (location.is_none(), catalog.resolve_path(&location.unwrap_or(default_location))?);
    if is_default_location {
        reject_foreign_files(catalog, &location).await?;
    }
    let database = Database {
        name: name.name.clone(),
        comment,
        location: location.stored().into(),
        owner: catalog.user.clone(),
        owner_type: "USER".into(),
        properties: properties.into_iter().collect(),
    };
    let mut commit = Commit::new(format!("CREATE DATABASE {}", name.name), &lock);
    commit.steps.push(Step::CreateDirectory(location));
    commit.changes.push(Change::CreateDatabase(database));
    catalog.warehouse().commit(commit).await
}

pub async fn alter_database(catalog: &Catalog, name: &Ident, change: DatabaseChange) -> Result<()> {
    let _lock = catalog.lock(&[get_database_lock_key(&name.name)], LockMode::Exclusive).await?;
    let mut database = catalog.get_database(&name.name).await?;
    match change {
        DatabaseChange::Properties(properties) => database.properties.extend(properties),
        DatabaseChange::Owner(owner) => (database.owner, database.owner_type) = (owner.name, owner.kind.into()),
        // As in Hive, this moves nothing: it is where later tables go.
        DatabaseChange::Location(location) => database.location = catalog.resolve_path(&location)?.stored().into(),
    }
    Ok(catalog.metastore().apply(&[Change::AlterDatabase(database)]).await?)
}

/// What a statement locks to change a database itself. No table has an empty name.
pub(super) fn get_database_lock_key(name: &str) -> TableKey {
    TableKey::new(name, "")
}
