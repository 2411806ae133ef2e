//! What all sessions share: the warehouse with its metastore, and the resources of execution.

use std::path::PathBuf;
use std::sync::Arc;

use skep_catalog::{AllowAll, Authorizer, Catalog};
use skep_execution::Resources;
use skep_execution::cluster::Cluster;
use skep_job::Job;
use skep_settings::{Settings, keys};
use skep_types::Result;
use skep_warehouse::{Warehouse, WarehouseConfig};

#[derive(Debug, Clone, Default)]
pub struct Config {
    pub data_dir: PathBuf,
    /// A `postgres://` URL; SQLite in the data directory when absent.
    pub metastore: Option<String>,
    /// The directories of the server's own disk that statements may access.
    pub allow_local: Vec<PathBuf>,
    /// Files that no statement may access, such as the password file.
    pub protected: Vec<PathBuf>,
    /// Lets TRANSFORM run users' scripts.
    pub allow_transform: bool,
    /// The values of `${env:NAME}`. Empty for a server, whose environment may hold secrets.
    pub environment: Vec<(String, String)>,
    /// In bytes; a fraction of the machine's or the cgroup's memory when absent.
    pub memory_limit: Option<u64>,
    /// The values that every session starts with.
    pub settings: Settings,
    /// Decides what each user may do. If absent, every user may do everything.
    pub authorizer: Option<Arc<dyn Authorizer>>,
    /// Where large statements run.
    pub cluster: Option<Arc<dyn Cluster>>,
}

pub struct Engine {
    pub(crate) config: Config,
    pub(crate) warehouse: Arc<Warehouse>,
    pub(crate) resources: Arc<Resources>,
}

impl Engine {
    /// Opens a data directory, creating it if need be, and rolls back commits that a crash interrupted.
    pub async fn open(config: Config) -> Result<Arc<Self>> {
        let warehouse = Warehouse::open(WarehouseConfig {
            data_dir: config.data_dir.clone(),
            metastore: config.metastore.clone(),
            allow_local: config.allow_local.clone(),
            protected: config.protected.clone(),
            trash_lifetime: std::time::Duration::from_secs(
                config.settings.get_integer(&keys::TRASH_MINUTES).max(0) as u64 * 60,
            ),
            settings: config.settings.clone(),
        })
        .await?;
        skep_catalog::ddl::create_default_database(&warehouse, config.settings.get_text(&keys::WAREHOUSE_DIR)).await?;
        let resources = Arc::new(Resources::new(config.memory_limit, warehouse.scratch_directory())?);
        Ok(Arc::new(Self { config, warehouse, resources }))
    }

    pub fn settings(&self) -> &Settings {
        &self.config.settings
    }

    pub fn warehouse(&self) -> &Arc<Warehouse> {
        &self.warehouse
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    /// Returns the catalog as `user` sees it outside any session.
    pub fn open_catalog(&self, user: &str) -> Result<Catalog> {
        self.open_catalog_with(user, self.settings().clone(), Job::new())
    }

    pub(crate) fn open_catalog_with(&self, user: &str, settings: Settings, job: Arc<Job>) -> Result<Catalog> {
        let authorizer = self.config.authorizer.clone().unwrap_or_else(|| Arc::new(AllowAll));
        Catalog::new(self.warehouse.clone(), authorizer, user, settings, job)
    }
}
