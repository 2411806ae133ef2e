//! The frames that a codec's stream is split into for decoding.

use std::io::{self, BufRead, Read};

use crate::{MAX_BLOCK, corrupt_data_error};

/// How many bytes are read at a time from a stream that has no frames.
const STREAM_CHUNK: usize = 256 << 10;

pub(crate) type Input<'a> = Box<dyn BufRead + Send + 'a>;

pub(crate) enum Frame {
    Uncompressed(Vec<u8>),
    /// A frame whose end was found without decompressing it, so that any thread can decompress it.
    Compressed(Box<dyn FnOnce() -> io::Result<Vec<u8>> + Send>),
}

impl Frame {
    pub fn into_uncompressed(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Uncompressed(bytes) => Ok(bytes),
            Self::Compressed(expand) => expand(),
        }
    }
}

pub(crate) trait Frames: Send {
    fn next_frame(&mut self) -> io::Result<Option<Frame>>;
}

/// The frames of a stream that can only be decoded in order.
pub(crate) struct Sequential<R>(pub R);

impl<R: Read + Send> Frames for Sequential<R> {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        let mut chunk = Vec::new();
        self.0.by_ref().take(STREAM_CHUNK as u64).read_to_end(&mut chunk).map_err(corrupt_data_error)?;
        Ok((!chunk.is_empty()).then_some(Frame::Uncompressed(chunk)))
    }
}

pub(crate) fn block_too_large_error() -> io::Error {
    corrupt_data_error(format!("a block is larger than {} MiB", MAX_BLOCK >> 20))
}

/// Reads exactly `length` bytes, allocating no more than the input really holds.
pub(crate) fn read_bytes(input: &mut Input, length: usize) -> io::Result<Vec<u8>> {
    if length > MAX_BLOCK {
        return Err(block_too_large_error());
    }
    let mut bytes = Vec::with_capacity(length.min(1 << 20));
    input.take(length as u64).read_to_end(&mut bytes)?;
    if bytes.len() == length { Ok(bytes) } else { Err(corrupt_data_error("it ends early")) }
}

pub(crate) fn read_u32(input: &mut Input) -> io::Result<u32> {
    Ok(read_bytes(input, 4)?.into_iter().fold(0, |number, byte| number << 8 | u32::from(byte)))
}
