//! Assigns group IDs 0, 1, 2, … to the distinct keys of a stream, in order of first appearance.
//!
//! A single integer or string key has a specialized table. Several keys are packed into words: a number as its bits, a
//! string as its ID in a table for that column, and one flag for each NULL.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type};

use super::integers::IntegerIds;
use super::strings::StringIds;
use super::words::WordIds;
use crate::operators::integers;

pub enum GroupIds {
    Integer(IntegerIds),
    String(StringIds),
    Packed(Vec<Packing>, Box<dyn PackedIds>),
}

/// The bit offsets of one key column in the packed words. A value of up to 64 bits never crosses a word boundary.
pub struct Packing {
    value: usize,
    bits: usize,
    null_flag: usize,
    strings: Option<StringIds>,
}

pub trait PackedIds: Send {
    fn assign_ids(&mut self, packings: &mut [Packing], columns: &[ArrayRef]) -> Vec<usize>;
    fn count(&self) -> usize;
    fn get_memory_size(&self) -> usize;
}

pub fn supports_key_types(types: &[&DataType]) -> bool {
    GroupIds::new(types, 0).is_some()
}

impl GroupIds {
    pub fn new(types: &[&DataType], dense_range: u64) -> Option<Self> {
        let is_string = |ty: &DataType| *ty == DataType::Utf8View;
        match types {
            [] => return None,
            [only] if is_string(only) => return Some(Self::String(StringIds::default())),
            [only] if get_packed_width(only)? <= 64 => return Some(Self::Integer(IntegerIds::new(dense_range))),
            _ => {}
        }
        let mut used: Vec<usize> = Vec::new();
        let mut allocate_bits = |bits: usize| {
            let word = used.iter().position(|used| used + bits <= 64).unwrap_or(used.len());
            let start = word * 64 + used.get(word).copied().unwrap_or(0);
            used.resize(used.len().max(word + bits.div_ceil(64)), 0);
            used[word..word + bits.div_ceil(64)].iter_mut().for_each(|used| *used += bits.min(64));
            start
        };
        let values = types
            .iter()
            .map(|ty| get_packed_width(ty).map(|bits| (allocate_bits(bits), bits)))
            .collect::<Option<Vec<_>>>()?;
        let packing = |(ty, (value, bits)): (&&DataType, _)| match is_string(ty) {
            true => Packing { value, bits, null_flag: 0, strings: Some(StringIds::default()) },
            false => Packing { value, bits, null_flag: allocate_bits(1), strings: None },
        };
        let packings = types.iter().zip(values).map(packing).collect();
        let table: Box<dyn PackedIds> = match used.len() {
            1 => Box::new(WordIds::<1>::default()),
            2 => Box::new(WordIds::<2>::default()),
            3 => Box::new(WordIds::<3>::default()),
            4..=5 => Box::new(WordIds::<5>::default()),
            6..=9 => Box::new(WordIds::<9>::default()),
            _ => return None,
        };
        Some(Self::Packed(packings, table))
    }

    /// Returns the group ID of each row.
    pub fn assign_ids(&mut self, columns: &[ArrayRef]) -> Vec<usize> {
        match self {
            Self::Integer(table) => table.assign_ids(&integers::to_i64_values(&columns[0]), columns[0].nulls()),
            Self::String(table) => table.assign_ids(columns[0].as_string_view()),
            Self::Packed(packings, table) => table.assign_ids(packings, columns),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Integer(table) => table.count(),
            Self::String(table) => table.count(),
            Self::Packed(_, table) => table.count(),
        }
    }

    pub fn get_memory_size(&self) -> usize {
        match self {
            Self::Integer(table) => table.get_memory_size(),
            Self::String(table) => table.get_memory_size(),
            Self::Packed(packings, table) => {
                table.get_memory_size()
                    + packings
                        .iter()
                        .flat_map(|packing| &packing.strings)
                        .map(StringIds::get_memory_size)
                        .sum::<usize>()
            }
        }
    }
}

impl<const WORDS: usize> PackedIds for WordIds<WORDS> {
    fn assign_ids(&mut self, packings: &mut [Packing], columns: &[ArrayRef]) -> Vec<usize> {
        let mut keys = vec![[0u64; WORDS]; columns[0].len()];
        for (packing, column) in packings.iter_mut().zip(columns) {
            let (word, shift, mask) = (packing.value / 64, packing.value % 64, u64::MAX >> (64 - packing.bits.min(64)));
            if let Some(strings) = &mut packing.strings {
                keys.iter_mut()
                    .zip(strings.assign_ids(column.as_string_view()))
                    .for_each(|(key, id)| key[word] |= (id as u64) << shift);
                continue;
            }
            if packing.bits > 64 {
                for (key, value) in keys.iter_mut().zip(column.as_primitive::<Decimal128Type>().values()) {
                    (key[word], key[word + 1]) = (*value as u64, (*value >> 64) as u64);
                }
            } else {
                keys.iter_mut()
                    .zip(integers::to_i64_values(column).iter())
                    .for_each(|(key, value)| key[word] |= (*value as u64 & mask) << shift);
            }
            // The value slot of a NULL is undefined.
            for row in column.nulls().map(|nulls| !nulls.inner()).iter().flat_map(|is_null| is_null.set_indices()) {
                keys[row][word..word + packing.bits.div_ceil(64)].iter_mut().for_each(|bits| *bits &= !(mask << shift));
                keys[row][packing.null_flag / 64] |= 1 << (packing.null_flag % 64);
            }
        }
        let mut next = self.len();
        self.assign_all(&keys, &mut next, |_, _| None)
    }

    fn count(&self) -> usize {
        self.len()
    }

    fn get_memory_size(&self) -> usize {
        self.slot_bytes()
    }
}

/// Returns the width of a key of type `ty`, if it can be packed.
fn get_packed_width(ty: &DataType) -> Option<usize> {
    if *ty == DataType::Utf8View { Some(32) } else { integers::get_bit_width(ty) }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use arrow::array::{BooleanArray, Decimal128Array, Int8Array, Int32Array, Int64Array, StringViewArray};
    use arrow::buffer::NullBuffer;
    use datafusion_common::ScalarValue;
    use rand::prelude::*;

    use super::*;

    /// The values under NULLs are as random as the others.
    fn generate_column(kind: usize, rng: &mut StdRng, rows: usize) -> ArrayRef {
        let (spread, start) = (
            *[3, 300, 30_000].choose(rng).unwrap(),
            *[0, -500, 70_000, i64::MIN, i64::MAX - 30_000].choose(rng).unwrap(),
        );
        let start = if rng.random_bool(0.8) { start % 100_000 } else { start };
        let values: Vec<i64> = (0..rows).map(|_| start + rng.random_range(0..spread)).collect();
        let nulls = rng.random_bool(0.5).then(|| (0..rows).map(|_| rng.random_bool(0.8)).collect::<NullBuffer>());
        let values = values.into_iter();
        match kind {
            0 => Arc::new(BooleanArray::new(values.map(|value| value % 2 == 0).collect(), nulls)),
            1 => Arc::new(Int8Array::new(values.map(|value| value as i8).collect(), nulls)),
            2 => Arc::new(Int32Array::new(values.map(|value| value as i32).collect(), nulls)),
            3 => Arc::new(Int64Array::new(values.collect(), nulls)),
            4 => Arc::new(Decimal128Array::new(
                values.map(|value| i128::from(value) << ((value & 1) * 60)).collect(),
                nulls,
            )),
            _ => {
                let texts = values.map(|value| "same start ".repeat(value as usize % 3) + &value.to_string()[1..]);
                let (views, buffers, _) = StringViewArray::from_iter_values(texts).into_parts();
                Arc::new(StringViewArray::new(views, buffers, nulls))
            }
        }
    }

    #[test]
    fn group_ids_match_a_hash_map() {
        let mut rng = StdRng::seed_from_u64(1);
        for round in 0..120 {
            let kinds: Vec<usize> = (0..[1, 1, 2, 4][round % 4]).map(|_| rng.random_range(0..6)).collect();
            let (mut table, mut expected) = (None, HashMap::new());
            for rows in [0, 5, 700, 1, 300] {
                let columns: Vec<_> = kinds.iter().map(|kind| generate_column(*kind, &mut rng, rows)).collect();
                let types: Vec<_> = columns.iter().map(|column| column.data_type()).collect();
                let table = table.get_or_insert_with(|| GroupIds::new(&types, 200_000).unwrap());
                for (row, id) in table.assign_ids(&columns).into_iter().enumerate() {
                    let key: Vec<_> =
                        columns.iter().map(|column| ScalarValue::try_from_array(column, row).unwrap()).collect();
                    let next = expected.len();
                    assert_eq!(id, *expected.entry(key).or_insert(next), "{types:?}");
                }
                assert_eq!(table.len(), expected.len());
            }
        }
    }

    #[test]
    fn equal_views_into_different_buffers_get_different_ids() {
        let dictionary =
            |ending: &str| StringViewArray::from_iter_values((0..3).map(|n| format!("a long string {n}{ending}")));
        let (first, second) = (dictionary("a"), dictionary("b"));
        assert_eq!(first.views(), second.views());
        let keys = Int32Array::from_iter_values((0..3000).map(|row| row % 3));
        let mut table = GroupIds::new(&[&DataType::Utf8View], 0).unwrap();
        for (dictionary, offset) in [(&first, 0), (&first, 0), (&second, 3), (&second, 3), (&first, 0)] {
            let ids = table.assign_ids(&[arrow::compute::take(dictionary, &keys, None).unwrap()]);
            assert!(ids.into_iter().eq((0..3000).map(|row| offset + row % 3)));
        }
    }
}
