//! A commit's work on files as a list of operations, each of which can be undone without knowing whether it ran.
//!
//! On the local disk they run one by one. In a store, those that do not depend on each other run together.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_storage::network::parallel_map_remote;
use skep_storage::{FilePath, MetadataCache, local};
use skep_types::Result;

use crate::{FileSystems, is_internal_directory};

/// A store continues to process a request whose sender has died or timed out, and a rollback must not race with it. So
/// a rollback first waits for the settling time, plus the time that a slow store needs for the largest request.
const SLOW_BYTES_PER_SECOND: f64 = 20e6;
/// Larger objects are copied in parts.
const LARGEST_REQUEST_BYTES: u64 = 200_000_000;

/// Paths inside the data directory are relative to it, so that it can be moved even after a crash.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Operation {
    #[serde(rename = "CreateFolder")]
    CreateDirectory(FilePath),
    /// Creates a small file. Its text is not needed to undo it.
    Write(FilePath, #[serde(skip)] String),
    Rename(FilePath, FilePath),
    /// With [`Self::Delete`], a rename in an object store.
    Copy {
        from: FilePath,
        to: FilePath,
        size: u64,
        version: String,
        replaces: Option<Replaced>,
    },
    /// Deletes an object that an earlier operation has copied.
    Delete {
        file: FilePath,
        copy: FilePath,
    },
    /// Deletes the object that marks a directory.
    #[serde(rename = "RemoveFolder")]
    RemoveDirectory(FilePath),
}

/// An object that is overwritten, and where an earlier operation has copied it. It is not deleted first, because a
/// deletion that was sent twice could arrive after its successor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Replaced {
    pub version: String,
    pub copy: FilePath,
}

/// Executes the operations and makes them durable.
pub(crate) fn perform(files: &FileSystems, operations: &[Operation]) -> Result<()> {
    let (on_disk, remote) = split_by_kind(files, operations);
    on_disk.iter().try_for_each(|operation| operation.perform(files))?;
    for round in group_independent_operations(&remote) {
        let (mut deleted, mut others) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for operation in round {
            match operation {
                Operation::Delete { file, .. } => deleted.entry(file.store()).or_default().push(file.clone()),
                other => others.push(other),
            }
        }
        parallel_map_remote(&others, |operation| operation.perform(files))?;
        deleted.values().try_for_each(|objects| files.get_file_system(&objects[0])?.remove_files(objects))?;
    }
    sync(&on_disk)
}

/// Reverts those of the operations that were executed. It can itself be interrupted and run again.
pub(crate) fn undo(files: &FileSystems, operations: &[Operation]) -> Result<()> {
    let (on_disk, remote) = split_by_kind(files, operations);
    if let Some(largest) = remote.iter().map(|operation| operation.copied_bytes()).max() {
        let copying = largest.min(LARGEST_REQUEST_BYTES) as f64 / SLOW_BYTES_PER_SECOND;
        std::thread::sleep(files.settling_time + Duration::from_secs_f64(copying));
    }
    for round in group_independent_operations(&remote).iter().rev() {
        let metadata_cache = files.create_metadata_cache();
        metadata_cache.load_statuses(round.iter().flat_map(|operation| operation.paths()))?;
        parallel_map_remote(round, |operation| operation.undo(files, &metadata_cache))?;
    }
    let metadata_cache = files.create_metadata_cache();
    on_disk.iter().rev().try_for_each(|operation| operation.undo(files, &metadata_cache))?;
    sync(&on_disk)
}

impl Operation {
    fn perform(&self, files: &FileSystems) -> Result<()> {
        let system = files.get_file_system(self.paths()[0])?;
        match self {
            Self::CreateDirectory(directory) => system.create_directory(directory),
            Self::Write(file, text) => system.write(file, text.clone().into()),
            Self::Rename(from, to) => system.rename(from, to),
            Self::Copy { from, to, size, version, .. } => system.copy(from, to, *size, version),
            Self::Delete { file, .. } => system.remove_files(std::slice::from_ref(file)),
            Self::RemoveDirectory(directory) => system.remove_directory(directory),
        }
    }

    /// All later operations have been undone by now.
    fn undo(&self, files: &FileSystems, view: &MetadataCache) -> Result<()> {
        let system = files.get_file_system(self.paths()[0])?;
        let copy_back = |copy: &FilePath, file: &FilePath| {
            view.get_status(copy)?.map_or(Ok(()), |status| system.copy(copy, file, status.size, &status.version))
        };
        match self {
            // Another commit may have put its own files in a directory that this one created.
            Self::CreateDirectory(directory) => system.remove_directory(directory),
            Self::Write(file, _) => system.remove_files(std::slice::from_ref(file)),
            Self::Rename(from, to) => {
                // Staged files outlive their intent, so if their directory is gone the intent was never acted on.
                let is_stale = from.ancestors().any(|directory| is_internal_directory(&directory))
                    && !from.parent().map_or(Ok(false), |directory| view.exists(&directory))?;
                if !is_stale && !view.exists(from)? && view.exists(to)? { system.rename(to, from) } else { Ok(()) }
            }
            Self::Copy { to, replaces: Some(Replaced { version, copy }), .. } => {
                if view.get_status(to)?.is_some_and(|now| now.version == *version) {
                    Ok(())
                } else {
                    copy_back(copy, to)
                }
            }
            Self::Copy { from, to, size, .. } => {
                // Nothing is deleted unless it is also somewhere else.
                let is_spare = view.exists(from)? && view.get_status(to)?.is_some_and(|copy| copy.size == *size);
                if is_spare { system.remove_files(std::slice::from_ref(to)) } else { Ok(()) }
            }
            Self::Delete { file, copy } => {
                if view.exists(file)? {
                    Ok(())
                } else {
                    copy_back(copy, file)
                }
            }
            Self::RemoveDirectory(directory) => system.create_directory(directory),
        }
    }

    /// What it reads or changes, which is all on one file system.
    fn paths(&self) -> Vec<&FilePath> {
        match self {
            Self::CreateDirectory(path) | Self::Write(path, _) | Self::RemoveDirectory(path) => vec![path],
            Self::Rename(a, b) | Self::Delete { file: a, copy: b } => vec![a, b],
            Self::Copy { from, to, replaces, .. } => {
                [from, to].into_iter().chain(replaces.iter().map(|old| &old.copy)).collect()
            }
        }
    }

    fn copied_bytes(&self) -> u64 {
        if let Self::Copy { size, .. } = self { *size } else { 0 }
    }
}

/// The operations on the local disk, with their paths made absolute, and those in stores.
fn split_by_kind<'a>(files: &FileSystems, operations: &'a [Operation]) -> (Vec<Operation>, Vec<&'a Operation>) {
    let data_dir = FilePath::from(files.local.data_dir.as_path());
    let (mut on_disk, mut remote) = (Vec::new(), Vec::new());
    for operation in operations {
        let absolute = |path: &FilePath| path.absolute_in(&data_dir);
        match operation {
            Operation::CreateDirectory(directory) if directory.local().is_some() => {
                on_disk.push(Operation::CreateDirectory(absolute(directory)));
            }
            Operation::Write(file, text) if file.local().is_some() => {
                on_disk.push(Operation::Write(absolute(file), text.clone()));
            }
            Operation::Rename(from, to) if from.local().is_some() => {
                on_disk.push(Operation::Rename(absolute(from), absolute(to)));
            }
            _ => remote.push(operation),
        }
    }
    (on_disk, remote)
}

/// Groups operations so that each comes after the earlier ones on its paths, on directories above them or on anything
/// under them. A manifest is written before all that follows it.
fn group_independent_operations<'a>(operations: &[&'a Operation]) -> Vec<Vec<&'a Operation>> {
    // The first round after the last operation on a path, and after the last one at or under it.
    let (mut free_at, mut free_under) = (HashMap::<FilePath, usize>::new(), HashMap::<FilePath, usize>::new());
    let (mut rounds, mut earliest) = (Vec::<Vec<_>>::new(), 0);
    for operation in operations {
        let paths = operation.paths();
        let above = paths.iter().flat_map(|path| path.ancestors()).filter_map(|path| free_at.get(&path));
        let round =
            above.chain(paths.iter().filter_map(|path| free_under.get(*path))).copied().fold(earliest, usize::max);
        for path in paths {
            free_at.insert(path.clone(), round + 1);
            for directory in path.ancestors() {
                let free = free_under.entry(directory).or_default();
                *free = (round + 1).max(*free);
            }
        }
        if matches!(operation, Operation::Write(..)) {
            earliest = round + 1;
        }
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(*operation);
    }
    rounds
}

/// Syncs the directories whose entries the operations change, and the files that they write.
fn sync(on_disk: &[Operation]) -> Result<()> {
    let mut touched = BTreeSet::new();
    for operation in on_disk {
        touched.extend(operation.paths().into_iter().filter_map(|path| path.local()?.parent()));
        if let Operation::Write(file, _) = operation {
            touched.extend(file.local());
        }
    }
    local::sync_paths(touched.into_iter().map(Into::into))
}
