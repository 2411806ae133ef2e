//! The two things that PURGE does besides skipping the trash.
//!
//! **Earlier entries.** DROP … PURGE also deletes what earlier statements trashed from the same table or partition. Its
//! commit writes a marker into each such entry, and the files are deleted when no query reads them.
//!
//! **Object stores.** Moving an object to the trash copies it, which is slow, and impossible if it is archived. So
//! objects that no query reads stay in place until the commit point, and are deleted before the commit locks are
//! released. The commit records them in [`DELETIONS_FILE`], from which recovery resumes an interrupted deletion.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use skep_metastore::Change;
use skep_storage::network::parallel_map_remote;
use skep_storage::{FilePath, local};
use skep_types::{Error, Result};

use crate::files::trash::{DELETIONS_FILE, Trash, is_purged};
use crate::history::Entry;
use crate::lock::Key;
use crate::{FileSystems, LockMode, Warehouse, run_blocking};

/// What a commit purges of earlier entries. Paths inside the data directory are relative to it.
#[derive(Default)]
pub(crate) struct PurgedHistory {
    /// The path of each affected entry, and the directories for its marker.
    pub markers: Vec<(FilePath, Vec<FilePath>)>,
    /// The files and directories to delete.
    pub paths: Vec<FilePath>,
}

/// The objects that a commit deletes after its commit point.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Deletions {
    /// Each with its version and modification time.
    pub objects: Vec<(FilePath, String, SystemTime)>,
    pub directory_markers: Vec<FilePath>,
}

impl Trash {
    /// Finds what earlier commits trashed from `directories`, except from `excluded_paths` under them. This blocks.
    pub fn find_purged_history(
        &self,
        mut directories: HashSet<FilePath>,
        excluded_paths: &HashSet<FilePath>,
    ) -> Result<PurgedHistory> {
        let (history, mut purged) = (self.load_history(|_, _| true)?, PurgedHistory::default());
        let make_relative = |path: &FilePath| path.relative_to(&self.data_dir);
        // Newest first: a dropped partition's directory is in the trash, and its own history is purged with it.
        for (index, entry) in history.entries.iter().enumerate().rev() {
            let items = entry.list_trashed_items();
            if items.is_empty() || is_purged(&entry.id) || entry.is_table_drop() {
                continue;
            }
            let is_affected = |directory: &FilePath| {
                let mut ancestors = history.trace_moves(directory, index).0.ancestors();
                let nearest = ancestors.find(|path| directories.contains(path) || excluded_paths.contains(path));
                nearest.is_some_and(|path| directories.contains(&path))
            };
            let mut marked = list_target_directories(&self.files, entry);
            marked.retain(|directory| !entry.purged_directories.contains(directory));
            let target_count = marked.len();
            marked.retain(is_affected);
            // LOAD DATA trashes the source files that it has copied, and those hold the table's rows too.
            let is_purged_load = entry.is_statement("LOAD DATA") && !marked.is_empty() && marked.len() == target_count;
            let owners = items.iter().map(|item| &item.owner_directory);
            marked.extend(owners.filter(|directory| is_purged_load || is_affected(directory)).cloned());
            if marked.is_empty() {
                continue;
            }
            let purged_items: Vec<_> = items.iter().filter(|item| marked.contains(&item.owner_directory)).collect();
            directories.extend(purged_items.iter().map(|item| item.trash_path.clone()));
            let entry_path = make_relative(&self.get_entry_path(&entry.id));
            if purged_items.len() == items.len() {
                purged.paths.extend(entry.manifest.outside.iter().chain([&entry_path]).cloned());
            } else {
                purged.paths.extend(purged_items.iter().map(|item| make_relative(item.trash_path)));
            }
            purged.markers.push((entry_path, marked.iter().map(make_relative).collect()));
        }
        Ok(purged)
    }

    /// Whether a query of this process may still read an object at or under `paths`. This blocks.
    pub fn has_readers(&self, paths: &[FilePath]) -> Result<bool> {
        let Some((roots, oldest)) = self.get_pinned_roots() else { return Ok(false) };
        let above_roots: HashSet<_> = roots.iter().flat_map(FilePath::ancestors).collect();
        let roots: HashSet<_> = roots.into_iter().collect();
        let overlaps_root =
            |path: &FilePath| above_roots.contains(path) || path.ancestors().any(|path| roots.contains(&path));
        // Files that were moved since they were listed may now be under `paths`.
        let history = self.load_history(|_, time| time + Duration::from_micros(1) >= oldest)?;
        let sources = history.entries.iter().flat_map(|entry| &entry.manifest.moved).map(|(source, _)| source);
        Ok(paths.iter().chain(sources).any(overlaps_root))
    }

    fn execute_deletions(&self, id: &str, is_resumed: bool) -> Result<()> {
        let (files, entry_path) = (&self.files, self.get_entry_path(id));
        let (disk, record_path) = (files.get_file_system(&entry_path)?, entry_path.join(DELETIONS_FILE));
        let Some(text) = disk.read(&record_path)? else { return Ok(()) };
        let deletions: Deletions =
            serde_json::from_slice(&text).map_err(|error| Error::internal(format!("{record_path}: {error}")))?;
        let metadata_cache = files.create_metadata_cache();
        if is_resumed {
            // A request of the interrupted attempt must not arrive after a new object has taken the name.
            std::thread::sleep(files.settling_time);
            metadata_cache.load_statuses(deletions.objects.iter().map(|(path, ..)| path))?;
        }
        let mut objects_by_store: HashMap<_, Vec<FilePath>> = HashMap::new();
        for (path, version, modified) in &deletions.objects {
            if !is_resumed
                || metadata_cache
                    .get_status(path)?
                    .is_some_and(|now| now.version == *version && now.modified == *modified)
            {
                objects_by_store.entry(path.store()).or_default().push(path.clone());
            }
        }
        objects_by_store.values().try_for_each(|objects| files.get_file_system(&objects[0])?.remove_files(objects))?;
        parallel_map_remote(&deletions.directory_markers, |directory| {
            files.get_file_system(directory)?.remove_directory(directory)
        })?;
        disk.remove_files(&[record_path])?;
        local::sync_paths(entry_path.local().map(Into::into))
    }
}

/// Returns the directories that `entry` added files to, and those of the partitions whose definitions it saved.
fn list_target_directories(files: &FileSystems, entry: &Entry) -> BTreeSet<FilePath> {
    let manifest = &entry.manifest;
    let added = manifest.added.iter().map(|(path, _)| path).chain(manifest.added_objects.iter().map(|(path, _)| path));
    let mut directories: BTreeSet<_> = added.filter_map(FilePath::parent).collect();
    for change in manifest.restoring_changes.iter().filter(|_| !entry.is_statement("DROP PARTITION")) {
        if let Change::PutPartitions(_, partitions) = change {
            directories.extend(partitions.iter().map(|partition| files.parse_stored_location(&partition.location)));
        }
    }
    directories
}

impl Warehouse {
    /// Deletes the objects that the completed commit `id` left in place. `is_resumed` is false for the first attempt.
    pub(crate) async fn complete_deletions(&self, id: &str, is_resumed: bool) -> Result<()> {
        if !is_purged(id)
            || !self.files.create_metadata_cache().exists(&self.trash.get_entry_path(id).join(DELETIONS_FILE))?
        {
            return Ok(());
        }
        let _guard = self.locks.acquire(Key::for_deletions(id), LockMode::Exclusive).await?;
        let (trash, id) = (self.trash.clone(), id.to_string());
        let outcome = run_blocking(move || trash.execute_deletions(&id, is_resumed)).await;
        outcome.map_err(|error| error.context("Cannot delete the objects of an unfinished PURGE"))
    }

    /// Resumes every interrupted deletion. One whose store is unreachable is logged, and stays pending.
    pub(crate) async fn resume_all_deletions(&self) -> Result<()> {
        for id in self.list_committed_entries().await?.into_keys() {
            if let Err(error) = self.complete_deletions(&id, true).await {
                tracing::warn!("{}", error.message);
            }
        }
        Ok(())
    }
}
