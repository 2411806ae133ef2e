//! SerDes, which turn the records of a text file or a SequenceFile into columns and back.
//!
//! Reading works on whole columns. Records are split into [`FieldSpan`]s, which only point into the buffer, and then
//! just the projected columns are parsed. A nested column is parsed by splitting its spans again.

pub mod arrays;
pub mod binary;
mod charset;
pub mod csv;
pub mod delimited;
mod delimited_parse;
mod delimited_write;
mod delimiter_index;
pub mod json;
mod parsed_sample;
pub mod regex;
mod timestamp_formats;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use bytes::Bytes;
pub use parsed_sample::ParsedSample;
use skep_types::{Error, Result, SpanBuffer};

use crate::check::Sample;
pub use crate::field_span::FieldSpan;
use crate::in_order::Chunk;
use crate::malformed::Malformed;

/// Appends one row's record, without a line ending.
pub type RowWriter<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub trait Serde: Send + Sync {
    fn split_records(&self, records: Records) -> Result<Split>;

    /// Parses a table column from its spans, and adds the malformed ones to `malformed`.
    fn parse(
        &self,
        buffer: &SpanBuffer,
        spans: Vec<FieldSpan>,
        column: usize,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef>;

    fn create_row_writer<'a>(&'a self, batch: &'a RecordBatch) -> Result<RowWriter<'a>>;

    /// Rejects a file whose first lines do not fit the table.
    fn check_sample(&self, _sample: Sample) -> Result<()> {
        Ok(())
    }

    /// How many bytes of a file's lines [`Self::check_lines`] is called with.
    fn get_check_limit(&self) -> u64 {
        0
    }

    /// Rejects a line that would lose values, or that would fail every query of the table.
    fn check_lines(&self, _lines: &[&[u8]], _first_line_number: usize) -> Result<()> {
        Ok(())
    }

    /// Describes the lines that may be read differently than intended.
    fn find_warnings(&self, _lines: &[&[u8]], _first_line_number: usize) -> Vec<String> {
        Vec::new()
    }
}

/// A SerDe that is incompatible with the file format. Scripts change one and then the other, so only using it fails.
pub struct UnsupportedSerde(pub Error);

impl Serde for UnsupportedSerde {
    fn split_records(&self, _: Records) -> Result<Split> {
        Err(self.0.clone())
    }

    fn parse(&self, _: &SpanBuffer, _: Vec<FieldSpan>, _: usize, _: &mut Malformed) -> Result<ArrayRef> {
        Err(self.0.clone())
    }

    fn create_row_writer<'a>(&'a self, _: &'a RecordBatch) -> Result<RowWriter<'a>> {
        Err(self.0.clone())
    }
}

/// A SerDe for RCFile, which stores each column's values separately.
pub trait ColumnSerde: Send + Sync {
    fn parse_column(
        &self,
        buffer: &SpanBuffer,
        spans: Vec<FieldSpan>,
        column: usize,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef>;

    fn create_column_writer<'a>(&'a self, array: &'a ArrayRef, column: usize) -> Result<RowWriter<'a>>;
}

#[derive(Default)]
pub struct Records {
    pub bytes: Bytes,
    /// Where each record is; `None` if they are lines that each end in a line feed.
    pub spans: Option<Vec<FieldSpan>>,
}

impl Records {
    pub fn into_spans(self) -> (Bytes, Vec<FieldSpan>) {
        let spans = self.spans.unwrap_or_else(|| {
            let mut start = 0;
            let line = |end| FieldSpan::new(std::mem::replace(&mut start, end + 1)..end);
            memchr::memchr_iter(b'\n', &self.bytes).map(line).collect()
        });
        (self.bytes, spans)
    }
}

/// Records split into spans.
pub struct Split {
    pub buffer: SpanBuffer,
    pub rows: usize,
    pub malformed_lines: Malformed,
    /// Moves out the spans of a table column.
    pub spans: Box<dyn FnMut(usize) -> Vec<FieldSpan> + Send>,
}

impl Split {
    pub fn from_columns(bytes: impl Into<Bytes>, rows: usize, mut columns: Vec<Vec<FieldSpan>>) -> Self {
        let spans = Box::new(move |column: usize| std::mem::take(&mut columns[column]));
        Self { buffer: SpanBuffer::new(bytes.into()), rows, malformed_lines: Malformed::default(), spans }
    }
}

pub fn create_chunk(serde: &Arc<dyn Serde>, records: Records) -> Result<Box<dyn Chunk>> {
    Ok(Box::new(SplitChunk { split: serde.split_records(records)?, serde: serde.clone() }))
}

struct SplitChunk {
    serde: Arc<dyn Serde>,
    split: Split,
}

impl Chunk for SplitChunk {
    fn row_count(&self) -> usize {
        self.split.rows
    }

    fn get_malformed_lines(&self) -> Malformed {
        self.split.malformed_lines.clone()
    }

    fn decode_column(&mut self, column: usize) -> Result<(ArrayRef, Malformed)> {
        let mut malformed = Malformed::default();
        let array = self.serde.parse(&self.split.buffer, (self.split.spans)(column), column, &mut malformed)?;
        Ok((array, malformed))
    }
}
