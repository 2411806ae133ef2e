//! One client's state.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use skep_catalog::Catalog;
use skep_job::Job;
use skep_planner::Macros;
use skep_settings::Settings;
use skep_settings::variables::Variables;
use skep_types::{Error, Result};

use crate::engine::Engine;

pub struct Session {
    engine: Arc<Engine>,
    user: String,
    /// The name under which the metastore keeps this session's temporary tables.
    scope: String,
    state: Mutex<SessionState>,
}

#[derive(Default)]
pub(crate) struct SessionState {
    pub database: String,
    pub settings: Settings,
    pub variables: Variables,
    pub macros: Arc<Macros>,
    /// The scripts of ADD FILE.
    pub files: Vec<std::path::PathBuf>,
    /// The paths given to ADD JAR, which are never opened.
    pub jars: indexmap::IndexSet<String>,
}

impl Session {
    /// A session in the `default` database, with the server's settings.
    pub fn new(engine: &Arc<Engine>, user: &str) -> Arc<Self> {
        let mut state =
            SessionState { database: "default".into(), settings: engine.settings().clone(), ..Default::default() };
        state.variables.assign("system:user.name", user);
        for (name, value) in &engine.config.environment {
            state.variables.assign(&format!("env:{name}"), value);
        }
        Arc::new(Self {
            engine: engine.clone(),
            user: user.into(),
            scope: engine.warehouse().new_scope(),
            state: Mutex::new(state),
        })
    }

    /// Does what `SET key=value` does. The key may begin with `hivevar:`, `hiveconf:` or `system:`.
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        let mut state = self.state();
        if key.starts_with("env:") {
            return Err(Error::execution("env:* variables can not be set."));
        }
        if Variables::is_variable_name(key) {
            state.variables.assign(key, value);
            return Ok(());
        }
        state.settings.assign_in_session(key.strip_prefix("hiveconf:").unwrap_or(key), value)
    }

    /// Does what USE does.
    pub async fn use_database(&self, name: &str) -> Result<()> {
        let database = self.open_catalog()?.get_database(&name.to_lowercase()).await?;
        self.state().database = database.name;
        Ok(())
    }

    /// Drops the session's temporary tables.
    pub async fn close(&self) -> Result<()> {
        self.engine.warehouse().drop_scope(&self.scope).await
    }

    /// Returns the catalog as this session sees it, with its current database and its temporary tables.
    pub fn open_catalog(&self) -> Result<Catalog> {
        self.open_catalog_with(self.settings(), Job::new())
    }

    pub(crate) fn open_catalog_with(&self, settings: Settings, job: Arc<Job>) -> Result<Catalog> {
        let mut catalog = self.engine.open_catalog_with(&self.user, settings, job)?;
        (catalog.scope, catalog.database) = (self.scope.clone(), self.database());
        Ok(catalog)
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn scope(&self) -> &str {
        &self.scope
    }

    pub fn database(&self) -> String {
        self.state().database.clone()
    }

    pub fn settings(&self) -> Settings {
        self.state().settings.clone()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, SessionState> {
        self.state.lock()
    }
}
