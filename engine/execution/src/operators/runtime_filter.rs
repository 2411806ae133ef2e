//! Runtime filters: sets of a join's build keys, with which scans on the probe side drop rows early.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use datafusion_common::hash_utils::{RandomState, create_hashes};
use skep_functions::errors::DataFusionResultExt;
use skep_planner::plan::constant::Compiled;
use skep_types::{Result, with_avx2};

use super::{Exec, integers};

/// The largest exact set, in bits, and the most keys for which a Bloom filter is made.
const MAX_BITS: u64 = 1 << 28;
const MAX_KEYS: usize = 1 << 23;
const BLOOM_BITS_PER_KEY: usize = 16;
/// After this many rows, a filter that has dropped under a quarter of them is disabled.
const TRIAL_ROWS: u64 = 50_000;

/// Empty until the join has read its build side. It has false positives, but no false negatives.
#[derive(Default)]
pub struct RuntimeFilter {
    /// On a cluster: the source of the keys for a scan in another stage than the join.
    pub source: Option<RuntimeFilterSource>,
    keys: OnceLock<Keys>,
    tested: AtomicU64,
    passed: AtomicU64,
}

/// A join's whole build side, as a stage receives it, and its key.
pub struct RuntimeFilterSource {
    pub rows: Exec,
    pub key: Compiled,
}

struct Keys {
    words: Vec<u64>,
    /// For integers, the smallest and largest key.
    range: Option<(i64, i64)>,
    /// Whether `words` has a bit for each integer of the range, rather than being a Bloom filter.
    is_exact: bool,
    hasher: RandomState,
}

impl RuntimeFilter {
    pub fn new(source: Option<RuntimeFilterSource>) -> Self {
        Self { source, ..Self::default() }
    }

    /// Whether the filter is filled, and has not been disabled for low selectivity.
    pub fn is_useful(&self) -> bool {
        let tested = self.tested.load(Relaxed);
        self.keys.get().is_some() && (tested < TRIAL_ROWS || self.passed.load(Relaxed) < tested / 4 * 3)
    }

    pub fn get_key_range(&self) -> Option<(i64, i64)> {
        self.keys.get()?.range
    }

    pub fn evaluate(&self, values: &ArrayRef) -> Result<BooleanArray> {
        let Some(keys) = self.keys.get().filter(|_| self.is_useful()) else {
            return Ok(BooleanBuffer::new_set(values.len()).into());
        };
        let found = match keys.range.filter(|_| keys.is_exact) {
            Some((low, _)) => keys.has_integers(&integers::to_i64_values(values), low),
            None => {
                let hashes = compute_hashes(values, &keys.hasher)?;
                BooleanBuffer::collect_bool(hashes.len(), |row| {
                    let (word, bits) = get_bloom_bits(hashes[row], keys.words.len());
                    keys.words[word] & bits == bits
                })
            }
        };
        let found = values.nulls().map_or(found.clone(), |nulls| &found & nulls.inner());
        self.tested.fetch_add(found.len() as u64, Relaxed);
        self.passed.fetch_add(found.count_set_bits() as u64, Relaxed);
        Ok(found.into())
    }

    pub fn fill(&self, keys: &ArrayRef) -> Result<()> {
        if self.keys.get().is_some() {
            return Ok(());
        }
        let count = keys.len();
        let is_integer = matches!(keys.data_type(), DataType::Int32 | DataType::Int64 | DataType::Date32);
        let values = if is_integer { integers::to_i64_values(keys) } else { Vec::new().into() };
        let range = is_integer.then(|| integers::find_min_max(&values, keys.nulls())).flatten();
        let span = range
            .map(|(low, high)| high.abs_diff(low))
            .filter(|span| *span < MAX_BITS.min((count as u64 * 256).max(1 << 23)));
        if span.is_none() && count > MAX_KEYS {
            return Ok(());
        }
        // An exact set ends with a zero word, to which all out-of-range values map.
        let length = span.map_or((count * BLOOM_BITS_PER_KEY / 64).next_power_of_two(), |span| span as usize / 64 + 2);
        let (mut words, hasher) = (vec![0; length], RandomState::default());
        if let Some((low, _)) = range.filter(|_| span.is_some()) {
            let nulls = keys.nulls();
            for (_, value) in values.iter().enumerate().filter(|(row, _)| nulls.is_none_or(|all| all.is_valid(*row))) {
                let offset = value.wrapping_sub(low) as usize;
                words[offset / 64] |= 1 << (offset % 64);
            }
        } else {
            for hash in compute_hashes(keys, &hasher)? {
                let (word, bits) = get_bloom_bits(hash, length);
                words[word] |= bits;
            }
        }
        self.keys.get_or_init(|| Keys { words, range, is_exact: span.is_some(), hasher });
        Ok(())
    }
}

impl Keys {
    fn has_integers(&self, values: &[i64], low: i64) -> BooleanBuffer {
        let (last, words) = (self.words.len() - 1, self.words.as_slice());
        let mut found = vec![0u64; values.len().div_ceil(64)];
        with_avx2(
            #[inline(always)]
            || {
                for (found, values) in found.iter_mut().zip(values.chunks(64)) {
                    let mut bits = 0;
                    for value in values.iter().rev() {
                        let offset = value.wrapping_sub(low) as usize;
                        bits = bits << 1 | words[(offset / 64).min(last)] >> (offset % 64) & 1;
                    }
                    *found = bits;
                }
            },
        );
        BooleanBuffer::new(found.into(), 0, values.len())
    }
}

fn compute_hashes(values: &ArrayRef, hasher: &RandomState) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], hasher, &mut hashes).map_datafusion_error()?;
    Ok(hashes)
}

/// Selects three bits in one of `words` (a power of two), so that a test reads memory once.
fn get_bloom_bits(hash: u64, words: usize) -> (usize, u64) {
    let hash = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> 18) as usize & (words - 1), 1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 46 & 63))
}
