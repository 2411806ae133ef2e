//! One stream of a file, fetched and decompressed a block at a time as it is read.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use skep_codec::Algorithm;
use skep_types::Result;

use super::Input;
use crate::corrupt_data_error;

const READ_AHEAD: u64 = 64 << 10;
const HEADER_BYTES: u64 = 3;
/// The maximum uncompressed size of a footer or an index.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Compression {
    pub algorithm: Algorithm,
    pub block_size: usize,
}

/// The numbers of one entry of a row index, which each stream of the column consumes a part of.
pub struct Positions<'a>(pub &'a [u64]);

impl Positions<'_> {
    pub fn next(&mut self) -> Result<u64> {
        self.0.split_off_first().copied().ok_or_else(|| corrupt_data_error("an index entry is too short"))
    }
}

pub struct Stream {
    input: Arc<dyn Input>,
    range: Range<u64>,
    compression: Option<Compression>,
    /// The file offset of the first byte that is not in `uncompressed` yet.
    next: u64,
    /// Bytes fetched ahead, and their file offset.
    fetched: (Bytes, u64),
    uncompressed: Bytes,
    /// How much of `uncompressed` has been read.
    position: usize,
    /// The file offset of the last block in `uncompressed`, and where it starts there, so that seeking within it is free.
    last_block: Option<(u64, usize)>,
}

impl Stream {
    pub fn new(input: Arc<dyn Input>, range: Range<u64>, compression: Option<Compression>) -> Self {
        let next = range.start;
        Self {
            input,
            range,
            compression,
            next,
            fetched: (Bytes::new(), 0),
            uncompressed: Bytes::new(),
            position: 0,
            last_block: None,
        }
    }

    pub fn decode_message<M: prost::Message + Default>(mut self) -> Result<M> {
        if self.window(MAX_MESSAGE_BYTES)?.len() >= MAX_MESSAGE_BYTES {
            return Err(corrupt_data_error(format!(
                "a footer or index is larger than {} MiB",
                MAX_MESSAGE_BYTES >> 20
            )));
        }
        M::decode(self.uncompressed).map_err(corrupt_data_error)
    }

    /// The unread bytes: at least `target` of them, unless the stream ends first.
    #[inline]
    pub fn window(&mut self, target: usize) -> Result<&[u8]> {
        if self.uncompressed.len() - self.position < target && self.next < self.range.end {
            self.fill_buffer(target)?;
        }
        Ok(&self.uncompressed[self.position..])
    }

    /// Whether the window reaches the stream's end.
    pub fn is_drained(&self) -> bool {
        self.next >= self.range.end
    }

    pub fn advance(&mut self, bytes: usize) {
        self.position += bytes;
    }

    pub fn take(&mut self, length: usize) -> Result<Bytes> {
        if self.window(length)?.len() < length {
            return Err(corrupt_data_error("a stream ends early"));
        }
        self.position += length;
        Ok(self.uncompressed.slice(self.position - length..self.position))
    }

    pub fn seek(&mut self, positions: &mut Positions) -> Result<()> {
        let block = self.range.start.saturating_add(positions.next()?);
        let within = if self.compression.is_some() { positions.next()? as usize } else { 0 };
        match self.last_block {
            Some((last, start)) if last == block => self.position = start,
            _ => (self.next, self.uncompressed, self.position, self.last_block) = (block, Bytes::new(), 0, None),
        }
        self.take(within).map(drop)
    }

    fn fill_buffer(&mut self, target: usize) -> Result<()> {
        let unread = self.uncompressed.slice(self.position..);
        self.position = 0;
        let Some(Compression { algorithm, block_size }) = self.compression else {
            let start = self.next - unread.len() as u64;
            self.next = self.range.end.min(start.saturating_add(READ_AHEAD.max(target as u64)));
            self.uncompressed = self.input.read(start..self.next)?;
            return Ok(());
        };
        let mut uncompressed = Vec::new();
        while uncompressed.len().max(unread.len()) < target && self.next < self.range.end {
            let offset = self.next;
            let header = self.fetch_range(HEADER_BYTES)?.iter().rfold(0, |header, byte| header << 8 | u64::from(*byte));
            let (block, is_stored) = (self.fetch_range(header >> 1)?, header & 1 == 1);
            if uncompressed.is_empty() {
                if is_stored && unread.is_empty() && (block.len() >= target || self.is_drained()) {
                    (self.uncompressed, self.last_block) = (block, Some((offset, 0)));
                    return Ok(());
                }
                if !self.is_drained() {
                    uncompressed.reserve(target.min(4 << 20) + block_size);
                }
                uncompressed.extend_from_slice(&unread);
            }
            self.last_block = Some((offset, uncompressed.len()));
            if is_stored {
                uncompressed.extend_from_slice(&block);
            } else {
                algorithm.decompress(&block, block_size, &mut uncompressed)?;
            }
        }
        // String columns point into this buffer, and would keep its spare capacity alive.
        if uncompressed.len() < uncompressed.capacity() / 4 {
            uncompressed = uncompressed.to_vec();
        }
        self.uncompressed = uncompressed.into();
        Ok(())
    }

    /// The next `length` bytes of the file.
    fn fetch_range(&mut self, length: u64) -> Result<Bytes> {
        let (start, end) = (self.next, self.next + length);
        if end > self.range.end {
            return Err(corrupt_data_error("a block overruns its stream"));
        }
        if start < self.fetched.1 || end > self.fetched.1 + self.fetched.0.len() as u64 {
            let reach = (end + HEADER_BYTES).max(start + READ_AHEAD / 4).min(self.range.end);
            self.fetched = (self.input.read(start..reach)?, start);
        }
        self.next = end;
        Ok(self.fetched.0.slice((start - self.fetched.1) as usize..(end - self.fetched.1) as usize))
    }
}
