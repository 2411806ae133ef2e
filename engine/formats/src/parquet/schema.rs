//! The Parquet schema of a table, and its columns in the shapes that the library's encoders take.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, StructArray};
use arrow::datatypes::{Decimal128Type, Field};
use parquet::basic::{LogicalType, Repetition, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescPtr, Type, TypePtr};
use skep_types::{Error, HiveType, Result, TimeZone};

use super::convert::{is_unsigned, stored_type};
use super::footer::without_annotations;
use super::output::write_error;
use super::time::encode_int96;
use crate::prune::preserves_values;

pub fn build_parquet_field(name: &str, ty: &HiveType, repetition: Repetition) -> Result<TypePtr> {
    let primitive = |physical, logical| {
        Type::primitive_type_builder(name, physical).with_repetition(repetition).with_logical_type(logical)
    };
    let group = |name, repetition, logical, fields| {
        Type::group_type_builder(name)
            .with_repetition(repetition)
            .with_logical_type(logical)
            .with_fields(fields)
            .build()
    };
    let collection = |logical, inner_name, members| {
        group(name, repetition, Some(logical), vec![Arc::new(group(inner_name, Repetition::REPEATED, None, members)?)])
    };
    let built = match ty {
        HiveType::Boolean => primitive(Physical::BOOLEAN, None).build(),
        HiveType::TinyInt => primitive(Physical::INT32, Some(LogicalType::integer(8, true))).build(),
        HiveType::SmallInt => primitive(Physical::INT32, Some(LogicalType::integer(16, true))).build(),
        HiveType::Int => primitive(Physical::INT32, None).build(),
        HiveType::BigInt => primitive(Physical::INT64, None).build(),
        HiveType::Float => primitive(Physical::FLOAT, None).build(),
        HiveType::Double => primitive(Physical::DOUBLE, None).build(),
        &HiveType::Decimal(precision, scale) => {
            let bytes = (128 - 10i128.pow(precision.into()).leading_zeros()) as i32 / 8 + 1;
            let decimal =
                primitive(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale.into(), precision.into())));
            decimal.with_length(bytes).with_precision(precision.into()).with_scale(scale.into()).build()
        }
        HiveType::String | HiveType::Varchar(_) | HiveType::Char(_) => {
            primitive(Physical::BYTE_ARRAY, Some(LogicalType::String)).build()
        }
        HiveType::Binary => primitive(Physical::BYTE_ARRAY, None).build(),
        HiveType::Date => primitive(Physical::INT32, Some(LogicalType::Date)).build(),
        HiveType::Timestamp | HiveType::TimestampLocalTz => primitive(Physical::INT96, None).build(),
        HiveType::Array(element) => {
            collection(LogicalType::List, "list", vec![build_parquet_field("element", element, Repetition::OPTIONAL)?])
        }
        HiveType::Map(key, value) => {
            let members = vec![
                build_parquet_field("key", key, Repetition::REQUIRED)?,
                build_parquet_field("value", value, Repetition::OPTIONAL)?,
            ];
            collection(LogicalType::Map, "key_value", members)
        }
        HiveType::Struct(fields) => {
            let fields =
                fields.iter().map(|member| build_parquet_field(&member.name, &member.ty, Repetition::OPTIONAL));
            group(name, repetition, None, fields.collect::<Result<_>>()?)
        }
        HiveType::Void | HiveType::Union(_) | HiveType::IntervalYearMonth | HiveType::IntervalDayTime => {
            return Err(Error::unsupported(format!("The type {ty} in a Parquet file")));
        }
    };
    built.map(Arc::new).map_err(write_error)
}

/// Whether `ty` can represent every value of the field `stored`.
pub fn is_representable(stored: &Type, ty: &HiveType) -> bool {
    let info = stored.get_basic_info();
    if stored.is_group() || info.repetition() == Repetition::REPEATED {
        return build_parquet_field(stored.name(), ty, Repetition::OPTIONAL).is_ok_and(|written| *written == *stored);
    }
    match stored_type(stored) {
        _ if is_unsigned(stored) => false,
        // The length of CHAR and VARCHAR is checked against the values.
        HiveType::String => ty.is_text() || *ty == HiveType::Binary,
        HiveType::Timestamp => matches!(ty, HiveType::Timestamp | HiveType::TimestampLocalTz),
        stored_type => preserves_values(&stored_type, ty),
    }
}

/// The same fields, with each INT96 as twelve bytes.
pub fn to_encodable_schema(fields: &[TypePtr]) -> Result<Vec<TypePtr>, ParquetError> {
    let field = |field: &TypePtr| match &**field {
        Type::PrimitiveType { physical_type: Physical::INT96, .. } => without_annotations(field),
        Type::PrimitiveType { .. } => Ok(field.clone()),
        Type::GroupType { basic_info, fields } => {
            Ok(Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields: to_encodable_schema(fields)? }))
        }
    };
    fields.iter().map(field).collect()
}

/// A chunk's description under the file's real schema. The bounds of an INT96 mean nothing, and are dropped.
pub fn relabel_chunk(chunk: &ColumnChunkMetaData, column: ColumnDescPtr) -> Result<ColumnChunkMetaData, ParquetError> {
    if column.physical_type() != Physical::INT96 {
        return Ok(chunk.clone());
    }
    ColumnChunkMetaData::builder(column)
        .set_encodings_mask(*chunk.encodings_mask())
        .set_compression(chunk.compression())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .build()
}

pub fn build_arrow_field(name: &str, array: &ArrayRef, nullable: bool) -> Field {
    Field::new(name, array.data_type().clone(), nullable)
}

/// The array with timestamps as INT96's bytes, converted from `zone` to UTC, and with map entries and keys that cannot be NULL.
pub fn to_stored_array(array: &ArrayRef, ty: &HiveType, zone: TimeZone) -> Result<ArrayRef> {
    let relist = |elements: ArrayRef, nullable| -> Result<ArrayRef> {
        let (field, offsets) =
            (Arc::new(build_arrow_field("item", &elements, nullable)), array.as_list::<i32>().offsets());
        Ok(Arc::new(ListArray::try_new(field, offsets.clone(), elements, array.nulls().cloned())?))
    };
    Ok(match ty {
        HiveType::Timestamp | HiveType::TimestampLocalTz => {
            let mut bytes = Vec::with_capacity(array.len() * 12);
            let zone = if *ty == HiveType::Timestamp { zone } else { TimeZone::UTC };
            for nanos in array.as_primitive::<Decimal128Type>().values() {
                encode_int96(*nanos, zone, &mut bytes);
            }
            Arc::new(FixedSizeBinaryArray::try_new(12, bytes.into(), array.nulls().cloned())?)
        }
        HiveType::Array(element) => relist(to_stored_array(array.as_list::<i32>().values(), element, zone)?, true)?,
        HiveType::Map(key, value) => {
            let entries = array.as_list::<i32>().values().as_struct();
            let (keys, values) =
                (to_stored_array(entries.column(0), key, zone)?, to_stored_array(entries.column(1), value, zone)?);
            if keys.null_count() > 0 {
                return Err(Error::execution("A Parquet file cannot hold a map with a NULL key"));
            }
            let fields = vec![build_arrow_field("key", &keys, false), build_arrow_field("value", &values, true)];
            relist(Arc::new(StructArray::try_new(fields.into(), vec![keys, values], None)?), false)?
        }
        HiveType::Struct(fields) => {
            let members = fields
                .iter()
                .zip(array.as_struct().columns())
                .map(|(field, member)| to_stored_array(member, &field.ty, zone));
            let members = members.collect::<Result<Vec<_>>>()?;
            let fields = fields
                .iter()
                .zip(&members)
                .map(|(field, member)| build_arrow_field(&field.name, member, true))
                .collect();
            Arc::new(StructArray::try_new(fields, members, array.nulls().cloned())?)
        }
        _ => array.clone(),
    })
}
