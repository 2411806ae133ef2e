//! Writing: stripes are encoded independently, on any thread, and then appended to the file.

mod column;
mod dictionary;
mod raw_stripe;
mod stream;
mod strings;
mod stripe;

use std::io::Write;
use std::sync::Arc;

pub use dictionary::Dictionary;
use prost::Message;
use skep_codec::{Algorithm, Effort};
use skep_types::{Column, HiveType, Result};
pub use stripe::{EncodedStripe, StripeBuilder};

use crate::proto::{self, calendar_kind, metadata_key, writer_kind};
use crate::statistics::StatisticsBuilder;
use crate::{File, MAGIC, schema};

/// The defaults are Hive's.
#[derive(Debug, Clone)]
pub struct WriteOptions {
    pub compression: Option<Algorithm>,
    pub effort: Effort,
    /// The uncompressed size of a compressed block; less than 8 MiB.
    pub block_size: usize,
    /// The rows in a row group; 0 for no index.
    pub stride: usize,
    /// Strings get a dictionary unless more than this fraction of their first row group is distinct.
    pub dictionary_threshold: f64,
    /// The top-level columns that get bloom filters.
    pub bloom_columns: Vec<usize>,
    pub bloom_false_positives: f64,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            compression: Some(Algorithm::Deflate),
            effort: Effort::Fast,
            block_size: 256 << 10,
            stride: 10_000,
            dictionary_threshold: 0.8,
            bloom_columns: Vec::new(),
            bloom_false_positives: 0.05,
        }
    }
}

pub struct Writer<W> {
    output: W,
    options: Arc<WriteOptions>,
    columns: Vec<Column>,
    footer: proto::Footer,
    metadata: proto::Metadata,
    /// The type and statistics of each ORC column.
    totals: Vec<(HiveType, StatisticsBuilder)>,
    offset: u64,
    predates_column_history: bool,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W, columns: &[Column], options: WriteOptions) -> Result<Self> {
        let root = HiveType::Struct(columns.to_vec());
        let mut footer = proto::Footer {
            header_length: Some(MAGIC.len() as u64),
            rows: Some(0),
            row_index_stride: Some(options.stride as u32),
            writer: Some(writer_kind::SKEP),
            calendar: Some(calendar_kind::PROLEPTIC),
            software_version: Some(concat!("skep ", env!("CARGO_PKG_VERSION")).into()),
            ..Default::default()
        };
        schema::encode_schema(&root, &mut footer.types)?;
        let (mut totals, mut unvisited) = (Vec::new(), vec![&root]);
        while let Some(ty) = unvisited.pop() {
            totals.push((ty.clone(), StatisticsBuilder::default()));
            unvisited.extend(schema::get_child_types(ty).into_iter().rev());
        }
        output.write_all(MAGIC)?;
        let (options, metadata, offset) = (Arc::new(options), proto::Metadata::default(), MAGIC.len() as u64);
        Ok(Self {
            output,
            options,
            columns: columns.to_vec(),
            footer,
            metadata,
            totals,
            offset,
            predates_column_history: false,
        })
    }

    /// Copies the type attributes and user metadata of `file`, which must have this writer's columns.
    pub fn inherit_footer(&mut self, file: &File) {
        self.footer.types.clone_from(&file.types);
        self.footer.user_metadata.clone_from(&file.user_metadata);
        self.footer.user_metadata.retain(|item| item.name() != metadata_key::COLUMN_MATCHING);
        self.predates_column_history = file.predates_column_history();
    }

    /// Drops the inherited user metadata that `file` does not have.
    pub fn retain_common_metadata(&mut self, file: &File) {
        self.footer.user_metadata.retain(|item| file.user_metadata.contains(item));
    }

    pub fn stripe_builder(&self) -> StripeBuilder {
        StripeBuilder::new(&self.columns, self.options.clone())
    }

    pub fn append(&mut self, stripe: &EncodedStripe) -> Result<()> {
        stripe.parts.iter().try_for_each(|part| self.output.write_all(part))?;
        let info = proto::StripeInformation { offset: Some(self.offset), ..stripe.info.clone() };
        self.offset += info.index_length() + info.data_length() + info.footer_length();
        self.footer.rows = Some(self.footer.rows() + info.rows());
        self.footer.stripes.push(info);
        let mut columns = Vec::new();
        for ((ty, total), statistics) in self.totals.iter_mut().zip(&stripe.statistics_builders) {
            total.merge(statistics);
            columns.push(statistics.to_proto(ty));
        }
        self.metadata.stripes.push(proto::StripeStatistics { columns });
        Ok(())
    }

    /// Writes the file's tail. Call it once.
    pub fn finish(&mut self) -> Result<()> {
        /// Tells readers that statistics and bloom filters have none of the faults of early writers.
        const WRITER_VERSION: u32 = 6;
        if !self.predates_column_history {
            let name = Some(metadata_key::COLUMN_MATCHING.into());
            self.footer.user_metadata.push(proto::UserMetadataItem { name, value: Some(b"name".into()) });
        }
        self.footer.content_length = Some(self.offset);
        self.footer.statistics = self.totals.iter().map(|(ty, total)| total.to_proto(ty)).collect();
        let metadata = stream::encode_message(&self.metadata, &self.options)?;
        let footer = stream::encode_message(&self.footer, &self.options)?;
        let compression = proto::COMPRESSIONS.iter().position(|kind| *kind == self.options.compression);
        let script = proto::PostScript {
            footer_length: Some(footer.len() as u64),
            compression: compression.map(|kind| kind as u32),
            block_size: Some(self.options.block_size as u64),
            version: vec![0, 12],
            metadata_length: Some(metadata.len() as u64),
            writer_version: Some(WRITER_VERSION),
            magic: Some(MAGIC.into()),
        };
        let script = script.encode_to_vec();
        self.output.write_all(&[&metadata[..], &footer, &script, &[script.len() as u8]].concat())?;
        Ok(self.output.flush()?)
    }
}
