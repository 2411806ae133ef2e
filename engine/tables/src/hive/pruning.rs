//! Partition pruning: equalities in the metastore, and every other condition on the names that remain.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use skep_catalog::Catalog;
use skep_metastore::{Partition, Table, partition_name};
use skep_types::{HiveType, Result};

use crate::scan::PartitionFilter;

/// Returns the partitions of `table` that pass `filter`.
pub async fn prune_partitions(
    catalog: &Catalog,
    table: &Table,
    filter: &PartitionFilter<'_>,
) -> Result<Vec<Partition>> {
    let mut names = catalog.list_partition_names(table, &filter.required_values).await?;
    if let Some(predicate) = filter.predicate {
        let passes = predicate(parse_partition_names(catalog, table, &names)?)?;
        names = names.into_iter().zip(&passes).filter_map(|(name, passes)| passes?.then_some(name)).collect();
    }
    catalog.get_partitions(table, &names).await
}

/// Returns one array of typed values for each partition key. As in Hive 3, the default partition is NULL for every
/// type but strings.
pub fn parse_partition_names(catalog: &Catalog, table: &Table, names: &[impl AsRef<str>]) -> Result<Vec<ArrayRef>> {
    let columns = table.partition_keys.iter().enumerate().map(|(index, key)| {
        let texts = names.iter().map(|name| partition_name::parse_values(name.as_ref()).nth(index).unwrap_or_default());
        match key.ty.parse()? {
            HiveType::String => Ok(Arc::new(StringViewArray::from_iter_values(texts)) as ArrayRef),
            ty => catalog.partition_codec().parse_values(&ty, texts),
        }
    });
    columns.collect()
}
