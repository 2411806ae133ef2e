//! Everything that one statement runs with.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use skep_catalog::Catalog;
use skep_execution::ExecutionContext;
use skep_execution::cluster::Cluster;
use skep_functions::binding::BindRecording;
use skep_job::Job;
use skep_planner::PlanningContext;
use skep_settings::{Setting, Settings};
use skep_types::Result;

use crate::engine::Engine;
use crate::session::Session;

/// The session as it was when the statement began. A later SET or USE does not affect it.
#[derive(Clone)]
pub(crate) struct StatementContext {
    pub session: Arc<Session>,
    pub job: Arc<Job>,
    pub planning: PlanningContext,
    pub execution: ExecutionContext,
    /// Present if the statement may run on a cluster.
    pub cluster: Option<Arc<dyn Cluster>>,
}

impl StatementContext {
    pub fn new(session: &Arc<Session>, settings: Settings, job: Arc<Job>) -> Result<Self> {
        let (engine, catalog) = (session.engine(), session.open_catalog_with(settings.clone(), job.clone())?);
        // Hive's clock ticks in milliseconds.
        let now_millis = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let functions = skep_functions::Context {
            zone: catalog.zone,
            now_nanos: now_millis as i128 * 1_000_000,
            user: catalog.user.clone(),
            database: catalog.database.clone(),
            settings: settings.assigned().clone(),
            recording: BindRecording::Disabled,
        };
        let resources = engine.resources.clone();
        let execution = ExecutionContext { resources, job: job.clone(), settings, zone: catalog.zone };
        let state = session.state();
        let planning = PlanningContext {
            catalog,
            functions,
            macros: state.macros.clone(),
            script_files: engine.config.allow_transform.then(|| state.files.clone()),
            column_cache: execution.column_cache(),
        };
        Ok(Self { session: session.clone(), job, planning, execution, cluster: None })
    }

    pub fn engine(&self) -> &Arc<Engine> {
        self.session.engine()
    }

    pub fn catalog(&self) -> &Catalog {
        &self.planning.catalog
    }

    pub fn settings(&self) -> &Settings {
        self.planning.settings()
    }

    /// Returns a copy in which planning sees `value` for `setting`, for the plans that a command runs internally.
    pub fn with_planning_setting(&self, setting: &Setting, value: &str) -> Result<Self> {
        let mut cx = self.clone();
        cx.planning.catalog.settings.assign(setting.key, value)?;
        Ok(cx)
    }

    /// Allows the statement to run on the engine's cluster, if it has one. Call this before binding.
    pub fn with_cluster(mut self) -> Self {
        self.cluster = self.engine().config.cluster.clone();
        if self.cluster.is_some() {
            self.planning.functions.recording = BindRecording::Enabled;
        }
        self
    }
}
