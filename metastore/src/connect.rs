//! Opening a catalog and bringing its schema up to date.

use std::hash::{BuildHasher, RandomState};
use std::io::Result;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{Any, AssertSqlSafe, Connection, Executor, SqlSafeStr, Transaction};

use crate::{Backend, Metastore, metastore_error};

/// Each migration's description, its SQL for SQLite and its SQL for Postgres.
const MIGRATIONS: &[(&str, &str, &str)] = &[
    (
        "catalog",
        include_str!("../migrations/sqlite/1_catalog.sql"),
        include_str!("../migrations/postgres/1_catalog.sql"),
    ),
    (
        "data directory",
        include_str!("../migrations/sqlite/2_data_directory.sql"),
        include_str!("../migrations/postgres/2_data_directory.sql"),
    ),
];

/// The first key of the advisory lock that every Postgres connection holds. The second identifies its process.
pub(crate) const PROCESS_LOCK_CLASS: i32 = i32::from_be_bytes(*b"skep");

/// FULL syncs the log at each commit, so that an acknowledged write survives a loss of power.
const SQLITE_PRAGMAS: &str =
    "PRAGMA busy_timeout=60000; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON";

impl Metastore {
    /// Opens the SQLite catalog in `file`, creating it if need be.
    pub async fn open_sqlite(file: &Path) -> Result<Self> {
        let file = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        Self::open(&format!("sqlite:{file}?mode=rwc")).await
    }

    /// Opens the catalog at a `postgres://` or `sqlite:` URL.
    pub async fn open(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().test_before_acquire(false);
        let (backend, options) = match url.split_once(':').map(|(scheme, _)| scheme) {
            Some("sqlite") => (Backend::Sqlite, configure_sqlite(options)),
            Some("postgres" | "postgresql") => (Backend::Postgres, configure_postgres(options)),
            _ => return Err(metastore_error("the URL must begin with postgres:// or sqlite:")),
        };
        if backend == Backend::Postgres {
            // The pool would retry a refused connection until its timeout, and then hide the reason.
            sqlx::AnyConnection::connect(url).await.map_err(metastore_error)?.close().await.map_err(metastore_error)?;
        }
        let store = Self { pool: options.connect(url).await.map_err(metastore_error)?, backend };
        store.migrate().await?;
        Ok(store)
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Checks that the database answers.
    pub async fn ping(&self) -> Result<()> {
        self.pool.execute("SELECT 1").await.map(drop).map_err(metastore_error)
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    async fn migrate(&self) -> Result<()> {
        let migrations = MIGRATIONS.iter().zip(1..).map(|(&(description, sqlite, postgres), version)| {
            let sql = if self.backend == Backend::Sqlite { sqlite } else { postgres };
            Migration::new(version, description.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        Migrator::with_migrations(migrations.collect()).run(&self.pool).await.map_err(metastore_error)
    }

    /// A SQLite transaction that began by reading cannot wait for the write lock, so it takes the lock first.
    pub(crate) async fn begin(&self) -> Result<Transaction<'static, Any>> {
        let statement = if self.backend == Backend::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" };
        self.pool.begin_with(statement).await.map_err(metastore_error)
    }
}

fn configure_sqlite(options: AnyPoolOptions) -> AnyPoolOptions {
    options
        .max_connections(8)
        .acquire_timeout(Duration::from_secs(120))
        .after_connect(|connection, _| Box::pin(async move { connection.execute(SQLITE_PRAGMAS).await.map(drop) }))
}

/// A connection that has been idle is tested before use, so that a restart of Postgres fails no later statement.
fn configure_postgres(options: AnyPoolOptions) -> AnyPoolOptions {
    // Every query has an index, but a plan made while a table was small would go on scanning it as it grew. Disabling
    // scans raises the estimated cost of those that remain past the threshold for JIT, which takes over 100 ms.
    let process_key = RandomState::new().hash_one(std::process::id()) as u32 >> 1;
    let options = options.min_connections(1).after_connect(move |connection, _| {
        let sql = format!(
            "SET enable_seqscan = off; SET jit = off;
             SELECT pg_advisory_lock_shared({PROCESS_LOCK_CLASS}, {process_key})"
        );
        Box::pin(async move { connection.execute(AssertSqlSafe(sql)).await.map(drop) })
    });
    options.max_connections(16).acquire_timeout(Duration::from_secs(30)).before_acquire(|connection, state| {
        Box::pin(async move {
            if state.idle_for > Duration::from_millis(50) {
                connection.ping().await?;
            }
            Ok(true)
        })
    })
}
