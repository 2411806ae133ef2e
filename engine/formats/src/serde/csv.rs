//! OpenCSVSerde, by the rules of opencsv 2.3. All columns are strings. As in Hive, a line break ends a row even
//! inside quotes, so LOAD DATA and INSERT reject such values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use skep_types::{Column, Error, Result, SpanBuffer, text};

use super::charset::Charset;
use super::delimited_parse::parse_text;
use super::{FieldSpan, Records, RowWriter, Serde, Split, delimited_write};
use crate::check::{self, Sample};
use crate::malformed::{Malformed, format_sample};
use crate::table::Table;

/// As `quoteChar` or `escapeChar`, it turns quoting or escaping off.
const DISABLED: &[u8] = b"\0";

pub struct Csv {
    table: Arc<Table>,
    /// Each of these is one character in UTF-8.
    separator: Vec<u8>,
    quote: Vec<u8>,
    escape: Vec<u8>,
    /// What the writer puts before a quote.
    quote_prefix: Vec<u8>,
    /// Whether a line break ends a record, as it does in a text file.
    is_line_based: bool,
    charset: Option<Charset>,
}

impl Csv {
    pub fn new(table: Arc<Table>, is_text_file: bool) -> Result<Self> {
        let get_character = |key: &str, default: char| {
            table.get_property(key).and_then(|value| value.chars().next()).unwrap_or(default).to_string().into_bytes()
        };
        let (separator, quote) = (get_character("separatorChar", ','), get_character("quoteChar", '"'));
        if separator == quote {
            return Err(Error::semantic("The separatorChar and quoteChar of OpenCSVSerde must differ"));
        }
        // With the default escapeChar, Hive's writer doubles quotes, and its reader treats a backslash as the escape.
        let (escape, quote_prefix) = match get_character("escapeChar", '"') {
            escape if escape == DISABLED => (escape, quote.clone()),
            escape if escape == b"\"" || escape == quote => (b"\\".to_vec(), quote.clone()),
            escape => (escape.clone(), escape),
        };
        let is_line_based = is_text_file && table.get_record_delimiter().is_none();
        Ok(Self { separator, quote, escape, quote_prefix, is_line_based, charset: Charset::from_table(&table)?, table })
    }

    /// Appends the fields of `line` to `output`, and calls `visit` with each. Returns false if the last field's quote
    /// is not closed; opencsv drops that field.
    fn split_line(&self, line: &[u8], output: &mut Vec<u8>, mut visit: impl FnMut(FieldSpan)) -> bool {
        let (separator, quote, escape) = (&*self.separator, &*self.quote, &*self.escape);
        let (mut remainder, mut field_start, mut in_quotes, mut in_field) = (line, output.len(), false, false);
        loop {
            let length = memchr::memchr3(separator[0], quote[0], escape[0], remainder).unwrap_or(remainder.len());
            output.extend_from_slice(&remainder[..length]);
            (remainder, in_field) = (&remainder[length..], in_field || length > 0);
            let may_escape = in_quotes || in_field;
            if let Some(after) = strip_character(remainder, separator).filter(|_| !in_quotes) {
                visit(FieldSpan::new(field_start..output.len()));
                (remainder, field_start, in_field) = (after, output.len(), false);
            } else if let Some(after) = strip_character(remainder, escape) {
                let escaped = [quote, escape].into_iter().find(|next| may_escape && after.starts_with(next));
                output.extend_from_slice(escaped.unwrap_or_default());
                remainder = &after[escaped.map_or(0, <[u8]>::len)..];
            } else if let Some(after) = strip_character(remainder, quote) {
                in_field = !in_field;
                if let Some(after) = strip_character(after, quote).filter(|_| may_escape) {
                    output.extend_from_slice(quote);
                    remainder = after;
                    continue;
                }
                // A quote in the middle of a field is kept, unless only white space precedes it.
                if self.is_inner_quote(&line[..line.len() - remainder.len()], after) {
                    let is_blank = output.len() > field_start && is_java_whitespace(&output[field_start..]);
                    if is_blank { output.truncate(field_start) } else { output.extend_from_slice(quote) }
                }
                (remainder, in_quotes) = (after, !in_quotes);
            } else if let Some(byte) = remainder.split_off_first() {
                output.push(*byte);
                in_field = true;
            } else {
                break;
            }
        }
        if !in_quotes && !line.is_empty() {
            visit(FieldSpan::new(field_start..output.len()));
        }
        !in_quotes
    }

    /// opencsv never counts a quote among the first three UTF-16 code units of a line as inside a field.
    #[inline]
    fn is_inner_quote(&self, before: &[u8], after: &[u8]) -> bool {
        !after.is_empty()
            && strip_character(after, &self.separator).is_none()
            && !before.iter().rev().take(self.separator.len()).eq(self.separator.iter().rev())
            && String::from_utf8_lossy(&before[..before.len().min(12)]).encode_utf16().count() > 2
    }

    /// Rejects the values that would be read back as other rows or fields.
    fn ensure_writable(&self, array: &ArrayRef, column: &Column) -> Result<()> {
        let Some(values) = array.as_string_view_opt() else { return Ok(()) };
        let can_quote = self.quote != self.escape;
        for value in values.iter().flatten().map(str::as_bytes) {
            let cause = if self.is_line_based && memchr::memchr2(b'\n', b'\r', value).is_some() {
                "a line break"
            } else if !can_quote && contains(value, &self.separator) {
                "the separator, and quoting is off"
            } else {
                continue;
            };
            let (name, value) = (&column.name, format_sample(value));
            let message =
                format!("OpenCSVSerde cannot store the value '{value}' of column {name}: it contains {cause}");
            return Err(Error::execution(message).with_hint("Remove it with regexp_replace, or use another format."));
        }
        Ok(())
    }

    fn create_field_writer<'a>(&'a self, array: &'a ArrayRef, column: &Column) -> Result<RowWriter<'a>> {
        self.ensure_writable(array, column)?;
        let (write_text, nulls) =
            (text::create_writer(array, &column.ty, self.table.options.zone), array.logical_nulls());
        let is_quoted = self.quote != DISABLED;
        Ok(Box::new(move |row, output| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                return;
            }
            let field_start = output.len();
            output.extend_from_slice(if is_quoted { &self.quote } else { &[] });
            let value_start = output.len();
            write_text(row, output);
            // Without a quoteChar, NUL still quotes for the reader. It protects the values that would be misread.
            let needs_quotes = !is_quoted
                && self.escape != DISABLED
                && (contains(&output[value_start..], &self.separator)
                    || output[value_start..].starts_with(&self.escape));
            self.escape_value(output, value_start);
            if needs_quotes {
                output.insert(field_start, 0);
            }
            if is_quoted || needs_quotes {
                output.extend_from_slice(&self.quote);
            }
        }))
    }

    /// Escapes `output[start..]`. Hive's writer leaves a backslash as it is, and its reader then drops it.
    fn escape_value(&self, output: &mut Vec<u8>, start: usize) {
        let Some(offset) = memchr::memchr2(self.quote[0], self.escape[0], &output[start..]) else { return };
        let tail = output.split_off(start + offset);
        for (index, byte) in tail.iter().enumerate() {
            if tail[index..].starts_with(&self.quote) {
                output.extend_from_slice(&self.quote_prefix);
            } else if tail[index..].starts_with(&self.escape) {
                output.extend_from_slice(&self.escape);
            }
            output.push(*byte);
        }
    }
}

/// `strip_prefix` without a call to `memcmp` for a character of one byte.
#[inline]
fn strip_character<'a>(text: &'a [u8], character: &[u8]) -> Option<&'a [u8]> {
    match character {
        [byte] => text.split_first().filter(|(first, _)| *first == byte).map(|(_, remainder)| remainder),
        _ => text.strip_prefix(character),
    }
}

fn contains(text: &[u8], character: &[u8]) -> bool {
    memchr::memmem::find(text, character).is_some()
}

/// `Character.isWhitespace` excludes the no-break spaces, and includes the ASCII separators.
fn is_java_whitespace(text: &[u8]) -> bool {
    String::from_utf8_lossy(text).chars().all(|character| match character {
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
        '\u{1c}'..='\u{1f}' => true,
        _ => character.is_whitespace(),
    })
}

impl Serde for Csv {
    fn split_records(&self, records: Records) -> Result<Split> {
        let (bytes, spans) = Charset::decode_records(self.charset, records).into_spans();
        let mut columns = vec![vec![FieldSpan::NULL; spans.len()]; self.table.columns.len()];
        let (mut output, mut malformed_lines) = (Vec::with_capacity(bytes.len()), Malformed::default());
        for (row, line) in spans.iter().map(|span| &bytes[span.range()]).enumerate() {
            let mut remaining_columns = columns.iter_mut();
            let set_span = |span| remaining_columns.next().into_iter().for_each(|spans| spans[row] = span);
            if !self.split_line(line, &mut output, set_span) {
                malformed_lines.add(line);
            }
        }
        Ok(Split { malformed_lines, ..Split::from_columns(output, spans.len(), columns) })
    }

    fn parse(
        &self,
        buffer: &SpanBuffer,
        spans: Vec<FieldSpan>,
        column: usize,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        let ty = &self.table.columns[column].ty;
        Ok(parse_text(buffer, &spans, ty, &Default::default(), self.table.options.zone, malformed))
    }

    fn create_row_writer<'a>(&'a self, batch: &'a RecordBatch) -> Result<RowWriter<'a>> {
        let columns = batch.columns().iter().zip(&self.table.columns);
        let fields = columns.map(|(array, column)| self.create_field_writer(array, column)).collect::<Result<_>>()?;
        Ok(Charset::wrap_writer(self.charset, delimited_write::join_writers(fields, &self.separator)))
    }

    fn check_sample(&self, sample: Sample) -> Result<()> {
        check::delimited::check_layout(&self.table, sample, &self.separator, &[], |separator| {
            format!("Create the table WITH SERDEPROPERTIES ('separatorChar'='{separator}').")
        })
    }

    fn get_check_limit(&self) -> u64 {
        u64::MAX
    }

    fn check_lines(&self, lines: &[&[u8]], first_line_number: usize) -> Result<()> {
        let mut output = Vec::new();
        for (line, line_number) in lines.iter().zip(first_line_number..) {
            output.clear();
            if memchr::memchr(self.quote[0], line).is_some() && !self.split_line(line, &mut output, drop) {
                return Err(check::delimited::unclosed_quote_error(line, line_number));
            }
        }
        Ok(())
    }

    fn find_warnings(&self, lines: &[&[u8]], first_line_number: usize) -> Vec<String> {
        let mut warnings = check::delimited::LineWarnings::new(&self.table);
        let (mut output, mut spans) = (Vec::new(), Vec::new());
        for (line, line_number) in lines.iter().zip(first_line_number..) {
            output.clear();
            spans.clear();
            self.split_line(line, &mut output, |span| spans.push(span));
            let fields: Vec<_> = spans.iter().map(|span| &output[span.range()]).collect();
            warnings.inspect_line(line, line_number, &fields);
            if self.escape == b"\\" && line.windows(2).any(|pair| pair[0] == b'\\' && pair[1].is_ascii_alphanumeric()) {
                warnings.add(
                    "has a backslash, which OpenCSVSerde drops unless 'escapeChar'='\\000'",
                    line,
                    line_number,
                );
            }
        }
        warnings.into_messages()
    }
}
