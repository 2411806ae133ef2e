//! The framing of Hadoop's `BlockCompressorStream`: a block is its uncompressed length and then as many length-prefixed
//! compressed chunks as are needed to make up that length.

use std::io::{self, BufRead};

use crate::algorithm::{Algorithm, Effort};
use crate::frames::{Frame, Frames, Input, block_too_large_error, read_bytes, read_u32};
use crate::{MAX_BLOCK, corrupt_data_error};

pub fn write_blocks(algorithm: Algorithm, uncompressed: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    // Hadoop needs both forms of a chunk to fit its buffer: 256 KiB, but 64 KiB in older LZO libraries.
    let block_bytes = if algorithm == Algorithm::Lzo { 56 << 10 } else { 192 << 10 };
    if uncompressed.is_empty() {
        output.extend_from_slice(&[0; 4]);
    }
    for block in uncompressed.chunks(block_bytes) {
        output.extend_from_slice(&(block.len() as u32).to_be_bytes());
        output.extend_from_slice(&[0; 4]);
        let start = output.len();
        algorithm.compress(block, Effort::Default, output)?;
        let length = (output.len() - start) as u32;
        output[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

pub struct Blocks<'a> {
    input: Input<'a>,
    algorithm: Algorithm,
    /// The uncompressed bytes that remain in the current block.
    remaining_bytes: usize,
}

impl<'a> Blocks<'a> {
    pub fn new(input: Input<'a>, algorithm: Algorithm) -> Self {
        Self { input, algorithm, remaining_bytes: 0 }
    }
}

impl Frames for Blocks<'_> {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        while self.remaining_bytes == 0 {
            if self.input.fill_buf()?.is_empty() {
                return Ok(None);
            }
            self.remaining_bytes = read_u32(&mut self.input)? as usize;
            if self.remaining_bytes > MAX_BLOCK {
                return Err(block_too_large_error());
            }
        }
        let length = read_u32(&mut self.input)? as usize;
        let chunk = read_bytes(&mut self.input, length)?;
        // Only a Snappy chunk records its uncompressed length, which determines whether another chunk follows.
        let stated = (self.algorithm == Algorithm::Snappy).then(|| snap::raw::decompress_len(&chunk));
        let (algorithm, limit) = (self.algorithm, self.remaining_bytes);
        let expand = move || {
            let mut uncompressed = Vec::new();
            algorithm.decompress(&chunk, limit, &mut uncompressed).map(|()| uncompressed)
        };
        let (uncompressed_length, frame) = match stated {
            Some(stated) => (stated.map_err(corrupt_data_error)?, Frame::Compressed(Box::new(expand))),
            None => expand().map(|uncompressed| (uncompressed.len(), Frame::Uncompressed(uncompressed)))?,
        };
        self.remaining_bytes = self
            .remaining_bytes
            .checked_sub(uncompressed_length)
            .ok_or_else(|| corrupt_data_error("a chunk overruns its block"))?;
        Ok(Some(frame))
    }
}
