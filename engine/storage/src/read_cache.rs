//! Coalesces the small reads of a file format into few large requests, with read-ahead.
//!
//! A read that misses fetches a range of the file around it. If that continues an earlier range it is twice as long,
//! and the next range is fetched in the background. So a column that is read in order is streamed, adjacent columns
//! share requests, and those that are skipped cost little.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use skep_types::{Error, Result};
use tokio::sync::Semaphore;

use crate::network::{PARALLEL_REQUESTS, block_on_shared, spawn_background};

/// About how many bytes a store transfers in the time of one request's latency.
const FIRST_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 8 << 20;
/// Holds the footer of all but the widest files.
const TAIL_BYTES: u64 = 128 << 10;
/// The memory that a cached range uses besides its bytes.
const OVERHEAD_BYTES: u64 = 256;

/// The most recently fetched ranges, shared by all readers.
pub struct ReadCache {
    capacity: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By file and start. Those of one file never overlap.
    ranges: BTreeMap<(u128, u64), Arc<CachedRange>>,
    oldest_first: VecDeque<(u128, u64)>,
    bytes: u64,
}

struct CachedRange {
    range: Range<u64>,
    /// Whether it continues another range.
    is_streamed: bool,
    bytes: OnceLock<Result<Bytes>>,
}

type Fetch = dyn Fn(Range<u64>) -> Result<Bytes> + Send + Sync;

#[derive(Clone)]
pub struct CachedFile {
    cache: Arc<ReadCache>,
    id: u128,
    size: u64,
    fetch: Arc<Fetch>,
}

impl ReadCache {
    pub fn new(capacity: u64) -> Arc<Self> {
        Arc::new(Self { capacity, state: Mutex::default() })
    }

    /// `id` must uniquely identify the file's contents. `fetch` returns exactly the bytes of a range.
    pub fn open(
        self: &Arc<Self>,
        id: u128,
        size: u64,
        fetch: impl Fn(Range<u64>) -> Result<Bytes> + Send + Sync + 'static,
    ) -> CachedFile {
        CachedFile { cache: self.clone(), id, size, fetch: Arc::new(fetch) }
    }
}

impl CachedFile {
    /// The bytes are copied, since a slice would keep the whole cached range in memory.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(Error::execution(format!("the file ends before byte {}", range.end)));
        }
        let (mut bytes, mut position) = (Vec::with_capacity((range.end - range.start) as usize), range.start);
        while position < range.end {
            let (cached_range, _) = self.get_or_insert_range(position..range.end);
            if cached_range.is_streamed || cached_range.range.end < range.end {
                self.fetch_ahead(cached_range.range.end..range.end);
            }
            let (start, end) = (cached_range.range.start, cached_range.range.end.min(range.end));
            bytes.extend_from_slice(
                &self.load_range(&cached_range)?[(position - start) as usize..(end - start) as usize],
            );
            position = end;
        }
        Ok(bytes.into())
    }

    /// Starts fetching what a read at this offset would.
    pub fn prefetch(&self, offset: u64) {
        self.fetch_ahead(offset..offset);
    }

    fn fetch_ahead(&self, requested: Range<u64>) {
        static TURNS: Semaphore = Semaphore::const_new(2 * PARALLEL_REQUESTS);
        if requested.start < self.size
            && let Ok(turn) = TURNS.try_acquire()
            && let (cached_range, true) = self.get_or_insert_range(requested)
        {
            let file = self.clone();
            spawn_background(move || drop((file.fetch_range(&cached_range), turn)));
        }
    }

    /// Returns the cached range that holds the start of `requested`, and whether it is new.
    fn get_or_insert_range(&self, requested: Range<u64>) -> (Arc<CachedRange>, bool) {
        let (position, state) = (requested.start, &mut *self.cache.state.lock());
        let before =
            state.ranges.range((self.id, 0)..=(self.id, position)).next_back().map(|(_, cached_range)| cached_range);
        if let Some(cached_range) = before.filter(|cached_range| position < cached_range.range.end) {
            return (cached_range.clone(), false);
        }
        let before = before.map_or(0..0, |cached_range| cached_range.range.clone());
        let after = state.ranges.range((self.id, position)..(self.id, self.size)).next();
        let gap = before.end..after.map_or(self.size, |((_, start), _)| *start);
        let is_streamed = !before.is_empty() && position - before.end < TAIL_BYTES;
        let (start, length) = if is_streamed {
            (gap.start, 2 * (before.end - before.start))
        } else if self.size <= FIRST_BYTES {
            (gap.start, self.size)
        } else {
            (position.min(self.size - TAIL_BYTES).max(gap.start), FIRST_BYTES)
        };
        let length = length.max(requested.end.saturating_sub(start)).clamp(FIRST_BYTES, MAX_BYTES);
        let cached_range =
            Arc::new(CachedRange { range: start..gap.end.min(start + length), is_streamed, bytes: OnceLock::new() });
        state.bytes += cached_range.cost();
        while state.bytes > self.cache.capacity
            && let Some(oldest) = state.oldest_first.pop_front()
        {
            state.remove(oldest);
        }
        state.ranges.insert((self.id, start), cached_range.clone());
        state.oldest_first.push_back((self.id, start));
        (cached_range, true)
    }

    fn load_range(&self, cached_range: &Arc<CachedRange>) -> Result<Bytes> {
        cached_range.bytes.get().cloned().unwrap_or_else(|| {
            let (file, cached_range) = (self.clone(), cached_range.clone());
            block_on_shared(move || file.fetch_range(&cached_range))
        })
    }

    /// Fetches the range, or waits for the thread that is fetching it.
    fn fetch_range(&self, cached_range: &CachedRange) -> Result<Bytes> {
        let fetch = || {
            let bytes = (self.fetch)(cached_range.range.clone()).and_then(|bytes| match bytes.len() as u64 {
                length if length == cached_range.range.end - cached_range.range.start => Ok(bytes),
                _ => Err(Error::execution(format!("the file ends before byte {}", cached_range.range.end))),
            });
            bytes.inspect_err(|_| self.cache.state.lock().remove((self.id, cached_range.range.start)))
        };
        cached_range.bytes.get_or_init(fetch).clone()
    }
}

impl CachedRange {
    fn cost(&self) -> u64 {
        self.range.end - self.range.start + OVERHEAD_BYTES
    }
}

impl State {
    fn remove(&mut self, key: (u128, u64)) {
        self.bytes -= self.ranges.remove(&key).map_or(0, |cached_range| cached_range.cost());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn contents(size: u64) -> Bytes {
        let pattern: Vec<u8> = (0..=250).collect();
        Bytes::from(pattern.repeat(size as usize / pattern.len() + 1)).slice(..size as usize)
    }

    fn open(capacity: u64, contents: &Bytes) -> (CachedFile, Arc<Mutex<Vec<Range<u64>>>>) {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (size, contents, log) = (contents.len() as u64, contents.clone(), requests.clone());
        let fetch = move |range: Range<u64>| {
            log.lock().push(range.clone());
            Ok(contents.slice(range.start as usize..range.end as usize))
        };
        (ReadCache::new(capacity).open(1, size, fetch), requests)
    }

    #[test]
    fn any_range_gives_its_own_bytes_however_small_the_cache() {
        let mut random = StdRng::seed_from_u64(1);
        for (capacity, size) in [(0, 3 << 20), (4 << 20, 20 << 20), (64 << 20, 20 << 20), (1 << 20, 1000)] {
            let contents = contents(size);
            let (file, _) = open(capacity, &contents);
            for _ in 0..300 {
                let (start, longest) = (random.random_range(0..=size), 1u64 << random.random_range(0..24));
                let end = size.min(start + random.random_range(0..longest));
                assert!(file.read(start..end).unwrap() == contents[start as usize..end as usize]);
                assert!(file.cache.state.lock().bytes <= capacity.max(MAX_BYTES + OVERHEAD_BYTES));
            }
            assert!(file.read(0..size + 1).is_err());
        }
    }

    #[test]
    fn small_reads_in_order_become_few_requests() {
        let (file, requests) = open(64 << 20, &contents(31 << 20));
        (0..31 << 20).step_by(64 << 10).for_each(|position| drop(file.read(position..position + (64 << 10)).unwrap()));
        let mut megabytes: Vec<_> = requests.lock().iter().map(|range| (range.end - range.start) >> 20).collect();
        megabytes.sort_unstable();
        assert_eq!(megabytes, [1, 2, 4, 8, 8, 8]);
    }

    #[test]
    fn a_footer_and_its_length_are_one_request() {
        let (file, requests) = open(64 << 20, &contents(5 << 20));
        file.read((5 << 20) - 8..5 << 20).unwrap();
        file.read((5 << 20) - 20_000..(5 << 20) - 8).unwrap();
        assert_eq!(requests.lock().len(), 1);
    }

    #[test]
    fn a_failure_is_not_remembered() {
        let has_failed = AtomicBool::new(false);
        let fetch = move |_| Ok(Bytes::from_static(if has_failed.swap(true, Relaxed) { b"whole" } else { b"cut" }));
        let file = ReadCache::new(1 << 20).open(1, 5, fetch);
        assert!(file.read(0..5).is_err());
        assert_eq!(file.read(0..5).unwrap(), "whole");
    }
}
