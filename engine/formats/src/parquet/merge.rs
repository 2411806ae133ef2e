//! Merges Parquet files of one schema by copying their physical values and levels, so that no type is interpreted.

use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::column::page::{CompressedPage, PageWriteSpec, PageWriter};
use parquet::column::reader::ColumnReaderImpl;
use parquet::column::writer::ColumnWriterImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type, Int96Type,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, Type};
use skep_types::{HiveType, Result};

use super::convert::stored_type;
use super::footer::{Footer, OpenFile};
use super::output::{CREATED_BY, EncodedChunk, MAX_GROUP_ROWS, Output, write_error};
use super::page_reader::Pages;
use super::{catch_library_panic, corrupt_data_error, from_parquet_error, time};
use crate::merge::{BATCH_ROWS, MergeInput, check_row_count};
use crate::scan::add_file_context;
use crate::table::{Table, fingerprint};

/// Equal for files with the same schema, time zone and calendar.
pub fn get_merge_key(file: &OpenFile) -> Option<u64> {
    let footer = &file.footer;
    let leaves = footer.metadata.file_metadata().schema_descr().columns();
    if leaves.is_empty()
        || footer.is_stripped
        || footer.fields().iter().any(|field| has_unknown_annotation(field))
        || file.is_encrypted()
    {
        return None;
    }
    let has_times =
        leaves.iter().any(|leaf| matches!(stored_type(leaf.self_type()), HiveType::Date | HiveType::Timestamp));
    let time_encoding =
        has_times.then(|| (footer.is_from_parquet_mr(), time::METADATA_KEYS.map(|key| footer.get_metadata_value(key))));
    Some(fingerprint(&(format!("{:?}", footer.fields()), time_encoding)))
}

/// The library cannot write an annotation that it does not know.
fn has_unknown_annotation(ty: &Type) -> bool {
    matches!(ty.get_basic_info().logical_type_ref(), Some(LogicalType::_Unknown { .. }))
        || (ty.is_group() && ty.get_fields().iter().any(|field| has_unknown_annotation(field)))
}

pub fn merge_files(table: &Arc<Table>, input: MergeInput, output_file: File) -> Result<()> {
    let mut merger = None;
    for source in input.sources {
        let source = source?;
        let add_context = |error| add_file_context(error, source.name());
        let Some(file) = OpenFile::new(table.clone(), &source).map_err(add_context)? else { continue };
        let merger = match &mut merger {
            Some(merger) => merger,
            None => merger.insert(Merger::new(table, &file.footer, input.row_order, output_file.try_clone()?)?),
        };
        catch_library_panic(|| merger.append_file(&file)).map_err(add_context)?;
    }
    let Some(mut merger) = merger else { return Ok(()) };
    merger.flush_row_group()?;
    merger.output.finish(merger.metadata)
}

struct Merger<'a> {
    output: Output,
    /// The key-value metadata that all files so far have in common.
    metadata: Vec<KeyValue>,
    row_order: Option<&'a [u32]>,
    /// One for each leaf, while a row group is open.
    copiers: Vec<Box<dyn LeafCopier>>,
    group_rows: usize,
    group_bytes: usize,
}

impl<'a> Merger<'a> {
    fn new(table: &Table, first: &Footer, row_order: Option<&'a [u32]>, output_file: File) -> Result<Self> {
        let file = first.metadata.file_metadata();
        // The prefix tells readers that INT96 is in UTC, so only a file that had it keeps it.
        let created_by = if first.is_from_parquet_mr() { CREATED_BY } else { &CREATED_BY["parquet-mr-".len()..] };
        Ok(Self {
            output: Output::new(table, file.schema_descr().root_schema_ptr(), created_by, output_file)?,
            metadata: file.key_value_metadata().cloned().unwrap_or_default(),
            row_order,
            copiers: Vec::new(),
            group_rows: 0,
            group_bytes: 0,
        })
    }

    fn append_file(&mut self, file: &OpenFile) -> Result<()> {
        let metadata = file.footer.metadata.file_metadata().key_value_metadata();
        self.metadata.retain(|entry| metadata.is_some_and(|entries| entries.contains(entry)));
        for group in file.footer.metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
            if self.copiers.is_empty() {
                self.copiers = self.output.leaves.iter().map(|leaf| create_copier(leaf, &self.output)).collect();
            }
            let row_count = group.num_rows() as usize;
            for (copier, chunk) in self.copiers.iter_mut().zip(group.columns()) {
                copier.append_chunk(Pages::new(&file.input, chunk, row_count)?, row_count, self.row_order.is_some())?;
                self.group_bytes += chunk.uncompressed_size().max(0) as usize;
            }
            self.group_rows += row_count;
            let is_full = self.group_rows >= MAX_GROUP_ROWS || self.group_bytes >= self.output.max_group_bytes;
            if is_full && self.row_order.is_none() {
                self.flush_row_group()?;
            }
        }
        Ok(())
    }

    fn flush_row_group(&mut self) -> Result<()> {
        check_row_count(self.row_order, std::mem::take(&mut self.group_rows))?;
        self.group_bytes = 0;
        if self.copiers.is_empty() {
            return Ok(());
        }
        let chunks: Result<_, _> = self.copiers.drain(..).map(|copier| copier.close(self.row_order)).collect();
        chunks.and_then(|chunks| self.output.append_row_group(chunks)).map_err(write_error)
    }
}

/// Builds one column chunk from the chunks of several row groups.
trait LeafCopier {
    /// With `is_reordered`, the rows are buffered until [`Self::close`].
    fn append_chunk(&mut self, pages: Pages, row_count: usize, is_reordered: bool) -> Result<()>;
    fn close(self: Box<Self>, row_order: Option<&[u32]>) -> Result<EncodedChunk, ParquetError>;
}

fn create_copier(leaf: &ColumnDescPtr, output: &Output) -> Box<dyn LeafCopier> {
    fn create<T: DataType>(leaf: &ColumnDescPtr, output: &Output) -> Box<dyn LeafCopier> {
        let buffer = ChunkBuffer(Arc::new(Mutex::new(TrackedWrite::new(Vec::new()))));
        let writer = ColumnWriterImpl::<T>::new(leaf.clone(), output.properties.clone(), Box::new(buffer.clone()));
        let (values, definitions, repetitions) = Default::default();
        Box::new(TypedCopier::<T> { leaf: leaf.clone(), writer, buffer, values, definitions, repetitions })
    }
    match leaf.physical_type() {
        Physical::BOOLEAN => create::<BoolType>(leaf, output),
        Physical::INT32 => create::<Int32Type>(leaf, output),
        Physical::INT64 => create::<Int64Type>(leaf, output),
        Physical::INT96 => create::<Int96Type>(leaf, output),
        Physical::FLOAT => create::<FloatType>(leaf, output),
        Physical::DOUBLE => create::<DoubleType>(leaf, output),
        Physical::BYTE_ARRAY => create::<ByteArrayType>(leaf, output),
        Physical::FIXED_LEN_BYTE_ARRAY => create::<FixedLenByteArrayType>(leaf, output),
    }
}

struct TypedCopier<T: DataType> {
    leaf: ColumnDescPtr,
    writer: ColumnWriterImpl<'static, T>,
    buffer: ChunkBuffer,
    /// Read and not yet written. A list of levels is empty if the leaf's maximum level is 0.
    values: Vec<T::T>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl<T: DataType> TypedCopier<T> {
    fn write_buffered_rows(&mut self) -> Result<(), ParquetError> {
        let definitions = (self.leaf.max_def_level() > 0).then_some(&self.definitions[..]);
        let repetitions = (self.leaf.max_rep_level() > 0).then_some(&self.repetitions[..]);
        self.writer.write_batch(&self.values, definitions, repetitions)?;
        self.values.clear();
        self.definitions.clear();
        self.repetitions.clear();
        Ok(())
    }

    fn reorder_buffered_rows(&mut self, row_order: &[u32]) {
        let level_count = self.definitions.len().max(self.values.len());
        // The first level and first value of each row, and then the totals.
        let (mut row_starts, mut value_count) = (Vec::with_capacity(row_order.len() + 1), 0);
        for index in 0..level_count {
            if self.repetitions.get(index).is_none_or(|level| *level == 0) {
                row_starts.push((index, value_count));
            }
            value_count +=
                usize::from(self.definitions.get(index).is_none_or(|level| *level == self.leaf.max_def_level()));
        }
        row_starts.push((level_count, value_count));
        let (mut values, mut definitions, mut repetitions) = (Vec::new(), Vec::new(), Vec::new());
        for row in row_order {
            let (start, end) = (row_starts[*row as usize], row_starts[*row as usize + 1]);
            definitions.extend_from_slice(self.definitions.get(start.0..end.0).unwrap_or_default());
            repetitions.extend_from_slice(self.repetitions.get(start.0..end.0).unwrap_or_default());
            values.extend_from_slice(&self.values[start.1..end.1]);
        }
        (self.values, self.definitions, self.repetitions) = (values, definitions, repetitions);
    }
}

impl<T: DataType> LeafCopier for TypedCopier<T> {
    fn append_chunk(&mut self, pages: Pages, mut row_count: usize, is_reordered: bool) -> Result<()> {
        let mut reader = ColumnReaderImpl::<T>::new(self.leaf.clone(), Box::new(pages));
        loop {
            let (definitions, repetitions) = (Some(&mut self.definitions), Some(&mut self.repetitions));
            let (read_count, ..) = reader
                .read_records(BATCH_ROWS, definitions, repetitions, &mut self.values)
                .map_err(from_parquet_error)?;
            if read_count > row_count || (read_count == 0 && row_count > 0) {
                return Err(corrupt_data_error(format!(
                    "column {} does not have its row group's row count",
                    self.leaf.path()
                )));
            }
            if read_count == 0 {
                return Ok(());
            }
            row_count -= read_count;
            if !is_reordered {
                self.write_buffered_rows().map_err(write_error)?;
            }
        }
    }

    fn close(mut self: Box<Self>, row_order: Option<&[u32]>) -> Result<EncodedChunk, ParquetError> {
        if let Some(row_order) = row_order {
            self.reorder_buffered_rows(row_order);
            self.write_buffered_rows()?;
        }
        let result = self.writer.close()?;
        let buffer = std::mem::replace(&mut *self.buffer.0.lock(), TrackedWrite::new(Vec::new()));
        Ok(EncodedChunk::Bytes(buffer.into_inner()?.into(), result))
    }
}

/// Collects the pages of a column chunk in memory.
#[derive(Clone)]
struct ChunkBuffer(Arc<Mutex<TrackedWrite<Vec<u8>>>>);

impl PageWriter for ChunkBuffer {
    fn write_page(&mut self, page: CompressedPage) -> Result<PageWriteSpec, ParquetError> {
        SerializedPageWriter::new(&mut self.0.lock()).write_page(page)
    }

    fn close(&mut self) -> Result<(), ParquetError> {
        Ok(())
    }
}
