//! Whole queries: common tables, set operations and VALUES.

use std::cell::RefCell;
use std::rc::Rc;

use datafusion_common::ScalarValue;
use skep_functions::TypedExpr;
use skep_functions::errors::DataFusionResultExt;
use skep_hiveql::ast::{self, CommonTableExpr, ExprKind, Ident, Query, QueryBody, SetOperator};
use skep_types::{Error, HiveType, Result, common_type};

use super::relation::apply_column_aliases;
use super::{Binder, Bound, MAX_QUERY_DEPTH, NamedColumn, Scope};
use crate::plan;
use crate::plan::{JoinKind, Op, Plan, Spool, Var, constant, expr};

/// One WITH clause, inside those around it.
pub(super) struct CommonTables {
    tables: Vec<CommonTableExpr>,
    outer: Option<Rc<CommonTables>>,
    /// Each table's spool and columns, once it has been bound.
    bound: RefCell<Vec<Option<Spooled>>>,
    /// The tables being bound. Inside its own definition a name means whatever it hid.
    in_progress: RefCell<Vec<usize>>,
}

type Spooled = (usize, Vec<NamedColumn>);

/// The type of a column that VALUES is inserted into, and its default.
pub(crate) struct ValuesTarget {
    pub ty: HiveType,
    pub default: TypedExpr,
}

impl Binder<'_> {
    pub(crate) fn bind_query(&mut self, query: &Query) -> Result<Bound> {
        if self.query_depth >= MAX_QUERY_DEPTH {
            let message = format!("Queries, views and common tables nest more than {MAX_QUERY_DEPTH} levels deep");
            return Err(Error::semantic(message));
        }
        self.query_depth += 1;
        let bound = self.with_common_tables(&query.with, |binder| {
            let bound = match &query.body {
                QueryBody::Select(select) => return binder.bind_select(select, &query.order_limit),
                QueryBody::SetOperation { operator, all, inputs } => {
                    binder.bind_set_operation(*operator, *all, inputs)?
                }
                QueryBody::Values(rows) => binder.bind_values(rows, &[])?,
                QueryBody::Nested(inner) => binder.bind_query(inner)?,
            };
            binder.bind_order_limit(bound, &query.order_limit)
        });
        self.query_depth -= 1;
        bound
    }

    pub(crate) fn with_common_tables<T>(
        &mut self,
        tables: &[CommonTableExpr],
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if tables.is_empty() {
            return bind(self);
        }
        let outer = self.common_tables.take();
        let bound = RefCell::new(vec![None; tables.len()]);
        self.common_tables = Some(Rc::new(CommonTables {
            tables: tables.to_vec(),
            outer: outer.clone(),
            bound,
            in_progress: RefCell::default(),
        }));
        let result = bind(self);
        self.common_tables = outer;
        result
    }

    /// A common table is bound once, as a spool. The optimizer copies it into its readers where that is cheaper.
    pub(super) fn resolve_common_table(&mut self, name: &Ident) -> Result<Option<Bound>> {
        let mut clause = self.common_tables.clone();
        while let Some(current) = clause {
            let index = current.tables.iter().position(|table| table.name == *name);
            let Some(index) = index.filter(|index| !current.in_progress.borrow().contains(index)) else {
                clause = current.outer.clone();
                continue;
            };
            let existing = current.bound.borrow()[index].clone();
            let is_first_reader = existing.is_none();
            let (spool, mut columns) = existing.map_or_else(|| self.bind_common_table(&current, index), Ok)?;
            let vars: Vec<_> = columns.iter().map(|column| column.var.clone()).collect();
            // With the table's own variables, a single reader can take over its plan without rewriting it.
            let plan = if is_first_reader && plan::ids(&vars).len() == vars.len() {
                Plan::leaf(Op::Spooled { spool, vars })
            } else {
                self.read_spool(spool, &mut columns)
            };
            return Ok(Some(Bound { plan, columns }));
        }
        Ok(None)
    }

    fn bind_common_table(&mut self, clause: &Rc<CommonTables>, index: usize) -> Result<Spooled> {
        let table = &clause.tables[index];
        let innermost = self.common_tables.replace(clause.clone());
        clause.in_progress.borrow_mut().push(index);
        let bound = self.bind_isolated(|binder| binder.bind_query(&table.query));
        clause.in_progress.borrow_mut().pop();
        self.common_tables = innermost;
        let bound = bound?;
        let vars = bound.vars();
        let entry = (self.add_spool(bound.plan, vars), apply_column_aliases(bound.columns, &table.columns)?);
        clause.bound.borrow_mut()[index] = Some(entry.clone());
        Ok(entry)
    }

    pub(super) fn add_spool(&mut self, plan: Plan, vars: Vec<Var>) -> usize {
        self.spools.push(Spool { plan, vars });
        self.spools.len() - 1
    }

    /// Creates new variables for this reader of the spool's `columns`.
    pub(super) fn read_spool(&self, spool: usize, columns: &mut [NamedColumn]) -> Plan {
        columns.iter_mut().for_each(|column| column.var = self.vars.copy(&column.var));
        Plan::leaf(Op::Spooled { spool, vars: columns.iter().map(|column| column.var.clone()).collect() })
    }

    fn bind_set_operation(&mut self, operator: SetOperator, all: bool, queries: &[Query]) -> Result<Bound> {
        let inputs = queries.iter().map(|query| self.bind_query(query)).collect::<Result<Vec<_>>>()?;
        let mut columns = inputs[0].schema();
        for input in &inputs[1..] {
            if input.columns.len() != columns.len() {
                let (first, other) = (columns.len(), input.columns.len());
                return Err(Error::semantic(format!(
                    "Schema of both sides of union should match: they have {first} and {other} columns"
                )));
            }
            for (column, other) in columns.iter_mut().zip(&input.columns) {
                column.ty = get_union_type(&column.ty, &other.var.ty).ok_or_else(|| {
                    Error::semantic(format!(
                        "Schema of both sides of union should match: Column {} is of type {} on first table and type {} on second table",
                        column.name, column.ty, other.var.ty
                    ))
                })?;
            }
        }
        let types: Vec<_> = columns.iter().map(|column| &column.ty).collect();
        let inputs = inputs.into_iter().map(|input| self.cast_columns(input, &types)).collect::<Result<Vec<_>>>()?;
        let (plan, vars) = match operator {
            SetOperator::Union => {
                let vars: Vec<_> =
                    columns.iter().map(|column| self.vars.create(&column.name, column.ty.clone())).collect();
                let (inputs, sources) = inputs.into_iter().unzip();
                let plan = Plan { op: Op::Union { vars: vars.clone(), sources }, inputs };
                (if all { plan } else { plan.distinct(vars.clone()) }, vars)
            }
            SetOperator::Intersect => self.plan_intersect_or_except(inputs, JoinKind::Semi, all)?,
            SetOperator::Except => self.plan_intersect_or_except(inputs, JoinKind::Anti, all)?,
        };
        Ok(Bound {
            plan,
            columns: columns.into_iter().zip(vars).map(|(column, var)| NamedColumn::new(column.name, var)).collect(),
        })
    }

    /// Casts a query's columns to `types`.
    pub(crate) fn cast_columns(&self, bound: Bound, types: &[&HiveType]) -> Result<(Plan, Vec<Var>)> {
        let mut casts = Vec::new();
        let mut conform = |(column, ty): (NamedColumn, &&HiveType)| {
            if column.var.ty == **ty {
                return Ok(column.var);
            }
            let var = self.vars.create(&column.name, (*ty).clone());
            casts.push((var.clone(), self.cast_to(column.var.typed(), ty)?.expr));
            Ok(var)
        };
        let vars = bound.columns.into_iter().zip(types).map(&mut conform).collect::<Result<_>>()?;
        Ok((bound.plan.compute(casts), vars))
    }

    /// INTERSECT and EXCEPT. With ALL, the copies of a row are numbered, and each must match a copy with the same
    /// number.
    fn plan_intersect_or_except(
        &self,
        inputs: Vec<(Plan, Vec<Var>)>,
        kind: JoinKind,
        all: bool,
    ) -> Result<(Plan, Vec<Var>)> {
        let keyed = |plan: Plan, vars: &[Var]| -> Result<(Plan, Vec<Var>)> {
            if !all {
                return Ok((plan, vars.to_vec()));
            }
            let number = crate::plan::window::build_row_number(&self.cx.functions, &self.vars, vars, Vec::new())?;
            let keys = vars.iter().chain([&number.0]).cloned().collect();
            Ok((plan.then(Op::Window(vec![number])), keys))
        };
        let mut inputs = inputs.into_iter();
        let (first, vars) = inputs.next().ok_or_else(|| Error::internal("a set operation has no input"))?;
        let mut plan = if all { first } else { first.distinct(vars.clone()) };
        for (other, other_vars) in inputs {
            let ((left, left_keys), (right, right_keys)) = (keyed(plan, &vars)?, keyed(other, &other_vars)?);
            let conditions =
                left_keys.iter().zip(&right_keys).map(|(left, right)| expr::null_safe_eq(left, right)).collect();
            plan = left.join(kind.clone(), right, conditions);
        }
        Ok((plan, vars))
    }

    /// Evaluates VALUES. Each value is cast directly to its column's target, if it has one, so that no common type of
    /// the other rows can change it.
    pub(crate) fn bind_values(&mut self, rows: &[Vec<ast::Expr>], targets: &[ValuesTarget]) -> Result<Bound> {
        let width = rows[0].len();
        if let Some(row) = rows.iter().find(|row| row.len() != width) {
            let message = format!("All rows of VALUES must have {width} values, and this one has {}", row.len());
            return Err(Error::semantic(message).with_offset(row[0].offset));
        }
        let (mut vars, mut arrays) = (Vec::new(), Vec::new());
        for index in 0..width {
            let target = targets.get(index);
            let mut bind = |row: &Vec<ast::Expr>| match (&row[index].kind, target) {
                (ExprKind::Default, Some(target)) => Ok(target.default.clone()),
                _ => self.bind_standalone_expr(&row[index], Scope::default()),
            };
            let cells = rows.iter().map(&mut bind).collect::<Result<Vec<_>>>()?;
            let common = || cells.iter().try_fold(HiveType::Void, |ty, cell| get_union_type(&ty, &cell.ty));
            let ty = target.map(|target| target.ty.clone()).or_else(common);
            let ty = ty.ok_or_else(|| {
                Error::semantic("The values of this column have no common type").with_offset(rows[0][index].offset)
            })?;
            let evaluate = |(cell, row): (TypedExpr, &Vec<ast::Expr>)| {
                self.cast_to(cell, &ty)
                    .and_then(|cell| constant::evaluate_constant(&cell.expr))
                    .map_err(|error| error.with_offset(row[index].offset))
            };
            let values = cells.into_iter().zip(rows).map(evaluate).collect::<Result<Vec<_>>>()?;
            arrays.push(ScalarValue::iter_to_array(values).map_datafusion_error()?);
            vars.push(self.vars.create(&format!("col{}", index + 1), ty));
        }
        let batch = skep_types::create_batch(plan::schema(&vars), arrays, rows.len())?;
        let columns = vars.iter().map(|var| NamedColumn::new(var.label(), var.clone())).collect();
        Ok(Bound { plan: Plan::leaf(Op::Rows { vars, batch }), columns })
    }
}

/// The type of a column of UNION. Hive 3 rejects strings with numbers; Hive 4 makes them strings, which loses nothing.
fn get_union_type(first: &HiveType, second: &HiveType) -> Option<HiveType> {
    if (first.is_text() && second.is_numeric()) || (first.is_numeric() && second.is_text()) {
        return Some(HiveType::String);
    }
    common_type(first, second)
}
