//! The HiveQL that declares what the catalog holds, laid out as Hive does, and valid in both Skep and Hive.

use crate::{Buckets, Constraint, ConstraintKind, Database, Field, Properties, Skew, Table, TableKind};

/// What stands between a view's name and AS.
pub fn format_view_clauses(view: &Table) -> String {
    let columns: Vec<_> =
        view.all_columns().map(|column| quote_identifier(&column.name) + &format_comment(&column.comment)).collect();
    let mut text = format!(" ({}){}", columns.join(", "), format_comment(&view.properties.get("comment").cloned()));
    if view.is_partitioned() {
        text += &format!(" PARTITIONED ON ({})", format_names(view.partition_keys.iter().map(|key| &key.name)));
    }
    text
}

/// CREATE TABLE under `name`, which is already quoted, and with `location` as its URI.
pub fn create_table(table: &Table, name: &str, location: Option<&str>) -> String {
    let storage = &table.storage;
    let temporary = if table.is_temporary() { "TEMPORARY " } else { "" };
    let external = if table.kind == TableKind::External { "EXTERNAL " } else { "" };
    let columns = storage.columns.iter().map(|field| format_column(table, field));
    let members = columns.chain(table.constraints.iter().filter_map(format_table_constraint));
    let mut clauses = vec![format!("CREATE {temporary}{external}TABLE {name}({})", format_indented_list(members))];
    clauses.extend(table.properties.get("comment").map(|comment| format!("COMMENT {}", quote_literal(comment))));
    if table.is_partitioned() {
        clauses.push(format!(
            "PARTITIONED BY ( {})",
            format_indented_list(table.partition_keys.iter().map(|key| format_column(table, key)))
        ));
    }
    clauses.extend(storage.buckets.as_ref().map(format_bucket_clause));
    clauses.extend(storage.skew.as_ref().map(format_skew_clause));
    clauses.push(format!("ROW FORMAT SERDE \n  {} ", quote_literal(&storage.serde)));
    let mut serde_properties = storage.serde_properties.clone();
    serde_properties.retain(|key, value| (key.as_str(), value.as_str()) != ("serialization.format", "1"));
    if !serde_properties.is_empty() {
        clauses.push(format!("WITH SERDEPROPERTIES ( {}) ", format_properties(&serde_properties)));
    }
    clauses.push(format!("STORED AS INPUTFORMAT \n  {} ", quote_literal(&storage.input_format)));
    clauses.push(format!("OUTPUTFORMAT \n  {}", quote_literal(&storage.output_format)));
    clauses.extend(location.map(|location| format!("LOCATION\n  {}", quote_literal(location))));
    let mut own = table.properties.clone();
    own.retain(|key, _| key != "comment" && key != "EXTERNAL");
    if !own.is_empty() {
        clauses.push(format!("TBLPROPERTIES ({})", format_properties(&own)));
    }
    clauses.join("\n")
}

pub fn format_bucket_clause(buckets: &Buckets) -> String {
    let mut text = format!(
        "CLUSTERED BY ( {}) \n",
        format_indented_list(buckets.columns.iter().map(|name| quote_identifier(name)))
    );
    if !buckets.sorted_by.is_empty() {
        let direction = |ascending| if ascending { "ASC" } else { "DESC" };
        let keys =
            buckets.sorted_by.iter().map(|key| format!("{} {}", quote_identifier(&key.name), direction(key.ascending)));
        text += &format!("SORTED BY ( {}) \n", format_indented_list(keys));
    }
    text + &format!("INTO {} BUCKETS", buckets.count)
}

pub fn format_skew_clause(skew: &Skew) -> String {
    let tuple = |values: &Vec<String>| {
        let values = values.iter().map(|value| quote_literal(value)).collect::<Vec<_>>().join(",");
        if skew.columns.len() > 1 { format!("({values})") } else { values }
    };
    let values = skew.values.iter().map(tuple).collect::<Vec<_>>().join(",");
    let directories = if skew.stored_as_directories { "\n  STORED AS DIRECTORIES" } else { "" };
    format!("SKEWED BY ({})\n  ON ({values}){directories}", format_names(&skew.columns))
}

/// CREATE DATABASE, with `location` as its URI.
pub fn create_database(database: &Database, location: &str) -> String {
    let mut clauses = vec![format!("CREATE DATABASE {}", quote_identifier(&database.name))];
    clauses.extend(database.comment.as_ref().map(|comment| format!("COMMENT\n  {}", quote_literal(comment))));
    clauses.push(format!("LOCATION\n  {}", quote_literal(location)));
    if !database.properties.is_empty() {
        clauses.push(format!("WITH DBPROPERTIES ({})", format_properties(&database.properties)));
    }
    clauses.join("\n")
}

/// Columns without constraints, as REPLACE COLUMNS accepts them.
pub fn format_columns(fields: &[Field]) -> String {
    format_indented_list(fields.iter().map(|field| format_column(&Table::default(), field)))
}

fn format_column(table: &Table, field: &Field) -> String {
    let mut text = format!("{} {}", quote_identifier(&field.name), field.ty);
    for constraint in table.constraints.iter().filter(|constraint| constraint.columns == [field.name.clone()]) {
        match &constraint.kind {
            ConstraintKind::NotNull => text += &format!(" {}", format_constraint(constraint, "NOT NULL")),
            ConstraintKind::Default(value) => {
                text += &format!(" {}", format_constraint(constraint, &format!("DEFAULT {value}")))
            }
            ConstraintKind::Check(condition) => {
                text += &format!(" {}", format_constraint(constraint, &format!("CHECK {condition}")))
            }
            _ => {}
        }
    }
    text + &format_comment(&field.comment)
}

fn format_table_constraint(constraint: &Constraint) -> Option<String> {
    let columns = format_names(&constraint.columns);
    let rule = match &constraint.kind {
        ConstraintKind::PrimaryKey => format!("PRIMARY KEY ({columns})"),
        ConstraintKind::Unique => format!("UNIQUE ({columns})"),
        ConstraintKind::Check(condition) if constraint.columns.is_empty() => format!("CHECK {condition}"),
        ConstraintKind::ForeignKey { parent, parent_columns } => {
            let parent = format!("{}.{}", quote_identifier(&parent.database), quote_identifier(&parent.name));
            format!("FOREIGN KEY ({columns}) REFERENCES {parent}({})", format_names(parent_columns))
        }
        ConstraintKind::NotNull | ConstraintKind::Default(_) | ConstraintKind::Check(_) => return None,
    };
    Some(format_constraint(constraint, &rule))
}

fn format_constraint(constraint: &Constraint, rule: &str) -> String {
    let enabled = if constraint.enabled { "ENABLE" } else { "DISABLE" };
    let validated = if constraint.validated { "" } else { " NOVALIDATE" };
    let rely = if constraint.rely { " RELY" } else { "" };
    format!("CONSTRAINT {} {rule} {enabled}{validated}{rely}", quote_identifier(&constraint.name))
}

fn format_comment(comment: &Option<String>) -> String {
    comment.as_ref().map(|comment| format!(" COMMENT {}", quote_literal(comment))).unwrap_or_default()
}

fn format_names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(", ")
}

pub fn format_properties(properties: &Properties) -> String {
    format_indented_list(
        properties.iter().map(|(key, value)| format!("{}={}", quote_literal(key), quote_literal(value))),
    )
}

fn format_indented_list(items: impl Iterator<Item = String>) -> String {
    items.map(|item| format!("\n  {item}")).collect::<Vec<_>>().join(", ")
}

/// A name in backticks.
pub fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A string literal that reads back as `text`, even through variable substitution.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", escape_string(text).replace('\'', "\\'").replace("${", "\\u0024{"))
}

/// The text with backslashes and control characters escaped.
pub fn escape_string(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' => "\\\\".into(),
        '\t' => "\\t".into(),
        '\n' => "\\n".into(),
        '\r' => "\\r".into(),
        c if c.is_control() => format!("\\u{:04X}", c as u32),
        c => c.to_string(),
    };
    text.chars().map(escape).collect()
}
