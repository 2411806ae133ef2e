//! A plan that has been serialized and deserialized has the same operators, and returns the same rows.

use std::sync::Arc;

use datafusion_physical_plan::display::DisplayableExecutionPlan;
use futures::TryStreamExt;
use regex::Regex;
use skep_execution::codec::{decode_plan, encode_stage};
use skep_execution::operators::{Exec, execute};
use skep_execution::physical::Strategy;
use skep_functions::binding::BindRecording;
use skep_functions::{Function, Kind};
use skep_planner::binder::bind_statement;
use skep_planner::optimizer::optimize;

use super::config::JobConfig;
use super::submit::{OutputMode, plan_stages};
use crate::context::StatementContext;
use crate::{Config, Engine, Job, Session};

async fn create_context(directory: &std::path::Path) -> StatementContext {
    let engine = Engine::open(Config { data_dir: directory.into(), ..Config::default() }).await.unwrap();
    let session = Session::new(&engine, "tester");
    let mut cx = StatementContext::new(&session, session.settings(), Job::new()).unwrap();
    cx.planning.functions.recording = BindRecording::Enabled;
    cx
}

/// Returns `false` if `sql` does not compile.
async fn check_round_trip(cx: &StatementContext, sql: &str) -> bool {
    let Ok(statement) = skep_hiveql::parse(sql) else { return false };
    let Ok(Some(mut plan)) = bind_statement(&cx.planning, statement) else { return false };
    optimize(&cx.planning, &mut plan).unwrap();
    let [stage] = &plan_stages(cx, &plan, &[OutputMode::Return], Strategy::InMemory, 1).unwrap()[..] else {
        panic!("{sql} has several stages")
    };
    let worker = Arc::new(JobConfig::new(cx, Strategy::InMemory, 1).create_worker_context(cx.engine()).unwrap());
    let decoded = encode_stage(stage).and_then(|encoded| decode_plan(&encoded.plan, &worker));
    let decoded = decoded.unwrap_or_else(|error| panic!("{sql}: {error}"));

    let format_plan = |plan: &Exec| DisplayableExecutionPlan::new(plan.as_ref()).indent(false).to_string();
    assert_eq!(format_plan(&decoded), format_plan(&stage.plan), "{sql}");
    let run_plan = async |plan: &Exec| {
        let batches = execute(plan, 0, &cx.execution.resources.create_task_context(Default::default())).unwrap();
        batches.try_collect::<Vec<_>>().await.map_err(|error| error.message)
    };
    assert_eq!(run_plan(&decoded).await, run_plan(&stage.plan).await, "{sql}");
    true
}

#[tokio::test(flavor = "multi_thread")]
async fn every_function_example_survives_a_round_trip() {
    let directory = tempfile::tempdir().unwrap();
    let cx = create_context(directory.path()).await;
    let literal_pattern = Regex::new(r"(?i)(\b(date|timestamp) )?'([^'\\]|\\.)*'|\b\d[\w.]*|\b(true|false)\b").unwrap();
    let mut variant_count = 0;
    for function in skep_functions::all() {
        let Some((select_list, _)) = function.example() else { continue };
        if select_list.contains(" from (") {
            assert!(check_round_trip(&cx, &format!("select {select_list}")).await, "{select_list}");
            continue;
        }
        let reads_table = matches!(function.kind, Kind::Aggregate | Kind::Window);
        let table = if reads_table { Function::EXAMPLE_TABLE } else { "(select explode(array(1)) x) t" };
        assert!(check_round_trip(&cx, &format!("select {select_list} from {table}")).await, "{select_list}");
        // A call on literals is folded while binding, so each literal in turn is made to depend on a column.
        for literal in literal_pattern.find_iter(select_list) {
            let (before, after) = (&select_list[..literal.start()], &select_list[literal.end()..]);
            let sql = format!("select {before}if(x > 0, {}, null){after} from {table}", literal.as_str());
            variant_count += usize::from(check_round_trip(&cx, &sql).await);
        }
    }
    assert!(variant_count > skep_functions::all().count(), "only {variant_count} variants compiled");
}

#[tokio::test(flavor = "multi_thread")]
async fn volatile_arguments_and_deep_plans_survive_a_round_trip() {
    let directory = tempfile::tempdir().unwrap();
    let cx = create_context(directory.path()).await;
    let deep_expression = format!("{}x{}", "abs(".repeat(150), ")".repeat(150));
    let deep_query =
        (0..80).fold(Function::EXAMPLE_TABLE.to_string(), |input, _| format!("(select x from {input} limit 3) t"));
    let queries = [
        format!("select rand() between -1 and x, rand() in (x + 1, y) from {}", Function::EXAMPLE_TABLE),
        format!("select {deep_expression} from {}", Function::EXAMPLE_TABLE),
        format!("select x from {deep_query}"),
    ];
    let thread_pool = cx.execution.resources.thread_pool.clone();
    let check_queries = async move {
        for sql in queries {
            assert!(check_round_trip(&cx, &sql).await, "{sql}");
        }
    };
    thread_pool.spawn(check_queries).await.unwrap();
}
