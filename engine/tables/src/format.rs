//! The interface between the engine and a table's layout of files.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use skep_catalog::{Catalog, PartitionValues};
use skep_formats::Format;
use skep_metastore::Table;
use skep_types::Result;
use skep_warehouse::{Commit, FilePath, Snapshot, Staging};

use crate::format_spec::OutputFormats;
use crate::scan::{PartitionFilter, ScanPartition};

/// Decides which files make up a table, and how new files become a part of it. File formats are below it.
pub trait TableFormat: Send + Sync {
    /// Lists the partitions that pass `filter` at `snapshot`, with their files. They stay readable after the
    /// snapshot is dropped.
    fn plan_scan<'a>(
        &self,
        catalog: &'a Catalog,
        snapshot: &'a Snapshot,
        filter: &'a PartitionFilter<'a>,
    ) -> BoxFuture<'a, Result<Vec<ScanPartition>>>;

    /// Begins a write, which changes nothing before its commit.
    fn begin_write(&self, catalog: &Catalog, destination: &TableDestination) -> Result<Arc<dyn TableWrite>>;
}

/// One write to a table or directory.
pub trait TableWrite: Send + Sync {
    /// Creates the directory in which the new files wait for the commit.
    fn create_staging(&self) -> Result<Staging>;

    /// Returns the format of the new files of a partition. The name is empty where there are no partitions. This blocks.
    fn get_file_format(&self, partition_name: &str) -> Result<Arc<dyn Format>>;

    /// Returns what [`Self::get_file_format`] would return for every partition, for writers that have no catalog.
    fn describe_file_formats(&self) -> BoxFuture<'_, Result<OutputFormats>>;

    /// Adds to `commit` the file moves and catalog changes that publish `files`.
    fn add_to_commit<'a>(&'a self, commit: &'a mut Commit, files: StagedFiles) -> BoxFuture<'a, Result<()>>;
}

#[derive(Clone)]
pub struct TableDestination {
    pub table: Table,
    /// `None` for each dynamic key.
    pub values: PartitionValues,
    pub mode: WriteMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    Append,
    Overwrite,
    /// INSERT OVERWRITE … IF NOT EXISTS.
    NewPartitionOnly,
    /// The commit also creates the table.
    Create,
}

pub struct StagedFiles {
    pub staging: Staging,
    /// The files of each partition, which may be none.
    pub partitions: BTreeMap<String, Vec<FilePath>>,
    pub row_count: u64,
}

impl TableDestination {
    pub fn new(table: Table, values: PartitionValues, mode: WriteMode) -> Self {
        Self { table, values, mode }
    }
}

impl StagedFiles {
    pub fn file_count(&self) -> usize {
        self.partitions.values().map(Vec::len).sum()
    }
}
