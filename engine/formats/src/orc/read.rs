//! Selects the row groups of an ORC file that a request needs.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use bytes::Bytes;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use skep_orc::{BloomFilter, ColumnReader, ColumnSummary, File, Input, Stripe, Value};
use skep_types::{Column, Error, Result};

use crate::evolve::{self, DictionaryConverter};
use crate::prune::{Pruner, PruningStatistics, preserves_values};
use crate::scan::{Chunks, rows_in_range};
use crate::table::Table;
use crate::{FileIdentity, ReadRequest, Source, cache};

/// The rows in a chunk, where row groups are missing or much larger than Hive's default.
const CHUNK_ROWS: u64 = 10_000;

struct SourceInput(Arc<dyn Source>);

impl Input for SourceInput {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.0.read(range)
    }
}

pub struct OpenFile {
    pub table: Arc<Table>,
    pub input: Arc<dyn Input>,
    identity: FileIdentity,
    pub file: Arc<File>,
    /// The file's column for each of the table's.
    pub stored: Vec<Option<usize>>,
}

impl OpenFile {
    pub fn new(table: Arc<Table>, source: &Arc<dyn Source>) -> Result<Self> {
        let input: Arc<dyn Input> = Arc::new(SourceInput(crate::source::buffer_if_small(source)));
        let file = cache::get_or_load_footer(source.identity(), None, || {
            let file = File::open(&input)?;
            let bytes = (file.stripes.len() + 1) * (file.columns.len() + 1) * 500;
            Ok((file, bytes))
        })?;
        // Matched by position, the events' own fields would be mistaken for the table's columns.
        let is_acid =
            |columns: &[Column]| columns.len() == 6 && columns[1].name.eq_ignore_ascii_case("originalTransaction");
        if is_acid(&file.columns) && !is_acid(&table.columns) {
            return Err(Error::unsupported("A file of a transactional (ACID) table"));
        }
        // Hive before 2.0 wrote `_col0`, `_col1` and so on instead of the names.
        let is_placeholder =
            |column: &Column| (column.name.strip_prefix("_col")).is_some_and(|digits| digits.parse::<u32>().is_ok());
        let stored = if table.get_flag("orc.force.positional.evolution") == Some(true)
            || file.columns.iter().all(is_placeholder)
        {
            evolve::match_by_position(file.columns.len(), table.columns.len())
        } else {
            evolve::match_fields(&table.history, &file.columns, &table.columns, file.predates_column_history())
        };
        Ok(Self { table, input, identity: source.identity(), file, stored })
    }

    /// Reads the file's own columns instead of the table's.
    pub fn with_file_schema(self) -> Self {
        let table = Arc::new(self.table.with_columns(self.file.columns.clone()));
        Self { stored: (0..table.columns.len()).map(Some).collect(), table, ..self }
    }

    /// The file's column, if its statistics hold for the table's.
    fn find_comparable_column(&self, column: usize) -> Option<usize> {
        self.stored[column]
            .filter(|stored| preserves_values(&self.file.columns[*stored].ty, &self.table.columns[column].ty))
    }

    pub fn get_statistics(
        &self,
        column: usize,
        of_stored: impl FnOnce(usize) -> Result<ColumnSummary>,
    ) -> Result<ColumnSummary> {
        match self.find_comparable_column(column) {
            Some(stored) => of_stored(stored),
            None => Ok(ColumnSummary { bounds: None, values: self.stored[column].is_none().then_some(0) }),
        }
    }

    fn open_stripe(&self, index: usize) -> Result<Arc<Stripe>> {
        cache::get_or_load_footer(self.identity, Some(index), || {
            let groups = self.file.stride().map_or(0, |stride| self.file.stripes[index].rows / stride) as usize;
            Ok((self.file.open_stripe(&self.input, index)?, (groups + 1) * self.file.columns.len() * 500))
        })
    }
}

pub struct RowGroups {
    open: OpenFile,
    range: Range<u64>,
    pruner: Pruner,
    chunk_rows: u64,
    /// The stripe after the current one, and the rows before it.
    next_stripe: (usize, u64),
    current: Option<CurrentStripe>,
}

struct CurrentStripe {
    index: usize,
    first_row: u64,
    /// The rows of the stripe in the current chunk, and the end of those that belong to the range.
    chunk: Range<u64>,
    end: u64,
    /// Opened when a column or an index is first needed.
    stripe: Option<Arc<Stripe>>,
    readers: HashMap<usize, (ColumnReader, DictionaryConverter)>,
    blooms: HashMap<usize, Vec<Option<BloomFilter>>>,
}

impl CurrentStripe {
    fn open_stripe(&mut self, open: &OpenFile) -> Result<Arc<Stripe>> {
        let stripe = self.stripe.take().map_or_else(|| open.open_stripe(self.index), Ok)?;
        Ok(self.stripe.insert(stripe).clone())
    }
}

impl RowGroups {
    pub fn new(open: OpenFile, range: Range<u64>, request: &ReadRequest) -> Self {
        let chunk_rows = open.file.stride().filter(|stride| *stride <= 4 * CHUNK_ROWS).unwrap_or(CHUNK_ROWS);
        let pruner = Pruner::new(request.predicate.as_ref());
        Self { open, range, pruner, chunk_rows, next_stripe: (0, 0), current: None }
    }

    fn next_stripe(&mut self) -> Result<Option<CurrentStripe>> {
        while let Some(info) = self.open.file.stripes.get(self.next_stripe.0) {
            let (index, first_row) = self.next_stripe;
            self.next_stripe = (index + 1, first_row + info.rows);
            // Without an index there is no seeking, so the stripe is not shared.
            let stride = self.open.file.stride().unwrap_or(info.rows).max(1).next_multiple_of(self.chunk_rows);
            let Range { start, end } = rows_in_range(&self.range, info.range.clone(), info.rows, stride);
            if start < end && self.pruner.may_match(&mut StripeStatistics { open: &self.open, index })? {
                let (readers, blooms) = (HashMap::new(), HashMap::new());
                return Ok(Some(CurrentStripe {
                    index,
                    first_row,
                    chunk: start..start,
                    end,
                    stripe: None,
                    readers,
                    blooms,
                }));
            }
        }
        Ok(None)
    }
}

impl Chunks for RowGroups {
    fn advance(&mut self) -> Result<Option<u64>> {
        loop {
            let Some(current) = self.current.as_mut().filter(|current| current.chunk.end < current.end) else {
                self.current = self.next_stripe()?;
                if self.current.is_none() {
                    return Ok(None);
                }
                continue;
            };
            current.chunk = current.chunk.end..current.end.min(current.chunk.end + self.chunk_rows);
            let number = current.first_row + current.chunk.start;
            let group = (current.chunk.start / self.chunk_rows) as usize;
            let is_group = self.open.file.stride() == Some(self.chunk_rows);
            if !is_group || self.pruner.may_match(&mut RowGroupStatistics { open: &self.open, current, group })? {
                return Ok(Some(number));
            }
        }
    }

    fn open(&mut self) -> Result<Option<usize>> {
        Ok(self.current.as_ref().map(|current| (current.chunk.end - current.chunk.start) as usize))
    }

    fn read_column(&mut self, column: usize) -> Result<ArrayRef> {
        let (open, current) = (&self.open, self.current.as_mut().ok_or_else(|| Error::internal("No stripe is open"))?);
        let (target_type, zone, rows) =
            (&open.table.columns[column].ty, open.table.options.zone, current.chunk.clone());
        let Some(stored) = open.stored[column] else {
            return Ok(new_null_array(&target_type.arrow_type(), (rows.end - rows.start) as usize));
        };
        let stripe = current.open_stripe(open)?;
        let (reader, converter) = match current.readers.entry(column) {
            Entry::Occupied(reader) => reader.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert((ColumnReader::new(stripe, open.input.clone(), stored, zone)?, Default::default()))
            }
        };
        let (array, stored) = (reader.read(rows)?, &open.file.columns[stored].ty);
        if stored == target_type {
            Ok(array)
        } else {
            converter.convert(array, |array| {
                evolve::convert_nested(array, stored, target_type, zone, open.file.predates_column_history())
            })
        }
    }
}

struct StripeStatistics<'a> {
    open: &'a OpenFile,
    index: usize,
}

impl PruningStatistics for StripeStatistics<'_> {
    fn row_count(&self) -> u64 {
        self.open.file.stripes[self.index].rows
    }

    fn get_summary(&mut self, column: usize) -> Result<ColumnSummary> {
        let OpenFile { file, input, .. } = self.open;
        self.open.get_statistics(column, |stored| match file.stripes.len() {
            1 => Ok(file.get_statistics(stored)),
            _ => file.get_stripe_statistics(input, self.index, stored),
        })
    }
}

struct RowGroupStatistics<'a> {
    open: &'a OpenFile,
    current: &'a mut CurrentStripe,
    group: usize,
}

impl PruningStatistics for RowGroupStatistics<'_> {
    fn row_count(&self) -> u64 {
        self.current.chunk.end - self.current.chunk.start
    }

    fn get_summary(&mut self, column: usize) -> Result<ColumnSummary> {
        let open = self.open;
        open.get_statistics(column, |stored| {
            self.current.open_stripe(open)?.get_row_group_statistics(&open.input, stored, self.group)
        })
    }

    fn may_contain(&mut self, column: usize, value: &Value) -> Result<bool> {
        let Some(stored) = self.open.find_comparable_column(column) else { return Ok(true) };
        let stripe = self.current.open_stripe(self.open)?;
        let filters = match self.current.blooms.entry(stored) {
            Entry::Occupied(filters) => filters.into_mut(),
            Entry::Vacant(entry) => entry.insert(stripe.load_bloom_filters(&self.open.input, stored)?),
        };
        Ok(filters.get(self.group).and_then(Option::as_ref).is_none_or(|filter| filter.may_contain(value)))
    }
}
