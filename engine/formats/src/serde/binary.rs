//! LazyBinarySerDe, and LazyBinaryColumnarSerDe, which is RCFile's default.
//!
//! Within a row or a nested value, bits mark the members that are not NULL, and a member whose size does not follow
//! from its type starts with it. A column of an RCFile needs neither: an empty value is NULL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use skep_types::calendar::NANOS_PER_SECOND;
use skep_types::{Column, Error, HiveType, Result, SpanBuffer, TimeZone, decimal, hash, text};

use super::arrays::{self, decode_big_endian, parse_primitives};
use super::{ColumnSerde, FieldSpan, Records, RowWriter, Serde, Split};
use crate::evolve::{build_list_array, build_struct_array};
use crate::malformed::Malformed;
use crate::table::Table;
use crate::varint::{hadoop_size, read_hadoop, read_hadoop_length, write_hadoop, write_hadoop_bytes};

/// Stands for the empty string in an RCFile. It cannot start a character.
const EMPTY_STRING: u8 = 0xbf;

pub struct Binary(pub Arc<Table>);

fn malformed_value_error() -> Error {
    Error::execution("a record does not match the table's types")
}

fn unsupported_type_error(ty: &HiveType) -> Error {
    Error::unsupported(format!("The type {ty} in LazyBinarySerDe"))
}

impl Serde for Binary {
    fn split_records(&self, records: Records) -> Result<Split> {
        let (bytes, spans) = records.into_spans();
        let columns = split_fields(&bytes, &spans, &self.0.columns).ok_or_else(malformed_value_error)?;
        Ok(Split::from_columns(bytes, spans.len(), columns))
    }

    fn parse(
        &self,
        buffer: &SpanBuffer,
        spans: Vec<FieldSpan>,
        column: usize,
        _malformed: &mut Malformed,
    ) -> Result<ArrayRef> {
        parse(buffer, spans, &self.0.columns[column].ty)
    }

    fn create_row_writer<'a>(&'a self, batch: &'a RecordBatch) -> Result<RowWriter<'a>> {
        create_struct_writer(batch.columns(), &self.0.columns)
    }
}

impl ColumnSerde for Binary {
    fn parse_column(
        &self,
        buffer: &SpanBuffer,
        mut spans: Vec<FieldSpan>,
        column: usize,
        _: &mut Malformed,
    ) -> Result<ArrayRef> {
        let ty = &self.0.columns[column].ty;
        for span in &mut spans {
            match buffer.bytes()[span.range()] {
                [] => *span = FieldSpan::NULL,
                [EMPTY_STRING] if ty.is_text() => *span = FieldSpan::new(0..0),
                _ => {}
            }
        }
        parse(buffer, spans, ty)
    }

    fn create_column_writer<'a>(&'a self, array: &'a ArrayRef, column: usize) -> Result<RowWriter<'a>> {
        let ty = &self.0.columns[column].ty;
        let (write, nulls, is_text) = (create_unprefixed_writer(array, ty)?, array.logical_nulls(), ty.is_text());
        Ok(Box::new(move |row, output| {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let start = output.len();
                write(row, output);
                output.extend((is_text && output.len() == start).then_some(EMPTY_STRING));
            }
        }))
    }
}

/// Consumes one member from `input`, and returns it without its size.
fn take_member<'a>(input: &mut &'a [u8], ty: &HiveType) -> Option<&'a [u8]> {
    let size_at = |index: usize| input.get(index).copied().map(hadoop_size);
    let size = match ty {
        HiveType::Void => 0,
        HiveType::Boolean | HiveType::TinyInt => 1,
        HiveType::SmallInt => 2,
        HiveType::Float => 4,
        HiveType::Double => 8,
        HiveType::Int | HiveType::BigInt | HiveType::Date | HiveType::IntervalYearMonth => size_at(0)?,
        HiveType::IntervalDayTime => size_at(0)? + size_at(size_at(0)?)?,
        HiveType::Timestamp | HiveType::TimestampLocalTz => input.len() - decode_timestamp(input)?.1.len(),
        HiveType::Decimal(..) => {
            let mut rest = input.get(size_at(0)?..)?;
            read_hadoop_length(&mut rest)?.checked_add(input.len() - rest.len())?
        }
        _ if ty.is_nested() => u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?) as usize,
        _ => read_hadoop_length(input)?,
    };
    input.split_off(..size)
}

/// The nanoseconds, and what follows them. See [`hash::encode_timestamp`].
fn decode_timestamp(input: &[u8]) -> Option<(i128, &[u8])> {
    let (first, mut rest) = input.split_first_chunk()?;
    let first = i32::from_be_bytes(*first);
    let reversed = if first < 0 { read_hadoop(&mut rest)? } else { 0 };
    let (reversed, high) = if reversed < 0 { (!reversed, read_hadoop(&mut rest)?) } else { (reversed, 0) };
    let nanos =
        if reversed == 0 { 0 } else { (0..9).fold(0, |nanos, index| nanos * 10 + reversed / 10i64.pow(index) % 10) };
    Some((i128::from(high << 31 | i64::from(first & i32::MAX)) * NANOS_PER_SECOND + i128::from(nanos), rest))
}

/// Splits rows or structs into fields. A record that ends early was written before the later fields were added.
fn split_fields(bytes: &[u8], records: &[FieldSpan], columns: &[Column]) -> Option<Vec<Vec<FieldSpan>>> {
    let mut fields = vec![vec![FieldSpan::NULL; records.len()]; columns.len()];
    for (row, record) in records.iter().enumerate() {
        let (mut input, mut present) = (&bytes[record.range()], 0);
        for (index, column) in columns.iter().enumerate() {
            if index % 8 == 0 {
                present = input.split_off_first().copied().unwrap_or(0);
            }
            if present >> (index % 8) & 1 == 1 {
                fields[index][row] = FieldSpan::from_subslice(bytes, take_member(&mut input, &column.ty)?);
            }
        }
    }
    Some(fields)
}

/// Splits lists or maps into each one's length, and the members of each of `types`.
fn split_members(bytes: &[u8], spans: &[FieldSpan], types: &[&HiveType]) -> Option<(Vec<usize>, Vec<Vec<FieldSpan>>)> {
    let (mut lengths, mut members) = (Vec::new(), vec![Vec::new(); types.len()]);
    for span in spans {
        let mut input = span.get(bytes).unwrap_or(&[0]);
        let length = read_hadoop_length(&mut input)?;
        let present = input.split_off(..length.checked_mul(types.len())?.div_ceil(8))?;
        for index in 0..length * types.len() {
            let (kind, is_present) = (index % types.len(), present[index / 8] >> (index % 8) & 1 == 1);
            members[kind].push(if is_present {
                FieldSpan::from_subslice(bytes, take_member(&mut input, types[kind])?)
            } else {
                FieldSpan::NULL
            });
        }
        lengths.push(length);
    }
    Some((lengths, members))
}

fn parse(buffer: &SpanBuffer, spans: Vec<FieldSpan>, ty: &HiveType) -> Result<ArrayRef> {
    let (bytes, spans) = (buffer.bytes(), spans.as_slice());
    let long = |mut value: &[u8]| read_hadoop(&mut value);
    Ok(match ty {
        HiveType::Void => new_null_array(&ty.arrow_type(), spans.len()),
        HiveType::Boolean => arrays::parse_booleans(bytes, spans, |value| Some(*value.first()? != 0)),
        HiveType::TinyInt => parse_primitives::<Int8Type>(bytes, spans, ty, |value| Some(*value.first()? as i8)),
        HiveType::SmallInt => {
            parse_primitives::<Int16Type>(bytes, spans, ty, |value| Some(i16::from_be_bytes(value.try_into().ok()?)))
        }
        HiveType::Int | HiveType::IntervalYearMonth => {
            parse_primitives::<Int32Type>(bytes, spans, ty, |value| long(value)?.try_into().ok())
        }
        HiveType::Date => parse_primitives::<Date32Type>(bytes, spans, ty, |value| long(value)?.try_into().ok()),
        HiveType::BigInt => parse_primitives::<Int64Type>(bytes, spans, ty, long),
        HiveType::Float => {
            parse_primitives::<Float32Type>(bytes, spans, ty, |value| Some(f32::from_be_bytes(value.try_into().ok()?)))
        }
        HiveType::Double => {
            parse_primitives::<Float64Type>(bytes, spans, ty, |value| Some(f64::from_be_bytes(value.try_into().ok()?)))
        }
        &HiveType::Decimal(precision, scale) => parse_primitives::<Decimal128Type>(bytes, spans, ty, |mut value| {
            let (stored_scale, length) = (read_hadoop(&mut value)?, read_hadoop_length(&mut value)?);
            let stored_scale = u8::try_from(stored_scale).ok().filter(|scale| *scale <= decimal::MAX_PRECISION)?;
            decimal::rescale(decode_big_endian(value.get(..length)?)?, stored_scale, precision, scale)
        }),
        HiveType::Timestamp => {
            parse_primitives::<Decimal128Type>(bytes, spans, ty, |value| Some(decode_timestamp(value)?.0))
        }
        HiveType::TimestampLocalTz => return Err(unsupported_type_error(ty)),
        HiveType::IntervalDayTime => parse_primitives::<Decimal128Type>(bytes, spans, ty, |mut value| {
            Some(i128::from(read_hadoop(&mut value)?) * NANOS_PER_SECOND + i128::from(read_hadoop(&mut value)?))
        }),
        HiveType::String | HiveType::Varchar(_) | HiveType::Char(_) | HiveType::Binary => {
            arrays::build_views(buffer, spans, ty)
        }
        HiveType::Array(element) => {
            let (lengths, mut members) = split_members(bytes, spans, &[element]).ok_or_else(malformed_value_error)?;
            build_list_array(
                OffsetBuffer::from_lengths(lengths),
                parse(buffer, members.remove(0), element)?,
                arrays::build_null_buffer(spans),
            )?
        }
        HiveType::Map(key, value) => {
            let (lengths, mut members) =
                split_members(bytes, spans, &[key, value]).ok_or_else(malformed_value_error)?;
            let (keys, values) = (parse(buffer, members.remove(0), key)?, parse(buffer, members.remove(0), value)?);
            arrays::build_map(
                ty,
                &lengths,
                keys,
                values,
                arrays::build_null_buffer(spans),
                arrays::DuplicateKeys::KeepFirst,
            )?
        }
        HiveType::Struct(columns) => {
            let members =
                split_fields(bytes, spans, columns).ok_or_else(malformed_value_error)?.into_iter().zip(columns);
            let members = members.map(|(spans, column)| parse(buffer, spans, &column.ty)).collect::<Result<_>>()?;
            build_struct_array(ty, members, arrays::build_null_buffer(spans), spans.len())?
        }
        HiveType::Union(alternatives) => {
            let tagged = |span: &FieldSpan| {
                let mut input = &bytes[span.range()];
                let tag = input.split_off_first().map(|tag| usize::from(*tag));
                let value = tag.and_then(|tag| take_member(&mut input, alternatives.get(tag)?));
                (tag, value.map_or(FieldSpan::NULL, |value| FieldSpan::from_subslice(bytes, value)))
            };
            arrays::build_union_array(alternatives, &spans.iter().map(tagged).collect::<Vec<_>>(), |spans, ty| {
                parse(buffer, spans, ty)
            })?
        }
    })
}

/// Writes one member, with its size if its type needs that, and returns whether it is present: a NULL writes nothing.
type MemberWriter<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> bool + 'a>;

fn create_member_writer<'a>(array: &'a ArrayRef, ty: &HiveType) -> Result<MemberWriter<'a>> {
    let (write, nulls) = (create_unprefixed_writer(array, ty)?, array.logical_nulls());
    let (is_nested, is_bytes) = (ty.is_nested(), ty.is_text() || *ty == HiveType::Binary);
    Ok(Box::new(move |row, output| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return false;
        }
        let start = output.len();
        write(row, output);
        let end = output.len();
        if is_nested {
            output.extend(((end - start) as u32).to_be_bytes());
        } else if is_bytes {
            write_hadoop((end - start) as i64, output);
        }
        let size_bytes = output.len() - end;
        output[start..].rotate_right(size_bytes);
        true
    }))
}

fn create_struct_writer<'a>(arrays: &'a [ArrayRef], columns: &[Column]) -> Result<RowWriter<'a>> {
    let fields = arrays
        .iter()
        .zip(columns)
        .map(|(array, column)| create_member_writer(array, &column.ty))
        .collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, output| {
        for eight in fields.chunks(8) {
            let present = output.len();
            output.push(0);
            for (index, field) in eight.iter().enumerate() {
                let is_present = field(row, output);
                output[present] |= u8::from(is_present) << index;
            }
        }
    }))
}

fn create_list_writer<'a>(array: &'a ArrayRef, members: Vec<MemberWriter<'a>>) -> RowWriter<'a> {
    let offsets = array.as_list::<i32>().value_offsets();
    Box::new(move |row, output| {
        let (first, length) = (offsets[row] as usize, (offsets[row + 1] - offsets[row]) as usize);
        write_hadoop(length as i64, output);
        let present = output.len();
        output.resize(present + (length * members.len()).div_ceil(8), 0);
        for index in 0..length * members.len() {
            let is_present = members[index % members.len()](first + index / members.len(), output);
            output[present + index / 8] |= u8::from(is_present) << (index % 8);
        }
    })
}

pub fn create_primitive_writer<'a, T: ArrowPrimitiveType>(
    array: &'a ArrayRef,
    write: impl Fn(T::Native, &mut Vec<u8>) + 'a,
) -> RowWriter<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row, output| write(values[row], output))
}

/// The fewest bytes of two's complement that hold a value.
pub fn write_minimal_bytes(bytes: &[u8; 16]) -> &[u8] {
    let value = i128::from_be_bytes(*bytes);
    &bytes[((value ^ value >> 127).leading_zeros() as usize - 1) / 8..]
}

/// Writes values that are not NULL, without their size.
fn create_unprefixed_writer<'a>(array: &'a ArrayRef, ty: &HiveType) -> Result<RowWriter<'a>> {
    Ok(match ty {
        HiveType::Void => Box::new(|_, _| {}),
        HiveType::Boolean => {
            let values = array.as_boolean();
            Box::new(|row, output| output.push(values.value(row).into()))
        }
        HiveType::TinyInt => create_primitive_writer::<Int8Type>(array, |value, output| output.push(value as u8)),
        HiveType::SmallInt => {
            create_primitive_writer::<Int16Type>(array, |value, output| output.extend(value.to_be_bytes()))
        }
        HiveType::Int | HiveType::IntervalYearMonth => {
            create_primitive_writer::<Int32Type>(array, |value, output| write_hadoop(value.into(), output))
        }
        HiveType::Date => {
            create_primitive_writer::<Date32Type>(array, |value, output| write_hadoop(value.into(), output))
        }
        HiveType::BigInt => create_primitive_writer::<Int64Type>(array, write_hadoop),
        HiveType::Float => {
            create_primitive_writer::<Float32Type>(array, |value, output| output.extend(value.to_be_bytes()))
        }
        HiveType::Double => {
            create_primitive_writer::<Float64Type>(array, |value, output| output.extend(value.to_be_bytes()))
        }
        &HiveType::Decimal(_, scale) => create_primitive_writer::<Decimal128Type>(array, move |value, output| {
            let (value, scale) = decimal::normalize(value, scale);
            write_hadoop(scale.into(), output);
            write_hadoop_bytes(write_minimal_bytes(&value.to_be_bytes()), output);
        }),
        HiveType::Timestamp => create_primitive_writer::<Decimal128Type>(array, |nanos, output| {
            output.extend(hash::encode_timestamp(nanos))
        }),
        HiveType::TimestampLocalTz => return Err(unsupported_type_error(ty)),
        HiveType::IntervalDayTime => create_primitive_writer::<Decimal128Type>(array, |nanos, output| {
            write_hadoop((nanos / NANOS_PER_SECOND) as i64, output);
            write_hadoop((nanos % NANOS_PER_SECOND) as i64, output);
        }),
        HiveType::String | HiveType::Varchar(_) | HiveType::Char(_) | HiveType::Binary => {
            text::create_writer(array, ty, TimeZone::UTC)
        }
        HiveType::Array(element) => {
            create_list_writer(array, vec![create_member_writer(array.as_list::<i32>().values(), element)?])
        }
        HiveType::Map(key, value) => {
            let entries = array.as_list::<i32>().values().as_struct();
            create_list_writer(
                array,
                vec![create_member_writer(entries.column(0), key)?, create_member_writer(entries.column(1), value)?],
            )
        }
        HiveType::Struct(columns) => create_struct_writer(array.as_struct().columns(), columns)?,
        HiveType::Union(alternatives) => {
            let fields = array.as_struct().columns();
            let tags = fields[0].as_primitive::<Int8Type>();
            let values = fields[1..]
                .iter()
                .zip(alternatives)
                .map(|(array, ty)| create_member_writer(array, ty))
                .collect::<Result<Vec<_>>>()?;
            Box::new(move |row, output| {
                output.push(tags.value(row) as u8);
                if let Some(value) = values.get(tags.value(row) as usize) {
                    value(row, output);
                }
            })
        }
    })
}
