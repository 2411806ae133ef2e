//! What every format knows about the table that it reads or writes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::str::FromStr;

use arrow::datatypes::SchemaRef;
use skep_types::{Column, Error, Result, arrow_schema};

use crate::{ColumnHistory, Descriptor, Options};

/// Properties that change with every insert, and have no bearing on reading.
const BOOKKEEPING: [&str; 8] = [
    "COLUMN_STATS_ACCURATE",
    "last_modified_by",
    "last_modified_time",
    "numFiles",
    "numRows",
    "rawDataSize",
    "totalSize",
    "transient_lastDdlTime",
];
/// The settings that have a bearing on reading start with one of these.
const READ_SETTINGS: [&str; 6] =
    ["hive.avro.", "hive.lazysimple.", "hive.parquet.", "orc.", "parquet.", "textinputformat."];

#[derive(Clone)]
pub(crate) struct Table {
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    pub options: Options,
    pub history: ColumnHistory,
    properties: BTreeMap<String, String>,
    /// Equal for two tables that read any file alike.
    pub fingerprint: u64,
}

pub(crate) fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Table {
    pub fn new(descriptor: &Descriptor, columns: &[Column], options: &Options) -> Self {
        let properties: Vec<_> =
            descriptor.properties.iter().filter(|(key, _)| !BOOKKEEPING.contains(&key.as_str())).collect();
        let settings =
            options.settings.iter().filter(|(key, _)| READ_SETTINGS.iter().any(|start| key.starts_with(start)));
        let reading = (
            &descriptor.serde,
            &descriptor.input_format,
            properties,
            columns,
            options.zone,
            settings.collect::<Vec<_>>(),
        );
        Self {
            columns: columns.to_vec(),
            schema: arrow_schema(columns),
            options: options.clone(),
            history: ColumnHistory::from_properties(&descriptor.properties),
            properties: descriptor.properties.clone(),
            fingerprint: fingerprint(&reading),
        }
    }

    pub fn with_columns(&self, columns: Vec<Column>) -> Self {
        let fingerprint = fingerprint(&(self.fingerprint, &columns));
        Self { schema: arrow_schema(&columns), columns, fingerprint, ..self.clone() }
    }

    pub fn get_property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    /// The first of `keys` that the table has, or else that the session has set.
    pub fn get_setting<'a>(&self, keys: &[&'a str]) -> Option<(&'a str, &str)> {
        [&self.properties, &self.options.settings]
            .into_iter()
            .find_map(|values| keys.iter().find_map(|key| Some((*key, values.get(*key)?.as_str()))))
    }

    /// `textinputformat.record.delimiter`, if it replaces line endings.
    pub fn get_record_delimiter(&self) -> Option<&str> {
        let (_, delimiter) = self.get_setting(&["textinputformat.record.delimiter"])?;
        (!matches!(delimiter, "" | "\n")).then_some(delimiter)
    }

    pub fn get_flag(&self, key: &str) -> Option<bool> {
        self.get_setting(&[key]).map(|(_, value)| value.trim().eq_ignore_ascii_case("true"))
    }

    pub fn get_number<T: FromStr>(&self, keys: &[&str]) -> Result<Option<T>> {
        let parse = |(key, value): (&str, &str)| {
            value.trim().parse().map_err(|_| Error::semantic(format!("'{value}' is not a valid number for {key}")))
        };
        self.get_setting(keys).map(parse).transpose()
    }

    /// The choice that a setting names, whatever its case.
    pub fn get_choice<T: Clone>(&self, keys: &[&str], choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some((key, value)) = self.get_setting(keys) else { return Ok(None) };
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
        chosen.map(|(_, choice)| Some(choice.clone())).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            Error::semantic(format!("'{value}' is not a valid {key}"))
                .with_hint(format!("Use one of {}.", names.join(", ")))
        })
    }
}
