//! The session state that a statement's tasks run with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skep_execution::ExecutionContext;
use skep_execution::cluster::WorkerContext;
use skep_execution::physical::Strategy;
use skep_job::Job;
use skep_settings::{Settings, keys};
use skep_types::{Error, Result};

use crate::context::StatementContext;
use crate::engine::Engine;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub struct JobConfig {
    version: String,
    user: String,
    database: String,
    /// Excludes secrets: a worker accesses storage with its own credentials.
    settings: BTreeMap<String, String>,
    now_nanos: i128,
    pub strategy: Strategy,
    pub partition_count: usize,
}

impl JobConfig {
    pub fn new(cx: &StatementContext, strategy: Strategy, partition_count: usize) -> Self {
        let skep_functions::Context { zone, now_nanos, user, database, .. } = cx.planning.functions.clone();
        let visible = cx.settings().list_visible(false).into_iter().map(|(key, value)| (key.into(), value.into()));
        // The default zone is the server's, not the worker's.
        let settings = visible.chain([(keys::TIME_ZONE.key.into(), zone.to_string())]).collect();
        Self { version: VERSION.into(), user, database, settings, now_nanos, strategy, partition_count }
    }

    pub fn create_worker_context(&self, engine: &Engine) -> Result<WorkerContext> {
        if self.version != VERSION {
            let message = format!("The server runs Skep {}, but a worker runs Skep {VERSION}", self.version);
            return Err(Error::execution(message).with_hint("Run the same build on the server and on every worker."));
        }
        let (mut settings, job) = (Settings::default(), Job::new());
        self.settings.iter().try_for_each(|(key, value)| settings.assign(key, value))?;
        let format_options = engine.open_catalog_with(&self.user, settings.clone(), job.clone())?.get_format_options();
        let functions = skep_functions::Context {
            zone: format_options.zone,
            now_nanos: self.now_nanos,
            user: self.user.clone(),
            database: self.database.clone(),
            settings: settings.assigned().clone(),
            recording: Default::default(),
        };
        let execution = ExecutionContext { resources: engine.resources.clone(), job, settings, zone: functions.zone };
        Ok(WorkerContext { execution, functions, format_options, files: engine.warehouse().files().clone() })
    }
}
