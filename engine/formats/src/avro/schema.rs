//! Avro schemas, and the Hive types that they correspond to.

use serde_json::{Value, json};
use skep_types::{Column, Error, HiveType, Result};

#[derive(Debug, Clone, PartialEq)]
pub enum Schema {
    Null,
    Boolean,
    /// With the Hive type of its logical type.
    Int(HiveType),
    Long(Option<TimestampType>),
    Float,
    Double,
    /// A string, bytes or a decimal.
    Bytes(HiveType, Option<Fixed>),
    Enum(Enum),
    Array(Box<Schema>),
    Map(Box<Schema>),
    Record(Name, Vec<Field>),
    Union(Vec<Schema>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TimestampType {
    pub nanos_per_unit: i64,
    /// Whether it counts wall-clock time, and not time since an instant.
    pub is_local: bool,
}

impl TimestampType {
    pub const MILLIS: Self = Self { nanos_per_unit: 1_000_000, is_local: false };
}

/// The full name of a record, enum or fixed type, and its aliases as full names.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Name {
    pub full_name: String,
    pub aliases: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Fixed {
    pub name: Name,
    pub size: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Enum {
    pub name: Name,
    pub symbols: Vec<String>,
    /// Replaces a writer's symbol that `symbols` lacks.
    pub default: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub schema: Schema,
    pub default: Option<Value>,
}

pub fn strip_namespace(full_name: &str) -> &str {
    full_name.rsplit('.').next().unwrap_or(full_name)
}

pub fn to_columns(fields: &[Field]) -> Vec<Column> {
    fields.iter().map(|field| Column::new(field.name.to_lowercase(), field.schema.to_hive_type())).collect()
}

impl Schema {
    /// The branches of a union that are not null, with their indices. Any other schema is its own only branch.
    pub fn get_alternatives(&self) -> Vec<(usize, &Self)> {
        let branches = if let Self::Union(branches) = self { branches } else { std::slice::from_ref(self) };
        branches.iter().enumerate().filter(|(_, branch)| !matches!(branch, Self::Null)).collect()
    }

    pub fn to_hive_type(&self) -> HiveType {
        match self {
            Self::Null => HiveType::Void,
            Self::Boolean => HiveType::Boolean,
            Self::Int(ty) | Self::Bytes(ty, _) => ty.clone(),
            Self::Long(Some(TimestampType { nanos_per_unit: 1_000.., is_local: false })) => HiveType::Timestamp,
            Self::Long(_) => HiveType::BigInt,
            Self::Float => HiveType::Float,
            Self::Double => HiveType::Double,
            Self::Enum(_) => HiveType::String,
            Self::Array(items) => HiveType::array(items.to_hive_type()),
            Self::Map(values) => HiveType::map(HiveType::String, values.to_hive_type()),
            Self::Record(_, fields) => HiveType::Struct(to_columns(fields)),
            Self::Union(_) => match self.get_alternatives().as_slice() {
                [] => HiveType::Void,
                [(_, only)] => only.to_hive_type(),
                several => HiveType::Union(several.iter().map(|(_, branch)| branch.to_hive_type()).collect()),
            },
        }
    }
}

/// The schema that Hive derives for a table that is given none: every value may be null.
pub fn derive_schema(columns: &[Column]) -> Result<String> {
    Ok(derive_record(columns, &mut 0)?.to_string())
}

/// Whether the name comes from a record's position in a derived schema, so that it does not identify the record.
pub fn is_derived_name(name: &Name) -> bool {
    name.full_name.strip_prefix("record_").is_some_and(|number| number.parse::<u32>().is_ok())
}

fn derive_record(columns: &[Column], record_count: &mut usize) -> Result<Value> {
    let name = format!("record_{record_count}");
    *record_count += 1;
    let derive_field = |column: &Column| {
        Ok(json!({"name": column.name, "type": derive_nullable(&column.ty, record_count)?, "default": null}))
    };
    Ok(json!({"type": "record", "name": name, "fields": columns.iter().map(derive_field).collect::<Result<Vec<_>>>()?}))
}

fn derive_nullable(ty: &HiveType, record_count: &mut usize) -> Result<Value> {
    let alternatives = match ty {
        HiveType::Void => return Ok(json!("null")),
        HiveType::Union(alternatives) => alternatives.as_slice(),
        _ => std::slice::from_ref(ty),
    };
    std::iter::once(Ok(json!("null"))).chain(alternatives.iter().map(|ty| derive_required(ty, record_count))).collect()
}

fn derive_required(ty: &HiveType, record_count: &mut usize) -> Result<Value> {
    Ok(match ty {
        HiveType::Boolean | HiveType::Float | HiveType::Double | HiveType::String => json!(ty.to_string()),
        HiveType::TinyInt | HiveType::SmallInt | HiveType::Int => json!("int"),
        HiveType::BigInt => json!("long"),
        HiveType::Binary => json!("bytes"),
        HiveType::Decimal(precision, scale) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        HiveType::Char(length) => json!({"type": "string", "logicalType": "char", "maxLength": length}),
        HiveType::Varchar(length) => json!({"type": "string", "logicalType": "varchar", "maxLength": length}),
        HiveType::Date => json!({"type": "int", "logicalType": "date"}),
        HiveType::Timestamp => json!({"type": "long", "logicalType": "timestamp-millis"}),
        HiveType::Array(element) => json!({"type": "array", "items": derive_nullable(element, record_count)?}),
        HiveType::Map(key, value) if key.is_text() => {
            json!({"type": "map", "values": derive_nullable(value, record_count)?})
        }
        HiveType::Struct(fields) => derive_record(fields, record_count)?,
        _ => return Err(Error::unsupported(format!("The type {ty} in an Avro file"))),
    })
}
