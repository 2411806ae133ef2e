//! The options that select a data directory and its metastore, and detection of a server that is using it.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use skep_engine::Config;
use skep_settings::parse_size;
use skep_types::{Error, Result};
use skep_warehouse::with_path_context;

use crate::configuration::Configuration;

#[derive(Debug, Clone, Args)]
pub struct DataDirectory {
    /// The directory of the warehouse and the SQLite metastore [default: skep in the user's data directory]
    #[arg(long, value_name = "DIR", env = "SKEP_DATA_DIR", global = true)]
    pub data_dir: Option<PathBuf>,
    /// A postgres:// URL for the metastore, in place of SQLite
    #[arg(long, value_name = "URL", env = "SKEP_METASTORE", hide_env_values = true, global = true)]
    metastore: Option<String>,
    /// The memory that all statements share, such as 8GB [default: 75% of the machine's or cgroup's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory_limit)]
    memory_limit: Option<u64>,
    #[command(flatten)]
    pub configuration: Configuration,
}

pub fn parse_memory_limit(text: &str) -> Result<u64, String> {
    parse_size(text).filter(|bytes| *bytes >= 16 << 20).ok_or_else(|| "expected a size of at least 16MB".into())
}

impl DataDirectory {
    pub fn path(&self) -> Result<PathBuf> {
        let default = || dirs::data_dir().map(|directory| directory.join("skep"));
        self.data_dir
            .clone()
            .or_else(default)
            .ok_or_else(|| Error::execution("No home directory was found: specify --data-dir"))
    }

    /// Whether the directory has no catalog yet.
    pub fn is_new(&self) -> Result<bool> {
        Ok(self.metastore.is_none() && skep_warehouse::list_children(&self.path()?)?.is_empty())
    }

    /// Returns an engine configuration that restricts statements to the data directory.
    pub fn load_config(&self, hiveconf: &[(String, String)]) -> Result<Config> {
        let (metastore, memory_limit) = (self.metastore.clone(), self.memory_limit);
        Ok(Config { data_dir: self.path()?, metastore, memory_limit, ..self.configuration.load(hiveconf)? })
    }

    /// Returns an engine configuration with the full permissions of the process's user.
    pub fn load_unrestricted_config(&self, hiveconf: &[(String, String)]) -> Result<Config> {
        let to_text = |text: std::ffi::OsString| text.into_string().ok();
        let environment = std::env::vars_os().filter_map(|(name, value)| to_text(name).zip(to_text(value))).collect();
        Ok(Config { allow_local: vec!["/".into()], allow_transform: true, environment, ..self.load_config(hiveconf)? })
    }

    /// Records that the server at `url` is using this directory, until the returned file is closed.
    pub fn register_server(&self, url: &str) -> Result<File> {
        let path = self.path()?.join(format!("run/server-{}", uuid::Uuid::new_v4()));
        let write = || {
            let mut file = File::create(&path)?;
            file.lock()?;
            file.write_all(url.as_bytes()).map(|()| file)
        };
        write().map_err(with_path_context(&path))
    }

    /// Returns the URL of a running server that uses this directory.
    pub fn find_running_server(&self) -> Result<Option<String>> {
        let files = skep_warehouse::list_children(&self.path()?.join("run"))?;
        for path in files
            .iter()
            .filter(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"server-")))
        {
            let Ok(file) = File::open(path) else { continue };
            let url = std::io::read_to_string(&file).map_err(with_path_context(path))?;
            match file.try_lock_shared() {
                _ if url.is_empty() => {}
                Err(TryLockError::WouldBlock) => return Ok(Some(url)),
                _ => drop(std::fs::remove_file(path)),
            }
        }
        Ok(None)
    }
}
