//! Splits text into blocks of whole lines. As in Hadoop, a line ends with LF, CR or CRLF, or with the file.

use std::sync::Arc;

use arrow::array::ArrayRef;
use bytes::Bytes;
use skep_codec::{Codec, Decoder};
use skep_types::{Error, Result};

use crate::Source;
use crate::in_order::Chunk;
use crate::malformed::Malformed;
use crate::scan::Chunks;
use crate::serde::{self, FieldSpan, Records, Serde};
use crate::source::SourceReader;

pub const BLOCK_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: u64 = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

fn line_too_long_error() -> Error {
    Error::execution(format!("a line is longer than {} MiB", MAX_LINE_BYTES >> 20))
}

/// Where the line after the one at `from` starts, unless more bytes are needed to tell.
fn find_next_line(text: &[u8], from: usize) -> Option<usize> {
    let end = from + memchr::memchr2(b'\n', b'\r', text.get(from..)?)?;
    Some(end + 1 + usize::from(text[end] == b'\r' && *text.get(end + 1)? == b'\n'))
}

/// Makes every line end in LF alone.
fn normalize_line_endings(text: Bytes) -> Bytes {
    if text.is_empty() || (text.ends_with(b"\n") && memchr::memchr(b'\r', &text).is_none()) {
        return text;
    }
    let (mut lines, mut start) = (Vec::with_capacity(text.len() + 1), 0);
    for index in memchr::memchr_iter(b'\r', &text) {
        lines.extend_from_slice(&text[start..index]);
        lines.extend((text.get(index + 1) != Some(&b'\n')).then_some(b'\n'));
        start = index + 1;
    }
    lines.extend_from_slice(&text[start..]);
    lines.extend((!lines.ends_with(b"\n")).then_some(b'\n'));
    lines.into()
}

/// The lines of an uncompressed file. A chunk is the lines that start in one block, whichever range asks for it.
pub struct Blocks {
    source: Arc<dyn Source>,
    serde: Arc<dyn Serde>,
    blocks: std::ops::Range<u64>,
    block: u64,
    header_lines: usize,
    /// Where the rows start, after any header; found when first needed.
    first_row: Option<u64>,
    chunk: Option<Box<dyn Chunk>>,
    malformed: Malformed,
}

impl Blocks {
    pub fn new(
        source: Arc<dyn Source>,
        serde: Arc<dyn Serde>,
        range: std::ops::Range<u64>,
        header_lines: usize,
    ) -> Self {
        let blocks = range.start.div_ceil(BLOCK_BYTES)..range.end.min(source.size()).div_ceil(BLOCK_BYTES);
        Self {
            source,
            serde,
            blocks,
            block: 0,
            header_lines,
            first_row: None,
            chunk: None,
            malformed: Malformed::default(),
        }
    }

    /// Reads from `start` until `find` returns an offset, or to the end, and returns the text up to that offset.
    fn read_until(&self, start: u64, min: u64, find: impl Fn(&[u8]) -> Option<usize>) -> Result<Bytes> {
        let mut slack = 4096;
        loop {
            let end = self.source.size().min(start + min + slack);
            let text = self.source.read(start..end)?;
            match find(&text) {
                Some(length) => return Ok(text.slice(..length)),
                None if end == self.source.size() => return Ok(text),
                None if slack >= MAX_LINE_BYTES => return Err(line_too_long_error()),
                None => slack *= 16,
            }
        }
    }

    fn first_row(&mut self) -> Result<u64> {
        if self.first_row.is_none() && self.header_lines > 0 {
            let header = self
                .read_until(0, 0, |text| (0..self.header_lines).try_fold(0, |index, _| find_next_line(text, index)))?;
            self.first_row = Some(header.len() as u64);
        }
        Ok(self.first_row.unwrap_or(0))
    }

    fn read_lines(&mut self) -> Result<Bytes> {
        let (start, end) = ((self.block * BLOCK_BYTES).max(self.first_row()?), (self.block + 1) * BLOCK_BYTES);
        if start >= end {
            return Ok(Bytes::new());
        }
        // A line starts at a byte if another ends at the one before.
        let from = start.saturating_sub(1);
        let last = (end - 1 - from) as usize;
        let starts_none =
            |text: &[u8]| start > 0 && memchr::memchr2(b'\n', b'\r', &text[..last.min(text.len())]).is_none();
        let text =
            self.read_until(
                from,
                end - from,
                |text| if starts_none(text) { Some(0) } else { find_next_line(text, last) },
            )?;
        Ok(match start {
            0 => text.slice(if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 }..),
            _ => text.slice(find_next_line(&text, 0).unwrap_or(text.len())..),
        })
    }
}

impl Chunks for Blocks {
    fn advance(&mut self) -> Result<Option<u64>> {
        Ok(self.blocks.next().inspect(|block| self.block = *block))
    }

    fn open(&mut self) -> Result<Option<usize>> {
        // Freeing the last block first lets the next reuse its memory while that is still in the CPU's cache.
        self.chunk = None;
        let records = Records { bytes: normalize_line_endings(self.read_lines()?), spans: None };
        let chunk = self.chunk.insert(serde::create_chunk(&self.serde, records)?);
        self.malformed = chunk.get_malformed_lines();
        Ok(Some(chunk.row_count()))
    }

    fn read_column(&mut self, column: usize) -> Result<ArrayRef> {
        let array;
        (array, self.malformed) =
            self.chunk.as_mut().ok_or_else(|| Error::internal("No block is open"))?.decode_column(column)?;
        Ok(array)
    }

    fn take_malformed(&mut self) -> Malformed {
        std::mem::take(&mut self.malformed)
    }
}

/// The lines of a file that must be read from its start: it is compressed, has a footer or has its own delimiter.
pub struct Stream {
    source: Arc<dyn Source>,
    /// Opened at the first read, as the cache may make that needless.
    input: Option<Box<dyn Iterator<Item = Result<Bytes>> + Send>>,
    pending: Vec<u8>,
    layout: Layout,
}

#[derive(Clone)]
pub struct Layout {
    pub header_lines: usize,
    pub footer_lines: usize,
    /// `textinputformat.record.delimiter`, which replaces line endings.
    pub delimiter: Option<Vec<u8>>,
}

/// A file's bytes, decompressed according to its extension.
pub fn read_contents(source: &Arc<dyn Source>) -> Result<Box<dyn Iterator<Item = Result<Bytes>> + Send>> {
    if let Some(codec) = Codec::from_file_name(source.name()) {
        let decoder = Decoder::new(codec, SourceReader::new(source.clone(), 0))?;
        return Ok(Box::new(decoder.map(|chunk| Ok(chunk?.into()))));
    }
    let (source, size) = (source.clone(), source.size());
    Ok(Box::new(
        (0..size).step_by(BLOCK_BYTES as usize).map(move |offset| source.read(offset..size.min(offset + BLOCK_BYTES))),
    ))
}

impl Stream {
    pub fn new(source: Arc<dyn Source>, layout: Layout) -> Self {
        Self { source, input: None, pending: Vec::new(), layout }
    }

    pub fn next_records(&mut self) -> Result<Option<Records>> {
        let mut target = BLOCK_BYTES as usize / 2;
        loop {
            let has_ended = !self.fill_buffer(target)?;
            if has_ended && self.pending.is_empty() {
                return Ok(None);
            }
            if let Some(records) = self.take_records(has_ended) {
                return Ok(Some(records));
            }
            if self.pending.len() as u64 > MAX_LINE_BYTES {
                return Err(line_too_long_error());
            }
            target = self.pending.len() * 2;
        }
    }

    /// Reads until `target` bytes are pending, and returns whether the file had that many.
    fn fill_buffer(&mut self, target: usize) -> Result<bool> {
        let is_first = self.input.is_none();
        let mut input = self.input.take().map_or_else(|| read_contents(&self.source), Ok)?;
        self.pending.reserve(target + target / 2);
        while self.pending.len() < target {
            let Some(chunk) = input.next() else { break };
            self.pending.extend_from_slice(&chunk?);
        }
        let is_full = self.pending.len() >= target;
        if is_first && self.pending.starts_with(BYTE_ORDER_MARK) {
            self.pending.drain(..BYTE_ORDER_MARK.len());
        }
        self.input = Some(input);
        Ok(is_full)
    }

    /// The pending records that are known to be complete and not part of the footer.
    fn take_records(&mut self, has_ended: bool) -> Option<Records> {
        let Layout { header_lines, footer_lines, delimiter } = &mut self.layout;
        if (*header_lines, *footer_lines) == (0, 0) && delimiter.is_none() {
            let complete = self.pending.strip_suffix(b"\r").unwrap_or(&self.pending);
            let end = if has_ended { self.pending.len() } else { memchr::memrchr2(b'\n', b'\r', complete)? + 1 };
            let rest = self.pending.split_off(end);
            return Some(Records {
                bytes: normalize_line_endings(std::mem::replace(&mut self.pending, rest).into()),
                spans: None,
            });
        }
        let (text, mut spans, mut start) = (&self.pending, Vec::new(), 0);
        while start < text.len() {
            let found = match delimiter {
                Some(delimiter) => memchr::memmem::find(&text[start..], delimiter)
                    .map(|index| (start + index, start + index + delimiter.len())),
                None => memchr::memchr2(b'\n', b'\r', &text[start..]).and_then(|index| {
                    Some((start + index, find_next_line(text, start + index).or(has_ended.then_some(text.len()))?))
                }),
            };
            let Some((end, next)) = found.or(has_ended.then_some((text.len(), text.len()))) else { break };
            spans.push(FieldSpan::new(start..end));
            start = next;
        }
        let retained = spans.len().saturating_sub(*footer_lines);
        if retained == 0 && !has_ended {
            return None;
        }
        let end = if has_ended { text.len() } else { spans.get(retained).map_or(start, |footer| footer.range().start) };
        let skipped = retained.min(*header_lines);
        *header_lines -= skipped;
        let rest = self.pending.split_off(end);
        let bytes = std::mem::replace(&mut self.pending, rest).into();
        Some(Records { bytes, spans: Some(spans[skipped..retained].to_vec()) })
    }
}
