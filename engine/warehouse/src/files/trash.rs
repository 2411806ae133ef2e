//! The trash: one entry for each commit that moved or removed files, with a manifest of their destinations.
//!
//! Running queries follow their files by the manifests, and so do [`crate::restore`] and [`crate::purge`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skep_metastore::{Change, TableKey};
use skep_storage::FilePath;
use skep_storage::network::parallel_map_remote;
use skep_types::Result;

use crate::files::moves::Reader;
use crate::{FileSystems, Warehouse, list_children, run_blocking};

pub(crate) const MANIFEST_FILE: &str = "manifest.json";
pub(crate) const DELETIONS_FILE: &str = "deletions.json";
/// The name prefix of a file in an entry that lists purged directories.
pub(crate) const MARKER_PREFIX: &str = "purged-by-";
/// The ID suffix of an entry that is retained only while a query reads it.
const PURGED_SUFFIX: &str = "-purged";

/// Paths inside the data directory are relative to it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Manifest {
    pub description: String,
    pub tables: Vec<TableKey>,
    /// For DROP PARTITION, the table's directory, which identifies the table after a RENAME.
    pub table_directory: Option<FilePath>,
    /// The source and destination of each file or directory that the commit moved.
    pub moved: Vec<(FilePath, FilePath)>,
    /// In an object store's own manifest, the version of each moved object.
    pub versions: BTreeMap<FilePath, String>,
    /// The indexes in `moved` of the moves to the trash.
    pub trashed: Vec<usize>,
    /// The files that the commit added, with their modification times.
    pub added: Vec<(FilePath, Option<SystemTime>)>,
    /// The objects that it added, with their sizes, since every move gives an object a new modification time.
    pub added_objects: Vec<(FilePath, u64)>,
    /// This entry's directories on other file systems.
    pub outside: Vec<FilePath>,
    /// The files and directories of earlier entries that are deleted together with this one.
    pub purged: Vec<FilePath>,
    pub restoring_changes: Vec<Change>,
}

pub(crate) struct Trash {
    pub files: Arc<FileSystems>,
    pub data_dir: FilePath,
    retention: Duration,
    /// The listings of this process that are still in use, each with its roots if they are in a store.
    pins: Mutex<BTreeMap<PinKey, Vec<FilePath>>>,
}

/// The time of a listing, and a sequence number.
type PinKey = (SystemTime, u64);

/// Prevents the deletion of files that are trashed after a listing.
pub(crate) struct TrashPin(Arc<Trash>, PinKey);

/// Returns an ID that sorts by time.
pub(crate) fn new_entry_id(purge: bool) -> String {
    let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    format!("{micros:016}-{:08x}{}", rand::random::<u32>(), if purge { PURGED_SUFFIX } else { "" })
}

pub(crate) fn is_purged(id: &str) -> bool {
    id.ends_with(PURGED_SUFFIX)
}

fn parse_entry_time(id: &str) -> Option<SystemTime> {
    Some(UNIX_EPOCH + Duration::from_micros(id.split_once('-')?.0.parse().ok()?))
}

/// Returns the ID and time of every entry in the directory `trash`.
pub(crate) fn list_entry_ids(files: &FileSystems, trash: &FilePath) -> Result<BTreeMap<String, SystemTime>> {
    let paths: Vec<FilePath> = match trash.local() {
        Some(trash) => list_children(trash)?.into_iter().map(Into::into).collect(),
        None => files.create_metadata_cache().list_children(trash)?.into_keys().collect(),
    };
    Ok(paths.iter().filter_map(|path| Some((path.name().into(), parse_entry_time(&path.name())?))).collect())
}

impl Manifest {
    /// Returns `None` while the entry is being written or removed.
    pub fn read(files: &FileSystems, entry: &FilePath) -> Result<Option<Self>> {
        Ok(files
            .get_file_system(entry)?
            .read(&entry.join(MANIFEST_FILE))?
            .and_then(|text| serde_json::from_slice(&text).ok()))
    }
}

impl Trash {
    pub fn new(files: &Arc<FileSystems>, retention: Duration) -> Self {
        let data_dir = files.local.data_dir.as_path().into();
        Self { files: files.clone(), data_dir, retention, pins: Mutex::default() }
    }

    /// Creates the reader for a listing of `roots`, which are on the file system of `path`.
    pub fn create_reader(self: &Arc<Self>, path: &FilePath, roots: Vec<FilePath>) -> Arc<Reader> {
        static SEQUENCE: AtomicU64 = AtomicU64::new(0);
        let key = (SystemTime::now(), SEQUENCE.fetch_add(1, Ordering::Relaxed));
        self.pins.lock().insert(key, roots);
        Reader::new(&self.files, self.files.get_trash_directory(path), key.0, Some(TrashPin(self.clone(), key)))
    }

    /// Returns the roots of the store listings that are in use, and the time of the oldest; `None` if there are none.
    pub fn get_pinned_roots(&self) -> Option<(Vec<FilePath>, SystemTime)> {
        let pins = self.pins.lock();
        let ((oldest, _), _) = pins.iter().find(|(_, roots)| !roots.is_empty())?;
        Some((pins.values().flatten().cloned().collect(), *oldest))
    }

    pub fn list_ids(&self) -> Result<BTreeMap<String, SystemTime>> {
        list_entry_ids(&self.files, &self.data_dir.join("trash"))
    }

    pub fn get_entry_path(&self, id: &str) -> FilePath {
        self.data_dir.join("trash").join(id)
    }

    /// Deletes the entry `id`, unless a query may still read it or it records deletions that are pending.
    pub fn remove_unless_pinned(&self, id: &str) -> Result<()> {
        let oldest_pin = self.pins.lock().first_key_value().map(|((since, _), _)| *since);
        let is_pinned =
            oldest_pin.zip(parse_entry_time(id)).is_some_and(|(since, time)| since <= time + Duration::from_micros(1));
        let entry_path = self.get_entry_path(id);
        if is_pinned || self.files.create_metadata_cache().exists(&entry_path.join(DELETIONS_FILE))? {
            return Ok(());
        }
        let manifest = Manifest::read(&self.files, &entry_path)?.unwrap_or_default();
        // The manifests of earlier entries go last, so that an interrupted run leaves no file without one.
        let purged = manifest.purged.iter().map(|path| path.absolute_in(&self.data_dir));
        let (local_paths, remote_paths): (Vec<_>, Vec<_>) = purged.partition(|path| path.local().is_some());
        let remove_file_or_tree = |path: &FilePath| {
            let file_system = self.files.get_file_system(path)?;
            file_system.remove_tree(path)?;
            file_system.remove_files(std::slice::from_ref(path))
        };
        parallel_map_remote(&remote_paths, remove_file_or_tree)?;
        local_paths.iter().try_for_each(remove_file_or_tree)?;
        manifest
            .outside
            .iter()
            .chain([&entry_path])
            .try_for_each(|path| self.files.get_file_system(path)?.remove_tree(path))
    }
}

impl Drop for TrashPin {
    fn drop(&mut self) {
        self.0.pins.lock().remove(&self.1);
    }
}

impl Warehouse {
    /// Returns the entries whose commits have completed.
    pub(crate) async fn list_committed_entries(&self) -> Result<BTreeMap<String, SystemTime>> {
        // An entry is created after its intent, so one that was listed and has no intent now is complete.
        let mut entries = self.trash.list_ids()?;
        for (pending_id, _) in self.metastore.list_intents().await? {
            entries.remove(&pending_id);
        }
        Ok(entries)
    }

    pub(crate) async fn empty_expired_trash(&self) -> Result<()> {
        self.resume_all_deletions().await?;
        let (mut entries, trash) = (self.list_committed_entries().await?, self.trash.clone());
        entries.retain(|id, time| is_purged(id) || time.elapsed().unwrap_or_default() >= trash.retention);
        // An entry whose store is unreachable must not prevent the removal of the others.
        run_blocking(move || entries.keys().map(|id| trash.remove_unless_pinned(id)).fold(Ok(()), Result::and)).await
    }
}
