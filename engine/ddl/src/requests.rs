//! Requests to create and alter databases, tables and views.

use crate::names::{Ident, PartitionSpec, Properties, TableName, TypeName};

#[derive(Debug, Clone, PartialEq)]
pub struct CreateDatabase {
    pub name: Ident,
    pub if_not_exists: bool,
    pub comment: Option<String>,
    pub location: Option<String>,
    pub properties: Properties,
}

#[derive(Debug, Clone, PartialEq)]
pub enum DatabaseChange {
    Properties(Properties),
    Owner(Owner),
    Location(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Owner {
    /// USER, ROLE or GROUP.
    pub kind: &'static str,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CreateTable {
    pub name: TableName,
    pub temporary: bool,
    pub external: bool,
    pub if_not_exists: bool,
    pub like: Option<TableName>,
    pub columns: Vec<ColumnDefinition>,
    /// Those declared on a column too.
    pub constraints: Vec<Constraint>,
    pub comment: Option<String>,
    /// Without types in CREATE TABLE … AS SELECT, where they name columns of the query.
    pub partitioned_by: Vec<ColumnDefinition>,
    pub buckets: Option<Buckets>,
    pub skew: Option<Skew>,
    pub storage: Storage,
    pub location: Option<String>,
    pub properties: Properties,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnDefinition {
    pub name: Ident,
    /// Always present in a table's own columns.
    pub ty: Option<TypeName>,
    pub comment: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Constraint {
    pub name: Option<Ident>,
    pub kind: ConstraintKind,
    pub columns: Vec<Ident>,
    pub enabled: bool,
    pub validated: bool,
    pub rely: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ConstraintKind {
    PrimaryKey,
    Unique,
    NotNull,
    ForeignKey {
        table: TableName,
        columns: Vec<Ident>,
    },
    /// The expression's text.
    Default(String),
    /// The expression's text.
    Check(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Buckets {
    pub columns: Vec<Ident>,
    /// Each column, and whether it ascends.
    pub sorted_by: Vec<(Ident, bool)>,
    pub count: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Skew {
    pub columns: Vec<Ident>,
    pub values: Vec<Vec<String>>,
    pub stored_as_directories: bool,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Storage {
    pub row_format: Option<RowFormat>,
    pub file_format: Option<FileFormat>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RowFormat {
    /// The clauses as the SerDe properties that they represent, such as `field.delim`.
    Delimited(Properties),
    SerDe {
        class: String,
        properties: Properties,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum FileFormat {
    Named(Ident),
    Classes { input: String, output: String, serde: Option<String> },
}

#[derive(Debug, Clone, PartialEq)]
pub struct CreateView {
    pub name: TableName,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    pub comment: Option<String>,
    pub partitioned_on: Vec<Ident>,
    pub properties: Properties,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TableChange {
    Rename(TableName),
    RenamePartition(PartitionSpec),
    SetProperties(Properties),
    UnsetProperties {
        keys: Vec<String>,
        if_exists: bool,
    },
    SetSerDe {
        class: String,
        properties: Properties,
    },
    SetSerDeProperties(Properties),
    UnsetSerDeProperties(Vec<String>),
    SetFileFormat(FileFormat),
    SetLocation(String),
    SetOwner(Owner),
    AddColumns {
        columns: Vec<ColumnDefinition>,
        cascade: bool,
    },
    ReplaceColumns {
        columns: Vec<ColumnDefinition>,
        cascade: bool,
    },
    ChangeColumn {
        old: Ident,
        new: ColumnDefinition,
        constraints: Vec<Constraint>,
        position: Option<ColumnPosition>,
        cascade: bool,
    },
    /// PARTITION COLUMN (name type).
    ChangePartitionColumn(ColumnDefinition),
    AddPartitions {
        if_not_exists: bool,
        partitions: Vec<(PartitionSpec, Option<String>)>,
    },
    /// A partition is dropped if it satisfies every comparison of one of the lists.
    DropPartitions {
        if_exists: bool,
        partitions: Vec<Vec<PartitionComparison>>,
        purge: bool,
    },
    ExchangePartition {
        partition: PartitionSpec,
        source: TableName,
    },
    /// CLUSTERED BY, or NOT CLUSTERED.
    SetBuckets(Option<Buckets>),
    SetBucketCount(u32),
    NotSorted,
    /// SKEWED BY, or NOT SKEWED.
    SetSkew(Option<Skew>),
    NotStoredAsDirectories,
    Touch(PartitionSpec),
    AddConstraint(Constraint),
    DropConstraint(Ident),
    UpdateStatistics {
        column: Option<Ident>,
        values: Properties,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum ColumnPosition {
    First,
    After(Ident),
}

#[derive(Debug, Clone, PartialEq)]
pub struct PartitionComparison {
    pub column: Ident,
    /// One of `=`, `<>`, `<`, `<=`, `>` and `>=`.
    pub operator: &'static str,
    pub value: String,
}
