//! The Java classes that a table's storage may name. Packages matter: OpenX's JsonSerDe is not Hive's.

use skep_types::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SerdeClass {
    LazySimple,
    MultiDelimit,
    LazyBinary,
    HiveJson,
    OpenxJson,
    OpenCsv,
    Regex,
    ContribRegex,
    Orc,
    Parquet,
    Avro,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum InputFormatClass {
    Text,
    SequenceFile,
    RcFile,
    Orc,
    Parquet,
    Avro,
}

/// A columnar SerDe shares the entry of its row form: a table has one between SET FILEFORMAT and SET SERDE.
const SERDES: &[(&str, SerdeClass)] = &[
    ("org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe", SerdeClass::LazySimple),
    ("org.apache.hadoop.hive.serde2.MetadataTypedColumnsetSerDe", SerdeClass::LazySimple),
    ("org.apache.hadoop.hive.serde2.columnar.ColumnarSerDe", SerdeClass::LazySimple),
    ("org.apache.hadoop.hive.serde2.MultiDelimitSerDe", SerdeClass::MultiDelimit),
    ("org.apache.hadoop.hive.contrib.serde2.MultiDelimitSerDe", SerdeClass::MultiDelimit),
    ("org.apache.hadoop.hive.serde2.lazybinary.LazyBinarySerDe", SerdeClass::LazyBinary),
    ("org.apache.hadoop.hive.serde2.columnar.LazyBinaryColumnarSerDe", SerdeClass::LazyBinary),
    ("org.apache.hadoop.hive.serde2.JsonSerDe", SerdeClass::HiveJson),
    ("org.apache.hive.hcatalog.data.JsonSerDe", SerdeClass::HiveJson),
    ("org.apache.hcatalog.data.JsonSerDe", SerdeClass::HiveJson),
    ("org.openx.data.jsonserde.JsonSerDe", SerdeClass::OpenxJson),
    ("org.apache.hadoop.hive.serde2.OpenCSVSerde", SerdeClass::OpenCsv),
    ("org.apache.hadoop.hive.serde2.RegexSerDe", SerdeClass::Regex),
    ("org.apache.hadoop.hive.contrib.serde2.RegexSerDe", SerdeClass::ContribRegex),
    ("org.apache.hadoop.hive.ql.io.orc.OrcSerde", SerdeClass::Orc),
    ("org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe", SerdeClass::Parquet),
    ("parquet.hive.serde.ParquetHiveSerDe", SerdeClass::Parquet),
    ("org.apache.hadoop.hive.serde2.avro.AvroSerDe", SerdeClass::Avro),
];

const INPUT_FORMATS: &[(&str, InputFormatClass)] = &[
    ("org.apache.hadoop.mapred.TextInputFormat", InputFormatClass::Text),
    ("com.hadoop.mapred.DeprecatedLzoTextInputFormat", InputFormatClass::Text),
    ("com.hadoop.mapreduce.LzoTextInputFormat", InputFormatClass::Text),
    ("org.apache.hadoop.mapred.SequenceFileInputFormat", InputFormatClass::SequenceFile),
    ("org.apache.hadoop.hive.ql.io.RCFileInputFormat", InputFormatClass::RcFile),
    ("org.apache.hadoop.hive.ql.io.orc.OrcInputFormat", InputFormatClass::Orc),
    ("org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat", InputFormatClass::Parquet),
    ("parquet.hive.MapredParquetInputFormat", InputFormatClass::Parquet),
    ("parquet.hive.DeprecatedParquetInputFormat", InputFormatClass::Parquet),
    ("org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat", InputFormatClass::Avro),
];

/// The input format decides what is written, so that the table can read its own files.
const OUTPUT_FORMATS: &[(&str, ())] = &[
    ("org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat", ()),
    ("org.apache.hadoop.hive.ql.io.IgnoreKeyTextOutputFormat", ()),
    ("org.apache.hadoop.mapred.TextOutputFormat", ()),
    ("org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat", ()),
    ("org.apache.hadoop.mapred.SequenceFileOutputFormat", ()),
    ("org.apache.hadoop.hive.ql.io.RCFileOutputFormat", ()),
    ("org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat", ()),
    ("org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat", ()),
    ("parquet.hive.MapredParquetOutputFormat", ()),
    ("parquet.hive.DeprecatedParquetOutputFormat", ()),
    ("org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat", ()),
];

pub(crate) fn find_serde(class_name: &str) -> Result<SerdeClass> {
    find_class("SerDe", class_name, SERDES)
}

pub(crate) fn find_input_format(class_name: &str) -> Result<InputFormatClass> {
    find_class("input format", class_name, INPUT_FORMATS)
}

/// Rejects an OUTPUTFORMAT class that is not implemented.
pub fn validate_output_format(class_name: &str) -> Result<()> {
    find_class("output format", class_name, OUTPUT_FORMATS)
}

fn find_class<T: Copy>(kind: &str, class_name: &str, classes: &[(&str, T)]) -> Result<T> {
    if let Some((_, class)) = classes.iter().find(|(name, _)| *name == class_name.trim()) {
        return Ok(*class);
    }
    let get_simple_name = |name: &str| name.rsplit('.').next().unwrap_or(name).trim().to_lowercase();
    let names = classes.iter().map(|(name, _)| *name);
    let similar: Vec<_> = names.filter(|name| get_simple_name(name) == get_simple_name(class_name)).collect();
    let error = Error::unsupported(format!("The {kind} {class_name}"));
    Err(match similar.is_empty() {
        true => error,
        false => error.with_hint(format!("Supported classes with the same simple name: {}.", similar.join(", "))),
    })
}
