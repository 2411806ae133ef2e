//! Hadoop's SequenceFile. Hive keeps a row in each value, and ignores the keys.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use skep_codec::Codec;
use skep_types::{Error, Result};

use super::blocks::{self, Block};
use super::header::{
    self, Marker, SyncedFile, compress_bytes, corrupt_data_error, decompress_bytes, read_count, read_size, read_text,
};
use super::splice::{self, Framing};
use crate::in_order::SequentialChunks;
use crate::merge::{is_round_trip, iterate_records, read_all_rows};
use crate::scan::{add_file_context, scan_file};
use crate::serde::{self, FieldSpan, Records, Serde};
use crate::source::SourceReader;
use crate::table::Table;
use crate::{Batches, FileWriter, Format, MergeInput, ReadRequest, Source, varint};

const TEXT: &str = "org.apache.hadoop.io.Text";
const BYTES: &str = "org.apache.hadoop.io.BytesWritable";
/// An empty `BytesWritable`.
const KEY: [u8; 4] = [0; 4];
/// Hadoop's size for a compressed block, and ours for a chunk.
const BLOCK_BYTES: usize = 1_000_000;

pub struct Sequence {
    pub table: Arc<Table>,
    pub serde: Arc<dyn Serde>,
    /// Whether values are written as `Text`, rather than `BytesWritable`.
    pub is_text: bool,
}

impl Format for Sequence {
    fn name(&self) -> &'static str {
        "SEQUENCEFILE"
    }

    fn is_splittable(&self, _file_name: &str) -> bool {
        true
    }

    fn read(&self, source: Arc<dyn Source>, range: Range<u64>, request: &ReadRequest) -> Result<Batches> {
        let serde = self.serde.clone();
        scan_file(&self.table, &source, request, || {
            let mut reader = Reader::new(&source, &range)?;
            let read = move || {
                let records = reader.as_mut().map(Reader::next_records).transpose()?.flatten();
                records.map(|records| serde::create_chunk(&serde, records)).transpose()
            };
            Ok(SequentialChunks::boxed(&range, Box::new(read)))
        })
    }

    fn detect_compression(&self, source: &Arc<dyn Source>) -> Result<String> {
        let reader = Reader::new(source, &(0..0)).map_err(|error| add_file_context(error, source.name()))?;
        Ok(reader.and_then(|reader| reader.file.codec).map_or("none", Codec::name).into())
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
        let batches = read_all_rows(self, &self.table, source)?;
        let Some(mut reader) = Reader::new(source, &(0..source.size()))? else { return Ok(true) };
        is_round_trip(&*self.serde, batches, iterate_records(|| reader.next_records()))
    }

    fn create_writer(&self, file: File) -> Result<Arc<dyn FileWriter>> {
        let (codec, is_text, serde) = (self.table.options.output_codec, self.is_text, self.serde.clone());
        let by_block = codec.is_some() && self.table.options.block_compression;
        let mut header = b"SEQ\x06".to_vec();
        varint::write_hadoop_bytes(BYTES.as_bytes(), &mut header);
        varint::write_hadoop_bytes(if is_text { TEXT } else { BYTES }.as_bytes(), &mut header);
        header.extend([u8::from(codec.is_some()), u8::from(by_block)]);
        let marker = header::write_header_suffix(codec, &[], &mut header);
        blocks::create(file, &header, BLOCK_BYTES, move || {
            Box::new(Values {
                serde: serde.clone(),
                codec,
                by_block,
                is_text,
                marker,
                bytes: Vec::new(),
                lengths: Vec::new(),
            })
        })
    }
}

fn inspect_header(source: &Arc<dyn Source>) -> Result<(Framing, u64)> {
    let reader = Reader::new(source, &(0..0))?.ok_or_else(|| corrupt_data_error("it is empty"))?;
    let framing = if reader.by_block { Framing::SequenceBlocks } else { Framing::SequenceRecords };
    Ok((framing, reader.file.reader.position()))
}

struct Reader {
    file: SyncedFile,
    by_block: bool,
    is_text: bool,
}

impl Reader {
    fn new(source: &Arc<dyn Source>, range: &Range<u64>) -> Result<Option<Self>> {
        let mut reader = SourceReader::new(source.clone(), 0).with_read_size(64 << 10);
        if reader.is_at_end() {
            return Ok(None);
        }
        if reader.bytes(4)? != b"SEQ\x06"[..] {
            return Err(Error::execution("it is not a SequenceFile"));
        }
        read_text(&mut reader)?;
        let is_text = match &*String::from_utf8_lossy(&read_text(&mut reader)?) {
            TEXT => true,
            BYTES => false,
            other => return Err(Error::unsupported(format!("A SequenceFile with values of class {other}"))),
        };
        let flags = reader.bytes(2)?;
        Ok(Some(Self {
            file: SyncedFile::new(source, reader, flags[0] != 0, range)?,
            by_block: flags[1] != 0,
            is_text,
        }))
    }

    fn next_records(&mut self) -> Result<Option<Records>> {
        let (mut bytes, mut spans) = (Vec::new(), Vec::new());
        while bytes.len() < BLOCK_BYTES && self.file.has_next()? {
            let (reader, codec, mut start) = (&mut self.file.reader, self.file.codec, bytes.len());
            let mut add = |bytes: &[u8], length: usize| {
                let value = bytes.get(start..).and_then(|rest| strip_length_prefix(rest.get(..length)?, self.is_text));
                spans.push(FieldSpan::from_subslice(
                    bytes,
                    value.ok_or_else(|| corrupt_data_error("a value has the wrong length"))?,
                ));
                start += length;
                Ok::<_, Error>(())
            };
            if self.by_block {
                let count = read_count(reader)?;
                let (_key_lengths, _keys) = (read_text(reader)?, read_text(reader)?);
                let lengths = decompress_bytes(codec, read_text(reader)?)?;
                bytes.extend_from_slice(&decompress_bytes(codec, read_text(reader)?)?);
                let mut lengths = &lengths[..];
                for _ in 0..count {
                    add(
                        &bytes,
                        varint::read_hadoop_length(&mut lengths)
                            .ok_or_else(|| corrupt_data_error("a block ends early"))?,
                    )?;
                }
            } else {
                let (length, key_length) = (read_size(reader)?, read_size(reader)?);
                let value = decompress_bytes(codec, reader.bytes(length)?.slice(key_length.min(length)..))?;
                bytes.extend_from_slice(&value);
                add(&bytes, value.len())?;
            }
        }
        Ok((!spans.is_empty()).then(|| Records { bytes: bytes.into(), spans: Some(spans) }))
    }
}

/// A value without the length that `Text` and `BytesWritable` start with.
fn strip_length_prefix(mut value: &[u8], is_text: bool) -> Option<&[u8]> {
    let length = if is_text {
        varint::read_hadoop_length(&mut value)?
    } else {
        u32::from_be_bytes(value.split_off(..4)?.try_into().ok()?) as usize
    };
    (length == value.len()).then_some(value)
}

struct Values {
    serde: Arc<dyn Serde>,
    codec: Option<Codec>,
    by_block: bool,
    is_text: bool,
    marker: Marker,
    bytes: Vec<u8>,
    lengths: Vec<usize>,
}

impl Block for Values {
    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let (write_row, mut record) = (self.serde.create_row_writer(batch)?, Vec::new());
        for row in 0..batch.num_rows() {
            record.clear();
            write_row(row, &mut record);
            let start = self.bytes.len();
            if self.is_text {
                varint::write_hadoop(record.len() as i64, &mut self.bytes);
            } else {
                self.bytes.extend((record.len() as u32).to_be_bytes());
            }
            self.bytes.extend_from_slice(&record);
            self.lengths.push(self.bytes.len() - start);
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn encode(self: Box<Self>, rows: usize) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        if self.by_block {
            let mut lengths = Vec::new();
            self.lengths.iter().for_each(|length| varint::write_hadoop(*length as i64, &mut lengths));
            output.extend(self.marker);
            varint::write_hadoop(rows as i64, &mut output);
            for part in [vec![KEY.len() as u8; rows], KEY.repeat(rows), lengths, self.bytes] {
                varint::write_hadoop_bytes(&compress_bytes(self.codec, part)?, &mut output);
            }
            return Ok(output);
        }
        // Hadoop's reader accepts a marker only before a record, so each run of records starts with one.
        output.extend(self.marker);
        let mut rest = &self.bytes[..];
        for length in &self.lengths {
            let (value, start) = (rest.split_off(..*length).unwrap_or_default(), output.len());
            output.extend([[0; 4], (KEY.len() as u32).to_be_bytes(), KEY].as_flattened());
            match self.codec {
                Some(codec) => codec.compress(value, &mut output)?,
                None => output.extend_from_slice(value),
            }
            let length = (output.len() - start - 8) as u32;
            output[start..start + 4].copy_from_slice(&length.to_be_bytes());
        }
        Ok(output)
    }
}
