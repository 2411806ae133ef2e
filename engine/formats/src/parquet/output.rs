//! Appends encoded row groups to a Parquet file, and applies the codecs that need Hadoop's block framing.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::basic::Compression;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, TypePtr};
use skep_codec::Codec;
use skep_types::{Error, Result};

use crate::table::Table;
use crate::write_behind::WriteBehind;

/// Hive converts INT96 from UTC only if `created_by` starts with `parquet-mr`.
pub const CREATED_BY: &str = concat!("parquet-mr-skep version ", env!("CARGO_PKG_VERSION"), " (build release)");
pub const MAX_GROUP_ROWS: usize = 1 << 19;
const DEFAULT_GROUP_BYTES: usize = 64 << 20;
/// A column such as a session id soon outgrows Hive's 1 MiB, and its values are then written in full.
const DEFAULT_DICTIONARY_BYTES: usize = 8 << 20;

pub fn write_error(error: ParquetError) -> Error {
    Error::execution(format!("Cannot write Parquet: {error}"))
}

pub fn list_compressions() -> [(&'static str, Compression); 9] {
    [
        ("NONE", Compression::UNCOMPRESSED),
        ("UNCOMPRESSED", Compression::UNCOMPRESSED),
        ("SNAPPY", Compression::SNAPPY),
        ("GZIP", Compression::GZIP(Default::default())),
        ("ZSTD", Compression::ZSTD(Default::default())),
        ("LZ4", Compression::LZ4),
        ("LZ4_RAW", Compression::LZ4_RAW),
        ("LZO", Compression::LZO),
        ("BROTLI", Compression::BROTLI(Default::default())),
    ]
}

/// The library has no LZO, and handles LZ4 pages only as one chunk, which can exceed Hadoop's buffer.
pub fn get_hadoop_codec(compression: Compression) -> Option<Codec> {
    match compression {
        Compression::LZ4 => Some(Codec::Lz4),
        Compression::LZO => Some(Codec::Lzo),
        _ => None,
    }
}

pub enum EncodedChunk {
    Bytes(Bytes, ColumnCloseResult),
    Arrow(ArrowColumnChunk),
}

pub struct Output {
    writer: Mutex<SerializedFileWriter<Sink>>,
    schema: TypePtr,
    compression: Compression,
    pub leaves: Vec<ColumnDescPtr>,
    /// For encoders. They leave pages uncompressed if the codec is one of [`get_hadoop_codec`].
    pub properties: Arc<WriterProperties>,
    pub max_group_bytes: usize,
}

impl Output {
    pub fn new(table: &Table, schema: TypePtr, created_by: &str, file: File) -> Result<Self> {
        let compression =
            table.get_choice(&["parquet.compression"], &list_compressions())?.unwrap_or(Compression::SNAPPY);
        let dictionary_bytes = table.get_number(&["parquet.dictionary.page.size"])?.unwrap_or(DEFAULT_DICTIONARY_BYTES);
        let properties = WriterProperties::builder()
            .set_compression(get_hadoop_codec(compression).map_or(compression, |_| Compression::UNCOMPRESSED))
            .set_dictionary_enabled(table.get_flag("parquet.enable.dictionary").unwrap_or(true))
            .set_data_page_size_limit(table.get_number(&["parquet.page.size"])?.unwrap_or(1 << 20))
            .set_dictionary_page_size_limit(dictionary_bytes)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_created_by(created_by.into());
        let properties = Arc::new(properties.build());
        let writer = SerializedFileWriter::new(
            Sink { file: WriteBehind::new(file), footer: None },
            schema.clone(),
            properties.clone(),
        );
        Ok(Self {
            writer: Mutex::new(writer.map_err(write_error)?),
            leaves: SchemaDescriptor::new(schema.clone()).columns().to_vec(),
            max_group_bytes: table.get_number(&["parquet.block.size"])?.unwrap_or(DEFAULT_GROUP_BYTES),
            schema,
            compression,
            properties,
        })
    }

    /// Appends a row group, given one chunk for each leaf.
    pub fn append_row_group(&self, mut chunks: Vec<EncodedChunk>) -> Result<(), ParquetError> {
        if let Some(codec) = get_hadoop_codec(self.compression) {
            // The pages of an `ArrowColumnChunk` are accessible only by writing them to a file.
            let mut buffer = SerializedFileWriter::new(Vec::new(), self.schema.clone(), self.properties.clone())?;
            let group = write_row_group(&mut buffer, chunks)?;
            let bytes = Arc::new(Bytes::from(buffer.into_inner()?));
            let compress = |chunk| self.compress_chunk(codec, &bytes, chunk, group.num_rows() as usize);
            chunks = group.columns().iter().map(compress).collect::<Result<_, _>>()?;
        }
        write_row_group(&mut self.writer.lock(), chunks).map(drop)
    }

    fn compress_chunk(
        &self,
        codec: Codec,
        file: &Arc<Bytes>,
        chunk: &ColumnChunkMetaData,
        row_count: usize,
    ) -> Result<EncodedChunk, ParquetError> {
        let mut output = TrackedWrite::new(Vec::new());
        let (mut uncompressed_size, mut dictionary_size) = (0, None);
        for page in SerializedPageReader::new(file.clone(), chunk, row_count, None)? {
            let mut page = page?;
            let (Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) = &mut page else {
                return Err(ParquetError::NYI("a version 2 data page with a Hadoop codec".into()));
            };
            let (page_size, mut compressed) = (buf.len(), Vec::new());
            codec.compress(buf, &mut compressed)?;
            *buf = compressed.into();
            let is_dictionary = page.is_dictionary_page();
            let written = SerializedPageWriter::new(&mut output).write_page(CompressedPage::new(page, page_size))?;
            uncompressed_size += written.uncompressed_size;
            dictionary_size = dictionary_size.or(is_dictionary.then_some(written.bytes_written));
        }
        let bytes = Bytes::from(output.into_inner()?);
        let metadata = (chunk.clone().into_builder())
            .set_compression(self.compression)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_size as i64)
            .set_dictionary_page_offset(dictionary_size.map(|_| 0))
            .set_data_page_offset(dictionary_size.unwrap_or(0) as i64)
            .build()?;
        Ok(EncodedChunk::new(bytes, metadata, row_count))
    }

    pub fn finish(&self, metadata: impl IntoIterator<Item = KeyValue>) -> Result<()> {
        let mut writer = self.writer.lock();
        metadata.into_iter().for_each(|entry| writer.append_key_value_metadata(entry));
        writer.flush()?;
        writer.inner_mut().footer = Some(Vec::new());
        writer.finish().map_err(write_error)?;
        let sink = writer.inner_mut();
        let mut footer = sink.footer.take().unwrap_or_default();
        set_type_defined_orders(&mut footer, self.leaves.len())
            .ok_or_else(|| Error::internal("The Parquet footer does not end with its column orders"))?;
        Ok(sink.write_all(&footer)?)
    }
}

/// Declares `TYPE_ORDER` for every column. The library always declares newer orders for floats and INT96, and Hive
/// cannot read a float column with an order that it does not know.
fn set_type_defined_orders(footer: &mut [u8], leaf_count: usize) -> Option<()> {
    /// The stop byte of `FileMetaData`, its length and the magic number.
    const TRAILER_BYTES: usize = 9;
    /// In Thrift's compact protocol, a union whose field 1 is an empty struct.
    const TYPE_ORDER: [u8; 3] = [0x1c, 0, 0];
    let end = footer.len().checked_sub(TRAILER_BYTES)?;
    let orders = footer.get_mut(end.checked_sub(leaf_count * TYPE_ORDER.len())?..end)?;
    orders
        .as_chunks_mut()
        .0
        .iter_mut()
        .try_for_each(|order| matches!(order, [0x1c | 0x2c | 0x3c, 0, 0]).then(|| *order = TYPE_ORDER))
}

struct Sink {
    file: WriteBehind,
    /// While set, it receives the bytes instead of `file`.
    footer: Option<Vec<u8>>,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match &mut self.footer {
            Some(footer) => footer.write(bytes),
            None => self.file.write(bytes),
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.file.flush()
    }
}

impl EncodedChunk {
    /// The offsets in `metadata` are relative to the start of `bytes`.
    pub fn new(bytes: Bytes, metadata: ColumnChunkMetaData, row_count: usize) -> Self {
        let result = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: row_count as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Self::Bytes(bytes, result)
    }
}

fn write_row_group<W: Write + Send>(
    writer: &mut SerializedFileWriter<W>,
    chunks: Vec<EncodedChunk>,
) -> Result<Arc<RowGroupMetaData>, ParquetError> {
    let mut group = writer.next_row_group()?;
    for chunk in chunks {
        match chunk {
            EncodedChunk::Bytes(bytes, result) => group.append_column(&bytes, result)?,
            EncodedChunk::Arrow(chunk) => chunk.append_to_row_group(&mut group)?,
        }
    }
    group.close()
}
