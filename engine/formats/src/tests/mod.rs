//! Properties that hold for every format. Agreement with other readers and writers is tested in `tests/python`.

mod data;
mod serdes;
mod text;

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::kernels::cmp;
use arrow::compute::{concat_batches, filter_record_batch};
use data::{columns, random_batch};
use rand::prelude::*;
use skep_codec::Codec;
use skep_types::{Column, Result, arrow_schema};

use crate::*;

const PLAIN: &str = "id:bigint,s:string,b:boolean,t:tinyint,m:smallint,i:int,f:float,d:double,n:decimal(12,2),\
    w:decimal(38,10),v:varchar(5),c:char(4),day:date,at:timestamp";
const NESTED: &str = "y:binary,l:array<int>,p:map<string,array<timestamp>>,r:struct<a:string,b:struct<c:decimal(5,1)>>";

fn format(name: &str, properties: &[(&str, &str)], columns: &[Column], options: &Options) -> Arc<dyn Format> {
    let (name, serde) = name.split_once(' ').unwrap_or((name, ""));
    let mut descriptor = stored_as(name).unwrap();
    descriptor.properties = properties.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    if !serde.is_empty() {
        descriptor.serde =
            if serde.starts_with("org.") { serde.into() } else { format!("org.apache.hadoop.hive.serde2.{serde}") };
    }
    open(&descriptor, columns, options).unwrap()
}

/// An old file, since a new one is not cached, with a time of its own, since inodes are reused.
fn source(name: &str, file: std::fs::File) -> Arc<dyn Source> {
    file.set_modified(SystemTime::now() - std::time::Duration::from_nanos(rand::random_range(1 << 32..1 << 50)))
        .unwrap();
    Arc::new(LocalFile::new(name.into(), file).unwrap())
}

fn source_of(name: &str, bytes: &[u8]) -> Arc<dyn Source> {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, bytes).unwrap();
    source(name, file)
}

/// Writes the batch in slices, flushing once in between.
fn write(format: &Arc<dyn Format>, batch: &RecordBatch) -> Arc<dyn Source> {
    let file = tempfile::tempfile().unwrap();
    let writer = format.create_writer(file.try_clone().unwrap()).unwrap();
    let mut thread_writer = writer.clone().create_thread_writer().unwrap();
    let step = batch.num_rows() / 5 + 1;
    for start in (0..batch.num_rows()).step_by(step) {
        thread_writer.write(&batch.slice(start, step.min(batch.num_rows() - start))).unwrap();
        if start == step {
            thread_writer.flush().unwrap();
        }
    }
    thread_writer.flush().unwrap();
    writer.finish().unwrap();
    source(&format!("file{}", format.extension()), file)
}

fn read(
    format: &Arc<dyn Format>,
    source: &Arc<dyn Source>,
    ranges: u64,
    request: &ReadRequest,
) -> Result<Vec<RecordBatch>> {
    let ranges = if format.is_splittable(source.name()) { ranges } else { 1 };
    let mut batches = Vec::new();
    for part in 0..ranges {
        let range = source.size() * part / ranges..source.size() * (part + 1) / ranges;
        batches.append(&mut format.read(source.clone(), range, request)?.collect::<Result<_>>()?);
    }
    Ok(batches)
}

fn all_columns(columns: &[Column]) -> ReadRequest {
    ReadRequest::for_columns((0..columns.len()).collect())
}

fn assert_rows(batches: &[RecordBatch], expected: &RecordBatch, label: &str) {
    let found = concat_batches(&expected.schema(), batches).unwrap();
    assert_eq!(found.num_rows(), expected.num_rows(), "{label}");
    for (index, (found, expected)) in found.columns().iter().zip(expected.columns()).enumerate() {
        found.to_data().validate_full().unwrap();
        if found != expected {
            let row = (0..found.len()).find(|row| *found.slice(*row, 1) != *expected.slice(*row, 1)).unwrap_or(0);
            panic!("{label}, column {index}, row {row}: {:?} is not {:?}", found.slice(row, 1), expected.slice(row, 1));
        }
    }
}

type Variant = (&'static str, &'static [(&'static str, &'static str)], Option<Codec>, bool);

/// The format, its properties, its codec and whether it is compressed by block.
const VARIANTS: &[Variant] = &[
    ("TEXTFILE", &[], None, false),
    ("TEXTFILE", &[("field.delim", "\""), ("escape.delim", "\\"), ("skip.header.line.count", "2")], None, false),
    ("TEXTFILE", &[("skip.footer.line.count", "1")], Some(Codec::Gzip), false),
    ("TEXTFILE MultiDelimitSerDe", &[("field.delim", "<|>")], Some(Codec::Snappy), false),
    (
        "ORC",
        &[("orc.row.index.stride", "100"), ("orc.compress.size", "300"), ("orc.bloom.filter.columns", "*")],
        None,
        false,
    ),
    ("ORC", &[("orc.row.index.stride", "77"), ("orc.compress", "none")], None, false),
    ("ORC", &[("orc.create.index", "false"), ("orc.compress", "snappy")], None, false),
    ("PARQUET", &[("parquet.page.size", "500"), ("parquet.dictionary.page.size", "900")], None, false),
    ("PARQUET", &[("parquet.compression", "none"), ("parquet.enable.dictionary", "false")], None, false),
    ("PARQUET", &[], None, false),
    ("PARQUET", &[("parquet.compression", "lzo")], None, false),
    ("JSONFILE", &[], None, false),
    ("JSONFILE org.openx.data.jsonserde.JsonSerDe", &[], None, false),
    ("SEQUENCEFILE", &[], None, false),
    ("SEQUENCEFILE", &[], Some(Codec::Snappy), false),
    ("SEQUENCEFILE lazybinary.LazyBinarySerDe", &[], Some(Codec::Deflate), true),
    ("RCFILE", &[("hive.io.rcfile.record.buffer.size", "9000")], None, false),
    ("RCFILE columnar.ColumnarSerDe", &[], Some(Codec::Gzip), false),
    ("AVRO", &[], None, false),
    ("AVRO", &[], Some(Codec::Deflate), false),
    ("AVRO", &[("avro.output.codec", "snappy")], Some(Codec::Deflate), false),
];

fn variant_format(variant: &Variant, columns: &[Column]) -> Arc<dyn Format> {
    let (name, properties, output_codec, block_compression) = *variant;
    format(name, properties, columns, &Options { output_codec, block_compression, ..Options::default() })
}

#[test]
fn every_type_round_trips_however_the_file_is_split() {
    for (seed, variant) in VARIANTS.iter().enumerate() {
        let has_unions = variant.0 != "PARQUET" && !variant.0.starts_with("JSONFILE");
        let columns = columns(&format!("{PLAIN},{NESTED}{}", if has_unions { ",u:uniontype<int,string>" } else { "" }));
        let format = variant_format(variant, &columns);
        for rows in [0, 1, 1500] {
            let batch = random_batch(&columns, rows, seed as u64);
            let source = write(&format, &batch);
            format.validate_file(&source).unwrap();
            if let Some(codec) = variant.2.filter(|_| variant.1.is_empty()) {
                assert_eq!(format.detect_compression(&source).unwrap(), codec.name());
            }
            for ranges in [1, 7] {
                assert_rows(
                    &read(&format, &source, ranges, &all_columns(&columns)).unwrap(),
                    &batch,
                    &format!("{variant:?}"),
                );
            }
        }
    }
}

#[test]
fn filters_and_the_cache_change_no_answer() {
    let columns = columns("id:bigint,s:string,n:decimal(12,2),l:array<int>");
    let batch = random_batch(&columns, 32_000, 1);
    let strings = batch.column(1).as_string_view();
    let target: ArrayRef = Arc::new(StringViewArray::from_iter_values(strings.iter().rev().flatten().take(1)));
    let bound: ArrayRef = Arc::new(Int64Array::from(vec![24_321]));
    let (scalar, min) = (arrow::array::Scalar::new(target.clone()), arrow::array::Scalar::new(bound.clone()));
    let filters = vec![
        RowFilter { columns: vec![0], test: Arc::new(move |batch| Ok(cmp::gt(batch.column(0), &min)?)) },
        RowFilter { columns: vec![1], test: Arc::new(move |batch| Ok(cmp::eq(batch.column(0), &scalar)?)) },
    ];
    let predicate = Predicate::And(vec![
        Predicate::Compare { column: 0, op: CompareOp::Gt, value: bound },
        Predicate::In { column: 1, values: target },
    ]);
    let passes = |filter: &RowFilter| (filter.test)(&batch.project(&filter.columns).unwrap()).unwrap();
    let passed: BooleanArray = arrow::compute::and(&passes(&filters[0]), &passes(&filters[1])).unwrap();
    let expected = filter_record_batch(&batch.project(&[0, 2, 3]).unwrap(), &passed).unwrap();
    assert!(expected.num_rows() > 0);
    for variant in VARIANTS.iter().filter(|variant| variant.2.is_none() || variant.3) {
        let format = variant_format(variant, &columns);
        let source = write(&format, &batch);
        let cache = Arc::new(ColumnCache::new(1 << 28));
        let all = ReadRequest { cache: Some(cache.clone()), ..all_columns(&columns) };
        let some = ReadRequest {
            projection: vec![0, 2, 3],
            predicate: Some(predicate.clone()),
            filters: filters.clone(),
            ..all.clone()
        };
        for (request, expected) in [(&some, &expected), (&all, &batch), (&some, &expected)] {
            assert_rows(&read(&format, &source, 3, request).unwrap(), expected, &format!("{variant:?}"));
        }
        assert!(cache.used_bytes() > 0);
    }
}

#[test]
fn statistics_skip_what_cannot_match() {
    let columns = columns("id:bigint,s:string");
    let batch = random_batch(&columns, 1000, 2);
    let value: ArrayRef = Arc::new(Int64Array::from(vec![250]));
    let request = ReadRequest {
        predicate: Some(Predicate::Compare { column: 0, op: CompareOp::Eq, value }),
        ..all_columns(&columns)
    };
    for (name, rows) in [("ORC", 100), ("PARQUET", 402)] {
        let format = format(name, &[("orc.row.index.stride", "100")], &columns, &Options::default());
        let source = write(&format, &batch);
        assert_eq!(read(&format, &source, 1, &request).unwrap().iter().map(RecordBatch::num_rows).sum::<usize>(), rows);
        let statistics = format.read_statistics(&source).unwrap().unwrap();
        assert_eq!((statistics.rows, statistics.columns[1].nulls), (1000, Some(batch.column(1).null_count() as u64)));
        assert_eq!(statistics.columns[0].max.as_deref(), Some(&Int64Array::from(vec![999]) as &dyn Array));
    }
}

#[test]
fn parquets_page_indexes_and_bloom_filters_skip_what_cannot_match() {
    let columns = columns("id:bigint,s:string");
    let ids = Int64Array::from_iter((0..50_000).map(|id| (id < 45_000).then_some(id * 2)));
    let texts = arrow::array::StringViewArray::from_iter_values((0..50_000).map(|id| format!("t{}", id % 100 * 2)));
    let batch = RecordBatch::try_new(arrow_schema(&columns), vec![Arc::new(ids), Arc::new(texts)]).unwrap();
    let properties = ::parquet::file::properties::WriterProperties::builder()
        .set_bloom_filter_enabled(true)
        .set_compression(::parquet::basic::Compression::SNAPPY)
        .set_data_page_row_count_limit(1024);
    let mut writer =
        ::parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    let source = source_of("indexed", &writer.into_inner().unwrap());
    let format = format("PARQUET", &[], &columns, &Options::default());
    let id = |op, id| Predicate::Compare { column: 0, op, value: Arc::new(Int64Array::from(vec![id])) };
    let text = |text| Predicate::In { column: 1, values: Arc::new(arrow::array::StringViewArray::from(vec![text])) };
    // A chunk has 10,240 rows.
    for (predicate, rows) in [
        (id(CompareOp::Eq, 50_000), 20_480..30_720),
        (id(CompareOp::Eq, 50_001), 0..0),
        (id(CompareOp::LtEq, 20_480), 0..20_480),
        (id(CompareOp::Lt, 20_480), 0..10_240),
        (Predicate::IsNull(0), 40_960..50_000),
        (text("t42"), 0..50_000),
        (text("t43"), 0..0),
    ] {
        let request = ReadRequest { predicate: Some(predicate.clone()), ..all_columns(&columns) };
        let found = read(&format, &source, 2, &request).unwrap();
        assert_rows(&found, &batch.slice(rows.start, rows.len()), &format!("{predicate:?}"));
    }
}

#[test]
fn merging_keeps_the_columns_that_the_table_does_not_declare() {
    let (stored, declared) = (columns(&format!("{PLAIN},{NESTED}")), columns("id:bigint"));
    let batch = random_batch(&stored, 900, 6);
    for variant in VARIANTS {
        let (format, narrow_format) = (variant_format(variant, &stored), variant_format(variant, &declared));
        let sources = [(0, 1), (1, 0), (1, 899)].map(|(start, count)| write(&format, &batch.slice(start, count)));
        let sources: Vec<_> = sources.into_iter().filter(|source| source.size() > 0).collect();
        let get_key = |source| narrow_format.get_merge_key(source, false).unwrap().unwrap();
        assert!(sources.iter().all(|source| get_key(source) == get_key(&sources[0])), "{variant:?}");
        assert!(!narrow_format.is_rewrite_lossless(&sources[0]).unwrap(), "{variant:?}");

        let file = tempfile::tempfile().unwrap();
        let input = MergeInput { sources: &mut sources.iter().cloned().map(Ok), row_order: None };
        narrow_format.merge_files(input, file.try_clone().unwrap()).unwrap();
        let merged = read(&format, &source(sources[0].name(), file), 3, &all_columns(&stored)).unwrap();
        assert_rows(&merged, &batch, &format!("{variant:?}"));
    }
}

#[test]
fn columns_may_be_added_renamed_and_widened() {
    let (old, new) = (columns("id:int,s:string"), columns("id:bigint,renamed:string,added:date"));
    let batch = random_batch(&old, 50, 3);
    let ids = arrow::compute::cast(batch.column(0), &new[0].ty.arrow_type()).unwrap();
    let widened = vec![ids, batch.column(1).clone(), arrow::array::new_null_array(&new[2].ty.arrow_type(), 50)];
    let expected = RecordBatch::try_new(arrow_schema(&new), widened).unwrap();
    let mut history = ColumnHistory::default();
    history.record_change(vec!["id".into(), "s".into()], Some(("s", "renamed")));
    let properties = [(ColumnHistory::PROPERTY, &*history.to_json())];
    for name in ["TEXTFILE", "ORC", "PARQUET"] {
        let source = write(&format(name, &[], &old, &Options::default()), &batch);
        assert_rows(
            &read(&format(name, &properties, &new, &Options::default()), &source, 1, &all_columns(&new)).unwrap(),
            &expected,
            name,
        );
    }
}

#[test]
fn damage_never_panics_and_truncation_is_an_error() {
    let columns = columns(&format!("{PLAIN},{NESTED}"));
    let batch = random_batch(&columns, 120, 4);
    let mut random = StdRng::seed_from_u64(5);
    let rounds = std::env::var("SKEP_DAMAGE_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap());
    for variant in VARIANTS {
        let format = variant_format(variant, &columns);
        let whole = write(&format, &batch);
        let bytes = whole.read(0..whole.size()).unwrap();
        if !matches!(format.name(), "TEXTFILE" | "JSONFILE") || variant.2.is_some() {
            let error = read(&format, &source_of(whole.name(), &bytes[..bytes.len() - 3]), 1, &all_columns(&columns))
                .unwrap_err();
            assert!(error.message.contains(whole.name()), "{variant:?}: {error}");
        }
        for _ in 0..rounds {
            let mut corrupted = bytes.to_vec();
            (0..3).for_each(|_| *corrupted.choose_mut(&mut random).unwrap() = random.random());
            let _ = read(&format, &source_of(whole.name(), &corrupted), 2, &all_columns(&columns));
        }
    }
}
