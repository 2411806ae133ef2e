//! Fitting a query's columns to their destination: positions, casts, defaults, constraints, partitions and buckets.

use datafusion_expr::Expr;
use skep_catalog::ddl::{self, ExpressionValidator};
use skep_catalog::{Privilege, Resource};
use skep_functions::TypedExpr;
use skep_hiveql::ast::{self, Query, QueryBody};
use skep_metastore::{ConstraintKind, Field, Table, TableKind};
use skep_settings::keys;
use skep_tables::{OutputDirectory, TableDestination, WriteMode};
use skep_types::{Column, Error, HiveType, Result, can_cast};

use super::{Binder, Bound, LoadFiles, NamedColumn, Scope, ValuesTarget};
use crate::context::PlanningContext;
use crate::parse::from_parser;
use crate::plan::{self, Destination, Op, Plan, PlannerFunction, StatementPlan, Var, WriteTarget, bucketing};

pub enum WriteStatement {
    Insert(Box<ast::Insert>),
    CreateTableAs(Box<ast::CreateTable>, Box<Query>),
    Load(Box<LoadFiles>),
    /// Overwrites the partitions that `partition` matches with their own rows, in which `columns` are NULL.
    TruncateColumns {
        table: ast::TableName,
        partition: ast::PartitionSpec,
        columns: Vec<String>,
    },
}

/// Returns a plan with an [`Op::Write`] root for each destination that `statement` writes.
pub fn bind_write(cx: &PlanningContext, statement: &WriteStatement) -> Result<StatementPlan> {
    cx.settings().check_output_codec()?;
    let mut binder = Binder::new(cx);
    let branches: Vec<Option<(Plan, WriteTarget)>> = match statement {
        WriteStatement::CreateTableAs(create, query) => vec![bind_create_table_as(&mut binder, create, query)?],
        WriteStatement::Load(load) => vec![bind_table_write(&mut binder, &load.destination, RowSource::Files(load))?],
        WriteStatement::TruncateColumns { table, partition, columns } => {
            let (name, (overwrite, if_not_exists)) = (table.clone(), (true, false));
            let destination =
                ast::TableDestination { name, partition: Vec::new(), columns: Vec::new(), overwrite, if_not_exists };
            vec![bind_table_write(&mut binder, &destination, RowSource::OwnRows { partition, null_columns: columns })?]
        }
        WriteStatement::Insert(insert) => binder.with_common_tables(&insert.with, |binder| {
            if let Some(source) = &insert.source {
                binder.bind_insert_source(source, insert.branches.len())?;
            }
            let branch = |(destination, query): &(ast::Destination, Query)| match destination {
                ast::Destination::Table(destination) => bind_table_write(binder, destination, RowSource::Query(query))
                    .map_err(|error| error.with_offset(destination.name.offset())),
                ast::Destination::Directory { path, local, storage } => {
                    bind_directory_write(binder, path, *local, storage, query).map(Some)
                }
            };
            insert.branches.iter().map(branch).collect()
        })?,
    };
    let roots = branches.into_iter().flatten().map(|(input, target)| input.then(Op::Write(Box::new(target))));
    Ok(binder.finish_write(roots.collect()))
}

fn bind_directory_write(
    binder: &mut Binder,
    path: &str,
    local: bool,
    storage: &ast::Storage,
    query: &Query,
) -> Result<(Plan, WriteTarget)> {
    let cx = binder.cx;
    let location = if local { cx.catalog.warehouse().resolve_local(path)? } else { cx.catalog.resolve_path(path)? };
    cx.catalog.block_on(cx.catalog.warehouse().check_export_target(&location, local))?;
    let directory = OutputDirectory { location: location.stored().into(), uri: location.uri(), is_local: local };
    for privilege in [Privilege::Insert, Privilege::Delete] {
        binder.require_privilege(privilege, Resource::Path(directory.uri.clone()));
    }
    let bound = binder.bind_query(query)?;
    // No format can store the type of a bare NULL.
    let storable = |ty: &HiveType| if *ty == HiveType::Void { HiveType::String } else { ty.clone() };
    let types: Vec<_> = bound.columns.iter().map(|column| storable(&column.var.ty)).collect();
    let mut storage = ddl::define_storage(&cx.catalog, storage, "TextFile")?;
    storage.columns = types.iter().enumerate().map(|(index, ty)| Field::new(format!("_col{index}"), ty)).collect();
    let file = find_distribute_file_number(&bound.plan);
    let (plan, data) = binder.cast_columns(bound, &types.iter().collect::<Vec<_>>())?;
    Ok((
        plan,
        WriteTarget {
            destination: Destination::Directory(directory, Box::new(storage)),
            data,
            dynamic_keys: Vec::new(),
            file_number: file,
        },
    ))
}

fn find_distribute_file_number(plan: &Plan) -> Option<Var> {
    if let Op::Distribute { file, .. } = &plan.op { Some(file.clone()) } else { None }
}

fn bind_create_table_as(
    binder: &mut Binder,
    create: &ast::CreateTable,
    query: &Query,
) -> Result<Option<(Plan, WriteTarget)>> {
    let (cx, mut bound) = (binder.cx, binder.bind_query(query)?);
    binder.accesses.extend(ddl::get_create_table_accesses(&cx.catalog, create)?);
    let Some(table) = define_empty_table(cx, create, bound.schema())? else { return Ok(None) };
    // The partition keys move to the end, in their own order.
    bound.columns.sort_by_key(|column| table.partition_keys.iter().position(|key| key.name == column.name));
    let values = vec![None; table.partition_keys.len()];
    let provided = table.all_columns().map(|column| column.name.clone()).collect::<Vec<_>>();
    conform_to_table(binder, bound, &provided, TableDestination::new(table, values, WriteMode::Create)).map(Some)
}

/// `None` if the table exists, and that is allowed.
fn define_empty_table(cx: &PlanningContext, create: &ast::CreateTable, columns: Vec<Column>) -> Result<Option<Table>> {
    let Some(table) = cx.catalog.block_on(ddl::define_table(&cx.catalog, create, Some(columns), cx))? else {
        return Ok(None);
    };
    // Keeping such files would add their rows to the query's, and replacing them could destroy another table's.
    let directory = cx.catalog.warehouse().locate(&table.location)?;
    if !cx.catalog.warehouse().list_files(&directory)?.is_empty() {
        let message = format!(
            "CREATE-TABLE-AS-SELECT cannot create table with location to a non-empty directory: {}",
            directory.uri()
        );
        return Err(
            Error::coded(10304, message).with_hint("Remove the files with dfs -rm -r, or give another LOCATION.")
        );
    }
    Ok(Some(table))
}

#[derive(Clone, Copy)]
enum RowSource<'a> {
    Query(&'a Query),
    Files(&'a LoadFiles),
    OwnRows { partition: &'a ast::PartitionSpec, null_columns: &'a [String] },
}

fn bind_table_write(
    binder: &mut Binder,
    written: &ast::TableDestination,
    source: RowSource,
) -> Result<Option<(Plan, WriteTarget)>> {
    let cx = binder.cx;
    let table = cx.catalog.get_table_blocking(&cx.catalog.database, &written.name)?;
    if table.kind == TableKind::View {
        return Err(Error::coded(
            10090,
            format!("A view cannot be used as target table for LOAD or INSERT: {}", table.key),
        ));
    }
    binder.require_privilege(Privilege::Insert, Resource::Table(table.key.clone()));
    if written.overwrite {
        binder.require_privilege(Privilege::Delete, Resource::Table(table.key.clone()));
    }
    let values = cx.catalog.resolve_partition_values(&table, &written.partition)?;
    check_dynamic_keys(cx, &values)?;
    let is_new =
        || cx.catalog.block_on(async { Ok(cx.catalog.list_partition_names(&table, &values).await?.is_empty()) });
    let mode = match (written.overwrite, written.if_not_exists && !values.is_empty() && !values.contains(&None)) {
        (false, _) => WriteMode::Append,
        (true, false) => WriteMode::Overwrite,
        (true, true) if is_new()? => WriteMode::NewPartitionOnly,
        (true, true) => return Ok(None),
    };
    let dynamic_keys =
        table.partition_keys.iter().zip(&values).filter(|(_, value)| value.is_none()).map(|(key, _)| key);
    let fillable: Vec<&Field> = table.storage.columns.iter().chain(dynamic_keys).collect();
    let listed = |name: &ast::Ident| {
        let unknown = || {
            let message = format!(
                "'{}' in insert schema specification is not found among regular columns of {} nor dynamic partition columns.",
                name.written, table.key
            );
            Error::semantic(message)
                .with_offset(name.offset)
                .with_suggestion(&name.name, fillable.iter().map(|column| column.name.as_str()))
        };
        if written.columns.iter().filter(|other| *other == name).count() > 1 {
            return Err(
                Error::coded(10036, format!("Duplicate column name: {}", name.written)).with_offset(name.offset)
            );
        }
        fillable.iter().find(|column| column.name == name.name).copied().ok_or_else(unknown)
    };
    let provided = if written.columns.is_empty() {
        fillable.clone()
    } else {
        written.columns.iter().map(listed).collect::<Result<_>>()?
    };

    let bound = match source {
        RowSource::Query(Query { body: QueryBody::Values(rows), order_limit, .. })
            if *order_limit == ast::OrderLimitClauses::default() =>
        {
            let mut target = |column: &&Field| {
                Ok(ValuesTarget { ty: column.ty.parse()?, default: bind_default_value(binder, &table, column)? })
            };
            let targets = provided.iter().map(&mut target).collect::<Result<Vec<_>>>()?;
            binder.bind_values(rows, &targets)?
        }
        RowSource::Query(query) => binder.bind_query(query)?,
        RowSource::OwnRows { partition, null_columns } => binder.scan_with_null_columns(
            &table,
            &cx.catalog.resolve_partition_values(&table, partition)?,
            null_columns,
        )?,
        RowSource::Files(load) => load.bind_source(binder, &table, &values)?,
    };
    if bound.columns.len() != provided.len() {
        let message = format!(
            "Cannot insert into target table because column number/types are different '{}': Table insclause-0 has {} columns, but query has {} columns.",
            written.name.table.written,
            provided.len(),
            bound.columns.len()
        );
        return Err(Error::coded(10044, message));
    }
    let provided: Vec<_> = provided.iter().map(|column| column.name.clone()).collect();
    conform_to_table(binder, bound, &provided, TableDestination::new(table, values, mode)).map(Some)
}

fn check_dynamic_keys(cx: &PlanningContext, values: &[Option<String>]) -> Result<()> {
    if !values.contains(&None) {
        return Ok(());
    }
    if !cx.settings().get_flag(&keys::DYNAMIC_PARTITION) {
        return Err(Error::coded(
            10095,
            "Dynamic partition is disabled. Either enable it by setting hive.exec.dynamic.partition=true or specify partition column values",
        ));
    }
    if cx.settings().has_value(&keys::DYNAMIC_PARTITION_MODE, "strict") && values.iter().all(Option::is_none) {
        return Err(Error::coded(
            10096,
            "Dynamic partition strict mode requires at least one static partition column. To turn this off set hive.exec.dynamic.partition.mode=nonstrict",
        ));
    }
    Ok(())
}

fn bind_default_value(binder: &mut Binder, table: &Table, column: &Field) -> Result<TypedExpr> {
    let column_constraints =
        table.constraints.iter().filter(|constraint| constraint.enabled && constraint.columns.contains(&column.name));
    let text = column_constraints
        .into_iter()
        .find_map(|constraint| if let ConstraintKind::Default(text) = &constraint.kind { Some(text) } else { None });
    let value =
        text.map_or(Ok(skep_functions::null()), |text| bind_stored_expression(binder, text, Scope::default()))?;
    binder.cast_to(value, &column.ty.parse()?)
}

fn bind_stored_expression(binder: &mut Binder, text: &str, scope: Scope) -> Result<TypedExpr> {
    let bound = skep_hiveql::parse_expression(text)
        .map_err(from_parser)
        .and_then(|expr| binder.bind_standalone_expr(&expr, scope));
    bound.map_err(|error| Error { offset: None, ..error.context(format!("In the constraint {text}")) })
}

fn create_table_column(table: &Table, column: &Field, var: Var) -> NamedColumn {
    NamedColumn { table: Some(table.key.name.clone()), ..NamedColumn::new(&column.name, var) }
}

/// Binds each expression exactly as an insert will.
impl ExpressionValidator for PlanningContext {
    fn validate_default(&self, expression: &str) -> Result<()> {
        let expr = skep_hiveql::parse_expression(expression).map_err(from_parser)?;
        Binder::new(self).bind_standalone_expr(&expr, Scope::default()).map(drop)
    }

    fn validate_check(&self, table: &Table, condition: &str) -> Result<()> {
        let (mut binder, expr) = (Binder::new(self), skep_hiveql::parse_expression(condition).map_err(from_parser)?);
        let bind_column = |column: &Field| {
            Ok(create_table_column(table, column, binder.vars.create(&column.name, column.ty.parse()?)))
        };
        let scope = Scope { columns: table.all_columns().map(bind_column).collect::<Result<_>>()? };
        let value = binder.bind_standalone_expr(&expr, scope)?;
        binder.cast_to(value, &HiveType::Boolean).map(drop)
    }
}

/// Projects the query, whose columns correspond to the table's columns `provided`, to exactly the sink's columns.
fn conform_to_table(
    binder: &mut Binder,
    bound: Bound,
    provided: &[String],
    destination: TableDestination,
) -> Result<(Plan, WriteTarget)> {
    let TableDestination { table, values, .. } = &destination;
    let fixed_values = std::iter::repeat_n(&None, table.storage.columns.len()).chain(values);
    let (mut definitions, mut scope) = (Vec::new(), Scope::default());
    for (index, (column, fixed)) in table.all_columns().zip(fixed_values).enumerate() {
        let ty: HiveType = column.ty.parse()?;
        let value = match (fixed, provided.iter().position(|name| *name == column.name)) {
            (Some(text), _) => skep_functions::string_literal(text),
            (None, Some(position)) => bound.columns[position].var.typed(),
            (None, None) => bind_default_value(binder, table, column)?,
        };
        if !can_cast(&value.ty, &ty) {
            let message = format!(
                "Cannot insert into target table because column number/types are different '{}': Cannot convert column {index} from {} to {ty}.",
                table.key.name, value.ty
            );
            return Err(Error::coded(10044, message));
        }
        let var = binder.vars.create(&column.name, ty.clone());
        definitions.push((var.clone(), binder.cast_to(value, &ty)?.expr));
        scope.columns.push(create_table_column(table, column, var));
    }
    let mut file = find_distribute_file_number(&bound.plan);
    let mut plan = bound.plan.compute(definitions);
    if let Some(check) = bind_constraint_check(binder, table, &scope)? {
        plan = plan.filter(vec![check]);
    }
    let var_of = |name: &String| {
        let column = scope.columns.iter().find(|column| column.name == *name);
        column
            .map(|column| column.var.clone())
            .ok_or_else(|| Error::semantic(format!("The bucket column {name} is not in {}", table.key)))
    };
    if let Some(buckets) = &table.storage.buckets {
        let keys = buckets.columns.iter().map(|name| Ok(var_of(name)?.typed())).collect::<Result<_>>()?;
        let bucket = file.insert(binder.vars.create("bucket", HiveType::Int));
        plan = plan.compute(vec![(
            bucket.clone(),
            bucketing::build_bucket_number(keys, bucketing::get_bucketing_version(table), buckets.count),
        )]);
        if !buckets.sorted_by.is_empty() {
            let order =
                buckets.sorted_by.iter().map(|key| Ok(var_of(&key.name)?.expr().sort(key.ascending, key.ascending)));
            plan = plan.then(Op::Sort(order.collect::<Result<_>>()?));
        }
    }
    let mut data: Vec<_> = scope.columns.into_iter().map(|column| column.var).collect();
    let keys = data.split_off(table.storage.columns.len());
    let dynamic = keys.into_iter().zip(values).filter(|(_, value)| value.is_none()).map(|(var, _)| var).collect();
    Ok((
        plan,
        WriteTarget {
            destination: Destination::Table(Box::new(destination)),
            data,
            dynamic_keys: dynamic,
            file_number: file,
        },
    ))
}

/// A condition that passes every row, or fails the statement on one that breaks an enforced NOT NULL or CHECK.
fn bind_constraint_check(binder: &mut Binder, table: &Table, scope: &Scope) -> Result<Option<Expr>> {
    let (mut names, mut conditions) = (Vec::new(), Vec::new());
    for constraint in table.constraints.iter().filter(|constraint| constraint.enabled) {
        let columns = scope.columns.iter().filter(|column| constraint.columns.contains(&column.name));
        let (name, condition) = match &constraint.kind {
            ConstraintKind::NotNull => (
                format!("{} NOT NULL", constraint.columns.join(", ")),
                plan::expr::conjunction(columns.map(|column| column.var.expr().is_not_null()).collect()),
            ),
            ConstraintKind::Check(text) => {
                let condition = bind_stored_expression(binder, text, scope.clone())?;
                (format!("CHECK {text}"), binder.cast_to(condition, &HiveType::Boolean)?.expr)
            }
            _ => continue,
        };
        names.push(name);
        conditions.push(condition);
    }
    let function = PlannerFunction::EnforceConstraints { names }.into_udf();
    Ok((!conditions.is_empty()).then(|| function.call(conditions)))
}
