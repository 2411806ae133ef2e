//! DESCRIBE. Clients parse these rows, so labels, padding and blank rows follow Hive 2.3, which suits them all.

use chrono::DateTime;
use skep_catalog::Catalog;
use skep_hiveql::ast::{Describe, DescribeDetail, PartitionSpec};
use skep_metastore::ddl::escape_string;
use skep_metastore::{Constraint, ConstraintKind, Field, Partition, Properties, Statistics, Storage, Table};
use skep_types::{Error, HiveType, Result};
use skep_warehouse::{compute_fingerprint, run_blocking};

use super::Rows;
use super::show::prepare_text_rows;
use crate::statement::Prepared;

const COLUMNS: [&str; 3] = ["col_name", "data_type", "comment"];

pub(super) async fn prepare(catalog: &Catalog, describe: Describe) -> Result<Prepared> {
    match describe {
        Describe::Database { name, extended } => {
            let database = catalog.get_database(&name.name).await?;
            let shown = Some(&database.properties).filter(|properties| extended && !properties.is_empty());
            let cells = [
                database.name,
                database.comment.unwrap_or_default(),
                catalog.warehouse().uri(&database.location),
                database.owner,
                database.owner_type,
                shown.map(format_java_map).unwrap_or_default(),
            ];
            let columns = ["db_name", "comment", "location", "owner_name", "owner_type", "parameters"];
            Ok(prepare_text_rows(&columns, vec![cells.map(Some).into()]))
        }
        Describe::Function { name, extended } => {
            let lines = super::function::describe_function(&name, extended);
            Ok(Prepared::from_lines("tab_name", async { Ok(lines) }))
        }
        Describe::Table { name, detail, partition, column } => {
            let table = catalog.get_table(&name).await?;
            let partition = find_partition(catalog, &table, &partition).await?;
            match column.as_slice() {
                [] => {
                    Ok(prepare_text_rows(&COLUMNS, describe_table(catalog, &table, partition.as_ref(), detail).await?))
                }
                [name] if detail == DescribeDetail::Formatted => {
                    describe_column_statistics(catalog, &table, partition.as_ref(), name).await
                }
                [name, path @ ..] => {
                    Ok(prepare_text_rows(&COLUMNS, describe_column(find_column(&table, name)?, path)?))
                }
            }
        }
    }
}

async fn find_partition(catalog: &Catalog, table: &Table, spec: &PartitionSpec) -> Result<Option<Partition>> {
    if spec.is_empty() {
        return Ok(None);
    }
    catalog.resolve_partition_name(table, spec)?;
    Ok(catalog.resolve_partitions(table, spec).await?.pop())
}

/// Rows of three values, of which only the first is never NULL.
#[derive(Default)]
struct Report(Rows);

impl Report {
    fn add_row(&mut self, cells: &[&str]) {
        self.0.push((0..3).map(|index| cells.get(index).map(|cell| cell.to_string())).collect());
    }

    fn add_section(&mut self, title: &str) {
        self.add_row(&[""]);
        self.add_row(&[title]);
    }

    fn add_header(&mut self) {
        self.add_row(&["# col_name", "data_type", "comment"]);
        self.add_row(&[""]);
    }

    fn add_columns<'a>(&mut self, fields: impl IntoIterator<Item = &'a Field>) {
        for field in fields {
            self.add_row(&[&field.name, &field.ty, field.comment.as_deref().unwrap_or_default()]);
        }
    }

    fn add_attribute(&mut self, label: &str, value: impl ToString) {
        self.add_row(&[&format!("{label:20}"), &format!("{:20}", value.to_string())]);
    }

    fn add_properties(&mut self, title: &str, properties: &Properties) {
        self.add_row(&[title]);
        for (key, value) in properties {
            self.add_row(&["", &format!("{key:20}"), &format!("{:20}", escape_string(value))]);
        }
    }
}

async fn describe_table(
    catalog: &Catalog,
    table: &Table,
    partition: Option<&Partition>,
    detail: DescribeDetail,
) -> Result<Rows> {
    let storage = partition.map_or(&table.storage, |partition| &partition.storage);
    let mut report = Report::default();
    if detail == DescribeDetail::Formatted {
        report.add_header();
    }
    report.add_columns(&storage.columns);
    if detail != DescribeDetail::Formatted {
        report.add_columns(&table.partition_keys);
    }
    if table.is_partitioned() {
        report.add_section("# Partition Information");
        report.add_header();
        report.add_columns(&table.partition_keys);
    }
    if detail == DescribeDetail::Plain {
        return Ok(report.0);
    }
    let location = partition.map_or(&table.location, |partition| &partition.location);
    let mut parameters = partition.map_or(&table.properties, |partition| &partition.properties).clone();
    if table.view.is_none() && (partition.is_some() || !table.is_partitioned()) {
        let statistics = partition.map_or(table.statistics, |partition| partition.statistics);
        parameters.extend(get_file_statistics(catalog, location, statistics).await);
    }
    let uri = catalog.warehouse().uri(location);
    match detail {
        DescribeDetail::Formatted => add_formatted_details(&mut report, table, partition, &uri, &parameters),
        _ => add_extended_details(&mut report, table, partition, &uri, &parameters),
    }
    Ok(report.0)
}

/// Hive's parameters for the files as they are now, with the row count only if it is still valid for them.
async fn get_file_statistics(catalog: &Catalog, location: &str, statistics: Option<Statistics>) -> Properties {
    let (warehouse, location) = (catalog.warehouse().clone(), location.to_string());
    // A table whose files cannot be listed is the one that people most need to describe.
    let Ok(files) = run_blocking(move || warehouse.list_files(&warehouse.locate(&location)?)).await else {
        return Properties::new();
    };
    let rows = statistics
        .filter(|existing| existing.fingerprint == compute_fingerprint(&files))
        .and_then(|existing| existing.rows);
    let counts = [
        ("numFiles", Some(files.len() as u64)),
        ("totalSize", Some(files.iter().map(|file| file.size()).sum())),
        ("numRows", if files.is_empty() { Some(0) } else { rows }),
    ];
    counts.into_iter().filter_map(|(key, count)| Some((key.into(), count?.to_string()))).collect()
}

fn add_formatted_details(
    report: &mut Report,
    table: &Table,
    partition: Option<&Partition>,
    uri: &str,
    parameters: &Properties,
) {
    let time = |seconds| DateTime::from_timestamp(seconds, 0).unwrap_or_default().format("%a %b %d %H:%M:%S UTC %Y");
    if let Some(partition) = partition {
        report.add_section("# Detailed Partition Information");
        report.add_attribute("Partition Value:", format_java_list(partition.values()));
        report.add_attribute("Database:", &table.key.database);
        report.add_attribute("Table:", &table.key.name);
        report.add_attribute("CreateTime:", time(partition.created));
        report.add_attribute("LastAccessTime:", "UNKNOWN");
        report.add_attribute("Location:", uri);
        report.add_properties("Partition Parameters:", parameters);
    } else {
        report.add_section("# Detailed Table Information");
        report.add_attribute("Database:", &table.key.database);
        report.add_attribute("OwnerType:", "USER");
        report.add_attribute("Owner:", &table.owner);
        report.add_attribute("CreateTime:", time(table.created));
        report.add_attribute("LastAccessTime:", "UNKNOWN");
        report.add_attribute("Retention:", 0);
        if table.view.is_none() {
            report.add_attribute("Location:", uri);
        }
        report.add_attribute("Table Type:", table.kind.name());
        report.add_properties("Table Parameters:", parameters);
    }
    add_storage_section(report, partition.map_or(&table.storage, |partition| &partition.storage));
    if let Some(view) = &table.view {
        report.add_section("# View Information");
        report.add_attribute("Original Query:", &view.query);
        report.add_attribute("Expanded Query:", &view.query);
    }
    if !table.constraints.is_empty() {
        report.add_section("# Constraints");
        table.constraints.iter().for_each(|constraint| add_constraint_section(report, table, constraint));
    }
}

fn add_storage_section(report: &mut Report, storage: &Storage) {
    let class = |name: &str| if name.is_empty() { "null".to_string() } else { name.to_string() };
    report.add_section("# Storage Information");
    report.add_attribute("SerDe Library:", class(&storage.serde));
    report.add_attribute("InputFormat:", class(&storage.input_format));
    report.add_attribute("OutputFormat:", class(&storage.output_format));
    report.add_attribute("Compressed:", "No");
    let (count, columns, order) = format_buckets(storage);
    report.add_attribute("Num Buckets:", count);
    report.add_attribute("Bucket Columns:", columns);
    report.add_attribute("Sort Columns:", order);
    if let Some(skew) = &storage.skew {
        if skew.stored_as_directories {
            report.add_attribute("Stored As SubDirectories:", "Yes");
        }
        report.add_attribute("Skewed Columns:", format_java_list(skew.columns.clone()));
        report.add_attribute("Skewed Values:", format_java_list(skew.values.iter().cloned().map(format_java_list)));
    }
    if !storage.serde_properties.is_empty() {
        report.add_properties("Storage Desc Params:", &storage.serde_properties);
    }
}

fn format_buckets(storage: &Storage) -> (i64, String, String) {
    let Some(buckets) = &storage.buckets else { return (-1, "[]".into(), "[]".into()) };
    let order =
        buckets.sorted_by.iter().map(|key| format!("Order(col:{}, order:{})", key.name, u8::from(key.ascending)));
    (buckets.count.into(), format_java_list(buckets.columns.clone()), format_java_list(order))
}

fn add_constraint_section(report: &mut Report, table: &Table, constraint: &Constraint) {
    let (title, detail) = match &constraint.kind {
        ConstraintKind::PrimaryKey => ("# Primary Key", None),
        ConstraintKind::Unique => ("# Unique Constraints", None),
        ConstraintKind::NotNull => ("# Not Null Constraints", None),
        ConstraintKind::Default(value) => ("# Default Constraints", Some(("Default Value:", value.clone()))),
        ConstraintKind::Check(condition) => ("# Check Constraints", Some(("Check Value:", condition.clone()))),
        ConstraintKind::ForeignKey { parent, parent_columns } => {
            let names: Vec<_> = parent_columns.iter().map(|column| format!("{parent}.{column}")).collect();
            ("# Foreign Keys", Some(("Parent Column Name:", names.join(", "))))
        }
    };
    report.add_section(title);
    report.add_attribute("Table:", &table.key);
    report.add_attribute("Constraint Name:", &constraint.name);
    report.add_attribute("Column Names:", constraint.columns.join(", "));
    if let Some((label, value)) = detail {
        report.add_attribute(label, value);
    }
}

/// Hive prints its Thrift structure here, and scripts extract fields such as `location:` out of it.
fn add_extended_details(
    report: &mut Report,
    table: &Table,
    partition: Option<&Partition>,
    uri: &str,
    parameters: &Properties,
) {
    let storage = partition.map_or(&table.storage, |partition| &partition.storage);
    let fields = |fields: &[Field]| {
        format_java_list(fields.iter().map(|Field { name, ty, comment }| {
            format!("FieldSchema(name:{name}, type:{ty}, comment:{})", comment.as_deref().unwrap_or("null"))
        }))
    };
    let (count, columns, order) = format_buckets(storage);
    let descriptor = format!(
        "sd:StorageDescriptor(cols:{}, location:{uri}, inputFormat:{}, outputFormat:{}, compressed:false, \
         numBuckets:{count}, serdeInfo:SerDeInfo(name:null, serializationLib:{}, parameters:{}), \
         bucketCols:{columns}, sortCols:{order}, parameters:{{}})",
        fields(&storage.columns),
        storage.input_format,
        storage.output_format,
        storage.serde,
        format_java_map(&storage.serde_properties),
    );
    let (name, database, parameters) = (&table.key.name, &table.key.database, format_java_map(parameters));
    let query = table.view.as_ref().map_or("null", |view| &view.query);
    let (title, text) = match partition {
        Some(partition) => (
            "Detailed Partition Information",
            format!(
                "Partition(values:{}, dbName:{database}, tableName:{name}, createTime:{}, lastAccessTime:0, \
                 {descriptor}, parameters:{parameters})",
                format_java_list(partition.values()),
                partition.created,
            ),
        ),
        None => (
            "Detailed Table Information",
            format!(
                "Table(tableName:{name}, dbName:{database}, owner:{}, createTime:{}, lastAccessTime:0, retention:0, \
                 {descriptor}, partitionKeys:{}, parameters:{parameters}, viewOriginalText:{query}, \
                 viewExpandedText:{query}, tableType:{})",
                table.owner,
                table.created,
                fields(&table.partition_keys),
                table.kind.name(),
            ),
        ),
    };
    report.add_row(&[""]);
    report.add_row(&[title, &escape_string(&text), ""]);
}

fn find_column<'a>(table: &'a Table, name: &str) -> Result<&'a Field> {
    table.all_columns().find(|column| column.name == name.to_lowercase()).ok_or_else(|| invalid_column_error(name))
}

fn invalid_column_error(name: &str) -> Error {
    Error::coded(10002, format!("Invalid column reference '{name}'"))
}

/// A column or a part of one. A struct is shown as its fields.
fn describe_column(column: &Field, path: &[String]) -> Result<Rows> {
    let (mut name, mut ty) = (&column.name, column.ty.parse::<HiveType>()?);
    for step in path {
        let inner = match (ty, step.as_str()) {
            (HiveType::Array(inner), "$elem$")
            | (HiveType::Map(inner, _), "$key$")
            | (HiveType::Map(_, inner), "$value$") => Some(*inner),
            (HiveType::Struct(fields), _) => {
                fields.into_iter().find(|f| f.name.eq_ignore_ascii_case(step)).map(|f| f.ty)
            }
            _ => None,
        };
        (name, ty) = (step, inner.ok_or_else(|| invalid_column_error(step))?);
    }
    let mut report = Report::default();
    match ty {
        HiveType::Struct(fields) => {
            fields.iter().for_each(|f| report.add_row(&[&f.name, &f.ty.to_string(), "from deserializer"]))
        }
        other => report.add_row(&[name, &other.to_string(), "from deserializer"]),
    }
    Ok(report.0)
}

async fn describe_column_statistics(
    catalog: &Catalog,
    table: &Table,
    partition: Option<&Partition>,
    name: &str,
) -> Result<Prepared> {
    const NAMES: [&str; 11] = [
        "col_name",
        "data_type",
        "min",
        "max",
        "num_nulls",
        "distinct_count",
        "avg_col_len",
        "max_col_len",
        "num_trues",
        "num_falses",
        "comment",
    ];
    let column = find_column(table, name)?;
    let all = catalog.get_column_statistics(table, partition.map(|partition| partition.name.as_str())).await?;
    let existing = all.into_iter().find(|existing| existing.column == column.name).unwrap_or_default();
    let count = |count: Option<u64>| count.map(|count| count.to_string());
    let cells = [
        Some(column.name.clone()),
        Some(column.ty.clone()),
        existing.min,
        existing.max,
        count(existing.nulls),
        count(existing.distinct),
        existing.average_length.map(|length| format!("{length:?}")),
        count(existing.max_length),
        count(existing.trues),
        count(existing.falses),
        column.comment.clone(),
    ];
    let header = NAMES.map(|name| Some(name.replace("col_name", "# col_name")));
    Ok(prepare_text_rows(&NAMES, vec![header.into(), cells.map(|cell| Some(cell.unwrap_or_default())).into()]))
}

fn format_java_list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(", "))
}

fn format_java_map(properties: &Properties) -> String {
    format!("{{{}}}", properties.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", "))
}
