//! DESCRIBE EXTENDED under `hive.ddl.output.format=json`, which returns the metastore's own structures.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use skep_metastore::{
    Buckets, Database, Field, Partition, Properties, Skew, SortColumn, Storage, Table, TableKey, TableKind, View,
};

use crate::Result;

type Parameters = Option<BTreeMap<String, Option<String>>>;

#[derive(Deserialize)]
struct DatabaseDescription {
    comment: Option<String>,
    location: Option<String>,
    params: Parameters,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    /// As the SerDe reports them, with the partition keys. Those of an Avro table are stored nowhere else.
    columns: Vec<Column>,
    table_info: Option<Details>,
    partition_info: Option<Details>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    owner: Option<String>,
    create_time: Option<i64>,
    sd: Descriptor,
    partition_keys: Option<Vec<Column>>,
    parameters: Parameters,
    table_type: Option<String>,
    view_expanded_text: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    location: Option<String>,
    input_format: Option<String>,
    output_format: Option<String>,
    serde_info: Serde,
    num_buckets: i64,
    bucket_cols: Option<Vec<String>>,
    sort_cols: Option<Vec<Order>>,
    skewed_info: Option<Skewed>,
    stored_as_sub_directories: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Serde {
    serialization_lib: Option<String>,
    parameters: Parameters,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    r#type: String,
    comment: Option<String>,
}

#[derive(Deserialize)]
struct Order {
    col: String,
    order: i32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Skewed {
    skewed_col_names: Vec<String>,
    skewed_col_values: Vec<Vec<String>>,
}

pub fn parse_database(text: &str) -> Result<Database> {
    let DatabaseDescription { comment, location, params } = parse_json(text)?;
    Ok(Database {
        comment,
        location: location.unwrap_or_default(),
        properties: convert_properties(params),
        ..Database::default()
    })
}

pub fn parse_table(key: &TableKey, text: &str) -> Result<Table> {
    let description: Description = parse_json(text)?;
    let details = description.table_info.ok_or("The source describes no table")?;
    let is_view = details.table_type.as_deref() == Some(TableKind::View.name());
    // The keys of a partitioned view are just the last columns of its query.
    let partition_keys = convert_fields(details.partition_keys.filter(|_| !is_view).unwrap_or_default(), &[]);
    let view = |query| View { query, database: key.database.clone(), ..View::default() };
    Ok(Table {
        key: key.clone(),
        owner: details.owner.unwrap_or_default(),
        created: details.create_time.unwrap_or_default(),
        location: details.sd.location.clone().unwrap_or_default(),
        storage: convert_storage(details.sd, convert_fields(description.columns, &partition_keys)),
        partition_keys,
        properties: convert_properties(details.parameters),
        view: is_view.then(|| view(details.view_expanded_text.unwrap_or_default())),
        ..Table::default()
    })
}

pub fn parse_partition(table: &Table, text: &str) -> Result<Partition> {
    let description: Description = parse_json(text)?;
    let details = description.partition_info.ok_or("The source describes no partition")?;
    Ok(Partition {
        location: details.sd.location.clone().ok_or("It has no location")?,
        storage: convert_storage(details.sd, convert_fields(description.columns, &table.partition_keys)).into(),
        properties: convert_properties(details.parameters),
        ..Partition::default()
    })
}

fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| format!("The source's description cannot be read: {error}"))
}

fn convert_storage(descriptor: Descriptor, columns: Vec<Field>) -> Storage {
    let sorted_by = descriptor.sort_cols.into_iter().flatten();
    let sorted_by = sorted_by.map(|key| SortColumn { name: key.col, ascending: key.order == 1 }).collect();
    let count = descriptor.num_buckets.try_into().unwrap_or(0);
    let buckets = Buckets { columns: descriptor.bucket_cols.unwrap_or_default(), sorted_by, count };
    let skew = descriptor.skewed_info.map(|skew| Skew {
        columns: skew.skewed_col_names,
        values: skew.skewed_col_values,
        stored_as_directories: descriptor.stored_as_sub_directories.unwrap_or_default(),
    });
    Storage {
        columns,
        serde: descriptor.serde_info.serialization_lib.unwrap_or_default(),
        input_format: descriptor.input_format.unwrap_or_default(),
        output_format: descriptor.output_format.unwrap_or_default(),
        serde_properties: convert_properties(descriptor.serde_info.parameters),
        buckets: Some(buckets).filter(|buckets| buckets.count > 0 && !buckets.columns.is_empty()),
        skew: skew.filter(|skew| !skew.columns.is_empty()),
    }
}

fn convert_fields(columns: Vec<Column>, except: &[Field]) -> Vec<Field> {
    let columns = columns.into_iter().filter(|column| except.iter().all(|key| key.name != column.name));
    let is_real = |comment: &String| !comment.is_empty() && comment != "from deserializer";
    columns
        .map(|column| Field { name: column.name, ty: column.r#type, comment: column.comment.filter(is_real) })
        .collect()
}

fn convert_properties(parameters: Parameters) -> Properties {
    parameters.into_iter().flatten().filter_map(|(key, value)| Some((key, value?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From Hive 2.3.9, without the members that only repeat others.
    const PARTITION: &str = r#"{"columns":[{"name":"a","type":"int","comment":"it's 中文\tx"},{"name":"dt","type":"string"}],
        "partitionInfo":{"values":["a:b"],"createTime":1798908562,"sd":{"location":"file:/w/p/dt=a%3Ab",
        "inputFormat":"I","outputFormat":"O","compressed":false,"numBuckets":2,"serdeInfo":{"name":null,
        "serializationLib":"S","parameters":{"field.delim":" ","serialization.null.format":""}},"bucketCols":["a"],
        "sortCols":[{"col":"a","order":0,"setCol":true}],"parameters":{},"skewedInfo":{"skewedColNames":[],
        "skewedColValues":[]},"storedAsSubDirectories":false},"parameters":{"numFiles":"0"},"privileges":null}}"#;

    #[test]
    fn a_partition_is_read_exactly() {
        let table = Table { partition_keys: vec![Field::new("dt", "string")], ..Table::default() };
        let Partition { location, storage, .. } = parse_partition(&table, PARTITION).unwrap();
        assert_eq!(location, "file:/w/p/dt=a%3Ab");
        assert_eq!(storage.columns, [Field { comment: Some("it's 中文\tx".into()), ..Field::new("a", "int") }]);
        assert_eq!(storage.serde_properties.values().collect::<Vec<_>>(), [" ", ""]);
        let sorted_by = vec![SortColumn { name: "a".into(), ascending: false }];
        assert_eq!(storage.buckets, Some(Buckets { columns: vec!["a".into()], sorted_by, count: 2 }));
        assert_eq!(storage.skew, None);
    }

    #[test]
    fn a_view_has_its_expanded_text() {
        let text = r#"{"columns":[{"name":"x","type":"int"}],"tableInfo":{"owner":"root","sd":{"location":null,
            "numBuckets":-1,"serdeInfo":{"serializationLib":null,"parameters":{}}},"partitionKeys":[],
            "viewOriginalText":"select\ta x from t","viewExpandedText":"select\t`t`.`a` `x` from `d`.`t`",
            "tableType":"VIRTUAL_VIEW"}}"#;
        let view = parse_table(&TableKey::new("d", "v"), text).unwrap().view.unwrap();
        assert_eq!(view.query, "select\t`t`.`a` `x` from `d`.`t`");
    }
}
