//! What the catalog holds.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub type Properties = BTreeMap<String, String>;

/// The property that names the server from which `skep migrate` copied a table or view.
pub const MIGRATED_FROM: &str = "skep.migrated.from";

/// Seconds since the epoch, as in the `created` fields.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs() as i64)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Database {
    pub name: String,
    pub comment: Option<String>,
    pub location: String,
    pub owner: String,
    /// `USER`, `ROLE` or `GROUP`.
    pub owner_type: String,
    pub properties: Properties,
}

/// Names one table or view.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableKey {
    pub database: String,
    pub name: String,
    /// Empty for a permanent table. A temporary table has its session's scope, and only that session finds it.
    pub scope: String,
}

impl TableKey {
    /// The key of a permanent table.
    pub fn new(database: impl Into<String>, name: impl Into<String>) -> Self {
        Self { database: database.into(), name: name.into(), scope: String::new() }
    }
}

impl fmt::Display for TableKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.name)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableKind {
    #[default]
    Managed,
    External,
    View,
}

impl TableKind {
    /// The spelling of DESCRIBE FORMATTED.
    pub fn name(self) -> &'static str {
        match self {
            Self::Managed => "MANAGED_TABLE",
            Self::External => "EXTERNAL_TABLE",
            Self::View => "VIRTUAL_VIEW",
        }
    }

    pub(crate) fn from_name(name: &str) -> Self {
        [Self::External, Self::View].into_iter().find(|kind| kind.name() == name).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    /// Assigned by the metastore, kept across renames and never reused. Zero until the table is created.
    #[serde(skip)]
    pub id: i64,
    pub key: TableKey,
    pub kind: TableKind,
    pub owner: String,
    pub created: i64,
    /// Empty for a view.
    pub location: String,
    pub storage: Storage,
    pub partition_keys: Vec<Field>,
    /// TBLPROPERTIES. As in Hive, the table's comment is the property `comment`.
    pub properties: Properties,
    pub constraints: Vec<Constraint>,
    pub view: Option<View>,
    pub statistics: Option<Statistics>,
}

impl Table {
    pub fn is_temporary(&self) -> bool {
        !self.key.scope.is_empty()
    }

    pub fn is_partitioned(&self) -> bool {
        !self.partition_keys.is_empty()
    }

    /// Whether its files belong to another server's table, so that DDL neither makes nor removes its directories.
    pub fn is_migrated(&self) -> bool {
        self.properties.contains_key(MIGRATED_FROM)
    }

    /// The data columns, then the partition keys.
    pub fn all_columns(&self) -> impl Iterator<Item = &Field> {
        self.storage.columns.iter().chain(&self.partition_keys)
    }
}

/// A column or a partition key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// The type as DESCRIBE spells it.
    pub ty: String,
    pub comment: Option<String>,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: impl ToString) -> Self {
        Self { name: name.into(), ty: ty.to_string(), comment: None }
    }
}

/// How the files of a table or partition are laid out: Hive's storage descriptor, without the location.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub columns: Vec<Field>,
    pub serde: String,
    pub input_format: String,
    pub output_format: String,
    pub serde_properties: Properties,
    pub buckets: Option<Buckets>,
    pub skew: Option<Skew>,
}

/// CLUSTERED BY … SORTED BY … INTO … BUCKETS. The hash is chosen by the table property `bucketing_version`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buckets {
    pub columns: Vec<String>,
    pub sorted_by: Vec<SortColumn>,
    pub count: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortColumn {
    pub name: String,
    pub ascending: bool,
}

/// SKEWED BY … ON … [STORED AS DIRECTORIES].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skew {
    pub columns: Vec<String>,
    pub values: Vec<Vec<String>>,
    pub stored_as_directories: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint {
    pub name: String,
    pub columns: Vec<String>,
    pub kind: ConstraintKind,
    /// ENABLE or ENFORCED: writes must obey it.
    pub enabled: bool,
    pub validated: bool,
    pub rely: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConstraintKind {
    PrimaryKey,
    Unique,
    NotNull,
    ForeignKey {
        parent: TableKey,
        parent_columns: Vec<String>,
    },
    /// The HiveQL of the default value.
    Default(String),
    /// The HiveQL of the condition.
    Check(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct View {
    /// The query as it was written.
    pub query: String,
    /// The database that was current then, in which the query's bare table names are found.
    pub database: String,
    /// The query's own names for the view's columns, by which they are found if a `*` in it has since come to mean more.
    pub query_columns: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// `key=value/key=value`, as [`crate::partition_name::format_name`] writes it.
    pub name: String,
    pub location: String,
    /// Partitions that one call fetched share this when they are stored identically.
    #[serde(serialize_with = "serialize_shared", deserialize_with = "deserialize_shared")]
    pub storage: Arc<Storage>,
    pub created: i64,
    pub properties: Properties,
    pub statistics: Option<Statistics>,
}

impl Partition {
    /// A partition stored as its table is, in its default directory under the table's.
    pub fn new(table: &Table, name: String) -> Self {
        Self {
            location: if table.location.is_empty() { String::new() } else { format!("{}/{name}", table.location) },
            name,
            storage: Arc::new(table.storage.clone()),
            created: now(),
            ..Self::default()
        }
    }

    /// The unescaped values, in the order of the table's keys.
    pub fn values(&self) -> Vec<String> {
        crate::partition_name::parse_values(&self.name).map(Into::into).collect()
    }
}

fn serialize_shared<S: Serializer>(storage: &Arc<Storage>, serializer: S) -> Result<S::Ok, S::Error> {
    Storage::serialize(storage, serializer)
}

fn deserialize_shared<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Storage>, D::Error> {
    Storage::deserialize(deserializer).map(Arc::new)
}

/// The part of a partition that has no column of its own in the database.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PartitionDetails {
    pub created: i64,
    pub properties: Properties,
    pub statistics: Option<Statistics>,
}

/// Counts for a table or partition, which hold only while its files still have this fingerprint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Statistics {
    pub rows: Option<u64>,
    pub files: u64,
    pub bytes: u64,
    pub fingerprint: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnStatistics {
    pub column: String,
    /// In Hive's text form, like `max`.
    pub min: Option<String>,
    pub max: Option<String>,
    pub nulls: Option<u64>,
    pub distinct: Option<u64>,
    pub average_length: Option<f64>,
    pub max_length: Option<u64>,
    pub trues: Option<u64>,
    pub falses: Option<u64>,
    pub fingerprint: u64,
}

/// One line of a listing of tables.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableEntry {
    pub key: TableKey,
    pub kind: TableKind,
}

/// A table or partition whose files are at some location.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LocationOwner {
    pub table_id: i64,
    pub table: TableEntry,
    pub partition: Option<String>,
    pub location: String,
}
