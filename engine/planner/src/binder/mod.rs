//! From the syntax tree to a logical [`Plan`]: resolves names, assigns every expression its Hive type and inserts every
//! cast.
//!
//! [`Binder::bind_query`] binds a query's clauses in the order in which they apply. Each SELECT is a [`block::Block`]
//! on a stack, so that a subquery finds the columns of the queries around it.

mod block;
mod decorrelate;
mod expr;
mod grouping;
mod load;
mod maintenance;
mod query;
mod relation;
mod scope;
mod script;
mod select;
mod subquery;
mod window;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use skep_catalog::{Access, Privilege, Resource};
use skep_hiveql::ast;
use skep_metastore::{TableKey, TableKind};
use skep_settings::keys;
use skep_types::{Column, Error, Result};

use self::block::Block;
pub use self::load::{LoadFiles, define_source_table};
pub use self::maintenance::{bind_sample, bind_statistics};
use self::query::{CommonTables, ValuesTarget};
use self::scope::{NamedColumn, Scope};
pub use self::write::{WriteStatement, bind_write};
use crate::context::PlanningContext;
use crate::plan::{Plan, Spool, StatementPlan, Var, Vars};

/// Views and common tables are expanded wherever they are used, which can multiply a small statement beyond any real need.
const MAX_VARS: u32 = 2_000_000;
/// How deep views, and macros, may build on each other.
const MAX_EXPANSION_DEPTH: usize = 100;
/// How deep queries may nest once views and common tables are expanded. It bounds the recursion of every later pass.
const MAX_QUERY_DEPTH: usize = 2000;

pub(crate) struct Binder<'a> {
    pub cx: &'a PlanningContext,
    pub vars: Vars,
    spools: Vec<Spool>,
    /// The SELECTs being bound, innermost last.
    blocks: Vec<Block>,
    common_tables: Option<Rc<CommonTables>>,
    /// Where bare table names are found; a view has its own.
    database: String,
    expansion_depth: usize,
    query_depth: usize,
    /// The view that is being defined, which its own query must not reference.
    view_being_defined: Option<TableKey>,
    /// What [`ast::Relation::InsertSource`] represents.
    insert_source: Option<relation::Source>,
    input_tables: BTreeMap<TableKey, TableKind>,
    accesses: BTreeSet<Access>,
}

/// A bound query: its rows, and the variables that are its columns.
#[derive(Debug, Clone)]
pub(crate) struct Bound {
    pub plan: Plan,
    pub columns: Vec<NamedColumn>,
}

impl Bound {
    pub fn vars(&self) -> Vec<Var> {
        self.columns.iter().map(|column| column.var.clone()).collect()
    }

    pub fn schema(&self) -> Vec<Column> {
        self.columns.iter().map(|column| Column::new(&column.name, column.var.ty.clone())).collect()
    }
}

impl<'a> Binder<'a> {
    pub fn new(cx: &'a PlanningContext) -> Self {
        Self {
            cx,
            vars: Vars::default(),
            spools: Vec::new(),
            blocks: Vec::new(),
            common_tables: None,
            database: cx.catalog.database.clone(),
            expansion_depth: 0,
            query_depth: 0,
            view_being_defined: None,
            insert_source: None,
            input_tables: BTreeMap::new(),
            accesses: BTreeSet::new(),
        }
    }

    fn finish_write(self, roots: Vec<Plan>) -> StatementPlan {
        let Self { vars, spools, input_tables, accesses, .. } = self;
        let spools = spools.into_iter().map(Some).collect();
        StatementPlan {
            roots,
            spools,
            vars,
            result_vars: Vec::new(),
            result_columns: Vec::new(),
            input_tables,
            accesses,
        }
    }

    fn finish_query(self, bound: Bound) -> StatementPlan {
        StatementPlan {
            result_vars: bound.vars(),
            result_columns: bound.schema(),
            ..self.finish_write(vec![bound.plan])
        }
    }

    /// Records that the statement needs `privilege`. Whatever a view's definition reads is covered by the view.
    fn require_privilege(&mut self, privilege: Privilege, resource: Resource) {
        if self.expansion_depth == 0 {
            self.accesses.insert(privilege.on(resource));
        }
    }

    /// Binds the definition of the view or macro `name`.
    fn bind_definition<T>(&mut self, name: &str, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.expansion_depth >= MAX_EXPANSION_DEPTH {
            return Err(Error::semantic(format!(
                "{name} is recursive, or nests more than {MAX_EXPANSION_DEPTH} levels deep"
            )));
        }
        self.expansion_depth += 1;
        let bound = self.bind_isolated(bind);
        self.expansion_depth -= 1;
        bound
    }

    /// Binds something that was defined elsewhere, and so sees none of the enclosing queries' columns.
    fn bind_isolated<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.vars.next_id() > MAX_VARS {
            return Err(Error::semantic(format!("The statement expands to more than {MAX_VARS} columns")));
        }
        let blocks = std::mem::take(&mut self.blocks);
        let bound = bind(self);
        self.blocks = blocks;
        bound
    }
}

/// Binds a query whose rows go to a client.
pub fn bind_query(cx: &PlanningContext, query: &ast::Query) -> Result<StatementPlan> {
    let mut binder = Binder::new(cx);
    let bound = binder.bind_query(query)?;
    let mut bound = binder.narrow_constants(query, bound);
    if cx.settings().get_flag(&keys::UNIQUE_COLUMN_NAMES) {
        for column in &mut bound.columns {
            if let Some(table) = &column.table {
                column.name = format!("{table}.{}", column.name);
            }
        }
    }
    Ok(binder.finish_query(bound))
}

/// Binds a query or a write, and returns `None` for any other statement.
pub fn bind_statement(cx: &PlanningContext, statement: ast::Statement) -> Result<Option<StatementPlan>> {
    match statement {
        ast::Statement::Query(query) => bind_query(cx, &query).map(Some),
        ast::Statement::Insert(insert) => bind_write(cx, &WriteStatement::Insert(insert)).map(Some),
        ast::Statement::CreateTableAs(table, query) => {
            bind_write(cx, &WriteStatement::CreateTableAs(table, query)).map(Some)
        }
        _ => Ok(None),
    }
}

/// Binds the query of the view `key`, which must not reference that view.
pub fn bind_view(cx: &PlanningContext, key: TableKey, query: &ast::Query) -> Result<StatementPlan> {
    let mut binder = Binder { view_being_defined: Some(key), ..Binder::new(cx) };
    let bound = binder.bind_query(query)?;
    Ok(binder.finish_query(bound))
}

/// Checks a macro's body.
pub fn validate_macro(cx: &PlanningContext, definition: &ast::Macro) -> Result<()> {
    Binder::new(cx).check_macro(definition)
}
