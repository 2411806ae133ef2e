//! The streams of a stripe being written. Each compresses its blocks as they fill, and marks where row groups start.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use skep_codec::{Algorithm, Effort};
use skep_types::Result;

use super::WriteOptions;
use crate::encoding::byte_runs;
use crate::encoding::integer_encode::IntegerEncoder;

/// A block is stored as it is unless compression saves this fraction of it, since decompression is most of a scan's
/// time.
const MIN_SAVING: usize = 40;

/// A finished stream, with the position of each row group in it.
pub struct Encoded {
    pub kind: u32,
    pub bytes: Vec<u8>,
    pub positions: Vec<Vec<u64>>,
}

pub struct Stream {
    compression: Option<Algorithm>,
    effort: Effort,
    block_size: usize,
    blocks: Vec<u8>,
    /// What is not compressed yet. Append to it, and then call [`Self::flush_full_chunks`].
    pub uncompressed: Vec<u8>,
    positions: Vec<Vec<u64>>,
}

pub fn encode_message(message: &impl prost::Message, options: &WriteOptions) -> Result<Vec<u8>> {
    Ok(Stream { uncompressed: message.encode_to_vec(), ..Stream::new(options) }.finish(0)?.bytes)
}

impl Stream {
    pub fn new(options: &WriteOptions) -> Self {
        let WriteOptions { compression, effort, block_size, .. } = *options;
        Self { compression, effort, block_size, blocks: Vec::new(), uncompressed: Vec::new(), positions: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.blocks.len() + self.uncompressed.len()
    }

    /// Records that a row group starts here. `within` places it in the run that follows.
    pub fn record_position(&mut self, within: &[u64]) -> Result<()> {
        self.flush_full_chunks()?;
        let block = self.compression.map(|_| self.blocks.len() as u64);
        self.positions
            .push(block.into_iter().chain([self.uncompressed.len() as u64]).chain(within.iter().copied()).collect());
        Ok(())
    }

    /// Compresses the blocks that are full.
    #[inline]
    pub fn flush_full_chunks(&mut self) -> Result<()> {
        if self.uncompressed.len() < self.block_size {
            return Ok(());
        }
        self.compress(self.uncompressed.len() - self.uncompressed.len() % self.block_size)
    }

    fn compress(&mut self, length: usize) -> Result<()> {
        let Some(algorithm) = self.compression else { return Ok(()) };
        for block in self.uncompressed[..length].chunks(self.block_size) {
            let start = self.blocks.len() + 3;
            self.blocks.resize(start, 0);
            algorithm.compress(block, self.effort, &mut self.blocks)?;
            let is_stored = self.blocks.len() - start + block.len() / MIN_SAVING >= block.len();
            if is_stored {
                self.blocks.truncate(start);
                self.blocks.extend_from_slice(block);
            }
            let header = (self.blocks.len() - start) << 1 | usize::from(is_stored);
            self.blocks[start - 3..start].copy_from_slice(&header.to_le_bytes()[..3]);
        }
        self.uncompressed.drain(..length);
        Ok(())
    }

    pub fn finish(mut self, kind: u32) -> Result<Encoded> {
        self.compress(self.uncompressed.len())?;
        let bytes = if self.compression.is_some() { self.blocks } else { self.uncompressed };
        Ok(Encoded { kind, bytes, positions: self.positions })
    }
}

/// Integers, encoded a row group at a time, so that every group starts with a run.
pub struct IntegerStream {
    stream: Stream,
    signed: bool,
    /// Chosen by trying both ways on the first row group that is large enough to tell.
    aligned: Option<bool>,
    /// The current row group.
    pub values: Vec<i64>,
}

impl IntegerStream {
    const MIN_SAMPLE: usize = 1000;

    pub fn new(options: &WriteOptions, signed: bool) -> Self {
        let aligned = options.compression.is_none().then_some(false);
        Self { stream: Stream::new(options), signed, aligned, values: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.stream.size() + self.values.len() * 8
    }

    pub fn end_group(&mut self) -> Result<()> {
        if self.aligned.is_none() && self.values.len() >= Self::MIN_SAMPLE {
            // Tight packing is quicker to read, so it is preferred if the sizes are close.
            let tight = self.try_size(false)?;
            self.aligned = Some(self.try_size(true)? + tight / MIN_SAVING < tight);
        }
        self.stream.record_position(&[0])?;
        let encoder = IntegerEncoder { signed: self.signed, aligned: self.aligned.unwrap_or(false) };
        encoder.encode(&self.values, &mut self.stream.uncompressed);
        self.values.clear();
        Ok(())
    }

    fn try_size(&self, aligned: bool) -> Result<usize> {
        let (mut uncompressed, mut packed) = (Vec::new(), Vec::new());
        IntegerEncoder { signed: self.signed, aligned }.encode(&self.values, &mut uncompressed);
        if let Some(algorithm) = self.stream.compression {
            algorithm.compress(&uncompressed, self.stream.effort, &mut packed)?;
        }
        Ok(uncompressed.len().min(packed.len()))
    }

    pub fn finish(self, kind: u32) -> Result<Encoded> {
        self.stream.finish(kind)
    }
}

/// Bytes, encoded a row group at a time.
pub struct ByteStream {
    pub stream: Stream,
    /// The current row group.
    pub values: Vec<u8>,
}

impl ByteStream {
    pub fn end_group(&mut self) -> Result<()> {
        self.stream.record_position(&[0])?;
        byte_runs::encode(&self.values, &mut self.stream.uncompressed);
        self.values.clear();
        Ok(())
    }
}

/// Bits, which run on across row groups and so are encoded at the end.
pub struct BitStream {
    bits: BooleanBufferBuilder,
    group_ends: Vec<usize>,
}

impl BitStream {
    pub fn new() -> Self {
        Self { bits: BooleanBufferBuilder::new(0), group_ends: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.bits.len() / 8
    }

    pub fn append(&mut self, bits: &BooleanBuffer) {
        self.bits.append_buffer(bits);
    }

    pub fn append_ones(&mut self, count: usize) {
        self.bits.append_n(count, true);
    }

    pub fn end_group(&mut self) {
        self.group_ends.push(self.bits.len());
    }

    pub fn finish(self, kind: u32, options: &WriteOptions) -> Result<Encoded> {
        let bytes: Vec<u8> = self.bits.as_slice().iter().map(|byte| byte.reverse_bits()).collect();
        let (mut stream, mut start) = (Stream::new(options), 0);
        for end in self.group_ends {
            stream.record_position(&[0, start as u64 % 8])?;
            byte_runs::encode(&bytes[start / 8..end / 8], &mut stream.uncompressed);
            start = end;
        }
        byte_runs::encode(&bytes[start / 8..], &mut stream.uncompressed);
        stream.finish(kind)
    }
}
