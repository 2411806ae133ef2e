//! Parses the spans of delimited text.

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use skep_types::{HiveType, Result, SpanBuffer, TimeZone, text};

use super::FieldSpan;
use super::arrays::{self, parse_primitives};
use super::delimited::Delimited;
use super::timestamp_formats::TimestampFormats;
use crate::evolve::{build_list_array, build_struct_array};
use crate::malformed::Malformed;

impl Delimited {
    /// `level` picks the separator of a nested value's members.
    pub(super) fn parse_values(
        &self,
        buffer: &SpanBuffer,
        mut spans: Vec<FieldSpan>,
        ty: &HiveType,
        level: usize,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        let bytes = buffer.bytes();
        self.find_nulls(bytes, &mut spans);
        let separator = self.separators.get(level..=level).unwrap_or_default();
        match ty {
            HiveType::Array(element) => {
                let (lengths, elements) = self.split_members(bytes, &spans, separator);
                let elements = self.parse_values(buffer, elements, element, level + 1, malformed)?;
                build_list_array(OffsetBuffer::from_lengths(lengths), elements, arrays::build_null_buffer(&spans))
            }
            HiveType::Map(key, value) => {
                let (lengths, entries) = self.split_members(bytes, &spans, separator);
                let pair = |entry| self.split_at_separator(bytes, entry, &self.separators[level + 1..=level + 1]);
                let (keys, values) = entries.into_iter().map(pair).unzip();
                let keys = self.parse_values(buffer, keys, key, level + 2, malformed)?;
                let values = self.parse_values(buffer, values, value, level + 2, malformed)?;
                arrays::build_map(
                    ty,
                    &lengths,
                    keys,
                    values,
                    arrays::build_null_buffer(&spans),
                    arrays::DuplicateKeys::KeepFirst,
                )
            }
            HiveType::Struct(fields) => {
                let (rows, nulls) = (spans.len(), arrays::build_null_buffer(&spans));
                let members = self.split_fields(bytes, spans, fields.len(), separator).into_iter().zip(fields);
                let members =
                    members.map(|(spans, field)| self.parse_values(buffer, spans, &field.ty, level + 1, malformed));
                build_struct_array(ty, members.collect::<Result<_>>()?, nulls, rows)
            }
            HiveType::Union(alternatives) => {
                let tagged = |span: &FieldSpan| {
                    let (tag, value) = self.split_at_separator(bytes, *span, separator);
                    (tag.get(bytes).and_then(text::parse_long).and_then(|tag| usize::try_from(tag).ok()), value)
                };
                let rows: Vec<_> = spans.iter().map(tagged).collect();
                arrays::build_union_array(alternatives, &rows, |spans, ty| {
                    self.parse_values(buffer, spans, ty, level + 1, malformed)
                })
            }
            HiveType::Binary => Ok(arrays::build_rewritten_views(bytes, &spans, ty, decode_base64)),
            HiveType::Boolean if self.has_short_booleans => {
                let array = arrays::parse_booleans(bytes, &spans, |value| match value {
                    b"t" | b"T" | b"1" => Some(true),
                    b"f" | b"F" | b"0" => Some(false),
                    _ => text::parse_boolean(value),
                });
                malformed.add_unparsed(bytes, &spans, &array);
                Ok(array)
            }
            _ => Ok(match self.escape {
                Some(escape) if ty.is_text() && spans.iter().any(|span| bytes[span.range()].contains(&escape)) => {
                    arrays::build_rewritten_views(bytes, &spans, ty, |value, output| unescape(value, escape, output))
                }
                _ => parse_text(buffer, &spans, ty, &self.timestamps, self.table.options.zone, malformed),
            }),
        }
    }

    fn find_nulls(&self, bytes: &[u8], spans: &mut [FieldSpan]) {
        let (null, first) = (self.null.as_slice(), self.null.first());
        for span in spans {
            // The first byte decides nearly every value, with a branch that is easier to predict than its length.
            if (first.is_none() || bytes.get(span.range().start) == first) && span.get(bytes) == Some(null) {
                *span = FieldSpan::NULL;
            }
        }
    }

    /// Returns each span's member count, and all members. An empty span has none.
    fn split_members(&self, bytes: &[u8], spans: &[FieldSpan], separator: &[u8]) -> (Vec<usize>, Vec<FieldSpan>) {
        let mut members = Vec::new();
        let split = |span: &FieldSpan| {
            let (start, mut rest) = (members.len(), if span.range().is_empty() { FieldSpan::NULL } else { *span });
            while !rest.is_null() {
                let member;
                (member, rest) = self.split_at_separator(bytes, rest, separator);
                members.push(member);
            }
            members.len() - start
        };
        (spans.iter().map(split).collect(), members)
    }
}

/// A primitive column from spans in Hive's text forms.
pub fn parse_text(
    buffer: &SpanBuffer,
    spans: &[FieldSpan],
    ty: &HiveType,
    timestamps: &TimestampFormats,
    zone: TimeZone,
    malformed: &mut Malformed,
) -> ArrayRef {
    let bytes = buffer.bytes();
    let array = match *ty {
        HiveType::String | HiveType::Varchar(_) | HiveType::Char(_) | HiveType::Binary => {
            return arrays::build_views(buffer, spans, ty);
        }
        HiveType::Boolean => arrays::parse_booleans(bytes, spans, text::parse_boolean),
        _ if ty.is_integer() => parse_integers(bytes, spans, ty, text::parse_long),
        HiveType::Float => parse_primitives::<Float32Type>(bytes, spans, ty, text::parse_float),
        HiveType::Double => parse_primitives::<Float64Type>(bytes, spans, ty, text::parse_double),
        HiveType::Decimal(precision, scale) => parse_primitives::<Decimal128Type>(bytes, spans, ty, |value| {
            text::parse_decimal(text::trim(value), precision, scale)
        }),
        HiveType::Date => parse_primitives::<Date32Type>(bytes, spans, ty, text::parse_date),
        HiveType::Timestamp => parse_primitives::<Decimal128Type>(bytes, spans, ty, |value| timestamps.parse(value)),
        HiveType::TimestampLocalTz => {
            parse_primitives::<Decimal128Type>(bytes, spans, ty, |value| text::parse_timestamp_local_tz(value, zone))
        }
        HiveType::IntervalYearMonth => parse_primitives::<Int32Type>(bytes, spans, ty, text::parse_interval_year_month),
        HiveType::IntervalDayTime => {
            parse_primitives::<Decimal128Type>(bytes, spans, ty, text::parse_interval_day_time)
        }
        _ => return new_null_array(&ty.arrow_type(), spans.len()),
    };
    malformed.add_unparsed(bytes, spans, &array);
    array
}

/// A column of the integer type `ty`. A value that is out of its range is NULL.
#[inline]
pub fn parse_integers(
    bytes: &[u8],
    spans: &[FieldSpan],
    ty: &HiveType,
    parse: impl Fn(&[u8]) -> Option<i64>,
) -> ArrayRef {
    match ty {
        HiveType::TinyInt => parse_primitives::<Int8Type>(bytes, spans, ty, |value| parse(value)?.try_into().ok()),
        HiveType::SmallInt => parse_primitives::<Int16Type>(bytes, spans, ty, |value| parse(value)?.try_into().ok()),
        HiveType::Int => parse_primitives::<Int32Type>(bytes, spans, ty, |value| parse(value)?.try_into().ok()),
        _ => parse_primitives::<Int64Type>(bytes, spans, ty, parse),
    }
}

fn unescape(value: &[u8], escape: u8, output: &mut Vec<u8>) {
    let mut bytes = value.iter().copied();
    while let Some(byte) = bytes.next() {
        output.push(match if byte == escape { bytes.next() } else { None } {
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            escaped => escaped.unwrap_or(byte),
        });
    }
}

/// Hive decodes a value that holds only Base64's characters and white space, and takes any other as it is.
fn decode_base64(value: &[u8], output: &mut Vec<u8>) {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::RequireNone),
    );
    if !value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/-_= \t\r\n".contains(byte)) {
        return output.extend_from_slice(value);
    }
    let standard = |byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    };
    let digits = value.iter().take_while(|byte| **byte != b'=').filter(|byte| !byte.is_ascii_whitespace());
    let mut digits: Vec<u8> = digits.map(standard).collect();
    // A lone last digit holds no whole byte.
    digits.truncate(digits.len() - usize::from(digits.len() % 4 == 1));
    output.append(&mut LENIENT.decode(digits).unwrap_or_default());
}
