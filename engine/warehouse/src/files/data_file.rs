//! A listed file, which opens the same bytes later and in other processes, even if a commit has moved it.

use std::fmt;
use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skep_formats::{FileIdentity, LocalFile, Source};
use skep_storage::local::ignore_not_found;
use skep_storage::{CachedFile, FilePath, Ranges, Status};
use skep_types::{Error, Result};

use crate::FileSystems;
use crate::files::moves::{FileLocation, Reader};
use crate::lock::stable_hash;

/// A file as it was when listed. It holds no descriptor.
#[derive(Clone)]
pub struct DataFile {
    path: FilePath,
    identity: FileIdentity,
    /// Empty on the local disk, where the inode identifies the file.
    version: Box<str>,
    reader: Arc<Reader>,
}

/// What another process needs to read a [`DataFile`]. Its files are kept only while the original lives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFileDescription {
    path: FilePath,
    version: Box<str>,
    inode: u64,
    size: u64,
    /// Seconds, and nanoseconds.
    modified: (i64, u32),
    trash: FilePath,
    listed: SystemTime,
}

const NANOS: i128 = 1_000_000_000;

impl FileSystems {
    /// The file that another process listed. Whether this one may access it too is checked when it is opened.
    pub fn restore_data_file(self: &Arc<Self>, description: &DataFileDescription) -> DataFile {
        let DataFileDescription { path, version, inode, size, modified, trash, listed } = description.clone();
        let mut last = self.last_reader.lock();
        let reader = last.upgrade().filter(|reader| reader.since == listed && reader.trash == trash);
        let reader = reader.unwrap_or_else(|| Reader::new(self, trash, listed, None));
        *last = Arc::downgrade(&reader);
        let modified_nanos = i128::from(modified.0) * NANOS + i128::from(modified.1);
        let identity = FileIdentity { device: hash_name(&path), inode, size, modified_nanos, offset: 0 };
        DataFile { path, identity, version, reader }
    }
}

/// Changes when any of the files is added, removed or rewritten, but not when they are moved.
pub fn compute_fingerprint(files: &[DataFile]) -> u64 {
    let hashes = files.iter().map(|DataFile { path, identity, .. }| {
        // An object is moved by a copy, which has a new time.
        let modified = if path.local().is_some() { identity.modified_nanos as u64 } else { 0 };
        stable_hash([identity.inode, identity.size, modified].into_iter().flat_map(u64::to_le_bytes))
    });
    hashes.fold(0, u64::wrapping_add)
}

impl DataFile {
    pub(crate) fn new_local(path: PathBuf, metadata: &Metadata, reader: Arc<Reader>) -> Self {
        Self { path: path.into(), identity: FileIdentity::from_metadata(metadata), version: Box::default(), reader }
    }

    /// A store has no inode numbers, so hashes of the path and the version replace them.
    pub(crate) fn new_remote(path: FilePath, status: &Status, reader: Arc<Reader>) -> Self {
        let identity = FileIdentity {
            device: hash_name(&path),
            inode: stable_hash(status.version.bytes()),
            size: status.size,
            modified_nanos: status.modified_nanos(),
            offset: 0,
        };
        Self { path, identity, version: status.version.as_str().into(), reader }
    }

    pub fn describe(&self) -> DataFileDescription {
        let FileIdentity { inode, size, modified_nanos, .. } = self.identity;
        DataFileDescription {
            path: self.path.clone(),
            version: self.version.clone(),
            inode,
            size,
            modified: (modified_nanos.div_euclid(NANOS) as i64, modified_nanos.rem_euclid(NANOS) as u32),
            trash: self.reader.trash.clone(),
            listed: self.reader.since,
        }
    }

    /// Where the file was when it was listed.
    pub fn path(&self) -> &FilePath {
        &self.path
    }

    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        self.path.name()
    }

    /// The value of INPUT__FILE__NAME.
    pub fn uri(&self) -> String {
        self.path.uri()
    }

    pub fn size(&self) -> u64 {
        self.identity.size
    }

    pub fn identity(&self) -> FileIdentity {
        self.identity
    }

    /// Whether this is one of hadoop-lzo's block indexes, which are stored next to the data files and hold no rows.
    pub fn is_lzo_index(&self) -> bool {
        let path = self.path.as_bytes();
        path.ends_with(b".lzo.index") || path.ends_with(b".lzo.index.tmp")
    }

    /// Whether `status` describes the file as it was listed.
    pub(crate) fn matches(&self, status: &Status) -> bool {
        status.size == self.size()
            && status.modified_nanos() == self.identity.modified_nanos
            && status.version == *self.version
    }

    pub fn is_in_hdfs(&self) -> bool {
        self.path.store().is_some_and(|store| store.starts_with("hdfs:"))
    }

    /// Returns how many of the listed bytes can be read now. This blocks.
    pub fn get_readable_size(&self) -> Result<u64> {
        let readable_size = self.reader.files.get_file_system(&self.path)?.get_readable_size(&self.path)?;
        Ok(readable_size.map_or(self.size(), |size| size.min(self.size())))
    }

    /// Returns the first `size` bytes of an HDFS file, as a file.
    pub fn with_size(&self, size: u64) -> Self {
        Self { identity: FileIdentity { size, ..self.identity }, ..self.clone() }
    }

    /// Whether reading it waits for the network.
    pub fn is_remote(&self) -> bool {
        self.path.local().is_none()
    }

    /// Opens exactly the file that was listed, wherever later commits have moved it. This blocks.
    pub fn open(&self) -> Result<Arc<dyn Source>> {
        if self.is_remote() { self.open_range(self.uri(), 0..self.size()) } else { Ok(Arc::new(self.open_local()?)) }
    }

    /// Opens a range of the file as if it were a file called `name`.
    pub fn open_range(&self, name: String, range: Range<u64>) -> Result<Arc<dyn Source>> {
        if !self.is_remote() {
            return Ok(Arc::new(self.open_local()?.slice(name, range)));
        }
        let identity = FileIdentity { offset: range.start, size: range.end - range.start, ..self.identity };
        Ok(Arc::new(RemoteFile { name, identity, bytes: self.open_cached() }))
    }

    /// Starts fetching from its store the bytes around an offset, because they are soon to be read.
    pub fn prefetch(&self, offset: u64) {
        if self.is_remote() {
            self.open_cached().prefetch(offset);
        }
    }

    fn open_local(&self) -> Result<LocalFile> {
        self.with_current_location(|location| {
            let path = location.path.without_store();
            let Some(file) = ignore_not_found(File::open(&path), &path)? else { return Ok(None) };
            let file = LocalFile::new(self.path.to_string(), file)?;
            // Machines that share a disk agree on its inodes, but not on its device's number.
            let (now, then) = (file.identity(), self.identity);
            if now == (FileIdentity { device: now.device, ..then }) {
                return Ok(Some(file));
            }
            // A log that another program appends to is read as far as it had been written.
            let has_grown = now.inode == then.inode && now.size > then.size;
            Ok(has_grown.then(|| file.slice(file.name().into(), 0..then.size)))
        })
    }

    fn open_cached(&self) -> CachedFile {
        let FileIdentity { device, inode, size, modified_nanos, .. } = self.identity;
        let id = u128::from(device) << 64 | u128::from(inode ^ size ^ modified_nanos as u64);
        let (file, last_found) = (self.clone(), Mutex::new(None));
        self.reader.files.cache.open(id, size, move |range| file.fetch(range, &last_found))
    }

    /// A commit can move a remote file between any two requests.
    fn fetch(&self, range: Range<u64>, last_found: &Mutex<Option<Ranges>>) -> Result<Bytes> {
        let last = last_found.lock().clone();
        if let Some(bytes) = last.map_or(Ok(None), |ranges| ranges(range.clone()))? {
            return Ok(bytes);
        }
        self.with_current_location(|location| {
            let Some(version) = self.get_version_at(location)? else { return Ok(None) };
            let Some(ranges) = self.reader.files.get_file_system(&location.path)?.open(&location.path, &version)?
            else {
                return Ok(None);
            };
            Ok(ranges(range.clone())?.inspect(|_| *last_found.lock() = Some(ranges)))
        })
    }

    /// The file at the last destination of its moves is the listed file, unless a commit has since begun to move it
    /// again.
    fn get_version_at(&self, location: &FileLocation) -> Result<Option<String>> {
        if location.version.is_some() {
            return Ok(location.version.clone());
        }
        let status = self.reader.files.get_file_system(&location.path)?.get_status(&location.path)?;
        let Some(status) = status.filter(|status| status.is_file() && status.size == self.size()) else {
            return Ok(None);
        };
        Ok(self
            .reader
            .get_candidate_locations(self.get_listed_location(), true)?
            .contains(location)
            .then_some(status.version))
    }

    /// Tries the path at which the file was listed, and then those to which it may have been moved.
    fn with_current_location<T>(&self, look: impl Fn(&FileLocation) -> Result<Option<T>>) -> Result<T> {
        self.reader.check_access(&self.path)?;
        if let Some(found) = look(&self.get_listed_location())? {
            return Ok(found);
        }
        // The first attempt uses the moves already known. Later ones allow for a commit or a rollback that is in
        // progress.
        for attempt in 0..4 {
            for location in self
                .reader
                .get_candidate_locations(self.get_listed_location(), attempt > 0)?
                .iter()
                .skip(usize::from(attempt < 2))
            {
                if let Some(found) = look(location)? {
                    return Ok(found);
                }
            }
        }
        Err(Error::execution(format!("{} was changed or removed while the statement was running", self.path)))
    }

    fn get_listed_location(&self) -> FileLocation {
        FileLocation { path: self.path.clone(), version: Some(self.version.to_string()) }
    }
}

impl fmt::Debug for DataFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes)", self.path, self.size())
    }
}

fn hash_name(path: &FilePath) -> u64 {
    let mut hasher = DefaultHasher::new();
    path.as_bytes().hash(&mut hasher);
    hasher.finish()
}

/// A file in a store, or a part of one.
struct RemoteFile {
    name: String,
    identity: FileIdentity,
    bytes: CachedFile,
}

impl Source for RemoteFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.identity.size
    }

    fn identity(&self) -> FileIdentity {
        self.identity
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size() {
            return Err(Error::execution(format!("the file ends before byte {}", range.end)));
        }
        self.bytes.read(self.identity.offset + range.start..self.identity.offset + range.end)
    }
}
