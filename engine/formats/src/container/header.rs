//! What SequenceFile and RCFile share: the end of the header, and the sync markers by which a range finds its records.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use skep_codec::Codec;
use skep_types::{Error, Result};

use crate::source::SourceReader;
use crate::{Source, varint};

/// A record length of -1, and then the file's own 16 random bytes.
pub type Marker = [u8; 20];

pub fn corrupt_data_error(cause: &str) -> Error {
    Error::execution(format!("the file is damaged ({cause})"))
}

pub fn read_int(reader: &mut SourceReader) -> Result<i32> {
    Ok(reader.bytes(4)?.iter().fold(0, |value, byte| value << 8 | i32::from(*byte)))
}

pub fn read_size(reader: &mut SourceReader) -> Result<usize> {
    usize::try_from(read_int(reader)?).map_err(|_| corrupt_data_error("a length is negative"))
}

pub fn read_count(reader: &mut SourceReader) -> Result<usize> {
    let first = reader.bytes(1)?[0];
    let bytes = [&[first], &reader.bytes(varint::hadoop_size(first) - 1)?[..]].concat();
    varint::read_hadoop_length(&mut bytes.as_slice()).ok_or_else(|| corrupt_data_error("a length is negative"))
}

pub fn read_text(reader: &mut SourceReader) -> Result<Bytes> {
    let length = read_count(reader)?;
    reader.bytes(length)
}

/// Appends the codec, the metadata and the sync bytes, and returns the marker.
pub fn write_header_suffix(codec: Option<Codec>, metadata: &[(&str, &str)], header: &mut Vec<u8>) -> Marker {
    if let Some(codec) = codec {
        varint::write_hadoop_bytes(codec.class_name().as_bytes(), header);
    }
    header.extend((metadata.len() as u32).to_be_bytes());
    metadata
        .iter()
        .flat_map(|(key, value)| [key, value])
        .for_each(|text| varint::write_hadoop_bytes(text.as_bytes(), header));
    let mut marker: Marker = rand::random();
    marker[..4].fill(0xff);
    header.extend(&marker[4..]);
    marker
}

/// The records from one marker to the next belong to the range in which that marker starts.
pub struct SyncedFile {
    pub reader: SourceReader,
    pub codec: Option<Codec>,
    marker: Marker,
    end: u64,
    has_ended: bool,
}

impl SyncedFile {
    /// Reads the rest of the header, and moves to the range's first record.
    pub fn new(
        source: &Arc<dyn Source>,
        mut reader: SourceReader,
        is_compressed: bool,
        range: &Range<u64>,
    ) -> Result<Self> {
        let mut codec = None;
        if is_compressed {
            let class = String::from_utf8_lossy(&read_text(&mut reader)?).into_owned();
            codec =
                Some(Codec::from_class_name(&class).ok_or_else(|| Error::unsupported(format!("The codec {class}")))?);
        }
        for _ in 0..read_size(&mut reader)? * 2 {
            read_text(&mut reader)?;
        }
        let mut marker = [0xff; 20];
        marker[4..].copy_from_slice(&reader.bytes(16)?);

        if range.start > 0 {
            reader = SourceReader::new(source.clone(), range.start.max(reader.position()));
            reader.find(&marker)?;
        }
        Ok(Self { reader, codec, marker, end: range.end, has_ended: range.is_empty() })
    }

    /// Skips a marker, if one is next, and returns whether the range has more records.
    pub fn has_next(&mut self) -> Result<bool> {
        while !self.has_ended && !self.reader.is_at_end() {
            if self.reader.peek(4)? != &self.marker[..4] {
                return Ok(true);
            }
            self.has_ended = self.reader.position() >= self.end;
            if self.reader.bytes(self.marker.len())? != self.marker[..] {
                return Err(corrupt_data_error("a sync marker is wrong"));
            }
        }
        Ok(false)
    }
}

pub fn decompress_bytes(codec: Option<Codec>, stored: Bytes) -> Result<Bytes> {
    let (Some(codec), mut uncompressed) = (codec, Vec::new()) else { return Ok(stored) };
    codec.decompress(&stored, &mut uncompressed)?;
    Ok(uncompressed.into())
}

pub fn compress_bytes(codec: Option<Codec>, uncompressed: Vec<u8>) -> Result<Vec<u8>> {
    let (Some(codec), mut stored) = (codec, Vec::new()) else { return Ok(uncompressed) };
    codec.compress(&uncompressed, &mut stored)?;
    Ok(stored)
}
