//! Schema resolution: which of the writer's fields and the reader's branches correspond, and the values of defaults.

use serde_json::Value;
use skep_types::HiveType;

use super::encode::write_bytes;
use super::schema::{Field, Name, Schema, is_derived_name, strip_namespace};
use crate::varint::write_signed;

/// A short default is padded to the size of its fixed type, which the schema could declare to be huge.
const MAX_FIXED_DEFAULT_BYTES: usize = 1 << 16;

/// The reader's field for the table's column or struct field `name`, and the index of the writer's field for it.
///
/// An alias renames a writer's field, which is then not found under its old name. Hive converts names to lower case, so
/// a match that differs in case is used if there is no exact one.
pub fn match_field<'a>(writer: &[Field], reader: &'a [Field], name: &str) -> (Option<usize>, Option<&'a Field>) {
    let reader_field = reader.iter().find(|field| field.name.eq_ignore_ascii_case(name));
    let (name, aliases) = reader_field.map_or((name, &[][..]), |field| (&field.name, &field.aliases));
    let is_renamed = |old_name: &String| {
        let is_target =
            |field: &Field| field.aliases.contains(old_name) && writer.iter().all(|other| other.name != field.name);
        reader.iter().any(is_target)
    };
    let find_index = |is_equal: fn(&str, &str) -> bool| {
        let by_name = writer.iter().position(|field| is_equal(&field.name, name) && !is_renamed(&field.name));
        by_name.or_else(|| writer.iter().position(|field| aliases.iter().any(|alias| is_equal(&field.name, alias))))
    };
    (find_index(|left, right| left == right).or_else(|| find_index(str::eq_ignore_ascii_case)), reader_field)
}

/// How a reader's branch can represent a writer's, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum BranchMatch {
    Exact,
    SimpleName,
    /// The same type without its logical type, or a record with the same field names.
    Structure,
    /// A named type with another name that can still be read.
    Compatible,
    Promotion,
}

/// The index among `reader` of the branch that reads `writer`. Among equal matches it prefers `writer_index`, since a
/// derived schema repeats a type for UNIONTYPE<tinyint, int>.
pub fn select_branch(writer: &Schema, writer_index: usize, reader: &[&Schema]) -> Option<usize> {
    let rank_branch = |(index, branch): (usize, &&Schema)| {
        let quality = compare_branch(writer, branch)?;
        let is_displaced = quality != BranchMatch::Promotion && index != writer_index;
        Some((quality, is_displaced, index))
    };
    reader.iter().enumerate().filter_map(rank_branch).min().map(|(_, _, index)| index)
}

fn compare_branch(writer: &Schema, reader: &Schema) -> Option<BranchMatch> {
    match (writer, reader) {
        (Schema::Record(writer_name, writer), Schema::Record(reader_name, reader)) => {
            compare_names(writer_name, reader_name).or_else(|| {
                let is_written = |field: &Field| match_field(writer, reader, &field.name).0.is_some();
                if writer.len() == reader.len() && reader.iter().all(is_written) {
                    return Some(BranchMatch::Structure);
                }
                let is_readable = reader.iter().all(|field| is_written(field) || field.default.is_some());
                (is_readable && reader.iter().any(is_written)).then_some(BranchMatch::Compatible)
            })
        }
        (Schema::Enum(writer), Schema::Enum(reader)) => compare_names(&writer.name, &reader.name).or_else(|| {
            writer.symbols.iter().all(|symbol| reader.symbols.contains(symbol)).then_some(BranchMatch::Compatible)
        }),
        (Schema::Bytes(_, Some(writer)), Schema::Bytes(_, Some(reader))) if writer.size == reader.size => {
            compare_names(&writer.name, &reader.name).or(Some(BranchMatch::Compatible))
        }
        _ if writer == reader => Some(BranchMatch::Exact),
        (Schema::Bytes(writer, None), Schema::Bytes(reader, None)) if writer.is_text() == reader.is_text() => {
            Some(BranchMatch::Structure)
        }
        (Schema::Int(_), Schema::Int(_))
        | (Schema::Long(_), Schema::Long(_))
        | (Schema::Array(_), Schema::Array(_))
        | (Schema::Map(_), Schema::Map(_)) => Some(BranchMatch::Structure),
        (Schema::Int(_), Schema::Long(_))
        | (Schema::Int(_) | Schema::Long(_), Schema::Float | Schema::Double)
        | (Schema::Float, Schema::Double)
        | (Schema::Bytes(_, None), Schema::Bytes(_, None))
        | (Schema::Enum(_), Schema::Bytes(HiveType::String, None)) => Some(BranchMatch::Promotion),
        _ => None,
    }
}

fn compare_names(writer: &Name, reader: &Name) -> Option<BranchMatch> {
    if is_derived_name(reader) {
        None
    } else if writer.full_name == reader.full_name || reader.aliases.contains(&writer.full_name) {
        Some(BranchMatch::Exact)
    } else {
        (strip_namespace(&writer.full_name) == strip_namespace(&reader.full_name)).then_some(BranchMatch::SimpleName)
    }
}

/// Appends the binary encoding of the JSON `default`, so that it is decoded like a stored value. Returns `None` if it
/// is not a value of `schema`.
pub fn encode_default(default: &Value, schema: &Schema, output: &mut Vec<u8>) -> Option<()> {
    let get_double = || default.as_f64().or_else(|| default.as_str()?.parse().ok());
    match schema {
        Schema::Null => default.as_null()?,
        Schema::Boolean => output.push(default.as_bool()?.into()),
        Schema::Int(_) | Schema::Long(_) => {
            let whole_number = || get_double().filter(|number| number.fract() == 0.0).map(|number| number as i64);
            write_signed(default.as_i64().or_else(whole_number)?, output);
        }
        Schema::Float => output.extend((get_double()? as f32).to_le_bytes()),
        Schema::Double => output.extend(get_double()?.to_le_bytes()),
        Schema::Bytes(ty, None) if ty.is_text() => write_bytes(default.as_str()?.as_bytes(), output),
        // Each code point of the string is one byte.
        Schema::Bytes(_, fixed) => {
            let mut bytes: Vec<u8> =
                default.as_str()?.chars().map(|character| character.try_into().ok()).collect::<Option<_>>()?;
            match fixed {
                Some(fixed) if fixed.size <= MAX_FIXED_DEFAULT_BYTES => {
                    bytes.resize(fixed.size, 0);
                    output.extend(bytes);
                }
                Some(_) => return None,
                None => write_bytes(&bytes, output),
            }
        }
        Schema::Enum(definition) => {
            write_signed(definition.symbols.iter().position(|symbol| default == symbol)? as i64, output)
        }
        Schema::Array(items) => {
            for item in default.as_array()? {
                write_signed(1, output);
                encode_default(item, items, output)?;
            }
            output.push(0);
        }
        Schema::Map(values) => {
            for (key, value) in default.as_object()? {
                write_signed(1, output);
                write_bytes(key.as_bytes(), output);
                encode_default(value, values, output)?;
            }
            output.push(0);
        }
        Schema::Record(_, fields) => {
            let object = default.as_object()?;
            for field in fields {
                let value = object.get(&field.name).or(field.default.as_ref()).unwrap_or(&Value::Null);
                encode_default(value, &field.schema, output)?;
            }
        }
        Schema::Union(branches) => {
            let start = output.len();
            branches.iter().zip(0..).find_map(|(branch, index)| {
                output.truncate(start);
                write_signed(index, output);
                encode_default(default, branch, output)
            })?;
        }
    }
    Some(())
}
