//! The trash's entries as a history of moves, which determines the current path of a file or directory that an entry
//! names.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use skep_metastore::Change;
use skep_storage::FilePath;
use skep_types::Result;

use crate::files::trash::{MARKER_PREFIX, Manifest, Trash};
use crate::list_children;

/// A trash entry, with the paths in its manifest made absolute.
pub(crate) struct Entry {
    pub id: String,
    pub time: SystemTime,
    pub manifest: Manifest,
    /// The directories, as this entry names them, whose tables or partitions were later dropped with PURGE.
    pub purged_directories: HashSet<FilePath>,
}

/// A file or directory that an entry moved to the trash.
pub(crate) struct TrashedItem<'a> {
    pub original_path: &'a FilePath,
    pub trash_path: &'a FilePath,
    /// The directory of the table or partition that it belonged to, or a subdirectory of that.
    pub owner_directory: FilePath,
}

pub(crate) struct History {
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// The moves from each path, oldest first.
    moves: HashMap<FilePath, Vec<Move>>,
}

pub(crate) struct Move {
    pub entry_index: usize,
    pub is_to_trash: bool,
    destination: FilePath,
}

impl Entry {
    /// Returns the trashed items that have not been purged.
    pub fn list_trashed_items(&self) -> Vec<TrashedItem<'_>> {
        let moves = self.manifest.trashed.iter().filter_map(|index| self.manifest.moved.get(*index));
        let items = moves.filter_map(|(original_path, trash_path)| {
            let owner_directory = self.manifest.table_directory.clone().or_else(|| original_path.parent())?;
            Some(TrashedItem { original_path, trash_path, owner_directory })
        });
        items.filter(|item| !self.purged_directories.contains(&item.owner_directory)).collect()
    }

    /// Whether the commit dropped a table or a database.
    pub fn is_table_drop(&self) -> bool {
        let mut changes = self.manifest.restoring_changes.iter();
        changes.any(|change| matches!(change, Change::CreateTable(_) | Change::CreateDatabase(_)))
    }

    /// Whether the commit's statement begins with `keywords`, such as `LOAD DATA`.
    pub fn is_statement(&self, keywords: &str) -> bool {
        self.manifest.description.starts_with(keywords)
    }
}

impl History {
    /// Returns the current path of what was at `path` after the entry `entry_index`, and its last move since then.
    pub fn trace_moves(&self, path: &FilePath, entry_index: usize) -> (FilePath, Option<&Move>) {
        let (mut path, mut last_move) = (path.clone(), None::<&Move>);
        loop {
            let after = last_move.map_or(entry_index, |last| last.entry_index);
            let candidates = path.ancestors().filter_map(|source| {
                let moves = self.moves.get(&source)?;
                Some((source, moves.get(moves.partition_point(|candidate| candidate.entry_index <= after))?))
            });
            let Some((source, next)) = candidates.min_by_key(|(_, candidate)| candidate.entry_index) else {
                return (path, last_move);
            };
            path =
                path.strip_prefix(&source).map_or_else(|| next.destination.clone(), |rest| next.destination.join(rest));
            last_move = Some(next);
        }
    }
}

impl Trash {
    /// Loads the entries whose ID and time pass `filter`. This blocks.
    pub fn load_history(&self, filter: impl Fn(&str, SystemTime) -> bool) -> Result<History> {
        let mut history = History { entries: Vec::new(), moves: HashMap::new() };
        for (id, time) in self.list_ids()?.into_iter().filter(|(id, time)| filter(id, *time)) {
            let Some(entry) = self.load_entry(id, time)? else { continue };
            let trashed: HashSet<_> = entry.manifest.trashed.iter().collect();
            for (index, (source, destination)) in entry.manifest.moved.iter().enumerate() {
                history.moves.entry(source.clone()).or_default().push(Move {
                    entry_index: history.entries.len(),
                    is_to_trash: trashed.contains(&index),
                    destination: destination.clone(),
                });
            }
            history.entries.push(entry);
        }
        Ok(history)
    }

    fn load_entry(&self, id: String, time: SystemTime) -> Result<Option<Entry>> {
        let entry_path = self.get_entry_path(&id);
        let Some(mut manifest) = Manifest::read(&self.files, &entry_path)? else { return Ok(None) };
        let moved = manifest.moved.iter_mut().flat_map(|(source, destination)| [source, destination]);
        for path in moved.chain(manifest.added.iter_mut().map(|(path, _)| path)).chain(&mut manifest.table_directory) {
            *path = path.absolute_in(&self.data_dir);
        }
        let mut purged_directories = HashSet::new();
        for path in list_children(&entry_path.without_store())?.into_iter().map(FilePath::from) {
            if path.name().starts_with(MARKER_PREFIX)
                && let Some(text) = self.files.get_file_system(&path)?.read(&path)?
                && let Ok(directories) = serde_json::from_slice::<Vec<FilePath>>(&text)
            {
                purged_directories.extend(directories.iter().map(|directory| directory.absolute_in(&self.data_dir)));
            }
        }
        Ok(Some(Entry { id, time, manifest, purged_directories }))
    }
}
