//! The one atomic path by which files and the catalog change together.
//!
//! 1. Sync the staged files, or wait for their uploads.
//! 2. Acquire the tables' commit locks, and plan every rename. In an object store a rename is a copy and a deletion.
//! 3. Record the plan in the metastore as an intent.
//! 4. Rename, and sync the directories.
//! 5. In one transaction, change the catalog and remove the intent. This is the commit point.
//!
//! A commit that stops before that point is rolled back from the intent: immediately, or after a crash by the next
//! process to access the table.

mod plan;

use std::collections::HashSet;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skep_metastore::{Change, IN_DOUBT, LocationOwner, TableKey};
use skep_storage::{FilePath, local};
use skep_types::{Error, Result};

use crate::commit::plan::{Plan, Planner};
use crate::lock::Key;
use crate::{DataFile, Location, LockMode, Staging, TableLock, Warehouse, journal, list_children, run_blocking};

/// One change to the files. Directories are created as they are needed, and nothing is deleted except by way of the
/// trash. Other tables' files under a directory that is replaced, moved or trashed stay where they are.
#[derive(Debug, Clone)]
pub enum Step {
    CreateDirectory(Location),
    /// Moves files or directories into `directory`, with Hive's `_copy_N` suffix if a name is taken.
    Add {
        files: Vec<FilePath>,
        directory: Location,
    },
    /// Trashes everything in `directory`, and then adds `files`, which may be none.
    Replace {
        files: Vec<FilePath>,
        directory: Location,
    },
    /// Renames a file or directory, if it exists. `to` must be missing, empty, or trashed by an earlier step.
    Move {
        from: Location,
        to: Location,
    },
    /// Renames a file to `to` or, if that exists, to `to` with a `_copy_N` suffix.
    MoveToUnusedName {
        from: FilePath,
        to: FilePath,
    },
    /// Trashes a file or directory, if it exists.
    Trash(Location),
    /// Trashes single files, as [`crate::DataFile::path`] names them.
    TrashFiles(Vec<FilePath>),
    /// Trashes the source files that a load has copied. It fails if one has changed or is gone, since the load would
    /// then lose or duplicate rows.
    TrashLoadedFiles(Vec<DataFile>),
}

#[derive(Default)]
pub struct Commit {
    /// Records in the trash which statement displaced the files, such as `INSERT OVERWRITE db.t`.
    pub description: String,
    /// The lock of every table that is touched.
    pub lock: TableLock,
    /// The directories that the steps' new files are in. They must outlive the commit, so it owns them.
    pub staging: Vec<Staging>,
    pub steps: Vec<Step>,
    pub changes: Vec<Change>,
    /// What restoring the trashed files must do to the catalog, such as creating a dropped table again.
    pub restoring_changes: Vec<Change>,
    /// Deletes the trashed files as soon as no query reads them.
    pub purge: bool,
    /// With `purge`, also deletes what earlier commits trashed from the directories of the [`Step::Trash`] steps.
    pub purge_history: bool,
    /// For DROP PARTITION, the stored location of the table.
    pub table_location: Option<String>,
    /// Tables that stay in the catalog, but whose directories the steps are meant to clear or move.
    pub affected_tables: Vec<TableKey>,
}

impl Commit {
    pub fn new(description: impl Into<String>, lock: &TableLock) -> Self {
        Self { description: description.into(), lock: lock.clone(), ..Self::default() }
    }
}

impl Warehouse {
    /// Applies a commit durably, or fails and changes nothing. It runs to its end even if the future is dropped.
    pub async fn commit(self: &Arc<Self>, commit: Commit) -> Result<()> {
        let task = tokio::spawn(self.clone().run_commit(commit));
        task.await.map_err(|error| Error::internal(format!("The commit stopped: {error}")))?
    }

    async fn run_commit(self: Arc<Self>, mut commit: Commit) -> Result<()> {
        for staging in &commit.staging {
            staging.flush().await?;
        }
        let staged: Vec<_> = commit.staging.iter().filter_map(|staging| Some(staging.path().local()?.into())).collect();
        if !staged.is_empty() {
            run_blocking(move || local::sync_paths(list_descendants(staged)?)).await?;
        }
        let directory_guard =
            self.locks.acquire_all(get_remote_directory_lock_keys(&commit), LockMode::Exclusive).await?;
        let mut commit_keys = get_commit_lock_keys(&commit);
        commit_keys.extend(self.find_overlapping_tables(&commit).await?.iter().map(Key::for_commit));
        let commit_guard = self.acquire_commit_locks(commit_keys.clone(), LockMode::Exclusive).await?;
        let plan = self.build_plan(&mut commit).await?;
        if plan.operations.is_empty() {
            return Ok(self.metastore.apply(&commit.changes).await?);
        }

        let mut outcome = self.execute_plan(&plan, &commit_keys, &commit.changes).await;
        if let Err(failure) = outcome.clone() {
            match self.resolve_failed_commit(&plan, &mut commit, failure.may_have_committed).await {
                Ok(CommitOutcome::Committed) => outcome = Ok(()),
                Ok(CommitOutcome::RolledBack) => {}
                Err(rollback_error) => {
                    // The commit markers stay, so that no one lists these tables before this is resolved.
                    tokio::spawn(self.clone().resolve_in_background(commit_keys, commit.staging));
                    let verb = if failure.may_have_committed {
                        "has either taken effect wholly or will be"
                    } else {
                        "will be"
                    };
                    return Err(failure
                        .error
                        .with_hint(format!("The statement {verb} undone. ({})", rollback_error.message)));
                }
            }
        }
        if outcome.is_ok()
            && let Err(error) = self.complete_deletions(&plan.id, false).await
        {
            // The commit has taken effect. Its markers stay, so that no listing sees the remaining objects.
            tracing::warn!("{}", error.message);
            tokio::spawn(self.clone().resolve_in_background(commit_keys, commit.staging));
            return Ok(());
        }
        commit_keys.iter().for_each(|commit_lock| self.remove_commit_marker(*commit_lock));
        drop((commit_guard, directory_guard));
        let (trash, purge) = (self.trash.clone(), outcome.is_ok() && commit.purge);
        let cleaning = run_blocking(move || {
            drop(commit);
            if purge { trash.remove_unless_pinned(&plan.id) } else { Ok(()) }
        });
        if let Err(error) = cleaning.await {
            tracing::warn!("cannot purge: {}", error.message);
        }
        outcome.map_err(|failure| failure.error)
    }

    async fn build_plan(&self, commit: &mut Commit) -> Result<Arc<Plan>> {
        let steps = std::mem::take(&mut commit.steps);
        if steps.is_empty() {
            return Ok(Arc::default());
        }
        let excluded_paths = self.find_excluded_paths(&steps, commit).await?;
        let planner = Planner::new(self.files.clone(), excluded_paths, commit);
        let trash = self.trash.clone();
        run_blocking(move || planner.plan(steps, &trash).map(Arc::new)).await
    }

    async fn execute_plan(&self, plan: &Arc<Plan>, commit_keys: &[Key], changes: &[Change]) -> Result<(), Failure> {
        let moving = async {
            commit_keys.iter().try_for_each(|commit_lock| self.write_commit_marker(*commit_lock, &plan.id))?;
            let text = serde_json::to_string(&plan.operations).map_err(|error| Error::execution(error.to_string()))?;
            self.metastore.record_intent(&plan.id, &self.process, &text).await?;
            let (files, plan) = (self.files.clone(), plan.clone());
            run_blocking(move || journal::perform(&files, &plan.operations)).await
        };
        moving.await.map_err(|error| Failure { error, may_have_committed: false })?;
        let completing = self.metastore.complete_intent(&plan.id, changes).await;
        completing.map_err(|error| Failure { may_have_committed: error.kind() == IN_DOUBT, error: error.into() })
    }

    /// Determines whether a failed commit took effect, and rolls it back if not.
    async fn resolve_failed_commit(
        &self,
        plan: &Arc<Plan>,
        commit: &mut Commit,
        may_have_committed: bool,
    ) -> Result<CommitOutcome> {
        if !may_have_committed {
            // On a full disk, the metastore has space to delete the intent only once the staged files are gone.
            let (files, undone) = (self.files.clone(), plan.clone());
            run_blocking(move || journal::undo(&files, &undone.operations)).await?;
            commit.staging.clear();
            self.metastore.delete_intent(&plan.id).await?;
            return Ok(CommitOutcome::RolledBack);
        }
        // Only the metastore knows whether a commit whose response was lost took effect. Its other connections may have
        // been lost too, which it notices once they have been idle briefly.
        tokio::time::sleep(RETRY_BACKOFF).await;
        if self.metastore.abandon_intent(&plan.id).await?.is_none() {
            return Ok(CommitOutcome::Committed);
        }
        self.roll_back_intent(&plan.id).await.map(|()| CommitOutcome::RolledBack)
    }

    /// Retries the rollback or the pending deletions, and retains `staging`, into which a rollback moves files.
    async fn resolve_in_background(self: Arc<Self>, commit_keys: Vec<Key>, staging: Vec<Staging>) {
        // If the process ends first, recovery needs them too.
        let staging = ManuallyDrop::new(staging);
        let mut backoff = RETRY_BACKOFF;
        while let Err(error) = self.acquire_commit_locks(commit_keys.clone(), LockMode::Exclusive).await {
            tracing::warn!("cannot resolve an unfinished commit yet: {}", error.message);
            tokio::time::sleep(backoff).await;
            backoff = (backoff * 2).min(Duration::from_secs(10));
        }
        drop(ManuallyDrop::into_inner(staging));
    }

    /// Returns the tables, besides the locked ones, whose directories contain a path that `commit` changes. Their
    /// queries must not list a half-done commit either.
    async fn find_overlapping_tables(&self, commit: &Commit) -> Result<Vec<TableKey>> {
        let mut paths = HashSet::new();
        for step in &commit.steps {
            match step {
                Step::CreateDirectory(_) => {}
                Step::Add { directory, .. } | Step::Replace { directory, .. } | Step::Trash(directory) => {
                    paths.insert(directory.path().clone());
                }
                Step::Move { from, to } => paths.extend([from.path().clone(), to.path().clone()]),
                Step::MoveToUnusedName { to, .. } => paths.extend(to.parent()),
                Step::TrashFiles(files) => paths.extend(files.iter().filter_map(FilePath::parent)),
                Step::TrashLoadedFiles(files) => paths.extend(files.iter().filter_map(|file| file.path().parent())),
            }
        }
        let mut tables = self.find_tables_containing(&Vec::from_iter(paths)).await?;
        tables.retain(|key| !commit.lock.tables.contains(key));
        Ok(tables)
    }

    /// The directories, inside those that the steps clear or move, of tables and partitions that outlive the commit.
    async fn find_excluded_paths(&self, steps: &[Step], commit: &Commit) -> Result<HashSet<FilePath>> {
        let (mut tables, mut partitions) = (commit.affected_tables.iter().collect::<HashSet<_>>(), HashSet::new());
        for change in &commit.changes {
            match change {
                Change::DropTable(key) => drop(tables.insert(key)),
                Change::AlterTable(key, table) if table.key != *key => drop(tables.insert(key)),
                Change::DropPartitions(key, names) => partitions.extend(names.iter().map(|name| (key, name))),
                Change::PutPartitions(key, put) => partitions.extend(put.iter().map(|put| (key, &put.name))),
                _ => {}
            }
        }
        let stays = |LocationOwner { table, partition, .. }: &LocationOwner| {
            !tables.contains(&table.key) && !partition.as_ref().is_some_and(|p| partitions.contains(&(&table.key, p)))
        };
        let mut excluded_paths = HashSet::new();
        for step in steps {
            let (Step::Replace { directory, .. } | Step::Move { from: directory, .. } | Step::Trash(directory)) = step
            else {
                continue;
            };
            if directory.path().local().is_some_and(|directory| !directory.is_dir()) {
                continue;
            }
            excluded_paths.extend(self.files.get_work_directory(directory.path()));
            let owners = self.metastore.list_location_owners(directory.stored()).await?;
            for owner in owners.iter().filter(|owner| stays(owner)) {
                let inside = owner.location[directory.stored().len()..].trim_start_matches('/');
                if !inside.is_empty() {
                    excluded_paths.insert(directory.path().join(inside));
                }
            }
        }
        Ok(excluded_paths)
    }
}

const RETRY_BACKOFF: Duration = Duration::from_millis(60);

enum CommitOutcome {
    Committed,
    RolledBack,
}

#[derive(Clone)]
struct Failure {
    error: Error,
    may_have_committed: bool,
}

/// A commit to no table takes the commit lock of its first directory, so that two exports to it do not interleave.
fn get_commit_lock_keys(commit: &Commit) -> Vec<Key> {
    match (commit.lock.tables.as_slice(), commit.steps.first()) {
        ([], Some(Step::Add { directory, .. } | Step::Replace { directory, .. })) => {
            vec![Key::for_directory(directory.stored())]
        }
        ([], _) => vec![Key::for_directory("")],
        (tables, _) => tables.iter().map(Key::for_commit).collect(),
    }
}

/// A store does not refuse to replace an object, so two tables on one directory must not choose names at the same time.
fn get_remote_directory_lock_keys(commit: &Commit) -> Vec<Key> {
    let key = |step: &Step| match step {
        Step::Add { directory, .. } | Step::Replace { directory, .. } => {
            directory.path().store().map(|_| Key::for_trash_entry(directory.stored()))
        }
        _ => None,
    };
    commit.steps.iter().filter_map(key).collect()
}

fn list_descendants(mut paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut next = 0;
    while let Some(path) = paths.get(next) {
        if path.is_dir() {
            paths.extend(list_children(path)?);
        }
        next += 1;
    }
    Ok(paths)
}
