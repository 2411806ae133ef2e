//! ORC's list of types, which numbers a table's type tree in pre-order with the row's struct as column 0.

use skep_types::{Column, Error, HiveType, Result};

use crate::corrupt_data_error;
use crate::proto::{Type, type_kind as kind};

const MAX_NESTING: usize = 100;

pub fn get_child_types(ty: &HiveType) -> Vec<&HiveType> {
    match ty {
        HiveType::Array(element) => vec![element],
        HiveType::Map(key, value) => vec![key, value],
        HiveType::Struct(fields) => fields.iter().map(|field| &field.ty).collect(),
        HiveType::Union(alternatives) => alternatives.iter().collect(),
        _ => Vec::new(),
    }
}

/// How many ORC columns a type takes.
pub fn count_columns(ty: &HiveType) -> usize {
    1 + get_child_types(ty).into_iter().map(count_columns).sum::<usize>()
}

/// Reads the type numbered `*next`, and moves past its descendants.
pub fn decode_schema(types: &[Type], next: &mut usize, depth: usize) -> Result<HiveType> {
    let invalid = || corrupt_data_error("its types do not form a tree");
    let ty = types.get(*next).filter(|_| depth <= MAX_NESTING).ok_or_else(invalid)?;
    *next += 1;
    let child = |id: &u32| if *id as usize == *next { decode_schema(types, next, depth + 1) } else { Err(invalid()) };
    let members = ty.subtypes.iter().map(child).collect::<Result<Vec<_>>>()?;
    let length = ty.maximum_length.and_then(|length| u16::try_from(length).ok()).filter(|length| *length > 0);
    Ok(match (ty.kind(), members.as_slice()) {
        (kind::BOOLEAN, []) => HiveType::Boolean,
        (kind::BYTE, []) => HiveType::TinyInt,
        (kind::SHORT, []) => HiveType::SmallInt,
        (kind::INT, []) => HiveType::Int,
        (kind::LONG, []) => HiveType::BigInt,
        (kind::FLOAT, []) => HiveType::Float,
        (kind::DOUBLE, []) => HiveType::Double,
        (kind::STRING, []) => HiveType::String,
        (kind::VARCHAR, []) => length.map_or(HiveType::String, HiveType::Varchar),
        (kind::CHAR, []) => HiveType::Char(length.unwrap_or(255)),
        (kind::BINARY, []) => HiveType::Binary,
        (kind::DATE, []) => HiveType::Date,
        (kind::TIMESTAMP, []) => HiveType::Timestamp,
        (kind::INSTANT, []) => HiveType::TimestampLocalTz,
        // Hive 0.11's decimals had no precision; later versions read them as this.
        (kind::DECIMAL, []) if ty.precision() == 0 => HiveType::Decimal(38, 18),
        (kind::DECIMAL, []) if ty.precision() <= 38 && ty.scale() <= ty.precision() => {
            HiveType::Decimal(ty.precision() as u8, ty.scale() as u8)
        }
        (kind::LIST, [element]) => HiveType::array(element.clone()),
        (kind::MAP, [key, value]) => HiveType::map(key.clone(), value.clone()),
        (kind::STRUCT, _) if members.len() == ty.field_names.len() => {
            HiveType::Struct(ty.field_names.iter().zip(members).map(|(name, ty)| Column::new(name, ty)).collect())
        }
        (kind::UNION, _) if members.len() <= 128 => HiveType::Union(members),
        (other, _) => return Err(corrupt_data_error(format!("it has an invalid type of kind {other}"))),
    })
}

/// Appends a type and its descendants.
pub fn encode_schema(ty: &HiveType, types: &mut Vec<Type>) -> Result<()> {
    let mut encoded = Type::default();
    encoded.kind = Some(match ty {
        HiveType::Boolean => kind::BOOLEAN,
        HiveType::TinyInt => kind::BYTE,
        HiveType::SmallInt => kind::SHORT,
        HiveType::Int => kind::INT,
        HiveType::BigInt => kind::LONG,
        HiveType::Float => kind::FLOAT,
        HiveType::Double => kind::DOUBLE,
        HiveType::String => kind::STRING,
        HiveType::Varchar(length) | HiveType::Char(length) => {
            encoded.maximum_length = Some(u32::from(*length));
            if matches!(ty, HiveType::Char(_)) { kind::CHAR } else { kind::VARCHAR }
        }
        HiveType::Binary => kind::BINARY,
        HiveType::Date => kind::DATE,
        HiveType::Timestamp => kind::TIMESTAMP,
        HiveType::TimestampLocalTz => kind::INSTANT,
        HiveType::Decimal(precision, scale) => {
            (encoded.precision, encoded.scale) = (Some(u32::from(*precision)), Some(u32::from(*scale)));
            kind::DECIMAL
        }
        HiveType::Array(_) => kind::LIST,
        HiveType::Map(..) => kind::MAP,
        HiveType::Struct(fields) => {
            encoded.field_names = fields.iter().map(|field| field.name.clone()).collect();
            kind::STRUCT
        }
        HiveType::Union(_) => kind::UNION,
        HiveType::Void | HiveType::IntervalYearMonth | HiveType::IntervalDayTime => {
            return Err(Error::unsupported(format!("The type {ty} in an ORC file")));
        }
    });
    let id = types.len();
    types.push(encoded);
    for child in get_child_types(ty) {
        let child_id = types.len() as u32;
        types[id].subtypes.push(child_id);
        encode_schema(child, types)?;
    }
    Ok(())
}
