//! A LOAD DATA whose rows must be distributed into partitions or buckets, and which therefore runs as an INSERT.

use std::sync::Arc;

use skep_hiveql::ast;
use skep_metastore::{Storage, Table, TableKey};
use skep_tables::hive::open_scan_format;
use skep_tables::{InputFile, ScanPartition};
use skep_types::Result;
use skep_warehouse::DataFile;

use super::{Binder, Bound, NamedColumn};
use crate::plan::{Op, Plan, TableScan};

pub struct LoadFiles {
    pub destination: ast::TableDestination,
    pub files: Vec<DataFile>,
    /// Whether the commit also removes `files`.
    pub removes_files: bool,
}

/// Returns the definition by which files are read for a load into `table`. As in Hive 3, their last columns are the
/// partition keys that have no value in `values`.
pub fn define_source_table(table: &Table, values: &[Option<String>]) -> Table {
    let mut storage = Storage { buckets: None, skew: None, ..table.storage.clone() };
    let dynamic_keys = table.partition_keys.iter().zip(values).filter(|(_, value)| value.is_none());
    storage.columns.extend(dynamic_keys.map(|(key, _)| key.clone()));
    let key = TableKey::new(&table.key.database, format!("{}_load_source", table.key.name));
    Table { key, storage, properties: table.properties.clone(), ..Table::default() }
}

impl LoadFiles {
    /// Returns a scan of the files, with the columns that an insert into `table` with partition `values` expects.
    pub(super) fn bind_source(&self, binder: &Binder, table: &Table, values: &[Option<String>]) -> Result<Bound> {
        let source = define_source_table(table, values);
        let format = open_scan_format(&binder.cx.catalog, &source, &source.storage)?;
        let files = self.files.iter().filter(|file| !file.is_lzo_index());
        let files = files.map(|file| InputFile { file: file.clone(), member: None }).collect();
        let mut scan = TableScan::new(source, &binder.vars)?;
        scan.partitions = Arc::new(vec![ScanPartition::unpartitioned(format, files)]);
        let columns = scan.columns().map(|var| NamedColumn::new(var.label(), var.clone())).collect();
        Ok(Bound { plan: Plan::leaf(Op::Scan(Box::new(scan))), columns })
    }
}
