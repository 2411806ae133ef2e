//! Counts the values and lines that a scan cannot parse, with a sample of each for the statement's warnings.

use std::collections::BTreeMap;
use std::sync::Arc;

use ::serde::{Deserialize, Serialize};
use arrow::array::{Array, ArrayRef};
use parking_lot::Mutex;
use skep_types::{Column, Error, HiveType, text};

use crate::field_span::FieldSpan;

const MAX_SAMPLE_CHARS: usize = 80;
const MAX_WARNINGS: usize = 20;

/// The malformed values of one column of a chunk, or the malformed lines of a chunk.
#[derive(Debug, Clone, Default)]
pub(crate) struct Malformed {
    pub count: u64,
    /// The first one, formatted by [`format_sample`].
    pub sample: Option<Arc<str>>,
}

/// Truncates `value` and escapes its control characters, for use in a message.
pub(crate) fn format_sample(value: &[u8]) -> String {
    let value = String::from_utf8_lossy(&value[..value.len().min(MAX_SAMPLE_CHARS * 4 + 1)]);
    let prefix = text::truncate_chars(&value, MAX_SAMPLE_CHARS);
    let mut sample = String::new();
    for character in prefix.chars() {
        if character.is_control() { sample.extend(character.escape_default()) } else { sample.push(character) }
    }
    if prefix.len() < value.len() { sample + "..." } else { sample }
}

impl Malformed {
    pub fn add(&mut self, value: &[u8]) {
        self.count += 1;
        self.sample.get_or_insert_with(|| format_sample(value).into());
    }

    /// Adds the `spans` that became NULL in `array`. An empty field is a common notation for NULL, and is not counted.
    pub fn add_unparsed(&mut self, bytes: &[u8], spans: &[FieldSpan], array: &ArrayRef) {
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else { return };
        for row in (!nulls.inner()).set_indices().filter(|row| !spans[*row].range().is_empty()) {
            self.add(&bytes[spans[row].range()]);
        }
    }
}

/// What all scans of a statement could not parse.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MalformedReport {
    /// Keyed by the column's name and type. The empty key counts whole lines.
    entries: BTreeMap<String, ReportEntry>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct ReportEntry {
    count: u64,
    sample: String,
    file_name: String,
}

/// A [`MalformedReport`] that concurrent scans add to.
pub type SharedMalformedReport = Arc<Mutex<MalformedReport>>;

impl MalformedReport {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// `column` is `None` for malformed lines.
    pub(crate) fn add(&mut self, column: Option<&Column>, file_name: &str, malformed: &Malformed) {
        let Some(sample) = &malformed.sample else { return };
        let key = column.map(|column| format!("{} ({})", column.name, column.ty)).unwrap_or_default();
        self.add_entry(
            key,
            ReportEntry { count: malformed.count, sample: sample.to_string(), file_name: file_name.into() },
        );
    }

    pub fn merge(&mut self, other: Self) {
        other.entries.into_iter().for_each(|(key, entry)| self.add_entry(key, entry));
    }

    fn add_entry(&mut self, key: String, entry: ReportEntry) {
        self.entries.entry(key).and_modify(|existing| existing.count += entry.count).or_insert(entry);
    }

    /// One message for the malformed lines, and one for each column with malformed values.
    pub fn format_warnings(&self) -> Vec<String> {
        let format_entry = |(column, ReportEntry { count, sample, file_name }): (&String, &ReportEntry)| {
            let problem = match (column.as_str(), count) {
                ("", 1) => "1 line does not match the table's SerDe, so values are missing".into(),
                ("", _) => format!("{count} lines do not match the table's SerDe, so values are missing"),
                (_, 1) => format!("1 value of column {column} is malformed, and is read as NULL"),
                _ => format!("{count} values of column {column} are malformed, and are read as NULL"),
            };
            format!("{problem}: '{sample}' in {file_name}")
        };
        let mut warnings: Vec<_> = self.entries.iter().take(MAX_WARNINGS).map(format_entry).collect();
        if self.entries.len() > MAX_WARNINGS {
            warnings.push(format!("{} more columns have malformed values", self.entries.len() - MAX_WARNINGS));
        }
        warnings
    }
}

pub(crate) fn malformed_column_error(Column { name, ty }: &Column, value: &str) -> Error {
    let cause = format!("column {name} has values such as '{value}', which would all be NULL as {ty}");
    Error::semantic(cause).with_hint(match ty {
        HiveType::Date | HiveType::Timestamp => {
            "Load the column as a string, and convert it with unix_timestamp(text, pattern) and from_unixtime. In \
             delimited text and JSON, the SerDe property timestamp.formats gives patterns for timestamps."
        }
        _ => "Load the column as a string, and convert it with regexp_replace and CAST.",
    })
}
