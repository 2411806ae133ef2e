//! Reads many partitions at once from Hive's plan for a query on them.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use skep_metastore::ddl::{quote_identifier, quote_literal};
use skep_metastore::{Table, partition_name};

use crate::convert::is_volatile_property;
use crate::session::format_table_name;

pub struct PlannedPartition {
    pub location: String,
    /// Equal for partitions that have the same storage.
    pub layout: String,
}

/// Returns an EXPLAIN that covers at least `partitions`. With LIMIT, Hive plans a plain fetch for a table of any size.
pub fn build_explain_statement(table: &Table, partitions: &[String]) -> String {
    let condition = |(index, key): (usize, &skep_metastore::Field)| {
        let values = partitions.iter().filter_map(|name| partition_name::parse_values(name).nth(index));
        let values: BTreeSet<_> = values.map(|value| quote_literal(&value)).collect();
        format!("CAST({} AS string) IN ({})", quote_identifier(&key.name), Vec::from_iter(values).join(", "))
    };
    let conditions: Vec<_> = table.partition_keys.iter().enumerate().map(condition).collect();
    format!(
        "EXPLAIN FORMATTED EXTENDED SELECT * FROM {} WHERE {} LIMIT 1",
        format_table_name(&table.key),
        conditions.join(" AND ")
    )
}

/// Returns the partitions that a plan describes, by name. The result is empty if `text` is not a Hive plan.
pub fn parse_partitions(table: &Table, text: &str) -> HashMap<String, PlannedPartition> {
    let plan: Value = serde_json::from_str(text).unwrap_or_default();
    let described = plan["STAGE PLANS"]["Stage-0"]["Fetch Operator"]["Partition Description:"].as_array();
    described.into_iter().flatten().filter_map(|entry| parse_partition(table, &entry["Partition"])).collect()
}

fn parse_partition(table: &Table, entry: &Value) -> Option<(String, PlannedPartition)> {
    let keys = table.partition_keys.iter().map(|key| key.name.as_str());
    let pairs = keys.map(|key| Some((key, entry["partition values:"][key].as_str()?)));
    let name = partition_name::format_name(pairs.collect::<Option<Vec<_>>>()?);
    let properties = entry["properties:"].as_object()?;
    // Without its column types, a partition's layout cannot be compared with others.
    properties.get("columns.types")?;
    let significant = properties.iter().filter(|(key, _)| *key != "location" && !is_volatile_property(key));
    let layout = format!("{} {} {:?}", entry["input format:"], entry["serde:"], significant.collect::<Vec<_>>());
    Some((name, PlannedPartition { location: properties.get("location")?.as_str()?.into(), layout }))
}

#[cfg(test)]
mod tests {
    use skep_metastore::Field;

    use super::*;

    #[test]
    fn partitions_are_grouped_by_their_storage() {
        let entry = |value: &str, delimiter: &str, files: u8| {
            format!(
                r#"{{"Partition":{{"input format:":"I","partition values:":{{"dt":"{value}"}},"properties:":{{"columns.types":
                "int","field.delim":"{delimiter}","location":"file:/{value}","numFiles":"{files}"}},"serde:":"S"}}}}"#
            )
        };
        let entries = [entry("a:b", ",", 1), entry("2", ",", 2), entry("3", " ", 1)].join(",");
        let text =
            format!(r#"{{"STAGE PLANS":{{"Stage-0":{{"Fetch Operator":{{"Partition Description:":[{entries}]}}}}}}}}"#);
        let table = Table { partition_keys: vec![Field::new("dt", "string")], ..Table::default() };
        let found = parse_partitions(&table, &text);
        assert_eq!(found["dt=a%3Ab"].location, "file:/a:b");
        assert_eq!(found["dt=a%3Ab"].layout, found["dt=2"].layout);
        assert_ne!(found["dt=2"].layout, found["dt=3"].layout);
        assert!(parse_partitions(&table, "Scan t").is_empty());
    }
}
