//! Queries and inserts.

use super::{Call, ColumnDefinition, Expr, Ident, PartitionSpec, RowFormat, Storage, TableName, Window};

#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub with: Vec<CommonTableExpr>,
    pub body: QueryBody,
    pub order_limit: OrderLimitClauses,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CommonTableExpr {
    pub name: Ident,
    pub columns: Vec<Ident>,
    pub query: Query,
}

#[derive(Debug, Clone, PartialEq)]
pub enum QueryBody {
    Select(Box<Select>),
    /// Two or more inputs, combined from the left.
    SetOperation {
        operator: SetOperator,
        all: bool,
        inputs: Vec<Query>,
    },
    Values(Vec<Vec<Expr>>),
    Nested(Box<Query>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

/// The clauses that sort, distribute and limit a result. CLUSTER BY sets both `distribute_by` and `sort_by`.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct OrderLimitClauses {
    pub order_by: Vec<OrderKey>,
    pub distribute_by: Vec<Expr>,
    pub sort_by: Vec<OrderKey>,
    pub limit: Option<u64>,
    pub offset: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct OrderKey {
    pub expr: Expr,
    pub ascending: bool,
    /// `None` without a NULLS clause, in which case `hive.default.nulls.last` applies.
    pub nulls_first: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Select {
    pub distinct: bool,
    /// With a `script`, these are its input.
    pub items: Vec<SelectItem>,
    pub script: Option<Script>,
    pub from: Option<Relation>,
    pub filter: Option<Expr>,
    pub group_by: Vec<Expr>,
    pub grouping: Grouping,
    pub having: Option<Expr>,
    pub windows: Vec<(Ident, Window)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SelectItem {
    pub expr: Expr,
    /// More than one only for a table function.
    pub aliases: Vec<Ident>,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub enum Grouping {
    #[default]
    Plain,
    Rollup,
    Cube,
    Sets(Vec<Vec<Expr>>),
}

/// TRANSFORM, MAP or REDUCE.
#[derive(Debug, Clone, PartialEq)]
pub struct Script {
    pub command: String,
    pub input_format: Option<RowFormat>,
    pub output_format: Option<RowFormat>,
    /// Empty when there is no AS clause. A column without a type is a string.
    pub columns: Vec<ColumnDefinition>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Relation {
    Table {
        name: TableName,
        alias: Option<Ident>,
        sample: Option<Sample>,
    },
    Subquery {
        query: Box<Query>,
        alias: Option<Ident>,
        columns: Vec<Ident>,
    },
    Join(Box<Join>),
    LateralView(Box<LateralView>),
    /// The leading FROM clause of the [`Insert`] that this branch belongs to.
    InsertSource,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Sample {
    /// With no expressions, the table's bucket columns.
    Bucket {
        number: u32,
        out_of: u32,
        on: Vec<Expr>,
    },
    Percent(f64),
    Rows(u64),
    Bytes(u64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub kind: JoinKind,
    pub left: Relation,
    pub right: Relation,
    pub on: Option<Expr>,
    pub using: Vec<Ident>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    LeftSemi,
    LeftAnti,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LateralView {
    pub input: Relation,
    pub outer: bool,
    pub function: Call,
    pub alias: Option<Ident>,
    pub columns: Vec<Ident>,
}

/// One INSERT, or several that share a leading FROM clause.
#[derive(Debug, Clone, PartialEq)]
pub struct Insert {
    pub with: Vec<CommonTableExpr>,
    pub source: Option<Relation>,
    pub branches: Vec<(Destination, Query)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Destination {
    Table(TableDestination),
    Directory { path: String, local: bool, storage: Storage },
}

#[derive(Debug, Clone, PartialEq)]
pub struct TableDestination {
    pub name: TableName,
    pub partition: PartitionSpec,
    pub columns: Vec<Ident>,
    pub overwrite: bool,
    pub if_not_exists: bool,
}

impl From<QueryBody> for Query {
    fn from(body: QueryBody) -> Self {
        Self { with: Vec::new(), body, order_limit: OrderLimitClauses::default() }
    }
}
