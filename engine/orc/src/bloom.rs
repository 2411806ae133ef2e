//! The bloom filter that ORC keeps for a column in each row group.

use std::f64::consts::LN_2;

use crate::{Value, proto};

#[derive(Clone)]
pub struct BloomFilter {
    bits: Vec<u8>,
    hash_functions: u32,
}

impl BloomFilter {
    pub(crate) fn new(entries: usize, false_positives: f64) -> Self {
        let optimal_bits = (-(entries as f64) * false_positives.ln() / (LN_2 * LN_2)) as usize;
        let words = optimal_bits / 64 + 1;
        let hash_functions = ((words * 64) as f64 / entries as f64 * LN_2).round().max(1.0) as u32;
        Self { bits: vec![0; words * 8], hash_functions }
    }

    pub(crate) fn from_proto(filter: proto::BloomFilter) -> Option<Self> {
        let hash_functions = filter.hash_functions();
        let bits = filter.bytes.unwrap_or_else(|| filter.words.iter().flat_map(|word| word.to_le_bytes()).collect());
        (!bits.is_empty() && hash_functions <= 64).then_some(Self { bits, hash_functions })
    }

    /// Returns the filter so far, and empties it.
    pub(crate) fn take_proto(&mut self) -> proto::BloomFilter {
        let empty = vec![0; self.bits.len()];
        let bytes = Some(std::mem::replace(&mut self.bits, empty));
        proto::BloomFilter { hash_functions: Some(self.hash_functions), words: Vec::new(), bytes }
    }

    pub(crate) fn add_integer(&mut self, value: i64) {
        self.add_hash(hash_integer(value));
    }

    pub(crate) fn add_bytes(&mut self, value: &[u8]) {
        self.add_hash(hash_bytes(value));
    }

    fn add_hash(&mut self, hash: i64) {
        for bit in self.get_bit_indices(hash) {
            self.bits[bit / 8] |= 1 << (bit % 8);
        }
    }

    pub fn may_contain(&self, value: &Value) -> bool {
        let hash = match value {
            Value::Integer(value) => hash_integer(*value as i64),
            Value::Bytes(value) => hash_bytes(value),
            Value::Float(_) => return true,
        };
        self.get_bit_indices(hash).all(|bit| self.bits[bit / 8] >> (bit % 8) & 1 == 1)
    }

    fn get_bit_indices(&self, hash: i64) -> impl Iterator<Item = usize> + use<> {
        let size = self.bits.len() * 8;
        (1..=self.hash_functions as i32).map(move |round| {
            let mixed = (hash as i32).wrapping_add(round.wrapping_mul((hash >> 32) as i32));
            (if mixed < 0 { !mixed } else { mixed }) as usize % size
        })
    }
}

/// Thomas Wang's integer hash, with the signed shifts of ORC's Java writer.
fn hash_integer(value: i64) -> i64 {
    let hash = (!value).wrapping_add(value << 21);
    let hash = (hash ^ hash >> 24).wrapping_mul(265);
    let hash = (hash ^ hash >> 14).wrapping_mul(21);
    (hash ^ hash >> 28).wrapping_mul((1 << 31) + 1)
}

/// Hive's 64-bit variant of Murmur3: one lane of the 128-bit hash.
fn hash_bytes(bytes: &[u8]) -> i64 {
    let scramble =
        |word: u64| word.wrapping_mul(0x87c3_7b91_1142_53d5).rotate_left(31).wrapping_mul(0x4cf5_ad43_2745_937f);
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(104_729, |hash: u64, word| {
        (hash ^ scramble(u64::from_le_bytes(*word))).rotate_left(27).wrapping_mul(5).wrapping_add(0x52dc_e729)
    });
    hash ^= scramble(tail.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte))) ^ bytes.len() as u64;
    hash = (hash ^ hash >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
    hash = (hash ^ hash >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    (hash ^ hash >> 33) as i64
}
