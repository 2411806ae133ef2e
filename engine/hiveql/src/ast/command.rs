//! DDL, SHOW, DESCRIBE and LOAD.

use skep_ddl::{CreateDatabase, CreateTable, CreateView, DatabaseChange, Ident, PartitionSpec, TableChange, TableName};

use super::{Expr, Query};

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    Use(Ident),
    CreateDatabase(CreateDatabase),
    DropDatabase {
        name: Ident,
        if_exists: bool,
        cascade: bool,
    },
    AlterDatabase {
        name: Ident,
        change: DatabaseChange,
    },
    CreateTable(Box<CreateTable>),
    CreateView(Box<CreateView>, ViewDefinition),
    /// ALTER VIEW … AS.
    RedefineView(TableName, ViewDefinition),
    DropTable {
        name: TableName,
        if_exists: bool,
        purge: bool,
    },
    DropView {
        name: TableName,
        if_exists: bool,
    },
    DropMaterializedView {
        name: TableName,
        if_exists: bool,
    },
    /// ALTER TABLE, or ALTER VIEW when `view`. `partition` is the one named before the change.
    AlterTable {
        name: TableName,
        view: bool,
        partition: PartitionSpec,
        change: TableChange,
    },
    Truncate {
        name: TableName,
        partition: PartitionSpec,
    },
    Load {
        path: String,
        local: bool,
        overwrite: bool,
        table: TableName,
        partition: PartitionSpec,
    },
    /// MSCK, and ALTER TABLE … RECOVER PARTITIONS. Without `repair` it only reports.
    CheckPartitions {
        table: TableName,
        repair: bool,
        add: bool,
        drop: bool,
    },
    Show(Show),
    Describe(Describe),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ViewDefinition {
    pub query: Box<Query>,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Show {
    Databases { pattern: Option<String> },
    Tables { database: Option<Ident>, pattern: Option<String> },
    Views { database: Option<Ident>, pattern: Option<String> },
    MaterializedViews,
    TableExtended { database: Option<Ident>, pattern: String, partition: PartitionSpec },
    Columns { table: TableName, pattern: Option<String> },
    Partitions { table: TableName, partition: PartitionSpec, filter: Option<Expr>, limit: Option<u64> },
    TableProperties { table: TableName, key: Option<String> },
    CreateTable(TableName),
    CreateView(TableName),
    CreateDatabase(Ident),
    Functions { pattern: Option<String> },
    Indexes,
    Grants,
    Locks,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Describe {
    Database {
        name: Ident,
        extended: bool,
    },
    Function {
        name: String,
        extended: bool,
    },
    /// `column` is a path: a column, then struct fields, `$elem$`, `$key$` or `$value$`.
    Table {
        name: TableName,
        detail: DescribeDetail,
        partition: PartitionSpec,
        column: Vec<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DescribeDetail {
    Plain,
    Extended,
    Formatted,
}
