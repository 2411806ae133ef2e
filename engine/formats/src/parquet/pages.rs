//! Reads a flat column directly from its pages. Unlike the Arrow reader, this keeps the dictionary of a column of any
//! type, so that it is converted and filtered once, and it skips pages without decompressing them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, DictionaryArray, Int32Array, PrimitiveArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::concat;
use arrow::datatypes::{Float32Type, Float64Type, Int32Type, Int64Type};
use bytes::Bytes;
use parquet::basic::{ConvertedType, Encoding, Type as Physical};
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;
use skep_orc::scatter_by_validity;
use skep_types::{HiveType, Result, SpanBuffer, with_avx2};

use super::convert::{Conversion, Values, stored_type};
use super::footer::OpenFile;
use super::page_reader::Pages;
use super::{corrupt_data_error, hybrid};
use crate::cache::{DictionaryKey, LiveDictionaries};
use crate::compact::expand_compacted;
use crate::serde::FieldSpan;

/// A page is decoded whole, and a few bytes of runs can claim any number of rows.
const MAX_PAGE_ROWS: usize = 1 << 27;

pub struct PageColumn {
    pages: Pages,
    column: ColumnDescPtr,
    target_type: HiveType,
    conversion: Conversion,
    dictionary: Option<ArrayRef>,
    /// The last page decoded, and the row of the row group that follows it.
    page: ArrayRef,
    next_row: usize,
    group_rows: usize,
}

impl PageColumn {
    /// Whether the chunk uses only the encodings that Hive, Spark and DuckDB write by default.
    pub fn can_read(chunk: &ColumnChunkMetaData) -> bool {
        use Encoding::{PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
        #[allow(deprecated, reason = "old writers name it for the levels that they do not store")]
        let bit_packed = Encoding::BIT_PACKED;
        let levels_are_runs = chunk.column_descr().max_def_level() == 0 || chunk.encodings().any(|used| used == RLE);
        let is_known = |used| {
            matches!(used, PLAIN | PLAIN_DICTIONARY | RLE | RLE_DICTIONARY) || (used == bit_packed && levels_are_runs)
        };
        chunk.column_type() != Physical::BOOLEAN && chunk.encodings().all(is_known)
    }

    pub fn new(
        open: &OpenFile,
        chunk: &ColumnChunkMetaData,
        group_rows: usize,
        target_type: &HiveType,
    ) -> Result<Self> {
        Ok(Self {
            pages: Pages::new(&open.input, chunk, group_rows)?,
            column: chunk.column_descr_ptr(),
            target_type: target_type.clone(),
            conversion: open.conversion,
            dictionary: None,
            page: new_null_array(&target_type.arrow_type(), 0),
            next_row: 0,
            group_rows,
        })
    }

    /// Takes the first page if it is a dictionary, which is decoded only if no other reader has it.
    pub fn load_dictionary(&mut self, live: &LiveDictionaries, key: DictionaryKey) -> Result<()> {
        if !self.pages.peek_page()?.is_some_and(|page| page.is_dict) {
            return Ok(());
        }
        self.dictionary = live.get(&key);
        if self.dictionary.is_some() {
            return self.pages.skip_page();
        }
        let page = self.pages.read_page()?;
        let entries = self.read_plain(page.buffer().clone(), page.num_values() as usize, None)?;
        live.insert(key, self.dictionary.insert(expand_compacted(&entries, None, &self.target_type.arrow_type())?));
        Ok(())
    }

    /// Reads rows of the row group, none of them before those last read.
    pub fn read(&mut self, mut rows: Range<usize>) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        while !rows.is_empty() {
            if self.next_row <= rows.start {
                self.next_page(rows.start)?;
                continue;
            }
            let length = self.next_row.min(rows.end) - rows.start;
            parts.push(self.page.slice(self.page.len() - (self.next_row - rows.start), length));
            rows.start += length;
        }
        let keys = parts.iter().map(|part| Some(part.as_dictionary_opt::<Int32Type>()?.keys() as &dyn Array));
        match (parts.as_slice(), keys.collect::<Option<Vec<_>>>(), &self.dictionary) {
            ([only], ..) => Ok(only.clone()),
            (_, Some(keys), Some(dictionary)) => {
                let keys = concat(&keys)?.as_primitive::<Int32Type>().clone();
                // SAFETY: each part's keys were found to be within this dictionary.
                Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(keys, dictionary.clone()) }))
            }
            _ => {
                if parts.iter().any(|part| part.data_type() != parts[0].data_type()) {
                    let ty = self.target_type.arrow_type();
                    parts = parts.iter().map(|part| expand_compacted(part, None, &ty)).collect::<Result<_>>()?;
                }
                Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
            }
        }
    }

    fn next_page(&mut self, target_row: usize) -> Result<()> {
        if self.next_row < target_row {
            let rows = self.pages.peek_page()?.and_then(|page| page.num_levels);
            if let Some(rows) = rows.filter(|rows| self.next_row.saturating_add(*rows) <= target_row) {
                self.next_row += rows;
                return self.pages.skip_page();
            }
        }
        let is_optional = self.column.max_def_level() > 0;
        let page = self.pages.read_page()?;
        let (rows, mut bytes) = (page.num_values() as usize, page.buffer().clone());
        let levels = match page {
            Page::DictionaryPage { .. } => {
                return Err(corrupt_data_error("a dictionary is not the first page of its column"));
            }
            Page::DataPage { .. } if !is_optional => 0..0,
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => {
                4..4 + bytes.first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize)
            }
            Page::DataPage { .. } => return Err(skep_types::Error::unsupported("Parquet's BIT_PACKED encoding")),
            Page::DataPageV2 { rep_levels_byte_len: start, def_levels_byte_len: length, .. } => {
                start as usize..start as usize + length as usize
            }
        };
        if levels.end > bytes.len() || rows > self.group_rows.saturating_sub(self.next_row).min(MAX_PAGE_ROWS) {
            return Err(malformed_page_error());
        }
        let levels = bytes.split_to(levels.end).slice(levels);
        let mut nulls = None;
        if is_optional && !hybrid::is_all_ones(&levels, rows) {
            let levels = hybrid::decode(&levels, 1, rows).ok_or_else(malformed_page_error)?;
            nulls = Some(NullBuffer::new(BooleanBuffer::collect_bool(rows, |row| levels[row] != 0)));
        }
        let count = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        self.page = match (page.encoding(), &self.dictionary) {
            _ if count == 0 => new_null_array(&self.target_type.arrow_type(), rows),
            (Encoding::PLAIN, _) => self.read_plain(bytes, count, nulls)?,
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some(dictionary)) => {
                let keys = bytes.split_first().and_then(|(width, keys)| hybrid::decode(keys, *width, count));
                build_dictionary_array(
                    Int32Array::new(
                        scatter_by_validity(keys.ok_or_else(malformed_page_error)?, nulls.as_ref()).into(),
                        nulls,
                    ),
                    dictionary,
                )?
            }
            _ => return Err(malformed_page_error()),
        };
        self.next_row += rows;
        Ok(())
    }

    fn read_plain(&self, bytes: Bytes, count: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let (physical, width) = (self.column.physical_type(), self.column.type_length() as usize);
        let values = match (physical, self.column.converted_type(), width) {
            (Physical::FIXED_LEN_BYTE_ARRAY, ConvertedType::DECIMAL, 1..=8) => {
                read_short_decimals(&bytes, width, count, nulls)
            }
            _ => decode_plain_values(bytes, physical, width, count, nulls),
        };
        let (ty, is_decimal) = (self.column.self_type(), matches!(self.target_type, HiveType::Decimal(..)));
        match values.ok_or_else(malformed_page_error)? {
            // They are widened only if they pass the filters.
            Values::Numbers(digits) if is_decimal && stored_type(ty) == self.target_type => Ok(digits),
            values => self.conversion.convert_leaf(values, ty, &self.target_type),
        }
    }
}

/// Big-endian integers of at most eight bytes, each loaded as one word.
fn read_short_decimals(bytes: &[u8], width: usize, count: usize, nulls: Option<NullBuffer>) -> Option<Values> {
    let (bytes, shift) = (bytes.get(..count.checked_mul(width)?)?, 64 - 8 * width);
    let value =
        |bytes: &[u8], index: usize| bytes[index..].first_chunk().map_or(0, |word| i64::from_be_bytes(*word) >> shift);
    // The last few words would reach past the end.
    let whole = count.saturating_sub(8);
    let last = [&bytes[whole * width..], &[0; 8]].concat();
    let mut values = Vec::with_capacity(count);
    values.extend((0..whole).map(|index| value(bytes, index * width)));
    values.extend((0..count - whole).map(|index| value(&last, index * width)));
    let values = scatter_by_validity(values, nulls.as_ref());
    Some(Values::Numbers(Arc::new(PrimitiveArray::<Int64Type>::new(values.into(), nulls))))
}

fn malformed_page_error() -> skep_types::Error {
    corrupt_data_error("a page is malformed")
}

fn build_dictionary_array(keys: Int32Array, dictionary: &ArrayRef) -> Result<ArrayRef> {
    let last = dictionary.len().min(i32::MAX as usize) as i32 - 1;
    let signs = with_avx2(
        #[inline(always)]
        || {
            let mut signs = 0;
            for key in keys.values() {
                signs |= key | last.wrapping_sub(*key);
            }
            signs
        },
    );
    if signs < 0 {
        return Err(corrupt_data_error("a key is not in its dictionary"));
    }
    // SAFETY: every key was found to be within the dictionary.
    Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(keys, dictionary.clone()) }))
}

/// A bound of a column's statistics, which has no length before it.
pub fn decode_single_value(bytes: &[u8], physical: Physical) -> Option<Values> {
    let physical = if physical == Physical::BYTE_ARRAY { Physical::FIXED_LEN_BYTE_ARRAY } else { physical };
    decode_plain_values(Bytes::copy_from_slice(bytes), physical, bytes.len(), 1, None)
}

fn decode_plain_values(
    bytes: Bytes,
    physical: Physical,
    width: usize,
    count: usize,
    nulls: Option<NullBuffer>,
) -> Option<Values> {
    fn decode_numbers<T: ArrowPrimitiveType, const N: usize>(
        bytes: &[u8],
        count: usize,
        nulls: Option<NullBuffer>,
        read: impl Fn([u8; N]) -> T::Native,
    ) -> Option<Values> {
        let values = bytes.as_chunks().0.get(..count)?.iter().copied().map(read).collect();
        Some(Values::Numbers(Arc::new(PrimitiveArray::<T>::new(
            scatter_by_validity(values, nulls.as_ref()).into(),
            nulls,
        ))))
    }
    let spans = match physical {
        Physical::BOOLEAN => return None,
        Physical::INT32 => return decode_numbers::<Int32Type, 4>(&bytes, count, nulls, i32::from_le_bytes),
        Physical::INT64 => return decode_numbers::<Int64Type, 8>(&bytes, count, nulls, i64::from_le_bytes),
        Physical::FLOAT => return decode_numbers::<Float32Type, 4>(&bytes, count, nulls, f32::from_le_bytes),
        Physical::DOUBLE => return decode_numbers::<Float64Type, 8>(&bytes, count, nulls, f64::from_le_bytes),
        Physical::BYTE_ARRAY => {
            let (mut spans, mut end) = (Vec::with_capacity(count.min(bytes.len() / 4)), 0);
            for _ in 0..count {
                let start = end + 4;
                end = start + u32::from_le_bytes(*bytes.get(end..)?.first_chunk()?) as usize;
                spans.push(FieldSpan::new(start..end));
            }
            (end <= bytes.len()).then_some(spans)?
        }
        Physical::INT96 | Physical::FIXED_LEN_BYTE_ARRAY => {
            let width = if physical == Physical::INT96 { 12 } else { width };
            let fits = count.checked_mul(width)? <= bytes.len() && (width > 0 || count <= 1);
            fits.then(|| (0..count).map(|index| FieldSpan::new(index * width..(index + 1) * width)).collect())?
        }
    };
    Some(Values::Bytes(SpanBuffer::new(bytes), scatter_by_validity(spans, nulls.as_ref())))
}
