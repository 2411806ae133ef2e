//! Where a write's rows go.

use std::fmt;
use std::sync::Arc;

use skep_catalog::{Catalog, parse_columns};
use skep_metastore::Storage;
use skep_tables::{OutputDirectory, TableDestination, TableWrite, get_table_format};
use skep_types::{Column, Result};

use super::Var;

#[derive(Clone)]
pub struct WriteTarget {
    pub destination: Destination,
    /// The columns that go into the files.
    pub data: Vec<Var>,
    /// The values of the dynamic partition keys.
    pub dynamic_keys: Vec<Var>,
    /// The number of each row's bucket, or of its file under DISTRIBUTE BY.
    pub file_number: Option<Var>,
}

#[derive(Clone)]
pub enum Destination {
    Table(Box<TableDestination>),
    Directory(OutputDirectory, Box<Storage>),
}

impl WriteTarget {
    pub fn name(&self) -> String {
        match &self.destination {
            Destination::Table(destination) => destination.table.key.to_string(),
            Destination::Directory(directory, _) => directory.uri.clone(),
        }
    }

    /// The columns that the sink accepts, in order.
    pub fn vars(&self) -> Vec<Var> {
        self.data.iter().chain(&self.dynamic_keys).chain(&self.file_number).cloned().collect()
    }

    pub fn as_table(&self) -> Option<&TableDestination> {
        if let Destination::Table(destination) = &self.destination { Some(destination) } else { None }
    }

    pub fn parse_file_columns(&self) -> Result<Vec<Column>> {
        parse_columns(match &self.destination {
            Destination::Table(destination) => &destination.table.storage.columns,
            Destination::Directory(_, storage) => &storage.columns,
        })
    }

    pub fn begin_write(&self, catalog: &Catalog) -> Result<Arc<dyn TableWrite>> {
        match &self.destination {
            Destination::Table(destination) => get_table_format(&destination.table).begin_write(catalog, destination),
            Destination::Directory(directory, storage) => directory.begin_write(catalog, storage),
        }
    }
}

impl fmt::Debug for WriteTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())
    }
}
