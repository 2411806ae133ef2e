//! Runs the sqllogictest scripts under this directory, each in a new data directory. Arguments select the scripts whose
//! names contain them. `README.md` describes the conventions of the scripts and the environment variables.

mod cluster;
mod database;
mod examples;
mod plan_snapshot;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use skep_engine::Config;
use sqllogictest::{DefaultColumnType, Record, Runner, default_column_validator, default_validator};

use crate::cluster::LocalCluster;
use crate::database::Database;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// These run a second time with DataFusion's operators, which checks the expected rows against an independent implementation.
const OPERATOR_SCRIPTS: [&str; 4] = ["aggregates.slt", "joins.slt", "subqueries.slt", "windows.slt"];

struct Script {
    name: String,
    /// `None` for the script that is generated from the function examples.
    path: Option<PathBuf>,
    /// The value of `skep.datafusion.operators`.
    datafusion_operators: &'static str,
}

impl Script {
    fn is_plan_snapshot(&self) -> bool {
        self.name.starts_with("plans/")
    }

    fn parse_records(&self) -> Result<Vec<Record<DefaultColumnType>>> {
        Ok(match &self.path {
            Some(path) => sqllogictest::parse_file(path)?,
            None => sqllogictest::parse_with_name(&examples::generate_script(), self.name.as_str())?,
        })
    }
}

fn main() -> Result<ExitCode> {
    let filters: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let mut scripts = find_scripts()?;
    scripts.retain(|script| filters.is_empty() || filters.iter().any(|filter| script.name.contains(filter)));

    let runtime = tokio::runtime::Runtime::new()?;
    let root_directory = tempfile::tempdir()?;
    let mut cluster = None;
    if std::env::var_os("SKEP_TEST_CLUSTER").is_some() {
        cluster = Some(LocalCluster::start(root_directory.path(), runtime.handle())?);
        // The snapshots are of single-process plans, and DataFusion's operators always run in the server.
        scripts.retain(|script| !script.is_plan_snapshot() && script.datafusion_operators == "none");
    }

    let (mut passed_count, mut failed_count) = (0, 0);
    for (script_index, script) in scripts.iter().enumerate() {
        let data_directory = tempfile::tempdir_in(&root_directory)?;
        let scratch_directory = tempfile::tempdir_in(&root_directory)?;
        let mut config = Config {
            data_dir: data_directory.path().into(),
            allow_local: vec![scratch_directory.path().into()],
            metastore: create_postgres_database(script_index)?,
            allow_transform: true,
            ..Config::default()
        };
        if let Some(cluster) = &cluster {
            cluster.configure_engine(&mut config, runtime.handle())?;
        }
        let mut database = Database::open(config, runtime.handle())?;
        database.session.set("hivevar:scratch", &scratch_directory.path().to_string_lossy())?;
        database.session.set("skep.datafusion.operators", script.datafusion_operators)?;
        database.normalize_plans = script.is_plan_snapshot();

        let mut runner = Runner::new(|| std::future::ready(Ok(database.clone())));
        runner.with_normalizer(trim_line_end);
        if script.datafusion_operators != "none" {
            runner.add_label("datafusion");
        }
        if let Some(path) = &script.path
            && script.is_plan_snapshot()
            && std::env::var_os("SKEP_UPDATE_PLANS").is_some()
        {
            let update = runner.update_test_file(path, " ", default_validator, trim_line_end, default_column_validator);
            futures::executor::block_on(update)?;
            println!("updated {}", script.name);
            continue;
        }
        for record in script.parse_records()? {
            let is_test = matches!(record, Record::Statement { .. } | Record::Query { .. });
            match runner.run(record) {
                Ok(_) => passed_count += usize::from(is_test),
                Err(error) => {
                    failed_count += 1;
                    println!("{}: {}", script.name, error.display(false));
                }
            }
        }
    }
    if let Some(cluster) = cluster {
        cluster.stop()?;
    }
    println!("sql: {passed_count} passed, {failed_count} failed");
    Ok(if failed_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn find_scripts() -> Result<Vec<Script>> {
    let script_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sql");
    let mut scripts = vec![Script { name: "function examples".into(), path: None, datafusion_operators: "none" }];
    for directory in [script_directory.clone(), script_directory.join("plans")] {
        for entry in std::fs::read_dir(directory)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "slt") {
                let name = path.strip_prefix(&script_directory)?.to_string_lossy().into_owned();
                if OPERATOR_SCRIPTS.contains(&name.as_str()) {
                    let name = format!("{name} with DataFusion's operators");
                    scripts.push(Script { name, path: Some(path.clone()), datafusion_operators: "all" });
                }
                scripts.push(Script { name, path: Some(path), datafusion_operators: "none" });
            }
        }
    }
    scripts.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(scripts)
}

/// Replaces sqllogictest's default normalizer, which collapses whitespace and so would hide padding and indentation.
#[expect(clippy::ptr_arg, reason = "the signature of `sqllogictest::Normalizer`")]
fn trim_line_end(line: &String) -> String {
    line.trim_end().to_string()
}

/// Creates an empty metastore database on the server at SKEP_TEST_POSTGRES, if that is set, and returns its URL.
fn create_postgres_database(script_index: usize) -> Result<Option<String>> {
    let Ok(server_url) = std::env::var("SKEP_TEST_POSTGRES") else { return Ok(None) };
    let statement = format!("create database sql_{script_index}");
    let status = Command::new("psql").args(["-q", &format!("{server_url}/postgres"), "-c", &statement]).status()?;
    if !status.success() {
        return Err(format!("psql failed to run '{statement}': {status}").into());
    }
    Ok(Some(format!("{server_url}/sql_{script_index}")))
}
