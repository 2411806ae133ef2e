//! Writes string and binary columns, with a dictionary where that saves space.

use arrow::array::StringViewArray;
use skep_types::Result;

use super::WriteOptions;
use super::dictionary::{Dictionary, prefix};
use super::stream::{Encoded, IntegerStream, Stream};
use crate::Value;
use crate::proto::stream_kind as kind;
use crate::statistics::StatisticsBuilder;

pub struct StringWriter {
    /// Holds the stripe's values until the first row group shows that they seldom repeat.
    dictionary: Option<Dictionary>,
    /// How many values the dictionary had at the end of each row group.
    group_ends: Vec<usize>,
    threshold: f64,
    bytes: Stream,
    lengths: IntegerStream,
    /// The least and greatest value written directly in this row group.
    bounds: Option<(Bound, Bound)>,
}

/// A value that orders by its first eight bytes, as a number, wherever those differ.
struct Bound(u64, Vec<u8>);

impl StringWriter {
    pub fn new(options: &WriteOptions, is_text: bool) -> Self {
        let threshold = options.dictionary_threshold;
        Self {
            dictionary: (is_text && threshold > 0.0).then(Dictionary::default),
            group_ends: Vec::new(),
            threshold,
            bytes: Stream::new(options),
            lengths: IntegerStream::new(options, false),
            bounds: None,
        }
    }

    pub fn size(&self) -> usize {
        match &self.dictionary {
            Some(dictionary) => dictionary.size(),
            None => self.bytes.size() + self.lengths.size(),
        }
    }

    pub fn extend(&mut self, values: &StringViewArray) -> Result<()> {
        match &mut self.dictionary {
            Some(dictionary) => dictionary.extend(values),
            None => values.bytes_iter().try_for_each(|value| self.push_direct(value))?,
        }
        Ok(())
    }

    /// Adds a value to a column that has no dictionary.
    #[inline]
    pub fn push_direct(&mut self, value: &[u8]) -> Result<()> {
        let first = prefix(value);
        let (min, max) = self.bounds.get_or_insert_with(|| (Bound(first, value.into()), Bound(first, value.into())));
        for (bound, beyond) in [(min, std::cmp::Ordering::Less), (max, std::cmp::Ordering::Greater)] {
            if first.cmp(&bound.0).then_with(|| value.cmp(&bound.1)) == beyond {
                bound.0 = first;
                value.clone_into(&mut bound.1);
            }
        }
        self.lengths.values.push(value.len() as i64);
        self.bytes.uncompressed.extend_from_slice(value);
        self.bytes.flush_full_chunks()
    }

    pub fn start_group(&mut self) -> Result<()> {
        self.bytes.record_position(&[])
    }

    pub fn end_group(&mut self, statistics: &mut StatisticsBuilder) -> Result<()> {
        let seldom_repeats = |dictionary: &mut Dictionary| {
            self.group_ends.is_empty() && dictionary.entries() as f64 > self.threshold * dictionary.keys.len() as f64
        };
        if let Some(dictionary) = self.dictionary.take_if(seldom_repeats) {
            dictionary.keys.iter().try_for_each(|key| self.push_direct(dictionary.entry(*key)))?;
        }
        if let Some(dictionary) = &mut self.dictionary {
            self.group_ends.push(dictionary.keys.len());
            return Ok(());
        }
        if let Some((min, max)) = self.bounds.take() {
            statistics.update_bounds(Value::Bytes(min.1), Value::Bytes(max.1));
        }
        self.lengths.end_group()
    }

    /// Returns the streams and the dictionary's size. Only now, with the dictionary sorted, do groups get its bounds.
    pub fn finish(
        mut self,
        groups: &mut [StatisticsBuilder],
        options: &WriteOptions,
    ) -> Result<(Vec<Encoded>, Option<u32>)> {
        let Some(dictionary) = self.dictionary else {
            return Ok((vec![self.bytes.finish(kind::DATA)?, self.lengths.finish(kind::LENGTH)?], None));
        };
        let order = dictionary.sort_keys();
        let mut ranks = vec![0u32; order.len()];
        for (rank, key) in order.iter().enumerate() {
            ranks[*key as usize] = rank as u32;
            self.lengths.values.push(dictionary.entry(*key).len() as i64);
            self.bytes.uncompressed.extend_from_slice(dictionary.entry(*key));
            self.bytes.flush_full_chunks()?;
        }
        self.lengths.end_group()?;

        let (mut keys, mut start) = (IntegerStream::new(options, false), 0);
        for (end, statistics) in self.group_ends.iter().zip(groups) {
            keys.values.extend(dictionary.keys[start..*end].iter().map(|key| i64::from(ranks[*key as usize])));
            if start < *end {
                let (min, max) = crate::encoding::integer_encode::find_min_max(keys.values.iter().copied());
                let value = |rank: i64| Value::Bytes(dictionary.entry(order[rank as usize]).to_vec());
                statistics.update_bounds(value(min), value(max));
            }
            keys.end_group()?;
            start = *end;
        }
        let unindexed = |stream: Encoded| Encoded { positions: Vec::new(), ..stream };
        let (lengths, bytes) = (self.lengths.finish(kind::LENGTH)?, self.bytes.finish(kind::DICTIONARY_DATA)?);
        Ok((vec![keys.finish(kind::DATA)?, unindexed(lengths), unindexed(bytes)], Some(order.len() as u32)))
    }
}
