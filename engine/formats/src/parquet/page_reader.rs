//! The pages of a column chunk, each fetched in one read and decompressed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use skep_codec::{Algorithm, Codec};
use skep_types::Result;

use super::footer::Input;
use super::output::get_hadoop_codec;
use super::{corrupt_data_error, from_parquet_error};

/// The read-ahead size: enough for the next page's header, or for several tiny pages.
const AHEAD_BYTES: u64 = 2 << 10;

pub struct Pages {
    reader: SerializedPageReader<Window>,
    /// Set for the codecs with Hadoop's framing, whose pages `reader` returns as they are stored.
    codec: Option<Codec>,
    /// The values in the data pages that `reader` has not passed. The chunk's size can be overstated.
    remaining_values: i64,
}

impl Pages {
    pub fn new(input: &Input, chunk: &ColumnChunkMetaData, row_count: usize) -> Result<Self> {
        let (compression, (start, length)) = (chunk.compression(), chunk.byte_range());
        let codec = get_hadoop_codec(compression);
        let builder = chunk.clone().into_builder();
        let chunk = builder.set_compression(codec.map_or(compression, |_| Compression::UNCOMPRESSED)).build();
        let (chunk, end) = (chunk.map_err(from_parquet_error)?, (start + length).min(input.len()));
        let window = Window(Arc::new(WindowState { input: input.clone(), end, bytes: Mutex::default() }));
        let reader =
            SerializedPageReader::new(Arc::new(window), &chunk, row_count, None).map_err(from_parquet_error)?;
        Ok(Self { reader, codec, remaining_values: chunk.num_values() })
    }

    pub fn peek_page(&mut self) -> Result<Option<PageMetadata>> {
        if self.remaining_values <= 0 {
            return Ok(None);
        }
        loop {
            match self.reader.peek_next_page().map_err(from_parquet_error)? {
                Some(PageMetadata { num_levels: Some(0), .. }) => {
                    self.reader.skip_next_page().map_err(from_parquet_error)?
                }
                page => return Ok(page),
            }
        }
    }

    pub fn skip_page(&mut self) -> Result<()> {
        self.remaining_values -= self.peek_page()?.and_then(|page| page.num_levels).unwrap_or(0) as i64;
        self.reader.skip_next_page().map_err(from_parquet_error)
    }

    pub fn read_page(&mut self) -> Result<Page> {
        self.try_read_page()?.ok_or_else(|| corrupt_data_error("a column ends early"))
    }

    fn try_read_page(&mut self) -> Result<Option<Page>> {
        // Peeking also skips empty pages, which the library's decoders treat as the end of the chunk.
        if self.peek_page()?.is_none() {
            return Ok(None);
        }
        let Some(mut page) = self.reader.get_next_page().map_err(from_parquet_error)? else { return Ok(None) };
        if page.is_data_page() {
            self.remaining_values -= i64::from(page.num_values());
        }
        if let Some(codec) = self.codec {
            decompress_page(codec, &mut page)?;
        }
        Ok(Some(page))
    }
}

pub fn to_library_error(error: skep_types::Error) -> ParquetError {
    ParquetError::External(error.message.into())
}

impl Iterator for Pages {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        self.try_read_page().map_err(to_library_error)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        self.peek_page().map_err(to_library_error)
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.skip_page().map_err(to_library_error)
    }
}

/// Java frames LZ4 and LZO pages as Hadoop does. Other writers have used bare blocks and LZ4's own frame format under
/// the same codec identifiers.
fn decompress_hadoop_page(codec: Codec, input: &[u8], output: &mut Vec<u8>) -> std::io::Result<()> {
    const LZ4_FRAME_MAGIC: [u8; 4] = 0x184d_2204u32.to_le_bytes();
    let start = output.len();
    if codec.decompress(input, output).is_ok() {
        return Ok(());
    }
    output.truncate(start);
    match codec {
        Codec::Lz4 if input.starts_with(&LZ4_FRAME_MAGIC) => {
            std::io::copy(&mut lz4_flex::frame::FrameDecoder::new(input), output).map(drop)
        }
        Codec::Lz4 => Algorithm::Lz4.decompress_unsized(input, output),
        _ => Algorithm::Lzo.decompress_unsized(input, output),
    }
}

fn decompress_page(codec: Codec, page: &mut Page) -> Result<()> {
    // The levels at the start of a version 2 page are never compressed.
    let (prefix_length, bytes) = match page {
        Page::DataPageV2 { is_compressed: false, .. } => return Ok(()),
        Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
            (*rep_levels_byte_len as usize + *def_levels_byte_len as usize, buf)
        }
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (0, buf),
    };
    if prefix_length < bytes.len() {
        let mut output = bytes[..prefix_length].to_vec();
        decompress_hadoop_page(codec, &bytes[prefix_length..], &mut output).map_err(corrupt_data_error)?;
        *bytes = output.into();
    }
    Ok(())
}

#[derive(Clone)]
struct Window(Arc<WindowState>);

struct WindowState {
    input: Input,
    /// Of the column chunk.
    end: u64,
    /// With their offset.
    bytes: Mutex<(u64, Bytes)>,
}

impl Window {
    /// The bytes of `range`, and any after them that are buffered.
    fn read_at_least(&self, range: Range<u64>) -> Result<Bytes, ParquetError> {
        let WindowState { input, end, bytes } = &*self.0;
        let (start, bytes) = &mut *bytes.lock();
        if range.start < *start || range.end > *start + bytes.len() as u64 {
            let end = range.end.max((range.end + AHEAD_BYTES).min(*end));
            (*start, *bytes) = (range.start, input.get_bytes(range.start, (end - range.start) as usize)?);
        }
        Ok(bytes.slice((range.start - *start) as usize..))
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.0.input.len()
    }
}

impl ChunkReader for Window {
    type T = Header;

    fn get_read(&self, start: u64) -> Result<Header, ParquetError> {
        Ok(Header { window: self.clone(), bytes: Bytes::new(), next: start })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.read_at_least(start..start + length as u64)?.slice(..length))
    }
}

/// Reads a page's header, whose length is not known beforehand.
struct Header {
    window: Window,
    bytes: Bytes,
    /// The offset of the byte after `bytes`.
    next: u64,
}

impl std::io::Read for Header {
    fn read(&mut self, output: &mut [u8]) -> std::io::Result<usize> {
        if self.bytes.is_empty() && self.next < self.window.len() {
            self.bytes = self.window.read_at_least(self.next..self.next + 1).map_err(std::io::Error::other)?;
            self.next += self.bytes.len() as u64;
        }
        let length = output.len().min(self.bytes.len());
        bytes::Buf::copy_to_slice(&mut self.bytes, &mut output[..length]);
        Ok(length)
    }
}
