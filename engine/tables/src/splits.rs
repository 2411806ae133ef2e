//! Dividing a scan's files into splits, the units of work that threads and tasks take.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use skep_settings::{Settings, keys};

use crate::scan::{FILE_OPEN_COST, ScanPartition};

/// Several splits per thread balance the load. Smaller splits than this cost more than they gain.
const SPLITS_PER_THREAD: u64 = 8;
const MIN_SPLIT_BYTES: u64 = 1 << 20;
const MAX_SPLIT_BYTES: u64 = 32 << 20;
/// However small the settings make splits, more than this many gain nothing.
const MAX_SPLIT_COUNT: u64 = 100_000;

/// What one thread reads at a time: a range of a large file, or several small files.
pub type Split = Vec<FileRange>;

#[derive(Clone, Serialize, Deserialize)]
pub struct FileRange {
    pub partition_index: usize,
    pub file_index: usize,
    pub range: Range<u64>,
}

/// TABLESAMPLE by size: how much of the start of the input is read.
#[derive(Debug, Clone, Copy)]
pub enum SampleSize {
    Fraction(f64),
    Bytes(u64),
}

pub fn count_files(partitions: &[ScanPartition]) -> usize {
    partitions.iter().map(|partition| partition.files.len()).sum()
}

pub fn count_bytes(partitions: &[ScanPartition]) -> u64 {
    partitions.iter().flat_map(|partition| &partition.files).map(|file| file.size()).sum()
}

/// Returns the cost of reading all files of `partitions`, in bytes.
pub fn estimate_read_cost(partitions: &[ScanPartition]) -> u64 {
    count_bytes(partitions) + count_files(partitions) as u64 * FILE_OPEN_COST
}

pub fn choose_split_size(partitions: &[ScanPartition], settings: &Settings, thread_count: usize) -> u64 {
    let even_size = match thread_count {
        1 => u64::MAX,
        _ => estimate_read_cost(partitions) / (thread_count as u64 * SPLITS_PER_THREAD),
    };
    let max_size = Some(settings.get_size(&keys::MAX_SPLIT_SIZE)).filter(|size| *size > 0).unwrap_or(u64::MAX);
    let size =
        even_size.clamp(MIN_SPLIT_BYTES, MAX_SPLIT_BYTES).min(max_size).max(settings.get_size(&keys::MIN_SPLIT_SIZE));
    size.max(count_bytes(partitions) / MAX_SPLIT_COUNT).max(1)
}

pub fn plan_splits(
    partitions: &[ScanPartition],
    sample_size: Option<SampleSize>,
    settings: &Settings,
    split_size: u64,
) -> Vec<Split> {
    let combines_files = settings.get_text(&keys::INPUT_FORMAT).contains("Combine");
    let mut remaining_bytes = match sample_size {
        None => u64::MAX,
        Some(SampleSize::Bytes(bytes)) => bytes,
        Some(SampleSize::Fraction(fraction)) => (count_bytes(partitions) as f64 * fraction).ceil() as u64,
    };
    let (mut splits, mut spare_capacity) = (Vec::<Split>::new(), 0);
    for (partition_index, partition) in partitions.iter().enumerate() {
        for (file_index, file) in partition.files.iter().enumerate() {
            let splittable = partition.format.is_splittable(&file.name());
            let length =
                if splittable || remaining_bytes == 0 { file.size().min(remaining_bytes) } else { file.size() };
            remaining_bytes = remaining_bytes.saturating_sub(length);
            let range_count = if splittable { length.div_ceil(split_size) } else { length.min(1) };
            for index in 0..range_count {
                let range = length * index / range_count..length * (index + 1) / range_count;
                let cost = range.end - range.start + FILE_OPEN_COST;
                let file_range = FileRange { partition_index, file_index, range };
                match splits.last_mut().filter(|_| combines_files && cost <= spare_capacity) {
                    Some(split) => split.push(file_range),
                    None => {
                        splits.push(vec![file_range]);
                        spare_capacity = split_size;
                    }
                }
                spare_capacity = spare_capacity.saturating_sub(cost);
            }
        }
    }
    splits
}
