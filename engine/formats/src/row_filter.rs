//! Testing the rows of a chunk against one filter: on a dictionary where there is one, and only the rows that are still
//! selected.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int32Array, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{Int32Type, SchemaRef};
use skep_types::Result;

use crate::RowFilter;
use crate::compact::expand_compacted;

/// The rows of a chunk that have passed so far.
#[derive(Clone)]
pub(crate) enum Selection {
    All(usize),
    /// With how many are set.
    Bitmap(BooleanBuffer, usize),
    Indices(UInt32Array),
}

impl Selection {
    fn from_mask(passed: BooleanBuffer) -> Self {
        match passed.count_set_bits() {
            all if all == passed.len() => Self::All(all),
            bitmap if bitmap * 3 > passed.len() => Self::Bitmap(passed, bitmap),
            indices => Self::Indices(collect_set_indices(&passed, indices)),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::All(count) | Self::Bitmap(_, count) => *count,
            Self::Indices(rows) => rows.len(),
        }
    }

    /// `None` for all.
    pub fn to_indices(&self) -> Option<UInt32Array> {
        match self {
            Self::All(_) => None,
            Self::Bitmap(passed, count) => Some(collect_set_indices(passed, *count)),
            Self::Indices(rows) => Some(rows.clone()),
        }
    }
}

fn collect_set_indices(bits: &BooleanBuffer, count: usize) -> UInt32Array {
    let mut rows = Vec::with_capacity(count);
    for (mut word, first) in bits.bit_chunks().iter_padded().zip((0u32..).step_by(64)) {
        rows.extend((0..word.count_ones()).map(|_| {
            let row = first + word.trailing_zeros();
            word &= word - 1;
            row
        }));
    }
    rows.into()
}

/// A batch of the `count` `rows`, or of all, in the columns' own types.
pub(crate) fn take_rows(
    schema: &SchemaRef,
    columns: &[ArrayRef],
    rows: Option<&UInt32Array>,
    count: usize,
) -> Result<RecordBatch> {
    let columns =
        columns.iter().zip(schema.fields()).map(|(array, field)| expand_compacted(array, rows, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)?)
}

pub(crate) struct Filter {
    pub row: RowFilter,
    schema: SchemaRef,
    /// The last dictionary seen, and the filter's result for it.
    on_dictionary: Option<(ArrayRef, Option<DictionaryFilterResult>)>,
}

struct DictionaryFilterResult {
    entries: Vec<bool>,
    passing: usize,
    null_passes: bool,
}

impl Filter {
    pub fn new(row: &RowFilter, table: &SchemaRef) -> Result<Self> {
        Ok(Self { schema: Arc::new(table.project(&row.columns)?), row: row.clone(), on_dictionary: None })
    }

    /// Those of the `selected` rows that pass.
    pub fn narrow_selection(&mut self, columns: &[ArrayRef], selected: &Selection) -> Result<Selection> {
        match selected {
            Selection::All(count) => return Ok(Selection::from_mask(self.evaluate_filter(columns, None, *count)?)),
            // Testing every row is cheaper than selecting most of them, but only a selected row may fail the query.
            Selection::Bitmap(selected, _) => {
                if let Ok(passed) = self.evaluate_filter(columns, None, selected.len()) {
                    return Ok(Selection::from_mask(&passed & selected));
                }
            }
            Selection::Indices(_) => {}
        }
        let rows = selected.to_indices().unwrap_or_else(|| (0..selected.len() as u32).collect());
        let passed = self.evaluate_filter(columns, Some(&rows), rows.len())?;
        Ok(Selection::Indices(
            take(&rows, &collect_set_indices(&passed, passed.count_set_bits()), None)?.as_primitive().clone(),
        ))
    }

    fn evaluate_filter(
        &mut self,
        columns: &[ArrayRef],
        rows: Option<&UInt32Array>,
        count: usize,
    ) -> Result<BooleanBuffer> {
        if let [column] = columns
            && let Some(dictionary) = column.as_dictionary_opt()
            && let Some(entry_results) = self.get_dictionary_result(dictionary, count)
        {
            let keys = rows.map(|rows| take(dictionary.keys(), rows, None)).transpose()?;
            return Ok(entry_results.evaluate_keys(keys.as_ref().map_or(dictionary.keys(), |keys| keys.as_primitive())));
        }
        self.evaluate_rows(columns, rows, count)
    }

    fn evaluate_rows(&self, columns: &[ArrayRef], rows: Option<&UInt32Array>, count: usize) -> Result<BooleanBuffer> {
        let entry_results = (self.row.test)(&take_rows(&self.schema, columns, rows, count)?)?;
        Ok(entry_results
            .nulls()
            .map_or_else(|| entry_results.values().clone(), |nulls| entry_results.values() & nulls.inner()))
    }

    /// `None` if testing `count` rows of each chunk is less work than testing the dictionary, or if an entry fails.
    fn get_dictionary_result(
        &mut self,
        column: &DictionaryArray<Int32Type>,
        count: usize,
    ) -> Option<&DictionaryFilterResult> {
        /// About how many chunks one dictionary serves.
        const CHUNKS: usize = 32;
        let entries = column.values();
        if !self.on_dictionary.as_ref().is_some_and(|(existing, _)| Arc::ptr_eq(existing, entries)) {
            if entries.len() > count * CHUNKS {
                return None;
            }
            self.on_dictionary = Some((entries.clone(), self.evaluate_dictionary(entries).ok()));
        }
        self.on_dictionary.as_ref()?.1.as_ref()
    }

    fn evaluate_dictionary(&self, entries: &ArrayRef) -> Result<DictionaryFilterResult> {
        let passed = self.evaluate_rows(std::slice::from_ref(entries), None, entries.len())?;
        let null_passes = self.evaluate_rows(&[new_null_array(entries.data_type(), 1)], None, 1)?.value(0);
        let mut entry_results = vec![false; entries.len()];
        passed.set_indices().for_each(|entry| entry_results[entry] = true);
        Ok(DictionaryFilterResult { entries: entry_results, passing: passed.count_set_bits(), null_passes })
    }
}

impl DictionaryFilterResult {
    fn evaluate_keys(&self, keys: &Int32Array) -> BooleanBuffer {
        let passed = match self.passing {
            0 => BooleanBuffer::new_unset(keys.len()),
            all if all == self.entries.len() => BooleanBuffer::new_set(keys.len()),
            _ => lookup_keys(keys.values(), &self.entries),
        };
        match keys.nulls() {
            Some(nulls) if self.null_passes => &passed | &!nulls.inner(),
            Some(nulls) => &passed & nulls.inner(),
            None => passed,
        }
    }
}

fn lookup_keys(keys: &[i32], entry_results: &[bool]) -> BooleanBuffer {
    let pack = |keys: &[i32]| keys.iter().rfold(0, |byte, key| byte << 1 | u8::from(entry_results[*key as usize]));
    let (eights, rest) = keys.as_chunks::<8>();
    let bytes: Vec<u8> = eights.iter().map(|eight| pack(eight)).chain([pack(rest)]).collect();
    BooleanBuffer::new(bytes.into(), 0, keys.len())
}
