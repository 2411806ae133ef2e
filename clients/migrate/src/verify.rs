//! Compares what the two servers read from a table's files, with a query that has the same semantics on both.

use std::collections::{BTreeMap, BTreeSet};

use skep_metastore::ddl::quote_identifier;
use skep_metastore::{Field, Table};

use crate::Result;
use crate::session::{Session, format_table_name};

const LISTED_PARTITIONS: usize = 3;

/// Returns the row count if both servers read the same data, or else a description of the difference.
pub fn compare_table(source: &mut Session, target: &mut Session, table: &Table) -> Result<u64> {
    let keys: Vec<_> = table.partition_keys.iter().map(build_text_expression).collect();
    let row = format!(
        "concat_ws('|', {})",
        table.storage.columns.iter().map(build_text_expression).collect::<Vec<_>>().join(", ")
    );
    let partition = if keys.is_empty() { "''".into() } else { format!("concat_ws('/', {})", keys.join(", ")) };
    let sums = format!(
        "SELECT p, count(*), sum(c) FROM (SELECT {partition} p, crc32({row}) c FROM {}) r GROUP BY p",
        format_table_name(&table.key)
    );
    let [source_values, target_values] = query_both(source, target, &sums)?.map(|rows| {
        let totals = rows.into_iter().filter_map(|row| <[String; 3]>::try_from(row).ok());
        totals
            .map(|[partition, count, sum]| (partition, (count.parse().unwrap_or(0), sum)))
            .collect::<BTreeMap<_, (u64, _)>>()
    });
    let [source_row_count, target_row_count] =
        [&source_values, &target_values].map(|totals| totals.values().map(|(count, _)| count).sum::<u64>());
    if source_values == target_values {
        return Ok(target_row_count);
    }
    let mut difference = format!("The source has {source_row_count} rows, and Skep {target_row_count}");
    if source_row_count == target_row_count {
        difference =
            format!("Both have {target_row_count} rows, but {}", describe_differing_columns(source, target, table)?);
    }
    if table.is_partitioned() {
        let differing: BTreeSet<_> = source_values
            .keys()
            .chain(target_values.keys())
            .filter(|p| source_values.get(*p) != target_values.get(*p))
            .collect();
        let listed: Vec<_> = differing.iter().take(LISTED_PARTITIONS).map(|name| name.as_str()).collect();
        difference += &format!(". Partitions that differ: {}, such as {}", differing.len(), listed.join(", "));
    }
    Err(difference)
}

fn describe_differing_columns(source: &mut Session, target: &mut Session, table: &Table) -> Result<String> {
    let sums: Vec<_> =
        table.all_columns().map(|column| format!("sum(crc32({}))", build_text_expression(column))).collect();
    let sql = format!("SELECT {} FROM {}", sums.join(", "), format_table_name(&table.key));
    let [source_values, target_values] = query_both(source, target, &sql)?.map(|rows| rows.concat());
    let differing = table
        .all_columns()
        .zip(source_values.iter().zip(&target_values))
        .filter(|(_, (source_values, target_values))| source_values != target_values);
    let names: Vec<_> = differing.map(|(column, _)| column.name.as_str()).collect();
    Ok(if names.is_empty() { "their checksums differ".into() } else { format!("other values in {}", names.join(", ")) })
}

fn query_both(source: &mut Session, target: &mut Session, sql: &str) -> Result<[Vec<Vec<String>>; 2]> {
    let target_values = target.query_rows(sql).map_err(|reason| format!("Skep cannot read it: {reason}"))?;
    Ok([source.query_rows(sql).map_err(|reason| format!("The source cannot read it: {reason}"))?, target_values])
}

/// Returns an expression that formats `column` identically in every version of Hive and in Skep.
fn build_text_expression(column: &Field) -> String {
    let (name, ty) = (quote_identifier(&column.name), column.ty.to_lowercase());
    let value = match ty.split(['(', '<']).next().unwrap_or_default().trim() {
        // The digits that Java prints depend on its version, while the hash is made from the bits.
        "float" | "double" | "array" | "map" | "struct" | "uniontype" => format!("CAST(hash({name}) AS string)"),
        // Hive 3 pads a decimal to its scale, and Hive 2 does not.
        "decimal" => format!(r"regexp_replace(CAST({name} AS string), '([.][0-9]*[1-9])0+$|[.]0+$', '$1')"),
        "binary" => format!("hex({name})"),
        "boolean" => format!("if({name}, 't', 'f')"),
        _ => format!("CAST({name} AS string)"),
    };
    format!("if({name} IS NULL, '<null>', {value})")
}
