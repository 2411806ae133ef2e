//! A stripe's footer and indexes, which all readers of the stripe share.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use arrow::array::{Array, ArrayRef};
use skep_types::{HiveType, Result};

use super::stream::Stream;
use super::{File, Input, StripeInfo};
use crate::proto::{self, stream_kind};
use crate::{BloomFilter, ColumnSummary, corrupt_data_error};

/// It holds no input, so it can be cached.
pub struct Stripe {
    pub(super) file: Arc<File>,
    pub(super) writer_zone: Option<String>,
    /// By ORC column number.
    columns: Vec<StripeColumn>,
}

#[derive(Default)]
struct StripeColumn {
    encoding: proto::ColumnEncoding,
    streams: Vec<(u32, Range<u64>)>,
    index: OnceLock<proto::RowIndex>,
    /// Kept only while some reader uses it, so that threads that share the stripe decode it once.
    dictionary: Mutex<Option<Weak<dyn Array>>>,
}

pub(super) fn load_once<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(loaded) => Ok(loaded),
        None => load().map(|loaded| cell.get_or_init(|| loaded)),
    }
}

impl Stripe {
    pub(super) fn open(file: Arc<File>, input: &Arc<dyn Input>, info: StripeInfo) -> Result<Self> {
        let footer: proto::StripeFooter =
            Stream::new(input.clone(), info.footer_start..info.range.end, file.layout.compression).decode_message()?;
        let mut columns: Vec<_> =
            footer.columns.into_iter().map(|encoding| StripeColumn { encoding, ..Default::default() }).collect();
        let mut start = info.range.start;
        for stream in footer.streams {
            let end = start.checked_add(stream.length()).filter(|end| *end <= info.footer_start);
            let end = end.ok_or_else(|| corrupt_data_error("a stream overruns its stripe"))?;
            if let Some(column) = columns.get_mut(stream.column() as usize) {
                column.streams.push((stream.kind(), start..end));
            }
            start = end;
        }
        Ok(Self { file, writer_zone: footer.writer_zone.filter(|zone| !zone.is_empty()), columns })
    }

    /// What the index says about a column in one row group.
    pub fn get_row_group_statistics(
        &self,
        input: &Arc<dyn Input>,
        column: usize,
        group: usize,
    ) -> Result<ColumnSummary> {
        let entry = self.load_row_index(input, self.file.ids[column])?.entries.get(group);
        Ok(self.file.decode_statistics(entry.and_then(|entry| entry.statistics.as_ref()), column))
    }

    /// A column's filter for each row group; none at all if it has none, or if writers disagree on its type's hash.
    pub fn load_bloom_filters(&self, input: &Arc<dyn Input>, column: usize) -> Result<Vec<Option<BloomFilter>>> {
        let (id, layout) = (self.file.ids[column], self.file.layout);
        let kinds: &[u32] = match self.file.columns[column].ty {
            _ if !layout.has_sound_bloom_filters => &[],
            // The older kind hashed strings in the writer's own character set.
            HiveType::String | HiveType::Varchar(_) => &[stream_kind::BLOOM_FILTER_UTF8],
            HiveType::Date if !layout.is_hybrid => &[stream_kind::BLOOM_FILTER_UTF8, stream_kind::BLOOM_FILTER],
            HiveType::SmallInt | HiveType::Int | HiveType::BigInt => {
                &[stream_kind::BLOOM_FILTER_UTF8, stream_kind::BLOOM_FILTER]
            }
            _ => &[],
        };
        let Some(kind) = kinds.iter().find(|kind| self.has_stream(id, **kind)) else { return Ok(Vec::new()) };
        let index: proto::BloomFilterIndex = self.open_stream(input, id, *kind).decode_message()?;
        Ok(index.filters.into_iter().map(BloomFilter::from_proto).collect())
    }

    fn column(&self, id: usize) -> Result<&StripeColumn> {
        self.columns.get(id).ok_or_else(|| corrupt_data_error("a stripe lacks a column"))
    }

    pub(super) fn encoding(&self, id: usize) -> Result<&proto::ColumnEncoding> {
        Ok(&self.column(id)?.encoding)
    }

    fn range(&self, id: usize, kind: u32) -> Option<Range<u64>> {
        self.columns.get(id)?.streams.iter().find(|stream| stream.0 == kind).map(|stream| stream.1.clone())
    }

    pub(super) fn has_stream(&self, id: usize, kind: u32) -> bool {
        self.range(id, kind).is_some_and(|range| !range.is_empty())
    }

    /// A stream that the footer leaves out is empty.
    pub(super) fn open_stream(&self, input: &Arc<dyn Input>, id: usize, kind: u32) -> Stream {
        Stream::new(input.clone(), self.range(id, kind).unwrap_or(0..0), self.file.layout.compression)
    }

    pub(super) fn load_row_index(&self, input: &Arc<dyn Input>, id: usize) -> Result<&proto::RowIndex> {
        load_once(&self.column(id)?.index, || self.open_stream(input, id, stream_kind::ROW_INDEX).decode_message())
    }

    pub(super) fn load_dictionary(&self, id: usize, decode: impl FnOnce() -> Result<ArrayRef>) -> Result<ArrayRef> {
        let mut shared = self.column(id)?.dictionary.lock().unwrap_or_else(PoisonError::into_inner);
        let dictionary = shared.as_ref().and_then(Weak::upgrade).map_or_else(decode, Ok)?;
        *shared = Some(Arc::downgrade(&dictionary));
        Ok(dictionary)
    }
}
