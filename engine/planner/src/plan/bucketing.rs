//! Which file a row goes to, by Hive's hashes.

use datafusion_expr::Expr;
use skep_functions::TypedExpr;
use skep_metastore::Table;
use skep_settings::{Settings, keys};

use super::PlannerFunction;

/// A table that does not say is from before Hive 3, and uses Java's hash codes rather than Murmur3.
pub fn get_bucketing_version(table: &Table) -> u8 {
    if table.properties.get("bucketing_version").is_some_and(|version| version == "2") { 2 } else { 1 }
}

/// The bucket of `keys`, from 0 to `count - 1`.
pub fn build_bucket_number(keys: Vec<TypedExpr>, version: u8, count: u32) -> Expr {
    let (values, key_types) = keys.into_iter().map(|key| (key.expr, key.ty)).unzip();
    PlannerFunction::BucketNumber { key_types, version, count }.into_udf().call(values)
}

/// How many reducers Hive would use, and so how many files DISTRIBUTE BY writes.
pub fn get_reducer_count(settings: &Settings, input_bytes: u64) -> u32 {
    let by_size = input_bytes.div_ceil(settings.get_size(&keys::BYTES_PER_REDUCER).max(1)) as i64;
    let count = match settings.get_integer(&keys::REDUCERS) {
        chosen @ 1.. => chosen,
        _ => by_size.min(settings.get_integer(&keys::MAX_REDUCERS)),
    };
    count.clamp(1, i32::MAX.into()) as u32
}
