//! JSON Lines: Hive's JsonSerDe and OpenX's. Each line holds an object whose keys name the columns.
//!
//! This module splits objects into one span for each field. A span holds JSON text, which [`values`] converts.

mod lenient;
mod strict;
mod strings;
mod values;
mod write;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use skep_types::{Column, Error, Result, SpanBuffer, text};

use super::timestamp_formats::TimestampFormats;
use super::{FieldSpan, Records, RowWriter, Serde, Split};
use crate::check::{self, Sample};
use crate::malformed::{Malformed, format_sample};
use crate::table::Table;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `serde2.JsonSerDe` and HCatalog's, which read standard JSON.
    Hive,
    /// `org.openx.data.jsonserde.JsonSerDe`.
    Openx,
}

pub struct Json {
    table: Arc<Table>,
    dialect: Dialect,
    timestamp_formats: TimestampFormats,
    ignores_malformed: bool,
    ignores_case: bool,
    /// `dots.in.keys`: the key `a.b` also matches the field `a_b`.
    replaces_dots: bool,
    /// `explicit.null`: NULL fields are written, and not omitted.
    writes_nulls: bool,
    is_binary_base64: bool,
}

/// The cause of a syntax error.
type SyntaxError = Cow<'static, str>;

impl Json {
    pub fn new(table: Arc<Table>, dialect: Dialect) -> Result<Self> {
        let is_hive = dialect == Dialect::Hive;
        Ok(Self {
            dialect,
            timestamp_formats: TimestampFormats::from_table(&table)?,
            ignores_malformed: table.get_flag("ignore.malformed.json") == Some(true),
            ignores_case: is_hive || table.get_flag("case.insensitive") != Some(false),
            replaces_dots: !is_hive && table.get_flag("dots.in.keys") == Some(true),
            writes_nulls: is_hive || table.get_flag("explicit.null") == Some(true),
            is_binary_base64: table.get_choice(&["json.binary.format"], &[("base64", true), ("rawstring", false)])?
                != Some(false),
            table,
        })
    }

    fn get_mapping(&self, field: &Column) -> Option<&str> {
        self.table.get_property(&format!("mapping.{}", field.name.to_lowercase()))
    }

    /// The key that holds `field`, at any level of nesting.
    fn get_key(&self, field: &Column) -> String {
        match self.get_mapping(field).filter(|_| self.dialect == Dialect::Openx) {
            Some(key) if !self.ignores_case => key.into(),
            key => key.unwrap_or(&field.name).to_lowercase(),
        }
    }

    /// Calls `visit` with the JSON text of each key and value, and returns what follows the object.
    fn visit_members<'a>(
        &self,
        object: &'a [u8],
        duplicate_check: Option<&mut lenient::DuplicateCheck>,
        visit: impl FnMut(&'a [u8], &'a [u8]),
    ) -> Result<&'a [u8], SyntaxError> {
        match self.dialect {
            Dialect::Hive => strict::visit_members(object, visit),
            Dialect::Openx => lenient::visit_members(object, duplicate_check, visit),
        }
    }

    /// Fills `row` of `fields` from one object, or for OpenX from an array by position. Returns the text that follows.
    fn split_object<'a>(
        &self,
        bytes: &[u8],
        object: &'a [u8],
        duplicate_check: Option<&mut lenient::DuplicateCheck>,
        fields: &mut FieldSpans,
        row: usize,
    ) -> Result<&'a [u8], SyntaxError> {
        if self.dialect == Dialect::Openx && object.starts_with(b"[") {
            let mut columns = fields.spans.iter_mut();
            return lenient::visit_elements(object, duplicate_check, |value| {
                columns.next().into_iter().for_each(|spans| spans[row] = to_span(bytes, value));
            });
        }
        // Keys usually come in the order of the fields, so each search starts after the previous match.
        let mut next_index = 0;
        self.visit_members(object, duplicate_check, |key, value| {
            let key = strings::decode_key(key, self.ignores_case);
            let is_match = |index: &usize| match self.ignores_case {
                true => fields.keys[*index].as_bytes().eq_ignore_ascii_case(&key),
                false => fields.keys[*index].as_bytes() == &*key,
            };
            if let Some(index) = (next_index..fields.keys.len()).chain(0..next_index).find(is_match) {
                next_index = index + 1;
                fields.set_span(index, row, to_span(bytes, value));
            } else if let Some(index) = self.find_fallback_field(fields, &key)
                && fields.spans[index][row].is_null()
            {
                fields.spans[index][row] = to_span(bytes, value);
            }
        })
    }

    /// The field that `key` supplies if the field's own key is absent.
    fn find_fallback_field(&self, fields: &FieldSpans, key: &[u8]) -> Option<usize> {
        if let (Dialect::Hive, Some(digits)) = (self.dialect, key.strip_prefix(b"_col")) {
            return usize::try_from(text::parse_long(digits)?).ok().filter(|index| *index < fields.keys.len());
        }
        let is_match = |expected: &str| {
            let normalize = |byte: &u8| match *byte {
                b'.' if self.replaces_dots => b'_',
                byte if self.ignores_case => byte.to_ascii_lowercase(),
                byte => byte,
            };
            (!self.replaces_dots || key.contains(&b'.')) && expected.bytes().eq(key.iter().map(normalize))
        };
        fields.fallback_keys.iter().find(|(expected, _)| is_match(expected)).map(|(_, index)| *index)
    }

    fn create_field_spans(&self, columns: &[Column], row_count: usize) -> FieldSpans {
        let keys: Vec<_> = columns.iter().map(|column| self.get_key(column)).collect();
        let get_fallback_key = |column: &Column| match self.dialect {
            Dialect::Hive => self.get_mapping(column).map(str::to_lowercase),
            Dialect::Openx => self.replaces_dots.then(|| column.name.to_lowercase()),
        };
        let fallback_keys =
            columns.iter().zip(0..).filter_map(|(column, index)| Some((get_fallback_key(column)?, index)));
        let has_shared_keys = keys.iter().collect::<hashbrown::HashSet<_>>().len() < keys.len();
        FieldSpans {
            has_shared_keys,
            fallback_keys: fallback_keys.collect(),
            spans: vec![vec![FieldSpan::NULL; row_count]; columns.len()],
            keys,
        }
    }

    /// OpenX reads a line that starts with neither bracket as NULLs, whatever `ignore.malformed.json` says.
    fn is_ignored(&self, line: &[u8]) -> bool {
        self.ignores_malformed || (self.dialect == Dialect::Openx && !matches!(line, [b'{' | b'[', ..]))
    }
}

/// The spans of a table's columns or a struct's fields, while objects are being split.
struct FieldSpans {
    keys: Vec<String>,
    /// Whether `mapping.*` maps two fields to the same key.
    has_shared_keys: bool,
    fallback_keys: Vec<(String, usize)>,
    spans: Vec<Vec<FieldSpan>>,
}

impl FieldSpans {
    #[inline]
    fn set_span(&mut self, index: usize, row: usize, span: FieldSpan) {
        self.spans[index][row] = span;
        if self.has_shared_keys {
            let sharing = self.keys.iter().zip(&mut self.spans).filter(|(key, _)| **key == self.keys[index]);
            sharing.for_each(|(_, spans)| spans[row] = span);
        }
    }
}

/// An omitted array element, which is empty, is NULL too.
fn to_span(bytes: &[u8], value: &[u8]) -> FieldSpan {
    if value.is_empty() || value.eq_ignore_ascii_case(b"null") {
        FieldSpan::NULL
    } else {
        FieldSpan::from_subslice(bytes, value)
    }
}

/// Both SerDes ignore what follows a line's first object. That loses data only if it is another object.
fn has_second_object(remainder: &[u8]) -> bool {
    remainder.iter().find(|byte| !b" \t,".contains(byte)) == Some(&b'{')
}

fn invalid_json_error(json: &[u8], cause: &str) -> Error {
    Error::execution(format!("the JSON '{}' does not fit the table: {cause}", format_sample(json))).with_hint(
        "Each row must be one object on one line. The SerDe property 'ignore.malformed.json'='true' reads malformed \
         JSON as NULL.",
    )
}

impl Serde for Json {
    fn split_records(&self, records: Records) -> Result<Split> {
        let (bytes, spans) = records.into_spans();
        let lines = spans.iter().map(|span| text::trim(&bytes[span.range()]));
        let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        let mut fields = self.create_field_spans(&self.table.columns, lines.len());
        let mut duplicate_check = lenient::DuplicateCheck::new(self.ignores_case);
        let mut malformed_lines = Malformed::default();
        for (row, line) in lines.iter().enumerate() {
            match self.split_object(&bytes, line, Some(&mut duplicate_check), &mut fields, row) {
                Ok(remainder) if has_second_object(remainder) => malformed_lines.add(line),
                Ok(_) => {}
                Err(_) if self.is_ignored(line) => {
                    fields.spans.iter_mut().for_each(|spans| spans[row] = FieldSpan::NULL);
                    malformed_lines.add(line);
                }
                Err(cause) => return Err(invalid_json_error(line, &cause)),
            }
        }
        let row_count = lines.len();
        Ok(Split { malformed_lines, ..Split::from_columns(bytes, row_count, fields.spans) })
    }

    fn parse(
        &self,
        buffer: &SpanBuffer,
        spans: Vec<FieldSpan>,
        column: usize,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        let Column { name, ty } = &self.table.columns[column];
        self.parse_values(buffer, spans, ty, malformed).map_err(|error| error.context(format_args!("column {name}")))
    }

    fn create_row_writer<'a>(&'a self, batch: &'a RecordBatch) -> Result<RowWriter<'a>> {
        self.create_object_writer(batch.columns(), &self.table.columns)
    }

    fn check_sample(&self, sample: Sample) -> Result<()> {
        let parsed = super::ParsedSample::parse(self, &self.table, sample.rows)?;
        parsed.ensure_parsed_line("is a JSON object", "Each row must be one object on one line.")?;
        parsed.ensure_parsed_values()?;
        if !parsed.is_all_null() {
            return Ok(());
        }
        let mut keys = Vec::new();
        for line in sample.rows {
            let _ = self.visit_members(text::trim(line), None, |key, _| keys.push(strings::decode_scalar(key)));
        }
        let keys: Vec<_> = keys.iter().map(|key| String::from_utf8_lossy(key)).collect();
        let has_key = |column: &Column| keys.iter().any(|key| key.eq_ignore_ascii_case(&self.get_key(column)));
        let has_match = self.ignores_case && self.table.columns.iter().any(has_key);
        check::ensure_matching_column(&self.table, keys.iter().map(|key| &**key), has_match)
    }

    fn get_check_limit(&self) -> u64 {
        check::DEFAULT_CHECK_LIMIT
    }

    fn check_lines(&self, lines: &[&[u8]], first_line_number: usize) -> Result<()> {
        let mut duplicate_check = lenient::DuplicateCheck::new(self.ignores_case);
        let mut fields = self.create_field_spans(&[], 0);
        for (line, line_number) in lines.iter().map(|line| text::trim(line)).zip(first_line_number..) {
            let error = match self.split_object(line, line, Some(&mut duplicate_check), &mut fields, 0) {
                Ok(remainder) if has_second_object(remainder) => {
                    Error::semantic("it has several JSON objects, and only the first would be read")
                        .with_hint("Put each object on a line of its own, as with jq -c.")
                }
                Err(cause) if !line.is_empty() && !self.is_ignored(line) => invalid_json_error(line, &cause),
                _ => continue,
            };
            return Err(error.context(format_args!("line {line_number}")));
        }
        Ok(())
    }
}
