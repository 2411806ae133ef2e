//! Parses the human-readable output of SHOW CREATE TABLE and DESCRIBE.

use std::collections::HashMap;

use skep_hiveql::ast::{ColumnDefinition, Command, CreateTable, FileFormat, Ident, RowFormat, Statement};
use skep_hiveql::unescape_string_literal;
use skep_metastore::{
    Buckets, Database, Field, Partition, Properties, Skew, SortColumn, Storage, Table, TableKey, View,
};

use crate::Result;

pub fn parse_database(rows: &[Vec<String>]) -> Result<Database> {
    let Some([_, comment, location, .., parameters]) = rows.first().map(Vec::as_slice) else {
        return Err("The source describes no database".into());
    };
    let pairs = parameters.trim_matches(['{', '}']).split(", ").filter_map(|pair| pair.split_once('='));
    Ok(Database {
        comment: Some(comment.clone()).filter(|comment| !comment.is_empty()),
        location: location.clone(),
        properties: pairs.map(|(key, value)| (key.into(), value.into())).collect(),
        ..Database::default()
    })
}

pub fn parse_table(key: &TableKey, text: &str) -> Result<Table> {
    // Hive 4 adds the constraints as further statements.
    let first = text.split(";\nALTER TABLE ").next().unwrap_or(text);
    let statement = skep_hiveql::parse(first).map_err(|error| match error.unsupported {
        true => format!("{} is not supported", error.message),
        false => format!("Its definition cannot be read: {}", error.message),
    })?;
    let Statement::Command(command) = statement else { return Err(NO_DEFINITION.into()) };
    let (mut table, comment) = match *command {
        Command::CreateTable(create) => (convert_table(&create)?, create.comment),
        Command::CreateView(create, definition) => {
            let view = View { query: definition.text, database: key.database.clone(), ..View::default() };
            let storage = Storage { columns: convert_fields(&create.columns), ..Storage::default() };
            (Table { view: Some(view), storage, ..Table::default() }, create.comment)
        }
        _ => return Err(NO_DEFINITION.into()),
    };
    table.properties.extend(comment.map(|comment| ("comment".into(), comment)));
    Ok(Table { key: key.clone(), ..table })
}

const NO_DEFINITION: &str = "SHOW CREATE TABLE does not return its definition in Hive's form";

fn convert_table(create: &CreateTable) -> Result<Table> {
    let (Some(RowFormat::SerDe { class, properties }), Some(FileFormat::Classes { input, output, .. }), Some(location)) =
        (&create.storage.row_format, &create.storage.file_format, &create.location)
    else {
        return Err(NO_DEFINITION.into());
    };
    let names = |names: &[Ident]| names.iter().map(|name| name.name.clone()).collect();
    let sort_column =
        |(column, ascending): &(Ident, bool)| SortColumn { name: column.name.clone(), ascending: *ascending };
    let mut storage = Storage {
        columns: convert_fields(&create.columns),
        serde: class.clone(),
        input_format: input.clone(),
        output_format: output.clone(),
        serde_properties: properties.iter().cloned().collect(),
        buckets: create.buckets.as_ref().map(|buckets| Buckets {
            columns: names(&buckets.columns),
            sorted_by: buckets.sorted_by.iter().map(sort_column).collect(),
            count: buckets.count,
        }),
        skew: create.skew.as_ref().map(|skew| Skew {
            columns: names(&skew.columns),
            values: skew.values.clone(),
            stored_as_directories: skew.stored_as_directories,
        }),
    };
    // SHOW CREATE TABLE leaves out this default, and DESCRIBE does not.
    storage.serde_properties.entry("serialization.format".into()).or_insert("1".into());
    let (partition_keys, properties) =
        (convert_fields(&create.partitioned_by), create.properties.iter().cloned().collect());
    Ok(Table { location: location.clone(), storage, partition_keys, properties, ..Table::default() })
}

fn convert_fields(columns: &[ColumnDefinition]) -> Vec<Field> {
    let field = |column: &ColumnDefinition| Field {
        name: column.name.name.clone(),
        ty: column.ty.as_ref().map(|ty| ty.text.clone()).unwrap_or_default(),
        comment: column.comment.clone(),
    };
    columns.iter().map(field).collect()
}

/// Whether DESCRIBE EXTENDED has a tab in its details: escaped by Hive 3, or spilling into the next cell in Hive 2.
pub fn contains_tab(rows: &[Vec<String>]) -> bool {
    let details = rows.iter().skip_while(|row| row.first().is_none_or(|cell| cell != "Detailed Table Information"));
    details.enumerate().any(|(index, row)| {
        let (text, spilled) = row.split_at(row.len().min(if index == 0 { 2 } else { 1 }));
        spilled.iter().any(|cell| !["", "NULL"].contains(&cell.as_str()))
            || unescape_value(&text.concat()).contains('\t')
    })
}

/// Parses the rows of DESCRIBE FORMATTED.
pub fn parse_partition(table: &Table, rows: &[Vec<String>]) -> Result<Partition> {
    let (mut columns, mut attributes, mut lists) = (Vec::new(), HashMap::new(), HashMap::<_, Properties>::new());
    let (mut label, mut in_columns) = ("", true);
    for row in rows {
        let [first, second, third] =
            [0, 1, 2].map(|index| row.get(index).map_or("NULL", |cell| cell.trim_end_matches(' ')));
        in_columns &= first != "# Partition Information";
        match (first, second) {
            ("", "NULL") | ("# col_name", _) => {}
            // This is a further line of a comment.
            ("", _) | (_, "NULL" | "") if in_columns => {}
            (name, ty) if in_columns => columns.push(Field::new(name, ty)),
            ("", key) => drop(lists.entry(label).or_default().insert(key.into(), unescape_value(third))),
            _ => label = attributes.entry(first).insert_entry(second).key(),
        }
    }
    let get_attribute =
        |label: &str| attributes.get(label).map(|value| value.to_string()).ok_or(format!("It has no {label}"));
    let mut serde_properties = lists.remove("Storage Desc Params:").unwrap_or_default();
    for (key, value) in &mut serde_properties {
        // The padding hides spaces at a value's end, which the table's value has if it is otherwise the same.
        match table.storage.serde_properties.get(key).filter(|own| own.trim_end_matches(' ') == value) {
            Some(own) => value.clone_from(own),
            None if value.is_empty() && (key.ends_with(".delim") || key == "serialization.format") => value.push(' '),
            None => {}
        }
    }
    let list = |text: String| text.trim_matches(['[', ']']).split(", ").map(String::from).collect();
    let (bucket_columns, count): (Vec<_>, _) =
        (list(get_attribute("Bucket Columns:")?), get_attribute("Num Buckets:")?.parse().unwrap_or(0));
    let is_tables = |own: &Buckets| own.columns == bucket_columns && own.count == count;
    let own = table.storage.buckets.clone().filter(is_tables);
    let storage = Storage {
        columns,
        serde: get_attribute("SerDe Library:")?,
        input_format: get_attribute("InputFormat:")?,
        output_format: get_attribute("OutputFormat:")?,
        serde_properties,
        buckets: own.or((count > 0).then_some(Buckets { columns: bucket_columns, sorted_by: Vec::new(), count })),
        skew: None,
    };
    let properties = lists.remove("Partition Parameters:").unwrap_or_default();
    Ok(Partition { location: get_attribute("Location:")?, storage: storage.into(), properties, ..Partition::default() })
}

/// DESCRIBE escapes values as Java does, which a string literal's rules undo.
fn unescape_value(text: &str) -> String {
    unescape_string_literal(&format!("'{text}'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_rows(text: &str) -> Vec<Vec<String>> {
        text.lines().map(|line| line.split('|').map(String::from).collect()).collect()
    }

    #[test]
    fn padding_does_not_hide_a_space_as_separator() {
        let described = parse_rows(
            "# col_name  |data_type  |comment\n|NULL|NULL\na|int|\n|NULL|NULL\n# Partition Information|NULL|NULL\ndt|string|\n\
             Location:   |file:/p/dt=1   |NULL\nPartition Parameters:|NULL|NULL\n|numFiles   |0   \nSerDe Library: |S|NULL\n\
             InputFormat: |I|NULL\nOutputFormat: |O|NULL\nNum Buckets: |-1  |NULL\nBucket Columns: |[]  |NULL\n\
             Storage Desc Params:|NULL|NULL\n|field.delim  |      \n|mapkey.delim  |\\u0003  \n|serialization.null.format|    ",
        );
        let Partition { location, storage, .. } = parse_partition(&Table::default(), &described).unwrap();
        assert_eq!((location.as_str(), &storage.columns[..]), ("file:/p/dt=1", &[Field::new("a", "int")][..]));
        assert_eq!(storage.serde_properties.values().collect::<Vec<_>>(), [" ", "\u{3}", ""]);
        assert_eq!(storage.buckets, None);
    }

    #[test]
    fn a_tab_in_a_view_is_noticed() {
        let has_tab =
            |details: &str| contains_tab(&parse_rows(&format!("x|int|comment\nDetailed Table Information|{details}")));
        assert!(has_tab("Table(select a,|b"));
        assert!(has_tab("Table(select|NULL\na,|b|NULL"));
        assert!(has_tab(r"Table(select a,\tb)|"));
        assert!(!has_tab("Table(select '\\\\t'|NULL\n from t)||NULL"));
    }
}
