//! Text files: a record on each line, compressed according to the file's extension.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use parking_lot::Mutex;
use skep_codec::{Codec, Encoder};
use skep_types::Result;

use super::lines::{self, Blocks, Layout, Stream};
use crate::check::Sample;
use crate::in_order::SequentialChunks;
use crate::malformed::format_sample;
use crate::merge::{check_row_count, is_round_trip, iterate_records, read_all_rows};
use crate::scan::{add_file_context, scan_file};
use crate::serde::{self, ParsedSample, Serde};
use crate::table::{Table, fingerprint};
use crate::write_behind::WriteBehind;
use crate::{Batches, FileWriter, Format, MergeInput, ReadRequest, Source, ThreadWriter, check};

pub struct Text {
    name: &'static str,
    table: Arc<Table>,
    serde: Arc<dyn Serde>,
    layout: Layout,
}

impl Text {
    pub fn new(name: &'static str, table: Arc<Table>, serde: Arc<dyn Serde>) -> Result<Self> {
        let layout = Layout {
            header_lines: table.get_number::<u32>(&["skip.header.line.count"])?.unwrap_or(0) as usize,
            footer_lines: table.get_number::<u32>(&["skip.footer.line.count"])?.unwrap_or(0) as usize,
            delimiter: table.get_record_delimiter().map(Vec::from),
        };
        Ok(Self { name, table, serde, layout })
    }

    /// Calls `visit` with the header lines and the row lines of each block, and with the line number of the block's
    /// first row, for as long as it returns true.
    fn visit_blocks(
        &self,
        source: &Arc<dyn Source>,
        mut visit: impl FnMut(Sample, usize) -> Result<bool>,
    ) -> Result<()> {
        let mut stream = Stream::new(source.clone(), Layout { header_lines: 0, ..self.layout.clone() });
        let mut line_count = 0;
        while let Some(records) = stream.next_records().map_err(|error| add_file_context(error, source.name()))? {
            let (bytes, spans) = records.into_spans();
            let lines: Vec<_> = spans.iter().map(|span| &bytes[span.range()]).collect();
            let (header, rows) = lines.split_at(self.layout.header_lines.saturating_sub(line_count).min(lines.len()));
            let should_continue = visit(Sample { header, rows }, line_count + header.len() + 1);
            if !should_continue.map_err(|error| check::add_file_context(error, source))? {
                break;
            }
            line_count += lines.len();
        }
        Ok(())
    }
}

impl Format for Text {
    fn name(&self) -> &'static str {
        self.name
    }

    fn is_splittable(&self, file_name: &str) -> bool {
        Codec::from_file_name(file_name).is_none() && self.layout.footer_lines == 0 && self.layout.delimiter.is_none()
    }

    fn read(&self, source: Arc<dyn Source>, range: Range<u64>, request: &ReadRequest) -> Result<Batches> {
        let serde = self.serde.clone();
        scan_file(&self.table, &source, request, || {
            if self.is_splittable(source.name()) {
                return Ok(Box::new(Blocks::new(source.clone(), serde, range, self.layout.header_lines)));
            }
            let mut stream = Stream::new(source.clone(), self.layout.clone());
            let owns_rows = range.contains(&0);
            let read = move || {
                let records = if owns_rows { stream.next_records()? } else { None };
                records.map(|records| serde::create_chunk(&serde, records)).transpose()
            };
            Ok(SequentialChunks::boxed(&range, Box::new(read)))
        })
    }

    fn validate_file(&self, source: &Arc<dyn Source>) -> Result<()> {
        let prefix = lines::read_contents(source).and_then(|mut blocks| blocks.next().transpose());
        check::ensure_text(
            source,
            &prefix.map_err(|error| add_file_context(error, source.name()))?.unwrap_or_default(),
            self.name,
        )?;
        let mut checked_bytes = 0;
        self.visit_blocks(source, |Sample { header, rows }, first_line_number| {
            self.serde.check_lines(rows, first_line_number)?;
            if checked_bytes == 0 {
                self.serde.check_sample(Sample { header, rows: &rows[..rows.len().min(check::SAMPLE_LINES)] })?;
            }
            checked_bytes += header.iter().chain(rows).map(|line| line.len() as u64 + 1).sum::<u64>();
            Ok(checked_bytes < self.serde.get_check_limit())
        })
    }

    fn find_load_warnings(&self, source: &Arc<dyn Source>) -> Result<Vec<String>> {
        let (file_name, mut warnings) = (source.name(), Vec::new());
        self.visit_blocks(source, |Sample { rows, .. }, first_line_number| {
            let mut line_warnings = self.serde.find_warnings(rows, first_line_number);
            let invalid_line = rows.iter().zip(first_line_number..).find(|(line, _)| str::from_utf8(line).is_err());
            if let Some((line, line_number)) =
                invalid_line.filter(|_| self.table.get_property("serialization.encoding").is_none())
            {
                let line = format_sample(line);
                line_warnings
                    .push(format!("Line {line_number} is not UTF-8, and serialization.encoding is not set: '{line}'"));
            }
            warnings.extend(line_warnings.into_iter().map(|warning| format!("{warning} in {file_name}")));
            // A table whose SerDe cannot read text yet may be altered after the load.
            let parsed = ParsedSample::parse(&*self.serde, &self.table, rows);
            warnings.extend(parsed.map_or_else(
                |error| vec![add_file_context(error, file_name).message],
                |parsed| parsed.format_warnings(file_name),
            ));
            Ok(false)
        })?;
        Ok(warnings)
    }

    fn extension(&self) -> &'static str {
        self.table.options.output_codec.map_or("", Codec::extension)
    }

    fn create_writer(&self, file: File) -> Result<Arc<dyn FileWriter>> {
        // Hive writes no header or footer, and so loses rows when it reads the file. Blank lines are written in their
        // place.
        let [header, footer] =
            [self.layout.header_lines, self.layout.footer_lines].map(|count| vec![Bytes::new(); count]);
        Ok(self.create_file(file, &SkippedLines { header, footer })?)
    }

    fn get_merge_key(&self, source: &Arc<dyn Source>, _is_sorted: bool) -> Result<Option<u64>> {
        Ok(Some(fingerprint(&self.read_skipped_lines(source)?)))
    }

    /// Copies the lines as they are, with the header and footer that the files have in common.
    fn merge_files(&self, input: MergeInput, output: File) -> Result<()> {
        let Some(first) = input.sources.next().transpose()? else { return Ok(()) };
        let mut thread_writer =
            TextThreadWriter { file: self.create_file(output, &self.read_skipped_lines(&first)?)?, lines: Vec::new() };
        let mut unsorted = Vec::new();
        for source in std::iter::once(Ok(first)).chain(input.sources) {
            for line in iterate_lines(&source?, self.layout.clone()) {
                if input.row_order.is_some() { unsorted.push(line?) } else { thread_writer.write_line(&line?)? }
            }
        }
        if let Some(row_order) = input.row_order {
            // Some SerDes return no row for a blank line.
            if row_order.len() < unsorted.len() {
                unsorted.retain(|line| !line.trim_ascii().is_empty());
            }
            check_row_count(Some(row_order), unsorted.len())?;
            row_order.iter().try_for_each(|row| thread_writer.write_line(&unsorted[*row as usize]))?;
        }
        thread_writer.flush()?;
        thread_writer.file.finish()
    }

    fn is_rewrite_lossless(&self, source: &Arc<dyn Source>) -> Result<bool> {
        let SkippedLines { header, footer } = self.read_skipped_lines(source)?;
        let batches = read_all_rows(self, &self.table, source)?;
        Ok(header.iter().chain(&footer).all(Bytes::is_empty)
            && is_round_trip(&*self.serde, batches, iterate_lines(source, self.layout.clone()))?)
    }
}

/// The lines of `skip.header.line.count` and `skip.footer.line.count`.
#[derive(Hash)]
struct SkippedLines {
    header: Vec<Bytes>,
    footer: Vec<Bytes>,
}

fn iterate_lines(source: &Arc<dyn Source>, layout: Layout) -> impl Iterator<Item = Result<Bytes>> + use<> {
    let (mut stream, source) = (Stream::new(source.clone(), layout), source.clone());
    iterate_records(move || stream.next_records().map_err(|error| add_file_context(error, source.name())))
}

impl Text {
    fn read_skipped_lines(&self, source: &Arc<dyn Source>) -> Result<SkippedLines> {
        let mut lines = iterate_lines(source, Layout { header_lines: 0, footer_lines: 0, ..self.layout.clone() });
        let header = lines.by_ref().take(self.layout.header_lines).collect::<Result<_>>()?;
        let mut footer = VecDeque::new();
        if self.layout.footer_lines > 0 {
            for line in lines {
                if footer.len() == self.layout.footer_lines {
                    footer.pop_front();
                }
                footer.push_back(line?);
            }
        }
        Ok(SkippedLines { header, footer: footer.into() })
    }

    fn create_file(&self, file: File, skipped: &SkippedLines) -> Result<Arc<TextFile>> {
        let (codec, file) = (self.table.options.output_codec, WriteBehind::new(file));
        let output = match codec {
            Some(codec) => Output::Compressed(Encoder::new(codec, file)?),
            None => Output::Plain(file),
        };
        let extension = self.layout.delimiter.clone().unwrap_or(vec![b'\n']);
        let [header, footer] = [&skipped.header, &skipped.footer]
            .map(|lines| lines.iter().flat_map(|line| line.iter().chain(&extension)).copied().collect::<Vec<_>>());
        let file = TextFile { serde: self.serde.clone(), codec, extension, footer, output: Mutex::new(output) };
        file.append(&header)?;
        Ok(Arc::new(file))
    }
}

enum Output {
    Plain(WriteBehind),
    Compressed(Encoder<WriteBehind>),
}

struct TextFile {
    serde: Arc<dyn Serde>,
    codec: Option<Codec>,
    extension: Vec<u8>,
    footer: Vec<u8>,
    output: Mutex<Output>,
}

impl TextFile {
    fn append(&self, lines: &[u8]) -> Result<()> {
        let chunk = self.codec.filter(|_| !lines.is_empty()).map(|codec| codec.compress_chunk(lines)).transpose()?;
        match (&mut *self.output.lock(), chunk) {
            (Output::Plain(file), _) => file.write_all(lines)?,
            (Output::Compressed(encoder), Some(chunk)) => encoder.append(&chunk)?,
            (Output::Compressed(_), None) => {}
        }
        Ok(())
    }
}

impl FileWriter for TextFile {
    fn create_thread_writer(self: Arc<Self>) -> Result<Box<dyn ThreadWriter>> {
        Ok(Box::new(TextThreadWriter { file: self, lines: Vec::new() }))
    }

    fn finish(&self) -> Result<()> {
        self.append(&self.footer)?;
        match &mut *self.output.lock() {
            Output::Plain(_) => Ok(()),
            Output::Compressed(encoder) => Ok(encoder.finish()?),
        }
    }
}

struct TextThreadWriter {
    file: Arc<TextFile>,
    lines: Vec<u8>,
}

impl TextThreadWriter {
    fn write_line(&mut self, line: &[u8]) -> Result<()> {
        self.lines.extend_from_slice(line);
        self.end_line()
    }

    #[inline]
    fn end_line(&mut self) -> Result<()> {
        self.lines.extend_from_slice(&self.file.extension);
        if self.lines.len() >= Codec::CHUNK_BYTES {
            self.file.append(&self.lines)?;
            self.lines.clear();
        }
        Ok(())
    }
}

impl ThreadWriter for TextThreadWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let serde = self.file.serde.clone();
        let write_row = serde.create_row_writer(batch)?;
        for row in 0..batch.num_rows() {
            write_row(row, &mut self.lines);
            self.end_line()?;
        }
        Ok(())
    }

    fn buffered_bytes(&self) -> usize {
        self.lines.capacity()
    }

    fn flush(&mut self) -> Result<()> {
        self.file.append(&std::mem::take(&mut self.lines))
    }
}
