//! Converts spans that each hold one JSON value to a column of a Hive type.

use arrow::array::ArrayRef;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Date32Type, Decimal128Type};
use base64::Engine;
use skep_types::calendar::checked_timestamp;
use skep_types::{Column, Error, HiveType, Result, SpanBuffer, text};

use super::{Dialect, Json, invalid_json_error, lenient, strict, strings, to_span};
use crate::evolve::{build_list_array, build_struct_array};
use crate::field_span::FieldSpan;
use crate::java_hash_map::{hash_string, sort_by_bucket};
use crate::malformed::Malformed;
use crate::serde::arrays::{self, DuplicateKeys};
use crate::serde::delimited_parse::{parse_integers, parse_text};

impl Json {
    pub(super) fn parse_values(
        &self,
        buffer: &SpanBuffer,
        mut spans: Vec<FieldSpan>,
        ty: &HiveType,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        if ty.is_nested() {
            self.validate_shapes(buffer.bytes(), &mut spans, ty, malformed)?;
        }
        match ty {
            HiveType::Array(element_type) => self.parse_arrays(buffer, &spans, element_type, malformed),
            HiveType::Map(key_type, value_type) => self.parse_maps(buffer, &spans, key_type, value_type, malformed),
            HiveType::Struct(columns) => {
                let fields = self.parse_fields(buffer, &spans, columns, malformed)?;
                build_struct_array(ty, fields, arrays::build_null_buffer(&spans), spans.len())
            }
            HiveType::Union(alternatives) if self.dialect == Dialect::Openx => {
                let find_tag = |span: FieldSpan| {
                    let value = span.get(buffer.bytes())?;
                    alternatives.iter().position(|alternative| self.is_alternative(value, alternative))
                };
                let rows: Vec<_> = spans.iter().map(|span| (find_tag(*span), *span)).collect();
                let array = arrays::build_union_array(alternatives, &rows, |spans, ty| {
                    self.parse_values(buffer, spans, ty, malformed)
                })?;
                malformed.add_unparsed(buffer.bytes(), &spans, &array);
                Ok(array)
            }
            HiveType::Union(_) => Err(Error::unsupported("UNIONTYPE in Hive's JsonSerDe")),
            HiveType::Binary => Ok(arrays::build_rewritten_views(buffer.bytes(), &spans, ty, |value, output| {
                self.decode_binary(value, output)
            })),
            _ => Ok(self.parse_scalars(buffer, spans, ty, malformed)),
        }
    }

    /// Rejects the spans that cannot be read as the nested type `ty`, and clears those that represent NULL.
    fn validate_shapes(
        &self,
        bytes: &[u8],
        spans: &mut [FieldSpan],
        ty: &HiveType,
        malformed: &mut Malformed,
    ) -> Result<()> {
        let is_openx = self.dialect == Dialect::Openx;
        for span in spans {
            let Some(value) = span.get(bytes) else { continue };
            match (ty, value) {
                (HiveType::Array(_), [b'[', ..]) | (HiveType::Map(..) | HiveType::Struct(_), [b'{', ..]) => {}
                (HiveType::Union(_), _) => {}
                (HiveType::Array(_), b"\"\"" | b"''") if is_openx => *span = FieldSpan::NULL,
                (HiveType::Array(_), _) | (HiveType::Struct(_), [b'[', ..]) if is_openx => {}
                _ if is_openx && text::trim(&strings::decode_scalar(value)).is_empty() => *span = FieldSpan::NULL,
                _ if self.ignores_malformed => {
                    malformed.add(value);
                    *span = FieldSpan::NULL;
                }
                _ => return Err(invalid_json_error(value, &format!("expected {ty}"))),
            }
        }
        Ok(())
    }

    fn parse_arrays(
        &self,
        buffer: &SpanBuffer,
        spans: &[FieldSpan],
        element_type: &HiveType,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        let (bytes, mut lengths, mut elements) = (buffer.bytes(), Vec::with_capacity(spans.len()), Vec::new());
        for span in spans {
            let (start, array) = (elements.len(), &bytes[span.range()]);
            let mut add_element = |element: &[u8]| elements.push(to_span(bytes, element));
            match (self.dialect, array) {
                (_, []) => Ok(()),
                (Dialect::Hive, _) => strict::visit_elements(array, add_element),
                (Dialect::Openx, [b'[', ..]) => lenient::visit_elements(array, None, add_element).map(drop),
                // OpenX reads any other value as an array of one element.
                (Dialect::Openx, _) => {
                    add_element(array);
                    Ok(())
                }
            }
            .map_err(|cause| invalid_json_error(array, &cause))?;
            lengths.push(elements.len() - start);
        }
        let elements = self.parse_values(buffer, elements, element_type, malformed)?;
        build_list_array(OffsetBuffer::from_lengths(lengths), elements, arrays::build_null_buffer(spans))
    }

    fn parse_maps(
        &self,
        buffer: &SpanBuffer,
        spans: &[FieldSpan],
        key_type: &HiveType,
        value_type: &HiveType,
        malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        let (bytes, is_openx) = (buffer.bytes(), self.dialect == Dialect::Openx);
        let (mut lengths, mut entries, mut key_text) = (Vec::with_capacity(spans.len()), Vec::new(), Vec::new());
        for span in spans {
            let start = entries.len();
            if let Some(object) = span.get(bytes) {
                let add_entry = |key, value| {
                    let key_start = key_text.len();
                    key_text.extend_from_slice(&strings::normalize_key(key, is_openx && self.ignores_case));
                    entries.push((FieldSpan::new(key_start..key_text.len()), to_span(bytes, value)));
                };
                self.visit_members(object, None, add_entry).map_err(|cause| invalid_json_error(object, &cause))?;
            }
            if is_openx {
                sort_by_bucket(&mut entries[start..], |(key, _)| hash_string(&key_text[key.range()]));
            }
            lengths.push(entries.len() - start);
        }
        let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let keys = self.convert_scalars(&SpanBuffer::new(key_text), &keys, key_type, malformed);
        let values = self.parse_values(buffer, values, value_type, malformed)?;
        let ty = HiveType::map(key_type.clone(), value_type.clone());
        arrays::build_map(&ty, &lengths, keys, values, arrays::build_null_buffer(spans), DuplicateKeys::KeepLast)
    }

    fn parse_fields(
        &self,
        buffer: &SpanBuffer,
        spans: &[FieldSpan],
        columns: &[Column],
        malformed: &mut Malformed,
    ) -> Result<Vec<ArrayRef>> {
        let (bytes, mut fields) = (buffer.bytes(), self.create_field_spans(columns, spans.len()));
        for (row, span) in spans.iter().enumerate() {
            let Some(object) = span.get(bytes) else { continue };
            self.split_object(bytes, object, None, &mut fields, row)
                .map_err(|cause| invalid_json_error(object, &cause))?;
        }
        let fields = fields.spans.into_iter().zip(columns);
        fields.map(|(spans, column)| self.parse_values(buffer, spans, &column.ty, malformed)).collect()
    }

    /// For a union, OpenX selects the first alternative that can represent `value`.
    fn is_alternative(&self, value: &[u8], ty: &HiveType) -> bool {
        let scalar = strings::strip_quotes(value);
        match (ty, value) {
            (HiveType::Array(_), _) => value.starts_with(b"["),
            (HiveType::Map(..) | HiveType::Struct(_), _) => value.starts_with(b"{"),
            (HiveType::Union(_) | HiveType::String | HiveType::Varchar(_) | HiveType::Char(_), _) => true,
            (_, [b'{' | b'[', ..]) => false,
            _ if ty.is_integer() && scalar.iter().any(|byte| b".eE".contains(byte)) => false,
            _ => {
                let (buffer, span) = (SpanBuffer::new(scalar.to_vec()), FieldSpan::new(0..scalar.len()));
                self.convert_scalars(&buffer, &[span], ty, &mut Malformed::default()).is_valid(0)
            }
        }
    }

    /// Hive 4 and Skep write Base64, and Hive 3 writes the text itself. A string that is not canonical Base64 is text.
    fn decode_binary(&self, value: &[u8], output: &mut Vec<u8>) {
        let content = strings::decode_scalar(value);
        let may_be_base64 = self.is_binary_base64 && value.starts_with(b"\"");
        let decoded = may_be_base64.then(|| base64::engine::general_purpose::STANDARD.decode(&content).ok()).flatten();
        output.extend_from_slice(decoded.as_deref().unwrap_or(&content));
    }

    fn parse_scalars(
        &self,
        buffer: &SpanBuffer,
        mut spans: Vec<FieldSpan>,
        ty: &HiveType,
        malformed: &mut Malformed,
    ) -> ArrayRef {
        let bytes = buffer.bytes();
        let normalizes = self.dialect == Dialect::Openx && ty.is_text();
        let is_normalized =
            |value: &[u8]| normalizes && (matches!(value, [b'{' | b'[', ..]) || strings::is_boolean_literal(value));
        let mut values = spans.iter().map(|span| &bytes[span.range()]);
        if values.any(|value| strings::has_escapes(value) || is_normalized(value)) {
            let (buffer, spans) = arrays::rewrite_spans(bytes, &spans, |value, output| match is_normalized(value) {
                true => strings::write_openx_json(value, self.ignores_case, output),
                false => output.extend_from_slice(&strings::decode_scalar(value)),
            });
            return self.convert_scalars(&buffer, &spans, ty, malformed);
        }
        for span in &mut spans {
            *span = span
                .get(bytes)
                .map_or(FieldSpan::NULL, |value| FieldSpan::from_subslice(bytes, strings::strip_quotes(value)));
        }
        self.convert_scalars(buffer, &spans, ty, malformed)
    }

    /// Converts spans without quotes or escapes. A value that makes the Java SerDe fail the query is NULL and is counted.
    fn convert_scalars(
        &self,
        buffer: &SpanBuffer,
        spans: &[FieldSpan],
        ty: &HiveType,
        malformed: &mut Malformed,
    ) -> ArrayRef {
        let bytes = buffer.bytes();
        let array = match ty {
            HiveType::Boolean => {
                arrays::parse_booleans(bytes, spans, |value| Some(value.eq_ignore_ascii_case(b"true")))
            }
            _ if ty.is_integer() => parse_integers(bytes, spans, ty, |value| {
                text::parse_long(value).or_else(|| self.parse_integer_fallback(value))
            }),
            // OpenX ignores whatever follows the day.
            HiveType::Date if self.dialect == Dialect::Openx => {
                arrays::parse_primitives::<Date32Type>(bytes, spans, ty, |value| {
                    text::parse_date(text::trim(value).split(|byte| !byte.is_ascii_digit() && *byte != b'-').next()?)
                })
            }
            HiveType::Timestamp => {
                arrays::parse_primitives::<Decimal128Type>(bytes, spans, ty, |value| self.parse_timestamp(value))
            }
            _ => return parse_text(buffer, spans, ty, &self.timestamp_formats, self.table.options.zone, malformed),
        };
        malformed.add_unparsed(bytes, spans, &array);
        array
    }

    /// A number with an exponent, which is truncated, or for OpenX a hexadecimal one.
    fn parse_integer_fallback(&self, value: &[u8]) -> Option<i64> {
        if let (Dialect::Openx, [b'0', b'x' | b'X', digits @ ..]) = (self.dialect, value) {
            return i64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        }
        let has_exponent = value.iter().any(|byte| matches!(byte, b'e' | b'E'));
        let number = text::parse_double(value).filter(|_| has_exponent)?;
        (i64::MIN as f64..i64::MAX as f64).contains(&number).then_some(number as i64)
    }

    /// A time with an offset becomes its time in UTC. An OpenX epoch time becomes its time in the session's zone.
    fn parse_timestamp(&self, value: &[u8]) -> Option<i128> {
        if let Some(nanos) = self.timestamp_formats.parse(value) {
            return Some(nanos);
        }
        if let Some((nanos, Some(zone))) = text::parse_zoned(value) {
            return Some(zone.to_utc(nanos));
        }
        // OpenX tells seconds from milliseconds by the length of the text.
        const MIN_MILLIS_LENGTH: usize = 13;
        let millis = match self.dialect {
            Dialect::Hive => return None,
            Dialect::Openx if value.contains(&b'.') => (text::parse_double(value)? * 1000.0) as i64,
            Dialect::Openx if value.len() >= MIN_MILLIS_LENGTH => text::parse_long(value)?,
            Dialect::Openx => text::parse_long(value)? * 1000,
        };
        checked_timestamp(self.table.options.zone.to_local(i128::from(millis) * 1_000_000))
    }
}
