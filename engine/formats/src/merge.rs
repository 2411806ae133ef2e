//! What the formats share for merging and rewriting files without losing a value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use bytes::Bytes;
use skep_types::{Column, Error, HiveType, Result};

use crate::serde::{Records, Serde};
use crate::table::Table;
use crate::{Batches, Format, ReadRequest, Source, ThreadWriter};

pub(crate) const BATCH_ROWS: usize = 8192;

/// The files for [`Format::merge_files`](crate::Format::merge_files).
pub struct MergeInput<'a> {
    /// Non-empty files with equal merge keys.
    pub sources: &'a mut dyn Iterator<Item = Result<Arc<dyn Source>>>,
    /// For each output row, its index among the rows of all `sources`. `None` keeps their order.
    pub row_order: Option<&'a [u32]>,
}

pub(crate) fn check_row_count(row_order: Option<&[u32]>, row_count: usize) -> Result<()> {
    match row_order.map(<[u32]>::len).filter(|key_count| *key_count != row_count) {
        Some(key_count) => Err(Error::execution(format!("Cannot sort {row_count} records by {key_count} sort keys"))),
        None => Ok(()),
    }
}

pub(crate) fn read_all_rows(format: &dyn Format, table: &Table, source: &Arc<dyn Source>) -> Result<Batches> {
    format.read(source.clone(), 0..source.size(), &ReadRequest::for_columns((0..table.columns.len()).collect()))
}

pub(crate) fn write_in_order(
    batches: &[RecordBatch],
    row_order: &[u32],
    thread_writer: &mut dyn ThreadWriter,
) -> Result<()> {
    check_row_count(Some(row_order), batches.iter().map(RecordBatch::num_rows).sum())?;
    let Some(first) = batches.first() else { return Ok(()) };
    let rows = concat_batches(&first.schema(), batches)?;
    let write_rows =
        |indexes: &[u32]| thread_writer.write(&take_record_batch(&rows, &UInt32Array::from(indexes.to_vec()))?);
    row_order.chunks(BATCH_ROWS).try_for_each(write_rows)
}

/// Iterates over the records in the blocks that `read_block` returns.
pub(crate) fn iterate_records(
    mut read_block: impl FnMut() -> Result<Option<Records>>,
) -> impl Iterator<Item = Result<Bytes>> {
    std::iter::from_fn(move || read_block().transpose()).flat_map(|block| match block.map(Records::into_spans) {
        Ok((bytes, spans)) => spans.iter().map(|span| Ok(bytes.slice(span.range()))).collect(),
        Err(error) => vec![Err(error)],
    })
}

/// Whether serializing `batches` reproduces `records`. A record may lack trailing fields.
pub(crate) fn is_round_trip(
    serde: &dyn Serde,
    batches: Batches,
    mut records: impl Iterator<Item = Result<Bytes>>,
) -> Result<bool> {
    let mut serialized = Vec::new();
    for batch in batches {
        let batch = batch?;
        let write_row = serde.create_row_writer(&batch)?;
        for row in 0..batch.num_rows() {
            serialized.clear();
            write_row(row, &mut serialized);
            if !records.next().transpose()?.is_some_and(|record| serialized.starts_with(&record)) {
                return Ok(false);
            }
        }
    }
    Ok(records.next().is_none())
}

/// `columns` with BINARY for every string type, so that their bytes are read unchanged.
pub(crate) fn text_as_binary(columns: &[Column]) -> Vec<Column> {
    fn replace_text(ty: &HiveType) -> HiveType {
        match ty {
            HiveType::Array(element) => HiveType::array(replace_text(element)),
            HiveType::Map(key, value) => HiveType::map(replace_text(key), replace_text(value)),
            HiveType::Struct(fields) => HiveType::Struct(text_as_binary(fields)),
            HiveType::Union(alternatives) => HiveType::Union(alternatives.iter().map(replace_text).collect()),
            _ if ty.is_text() => HiveType::Binary,
            _ => ty.clone(),
        }
    }
    columns.iter().map(|column| Column::new(&column.name, replace_text(&column.ty))).collect()
}

/// Whether `array`, read by [`text_as_binary`], has only UTF-8 that fits the string types within `ty`.
pub(crate) fn is_valid_text(array: &ArrayRef, ty: &HiveType) -> bool {
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        return is_valid_text(dictionary.values(), ty);
    }
    match ty.storage_type() {
        HiveType::Array(element) => is_valid_text(array.as_list::<i32>().values(), &element),
        HiveType::Struct(fields) => {
            array.as_struct().columns().iter().zip(&fields).all(|(member, field)| is_valid_text(member, &field.ty))
        }
        _ if ty.is_text() => array.as_binary_view().iter().flatten().all(|bytes| {
            str::from_utf8(bytes).is_ok_and(|text| match *ty {
                HiveType::Varchar(length) => text.chars().count() <= length.into(),
                HiveType::Char(length) => text.trim_end_matches(' ').chars().count() <= length.into(),
                _ => true,
            })
        }),
        _ => true,
    }
}
