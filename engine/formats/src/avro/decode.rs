//! Decodes the spans of one field into a column, resolving the writer's schema against the reader's.

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type};
use skep_types::{Column, Error, HiveType, Result, SpanBuffer, TimeZone, decimal};

use super::binary::{corrupt_value_error, for_each_item, read_bytes, split_record, take_value};
use super::resolve::{encode_default, match_field, select_branch};
use super::schema::{Enum, Field, Schema, TimestampType};
use super::time::TimeConversion;
use crate::evolve::{self, build_list_array, build_struct_array, type_mismatch_error};
use crate::java_hash_map::{hash_string, sort_by_bucket};
use crate::serde::FieldSpan;
use crate::serde::arrays::{self, DuplicateKeys, decode_big_endian, parse_primitives};
use crate::varint::read_signed;

/// Encoded values, and the writer's schema for them. A NULL span is a null, or a row whose parent is null.
#[derive(Clone, Copy)]
struct Values<'a> {
    buffer: &'a SpanBuffer,
    spans: &'a [FieldSpan],
    schema: &'a Schema,
}

/// Records that have been split into the spans of each of the writer's `fields`.
pub struct SplitRecords<'a> {
    pub buffer: &'a SpanBuffer,
    pub fields: &'a [Field],
    pub field_spans: &'a [Vec<FieldSpan>],
    pub row_count: usize,
}

#[derive(Clone, Copy)]
pub struct Decoder {
    pub session_zone: TimeZone,
    pub time: TimeConversion,
}

impl Decoder {
    /// Decodes `column`. If the writer has no field for it, its value is the reader's default, or else NULL.
    pub fn decode_field(&self, records: &SplitRecords, reader_fields: &[Field], column: &Column) -> Result<ArrayRef> {
        match match_field(records.fields, reader_fields, &column.name) {
            (Some(index), reader_field) => {
                let schema = &records.fields[index].schema;
                let values = Values { buffer: records.buffer, spans: &records.field_spans[index], schema };
                self.decode_values(values, reader_field.map_or(schema, |field| &field.schema), &column.ty)
            }
            (None, Some(Field { schema, default: Some(default), .. })) if !default.is_null() => {
                let mut bytes = Vec::new();
                encode_default(default, schema, &mut bytes).ok_or_else(|| {
                    Error::execution(format!("the default {default} is not a value of its Avro type"))
                })?;
                let spans = vec![FieldSpan::new(0..bytes.len()); records.row_count];
                self.decode_values(
                    Values { buffer: &SpanBuffer::new(bytes), spans: &spans, schema },
                    schema,
                    &column.ty,
                )
            }
            (None, _) => Ok(new_null_array(&column.ty.arrow_type(), records.row_count)),
        }
        .map_err(|error| error.context(format_args!("field {}", column.name)))
    }

    /// Each branch of the writer's schema is decoded as a whole column, which is NULL in the other branches' rows.
    fn decode_values(&self, values: Values, reader: &Schema, ty: &HiveType) -> Result<ArrayRef> {
        let (bytes, row_count) = (values.buffer.bytes(), values.spans.len());
        let writer_branches = values.schema.get_alternatives();
        let reader_branches: Vec<_> = reader.get_alternatives().into_iter().map(|(_, branch)| branch).collect();
        let target_types = if let HiveType::Union(types) = ty { types } else { std::slice::from_ref(ty) };
        // For each target type, the columns of the writer's branches that resolve to it.
        let mut parts = vec![Vec::new(); target_types.len()];
        let mut tags = vec![(None, FieldSpan::NULL); if matches!(ty, HiveType::Union(_)) { row_count } else { 0 }];
        for (position, (index, schema)) in writer_branches.into_iter().enumerate() {
            let branch_spans;
            let spans = if let Schema::Union(_) = values.schema {
                branch_spans = select_branch_spans(bytes, values.spans, index);
                &branch_spans
            } else {
                values.spans
            };
            // As in Avro, a branch that cannot be resolved is an error only if a value uses it.
            if spans.iter().all(|span| span.is_null()) {
                continue;
            }
            let tag = match reader_branches.len() {
                ..=1 => Some(0),
                _ => select_branch(schema, position, &reader_branches),
            };
            let (tag, target_type) = tag
                .and_then(|tag| Some((tag, target_types.get(tag)?)))
                .ok_or_else(|| type_mismatch_error(schema.to_hive_type(), ty))?;
            let reader = reader_branches.get(tag).copied().unwrap_or(schema);
            parts[tag].push(self.decode_branch(Values { spans, schema, ..values }, reader, target_type)?);
            tags.iter_mut().zip(spans).filter(|(_, span)| !span.is_null()).for_each(|(row, _)| row.0 = Some(tag));
        }
        let mut parts = parts.into_iter();
        let mut merge_next = |ty: &HiveType| merge_branches(parts.next().unwrap_or_default(), ty, row_count);
        match ty {
            HiveType::Union(types) => arrays::build_union_array(types, &tags, |_, ty| merge_next(ty)),
            _ => merge_next(ty),
        }
    }

    /// Neither schema is a union.
    fn decode_branch(&self, values: Values, reader: &Schema, ty: &HiveType) -> Result<ArrayRef> {
        match (values.schema, ty) {
            (Schema::Array(schema), HiveType::Array(item_type))
            | (Schema::Map(schema), HiveType::Map(_, item_type)) => {
                let (lengths, keys, items) = split_items(values, schema).ok_or_else(corrupt_value_error)?;
                let reader = if let Schema::Array(items) | Schema::Map(items) = reader { items } else { schema };
                let items = self.decode_values(Values { spans: &items, schema, ..values }, reader, item_type)?;
                let nulls = arrays::build_null_buffer(values.spans);
                let HiveType::Map(key_type, _) = ty else {
                    return build_list_array(OffsetBuffer::from_lengths(lengths), items, nulls);
                };
                let keys = arrays::build_views(values.buffer, &keys, &HiveType::String);
                let keys = evolve::convert(&keys, &HiveType::String, key_type, self.session_zone)?;
                arrays::build_map(ty, &lengths, keys, items, nulls, DuplicateKeys::KeepLast)
            }
            (Schema::Record(_, fields), HiveType::Struct(columns)) => {
                let (bytes, row_count) = (values.buffer.bytes(), values.spans.len());
                let mut field_spans = vec![Vec::new(); fields.len()];
                for span in values.spans {
                    match span.get(bytes) {
                        Some(mut input) => {
                            split_record(bytes, &mut input, fields, &mut field_spans).ok_or_else(corrupt_value_error)?
                        }
                        None => field_spans.iter_mut().for_each(|spans| spans.push(FieldSpan::NULL)),
                    }
                }
                let records = SplitRecords { buffer: values.buffer, fields, field_spans: &field_spans, row_count };
                let (reader_fields, nulls) = (
                    if let Schema::Record(_, fields) = reader { fields } else { fields },
                    arrays::build_null_buffer(values.spans),
                );
                let decode_column = |column: &Column| {
                    let array = self.decode_field(&records, reader_fields, column)?;
                    // A default fills every row, and the fields of a NULL struct must be NULL.
                    let Some(nulls) = nulls.as_ref().filter(|_| array.logical_null_count() == 0) else {
                        return Ok(array);
                    };
                    Ok(arrow::compute::nullif(&array, &arrow::array::BooleanArray::new(!nulls.inner(), None))?)
                };
                build_struct_array(
                    ty,
                    columns.iter().map(decode_column).collect::<Result<_>>()?,
                    nulls.clone(),
                    row_count,
                )
            }
            (Schema::Array(_) | Schema::Map(_) | Schema::Record(..) | Schema::Union(_), _) => {
                Err(type_mismatch_error(values.schema.to_hive_type(), ty))
            }
            (Schema::Enum(writer), _) => {
                evolve::convert(&decode_enum(values, writer, reader)?, &HiveType::String, ty, self.session_zone)
            }
            _ => {
                let stored_type = get_stored_type(values.schema, ty);
                evolve::convert(
                    &self.decode_primitive(values, reader, &stored_type),
                    &stored_type,
                    ty,
                    self.session_zone,
                )
            }
        }
    }

    fn decode_primitive(&self, Values { buffer, spans, schema }: Values, reader: &Schema, ty: &HiveType) -> ArrayRef {
        let bytes = buffer.bytes();
        match (schema, ty) {
            (Schema::Bytes(_, fixed), _) => {
                let strip_length = |span: &FieldSpan| match span.get(bytes) {
                    Some(mut value) if fixed.is_none() => {
                        read_bytes(&mut value).map_or(FieldSpan::NULL, |value| FieldSpan::from_subslice(bytes, value))
                    }
                    _ => *span,
                };
                let spans: Vec<_> = spans.iter().map(strip_length).collect();
                match *ty {
                    HiveType::Decimal(precision, _) => parse_primitives::<Decimal128Type>(bytes, &spans, ty, |value| {
                        // Java's readers read an empty byte string, the usual default of a decimal, as zero.
                        decimal::check_precision(
                            if value.is_empty() { 0 } else { decode_big_endian(value)? },
                            precision,
                        )
                    }),
                    _ => arrays::build_views(buffer, &spans, ty),
                }
            }
            (_, HiveType::Boolean) => arrays::parse_booleans(bytes, spans, |value| Some(value != [0])),
            (_, HiveType::Float) => parse_primitives::<Float32Type>(bytes, spans, ty, |value| {
                Some(f32::from_le_bytes(value.try_into().ok()?))
            }),
            (_, HiveType::Double) => parse_primitives::<Float64Type>(bytes, spans, ty, |value| {
                Some(f64::from_le_bytes(value.try_into().ok()?))
            }),
            (_, HiveType::Date) => {
                parse_primitives::<Date32Type>(bytes, spans, ty, |value| self.time.decode_date(value))
            }
            (_, HiveType::Timestamp) => {
                let timestamp_type = match (schema, reader) {
                    (Schema::Long(Some(timestamp_type)), _) | (_, Schema::Long(Some(timestamp_type))) => {
                        *timestamp_type
                    }
                    _ => TimestampType::MILLIS,
                };
                parse_primitives::<Decimal128Type>(bytes, spans, ty, |value| {
                    self.time.decode_timestamp(value, timestamp_type)
                })
            }
            _ => parse_primitives::<Int64Type>(bytes, spans, ty, |mut value| read_signed(&mut value)),
        }
    }
}

/// The type that a primitive is decoded as, before it is converted to `target_type`. Where the writer has no logical
/// type, the table's applies.
fn get_stored_type(schema: &Schema, target_type: &HiveType) -> HiveType {
    match (schema, target_type) {
        (Schema::Int(_), HiveType::Date)
        | (Schema::Int(HiveType::Int) | Schema::Long(_), HiveType::Timestamp)
        | (Schema::Bytes(HiveType::Binary, _), HiveType::Decimal(..) | HiveType::String)
        | (Schema::Bytes(..), HiveType::Binary) => target_type.clone(),
        (Schema::Bytes(HiveType::Decimal(_, scale), _), HiveType::Decimal(..)) => {
            HiveType::Decimal(decimal::MAX_PRECISION, *scale)
        }
        (Schema::Int(_) | Schema::Long(_), _) if target_type.is_numeric() => HiveType::BigInt,
        (Schema::Int(HiveType::Int), _) => HiveType::BigInt,
        _ => schema.to_hive_type(),
    }
}

/// The spans of a union without their branch index, and NULL where that index is not `branch_index`.
fn select_branch_spans(bytes: &[u8], spans: &[FieldSpan], branch_index: usize) -> Vec<FieldSpan> {
    let select_span = |span: &FieldSpan| {
        let mut input = &bytes[span.range()];
        if read_signed(&mut input) == Some(branch_index as i64) {
            FieldSpan::from_subslice(bytes, input)
        } else {
            FieldSpan::NULL
        }
    };
    spans.iter().map(select_span).collect()
}

/// Combines columns of which at most one is not NULL in each row.
fn merge_branches(mut arrays: Vec<ArrayRef>, ty: &HiveType, row_count: usize) -> Result<ArrayRef> {
    if arrays.len() <= 1 {
        return Ok(arrays.pop().unwrap_or_else(|| new_null_array(&ty.arrow_type(), row_count)));
    }
    let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
    let locate_row = |row| (arrays.iter().position(|array| array.is_valid(row)).unwrap_or(0), row);
    Ok(interleave(&arrays, &(0..row_count).map(locate_row).collect::<Vec<_>>())?)
}

/// Returns the item count of each array or map, the keys of maps, and the items.
fn split_items(values: Values, item_schema: &Schema) -> Option<(Vec<usize>, Vec<FieldSpan>, Vec<FieldSpan>)> {
    let (bytes, is_map) = (values.buffer.bytes(), matches!(values.schema, Schema::Map(_)));
    let (mut lengths, mut keys, mut items, mut entries) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for span in values.spans {
        let start = items.len();
        for_each_item(&mut span.get(bytes).unwrap_or(&[0]), &mut |input| {
            let key = if is_map { Some(FieldSpan::from_subslice(bytes, read_bytes(input)?)) } else { None };
            let item = FieldSpan::from_subslice(bytes, take_value(input, item_schema)?);
            match key {
                Some(key) => entries.push((key, item)),
                None => items.push(item),
            }
            Some(())
        })?;
        // Hive reads a map into a HashMap.
        sort_by_bucket(&mut entries, |(key, _)| hash_string(&bytes[key.range()]));
        for (key, item) in entries.drain(..) {
            keys.push(key);
            items.push(item);
        }
        lengths.push(items.len() - start);
    }
    Some((lengths, keys, items))
}

/// A string column of the symbols. One that the reader's enum lacks becomes its default.
fn decode_enum(values: Values, writer: &Enum, reader: &Schema) -> Result<ArrayRef> {
    let (mut text, is_evolved) =
        (String::new(), matches!(reader, Schema::Enum(reader) if reader.symbols != writer.symbols));
    let resolve_symbol = |symbol: &String| {
        let symbol = match reader {
            Schema::Enum(reader) if is_evolved && !reader.symbols.contains(symbol) => reader.default.as_ref()?,
            _ => symbol,
        };
        text.push_str(symbol);
        Some(FieldSpan::new(text.len() - symbol.len()..text.len()))
    };
    let symbols: Vec<_> = writer.symbols.iter().map(resolve_symbol).collect();
    let find_symbol = |span: &FieldSpan| {
        let Some(mut value) = span.get(values.buffer.bytes()) else { return Ok(FieldSpan::NULL) };
        let index = read_signed(&mut value).map(|index| index as usize).filter(|index| *index < symbols.len());
        let index = index.ok_or_else(corrupt_value_error)?;
        symbols[index].ok_or_else(|| {
            Error::execution(format!("the table's enum has no symbol {}, and no default", writer.symbols[index]))
        })
    };
    let spans = values.spans.iter().map(find_symbol).collect::<Result<Vec<_>>>()?;
    Ok(arrays::build_views(&SpanBuffer::new(text.into_bytes()), &spans, &HiveType::String))
}
