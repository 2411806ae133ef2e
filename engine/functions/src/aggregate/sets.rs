//! Detects the values that are new to a group: each distinct value gets an ID, and each pair of a group and an ID is
//! stored.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

/// Numbers distinct values from zero, in the order in which they first come.
#[derive(Default)]
pub struct ValueInterner {
    seen_values: HashTable<InternedValue>,
    /// The bytes of the values that are too long for their key.
    long_values: Vec<u8>,
    hasher: RandomState,
}

struct InternedValue {
    /// A short value itself, or else a long one's hash and its offset in `long_values`.
    key: [u64; 2],
    /// Zero for a short value.
    long_length: u32,
    id: u32,
}

impl ValueInterner {
    /// The numbers of the values at `rows`, in which it leaves only the rows whose values are new.
    pub fn assign_ids(&mut self, values: &ArrayRef, rows: &mut Vec<u32>) -> Result<Vec<u32>, ArrowError> {
        let (mut numbers, mut next) = (Vec::with_capacity(rows.len()), self.seen_values.len() as u32);
        let mut is_new = |number: u32| {
            numbers.push(number);
            (number == next).then(|| next += 1).is_some()
        };
        if let Some(strings) = values.as_string_view_opt() {
            // The view of a string of up to 12 bytes holds all of it.
            rows.retain(|row| match strings.views()[*row as usize] {
                view if view as u32 <= 12 => is_new(self.find(view, &[])),
                _ => is_new(self.find(0, strings.value(*row as usize).as_bytes())),
            });
        } else if let Some(width) = values.data_type().primitive_width() {
            let data = values.to_data();
            rows.retain(|row| {
                let mut padded = [0; 16];
                padded[..width].copy_from_slice(&data.buffers()[0][(data.offset() + *row as usize) * width..][..width]);
                is_new(self.find(u128::from_le_bytes(padded), &[]))
            });
        } else {
            let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
            let encoded = converter.convert_columns(std::slice::from_ref(values))?;
            rows.retain(|row| is_new(self.find(0, encoded.row(*row as usize).data())));
        }
        Ok(numbers)
    }

    /// The number of the value `long`, or of `short` if that is empty.
    #[inline(always)]
    fn find(&mut self, short: u128, long: &[u8]) -> u32 {
        let key = match long {
            [] => [short as u64, (short >> 64) as u64],
            _ => [self.hasher.hash_one(long), self.long_values.len() as u64],
        };
        let new = InternedValue { key, long_length: long.len() as u32, id: self.seen_values.len() as u32 };
        let hash = |interned: &InternedValue| {
            if interned.long_length == 0 {
                self.hasher.hash_one((interned.key[0], interned.key[1]))
            } else {
                interned.key[0]
            }
        };
        let same = |interned: &InternedValue| {
            (interned.long_length, interned.key[0]) == (new.long_length, key[0])
                && if long.is_empty() {
                    interned.key[1] == key[1]
                } else {
                    self.long_values[interned.key[1] as usize..].starts_with(long)
                }
        };
        match self.seen_values.entry(hash(&new), same, hash) {
            Entry::Occupied(interned) => interned.get().id,
            Entry::Vacant(index) => {
                self.long_values.extend_from_slice(long);
                index.insert(new).get().id
            }
        }
    }

    pub fn size(&self) -> usize {
        self.seen_values.allocation_size() + self.long_values.capacity()
    }
}

/// Pairs of a group and a value's number. Values that are numbered early are usually the common ones, and often all
/// there are, so a group has a bit for each of those. That avoids a table too large for the CPU's caches.
#[derive(Default)]
pub struct PairSet {
    early: Vec<u128>,
    others: foldhash::HashSet<(u32, u32)>,
}

impl PairSet {
    /// Adds the pairs, and appends to `new` those that were not there.
    pub fn add_new(&mut self, pairs: &[(u32, u32)], new: &mut Vec<(u32, u32)>) {
        let groups = pairs.iter().map(|(group, _)| *group as usize + 1).max().unwrap_or(0);
        self.early.resize(groups.max(self.early.len()), 0);
        // Every pair is written, and the cursor advances only for a new one, since a branch would often be
        // mispredicted.
        let mut end = new.len();
        new.resize(end + pairs.len(), (0, 0));
        for &(group, number) in pairs {
            new[end] = (group, number);
            end += usize::from(match 1u128.checked_shl(number) {
                Some(bit) => {
                    let bits = &mut self.early[group as usize];
                    std::mem::replace(bits, *bits | bit) & bit == 0
                }
                None => self.others.insert((group, number)),
            });
        }
        new.truncate(end);
    }

    pub fn size(&self) -> usize {
        self.early.capacity() * size_of::<u128>() + self.others.capacity() * (size_of::<(u32, u32)>() + 1)
    }
}
