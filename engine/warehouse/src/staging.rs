//! Hidden directories in which files are written before a commit moves them into place.
//!
//! A file for a store is written to the local disk first, and uploaded in the background once it is finished.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use skep_storage::local::find_existing_ancestor;
use skep_storage::network::{self, PARALLEL_REQUESTS};
use skep_storage::{FilePath, FileSystem, Stores};
use skep_types::{Error, Result};
use tokio::sync::Semaphore;

use crate::lock::stable_hash;
use crate::{FileSystems, INTERNAL_PREFIX, Location, Warehouse, generate_unique_name, with_path_context};

/// An empty directory from which a commit can move files to the target. It is removed when dropped, and after a crash.
pub struct Staging {
    path: FilePath,
    directory: Arc<StagingDirectory>,
    /// A link from the process's own directory, by which recovery finds a staging directory on another disk.
    link: Option<PathBuf>,
    is_handed_over: bool,
}

/// What a worker needs to write into a server's [`Staging`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagingDescription(FilePath);

/// A staged file that is being written.
pub struct NewFile {
    pub file: File,
    path: FilePath,
    directory: Arc<StagingDirectory>,
}

/// What a staging directory shares with its files.
struct StagingDirectory {
    system: Arc<dyn FileSystem>,
    files: Arc<FileSystems>,
    /// A permit for each upload that may be in progress.
    uploads: Arc<Semaphore>,
    failure: OnceLock<Error>,
}

impl Warehouse {
    /// A staging directory on the file system of `target`, which need not exist yet.
    pub fn create_staging(&self, target: &Location) -> Result<Staging> {
        let name = format!("{INTERNAL_PREFIX}staging-{}", generate_unique_name());
        if let Some(work) = self.files.prepare_work_directory(target.path())? {
            // One link serves all that this process stages in a store, even what a lost worker writes there late.
            let all = work.join(format!("{INTERNAL_PREFIX}staging-{}", self.process));
            let link =
                self.scratch_directory().join(format!("store-{:x}", stable_hash(all.as_bytes().iter().copied())));
            return match symlink(all.to_string(), &link) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(with_path_context(&link)(error)),
                _ => Staging::new(&self.files, all.join(generate_unique_name()), None),
            };
        }
        let (own, target) = (self.scratch_directory().join(&name), target.path());
        if Stores::can_move(&self.scratch_directory().into(), target) {
            return Staging::new(&self.files, own.into(), None);
        }
        let beside = find_existing_ancestor(&target.without_store()).join(&name);
        symlink(&beside, &own).map_err(with_path_context(&own))?;
        Staging::new(&self.files, beside.into(), Some(own))
    }
}

impl FileSystems {
    /// A directory inside a server's staging, for one attempt at one task.
    pub fn create_attempt_staging(
        self: &Arc<Self>,
        StagingDescription(staging): &StagingDescription,
    ) -> Result<Staging> {
        self.check_access(staging)?;
        Staging::new(self, staging.join(format!("attempt-{}", generate_unique_name())), None)
    }
}

impl Staging {
    fn new(files: &Arc<FileSystems>, path: FilePath, link: Option<PathBuf>) -> Result<Self> {
        let (uploads, files) = (Arc::new(Semaphore::new(PARALLEL_REQUESTS)), files.clone());
        let directory = Arc::new(StagingDirectory {
            system: files.get_file_system(&path)?,
            files,
            uploads,
            failure: OnceLock::new(),
        });
        let staging = Self { path, directory, link, is_handed_over: false };
        if let Some(path) = staging.path.local() {
            fs::create_dir(path).map_err(with_path_context(path))?;
        }
        Ok(staging)
    }

    pub fn path(&self) -> &FilePath {
        &self.path
    }

    pub fn describe(&self) -> StagingDescription {
        StagingDescription(self.path.clone())
    }

    /// Whether a file that a worker says it wrote is in here.
    pub fn contains(&self, file: &FilePath) -> bool {
        file.strip_prefix(&self.path).is_some_and(|inside| inside.iter().all(|name| name != ".."))
    }

    /// Whether a commit can move files from here to `target`. A partition may lie elsewhere than its table.
    pub fn is_on_same_file_system(&self, target: &Location) -> bool {
        Stores::can_move(&self.path, target.path())
    }

    /// Whether a commit can move `file` to the same targets as it can these files.
    pub fn can_rename_from(&self, file: &FilePath) -> bool {
        Stores::can_move(file, &self.path)
    }

    /// Starts a file, whose name may hold slashes.
    pub fn create(&self, name: &str) -> Result<NewFile> {
        let path = self.path.join(name);
        let file = match path.local() {
            Some(path) => fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| File::options().read(true).write(true).create_new(true).open(path))
                .map_err(with_path_context(path))?,
            None => self.directory.temporary_file()?,
        };
        Ok(NewFile { file, path, directory: self.directory.clone() })
    }

    /// Creates, fills and finishes a file.
    pub fn write(&self, name: &str, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<FilePath> {
        let mut new = self.create(name)?;
        fill(&mut new.file)?;
        new.finish()
    }

    /// Copies a file into the staging directory. In a store the copy runs in the background, server-side where
    /// possible.
    pub fn copy(&self, name: &str, from: &FilePath) -> Result<FilePath> {
        if self.path.local().is_some() {
            return self.write(name, |file| self.directory.files.copy(from, file).map(drop));
        }
        let from = from.clone();
        self.directory.upload(self.path.join(name), move |directory, to| {
            if let Some(local) = from.local() {
                return directory.system.upload(to, &File::open(local).map_err(with_path_context(local))?);
            }
            if from.store() == to.store()
                && directory.system.is_object_store()
                && let Some(status) = directory.system.get_status(&from)?
            {
                return directory.system.copy(&from, to, status.size, &status.version);
            }
            let mut file = directory.temporary_file()?;
            directory.files.copy(&from, &mut file)?;
            directory.system.upload(to, &file)
        })
    }

    /// Waits until every finished file is in the directory.
    pub async fn flush(&self) -> Result<()> {
        drop(self.directory.uploads.acquire_many(PARALLEL_REQUESTS as u32).await);
        self.directory.check()
    }

    /// Leaves the finished files for the server whose staging this attempt is in.
    pub async fn persist_for_commit(mut self) -> Result<()> {
        self.flush().await?;
        self.is_handed_over = true;
        Ok(())
    }
}

impl NewFile {
    /// Where the file is, or will be once it is uploaded.
    pub fn path(&self) -> &FilePath {
        &self.path
    }

    pub fn finish(self) -> Result<FilePath> {
        let Self { file, path, directory } = self;
        if path.local().is_some() {
            Ok(path)
        } else {
            directory.upload(path, move |directory, to| directory.system.upload(to, &file))
        }
    }
}

impl StagingDirectory {
    fn temporary_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.files.scratch).map_err(with_path_context(&self.files.scratch))
    }

    /// Starts the work that creates `path`. It blocks only while too many uploads are in progress.
    fn upload(
        self: &Arc<Self>,
        path: FilePath,
        work: impl FnOnce(&Self, &FilePath) -> Result<()> + Send + 'static,
    ) -> Result<FilePath> {
        let turn = network::block_on_cancellable(async { Ok(self.uploads.clone().acquire_owned().await) })?;
        self.check()?;
        let (directory, to) = (self.clone(), path.clone());
        network::spawn_background(move || {
            let _turn = turn;
            let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| work(&directory, &to)));
            if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::internal("an upload panicked"))) {
                directory.failure.get_or_init(|| error);
            }
        });
        Ok(path)
    }

    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let (path, directory, link) = (self.path.clone(), self.directory.clone(), self.link.take());
        let remove = move || match directory.system.remove_tree(&path) {
            Err(error) => tracing::warn!("cannot remove a staging directory: {}", error.message),
            Ok(()) => drop(link.map(fs::remove_file)),
        };
        match self.path.local() {
            _ if self.is_handed_over => {}
            Some(_) => remove(),
            None => {
                self.directory.failure.get_or_init(Error::cancelled);
                let all_uploads = self.directory.uploads.clone().acquire_many_owned(PARALLEL_REQUESTS as u32);
                network::spawn_background(move || {
                    drop(network::block_on(all_uploads));
                    remove();
                });
            }
        }
    }
}
