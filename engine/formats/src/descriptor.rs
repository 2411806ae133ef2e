//! A table's storage classes and properties, and the session's options for reading and writing it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skep_codec::Codec;
use skep_types::TimeZone;

/// How a table or partition is stored, as the metastore records it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Descriptor {
    pub serde: String,
    pub input_format: String,
    pub output_format: String,
    /// The table's properties and its SerDe's, together.
    pub properties: BTreeMap<String, String>,
}

/// What the session adds to a descriptor.
#[derive(Clone)]
pub struct Options {
    pub zone: TimeZone,
    /// The settings that were SET in the session.
    pub settings: Arc<BTreeMap<String, String>>,
    /// The codec of text, SequenceFile, RCFile and Avro output.
    pub output_codec: Option<Codec>,
    /// Whether a SequenceFile is compressed by BLOCK rather than by RECORD.
    pub block_compression: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { zone: TimeZone::UTC, settings: Arc::default(), output_codec: None, block_compression: false }
    }
}

/// The classes that `STORED AS name` represents.
pub fn stored_as(name: &str) -> Option<Descriptor> {
    const LAZY_SIMPLE: &str = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe";
    const TEXT_INPUT: &str = "org.apache.hadoop.mapred.TextInputFormat";
    const TEXT_OUTPUT: &str = "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat";
    let (serde, input_format, output_format) = match name.to_ascii_uppercase().as_str() {
        "TEXTFILE" => (LAZY_SIMPLE, TEXT_INPUT, TEXT_OUTPUT),
        "JSONFILE" => ("org.apache.hadoop.hive.serde2.JsonSerDe", TEXT_INPUT, TEXT_OUTPUT),
        "SEQUENCEFILE" => (
            LAZY_SIMPLE,
            "org.apache.hadoop.mapred.SequenceFileInputFormat",
            "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat",
        ),
        "RCFILE" => (
            "org.apache.hadoop.hive.serde2.columnar.LazyBinaryColumnarSerDe",
            "org.apache.hadoop.hive.ql.io.RCFileInputFormat",
            "org.apache.hadoop.hive.ql.io.RCFileOutputFormat",
        ),
        "ORC" | "ORCFILE" => (
            "org.apache.hadoop.hive.ql.io.orc.OrcSerde",
            "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat",
            "org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat",
        ),
        "PARQUET" | "PARQUETFILE" => (
            "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
            "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
            "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
        ),
        "AVRO" | "AVROFILE" => (
            "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
            "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat",
            "org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat",
        ),
        _ => return None,
    };
    Some(Descriptor {
        serde: serde.into(),
        input_format: input_format.into(),
        output_format: output_format.into(),
        properties: BTreeMap::new(),
    })
}
