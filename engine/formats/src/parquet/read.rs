//! Selects the rows of a Parquet file that a request needs, and reads each column of them on its own.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use parquet::arrow::arrow_reader::{self, ParquetRecordBatchReader, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use skep_types::{Error, Result};

use super::footer::{OpenFile, encryption_error};
use super::index::{PageStatistics, RowGroupStatistics};
use super::page_reader::{Pages, to_library_error};
use super::pages::PageColumn;
use super::{catch_library_panic, corrupt_data_error, from_parquet_error};
use crate::prune::Pruner;
use crate::scan::{Chunks, rows_in_range};
use crate::{LiveDictionaries, ReadRequest};

const CHUNK_ROWS: u64 = 10_240;
/// Ranges that share a row group do so in steps of this many rows, as each boundary means that a page is decoded twice.
const SHARED_ROWS: u64 = 8 * CHUNK_ROWS;
/// The Arrow reader cannot skip, so it is recreated to skip more chunks than this.
const MAX_DISCARDED_CHUNKS: u64 = 4;

pub struct RowGroups {
    open: Option<OpenFile>,
    range: Range<u64>,
    split_bytes: u64,
    pruner: Pruner,
    dictionaries: Arc<LiveDictionaries>,
    /// The row group after the current one, and the rows before it.
    next_group: (usize, u64),
    first_row: u64,
    /// The rows of the row group in the current chunk, and the end of those that belong to the range.
    chunk: Range<u64>,
    end: u64,
    readers: HashMap<usize, Reader>,
}

enum Reader {
    Pages(Box<PageColumn>),
    /// With the row that it is at.
    Arrow(Box<ParquetRecordBatchReader>, u64),
}

impl RowGroups {
    pub fn new(open: Option<OpenFile>, range: Range<u64>, request: &ReadRequest) -> Self {
        let (pruner, dictionaries) = (Pruner::new(request.predicate.as_ref()), request.dictionaries.clone());
        let (split_bytes, readers) = (request.split_bytes, HashMap::new());
        Self {
            open,
            range,
            split_bytes,
            pruner,
            dictionaries,
            next_group: (0, 0),
            first_row: 0,
            chunk: 0..0,
            end: 0,
            readers,
        }
    }

    /// Moves to the next chunk of the range in a row group that may have matching rows, if there is one.
    fn next_chunk(&mut self) -> Result<bool> {
        let Some(open) = &self.open else { return Ok(false) };
        while self.chunk.end >= self.end {
            let (index, first_row) = self.next_group;
            let Some(group) = open.footer.metadata.row_groups().get(index) else { return Ok(false) };
            let (rows, size) = (group.num_rows() as u64, group.compressed_size() as u64);
            let start = group.columns().iter().map(|chunk| chunk.byte_range().0).min().unwrap_or(0);
            let end = (start + size).clamp(1, parquet::file::reader::Length::len(&open.input));
            // A row group that is not much longer than a range is not worth sharing.
            let stride = if size / 2 > self.split_bytes { SHARED_ROWS } else { rows };
            let selected = rows_in_range(&self.range, start.min(end - 1)..end, rows, stride);
            self.next_group = (index + 1, first_row + rows);
            if !selected.is_empty() && self.pruner.may_match(&mut RowGroupStatistics::new(open, index))? {
                (self.first_row, self.chunk, self.end) = (first_row, selected.start..selected.start, selected.end);
                self.readers.clear();
            }
        }
        self.chunk = self.chunk.end..self.end.min(self.chunk.end + CHUNK_ROWS);
        Ok(true)
    }
}

impl Chunks for RowGroups {
    fn advance(&mut self) -> Result<Option<u64>> {
        while let (true, Some(open)) = (self.next_chunk()?, &self.open) {
            if self.pruner.may_match(&mut PageStatistics {
                open,
                group: self.next_group.0 - 1,
                rows: self.chunk.clone(),
            })? {
                return Ok(Some(self.first_row + self.chunk.start));
            }
        }
        Ok(None)
    }

    fn open(&mut self) -> Result<Option<usize>> {
        Ok(Some((self.chunk.end - self.chunk.start) as usize))
    }

    fn read_column(&mut self, column: usize) -> Result<ArrayRef> {
        self.read_column(column).map_err(|error| match &self.open {
            Some(open) if open.is_encrypted() => encryption_error(),
            _ => error,
        })
    }
}

impl RowGroups {
    fn read_column(&mut self, column: usize) -> Result<ArrayRef> {
        let open = self.open.as_ref().ok_or_else(|| Error::internal("No row group is open"))?;
        let (target_type, rows) = (&open.table.columns[column].ty, self.chunk.start as usize..self.chunk.end as usize);
        let Some(field) = open.stored[column] else { return Ok(new_null_array(&target_type.arrow_type(), rows.len())) };
        if matches!(self.readers.get(&column), Some(Reader::Arrow(_, next_row)) if self.chunk.start - next_row > MAX_DISCARDED_CHUNKS * CHUNK_ROWS)
        {
            self.readers.remove(&column);
        }
        let reader = match self.readers.entry(column) {
            Entry::Occupied(reader) => reader.into_mut(),
            Entry::Vacant(entry) => {
                let (group, rows) = (self.next_group.0 - 1, rows.start..self.end as usize);
                entry.insert(catch_library_panic(|| Reader::new(open, group, column, field, rows, &self.dictionaries))?)
            }
        };
        catch_library_panic(|| match reader {
            Reader::Pages(pages) => pages.read(rows),
            Reader::Arrow(batches, next_row) => {
                let discarded = (self.chunk.start - std::mem::replace(next_row, self.chunk.end)) / CHUNK_ROWS;
                let batch = batches.nth(discarded as usize).transpose().map_err(|error| match error.to_string() {
                    cause if cause.contains("index overflow") => {
                        Error::unsupported(format!("A Parquet column with over 2 GiB of strings in {CHUNK_ROWS} rows"))
                    }
                    cause => corrupt_data_error(cause),
                })?;
                let batch = batch.filter(|batch| batch.num_rows() == rows.len() && batch.num_columns() == 1);
                let batch = batch.ok_or_else(|| corrupt_data_error("a column has the wrong length"))?;
                open.conversion.convert_field(batch.column(0), &open.footer.fields()[field], target_type)
            }
        })
    }
}

impl Reader {
    fn new(
        open: &OpenFile,
        index: usize,
        column: usize,
        field: usize,
        rows: Range<usize>,
        dictionaries: &LiveDictionaries,
    ) -> Result<Self> {
        let (group, first_row) = (open.footer.metadata.row_group(index), rows.start);
        if let Some(chunk) =
            open.footer.leaves[field].map(|leaf| group.column(leaf)).filter(|chunk| PageColumn::can_read(chunk))
        {
            let target_type = &open.table.columns[column].ty;
            let mut pages = PageColumn::new(open, chunk, group.num_rows() as usize, target_type)?;
            pages.load_dictionary(dictionaries, (open.input.identity(), index, column))?;
            return Ok(Self::Pages(Box::new(pages)));
        }
        let schema = open.footer.get_physical_schema()?;
        let levels = parquet_to_arrow_field_levels(schema, ProjectionMask::roots(schema, [field]), None);
        let selection = RowSelection::from_consecutive_ranges(std::iter::once(rows), group.num_rows() as usize);
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(
            &levels.map_err(from_parquet_error)?,
            &SingleRowGroup { open, group },
            CHUNK_ROWS as usize,
            (first_row > 0).then_some(selection),
        );
        Ok(Self::Arrow(Box::new(reader.map_err(from_parquet_error)?), first_row as u64))
    }
}

/// Supplies the Arrow reader with [`Pages`], which has codecs that the library lacks.
struct SingleRowGroup<'a> {
    open: &'a OpenFile,
    group: &'a RowGroupMetaData,
}

impl arrow_reader::RowGroups for SingleRowGroup<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let pages = Pages::new(&self.open.input, self.group.column(leaf), self.num_rows());
        Ok(Box::new(SingleChunk(Some(pages.map_err(to_library_error)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.open.footer.metadata
    }
}

struct SingleChunk(Option<Pages>);

impl Iterator for SingleChunk {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for SingleChunk {}
