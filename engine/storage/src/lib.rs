//! The local disk, S3-compatible stores and HDFS behind one interface.
//!
//! A [`FilePath`] is a path on any of them, and [`Stores`] returns its [`FileSystem`] if the configuration names it. A
//! [`MetadataCache`] fetches the metadata of many paths in few requests, and a [`ReadCache`] turns small reads into
//! large ones.
//!
//! Every call blocks. One that waits for the network yields its thread to other tasks meanwhile; see [`network`].

mod hdfs;
pub mod local;
mod metadata_cache;
pub mod network;
mod path;
mod read_cache;
mod s3;
mod store_name;
mod stores;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
pub use metadata_cache::MetadataCache;
pub use path::{FilePath, is_hidden};
pub use read_cache::{CachedFile, ReadCache};
use skep_types::{Error, Result};
pub use store_name::normalize_store_name;
pub use stores::{Stores, is_store_setting};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    /// A pipe, a device, or a dangling link.
    Other,
}

/// The metadata of a path. For a link, every field but `is_link` describes its target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub kind: Kind,
    pub is_link: bool,
    /// As in HDFS, a directory has no size of its own.
    pub size: u64,
    pub modified: SystemTime,
    /// The nine permission bits.
    pub mode: u32,
    /// In a store, distinguishes the file from earlier files of the same name.
    pub version: String,
}

/// The direct children of a directory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Listing {
    pub entries: BTreeMap<FilePath, Status>,
    /// Whether an object represents the directory itself, which in an object store keeps it there while it is empty.
    pub has_marker: bool,
}

/// Fetches exactly the bytes of a range of one version of a file, or `None` if that is no longer at its path.
pub type Ranges = Arc<dyn Fn(Range<u64>) -> Result<Option<Bytes>> + Send + Sync>;

/// Errors name their path. Removing what is not there succeeds.
pub trait FileSystem: Send + Sync {
    /// An object store has no rename, and its directories are only the common prefixes of names.
    fn is_object_store(&self) -> bool {
        false
    }

    fn get_status(&self, path: &FilePath) -> Result<Option<Status>>;

    /// `None` unless a directory is there.
    fn list(&self, directory: &FilePath) -> Result<Option<Listing>>;

    /// The listing of every directory at and under the roots, which are sorted. Hidden directories may be left out.
    fn list_trees(&self, roots: &[FilePath]) -> Result<HashMap<FilePath, Listing>> {
        let (mut listings, mut level) = (HashMap::new(), roots.to_vec());
        while !level.is_empty() {
            let listed = network::parallel_map_remote(&level, |directory| self.list(directory))?;
            for (directory, listing) in std::mem::take(&mut level).into_iter().zip(listed) {
                let Some(listing) = listing else { continue };
                let inner =
                    listing.entries.iter().filter(|(path, found)| found.is_directory() && !is_hidden(&path.name()));
                level.extend(inner.map(|(path, _)| path.clone()));
                listings.insert(directory, listing);
            }
        }
        Ok(listings)
    }

    /// Opens the file if it has this [`Status::version`].
    fn open(&self, path: &FilePath, version: &str) -> Result<Option<Ranges>>;

    /// Returns how many bytes of the file can be read now, if that can be fewer than its [`Status::size`].
    fn get_readable_size(&self, _path: &FilePath) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Creates a small file.
    fn write(&self, path: &FilePath, bytes: Bytes) -> Result<()>;

    /// Creates a file with the contents of a local one.
    fn upload(&self, path: &FilePath, contents: &File) -> Result<()>;

    /// Creates a directory and those above it.
    fn create_directory(&self, directory: &FilePath) -> Result<()>;

    /// In a store that has permissions, creates a directory that only its owner can enter.
    fn create_private_directory(&self, _directory: &FilePath) -> Result<()> {
        Ok(())
    }

    /// Removes a directory if it is empty.
    fn remove_directory(&self, directory: &FilePath) -> Result<()>;

    fn remove_files(&self, files: &[FilePath]) -> Result<()>;

    fn remove_tree(&self, directory: &FilePath) -> Result<()>;

    /// Moves a file or directory in one step. It fails if `to` exists.
    fn rename(&self, from: &FilePath, _to: &FilePath) -> Result<()> {
        Err(Error::internal(format!("{from} is in a store that cannot rename")))
    }

    /// Copies an object within its store, over whatever is at `to`. It fails if the object has another version.
    fn copy(&self, from: &FilePath, _to: &FilePath, _size: u64, _version: &str) -> Result<()> {
        Err(Error::internal(format!("{from} is not in an object store")))
    }

    /// All of a small file; `None` if it is missing, or changes meanwhile.
    fn read(&self, path: &FilePath) -> Result<Option<Bytes>> {
        let Some(status) = self.get_status(path)?.filter(Status::is_file) else { return Ok(None) };
        self.open(path, &status.version)?.map_or(Ok(None), |ranges| ranges(0..status.size))
    }
}

impl Status {
    pub fn is_file(&self) -> bool {
        self.kind == Kind::File
    }

    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    /// Since 1970.
    pub fn modified_nanos(&self) -> i128 {
        match self.modified.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        }
    }
}
