//! Parses the JSON of a schema as leniently as the Java library that Hive uses: comments are allowed, and names and
//! defaults are not validated.

use serde_json::Value;
use skep_types::{Error, HiveType, Result};

use super::schema::{Enum, Field, Fixed, Name, Schema, TimestampType, strip_namespace};

/// Named types are expanded wherever they are used, so a small schema could represent a huge one.
const MAX_NODES: usize = 200_000;
const MAX_DEPTH: usize = 100;

fn invalid_schema_error(cause: impl std::fmt::Display) -> Error {
    Error::semantic(format!("Invalid Avro schema: {cause}"))
}

/// The fields of a table's or a file's schema. Text after the schema is ignored.
pub fn parse_fields(text: &str) -> Result<Vec<Field>> {
    let text = blank_comments(text.trim_start_matches('\u{feff}'));
    let json = serde_json::Deserializer::from_slice(&text).into_iter::<Value>().next();
    let json = json.ok_or_else(|| invalid_schema_error("it is empty"))?.map_err(invalid_schema_error)?;
    let schema = Parser::default().parse_schema(&json, "", 0)?;
    match schema {
        Schema::Record(_, fields) => Ok(fields),
        _ => Err(invalid_schema_error("it is not a record")),
    }
}

/// Replaces `/* */` and `//` comments with spaces, so that the positions in error messages stay valid.
fn blank_comments(text: &str) -> Vec<u8> {
    let (mut bytes, mut index, mut in_string) = (text.as_bytes().to_vec(), 0, false);
    while index < bytes.len() {
        let comment_length = match (in_string, &bytes[index..]) {
            (false, [b'/', b'/', rest @ ..]) => 2 + memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()),
            (false, [b'/', b'*', rest @ ..]) => 2 + memchr::memmem::find(rest, b"*/").map_or(rest.len(), |end| end + 2),
            (_, remainder) => {
                index += if in_string && remainder[0] == b'\\' { 2 } else { 1 };
                in_string ^= remainder[0] == b'"';
                continue;
            }
        };
        bytes[index..index + comment_length].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        index += comment_length;
    }
    bytes
}

#[derive(Default)]
struct Parser<'a> {
    /// By full name: each named type's JSON, and the namespace that encloses it.
    definitions: std::collections::BTreeMap<String, (&'a Value, &'a str)>,
    node_count: usize,
}

fn qualify_name(name: &str, namespace: &str) -> String {
    match name.strip_prefix('.') {
        Some(name) => name.into(),
        None if name.contains('.') || namespace.is_empty() => name.into(),
        None => format!("{namespace}.{name}"),
    }
}

fn get_strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
}

/// Older versions of Hive write the numbers of logical types as strings.
fn get_number(json: &Value, key: &str) -> Option<u64> {
    json[key].as_u64().or_else(|| json[key].as_str()?.parse().ok())
}

impl<'a> Parser<'a> {
    fn parse_schema(&mut self, json: &'a Value, namespace: &'a str, depth: usize) -> Result<Schema> {
        self.node_count += 1;
        if depth > MAX_DEPTH || self.node_count > MAX_NODES {
            return Err(Error::unsupported("An Avro schema that is recursive or this large"));
        }
        let type_name = match (json, &json["type"]) {
            (Value::Array(branches), _) => {
                let branches = branches.iter().map(|branch| self.parse_schema(branch, namespace, depth + 1));
                return branches.collect::<Result<_>>().map(Schema::Union);
            }
            (Value::String(type_name), _) | (_, Value::String(type_name)) => type_name.as_str(),
            (_, Value::Null) => return Err(invalid_schema_error(format!("{json} has no type"))),
            (_, nested) => return self.parse_schema(nested, namespace, depth + 1),
        };
        let logical_type = json["logicalType"].as_str().unwrap_or_default().to_ascii_lowercase();
        Ok(match (type_name, logical_type.as_str()) {
            ("null", _) => Schema::Null,
            ("boolean", _) => Schema::Boolean,
            ("int", "date") => Schema::Int(HiveType::Date),
            ("int", _) => Schema::Int(HiveType::Int),
            ("long", _) => Schema::Long(parse_timestamp_type(&logical_type)),
            ("float", _) => Schema::Float,
            ("double", _) => Schema::Double,
            ("bytes", _) => Schema::Bytes(parse_bytes_type(json)?, None),
            ("string", "char" | "varchar") => {
                Schema::Bytes(format!("{logical_type}({})", get_number(json, "maxLength").unwrap_or(0)).parse()?, None)
            }
            ("string", _) => Schema::Bytes(HiveType::String, None),
            ("array", _) => Schema::Array(Box::new(self.parse_schema(&json["items"], namespace, depth + 1)?)),
            ("map", _) => Schema::Map(Box::new(self.parse_schema(&json["values"], namespace, depth + 1)?)),
            ("record" | "error" | "enum" | "fixed", _) if json.is_object() => {
                self.parse_definition(json, type_name, namespace, depth)?
            }
            _ => {
                let (definition, namespace) = self.find_definition(type_name, namespace)?;
                self.parse_schema(definition, namespace, depth + 1)?
            }
        })
    }

    fn parse_definition(
        &mut self,
        json: &'a Value,
        type_name: &str,
        enclosing: &'a str,
        depth: usize,
    ) -> Result<Schema> {
        let declared_name = json["name"].as_str().unwrap_or_default();
        let (namespace, simple_name) =
            declared_name.rsplit_once('.').unwrap_or((json["namespace"].as_str().unwrap_or(enclosing), declared_name));
        let aliases = get_strings(&json["aliases"]).iter().map(|alias| qualify_name(alias, namespace)).collect();
        let name = Name { full_name: qualify_name(simple_name, namespace), aliases };
        self.definitions.insert(name.full_name.clone(), (json, enclosing));
        let missing_error = |key: &str| invalid_schema_error(format!("the {type_name} {declared_name} has no {key}"));
        Ok(match type_name {
            "fixed" => {
                let size = get_number(json, "size").ok_or_else(|| missing_error("size"))? as usize;
                Schema::Bytes(parse_bytes_type(json)?, Some(Fixed { name, size }))
            }
            "enum" => {
                let default = json["default"].as_str().map(String::from);
                Schema::Enum(Enum { name, symbols: get_strings(&json["symbols"]), default })
            }
            _ => {
                let fields = json["fields"].as_array().ok_or_else(|| missing_error("fields"))?;
                let parse_field = |field: &'a Value| {
                    Ok(Field {
                        name: field["name"].as_str().ok_or_else(|| missing_error("name for a field"))?.into(),
                        aliases: get_strings(&field["aliases"]),
                        schema: self.parse_schema(&field["type"], namespace, depth + 1)?,
                        default: field.get("default").cloned(),
                    })
                };
                Schema::Record(name, fields.iter().map(parse_field).collect::<Result<_>>()?)
            }
        })
    }

    /// Searches the enclosing namespace, then the null namespace, and then the others if only one has the name.
    fn find_definition(&self, name: &str, namespace: &str) -> Result<(&'a Value, &'a str)> {
        let find_unambiguous = || {
            let mut candidates = self.definitions.iter().filter(|(full_name, _)| strip_namespace(full_name) == name);
            candidates.next().filter(|_| candidates.next().is_none()).map(|(_, definition)| definition)
        };
        let definition = self.definitions.get(&qualify_name(name, namespace)).or_else(|| self.definitions.get(name));
        definition
            .or_else(find_unambiguous)
            .copied()
            .ok_or_else(|| invalid_schema_error(format!("unknown type '{name}'")))
    }
}

fn parse_bytes_type(json: &Value) -> Result<HiveType> {
    if !json["logicalType"].as_str().is_some_and(|name| name.eq_ignore_ascii_case("decimal")) {
        return Ok(HiveType::Binary);
    }
    let [precision, scale] = ["precision", "scale"].map(|key| get_number(json, key).unwrap_or(0));
    format!("decimal({precision},{scale})").parse()
}

fn parse_timestamp_type(logical_type: &str) -> Option<TimestampType> {
    let nanos_per_unit = match logical_type.trim_start_matches("local-") {
        "timestamp-millis" => 1_000_000,
        "timestamp-micros" => 1_000,
        "timestamp-nanos" => 1,
        _ => return None,
    };
    Some(TimestampType { nanos_per_unit, is_local: logical_type.starts_with("local-") })
}
