//! Writing a codec's stream from chunks that any thread can compress.

use std::io::{self, Write};

use crate::algorithm::{Algorithm, Effort, append_with, compressed_bound, with_deflater};
use crate::{Codec, gzip, hadoop_blocks, lzop};

/// An empty block with fixed codes and BFINAL set (RFC 1951, 3.2.3).
const FINAL_DEFLATE_BLOCK: [u8; 2] = [0x03, 0x00];

/// A compressed part of a stream, which depends on no other part.
pub struct CompressedChunk {
    bytes: Vec<u8>,
    /// The Adler-32 sum and length of the uncompressed bytes, which a zlib stream's trailer needs.
    checksum: Option<(u32, usize)>,
}

impl Codec {
    /// The approximate size of a [`CompressedChunk`] at which resetting the compressor costs little.
    pub const CHUNK_BYTES: usize = 880_000;

    pub fn compress_chunk(self, uncompressed: &[u8]) -> io::Result<CompressedChunk> {
        let mut bytes = Vec::new();
        match self {
            Self::Deflate => {
                // Ending on a byte boundary, and not with a final block, lets chunks be concatenated into one zlib
                // stream.
                let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(uncompressed)?;
                let bytes = encoder.flush_finish()?;
                return Ok(CompressedChunk {
                    bytes,
                    checksum: Some((libdeflater::adler32(uncompressed), uncompressed.len())),
                });
            }
            Self::Gzip => gzip::write_member(uncompressed, &mut bytes)?,
            Self::Bzip2 => {
                let mut encoder = bzip2::write::BzEncoder::new(&mut bytes, bzip2::Compression::best());
                encoder.write_all(uncompressed)?;
                encoder.finish()?;
            }
            Self::Snappy => hadoop_blocks::write_blocks(Algorithm::Snappy, uncompressed, &mut bytes)?,
            Self::Lz4 => hadoop_blocks::write_blocks(Algorithm::Lz4, uncompressed, &mut bytes)?,
            Self::Lzo => hadoop_blocks::write_blocks(Algorithm::Lzo, uncompressed, &mut bytes)?,
            Self::Zstd => Algorithm::Zstd.compress(uncompressed, Effort::Default, &mut bytes)?,
            Self::Lzop => lzop::write_blocks(uncompressed, &mut bytes)?,
        }
        Ok(CompressedChunk { bytes, checksum: None })
    }

    /// Appends a whole stream that holds `uncompressed`, such as a SequenceFile's record.
    pub fn compress(self, uncompressed: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        if matches!(self, Self::Deflate | Self::Gzip) {
            let written = append_with(output, compressed_bound(uncompressed.len()), |buffer| {
                with_deflater(Effort::Default, |deflater| match self {
                    Self::Gzip => deflater.gzip_compress(uncompressed, buffer),
                    _ => deflater.zlib_compress(uncompressed, buffer),
                })
            });
            return written.map_err(io::Error::other);
        }
        let mut encoder = Encoder::new(self, output)?;
        encoder.append(&self.compress_chunk(uncompressed)?)?;
        encoder.finish()
    }
}

/// Concatenates compressed chunks into one stream.
pub struct Encoder<W> {
    codec: Codec,
    output: W,
    adler: u32,
    is_empty: bool,
}

impl<W: Write> Encoder<W> {
    pub fn new(codec: Codec, mut output: W) -> io::Result<Self> {
        match codec {
            Codec::Deflate => output.write_all(&[0x78, 0x9c])?,
            Codec::Lzop => output.write_all(&lzop::build_header())?,
            _ => {}
        }
        Ok(Self { codec, output, adler: 1, is_empty: true })
    }

    pub fn append(&mut self, chunk: &CompressedChunk) -> io::Result<()> {
        if let Some((adler, length)) = chunk.checksum {
            self.adler = combine_adler32(self.adler, adler, length);
        }
        self.is_empty = false;
        self.output.write_all(&chunk.bytes)
    }

    /// Ends the stream. Call it once.
    pub fn finish(&mut self) -> io::Result<()> {
        if self.is_empty {
            self.append(&self.codec.compress_chunk(&[])?)?;
        }
        match self.codec {
            Codec::Deflate => self.output.write_all(&[&FINAL_DEFLATE_BLOCK[..], &self.adler.to_be_bytes()].concat()),
            Codec::Lzop => self.output.write_all(&[0; 4]),
            _ => Ok(()),
        }
    }
}

/// The Adler-32 sum of two byte strings joined, from the sum of each.
fn combine_adler32(first: u32, second: u32, second_length: usize) -> u32 {
    const MODULUS: u64 = 65_521;
    let halves = |sum: u32| (u64::from(sum & 0xffff), u64::from(sum >> 16));
    let ((first_low, first_high), (second_low, second_high)) = (halves(first), halves(second));
    let carried = first_low + MODULUS - 1;
    let low = (carried + second_low) % MODULUS;
    let high = (first_high + second_high + carried * (second_length as u64 % MODULUS)) % MODULUS;
    (high << 16 | low) as u32
}
