//! [`Catalog`], and its lookups of databases and tables.

mod partitions;
mod storage;

use std::sync::Arc;

use skep_ddl::TableName;
use skep_job::Job;
use skep_metastore::{Change, ColumnStatistics, Database, Metastore, Table, TableEntry, TableKey};
use skep_settings::Settings;
use skep_types::{Error, Result, TimeZone};
use skep_warehouse::{Location, LockMode, TableLock, Warehouse};

pub use self::partitions::{ARCHIVED_PROPERTY, PartitionValues, is_archived, reject_archived};
pub(crate) use self::partitions::{find_partition_key, partition_not_found_error};
pub use self::storage::{has_manifests, parse_columns};
use crate::authorizer::{Access, Authorizer, Privilege, Resource};

/// The catalog service as one user sees it during one request. Cloning is cheap.
#[derive(Clone)]
pub struct Catalog {
    warehouse: Arc<Warehouse>,
    authorizer: Arc<dyn Authorizer>,
    pub user: String,
    /// Selects the temporary tables that are visible. Empty for none.
    pub scope: String,
    /// The database of unqualified table names.
    pub database: String,
    pub settings: Settings,
    pub zone: TimeZone,
    pub job: Arc<Job>,
}

impl Catalog {
    /// Creates a view of the catalog for `user`, in the database `default` and with no temporary tables.
    pub fn new(
        warehouse: Arc<Warehouse>,
        authorizer: Arc<dyn Authorizer>,
        user: &str,
        settings: Settings,
        job: Arc<Job>,
    ) -> Result<Self> {
        let (scope, database, zone) = (String::new(), "default".into(), settings.get_time_zone()?);
        Ok(Self { warehouse, authorizer, user: user.into(), scope, database, settings, zone, job })
    }

    pub fn warehouse(&self) -> &Arc<Warehouse> {
        &self.warehouse
    }

    pub(crate) fn metastore(&self) -> &Metastore {
        self.warehouse.metastore()
    }

    /// Fails unless the user is allowed all of `accesses`. Call it once for a request, before any of its work.
    pub fn authorize<'a>(&self, accesses: impl IntoIterator<Item = &'a Access>) -> Result<()> {
        self.authorizer.authorize(&self.user, &accesses.into_iter().collect::<Vec<_>>())
    }

    /// Returns the privileges that giving an object one of `paths` as its LOCATION needs: all that the object confers.
    pub fn get_location_accesses<'a>(&self, paths: impl IntoIterator<Item = &'a String>) -> Result<Vec<Access>> {
        let mut accesses = Vec::new();
        for path in paths {
            let resource = Resource::Path(self.resolve_path(path)?.uri());
            let privileges = [Privilege::Select, Privilege::Insert, Privilege::Delete];
            accesses.extend(privileges.map(|privilege| privilege.on(resource.clone())));
        }
        Ok(accesses)
    }

    fn is_table_visible(&self, key: &TableKey) -> bool {
        self.authorizer.is_visible(&self.user, &Resource::Table(key.clone()))
    }

    /// Blocks on `work` unless the job is cancelled. This lets planning be plain recursive code, while tokio moves
    /// the thread's other tasks to another thread.
    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(self.job.run_cancellable(work)))
    }

    /// Returns the key of the permanent table that `name` refers to, whether or not it exists.
    pub fn qualify_name(&self, name: &TableName) -> TableKey {
        TableKey::new(name.database.as_ref().map_or(&self.database, |database| &database.name), &name.table.name)
    }

    /// Resolves a path or URI that the user wrote.
    pub fn resolve_path(&self, path: &str) -> Result<Location> {
        self.warehouse.resolve(path, &self.user)
    }

    /// Returns the databases that the user may see, sorted by name.
    pub async fn list_databases(&self) -> Result<Vec<Database>> {
        let mut databases = self.metastore().list_databases().await?;
        databases.retain(|database| self.authorizer.is_visible(&self.user, &Resource::Database(database.name.clone())));
        Ok(databases)
    }

    pub async fn get_database(&self, name: &str) -> Result<Database> {
        if let Some(database) = self.metastore().find_database(name).await? {
            return Ok(database);
        }
        let databases = self.list_databases().await?;
        let error = Error::coded(10072, format!("Database does not exist: {name}"));
        Err(error.with_suggestion(name, databases.iter().map(|database| database.name.as_str())))
    }

    /// Returns the names and kinds of the tables and views in `database` that the user may see, sorted by name.
    pub async fn list_table_entries(&self, database: &str) -> Result<Vec<TableEntry>> {
        let mut entries = self.metastore().list_table_entries(database, &self.scope).await?;
        entries.retain(|entry| self.is_table_visible(&entry.key));
        Ok(entries)
    }

    /// Returns the definitions of the tables that [`Self::list_table_entries`] names.
    pub async fn list_tables(&self, database: &str) -> Result<Vec<Table>> {
        let mut tables = self.metastore().list_tables(database, &self.scope).await?;
        tables.retain(|table| self.is_table_visible(&table.key));
        Ok(tables)
    }

    /// Returns the keys of the tables that have files in or under `location`.
    pub async fn list_tables_under(&self, location: &Location) -> Result<Vec<TableKey>> {
        Ok(self
            .metastore()
            .list_location_owners(location.stored())
            .await?
            .into_iter()
            .map(|owner| owner.table.key)
            .collect())
    }

    /// Returns the temporary table of this name, or else the permanent table or view.
    pub async fn find_table(&self, database: &str, name: &str) -> Result<Option<Table>> {
        Ok(self.metastore().find_table(database, name, &self.scope).await?)
    }

    /// Returns the table that has exactly `key`, even if a temporary table hides it.
    pub async fn find_table_by_key(&self, key: &TableKey) -> Result<Option<Table>> {
        Ok(self.metastore().find_table(&key.database, &key.name, &key.scope).await?.filter(|table| table.key == *key))
    }

    pub async fn get_table(&self, name: &TableName) -> Result<Table> {
        self.get_table_in(&self.database, name).await
    }

    /// Like [`Self::get_table`], with an unqualified name resolved in `database`.
    async fn get_table_in(&self, database: &str, name: &TableName) -> Result<Table> {
        let database = name.database.as_ref().map_or(database, |database| &database.name);
        if let Some(table) = self.find_table(database, &name.table.name).await? {
            return Ok(table);
        }
        let entries = self.list_table_entries(database).await?;
        // PyHive looks for this wording, with the name unquoted and as it was typed.
        let error = Error::coded(10001, format!("Table not found {name}"));
        Err(error.with_suggestion(&name.table.name, entries.iter().map(|entry| entry.key.name.as_str())))
    }

    /// A blocking [`Self::get_table`] for planning, with an unqualified name resolved in `database`.
    pub fn get_table_blocking(&self, database: &str, name: &TableName) -> Result<Table> {
        self.block_on(self.get_table_in(database, name))
    }

    /// Returns the column statistics of the partition `partition_name`, or else of the whole table.
    pub async fn get_column_statistics(
        &self,
        table: &Table,
        partition_name: Option<&str>,
    ) -> Result<Vec<ColumnStatistics>> {
        Ok(self.metastore().get_column_statistics(table, partition_name).await?)
    }

    /// Applies `changes`, which touch no files, in one transaction. `_lock` must cover their tables.
    pub async fn apply_changes(&self, changes: &[Change], _lock: &TableLock) -> Result<()> {
        Ok(self.metastore().apply(changes).await?)
    }

    /// Acquires the write locks of `tables`, unless the job is cancelled first.
    pub async fn lock(&self, tables: &[TableKey], mode: LockMode) -> Result<TableLock> {
        self.job.run_cancellable(self.warehouse.lock(tables, mode)).await
    }

    /// Locks a table, and returns its definition as it is under the lock.
    pub async fn lock_table(&self, name: &TableName, mode: LockMode) -> Result<(Table, TableLock)> {
        let lock = self.lock(&[self.get_table(name).await?.key], mode).await?;
        Ok((self.get_table(name).await?, lock))
    }
}
