//! Parses and authorizes a statement, passes it to the module that implements it, and keeps all of its work on the
//! engine's thread pool.

use std::sync::Arc;

use skep_hiveql::ast::{ExplainMode, Statement};
use skep_job::{Job, from_join_error};
use skep_planner::binder::{WriteStatement, bind_query, bind_write};
use skep_planner::from_parser;
use skep_planner::plan::StatementPlan;
use skep_types::Result;

use crate::context::StatementContext;
use crate::errors::add_error_position;
use crate::session::Session;
use crate::statement::Prepared;
use crate::{commands, explain, maintenance, privileges, query, write};

impl Session {
    /// Compiles one statement. `overlay` holds settings for this statement alone.
    ///
    /// Compiling and running both happen on the engine's own threads, and a panic there fails only this statement.
    pub async fn prepare(self: &Arc<Self>, sql: &str, overlay: &[(String, String)], job: Arc<Job>) -> Result<Prepared> {
        let (sql, settings) = {
            let state = self.state();
            let mut settings = state.settings.clone();
            overlay.iter().try_for_each(|(key, value)| settings.assign_in_session(key, value))?;
            (state.variables.substitute(sql, &settings)?.into_owned(), settings)
        };
        let (cx, sql) = (StatementContext::new(self, settings, job.clone())?, Arc::<str>::from(sql));
        let (pool, text) = (self.engine().resources.thread_pool.clone(), sql.clone());
        let compiling = pool.spawn(job.with_cancellation_scope(async move { compile_statement(cx, &text).await }));
        let compiled = compiling.await.map_err(from_join_error)?;
        let Prepared { columns, work } = compiled.map_err(|error| add_error_position(error, &sql))?;
        // The task outlives a caller that drops the future, so only the job's cancellation stops it, and only where
        // that is safe.
        Ok(Prepared::new(columns, async move {
            let output = pool.spawn(job.with_cancellation_scope(work)).await.map_err(from_join_error)?;
            output.map_err(|error| add_error_position(error, &sql))
        }))
    }
}

async fn compile_statement(cx: StatementContext, sql: &str) -> Result<Prepared> {
    match skep_hiveql::parse(sql).map_err(from_parser)? {
        Statement::Query(query) => {
            let cx = cx.with_cluster();
            let plan = authorize_plan(&cx, bind_query(&cx.planning, &query)?)?;
            query::prepare(cx, plan)
        }
        Statement::Insert(insert) => prepare_write(cx.with_cluster(), WriteStatement::Insert(insert)),
        Statement::CreateTableAs(table, query) => {
            prepare_write(cx.with_cluster(), WriteStatement::CreateTableAs(table, query))
        }
        Statement::Explain(mode, statement) => prepare_explain(cx.with_cluster(), mode, *statement),
        // These futures are large, and unboxed they would be copied with every query's.
        Statement::Command(command) => {
            cx.catalog().authorize(&privileges::get_command_accesses(&cx.planning, &command)?)?;
            Box::pin(commands::prepare(cx, *command)).await
        }
        Statement::Maintenance(statement) => {
            cx.catalog().authorize(&privileges::get_maintenance_accesses(cx.catalog(), &statement))?;
            Box::pin(maintenance::prepare(cx, *statement)).await
        }
        Statement::Session(statement) => {
            cx.catalog().authorize(&privileges::get_session_accesses(&statement))?;
            commands::session::prepare(cx, statement)
        }
    }
}

fn authorize_plan(cx: &StatementContext, plan: StatementPlan) -> Result<StatementPlan> {
    cx.catalog().authorize(&plan.accesses).map(|()| plan)
}

fn prepare_write(cx: StatementContext, statement: WriteStatement) -> Result<Prepared> {
    let plan = authorize_plan(&cx, bind_write(&cx.planning, &statement)?)?;
    Ok(write::prepare(cx, statement, plan))
}

/// EXPLAIN needs the privileges of the statement that it explains.
fn prepare_explain(cx: StatementContext, mode: ExplainMode, statement: Statement) -> Result<Prepared> {
    let operation = if matches!(statement, Statement::CreateTableAs(..)) { "CREATETABLE_AS_SELECT" } else { "QUERY" };
    let plan = skep_planner::binder::bind_statement(&cx.planning, statement)?;
    cx.catalog().authorize(plan.iter().flat_map(|plan| &plan.accesses))?;
    explain::prepare(cx, mode, operation, plan)
}
