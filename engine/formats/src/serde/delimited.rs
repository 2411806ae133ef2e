//! LazySimpleSerDe, Hive's delimited text, and MultiDelimitSerDe, whose fields are separated by a string.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use skep_types::{Error, HiveType, Result, SpanBuffer};

use super::charset::Charset;
use super::delimiter_index::DelimiterIndex;
use super::timestamp_formats::TimestampFormats;
use super::{ColumnSerde, FieldSpan, Records, RowWriter, Serde, Split};
use crate::check::{self, Sample};
use crate::malformed::Malformed;
use crate::table::Table;

pub struct Delimited {
    pub(super) table: Arc<Table>,
    /// One for each level of nesting, the row's first. A map takes two levels.
    pub(super) separators: Vec<u8>,
    /// MultiDelimitSerDe's separator of fields, which replaces the first level's.
    long_separator: Option<Vec<u8>>,
    pub(super) null: Vec<u8>,
    pub(super) escape: Option<u8>,
    pub(super) takes_rest: bool,
    pub(super) has_short_booleans: bool,
    pub(super) timestamps: TimestampFormats,
    charset: Option<Charset>,
}

/// Hive reads a separator as a byte's number if it can, and else takes the first character.
fn separator(value: &str) -> Option<u8> {
    value.parse::<i8>().map(|byte| byte as u8).ok().or_else(|| value.chars().next().map(|first| first as u8))
}

/// How many levels of separators a type needs.
fn depth(ty: &HiveType) -> usize {
    match ty {
        HiveType::Array(element) => 1 + depth(element),
        HiveType::Map(key, value) => 2 + depth(key).max(depth(value)),
        HiveType::Struct(fields) => 1 + fields.iter().map(|field| depth(&field.ty)).max().unwrap_or(0),
        HiveType::Union(alternatives) => 1 + alternatives.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

impl Delimited {
    pub fn new(table: Arc<Table>) -> Result<Self> {
        let chosen = |keys: &[&str]| keys.iter().find_map(|key| table.get_property(key)).and_then(separator);
        let first = [
            chosen(&["field.delim", "serialization.format"]).unwrap_or(1),
            // Hive misspelt this key until version 3.
            chosen(&["collection.delim", "colelction.delim"]).unwrap_or(2),
            chosen(&["mapkey.delim"]).unwrap_or(3),
        ];
        // The deeper levels take the control characters that mean nothing in text, and then the high bytes.
        let deeper = (4..=8).chain([11]).chain(14..=26).chain(28..=31).chain(128..=255);
        let levels = 1 + table.columns.iter().map(|column| depth(&column.ty)).max().unwrap_or(0);
        let separators: Vec<u8> = first.into_iter().chain(deeper).take(levels.max(8)).collect();
        if separators.len() < levels {
            return Err(Error::unsupported(format!("Text nested more than {} levels deep", separators.len())));
        }
        Ok(Self {
            separators,
            long_separator: None,
            null: table.get_property("serialization.null.format").unwrap_or("\\N").into(),
            escape: table.get_property("escape.delim").map(|escape| separator(escape).unwrap_or(b'\\')),
            takes_rest: table.get_flag("serialization.last.column.takes.rest") == Some(true),
            has_short_booleans: table.get_flag("hive.lazysimple.extended_boolean_literal") == Some(true),
            timestamps: TimestampFormats::from_table(&table)?,
            charset: Charset::from_table(&table)?,
            table,
        })
    }

    pub fn with_long_separator(table: Arc<Table>) -> Result<Self> {
        let separator = table.get_property("field.delim").filter(|separator| !separator.is_empty());
        let separator =
            separator.ok_or_else(|| Error::semantic("MultiDelimitSerDe needs the SerDe property field.delim"))?;
        let (long_separator, mut serde) = (Some(separator.into()), Self::new(table)?);
        serde.separators[0] = 1;
        Ok(Self { long_separator, ..serde })
    }

    fn field_separator(&self) -> &[u8] {
        self.long_separator.as_deref().unwrap_or(&self.separators[..1])
    }

    /// The field separator, if every occurrence of it ends a field.
    fn get_plain_separator(&self) -> Option<u8> {
        let &[separator] = self.field_separator() else { return None };
        (self.escape.is_none() && !self.takes_rest).then_some(separator)
    }

    /// The first part of a span, and what follows the separator after it.
    #[inline]
    pub(super) fn split_at_separator(&self, bytes: &[u8], span: FieldSpan, separator: &[u8]) -> (FieldSpan, FieldSpan) {
        let (Some(value), range) = (span.get(bytes), span.range()) else { return (FieldSpan::NULL, FieldSpan::NULL) };
        let mut from = 0;
        while let Some(found) =
            value.get(from..).and_then(|rest| memchr::memchr2(separator[0], self.escape.unwrap_or(separator[0]), rest))
        {
            let index = from + found;
            if value[index..].starts_with(separator) {
                return (
                    FieldSpan::new(range.start..range.start + index),
                    FieldSpan::new(range.start + index + separator.len()..range.end),
                );
            }
            from = index + 1 + usize::from(Some(value[index]) == self.escape);
        }
        (span, FieldSpan::NULL)
    }

    /// Splits each span into `count` fields, and returns them by field.
    pub(super) fn split_fields(
        &self,
        bytes: &[u8],
        mut rests: Vec<FieldSpan>,
        count: usize,
        separator: &[u8],
    ) -> Vec<Vec<FieldSpan>> {
        let field = |index: usize| {
            if self.takes_rest && index + 1 == count {
                return std::mem::take(&mut rests);
            }
            let next = |rest: &mut FieldSpan| {
                let field;
                (field, *rest) = self.split_at_separator(bytes, *rest, separator);
                field
            };
            rests.iter_mut().map(next).collect()
        };
        (0..count).map(field).collect()
    }
}

impl Serde for Delimited {
    fn split_records(&self, records: Records) -> Result<Split> {
        let records = Charset::decode_records(self.charset, records);
        let (count, takes_rest) = (self.table.columns.len(), self.takes_rest);
        if let (None, &[separator]) = (&records.spans, self.field_separator())
            && separator != b'\n'
            && self.escape.is_none_or(|escape| memchr::memmem::find(&records.bytes, &[escape, separator]).is_none())
        {
            let delimiter_index = DelimiterIndex::build(&records.bytes, separator);
            let (buffer, rows) = (SpanBuffer::new(records.bytes), delimiter_index.row_count());
            return Ok(Split {
                buffer,
                rows,
                malformed_lines: Malformed::default(),
                spans: Box::new(move |index| delimiter_index.get_field_spans(index, takes_rest && index + 1 == count)),
            });
        }
        let (bytes, spans) = records.into_spans();
        let (rows, columns) = (spans.len(), self.split_fields(&bytes, spans, count, self.field_separator()));
        Ok(Split::from_columns(bytes, rows, columns))
    }

    fn parse(
        &self,
        buffer: &SpanBuffer,
        spans: Vec<FieldSpan>,
        column: usize,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        self.parse_values(buffer, spans, &self.table.columns[column].ty, 1, malformed)
    }

    fn create_row_writer<'a>(&'a self, batch: &'a RecordBatch) -> Result<RowWriter<'a>> {
        let fields = batch
            .columns()
            .iter()
            .zip(&self.table.columns)
            .map(|(array, column)| self.create_value_writer(array, &column.ty, 1));
        Ok(Charset::wrap_writer(
            self.charset,
            super::delimited_write::join_writers(fields.collect(), self.field_separator()),
        ))
    }

    fn check_sample(&self, sample: Sample) -> Result<()> {
        check::delimited::check_layout(
            &self.table,
            sample,
            self.field_separator(),
            &self.separators[1..3],
            |separator| format!("Create the table with ROW FORMAT DELIMITED FIELDS TERMINATED BY '{separator}'."),
        )?;
        let Some(separator) = self.get_plain_separator() else { return Ok(()) };
        check::delimited::check_notations(&self.table, sample.rows, separator, &self.null)
    }

    /// Programs that quote fields do not use Hive's default separator.
    fn get_check_limit(&self) -> u64 {
        if matches!(self.get_plain_separator(), None | Some(1)) { 0 } else { check::DEFAULT_CHECK_LIMIT }
    }

    fn check_lines(&self, lines: &[&[u8]], first_line_number: usize) -> Result<()> {
        let Some(separator) = self.get_plain_separator() else { return Ok(()) };
        check::delimited::check_quoted_fields(&self.table, lines, first_line_number, separator)
    }

    fn find_warnings(&self, lines: &[&[u8]], first_line_number: usize) -> Vec<String> {
        let (mut warnings, mut fields) = (check::delimited::LineWarnings::new(&self.table), Vec::new());
        for (line, line_number) in lines.iter().zip(first_line_number..) {
            let mut remainder = FieldSpan::new(0..line.len());
            fields.clear();
            while !remainder.is_null() && !(self.takes_rest && fields.len() == self.table.columns.len()) {
                let field;
                (field, remainder) = self.split_at_separator(line, remainder, self.field_separator());
                fields.push(&line[field.range()]);
            }
            warnings.inspect_line(line, line_number, &fields);
        }
        warnings.into_messages()
    }
}

/// ColumnarSerDe.
impl ColumnSerde for Delimited {
    fn parse_column(
        &self,
        buffer: &SpanBuffer,
        spans: Vec<FieldSpan>,
        column: usize,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        self.parse(buffer, spans, column, malformed)
    }

    fn create_column_writer<'a>(&'a self, array: &'a ArrayRef, column: usize) -> Result<RowWriter<'a>> {
        Ok(self.create_value_writer(array, &self.table.columns[column].ty, 1))
    }
}
