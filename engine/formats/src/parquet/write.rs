//! Writes Parquet that Hive 3.1 can read: timestamps as INT96 and decimals as bytes. Each thread fills its own row
//! groups.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use hashbrown::HashSet;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Repetition;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, ColumnPath, Type, TypePtr};
use skep_types::Result;

use super::dictionary::DictionaryChunk;
use super::output::{CREATED_BY, EncodedChunk, MAX_GROUP_ROWS, Output, write_error};
use super::schema::{build_arrow_field, build_parquet_field, relabel_chunk, to_encodable_schema, to_stored_array};
use super::time;
use crate::table::Table;
use crate::{FileWriter, ThreadWriter};

pub struct ParquetFile {
    table: Arc<Table>,
    output: Output,
    /// The schema by which columns are encoded: the library cannot write INT96 from Arrow.
    encoding: TypePtr,
    stored: SchemaRef,
}

impl ParquetFile {
    pub fn new(table: Arc<Table>, file: File) -> Result<Self> {
        let fields =
            table.columns.iter().map(|column| build_parquet_field(&column.name, &column.ty, Repetition::OPTIONAL));
        let schema = Type::group_type_builder("hive_schema")
            .with_fields(fields.collect::<Result<_>>()?)
            .build()
            .map_err(write_error)?;
        let empty = RecordBatch::new_empty(table.schema.clone());
        let stored = table.columns.iter().zip(empty.columns()).map(|(column, array)| {
            Ok(build_arrow_field(&column.name, &to_stored_array(array, &column.ty, table.options.zone)?, true))
        });
        let stored = Arc::new(Schema::new(stored.collect::<Result<Vec<_>>>()?));
        let encoding = Type::group_type_builder(schema.name())
            .with_fields(to_encodable_schema(schema.get_fields()).map_err(write_error)?);
        Ok(Self {
            encoding: Arc::new(encoding.build().map_err(write_error)?),
            stored,
            output: Output::new(&table, Arc::new(schema), CREATED_BY, file)?,
            table,
        })
    }

    /// The encoders of a row group that starts with `sample`.
    fn create_encoders(&self, sample: &RecordBatch) -> Result<Vec<Encoder>, ParquetError> {
        let (mut properties, mut dictionary_chunks) =
            (WriterProperties::clone(&self.output.properties).into_builder(), Vec::new());
        let is_tuned = self.table.get_setting(&["parquet.page.size", "parquet.dictionary.page.size"]).is_some();
        for (column, array) in self.table.columns.iter().zip(sample.columns()) {
            let path = ColumnPath::from(vec![column.name.clone()]);
            let has_dictionary = self.output.properties.dictionary_enabled(&path) && !has_high_cardinality(array);
            let chunk = DictionaryChunk::new(&column.ty, self.output.properties.compression(&path));
            dictionary_chunks.push(chunk.filter(|_| has_dictionary && !is_tuned));
            properties = properties.set_column_dictionary_enabled(path, has_dictionary);
        }
        let model = SerializedFileWriter::new(std::io::sink(), self.encoding.clone(), Arc::new(properties.build()))?;
        let leaves = ArrowRowGroupWriterFactory::try_new(&model, self.stored.clone())?.create_column_writers(0)?;
        let encoder = |(index, leaf)| match dictionary_chunks[model.schema_descr().get_column_root_idx(index)].take() {
            Some(chunk) => Encoder::Dictionary(Box::new(chunk)),
            None => Encoder::Library(Box::new(leaf)),
        };
        Ok(leaves.into_iter().enumerate().map(encoder).collect())
    }

    fn append(&self, encoders: Vec<Encoder>) -> Result<(), ParquetError> {
        let close = |(encoder, column): (Encoder, ColumnDescPtr)| match encoder {
            Encoder::Dictionary(chunk) => chunk.close(column),
            Encoder::Library(writer) => {
                let mut chunk = writer.close()?;
                chunk.close_mut().metadata = relabel_chunk(&chunk.close().metadata, column)?;
                Ok(EncodedChunk::Arrow(chunk))
            }
        };
        let chunks = encoders.into_iter().zip(self.output.leaves.iter().cloned()).map(close);
        self.output.append_row_group(chunks.collect::<Result<_, _>>()?)
    }
}

/// One leaf of a row group.
enum Encoder {
    Dictionary(Box<DictionaryChunk>),
    Library(Box<ArrowColumnWriter>),
}

/// Whether a dictionary would only cost time and space, as far as a batch shows.
fn has_high_cardinality(array: &ArrayRef) -> bool {
    const MIN_SAMPLE_SIZE: usize = 2000;
    let (data, count) = (array.to_data(), array.len() - array.logical_null_count());
    let rows = (0..array.len()).filter(|row| array.is_valid(*row));
    let distinct: HashSet<&[u8]> = match (array.as_string_view_opt(), array.data_type().primitive_width()) {
        _ if count < MIN_SAMPLE_SIZE => return false,
        (Some(strings), _) => rows.map(|row| strings.value(row).as_bytes()).collect(),
        (_, Some(width)) => rows.map(|row| &data.buffers()[0][(data.offset() + row) * width..][..width]).collect(),
        _ => return false,
    };
    // A sample of n from d equally likely values has about n²/2d repeats, and d must be under half a row group.
    (count - distinct.len()) * MAX_GROUP_ROWS < count * count.min(MAX_GROUP_ROWS / 4)
}

impl FileWriter for ParquetFile {
    fn create_thread_writer(self: Arc<Self>) -> Result<Box<dyn ThreadWriter>> {
        Ok(Box::new(ParquetThreadWriter { file: self, columns: Vec::new(), rows: 0 }))
    }

    fn finish(&self) -> Result<()> {
        let metadata =
            [(time::WRITER_ZONE, self.table.options.zone.to_string()), (time::PROLEPTIC_DATES, "true".into())];
        self.output.finish(metadata.map(|(key, value)| KeyValue::new(key.into(), value)))
    }
}

struct ParquetThreadWriter {
    file: Arc<ParquetFile>,
    /// One for each leaf, made at a row group's first row.
    columns: Vec<Encoder>,
    rows: usize,
}

impl ThreadWriter for ParquetThreadWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.rows == 0 {
            self.columns = self.file.create_encoders(batch).map_err(write_error)?;
        }
        let mut writers = self.columns.iter_mut();
        for (column, array) in self.file.table.columns.iter().zip(batch.columns()) {
            let array = to_stored_array(array, &column.ty, self.file.table.options.zone)?;
            for (leaf, writer) in compute_leaves(&build_arrow_field(&column.name, &array, true), &array)
                .map_err(write_error)?
                .iter()
                .zip(&mut writers)
            {
                match writer {
                    Encoder::Dictionary(chunk) => chunk.write(&array)?,
                    Encoder::Library(writer) => writer.write(leaf).map_err(write_error)?,
                }
            }
        }
        self.rows += batch.num_rows();
        if self.rows >= MAX_GROUP_ROWS || self.buffered_bytes() >= self.file.output.max_group_bytes {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn buffered_bytes(&self) -> usize {
        let size = |encoder: &Encoder| match encoder {
            Encoder::Dictionary(chunk) => chunk.size(),
            Encoder::Library(writer) => writer.memory_size(),
        };
        self.columns.iter().map(size).sum()
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        self.file.append(std::mem::take(&mut self.columns)).map_err(write_error)
    }
}
