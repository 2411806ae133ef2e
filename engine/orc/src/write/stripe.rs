//! Gathers rows into a stripe.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Decimal128Type;
use rayon::prelude::*;
use skep_types::calendar::NANOS_PER_SECOND;
use skep_types::{Column, HiveType, Result};

use super::column::{ColumnWriter, EncodedColumn};
use super::{WriteOptions, stream};
use crate::proto;
use crate::statistics::StatisticsBuilder;

/// How many rows are encoded at a time when there is no index.
const UNINDEXED_GROUP: usize = 10_000;

pub struct StripeBuilder {
    columns: Vec<Column>,
    options: Arc<WriteOptions>,
    /// Made at a stripe's first row.
    root: Option<ColumnWriter>,
    rows: usize,
    /// ORC cannot hold a fraction of the second before 1970 began in UTC. So that no timestamp changes, a stripe that
    /// has one is written in a zone this many hours east, where that second has another name.
    zone_hours: i64,
}

pub struct EncodedStripe {
    pub(crate) parts: Vec<Vec<u8>>,
    pub(crate) info: proto::StripeInformation,
    pub(crate) statistics_builders: Vec<StatisticsBuilder>,
}

impl StripeBuilder {
    pub(super) fn new(columns: &[Column], options: Arc<WriteOptions>) -> Self {
        Self { columns: columns.to_vec(), options, root: None, rows: 0, zone_hours: 0 }
    }

    /// About how much memory the stripe takes so far.
    pub fn size(&self) -> usize {
        self.root.as_ref().map_or(0, ColumnWriter::size)
    }

    /// Adds rows. If they cannot join the stripe so far, that stripe is finished and returned.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Option<EncodedStripe>> {
        let loses = |hours: i64| {
            self.columns.iter().zip(batch.columns()).any(|(column, array)| has_lost_second(array, &column.ty, hours))
        };
        let mut finished = None;
        if loses(self.zone_hours) {
            let hours = (0..=14).find(|hours| !loses(*hours)).unwrap_or(0);
            finished = self.finish()?;
            self.zone_hours = hours;
        }
        let group_rows = self.group_rows();
        let mut done = 0;
        while done < batch.num_rows() {
            let root = self.root.get_or_insert_with(|| new_root(&self.columns, &self.options));
            let rows = (batch.num_rows() - done).min(group_rows - self.rows % group_rows);
            if self.rows.is_multiple_of(group_rows) {
                root.start_group()?;
            }
            root.add_rows(rows);
            for (writer, array) in root.children.iter_mut().zip(batch.columns()) {
                writer.write(&array.slice(done, rows), self.zone_hours * 3600)?;
            }
            (done, self.rows) = (done + rows, self.rows + rows);
            if self.rows.is_multiple_of(group_rows) {
                root.end_group()?;
            }
        }
        Ok(finished)
    }

    fn group_rows(&self) -> usize {
        if self.options.stride == 0 { UNINDEXED_GROUP } else { self.options.stride }
    }

    /// Encodes the stripe, if it has rows, and starts another.
    pub fn finish(&mut self) -> Result<Option<EncodedStripe>> {
        let Some(mut root) = self.root.take() else { return Ok(None) };
        let (rows, options) = (std::mem::take(&mut self.rows), &*self.options);
        if !rows.is_multiple_of(self.group_rows()) {
            root.end_group()?;
        }
        let fields = std::mem::take(&mut root.children);
        let fields: Vec<_> = if rows < UNINDEXED_GROUP {
            fields.into_iter().map(|field| field.finish(options)).collect::<Result<_>>()?
        } else {
            fields.into_par_iter().map(|field| field.finish(options)).collect::<Result<_>>()?
        };
        let mut columns: Vec<_> = root.finish(options)?.into_iter().chain(fields.into_iter().flatten()).collect();

        let mut footer = proto::StripeFooter {
            columns: columns.iter().map(|column| column.encoding.clone()).collect(),
            // These zones' signs are the reverse of the usual.
            writer_zone: Some(if self.zone_hours == 0 { "UTC".into() } else { format!("Etc/GMT-{}", self.zone_hours) }),
            streams: Vec::new(),
        };
        let mut parts = Vec::new();
        let mut lay_out = |section: fn(&mut EncodedColumn) -> &mut Vec<stream::Encoded>| {
            let mut total = 0;
            for (id, column) in columns.iter_mut().enumerate() {
                for stream in section(column).drain(..) {
                    let length = stream.bytes.len() as u64;
                    footer.streams.push(proto::Stream {
                        kind: Some(stream.kind),
                        column: Some(id as u32),
                        length: Some(length),
                    });
                    parts.push(stream.bytes);
                    total += length;
                }
            }
            Some(total)
        };
        let (index_length, data_length) = (lay_out(|column| &mut column.index), lay_out(|column| &mut column.data));
        let footer = stream::encode_message(&footer, options)?;
        let footer_length = Some(footer.len() as u64);
        parts.push(footer);
        let info = proto::StripeInformation {
            offset: None,
            index_length,
            data_length,
            footer_length,
            rows: Some(rows as u64),
        };
        Ok(Some(EncodedStripe {
            parts,
            info,
            statistics_builders: columns.into_iter().map(|column| column.statistics_builder).collect(),
        }))
    }
}

fn new_root(columns: &[Column], options: &WriteOptions) -> ColumnWriter {
    let mut root = ColumnWriter::new(&HiveType::Struct(Vec::new()), options, false);
    let field = |(index, column): (usize, &Column)| {
        ColumnWriter::new(&column.ty, options, options.bloom_columns.contains(&index))
    };
    root.children = columns.iter().enumerate().map(field).collect();
    root
}

/// Whether a timestamp falls in the second that a zone `hours` east of UTC cannot hold.
fn has_lost_second(array: &ArrayRef, ty: &HiveType, hours: i64) -> bool {
    let members = |types: Vec<&HiveType>, arrays: &[ArrayRef]| {
        types.into_iter().zip(arrays).any(|(ty, array)| has_lost_second(array, ty, hours))
    };
    match ty {
        HiveType::Timestamp => {
            let end = i128::from(hours) * 3600 * NANOS_PER_SECOND;
            let lost = end - NANOS_PER_SECOND + 1_000_000..end;
            array.as_primitive::<Decimal128Type>().values().iter().any(|nanos| lost.contains(nanos))
        }
        HiveType::Array(element) => has_lost_second(array.as_list::<i32>().values(), element, hours),
        HiveType::Map(key, value) => members(vec![key, value], array.as_list::<i32>().values().as_struct().columns()),
        HiveType::Struct(_) => members(crate::schema::get_child_types(ty), array.as_struct().columns()),
        HiveType::Union(_) => members(crate::schema::get_child_types(ty), &array.as_struct().columns()[1..]),
        _ => false,
    }
}
