//! Avro's object container file: a header, and then compressed blocks of records that each end with a sync marker.

use std::collections::HashMap;
use std::io::BufRead;
use std::ops::Range;
use std::sync::Arc;

use skep_codec::{Algorithm, Codec, Effort};
use skep_types::{Error, Result};

use super::binary::{for_each_item, read_bytes};
use super::encode::write_bytes;
use crate::source::SourceReader;
use crate::{Source, varint};

const MAGIC: &[u8] = b"Obj\x01";
const MAX_HEADER_BYTES: u64 = 16 << 20;

pub type Marker = [u8; 16];

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    Deflate,
    /// Followed by a CRC-32 of the uncompressed bytes.
    Snappy,
    Stream(Codec),
}

pub const COMPRESSIONS: [(&str, (&str, Compression)); 5] = [
    ("null", ("null", Compression::None)),
    ("deflate", ("deflate", Compression::Deflate)),
    ("snappy", ("snappy", Compression::Snappy)),
    ("bzip2", ("bzip2", Compression::Stream(Codec::Bzip2))),
    ("zstandard", ("zstandard", Compression::Stream(Codec::Zstd))),
];

fn corrupt_data_error(cause: &str) -> Error {
    Error::execution(format!("the Avro file is damaged ({cause})"))
}

pub fn encode_header(metadata: &[(&str, &str)], marker: &Marker) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    varint::write_signed(metadata.len() as i64, &mut header);
    metadata.iter().flat_map(|(key, value)| [key, value]).for_each(|text| write_bytes(text.as_bytes(), &mut header));
    [&header[..], &[0], marker].concat()
}

pub fn encode_block(rows: usize, uncompressed: &[u8], compression: Compression, marker: &Marker) -> Result<Vec<u8>> {
    let (mut stored, mut block) = (Vec::new(), Vec::new());
    match compression {
        Compression::None => stored.extend_from_slice(uncompressed),
        Compression::Deflate => Algorithm::Deflate.compress(uncompressed, Effort::Default, &mut stored)?,
        Compression::Snappy => {
            Algorithm::Snappy.compress(uncompressed, Effort::Default, &mut stored)?;
            stored.extend(crc32fast::hash(uncompressed).to_be_bytes());
        }
        Compression::Stream(codec) => codec.compress(uncompressed, &mut stored)?,
    }
    varint::write_signed(rows as i64, &mut block);
    write_bytes(&stored, &mut block);
    block.extend(marker);
    Ok(block)
}

/// A block belongs to the range in which the marker before it starts.
pub struct Reader {
    pub metadata: HashMap<String, String>,
    input: SourceReader,
    compression: Compression,
    marker: Marker,
    end: u64,
}

impl Reader {
    pub fn new(source: &Arc<dyn Source>, range: &Range<u64>) -> Result<Self> {
        let mut reach = 16 << 10;
        let (metadata, marker, length) = loop {
            let start = source.read(0..source.size().min(reach))?;
            let mut rest = start.strip_prefix(MAGIC).ok_or_else(|| Error::execution("it is not an Avro file"))?;
            let mut metadata = HashMap::new();
            let text = |input: &mut &[u8]| Some(String::from_utf8_lossy(read_bytes(input)?).into_owned());
            let walked = for_each_item(&mut rest, &mut |input| {
                metadata.insert(text(input)?, text(input)?);
                Some(())
            });
            match walked.and(rest.first_chunk()) {
                Some(marker) => break (metadata, *marker, start.len() - rest.len()),
                None if reach >= source.size().min(MAX_HEADER_BYTES) => {
                    return Err(corrupt_data_error("its header is cut short"));
                }
                None => reach *= 32,
            }
        };
        let codec = metadata.get("avro.codec").map_or("null", String::as_str);
        let compression = COMPRESSIONS.iter().find(|(name, _)| *name == codec);
        let compression = compression.ok_or_else(|| Error::unsupported(format!("The Avro codec '{codec}'")))?.1.1;
        let mut input = SourceReader::new(source.clone(), range.start.max(length as u64));
        input.find(&marker)?;
        Ok(Self { metadata, input, compression, marker, end: range.end })
    }

    /// Appends the next block's records, and returns their count.
    pub fn next_block(&mut self, output: &mut Vec<u8>) -> Result<Option<usize>> {
        if self.input.is_at_end() || self.input.position() >= self.end {
            return Ok(None);
        }
        self.input.skip(self.marker.len())?;
        if self.input.is_at_end() {
            return Ok(None);
        }
        let (rows, length) = (self.read_count()?, self.read_count()?);
        let stored = self.input.bytes(length)?;
        if self.input.peek(self.marker.len())? != self.marker {
            return Err(corrupt_data_error("a sync marker is wrong"));
        }
        match self.compression {
            Compression::None => output.extend_from_slice(&stored),
            Compression::Deflate => Algorithm::Deflate.decompress_unsized(&stored, output)?,
            Compression::Snappy => {
                let ((stored, sum), start) =
                    (stored.split_last_chunk().ok_or_else(|| corrupt_data_error("a block is empty"))?, output.len());
                Algorithm::Snappy.decompress_unsized(stored, output)?;
                if crc32fast::hash(&output[start..]) != u32::from_be_bytes(*sum) {
                    return Err(corrupt_data_error("a block fails its checksum"));
                }
            }
            Compression::Stream(codec) => codec.decompress(&stored, output)?,
        }
        Ok(Some(rows))
    }

    fn read_count(&mut self) -> Result<usize> {
        // A marker follows, so there are always this many bytes.
        let mut bytes = self.input.peek(10)?;
        let count = varint::read_signed(&mut bytes).and_then(|count| usize::try_from(count).ok());
        let length = 10 - bytes.len();
        self.input.consume(length);
        count.ok_or_else(|| corrupt_data_error("a length is negative"))
    }
}
