//! The checks of LOAD DATA for text whose fields have a separator.

use std::collections::BTreeMap;

use skep_types::{Error, HiveType, Result, text};

use super::Sample;
use crate::malformed::{format_sample, malformed_column_error};
use crate::table::Table;

/// With fewer lines, a pattern that all of them share may be a coincidence.
const MIN_LINES: usize = 2;
/// How many lines of titles and notes may precede a header.
const MAX_TITLE_LINES: usize = 20;
/// How many lines are searched for the quote that closes a field.
const MAX_QUOTED_LINES: usize = 100;

const OPEN_CSV_HINT: &str = "Load it into a table with ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde', and \
                             then INSERT from that table.";

/// Rejects lines that use another separator, or whose header does not fit the table. `nested_separators` are the table's
/// other separators, and `format_hint` explains how to select a separator.
pub fn check_layout(
    table: &Table,
    sample: Sample,
    separator: &[u8],
    nested_separators: &[u8],
    format_hint: fn(&str) -> String,
) -> Result<()> {
    let lines: Vec<_> = sample.rows.iter().copied().filter(|line| !line.is_empty()).collect();
    if let Some(actual) = detect_other_separator(&lines, table.columns.len(), separator, nested_separators) {
        let expected = separator.escape_ascii().to_string().replace("\\x01", "\\001");
        let cause = format!("its fields are separated by '{actual}', and the table's by '{expected}'");
        return Err(Error::semantic(cause).with_hint(format_hint(actual)));
    }
    // Columns named a, b and c are as likely to hold those letters.
    let has_distinctive_names = table.columns.iter().any(|column| column.name.len() > 1 || !column.ty.is_text());
    if has_distinctive_names { check_header(table, sample, &String::from_utf8_lossy(separator)) } else { Ok(()) }
}

/// Rejects a line of the column names that would be read as a row, or that has them at other positions.
fn check_header(table: &Table, Sample { header, rows }: Sample, separator: &str) -> Result<()> {
    let expected: Vec<_> = table.columns.iter().map(|column| column.name.to_lowercase()).collect();
    // A single name indicates a header only on the first line.
    let row_limit = if expected.len() > 1 { MAX_TITLE_LINES } else { 1 }.min(rows.len().saturating_sub(1));
    for (index, line) in header.iter().chain(&rows[..row_limit]).enumerate() {
        let line = String::from_utf8_lossy(line).to_lowercase();
        let normalize_name = |name: &str| name.trim().trim_matches('"').replace([' ', '-'], "_");
        let names: Vec<_> = line.split(separator).map(normalize_name).collect();
        let match_count = expected.iter().filter(|name| names.contains(name)).count();
        let lacks_columns = index < header.len() && match_count == names.len();
        if match_count < expected.len() && !lacks_columns {
            continue;
        }
        if names.iter().zip(&expected).any(|(name, expected)| name != expected) {
            let cause = format!("its header has the columns in another order: {}", names.join(", "));
            let hint =
                "Fields are read by position. Load it into a table with that order, and then INSERT from that table.";
            return Err(Error::semantic(cause).with_hint(hint));
        }
        if index >= header.len() {
            let line_number = index + 1;
            let hint = format!(
                "Run ALTER TABLE ... SET TBLPROPERTIES ('skip.header.line.count'='{line_number}'), or remove the header."
            );
            return Err(
                Error::semantic(format!("its line {line_number} repeats the names of the columns")).with_hint(hint)
            );
        }
    }
    Ok(())
}

/// The separator, as a HiveQL literal, that splits most lines into `column_count` fields when `separator` does not.
fn detect_other_separator(
    lines: &[&[u8]],
    column_count: usize,
    separator: &[u8],
    nested_separators: &[u8],
) -> Option<&'static str> {
    const CANDIDATES: [(u8, &str); 5] = [(b'\t', "\\t"), (b',', ","), (b';', "\\073"), (b'|', "|"), (1, "\\001")];
    let has_all_fields = |line: &&&[u8]| memchr::memmem::find_iter(line, separator).count() + 1 >= column_count;
    if lines.len() < MIN_LINES || lines.iter().filter(has_all_fields).count() * 2 > lines.len() {
        return None;
    }
    let splits_most_lines = |candidate: u8| {
        // Some programs end every line with a separator.
        let has_all_fields = |line: &&&[u8]| {
            let separator_count = count_unquoted(line, candidate);
            separator_count + 1 == column_count || (separator_count == column_count && line.ends_with(&[candidate]))
        };
        lines.iter().all(|line| line.contains(&candidate))
            && lines.iter().filter(has_all_fields).count() * 2 > lines.len()
    };
    let mut candidates =
        CANDIDATES.into_iter().filter(|(byte, _)| separator != [*byte] && !nested_separators.contains(byte));
    candidates.find(|(byte, _)| splits_most_lines(*byte)).map(|(_, literal)| literal)
}

/// Rejects a quoted field that contains `separator` or a line break. LazySimpleSerDe does not interpret quotes, so the
/// fields after it would be read into other columns or rows.
pub fn check_quoted_fields(table: &Table, lines: &[&[u8]], first_line_number: usize, separator: u8) -> Result<()> {
    let column_count = table.columns.len();
    let has_odd_quotes = |text: &[u8]| memchr::memchr_iter(b'"', text).count() % 2 == 1;
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| memchr::memchr(b'"', line).is_some()) {
        if !line.split(|byte| *byte == separator).any(|field| field.starts_with(b"\"") && has_odd_quotes(field)) {
            continue;
        }
        let line_number = first_line_number + index;
        if !has_odd_quotes(line) {
            if memchr::memchr_iter(separator, line).count() >= column_count
                && count_unquoted(line, separator) + 1 == column_count
            {
                let cause = format!("its line {line_number} has a separator inside quotes: {}", format_sample(line));
                return Err(Error::semantic(cause).with_hint(OPEN_CSV_HINT));
            }
            continue;
        }
        // A quote may be ordinary text, so the lines must form exactly one row once they are joined.
        let mut record = line.to_vec();
        for next_line in lines[index + 1..].iter().take(MAX_QUOTED_LINES) {
            record.extend_from_slice(next_line);
            if has_odd_quotes(&record) {
                continue;
            }
            let is_quoted_field = |field: &[u8]| field.ends_with(b"\"") && has_odd_quotes(field);
            let is_closed = next_line.split(|byte| *byte == separator).any(is_quoted_field);
            if is_closed && count_unquoted(&record, separator) + 1 == column_count {
                return Err(unclosed_quote_error(line, line_number));
            }
            break;
        }
    }
    Ok(())
}

pub fn unclosed_quote_error(line: &[u8], line_number: usize) -> Error {
    let line = format_sample(line);
    Error::semantic(format!("its line {line_number} has a quoted field that does not end on that line: {line}")).with_hint(
        "A line break ends a row even inside quotes. Remove the line breaks from the values, or convert the file to JSON \
         Lines or Parquet. A quote that is part of a value must be doubled.",
    )
}

/// Rejects lines in which every value of a column is a number or a date in a notation that Hive reads as NULL.
pub fn check_notations(table: &Table, lines: &[&[u8]], separator: u8, null_text: &[u8]) -> Result<()> {
    let mut rows: Vec<_> = lines.iter().map(|line| line.split(|byte| *byte == separator)).collect();
    for column in &table.columns {
        let values = rows.iter_mut().filter_map(Iterator::next).filter(|value| *value != null_text);
        let values: Vec<_> = values.map(text::trim).filter(|value| !value.is_empty()).collect();
        let has_other_notation = |value: &&[u8]| {
            let digit_count = value.iter().filter(|byte| byte.is_ascii_digit()).count();
            match column.ty {
                HiveType::Timestamp if table.get_property("timestamp.formats").is_some() => false,
                HiveType::Date | HiveType::Timestamp => {
                    digit_count >= 4 && text::parse_date(value).is_none() && text::parse_timestamp(value).is_none()
                }
                _ if value.iter().any(u8::is_ascii_alphabetic) => false,
                _ => column.ty.is_numeric() && digit_count > 0 && text::parse_double(value).is_none(),
            }
        };
        if values.len() < MIN_LINES || !values.iter().all(has_other_notation) {
            continue;
        }
        if values.iter().all(|value| value.starts_with(b"\"")) {
            let cause = format!("the values of column {} are in quotes", column.name);
            return Err(Error::semantic(cause).with_hint(OPEN_CSV_HINT));
        }
        return Err(malformed_column_error(column, &format_sample(values[0])));
    }
    Ok(())
}

fn count_unquoted(line: &[u8], byte: u8) -> usize {
    line.split(|byte| *byte == b'"').step_by(2).map(|part| memchr::memchr_iter(byte, part).count()).sum()
}

/// Collects the irregularities that Hive loads, and that may not be intended. Each kind is reported once.
pub struct LineWarnings<'a> {
    table: &'a Table,
    /// For each description, the number and the text of its first line.
    first_lines: BTreeMap<&'static str, (usize, String)>,
}

impl<'a> LineWarnings<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self { table, first_lines: BTreeMap::new() }
    }

    pub fn add(&mut self, description: &'static str, line: &[u8], line_number: usize) {
        self.first_lines.entry(description).or_insert_with(|| (line_number, format_sample(line)));
    }

    pub fn inspect_line(&mut self, line: &[u8], line_number: usize, fields: &[&[u8]]) {
        let columns = &self.table.columns;
        // A single column usually holds whole lines of free text.
        if columns.len() == 1 && fields.len() <= 1 {
            return;
        }
        let mut add = |description| self.add(description, line, line_number);
        if fields.iter().all(|field| text::trim(field).is_empty()) {
            return add("has no values, and is read as a row of NULLs or blank strings");
        }
        if fields.len() < columns.len() {
            add("has fewer fields than the table has columns, so the last columns are NULL");
        }
        if fields.iter().skip(columns.len()).any(|field| !field.is_empty()) {
            add("has more fields than the table has columns, so the last fields are not read");
        }
        let values = || fields.iter().zip(columns).filter(|(_, column)| column.ty.is_text()).map(|(field, _)| *field);
        if values().any(|value| text::trim(value).len() < value.len()) {
            add("has white space around a value, which is kept as part of it");
        }
        if values().any(|value| matches!(value, [b'"', .., b'"'])) {
            add("has quotes around a value, which are kept as part of it");
        }
        if values().any(|value| !value.is_ascii() && memchr::memmem::find(value, "\u{a0}".as_bytes()).is_some()) {
            add("has a no-break space (U+00A0), which does not equal a space");
        }
        let is_combining_accent = |pair: &[u8]| matches!(pair, [0xcc, 0x80..=0xbf] | [0xcd, 0x80..=0xaf]);
        if values().any(|value| value.windows(2).any(is_combining_accent)) {
            add("has a combining accent (Unicode NFD), which does not equal a precomposed letter");
        }
        let is_total = |field: &&[u8]| {
            [&b"total"[..], b"totals", b"grand total"].iter().any(|word| field.eq_ignore_ascii_case(word))
        };
        if fields.iter().find(|field| !field.is_empty()).is_some_and(is_total) {
            add("looks like a row of totals, which skip.footer.line.count can skip");
        }
    }

    pub fn into_messages(self) -> Vec<String> {
        let format_message = |(description, (line_number, line))| format!("Line {line_number} {description}: '{line}'");
        self.first_lines.into_iter().map(format_message).collect()
    }
}
