//! Avro tables. A file's schema is the writer's, and the table's is the reader's.
//!
//! One pass over a block finds where each field lies ([`binary`]), and only the projected fields are decoded ([`decode`]).
//! The Avro libraries discard Hive's `char` and `varchar` logical types and reject schemas that Hive accepts.

mod binary;
mod container;
mod decode;
mod encode;
mod resolve;
mod schema;
mod schema_parser;
mod time;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use container::{COMPRESSIONS, Compression, Marker, Reader};
use decode::{Decoder, SplitRecords};
use schema::Field;
use schema_parser::parse_fields;
use skep_codec::Codec;
use skep_types::{Column, Error, Result, SpanBuffer};
use time::TimeConversion;

use crate::container::blocks::{self, Block};
use crate::container::splice;
use crate::in_order::{Chunk, SequentialChunks};
use crate::malformed::Malformed;
use crate::scan::{add_file_context, scan_file};
use crate::serde::FieldSpan;
use crate::table::Table;
use crate::{Batches, Descriptor, FileWriter, Format, MergeInput, ReadRequest, Source, check};

const BLOCK_BYTES: usize = 128 << 10;
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Avro {
    table: Arc<Table>,
    schema: Arc<str>,
    fields: Arc<[Field]>,
}

/// The text of the table's own schema. The engine fetches `avro.schema.url` into `avro.schema.literal`.
fn get_schema_literal(descriptor: &Descriptor) -> Result<Option<&str>> {
    let get_property = |key: &str| descriptor.properties.get(key).map(String::as_str).filter(|value| *value != "none");
    match (get_property("avro.schema.literal"), get_property("avro.schema.url")) {
        (None, Some(url)) => Err(Error::unsupported(format!("The avro.schema.url {url}"))),
        (literal, _) => Ok(literal),
    }
}

pub(crate) fn declared_columns(descriptor: &Descriptor) -> Result<Option<Vec<Column>>> {
    get_schema_literal(descriptor)?.map(|text| Ok(schema::to_columns(&parse_fields(text)?))).transpose()
}

impl Avro {
    pub fn new(table: Arc<Table>, descriptor: &Descriptor) -> Result<Self> {
        let schema = get_schema_literal(descriptor)?
            .map_or_else(|| schema::derive_schema(&table.columns), |text| Ok(text.into()))?;
        Ok(Self { fields: parse_fields(&schema)?.into(), schema: schema.into(), table })
    }

    fn open(&self, source: &Arc<dyn Source>, range: &Range<u64>) -> Result<Option<OpenFile>> {
        if source.size() == 0 {
            return Ok(None);
        }
        let reader = Reader::new(source, range)?;
        let schema = reader.metadata.get("avro.schema").map_or("", String::as_str);
        let fields = parse_fields(schema).map_err(|error| Error::execution(error.message))?;
        let decoder =
            Decoder { session_zone: self.table.options.zone, time: TimeConversion::new(&self.table, &reader.metadata) };
        Ok(Some(OpenFile { format: self.clone(), reader, fields: fields.into(), decoder }))
    }
}

impl Format for Avro {
    fn name(&self) -> &'static str {
        "AVRO"
    }

    fn is_splittable(&self, _file_name: &str) -> bool {
        true
    }

    fn read(&self, source: Arc<dyn Source>, range: Range<u64>, request: &ReadRequest) -> Result<Batches> {
        scan_file(&self.table, &source, request, || {
            let mut file = self.open(&source, &range)?;
            Ok(SequentialChunks::boxed(&range, Box::new(move || file.as_mut().map_or(Ok(None), OpenFile::next_chunk))))
        })
    }

    fn detect_compression(&self, source: &Arc<dyn Source>) -> Result<String> {
        let file = self.open(source, &(0..0)).map_err(|error| add_file_context(error, source.name()))?;
        let codec = file.and_then(|file| Codec::from_class_name(file.reader.metadata.get("avro.codec")?));
        Ok(codec.map_or("none", Codec::name).into())
    }

    fn validate_file(&self, source: &Arc<dyn Source>) -> Result<()> {
        check::check_container(source, self.name())?;
        let Some(file) = self.open(source, &(0..0)).map_err(|error| add_file_context(error, source.name()))? else {
            return Ok(());
        };
        let is_stored = |column: &Column| resolve::match_field(&file.fields, &self.fields, &column.name).0.is_some();
        let names = file.fields.iter().map(|field| field.name.as_str());
        check::ensure_matching_column(&self.table, names, self.table.columns.iter().any(is_stored))
            .map_err(|error| check::add_file_context(error, source))
    }

    fn extension(&self) -> &'static str {
        ""
    }

    fn get_merge_key(&self, source: &Arc<dyn Source>, is_sorted: bool) -> Result<Option<u64>> {
        splice::get_merge_key(self, source, is_sorted, splice::inspect_avro_header)
    }

    fn merge_files(&self, input: MergeInput, output: File) -> Result<()> {
        splice::merge_files(self, &self.table, input, output, splice::inspect_avro_header)
    }

    fn is_rewrite_lossless(&self, source: &Arc<dyn Source>) -> Result<bool> {
        let (_, schema) = splice::read_avro_header(source).map_err(|error| add_file_context(error, source.name()))?;
        Ok(schema == self.schema.as_bytes())
    }

    fn create_writer(&self, file: File) -> Result<Arc<dyn FileWriter>> {
        let (codec, compression) = match (self.table.options.output_codec, self.table.get_property("avro.output.codec"))
        {
            (None, None) => COMPRESSIONS[0].1,
            _ => self.table.get_choice(&["avro.output.codec"], &COMPRESSIONS)?.unwrap_or(COMPRESSIONS[1].1),
        };
        let zone_name = self.table.options.zone.to_string();
        let metadata = [
            ("avro.schema", &*self.schema),
            ("avro.codec", codec),
            ("writer.time.zone", &zone_name),
            ("writer.proleptic", "true"),
        ];
        let (format, marker) = (self.clone(), rand::random());
        blocks::create(file, &container::encode_header(&metadata, &marker), BLOCK_BYTES, move || {
            Box::new(Records { format: format.clone(), compression, marker, bytes: Vec::new() })
        })
    }
}

struct OpenFile {
    format: Avro,
    reader: Reader,
    fields: Arc<[Field]>,
    decoder: Decoder,
}

impl OpenFile {
    fn next_chunk(&mut self) -> Result<Option<Box<dyn Chunk>>> {
        let (mut bytes, mut rows, mut spans) = (Vec::new(), 0, vec![Vec::new(); self.fields.len()]);
        while bytes.len().max(rows) < CHUNK_BYTES {
            let start = bytes.len();
            let Some(count) = self.reader.next_block(&mut bytes)? else { break };
            let mut input = &bytes[start..];
            let split = |_| binary::split_record(&bytes, &mut input, &self.fields, &mut spans);
            if count > (bytes.len() - start).max(CHUNK_BYTES)
                || (0..count).try_for_each(split).is_none()
                || !input.is_empty()
            {
                return Err(binary::corrupt_value_error());
            }
            rows += count;
        }
        let (format, fields, decoder) = (self.format.clone(), self.fields.clone(), self.decoder);
        Ok((rows > 0)
            .then(|| Box::new(Rows { format, fields, decoder, buffer: SpanBuffer::new(bytes), rows, spans }) as _))
    }
}

struct Rows {
    format: Avro,
    fields: Arc<[Field]>,
    decoder: Decoder,
    buffer: SpanBuffer,
    rows: usize,
    spans: Vec<Vec<FieldSpan>>,
}

impl Chunk for Rows {
    fn row_count(&self) -> usize {
        self.rows
    }

    fn decode_column(&mut self, column: usize) -> Result<(ArrayRef, Malformed)> {
        let records =
            SplitRecords { buffer: &self.buffer, fields: &self.fields, field_spans: &self.spans, row_count: self.rows };
        let array = self.decoder.decode_field(&records, &self.format.fields, &self.format.table.columns[column])?;
        Ok((array, Malformed::default()))
    }
}

struct Records {
    format: Avro,
    compression: Compression,
    marker: Marker,
    bytes: Vec<u8>,
}

impl Block for Records {
    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let encoder = encode::Encoder::new(self.format.table.options.zone);
        let write = encoder.create_record_writer(batch.columns(), &self.format.table.columns, &self.format.fields)?;
        (0..batch.num_rows()).for_each(|row| write(row, &mut self.bytes));
        encoder.get_result()
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn encode(self: Box<Self>, rows: usize) -> Result<Vec<u8>> {
        container::encode_block(rows, &self.bytes, self.compression, &self.marker)
    }
}
