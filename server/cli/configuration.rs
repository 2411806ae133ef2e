//! The configuration directories of an existing Hive and Hadoop installation.

use std::path::PathBuf;

use clap::Args;
use skep_engine::Config;
use skep_settings::site::{self, Site};
use skep_types::{Error, Result};

#[derive(Debug, Clone, Args)]
pub struct Configuration {
    /// A directory with hive-site.xml, core-site.xml or .hiverc (repeatable) [default: $HADOOP_CONF_DIR and $HIVE_CONF_DIR]
    #[arg(long, value_name = "DIR", global = true)]
    conf_dir: Vec<PathBuf>,
}

impl Configuration {
    /// Reads the site files and applies `hiveconf` over them. Statements are denied access to the files.
    pub fn load(&self, hiveconf: &[(String, String)]) -> Result<Config> {
        if let Some(missing) = self.conf_dir.iter().find(|directory| !directory.is_dir()) {
            return Err(Error::execution(format!("--conf-dir {} is not a directory", missing.display())));
        }
        let mut site = Site::default();
        site::FILES.iter().flat_map(|name| self.find_files(name)).try_for_each(|file| site.read(&file))?;
        let settings = site.settings(hiveconf)?;
        crate::site_security::check_storage(&settings)?;
        Ok(Config { settings, protected: site.files().into(), ..Config::default() })
    }

    /// Returns the files called `name` in the configuration directories.
    pub fn find_files(&self, name: &str) -> Vec<PathBuf> {
        let mut directories = self.conf_dir.clone();
        if directories.is_empty() {
            let variables = ["HADOOP_CONF_DIR", "HIVE_CONF_DIR"].into_iter().filter_map(std::env::var_os);
            directories.extend(variables.filter(|directory| !directory.is_empty()).map(PathBuf::from));
        }
        directories.dedup();
        // A file whose existence cannot be determined is included, so that reading it reports the error.
        directories
            .iter()
            .map(|directory| directory.join(name))
            .filter(|file| file.try_exists().unwrap_or(true))
            .collect()
    }
}
