//! The results of JDBC's metadata calls.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use skep_engine::{Prepared, Session};
use skep_metastore::{ConstraintKind, Table, TableKind};
use skep_types::{Column, Error, HiveType, Result};

/// Each name is a pattern, except in the primary key and cross-reference calls. `None` matches everything.
#[derive(Debug, Clone)]
pub enum Call {
    TypeInfo,
    Catalogs,
    TableTypes,
    Schemas { schema: Option<String> },
    Tables { schema: Option<String>, table: Option<String>, types: Vec<String> },
    Columns { schema: Option<String>, table: Option<String>, column: Option<String> },
    Functions { name: Option<String> },
    PrimaryKeys { schema: Option<String>, table: Option<String> },
    CrossReference { parent: [Option<String>; 2], foreign: [Option<String>; 2] },
}

type Row = Vec<Option<String>>;

/// Hive's types with their `java.sql.Types` codes and maximum precisions.
const TYPES: [(&str, i32, Option<i32>); 22] = [
    ("void", 0, None),
    ("boolean", 16, None),
    ("tinyint", -6, Some(3)),
    ("smallint", 5, Some(5)),
    ("int", 4, Some(10)),
    ("bigint", -5, Some(19)),
    ("float", 6, Some(7)),
    ("double", 8, Some(15)),
    ("string", 12, None),
    ("char", 1, None),
    ("varchar", 12, None),
    ("date", 91, None),
    ("timestamp", 93, None),
    ("timestamp with local time zone", 1111, None),
    ("interval_year_month", 1111, None),
    ("interval_day_time", 1111, None),
    ("binary", -2, None),
    ("decimal", 3, Some(38)),
    ("array", 2003, None),
    ("map", 2000, None),
    ("struct", 2002, None),
    ("uniontype", 1111, None),
];

impl Call {
    /// The result's columns, as `NAME` for a string and otherwise `NAME:type`.
    fn column_definitions(&self) -> &'static str {
        match self {
            Self::Catalogs => "TABLE_CAT",
            Self::TableTypes => "TABLE_TYPE",
            Self::Schemas { .. } => "TABLE_SCHEM TABLE_CATALOG",
            Self::Tables { .. } => {
                "TABLE_CAT TABLE_SCHEM TABLE_NAME TABLE_TYPE REMARKS TYPE_CAT TYPE_SCHEM TYPE_NAME \
                 SELF_REFERENCING_COL_NAME REF_GENERATION"
            }
            Self::Columns { .. } => {
                "TABLE_CAT TABLE_SCHEM TABLE_NAME COLUMN_NAME DATA_TYPE:int TYPE_NAME COLUMN_SIZE:int \
                 BUFFER_LENGTH:tinyint DECIMAL_DIGITS:int NUM_PREC_RADIX:int NULLABLE:int REMARKS COLUMN_DEF \
                 SQL_DATA_TYPE:int SQL_DATETIME_SUB:int CHAR_OCTET_LENGTH:int ORDINAL_POSITION:int IS_NULLABLE \
                 SCOPE_CATALOG SCOPE_SCHEMA SCOPE_TABLE SOURCE_DATA_TYPE:smallint IS_AUTO_INCREMENT"
            }
            Self::Functions { .. } => {
                "FUNCTION_CAT FUNCTION_SCHEM FUNCTION_NAME REMARKS FUNCTION_TYPE:int SPECIFIC_NAME"
            }
            Self::TypeInfo => {
                "TYPE_NAME DATA_TYPE:int PRECISION:int LITERAL_PREFIX LITERAL_SUFFIX CREATE_PARAMS NULLABLE:smallint \
                 CASE_SENSITIVE:boolean SEARCHABLE:smallint UNSIGNED_ATTRIBUTE:boolean FIXED_PREC_SCALE:boolean \
                 AUTO_INCREMENT:boolean LOCAL_TYPE_NAME MINIMUM_SCALE:smallint MAXIMUM_SCALE:smallint \
                 SQL_DATA_TYPE:int SQL_DATETIME_SUB:int NUM_PREC_RADIX:int"
            }
            Self::PrimaryKeys { .. } => "TABLE_CAT TABLE_SCHEM TABLE_NAME COLUMN_NAME KEY_SEQ:int PK_NAME",
            Self::CrossReference { .. } => {
                "PKTABLE_CAT PKTABLE_SCHEM PKTABLE_NAME PKCOLUMN_NAME FKTABLE_CAT FKTABLE_SCHEM FKTABLE_NAME \
                 FKCOLUMN_NAME KEY_SEQ:int UPDATE_RULE:int DELETE_RULE:int FK_NAME PK_NAME DEFERRABILITY:int"
            }
        }
    }

    pub async fn prepare(self, session: Arc<Session>) -> Result<Prepared> {
        let columns = self.column_definitions().split(' ').map(|column| {
            let (name, ty) = column.split_once(':').unwrap_or((column, "string"));
            Ok(Column::new(name, ty.parse()?))
        });
        Ok(Prepared::from_rows(columns.collect::<Result<_>>()?, async move { self.fetch_rows(&session).await }))
    }

    async fn fetch_rows(self, session: &Session) -> Result<Vec<Row>> {
        let catalog = CatalogSearch(session.open_catalog()?);
        Ok(match self {
            Self::Catalogs => Vec::new(),
            Self::TableTypes => vec![vec![to_cell("TABLE")], vec![to_cell("VIEW")]],
            Self::TypeInfo => TYPES.iter().map(build_type_row).collect(),
            Self::Schemas { schema } => catalog
                .find_schemas(&compile_pattern(schema)?)
                .await?
                .into_iter()
                .map(|name| vec![Some(name), to_cell("")])
                .collect(),
            Self::Tables { schema, table, types } => {
                let tables = catalog.find_tables(&compile_pattern(schema)?, &compile_pattern(table)?).await?;
                tables.iter().filter_map(|table| build_table_row(table, &types)).collect()
            }
            Self::Columns { schema, table, column } => {
                let (tables, pattern) = (
                    catalog.find_tables(&compile_pattern(schema)?, &compile_pattern(table)?).await?,
                    compile_pattern(column)?,
                );
                tables.iter().map(|table| build_column_rows(table, &pattern)).collect::<Result<Vec<_>>>()?.concat()
            }
            Self::Functions { name } => {
                let pattern = compile_pattern(name)?;
                let functions = skep_functions::all().filter(|function| pattern.is_match(function.name));
                let kind = |kind| if matches!(kind, skep_functions::Kind::Table) { 2 } else { 1 };
                functions
                    .map(|f| {
                        vec![
                            None,
                            None,
                            to_cell(f.name),
                            to_cell(f.description),
                            to_cell(kind(f.kind)),
                            to_cell(f.name),
                        ]
                    })
                    .collect()
            }
            Self::PrimaryKeys { schema, table } => catalog
                .find_tables(&compile_exact_name(schema)?, &compile_exact_name(table)?)
                .await?
                .iter()
                .flat_map(build_primary_key_rows)
                .collect(),
            Self::CrossReference { parent: [parent_schema, parent], foreign: [schema, table] } => {
                let parents =
                    catalog.find_tables(&compile_exact_name(parent_schema)?, &compile_exact_name(parent)?).await?;
                let children = catalog.find_tables(&compile_exact_name(schema)?, &compile_exact_name(table)?).await?;
                children.iter().flat_map(|child| build_foreign_key_rows(child, &parents)).collect()
            }
        })
    }
}

/// Searches the catalog by JDBC's patterns.
struct CatalogSearch(skep_catalog::Catalog);

impl CatalogSearch {
    async fn find_schemas(&self, pattern: &Regex) -> Result<Vec<String>> {
        let names = self.0.list_databases().await?.into_iter().map(|database| database.name);
        Ok(names.filter(|name| pattern.is_match(name)).collect())
    }

    async fn find_tables(&self, schema: &Regex, name: &Regex) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for schema in self.find_schemas(schema).await? {
            let mut entries = self.0.list_table_entries(&schema).await?;
            entries.retain(|entry| name.is_match(&entry.key.name));
            // Tools request one table at a time, which must not load every table of the database.
            if entries.len() > 8 {
                let all = self.0.list_tables(&schema).await?;
                tables.extend(all.into_iter().filter(|table| name.is_match(&table.key.name)));
                continue;
            }
            for entry in entries {
                tables.extend(self.0.find_table(&schema, &entry.key.name).await?);
            }
        }
        Ok(tables)
    }
}

/// Supports JDBC's `%` and `_` with backslash escapes, and the `*` and `.*` that some clients send.
fn compile_pattern(text: Option<String>) -> Result<Regex> {
    let text = text.filter(|text| !text.is_empty()).map_or("%".into(), |text| text.replace(".*", "%"));
    let (mut source, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' | '*' => source += ".*",
            '_' => source += ".",
            '\\' => source += &regex::escape(&characters.next().unwrap_or('\\').to_string()),
            other => source += &regex::escape(&other.to_string()),
        }
    }
    compile_anchored_regex(&source)
}

fn compile_exact_name(name: Option<String>) -> Result<Regex> {
    compile_anchored_regex(&name.filter(|name| !name.is_empty()).map_or(".*".into(), |name| regex::escape(&name)))
}

fn compile_anchored_regex(source: &str) -> Result<Regex> {
    let regex = RegexBuilder::new(&format!("^{source}$")).case_insensitive(true).dot_matches_new_line(true).build();
    regex.map_err(|_| Error::semantic("The pattern is too long"))
}

fn to_cell(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// A cast from STRING to BOOLEAN returns false only for the empty string.
fn to_boolean_cell(value: bool) -> Option<String> {
    to_cell(if value { "true" } else { "" })
}

fn build_type_row(&(name, code, precision): &(&str, i32, Option<i32>)) -> Row {
    let is_nested = ["array", "map", "struct", "uniontype"].contains(&name);
    let mut row =
        vec![to_cell(name.to_uppercase()), to_cell(code), precision.and_then(to_cell), None, None, None, to_cell(1)];
    row.extend([
        to_boolean_cell(name == "string"),
        to_cell(if is_nested { 0 } else { 3 }),
        to_boolean_cell(precision.is_none()),
    ]);
    row.extend([
        to_boolean_cell(false),
        to_boolean_cell(false),
        None,
        to_cell(0),
        to_cell(0),
        None,
        None,
        precision.and(to_cell(10)),
    ]);
    row
}

/// `types` may hold JDBC's names or Hive's own.
fn build_table_row(table: &Table, types: &[String]) -> Option<Row> {
    let kind = if table.kind == TableKind::View { "VIEW" } else { "TABLE" };
    let is_requested = |name: &String| name.eq_ignore_ascii_case(kind) || name.eq_ignore_ascii_case(table.kind.name());
    let comment = table.properties.get("comment").cloned();
    (types.is_empty() || types.iter().any(is_requested))
        .then(|| vec![to_cell(""), to_cell(&table.key.database), to_cell(&table.key.name), to_cell(kind), comment])
}

fn build_column_rows(table: &Table, pattern: &Regex) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (field, position) in table.all_columns().zip(1..).filter(|(field, _)| pattern.is_match(&field.name)) {
        let base = field.ty.split(['(', '<']).next().unwrap_or_default();
        let (_, code, precision) = TYPES.into_iter().find(|(name, ..)| *name == base).unwrap_or(("", 1111, None));
        let (size, digits) = match field.ty.parse()? {
            HiveType::Decimal(precision, scale) => (Some(precision.into()), Some(scale.into())),
            HiveType::Char(length) | HiveType::Varchar(length) => (Some(length.into()), None),
            HiveType::String | HiveType::Binary => (Some(i32::MAX), None),
            HiveType::Date => (Some(10), None),
            HiveType::Timestamp => (Some(29), Some(9)),
            HiveType::TimestampLocalTz => (Some(31), Some(9)),
            HiveType::Float | HiveType::Double => (precision, precision),
            _ => (precision, precision.map(|_| 0)),
        };
        let constraints = || table.constraints.iter().filter(|constraint| constraint.columns.contains(&field.name));
        let nullable = !constraints().any(|c| matches!(c.kind, ConstraintKind::NotNull | ConstraintKind::PrimaryKey));
        let default = constraints()
            .find_map(|c| if let ConstraintKind::Default(value) = &c.kind { to_cell(value) } else { None });
        let type_name = if field.ty.contains('<') { field.ty.clone() } else { field.ty.to_uppercase() };
        let mut row =
            vec![None, to_cell(&table.key.database), to_cell(&table.key.name), to_cell(&field.name), to_cell(code)];
        row.extend([
            Some(type_name),
            size.and_then(to_cell),
            None,
            digits.and_then(to_cell),
            precision.and(to_cell(10)),
        ]);
        row.extend([to_cell(u8::from(nullable)), field.comment.clone(), default, None, None, None, to_cell(position)]);
        row.extend([to_cell(if nullable { "YES" } else { "NO" }), None, None, None, None, to_cell("NO")]);
        rows.push(row);
    }
    Ok(rows)
}

fn build_primary_key_rows(table: &Table) -> Vec<Row> {
    let keys = table.constraints.iter().filter(|constraint| constraint.kind == ConstraintKind::PrimaryKey);
    let columns = keys.flat_map(|key| key.columns.iter().zip(1..).map(move |(column, n)| (key, column, n)));
    let (database, name) = (&table.key.database, &table.key.name);
    columns
        .map(|(key, column, n)| {
            vec![to_cell(""), to_cell(database), to_cell(name), to_cell(column), to_cell(n), to_cell(&key.name)]
        })
        .collect()
}

fn build_foreign_key_rows(child: &Table, parents: &[Table]) -> Vec<Row> {
    const NO_ACTION: i32 = 3;
    const NOT_DEFERRABLE: i32 = 7;
    let mut rows = Vec::new();
    for key in &child.constraints {
        let ConstraintKind::ForeignKey { parent, parent_columns } = &key.kind else { continue };
        let Some(table) = parents.iter().find(|table| table.key == *parent) else { continue };
        let primary = table.constraints.iter().find(|constraint| constraint.kind == ConstraintKind::PrimaryKey);
        for ((column, parent_column), n) in key.columns.iter().zip(parent_columns).zip(1..) {
            let mut row = vec![to_cell(""), to_cell(&parent.database), to_cell(&parent.name), to_cell(parent_column)];
            row.extend([
                to_cell(""),
                to_cell(&child.key.database),
                to_cell(&child.key.name),
                to_cell(column),
                to_cell(n),
            ]);
            row.extend([to_cell(NO_ACTION), to_cell(NO_ACTION), to_cell(&key.name)]);
            row.extend([primary.map(|primary| primary.name.clone()), to_cell(NOT_DEFERRABLE)]);
            rows.push(row);
        }
    }
    rows
}
