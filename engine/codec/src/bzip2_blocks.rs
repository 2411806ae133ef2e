//! Splits bzip2 streams into their blocks, so that each can be decoded as a stream of its own.
//!
//! Blocks do not state their length, so they are found as Hadoop finds them: by the 48-bit markers that start them at
//! any bit. Data that imitates a marker by chance fails the block's checksum, and cannot produce wrong bytes.

use std::io::{self, BufRead, Read};

use crate::corrupt_data_error;
use crate::frames::{Frame, Frames, Input};

const BLOCK_MARKER: u64 = 0x3141_5926_5359;
const END_MARKER: u64 = 0x1772_4538_5090;
const MARKER_BITS: usize = 48;
/// A block holds at most 900,000 bytes, and so is never near this size.
const MAX_BLOCK_BYTES: usize = 4 << 20;

pub struct Blocks<'a> {
    input: Input<'a>,
    buffer: Vec<u8>,
    /// The bit of `buffer` at which the next marker starts; none between streams.
    marker: Option<usize>,
    /// The running checksum of this stream's blocks.
    checksum: u32,
}

impl<'a> Blocks<'a> {
    pub fn new(input: Input<'a>) -> Self {
        Self { input, buffer: Vec::new(), marker: None, checksum: 0 }
    }

    /// Reads until the buffer holds `bytes`, and returns whether the input had that many.
    fn fill_buffer(&mut self, bytes: usize) -> io::Result<bool> {
        while self.buffer.len() < bytes {
            let available = self.input.fill_buf()?;
            let taken = available.len().min(64 << 10);
            if taken == 0 {
                return Ok(false);
            }
            self.buffer.extend_from_slice(&available[..taken]);
            self.input.consume(taken);
        }
        Ok(true)
    }

    fn read_bits(&mut self, start: usize, count: usize) -> io::Result<u64> {
        if !self.fill_buffer((start + count).div_ceil(8))? {
            return Err(corrupt_data_error("it ends early"));
        }
        Ok((start..start + count)
            .fold(0, |bits, offset| bits << 1 | u64::from(self.buffer[offset / 8] >> (7 - offset % 8) & 1)))
    }

    /// Where the first marker after the one at `start` begins.
    fn find_marker(&mut self, start: usize) -> io::Result<usize> {
        let mut window = 0u64;
        for offset in (start + MARKER_BITS) / 8..MAX_BLOCK_BYTES {
            if !self.fill_buffer(offset + 1)? {
                return Err(corrupt_data_error("it ends early"));
            }
            window = window << 8 | u64::from(self.buffer[offset]);
            let is_marker = |shift: &usize| matches!(window >> shift & 0xffff_ffff_ffff, BLOCK_MARKER | END_MARKER);
            if let Some(shift) = (0..8).find(is_marker) {
                return Ok((offset + 1) * 8 - shift - MARKER_BITS);
            }
        }
        Err(corrupt_data_error("a block has no end"))
    }
}

impl Frames for Blocks<'_> {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        loop {
            let start = match self.marker.take() {
                Some(start) => start,
                None if !self.fill_buffer(1)? => return Ok(None),
                None if self.fill_buffer(4)? && self.buffer.starts_with(b"BZh") => 32,
                None => return Err(corrupt_data_error("it is not a bzip2 file")),
            };
            let (marker, checksum) =
                (self.read_bits(start, MARKER_BITS)?, self.read_bits(start + MARKER_BITS, 32)? as u32);
            if marker != BLOCK_MARKER {
                if marker != END_MARKER || checksum != std::mem::take(&mut self.checksum) {
                    return Err(corrupt_data_error("the stream fails its checksum"));
                }
                self.buffer.drain(..(start + MARKER_BITS + 32).div_ceil(8));
                continue;
            }
            let end = self.find_marker(start)?;
            let stream = build_single_block_stream(&self.buffer[start / 8..], start % 8, end - start, checksum);
            self.buffer.drain(..end / 8);
            self.marker = Some(end % 8);
            self.checksum = self.checksum.rotate_left(1) ^ checksum;
            return Ok(Some(Frame::Compressed(Box::new(move || {
                let mut uncompressed = Vec::with_capacity(1 << 20);
                bzip2::bufread::BzDecoder::new(stream.as_slice())
                    .read_to_end(&mut uncompressed)
                    .map_err(corrupt_data_error)?;
                Ok(uncompressed)
            }))));
        }
    }
}

/// A stream of the one block of `length` bits that starts `shift` bits into `bytes`. A marker follows it there.
fn build_single_block_stream(bytes: &[u8], shift: usize, length: usize, checksum: u32) -> Vec<u8> {
    let mut stream = b"BZh9".to_vec();
    let aligned = bytes.windows(2).map(|pair| (u16::from_be_bytes([pair[0], pair[1]]) << shift >> 8) as u8);
    stream.extend(aligned.take(length / 8 + 1));
    let spare = length % 8;
    let last = u128::from(stream.pop().unwrap_or(0)) >> (8 - spare);
    let trailer = (last << MARKER_BITS | u128::from(END_MARKER)) << 32 | u128::from(checksum);
    stream.extend_from_slice(&(trailer << (48 - spare)).to_be_bytes()[..11]);
    stream
}
