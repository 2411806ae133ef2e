//! The server's own disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use skep_types::{Error, Result};

use crate::{FilePath, FileSystem, Kind, Listing, Ranges, Status};

/// Syncs and cold listings wait for the disk and not for a core, and the file system merges syncs that wait together.
const WAITING_THREADS: usize = 16;

/// Nothing here is durable before [`sync_paths`].
pub(crate) struct LocalDisk;

impl FileSystem for LocalDisk {
    fn get_status(&self, path: &FilePath) -> Result<Option<Status>> {
        let path = path.without_store();
        let Some(own) = ignore_not_found(path.symlink_metadata(), &path)? else { return Ok(None) };
        let is_link = own.is_symlink();
        let metadata = if is_link { path.metadata().unwrap_or(own) } else { own };
        let (kind, size) = match metadata.file_type() {
            kind if kind.is_file() => (Kind::File, metadata.len()),
            kind if kind.is_dir() => (Kind::Directory, 0),
            _ => (Kind::Other, 0),
        };
        let modified = metadata.modified().map_err(with_path_context(&path))?;
        Ok(Some(Status { kind, is_link, size, modified, mode: metadata.mode() & 0o777, version: String::new() }))
    }

    fn list(&self, directory: &FilePath) -> Result<Option<Listing>> {
        let directory = directory.without_store();
        let Some(entries) = ignore_not_found(fs::read_dir(&directory), &directory)? else { return Ok(None) };
        let mut listing = Listing::default();
        for entry in entries {
            let path = FilePath::from(entry.map_err(with_path_context(&directory))?.path());
            listing.entries.extend(self.get_status(&path)?.map(|status| (path, status)));
        }
        Ok(Some(listing))
    }

    fn open(&self, path: &FilePath, _version: &str) -> Result<Option<Ranges>> {
        let path = path.without_store().into_owned();
        let Some(file) = ignore_not_found(File::open(&path), &path)? else { return Ok(None) };
        Ok(Some(Arc::new(move |range| Ok(Some(read_range(&file, range).map_err(with_path_context(&path))?)))))
    }

    fn write(&self, path: &FilePath, bytes: Bytes) -> Result<()> {
        let path = path.without_store();
        fs::write(&path, bytes).map_err(with_path_context(&path))
    }

    fn upload(&self, path: &FilePath, mut contents: &File) -> Result<()> {
        let path = path.without_store();
        let copying = contents.rewind().and_then(|()| io::copy(&mut contents, &mut File::create(&path)?));
        copying.map(drop).map_err(with_path_context(&path))
    }

    fn create_directory(&self, directory: &FilePath) -> Result<()> {
        let directory = directory.without_store();
        fs::create_dir_all(&directory).map_err(with_path_context(&directory))
    }

    fn remove_directory(&self, directory: &FilePath) -> Result<()> {
        let directory = directory.without_store();
        match fs::remove_dir(&directory) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            other => ignore_not_found(other, &directory).map(drop),
        }
    }

    fn remove_files(&self, files: &[FilePath]) -> Result<()> {
        let mut files = files.iter().map(FilePath::without_store);
        files.try_for_each(|file| ignore_not_found(fs::remove_file(&file), &file).map(drop))
    }

    fn remove_tree(&self, directory: &FilePath) -> Result<()> {
        let directory = directory.without_store();
        ignore_not_found(fs::remove_dir_all(&directory), &directory).map(drop)
    }

    /// Never replaces a file, though two tables that share a directory might choose the same name.
    fn rename(&self, from: &FilePath, to: &FilePath) -> Result<()> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        if self.get_status(to)?.is_some() {
            return Err(Error::execution(format!("{to} already exists")));
        }
        let renaming = fs::rename(from.without_store(), to.without_store());
        renaming.map_err(|error| Error::from(error).context(format!("Cannot move {from} to {to}")))
    }
}

/// Turns an I/O error into one that names its file.
pub fn with_path_context(path: &Path) -> impl FnOnce(io::Error) -> Error + '_ {
    move |error| Error::from(error).context(path.display())
}

/// `None` if the call failed because nothing is at `path`.
pub fn ignore_not_found<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some).map_err(with_path_context(path)),
    }
}

pub(crate) fn read_range(file: &File, range: std::ops::Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes.into())
}

/// The paths in a directory, in order; none if it is missing.
pub fn list_children(directory: &Path) -> Result<Vec<PathBuf>> {
    let Some(entries) = ignore_not_found(fs::read_dir(directory), directory)? else { return Ok(Vec::new()) };
    let mut paths =
        entries.map(|entry| Ok(entry.map_err(with_path_context(directory))?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort_unstable();
    Ok(paths)
}

/// The directory itself, or else its nearest ancestor that exists.
pub fn find_existing_ancestor(path: &Path) -> &Path {
    path.ancestors().find(|directory| directory.is_dir()).unwrap_or(path)
}

/// Whether a rename can cross from one directory to the other. Two bind mounts of one device cannot be crossed, and
/// Linux reports that even before it looks for the file.
pub(crate) fn can_rename(from: &Path, to: &Path) -> bool {
    const ABSENT: &str = ".skep-no-such-file";
    let device = |directory: &Path| directory.metadata().map(|metadata| metadata.dev()).ok();
    device(from) == device(to)
        && fs::rename(from.join(ABSENT), to.join(ABSENT)).is_err_and(|error| error.kind() != ErrorKind::CrossesDevices)
}

/// Forces to disk those of the files and directories that exist.
pub fn sync_paths(paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let sync_one = |path: &PathBuf| match ignore_not_found(File::open(path), path)? {
        Some(file) => file.sync_all().map_err(with_path_context(path)),
        None => Ok(()),
    };
    parallel_map(&paths.into_iter().collect::<Vec<_>>(), WAITING_THREADS, sync_one).map(drop)
}

/// Maps `items` with work that may wait for the disk, on several threads if there are enough items.
pub fn parallel_map<T: Sync, U: Send>(
    items: &[T],
    min_item_count: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let each = |items: &[T]| items.iter().map(&work).collect::<Result<Vec<_>>>();
    if items.len() < min_item_count.max(2) {
        return each(items);
    }
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(WAITING_THREADS));
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || each(share))).collect();
        let mut results = Vec::with_capacity(items.len());
        for thread in threads {
            results.extend(thread.join().map_err(|_| Error::internal("work on the disk panicked"))??);
        }
        Ok(results)
    })
}
