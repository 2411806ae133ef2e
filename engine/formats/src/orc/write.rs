//! Writes an ORC file as the table's `orc.*` properties say. Each thread fills stripes of its own.

use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use skep_codec::{Algorithm, Effort};
use skep_orc::{EncodedStripe, StripeBuilder, WriteOptions, Writer};
use skep_types::{Error, Result};

use crate::table::Table;
use crate::{FileWriter, ThreadWriter};

pub const COMPRESSIONS: [(&str, Option<Algorithm>); 6] = [
    ("NONE", None),
    ("ZLIB", Some(Algorithm::Deflate)),
    ("SNAPPY", Some(Algorithm::Snappy)),
    ("LZ4", Some(Algorithm::Lz4)),
    ("ZSTD", Some(Algorithm::Zstd)),
    ("LZO", Some(Algorithm::Lzo)),
];
const STRATEGIES: [(&str, Effort); 2] = [("SPEED", Effort::Fast), ("COMPRESSION", Effort::Default)];
const STRIPE_BYTES: usize = 64 << 20;

pub struct OrcFile {
    pub options: WriteOptions,
    pub writer: Mutex<Writer<BufWriter<File>>>,
    stripe_bytes: usize,
}

impl OrcFile {
    pub fn new(table: Arc<Table>, file: File) -> Result<Self> {
        let stripe_bytes = table.get_number(&["orc.stripe.size", "hive.exec.orc.default.stripe.size"])?;
        let options = parse_options(&table)?;
        let writer = Writer::new(BufWriter::new(file), &table.columns, options.clone())?;
        Ok(Self { options, writer: Mutex::new(writer), stripe_bytes: stripe_bytes.unwrap_or(STRIPE_BYTES) })
    }

    pub fn append(&self, stripe: Option<EncodedStripe>) -> Result<()> {
        stripe.map_or(Ok(()), |stripe| self.writer.lock().append(&stripe))
    }
}

fn parse_options(table: &Table) -> Result<WriteOptions> {
    let default = WriteOptions::default();
    let compression = table.get_choice(&["orc.compress", "hive.exec.orc.default.compress"], &COMPRESSIONS)?;
    let effort = table.get_choice(&["orc.compression.strategy", "hive.exec.orc.compression.strategy"], &STRATEGIES)?;
    let block_size = table.get_number(&["orc.compress.size", "hive.exec.orc.default.buffer.size"])?;
    let stride = table.get_number::<u32>(&["orc.row.index.stride", "hive.exec.orc.default.row.index.stride"])?;
    let threshold =
        table.get_number(&["orc.dictionary.key.threshold", "hive.exec.orc.dictionary.key.size.threshold"])?;
    let false_positives = table.get_number(&["orc.bloom.filter.fpp"])?.unwrap_or(default.bloom_false_positives);
    if !(1e-9..1.0).contains(&false_positives) {
        return Err(Error::semantic("orc.bloom.filter.fpp must be between 0 and 1"));
    }
    let bloom_names = table.get_setting(&["orc.bloom.filter.columns"]).map_or("", |(_, names)| names);
    let has_bloom = |index: &usize| {
        bloom_names
            .split(',')
            .map(str::trim)
            .any(|name| name == "*" || name.eq_ignore_ascii_case(&table.columns[*index].name))
    };
    let is_indexed = table.get_flag("orc.create.index").unwrap_or(true);
    Ok(WriteOptions {
        compression: compression.unwrap_or(default.compression),
        effort: effort.unwrap_or(default.effort),
        block_size: block_size.unwrap_or(default.block_size).clamp(256, (1 << 23) - 1),
        stride: if is_indexed { stride.map_or(default.stride, |stride| stride.min(1 << 24) as usize) } else { 0 },
        dictionary_threshold: threshold.unwrap_or(default.dictionary_threshold),
        bloom_columns: (0..table.columns.len()).filter(has_bloom).collect(),
        bloom_false_positives: false_positives,
    })
}

impl FileWriter for OrcFile {
    fn create_thread_writer(self: Arc<Self>) -> Result<Box<dyn ThreadWriter>> {
        let stripe = self.writer.lock().stripe_builder();
        Ok(Box::new(OrcThreadWriter { file: self, stripe }))
    }

    fn finish(&self) -> Result<()> {
        self.writer.lock().finish()
    }
}

struct OrcThreadWriter {
    file: Arc<OrcFile>,
    stripe: StripeBuilder,
}

impl ThreadWriter for OrcThreadWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.file.append(self.stripe.write(batch)?)?;
        if self.stripe.size() >= self.file.stripe_bytes { self.flush() } else { Ok(()) }
    }

    fn buffered_bytes(&self) -> usize {
        self.stripe.size()
    }

    fn flush(&mut self) -> Result<()> {
        self.file.append(self.stripe.finish()?)
    }
}
