//! RCFile and SequenceFile with their text and binary SerDes, Avro, and Parquet.
#![no_main]

use std::sync::{Arc, LazyLock};

use skep_formats::Format;
use skep_fuzz::open_format;

/// Each format, with the first letter of the files that it is given. An old RCFile begins as a SequenceFile does.
static FORMATS: LazyLock<[(&[u8], Arc<dyn Format>); 6]> = LazyLock::new(|| {
    [
        (b"RS", open_format("rcfile", None)),
        (b"RS", open_format("rcfile", Some("org.apache.hadoop.hive.serde2.columnar.ColumnarSerDe"))),
        (b"S", open_format("sequencefile", None)),
        (b"S", open_format("sequencefile", Some("org.apache.hadoop.hive.serde2.lazybinary.LazyBinarySerDe"))),
        (b"O", open_format("avro", None)),
        (b"P", open_format("parquet", None)),
    ]
});

libfuzzer_sys::fuzz_target!(init: skep_fuzz::tolerate_caught_library_panics(), |data: &[u8]| {
    let matching_formats = FORMATS.iter().filter(|(letters, _)| data.first().is_some_and(|first| letters.contains(first)));
    matching_formats.for_each(|(_, format)| skep_fuzz::read_file(&**format, data));
});
