//! The two RegexSerDes: each group of `input.regex` is a column, and a line that does not match is a row of NULLs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use fancy_regex::Regex;
use skep_types::{Error, HiveType, Result, SpanBuffer, regex_syntax, text};

use super::charset::Charset;
use super::delimited_parse::{parse_integers, parse_text};
use super::{FieldSpan, Records, RowWriter, Serde, Split, arrays};
use crate::check::Sample;
use crate::malformed::Malformed;
use crate::serde::ParsedSample;
use crate::table::Table;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    /// `serde2.RegexSerDe` needs one group for each column.
    Builtin,
    /// `contrib.serde2.RegexSerDe` allows any number of groups, and needs `input.regex` only to read.
    Contrib,
}

pub struct RegexSerde {
    table: Arc<Table>,
    variant: Variant,
    regex: Result<Regex>,
    charset: Option<Charset>,
}

impl RegexSerde {
    pub fn new(table: Arc<Table>, variant: Variant) -> Result<Self> {
        if let Some(column) = table.columns.iter().find(|column| column.ty.is_nested()) {
            return Err(Error::semantic(format!(
                "RegexSerDe does not allow column {} of type {}",
                column.name, column.ty
            )));
        }
        let missing_regex = Error::semantic("RegexSerDe needs the SerDe property input.regex");
        let regex = match table.get_property("input.regex") {
            Some(pattern) => Ok(compile_regex(pattern, table.get_flag("input.regex.case.insensitive") == Some(true))?),
            None if variant == Variant::Contrib => Err(missing_regex),
            None => return Err(missing_regex),
        };
        Ok(Self { variant, regex, charset: Charset::from_table(&table)?, table })
    }
}

fn compile_regex(pattern: &str, ignores_case: bool) -> Result<Regex> {
    let flags = if ignores_case { "si" } else { "s" };
    regex_syntax::translate(&format!(r"(?{flags})\A(?:{pattern})\z"), false)
        .and_then(|translation| Regex::new(&translation.pattern).map_err(|error| error.to_string()))
        .map_err(|cause| Error::semantic(format!("Invalid input.regex '{pattern}': {cause}")))
}

impl Serde for RegexSerde {
    fn split_records(&self, records: Records) -> Result<Split> {
        let regex = self.regex.as_ref().map_err(Error::clone)?;
        let (group_count, column_count) = (regex.captures_len() - 1, self.table.columns.len());
        if self.variant == Variant::Builtin && group_count != column_count {
            let message = format!("input.regex has {group_count} groups, and the table has {column_count} columns");
            return Err(Error::execution(message));
        }
        let (bytes, spans) = Charset::decode_records(self.charset, records).into_spans();
        let mut columns = vec![vec![FieldSpan::NULL; spans.len()]; column_count];
        let (mut text, mut malformed_lines) = (String::with_capacity(bytes.len()), Malformed::default());
        for (row, line) in spans.iter().map(|span| &bytes[span.range()]).enumerate() {
            let start = text.len();
            text.push_str(&String::from_utf8_lossy(line));
            let captures = regex.captures(&text[start..]);
            let Some(captures) = captures.map_err(|error| Error::execution(format!("input.regex failed: {error}")))?
            else {
                malformed_lines.add(line);
                continue;
            };
            for ((spans, column), group) in columns.iter_mut().zip(&self.table.columns).zip(captures.iter().skip(1)) {
                // A group that did not participate is null, which `Boolean.valueOf` converts to false.
                let absent = if column.ty == HiveType::Boolean { FieldSpan::new(0..0) } else { FieldSpan::NULL };
                spans[row] = group.map_or(absent, |group| FieldSpan::new(start + group.start()..start + group.end()));
            }
        }
        Ok(Split { malformed_lines, ..Split::from_columns(text, spans.len(), columns) })
    }

    /// Groups are converted by Java's `valueOf` methods, which differ from the rules of delimited text.
    fn parse(
        &self,
        buffer: &SpanBuffer,
        spans: Vec<FieldSpan>,
        column: usize,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        let (bytes, ty) = (buffer.bytes(), &self.table.columns[column].ty);
        let array = match ty {
            HiveType::Boolean => {
                arrays::parse_booleans(bytes, &spans, |value| Some(value.eq_ignore_ascii_case(b"true")))
            }
            _ if ty.is_integer() => {
                parse_integers(bytes, &spans, ty, |value| text::parse_long(value).filter(|_| !value.contains(&b'.')))
            }
            _ => return Ok(parse_text(buffer, &spans, ty, &Default::default(), self.table.options.zone, malformed)),
        };
        malformed.add_unparsed(bytes, &spans, &array);
        Ok(array)
    }

    fn create_row_writer<'a>(&'a self, batch: &'a RecordBatch) -> Result<RowWriter<'a>> {
        let format = self.table.get_property("output.format.string");
        let format = format.ok_or_else(|| Error::unsupported("Writing with RegexSerDe and no output.format.string"))?;
        let segments = parse_format(format, batch.num_columns())
            .ok_or_else(|| Error::unsupported(format!("The output.format.string '{format}'")))?;
        let columns = batch.columns().iter().zip(&self.table.columns);
        let writers: Vec<_> =
            columns.map(|(array, column)| text::create_writer(array, &column.ty, self.table.options.zone)).collect();
        let write_row = move |row, output: &mut Vec<u8>| {
            for segment in &segments {
                match *segment {
                    Segment::Literal(literal) => output.extend(literal.bytes()),
                    Segment::Column { index, width, max_length } => {
                        let start = output.len();
                        if batch.column(index).is_null(row) {
                            output.extend(b"null")
                        } else {
                            writers[index](row, output)
                        }
                        if width != 0 || max_length.is_some() {
                            let value = String::from_utf8_lossy(&output.split_off(start)).into_owned();
                            output.extend(pad_value(&value, width, max_length).bytes());
                        }
                    }
                }
            }
        };
        Ok(Charset::wrap_writer(self.charset, Box::new(write_row)))
    }

    fn check_sample(&self, sample: Sample) -> Result<()> {
        let parsed = ParsedSample::parse(self, &self.table, sample.rows)?;
        let hint = "The pattern must match a whole line, and a backslash is written twice in a string literal.";
        parsed.ensure_parsed_line("matches input.regex", hint)?;
        parsed.ensure_parsed_values()
    }
}

/// A part of `output.format.string`.
enum Segment<'a> {
    Literal(&'a str),
    /// A negative `width` aligns to the left.
    Column {
        index: usize,
        width: i16,
        max_length: Option<u16>,
    },
}

/// Parses the `%%`, `%n` and `%[index$][-][width][.precision]s` of Java's `String.format`.
fn parse_format(mut format: &str, column_count: usize) -> Option<Vec<Segment<'_>>> {
    let (mut segments, mut implicit_indices) = (Vec::new(), 0..);
    while let Some((literal, remainder)) = format.split_once('%') {
        let (options, remainder) = remainder.split_at(remainder.find(['%', 'n', 's'])?);
        segments.push(Segment::Literal(literal));
        segments.push(match (options, &remainder[..1]) {
            ("", "%") => Segment::Literal("%"),
            ("", "n") => Segment::Literal("\n"),
            (_, "s") => {
                let (index, options) = match options.split_once('$') {
                    Some((position, options)) => (position.parse::<usize>().ok()?.checked_sub(1)?, options),
                    None => (implicit_indices.next()?, options),
                };
                let (width, max_length) = match options.split_once('.') {
                    Some((width, precision)) => (width, Some(precision.parse().ok()?)),
                    None => (options, None),
                };
                let width = if width.is_empty() { 0 } else { width.parse().ok()? };
                (index < column_count).then_some(Segment::Column { index, width, max_length })?
            }
            _ => return None,
        });
        format = &remainder[1..];
    }
    segments.push(Segment::Literal(format));
    Some(segments)
}

fn pad_value(value: &str, width: i16, max_length: Option<u16>) -> String {
    let value = text::truncate_chars(value, max_length.map_or(usize::MAX, usize::from));
    let min_length = usize::from(width.unsigned_abs());
    if width < 0 { format!("{value:<min_length$}") } else { format!("{value:>min_length$}") }
}
