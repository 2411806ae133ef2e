//! Table formats: which files a scan reads, and how a write's files become a part of a table.
//!
//! The planner and the executor see only [`TableFormat`], which [`get_table_format`] chooses for a table.

mod directory;
mod evolve;
mod format;
mod format_spec;
pub mod hive;
mod scan;
pub mod splits;

pub use directory::OutputDirectory;
pub use format::{StagedFiles, TableDestination, TableFormat, TableWrite, WriteMode};
pub use format_spec::{FormatSpec, OutputFormats};
pub use scan::{InputFile, PREFETCHED_FILES, PartitionFilter, PartitionPredicate, ScanPartition};

/// Every table has Hive's plain layout: the catalog rejects transactional tables and storage handlers.
pub fn get_table_format(_table: &skep_metastore::Table) -> &'static dyn TableFormat {
    &hive::HiveTableFormat
}
