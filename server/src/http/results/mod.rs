//! A result as an HTTP body: JSON, NDJSON, CSV or Arrow, encoded a page at a time.

mod arrow_stream;
mod csv;
mod json;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow_stream::{ArrowStream, TimestampUnit};
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use skep_engine::Job;
use skep_types::{Column, Error, Result, TimeZone};
use utoipa::{IntoParams, ToSchema};

use super::problem::Problem;
use crate::service::Operation;

const ROWS_PER_CHUNK: usize = 8192;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Json,
    Lines,
    Csv,
    Arrow,
}

/// The first media type of each format is the one used in responses.
const MEDIA_TYPES: [(&str, Format); 7] = [
    ("application/json", Format::Json),
    ("application/x-ndjson", Format::Lines),
    ("text/csv; charset=utf-8", Format::Csv),
    ("application/vnd.apache.arrow.stream", Format::Arrow),
    ("application/ndjson", Format::Lines),
    ("application/*", Format::Json),
    ("*/*", Format::Json),
];

#[derive(Debug, Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct RenderOptions {
    /// In JSON and NDJSON, return every value as Hive's text, for readers whose numbers have only 53 bits.
    as_text: Option<bool>,
    /// In CSV, put an apostrophe before text that a spreadsheet would run as a formula.
    spreadsheet: Option<bool>,
    /// In Arrow: `us`, the default, drops nanoseconds, and `ns` fails outside the years 1678 to 2261.
    #[param(inline)]
    timestamp_unit: Option<TimestampUnit>,
}

/// A JSON result.
#[derive(Serialize, ToSchema)]
pub(super) struct ResultSet {
    columns: Vec<ColumnInfo>,
    /// How many rows an insert wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    modified_rows: Option<u64>,
    /// Decimals, dates and timestamps are strings, binary values Base64, and maps and structs objects.
    rows: Vec<Vec<serde_json::Value>>,
    /// The statement's warnings so far, such as values that were read as NULL because they are malformed.
    #[serde(skip_serializing_if = "Option::is_none")]
    warnings: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ColumnInfo {
    name: String,
    /// The type, as DESCRIBE prints it.
    r#type: String,
}

impl ColumnInfo {
    pub fn new(column: &Column) -> Self {
        Self { name: column.name.clone(), r#type: column.ty.to_string() }
    }
}

/// Returns the first supported format in the Accept header.
pub(super) fn negotiate_format(headers: &HeaderMap) -> Result<Format, Problem> {
    let bare = |media_type: &str| media_type.split(';').next().unwrap_or_default().trim().to_lowercase();
    let mut accepted = super::guard::get_header(headers, header::ACCEPT).unwrap_or("*/*").split(',').map(bare);
    let found = accepted.find_map(|pattern| MEDIA_TYPES.into_iter().find(|(supported, _)| bare(supported) == pattern));
    found.map(|(_, format)| format).ok_or_else(|| {
        let supported: Vec<_> = MEDIA_TYPES[..4].iter().map(|(supported, _)| bare(supported)).collect();
        Problem::new(StatusCode::NOT_ACCEPTABLE, format!("Accept must allow one of {}", supported.join(", ")))
    })
}

/// Returns a complete response that contains `batches`.
pub(super) fn create_page_response(mut encoder: Encoder, batches: &[RecordBatch]) -> Result<Response> {
    batches.iter().try_for_each(|batch| encoder.write_batch(batch))?;
    encoder.finish()?;
    Ok(([(header::CONTENT_TYPE, encoder.media_type())], encoder.out).into_response())
}

/// Returns a response that fetches the operation's rows as the client reads. `guard` is dropped when the body ends.
pub(super) fn create_stream_response(
    encoder: Encoder,
    operation: Arc<Operation>,
    guard: impl Send + 'static,
) -> Response {
    let media_type = encoder.media_type();
    let chunks = futures::stream::unfold(Some((encoder, operation, guard)), async |state| {
        let (mut encoder, operation, guard) = state?;
        let result = encoder.write_next_rows(&operation).await;
        result.as_ref().err().inspect(|error| encoder.write_error(error));
        let chunk = std::mem::take(&mut encoder.out);
        Some(match result {
            Ok(true) => (vec![Ok(chunk)], Some((encoder, operation, guard))),
            Ok(false) => (vec![Ok(chunk)], None),
            // An error ends the body without its last chunk, which every HTTP client reports.
            Err(error) => (vec![Ok(chunk), Err(error)], None),
        })
    });
    let chunks = chunks.flat_map(futures::stream::iter).then(async |chunk| {
        // Hyper flushes buffered chunks only while the stream is pending.
        if chunk.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        chunk
    });
    ([(header::CONTENT_TYPE, media_type)], Body::from_stream(chunks)).into_response()
}

pub(super) struct Encoder {
    format: Format,
    rendering: RenderOptions,
    columns: Vec<Column>,
    zone: TimeZone,
    job: Arc<Job>,
    arrow: Option<ArrowStream>,
    has_rows: bool,
    /// The encoded bytes that have not been sent.
    out: Vec<u8>,
}

impl Encoder {
    pub fn new(format: Format, rendering: RenderOptions, operation: &Operation) -> Result<Self> {
        let (columns, mut out, mut arrow) = (operation.columns().unwrap_or_default().to_vec(), Vec::new(), None);
        match format {
            Format::Json => {
                let (columns, modified_rows) =
                    (columns.iter().map(ColumnInfo::new).collect(), operation.modified_rows.get().copied());
                let empty = json!(ResultSet { columns, modified_rows, rows: Vec::new(), warnings: None }).to_string();
                out.extend(empty.strip_suffix("]}").unwrap_or(&empty).as_bytes());
            }
            Format::Lines => {}
            Format::Csv => csv::write_header(&columns, rendering.spreadsheet.unwrap_or_default(), &mut out),
            Format::Arrow => arrow = Some(ArrowStream::new(&columns, rendering.timestamp_unit.unwrap_or_default())?),
        }
        Ok(Self {
            format,
            rendering,
            columns,
            zone: operation.zone,
            job: operation.job.clone(),
            arrow,
            has_rows: false,
            out,
        })
    }

    fn media_type(&self) -> &'static str {
        MEDIA_TYPES.into_iter().find(|(_, format)| *format == self.format).map_or("", |(name, _)| name)
    }

    /// Returns whether more rows may follow.
    async fn write_next_rows(&mut self, operation: &Operation) -> Result<bool> {
        let batches =
            if self.columns.is_empty() { Vec::new() } else { operation.fetch_rows(ROWS_PER_CHUNK, false).await?.1 };
        batches.iter().try_for_each(|batch| self.write_batch(batch))?;
        if batches.is_empty() {
            self.finish()?;
        }
        Ok(!batches.is_empty())
    }

    fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let (columns, zone, as_text) = (&self.columns, self.zone, self.rendering.as_text.unwrap_or_default());
        match (&mut self.arrow, self.format) {
            (Some(stream), _) => stream.write_batch(batch, columns, &mut self.out)?,
            (_, Format::Csv) => {
                csv::write_rows(batch, columns, zone, self.rendering.spreadsheet.unwrap_or_default(), &mut self.out)
            }
            (_, Format::Lines) => json::write_objects(batch, columns, zone, as_text, &mut self.out),
            _ => {
                self.out.extend(self.has_rows.then_some(b','));
                json::write_arrays(batch, columns, zone, as_text, &mut self.out);
            }
        }
        self.has_rows = true;
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        if self.format == Format::Json {
            self.out.push(b']');
            let warnings = self.job.get_warnings();
            if !warnings.is_empty() {
                self.out.extend(format!(",\"warnings\":{}", json!(warnings)).bytes());
            }
            self.out.extend(b"}\n");
        }
        self.arrow.as_mut().map_or(Ok(()), |stream| stream.finish(&mut self.out))
    }

    /// Appends `error` so that the body is invalid in its format, and cannot be mistaken for a complete result.
    fn write_error(&mut self, error: &Error) {
        let detail = json!(Problem::from(error.clone()).error).to_string();
        match self.format {
            Format::Json => self.out.extend(format!("],\n\"error\":{detail}\n").bytes()),
            Format::Lines => self.out.extend(format!("{{\"error\":{detail}\n").bytes()),
            Format::Csv => self.out.extend(format!("\"{}\n", error.to_string().replace('"', "'")).bytes()),
            Format::Arrow => {
                // A message header that declares more bytes than follow.
                self.out.extend([u32::MAX, detail.len() as u32 + 8].into_iter().flat_map(u32::to_le_bytes));
                self.out.extend(detail.bytes());
            }
        }
    }
}
