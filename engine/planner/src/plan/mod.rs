//! The logical plan: relational operators over DataFusion's expressions.
//!
//! Every column is a [`Var`] with a number that is unique in its statement, and no operator renames or drops one just
//! to shape its output. So an expression means the same wherever its variables are in scope, the optimizer moves it
//! without rewriting it, and unused columns are simply never computed when the plan is made physical.

pub mod bucketing;
pub mod constant;
mod display;
pub mod expr;
mod functions;
pub(crate) mod logic;
mod scan;
mod script;
mod statement;
pub(crate) mod window;
mod write;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::DFSchema;
use datafusion_expr::{Expr, ExprSchemable, SortExpr};
use parking_lot::RwLock;
use skep_functions::TypedExpr;
use skep_functions::errors::DataFusionResultExt;
use skep_types::{HiveType, Result, create_batch};

pub use self::functions::PlannerFunction;
pub use self::scan::TableScan;
pub use self::script::ScriptSpec;
pub use self::statement::StatementPlan;
pub use self::write::{Destination, WriteTarget};

pub type VarId = u32;
pub type VarSet = BTreeSet<VarId>;

#[derive(Debug, Clone)]
pub struct Var {
    pub id: VarId,
    /// `label#id`: the name of the column in expressions and in batches.
    pub name: Arc<str>,
    /// `Void` for a part of a function's result, such as the sum inside `avg`, which no user's expression sees.
    pub ty: HiveType,
    pub data_type: DataType,
}

/// Numbers the variables of one statement, in the order in which they are made.
#[derive(Debug, Default)]
pub struct Vars(RwLock<Vec<Var>>);

/// A variable and the expression that defines it.
pub type Definition = (Var, Expr);

#[derive(Debug, Clone)]
pub struct Plan {
    pub op: Op,
    pub inputs: Vec<Plan>,
}

#[derive(Debug, Clone)]
pub enum Op {
    Scan(Box<TableScan>),
    /// Constant rows.
    Rows {
        vars: Vec<Var>,
        batch: RecordBatch,
    },
    /// The rows of one of the statement's [`Spool`]s, under this reader's own variables.
    Spooled {
        spool: usize,
        vars: Vec<Var>,
    },
    Filter(Vec<Expr>),
    /// Adds columns.
    Compute(Vec<Definition>),
    /// Repeats each row once for each variant, adding that variant's values.
    Expand {
        vars: Vec<Var>,
        variants: Vec<Vec<Expr>>,
    },
    Aggregate {
        keys: Vec<Var>,
        calls: Vec<Definition>,
    },
    /// Adds window functions that share their partitioning and order.
    Window(Vec<Definition>),
    /// Repeats each row once for each struct in the list `rows`, adding its fields.
    Unnest {
        rows: Expr,
        vars: Vec<Var>,
        outer: bool,
    },
    Join(Join),
    /// `sources` names, for each input, the variables that feed `vars`.
    Union {
        vars: Vec<Var>,
        sources: Vec<Vec<Var>>,
    },
    Sort(Vec<SortExpr>),
    /// DISTRIBUTE BY: assigns each row the number of its `file`, and sorts by that and then by `order`.
    Distribute {
        keys: Vec<Var>,
        order: Vec<SortExpr>,
        file: Var,
    },
    Limit {
        offset: u64,
        count: u64,
    },
    /// TRANSFORM: pipes `arguments` through a user's program, whose output is `vars`.
    Script {
        script: Arc<ScriptSpec>,
        arguments: Vec<Var>,
        vars: Vec<Var>,
    },
    /// Writes the rows of its input to a table or directory. It is only ever a root.
    Write(Box<WriteTarget>),
}

#[derive(Debug, Clone)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    /// Which input is the build side; the optimizer decides.
    pub build: Build,
}

#[derive(Debug, Clone)]
pub enum JoinKind {
    Inner,
    /// A right join is a left join with its inputs swapped.
    Left,
    Full,
    Semi,
    Anti,
    /// Keeps every left row, and adds whether it had a match.
    Mark(Var),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Build {
    pub left: bool,
    /// Estimates.
    pub rows: f64,
    pub probe_rows: f64,
}

/// A subplan that runs once for several readers: a common table, or the source of a multi-insert.
#[derive(Debug, Clone)]
pub struct Spool {
    pub plan: Plan,
    pub vars: Vec<Var>,
}

impl Clone for Vars {
    fn clone(&self) -> Self {
        Self(RwLock::new(self.0.read().clone()))
    }
}

impl Vars {
    pub fn create(&self, label: &str, ty: HiveType) -> Var {
        self.allocate(label, ty.arrow_type(), ty)
    }

    /// A variable for an expression that the planner has taken out of another, such as an aggregate function.
    pub fn create_for_call(&self, label: &str, call: &Expr, ty: HiveType) -> Result<Var> {
        let inputs = DFSchema::try_from(self.get_input_schema([call])).map_datafusion_error()?;
        Ok(self.allocate(label, call.get_type(&inputs).map_datafusion_error()?, ty))
    }

    fn allocate(&self, label: &str, data_type: DataType, ty: HiveType) -> Var {
        let id = self.next_id();
        let var = Var { id, name: format!("{label}#{id}").into(), ty, data_type };
        self.0.write().push(var.clone());
        var
    }

    pub fn get(&self, id: VarId) -> Var {
        self.0.read()[id as usize].clone()
    }

    /// The variables that `exprs` use.
    pub fn get_input_schema<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> SchemaRef {
        let all = self.0.read();
        schema(expr::collect_vars(exprs).into_iter().map(|id| &all[id as usize]))
    }

    pub fn copy(&self, var: &Var) -> Var {
        self.allocate(var.label(), var.data_type.clone(), var.ty.clone())
    }

    /// The number that the next variable will have.
    pub fn next_id(&self) -> VarId {
        self.0.read().len() as VarId
    }
}

impl Var {
    pub fn label(&self) -> &str {
        self.name.rsplit_once('#').map_or(&self.name, |(label, _)| label)
    }

    pub fn expr(&self) -> Expr {
        Expr::Column(datafusion_common::Column::new_unqualified(&*self.name))
    }

    pub fn typed(&self) -> TypedExpr {
        TypedExpr { expr: self.expr(), ty: self.ty.clone() }
    }

    pub fn field(&self) -> Field {
        Field::new(&*self.name, self.data_type.clone(), true)
    }
}

pub fn ids<'a>(vars: impl IntoIterator<Item = &'a Var>) -> VarSet {
    vars.into_iter().map(|var| var.id).collect()
}

pub fn schema<'a>(vars: impl IntoIterator<Item = &'a Var>) -> SchemaRef {
    Arc::new(Schema::new(vars.into_iter().map(Var::field).collect::<Vec<_>>()))
}

impl Plan {
    pub fn leaf(op: Op) -> Self {
        Self { op, inputs: Vec::new() }
    }

    /// The source of a SELECT without FROM.
    pub fn one_row() -> Result<Self> {
        Ok(Self::leaf(Op::Rows { vars: Vec::new(), batch: create_batch(schema([]), Vec::new(), 1)? }))
    }

    pub fn no_rows(vars: Vec<Var>) -> Self {
        Self::leaf(Op::Rows { batch: RecordBatch::new_empty(schema(&vars)), vars })
    }

    /// Wraps the plan in `op`.
    pub fn then(self, op: Op) -> Self {
        Self { op, inputs: vec![self] }
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.then(Op::Filter(conditions)) }
    }

    pub fn compute(self, definitions: Vec<Definition>) -> Self {
        if definitions.is_empty() { self } else { self.then(Op::Compute(definitions)) }
    }

    pub fn distinct(self, mut keys: Vec<Var>) -> Self {
        let mut seen = VarSet::new();
        keys.retain(|key| seen.insert(key.id));
        self.then(Op::Aggregate { keys, calls: Vec::new() })
    }

    pub fn join(self, kind: JoinKind, right: Self, conditions: Vec<Expr>) -> Self {
        Self { op: Op::Join(Join { kind, conditions, build: Build::default() }), inputs: vec![self, right] }
    }

    /// Moves the plan out, for a rewrite that replaces it.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::leaf(Op::Filter(Vec::new())))
    }

    pub fn output_vars(&self) -> Vec<Var> {
        let mut vars = Vec::new();
        self.for_each_output(&mut |var| vars.push(var.clone()));
        vars
    }

    pub fn output_ids(&self) -> VarSet {
        let mut ids = Vec::new();
        self.for_each_output(&mut |var| ids.push(var.id));
        VarSet::from_iter(ids)
    }

    fn for_each_output(&self, visit: &mut dyn FnMut(&Var)) {
        let passed_inputs = match &self.op {
            Op::Aggregate { keys, .. } => {
                keys.iter().for_each(&mut *visit);
                0
            }
            Op::Union { .. } | Op::Script { .. } => 0,
            Op::Join(Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_), .. }) => 1,
            _ => self.inputs.len(),
        };
        self.inputs[..passed_inputs].iter().for_each(|input| input.for_each_output(visit));
        self.op.defined_vars().into_iter().for_each(visit);
    }

    /// The variables that the plan uses without producing them: those of an enclosing query.
    pub fn free_vars(&self) -> VarSet {
        let (mut used, mut defined) = (VarSet::new(), VarSet::new());
        self.walk(&mut |plan| {
            used.extend(plan.op.used_vars());
            defined.extend(plan.op.defined_vars().iter().map(|var| var.id));
        });
        &used - &defined
    }

    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.inputs.iter().for_each(|input| input.walk(visit));
    }

    pub fn any(&self, test: &impl Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.inputs.iter().any(|input| input.any(test))
    }

    /// Changes every node, inputs first.
    pub fn rewrite(&mut self, change: &mut impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.inputs.iter_mut().try_for_each(|input| input.rewrite(change))?;
        change(self)
    }

    pub fn has_at_most_one_row(&self) -> bool {
        match &self.op {
            Op::Aggregate { keys, .. } if keys.is_empty() => true,
            Op::Limit { count: 0 | 1, .. } => true,
            Op::Rows { batch, .. } => batch.num_rows() <= 1,
            Op::Filter(_) | Op::Compute(_) | Op::Sort(_) | Op::Window(_) | Op::Limit { .. } | Op::Aggregate { .. } => {
                self.inputs[0].has_at_most_one_row()
            }
            Op::Join(Join { kind: JoinKind::Inner | JoinKind::Left, .. }) => {
                self.inputs.iter().all(Self::has_at_most_one_row)
            }
            _ => false,
        }
    }
}

impl Op {
    /// The variables that this operator introduces.
    pub fn defined_vars(&self) -> Vec<&Var> {
        match self {
            Self::Scan(scan) => scan.vars().collect(),
            Self::Rows { vars, .. }
            | Self::Spooled { vars, .. }
            | Self::Expand { vars, .. }
            | Self::Unnest { vars, .. }
            | Self::Union { vars, .. }
            | Self::Script { vars, .. } => vars.iter().collect(),
            Self::Compute(definitions) | Self::Window(definitions) | Self::Aggregate { calls: definitions, .. } => {
                definitions.iter().map(|(var, _)| var).collect()
            }
            Self::Join(Join { kind: JoinKind::Mark(var), .. }) | Self::Distribute { file: var, .. } => vec![var],
            Self::Filter(_) | Self::Join(_) | Self::Sort(_) | Self::Limit { .. } | Self::Write(_) => Vec::new(),
        }
    }

    /// The variables that this operator reads.
    pub fn used_vars(&self) -> VarSet {
        let mut used = expr::collect_vars(self.exprs());
        match self {
            Self::Aggregate { keys: vars, .. }
            | Self::Distribute { keys: vars, .. }
            | Self::Script { arguments: vars, .. } => {
                used.extend(ids(vars));
            }
            Self::Write(target) => used.extend(ids(&target.vars())),
            Self::Union { sources, .. } => used.extend(ids(sources.iter().flatten())),
            _ => {}
        }
        used
    }

    /// Every variable that is named outside an expression.
    pub fn vars_mut(&mut self) -> Vec<&mut Var> {
        match self {
            Self::Scan(scan) => scan.vars_mut().collect(),
            Self::Rows { vars, .. }
            | Self::Spooled { vars, .. }
            | Self::Expand { vars, .. }
            | Self::Unnest { vars, .. } => vars.iter_mut().collect(),
            Self::Compute(definitions) | Self::Window(definitions) => {
                definitions.iter_mut().map(|(var, _)| var).collect()
            }
            Self::Aggregate { keys, calls } => keys.iter_mut().chain(calls.iter_mut().map(|(var, _)| var)).collect(),
            Self::Join(Join { kind: JoinKind::Mark(var), .. }) => vec![var],
            Self::Union { vars, sources } => vars.iter_mut().chain(sources.iter_mut().flatten()).collect(),
            Self::Distribute { keys, file, .. } => keys.iter_mut().chain([file]).collect(),
            Self::Script { arguments, vars, .. } => arguments.iter_mut().chain(vars).collect(),
            Self::Write(target) => {
                target.data.iter_mut().chain(&mut target.dynamic_keys).chain(&mut target.file_number).collect()
            }
            Self::Filter(_) | Self::Join(_) | Self::Sort(_) | Self::Limit { .. } => Vec::new(),
        }
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Scan(scan) => scan.filters.iter().collect(),
            Self::Filter(conditions) | Self::Join(Join { conditions, .. }) => conditions.iter().collect(),
            Self::Compute(definitions) | Self::Window(definitions) | Self::Aggregate { calls: definitions, .. } => {
                definitions.iter().map(|(_, expr)| expr).collect()
            }
            Self::Expand { variants, .. } => variants.iter().flatten().collect(),
            Self::Unnest { rows, .. } => vec![rows],
            Self::Sort(order) | Self::Distribute { order, .. } => order.iter().map(|key| &key.expr).collect(),
            _ => Vec::new(),
        }
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Scan(scan) => scan.filters.iter_mut().collect(),
            Self::Filter(conditions) | Self::Join(Join { conditions, .. }) => conditions.iter_mut().collect(),
            Self::Compute(definitions) | Self::Window(definitions) | Self::Aggregate { calls: definitions, .. } => {
                definitions.iter_mut().map(|(_, expr)| expr).collect()
            }
            Self::Expand { variants, .. } => variants.iter_mut().flatten().collect(),
            Self::Unnest { rows, .. } => vec![rows],
            Self::Sort(order) | Self::Distribute { order, .. } => order.iter_mut().map(|key| &mut key.expr).collect(),
            _ => Vec::new(),
        }
    }
}
