//! RCFile: row groups, each a key that holds the length of every value, and then each column's concatenated values.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use bytes::Bytes;
use skep_codec::Codec;
use skep_types::{Error, Result, SpanBuffer};

use super::blocks::{self, Block};
use super::header::{
    self, Marker, SyncedFile, compress_bytes, corrupt_data_error, decompress_bytes, read_size, read_text,
};
use super::splice::{self, Framing};
use crate::in_order::{Chunk, SequentialChunks};
use crate::malformed::Malformed;
use crate::scan::{add_file_context, scan_file};
use crate::serde::{ColumnSerde, FieldSpan};
use crate::source::SourceReader;
use crate::table::Table;
use crate::{Batches, FileWriter, Format, MergeInput, ReadRequest, Source, varint};

const GROUP_BYTES: usize = 4 << 20;
/// Far more than a row group of Hive's 4 MiB has, unless nearly all its values are empty.
const MAX_GROUP_ROWS: usize = 1 << 26;

#[derive(Clone)]
pub struct RcFile {
    pub table: Arc<Table>,
    pub serde: Arc<dyn ColumnSerde>,
}

impl Format for RcFile {
    fn name(&self) -> &'static str {
        "RCFILE"
    }

    fn is_splittable(&self, _file_name: &str) -> bool {
        true
    }

    fn read(&self, source: Arc<dyn Source>, range: Range<u64>, request: &ReadRequest) -> Result<Batches> {
        scan_file(&self.table, &source, request, || {
            let (mut file, format, source) = (open(&source, &range)?, self.clone(), source.clone());
            let read = move || {
                let group = file.as_mut().map_or(Ok(None), |file| format.next_group(&source, file))?;
                Ok(group.map(|group| Box::new(group) as _))
            };
            Ok(SequentialChunks::boxed(&range, Box::new(read)))
        })
    }

    fn detect_compression(&self, source: &Arc<dyn Source>) -> Result<String> {
        let file = open(source, &(0..0)).map_err(|error| add_file_context(error, source.name()))?;
        Ok(file.and_then(|file| file.codec).map_or("none", Codec::name).into())
    }

    fn validate_file(&self, source: &Arc<dyn Source>) -> Result<()> {
        crate::check::check_container(source, self.name())?;
        self.detect_compression(source).map(drop)
    }

    fn extension(&self) -> &'static str {
        ""
    }

    fn get_merge_key(&self, source: &Arc<dyn Source>, is_sorted: bool) -> Result<Option<u64>> {
        splice::get_merge_key(self, source, is_sorted, inspect_header)
    }

    fn merge_files(&self, input: MergeInput, output: File) -> Result<()> {
        splice::merge_files(self, &self.table, input, output, inspect_header)
    }

    fn is_rewrite_lossless(&self, source: &Arc<dyn Source>) -> Result<bool> {
        let Some(mut file) = open(source, &(0..source.size()))? else { return Ok(true) };
        while let Some(mut group) = self.next_group(source, &mut file)? {
            if !group.is_round_trip()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn create_writer(&self, file: File) -> Result<Arc<dyn FileWriter>> {
        let (codec, count, serde) = (self.table.options.output_codec, self.table.columns.len(), self.serde.clone());
        let mut header = vec![b'R', b'C', b'F', 1, u8::from(codec.is_some())];
        let marker =
            header::write_header_suffix(codec, &[("hive.io.rcfile.column.number", &count.to_string())], &mut header);
        let group_bytes = self.table.get_number(&["hive.io.rcfile.record.buffer.size"])?.unwrap_or(GROUP_BYTES);
        blocks::create(file, &header, group_bytes, move || {
            Box::new(Columns { serde: serde.clone(), codec, marker, columns: vec![Default::default(); count] })
        })
    }
}

fn open(source: &Arc<dyn Source>, range: &Range<u64>) -> Result<Option<SyncedFile>> {
    let mut reader = SourceReader::new(source.clone(), 0).with_read_size(16 << 10);
    if reader.is_at_end() {
        return Ok(None);
    }
    let magic = reader.bytes(4)?;
    let is_compressed = match &magic[..] {
        b"RCF\x01" => reader.bytes(1)?[0] != 0,
        // The first version had a SequenceFile's header.
        b"SEQ\x06" if read_text(&mut reader)?.ends_with(b"RCFile$KeyBuffer") => {
            read_text(&mut reader)?;
            reader.bytes(2)?[0] != 0
        }
        _ => return Err(Error::execution("it is not an RCFile")),
    };
    SyncedFile::new(source, reader, is_compressed, range).map(Some)
}

fn inspect_header(source: &Arc<dyn Source>) -> Result<(Framing, u64)> {
    Ok((Framing::RcFile, open(source, &(0..0))?.ok_or_else(|| corrupt_data_error("it is empty"))?.reader.position()))
}

impl RcFile {
    fn next_group(&self, source: &Arc<dyn Source>, file: &mut SyncedFile) -> Result<Option<Group>> {
        if !file.has_next()? {
            return Ok(None);
        }
        let (reader, malformed) = (&mut file.reader, || corrupt_data_error("a row group's key is malformed"));
        let (_record_length, _key_length, stored_length) = (read_size(reader)?, read_size(reader)?, read_size(reader)?);
        let key = decompress_bytes(file.codec, reader.bytes(stored_length)?)?;
        let mut rest = &key[..];
        let rows =
            varint::read_hadoop_length(&mut rest).filter(|rows| *rows <= MAX_GROUP_ROWS).ok_or_else(malformed)?;
        let mut columns = Vec::new();
        while !rest.is_empty() {
            let mut length = || varint::read_hadoop_length(&mut rest).ok_or_else(malformed);
            let (stored, _uncompressed, lengths) = (length()?, length()?, length()?);
            let start = reader.position();
            reader.skip(stored)?;
            columns.push((start..reader.position(), key.slice_ref(rest.split_off(..lengths).ok_or_else(malformed)?)));
        }
        Ok(Some(Group { format: self.clone(), source: source.clone(), codec: file.codec, rows, columns }))
    }
}

struct Group {
    format: RcFile,
    source: Arc<dyn Source>,
    codec: Option<Codec>,
    rows: usize,
    /// Where each column is, and its encoded lengths.
    columns: Vec<(Range<u64>, Bytes)>,
}

impl Group {
    /// Whether the table declares every column, and serializing its values reproduces the stored bytes.
    fn is_round_trip(&mut self) -> Result<bool> {
        if self.columns.len() > self.format.table.columns.len() {
            return Ok(false);
        }
        for column in 0..self.columns.len() {
            let (array, mut serialized) = (self.decode_column(column)?.0, Vec::new());
            let write_value = self.format.serde.create_column_writer(&array, column)?;
            (0..self.rows).for_each(|row| write_value(row, &mut serialized));
            if serialized != decompress_bytes(self.codec, self.source.read(self.columns[column].0.clone())?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Chunk for Group {
    fn row_count(&self) -> usize {
        self.rows
    }

    fn decode_column(&mut self, column: usize) -> Result<(ArrayRef, Malformed)> {
        let Some((range, lengths)) = self.columns.get(column) else {
            return Ok((
                new_null_array(&self.format.table.columns[column].ty.arrow_type(), self.rows),
                Malformed::default(),
            ));
        };
        let bytes = decompress_bytes(self.codec, self.source.read(range.clone())?)?;
        let spans = read_spans(lengths, self.rows, bytes.len())
            .ok_or_else(|| corrupt_data_error("a column's lengths are malformed"))?;
        let mut malformed = Malformed::default();
        Ok((self.format.serde.parse_column(&SpanBuffer::new(bytes), spans, column, &mut malformed)?, malformed))
    }
}

/// A negative length is the complement of how many more times the one before it occurs.
fn read_spans(mut lengths: &[u8], rows: usize, total: usize) -> Option<Vec<FieldSpan>> {
    let (mut spans, mut length, mut end) = (Vec::new(), 0, 0usize);
    while spans.len() < rows {
        let repeats = match varint::read_hadoop(&mut lengths)? {
            repeats @ ..0 => !repeats as usize,
            next => {
                length = next as usize;
                1
            }
        };
        for _ in 0..repeats.min(rows - spans.len()) {
            end = end.checked_add(length).filter(|end| *end <= total)?;
            spans.push(FieldSpan::new(end - length..end));
        }
    }
    Some(spans)
}

struct Columns {
    serde: Arc<dyn ColumnSerde>,
    codec: Option<Codec>,
    marker: Marker,
    /// Each column's values, and their lengths.
    columns: Vec<(Vec<u8>, Vec<u32>)>,
}

impl Block for Columns {
    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        for (column, ((bytes, lengths), array)) in self.columns.iter_mut().zip(batch.columns()).enumerate() {
            let write = self.serde.create_column_writer(array, column)?;
            for row in 0..array.len() {
                let start = bytes.len();
                write(row, bytes);
                lengths.push((bytes.len() - start) as u32);
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.columns.iter().map(|(bytes, _)| bytes.len()).sum()
    }

    fn encode(self: Box<Self>, rows: usize) -> Result<Vec<u8>> {
        let (mut key, mut values) = (Vec::new(), Vec::new());
        varint::write_hadoop(rows as i64, &mut key);
        for (bytes, lengths) in self.columns {
            let mut runs = Vec::new();
            for run in lengths.chunk_by(|left, right| left == right) {
                varint::write_hadoop(run[0].into(), &mut runs);
                if run.len() > 1 {
                    varint::write_hadoop(!(run.len() as i64 - 1), &mut runs);
                }
            }
            let (uncompressed_length, stored) = (bytes.len(), compress_bytes(self.codec, bytes)?);
            varint::write_hadoop(stored.len() as i64, &mut key);
            varint::write_hadoop(uncompressed_length as i64, &mut key);
            varint::write_hadoop_bytes(&runs, &mut key);
            values.extend_from_slice(&stored);
        }
        let (key_length, key) = (key.len(), compress_bytes(self.codec, key)?);
        let lengths = [key_length + values.len(), key_length, key.len()].map(|length| (length as u32).to_be_bytes());
        Ok([&self.marker, lengths.as_flattened(), &key, &values].concat())
    }
}
