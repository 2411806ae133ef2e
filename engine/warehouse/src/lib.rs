//! The files of the warehouse: where they are, how they are read consistently, and the one way to change them.
//!
//! **Reading:** take a [`Warehouse::snapshot`] of the table, fetch its partitions and [`Warehouse::list`] their
//! directories, then drop the snapshot. The [`DataFile`]s keep reading the same bytes whatever is committed later.
//!
//! **Writing:** [`Warehouse::lock`] the tables, load their definitions, write files into a [`Warehouse::stage`], and
//! hand a [`Commit`] to [`Warehouse::commit`]. It happens wholly or not at all, even across a crash.
//!
//! Files lie on the local disk or in stores, behind [`skep_storage::FileSystem`]. A store keeps its staged files and its
//! share of the trash in a work directory of its own. The data directory holds:
//!
//! | | |
//! |---|---|
//! | `metastore.db` | the SQLite catalog, or else `metastore.elsewhere`, which binds the directory to an external one |
//! | `fs/` | the default file system, unless `fs.defaultFS` names a store |
//! | `trash/` | a directory for each commit that moved or removed files |
//! | `run/` | the lock file, and each live process's staging directories and temporary tables |

mod binding;
mod commit;
mod export;
mod files;
mod history;
mod journal;
mod listing;
mod lock;
mod purge;
mod recovery;
mod restore;
mod staging;
#[cfg(test)]
mod tests;

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use commit::{Commit, Step};
pub use files::FileSystems;
use files::access::LocalAccess;
pub use files::data_file::{DataFile, DataFileDescription, compute_fingerprint};
pub use files::location::Location;
use files::trash::Trash;
pub use listing::{MIN_PARALLEL_DIRECTORIES, Snapshot};
pub use lock::{LockMode, TableLock};
pub use restore::TrashEntry;
use skep_metastore::Metastore;
pub use skep_metastore::partition_name;
use skep_settings::Settings;
use skep_storage::local;
pub use skep_storage::local::{list_children, with_path_context};
use skep_storage::network::Cancellation;
pub use skep_storage::{FilePath, MetadataCache, Status, is_hidden};
use skep_types::{Error, Result};
pub use staging::{NewFile, Staging, StagingDescription};

/// The start of the names of our staging and trash directories outside the data directory.
const INTERNAL_PREFIX: &str = ".skep-";

#[derive(Debug, Clone, Default)]
pub struct WarehouseConfig {
    pub data_dir: PathBuf,
    /// A `postgres://` URL; SQLite in the data directory when absent.
    pub metastore: Option<String>,
    /// The directories of the server's own disk that statements may access.
    pub allow_local: Vec<PathBuf>,
    /// Files that no statement may access, such as the password file.
    pub protected: Vec<PathBuf>,
    /// How long replaced and dropped files are kept.
    pub trash_lifetime: Duration,
    /// The server's, which name the stores.
    pub settings: Settings,
}

pub struct Warehouse {
    metastore: Metastore,
    data_dir: PathBuf,
    files: Arc<FileSystems>,
    locks: lock::Locks,
    trash: Arc<Trash>,
    /// Names this process in intents and under `run/`.
    process: String,
    /// Tells other processes that this one is alive.
    _alive: lock::Guard,
}

impl Warehouse {
    /// Opens the data directory, creating it if need be, and rolls back commits that a crash interrupted.
    pub async fn open(config: WarehouseConfig) -> Result<Arc<Self>> {
        let directory = &config.data_dir;
        fs::create_dir_all(directory.join("fs")).map_err(with_path_context(directory))?;
        let data_dir = directory.canonicalize().map_err(with_path_context(directory))?;
        for private in ["run", "trash"] {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(data_dir.join(private))
                .map_err(with_path_context(directory))?;
        }
        let locks = lock::Locks::new(data_dir.join("run/locks"));
        let process = generate_unique_name();
        let alive = locks.acquire(lock::Key::for_process(&process), LockMode::Exclusive).await?;
        let process_directory = data_dir.join("run").join(&process);
        fs::create_dir(&process_directory).map_err(with_path_context(&process_directory))?;
        // Recovery finds a dead process's intents by way of its directory.
        local::sync_paths([data_dir.clone(), data_dir.join("run")])?;

        let recovering = locks.acquire(lock::Key::RECOVERY, LockMode::Exclusive).await?;
        let metastore = binding::open_metastore(&data_dir, config.metastore.as_deref()).await?;
        drop(recovering);

        let access = LocalAccess::new(&data_dir, &config.allow_local, &config.protected)?;
        let files = FileSystems::new(access, &config.settings, &process_directory)?;
        let warehouse = Arc::new(Self {
            metastore,
            trash: Arc::new(Trash::new(&files, config.trash_lifetime)),
            files,
            data_dir,
            locks,
            process,
            _alive: alive,
        });
        warehouse.recover().await?;
        Ok(warehouse)
    }

    /// For the catalog service. Everything else reads and changes the metastore through that.
    pub fn metastore(&self) -> &Metastore {
        &self.metastore
    }

    pub async fn ping_metastore(&self) -> Result<()> {
        Ok(self.metastore.ping().await?)
    }

    pub fn files(&self) -> &Arc<FileSystems> {
        &self.files
    }

    /// Cleans up after processes that have died, and empties the expired trash. A server calls this periodically.
    pub async fn run_cleanup(&self) -> Result<()> {
        self.recover().await?;
        self.empty_expired_trash().await
    }

    /// Cleans up at the end of a process whose sessions are closed, so that the next has nothing to recover.
    pub async fn close(&self) -> Result<()> {
        if let Err(error) = self.empty_expired_trash().await {
            tracing::warn!("cannot empty the trash: {}", error.message);
        }
        // A commit that could not be undone is left to recovery, which needs its staged files.
        if !self.metastore.list_intents().await?.iter().any(|(_, owner)| *owner == self.process) {
            recovery::remove_process_directory(&self.files, &self.scratch_directory())?;
        }
        self.metastore.close().await;
        Ok(())
    }

    /// A directory for this process's scratch files, such as spills. It is cleaned up after the process ends.
    pub fn scratch_directory(&self) -> PathBuf {
        self.data_dir.join("run").join(&self.process)
    }
}

fn generate_unique_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Runs file-system work without blocking an asynchronous worker thread.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let cancellation = Cancellation::current();
    let task = tokio::task::spawn_blocking(move || cancellation.scope_blocking(work));
    task.await.map_err(|error| Error::internal(error.to_string()))?
}

/// Whether this is one of our own staging or trash directories.
pub fn is_internal_directory(path: &FilePath) -> bool {
    path.name().starts_with(INTERNAL_PREFIX)
}
