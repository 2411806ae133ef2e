//! Partition lookups.

use std::collections::HashSet;

use skep_ddl::{Ident, PartitionKey};
use skep_metastore::{Partition, Table, partition_name};
use skep_types::{Error, Result};

use super::Catalog;
use crate::partition_codec::PartitionCodec;

/// A value, or `None` for any value, for each partition key of a table in order.
pub type PartitionValues = Vec<Option<String>>;

/// The partition property that Hive's ARCHIVE sets.
pub const ARCHIVED_PROPERTY: &str = "is_archived";

impl Catalog {
    pub fn partition_codec(&self) -> PartitionCodec<'_> {
        PartitionCodec { settings: &self.settings, zone: self.zone }
    }

    /// Returns the sorted names of the partitions that have `values`, which may omit trailing keys.
    pub async fn list_partition_names(&self, table: &Table, values: &[Option<String>]) -> Result<Vec<String>> {
        Ok(self.metastore().list_partition_names(table, values).await?)
    }

    /// Returns the partitions that [`Self::list_partition_names`] names.
    pub async fn list_partitions(&self, table: &Table, values: &[Option<String>]) -> Result<Vec<Partition>> {
        Ok(self.metastore().list_partitions(table, values).await?)
    }

    /// Returns those of the named partitions that exist, sorted by name.
    pub async fn get_partitions(&self, table: &Table, names: &[String]) -> Result<Vec<Partition>> {
        Ok(self.metastore().get_partitions(table, names).await?)
    }

    /// Checks a `PARTITION (…)` clause against the table, and returns its values as partition names spell them. Keys
    /// that it leaves out or leaves dynamic are `None`.
    pub fn resolve_partition_values(&self, table: &Table, spec: &[PartitionKey]) -> Result<PartitionValues> {
        let mut values = vec![None; table.partition_keys.len()];
        let mut seen = HashSet::new();
        for PartitionKey { column, value } in spec {
            let index = find_partition_key(table, column)?;
            if !seen.insert(index) {
                return Err(Error::semantic(format!("Partition column {} is given twice", column.name))
                    .with_offset(column.offset));
            }
            let key = &table.partition_keys[index];
            let value = value.as_deref().map(|value| self.partition_codec().normalize_value(key, value)).transpose();
            values[index] = value.map_err(|error| error.with_offset(column.offset))?;
        }
        Ok(values)
    }

    /// The name of the one partition that a clause with every key names.
    pub fn resolve_partition_name(&self, table: &Table, spec: &[PartitionKey]) -> Result<String> {
        let values = self.resolve_partition_values(table, spec)?;
        let pairs = table.partition_keys.iter().zip(&values).map(|(key, value)| match value {
            Some(value) => Ok((key.name.as_str(), value.as_str())),
            None => Err(Error::coded(10006, format!("Partition not found: no value is given for '{}'", key.name))),
        });
        Ok(partition_name::format_name(pairs.collect::<Result<Vec<_>>>()?))
    }

    /// The partitions that a clause names, which must be at least one unless it gives no value at all.
    pub async fn resolve_partitions(&self, table: &Table, spec: &[PartitionKey]) -> Result<Vec<Partition>> {
        let values = self.resolve_partition_values(table, spec)?;
        let partitions = self.metastore().list_partitions(table, &values).await?;
        if partitions.is_empty() && values.iter().any(Option::is_some) {
            return Err(partition_not_found_error(spec));
        }
        Ok(partitions)
    }
}

pub(crate) fn find_partition_key(table: &Table, column: &Ident) -> Result<usize> {
    if !table.is_partitioned() {
        let message = format!("Table {} is not a partitioned table, but a partition is given", table.key);
        return Err(Error::coded(10241, message).with_offset(column.offset));
    }
    table.partition_keys.iter().position(|key| key.name == column.name).ok_or_else(|| {
        let message = format!("Non-Partition column appears in the partition specification: {}", column.name);
        let keys = table.partition_keys.iter().map(|key| key.name.as_str());
        Error::coded(10098, message).with_offset(column.offset).with_suggestion(&column.name, keys)
    })
}

pub(crate) fn partition_not_found_error(spec: &[PartitionKey]) -> Error {
    let pair = |key: &PartitionKey| format!("{}={}", key.column.name, key.value.as_deref().unwrap_or("null"));
    Error::coded(10006, format!("Partition not found {{{}}}", spec.iter().map(pair).collect::<Vec<_>>().join(", ")))
}

/// Rejects a change to the files of a partition that ARCHIVE has packed.
pub fn reject_archived(partition: &Partition) -> Result<()> {
    if is_archived(partition) {
        let message = format!("Partition {} is archived", partition.name);
        return Err(Error::coded(10107, message).with_hint("Run ALTER TABLE … UNARCHIVE PARTITION first."));
    }
    Ok(())
}

pub fn is_archived(partition: &Partition) -> bool {
    partition.properties.get(ARCHIVED_PROPERTY).is_some_and(|value| value == "true")
}
