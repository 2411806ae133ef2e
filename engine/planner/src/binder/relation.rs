//! The FROM clause: tables, views, joins and lateral views.

use datafusion_expr::{Expr, Operator};
use skep_catalog::{Privilege, Resource};
use skep_functions::{self as functions, Kind, TypedExpr};
use skep_hiveql::ast::{self, Ident, Relation, Sample};
use skep_metastore::{Table, View};
use skep_tables::splits::SampleSize;
use skep_types::{Error, Result};

use super::block::{Block, Step};
use super::scope::Visibility;
use super::{Binder, NamedColumn, Scope};
use crate::parse::from_parser;
use crate::plan::{JoinKind, Op, Plan, TableScan, Var, bucketing, expr};

/// A plan, and the scope that names its columns.
#[derive(Clone)]
pub(crate) struct Source {
    pub plan: Plan,
    pub scope: Scope,
}

impl Binder<'_> {
    pub(crate) fn bind_relation(&mut self, relation: &Relation) -> Result<Source> {
        match relation {
            Relation::Table { name, alias, sample } => {
                self.bind_table(name, alias.as_ref(), sample.as_ref()).map_err(|error| error.with_offset(name.offset()))
            }
            Relation::Subquery { query, alias, columns } => {
                let bound = self.bind_query(query)?;
                Ok(Source {
                    plan: bound.plan,
                    scope: Scope::from_alias(alias.as_ref(), apply_column_aliases(bound.columns, columns)?),
                })
            }
            Relation::Join(join) => self.bind_join(join),
            Relation::LateralView(view) => self.bind_lateral_view(view),
            Relation::InsertSource => {
                self.insert_source.clone().ok_or_else(|| Error::internal("an insert lost its source"))
            }
        }
    }

    /// Binds the FROM clause in front of an insert. Several branches share one run of it, unless it is a plain scan:
    /// each branch then reads just the columns and partitions that it needs, from the same listing.
    pub(crate) fn bind_insert_source(&mut self, relation: &Relation, branches: usize) -> Result<()> {
        let Source { mut plan, mut scope } = self.bind_relation(relation)?;
        if branches > 1 && !matches!(plan.op, Op::Scan(_)) {
            let spool = self.add_spool(plan, scope.columns.iter().map(|column| column.var.clone()).collect());
            plan = self.read_spool(spool, &mut scope.columns);
        }
        self.insert_source = Some(Source { plan, scope });
        Ok(())
    }

    fn bind_table(&mut self, name: &ast::TableName, alias: Option<&Ident>, sample: Option<&Sample>) -> Result<Source> {
        let label = Some(alias.unwrap_or(&name.table));
        if name.database.is_none()
            && let Some(bound) = self.resolve_common_table(&name.table)?
        {
            return self.apply_table_sample(
                Source { plan: bound.plan, scope: Scope::from_alias(label, bound.columns) },
                sample,
                None,
            );
        }
        let table = self.cx.catalog.get_table_blocking(&self.database, name)?;
        if self.view_being_defined.as_ref() == Some(&table.key) {
            return Err(Error::semantic(format!("Recursive view {} detected", table.key)).with_offset(name.offset()));
        }
        self.input_tables.insert(table.key.clone(), table.kind);
        self.require_privilege(Privilege::Select, Resource::Table(table.key.clone()));
        let (plan, columns, file_name) = match &table.view {
            Some(view) => {
                let (plan, columns) = self.expand_view(&table, view)?;
                (plan, columns, None)
            }
            None => {
                let scan = TableScan::new(table.clone(), &self.vars)?;
                let columns: Vec<_> = scan.columns().map(|var| NamedColumn::new(var.label(), var.clone())).collect();
                let file_name = NamedColumn::new(scan.file_name.label(), scan.file_name.clone());
                (Plan::leaf(Op::Scan(Box::new(scan))), columns, Some(file_name))
            }
        };
        let has_file_name = file_name.is_some();
        let mut scope = Scope::from_alias(label, columns.into_iter().chain(file_name).collect());
        if let Some(last) = scope.columns.last_mut().filter(|_| has_file_name) {
            last.visibility = Visibility::Virtual;
        }
        if alias.is_none() {
            scope.columns.iter_mut().for_each(|column| column.database = Some(table.key.database.clone()));
        }
        self.apply_table_sample(Source { plan, scope }, sample, Some(&table))
    }

    fn expand_view(&mut self, table: &Table, view: &View) -> Result<(Plan, Vec<NamedColumn>)> {
        let database = std::mem::replace(&mut self.database, view.database.clone());
        let common_tables = self.common_tables.take();
        let bound = self.bind_definition(&format!("The view {}", table.key), |binder| {
            binder.bind_query(&skep_hiveql::parse_query(&view.query).map_err(from_parser)?)
        });
        (self.database, self.common_tables) = (database, common_tables);
        let in_view = |error: Error| Error {
            offset: None,
            message: format!("{} in definition of VIEW {}", error.message, table.key),
            ..error
        };
        let bound = bound.map_err(|error| if self.expansion_depth == 0 { in_view(error) } else { error })?;

        // A `*` keeps the meaning that it had when the view was made, so columns added since are left out.
        let declared: Vec<&skep_metastore::Field> = table.all_columns().collect();
        let find = |index: usize| -> Result<NamedColumn> {
            let name = view.query_columns.get(index).unwrap_or(&declared[index].name);
            let earlier = view.query_columns.iter().take(index).filter(|other| *other == name).count();
            let column = bound.columns.iter().filter(|column| column.name == *name).nth(earlier);
            let missing = || in_view(Error::coded(10002, format!("Invalid column reference '{name}'")));
            Ok(NamedColumn::new(&declared[index].name, column.ok_or_else(missing)?.var.clone()))
        };
        let columns = (0..declared.len()).map(find).collect::<Result<_>>()?;
        Ok((bound.plan, columns))
    }

    fn apply_table_sample(
        &mut self,
        mut source: Source,
        sample: Option<&Sample>,
        table: Option<&Table>,
    ) -> Result<Source> {
        let sample_size = match sample {
            None => return Ok(source),
            Some(Sample::Rows(count)) => {
                return Ok(Source { plan: source.plan.then(Op::Limit { offset: 0, count: *count }), ..source });
            }
            Some(Sample::Bucket { number, out_of, on }) => {
                let condition = self.bind_bucket_sample(&source.scope, table, *number, *out_of, on)?;
                return Ok(Source { plan: source.plan.filter(vec![condition]), ..source });
            }
            Some(Sample::Percent(percent)) if !(0.0..=100.0).contains(percent) => {
                return Err(Error::semantic("Sampling percentage should be between 0 and 100"));
            }
            Some(Sample::Percent(percent)) => SampleSize::Fraction(percent / 100.0),
            Some(Sample::Bytes(bytes)) => SampleSize::Bytes(*bytes),
        };
        let Op::Scan(scan) = &mut source.plan.op else { return Err(Error::unsupported("Sampling a view by size")) };
        scan.sample_size = Some(sample_size);
        Ok(source)
    }

    fn bind_bucket_sample(
        &mut self,
        scope: &Scope,
        table: Option<&Table>,
        number: u32,
        out_of: u32,
        on: &[ast::Expr],
    ) -> Result<Expr> {
        if number == 0 || number > out_of {
            return Err(Error::coded(10061, "Numerator should not be bigger than denominator in sample clause"));
        }
        let mut keys =
            on.iter().map(|key| self.bind_standalone_expr(key, scope.clone())).collect::<Result<Vec<_>>>()?;
        if keys.is_empty() {
            let buckets = table.and_then(|table| table.storage.buckets.as_ref());
            let buckets =
                buckets.ok_or_else(|| Error::coded(10054, "Sampling expression needed for non-bucketed table"))?;
            let column = |name: &String| {
                scope.columns.iter().find(|column| column.name == *name).map(|column| column.var.typed())
            };
            keys = buckets.columns.iter().filter_map(column).collect();
        }
        let bucket = bucketing::build_bucket_number(keys, table.map_or(2, bucketing::get_bucketing_version), out_of);
        Ok(bucket.eq(datafusion_expr::lit(number as i32 - 1)))
    }

    fn bind_join(&mut self, join: &ast::Join) -> Result<Source> {
        let (mut left, mut right) = (self.bind_relation(&join.left)?, self.bind_relation(&join.right)?);
        let mut conditions = Vec::new();
        let mut after_join = Vec::new();
        if let Some(on) = &join.on {
            let block = Block::new(left.scope.clone().concat(right.scope.clone()), 0);
            let (condition, mut block) = self.bind_in_block(block, |binder| binder.bind_condition(on))?;
            let steps = std::mem::take(block.steps_mut());
            if join.kind == ast::JoinKind::Inner && !steps.is_empty() {
                after_join = steps.into_iter().chain([Step::Filter(condition)]).collect();
            } else {
                conditions = expr::split_operands(condition, Operator::And);
                for step in steps {
                    self.attach_to_one_side(step, &mut left.plan, &mut right.plan)
                        .map_err(|error| error.with_offset(on.offset))?;
                }
            }
        }
        let mut shared = Vec::new();
        for name in &join.using {
            let (from_left, from_right) =
                (resolve_using_column(&mut left.scope, name)?, resolve_using_column(&mut right.scope, name)?);
            conditions.push(self.call_function("=", vec![from_left.typed(), from_right.typed()])?.expr);
            let var = match join.kind {
                ast::JoinKind::Right => from_right,
                ast::JoinKind::Full => {
                    let either = self.call_function("coalesce", vec![from_left.typed(), from_right.typed()])?;
                    let var = self.vars.create(&name.name, either.ty);
                    after_join.push(Step::Compute((var.clone(), either.expr)));
                    var
                }
                _ => from_left,
            };
            shared.push(NamedColumn::new(&name.name, var));
        }
        let mut scope = Scope { columns: shared }.concat(left.scope);
        if !matches!(join.kind, ast::JoinKind::LeftSemi | ast::JoinKind::LeftAnti) {
            scope = scope.concat(right.scope);
        }
        let plan = match join.kind {
            ast::JoinKind::Inner => left.plan.join(JoinKind::Inner, right.plan, conditions),
            ast::JoinKind::Left => left.plan.join(JoinKind::Left, right.plan, conditions),
            ast::JoinKind::Right => right.plan.join(JoinKind::Left, left.plan, conditions),
            ast::JoinKind::Full => left.plan.join(JoinKind::Full, right.plan, conditions),
            ast::JoinKind::LeftSemi => left.plan.join(JoinKind::Semi, right.plan, conditions),
            ast::JoinKind::LeftAnti => left.plan.join(JoinKind::Anti, right.plan, conditions),
        };
        Ok(Source { plan: self.apply_steps(plan, after_join)?, scope })
    }

    /// A subquery in an outer join's ON clause must be evaluated before the join, so it may use only one side.
    fn attach_to_one_side(&self, step: Step, left: &mut Plan, right: &mut Plan) -> Result<()> {
        let used = if let Step::Subquery(subquery) = &step { subquery.outer_vars() } else { Default::default() };
        let side = match (used.is_disjoint(&left.output_ids()), used.is_disjoint(&right.output_ids())) {
            (true, _) => right,
            (_, true) => left,
            _ => return Err(Error::unsupported("A subquery in an outer join's ON clause that uses both of its sides")),
        };
        *side = self.apply_steps(side.take(), vec![step])?;
        Ok(())
    }

    fn bind_lateral_view(&mut self, view: &ast::LateralView) -> Result<Source> {
        let input = self.bind_relation(&view.input)?;
        let (args, block) =
            self.bind_in_block(Block::new(input.scope, 0), |binder| binder.bind_arguments(&view.function.args))?;
        let scope = block.scope.clone();
        let (op, columns) = self.bind_table_function(&view.function, args, &view.columns, view.outer)?;
        let plan = self.build_block_plan(input.plan, block)?.then(op);
        Ok(Source { plan, scope: scope.concat(Scope::from_alias(view.alias.as_ref(), columns)) })
    }

    /// The operator for a table function, and its columns.
    pub(super) fn bind_table_function(
        &self,
        call: &ast::Call,
        args: Vec<TypedExpr>,
        aliases: &[Ident],
        outer: bool,
    ) -> Result<(Op, Vec<NamedColumn>)> {
        let name = &call.name;
        match super::expr::get_function_kind(call) {
            Some(Kind::Table) => {}
            Some(_) => {
                return Err(
                    Error::semantic(format!("{} is not a table function", name.written)).with_offset(name.offset)
                );
            }
            None => return Err(super::expr::unknown_function_error(name)),
        }
        let table =
            functions::table(&name.name, args, &self.cx.functions).map_err(|error| error.with_offset(name.offset))?;
        if !aliases.is_empty() && aliases.len() != table.columns.len() {
            let message = format!(
                "The number of aliases supplied in the AS clause does not match the number of columns output by the UDTF \
                 expected {} aliases but got {}",
                table.columns.len(),
                aliases.len()
            );
            return Err(Error::coded(10083, message).with_offset(aliases[0].offset));
        }
        let column = |column: &skep_types::Column| {
            NamedColumn::new(column.name.to_lowercase(), self.vars.create(&column.name, column.ty.clone()))
        };
        let columns = apply_column_aliases(table.columns.iter().map(column).collect(), aliases)?;
        Ok((
            Op::Unnest { rows: table.rows, vars: columns.iter().map(|column| column.var.clone()).collect(), outer },
            columns,
        ))
    }
}

/// Resolves a USING column, which from then on must be qualified by its table's name.
fn resolve_using_column(scope: &mut Scope, name: &Ident) -> Result<Var> {
    let var = scope.resolve(&[name])?.ok_or_else(|| scope.missing_column_error(&[name]))?.0.var.clone();
    scope
        .columns
        .iter_mut()
        .filter(|column| column.name == name.name)
        .for_each(|column| column.visibility = Visibility::Qualified);
    Ok(var)
}

/// Renames the first columns as a column list specifies.
pub(super) fn apply_column_aliases(mut columns: Vec<NamedColumn>, names: &[Ident]) -> Result<Vec<NamedColumn>> {
    if let Some(extra) = names.get(columns.len()) {
        return Err(Error::semantic(format!("{} names are given for {} columns", names.len(), columns.len()))
            .with_offset(extra.offset));
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name.name.clone());
    Ok(columns)
}
