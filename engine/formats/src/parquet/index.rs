//! What a row group's statistics, bloom filters and page indexes say about its rows.

use std::ops::Range;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use parquet::basic::Type as Physical;
use parquet::bloom_filter::Sbbf;
use parquet::data_type::AsBytes;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::reader::ChunkReader;
use skep_orc::{ColumnSummary, Value};
use skep_types::{HiveType, Result};

use super::footer::{Input, OpenFile};
use super::statistics::merge_bounds;
use super::{catch_library_panic, from_parquet_error};
use crate::cache;
use crate::prune::PruningStatistics;

pub struct RowGroupStatistics<'a> {
    open: &'a OpenFile,
    group: usize,
    blooms: HashMap<usize, Option<Sbbf>>,
}

impl<'a> RowGroupStatistics<'a> {
    pub fn new(open: &'a OpenFile, group: usize) -> Self {
        Self { open, group, blooms: HashMap::new() }
    }
}

impl PruningStatistics for RowGroupStatistics<'_> {
    fn row_count(&self) -> u64 {
        self.open.footer.metadata.row_group(self.group).num_rows() as u64
    }

    fn get_summary(&mut self, column: usize) -> Result<ColumnSummary> {
        Ok(self.open.summarize_chunk(self.group, column))
    }

    fn may_contain(&mut self, column: usize, value: &Value) -> Result<bool> {
        let Some((_, chunk)) = self.open.find_comparable_chunk(self.group, column) else { return Ok(true) };
        let ty = &self.open.table.columns[column].ty;
        let is_stored_as_is =
            ty.is_integer() || (*ty == HiveType::Date && !self.open.conversion.time.has_hybrid_dates());
        let stored = match (value, chunk.column_type()) {
            (Value::Integer(value), Physical::INT32) if is_stored_as_is => (*value as i32).to_le_bytes().to_vec(),
            (Value::Integer(value), Physical::INT64) if is_stored_as_is => (*value as i64).to_le_bytes().to_vec(),
            // U+FFFD may represent any bytes that are not UTF-8.
            (Value::Bytes(text), Physical::BYTE_ARRAY)
                if memchr::memmem::find(text, "\u{fffd}".as_bytes()).is_none() =>
            {
                text.to_vec()
            }
            _ => return Ok(true),
        };
        let bloom = match self.blooms.entry(column) {
            Entry::Occupied(bloom) => bloom.into_mut(),
            Entry::Vacant(entry) => {
                // A filter that cannot be decoded, such as one of a draft format, prunes nothing.
                let bloom = catch_library_panic(|| {
                    Sbbf::read_from_column_chunk(chunk, &self.open.input).map_err(from_parquet_error)
                });
                entry.insert(bloom.ok().flatten())
            }
        };
        catch_library_panic(|| Ok(bloom.as_ref().is_none_or(|bloom| bloom.check(stored.as_slice()))))
    }
}

/// Some rows of a row group, as the pages that hold them show them.
pub struct PageStatistics<'a> {
    pub open: &'a OpenFile,
    pub group: usize,
    pub rows: Range<u64>,
}

impl PruningStatistics for PageStatistics<'_> {
    fn row_count(&self) -> u64 {
        self.rows.end - self.rows.start
    }

    fn get_summary(&mut self, column: usize) -> Result<ColumnSummary> {
        let is_indexed =
            |chunk: &ColumnChunkMetaData| chunk.column_index_offset().and(chunk.offset_index_offset()).is_some();
        let Some((leaf, chunk)) =
            self.open.find_comparable_chunk(self.group, column).filter(|(_, chunk)| is_indexed(chunk))
        else {
            return Ok(ColumnSummary::default());
        };
        let number = self.group * self.open.footer.metadata.file_metadata().schema_descr().num_columns() + leaf;
        let index = cache::get_or_load_footer(self.open.input.identity(), Some(number), || {
            let row_count = self.open.footer.metadata.row_group(self.group).num_rows() as u64;
            let byte_count = chunk.column_index_length().unwrap_or(0).max(0) as usize * 4;
            Ok((catch_library_panic(|| PageIndex::load(&self.open.input, chunk, row_count)).ok().flatten(), byte_count))
        })?;
        let Some(index) = &*index else { return Ok(ColumnSummary::default()) };
        let count_pages_before = |row: u64| index.first_rows.partition_point(|first| *first < row);
        let pages = count_pages_before(self.rows.start + 1) - 1..count_pages_before(self.rows.end);
        let has_no_nulls = self.open.footer.writer.has_correct_null_counts()
            && pages.clone().all(|page| index.pages.null_count(page) == Some(0));
        let non_null_pages: Vec<_> = pages.filter(|page| !index.pages.is_null_page(*page)).collect();
        let values = if non_null_pages.is_empty() { Some(0) } else { has_no_nulls.then(|| self.row_count()) };
        let decode_bounds =
            |page| index.get_bounds(page).and_then(|(min, max)| self.open.decode_bounds(column, min, max));
        Ok(ColumnSummary { bounds: merge_bounds(non_null_pages.into_iter().map(decode_bounds)), values })
    }
}

struct PageIndex {
    first_rows: Vec<u64>,
    pages: ColumnIndexMetaData,
}

impl PageIndex {
    /// Returns `None` if the index contradicts itself or `chunk`.
    fn load(input: &Input, chunk: &ColumnChunkMetaData, row_count: u64) -> Result<Option<Self>> {
        let Some((columns, offsets)) = chunk.column_index_range().zip(chunk.offset_index_range()) else {
            return Ok(None);
        };
        let read_range = |range: Range<u64>| input.get_bytes(range.start, (range.end - range.start) as usize);
        let pages = read_range(columns).and_then(|bytes| decode_column_index(&bytes, chunk.column_type()));
        let offsets = read_range(offsets).and_then(|bytes| decode_offset_index(&bytes)).map_err(from_parquet_error)?;
        let first_rows = offsets.page_locations().iter().map(|page| page.first_row_index as u64).collect();
        let index = Self { first_rows, pages: pages.map_err(from_parquet_error)? };
        Ok(index.is_consistent(chunk, row_count).then_some(index))
    }

    fn is_consistent(&self, chunk: &ColumnChunkMetaData, row_count: u64) -> bool {
        let page_count = self.first_rows.len();
        if self.pages.num_pages() != page_count as u64
            || self.pages.null_counts().is_some_and(|counts| counts.len() != page_count)
            || self.first_rows.first() != Some(&0)
            || !self.first_rows.iter().chain([&row_count]).is_sorted()
        {
            return false;
        }
        let mut total_null_count = 0;
        for (page, first_row) in self.first_rows.iter().enumerate() {
            let page_rows = (self.first_rows.get(page + 1).unwrap_or(&row_count) - first_row) as i64;
            // Writers without statistics have flagged every page as all NULL, so the flag needs the count too.
            let null_count = match (self.pages.is_null_page(page), self.pages.null_count(page)) {
                (true, Some(count)) if count == page_rows => count,
                (false, Some(count)) if (0..page_rows.max(1)).contains(&count) => count,
                (false, None) => 0,
                _ => return false,
            };
            total_null_count += null_count as u64;
        }
        let chunk_null_count = match chunk.column_descr().max_def_level() {
            0 => Some(0),
            _ => chunk.statistics().and_then(|statistics| statistics.null_count_opt()),
        };
        self.pages.null_counts().and(chunk_null_count).is_none_or(|count| count == total_null_count)
    }

    fn get_bounds(&self, page: usize) -> Option<(&[u8], &[u8])> {
        fn to_bytes<'a, T: AsBytes>(min: Option<&'a T>, max: Option<&'a T>) -> Option<(&'a [u8], &'a [u8])> {
            Some((min?.as_bytes(), max?.as_bytes()))
        }
        match &self.pages {
            ColumnIndexMetaData::INT32(index) => to_bytes(index.min_value(page), index.max_value(page)),
            ColumnIndexMetaData::INT64(index) => to_bytes(index.min_value(page), index.max_value(page)),
            ColumnIndexMetaData::FLOAT(index) => to_bytes(index.min_value(page), index.max_value(page)),
            ColumnIndexMetaData::DOUBLE(index) => to_bytes(index.min_value(page), index.max_value(page)),
            ColumnIndexMetaData::BYTE_ARRAY(index) | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(index) => {
                index.min_value(page).zip(index.max_value(page))
            }
            _ => None,
        }
    }
}
