//! Group IDs for strings. A string of up to 12 bytes is inline in its view, and is compared without dereferencing.

use std::hash::BuildHasher;

use arrow::array::{Array, StringViewArray};
use foldhash::fast::RandomState;

use super::recent::RecentViews;
use super::words::EMPTY;
use crate::operators::integers::{LOOKAHEAD, hash_to_slot, prefetch};

pub const INLINE_BYTES: u32 = 12;

#[derive(Default)]
pub struct StringIds {
    /// The length is a power of two, and the load factor is at most 0.5.
    slots: Vec<Slot>,
    /// The concatenated bytes of the strings that are not inline.
    text: Vec<u8>,
    null_id: Option<usize>,
    count: usize,
    hasher: RandomState,
    recent: RecentViews,
}

#[derive(Clone, Copy)]
struct Slot {
    /// The view's first half: the length and the first four bytes.
    head: u64,
    /// The view's second half, or the offset in `text` of a string that is not inline.
    tail: u64,
    hash: u32,
    id: u32,
}

impl StringIds {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn get_memory_size(&self) -> usize {
        size_of_val(self.slots.as_slice()) + self.text.capacity()
    }

    pub fn assign_ids(&mut self, strings: &StringViewArray) -> Vec<usize> {
        let (views, nulls) = (strings.views(), strings.nulls().filter(|nulls| nulls.null_count() > 0));
        let is_null = |row: usize| nulls.is_some_and(|nulls| nulls.is_null(row));
        let mut ids = self.recent.look_up(strings);
        // NULL rows take the slow path only until NULL has an ID.
        for row in nulls.map(|nulls| !nulls.inner()).iter().flat_map(|is_null| is_null.set_indices()) {
            ids[row] = self.null_id.unwrap_or(EMPTY as usize);
        }
        let unknown: Vec<usize> = (0..ids.len()).filter(|row| ids[*row] == EMPTY as usize).collect();
        let present = ids.len() - strings.null_count();
        self.recent.record_miss_rate(present, unknown.iter().filter(|row| !is_null(**row)).count());
        self.reserve(unknown.len());

        let long =
            |row: usize| (views[row] as u32 > INLINE_BYTES && !is_null(row)).then(|| strings.value(row).as_bytes());
        let hash = |(index, row): (usize, &usize)| {
            unknown.get(index + LOOKAHEAD).and_then(|ahead| long(*ahead)?.first()).inspect(|byte| prefetch(*byte));
            long(*row).map_or_else(|| self.hasher.hash_one(views[*row]), |bytes| self.hasher.hash_one(bytes)) as u32
        };
        let hashes: Vec<u32> = unknown.iter().enumerate().map(hash).collect();
        for (index, row) in unknown.into_iter().enumerate() {
            hashes.get(index + LOOKAHEAD).inspect(|hash| prefetch(&self.slots[self.get_initial_slot(**hash)]));
            if is_null(row) {
                let count = &mut self.count;
                ids[row] = *self.null_id.get_or_insert_with(|| std::mem::replace(count, *count + 1));
            } else {
                ids[row] = self.find_or_insert(views[row], long(row), hashes[index]);
                self.recent.insert_view(views[row], ids[row]);
            }
        }
        ids
    }

    #[inline]
    fn find_or_insert(&mut self, view: u128, long: Option<&[u8]>, hash: u32) -> usize {
        let (head, tail, mut position) = (view as u64, (view >> 64) as u64, self.get_initial_slot(hash));
        loop {
            let slot = &mut self.slots[position];
            if slot.id == EMPTY {
                *slot = Slot {
                    head,
                    tail: if long.is_some() { self.text.len() as u64 } else { tail },
                    hash,
                    id: self.count as u32,
                };
                self.text.extend_from_slice(long.unwrap_or_default());
                self.count += 1;
                return self.count - 1;
            }
            let is_same = match long {
                None => (slot.head, slot.tail) == (head, tail),
                Some(bytes) => {
                    (slot.head, slot.hash) == (head, hash) && self.text[slot.tail as usize..][..bytes.len()] == *bytes
                }
            };
            if is_same {
                return slot.id as usize;
            }
            position = (position + 1) & (self.slots.len() - 1);
        }
    }

    #[inline]
    fn get_initial_slot(&self, hash: u32) -> usize {
        hash_to_slot(hash.into(), self.slots.len())
    }

    fn reserve(&mut self, more: usize) {
        let capacity = ((self.count + more) * 2).next_power_of_two().max(16);
        if capacity > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![Slot { head: 0, tail: 0, hash: 0, id: EMPTY }; capacity]);
            for slot in old.into_iter().filter(|slot| slot.id != EMPTY) {
                let mut position = self.get_initial_slot(slot.hash);
                while self.slots[position].id != EMPTY {
                    position = (position + 1) & (capacity - 1);
                }
                self.slots[position] = slot;
            }
        }
    }
}
