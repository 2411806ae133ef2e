//! A Parquet file's footer, matched with a table's columns.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parquet::basic::{Repetition, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use skep_types::{Error, Result};

use super::convert::Conversion;
use super::lenient_footer::strip_optional_fields;
use super::time::TimeEncoding;
use super::writer_version::WriterVersion;
use super::{catch_library_panic, corrupt_data_error, from_parquet_error};
use crate::source::{SourceReader, buffer_if_small};
use crate::table::Table;
use crate::{FileIdentity, Source, cache, evolve};

/// The nonce and tag that follow the plaintext footer of a file with encrypted columns.
const FOOTER_SIGNATURE_BYTES: usize = 28;
const MAX_DICTIONARY_HEADER_BYTES: i64 = 100;

#[derive(Clone)]
pub struct Input(Arc<dyn Source>);

impl Input {
    pub fn identity(&self) -> FileIdentity {
        self.0.identity()
    }

    /// The serialized `FileMetaData`.
    fn read_footer(&self) -> Result<Bytes> {
        let end = self.len().checked_sub(8).ok_or_else(|| corrupt_data_error("it is shorter than a footer"))?;
        let length = match self.0.read(end..end + 8)?.split_first_chunk() {
            Some((length, b"PAR1")) => u32::from_le_bytes(*length),
            Some((_, b"PARE")) => return Err(encryption_error()),
            _ => return Err(corrupt_data_error("it does not end with PAR1")),
        };
        self.0.read(
            end.checked_sub(length.into()).ok_or_else(|| corrupt_data_error("its footer is longer than the file"))?
                ..end,
        )
    }
}

impl Length for Input {
    fn len(&self) -> u64 {
        self.0.size()
    }
}

impl ChunkReader for Input {
    type T = SourceReader;

    /// Only page headers are read this way.
    fn get_read(&self, start: u64) -> Result<SourceReader, ParquetError> {
        Ok(SourceReader::new(self.0.clone(), start).with_read_size(512))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.0.read(start..start.saturating_add(length as u64)).map_err(|error| ParquetError::General(error.message))
    }
}

pub struct Footer {
    pub metadata: ParquetMetaData,
    /// Whether `metadata` lacks the fields that [`strip_optional_fields`] removes.
    pub is_stripped: bool,
    pub writer: WriterVersion,
    /// For each top-level field that is primitive and not repeated, its leaf index.
    pub leaves: Vec<Option<usize>>,
    physical_schema: OnceLock<Result<SchemaDescriptor>>,
}

pub fn encryption_error() -> Error {
    Error::unsupported("An encrypted Parquet file")
}

/// Corrects the offsets, sizes and row counts that known writers record wrongly, and validates the rest.
fn repair_row_group(mut group: RowGroupMetaData, writer: &WriterVersion, file_size: i64) -> Result<RowGroupMetaData> {
    for chunk in group.columns_mut() {
        let data_offset = chunk.data_page_offset();
        // An offset of 0 represents no page. A dictionary page precedes the data pages.
        let dictionary_offset =
            chunk.dictionary_page_offset().filter(|offset| *offset > 0 && (*offset < data_offset || data_offset == 0));
        let (start, mut size) = (dictionary_offset.unwrap_or(data_offset), chunk.compressed_size());
        if ![start, size].iter().all(|value| (0..=file_size).contains(value)) {
            return Err(corrupt_data_error("a row group lies past its end"));
        }
        if writer.omits_dictionary_header_size() {
            size = (size + MAX_DICTIONARY_HEADER_BYTES).min(file_size - start);
        }
        if (dictionary_offset, size) != (chunk.dictionary_page_offset(), chunk.compressed_size()) {
            let builder = chunk.clone().into_builder().set_dictionary_page_offset(dictionary_offset);
            *chunk = builder.set_total_compressed_size(size).build().map_err(from_parquet_error)?;
        }
    }
    let flat_chunk = group.columns().iter().find(|chunk| chunk.column_descr().max_rep_level() == 0);
    if let Some(row_count) = flat_chunk.map(|chunk| chunk.num_values()).filter(|_| group.num_rows() == 0) {
        group = group.into_builder().set_num_rows(row_count).build().map_err(from_parquet_error)?;
    }
    if !(0..1 << 40).contains(&group.num_rows()) {
        return Err(corrupt_data_error(format!("a row group has {} rows", group.num_rows())));
    }
    Ok(group)
}

impl Footer {
    fn load(input: &Input) -> Result<(Self, usize)> {
        let bytes = input.read_footer()?;
        let decoded = ParquetMetaDataReader::decode_metadata(&bytes);
        let is_stripped = decoded.is_err();
        let metadata = decoded
            .or_else(|error| ParquetMetaDataReader::decode_metadata(&strip_optional_fields(&bytes).ok_or(error)?))
            .map_err(from_parquet_error)?;
        let writer = WriterVersion::parse(metadata.file_metadata().created_by());
        let mut builder = metadata.into_builder();
        let groups = builder.take_row_groups().into_iter();
        let groups = groups.map(|group| repair_row_group(group, &writer, input.len() as i64)).collect::<Result<_>>()?;
        let metadata = builder.set_row_groups(groups).build();
        let schema = metadata.file_metadata().schema_descr();
        let mut leaves = vec![None; schema.root_schema().get_fields().len()];
        for leaf in (0..schema.num_columns()).filter(|leaf| schema.get_column_root(*leaf).is_primitive()) {
            leaves[schema.get_column_root_idx(leaf)] = (schema.column(leaf).max_rep_level() == 0).then_some(leaf);
        }
        let bytes = metadata.memory_size() * 2;
        Ok((Self { metadata, is_stripped, writer, leaves, physical_schema: OnceLock::new() }, bytes))
    }

    pub fn fields(&self) -> &[TypePtr] {
        self.metadata.file_metadata().schema().get_fields()
    }

    /// The schema without annotations, by which the Arrow reader returns physical values.
    pub fn get_physical_schema(&self) -> Result<&SchemaDescriptor> {
        let build = || without_annotations(self.metadata.file_metadata().schema()).map(SchemaDescriptor::new);
        self.physical_schema.get_or_init(|| build().map_err(from_parquet_error)).as_ref().map_err(Error::clone)
    }

    /// Hive's test for a writer that stores INT96 in UTC.
    pub fn is_from_parquet_mr(&self) -> bool {
        self.metadata.file_metadata().created_by().is_some_and(|name| name.starts_with("parquet-mr"))
    }

    pub fn get_metadata_value(&self, key: &str) -> Option<&str> {
        let pairs = self.metadata.file_metadata().key_value_metadata()?;
        pairs.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_deref().unwrap_or_default())
    }
}

/// An INT96 becomes twelve bytes, which are encoded alike.
pub fn without_annotations(ty: &Type) -> Result<TypePtr, ParquetError> {
    let info = ty.get_basic_info();
    let repetition = if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED };
    Ok(Arc::new(match ty {
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(|field| without_annotations(field)).collect::<Result<_, _>>()?;
            Type::group_type_builder(ty.name()).with_repetition(repetition).with_fields(fields).build()?
        }
        &Type::PrimitiveType { physical_type, type_length, .. } => {
            let (physical, length) = match physical_type {
                Physical::INT96 => (Physical::FIXED_LEN_BYTE_ARRAY, 12),
                other => (other, type_length),
            };
            Type::primitive_type_builder(ty.name(), physical).with_repetition(repetition).with_length(length).build()?
        }
    }))
}

pub struct OpenFile {
    pub table: Arc<Table>,
    pub input: Input,
    pub footer: Arc<Footer>,
    /// The file's top-level field for each of the table's columns.
    pub stored: Vec<Option<usize>>,
    pub conversion: Conversion,
}

impl OpenFile {
    /// `None` for a file of no bytes, as Hive leaves for an empty bucket.
    pub fn new(table: Arc<Table>, source: &Arc<dyn Source>) -> Result<Option<Self>> {
        if source.size() == 0 {
            return Ok(None);
        }
        let input = Input(buffer_if_small(source));
        let footer =
            cache::get_or_load_footer(source.identity(), None, || catch_library_panic(|| Footer::load(&input)))?;
        let by_position = table.get_flag("parquet.column.index.access") == Some(true);
        let names: Vec<_> = footer.fields().iter().map(|field| field.name()).collect();
        let stored = if by_position {
            evolve::match_by_position(names.len(), table.columns.len())
        } else {
            table.history.match_columns(&names, &table.columns, None)
        };
        let conversion = Conversion { zone: table.options.zone, time: TimeEncoding::new(&footer, &table), by_position };
        Ok(Some(Self { table, input, footer, stored, conversion }))
    }

    /// Whether some columns are encrypted under a plaintext footer. The library drops the fields that say so, but
    /// only such a footer ends with a signature. This reads the footer again.
    pub fn is_encrypted(&self) -> bool {
        self.input.read_footer().is_ok_and(|bytes| {
            let unsigned = &bytes[..bytes.len().saturating_sub(FOOTER_SIGNATURE_BYTES)];
            unsigned.last() == Some(&0) && strip_optional_fields(unsigned).is_some()
        })
    }
}
