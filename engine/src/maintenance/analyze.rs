//! ANALYZE TABLE … COMPUTE STATISTICS. The figures are tied to the files that were counted.

use std::collections::HashMap;

use arrow::array::{Array, AsArray};
use skep_functions::{self as functions, TypedExpr};
use skep_hiveql::ast::{Ident, PartitionSpec, TableName};
use skep_metastore::{Change, ColumnStatistics, Field, Partition, Statistics, Table, partition_name};
use skep_planner::binder::bind_statistics;
use skep_planner::plan::Var;
use skep_types::{Error, HiveType, Result};
use skep_warehouse::LockMode;

use super::{DataDirectory, collect_rows};
use crate::context::StatementContext;

type StatisticValues = Vec<Option<String>>;

pub async fn analyze_table(
    cx: &StatementContext,
    name: &TableName,
    spec: &PartitionSpec,
    no_scan: bool,
    columns: Option<Vec<Ident>>,
) -> Result<()> {
    // Exclusive, so that the files that are listed are the ones that are counted.
    let (table, lock) = cx.catalog().lock_table(name, LockMode::Exclusive).await?;
    let measured = resolve_analyzed_columns(&table, columns)?;
    let directories = DataDirectory::list(cx.catalog(), &table, spec).await?;
    let mut column_statistics: HashMap<&str, Vec<ColumnStatistics>> = HashMap::new();
    for (column, ty) in &measured {
        let statistic_values = aggregate_by_partition(cx, &table, spec, |vars| {
            build_column_aggregates(&cx.planning.functions, vars, column)
        })
        .await?;
        for directory in &directories {
            let statistics =
                build_column_statistics(column, ty, statistic_values.get(directory.name()), directory.fingerprint());
            column_statistics.entry(directory.name()).or_default().push(statistics);
        }
    }
    let count_rows = |_: &[Var]| Ok(vec![functions::aggregate("count", Vec::new(), false, &cx.planning.functions)?]);
    let counts = if no_scan { None } else { Some(aggregate_by_partition(cx, &table, spec, count_rows).await?) };

    let (mut changes, mut partitions) = (Vec::new(), Vec::new());
    for directory in &directories {
        let earlier = directory.partition.as_ref().map_or(table.statistics, |partition| partition.statistics);
        let fingerprint = directory.fingerprint();
        let rows = match &counts {
            Some(counts) => counts
                .get(directory.name())
                .map_or(Some(0), |statistic_values| statistic_values[0].as_ref()?.parse().ok()),
            None => earlier.filter(|earlier| earlier.fingerprint == fingerprint).and_then(|earlier| earlier.rows),
        };
        let statistics =
            Some(Statistics { rows, files: directory.files.len() as u64, bytes: directory.bytes(), fingerprint });
        match &directory.partition {
            Some(partition) => partitions.push(Partition { statistics, ..partition.clone() }),
            None => changes.push(Change::AlterTable(table.key.clone(), Table { statistics, ..table.clone() }.into())),
        }
        let partition = directory.partition.as_ref().map(|partition| partition.name.clone());
        changes.extend(
            column_statistics
                .remove(directory.name())
                .map(|columns| Change::PutColumnStatistics(table.key.clone(), partition, columns)),
        );
    }
    changes.push(Change::PutPartitions(table.key.clone(), partitions));
    cx.catalog().apply_changes(&changes, &lock).await
}

/// The columns of FOR COLUMNS: those named, or else all that have statistics.
fn resolve_analyzed_columns(table: &Table, names: Option<Vec<Ident>>) -> Result<Vec<(&Field, HiveType)>> {
    let Some(names) = names else { return Ok(Vec::new()) };
    let columns = &table.storage.columns;
    if let Some(unknown) = names.iter().find(|name| columns.iter().all(|column| column.name != name.name)) {
        let error =
            Error::coded(10002, format!("Invalid column reference '{}'", unknown.written)).with_offset(unknown.offset);
        return Err(error.with_suggestion(&unknown.name, columns.iter().map(|column| column.name.as_str())));
    }
    let mut measured = Vec::new();
    for column in columns.iter().filter(|column| names.is_empty() || names.iter().any(|name| name.name == column.name))
    {
        match column.ty.parse::<HiveType>()? {
            ty if !ty.is_nested() => measured.push((column, ty)),
            _ if names.is_empty() => {}
            _ => return Err(Error::unsupported(format!("Statistics of the nested column {}", column.name))),
        }
    }
    Ok(measured)
}

/// Returns the numbers of NULLs and of distinct values in `column`, and then two aggregates that depend on its type.
fn build_column_aggregates(cx: &functions::Context, vars: &[Var], column: &Field) -> Result<Vec<TypedExpr>> {
    let var = vars.iter().find(|var| var.label() == column.name);
    let value = var.ok_or_else(|| Error::internal(format!("the scan lacks the column {}", column.name)))?.typed();
    let call = |name, args: &[TypedExpr]| functions::call(name, args.to_vec(), cx);
    let aggregate = |name, arg: TypedExpr| functions::aggregate(name, vec![arg], false, cx);
    let count_if =
        |condition| aggregate("count", call("if", &[condition, functions::boolean(true), functions::null()])?);
    let (first, second) = match &value.ty {
        HiveType::Boolean => (count_if(value.clone())?, count_if(call("not", std::slice::from_ref(&value))?)?),
        ty if ty.is_text() || *ty == HiveType::Binary => {
            let length = call("length", std::slice::from_ref(&value))?;
            (
                aggregate("avg", call("nvl", &[length.clone(), functions::number_literal("0")?])?)?,
                aggregate("max", length)?,
            )
        }
        _ => (aggregate("min", value.clone())?, aggregate("max", value.clone())?),
    };
    let null_count =
        call("-", &[functions::aggregate("count", Vec::new(), false, cx)?, aggregate("count", value.clone())?])?;
    Ok(vec![null_count, functions::aggregate("count", vec![value], true, cx)?, first, second])
}

fn build_column_statistics(
    column: &Field,
    ty: &HiveType,
    statistic_values: Option<&StatisticValues>,
    fingerprint: u64,
) -> ColumnStatistics {
    let text = |index: usize| statistic_values.and_then(|statistic_values| statistic_values[index].clone());
    let count = |index: usize| text(index).map_or(Some(0), |text| text.parse().ok());
    let common = ColumnStatistics { column: column.name.clone(), nulls: count(0), fingerprint, ..Default::default() };
    match ty {
        HiveType::Boolean => ColumnStatistics { trues: count(2), falses: count(3), ..common },
        _ if ty.is_text() || *ty == HiveType::Binary => {
            let average_length = text(2).map_or(Some(0.0), |text| text.parse().ok());
            ColumnStatistics {
                distinct: count(1).filter(|_| ty.is_text()),
                average_length,
                max_length: count(3),
                ..common
            }
        }
        _ => ColumnStatistics { distinct: count(1), min: text(2), max: text(3), ..common },
    }
}

/// The values of some aggregates as text, by the name of each partition that has rows.
async fn aggregate_by_partition(
    cx: &StatementContext,
    table: &Table,
    spec: &PartitionSpec,
    build_aggregates: impl FnOnce(&[Var]) -> Result<Vec<TypedExpr>>,
) -> Result<HashMap<String, StatisticValues>> {
    let values = cx.catalog().resolve_partition_values(table, spec)?;
    let mut statistic_values = HashMap::new();
    for batch in collect_rows(cx, bind_statistics(&cx.planning, table, &values, build_aggregates)?).await? {
        for row in 0..batch.num_rows() {
            let cell = |column: &arrow::array::ArrayRef| {
                column.is_valid(row).then(|| column.as_string_view().value(row).to_string())
            };
            let mut cells: StatisticValues = batch.columns().iter().map(cell).collect();
            let measured = cells.split_off(table.partition_keys.len());
            let segment = |(key, value): (&Field, Option<String>)| {
                Ok(partition_name::format_segment(
                    &key.name,
                    &cx.catalog().partition_codec().normalize_value(key, &value.unwrap_or_default())?,
                ))
            };
            statistic_values.insert(
                table.partition_keys.iter().zip(cells).map(segment).collect::<Result<Vec<_>>>()?.join("/"),
                measured,
            );
        }
    }
    Ok(statistic_values)
}
