//! The part of reading that all formats share: the cache, the row filters, and the order in which columns are decoded.
//!
//! A format splits its file into [`Chunks`] of some thousands of rows. A chunk's filter columns are decoded first, and
//! its other columns only if a row survives. A column that arrives as a dictionary is filtered on the dictionary, and
//! any [`compact`] one is expanded only for the surviving rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use skep_types::{Column, Error, Result};

use crate::cache::{self, Cached, ChunkKey};
use crate::evolve::DictionaryConverter;
use crate::malformed::Malformed;
use crate::row_filter::{Filter, Selection, take_rows};
use crate::table::Table;
use crate::{Batches, ReadRequest, Source, compact, nan};

pub(crate) trait Chunks: Send {
    /// Moves to the next chunk that may hold matching rows, without reading it, and returns its number in the file.
    fn advance(&mut self) -> Result<Option<u64>>;

    /// Makes the chunk ready and counts its rows; `None` if the file has ended. It is not called for a chunk that
    /// the cache holds, and never twice for one chunk.
    fn open(&mut self) -> Result<Option<usize>>;

    /// A table column of the open chunk, plain or in a [`compact`] form. Each is asked for at most once.
    fn read_column(&mut self, column: usize) -> Result<ArrayRef>;

    /// The malformed lines that the last call of `open` found, or the malformed values of the last `column`.
    fn take_malformed(&mut self) -> Malformed {
        Malformed::default()
    }

    /// Distinguishes the ways to split one file, where chunks depend on the range being read.
    fn numbering(&self) -> u64 {
        0
    }
}

/// Reads the chunks that `start` returns. Errors name the file.
pub(crate) fn scan_file(
    table: &Arc<Table>,
    source: &Arc<dyn Source>,
    request: &ReadRequest,
    start: impl FnOnce() -> Result<Box<dyn Chunks>>,
) -> Result<Batches> {
    let name = source.name().to_string();
    let chunks = start().map_err(|error| add_file_context(error, &name))?;
    let reading = table.fingerprint ^ chunks.numbering();
    let mut scan = Scan {
        chunks,
        table: table.clone(),
        file_name: name.clone(),
        key: ChunkKey { file: source.identity(), reading, chunk: 0, column: None },
        may_keep: cache::is_settled(&source.identity()),
        schema: Arc::new(table.schema.project(&request.projection)?),
        filters: request.filters.iter().map(|filter| Filter::new(filter, &table.schema)).collect::<Result<_>>()?,
        request: request.clone(),
        is_open: false,
        decoded: Vec::new(),
        passed: None,
        float_dictionaries: HashMap::new(),
    };
    let mut has_ended = false;
    Ok(Box::new(std::iter::from_fn(move || {
        let batch = if has_ended {
            None
        } else {
            scan.next_batch().map_err(|error| add_file_context(error, &name)).transpose()
        };
        has_ended = !matches!(batch, Some(Ok(_)));
        batch
    })))
}

/// Which of the `rows` that are stored in `bytes` belong to `range`, in steps of `stride`. They are assumed to be
/// evenly distributed.
pub(crate) fn rows_in_range(range: &Range<u64>, bytes: Range<u64>, rows: u64, stride: u64) -> Range<u64> {
    let length = (bytes.end - bytes.start).max(1);
    let row_at = |offset: u64| {
        let passed = offset.saturating_sub(bytes.start).min(length);
        let row = (u128::from(passed) * u128::from(rows)).div_ceil(length.into()) as u64;
        row.next_multiple_of(stride.max(1)).min(rows)
    };
    row_at(range.start)..row_at(range.end)
}

pub(crate) fn add_file_context(error: Error, name: &str) -> Error {
    error.context(format_args!("Cannot read {name}"))
}

struct Scan {
    chunks: Box<dyn Chunks>,
    table: Arc<Table>,
    file_name: String,
    request: ReadRequest,
    schema: SchemaRef,
    filters: Vec<Filter>,
    key: ChunkKey,
    may_keep: bool,
    is_open: bool,
    /// The current chunk's columns so far.
    decoded: Vec<(usize, ArrayRef)>,
    passed: Option<FilteredChunk>,
    /// By column, so that a dictionary that chunks share is searched for NaN once.
    float_dictionaries: HashMap<usize, DictionaryConverter>,
}

impl Scan {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.passed.as_ref().is_none_or(|passed| passed.left.is_empty()) {
            self.passed = None;
            let Some(chunk) = self.chunks.advance()? else { break };
            (self.key.chunk, self.is_open) = (chunk, false);
            self.decoded.clear();
            let Some(rows) = self.row_count()? else { break };
            self.passed = self.read_chunk(rows)?;
        }
        self.passed.as_mut().map(|passed| passed.next_batch(&self.schema, self.request.batch_rows)).transpose()
    }

    fn find_cached(&self, column: Option<usize>) -> Option<Cached> {
        self.request.cache.as_ref()?.get(&ChunkKey { column, ..self.key })
    }

    fn row_count(&mut self) -> Result<Option<usize>> {
        if let Some(Cached::Rows(rows, malformed)) = self.find_cached(None) {
            self.report_malformed(None, &malformed);
            return Ok(rows);
        }
        let (rows, malformed) = (self.chunks.open()?, self.chunks.take_malformed());
        self.report_malformed(None, &malformed);
        self.is_open = true;
        if let Some(cache) = self.request.cache.as_ref().filter(|_| self.may_keep) {
            cache.insert(self.key, Cached::Rows(rows, malformed));
        }
        Ok(rows)
    }

    fn read_column(&mut self, column: usize) -> Result<ArrayRef> {
        if let Some((_, array)) = self.decoded.iter().find(|decoded| decoded.0 == column) {
            return Ok(array.clone());
        }
        let (array, malformed) = match self.find_cached(Some(column)) {
            Some(Cached::Column(array, malformed)) => (array, malformed),
            _ => self.decode(column)?,
        };
        self.report_malformed(Some(&self.table.columns[column]), &malformed);
        if self.filters.iter().any(|filter| filter.row.columns.contains(&column)) {
            self.decoded.push((column, array.clone()));
        }
        Ok(array)
    }

    fn report_malformed(&self, column: Option<&Column>, malformed: &Malformed) {
        if malformed.count > 0 {
            self.request.malformed.lock().add(column, &self.file_name, malformed);
        }
    }

    fn decode(&mut self, column: usize) -> Result<(ArrayRef, Malformed)> {
        if !std::mem::replace(&mut self.is_open, true) && self.chunks.open()?.is_none() {
            return Err(Error::execution("it changed while it was being read"));
        }
        let (mut array, malformed) = (self.chunks.read_column(column)?, self.chunks.take_malformed());
        if nan::contains_floats(array.data_type()) {
            array = self.float_dictionaries.entry(column).or_default().convert(array, nan::canonicalize_nans)?;
        }
        if let Some(cache) = self.request.cache.as_ref().filter(|_| self.may_keep) {
            array = compact::compact_for_cache(array)?;
            cache.insert(
                ChunkKey { column: Some(column), ..self.key },
                Cached::Column(array.clone(), malformed.clone()),
            );
        }
        Ok((array, malformed))
    }

    /// The chunk's projected columns and its rows that pass, if any do.
    fn read_chunk(&mut self, rows: usize) -> Result<Option<FilteredChunk>> {
        let mut selected = Selection::All(rows);
        for index in 0..self.filters.len() {
            if selected.len() == 0 {
                break;
            }
            let columns = self.filters[index].row.columns.clone();
            let columns = columns.into_iter().map(|column| self.read_column(column)).collect::<Result<Vec<_>>>()?;
            selected = self.filters[index].narrow_selection(&columns, &selected)?;
        }
        if selected.len() == 0 {
            return Ok(None);
        }
        let columns = (0..self.request.projection.len()).map(|index| self.read_column(self.request.projection[index]));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let rows = if columns.is_empty() { None } else { selected.to_indices() };
        Ok(Some(FilteredChunk { columns, rows, left: 0..selected.len() }))
    }
}

/// A chunk's rows that pass the filters. It is expanded a batch at a time, so that each is still in the core's cache
/// when it is used.
struct FilteredChunk {
    columns: Vec<ArrayRef>,
    /// `None` for all.
    rows: Option<UInt32Array>,
    /// The range of those that have not been returned yet.
    left: Range<usize>,
}

impl FilteredChunk {
    fn next_batch(&mut self, schema: &SchemaRef, target: usize) -> Result<RecordBatch> {
        let (start, count) = (self.left.start, self.left.len().div_ceil((self.left.len() / target.max(1)).max(1)));
        self.left.start += count;
        match &self.rows {
            Some(rows) => take_rows(schema, &self.columns, Some(&rows.slice(start, count)), count),
            None => {
                let columns: Vec<_> = self.columns.iter().map(|column| column.slice(start, count)).collect();
                take_rows(schema, &columns, None, count)
            }
        }
    }
}
