//! Listing a table's files at one moment.

use std::fs::{self, Metadata};
use std::path::PathBuf;
use std::sync::Arc;

use skep_metastore::{Field, Table};
use skep_storage::local::{ignore_not_found, parallel_map};
use skep_storage::{FilePath, MetadataCache, is_hidden};
use skep_types::{Error, Result};

use crate::files::access::LocalAccess;
use crate::files::moves::Reader;
use crate::lock::{Guard, Key};
use crate::{DataFile, Location, Warehouse, with_path_context};

/// Deeper than any real table. It bounds the recursion in a cycle of links.
const MAX_DEPTH: usize = 32;
/// From this many directories on, listing them takes longer than starting threads for it.
pub const MIN_PARALLEL_DIRECTORIES: usize = 512;

/// A table that no commit changes until this is dropped. Hold it only while fetching partitions and listing files,
/// and never while taking another snapshot or committing.
pub struct Snapshot {
    /// The table's definition now.
    pub table: Table,
    _commit_lock: Guard,
}

impl Warehouse {
    /// Blocks commits to `table` until the snapshot is dropped. Since it was loaded it may have been dropped or
    /// altered, which is an error, or have moved or been replaced by a table with the same columns, which
    /// [`Snapshot::table`] shows.
    pub async fn take_snapshot(&self, table: &Table) -> Result<Snapshot> {
        let key = &table.key;
        let commit_lock = self.acquire_commit_locks(vec![Key::for_commit(key)], crate::LockMode::Shared).await?;
        let current = self.metastore.find_table(&key.database, &key.name, &key.scope).await?;
        let current = current.ok_or_else(|| Error::coded(10001, format!("Table not found {key}")))?;
        let same = |a: &[Field], b: &[Field]| a.iter().map(|f| (&f.name, &f.ty)).eq(b.iter().map(|f| (&f.name, &f.ty)));
        if !same(&current.storage.columns, &table.storage.columns)
            || !same(&current.partition_keys, &table.partition_keys)
            || current.view != table.view
        {
            let message = format!("The columns of {key} changed while the statement was being compiled");
            return Err(Error::execution(message).with_hint("Run the statement again."));
        }
        Ok(Snapshot { table: current, _commit_lock: commit_lock })
    }

    /// The data files at or under a location, in order of their paths; none if it is missing. This blocks.
    pub fn list_files(&self, location: &Location) -> Result<Vec<DataFile>> {
        Ok(self.list_files_of_each(std::slice::from_ref(location))?.pop().unwrap_or_default())
    }

    /// Lists each of many locations, with the fewest requests to their stores.
    pub fn list_files_of_each(&self, locations: &[Location]) -> Result<Vec<Vec<DataFile>>> {
        let (metadata_cache, paths) = (self.files.create_metadata_cache(), || locations.iter().map(Location::path));
        let mut readers: Vec<Arc<Reader>> = Vec::new();
        for path in paths() {
            if !readers.iter().any(|reader| reader.trash.store() == path.store()) {
                let roots = paths().filter(|root| path.store().is_some() && root.store() == path.store());
                readers.push(self.trash.create_reader(path, roots.cloned().collect()));
            }
        }
        metadata_cache.load_trees(paths())?;
        metadata_cache.load_statuses(paths())?;
        let list = |path: &FilePath| {
            let reader = readers.iter().find(|reader| reader.trash.store() == path.store()).unwrap_or(&readers[0]);
            let mut listing = Listing { access: &self.files.local, reader, check_all: false, files: Vec::new() };
            match path.local() {
                Some(path) => {
                    listing.check_all = listing.access.contains_protected_files(path);
                    listing.visit_local(path.into(), path.metadata(), 0)?;
                }
                None if metadata_cache.is_directory(path)? => listing.visit_remote(&metadata_cache, path, 0)?,
                None => listing.files.extend(
                    metadata_cache
                        .get_status(path)?
                        .map(|file| DataFile::new_remote(path.clone(), &file, reader.clone())),
                ),
            }
            listing.files.retain(|file| !file.is_lzo_index() || file.path() == path);
            listing.files.sort_unstable_by(|a, b| a.path().as_bytes().cmp(b.path().as_bytes()));
            Ok(listing.files)
        };
        parallel_map(locations, MIN_PARALLEL_DIRECTORIES, |location| list(location.path()))
    }
}

struct Listing<'a> {
    access: &'a LocalAccess,
    reader: &'a Arc<Reader>,
    /// Whether even a regular file needs an access check.
    check_all: bool,
    files: Vec<DataFile>,
}

impl Listing<'_> {
    /// Only the local disk has links, which may lead to paths that are not allowed.
    fn visit_local(&mut self, path: PathBuf, metadata: std::io::Result<Metadata>, depth: usize) -> Result<()> {
        let Some(metadata) = ignore_not_found(metadata, &path)? else { return Ok(()) };
        if metadata.is_symlink() || self.check_all {
            let target = self.access.check_access(&path)?;
            self.check_all |= self.access.contains_protected_files(&target);
        }
        if metadata.is_symlink() {
            let target = path.metadata();
            return self.visit_local(path, target, depth);
        }
        if metadata.is_file() {
            self.files.push(DataFile::new_local(path, &metadata, self.reader.clone()));
            return Ok(());
        }
        if !metadata.is_dir() {
            return Err(Error::execution(format!("{} is neither a file nor a directory", path.display())));
        }
        check_directory(&path.as_path().into(), depth)?;
        for entry in fs::read_dir(&path).map_err(with_path_context(&path))? {
            let entry = entry.map_err(with_path_context(&path))?;
            if !is_hidden(&entry.file_name().to_string_lossy()) {
                self.visit_local(entry.path(), entry.metadata(), depth + 1)?;
            }
        }
        Ok(())
    }

    fn visit_remote(&mut self, metadata_cache: &MetadataCache, directory: &FilePath, depth: usize) -> Result<()> {
        check_directory(directory, depth)?;
        for (path, status) in metadata_cache.get_listing(directory)?.iter().flat_map(|listing| &listing.entries) {
            match path.name() {
                // Amazon EMR marks a directory with an empty object with this suffix.
                name if is_hidden(&name) || name.ends_with("_$folder$") => {}
                _ if status.is_directory() => self.visit_remote(metadata_cache, path, depth + 1)?,
                _ => self.files.push(DataFile::new_remote(path.clone(), status, self.reader.clone())),
            }
        }
        Ok(())
    }
}

fn check_directory(directory: &FilePath, depth: usize) -> Result<()> {
    if depth > 0 && is_transactional(&directory.name()) {
        let hint = "Copy the table into a plain one in Hive, with CREATE EXTERNAL TABLE … AS SELECT.";
        return Err(Error::unsupported(format!("The transactional (ACID) directory {directory}")).with_hint(hint));
    }
    if depth > MAX_DEPTH {
        return Err(Error::execution(format!("{directory} is over {MAX_DEPTH} directories deep")));
    }
    Ok(())
}

fn is_transactional(name: &str) -> bool {
    let digits = |text: &str| text.len() >= 7 && text.bytes().all(|byte| byte.is_ascii_digit());
    let rest = ["base_", "delta_", "delete_delta_"].iter().find_map(|prefix| name.strip_prefix(prefix));
    rest.and_then(|rest| rest.split('_').next()).is_some_and(digits)
}
