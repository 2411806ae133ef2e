//! ANALYZE TABLE … COMPARE STORAGE: writes a sample in each format and codec, and reads it back.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use skep_catalog::parse_columns;
use skep_codec::Codec;
use skep_formats::{LocalFile, ReadRequest, Source};
use skep_hiveql::ast::PartitionSpec;
use skep_metastore::Table;
use skep_planner::binder::bind_sample;
use skep_settings::keys;
use skep_types::{Column, Error, ErrorKind, HiveType, Result, arrow_schema, create_batch};

use super::collect_rows;
use crate::context::StatementContext;

const SAMPLE_ROWS: u64 = 100_000;

/// Formats whose codec is a table property: the property, and its values.
const BY_PROPERTY: [(&str, &str, &[&str]); 2] = [
    ("ORC", "orc.compress", &["NONE", "SNAPPY", "LZ4", "ZLIB", "ZSTD"]),
    ("PARQUET", "parquet.compression", &["UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"]),
];
/// Formats whose codec is the session's, with the extensions of the codecs worth comparing.
const BY_SETTING: [(&str, &[&str]); 4] = [
    ("TEXTFILE", &["", ".snappy", ".lz4", ".gz", ".zst", ".bz2"]),
    ("SEQUENCEFILE", &["", ".snappy", ".deflate"]),
    ("RCFILE", &["", ".snappy", ".deflate"]),
    ("AVRO", &["", ".snappy", ".deflate"]),
];

pub fn get_result_columns() -> Vec<Column> {
    let number = |name| Column::new(name, HiveType::Decimal(12, 1));
    let (text, count) = (|name| Column::new(name, HiveType::String), |name| Column::new(name, HiveType::BigInt));
    vec![
        text("format"),
        text("codec"),
        count("rows"),
        count("bytes"),
        number("percent_of_text"),
        number("write_ms"),
        number("scan_ms"),
        text("how"),
    ]
}

struct Candidate {
    format: &'static str,
    codec: String,
    property: Option<&'static str>,
    /// What the session must set. The sample is written under these, so the advice is what was measured.
    settings: Vec<(&'static str, &'static str)>,
}

pub async fn compare_storage(
    cx: &StatementContext,
    table: &Table,
    spec: &PartitionSpec,
) -> Result<Vec<Vec<Option<String>>>> {
    let columns = parse_columns(&table.storage.columns)?;
    let values = cx.catalog().resolve_partition_values(table, spec)?;
    let sample = collect_rows(cx, bind_sample(&cx.planning, table, &values, SAMPLE_ROWS)?).await?;
    let sample = sample
        .iter()
        .map(|rows| create_batch(arrow_schema(&columns), rows.columns().to_vec(), rows.num_rows()))
        .collect::<Result<Vec<_>>>()?;
    let row_count: usize = sample.iter().map(RecordBatch::num_rows).sum();
    if row_count == 0 {
        return Err(Error::execution(format!("{} has no rows to compare", table.key)));
    }
    let (mut rows, mut text_bytes) = (Vec::new(), None);
    for candidate in list_candidates(cx) {
        cx.job.check_cancelled()?;
        let (bytes, write_ms, scan_ms) = match tokio::task::block_in_place(|| candidate.measure(cx, &columns, &sample))
        {
            // Not every format has every type.
            Err(error) if error.kind == ErrorKind::Unsupported => continue,
            other => other?,
        };
        let percent = 100.0 * bytes as f64 / *text_bytes.get_or_insert(bytes) as f64;
        let statistic_values = [
            row_count.to_string(),
            bytes.to_string(),
            format!("{percent:.1}"),
            format!("{write_ms:.1}"),
            format!("{scan_ms:.1}"),
        ];
        let cells = [candidate.format.into(), candidate.codec.clone()]
            .into_iter()
            .chain(statistic_values)
            .chain([candidate.format_advice()]);
        rows.push(cells.map(Some).collect());
    }
    Ok(rows)
}

/// Plain text comes first, as the baseline for the others.
fn list_candidates(cx: &StatementContext) -> impl Iterator<Item = Candidate> {
    let compresses = cx.settings().get_flag(&keys::COMPRESS_OUTPUT);
    let by_setting = BY_SETTING.into_iter().flat_map(move |(format, extensions)| {
        extensions.iter().map(move |extension| {
            let output_codec = Codec::from_file_name(extension);
            Candidate {
                format,
                codec: output_codec.map_or("none", Codec::name).to_uppercase(),
                property: None,
                settings: match output_codec {
                    Some(codec) => get_codec_settings(format, codec),
                    None => Vec::from_iter(compresses.then_some((keys::COMPRESS_OUTPUT.key, "false"))),
                },
            }
        })
    });
    let by_property = BY_PROPERTY.into_iter().flat_map(|(format, property, values)| {
        values.iter().map(move |value| Candidate {
            format,
            codec: value.to_string(),
            property: Some(property),
            settings: Vec::new(),
        })
    });
    by_setting.chain(by_property)
}

fn get_codec_settings(format: &str, codec: Codec) -> Vec<(&'static str, &'static str)> {
    let choice = match (format, codec) {
        ("AVRO", Codec::Deflate) => ("avro.output.codec", "deflate"),
        ("AVRO", _) => ("avro.output.codec", codec.name()),
        _ => (keys::OUTPUT_CODEC.key, codec.class_name()),
    };
    let by_block = (format == "SEQUENCEFILE").then_some((keys::OUTPUT_COMPRESSION_TYPE.key, "BLOCK"));
    [(keys::COMPRESS_OUTPUT.key, "true"), choice].into_iter().chain(by_block).collect()
}

impl Candidate {
    /// The size, and the milliseconds to write and to read every column, on one core.
    fn measure(&self, cx: &StatementContext, columns: &[Column], sample: &[RecordBatch]) -> Result<(u64, f64, f64)> {
        let mut descriptor = skep_formats::stored_as(self.format).ok_or_else(|| Error::unsupported(self.format))?;
        descriptor.properties.extend(self.property.map(|key| (key.into(), self.codec.clone())));
        let mut catalog = cx.catalog().clone();
        self.settings.iter().try_for_each(|(key, value)| catalog.settings.assign(key, value))?;
        let format = skep_formats::open(&descriptor, columns, &catalog.get_format_options())?;
        let file = tempfile::tempfile_in(cx.catalog().warehouse().scratch_directory())?;

        let started = Instant::now();
        let writer = format.create_writer(file.try_clone()?)?;
        let mut thread_writer = writer.clone().create_thread_writer()?;
        sample.iter().try_for_each(|rows| thread_writer.write(rows))?;
        thread_writer.flush()?;
        writer.finish()?;
        let written = Instant::now();
        let source: Arc<dyn Source> = Arc::new(LocalFile::new(format!("sample{}", format.extension()), file)?);
        format
            .read(source.clone(), 0..source.size(), &ReadRequest::for_columns((0..columns.len()).collect()))?
            .try_for_each(|rows| rows.map(drop))?;
        Ok((source.size(), (written - started).as_secs_f64() * 1000.0, written.elapsed().as_secs_f64() * 1000.0))
    }

    fn format_advice(&self) -> String {
        let property = self.property.map(|key| format!(" TBLPROPERTIES ('{key}'='{}')", self.codec));
        let settings: String = self.settings.iter().map(|(key, value)| format!("; SET {key}={value}")).collect();
        format!("STORED AS {}{}{settings}", self.format, property.unwrap_or_default())
    }
}
