//! From a table's storage descriptor to the file format that reads and writes it.

use std::sync::Arc;

use skep_formats::{Descriptor, Format};
use skep_metastore::{Field, Storage, Table};
use skep_settings::keys;
use skep_types::{Column, Error, Result};

use super::Catalog;

const MAX_SCHEMA_FILE_BYTES: u64 = 16 << 20;
const SYMLINK_INPUT_FORMAT: &str = "org.apache.hadoop.hive.ql.io.SymlinkTextInputFormat";

impl Catalog {
    /// How a table, or a partition with its own `storage`, is read and written.
    pub fn get_descriptor(&self, table: &Table, storage: &Storage) -> Result<Descriptor> {
        let mut properties = storage.serde_properties.clone();
        properties.extend(table.properties.clone());
        let is_given = |key: &str| properties.get(key).filter(|value| *value != "none");
        if let (None, Some(url)) = (is_given("avro.schema.literal"), is_given("avro.schema.url")) {
            let schema = self.read_schema(url)?;
            properties.insert("avro.schema.literal".into(), schema);
        }
        let Storage { serde, output_format, .. } = storage.clone();
        let input_format = get_data_input_format(storage);
        Ok(Descriptor { serde, input_format, output_format, properties })
    }

    fn read_schema(&self, url: &str) -> Result<String> {
        let file = self.warehouse().files().open(self.resolve_path(url)?.path())?;
        let not_a_schema = || Error::semantic(format!("avro.schema.url: {url} is not a schema file"));
        if file.size() > MAX_SCHEMA_FILE_BYTES {
            return Err(not_a_schema());
        }
        String::from_utf8(file.read(0..file.size())?.into()).map_err(|_| not_a_schema())
    }

    /// The format of a table or partition, over that storage's own columns.
    pub fn open_format(&self, table: &Table, storage: &Storage) -> Result<Arc<dyn Format>> {
        skep_formats::open(
            &self.get_descriptor(table, storage)?,
            &parse_columns(&storage.columns)?,
            &self.get_format_options(),
        )
    }

    pub fn get_format_options(&self) -> skep_formats::Options {
        let compress = self.settings.get_flag(&keys::COMPRESS_OUTPUT);
        skep_formats::Options {
            zone: self.zone,
            settings: self.settings.assigned().clone(),
            output_codec: self.settings.get_codec(&keys::OUTPUT_CODEC).filter(|_| compress),
            block_compression: self.settings.has_value(&keys::OUTPUT_COMPRESSION_TYPE, "block"),
        }
    }
}

pub fn parse_columns<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Result<Vec<Column>> {
    fields.into_iter().map(|field| Ok(Column::new(&field.name, field.ty.parse()?))).collect()
}

/// Whether the files of `storage` are manifests that name the data files.
pub fn has_manifests(storage: &Storage) -> bool {
    storage.input_format == SYMLINK_INPUT_FORMAT
}

/// Returns the input format of the data files of `storage`. Hive's manifests name only text, but Athena's and Delta
/// Lake's name Parquet or ORC files, which the SerDe then identifies.
fn get_data_input_format(storage: &Storage) -> String {
    if !has_manifests(storage) {
        return storage.input_format.clone();
    }
    let descriptors = ["TEXTFILE", "ORC", "PARQUET", "AVRO"].into_iter().filter_map(skep_formats::stored_as);
    descriptors.min_by_key(|descriptor| descriptor.serde != storage.serde).unwrap_or_default().input_format
}
