//! The file systems that one process may access, and the files in them, wherever later commits have moved them.

pub mod access;
pub mod data_file;
pub mod location;
pub mod moves;
pub mod trash;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use skep_formats::Source;
use skep_settings::{Settings, keys};
use skep_storage::{FilePath, FileSystem, MetadataCache, ReadCache, Stores};
use skep_types::{Error, Result};

use crate::files::access::LocalAccess;
use crate::files::data_file::DataFile;
use crate::files::location::{ParsedLocation, in_store};
use crate::files::moves::Reader;
use crate::{INTERNAL_PREFIX, with_path_context};

/// The cache of what was read from stores must hold what all readers are working on, and each core has several.
const CACHED_BYTES: u64 = 128 << 20;
const CACHED_BYTES_PER_CORE: u64 = 32 << 20;
const COPIED_BYTES: u64 = 8 << 20;

pub struct FileSystems {
    pub(crate) local: LocalAccess,
    pub(crate) stores: Arc<Stores>,
    pub(crate) cache: Arc<ReadCache>,
    /// The store of paths without a scheme, unless they lie in the data directory.
    pub(crate) default_store: Option<String>,
    /// The directories that may hold their stores' work directories, in order of preference.
    work_directories: Vec<FilePath>,
    /// How long a store may continue to process an abandoned request.
    pub(crate) settling_time: Duration,
    /// Where files wait to be uploaded.
    pub(crate) scratch: PathBuf,
    /// The files of one listing arrive together, and share what is found out about their moves.
    pub(crate) last_reader: Mutex<Weak<Reader>>,
}

impl FileSystems {
    pub(crate) fn new(local: LocalAccess, settings: &Settings, scratch: &Path) -> Result<Arc<Self>> {
        let default_store = match ParsedLocation::parse(settings.get_text(&keys::DEFAULT_FS), None)? {
            ParsedLocation::InStore(store, _) => Some(store),
            ParsedLocation::Local("/") => None,
            _ => return Err(Error::execution("fs.defaultFS must be file:/// or a store, such as s3a://bucket")),
        };
        let locations =
            settings.get_text(&keys::WORK_DIRS).split(',').map(str::trim).filter(|location| !location.is_empty());
        let mut work_directories = Vec::new();
        for location in locations.chain([settings.get_text(&keys::WAREHOUSE_DIR)]) {
            if let ParsedLocation::InStore(store, path) = ParsedLocation::parse(location, default_store.as_deref())? {
                work_directories.push(in_store(&store, path)?);
            }
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        Ok(Arc::new(Self {
            local,
            stores: Stores::new(settings.assigned().clone()),
            cache: ReadCache::new(CACHED_BYTES + cores * CACHED_BYTES_PER_CORE),
            default_store,
            work_directories,
            settling_time: settings.get_duration(&keys::SETTLING_TIME),
            scratch: scratch.into(),
            last_reader: Mutex::default(),
        }))
    }

    pub fn get_file_system(&self, path: &FilePath) -> Result<Arc<dyn FileSystem>> {
        self.stores.get_file_system(path)
    }

    /// Creates a cache of the stores' metadata responses. It is never invalidated, so use it for one operation only.
    pub fn create_metadata_cache(&self) -> MetadataCache {
        MetadataCache::new(&self.stores)
    }

    /// Returns the path with links resolved, or an error if this process may not access it.
    pub(crate) fn check_access(&self, path: &FilePath) -> Result<FilePath> {
        match path.local() {
            Some(path) => self.local.check_access(path).map(FilePath::from),
            None => self.get_file_system(path).and_then(|_| in_store(path.store().unwrap_or_default(), path.key())),
        }
    }

    /// Rejects emptying or removing a root or another protected directory.
    pub(crate) fn check_deletion(&self, directory: &FilePath) -> Result<()> {
        let protected = match directory.local() {
            Some(directory) => self.local.get_deletion_protection_reason(directory),
            None => directory.is_root().then_some("a root directory"),
        };
        protected.map_or(Ok(()), |what| {
            Err(Error::semantic(format!("Refusing to replace or remove {directory}: it is or holds {what}")))
        })
    }

    /// Where the staged files and the trash of a path's store are kept; `None` on the local disk.
    pub(crate) fn get_work_directory(&self, path: &FilePath) -> Option<FilePath> {
        let store = path.store()?;
        // The root of HDFS is usually read-only, but its /tmp is writable by everyone.
        let get_default = || FilePath::in_store(store, if store.starts_with("hdfs:") { "tmp" } else { "" });
        let location = self.work_directories.iter().find(|location| location.store() == Some(store));
        Some(location.cloned().unwrap_or_else(get_default).join(format!("{INTERNAL_PREFIX}work")))
    }

    /// Creates the work directory, private so that it does not expose files that a table's own permissions protect.
    pub(crate) fn prepare_work_directory(&self, path: &FilePath) -> Result<Option<FilePath>> {
        let directory = self.get_work_directory(path);
        directory
            .iter()
            .try_for_each(|directory| self.get_file_system(directory)?.create_private_directory(directory))?;
        Ok(directory)
    }

    /// Opens the file that is at a path now, and rejects anything else, such as a pipe that could block indefinitely.
    pub fn open(self: &Arc<Self>, path: &FilePath) -> Result<Arc<dyn Source>> {
        let status = self.get_file_system(path)?.get_status(path)?;
        let status = status.ok_or_else(|| Error::execution(format!("{path}: No such file or directory")))?;
        if !status.is_file() {
            return Err(Error::execution(format!("{path} is not a file")));
        }
        match path.local() {
            Some(local) => {
                let file = File::open(local).map_err(with_path_context(local))?;
                Ok(Arc::new(skep_formats::LocalFile::new(path.to_string(), file)?))
            }
            None => {
                DataFile::new_remote(path.clone(), &status, Reader::new_unpinned(self, self.get_trash_directory(path)))
                    .open()
            }
        }
    }

    /// Appends the file that is at a path now to a local one, and counts its bytes.
    pub fn copy(self: &Arc<Self>, path: &FilePath, to: &mut File) -> Result<u64> {
        let source = self.open(path)?;
        if let Some(path) = path.local() {
            // The kernel copies this, or even shares its blocks.
            return File::open(path).and_then(|mut from| std::io::copy(&mut from, to)).map_err(with_path_context(path));
        }
        for start in (0..source.size()).step_by(COPIED_BYTES as usize) {
            to.write_all(&source.read(start..source.size().min(start + COPIED_BYTES))?)?;
        }
        Ok(source.size())
    }

    /// The directory of the trash entries that record moves on a path's file system.
    pub(crate) fn get_trash_directory(&self, path: &FilePath) -> FilePath {
        self.get_work_directory(path).unwrap_or_else(|| self.local.data_dir.as_path().into()).join("trash")
    }
}
