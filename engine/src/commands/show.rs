//! SHOW, with the column names that clients look for.

use regex::RegexBuilder;
use skep_catalog::Catalog;
use skep_hiveql::ast::{Expr, ExprKind, Ident, PartitionComparison, PartitionSpec, Show};
use skep_metastore::{Field, Table, TableKind};
use skep_types::{Column, Error, HiveType, Result};
use skep_warehouse::run_blocking;

use super::{Rows, show_create};
use crate::statement::Prepared;

pub(super) async fn prepare(catalog: &Catalog, show: Show) -> Result<Prepared> {
    let (column, lines): (&str, Vec<String>) = match show {
        Show::Databases { pattern } => {
            let names = catalog.list_databases().await?.into_iter().map(|database| database.name);
            ("database_name", filter_by_pattern(names, pattern.as_deref())?)
        }
        Show::Tables { database, pattern } => ("tab_name", list_table_names(catalog, database, pattern, None).await?),
        Show::Views { database, pattern } => {
            ("tab_name", list_table_names(catalog, database, pattern, Some(TableKind::View)).await?)
        }
        Show::MaterializedViews => ("tab_name", Vec::new()),
        Show::TableExtended { database, pattern, partition } => {
            let mut lines = Vec::new();
            let within = database.as_ref().map_or(&catalog.database, |database| &database.name).clone();
            for name in list_table_names(catalog, database, Some(pattern), None).await? {
                if let Some(table) = catalog.find_table(&within, &name).await? {
                    lines.extend(format_table_status(catalog, &table, &partition).await?);
                }
            }
            ("tab_name", lines)
        }
        Show::Columns { table, pattern } => {
            let table = catalog.get_table(&table).await?;
            ("field", filter_by_pattern(table.all_columns().map(|column| column.name.clone()), pattern.as_deref())?)
        }
        Show::Partitions { table, partition, filter, limit } => {
            let mut names =
                list_partition_names(catalog, &catalog.get_table(&table).await?, &partition, filter.as_ref()).await?;
            names.truncate(limit.map_or(usize::MAX, |limit| limit as usize));
            if catalog.settings.get_flag(&skep_settings::keys::DECODE_PARTITION_NAME) {
                names = names.iter().map(|name| skep_metastore::partition_name::unescape(name).into()).collect();
            }
            ("partition", names)
        }
        Show::TableProperties { table, key } => {
            return Ok(prepare_text_rows(
                &["prpt_name", "prpt_value"],
                list_properties(catalog.get_table(&table).await?, key),
            ));
        }
        Show::CreateTable(name) => {
            ("createtab_stmt", show_create::format_create_table(catalog, &catalog.get_table(&name).await?))
        }
        Show::CreateView(name) => {
            let table = catalog.get_table(&name).await?;
            if table.kind != TableKind::View {
                return Err(Error::coded(10218, format!("Existing table is not a view: {}", table.key)));
            }
            // Superset reads only the first row.
            ("createtab_stmt", vec![show_create::format_create_table(catalog, &table).join("\n")])
        }
        Show::CreateDatabase(name) => {
            ("createdb_stmt", show_create::format_create_database(catalog, &catalog.get_database(&name.name).await?))
        }
        Show::Functions { pattern } => {
            let mut names =
                filter_by_pattern(skep_functions::all().map(|function| function.name.into()), pattern.as_deref())?;
            names.sort_unstable();
            ("tab_name", names)
        }
        Show::Indexes => {
            return Ok(prepare_text_rows(
                &["idx_name", "tab_name", "col_names", "idx_tab_name", "idx_type", "comment"],
                Vec::new(),
            ));
        }
        Show::Grants => return Ok(Prepared::from_rows(get_grant_columns(), async { Ok(Vec::new()) })),
        Show::Locks => return Err(Error::unsupported("SHOW LOCKS")),
    };
    Ok(Prepared::from_lines(column, async { Ok(lines) }))
}

pub(super) fn prepare_text_rows(columns: &[&str], rows: Rows) -> Prepared {
    Prepared::from_text_rows(columns, async { Ok(rows) })
}

/// The names that match Hive's pattern: alternatives split by `|`, with `*` and `.`, or as in Hive 4 `%`, for wildcards.
fn filter_by_pattern(names: impl Iterator<Item = String>, pattern: Option<&str>) -> Result<Vec<String>> {
    let Some(pattern) = pattern else { return Ok(names.collect()) };
    let alternatives = pattern.split('|').map(|alternative| {
        let literal = regex::escape(&alternative.trim().replace(".*", "*").replace("\\_", "_"));
        literal.replace("\\*", ".*").replace('%', ".*").replace("\\.", ".")
    });
    let regex = RegexBuilder::new(&format!("^(?:{})$", alternatives.collect::<Vec<_>>().join("|")))
        .case_insensitive(true)
        .build()
        .map_err(|_| Error::semantic("The pattern is too long"))?;
    Ok(names.filter(|name| regex.is_match(name)).collect())
}

async fn list_table_names(
    catalog: &Catalog,
    database: Option<Ident>,
    pattern: Option<String>,
    kind: Option<TableKind>,
) -> Result<Vec<String>> {
    let database = catalog.get_database(database.as_ref().map_or(&catalog.database, |database| &database.name)).await?;
    let entries = catalog.list_table_entries(&database.name).await?;
    let requested = entries.into_iter().filter(|entry| kind.is_none_or(|kind| entry.kind == kind));
    filter_by_pattern(requested.map(|entry| entry.key.name), pattern.as_deref())
}

async fn list_partition_names(
    catalog: &Catalog,
    table: &Table,
    spec: &PartitionSpec,
    filter: Option<&Expr>,
) -> Result<Vec<String>> {
    if !table.is_partitioned() {
        return Err(Error::coded(10241, format!("Table {} is not a partitioned table", table.key.name)));
    }
    let mut names = catalog.list_partition_names(table, &catalog.resolve_partition_values(table, spec)?).await?;
    if let Some(filter) = filter {
        let passing = skep_catalog::ddl::filter_partition_names(catalog, table, &parse_comparisons(filter)?).await?;
        names.retain(|name| passing.binary_search(name).is_ok());
    }
    Ok(names)
}

fn parse_comparisons(filter: &Expr) -> Result<Vec<PartitionComparison>> {
    let error = || {
        Error::unsupported("In SHOW PARTITIONS, a filter other than comparisons joined by AND")
            .with_offset(filter.offset)
    };
    let ExprKind::Operator(operator, operands) = &filter.kind else { return Err(error()) };
    match (*operator, operands.iter().map(|operand| &operand.kind).collect::<Vec<_>>().as_slice()) {
        ("and", _) => Ok(operands.iter().map(parse_comparisons).collect::<Result<Vec<_>>>()?.concat()),
        (
            "=" | "<>" | "<" | "<=" | ">" | ">=",
            [
                ExprKind::Column(column),
                ExprKind::String(value) | ExprKind::Number(value) | ExprKind::TypedLiteral(_, value),
            ],
        ) => Ok(vec![PartitionComparison { column: column.clone(), operator, value: value.clone() }]),
        _ => Err(error()),
    }
}

fn list_properties(mut table: Table, key: Option<String>) -> Rows {
    let Some(key) = key else {
        return table.properties.into_iter().map(|(key, value)| vec![Some(key), Some(value)]).collect();
    };
    // For one key, Hive 3.1 puts the value in the first column.
    let absent = || format!("Table {} does not have property: {key}", table.key);
    vec![vec![Some(table.properties.remove(&key).unwrap_or_else(absent)), None]]
}

/// One table's lines of SHOW TABLE EXTENDED.
async fn format_table_status(catalog: &Catalog, table: &Table, spec: &PartitionSpec) -> Result<Vec<String>> {
    let partitions = catalog.resolve_partitions(table, spec).await?;
    let named = partitions.first().filter(|_| !spec.is_empty());
    let (location, storage) = named.map_or((&table.location, &table.storage), |p| (&p.location, &p.storage));
    let record = |name: &str, fields: &[Field]| {
        let members: Vec<_> =
            fields.iter().map(|field| format!("{} {}", to_thrift_type(&field.ty), field.name)).collect();
        if members.is_empty() { String::new() } else { format!("struct {name} {{ {}}}", members.join(", ")) }
    };
    let mut lines = vec![
        format!("tableName:{}", table.key.name),
        format!("owner:{}", table.owner),
        format!("location:{}", if location.is_empty() { "null".into() } else { catalog.warehouse().uri(location) }),
        format!("inputformat:{}", storage.input_format),
        format!("outputformat:{}", storage.output_format),
        format!("columns:{}", record("columns", &table.storage.columns)),
        format!("partitioned:{}", table.is_partitioned()),
        format!("partitionColumns:{}", record("partition_columns", &table.partition_keys)),
    ];
    if table.kind != TableKind::View {
        let own_directory = (!table.is_partitioned()).then(|| table.location.clone());
        let directories: Vec<_> =
            partitions.iter().map(|partition| partition.location.clone()).chain(own_directory).collect();
        let warehouse = catalog.warehouse().clone();
        let directories =
            directories.iter().map(|directory| warehouse.locate(directory)).collect::<Result<Vec<_>>>()?;
        let files = run_blocking(move || warehouse.list_files_of_each(&directories)).await?.concat();
        let sizes = || files.iter().map(|file| file.size());
        let updated = files.iter().map(|file| file.identity().modified_nanos / 1_000_000).max();
        lines.extend([
            format!("totalNumberFiles:{}", files.len()),
            format!("totalFileSize:{}", sizes().sum::<u64>()),
            format!("maxFileSize:{}", sizes().max().unwrap_or_default()),
            format!("minFileSize:{}", sizes().min().unwrap_or_default()),
            "lastAccessTime:0".into(),
            format!("lastUpdateTime:{}", updated.unwrap_or(i128::from(table.created) * 1000)),
        ]);
    }
    lines.push(String::new());
    Ok(lines)
}

fn to_thrift_type(ty: &str) -> &str {
    match ty {
        "boolean" => "bool",
        "tinyint" => "byte",
        "smallint" => "i16",
        "int" => "i32",
        "bigint" => "i64",
        other => other,
    }
}

/// There are no grants to show, but dbt asks for them and reads these columns by name.
fn get_grant_columns() -> Vec<Column> {
    let names =
        "database table partition column principal_name principal_type privilege grant_option grant_time grantor";
    let ty = |name| match name {
        "grant_option" => HiveType::Boolean,
        "grant_time" => HiveType::BigInt,
        _ => HiveType::String,
    };
    names.split(' ').map(|name| Column::new(name, ty(name))).collect()
}
