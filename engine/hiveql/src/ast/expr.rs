//! Expressions and window specifications.

use super::{Ident, OrderKey, Query, TypeName};

#[derive(Debug, Clone)]
pub struct Expr {
    pub kind: ExprKind,
    pub offset: usize,
}

/// Equality ignores source offsets.
impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum ExprKind {
    Null,
    Boolean(bool),
    /// With its sign and its type suffix, if any.
    Number(String),
    /// Unescaped.
    String(String),
    /// `DATE '…'` or a similar literal. Unlike in a cast, an invalid value is an error.
    TypedLiteral(TypeName, String),
    /// DEFAULT in a VALUES row.
    Default,
    Column(Ident),
    /// `a.b`, where `a` may resolve to a table, a database or a struct.
    Field(Box<Expr>, Ident),
    /// `*`, `t.*` or `db.t.*`.
    Star(Vec<Ident>),
    /// An operator or special form, under the name of the function that Hive gives it.
    Operator(&'static str, Vec<Expr>),
    Call(Box<Call>),
    Cast(Box<Expr>, TypeName),
    Subquery(Box<Query>),
    Exists(Box<Query>),
    InSubquery(Box<Expr>, Box<Query>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub name: Ident,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub ignore_nulls: bool,
    pub over: Option<Window>,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Window {
    /// A window of the WINDOW clause that this one extends.
    pub base: Option<Ident>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderKey>,
    pub frame: Option<Frame>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// ROWS rather than RANGE.
    pub rows: bool,
    pub start: FrameBound,
    pub end: FrameBound,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameBound {
    UnboundedPreceding,
    Preceding(u64),
    CurrentRow,
    Following(u64),
    UnboundedFollowing,
}

impl Expr {
    /// Returns the names of `a`, `a.b` or `a.b.c`.
    pub fn path(&self) -> Option<Vec<&Ident>> {
        match &self.kind {
            ExprKind::Column(name) => Some(vec![name]),
            ExprKind::Field(inner, name) => Some([inner.path()?, vec![name]].concat()),
            _ => None,
        }
    }

    /// Returns the operands, excluding subqueries.
    pub fn children(&self) -> Vec<&Expr> {
        match &self.kind {
            ExprKind::Field(inner, _) | ExprKind::Cast(inner, _) | ExprKind::InSubquery(inner, _) => vec![inner],
            ExprKind::Operator(_, args) => args.iter().collect(),
            ExprKind::Call(call) => {
                let keys = call.over.iter().flat_map(Window::keys);
                call.args.iter().chain(keys).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether this expression, or a descendant outside its subqueries, satisfies `predicate`.
    pub fn any(&self, predicate: &impl Fn(&Expr) -> bool) -> bool {
        predicate(self) || self.children().into_iter().any(|child| child.any(predicate))
    }
}

impl Window {
    pub fn keys(&self) -> impl Iterator<Item = &Expr> {
        self.partition_by.iter().chain(self.order_by.iter().map(|key| &key.expr))
    }
}
