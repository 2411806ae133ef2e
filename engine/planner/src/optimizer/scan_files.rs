//! Pruning the partitions and listing the files of every scan in a statement.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion_expr::{Expr, Operator};
use skep_metastore::TableKey;
use skep_settings::{keys, strict_mode_error};
use skep_tables::{PartitionFilter, PartitionPredicate, ScanPartition, get_table_format};
use skep_types::{Error, HiveType, Result};
use skep_warehouse::Snapshot;

use crate::context::PlanningContext;
use crate::plan::constant::{self, Compiler};
use crate::plan::{self, Op, Plan, TableScan, Var, expr};

/// Takes one snapshot of each table for all of its scans, so that a self-join sees one state of it.
pub fn resolve_files(cx: &PlanningContext, plans: &mut [&mut Plan]) -> Result<()> {
    let mut scans_by_table = BTreeMap::new();
    plans.iter_mut().for_each(|plan| collect_unresolved_scans(plan, &mut scans_by_table));
    for scans in scans_by_table.into_values() {
        cx.catalog.block_on(async {
            let snapshot = cx.catalog.warehouse().take_snapshot(&scans[0].table).await?;
            for scan in scans {
                scan.partitions = Arc::new(plan_scan(cx, &snapshot, scan).await?);
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn collect_unresolved_scans<'a>(plan: &'a mut Plan, scans: &mut BTreeMap<TableKey, Vec<&'a mut TableScan>>) {
    if let Op::Scan(scan) = &mut plan.op
        && scan.partitions.is_empty()
    {
        scans.entry(scan.table.key.clone()).or_default().push(scan);
    }
    plan.inputs.iter_mut().for_each(|input| collect_unresolved_scans(input, scans));
}

async fn plan_scan(cx: &PlanningContext, snapshot: &Snapshot, scan: &TableScan) -> Result<Vec<ScanPartition>> {
    let (table, filters) = (&snapshot.table, scan.partition_filters());
    if table.is_partitioned()
        && filters.is_empty()
        && cx.settings().is_strict_check_enabled(&keys::STRICT_PARTITION_FILTER)
    {
        let operation = "Queries against partitioned tables without a partition filter";
        let mut error = strict_mode_error(operation, &keys::STRICT_PARTITION_FILTER);
        error.message += &format!(" No partition predicate for Table \"{}\"", table.key.name);
        return Err(Error { code: Some(10056), ..error });
    }
    let find_value = |key| filters.iter().find_map(|filter| find_required_value(filter, key));
    let required_values = scan.partition_keys.iter().map(find_value).collect();
    let predicate = (!filters.is_empty()).then(|| compile_predicate(filters, &scan.partition_keys)).transpose()?;
    let filter = PartitionFilter { required_values, predicate: predicate.as_deref() };
    get_table_format(table).plan_scan(&cx.catalog, snapshot, &filter).await
}

fn compile_predicate(filters: Vec<Expr>, keys: &[Var]) -> Result<Box<PartitionPredicate>> {
    let schema = plan::schema(keys);
    let condition = Compiler::new(&schema)?.compile(&expr::conjunction(filters))?;
    Ok(Box::new(move |columns: Vec<ArrayRef>| {
        constant::evaluate_condition(&condition, &RecordBatch::try_new(schema.clone(), columns)?)
    }))
}

/// Returns the text that `key` must have in a partition's name, if `filter` is an equality and the value has only
/// one spelling.
fn find_required_value(filter: &Expr, key: &Var) -> Option<String> {
    let (id, Operator::Eq, value) = expr::as_comparison(filter)? else { return None };
    let has_one_spelling = key.ty.is_integer() || matches!(key.ty, HiveType::String | HiveType::Date);
    (id == key.id && has_one_spelling && !value.is_null()).then(|| value.to_string())
}
