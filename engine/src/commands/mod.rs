//! The statements that need no query plan: DDL, which the catalog service runs, and SHOW, DESCRIBE, LOAD and SET.

mod describe;
mod function;
mod load;
pub mod session;
mod settings;
mod show;
mod show_create;

use skep_catalog::ddl::{self, DropOptions, ViewQuery};
use skep_hiveql::ast::{Command, TableName, ViewDefinition};
use skep_planner::binder::bind_view;
use skep_types::{Error, Result};

use crate::context::StatementContext;
use crate::statement::Prepared;

/// The rows of a SHOW or DESCRIBE.
type Rows = Vec<Vec<Option<String>>>;

pub async fn prepare(cx: StatementContext, command: Command) -> Result<Prepared> {
    match command {
        Command::Show(show) => show::prepare(cx.catalog(), show).await,
        Command::Describe(describe) => describe::prepare(cx.catalog(), describe).await,
        other => Ok(Prepared::from_action(async move { run_command(&cx, other).await })),
    }
}

async fn run_command(cx: &StatementContext, command: Command) -> Result<()> {
    let catalog = cx.catalog();
    match command {
        Command::Use(name) => cx.session.use_database(&name.name).await,
        Command::CreateDatabase(create) => ddl::create_database(catalog, create).await,
        Command::DropDatabase { name, if_exists, cascade } => {
            ddl::drop_database(catalog, &name, if_exists, cascade).await
        }
        Command::AlterDatabase { name, change } => ddl::alter_database(catalog, &name, change).await,
        Command::CreateTable(create) => ddl::create_table(catalog, &create, &cx.planning).await,
        Command::CreateView(create, definition) => {
            ddl::create_view(catalog, &create, bind_view_query(cx, &create.name, definition)?).await
        }
        Command::RedefineView(name, definition) => {
            ddl::redefine_view(catalog, &name, bind_view_query(cx, &name, definition)?).await
        }
        Command::DropTable { name, if_exists, purge } => {
            ddl::drop_table(catalog, &name, DropOptions { view: false, if_exists, purge }).await
        }
        Command::DropView { name, if_exists } => {
            ddl::drop_table(catalog, &name, DropOptions { view: true, if_exists, purge: false }).await
        }
        // There never is one, but dbt drops any that might conflict with a table's name.
        Command::DropMaterializedView { if_exists: true, .. } => Ok(()),
        Command::DropMaterializedView { name, .. } => {
            Err(Error::coded(10001, format!("Materialized view not found {name}")))
        }
        Command::AlterTable { name, view, partition, change } => {
            ddl::alter_table(catalog, &name, view, &partition, change, &cx.planning).await
        }
        Command::Truncate { name, partition } => ddl::truncate_table(catalog, &name, &partition).await,
        Command::Load { path, local, overwrite, table, partition } => {
            let source = if local { catalog.warehouse().resolve_local(&path)? } else { catalog.resolve_path(&path)? };
            load::load_data(cx, load::Load { source, local, overwrite, table, partition }).await
        }
        Command::CheckPartitions { table, repair, add, drop } => {
            ddl::check_partitions(catalog, &table, repair && add, repair && drop).await
        }
        Command::Show(_) | Command::Describe(_) => Err(Error::internal("SHOW and DESCRIBE have results")),
    }
}

fn bind_view_query(cx: &StatementContext, name: &TableName, definition: ViewDefinition) -> Result<ViewQuery> {
    let plan = bind_view(&cx.planning, cx.catalog().qualify_name(name), &definition.query)?;
    Ok(ViewQuery { text: definition.text, columns: plan.result_columns })
}
