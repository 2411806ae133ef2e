//! A file's tail: its types, stripes and statistics.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use prost::Message;
use skep_types::{Column, Error, HiveType, Result};

use super::stream::{Compression, Stream};
use super::{Input, Stripe};
use crate::calendar::{FIRST_GREGORIAN_DAY, FIRST_ZONED_SECOND};
use crate::proto::{self, calendar_kind, metadata_key, type_kind, writer_kind};
use crate::statistics::decode_bounds;
use crate::{ColumnSummary, MAGIC, Value, corrupt_data_error, schema};

/// The first writer version that merges maximums correctly and compares strings as UTF-8.
const HIVE_8732: u32 = 1;
/// The writer version of Hive 3.1, which counts proleptic days without saying so, and whose statistics of short
/// decimals can be wrong.
pub(crate) const HIVE_3: u32 = 6;

/// A file's metadata. It holds no input, so it can be cached.
#[derive(Clone)]
pub struct File {
    /// The fields of the row. A file whose root is not a struct has the one column `_col0`.
    pub columns: Vec<Column>,
    pub rows: u64,
    pub stripes: Vec<StripeInfo>,
    /// The ORC column number of each of `columns`.
    pub(super) ids: Vec<usize>,
    pub(crate) layout: Layout,
    pub(crate) types: Vec<proto::Type>,
    pub(crate) user_metadata: Vec<proto::UserMetadataItem>,
    statistics: Vec<proto::ColumnStatistics>,
    stripe_statistics: (Range<u64>, OnceLock<proto::Metadata>),
}

#[derive(Debug, Clone)]
pub struct StripeInfo {
    pub range: Range<u64>,
    pub rows: u64,
    pub(super) footer_start: u64,
    pub(crate) stored: proto::StripeInformation,
}

/// How the file was written.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Layout {
    pub compression: Option<Compression>,
    /// The rows between index entries; 0 if there is no index.
    pub stride: u64,
    pub is_hybrid: bool,
    pub has_sound_bloom_filters: bool,
    pub writer: u32,
    pub writer_version: u32,
}

impl File {
    pub fn open(input: &Arc<dyn Input>) -> Result<Self> {
        let size = input.size();
        if size == 0 {
            // Hive leaves empty files for empty buckets.
            return Self::new(proto::Footer::default(), Layout::default(), 0..0);
        }
        let tail = input.read(size.saturating_sub(256)..size)?;
        let script = tail.split_last().and_then(|(length, rest)| rest.get(rest.len().checked_sub((*length).into())?..));
        let script_start = size - 1 - script.map_or(0, |script| script.len() as u64);
        let script = script.and_then(|script| proto::PostScript::decode(script).ok());
        let starts_with_magic = || input.read(0..size.min(3)).map(|start| start == MAGIC);
        let script = match script {
            Some(script) if script.magic() == MAGIC || (script.magic.is_none() && starts_with_magic()?) => script,
            _ if starts_with_magic()? => return Err(corrupt_data_error("it has no postscript")),
            _ => return Err(Error::execution("it is not an ORC file")),
        };
        if let [major @ (1..), minor, ..] = script.version[..] {
            return Err(Error::unsupported(format!("ORC file version {major}.{minor}")));
        }
        let Some(algorithm) = proto::COMPRESSIONS.get(script.compression() as usize) else {
            return Err(Error::unsupported(format!("ORC compression kind {}", script.compression())));
        };
        // A block's header has 23 bits for its length.
        let block_size = script.block_size.unwrap_or(256 << 10).min(1 << 23) as usize;
        let compression = algorithm.map(|algorithm| Compression { algorithm, block_size });

        let before =
            |end: u64, length: u64| end.checked_sub(length).ok_or_else(|| corrupt_data_error("its footer is too long"));
        let footer_start = before(script_start, script.footer_length())?;
        let metadata = before(footer_start, script.metadata_length())?..footer_start;
        let footer: proto::Footer =
            Stream::new(input.clone(), footer_start..script_start, compression).decode_message()?;
        if footer.types.is_empty() {
            return Err(corrupt_data_error("it has no types"));
        }
        if footer.encryption.is_some() {
            return Err(Error::unsupported("An encrypted ORC file"));
        }
        // Spark 2.4 has the writer version of Hive 3.1, but the hybrid calendar.
        let is_old_java = footer.writer() == writer_kind::JAVA
            && (script.writer_version() < HIVE_3
                || footer.user_metadata.iter().any(|item| item.name() == metadata_key::SPARK_VERSION));
        let layout = Layout {
            compression,
            stride: footer.row_index_stride().into(),
            is_hybrid: footer.calendar.map_or(is_old_java, |calendar| calendar == calendar_kind::HYBRID),
            // The C++ library hashed integers wrongly up to 1.7.0, the first version that names itself.
            has_sound_bloom_filters: footer.writer() != writer_kind::CPP
                || !matches!(footer.software_version().trim_end_matches("-SNAPSHOT"), "" | "1.6.11" | "1.7.0"),
            writer: footer.writer(),
            writer_version: script.writer_version(),
        };
        Self::new(footer, layout, metadata)
    }

    fn new(footer: proto::Footer, layout: Layout, metadata: Range<u64>) -> Result<Self> {
        let root = if footer.types.is_empty() { None } else { Some(schema::decode_schema(&footer.types, &mut 0, 0)?) };
        let (columns, first_id) = match root {
            None => (Vec::new(), 0),
            Some(HiveType::Struct(fields)) => (fields, 1),
            Some(other) => (vec![Column::new("_col0", other)], 0),
        };
        let ids = (columns.iter())
            .scan(first_id, |next, column| Some(std::mem::replace(next, *next + schema::count_columns(&column.ty))))
            .collect();
        let stripe = |stripe: &proto::StripeInformation| {
            let footer_start = stripe.offset().checked_add(stripe.index_length())?.checked_add(stripe.data_length())?;
            let end = footer_start.checked_add(stripe.footer_length()).filter(|end| *end <= metadata.start)?;
            (stripe.rows() < 1 << 40).then(|| StripeInfo {
                range: stripe.offset()..end,
                rows: stripe.rows(),
                footer_start,
                stored: stripe.clone(),
            })
        };
        let stripes: Option<Vec<_>> = footer.stripes.iter().map(stripe).collect();
        let stripes = stripes.ok_or_else(|| corrupt_data_error("a stripe lies past its end"))?;
        let rows = stripes.iter().fold(0u64, |rows, stripe| rows.saturating_add(stripe.rows));
        if footer.rows.is_some_and(|stored| stored != rows) {
            return Err(corrupt_data_error("its stripes do not add up to its rows"));
        }
        let stripe_statistics = (metadata, OnceLock::new());
        let proto::Footer { types, user_metadata, statistics, .. } = footer;
        Ok(Self { columns, rows, stripes, ids, layout, types, user_metadata, statistics, stripe_statistics })
    }

    pub fn is_from_skep(&self) -> bool {
        self.layout.writer == writer_kind::SKEP
    }

    /// Whether Skep 0.1.0 wrote the file. That version recorded no renames, and matched renamed columns by position.
    pub fn predates_column_history(&self) -> bool {
        self.is_from_skep() && self.user_metadata.iter().all(|item| item.name() != metadata_key::COLUMN_MATCHING)
    }

    /// The serialized types, or `None` if a file written with [`Self::columns`] could not hold the same values.
    pub fn encode_writable_schema(&self) -> Option<Vec<u8>> {
        let is_unbounded_decimal = |ty: &proto::Type| ty.kind() == type_kind::DECIMAL && ty.precision() == 0;
        let is_writable = self.types.first()?.kind() == type_kind::STRUCT
            && !self.columns.is_empty()
            && !self.types.iter().any(is_unbounded_decimal);
        is_writable.then(|| self.types.iter().flat_map(Message::encode_length_delimited_to_vec).collect())
    }

    /// The rows in a row group, if the file has an index.
    pub fn stride(&self) -> Option<u64> {
        Some(self.layout.stride).filter(|stride| *stride > 0)
    }

    pub fn open_stripe(self: &Arc<Self>, input: &Arc<dyn Input>, index: usize) -> Result<Stripe> {
        Stripe::open(self.clone(), input, self.stripes[index].clone())
    }

    pub fn get_statistics(&self, column: usize) -> ColumnSummary {
        self.decode_statistics(self.statistics.get(self.ids[column]), column)
    }

    pub fn get_stripe_statistics(&self, input: &Arc<dyn Input>, stripe: usize, column: usize) -> Result<ColumnSummary> {
        let metadata = self.metadata(input)?;
        let stripe = metadata.stripes.get(stripe).filter(|_| metadata.stripes.len() == self.stripes.len());
        Ok(self.decode_statistics(stripe.and_then(|stripe| stripe.columns.get(self.ids[column])), column))
    }

    pub fn compression(&self) -> Option<skep_codec::Algorithm> {
        self.layout.compression.map(|compression| compression.algorithm)
    }

    pub(crate) fn metadata(&self, input: &Arc<dyn Input>) -> Result<&proto::Metadata> {
        let (range, loaded) = &self.stripe_statistics;
        super::stripe::load_once(loaded, || {
            Stream::new(input.clone(), range.clone(), self.layout.compression).decode_message()
        })
    }

    /// Returns only the statistics that this file's writer is known to write correctly.
    pub(super) fn decode_statistics(&self, stored: Option<&proto::ColumnStatistics>, column: usize) -> ColumnSummary {
        let Some(stored) = stored else { return ColumnSummary::default() };
        let (ty, layout) = (&self.columns[column].ty, self.layout);
        let is_java = layout.writer == writer_kind::JAVA;
        let is_sound = |(min, max): &(Value, Value)| match ty {
            _ if min.partial_cmp(max).is_none_or(|order| order.is_gt()) => false,
            _ if layout.writer_version < HIVE_8732 => false,
            HiveType::Decimal(..=18, _) => !is_java || layout.writer_version != HIVE_3,
            HiveType::Date => !layout.is_hybrid || *min >= Value::Integer(FIRST_GREGORIAN_DAY.into()),
            HiveType::Timestamp | HiveType::TimestampLocalTz => {
                !(is_java || layout.is_hybrid) || *min >= Value::Integer(i128::from(FIRST_ZONED_SECOND) * 1_000_000_000)
            }
            _ => true,
        };
        // A decimal that does not fit its type is counted, but is read as NULL.
        let may_overflow = matches!(ty, HiveType::Decimal(..)) && is_java && layout.writer_version < HIVE_3;
        let bounds = decode_bounds(stored, ty).filter(is_sound);
        // A count of 0 represents a missing one unless it is consistent with all rows being NULL.
        let is_plausible = |count: &u64| *count > 0 || stored.has_null != Some(false);
        ColumnSummary { bounds, values: stored.values.filter(|count| !may_overflow && is_plausible(count)) }
    }
}
