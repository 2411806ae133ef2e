//! Hive's file formats behind one reading and one writing interface.
//!
//! [`open`] turns a table's storage [`Descriptor`] into a [`Format`]. A format reads one byte range of a [`Source`]
//! for a [`ReadRequest`], and writes batches through the [`ThreadWriter`]s of a [`FileWriter`]. Listing, partitions, splits,
//! naming and committing belong to the engine. All of it blocks; none of it knows DataFusion.

mod avro;
mod cache;
mod check;
mod classes;
mod column_history;
mod compact;
mod container;
mod descriptor;
mod evolve;
mod field_span;
pub mod har;
mod in_order;
mod java_hash_map;
mod legacy_time;
mod malformed;
mod merge;
mod nan;
mod orc;
mod parquet;
mod prune;
mod registry;
mod request;
mod row_filter;
mod scan;
mod serde;
mod source;
mod statistics;
mod table;
#[cfg(test)]
mod tests;
mod varint;
mod write_behind;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
pub use cache::{ColumnCache, LiveDictionaries};
pub use classes::validate_output_format;
pub use column_history::ColumnHistory;
pub use descriptor::{Descriptor, Options, stored_as};
pub use malformed::{MalformedReport, SharedMalformedReport};
pub use merge::MergeInput;
pub use registry::{declared_columns, open};
pub use request::{CompareOp, Predicate, ReadRequest, RowFilter, RowTest};
use skep_types::Result;
pub use source::{FileIdentity, LocalFile, Source, SourceReader};
pub use statistics::{ColumnStatistics, FileStatistics};

/// Batches with exactly the Arrow types of the projected table columns. None of them is empty.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A file format with its SerDe, bound to a table's columns.
pub trait Format: Send + Sync {
    /// The format's name in STORED AS.
    fn name(&self) -> &'static str;

    /// Whether ranges other than the whole file may be read.
    fn is_splittable(&self, file_name: &str) -> bool;

    /// Reads the rows that belong to a byte range. However a file is split into ranges, each row belongs to one.
    fn read(&self, source: Arc<dyn Source>, range: Range<u64>, request: &ReadRequest) -> Result<Batches>;

    /// What the file's footer says, for the formats that have one.
    fn read_statistics(&self, _source: &Arc<dyn Source>) -> Result<Option<FileStatistics>> {
        Ok(None)
    }

    /// The name of the codec that a file is compressed with, in lower case, or `none`.
    fn detect_compression(&self, source: &Arc<dyn Source>) -> Result<String> {
        Ok(skep_codec::Codec::from_file_name(source.name()).map_or("none", skep_codec::Codec::name).into())
    }

    /// Rejects a file that clearly does not fit the table, naming the cause and the remedy.
    fn validate_file(&self, source: &Arc<dyn Source>) -> Result<()>;

    /// Describes what may be read differently than intended at the start of a file that passes [`Self::validate_file`].
    fn find_load_warnings(&self, _source: &Arc<dyn Source>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The extension of the files that this format writes: empty, or such as `.gz`.
    fn extension(&self) -> &'static str;

    /// Starts writing into an empty file.
    fn create_writer(&self, file: File) -> Result<Arc<dyn FileWriter>>;

    /// A key that is equal for non-empty files that can be merged without losing a value, or `None` if `source`
    /// cannot be merged. With `is_sorted`, the merge will have a [`MergeInput::row_order`].
    fn get_merge_key(&self, _source: &Arc<dyn Source>, _is_sorted: bool) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Writes everything that the input files store to `output`, whether or not the table declares it.
    fn merge_files(&self, _input: MergeInput, _output: File) -> Result<()> {
        Err(skep_types::Error::unsupported(format!("Merging {} files", self.name())))
    }

    /// Whether reading the table's columns from a non-empty file and writing them again is known to keep every value.
    fn is_rewrite_lossless(&self, _source: &Arc<dyn Source>) -> Result<bool> {
        Ok(false)
    }
}

/// One file being written, by any number of threads.
pub trait FileWriter: Send + Sync {
    fn create_thread_writer(self: Arc<Self>) -> Result<Box<dyn ThreadWriter>>;

    /// Completes the file, after every thread writer has been flushed. The caller syncs it.
    fn finish(&self) -> Result<()>;
}

/// One thread's writer for a shared file. It encodes and compresses on that thread, and keeps its rows in order.
pub trait ThreadWriter: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    fn buffered_bytes(&self) -> usize;

    /// Appends the buffered rows to the file. The writer stays usable. Dropping it does not flush it.
    fn flush(&mut self) -> Result<()>;
}
