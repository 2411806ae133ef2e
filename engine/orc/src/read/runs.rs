//! Readers of run-length encoded streams. Each decodes whole runs, and buffers the values that were not requested.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use skep_types::Result;

use super::stream::{Positions, Stream};
use crate::corrupt_data_error;
use crate::encoding::{byte_runs, integer_decode};

struct Runs<T> {
    stream: Stream,
    decoded: Vec<T>,
    /// How many of `decoded` have been returned.
    taken: usize,
}

impl<T> Runs<T> {
    fn new(stream: Stream) -> Self {
        Self { stream, decoded: Vec::new(), taken: 0 }
    }

    #[inline]
    fn take(
        &mut self,
        count: usize,
        max_run_bytes: usize,
        decode_run: impl Fn(&mut &[u8], &mut Vec<T>) -> Option<()>,
    ) -> Result<&mut [T]> {
        self.decoded.drain(..std::mem::take(&mut self.taken));
        while self.decoded.len() < count {
            let mut window = self.stream.window(max_run_bytes)?;
            let length = window.len();
            loop {
                decode_run(&mut window, &mut self.decoded)
                    .ok_or_else(|| corrupt_data_error("a run is cut short or malformed"))?;
                if self.decoded.len() >= count || window.len() < max_run_bytes {
                    break;
                }
            }
            let used = length - window.len();
            self.stream.advance(used);
        }
        self.taken = count;
        Ok(&mut self.decoded[..count])
    }

    /// Moves to the start of a run, and returns how many of its values come before the position.
    fn seek(&mut self, positions: &mut Positions) -> Result<usize> {
        self.stream.seek(positions)?;
        self.decoded.clear();
        self.taken = 0;
        Ok(positions.next()? as usize)
    }
}

pub struct Integers {
    runs: Runs<i64>,
    signed: bool,
    is_v2: bool,
}

impl Integers {
    pub fn new(stream: Stream, signed: bool, is_v2: bool) -> Self {
        Self { runs: Runs::new(stream), signed, is_v2 }
    }

    pub fn take(&mut self, count: usize) -> Result<&mut [i64]> {
        use integer_decode::{MAX_RUN_BYTES, decode_run_v1, decode_run_v2};
        let signed = self.signed;
        if self.is_v2 {
            self.runs.take(count, MAX_RUN_BYTES, |input, output| decode_run_v2(input, signed, output))
        } else {
            self.runs.take(count, MAX_RUN_BYTES, |input, output| decode_run_v1(input, signed, output))
        }
    }

    pub fn seek(&mut self, positions: &mut Positions) -> Result<()> {
        let before = self.runs.seek(positions)?;
        self.take(before).map(drop)
    }
}

pub struct ByteRuns(Runs<u8>);

impl ByteRuns {
    pub fn new(stream: Stream) -> Self {
        Self(Runs::new(stream))
    }

    pub fn take(&mut self, count: usize) -> Result<&mut [u8]> {
        self.0.take(count, byte_runs::MAX_RUN_BYTES, byte_runs::decode_run)
    }

    pub fn seek(&mut self, positions: &mut Positions) -> Result<()> {
        let before = self.0.seek(positions)?;
        self.take(before).map(drop)
    }
}

pub struct Booleans {
    bytes: ByteRuns,
    /// The last byte taken, in Arrow's bit order, and how many of its bits are unread.
    partial: (u8, usize),
}

impl Booleans {
    pub fn new(stream: Stream) -> Self {
        Self { bytes: ByteRuns::new(stream), partial: (0, 0) }
    }

    pub fn take(&mut self, count: usize) -> Result<BooleanBuffer> {
        let (byte, unread) = self.partial;
        let (carried, fresh) = (count.min(unread), count.saturating_sub(unread));
        let bytes = self.bytes.take(fresh.div_ceil(8))?;
        bytes.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        let mut bits = BooleanBufferBuilder::new(count);
        bits.append_packed_range(8 - unread..8 - unread + carried, &[byte]);
        bits.append_packed_range(0..fresh, bytes);
        self.partial = bytes.last().map_or((byte, unread - carried), |last| (*last, bytes.len() * 8 - fresh));
        Ok(bits.finish())
    }

    pub fn seek(&mut self, positions: &mut Positions) -> Result<()> {
        self.bytes.seek(positions)?;
        self.partial = (0, 0);
        self.take(positions.next()? as usize).map(drop)
    }
}
