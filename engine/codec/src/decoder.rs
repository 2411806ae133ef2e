//! Decodes a codec's stream. Frames are split off in order, and decompressed in parallel ahead of the reader.

use std::io::{self, BufRead, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, sync_channel};

use rayon::prelude::*;

use crate::algorithm::{Algorithm, append_with, with_inflater};
use crate::frames::{Frames, Input, Sequential, block_too_large_error};
use crate::{Codec, MAX_BLOCK, bzip2_blocks, corrupt_data_error, gzip, hadoop_blocks, lzop};

/// Any number of zlib streams, one after another, as Hadoop reads them.
struct ZlibStreams<'a> {
    input: Input<'a>,
    inflater: flate2::Decompress,
}

impl Read for ZlibStreams<'_> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = self.input.fill_buf()?;
            let at_end = input.is_empty();
            let (read, written) = (self.inflater.total_in(), self.inflater.total_out());
            if at_end && read == 0 {
                return Ok(0);
            }
            let status = self.inflater.decompress(input, output, flate2::FlushDecompress::None)?;
            self.input.consume((self.inflater.total_in() - read) as usize);
            let written = (self.inflater.total_out() - written) as usize;
            if status == flate2::Status::StreamEnd {
                self.inflater.reset(true);
            } else if at_end && written == 0 {
                return Err(io::Error::other("it ends early"));
            }
            if written > 0 {
                return Ok(written);
            }
        }
    }
}

impl Codec {
    fn open_frames<'a>(self, mut input: Input<'a>) -> io::Result<Box<dyn Frames + 'a>> {
        if input.fill_buf()?.is_empty() {
            return Ok(Box::new(Sequential(io::empty())));
        }
        Ok(match self {
            Self::Deflate => Box::new(Sequential(ZlibStreams { input, inflater: flate2::Decompress::new(true) })),
            Self::Gzip => Box::new(gzip::Members::new(input)),
            Self::Bzip2 => Box::new(bzip2_blocks::Blocks::new(input)),
            Self::Snappy => Box::new(hadoop_blocks::Blocks::new(input, Algorithm::Snappy)),
            Self::Lz4 => Box::new(hadoop_blocks::Blocks::new(input, Algorithm::Lz4)),
            Self::Lzo => Box::new(hadoop_blocks::Blocks::new(input, Algorithm::Lzo)),
            Self::Zstd => Box::new(Sequential(zstd::stream::read::Decoder::with_buffer(input)?)),
            Self::Lzop => Box::new(lzop::Blocks::new(input)),
        })
    }

    /// Appends the contents of a whole stream that is in memory, such as a SequenceFile's record, on this thread.
    pub fn decompress(self, input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        if self == Self::Deflate && !input.is_empty() {
            return decompress_zlib(input, output);
        }
        let limit = output.len() + MAX_BLOCK;
        let mut frames = self.open_frames(Box::new(input))?;
        while let Some(frame) = frames.next_frame()? {
            output.extend_from_slice(&frame.into_uncompressed()?);
            if output.len() > limit {
                return Err(block_too_large_error());
            }
        }
        Ok(())
    }
}

/// Avoids the cost of setting up a streaming decompressor for each small record.
fn decompress_zlib(input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    let mut capacity = (input.len() * 8).min(MAX_BLOCK);
    loop {
        match append_with(output, capacity, |buffer| with_inflater(|inflater| inflater.zlib_decompress(input, buffer)))
        {
            Err(libdeflater::DecompressionError::InsufficientSpace) if capacity == MAX_BLOCK => {
                return Err(block_too_large_error());
            }
            Err(libdeflater::DecompressionError::InsufficientSpace) => capacity = (capacity * 4).min(MAX_BLOCK),
            done => return done.map_err(corrupt_data_error),
        }
    }
}

/// Some frames in order, and the rest of the stream if there is any.
type Round = (Vec<io::Result<Vec<u8>>>, Option<Box<dyn Frames>>);

/// The uncompressed contents of a stream, in chunks. It waits on Rayon's pool, so it must not be read from that pool.
pub struct Decoder {
    ready: std::vec::IntoIter<io::Result<Vec<u8>>>,
    pending_round: Option<Receiver<Round>>,
}

impl Decoder {
    pub fn new(codec: Codec, input: impl BufRead + Send + 'static) -> io::Result<Self> {
        Ok(Self {
            ready: Vec::new().into_iter(),
            pending_round: Some(start_round(codec.open_frames(Box::new(input))?)),
        })
    }
}

impl Iterator for Decoder {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(chunk) = self.ready.next() {
                return Some(chunk);
            }
            let Ok((chunks, rest)) = self.pending_round.take()?.recv() else {
                return Some(Err(corrupt_data_error("the decoder failed")));
            };
            self.ready = chunks.into_iter();
            self.pending_round = rest.map(start_round);
        }
    }
}

fn start_round(frames: Box<dyn Frames>) -> Receiver<Round> {
    let (sender, receiver) = sync_channel(1);
    rayon::spawn(move || {
        // A panic on Rayon's pool would end the process; a dropped sender fails only this reader.
        if let Ok(round) = catch_unwind(AssertUnwindSafe(|| run_round(frames))) {
            let _ = sender.send(round);
        }
    });
    receiver
}

fn run_round(mut frames: Box<dyn Frames>) -> Round {
    let expected = (rayon::current_num_threads() * 2).clamp(4, 32);
    let mut cut = Vec::new();
    while cut.len() < expected && cut.last().is_none_or(io::Result::is_ok) {
        let Some(frame) = frames.next_frame().transpose() else { break };
        cut.push(frame);
    }
    let chunks: Vec<_> = cut.into_par_iter().map(|frame| frame?.into_uncompressed()).collect();
    let more = chunks.len() == expected && chunks.iter().all(Result::is_ok);
    (chunks, more.then_some(frames))
}
