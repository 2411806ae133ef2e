//! Reading the catalog.

use std::collections::HashMap;
use std::io::Result;
use std::sync::Arc;

use sqlx::AssertSqlSafe;

use crate::model::PartitionDetails;
use crate::{
    ColumnStatistics, Database, LocationOwner, Metastore, Partition, ROWS_PER_STATEMENT, Storage, Table, TableEntry,
    TableKey, TableKind, build_name_conditions, format_placeholders, from_json, metastore_error, partition_name,
};

/// A SQLSTATE of Postgres.
const UNTRANSLATABLE_CHARACTER: &str = "22P05";

impl Metastore {
    /// All databases, by name.
    pub async fn list_databases(&self) -> Result<Vec<Database>> {
        let query = sqlx::query_scalar::<_, String>("SELECT definition FROM databases ORDER BY name");
        query.fetch_all(&self.pool).await.map_err(metastore_error)?.iter().map(|text| from_json(text)).collect()
    }

    pub async fn find_database(&self, name: &str) -> Result<Option<Database>> {
        let query = sqlx::query_scalar::<_, String>("SELECT definition FROM databases WHERE name = $1").bind(name);
        query.fetch_optional(&self.pool).await.map_err(metastore_error)?.map(|text| from_json(&text)).transpose()
    }

    /// The table or view of this name. A temporary table in `scope` hides a permanent one.
    pub async fn find_table(&self, database: &str, name: &str, scope: &str) -> Result<Option<Table>> {
        // SQLite plans a statement again for each value that a column is compared with, unless it is in an expression.
        let sql = "SELECT id, definition FROM tables WHERE db = CAST($1 AS TEXT) AND name = CAST($2 AS TEXT)
                   AND scope IN ('', $3) ORDER BY scope DESC LIMIT 1";
        let query = sqlx::query_as(sql).bind(database).bind(name).bind(scope);
        query.fetch_optional(&self.pool).await.map_err(metastore_error)?.map(table_from_row).transpose()
    }

    /// The names of a database's tables and views, in order, with the temporary tables of `scope`.
    pub async fn list_table_entries(&self, database: &str, scope: &str) -> Result<Vec<TableEntry>> {
        let sql = "SELECT name, scope, kind FROM tables WHERE db = $1 AND scope IN ('', $2) ORDER BY name, scope DESC";
        let query = sqlx::query_as::<_, (String, String, String)>(sql).bind(database).bind(scope);
        let mut rows = query.fetch_all(&self.pool).await.map_err(metastore_error)?;
        rows.dedup_by(|hidden, temporary| hidden.0 == temporary.0);
        let entry = |(name, scope, kind): (String, String, String)| TableEntry {
            key: TableKey { database: database.into(), name, scope },
            kind: TableKind::from_name(&kind),
        };
        Ok(rows.into_iter().map(entry).collect())
    }

    /// The definitions of the tables that [`Self::list_table_entries`] names.
    pub async fn list_tables(&self, database: &str, scope: &str) -> Result<Vec<Table>> {
        let sql = "SELECT id, definition FROM tables WHERE db = $1 AND scope IN ('', $2) ORDER BY name, scope DESC";
        let rows =
            sqlx::query_as(sql).bind(database).bind(scope).fetch_all(&self.pool).await.map_err(metastore_error)?;
        let mut tables = rows.into_iter().map(table_from_row).collect::<Result<Vec<_>>>()?;
        tables.dedup_by(|hidden, temporary| hidden.key.name == temporary.key.name);
        Ok(tables)
    }

    /// The sorted names of the table's partitions. `requested` holds a value, or `None` for any value, for each of the
    /// table's keys in order, and may omit trailing keys. Values are compared as text.
    pub async fn list_partition_names(&self, table: &Table, requested: &[Option<String>]) -> Result<Vec<String>> {
        let segments: Vec<Option<String>> = (table.partition_keys.iter().zip(requested))
            .map(|(key, value)| value.as_ref().map(|value| partition_name::format_segment(&key.name, value)))
            .collect();
        // Leading keys make a range of the index, and the others a pattern. SQLite's LIKE ignores case, and the
        // pattern's wildcards are loose, so the names are checked exactly below.
        let prefix = segments.iter().map_while(Option::as_deref).collect::<Vec<_>>().join("/");
        // Without a prefix, the first key's name and `=` begin every name. The bound is ASCII, which every encoding has.
        let end = match table.partition_keys.first() {
            Some(key) if prefix.is_empty() => format!("{}>", partition_name::escape(&key.name)),
            _ => format!("{prefix}0"),
        };
        let pattern: String = segments.iter().flatten().flat_map(|segment| [segment, "%"]).collect();
        // One row for all names is many times faster than a row for each. A name never holds a line feed.
        let sql = "SELECT COALESCE(string_agg(name, '\n'), '') FROM partitions
                   WHERE table_id = $1 AND name >= $2 AND name < $3 AND name LIKE $4";
        let query = sqlx::query_scalar(sql).bind(table.id).bind(prefix).bind(end).bind(format!("%{pattern}"));
        let joined: String = match query.fetch_one(&self.pool).await {
            // No stored name has a character that the database's encoding lacks.
            Err(error)
                if error
                    .as_database_error()
                    .and_then(|cause| cause.code())
                    .is_some_and(|code| code == UNTRANSLATABLE_CHARACTER) =>
            {
                String::new()
            }
            outcome => outcome.map_err(metastore_error)?,
        };
        let matches = |name: &&str| {
            segments.iter().zip(name.split('/')).all(|(requested, found)| requested.as_ref().is_none_or(|w| w == found))
        };
        let mut names: Vec<String> = joined.split_terminator('\n').filter(matches).map(Into::into).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Those of the named partitions that exist, sorted by name.
    pub async fn get_partitions(&self, table: &Table, names: &[String]) -> Result<Vec<Partition>> {
        let mut storages: HashMap<i64, Arc<Storage>> = HashMap::new();
        let mut partitions = Vec::with_capacity(names.len());
        for (condition, names) in build_name_conditions("name", names) {
            let sql = format!(
                "SELECT name, location, storage_id, details FROM partitions WHERE table_id = $1 AND {condition}"
            );
            let query = sqlx::query_as::<_, (String, String, i64, String)>(AssertSqlSafe(sql)).bind(table.id);
            let query = names.into_iter().fold(query, |query, name| query.bind(name));
            for (name, location, storage_id, details) in query.fetch_all(&self.pool).await.map_err(metastore_error)? {
                let storage = match storages.get(&storage_id) {
                    Some(storage) => Arc::clone(storage),
                    None => {
                        let storage = Arc::new(self.get_storage(storage_id).await?);
                        storages.insert(storage_id, Arc::clone(&storage));
                        storage
                    }
                };
                let PartitionDetails { created, properties, statistics } = from_json(&details)?;
                partitions.push(Partition { name, location, storage, created, properties, statistics });
            }
        }
        partitions.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(partitions)
    }

    /// The partitions that [`Self::list_partition_names`] names.
    pub async fn list_partitions(&self, table: &Table, requested: &[Option<String>]) -> Result<Vec<Partition>> {
        self.get_partitions(table, &self.list_partition_names(table, requested).await?).await
    }

    async fn get_storage(&self, id: i64) -> Result<Storage> {
        let query = sqlx::query_scalar::<_, String>("SELECT definition FROM storages WHERE id = $1").bind(id);
        from_json(&query.fetch_one(&self.pool).await.map_err(metastore_error)?)
    }

    /// The column statistics of one partition, or of the whole table.
    pub async fn get_column_statistics(&self, table: &Table, partition: Option<&str>) -> Result<Vec<ColumnStatistics>> {
        let sql = "SELECT definition FROM column_statistics WHERE table_id = $1 AND partition_name = $2";
        let query = sqlx::query_scalar::<_, String>(sql).bind(table.id).bind(partition.unwrap_or_default());
        query.fetch_all(&self.pool).await.map_err(metastore_error)?.iter().map(|text| from_json(text)).collect()
    }

    /// Every table and partition whose location is `location` or lies under it.
    pub async fn list_location_owners(&self, location: &str) -> Result<Vec<LocationOwner>> {
        let location = location.trim_end_matches('/');
        let parameters = [location, &format!("{location}0")];
        let mut owners = self.query_location_owners("location >= $1 AND location < $2", &parameters).await?;
        let is_inside = |rest: &str| rest.is_empty() || rest.starts_with('/');
        owners.retain(|owner| owner.location.strip_prefix(location).is_some_and(is_inside));
        Ok(owners)
    }

    /// Returns every table and partition whose location is one of `locations`.
    pub async fn find_location_owners_at(&self, locations: &[String]) -> Result<Vec<LocationOwner>> {
        let mut owners = Vec::new();
        for chunk in locations.chunks(ROWS_PER_STATEMENT) {
            let condition = format!("location IN ({})", format_placeholders(1, chunk.len()));
            owners.extend(
                self.query_location_owners(&condition, &Vec::from_iter(chunk.iter().map(String::as_str))).await?,
            );
        }
        Ok(owners)
    }

    /// Returns the tables and partitions, except those of views, whose `location` column satisfies `condition`.
    async fn query_location_owners(&self, condition: &str, parameters: &[&str]) -> Result<Vec<LocationOwner>> {
        let sql = format!(
            "SELECT id, db, name, scope, kind, '', location FROM tables WHERE {condition}
             UNION ALL
             SELECT t.id, t.db, t.name, t.scope, t.kind, p.name, p.location
             FROM (SELECT table_id, name, location FROM partitions WHERE {condition}) p
             JOIN tables t ON t.id = p.table_id"
        );
        let query = sqlx::query_as::<_, (i64, String, String, String, String, String, String)>(AssertSqlSafe(sql));
        let query = parameters.iter().fold(query, |query, parameter| query.bind(*parameter));
        let rows = query.fetch_all(&self.pool).await.map_err(metastore_error)?;
        let owners =
            rows.into_iter().map(|(table_id, database, name, scope, kind, partition, location)| LocationOwner {
                table_id,
                table: TableEntry { key: TableKey { database, name, scope }, kind: TableKind::from_name(&kind) },
                partition: Some(partition).filter(|name| !name.is_empty()),
                location,
            });
        Ok(owners.filter(|owner| owner.table.kind != TableKind::View).collect())
    }
}

fn table_from_row((id, definition): (i64, String)) -> Result<Table> {
    Ok(Table { id, ..from_json(&definition)? })
}
