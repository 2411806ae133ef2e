//! The distinct strings of a column in a stripe or row group.
//!
//! A large dictionary does not fit the CPU's caches, and most of a conversion's time would go to waiting for
//! memory. So a short value lives in its slot, and values are looked up some dozens at a time, in steps whose loads
//! do not depend on each other.

use std::hash::BuildHasher;
use std::hint::black_box;

use arrow::array::{ByteView, StringViewArray};
use foldhash::fast::RandomState;

const INLINE_BYTES: u32 = 12;
const STEP: usize = 64;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// A short value as Arrow's view holds it; or a long one's length, hash and offset in `bytes`.
    words: [u32; 4],
    /// The key plus one, or 0 if the slot is free.
    number: u32,
}

pub struct Dictionary {
    hasher: RandomState,
    slots: Vec<Slot>,
    bytes: Vec<u8>,
    /// Where each entry starts in `bytes`, and then the end.
    starts: Vec<usize>,
    /// The key of each value so far. Keys are assigned in order of first appearance.
    pub keys: Vec<u32>,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            slots: vec![Slot::default(); 16],
            bytes: Vec::new(),
            starts: vec![0],
            keys: Vec::new(),
        }
    }
}

impl Dictionary {
    pub fn entries(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.entries() * 32 + self.keys.len() * 4
    }

    #[inline]
    pub fn entry(&self, key: u32) -> &[u8] {
        &self.bytes[self.starts[key as usize]..self.starts[key as usize + 1]]
    }

    /// Adds values, none of which is NULL.
    pub fn extend(&mut self, values: &StringViewArray) {
        let long_value = |view: u128| {
            let ByteView { length, buffer_index, offset, .. } = view.into();
            &values.data_buffers()[buffer_index as usize][offset as usize..][..length as usize]
        };
        let mut lookups = [([0; 4], 0); STEP];
        for views in values.views().chunks(STEP) {
            self.grow_table(views.len());
            for (view, lookups) in views.iter().zip(&mut lookups) {
                let words = match *view as u32 {
                    ..=INLINE_BYTES => [0, 32, 64, 96].map(|shift| (view >> shift) as u32),
                    length => [length, self.hasher.hash_one(long_value(*view)) as u32, 0, 0],
                };
                *lookups = (words, self.get_initial_slot(&words));
            }
            if self.slots.len() > 4096 {
                self.prefetch_slot(&lookups[..views.len()]);
            }
            for (view, (words, home)) in views.iter().zip(lookups) {
                let key = if words[0] <= INLINE_BYTES {
                    self.get_or_insert_key(words, home, &view.to_le_bytes()[4..][..words[0] as usize], |_, slot| {
                        slot.words == words
                    })
                } else {
                    let value = long_value(*view);
                    self.get_or_insert_key(words, home, value, |bytes, slot| {
                        slot.words[..2] == words[..2] && bytes[slot.offset()..][..value.len()] == *value
                    })
                };
                self.keys.push(key);
            }
        }
    }

    /// Loads the slots, and then the bytes, that looking up these values will need.
    fn prefetch_slot(&self, lookups: &[([u32; 4], usize)]) {
        black_box(lookups.iter().fold(0, |sum, (_, home)| sum ^ self.slots[*home].words[0]));
        let first_byte = |slot: &Slot| self.bytes.get(if slot.words[0] > INLINE_BYTES { slot.offset() } else { 0 });
        black_box(lookups.iter().fold(0, |sum, (_, home)| sum ^ first_byte(&self.slots[*home]).copied().unwrap_or(0)));
    }

    #[inline]
    fn get_initial_slot(&self, words: &[u32; 4]) -> usize {
        let hash = match words[0] {
            ..=INLINE_BYTES => {
                self.hasher.hash_one(words.iter().rfold(0, |view, word| view << 32 | u128::from(*word))) as usize
            }
            _ => words[1] as usize,
        };
        hash & (self.slots.len() - 1)
    }

    #[inline]
    fn get_or_insert_key(
        &mut self,
        mut words: [u32; 4],
        mut index: usize,
        value: &[u8],
        holds: impl Fn(&[u8], &Slot) -> bool,
    ) -> u32 {
        while self.slots[index].number != 0 {
            if holds(&self.bytes, &self.slots[index]) {
                return self.slots[index].number - 1;
            }
            index = (index + 1) & (self.slots.len() - 1);
        }
        if words[0] > INLINE_BYTES {
            (words[2], words[3]) = (self.bytes.len() as u32, (self.bytes.len() as u64 >> 32) as u32);
        }
        self.bytes.extend_from_slice(value);
        self.starts.push(self.bytes.len());
        self.slots[index] = Slot { words, number: self.entries() as u32 };
        self.entries() as u32 - 1
    }

    /// Keeps at least half of the slots free, so that most values are in their first.
    fn grow_table(&mut self, more: usize) {
        let needed = (self.entries() + more) * 2;
        if needed <= self.slots.len() {
            return;
        }
        let size = if needed < 1 << 14 { needed * 2 } else { needed }.next_power_of_two();
        for slot in
            std::mem::replace(&mut self.slots, vec![Slot::default(); size]).into_iter().filter(|slot| slot.number != 0)
        {
            let mut index = self.get_initial_slot(&slot.words);
            while self.slots[index].number != 0 {
                index = (index + 1) & (size - 1);
            }
            self.slots[index] = slot;
        }
    }

    /// The keys in the order of their values.
    pub fn sort_keys(&self) -> Vec<u32> {
        let mut order: Vec<_> = (0..self.entries() as u32).map(|key| (0, key)).collect();
        self.sort(&mut order, 0);
        order.into_iter().map(|(_, key)| key).collect()
    }

    /// Sorts entries that agree in their first `depth` bytes, by the next eight as a number, and then their ties.
    fn sort(&self, order: &mut [(u64, u32)], depth: usize) {
        const DEEPEST: usize = 64;
        if depth >= DEEPEST || order.len() < 8 {
            return order.sort_unstable_by(|left, right| self.entry(left.1).cmp(self.entry(right.1)));
        }
        order.iter_mut().for_each(|(word, key)| *word = prefix(self.entry(*key).get(depth..).unwrap_or_default()));
        order.sort_unstable_by_key(|(word, _)| *word);
        for tied in order.chunk_by_mut(|left, right| left.0 == right.0).filter(|tied| tied.len() > 1) {
            self.sort(tied, depth + 8);
        }
    }
}

impl Slot {
    #[inline]
    fn offset(&self) -> usize {
        (u64::from(self.words[3]) << 32 | u64::from(self.words[2])) as usize
    }
}

/// The first eight bytes, as a number that orders as they do.
#[inline]
pub fn prefix(value: &[u8]) -> u64 {
    match value.first_chunk() {
        Some(word) => u64::from_be_bytes(*word),
        None => value.iter().enumerate().fold(0, |word, (index, byte)| word | u64::from(*byte) << (56 - 8 * index)),
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn keys_stand_for_their_values_and_sort_as_they_do() {
        let mut random = StdRng::seed_from_u64(1);
        let value = |_| {
            "a".repeat(random.random_range(0..80))
                + &"\0".repeat(random.random_range(0..3))
                + &random.random_range(0..40).to_string()
        };
        let mut values: Vec<String> = (0..20_000).map(value).collect();
        let mut dictionary = Dictionary::default();
        dictionary.extend(&StringViewArray::from_iter_values(&values));
        assert!(dictionary.keys.iter().map(|key| dictionary.entry(*key)).eq(values.iter().map(String::as_bytes)));
        values.sort();
        values.dedup();
        assert!(
            dictionary.sort_keys().iter().map(|key| dictionary.entry(*key)).eq(values.iter().map(String::as_bytes))
        );
    }
}
