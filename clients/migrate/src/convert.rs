//! Converts a source table's definition to one that reads the same files and can never delete them.

use skep_metastore::{MIGRATED_FROM, Partition, Table, TableKind};

use crate::{Options, Result};

/// The prefixes of the properties that are not migrated, including those that make DROP delete files.
const EXCLUDED_PROPERTIES: [&str; 6] = [
    "external.table.purge",
    "auto.purge",
    "EXTERNAL",
    "TRANSLATED_TO_EXTERNAL",
    "skep.migrated.",
    "discover.partitions",
];
const VOLATILE_PROPERTIES: [&str; 9] = [
    "COLUMN_STATS_ACCURATE",
    "last_modified_",
    "numFiles",
    "numPartitions",
    "numRows",
    "rawDataSize",
    "spark.sql.statistics.",
    "totalSize",
    "transient_lastDdlTime",
];

pub fn is_volatile_property(property: &str) -> bool {
    VOLATILE_PROPERTIES.iter().any(|start| property.starts_with(start))
}

pub fn convert_table(source_table: &Table, options: &Options) -> Result<Table> {
    let property = |key| source_table.properties.get(key).map(String::as_str);
    if property("transactional").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err("It is transactional (ACID). Copy it to an external table in Hive first".into());
    }
    if let Some(handler) = property("storage_handler") {
        return Err(format!("It is kept by the storage handler {handler}, and not in plain files"));
    }
    // Spark gives such a table a placeholder column and directory, or tracks its live files in a transaction log.
    if let Some(provider) = property("spark.sql.sources.provider")
        && (source_table.location.ends_with("__PLACEHOLDER__")
            || ["delta", "hudi"].contains(&&*provider.to_lowercase()))
    {
        return Err(format!("It is a {provider} table that only Spark reads"));
    }
    let mut table = Table {
        constraints: Vec::new(),
        location: map_location(&source_table.location, options),
        ..source_table.clone()
    };
    table
        .properties
        .retain(|key, _| !is_volatile_property(key) && !EXCLUDED_PROPERTIES.iter().any(|start| key.starts_with(start)));
    table.properties.insert(MIGRATED_FROM.into(), options.origin.clone());
    if table.view.is_none() {
        table.kind = TableKind::External;
        // A table without this property predates Hive 3, whereas Skep would default to the newer hash function.
        table.properties.entry("bucketing_version".into()).or_insert("1".into());
        for properties in [&mut table.properties, &mut table.storage.serde_properties] {
            properties.entry("avro.schema.url".into()).and_modify(|url| *url = map_location(url, options));
        }
    }
    Ok(table)
}

pub fn convert_partitions(mut partitions: Vec<Partition>, options: &Options) -> Result<Vec<Partition>> {
    for partition in &mut partitions {
        let is_archived = partition.properties.get("is_archived").is_some_and(|value| value == "true");
        if is_archived || partition.location.starts_with("har:") {
            return Err(format!("Its partition {} is archived. UNARCHIVE it first", partition.name));
        }
        partition.location = map_location(&partition.location, options);
    }
    Ok(partitions)
}

/// Applies the `--map-location` entry with the longest directory prefix that matches `location`.
pub fn map_location(location: &str, options: &Options) -> String {
    let candidates = options.mapped_locations.iter().filter_map(|(from, to)| {
        let rest = location.strip_prefix(from.trim_end_matches('/'))?;
        (rest.is_empty() || rest.starts_with('/')).then_some((rest, to.trim_end_matches('/')))
    });
    candidates.min_by_key(|(rest, _)| rest.len()).map_or(location.into(), |(rest, to)| format!("{to}{rest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_complete_path_components_are_mapped() {
        let pairs = [("hdfs://nn/", "file:/mnt"), ("hdfs://nn/logs", "s3a://logs/")];
        let options =
            Options { mapped_locations: pairs.map(|(a, b)| (a.into(), b.into())).into(), ..Default::default() };
        let locations =
            ["hdfs://nn/logs/a", "hdfs://nn/logs2", "hdfs://nn2/a"].map(|location| map_location(location, &options));
        assert_eq!(locations, ["s3a://logs/a", "file:/mnt/logs2", "hdfs://nn2/a"]);
    }

    #[test]
    fn tables_that_are_not_plain_files_are_rejected() {
        for (key, value) in
            [("transactional", "TRUE"), ("storage_handler", "H"), ("spark.sql.sources.provider", "delta")]
        {
            let source_table = Table { properties: [(key.into(), value.into())].into(), ..Table::default() };
            assert!(convert_table(&source_table, &Options::default()).is_err(), "{key}");
        }
    }
}
