//! Changing the catalog.

use std::io::{Error, ErrorKind, Result};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe};

use crate::model::PartitionDetails;
use crate::{
    ColumnStatistics, Database, Metastore, Partition, ROWS_PER_STATEMENT, Storage, Table, TableKey,
    build_name_conditions, format_placeholders, metastore_error, to_json,
};

/// One edit of the catalog. A change may name a table that an earlier change of the same batch creates.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Change {
    CreateDatabase(Database),
    AlterDatabase(Database),
    /// Fails while the database holds a permanent table. Temporary ones go with it.
    DropDatabase(String),
    CreateTable(Box<Table>),
    /// Replaces the definition of the table that has this key. A different key in the new definition renames it.
    AlterTable(TableKey, Box<Table>),
    /// Also drops the table's partitions and statistics.
    DropTable(TableKey),
    /// Drops the temporary tables whose scope begins with this text.
    DropScopes(String),
    /// Skips the partitions that already exist.
    AddPartitions(TableKey, Vec<Partition>),
    /// Adds partitions, or replaces their definitions. No name may occur twice.
    PutPartitions(TableKey, Vec<Partition>),
    DropPartitions(TableKey, Vec<String>),
    /// Sets the statistics of some columns, in a partition or in the whole table.
    PutColumnStatistics(TableKey, Option<String>, Vec<ColumnStatistics>),
    /// Deletes a column's statistics in the table and all its partitions.
    DropColumnStatistics(TableKey, String),
}

impl Metastore {
    /// Applies all of the changes, or none.
    pub async fn apply(&self, changes: &[Change]) -> Result<()> {
        let mut transaction = self.begin().await?;
        apply_all(&mut transaction, changes).await?;
        transaction.commit().await.map_err(metastore_error)
    }
}

pub(crate) async fn apply_all(db: &mut AnyConnection, changes: &[Change]) -> Result<()> {
    for change in changes {
        apply_one(db, change).await?;
    }
    Ok(())
}

async fn apply_one(db: &mut AnyConnection, change: &Change) -> Result<()> {
    match change {
        Change::CreateDatabase(database) => {
            let query = sqlx::query("INSERT INTO databases (name, definition) VALUES ($1, $2)");
            let outcome = query.bind(database.name.as_str()).bind(to_json(database)?).execute(db).await;
            outcome.map(drop).map_err(|error| match error.as_database_error() {
                Some(cause) if cause.is_unique_violation() => {
                    already_exists_error(format!("Database {}", database.name))
                }
                _ => metastore_error(error),
            })
        }
        Change::AlterDatabase(database) => {
            let query = sqlx::query("UPDATE databases SET definition = $2 WHERE name = $1");
            match execute_statement(db, query.bind(database.name.as_str()).bind(to_json(database)?)).await? {
                0 => Err(not_found_error(format!("Database {}", database.name))),
                _ => Ok(()),
            }
        }
        Change::DropDatabase(name) => {
            execute_statement(db, sqlx::query("DELETE FROM tables WHERE db = $1 AND scope <> ''").bind(name.as_str()))
                .await?;
            let outcome = sqlx::query("DELETE FROM databases WHERE name = $1").bind(name.as_str()).execute(db).await;
            outcome.map(drop).map_err(|error| match error.as_database_error() {
                Some(cause) if cause.is_foreign_key_violation() => {
                    Error::other(format!("Database {name} is not empty. One or more tables exist."))
                }
                _ => metastore_error(error),
            })
        }
        Change::CreateTable(table) => {
            let sql = "INSERT INTO tables (db, name, scope, kind, location, definition) VALUES ($1,$2,$3,$4,$5,$6)";
            let outcome = bind_table(sqlx::query(sql), table)?.execute(db).await;
            outcome.map(drop).map_err(|error| convert_table_error(error, &table.key))
        }
        Change::AlterTable(key, table) => {
            let id = get_table_id(db, key).await?;
            let sql = "UPDATE tables SET db = $1, name = $2, scope = $3, kind = $4, location = $5, definition = $6
                       WHERE id = $7";
            let outcome = bind_table(sqlx::query(sql), table)?.bind(id).execute(db).await;
            outcome.map(drop).map_err(|error| convert_table_error(error, &table.key))
        }
        Change::DropTable(key) => {
            let id = get_table_id(db, key).await?;
            execute_statement(db, sqlx::query("DELETE FROM tables WHERE id = $1").bind(id)).await.map(drop)
        }
        Change::DropScopes(prefix) => {
            let sql = "DELETE FROM tables WHERE scope <> '' AND substr(scope, 1, length($1)) = $1";
            execute_statement(db, sqlx::query(sql).bind(prefix.as_str())).await.map(drop)
        }
        Change::AddPartitions(key, partitions) => insert_partitions(db, key, partitions, "NOTHING").await,
        Change::PutPartitions(key, partitions) => {
            let update =
                "UPDATE SET location = excluded.location, storage_id = excluded.storage_id, details = excluded.details";
            insert_partitions(db, key, partitions, update).await
        }
        Change::DropPartitions(key, names) => drop_partitions(db, key, names).await,
        Change::PutColumnStatistics(key, partition, columns) => {
            let id = get_table_id(db, key).await?;
            for statistics in columns {
                let sql = "INSERT INTO column_statistics VALUES ($1, $2, $3, $4)
                    ON CONFLICT (table_id, partition_name, column_name) DO UPDATE SET definition = excluded.definition";
                let query = sqlx::query(sql).bind(id).bind(partition.as_deref().unwrap_or_default());
                execute_statement(db, query.bind(statistics.column.as_str()).bind(to_json(statistics)?)).await?;
            }
            Ok(())
        }
        Change::DropColumnStatistics(key, column) => {
            let id = get_table_id(db, key).await?;
            let query = sqlx::query("DELETE FROM column_statistics WHERE table_id = $1 AND column_name = $2");
            execute_statement(db, query.bind(id).bind(column.as_str())).await.map(drop)
        }
    }
}

type Statement<'q> = Query<'q, Any, AnyArguments>;

/// Runs a statement and counts the rows that it touched.
pub(crate) async fn execute_statement(db: &mut AnyConnection, statement: Statement<'_>) -> Result<u64> {
    statement.execute(db).await.map(|outcome| outcome.rows_affected()).map_err(metastore_error)
}

fn bind_table<'q>(statement: Statement<'q>, table: &Table) -> Result<Statement<'q>> {
    let TableKey { database, name, scope } = table.key.clone();
    let statement = statement.bind(database).bind(name).bind(scope).bind(table.kind.name());
    Ok(statement.bind(table.location.clone()).bind(to_json(table)?))
}

async fn get_table_id(db: &mut AnyConnection, key: &TableKey) -> Result<i64> {
    let query = sqlx::query_scalar("SELECT id FROM tables WHERE db = $1 AND name = $2 AND scope = $3");
    let query = query.bind(key.database.as_str()).bind(key.name.as_str()).bind(key.scope.as_str());
    query.fetch_optional(db).await.map_err(metastore_error)?.ok_or_else(|| not_found_error(format!("Table {key}")))
}

async fn insert_partitions(
    db: &mut AnyConnection,
    key: &TableKey,
    partitions: &[Partition],
    on_conflict: &str,
) -> Result<()> {
    let id = get_table_id(db, key).await?;
    let mut storages: Vec<(Arc<Storage>, i64)> = Vec::new();
    for partitions in partitions.chunks(ROWS_PER_STATEMENT) {
        let rows: Vec<_> =
            (0..partitions.len()).map(|row| format!("($1,{})", format_placeholders(2 + 4 * row, 4))).collect();
        let sql =
            format!("INSERT INTO partitions VALUES {} ON CONFLICT (table_id, name) DO {on_conflict}", rows.join(","));
        let mut statement = sqlx::query(AssertSqlSafe(sql)).bind(id);
        for partition in partitions {
            let Partition { name, location, storage, created, properties, statistics } = partition.clone();
            let storage_id = match storages.iter().find(|(existing, _)| *existing == storage) {
                Some((_, storage_id)) => *storage_id,
                None => {
                    let storage_id = intern_storage(db, id, &storage).await?;
                    storages.push((storage, storage_id));
                    storage_id
                }
            };
            let details = to_json(&PartitionDetails { created, properties, statistics })?;
            statement = statement.bind(name).bind(location).bind(storage_id).bind(details);
        }
        execute_statement(db, statement).await?;
    }
    Ok(())
}

/// Finds or adds the row that holds `storage`.
async fn intern_storage(db: &mut AnyConnection, table_id: i64, storage: &Storage) -> Result<i64> {
    let definition = to_json(storage)?;
    let find = sqlx::query_scalar("SELECT id FROM storages WHERE table_id = $1 AND definition = $2");
    if let Some(id) =
        find.bind(table_id).bind(definition.as_str()).fetch_optional(&mut *db).await.map_err(metastore_error)?
    {
        return Ok(id);
    }
    let add = sqlx::query_scalar("INSERT INTO storages (table_id, definition) VALUES ($1, $2) RETURNING id");
    add.bind(table_id).bind(definition).fetch_one(db).await.map_err(metastore_error)
}

async fn drop_partitions(db: &mut AnyConnection, key: &TableKey, names: &[String]) -> Result<()> {
    let id = get_table_id(db, key).await?;
    for (table, column) in [("partitions", "name"), ("column_statistics", "partition_name")] {
        for (condition, names) in build_name_conditions(column, names) {
            let statement =
                sqlx::query(AssertSqlSafe(format!("DELETE FROM {table} WHERE table_id = $1 AND {condition}")));
            execute_statement(db, names.into_iter().fold(statement.bind(id), |statement, name| statement.bind(name)))
                .await?;
        }
    }
    Ok(())
}

fn convert_table_error(error: sqlx::Error, key: &TableKey) -> Error {
    match error.as_database_error() {
        Some(cause) if cause.is_unique_violation() => already_exists_error(format!("Table {key}")),
        Some(cause) if cause.is_foreign_key_violation() => not_found_error(format!("Database {}", key.database)),
        _ => metastore_error(error),
    }
}

fn already_exists_error(subject: String) -> Error {
    Error::new(ErrorKind::AlreadyExists, format!("{subject} already exists"))
}

fn not_found_error(subject: String) -> Error {
    Error::new(ErrorKind::NotFound, format!("{subject} does not exist"))
}
