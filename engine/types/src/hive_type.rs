//! Hive's types, their spelling, and the one Arrow type that holds each.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// How deeply ARRAY, MAP, STRUCT and UNIONTYPE may nest.
const MAX_NESTING: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HiveType {
    /// The type of a bare NULL.
    Void,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    String,
    Varchar(u16),
    /// Held without trailing spaces, so that Arrow compares and hashes it as Hive does, and padded on output.
    Char(u16),
    Binary,
    /// Days since 1970-01-01 in the proleptic Gregorian calendar.
    Date,
    /// Wall-clock nanoseconds since 1970-01-01 00:00:00, in 128 bits: 64 cannot reach the year 9999.
    Timestamp,
    /// An instant, as nanoseconds since the epoch, shown in the session's time zone.
    TimestampLocalTz,
    /// Months.
    IntervalYearMonth,
    /// Nanoseconds.
    IntervalDayTime,
    Array(Box<HiveType>),
    /// Held as a list of `key`, `value` structs, which DataFusion can sort, group and join on.
    Map(Box<HiveType>, Box<HiveType>),
    Struct(Vec<Column>),
    /// Held as a struct of `tag` and one `fieldN` for each alternative, all NULL but the tagged one.
    Union(Vec<HiveType>),
}

/// A named, typed column, or a field of a struct.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: HiveType,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: HiveType) -> Self {
        Self { name: name.into(), ty }
    }

    pub fn arrow_field(&self) -> Field {
        Field::new(&self.name, self.ty.arrow_type(), true)
    }
}

pub fn arrow_schema(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(Column::arrow_field).collect::<Fields>()))
}

/// Creates a batch that has `row_count` rows even if it has no columns.
pub fn create_batch(schema: SchemaRef, columns: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

impl HiveType {
    /// The Arrow type of timestamps and day-time intervals.
    pub const NANOS: DataType = DataType::Decimal128(30, 0);

    /// Every nested field is nullable and list elements are named `item`, so that equal Hive types give equal Arrow types.
    pub fn arrow_type(&self) -> DataType {
        match self {
            Self::Void => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int | Self::IntervalYearMonth => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::String | Self::Varchar(_) | Self::Char(_) => DataType::Utf8View,
            Self::Binary => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Timestamp | Self::TimestampLocalTz | Self::IntervalDayTime => Self::NANOS,
            Self::Array(element) => DataType::new_list(element.arrow_type(), true),
            Self::Map(key, value) => DataType::new_list(Self::map_entry(key, value).arrow_type(), true),
            Self::Struct(fields) => DataType::Struct(fields.iter().map(Column::arrow_field).collect()),
            Self::Union(alternatives) => Self::union_struct(alternatives).arrow_type(),
        }
    }

    pub fn array(element: Self) -> Self {
        Self::Array(Box::new(element))
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(Box::new(key), Box::new(value))
    }

    /// The struct that holds one entry of a map.
    pub fn map_entry(key: &Self, value: &Self) -> Self {
        Self::Struct(vec![Column::new("key", key.clone()), Column::new("value", value.clone())])
    }

    /// The struct that holds a union.
    pub fn union_struct(alternatives: &[Self]) -> Self {
        let fields = alternatives.iter().enumerate().map(|(tag, ty)| Column::new(format!("field{tag}"), ty.clone()));
        Self::Struct(std::iter::once(Column::new("tag", Self::TinyInt)).chain(fields).collect())
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integer() || matches!(self, Self::Float | Self::Double | Self::Decimal(..))
    }

    /// STRING, VARCHAR or CHAR.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::String | Self::Varchar(_) | Self::Char(_))
    }

    /// DATE or either kind of TIMESTAMP.
    pub fn is_datetime(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampLocalTz)
    }

    pub fn is_interval(&self) -> bool {
        matches!(self, Self::IntervalYearMonth | Self::IntervalDayTime)
    }

    /// The nested type that holds a map or a union; any other type is held as itself.
    pub fn storage_type(&self) -> Self {
        match self {
            Self::Map(key, value) => Self::array(Self::map_entry(key, value)),
            Self::Union(alternatives) => Self::union_struct(alternatives),
            other => other.clone(),
        }
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_) | Self::Union(_))
    }
}

/// The spelling of DESCRIBE and of the metastore.
impl fmt::Display for HiveType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Void => "void",
            Self::Boolean => "boolean",
            Self::TinyInt => "tinyint",
            Self::SmallInt => "smallint",
            Self::Int => "int",
            Self::BigInt => "bigint",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampLocalTz => "timestamp with local time zone",
            Self::IntervalYearMonth => "interval_year_month",
            Self::IntervalDayTime => "interval_day_time",
            Self::Decimal(precision, scale) => return write!(f, "decimal({precision},{scale})"),
            Self::Varchar(length) => return write!(f, "varchar({length})"),
            Self::Char(length) => return write!(f, "char({length})"),
            Self::Array(element) => return write!(f, "array<{element}>"),
            Self::Map(key, value) => return write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|field| format!("{}:{}", quote_field_name(&field.name), field.ty)).collect();
                return write!(f, "struct<{}>", fields.join(","));
            }
            Self::Union(alternatives) => {
                let alternatives: Vec<_> = alternatives.iter().map(Self::to_string).collect();
                return write!(f, "uniontype<{}>", alternatives.join(","));
            }
        };
        f.write_str(name)
    }
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// Quotes a field name only where it could not otherwise be read back.
fn quote_field_name(name: &str) -> String {
    if !name.is_empty() && name.chars().all(is_name_char) {
        name.into()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}

impl FromStr for HiveType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut reader = TypeReader { type_text: text, rest: text };
        let ty = reader.parse_type(0)?;
        if reader.rest.trim().is_empty() { Ok(ty) } else { Err(reader.invalid_type_error()) }
    }
}

struct TypeReader<'a> {
    type_text: &'a str,
    rest: &'a str,
}

impl TypeReader<'_> {
    fn parse_type(&mut self, depth: usize) -> Result<HiveType> {
        if depth > MAX_NESTING {
            return Err(Error::semantic(format!("Types may nest at most {MAX_NESTING} levels deep")));
        }
        Ok(match self.parse_name()?.to_lowercase().as_str() {
            "void" => HiveType::Void,
            "boolean" => HiveType::Boolean,
            "tinyint" => HiveType::TinyInt,
            "smallint" => HiveType::SmallInt,
            "int" | "integer" => HiveType::Int,
            "bigint" => HiveType::BigInt,
            "float" | "real" => HiveType::Float,
            "double" => {
                self.consume("precision");
                HiveType::Double
            }
            "decimal" | "dec" | "numeric" => self.parse_decimal()?,
            "string" => HiveType::String,
            "varchar" => HiveType::Varchar(self.parse_length("Varchar", u16::MAX)?),
            "char" => HiveType::Char(self.parse_length("Char", 255)?),
            "binary" => HiveType::Binary,
            "date" => HiveType::Date,
            "timestamplocaltz" => HiveType::TimestampLocalTz,
            "timestamp" if self.consume("with") => {
                ["local", "time", "zone"].into_iter().try_for_each(|word| self.expect(word))?;
                HiveType::TimestampLocalTz
            }
            "timestamp" => HiveType::Timestamp,
            "interval_year_month" => HiveType::IntervalYearMonth,
            "interval_day_time" => HiveType::IntervalDayTime,
            "array" => match self.parse_members(|reader| reader.parse_type(depth + 1))?.as_slice() {
                [element] => HiveType::array(element.clone()),
                _ => return Err(self.invalid_type_error()),
            },
            "map" => match self.parse_members(|reader| reader.parse_type(depth + 1))?.as_slice() {
                [key, value] if !key.is_nested() => HiveType::map(key.clone(), value.clone()),
                _ => return Err(self.invalid_type_error()),
            },
            "struct" => HiveType::Struct(self.parse_members(|reader| {
                let name = reader.parse_name()?;
                reader.expect(":")?;
                Ok(Column::new(name, reader.parse_type(depth + 1)?))
            })?),
            "uniontype" => HiveType::Union(self.parse_members(|reader| reader.parse_type(depth + 1))?),
            _ => return Err(self.invalid_type_error()),
        })
    }

    fn parse_decimal(&mut self) -> Result<HiveType> {
        if !self.consume("(") {
            return Ok(HiveType::Decimal(10, 0));
        }
        let precision = self.parse_number()?;
        let scale = if self.consume(",") { self.parse_number()? } else { 0 };
        self.expect(")")?;
        if !(1..=38).contains(&precision) {
            return Err(Error::semantic("Decimal precision out of allowed range [1,38]"));
        }
        if scale > precision {
            return Err(Error::semantic("Decimal scale must be less than or equal to precision"));
        }
        Ok(HiveType::Decimal(precision as u8, scale as u8))
    }

    fn parse_length(&mut self, kind: &str, max: u16) -> Result<u16> {
        self.expect("(")?;
        let length = self.parse_number()?;
        self.expect(")")?;
        let in_range = u16::try_from(length).ok().filter(|length| (1..=max).contains(length));
        in_range.ok_or_else(|| Error::semantic(format!("{kind} length {length} out of allowed range [1, {max}]")))
    }

    fn parse_members<T>(&mut self, mut member: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("<")?;
        let mut members = vec![member(self)?];
        while self.consume(",") {
            members.push(member(self)?);
        }
        self.expect(">")?;
        Ok(members)
    }

    fn parse_number(&mut self) -> Result<u64> {
        self.parse_name()?.parse().map_err(|_| self.invalid_type_error())
    }

    fn parse_name(&mut self) -> Result<String> {
        if self.consume("`") {
            let mut name = String::new();
            loop {
                let (part, rest) = self.rest.split_once('`').ok_or_else(|| self.invalid_type_error())?;
                name.push_str(part);
                self.rest = rest.strip_prefix('`').unwrap_or(rest);
                if self.rest.len() == rest.len() {
                    return Ok(name);
                }
                name.push('`');
            }
        }
        let (name, rest) = self.rest.split_at(self.rest.find(|c| !is_name_char(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        if name.is_empty() { Err(self.invalid_type_error()) } else { Ok(name.to_string()) }
    }

    fn consume(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let found = self.rest.get(..token.len()).is_some_and(|start| start.eq_ignore_ascii_case(token));
        if found {
            self.rest = &self.rest[token.len()..];
        }
        found
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.consume(token) { Ok(()) } else { Err(self.invalid_type_error()) }
    }

    fn invalid_type_error(&self) -> Error {
        Error::semantic(format!("Invalid type '{}'", self.type_text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_are_normalised() {
        for (written, shown) in [
            ("INTEGER", "int"),
            ("numeric", "decimal(10,0)"),
            ("Decimal ( 5 )", "decimal(5,0)"),
            ("double precision", "double"),
            ("MAP < STRING , ARRAY<CHAR(3)> >", "map<string,array<char(3)>>"),
            ("struct<`a b`:int,`c``d`:uniontype<date,binary>>", "struct<`a b`:int,`c``d`:uniontype<date,binary>>"),
        ] {
            assert_eq!(written.parse::<HiveType>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn bad_types_are_refused() {
        for text in ["", "varchar", "char(256)", "decimal(39,0)", "decimal(3,4)", "array<int,int>", "int int", "text"] {
            assert!(text.parse::<HiveType>().is_err(), "{text}");
        }
        assert!("array<".repeat(100_000).parse::<HiveType>().unwrap_err().message.contains("nest"));
    }
}
