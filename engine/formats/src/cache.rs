//! Bounded caches of footers and of decoded columns, keyed by file identity.
//!
//! A new entry starts in a probation queue, and is protected only once it has been used again. One huge scan therefore
//! churns the probation queue and does not evict the working set.

use std::any::Any;
use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{Array, ArrayRef, AsArray};
use hashbrown::HashMap;
use parking_lot::Mutex;
use skep_types::Result;

use crate::FileIdentity;
use crate::malformed::Malformed;

const FOOTER_BYTES: usize = 128 << 20;
/// The memory overhead of an entry in the tables and queues.
const ENTRY_BYTES: usize = 400;
/// File times are coarse, so a file this new could still change without its identity showing it.
const SETTLING_NANOS: i128 = 20_000_000;

/// Whether what is read from a file now may be cached.
pub(crate) fn is_settled(identity: &FileIdentity) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |now| now.as_nanos() as i128);
    (now - identity.modified_nanos).abs() > SETTLING_NANOS
}

struct Entry<V> {
    value: V,
    bytes: usize,
    /// The address of something that other entries hold too, and that is counted once.
    shared: Option<usize>,
    was_used: bool,
}

struct Cache<K, V> {
    capacity: usize,
    used: usize,
    entries: HashMap<K, Entry<V>>,
    /// The reference count and size of each shared allocation.
    shared: HashMap<usize, (usize, usize)>,
    probation: VecDeque<K>,
    protected: VecDeque<K>,
    probation_bytes: usize,
}

impl<K: Copy + Eq + Hash, V: Clone> Cache<K, V> {
    fn new(capacity: usize) -> Self {
        let (probation, protected) = Default::default();
        Self {
            capacity,
            used: 0,
            entries: HashMap::new(),
            shared: HashMap::new(),
            probation,
            protected,
            probation_bytes: 0,
        }
    }

    fn get(&mut self, key: &K) -> Option<V> {
        let entry = self.entries.get_mut(key)?;
        entry.was_used = true;
        Some(entry.value.clone())
    }

    fn insert(&mut self, key: K, value: V, bytes: usize, shared: Option<(usize, usize)>) {
        let bytes = bytes + ENTRY_BYTES;
        if bytes + shared.map_or(0, |shared| shared.1) > self.capacity / 8 || self.entries.contains_key(&key) {
            return;
        }
        if let Some((address, bytes)) = shared {
            let (holders, _) = self.shared.entry(address).or_insert((0, bytes));
            self.used += if *holders == 0 { bytes } else { 0 };
            *holders += 1;
        }
        self.entries.insert(key, Entry { value, bytes, shared: shared.map(|shared| shared.0), was_used: false });
        self.probation.push_back(key);
        self.probation_bytes += bytes;
        self.used += bytes;
        self.shrink_to(self.capacity);
    }

    fn shrink_to(&mut self, bytes: usize) {
        while self.used > bytes {
            let on_probation = self.probation_bytes > self.used / 5 || self.protected.is_empty();
            let Some(key) = if on_probation { &mut self.probation } else { &mut self.protected }.pop_front() else {
                return;
            };
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            self.probation_bytes -= if on_probation { entry.bytes } else { 0 };
            if std::mem::take(&mut entry.was_used) {
                self.protected.push_back(key);
            } else {
                self.remove(&key);
            }
        }
    }

    fn remove(&mut self, key: &K) {
        let Some(entry) = self.entries.remove(key) else { return };
        self.used -= entry.bytes;
        let Some(address) = entry.shared else { return };
        match self.shared.remove(&address) {
            Some((1, bytes)) => self.used -= bytes,
            Some((holders, bytes)) => drop(self.shared.insert(address, (holders - 1, bytes))),
            None => {}
        }
    }
}

/// A file's footer, or with `part` that of a stripe or a column chunk. `load` returns it with its size in memory.
pub(crate) fn get_or_load_footer<T: Send + Sync + 'static>(
    identity: FileIdentity,
    part: Option<usize>,
    load: impl FnOnce() -> Result<(T, usize)>,
) -> Result<Arc<T>> {
    type Footers = Cache<(FileIdentity, Option<usize>), Arc<dyn Any + Send + Sync>>;
    static FOOTERS: LazyLock<Mutex<Footers>> = LazyLock::new(|| Mutex::new(Cache::new(FOOTER_BYTES)));
    if let Some(footer) = FOOTERS.lock().get(&(identity, part)).and_then(|footer| footer.downcast().ok()) {
        return Ok(footer);
    }
    let may_keep = is_settled(&identity);
    let (footer, bytes) = load()?;
    let footer = Arc::new(footer);
    if may_keep {
        FOOTERS.lock().insert((identity, part), footer.clone(), bytes, None);
    }
    Ok(footer)
}

/// Decoded columns, before any filter, as Hive's LLAP keeps them. It never holds a query's result.
pub struct ColumnCache(Mutex<Cache<ChunkKey, Cached>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ChunkKey {
    pub file: FileIdentity,
    /// A hash of everything else that determines how the file is decoded.
    pub reading: u64,
    pub chunk: u64,
    /// `None` for the chunk's row count.
    pub column: Option<usize>,
}

#[derive(Clone)]
pub(crate) enum Cached {
    /// The row count, which is `None` past the file's end, and the malformed lines.
    Rows(Option<usize>, Malformed),
    Column(ArrayRef, Malformed),
}

impl ColumnCache {
    pub fn new(capacity: usize) -> Self {
        Self(Mutex::new(Cache::new(capacity)))
    }

    pub fn used_bytes(&self) -> usize {
        self.0.lock().used
    }

    /// Releases memory that queries need. The cache may grow again afterwards.
    pub fn shrink_to(&self, bytes: usize) {
        self.0.lock().shrink_to(bytes);
    }

    pub fn set_capacity(&self, bytes: usize) {
        let mut cache = self.0.lock();
        cache.capacity = bytes;
        cache.shrink_to(bytes);
    }

    pub(crate) fn get(&self, key: &ChunkKey) -> Option<Cached> {
        self.0.lock().get(key)
    }

    pub(crate) fn insert(&self, key: ChunkKey, value: Cached) {
        let (bytes, shared) = match &value {
            Cached::Rows(..) => (0, None),
            Cached::Column(array, _) => match array.as_any_dictionary_opt() {
                Some(dictionary) => {
                    let entries = dictionary.values();
                    let address = Arc::as_ptr(entries).cast::<u8>() as usize;
                    (dictionary.keys().get_buffer_memory_size(), Some((address, entries.get_buffer_memory_size())))
                }
                None => (array.get_buffer_memory_size(), None),
            },
        };
        self.0.lock().insert(key, value, bytes, shared);
    }
}

/// Lets the splits of one scan use a dictionary that another of them has decoded and still holds.
#[derive(Default)]
pub struct LiveDictionaries(Mutex<HashMap<DictionaryKey, Weak<dyn Array>>>);

/// A file, a row group of it, and a table's column.
pub(crate) type DictionaryKey = (FileIdentity, usize, usize);

impl LiveDictionaries {
    pub(crate) fn get(&self, key: &DictionaryKey) -> Option<ArrayRef> {
        self.0.lock().get(key)?.upgrade()
    }

    pub(crate) fn insert(&self, key: DictionaryKey, entries: &ArrayRef) {
        let mut dictionaries = self.0.lock();
        if dictionaries.len() == dictionaries.capacity() {
            dictionaries.retain(|_, entries| entries.strong_count() > 0);
        }
        dictionaries.insert(key, Arc::downgrade(entries));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_scan_leaves_the_working_set() {
        let mut cache = Cache::new(100 * 1000);
        (0..50).for_each(|key| cache.insert(key, (), 1000 - ENTRY_BYTES, None));
        (0..50).for_each(|key| assert!(cache.get(&key).is_some()));
        (50..5000).for_each(|key| cache.insert(key, (), 1000 - ENTRY_BYTES, None));
        assert!((0..50).all(|key| cache.get(&key).is_some()));
        assert_eq!(cache.used, 100 * 1000);
    }

    #[test]
    fn a_shared_dictionary_is_counted_once() {
        let mut cache = Cache::new(1 << 20);
        (0..10).for_each(|key| cache.insert(key, (), 0, Some((7, 5000))));
        assert_eq!(cache.used, 5000 + 10 * ENTRY_BYTES);
        cache.shrink_to(0);
        assert_eq!((cache.used, cache.shared.len()), (0, 0));
    }
}
