//! [`Chunks`] for files that can only be read from the start of a range.

use arrow::array::ArrayRef;
use skep_types::{Error, Result};

use crate::malformed::Malformed;
use crate::scan::Chunks;

pub(crate) trait Chunk: Send {
    fn row_count(&self) -> usize;

    fn get_malformed_lines(&self) -> Malformed {
        Malformed::default()
    }

    /// A table column, and its malformed values.
    fn decode_column(&mut self, column: usize) -> Result<(ArrayRef, Malformed)>;
}

pub(crate) type ReadChunk = Box<dyn FnMut() -> Result<Option<Box<dyn Chunk>>> + Send>;

/// Numbers chunks in order, and reads up to one only when the cache lacks it.
pub(crate) struct SequentialChunks {
    read: ReadChunk,
    numbering: u64,
    requested_count: u64,
    passed: u64,
    chunk: Option<Box<dyn Chunk>>,
    malformed: Malformed,
}

impl SequentialChunks {
    pub fn boxed(range: &std::ops::Range<u64>, read: ReadChunk) -> Box<dyn Chunks> {
        let numbering = crate::table::fingerprint(range);
        Box::new(Self { read, numbering, requested_count: 0, passed: 0, chunk: None, malformed: Malformed::default() })
    }
}

impl Chunks for SequentialChunks {
    fn advance(&mut self) -> Result<Option<u64>> {
        self.requested_count += 1;
        Ok(Some(self.requested_count))
    }

    fn open(&mut self) -> Result<Option<usize>> {
        while self.passed < self.requested_count {
            self.passed += 1;
            self.chunk = (self.read)()?;
        }
        self.malformed = self.chunk.as_ref().map(|chunk| chunk.get_malformed_lines()).unwrap_or_default();
        Ok(self.chunk.as_ref().map(|chunk| chunk.row_count()))
    }

    fn read_column(&mut self, column: usize) -> Result<ArrayRef> {
        let (array, malformed) =
            self.chunk.as_mut().ok_or_else(|| Error::internal("No chunk is open"))?.decode_column(column)?;
        self.malformed = malformed;
        Ok(array)
    }

    fn take_malformed(&mut self) -> Malformed {
        std::mem::take(&mut self.malformed)
    }

    fn numbering(&self) -> u64 {
        self.numbering
    }
}
