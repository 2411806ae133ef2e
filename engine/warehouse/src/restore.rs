//! Restoring a trash entry into its tables and partitions, wherever later statements have moved them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use skep_metastore::{Change, LocationOwner, Partition, Storage, TableKey};
use skep_storage::FilePath;
use skep_types::{Error, Result};

use crate::files::trash::is_purged;
use crate::history::{Entry, History, Move};
use crate::{Commit, Location, LockMode, Step, Warehouse};

/// The partition property that ARCHIVE sets.
const ARCHIVED: &str = "is_archived";

/// A trash entry that can be restored.
#[derive(Debug, Clone)]
pub struct TrashEntry {
    pub id: String,
    pub time: SystemTime,
    pub description: String,
}

/// The state of one attempt to restore an entry.
struct Restoration<'a> {
    warehouse: &'a Warehouse,
    /// Begins with `entry`.
    history: &'a History,
    entry: &'a Entry,
    /// The tables and partitions that are located at or above the entry's directories, by their current paths.
    owners: BTreeMap<FilePath, Vec<LocationOwner>>,
}

impl Warehouse {
    /// Returns the restorable entries, oldest first. This blocks.
    pub fn list_trash_entries(&self) -> Result<Vec<TrashEntry>> {
        let mut entries = Vec::new();
        for entry in self.trash.load_history(|_, _| true)?.entries {
            if self.is_restorable(&entry)? {
                entries.push(TrashEntry { id: entry.id, time: entry.time, description: entry.manifest.description });
            }
        }
        Ok(entries)
    }

    /// Moves back what the commit `id` trashed, recreates the tables or partitions that it dropped, and trashes the
    /// files that it added.
    pub async fn restore(self: &Arc<Self>, id: &str) -> Result<()> {
        let not_found = || Error::execution(format!("The trash has no entry {id}"));
        let entry = self.trash.load_history(|other, _| other == id)?.entries.pop().ok_or_else(not_found)?;
        let mut tables = entry.manifest.tables;
        loop {
            let lock = self.lock(&tables, LockMode::Exclusive).await?;
            let history = self.trash.load_history(|other, _| other >= id)?;
            let entry = history.entries.first().filter(|entry| entry.id == id).ok_or_else(not_found)?;
            if !self.is_restorable(entry)? {
                return Err(not_found());
            }
            let restoration = Restoration::load(self, &history, entry).await?;
            // A table that was renamed is locked under its new name.
            let owners = restoration.owners.values().flatten().map(|owner| &owner.table.key);
            let unlocked: BTreeSet<_> = owners.filter(|key| !tables.contains(key)).cloned().collect();
            if unlocked.is_empty() {
                let mut commit = Commit::new(format!("RESTORE of {}", entry.manifest.description), &lock);
                restoration.fill_commit(&mut commit).await?;
                return self.commit(commit).await;
            }
            tables.extend(unlocked);
        }
    }

    fn is_restorable(&self, entry: &Entry) -> Result<bool> {
        let items = entry.list_trashed_items();
        if is_purged(&entry.id) || items.is_empty() {
            return Ok(false);
        }
        let metadata_cache = self.files.create_metadata_cache();
        metadata_cache.load_listings(&entry.manifest.outside)?;
        items.iter().try_fold(true, |all_exist, item| Ok(all_exist && metadata_cache.exists(item.trash_path)?))
    }
}

impl<'a> Restoration<'a> {
    async fn load(warehouse: &'a Warehouse, history: &'a History, entry: &'a Entry) -> Result<Self> {
        let mut restoration = Self { warehouse, history, entry, owners: BTreeMap::new() };
        if entry.is_table_drop() {
            return Ok(restoration);
        }
        let mut directories: BTreeSet<_> =
            entry.list_trashed_items().into_iter().map(|item| item.owner_directory).collect();
        if !entry.is_statement("DROP PARTITION") {
            directories.extend(restoration.list_saved_partitions().map(|(_, _, directory)| directory));
        }
        let mut candidates = BTreeSet::new();
        for directory in &directories {
            candidates.extend(restoration.trace_directory(directory)?.ancestors());
        }
        let locations: Vec<_> = candidates.iter().map(|path| warehouse.files.format_stored_location(path)).collect();
        for owner in warehouse.metastore.find_location_owners_at(&locations).await? {
            restoration.owners.entry(warehouse.files.parse_stored_location(&owner.location)).or_default().push(owner);
        }
        Ok(restoration)
    }

    async fn fill_commit(&self, commit: &mut Commit) -> Result<()> {
        let added_files = self.trace_added_files()?;
        if self.entry.is_table_drop() {
            commit.changes.clone_from(&self.entry.manifest.restoring_changes);
        } else if self.entry.is_statement("DROP PARTITION") {
            self.recreate_partitions(commit)?;
        } else if self.entry.is_statement("ARCHIVE") || self.entry.is_statement("UNARCHIVE") {
            self.revert_archive_flags(commit).await?;
        } else {
            self.revert_partitions(commit, &added_files.iter().collect()).await?;
        }
        commit.steps.push(Step::TrashFiles(added_files));
        let metadata_cache = self.warehouse.files.create_metadata_cache();
        metadata_cache.load_listings(&self.entry.manifest.outside)?;
        for item in self.entry.list_trashed_items() {
            let (from, to) = (item.trash_path.clone(), self.trace_child(item.original_path)?);
            // A table's rows do not depend on the names of its files, which later inserts reuse.
            let is_table_file =
                to.ancestors().any(|path| self.owners.contains_key(&path)) && !metadata_cache.is_directory(&from)?;
            commit.steps.push(match is_table_file {
                true => Step::MoveToUnusedName { from, to },
                false => Step::Move { from: Location::unchecked(from), to: Location::unchecked(to) },
            });
        }
        Ok(())
    }

    /// Returns the current path of `directory`, or an error if it is in the trash with its table or partition.
    fn trace_directory(&self, directory: &FilePath) -> Result<FilePath> {
        if self.entry.is_table_drop() {
            return Ok(directory.clone());
        }
        match self.history.trace_moves(directory, 0) {
            (_, Some(last)) if last.is_to_trash && self.entry.manifest.tables.is_empty() => Ok(directory.clone()),
            (_, Some(last)) if last.is_to_trash => Err(self.make_conflict_error(directory, Some(last))),
            (path, _) => Ok(path),
        }
    }

    /// Returns the path that the name of `path` has in its parent directory's current location.
    fn trace_child(&self, path: &FilePath) -> Result<FilePath> {
        let Some(parent) = path.parent() else { return Ok(path.clone()) };
        Ok(self.trace_directory(&parent)?.join(path.strip_prefix(&parent).unwrap_or("".as_ref())))
    }

    /// Returns the current paths of the files that the entry's commit added. It fails if a later statement has
    /// rewritten one of them into other files, because restoring would then duplicate rows.
    fn trace_added_files(&self) -> Result<Vec<FilePath>> {
        let manifest = &self.entry.manifest;
        let mut added: Vec<_> = manifest.added.iter().map(|(path, modified)| (path, *modified, None)).collect();
        added.extend(manifest.added_objects.iter().map(|(path, size)| (path, None, Some(*size))));
        if self.entry.is_statement("RESTORE") {
            let trashed: HashSet<_> = manifest.trashed.iter().collect();
            let restored = manifest.moved.iter().enumerate().filter(|(index, _)| !trashed.contains(index));
            added.extend(restored.map(|(_, (_, path))| (path, None, None)));
        }
        added.retain(|(path, ..)| path.parent().is_none_or(|parent| !self.entry.purged_directories.contains(&parent)));
        let traces: Vec<_> = added.iter().map(|(path, ..)| self.history.trace_moves(path, 0)).collect();
        let metadata_cache = self.warehouse.files.create_metadata_cache();
        metadata_cache.load_statuses(traces.iter().map(|(path, _)| path))?;
        for ((path, modified, size), (current_path, last_move)) in added.iter().zip(&traces) {
            if current_path.parent() != self.trace_child(path)?.parent() {
                return Err(self.make_conflict_error(path, *last_move));
            }
            let is_unchanged = metadata_cache.get_status(current_path)?.is_some_and(|status| {
                modified.is_none_or(|modified| is_same_time(modified, status.modified))
                    && size.is_none_or(|size| size == status.size)
            });
            if !is_unchanged {
                return Err(self.make_conflict_error(current_path, None));
            }
        }
        Ok(traces.into_iter().map(|(path, _)| path).collect())
    }

    fn make_conflict_error(&self, path: &FilePath, last_move: Option<&Move>) -> Error {
        let Some(last_move) = last_move else {
            return Error::execution(format!("A later statement or another program has replaced or deleted {path}"));
        };
        let Entry { id, manifest, .. } = &self.history.entries[last_move.entry_index];
        let verb = if last_move.is_to_trash { "replaced or removed" } else { "moved" };
        let error = Error::execution(format!("A later statement, {}, has {verb} {path}", manifest.description));
        match last_move.is_to_trash {
            true if is_purged(id) => error,
            true => error.with_hint(format!("Restore the entry {id} first.")),
            false => error.with_hint("Move the file back first, with dfs -mv."),
        }
    }

    /// Returns the partition definitions that the entry saved and that are not purged, each with its table and path.
    fn list_saved_partitions(&self) -> impl Iterator<Item = (&'a TableKey, &'a Partition, FilePath)> + use<'a> {
        let (entry, files) = (self.entry, &self.warehouse.files);
        let changes = entry.manifest.restoring_changes.iter().filter_map(|change| match change {
            Change::PutPartitions(key, partitions) => Some((key, partitions)),
            _ => None,
        });
        let partitions = changes.flat_map(move |(key, partitions)| {
            partitions.iter().map(move |partition| (key, partition, files.parse_stored_location(&partition.location)))
        });
        partitions.filter(move |(_, _, directory)| !entry.purged_directories.contains(directory))
    }

    /// Returns the partition, or else the table, that is located at `directory`. Among several it prefers `key`'s.
    fn find_owner(&self, directory: &FilePath, key: &TableKey, is_partition: bool) -> Option<&LocationOwner> {
        let owners = self.owners.get(directory)?.iter().filter(|owner| owner.partition.is_some() == is_partition);
        owners.min_by_key(|owner| (owner.table.key != *key, owner.table_id))
    }

    fn recreate_partitions(&self, commit: &mut Commit) -> Result<()> {
        let mut partitions: BTreeMap<TableKey, Vec<Partition>> = BTreeMap::new();
        for (key, partition, directory) in self.list_saved_partitions() {
            let depth = partition.name.split('/').count();
            let default_directory =
                directory.ancestors().nth(depth).filter(|table| table.join(&partition.name) == directory);
            let table_directory = self.entry.manifest.table_directory.clone().or(default_directory);
            let table_directory = table_directory.map(|path| self.trace_directory(&path)).transpose()?;
            let table = table_directory.and_then(|path| self.find_owner(&path, key, false));
            let location = self.warehouse.files.format_stored_location(&self.trace_child(&directory)?);
            let key = table.map_or(key, |table| &table.table.key);
            partitions.entry(key.clone()).or_default().push(Partition { location, ..partition.clone() });
        }
        commit.changes.extend(partitions.into_iter().map(|(key, partitions)| Change::PutPartitions(key, partitions)));
        Ok(())
    }

    /// Reverts what ARCHIVE or UNARCHIVE recorded in the properties of its partitions.
    async fn revert_archive_flags(&self, commit: &mut Commit) -> Result<()> {
        let mut names_by_table: BTreeMap<&TableKey, Vec<String>> = BTreeMap::new();
        for item in self.entry.list_trashed_items() {
            let mut directories = self.trace_directory(&item.owner_directory)?.ancestors();
            let owner = directories.find_map(|path| self.find_owner(&path, self.entry.manifest.tables.first()?, true));
            if let Some(owner) = owner {
                names_by_table.entry(&owner.table.key).or_default().extend(owner.partition.clone());
            }
        }
        for (key, names) in names_by_table {
            let mut partitions = self.load_partitions(key, &names).await?;
            commit.restoring_changes.push(Change::PutPartitions(key.clone(), partitions.clone()));
            for Partition { properties, .. } in &mut partitions {
                properties.remove(ARCHIVED);
                properties.extend(self.entry.is_statement("UNARCHIVE").then(|| (ARCHIVED.into(), "true".into())));
            }
            commit.changes.push(Change::PutPartitions(key.clone(), partitions));
        }
        Ok(())
    }

    async fn load_partitions(&self, key: &TableKey, names: &[String]) -> Result<Vec<Partition>> {
        let metastore = &self.warehouse.metastore;
        let Some(table) = metastore.find_table(&key.database, &key.name, &key.scope).await? else {
            return Ok(Vec::new());
        };
        Ok(metastore.get_partitions(&table, names).await?)
    }

    /// Restores the saved definitions of overwritten partitions. `added_files` are those that the restore trashes.
    async fn revert_partitions(&self, commit: &mut Commit, added_files: &HashSet<&FilePath>) -> Result<()> {
        let mut saved_by_table: BTreeMap<&TableKey, BTreeMap<String, &Partition>> = BTreeMap::new();
        for (key, saved, directory) in self.list_saved_partitions() {
            if let Some(owner) = self.find_owner(&self.trace_directory(&directory)?, key, true) {
                let name = owner.partition.clone().unwrap_or_default();
                saved_by_table.entry(&owner.table.key).or_default().insert(name, saved);
            }
        }
        for (key, saved_by_name) in saved_by_table {
            let current_partitions = self.load_partitions(key, &Vec::from_iter(saved_by_name.keys().cloned())).await?;
            let mut reverted = Vec::new();
            for current in &current_partitions {
                let saved = saved_by_name[&current.name];
                let has_newer_files = || -> Result<bool> {
                    let files = self.warehouse.list_files(&self.warehouse.locate(&current.location)?)?;
                    Ok(files.iter().any(|file| !added_files.contains(file.path())))
                };
                if saved.storage == current.storage || !has_newer_files()? {
                    let (name, location) = (current.name.clone(), current.location.clone());
                    // A write does not change whether the partition is archived, which its properties record.
                    let is_write = self.entry.is_statement("INSERT") || self.entry.is_statement("LOAD DATA");
                    let properties = if is_write { current } else { saved }.properties.clone();
                    reverted.push(Partition { name, location, properties, ..saved.clone() });
                } else if (Storage { columns: current.storage.columns.clone(), ..Storage::clone(&saved.storage) })
                    != *current.storage
                {
                    let message = format!(
                        "Partition {key}/{} has newer files in another storage format than the trashed files",
                        current.name
                    );
                    return Err(Error::execution(message).with_hint("Move the newer files away first, with dfs -mv."));
                }
            }
            commit.changes.push(Change::PutPartitions(key.clone(), reverted));
            commit.restoring_changes.push(Change::PutPartitions(key.clone(), current_partitions));
        }
        Ok(())
    }
}

/// Whether a file's `actual` modification time is the `recorded` one. A backup by tar keeps only whole seconds.
fn is_same_time(recorded: SystemTime, actual: SystemTime) -> bool {
    let [recorded, actual] = [recorded, actual].map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default());
    recorded == actual || actual.subsec_nanos() == 0 && actual.as_secs() == recorded.as_secs()
}
