//! A cursor over a result. Rows are pulled from the engine on demand, so a slow client applies backpressure to its own
//! query and buffering stays bounded.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use futures::StreamExt;
use skep_engine::BatchStream;
use skep_types::{Error, Result};

/// The size of the result's prefix that is retained for FETCH_FIRST.
const REWIND_BYTES: usize = 8 << 20;

/// A page stops growing at about this size, however many rows were asked for.
const PAGE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Cursor {
    /// `None` once the stream is exhausted.
    stream: Option<BatchStream>,
    buffered: VecDeque<RecordBatch>,
    /// The batches already sent, retained until they exceed `REWIND_BYTES`.
    sent: Vec<RecordBatch>,
    sent_bytes: usize,
    pub position: usize,
}

impl Cursor {
    pub fn new(stream: Option<BatchStream>) -> Self {
        Self { stream, ..Self::default() }
    }

    /// Whether the engine still has work to do.
    pub fn is_streaming(&self) -> bool {
        self.stream.is_some()
    }

    /// Buffers batches until there are `rows` rows or `PAGE_BYTES` bytes, or the result ends. This is cancel-safe.
    pub async fn fill(&mut self, rows: usize) -> Result<()> {
        let mut buffered_rows: usize = self.buffered.iter().map(RecordBatch::num_rows).sum();
        let mut bytes = 0;
        while buffered_rows < rows
            && bytes < PAGE_BYTES
            && let Some(stream) = &mut self.stream
        {
            match stream.next().await.transpose()? {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) => {
                    buffered_rows += batch.num_rows();
                    bytes += batch.get_array_memory_size();
                    self.buffered.push_back(batch);
                }
                None => self.stream = None,
            }
        }
        Ok(())
    }

    /// Removes and returns up to `rows` buffered rows.
    pub fn take_rows(&mut self, mut rows: usize) -> Vec<RecordBatch> {
        let mut page = Vec::new();
        while rows > 0
            && let Some(mut batch) = self.buffered.pop_front()
        {
            let (batch_bytes, batch_rows) = (batch.get_array_memory_size(), batch.num_rows());
            if batch_rows > rows {
                self.buffered.push_front(batch.slice(rows, batch_rows - rows));
                batch = batch.slice(0, rows);
            }
            rows -= batch.num_rows();
            self.position += batch.num_rows();
            // Slices share their batch's memory, so only the last of them counts.
            self.sent_bytes += if batch.num_rows() == batch_rows { batch_bytes } else { 256 * batch.num_columns() };
            if self.sent_bytes > REWIND_BYTES && !self.sent.is_empty() {
                self.sent.clear();
            } else if self.sent_bytes <= REWIND_BYTES || self.position == batch.num_rows() {
                self.sent.push(batch.clone());
            }
            page.push(batch);
        }
        page
    }

    pub fn rewind(&mut self) -> Result<()> {
        if self.sent.iter().map(RecordBatch::num_rows).sum::<usize>() != self.position {
            let message = format!("A result cannot be rewound once over {} MB of it has been read", REWIND_BYTES >> 20);
            return Err(Error::execution(message).with_hint("Run the query again."));
        }
        self.sent.drain(..).rev().for_each(|batch| self.buffered.push_front(batch));
        (self.position, self.sent_bytes) = (0, 0);
        Ok(())
    }
}
