//! What a SerDe reads from a file's first lines.

use arrow::array::Array;
use skep_types::{Column, Error, HiveType, Result, text};

use crate::malformed::{Malformed, MalformedReport, malformed_column_error};
use crate::serde::{FieldSpan, Records, Serde};
use crate::table::Table;

pub struct ParsedSample<'a> {
    row_count: usize,
    malformed_lines: Malformed,
    columns: Vec<ParsedColumn<'a>>,
}

struct ParsedColumn<'a> {
    column: &'a Column,
    is_all_null: bool,
    malformed: Malformed,
}

impl<'a> ParsedSample<'a> {
    /// Parses the `lines` that are not empty.
    pub fn parse(serde: &dyn Serde, table: &'a Table, lines: &[&[u8]]) -> Result<Self> {
        let (mut bytes, mut spans) = (Vec::new(), Vec::new());
        for line in lines.iter().filter(|line| !line.is_empty()) {
            spans.push(FieldSpan::new(bytes.len()..bytes.len() + line.len()));
            bytes.extend_from_slice(line);
        }
        let mut split = serde.split_records(Records { bytes: bytes.into(), spans: Some(spans) })?;
        let parse_column = |(index, column)| {
            let mut malformed = Malformed::default();
            let array = serde.parse(&split.buffer, (split.spans)(index), index, &mut malformed)?;
            Ok(ParsedColumn { column, is_all_null: array.logical_null_count() == array.len(), malformed })
        };
        let columns = table.columns.iter().enumerate().map(parse_column).collect::<Result<_>>()?;
        Ok(Self { row_count: split.rows, malformed_lines: split.malformed_lines, columns })
    }

    pub fn is_all_null(&self) -> bool {
        self.columns.iter().all(|column| column.is_all_null)
    }

    /// Rejects a sample whose lines are all malformed. `requirement` says what a line must do.
    pub fn ensure_parsed_line(&self, requirement: &str, hint: &str) -> Result<()> {
        match &self.malformed_lines {
            Malformed { count, sample: Some(line) } if *count == self.row_count as u64 && self.is_all_null() => {
                Err(Error::semantic(format!("no line {requirement}; the first is '{line}'")).with_hint(hint))
            }
            _ => Ok(()),
        }
    }

    /// Rejects a sample in which every value of a column is malformed.
    pub fn ensure_parsed_values(&self) -> Result<()> {
        for ParsedColumn { column, malformed, .. } in self.columns.iter().filter(|column| column.is_all_null) {
            let Some(value) = &malformed.sample else { continue };
            // A placeholder such as `-` or `N/A` represents NULL, and a number may merely overflow.
            let is_placeholder = !value.contains(|character: char| character.is_ascii_digit())
                && (value.len() <= "null".len() || malformed.count == 1);
            let is_overflow =
                matches!(column.ty, HiveType::Decimal(..)) && text::parse_double(value.as_bytes()).is_some();
            if !is_placeholder && !is_overflow {
                return Err(malformed_column_error(column, value));
            }
        }
        Ok(())
    }

    pub fn format_warnings(&self, file_name: &str) -> Vec<String> {
        let mut report = MalformedReport::default();
        report.add(None, file_name, &self.malformed_lines);
        self.columns.iter().for_each(|parsed| report.add(Some(parsed.column), file_name, &parsed.malformed));
        report.format_warnings()
    }
}
