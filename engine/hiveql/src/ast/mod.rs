//! The syntax tree. Every `at` is a byte offset in the statement, for error messages.

mod command;
mod expr;
mod query;

pub use command::*;
pub use expr::*;
pub use query::*;
pub use skep_ddl::*;

#[derive(Debug, Clone, PartialEq)]
pub enum Statement {
    Query(Box<Query>),
    Insert(Box<Insert>),
    /// CREATE TABLE … AS SELECT.
    CreateTableAs(Box<CreateTable>, Box<Query>),
    /// DDL, SHOW, DESCRIBE and LOAD.
    Command(Box<Command>),
    Maintenance(Box<Maintenance>),
    Session(SessionStatement),
    Explain(ExplainMode, Box<Statement>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExplainMode {
    Plain,
    Extended,
    Formatted,
    Dependency,
    Authorization,
    Analyze,
}

/// Statements that affect only the session, or that are not SQL at all.
#[derive(Debug, Clone, PartialEq)]
pub enum SessionStatement {
    /// `SET`, or `SET -v` when `all`.
    ListSettings {
        all: bool,
    },
    ShowSetting(String),
    Set {
        key: String,
        value: String,
    },
    /// Resets these keys, or all when there are none.
    Reset(Vec<String>),
    /// `SHOW CONF 'key'`.
    DescribeSetting(String),
    /// The words after `dfs`.
    Dfs(Vec<String>),
    AddFiles(Vec<String>),
    DeleteFiles(Vec<String>),
    ListFiles,
    AddJars(Vec<String>),
    DeleteJars(Vec<String>),
    ListJars,
    CreateMacro(Macro),
    DropMacro {
        name: Ident,
        if_exists: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Macro {
    pub name: Ident,
    pub parameters: Vec<(Ident, TypeName)>,
    pub body: Expr,
}

/// Statements that analyze or rewrite a table's files.
#[derive(Debug, Clone, PartialEq)]
pub enum Maintenance {
    /// `columns` is `Some` with FOR COLUMNS, and empty when that names none.
    Analyze {
        table: TableName,
        partition: PartitionSpec,
        no_scan: bool,
        columns: Option<Vec<Ident>>,
    },
    TruncateColumns {
        table: TableName,
        partition: PartitionSpec,
        columns: Vec<Ident>,
    },
    CompareStorage {
        table: TableName,
        partition: PartitionSpec,
    },
    ShowStorage {
        table: Option<TableName>,
        partition: PartitionSpec,
    },
    Concatenate {
        table: TableName,
        partition: PartitionSpec,
    },
    Archive {
        table: TableName,
        partition: PartitionSpec,
    },
    Unarchive {
        table: TableName,
        partition: PartitionSpec,
    },
}
