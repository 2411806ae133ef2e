//! EXPLAIN, in Hive's variants.

use std::collections::BTreeSet;
use std::time::Instant;

use datafusion_physical_plan::display::DisplayableExecutionPlan;
use futures::TryStreamExt;
use serde_json::{Value, json};
use skep_execution::operators::gather::gather;
use skep_execution::operators::{self, Exec};
use skep_execution::physical::{PhysicalPlanner, Strategy};
use skep_hiveql::ast::ExplainMode;
use skep_planner::optimizer::optimize;
use skep_planner::plan::{Op, StatementPlan, WriteTarget};
use skep_types::{Error, Result};

use crate::cluster::metrics::JobMetrics;
use crate::cluster::submit::OutputMode;
use crate::cluster::{Cluster, submit};
use crate::context::StatementContext;
use crate::statement::Prepared;
use crate::write;

/// A statement, compiled as if to run it.
struct Explained {
    statement: StatementPlan,
    operation: &'static str,
}

/// `plan` is absent for a command. It acquires no locks, so a write's plan is never committed.
pub fn prepare(
    cx: StatementContext,
    mode: ExplainMode,
    operation: &'static str,
    plan: Option<StatementPlan>,
) -> Result<Prepared> {
    let Some(mut statement) = plan else {
        if mode == ExplainMode::Analyze {
            return Err(Error::unsupported("EXPLAIN ANALYZE of a statement without a query"));
        }
        let lines = [
            "STAGE PLANS:",
            "  Stage: Stage-0",
            "    Command: works on the metastore and on files, with no query plan",
        ];
        return Ok(Prepared::from_lines("Explain", async move { Ok(lines.map(String::from).to_vec()) }));
    };
    optimize(&cx.planning, &mut statement)?;
    let explained = Explained { statement, operation };
    Ok(Prepared::from_lines("Explain", async move {
        let text = match (mode, submit::select_cluster(&cx, &explained.statement)) {
            (ExplainMode::Dependency, _) => explained.format_dependencies().to_string(),
            (ExplainMode::Authorization, _) => explained.format_authorization(&cx),
            (_, Some(cluster)) => cx.job.run_cancellable(explained.explain_distributed(&cx, &*cluster, mode)).await?,
            (_, None) => explained.explain_local(&cx, mode).await?,
        };
        Ok(text.lines().map(String::from).collect())
    }))
}

impl Explained {
    /// EXPLAIN ANALYZE runs the query, but of a write it discards the rows, as Hive does.
    async fn explain_local(&self, cx: &StatementContext, mode: ExplainMode) -> Result<String> {
        let mut planner = PhysicalPlanner::new(&cx.execution, &self.statement, Strategy::InMemory);
        let mut stages = Vec::new();
        for root in &self.statement.roots {
            let purpose = root.as_write_target().map_or("Fetch".into(), |target| format!("Write: {}", target.name()));
            stages.push((purpose, planner.create_physical_plan(root)?));
        }
        let mut notes = vec![format!("Cores: {}", planner.partition_count)];
        notes.extend(
            (stages.len() > 1)
                .then(|| format!("Stages run {} at a time.", write::get_branch_parallelism(cx.settings()))),
        );
        notes.extend(planner.format_notes());
        if mode == ExplainMode::Analyze {
            let started = Instant::now();
            for (_, exec) in &stages {
                let batches = operators::execute(&gather(exec.clone()), 0, &planner.create_task_context())?;
                cx.job.run_cancellable(batches.try_for_each(|_| async { Ok(()) })).await?;
            }
            notes.push(format!("Time: {:.3} s", started.elapsed().as_secs_f64()));
        }
        stages.extend(planner.spooled_plans().map(|(number, plan)| (format!("Shared subplan {number}"), plan.clone())));
        let stage_text = |(index, (purpose, exec)): (usize, &(String, Exec))| {
            let plan = if mode == ExplainMode::Analyze {
                DisplayableExecutionPlan::with_metrics(exec.as_ref())
            } else {
                DisplayableExecutionPlan::new(exec.as_ref())
            };
            let lines: String = plan.indent(false).to_string().lines().map(|line| format!("      {line}\n")).collect();
            format!("  Stage: Stage-{index}\n    {purpose}\n{lines}")
        };
        if mode == ExplainMode::Formatted {
            return Ok(format_json_stages(stages.into_iter().map(|(purpose, exec)| (purpose, exec, Vec::new()))));
        }
        Ok(self.format_text(mode, &stages.iter().enumerate().map(stage_text).collect::<String>(), &notes))
    }

    async fn explain_distributed(
        &self,
        cx: &StatementContext,
        cluster: &dyn Cluster,
        mode: ExplainMode,
    ) -> Result<String> {
        let statement = &self.statement;
        let output_mode = if mode == ExplainMode::Analyze { OutputMode::Discard } else { OutputMode::Return };
        let output_modes = vec![output_mode; statement.roots.len()];
        let core_count = cluster.count_cores().await?;
        let mut notes = vec![format!("Cores: {core_count}, on the cluster")];
        notes.extend(statement.write_targets().map(|target| format!("Write: {}", target.name())));
        if mode == ExplainMode::Analyze {
            let (started, _finished) = (Instant::now(), cx.job.finish_plan_on_drop());
            submit::run_statement(cx, cluster, statement, &output_modes).await?;
            notes.push(format!("Time: {:.3} s", started.elapsed().as_secs_f64()));
            return Ok(self.format_text(mode, &cx.job.plan().unwrap_or_default(), &notes));
        }
        let partition_count = submit::choose_partition_count(cx.settings(), statement, core_count);
        let stages = submit::plan_stages(cx, statement, &output_modes, Strategy::InMemory, partition_count)?;
        if mode == ExplainMode::Formatted {
            return Ok(format_json_stages(
                stages.iter().map(|it| (format!("Send {}", it.exchange_kind), it.plan.clone(), it.get_input_stages())),
            ));
        }
        Ok(self.format_text(mode, &JobMetrics::new(stages).format_stages(), &notes))
    }

    fn format_text(&self, mode: ExplainMode, stages: &str, notes: &[String]) -> String {
        let mut text = format!("STAGE PLANS:\n{stages}");
        if mode == ExplainMode::Extended {
            text += "\nLOGICAL PLANS:\n";
            text.extend(self.statement.plans().map(|plan| format!("{plan:2}")));
        }
        format!("{text}\n{}", notes.join("\n"))
    }

    /// The partitions that are read, as `database@table@partition`.
    fn list_input_partitions(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for plan in self.statement.plans() {
            plan.walk(&mut |node| {
                if let Op::Scan(scan) = &node.op {
                    let key = &scan.table.key;
                    let parts = scan.partitions.iter().filter(|part| !part.name.is_empty());
                    names.extend(parts.map(|part| format!("{}@{}@{}", key.database, key.name, part.name)));
                }
            });
        }
        names
    }

    fn format_dependencies(&self) -> Value {
        let table = |(key, kind): (&skep_metastore::TableKey, &skep_metastore::TableKind)| json!({"tablename": format!("{}@{}", key.database, key.name), "tabletype": kind.name()});
        let partitions: Vec<_> =
            self.list_input_partitions().into_iter().map(|name| json!({"partitionName": name})).collect();
        json!({"input_tables": self.statement.input_tables.iter().map(table).collect::<Vec<_>>(), "input_partitions": partitions})
    }

    fn format_authorization(&self, cx: &StatementContext) -> String {
        let tables: Vec<_> =
            self.statement.input_tables.keys().map(|key| format!("{}@{}", key.database, key.name)).collect();
        let indented = |names: Vec<String>| names.iter().map(|name| format!("  {name}\n")).collect::<String>();
        let inputs = indented(tables.into_iter().chain(self.list_input_partitions()).collect());
        let outputs = indented(self.statement.write_targets().map(WriteTarget::name).collect());
        format!(
            "INPUTS: \n{inputs}OUTPUTS: \n{outputs}CURRENT_USER: \n  {}\nOPERATION: \n  {}",
            cx.session.user(),
            self.operation
        )
    }
}

/// EXPLAIN FORMATTED, from each stage's purpose, its operators and the stages that it reads.
fn format_json_stages(stages: impl Iterator<Item = (String, Exec, Vec<usize>)>) -> String {
    let name = |number: &usize| format!("Stage-{number}");
    let (mut dependencies, mut plans) = (serde_json::Map::new(), serde_json::Map::new());
    for (number, (purpose, exec, inputs)) in stages.enumerate() {
        let inputs = inputs.iter().map(name).collect::<Vec<_>>().join(", ");
        let dependency =
            if inputs.is_empty() { json!({"ROOT STAGE": "TRUE"}) } else { json!({"DEPENDENT STAGES": inputs}) };
        dependencies.insert(name(&number), dependency);
        plans.insert(name(&number), json!({ purpose: as_json(&exec) }));
    }
    json!({"STAGE DEPENDENCIES": dependencies, "STAGE PLANS": plans}).to_string()
}

fn as_json(exec: &Exec) -> Value {
    let line = DisplayableExecutionPlan::new(exec.as_ref()).one_line().to_string();
    let (name, details) = line.split_once(':').unwrap_or((&line, ""));
    json!({ name.trim(): {"details:": details.trim(), "children": exec.children().into_iter().map(as_json).collect::<Vec<_>>()} })
}
