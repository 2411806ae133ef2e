//! What LOAD DATA rejects or warns about: files that Hive would accept, and then read as NULLs or as other rows.

pub mod delimited;

use std::sync::Arc;

use skep_codec::Codec;
use skep_types::{Error, Result};

use crate::Source;
use crate::table::Table;

pub const SAMPLE_LINES: usize = 200;
/// How many bytes of a text file are searched for lines that would be misread. It bounds the cost of a load that
/// would otherwise be a rename.
pub const DEFAULT_CHECK_LIMIT: u64 = 64 << 20;
const MAX_LISTED_NAMES: usize = 10;

/// A file's first lines.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// The lines that `skip.header.line.count` skips.
    pub header: &'a [&'a [u8]],
    pub rows: &'a [&'a [u8]],
}

pub fn add_file_context(error: Error, source: &Arc<dyn Source>) -> Error {
    error.context(format_args!("The file {} does not fit the table", source.name()))
}

/// Rejects a file that has columns, none of which the table reads.
pub fn ensure_matching_column<'a>(
    table: &Table,
    file_columns: impl IntoIterator<Item = &'a str>,
    has_match: bool,
) -> Result<()> {
    let mut names = Vec::new();
    for name in file_columns {
        if names.len() < MAX_LISTED_NAMES && !names.contains(&name) {
            names.push(name);
        }
    }
    if has_match || names.is_empty() {
        return Ok(());
    }
    let expected: Vec<_> = table.columns.iter().take(MAX_LISTED_NAMES).map(|column| column.name.as_str()).collect();
    let (names, expected) = (names.join(", "), expected.join(", "));
    Err(Error::semantic(format!("none of its columns ({names}) matches a column of the table ({expected})")).with_hint(
        "Columns are matched by name. Load it into a table with the file's column names, and then INSERT from that table.",
    ))
}

/// The binary format whose signature starts `prefix`.
fn detect_format(prefix: &[u8]) -> Option<&'static str> {
    let contains = |text: &[u8]| memchr::memmem::find(prefix, text).is_some();
    match prefix {
        // Text may start with these letters too, but is not followed by control bytes like these.
        [b'O', b'R', b'C', rest @ ..] if rest.iter().take(64).any(|byte| matches!(byte, 0 | 8)) => Some("ORC"),
        [b'P', b'A', b'R', b'1', 0x15, ..] => Some("PARQUET"),
        [b'O', b'b', b'j', 1, ..] if contains(b"avro.") => Some("AVRO"),
        [b'R', b'C', b'F', 1, 0 | 1, ..] => Some("RCFILE"),
        [b'S', b'E', b'Q', 6, ..] if contains(b"RCFile$KeyBuffer") => Some("RCFILE"),
        [b'S', b'E', b'Q', 6, ..] => Some("SEQUENCEFILE"),
        _ => None,
    }
}

fn wrong_format_error(source: &Arc<dyn Source>, actual: &str, expected: &str) -> Error {
    let error = Error::semantic(format!("Wrong file format. It is {actual}, and the table is STORED AS {expected}"));
    add_file_context(error, source)
        .with_hint(format!("Load it into a table that is STORED AS {actual}, and then INSERT from that table."))
}

/// Rejects a file that does not have the signature of the binary format `expected`.
pub fn check_container(source: &Arc<dyn Source>, expected: &str) -> Result<()> {
    let prefix = source.read(0..source.size().min(256))?;
    match detect_format(&prefix) {
        None if prefix.is_empty() || (expected == "ORC" && prefix.starts_with(skep_orc::MAGIC)) => Ok(()),
        None if expected == "PARQUET" && prefix.starts_with(b"PAR1") => Ok(()),
        // Other metadata may precede `avro.schema`.
        None if expected == "AVRO" && prefix.starts_with(b"Obj\x01") => Ok(()),
        Some(actual) if actual == expected => Ok(()),
        actual => Err(wrong_format_error(source, actual.unwrap_or("TEXTFILE"), expected)),
    }
}

/// Rejects a file whose decompressed `prefix` is not text that Hive reads.
pub fn ensure_text(source: &Arc<dyn Source>, prefix: &[u8], expected: &str) -> Result<()> {
    let prefix = &prefix[..prefix.len().min(256)];
    if let Some(actual) = detect_format(prefix) {
        return Err(wrong_format_error(source, actual, expected));
    }
    let reject = |cause: &str, hint: &str| Err(add_file_context(Error::semantic(cause), source).with_hint(hint));
    let reject_codec = |codec: Codec| {
        let hint = format!("Give it the extension {}, by which Hive selects the codec.", codec.extension());
        reject(&format!("it is compressed with {}", codec.name()), &hint)
    };
    let has_alternating_zeros = |zero_index: usize| {
        prefix.len() >= 16
            && prefix.as_chunks::<2>().0.iter().all(|pair| pair[zero_index] == 0 && pair[1 - zero_index] != 0)
    };
    let is_utf16 = matches!(prefix, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) || (0..2).any(has_alternating_zeros);
    match prefix {
        [0x1f, 0x8b, 8, ..] => reject_codec(Codec::Gzip),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => reject_codec(Codec::Bzip2),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => reject_codec(Codec::Zstd),
        [0x89, b'L', b'Z', b'O', ..] => reject_codec(Codec::Lzop),
        [b'P', b'K', 3, 4, ..] => reject("it is a ZIP archive or a workbook", "Unpack it, or save it as CSV."),
        _ if is_utf16 => reject("it is in UTF-16", "Convert it to UTF-8, as with iconv -f UTF-16 -t UTF-8."),
        _ => Ok(()),
    }
}
