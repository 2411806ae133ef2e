//! Hive's operators and its scalar, aggregate, window and table functions.
//!
//! Each function is one row in the table of its family: a usage line, a description, an example and a binder. [`call`]
//! finds the row, checks and converts the arguments as the usage line says, and passes them to the binder. That returns
//! either a native DataFusion expression, where one agrees with Hive, or a kernel: a closure over whole columns. A
//! kernel whose arguments are all constant is folded to a literal.

mod aggregate;
mod batch;
pub mod binding;
mod call;
mod conversion;
pub mod errors;
mod expansion;
mod function;
mod generator;
mod java;
mod kernel;
mod literal;
mod operators;
mod ordering;
pub mod rebind;
mod registry;
mod scalar;
mod table;
#[cfg(test)]
mod tests;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion_common::ScalarValue;
use datafusion_expr::Expr;
use skep_types::{Column, Error, HiveType, Result, TimeZone};

use crate::binding::{BindRecording, EntryPoint};
use crate::call::Call;
pub use crate::call::cast;
use crate::function::Binder;
pub use crate::function::{Function, Kind};
pub use crate::literal::{boolean, narrowest_decimal, null, number_literal, string_literal};
pub use crate::registry::{all, generate_manual, lookup};
pub use crate::scalar::nested::field;

/// An expression and its Hive type. The expression's Arrow type is always `ty.arrow_type()`.
#[derive(Debug, Clone)]
pub struct TypedExpr {
    pub expr: Expr,
    pub ty: HiveType,
}

impl TypedExpr {
    pub fn new(expr: Expr, ty: HiveType) -> Self {
        Self { expr, ty }
    }

    /// The value, if the expression is a literal.
    pub fn constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }
}

/// What a function may know of the session and the statement.
#[derive(Debug, Clone)]
pub struct Context {
    pub zone: TimeZone,
    /// When the statement started, since the epoch.
    pub now_nanos: i128,
    pub user: String,
    pub database: String,
    /// The settings that the session has SET.
    pub settings: Arc<BTreeMap<String, String>>,
    pub recording: BindRecording,
}

impl Context {
    fn flag(&self, key: &str, default: bool) -> bool {
        self.settings.get(key).map_or(default, |value| value.eq_ignore_ascii_case("true"))
    }
}

/// A call of a table function.
#[derive(Debug, Clone)]
pub struct TableCall {
    /// For each input row, a list of structs of `columns`. A NULL list has no rows.
    pub rows: Expr,
    pub columns: Vec<Column>,
}

/// Binds a scalar function or an operator, by Hive's name for it.
pub fn call(name: &str, args: Vec<TypedExpr>, cx: &Context) -> Result<TypedExpr> {
    let cx = &*cx.enter_call(|| EntryPoint::Scalar { name: name.into() }, &args);
    let function = find(name)?;
    match (function.kind, function.binder) {
        (Kind::Scalar, Binder::Value(bind)) => bind(Call::checked(function.name, function.usage, args, cx)?),
        _ => Err(misplaced(function)),
    }
}

/// Binds an aggregate. The result holds one or more aggregate functions, perhaps inside scalar ones.
/// `count(*)` has no arguments.
pub fn aggregate(name: &str, args: Vec<TypedExpr>, distinct: bool, cx: &Context) -> Result<TypedExpr> {
    let cx = &*cx.enter_call(|| EntryPoint::Aggregate { name: name.into(), distinct }, &args);
    let function = find(name)?;
    match (function.kind, function.binder) {
        (Kind::Aggregate, Binder::Value(bind)) => {
            bind(Call { distinct, ..Call::checked(function.name, function.usage, args, cx)? })
        }
        _ => Err(Error::semantic(format!("{name} is not an aggregate function"))),
    }
}

/// Binds a window function or an aggregate under OVER. The result holds one or more of them, whose partition, order
/// and frame are left to fill in.
pub fn window(name: &str, args: Vec<TypedExpr>, distinct: bool, ignore_nulls: bool, cx: &Context) -> Result<TypedExpr> {
    let cx = &*cx.enter_call(|| EntryPoint::Window { name: name.into(), distinct, ignore_nulls }, &args);
    let function = find(name)?;
    match (function.kind, function.binder) {
        (Kind::Window | Kind::Aggregate, Binder::Value(bind)) => bind(Call {
            distinct,
            ignore_nulls,
            is_windowed: true,
            ..Call::checked(function.name, function.usage, args, cx)?
        }),
        _ => Err(Error::semantic(format!("{name} is not a window function"))),
    }
}

pub fn table(name: &str, args: Vec<TypedExpr>, cx: &Context) -> Result<TableCall> {
    let cx = &*cx.enter_call(|| EntryPoint::Table { name: name.into() }, &args);
    let function = find(name)?;
    match function.binder {
        Binder::Table(bind) => bind(Call::checked(function.name, function.usage, args, cx)?),
        Binder::Value(_) => Err(Error::semantic(format!("{name} is not a table function"))),
    }
}

fn find(name: &str) -> Result<&'static Function> {
    lookup(name).ok_or_else(|| {
        Error::coded(10011, format!("Invalid function {name}"))
            .with_suggestion(name, all().map(|function| function.name))
    })
}

fn misplaced(function: &Function) -> Error {
    match function.kind {
        Kind::Table => {
            Error::coded(10081, "UDTF's are not supported outside the SELECT clause, nor nested in expressions")
                .with_hint(format!("Use LATERAL VIEW {}(...).", function.name))
        }
        Kind::Window => Error::coded(10247, format!("Missing over clause for function : {}", function.name)),
        _ => Error::coded(10128, format!("Not yet supported place for UDAF '{}'", function.name)),
    }
}
