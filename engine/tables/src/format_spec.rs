//! File formats as data, which a worker can open without a catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skep_catalog::Catalog;
use skep_formats::{Descriptor, Format, Options};
use skep_metastore::{Field, Storage, Table};
use skep_types::Result;

use crate::evolve;

#[derive(Clone, Serialize, Deserialize)]
pub struct FormatSpec {
    descriptor: Descriptor,
    file_columns: Vec<Field>,
    /// The columns of the batches that the format reads or writes.
    table_columns: Vec<Field>,
}

/// The formats of the files that one write creates.
#[derive(Clone, Serialize, Deserialize)]
pub struct OutputFormats {
    pub default: FormatSpec,
    /// The partitions with another format, by name. An error applies only if that partition receives rows.
    pub partitions: BTreeMap<String, Result<FormatSpec>>,
}

impl FormatSpec {
    /// Describes the format that reads files stored as `storage` into the current columns of `table`.
    pub fn for_scan(catalog: &Catalog, table: &Table, storage: &Storage) -> Result<Self> {
        Ok(Self { table_columns: table.storage.columns.clone(), ..Self::for_write(catalog, table, storage)? })
    }

    /// Describes the format that writes the columns of `storage`.
    pub fn for_write(catalog: &Catalog, table: &Table, storage: &Storage) -> Result<Self> {
        let descriptor = catalog.get_descriptor(table, storage)?;
        Ok(Self { descriptor, file_columns: storage.columns.clone(), table_columns: storage.columns.clone() })
    }

    pub fn open(&self, options: &Options) -> Result<Arc<dyn Format>> {
        evolve::open(&self.descriptor, &self.file_columns, &self.table_columns, options)
    }
}

impl OutputFormats {
    pub fn open(&self, partition_name: &str, options: &Options) -> Result<Arc<dyn Format>> {
        let spec = self.partitions.get(partition_name).map_or(Ok(&self.default), Result::as_ref);
        spec.map_err(Clone::clone)?.open(options)
    }
}
