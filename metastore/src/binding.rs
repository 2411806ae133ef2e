//! The record of which data directory an external catalog belongs to.

use std::io::Result;

use crate::connect::PROCESS_LOCK_CLASS;
use crate::{Backend, Metastore, metastore_error};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DirectoryBinding {
    /// The ID that is stored in the directory. It is empty if the catalog was in use before bindings were recorded.
    pub id: String,
    /// How many processes have opened the directory.
    pub open_count: i64,
    /// Distinguishes the directory from its copies.
    pub fingerprint: String,
    /// The path under which it was last opened, for error messages.
    pub path: String,
}

impl Metastore {
    pub async fn get_directory_binding(&self) -> Result<Option<DirectoryBinding>> {
        let query = sqlx::query_as("SELECT id, open_count, fingerprint, path FROM data_directory");
        let row = query.fetch_optional(&self.pool).await.map_err(metastore_error)?;
        Ok(row.map(|(id, open_count, fingerprint, path)| DirectoryBinding { id, open_count, fingerprint, path }))
    }

    /// Stores `binding` if the current one is still `expected`, and returns whether it was.
    pub async fn replace_directory_binding(
        &self,
        expected: Option<&DirectoryBinding>,
        binding: &DirectoryBinding,
    ) -> Result<bool> {
        let sql = "INSERT INTO data_directory VALUES (1, $1, $2, $3, $4) ON CONFLICT (singleton)
                   DO UPDATE SET id = $1, open_count = $2, fingerprint = $3, path = $4
                   WHERE data_directory.open_count = $5";
        let DirectoryBinding { id, open_count, fingerprint, path } = binding;
        let query = sqlx::query(sql).bind(id.as_str()).bind(*open_count).bind(fingerprint.as_str()).bind(path.as_str());
        let outcome = query.bind(expected.map_or(-1, |expected| expected.open_count)).execute(&self.pool).await;
        Ok(outcome.map_err(metastore_error)?.rows_affected() == 1)
    }

    /// Whether another Skep process is connected to this Postgres database. It is always false for SQLite.
    pub async fn has_other_processes(&self) -> Result<bool> {
        if self.backend == Backend::Sqlite {
            return Ok(false);
        }
        let sql = "SELECT count(DISTINCT objid) FROM pg_locks
                   WHERE locktype = 'advisory' AND objsubid = 2 AND CAST(classid AS BIGINT) = $1
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        let query = sqlx::query_scalar::<_, i64>(sql).bind(i64::from(PROCESS_LOCK_CLASS));
        Ok(query.fetch_one(&self.pool).await.map_err(metastore_error)? > 1)
    }
}
