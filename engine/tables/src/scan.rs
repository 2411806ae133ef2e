//! What planning a scan produces: partitions, each with its format and files.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use skep_formats::{Format, Source};
use skep_metastore::Storage;
use skep_types::Result;
use skep_warehouse::{DataFile, FilePath};

use crate::format_spec::FormatSpec;

/// How many files are fetched from a store ahead of the one being read.
pub const PREFETCHED_FILES: usize = 24;
/// Opening a file costs about as much as reading this many bytes.
pub const FILE_OPEN_COST: u64 = 4096;

/// Selects the partitions that a scan reads.
pub struct PartitionFilter<'a> {
    /// For each partition key, the text that it must have in a partition's name, if that is known.
    pub required_values: Vec<Option<String>>,
    pub predicate: Option<&'a PartitionPredicate>,
}

/// Accepts one array of values for each partition key, and returns which of those partitions pass.
pub type PartitionPredicate = dyn Fn(Vec<ArrayRef>) -> Result<BooleanArray> + Send + Sync;

/// An unpartitioned table, or one partition.
pub struct ScanPartition {
    /// Empty for a table.
    pub name: String,
    /// For each partition key, its one value.
    pub values: Vec<ArrayRef>,
    /// A partition's own.
    pub storage: Option<Arc<Storage>>,
    pub format: Arc<dyn Format>,
    /// Describes `format` to workers. A scan without it can run only in the server.
    pub format_spec: Option<Arc<FormatSpec>>,
    pub files: Vec<InputFile>,
}

#[derive(Debug, Clone)]
pub struct InputFile {
    pub file: DataFile,
    /// In an archive: the name of the file that was archived, and its bytes in `file`.
    pub member: Option<(String, Range<u64>)>,
}

impl fmt::Debug for ScanPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} files)", self.name, self.files.len())
    }
}

impl ScanPartition {
    pub fn unpartitioned(format: Arc<dyn Format>, files: Vec<InputFile>) -> Self {
        Self { name: String::new(), values: Vec::new(), storage: None, format, format_spec: None, files }
    }
}

impl InputFile {
    pub fn size(&self) -> u64 {
        self.member.as_ref().map_or(self.file.size(), |(_, range)| range.end - range.start)
    }

    pub fn name(&self) -> String {
        self.member.as_ref().map_or_else(|| self.file.name().into_owned(), |(name, _)| name.clone())
    }

    pub fn uri(&self) -> String {
        match (&self.member, self.file.path().parent()) {
            (Some((name, _)), Some(archive)) => format_har_uri(&archive, name),
            _ => self.file.uri(),
        }
    }

    /// Starts fetching from a store what `format` reads first: a footer, or else the start.
    pub fn prefetch(&self, format: &dyn Format) {
        let start = self.member.as_ref().map_or(0, |(_, range)| range.start);
        if self.size() > 0 {
            self.file.prefetch(if ["ORC", "PARQUET"].contains(&format.name()) {
                start + self.size() - 1
            } else {
                start
            });
        }
    }

    pub fn open(&self) -> Result<Arc<dyn Source>> {
        match &self.member {
            Some((_, range)) => self.file.open_range(self.uri(), range.clone()),
            None => self.file.open(),
        }
    }
}

/// The value of INPUT__FILE__NAME for a file in an archive.
fn format_har_uri(archive: &FilePath, name: &str) -> String {
    let store = archive.store().map(|store| format!("//{}", store.replace("://", "-"))).unwrap_or_default();
    format!("har:{store}{}/{name}", archive.without_store().display())
}
