//! An open-addressing hash table from keys of a few words to group IDs.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::operators::integers::{LOOKAHEAD, hash_to_slot, prefetch};

/// The ID of an empty slot.
pub const EMPTY: u32 = u32::MAX;

#[derive(Default)]
pub struct WordIds<const WORDS: usize> {
    /// The length is a power of two, and the load factor is at most 0.5.
    slots: Vec<([u64; WORDS], u32)>,
    len: usize,
    hasher: RandomState,
}

impl<const WORDS: usize> WordIds<WORDS> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn slot_bytes(&self) -> usize {
        size_of_val(self.slots.as_slice())
    }

    /// Returns the ID of each key, unless `get_existing_id` returns one for its row. A new key gets `next`.
    pub fn assign_all(
        &mut self,
        keys: &[[u64; WORDS]],
        next: &mut usize,
        mut get_existing_id: impl FnMut(usize, &mut usize) -> Option<usize>,
    ) -> Vec<usize> {
        self.reserve(keys.len());
        let initial_slots: Vec<usize> = keys.iter().map(|key| self.get_initial_slot(key)).collect();
        let assign = |(row, key): (usize, &[u64; WORDS])| {
            initial_slots.get(row + LOOKAHEAD).inspect(|slot| prefetch(&self.slots[**slot]));
            get_existing_id(row, next).unwrap_or_else(|| self.find_or_insert(key, initial_slots[row], next))
        };
        keys.iter().enumerate().map(assign).collect()
    }

    /// Inserts a new `key` with an existing `id`.
    pub fn insert(&mut self, key: [u64; WORDS], mut id: usize) {
        self.reserve(1);
        self.find_or_insert(&key, self.get_initial_slot(&key), &mut id);
    }

    #[inline]
    fn find_or_insert(&mut self, key: &[u64; WORDS], mut position: usize, next: &mut usize) -> usize {
        loop {
            let (existing, id) = &mut self.slots[position];
            if *id == EMPTY {
                (*existing, *id) = (*key, *next as u32);
                self.len += 1;
                *next += 1;
            }
            // `==` on arrays would be a call to `memcmp`.
            if existing.iter().zip(key).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0 {
                return *id as usize;
            }
            position = (position + 1) & (self.slots.len() - 1);
        }
    }

    #[inline]
    fn get_initial_slot(&self, key: &[u64; WORDS]) -> usize {
        let hash = key.iter().fold(0, |hash: u64, word| self.hasher.hash_one((hash, *word)));
        hash_to_slot(hash, self.slots.len())
    }

    fn reserve(&mut self, more: usize) {
        let capacity = ((self.len + more) * 2).next_power_of_two().max(16);
        if capacity > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![([0; WORDS], EMPTY); capacity]);
            self.len = 0;
            for (key, id) in old.into_iter().filter(|(_, id)| *id != EMPTY) {
                self.find_or_insert(&key, self.get_initial_slot(&key), &mut (id as usize));
            }
        }
    }
}
