//! Turns Parquet's physical values and groups into a table's types, as Hive does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, ListArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float16Type, Float32Type, Int32Type, Int64Type};
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::Type;
use skep_types::{HiveType, Result, SpanBuffer, TimeZone};

use super::time::{InstantEncoding, TimeEncoding};
use crate::evolve::{self, build_list_array, build_struct_array, type_mismatch_error};
use crate::serde::FieldSpan;
use crate::serde::arrays::{self, decode_big_endian, parse_primitives};

/// A column's values as they are stored.
pub enum Values {
    /// Booleans, or 32-bit or 64-bit numbers.
    Numbers(ArrayRef),
    Bytes(SpanBuffer, Vec<FieldSpan>),
}

impl Values {
    fn from_array(array: &ArrayRef) -> Self {
        let cell = |row: usize, range| if array.is_null(row) { FieldSpan::NULL } else { FieldSpan::new(range) };
        if let Some(values) = array.as_binary_opt::<i32>() {
            let ends = values.value_offsets().windows(2).enumerate();
            let spans = ends.map(|(row, ends)| cell(row, ends[0] as usize..ends[1] as usize)).collect();
            return Self::Bytes(SpanBuffer::new(values.values().clone()), spans);
        }
        let Some(values) = array.as_fixed_size_binary_opt() else { return Self::Numbers(array.clone()) };
        let width = values.value_length() as usize;
        let spans = (0..array.len()).map(|row| cell(row, row * width..(row + 1) * width)).collect();
        Self::Bytes(SpanBuffer::new(values.values().clone()), spans)
    }
}

#[derive(Clone, Copy)]
pub struct Conversion {
    pub zone: TimeZone,
    pub time: TimeEncoding,
    /// `parquet.column.index.access`: fields are matched by position and not by name.
    pub by_position: bool,
}

/// The Hive type of a primitive field.
pub fn stored_type(ty: &Type) -> HiveType {
    let converted = ty.get_basic_info().converted_type();
    match ty.get_physical_type() {
        _ if converted == ConvertedType::DECIMAL && ty.get_precision() <= 38 => {
            HiveType::Decimal(ty.get_precision() as u8, ty.get_scale() as u8)
        }
        Physical::BOOLEAN => HiveType::Boolean,
        Physical::INT32 => match converted {
            ConvertedType::DATE => HiveType::Date,
            ConvertedType::INT_8 => HiveType::TinyInt,
            ConvertedType::INT_16 => HiveType::SmallInt,
            ConvertedType::UINT_32 => HiveType::BigInt,
            _ => HiveType::Int,
        },
        Physical::INT64 if get_time_unit(ty).is_none() => HiveType::BigInt,
        Physical::INT64 | Physical::INT96 => HiveType::Timestamp,
        Physical::FLOAT => HiveType::Float,
        Physical::DOUBLE => HiveType::Double,
        _ if converted == ConvertedType::DECIMAL => HiveType::Decimal(38, ty.get_scale().min(38) as u8),
        Physical::FIXED_LEN_BYTE_ARRAY if has_annotation(ty, &LogicalType::Float16) => HiveType::Float,
        Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => HiveType::String,
    }
}

fn has_annotation(ty: &Type, annotation: &LogicalType) -> bool {
    ty.get_basic_info().logical_type_ref() == Some(annotation)
}

pub fn is_unsigned(ty: &Type) -> bool {
    use ConvertedType::{UINT_8, UINT_16, UINT_32, UINT_64};
    matches!(ty.get_basic_info().converted_type(), UINT_8 | UINT_16 | UINT_32 | UINT_64)
}

/// The nanoseconds in a 64-bit timestamp's unit, and whether it is an instant rather than a wall-clock time.
fn get_time_unit(ty: &Type) -> Option<(i128, bool)> {
    match (ty.get_basic_info().logical_type_ref(), ty.get_basic_info().converted_type()) {
        (Some(LogicalType::Timestamp(timestamp)), _) => {
            let nanos = match timestamp.unit {
                TimeUnit::MILLIS => 1_000_000,
                TimeUnit::MICROS => 1_000,
                TimeUnit::NANOS => 1,
            };
            Some((nanos, timestamp.is_adjusted_to_u_t_c))
        }
        (_, ConvertedType::TIMESTAMP_MILLIS) => Some((1_000_000, true)),
        (_, ConvertedType::TIMESTAMP_MICROS) => Some((1_000, true)),
        _ => None,
    }
}

fn is_repeated(ty: &Type) -> bool {
    ty.get_basic_info().has_repetition() && ty.get_basic_info().repetition() == Repetition::REPEATED
}

impl Conversion {
    pub fn convert_leaf(&self, values: Values, ty: &Type, target_type: &HiveType) -> Result<ArrayRef> {
        let stored = stored_type(ty);
        let as_local = *target_type != HiveType::TimestampLocalTz;
        let array: ArrayRef = match (values, &stored) {
            (Values::Bytes(buffer, spans), HiveType::Decimal(..)) => {
                parse_primitives::<Decimal128Type>(buffer.bytes(), &spans, &stored, decode_big_endian)
            }
            (Values::Bytes(buffer, spans), HiveType::Timestamp) => {
                parse_primitives::<Decimal128Type>(buffer.bytes(), &spans, &stored, |bytes| {
                    self.time.decode_int96(bytes, as_local)
                })
            }
            (Values::Bytes(buffer, spans), HiveType::Float) if *target_type != HiveType::Binary => {
                type Half = <Float16Type as ArrowPrimitiveType>::Native;
                parse_primitives::<Float32Type>(buffer.bytes(), &spans, &stored, |bytes| {
                    Some(Half::from_le_bytes(*bytes.first_chunk()?).to_f32())
                })
            }
            (Values::Bytes(buffer, spans), _) if target_type.is_text() || *target_type == HiveType::Binary => {
                return Ok(arrays::build_views(&buffer, &spans, target_type));
            }
            (Values::Bytes(buffer, spans), _) => arrays::build_views(&buffer, &spans, &stored),
            (Values::Numbers(array), HiveType::Decimal(..)) => {
                let decimals = match array.as_primitive_opt::<Int32Type>() {
                    Some(values) => values.unary::<_, Decimal128Type>(i128::from),
                    None => array.as_primitive::<Int64Type>().unary(i128::from),
                };
                Arc::new(decimals.with_data_type(stored.arrow_type()))
            }
            (Values::Numbers(array), HiveType::Date) => {
                Arc::new(array.as_primitive::<Int32Type>().unary::<_, Date32Type>(|day| self.time.decode_date(day)))
            }
            (Values::Numbers(array), HiveType::Timestamp) if target_type.is_integer() => {
                return evolve::convert(&array, &HiveType::BigInt, target_type, self.zone);
            }
            (Values::Numbers(array), HiveType::Timestamp) => {
                let (unit, is_instant) = get_time_unit(ty).unwrap_or((1, false));
                let encoding = if is_instant { self.time.int64 } else { InstantEncoding::LOCAL };
                let nanos = array
                    .as_primitive::<Int64Type>()
                    .unary::<_, Decimal128Type>(|count| encoding.decode(i128::from(count) * unit, as_local));
                Arc::new(nanos.with_data_type(HiveType::NANOS))
            }
            // Hive reads an unsigned number as signed, and returns NULL where that makes it negative.
            (Values::Numbers(array), _) if is_unsigned(ty) => {
                let wide = arrow::compute::cast(&array, &DataType::Int64)?;
                let wide =
                    wide.as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(|value| (value >= 0).then_some(value));
                return evolve::convert(&(Arc::new(wide) as ArrayRef), &HiveType::BigInt, target_type, self.zone);
            }
            (Values::Numbers(array), _) => arrow::compute::cast(&array, &stored.arrow_type())?,
        };
        if (&stored, target_type) == (&HiveType::Timestamp, &HiveType::TimestampLocalTz) {
            return Ok(array);
        }
        evolve::convert(&array, &stored, target_type, self.zone)
    }

    /// Converts what the Arrow reader makes of a field of the schema without annotations.
    pub fn convert_field(&self, array: &ArrayRef, ty: &Type, target_type: &HiveType) -> Result<ArrayRef> {
        match target_type {
            _ if !is_repeated(ty) => self.convert_value(array, ty, target_type),
            HiveType::Array(element) => {
                rebuild_list(array.as_list(), None, |elements| self.convert_value(elements, ty, element))
            }
            _ => Err(type_mismatch_error("repeated", target_type)),
        }
    }

    fn convert_value(&self, array: &ArrayRef, ty: &Type, target_type: &HiveType) -> Result<ArrayRef> {
        let Type::GroupType { fields, .. } = ty else {
            return self.convert_leaf(Values::from_array(array), ty, target_type);
        };
        let members =
            array.as_struct_opt().map(|group| group.columns()).filter(|members| members.len() == fields.len());
        let members = members.ok_or_else(|| type_mismatch_error("empty group", target_type))?;
        match (target_type, fields.as_slice()) {
            (HiveType::Struct(target_fields), _) => {
                let indexes = if self.by_position {
                    evolve::match_by_position(fields.len(), target_fields.len())
                } else {
                    evolve::match_by_name(fields.iter().map(|field| field.name()), target_fields)
                };
                let member = |(index, field): (Option<usize>, &skep_types::Column)| match index {
                    Some(index) => self.convert_field(&members[index], &fields[index], &field.ty),
                    None => Ok(new_null_array(&field.ty.arrow_type(), array.len())),
                };
                let members = indexes.into_iter().zip(target_fields).map(member).collect::<Result<_>>()?;
                build_struct_array(target_type, members, array.nulls().cloned(), array.len())
            }
            (HiveType::Array(element), [repeated]) if is_repeated(repeated) => {
                rebuild_list(members[0].as_list(), array.nulls(), |elements| {
                    match find_list_element(repeated, element) {
                        Some(inner) => self.convert_field(elements.as_struct().column(0), inner, element),
                        None => self.convert_value(elements, repeated, element),
                    }
                })
            }
            (HiveType::Map(key, value), [pairs])
                if is_repeated(pairs) && pairs.is_group() && matches!(pairs.get_fields().len(), 1 | 2) =>
            {
                rebuild_list(members[0].as_list(), array.nulls(), |entries| {
                    let parts = entries.as_struct().columns().iter().zip(pairs.get_fields()).zip([key, value]);
                    let parts = parts.map(|((array, ty), target_type)| self.convert_field(array, ty, target_type));
                    let mut parts = parts.collect::<Result<Vec<_>>>()?;
                    // The format lets a map omit its value field.
                    parts.resize_with(2, || new_null_array(&value.arrow_type(), entries.len()));
                    build_struct_array(&HiveType::map_entry(key, value), parts, None, entries.len())
                })
            }
            _ => Err(type_mismatch_error("group", target_type)),
        }
    }
}

/// A list's element, if the repeated group only wraps it. Older writers repeat the element itself, and when that is a
/// struct of one field, only the names and the table's type distinguish the two.
fn find_list_element<'a>(repeated: &'a Type, target_type: &HiveType) -> Option<&'a Type> {
    let Type::GroupType { fields, .. } = repeated else { return None };
    let [inner] = fields.as_slice() else { return None };
    let is_element = match target_type {
        HiveType::Struct(target_type) if !has_annotation(inner, &LogicalType::Unknown) => {
            let is_named = target_type.iter().any(|field| field.name.eq_ignore_ascii_case(inner.name()));
            inner.is_primitive() || (is_named && !matches!(repeated.name(), "list" | "bag"))
        }
        _ => false,
    };
    (!is_element).then_some(inner)
}

fn rebuild_list(
    list: &ListArray,
    nulls: Option<&NullBuffer>,
    convert: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    build_list_array(list.offsets().clone(), convert(list.values())?, nulls.cloned())
}
