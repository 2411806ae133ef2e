//! Write intents: the record of file moves that must be undone unless their commit completes.
//!
//! The transaction that removes an intent and applies its changes is the commit point of a write.

use std::io::{Error, ErrorKind, Result};

use crate::change::{apply_all, execute_statement};
use crate::{Change, Metastore, metastore_error};

/// The kind of an error after which the transaction may or may not have committed.
pub const IN_DOUBT: ErrorKind = ErrorKind::ConnectionAborted;

const SQLITE_FULL: &str = "13";

impl Metastore {
    /// Durably records that `owner`, a process, is about to execute `plan`.
    pub async fn record_intent(&self, id: &str, owner: &str, plan: &str) -> Result<()> {
        let query = sqlx::query("INSERT INTO intents (id, owner, plan) VALUES ($1, $2, $3)");
        query.bind(id).bind(owner).bind(plan).execute(&self.pool).await.map(drop).map_err(metastore_error)
    }

    /// Applies the changes and removes the intent, in one transaction. Any error but [`IN_DOUBT`] changed nothing.
    pub async fn complete_intent(&self, id: &str, changes: &[Change]) -> Result<()> {
        let mut transaction = self.begin().await?;
        let remove = sqlx::query("DELETE FROM intents WHERE id = $1 AND abandoned = 0").bind(id);
        if execute_statement(&mut transaction, remove).await? == 0 {
            return Err(metastore_error("the write was abandoned"));
        }
        apply_all(&mut transaction, changes).await?;
        transaction.commit().await.map_err(|error| {
            let is_disk_full =
                error.as_database_error().and_then(|cause| cause.code()).is_some_and(|code| code == SQLITE_FULL);
            if is_disk_full { metastore_error(error) } else { Error::new(IN_DOUBT, metastore_error(error)) }
        })
    }

    /// Ensures that the intent can never complete, and returns its plan. `None` means that it has completed, was
    /// deleted or was never recorded. This resolves a commit whose response was lost with the connection.
    pub async fn abandon_intent(&self, id: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("UPDATE intents SET abandoned = 1 WHERE id = $1 RETURNING plan").bind(id);
        Ok(query.fetch_all(&self.pool).await.map_err(metastore_error)?.pop())
    }

    /// Removes an intent whose plan has been undone.
    pub async fn delete_intent(&self, id: &str) -> Result<()> {
        sqlx::query("DELETE FROM intents WHERE id = $1")
            .bind(id)
            .execute(&self.pool)
            .await
            .map(drop)
            .map_err(metastore_error)
    }

    /// The id and owner of every intent.
    pub async fn list_intents(&self) -> Result<Vec<(String, String)>> {
        sqlx::query_as("SELECT id, owner FROM intents").fetch_all(&self.pool).await.map_err(metastore_error)
    }
}
