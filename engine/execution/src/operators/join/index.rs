//! Finds the rows of a join's build side that have a key.
//!
//! A key maps to a 64-bit code, and a code to a slot with a chain of rows. Integer keys with small ranges are packed
//! into exact codes, and other keys are hashed. Dense codes get their slots by rank in a bitmap, which needs no
//! comparisons and reads memory sequentially for sorted keys.

use std::hint::select_unpredictable;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use arrow::array::{Array, ArrayRef, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use datafusion_common::hash_utils::{RandomState, create_hashes};
use skep_functions::errors::DataFusionResultExt;
use skep_types::{Result, map_with_avx2};

use crate::operators::integers::{self, LOOKAHEAD, hash_to_slot, prefetch};
use crate::operators::spool::get_array_size;

/// Terminates a chain of rows.
pub const END: u32 = u32::MAX;
/// The approximate size of an index, including temporary memory.
pub const BYTES_PER_ROW: usize = 28;
/// The code of a key that can have no match.
const NO_CODE: u64 = u64::MAX;
/// Codes are counted in a bitmap if there are at most this many for each row, or this many in all.
const MAX_CODES_PER_ROW: u64 = 128;
const MIN_BITMAP_CODES: u64 = 1 << 18;

pub struct Index {
    coding: Coding,
    slots: Slots,
    /// The first row of each slot. Slot 0 is for codes that no row has.
    heads: Vec<AtomicU32>,
    next: Vec<AtomicU32>,
    /// The rows that can have a match.
    keyed_rows: usize,
}

enum Coding {
    /// For each key, its minimum and the size of its range.
    Packed(Vec<(i64, u64)>),
    Hashed {
        keys: Vec<ArrayRef>,
        nulls_match: bool,
    },
}

enum Slots {
    /// For each 32 codes, a bit for those that occur and how many occur before them. The last word is empty.
    Counted(Vec<(u32, u32)>),
    /// Slots are hashed, so each row's code is retained for comparison.
    Hashed(Arc<Vec<u64>>),
}

/// The state of the lookup of one probe batch.
pub struct Lookup {
    /// For each probe row, the next build row to try.
    candidates: Vec<u32>,
    codes: Vec<u64>,
    comparators: Vec<DynComparator>,
    /// The probe rows before this one have no more matches.
    pub done: usize,
}

/// Rows with equal keys, in the order of the probe side.
#[derive(Default)]
pub struct Pairs {
    pub build: Vec<u32>,
    pub probe: Vec<u32>,
}

impl Index {
    /// Returns an empty index, and the codes to pass to [`insert`](Self::insert).
    pub fn for_keys(keys: Vec<ArrayRef>, nulls_match: bool) -> Result<(Self, Arc<Vec<u64>>)> {
        let rows = keys[0].len();
        let ranges = keys.iter().map(get_key_span).collect::<Option<Vec<_>>>().filter(|_| !nulls_match);
        let span =
            ranges.as_ref().and_then(|ranges| ranges.iter().try_fold(1u64, |all, range| all.checked_mul(range.1)));
        let coding = match ranges.filter(|_| span.is_some()) {
            Some(ranges) => Coding::Packed(ranges),
            None => Coding::Hashed { keys: keys.clone(), nulls_match },
        };
        let codes = Arc::new(coding.encode_keys(&keys)?);
        let keyed_rows = codes.iter().filter(|code| **code != NO_CODE).count();
        let (slots, count) = match span.filter(|span| *span <= MIN_BITMAP_CODES.max(rows as u64 * MAX_CODES_PER_ROW)) {
            Some(span) => build_rank_bitmap(&codes, span),
            None => (Slots::Hashed(codes.clone()), (2 * keyed_rows).next_power_of_two().max(2)),
        };
        let ends = |length| (0..length).map(|_| AtomicU32::new(END)).collect();
        Ok((Self { coding, slots, heads: ends(1 + count), next: ends(rows), keyed_rows }, codes))
    }

    /// Adds the rows from `first` on. Several tasks may do so at once.
    pub fn insert(&self, first: usize, codes: &[u64]) {
        let slots = self.get_slots(codes);
        // Going backwards leaves each chain in the order of the rows.
        for (index, slot) in slots.iter().enumerate().rev().filter(|(_, slot)| **slot != 0) {
            prefetch(&self.heads[slots[index.saturating_sub(LOOKAHEAD)]]);
            self.next[first + index].store(self.heads[*slot].swap((first + index) as u32, Relaxed), Relaxed);
        }
    }

    /// Whether no row can have a match.
    pub fn is_empty(&self) -> bool {
        self.keyed_rows == 0
    }

    pub fn get_memory_size(&self) -> usize {
        let slots = match &self.slots {
            Slots::Counted(words) => size_of_val(words.as_slice()),
            Slots::Hashed(codes) => size_of_val(codes.as_slice()),
        };
        slots + 4 * (self.heads.len() + self.next.len()) + self.coding.keys().iter().map(get_array_size).sum::<usize>()
    }

    pub fn look_up(&self, keys: &[ArrayRef]) -> Result<Lookup> {
        let codes = self.coding.encode_keys(keys)?;
        let candidates = self.get_slots(&codes).iter().map(|slot| self.heads[*slot].load(Relaxed)).collect();
        Ok(Lookup { candidates, codes, comparators: self.coding.create_comparators(keys)?, done: 0 })
    }

    /// Returns the next matches: about `limit`, or one for each probe row.
    pub fn next_pairs(&self, lookup: &mut Lookup, first_only: bool, limit: usize) -> Pairs {
        let Lookup { candidates, codes, comparators, done } = lookup;
        let build_codes = match &self.slots {
            Slots::Counted(_) if first_only || self.is_unique() => {
                *done = candidates.len();
                return collect_candidate_pairs(std::mem::take(candidates));
            }
            Slots::Counted(_) => None,
            Slots::Hashed(codes) => Some(codes.as_slice()),
        };
        let limit = limit.max(candidates.len());
        let mut pairs = Pairs { build: Vec::with_capacity(limit), probe: Vec::with_capacity(limit) };
        for row in *done..candidates.len() {
            if let Some(ahead) = candidates.get(row + LOOKAHEAD).filter(|ahead| **ahead != END) {
                prefetch(&self.next[*ahead as usize]);
                build_codes.inspect(|codes| prefetch(&codes[*ahead as usize]));
            }
            let mut candidate = candidates[row];
            while candidate != END {
                if pairs.build.len() == limit {
                    (candidates[row], *done) = (candidate, row);
                    return pairs;
                }
                if is_match(build_codes, comparators, candidate as usize, codes[row], row) {
                    pairs.build.push(candidate);
                    pairs.probe.push(row as u32);
                    if first_only {
                        break;
                    }
                }
                candidate = self.next[candidate as usize].load(Relaxed);
            }
        }
        *done = candidates.len();
        pairs
    }

    /// Copies the match flag of each key's first row to its duplicate rows.
    pub fn mark_duplicates(&self, marks: &[AtomicBool]) -> Result<()> {
        if self.is_unique() {
            return Ok(());
        }
        let comparators = self.coding.create_comparators(self.coding.keys())?;
        let codes = if let Slots::Hashed(codes) = &self.slots { Some(codes.as_slice()) } else { None };
        let after = |row: &usize| Some(self.next[*row].load(Relaxed)).filter(|row| *row != END).map(|row| row as usize);
        for first in (0..marks.len()).filter(|row| marks[*row].load(Relaxed)).collect::<Vec<_>>() {
            let code = codes.map_or(0, |codes| codes[first]);
            let chain = std::iter::successors(after(&first), after);
            let repeats = chain.filter(|row| is_match(codes, &comparators, *row, code, first));
            repeats.for_each(|row| marks[row].store(true, Relaxed));
        }
        Ok(())
    }

    /// Whether it is known that no key has two rows.
    fn is_unique(&self) -> bool {
        matches!(self.slots, Slots::Counted(_)) && self.heads.len() - 1 == self.keyed_rows
    }

    fn get_slots(&self, codes: &[u64]) -> Vec<usize> {
        match &self.slots {
            Slots::Counted(words) => {
                let (words, last) = (words.as_slice(), words.len() - 1);
                map_with_avx2(codes, move |code| {
                    let (bits, before) = words[((code / 32) as usize).min(last)];
                    let preceding_bits = bits << (31 - code % 32);
                    select_unpredictable(preceding_bits >> 31 == 1, before + preceding_bits.count_ones(), 0) as usize
                })
            }
            Slots::Hashed(_) => {
                let count = self.heads.len() - 1;
                codes
                    .iter()
                    .map(|code| select_unpredictable(*code == NO_CODE, 0, 1 + hash_to_slot(*code, count)))
                    .collect()
            }
        }
    }
}

#[inline]
fn is_match(codes: Option<&[u64]>, comparators: &[DynComparator], build: usize, code: u64, probe: usize) -> bool {
    codes.is_none_or(|codes| codes[build] == code && comparators.iter().all(|compare| compare(build, probe).is_eq()))
}

/// Pairs each probe row that has a candidate with that candidate.
fn collect_candidate_pairs(mut build: Vec<u32>) -> Pairs {
    let (mut probe, mut count) = (vec![0; build.len()], 0);
    for row in 0..build.len() {
        let candidate = build[row];
        (build[count], probe[count]) = (candidate, row as u32);
        count += usize::from(candidate != END);
    }
    build.truncate(count);
    probe.truncate(count);
    Pairs { build, probe }
}

fn get_key_span(key: &ArrayRef) -> Option<(i64, u64)> {
    integers::get_bit_width(key.data_type()).filter(|bits| *bits <= 64)?;
    let (low, high) = integers::find_min_max(&integers::to_i64_values(key), key.nulls()).unwrap_or_default();
    Some((low, high.abs_diff(low).checked_add(1)?))
}

/// Returns the bitmap of the codes, which are below `span`, and the number of distinct codes.
fn build_rank_bitmap(codes: &[u64], span: u64) -> (Slots, usize) {
    let mut words = vec![(0u32, 0); span.div_ceil(32) as usize + 1];
    for code in codes.iter().filter(|code| **code != NO_CODE) {
        words[(code / 32) as usize].0 |= 1 << (code % 32);
    }
    let mut count = 0;
    for (bits, before) in &mut words {
        *before = count;
        count += bits.count_ones();
    }
    (Slots::Counted(words), count as usize)
}

impl Coding {
    fn encode_keys(&self, keys: &[ArrayRef]) -> Result<Vec<u64>> {
        let mut codes = Vec::new();
        match self {
            Self::Packed(ranges) => {
                for (index, (key, &(low, span))) in keys.iter().zip(ranges).enumerate() {
                    let offset = move |value: &i64| value.wrapping_sub(low) as u64;
                    let range = map_with_avx2(&integers::to_i64_values(key), move |value| {
                        select_unpredictable(offset(value) < span, offset(value), NO_CODE)
                    });
                    if index == 0 {
                        codes = range;
                        continue;
                    }
                    for (code, range) in codes.iter_mut().zip(range) {
                        let both = u64::wrapping_mul(*code, span).wrapping_add(range);
                        *code = select_unpredictable(range.max(*code) == NO_CODE, NO_CODE, both);
                    }
                }
            }
            Self::Hashed { nulls_match, .. } => {
                codes.resize(keys[0].len(), 0);
                create_hashes(keys, &RandomState::default(), &mut codes).map_datafusion_error()?;
                codes.iter_mut().for_each(|code| *code >>= 1);
                if *nulls_match {
                    return Ok(codes);
                }
            }
        }
        for nulls in keys.iter().filter_map(|key| key.logical_nulls()) {
            (!nulls.inner()).set_indices().for_each(|row| codes[row] = NO_CODE);
        }
        Ok(codes)
    }

    /// The build side's keys, if equal codes do not prove them equal.
    fn keys(&self) -> &[ArrayRef] {
        match self {
            Self::Packed(_) => &[],
            Self::Hashed { keys, .. } => keys,
        }
    }

    fn create_comparators(&self, others: &[ArrayRef]) -> Result<Vec<DynComparator>> {
        let pairs = self.keys().iter().zip(others);
        pairs.map(|(range, other)| Ok(make_comparator(range, other, SortOptions::default())?)).collect()
    }
}
