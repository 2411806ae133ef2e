//! Rolls back interrupted commits, and removes what dead processes left.
//!
//! A commit writes a marker with its intent's ID for each of its commit locks, and removes it once it has completed or
//! rolled back. A process that acquires a commit lock and finds a marker therefore knows that the committer has died,
//! even if it was another server, and rolls the commit back before it lists files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use skep_metastore::Change;
use skep_storage::FilePath;
use skep_types::{Error, Result};

use crate::lock::{Guard, Key};
use crate::{
    FileSystems, LockMode, Warehouse, is_internal_directory, journal, list_children, run_blocking, with_path_context,
};

impl Warehouse {
    /// Acquires the commit locks `keys` (non-empty) in `mode`, after rolling back any incomplete commit on them.
    pub(crate) async fn acquire_commit_locks(&self, commit_locks: Vec<Key>, mode: LockMode) -> Result<Guard> {
        loop {
            let guard = self.locks.acquire_all(commit_locks.clone(), mode).await?;
            let guard = guard.ok_or_else(|| Error::internal("no commit lock key was given"))?;
            let Some(marked) =
                commit_locks.iter().find(|commit_lock| self.get_commit_marker_path(**commit_lock).is_symlink())
            else {
                return Ok(guard);
            };
            drop(guard);
            self.roll_back_interrupted(*marked).await?;
        }
    }

    /// Rolls back the commit that left its marker on `commit_lock`, or completes its deletions if it has committed.
    pub(crate) async fn roll_back_interrupted(&self, commit_lock: Key) -> Result<()> {
        let marker = self.get_commit_marker_path(commit_lock);
        if !marker.is_symlink() {
            return Ok(());
        }
        let _closed = self.locks.acquire(commit_lock, LockMode::Exclusive).await?;
        if let Ok(id) = marker.read_link() {
            let id = id.to_string_lossy();
            self.roll_back_intent(&id).await?;
            self.complete_deletions(&id, true).await?;
            fs::remove_file(&marker).map_err(with_path_context(&marker))?;
        }
        Ok(())
    }

    /// A marker is a symbolic link, because that is created atomically with its text.
    pub(crate) fn write_commit_marker(&self, commit_lock: Key, intent: &str) -> Result<()> {
        let marker = self.get_commit_marker_path(commit_lock);
        if marker.is_symlink() { Ok(()) } else { symlink(intent, &marker).map_err(with_path_context(&marker)) }
    }

    /// A marker that cannot be removed is harmless once its intent is gone.
    pub(crate) fn remove_commit_marker(&self, commit_lock: Key) {
        let _ = fs::remove_file(self.get_commit_marker_path(commit_lock));
    }

    fn get_commit_marker_path(&self, commit_lock: Key) -> PathBuf {
        self.data_dir.join(format!("run/committing-{:x}", commit_lock.0))
    }

    /// Rolls back an intent unless it has completed.
    pub(crate) async fn roll_back_intent(&self, id: &str) -> Result<()> {
        let _alone = self.locks.acquire(Key::RECOVERY, LockMode::Exclusive).await?;
        let Some(plan) = self.metastore.abandon_intent(id).await? else { return Ok(()) };
        let operations: Vec<journal::Operation> =
            serde_json::from_str(&plan).map_err(|error| Error::internal(format!("Intent {id}: {error}")))?;
        let files = self.files.clone();
        let undoing = run_blocking(move || journal::undo(&files, &operations)).await;
        undoing.map_err(|error| error.context("Cannot undo an unfinished commit"))?;
        self.metastore.delete_intent(id).await?;
        tracing::warn!("undid the unfinished commit {id}");
        Ok(())
    }

    /// Rolls back the commits of dead processes, and then removes their staging directories and temporary tables.
    pub(crate) async fn recover(&self) -> Result<()> {
        let mut dead = Vec::new();
        for directory in list_children(&self.data_dir.join("run"))? {
            if directory.is_dir() && !self.locks.is_held(Key::for_process(&file_name(&directory)))? {
                dead.push(directory);
            }
        }
        if dead.is_empty() {
            return Ok(());
        }
        for (id, owner) in self.metastore.list_intents().await? {
            if dead.iter().any(|directory| file_name(directory) == owner) {
                self.roll_back_intent(&id).await?;
            }
        }
        self.resume_all_deletions().await?;
        let scopes: Vec<_> = dead.iter().map(|directory| Change::DropScopes(file_name(directory).into())).collect();
        self.metastore.apply(&scopes).await?;
        let files = self.files.clone();
        run_blocking(move || {
            // Leftover files in a store that is unavailable now are harmless, and are removed by a later run.
            for error in dead.iter().filter_map(|directory| remove_process_directory(&files, directory).err()) {
                tracing::warn!("cannot remove what a process left: {}", error.message);
            }
            Ok(())
        })
        .await
    }

    /// Drops a session's temporary tables, if it ever had any.
    pub async fn drop_scope(&self, scope: &str) -> Result<()> {
        let directory = FilePath::from(self.temporary_path(scope)?);
        let disk = self.files.get_file_system(&directory)?;
        if disk.get_status(&directory)?.is_none() {
            return Ok(());
        }
        self.metastore.apply(&[Change::DropScopes(scope.into())]).await?;
        run_blocking(move || disk.remove_tree(&directory)).await
    }

    /// Records that a session is about to have a temporary table, for [`Self::drop_scope`].
    pub fn use_scope(&self, scope: &str) -> Result<()> {
        let directory = self.temporary_path(scope)?;
        fs::create_dir_all(&directory).map_err(with_path_context(&directory))
    }
}

/// Removes a process's directory under `run/`, and the staging directories elsewhere that it links to.
pub(crate) fn remove_process_directory(files: &FileSystems, directory: &Path) -> Result<()> {
    let outside = list_children(directory)?.into_iter().filter_map(|link| link.read_link().ok()).map(FilePath::from);
    outside
        .filter(is_internal_directory)
        .chain([directory.into()])
        .try_for_each(|directory| files.get_file_system(&directory)?.remove_tree(&directory))
}

fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}
