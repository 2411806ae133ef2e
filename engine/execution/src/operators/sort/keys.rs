//! Computes a sort order by sorting 128-bit integers: 96 bits of a row's key above its 32-bit index.
//!
//! Numeric keys are packed into the bits that their range needs, so most sorts take one pass. Ties are sorted again by
//! the next 96 bits. The sort is stable.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryViewArray, BinaryViewBuilder};
use arrow::compute::SortOptions;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use arrow::row::{RowConverter, SortField};
use skep_types::Result;

use crate::operators::YieldTimer;

/// The working memory: one entry and one index in the result.
pub const BYTES_PER_ROW: usize = 20;
/// The number of rows between two yield points.
const CHUNK_ROWS: usize = if cfg!(test) { 16 } else { 1 << 18 };
const ROW_BITS: u32 = 32;
const KEY_BITS: u32 = 96;
/// The number of string bytes in one key. The key's last byte holds their count, or marks that more follow.
const CHUNK: usize = 11;

/// Columns that are compared in one pass.
enum Level<'a> {
    Numbers(Vec<Number<'a>>),
    Bytes(BinaryViewArray, SortOptions),
}

type Append<'a> = Box<dyn Fn(&mut [u128]) + Send + Sync + 'a>;

/// A numeric column. It shifts each entry's key left by `bits`, and stores its own value in the freed bits.
struct Number<'a> {
    bits: u32,
    append: Append<'a>,
}

pub async fn compute_sort_order(
    keys: &[(ArrayRef, SortOptions)],
    rows: usize,
    timer: &mut YieldTimer,
) -> Result<Vec<u32>> {
    let (levels, mut entries) = (build_levels(keys, timer).await?, Vec::with_capacity(rows));
    for chunk in split_into_chunks(rows) {
        entries.extend(chunk.map(|row| row as u128));
        timer.yield_if_due(CHUNK_ROWS).await;
    }
    // Each item is a range of tied entries, the next level, and the number of that level's bytes already compared.
    let mut pending = vec![(0..rows, 0, 0)];
    while let Some((range, level, depth)) = pending.pop() {
        let Some(current) = levels.get(level) else { continue };
        let tied = &mut entries[range.clone()];
        if tied.len() <= CHUNK_ROWS {
            current.load_keys(tied, depth);
            tied.sort_unstable();
        } else {
            for chunk in tied.chunks_mut(CHUNK_ROWS) {
                current.load_keys(chunk, depth);
                timer.yield_if_due(CHUNK_ROWS).await;
            }
            sort_in_chunks(tied, timer).await;
        }
        let mut start = range.start;
        for run in tied.chunk_by(|a, b| a >> ROW_BITS == b >> ROW_BITS) {
            if run.len() > 1 {
                let has_more =
                    matches!(current, Level::Bytes(values, _) if has_more_bytes(values, get_row_index(run[0]), depth));
                let (level, depth) = if has_more { (level, depth + CHUNK) } else { (level + 1, 0) };
                pending.extend((level < levels.len()).then(|| (start..start + run.len(), level, depth)));
            }
            start += run.len();
        }
        timer.yield_if_due(range.len()).await;
    }
    Ok(entries.iter().map(|entry| *entry as u32).collect())
}

fn split_into_chunks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(CHUNK_ROWS).map(move |start| start..rows.min(start + CHUNK_ROWS))
}

/// Quicksorts distinct entries down to chunks that are small enough for the standard sort, which cannot yield.
async fn sort_in_chunks(entries: &mut [u128], timer: &mut YieldTimer) {
    let mut parts = if entries.is_sorted() { Vec::new() } else { vec![entries] };
    while let Some(part) = parts.pop() {
        if part.len() <= CHUNK_ROWS {
            part.sort_unstable();
            timer.yield_if_due(part.len()).await;
            continue;
        }
        let mut sample: [u128; 63] = std::array::from_fn(|_| part[rand::random_range(0..part.len())]);
        let (pivot, mut less) = (*sample.select_nth_unstable(31).1, 0);
        for chunk in split_into_chunks(part.len()) {
            less = partition_by_pivot(part, chunk, pivot, less);
            timer.yield_if_due(CHUNK_ROWS).await;
        }
        parts.extend(<[_; 2]>::from(part.split_at_mut(less)));
    }
}

/// Moves the entries of `chunk` below `pivot` to follow the first `less` entries, and returns the new count.
fn partition_by_pivot(entries: &mut [u128], chunk: Range<usize>, pivot: u128, mut less: usize) -> usize {
    for index in chunk {
        let entry = entries[index];
        entries.swap(index, less);
        less += usize::from(entry < pivot);
    }
    less
}

#[inline]
fn get_row_index(entry: u128) -> usize {
    entry as u32 as usize
}

fn has_more_bytes(values: &BinaryViewArray, row: usize, depth: usize) -> bool {
    values.is_valid(row) && values.value(row).len() > depth + CHUNK
}

async fn build_levels<'a>(keys: &'a [(ArrayRef, SortOptions)], timer: &mut YieldTimer) -> Result<Vec<Level<'a>>> {
    let mut levels = Vec::new();
    for (column, options) in keys {
        timer.yield_if_due(column.len()).await;
        match (Number::from_column(column, *options), levels.last_mut()) {
            (Some(next), Some(Level::Numbers(packed)))
                if packed.iter().map(|n| n.bits).sum::<u32>() + next.bits <= KEY_BITS =>
            {
                packed.push(next);
            }
            (Some(next), _) => levels.push(Level::Numbers(vec![next])),
            (None, _) => levels.push(match column.as_string_view_opt() {
                Some(strings) => Level::Bytes(strings.clone().to_binary_view(), *options),
                None => {
                    let converter =
                        RowConverter::new(vec![SortField::new_with_options(column.data_type().clone(), *options)])?;
                    let mut encoded = BinaryViewBuilder::with_capacity(column.len());
                    for chunk in split_into_chunks(column.len()) {
                        let rows = converter.convert_columns(&[column.slice(chunk.start, chunk.len())])?;
                        rows.iter().for_each(|row| encoded.append_value(row));
                        timer.yield_if_due(CHUNK_ROWS).await;
                    }
                    Level::Bytes(encoded.finish(), SortOptions::default())
                }
            }),
        }
    }
    Ok(levels)
}

impl Level<'_> {
    /// Replaces each entry's key.
    fn load_keys(&self, entries: &mut [u128], depth: usize) {
        entries.iter_mut().for_each(|entry| *entry = get_row_index(*entry) as u128);
        match self {
            Self::Numbers(numbers) => numbers.iter().for_each(|number| (number.append)(entries)),
            Self::Bytes(values, options) => {
                for entry in entries {
                    // A string's last key byte is from 1 to 13, so in either direction NULL lies beyond them all.
                    let key = if values.is_null(get_row_index(*entry)) {
                        if options.nulls_first { 0 } else { u128::MAX }
                    } else {
                        let key = encode_prefix(&values.value(get_row_index(*entry))[depth..]);
                        if options.descending { !key } else { key }
                    };
                    *entry |= key << ROW_BITS;
                }
            }
        }
    }
}

#[inline]
fn encode_prefix(rest: &[u8]) -> u128 {
    let bytes = match rest.first_chunk() {
        Some(whole) => u128::from_be_bytes(*whole),
        None => rest.iter().enumerate().fold(0, |all, (index, byte)| all | u128::from(*byte) << (120 - 8 * index)),
    };
    bytes >> (128 - 8 * CHUNK) << 8 | (rest.len().min(CHUNK + 1) + 1) as u128
}

impl<'a> Number<'a> {
    /// `None` if the column is not numeric, or its range is too wide.
    fn from_column(column: &'a ArrayRef, options: SortOptions) -> Option<Self> {
        // Flipping the other bits of a negative float gives the total order that Arrow merges by.
        let total = |bits: i64| i128::from(bits ^ ((bits >> 63) as u64 >> 1) as i64);
        match column.data_type() {
            DataType::Int8 => Self::new::<Int8Type>(column, options, i128::from),
            DataType::Int16 => Self::new::<Int16Type>(column, options, i128::from),
            DataType::Int32 => Self::new::<Int32Type>(column, options, i128::from),
            DataType::Int64 => Self::new::<Int64Type>(column, options, i128::from),
            DataType::Date32 => Self::new::<Date32Type>(column, options, i128::from),
            DataType::Decimal128(..) => Self::new::<Decimal128Type>(column, options, i128::from),
            DataType::Float32 => {
                Self::new::<Float32Type>(column, options, move |x| total(i64::from(x.to_bits()) << 32) >> 32)
            }
            DataType::Float64 => Self::new::<Float64Type>(column, options, move |x| total(x.to_bits() as i64)),
            _ => None,
        }
    }

    fn new<T: ArrowPrimitiveType>(
        column: &'a ArrayRef,
        options: SortOptions,
        rank: impl Fn(T::Native) -> i128 + Send + Sync + 'a,
    ) -> Option<Self> {
        let (values, nulls) =
            (column.as_primitive::<T>().values(), column.nulls().filter(|nulls| nulls.null_count() > 0));
        let is_null = move |row| nulls.is_some_and(|nulls| nulls.is_null(row));
        let ranks = (0..values.len()).filter(|row| !is_null(*row)).map(|row| rank(values[row]));
        let (low, high) = ranks.fold((i128::MAX, i128::MIN), |(low, high), rank| (low.min(rank), high.max(rank)));
        // Values count from 1, which leaves a code for NULL at each end.
        let last = (if low <= high { high.abs_diff(low) } else { 0 }).checked_add(2)?;
        let bits = Some(last.ilog2() + 1).filter(|bits| *bits <= KEY_BITS)?;
        let append = move |entries: &mut [u128]| {
            for entry in entries {
                let code = match rank(values[get_row_index(*entry)]) {
                    _ if is_null(get_row_index(*entry)) => {
                        if options.nulls_first {
                            0
                        } else {
                            last
                        }
                    }
                    rank => rank.abs_diff(if options.descending { high } else { low }) + 1,
                };
                *entry = (*entry >> ROW_BITS << bits | code) << ROW_BITS | get_row_index(*entry) as u128;
            }
        };
        Some(Self { bits, append: Box::new(append) })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array, StringViewArray};
    use arrow::compute::{LexicographicalComparator, SortColumn};
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn generate_column(rows: usize, rng: &mut StdRng) -> ArrayRef {
        fn choose_values<T: Copy>(values: &[T], rows: usize, rng: &mut StdRng) -> Vec<Option<T>> {
            (0..rows).map(|_| values.choose(rng).copied().filter(|_| rng.random_bool(0.9))).collect()
        }
        let floats = [f64::NAN, -0.0, 0.0, -1.5, -2.5, 2.0, f64::NEG_INFINITY];
        let texts =
            ["", "\0", "a", "a\0", "elevenbytes", "elevenbytes\0", "elevenbytes!", "elevenbytes, then many more", "é"];
        match rng.random_range(0..7) {
            0 => Arc::new(Int64Array::from(choose_values(&[i64::MIN, -1, 0, i64::MAX], rows, rng))),
            1 => Arc::new(Int64Array::from(choose_values(&[5, 6, 7], rows, rng))),
            2 => Arc::new(Float64Array::from(choose_values(&floats, rows, rng))),
            3 => Arc::new(Float32Array::from(choose_values(&floats.map(|x| x as f32), rows, rng))),
            4 => Arc::new(Decimal128Array::from(choose_values(&[-1 << 120, 0, 1 << 94], rows, rng))),
            5 => Arc::new(BooleanArray::from(choose_values(&[true, false], rows, rng))),
            _ => Arc::new(StringViewArray::from(choose_values(&texts, rows, rng))),
        }
    }

    #[tokio::test]
    async fn sort_order_matches_arrow_and_is_stable() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let rows = rng.random_range(0..100);
            let keys: Vec<_> = (0..rng.random_range(1..5))
                .map(|_| (generate_column(rows, &mut rng), SortOptions::new(rng.random(), rng.random())))
                .collect();
            let columns: Vec<_> = keys
                .iter()
                .map(|(values, options)| SortColumn { values: values.clone(), options: Some(*options) })
                .collect();
            let (comparator, mut expected) =
                (LexicographicalComparator::try_new(&columns).unwrap(), Vec::from_iter(0..rows as u32));
            expected.sort_by(|a, b| comparator.compare(*a as usize, *b as usize));
            assert_eq!(compute_sort_order(&keys, rows, &mut YieldTimer::start()).await.unwrap(), expected);
        }
    }
}
