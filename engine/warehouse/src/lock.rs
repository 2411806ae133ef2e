//! Locks that hold between tasks and between processes, and that a crash releases.
//!
//! Each key is a byte of one lock file. A table has two: the writers' lock, which a statement holds while it works, and
//! the commit lock, which a commit holds while it moves files, so that no listing sees it partly applied.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use skep_metastore::TableKey;
use skep_storage::FilePath;
use skep_types::Result;
use tokio::sync::RwLock;

use crate::{Warehouse, with_path_context};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    /// For adding files or partitions, which many statements may do at once.
    Shared,
    /// For everything else: overwriting, rewriting, altering, renaming and dropping.
    Exclusive,
}

/// Excludes other writers from some tables until it and its clones are dropped. Readers never wait for it. The default
/// holds no table.
#[derive(Clone, Default)]
pub struct TableLock {
    pub(crate) tables: Vec<TableKey>,
    _guard: Option<Arc<Guard>>,
}

impl Warehouse {
    /// Waits for the writers' locks of these tables, which need not exist. A statement must take all of its locks in
    /// one call, and load the tables' definitions afterwards. Dropping the future cancels the wait.
    pub async fn lock(&self, tables: &[TableKey], mode: LockMode) -> Result<TableLock> {
        let enclosing_tables = self.find_enclosing_tables(tables).await?;
        let keys = tables.iter().chain(&enclosing_tables).map(Key::for_writers).collect();
        let guard = self.locks.acquire_all(keys, mode).await?;
        for table in tables {
            self.roll_back_interrupted(Key::for_commit(table)).await?;
        }
        Ok(TableLock { tables: tables.to_vec(), _guard: guard.map(Arc::new) })
    }

    /// Returns the tables whose directories are, or contain, the directory of one of `tables`. They read the same
    /// files, so an overwrite of one could lose a concurrent insert into another.
    async fn find_enclosing_tables(&self, tables: &[TableKey]) -> Result<Vec<TableKey>> {
        let mut directories = Vec::new();
        for key in tables.iter().filter(|key| key.scope.is_empty()) {
            let table =
                self.metastore.find_table(&key.database, &key.name, "").await?.filter(|table| table.view.is_none());
            directories.extend(table.map(|table| self.files.parse_stored_location(&table.location)));
        }
        self.find_tables_containing(&directories).await
    }

    /// Returns the tables that are located, or have a partition, at or above one of `paths`.
    pub(crate) async fn find_tables_containing(&self, paths: &[FilePath]) -> Result<Vec<TableKey>> {
        let directories: HashSet<_> = paths.iter().flat_map(FilePath::ancestors).collect();
        let locations: Vec<_> = directories.iter().map(|path| self.files.format_stored_location(path)).collect();
        let owners = self.metastore.find_location_owners_at(&locations).await?;
        Ok(Vec::from_iter(owners.into_iter().map(|owner| owner.table.key).collect::<HashSet<_>>()))
    }
}

/// An even offset in the lock file. The odd byte after it is its turnstile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key(pub u64);

impl Key {
    pub const RECOVERY: Self = Self(0);

    pub fn for_process(name: &str) -> Self {
        Self::from_parts(&["process", name])
    }

    pub fn for_directory(stored: &str) -> Self {
        Self::from_parts(&["directory", stored])
    }

    /// Many directories share each of these keys, since a commit may fill thousands.
    pub fn for_trash_entry(stored: &str) -> Self {
        Self::from_parts(&["filling", &(stable_hash(stored.bytes()) % 1021).to_string()])
    }

    /// Held while the objects that the commit `id` left in place are deleted.
    pub fn for_deletions(id: &str) -> Self {
        Self::from_parts(&["deletions", id])
    }

    pub fn for_commit(table: &TableKey) -> Self {
        Self::from_parts(&["gate", &table.database, &table.name, &table.scope])
    }

    fn for_writers(table: &TableKey) -> Self {
        Self::from_parts(&["writers", &table.database, &table.name, &table.scope])
    }

    fn from_parts(parts: &[&str]) -> Self {
        Self(stable_hash(parts.join("\0").bytes()) >> 3 << 1)
    }
}

/// FNV-1a, which unlike the standard library's hash is the same in every process and release.
pub(crate) fn stable_hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

pub(crate) struct Locks {
    file: PathBuf,
    /// Tasks of this process queue here, fairly and without polling.
    queues: Mutex<HashMap<Key, Weak<RwLock<()>>>>,
}

pub(crate) struct Guard {
    file: File,
    /// The guards of the in-process queues.
    queue_guards: Vec<Box<dyn Send + Sync>>,
}

impl Locks {
    pub fn new(file: PathBuf) -> Self {
        Self { file, queues: Mutex::default() }
    }

    pub async fn acquire(&self, key: Key, mode: LockMode) -> Result<Guard> {
        self.acquire_on(None, key, mode).await
    }

    /// Acquires the keys in order, so that two callers cannot deadlock. They share one descriptor, however many.
    pub async fn acquire_all(&self, mut keys: Vec<Key>, mode: LockMode) -> Result<Option<Guard>> {
        keys.sort_unstable();
        keys.dedup();
        let mut acquired: Option<Guard> = None;
        for key in keys {
            acquired = Some(self.acquire_on(acquired, key, mode).await?);
        }
        Ok(acquired)
    }

    /// Adds a key to those of `acquired`.
    async fn acquire_on(&self, acquired: Option<Guard>, key: Key, mode: LockMode) -> Result<Guard> {
        let queue = self.get_queue(key);
        let (queue_guard, kind): (Box<dyn Send + Sync>, _) = match mode {
            LockMode::Shared => (Box::new(queue.read_owned().await), libc::F_RDLCK),
            LockMode::Exclusive => (Box::new(queue.write_owned().await), libc::F_WRLCK),
        };
        let mut guard = match acquired {
            Some(guard) => guard,
            None => Guard { file: self.open()?, queue_guards: Vec::new() },
        };
        guard.queue_guards.push(queue_guard);
        // A waiting writer holds the turnstile, so that another process's readers cannot starve it.
        for (offset, kind) in [(key.0 + 1, kind), (key.0, kind), (key.0 + 1, libc::F_UNLCK)] {
            let mut backoff = Duration::from_millis(1);
            while !set_lock(&guard.file, offset, kind as _).map_err(with_path_context(&self.file))? {
                tokio::time::sleep(backoff).await;
                backoff = (backoff * 2).min(Duration::from_millis(20));
            }
        }
        Ok(guard)
    }

    pub fn is_held(&self, key: Key) -> Result<bool> {
        Ok(!set_lock(&self.open()?, key.0, libc::F_RDLCK as _).map_err(with_path_context(&self.file))?)
    }

    fn open(&self) -> Result<File> {
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&self.file)
            .map_err(with_path_context(&self.file))
    }

    fn get_queue(&self, key: Key) -> Arc<RwLock<()>> {
        let mut queues = self.queues.lock();
        if let Some(queue) = queues.get(&key).and_then(Weak::upgrade) {
            return queue;
        }
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        let queue = Arc::default();
        queues.insert(key, Arc::downgrade(&queue));
        queue
    }
}

/// Locks or unlocks one byte for this open file, and returns false if another holds it.
fn set_lock(file: &File, offset: u64, kind: libc::c_short) -> io::Result<bool> {
    let lock = libc::flock { l_type: kind, l_whence: libc::SEEK_SET as _, l_start: offset as _, l_len: 1, l_pid: 0 };
    // SAFETY: the descriptor is open, and `lock` outlives the call.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) } == 0 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::WouldBlock { Ok(false) } else { Err(error) }
}
