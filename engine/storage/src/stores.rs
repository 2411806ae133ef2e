//! Which stores the configuration names, and the one connection to each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use skep_types::{Error, Result};

use crate::local::{self, LocalDisk};
use crate::{FilePath, FileSystem, hdfs, normalize_store_name, s3};

/// The local disk, and the stores that a server's Hadoop settings name. Nothing connects before it is used.
pub struct Stores {
    settings: Arc<BTreeMap<String, String>>,
    local: Arc<dyn FileSystem>,
    connected: Mutex<HashMap<String, Arc<dyn FileSystem>>>,
}

impl Stores {
    pub fn new(settings: Arc<BTreeMap<String, String>>) -> Arc<Self> {
        Arc::new(Self { settings, local: Arc::new(LocalDisk), connected: Mutex::default() })
    }

    /// The file system of a path, or an error if the settings do not name its store.
    pub fn get_file_system(&self, path: &FilePath) -> Result<Arc<dyn FileSystem>> {
        let Some(store) = path.store() else { return Ok(self.local.clone()) };
        let mut connected = self.connected.lock();
        if let Some(cached) = connected.get(store) {
            return Ok(cached.clone());
        }
        let (scheme, host) = store.split_once("://").unwrap_or_default();
        if normalize_store_name(scheme, host)? != store {
            return Err(Error::internal(format!("{store} is not the canonical name of a store")));
        }
        let system: Arc<dyn FileSystem> = match scheme {
            "hdfs" => Arc::new(hdfs::Hdfs::new(store, &self.settings)?),
            _ => Arc::new(s3::Bucket::new(s3::Config::new(scheme, host, &self.settings)?)?),
        };
        // Statements can name an unbounded number of buckets.
        if connected.len() >= MAX_CONNECTED {
            connected.clear();
        }
        connected.insert(store.into(), system.clone());
        Ok(system)
    }

    /// Whether files can be moved from one directory to the other, though neither need exist.
    pub fn can_move(from: &FilePath, to: &FilePath) -> bool {
        match from.local().zip(to.local()) {
            Some((from, to)) => {
                local::can_rename(local::find_existing_ancestor(from), local::find_existing_ancestor(to))
            }
            None => from.store() == to.store(),
        }
    }
}

const MAX_CONNECTED: usize = 256;

/// Whether a setting holds a store's endpoint or credentials.
pub fn is_store_setting(key: &str) -> bool {
    s3::Config::is_known_key(key) || hdfs::NAMING_KEYS.iter().any(|start| key.starts_with(start))
}
