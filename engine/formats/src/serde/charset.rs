//! `serialization.encoding`: the character set of a table's text.

use encoding_rs::{EncoderResult, Encoding};
use skep_types::{Error, Result};

use super::{FieldSpan, Records, RowWriter};
use crate::table::Table;

#[derive(Clone, Copy)]
pub enum Charset {
    /// The Encoding Standard reads this name as Windows-1252, and Java does not.
    Latin1,
    Other(&'static Encoding),
}

impl Charset {
    /// `None` for UTF-8.
    pub fn from_table(table: &Table) -> Result<Option<Self>> {
        let Some(name) = table.get_property("serialization.encoding") else { return Ok(None) };
        let label = name.trim().to_ascii_lowercase();
        if matches!(label.replace(['-', '_'], "").as_str(), "iso88591" | "88591" | "latin1" | "l1") {
            return Ok(Some(Self::Latin1));
        }
        let found = [label.clone(), label.replace('_', "-")]
            .into_iter()
            .find_map(|label| Encoding::for_label(label.as_bytes()));
        match found {
            Some(encoding) if encoding == encoding_rs::UTF_8 => Ok(None),
            Some(encoding) if encoding.is_ascii_compatible() => Ok(Some(Self::Other(encoding))),
            _ => Err(Error::unsupported(format!("The serialization.encoding '{name}'"))),
        }
    }

    fn decode(self, bytes: &[u8]) -> std::borrow::Cow<'_, str> {
        match self {
            Self::Latin1 => encoding_rs::mem::decode_latin1(bytes),
            Self::Other(encoding) => encoding.decode_without_bom_handling(bytes).0,
        }
    }

    /// The records in UTF-8.
    pub fn decode_records(charset: Option<Self>, records: Records) -> Records {
        let Some(charset) = charset else { return records };
        let Some(spans) = records.spans else {
            return Records { bytes: charset.decode(&records.bytes).into_owned().into(), spans: None };
        };
        let mut text = String::new();
        let decode = |span: FieldSpan| {
            let start = text.len();
            text.push_str(&charset.decode(&records.bytes[span.range()]));
            FieldSpan::new(start..text.len())
        };
        let spans = Some(spans.into_iter().map(decode).collect());
        Records { bytes: text.into(), spans }
    }

    /// Makes a writer of UTF-8 write the character set.
    pub fn wrap_writer(charset: Option<Self>, write: RowWriter) -> RowWriter {
        let Some(charset) = charset else { return write };
        Box::new(move |row, output| {
            let start = output.len();
            write(row, output);
            charset.encode_tail(output, start);
        })
    }

    /// Encodes the UTF-8 from `start` on. As in Java, a character that the set lacks becomes a question mark.
    fn encode_tail(self, output: &mut Vec<u8>, start: usize) {
        if output[start..].is_ascii() {
            return;
        }
        let utf8 = output.split_off(start);
        let text = String::from_utf8_lossy(&utf8);
        let Self::Other(encoding) = self else {
            return output.extend(text.chars().map(|character| u8::try_from(character).unwrap_or(b'?')));
        };
        let (mut encoder, mut rest) = (encoding.new_encoder(), &*text);
        while !rest.is_empty() {
            output.reserve(rest.len() * 2 + 8);
            let (result, read) = encoder.encode_from_utf8_to_vec_without_replacement(rest, output, false);
            if matches!(result, EncoderResult::Unmappable(_)) {
                output.push(b'?');
            }
            rest = &rest[read..];
        }
    }
}
