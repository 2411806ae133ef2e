//! Whole blocks, with no framing. Each thread keeps its compressors, which are costly to set up.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;

use libdeflater::{CompressionLvl, Compressor, Decompressor};

use crate::{MAX_BLOCK, corrupt_data_error};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    /// Raw DEFLATE, with no zlib header.
    Deflate,
    Snappy,
    Lz4,
    Zstd,
    /// LZO1X.
    Lzo,
}

/// The compression level, for the algorithms that have levels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Effort {
    Fast,
    /// About the size that zlib produces by default.
    Default,
}

/// The largest buffer that a thread retains for [`append_with`].
const MAX_SCRATCH_BYTES: usize = 512 << 10;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::default();
    static INFLATER: RefCell<Decompressor> = RefCell::new(Decompressor::new());
    static DEFLATERS: RefCell<HashMap<Effort, Compressor>> = RefCell::default();
    static SNAPPY: RefCell<snap::raw::Encoder> = RefCell::new(snap::raw::Encoder::new());
    static ZSTD_IN: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    static ZSTD_OUT: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

impl Algorithm {
    /// Appends the compressed form of `input`.
    pub fn compress(self, input: &[u8], effort: Effort, output: &mut Vec<u8>) -> io::Result<()> {
        let capacity = compressed_bound(input.len());
        match self {
            Self::Deflate => append_with(output, capacity, |buffer| {
                with_deflater(effort, |deflater| deflater.deflate_compress(input, buffer)).map_err(io::Error::other)
            }),
            Self::Snappy => append_with(output, capacity, |buffer| {
                SNAPPY.with_borrow_mut(|snappy| snappy.compress(input, buffer)).map_err(io::Error::other)
            }),
            Self::Lz4 => append_with(output, capacity, |buffer| {
                lz4_flex::block::compress_into(input, buffer).map_err(io::Error::other)
            }),
            Self::Zstd => ZSTD_OUT.with_borrow_mut(|zstd| {
                zstd.set_compression_level(if effort == Effort::Fast { 1 } else { 3 })?;
                append_with(output, capacity, |buffer| zstd.compress_to_buffer(input, buffer))
            }),
            Self::Lzo => {
                crate::lzo::compress(input, output);
                Ok(())
            }
        }
    }

    /// Appends the uncompressed form of `input`, which must be no longer than `limit`.
    pub fn decompress(self, input: &[u8], limit: usize, output: &mut Vec<u8>) -> io::Result<()> {
        // A short block cannot expand past its algorithm's best ratio, so it needs no more capacity than that.
        let max_size = match self {
            Self::Deflate => input.len().saturating_mul(1032),
            Self::Snappy => snap::raw::decompress_len(input).map_err(corrupt_data_error)?,
            Self::Lz4 | Self::Lzo => input.len().saturating_mul(256),
            Self::Zstd => limit,
        };
        append_with(output, limit.min(max_size), |buffer| match self {
            Self::Deflate => {
                with_inflater(|inflater| inflater.deflate_decompress(input, buffer)).map_err(corrupt_data_error)
            }
            Self::Snappy => snap::raw::Decoder::new().decompress(input, buffer).map_err(corrupt_data_error),
            Self::Lz4 => lz4_flex::block::decompress_into(input, buffer).map_err(corrupt_data_error),
            Self::Zstd => {
                ZSTD_IN.with_borrow_mut(|zstd| zstd.decompress_to_buffer(input, buffer)).map_err(corrupt_data_error)
            }
            Self::Lzo => lzokay::decompress::decompress(input, buffer).map_err(corrupt_data_error),
        })
    }

    /// As [`Self::decompress`], for a block whose uncompressed size is not recorded: it retries with increasing
    /// capacity.
    pub fn decompress_unsized(self, input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        let mut limit = (input.len() * 8 + 64).min(MAX_BLOCK);
        loop {
            match self.decompress(input, limit, output) {
                Err(_) if limit < MAX_BLOCK => limit = (limit * 4).min(MAX_BLOCK),
                done => return done,
            }
        }
    }
}

/// The capacity for any algorithm's worst case, Snappy's being the worst, and for a header.
pub(crate) fn compressed_bound(length: usize) -> usize {
    length + length / 6 + 128
}

pub(crate) fn with_inflater<T>(work: impl FnOnce(&mut Decompressor) -> T) -> T {
    INFLATER.with_borrow_mut(work)
}

pub(crate) fn with_deflater<T>(effort: Effort, work: impl FnOnce(&mut Compressor) -> T) -> T {
    let level = CompressionLvl::new(if effort == Effort::Fast { 1 } else { 5 }).unwrap_or_default();
    DEFLATERS.with_borrow_mut(|deflaters| work(deflaters.entry(effort).or_insert_with(|| Compressor::new(level))))
}

/// Calls `fill` with a buffer of `capacity` bytes, and appends to `output` as many as it reports having written.
pub(crate) fn append_with<E>(
    output: &mut Vec<u8>,
    capacity: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
) -> Result<(), E> {
    if capacity > MAX_SCRATCH_BYTES {
        let start = output.len();
        output.resize(start + capacity, 0);
        let written = fill(&mut output[start..]);
        output.truncate(start + *written.as_ref().unwrap_or(&0));
        return written.map(drop);
    }
    // `capacity` is often far above the real size, so copying from a reused buffer is cheaper than zeroing `output`.
    let mut scratch = SCRATCH.take();
    scratch.resize(scratch.len().max(capacity), 0);
    let result = fill(&mut scratch[..capacity]).map(|written| output.extend_from_slice(&scratch[..written]));
    SCRATCH.set(scratch);
    result
}
