//! The scan of a table. The binder creates it, and the optimizer pushes filters into it and lists its files. From
//! then on it needs neither the catalog nor the files to stay unchanged.

use std::sync::Arc;

use datafusion_expr::Expr;
use skep_metastore::Table;
use skep_tables::splits::{self, SampleSize};
use skep_tables::{InputFile, ScanPartition};
use skep_types::{HiveType, Result};

use crate::plan::{self, Var, Vars, expr};

#[derive(Debug, Clone)]
pub struct TableScan {
    pub table: Arc<Table>,
    pub data_columns: Vec<Var>,
    pub partition_keys: Vec<Var>,
    /// INPUT__FILE__NAME.
    pub file_name: Var,
    /// Each uses either data columns or partition keys, and the scan applies it exactly.
    pub filters: Vec<Expr>,
    pub sample_size: Option<SampleSize>,
    /// The table itself, or the partitions that pass the filters. Empty until the files are resolved, unless
    /// the statement itself names them.
    pub partitions: Arc<Vec<ScanPartition>>,
}

impl TableScan {
    pub fn new(table: Table, vars: &Vars) -> Result<Self> {
        let vars_of = |fields: &[skep_metastore::Field]| -> Result<Vec<Var>> {
            fields.iter().map(|field| Ok(vars.create(&field.name, field.ty.parse()?))).collect()
        };
        Ok(Self {
            data_columns: vars_of(&table.storage.columns)?,
            partition_keys: vars_of(&table.partition_keys)?,
            file_name: vars.create("input__file__name", HiveType::String),
            table: Arc::new(table),
            filters: Vec::new(),
            sample_size: None,
            partitions: Arc::default(),
        })
    }

    /// The columns of `SELECT *`.
    pub fn columns(&self) -> impl Iterator<Item = &Var> {
        self.data_columns.iter().chain(&self.partition_keys)
    }

    pub fn vars(&self) -> impl Iterator<Item = &Var> {
        self.columns().chain([&self.file_name])
    }

    pub fn vars_mut(&mut self) -> impl Iterator<Item = &mut Var> {
        self.data_columns.iter_mut().chain(&mut self.partition_keys).chain([&mut self.file_name])
    }

    pub fn row_filters(&self) -> impl Iterator<Item = &Expr> {
        let keys = plan::ids(&self.partition_keys);
        self.filters.iter().filter(move |filter| !expr::uses_any(filter, &keys))
    }

    pub fn partition_filters(&self) -> Vec<Expr> {
        let keys = plan::ids(&self.partition_keys);
        self.filters.iter().filter(|filter| expr::uses_any(filter, &keys)).cloned().collect()
    }

    pub fn files(&self) -> impl Iterator<Item = (&ScanPartition, &InputFile)> {
        self.partitions.iter().flat_map(|part| part.files.iter().map(move |file| (part, file)))
    }

    pub fn file_count(&self) -> usize {
        splits::count_files(&self.partitions)
    }

    pub fn bytes(&self) -> u64 {
        splits::count_bytes(&self.partitions)
    }

    /// The cost of reading the files, in bytes.
    pub fn read_cost(&self) -> u64 {
        splits::estimate_read_cost(&self.partitions)
    }
}
