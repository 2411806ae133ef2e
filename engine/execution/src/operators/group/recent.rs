//! A cache of the group IDs of recent string views.
//!
//! The strings of a dictionary-encoded column are views into one buffer, so a view that repeats is a string that
//! repeats, and its bytes need be neither hashed nor compared.

use arrow::array::{Array, StringViewArray};
use arrow::buffer::Buffer;

use super::strings::INLINE_BYTES;
use super::words::EMPTY;
use crate::operators::integers::hash_to_slot;

const ENTRIES: usize = 1 << 14;
/// The cache is not allocated for a smaller batch.
const MIN_ROWS: usize = 1024;
/// After two consecutive batches with few hits, the cache is disabled for this many.
const DISABLED_BATCHES: u32 = 14;

#[derive(Default)]
pub struct RecentViews {
    entries: Vec<([u64; 2], u32)>,
    /// The buffers of the cached views. Retaining them prevents the reuse of their addresses.
    buffers: Vec<Buffer>,
    /// Incremented when `buffers` changes. It replaces the prefix in the key of a view that is not inline.
    generation: u32,
    low_hit_batches: u32,
    is_enabled: bool,
}

impl RecentViews {
    /// Returns the cached ID of each row's string, or [`EMPTY`].
    pub fn look_up(&mut self, strings: &StringViewArray) -> Vec<usize> {
        self.is_enabled = self.low_hit_batches < 2 && (strings.len() >= MIN_ROWS || !self.entries.is_empty());
        if !self.is_enabled {
            return vec![EMPTY as usize; strings.len()];
        }
        self.entries.resize(ENTRIES, ([0; 2], EMPTY));
        let buffers = strings.data_buffers();
        if buffers.len() != self.buffers.len() || !buffers.iter().zip(&self.buffers).all(|(new, old)| new.ptr_eq(old)) {
            self.buffers = buffers.to_vec();
            self.generation += 1;
        }
        let find = |view: &u128| {
            let (key, position) = self.compute_key(*view);
            let (existing, id) = self.entries[position];
            (if existing == key { id } else { EMPTY }) as usize
        };
        strings.views().iter().map(find).collect()
    }

    /// Records how many of a batch's rows were not found.
    pub fn record_miss_rate(&mut self, rows: usize, misses: usize) {
        let has_few_hits = misses * 4 > rows * 3;
        self.low_hit_batches = if has_few_hits { (self.low_hit_batches + 1) % (2 + DISABLED_BATCHES) } else { 0 };
    }

    #[inline]
    pub fn insert_view(&mut self, view: u128, id: usize) {
        if self.is_enabled {
            let (key, position) = self.compute_key(view);
            self.entries[position] = (key, id as u32);
        }
    }

    #[inline]
    fn compute_key(&self, view: u128) -> ([u64; 2], usize) {
        let (length, tail) = (view as u32, (view >> 64) as u64);
        let head =
            if length > INLINE_BYTES { u64::from(self.generation) << 32 | u64::from(length) } else { view as u64 };
        ([head, tail], hash_to_slot((head ^ head >> 29).wrapping_add(tail.rotate_left(32)), ENTRIES))
    }
}
