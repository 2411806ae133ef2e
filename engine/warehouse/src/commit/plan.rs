//! Plans every file operation of a commit's steps, before any is executed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use skep_storage::network::PARALLEL_REQUESTS;
use skep_storage::{FilePath, MetadataCache, Status, Stores};
use skep_types::{Error, Result};

use crate::files::trash::{self, DELETIONS_FILE, MARKER_PREFIX, Manifest, Trash};
use crate::journal::{Operation, Replaced};
use crate::purge::{Deletions, PurgedHistory};
use crate::{Commit, DataFile, FileSystems, INTERNAL_PREFIX, Step, is_internal_directory};

#[derive(Default)]
pub(crate) struct Plan {
    /// Names the intent and the commit's directory in the trash.
    pub id: String,
    pub operations: Vec<Operation>,
}

pub(crate) struct Planner {
    files: Arc<FileSystems>,
    view: MetadataCache,
    data_dir: FilePath,
    plan: Plan,
    manifest: Manifest,
    staging: Vec<FilePath>,
    /// Other tables' directories, which are not moved, and their ancestors, whose children must therefore be moved one
    /// by one.
    excluded_paths: HashSet<FilePath>,
    excluded_ancestors: HashSet<FilePath>,
    /// How the files will differ once the operations so far have run.
    vacated: HashSet<FilePath>,
    created: HashSet<FilePath>,
    /// For each directory that loses files, the trash directory that takes them.
    trash_directories: HashMap<FilePath, FilePath>,
    /// In object stores: the objects that are to be deleted, and the directories that lose objects and that gain them.
    deleted: HashMap<FilePath, Replaced>,
    source_directories: BTreeSet<FilePath>,
    target_directories: HashSet<FilePath>,
    purge: bool,
    purge_history: bool,
    /// The paths at and under which objects may be deleted after the commit point instead of being trashed.
    deferrable_paths: HashSet<FilePath>,
    /// The paths that new files will take, which must be vacated before the commit point.
    reserved_paths: HashSet<FilePath>,
    deferred_paths: HashSet<FilePath>,
    deletions: Deletions,
}

impl Planner {
    pub fn new(files: Arc<FileSystems>, excluded_paths: HashSet<FilePath>, commit: &mut Commit) -> Self {
        Self {
            view: files.create_metadata_cache(),
            data_dir: files.local.data_dir.as_path().into(),
            plan: Plan { id: trash::new_entry_id(commit.purge), operations: Vec::new() },
            manifest: Manifest {
                description: std::mem::take(&mut commit.description),
                tables: commit.lock.tables.clone(),
                table_directory: commit.table_location.as_ref().map(|stored| {
                    files.parse_stored_location(stored).relative_to(&files.local.data_dir.as_path().into())
                }),
                restoring_changes: std::mem::take(&mut commit.restoring_changes),
                ..Manifest::default()
            },
            staging: commit.staging.iter().map(|staging| staging.path().clone()).collect(),
            excluded_ancestors: excluded_paths.iter().flat_map(|path| path.ancestors().skip(1)).collect(),
            excluded_paths,
            vacated: HashSet::new(),
            created: HashSet::new(),
            trash_directories: HashMap::new(),
            deleted: HashMap::new(),
            source_directories: BTreeSet::new(),
            target_directories: HashSet::new(),
            purge: commit.purge,
            purge_history: commit.purge_history,
            deferrable_paths: HashSet::new(),
            reserved_paths: HashSet::new(),
            deferred_paths: HashSet::new(),
            deletions: Deletions::default(),
            files,
        }
    }

    pub fn plan(mut self, steps: Vec<Step>, trash: &Trash) -> Result<Plan> {
        self.prefetch_metadata(&steps)?;
        let purged_history = self.prepare_purge(&steps, trash)?;
        for step in steps {
            match step {
                Step::CreateDirectory(directory) => self.create_directory(directory.path(), false)?,
                Step::Add { files, directory } => self.add_files(&files, directory.path())?,
                Step::Replace { files, directory } => {
                    self.files.check_deletion(directory.path())?;
                    self.create_directory(directory.path(), !files.is_empty())?;
                    self.trash_children(directory.path(), &files.iter().collect())?;
                    self.add_files(&files, directory.path())?;
                }
                Step::Move { from, to } => {
                    self.files.check_deletion(from.path())?;
                    self.move_directory(from.path(), to.path())?;
                }
                Step::MoveToUnusedName { from, to } => {
                    let unused_path = self.find_unused_path(to)?;
                    self.move_directory(&from, &unused_path)?;
                }
                Step::Trash(location) => {
                    self.files.check_deletion(location.path())?;
                    self.trash(location.path(), &HashSet::new())?;
                }
                Step::TrashFiles(files) => files.iter().try_for_each(|file| self.trash_file(file))?,
                Step::TrashLoadedFiles(files) => files.iter().try_for_each(|file| self.trash_loaded_file(file))?,
            }
        }
        // Those that are overwritten are not deleted after all.
        let is_redundant = |operation: &Operation| matches!(operation, Operation::Delete { file, .. } if !self.deleted.contains_key(file));
        self.plan.operations.retain(|operation| !is_redundant(operation));
        // A directory that may lose its last object needs a marker to stay.
        for directory in std::mem::take(&mut self.source_directories) {
            if !self.target_directories.contains(&directory)
                && !self.is_vacated(&directory)
                && !directory
                    .ancestors()
                    .any(|path| is_internal_directory(&path) || self.deferred_paths.contains(&path))
            {
                self.plan.operations.push(Operation::CreateDirectory(directory));
            }
        }
        self.record_moves(purged_history)?;
        Ok(self.plan)
    }

    /// Decides which objects need no copy in the trash, and returns what is purged of earlier entries.
    fn prepare_purge(&mut self, steps: &[Step], trash: &Trash) -> Result<PurgedHistory> {
        let (mut object_paths, mut dropped_directories) = (Vec::new(), HashSet::new());
        for step in steps.iter().filter(|_| self.purge) {
            match step {
                Step::Trash(location) => {
                    dropped_directories.extend(self.purge_history.then(|| location.path().clone()));
                    object_paths.extend(self.is_object(location.path())?.then(|| location.path().clone()));
                }
                Step::Replace { files, directory } if self.is_object(directory.path())? => {
                    self.reserved_paths.extend(files.iter().map(|file| directory.path().join(&*file.name())));
                    object_paths.push(directory.path().clone());
                }
                _ => {}
            }
        }
        if !object_paths.is_empty() && !trash.has_readers(&object_paths)? {
            self.deferrable_paths.extend(object_paths);
        }
        if dropped_directories.is_empty() {
            return Ok(PurgedHistory::default());
        }
        trash.find_purged_history(dropped_directories, &self.excluded_paths)
    }

    /// Fetches in bulk the metadata that planning is about to request one path at a time.
    fn prefetch_metadata(&self, steps: &[Step]) -> Result<()> {
        let (mut trees, mut filled, mut paths) = (Vec::from_iter(&self.staging), HashSet::new(), Vec::new());
        let mut parents = Vec::new();
        for step in steps {
            match step {
                Step::CreateDirectory(directory) => paths.push(directory.path()),
                Step::Add { files, directory } | Step::Replace { files, directory } => {
                    paths.extend(files.iter().chain([directory.path()]));
                    if matches!(step, Step::Add { .. }) {
                        filled.insert(directory.path());
                    } else {
                        trees.push(directory.path());
                    }
                }
                Step::Move { from: directory, .. } | Step::Trash(directory) => {
                    paths.push(directory.path());
                    trees.extend(self.is_object(directory.path())?.then_some(directory.path()));
                }
                Step::MoveToUnusedName { from, to } => paths.extend([from, to]),
                Step::TrashFiles(files) => paths.extend(files),
                Step::TrashLoadedFiles(files) => paths.extend(files.iter().map(DataFile::path)),
            }
            if let Step::Move { to, .. } = step {
                paths.push(to.path());
                parents.extend(to.path().parent());
            }
        }
        // A few directories are listed individually, since one that only gains a file may have many other descendants.
        if filled.len() > PARALLEL_REQUESTS {
            trees.extend(filled)
        } else {
            self.view.load_listings(filled)?
        }
        self.view.load_trees(trees)?;
        self.view.load_statuses(paths.into_iter().chain(&parents))
    }

    /// Writes the manifests first, because running queries follow their files by them. Each store gets one with its own
    /// moves, for workers that cannot see the data directory.
    fn record_moves(&mut self, purged_history: PurgedHistory) -> Result<()> {
        let mut entries: BTreeMap<FilePath, Manifest> = BTreeMap::new();
        for (from, to) in self.manifest.moved.iter().filter(|(from, _)| from.local().is_none()) {
            let entry = entries.entry(self.files.get_trash_directory(from).join(&self.plan.id)).or_default();
            entry.moved.push((from.clone(), to.clone()));
        }
        for (file, version) in std::mem::take(&mut self.manifest.versions) {
            entries
                .entry(self.files.get_trash_directory(&file).join(&self.plan.id))
                .or_default()
                .versions
                .insert(file, version);
        }
        entries.keys().try_for_each(|entry| self.files.prepare_work_directory(entry).map(drop))?;
        self.manifest.outside.extend(entries.keys().cloned());
        self.manifest.purged = purged_history.paths;
        let has_deletions = !self.deferred_paths.is_empty();
        let has_entry = !self.manifest.moved.is_empty() || !self.manifest.purged.is_empty() || has_deletions;
        let entry_path = FilePath::from(Path::new("trash")).join(&self.plan.id);
        let local_entry = has_entry.then(|| (entry_path.clone(), std::mem::take(&mut self.manifest)));
        let mut first = Vec::new();
        for (entry, manifest) in local_entry.into_iter().chain(entries) {
            first.extend((!self.is_object(&entry)?).then(|| Operation::CreateDirectory(entry.clone())));
            first.push(make_json_write(entry.join(trash::MANIFEST_FILE), &manifest)?);
        }
        if has_deletions {
            first.push(make_json_write(entry_path.join(DELETIONS_FILE), &self.deletions)?);
        }
        for (earlier_entry, directories) in purged_history.markers {
            // The entry may expire before the marker is written.
            first.push(Operation::CreateDirectory(earlier_entry.clone()));
            first.push(make_json_write(earlier_entry.join(format!("{MARKER_PREFIX}{}", self.plan.id)), &directories)?);
        }
        self.plan.operations.splice(0..0, first);
        Ok(())
    }

    fn add_files(&mut self, files: &[FilePath], directory: &FilePath) -> Result<()> {
        self.create_directory(directory, !files.is_empty())?;
        let mut copies: HashMap<String, usize> = HashMap::new();
        for file in files.iter().filter(|file| file.parent().as_ref() != Some(directory)) {
            let name = file.name();
            let copy = copies.entry(name.to_string()).or_default();
            while self.will_exist(&directory.join(format_copy_name(&name, *copy)))? {
                *copy += 1;
            }
            let (target, status) = (directory.join(format_copy_name(&name, *copy)), self.view.get_status(file)?);
            if self.is_object(file)? {
                self.manifest.added_objects.push((target.clone(), status.map_or(0, |status| status.size)));
            } else {
                self.manifest.added.push((self.to_relative_path(&target), status.map(|status| status.modified)));
            }
            self.rename(file, &target)?;
        }
        Ok(())
    }

    /// Returns `path` if nothing will exist there, and otherwise that path with an unused `_copy_N` suffix. N is the
    /// next number if the existing ones are consecutive, and an exponential search finds it in logarithmic time.
    fn find_unused_path(&self, path: FilePath) -> Result<FilePath> {
        let (Some(directory), true) = (path.parent(), self.will_exist(&path)?) else { return Ok(path) };
        let name = strip_copy_suffix(&path.name());
        let get_copy_path = |copy| directory.join(format_copy_name(&name, copy));
        let (mut used, mut unused) = (0, 1);
        while self.will_exist(&get_copy_path(unused))? {
            used = unused;
            unused = unused.checked_mul(2).ok_or_else(|| Error::execution(format!("{path} has too many copies")))?;
        }
        while unused - used > 1 {
            let middle = used.midpoint(unused);
            *(if self.will_exist(&get_copy_path(middle))? { &mut used } else { &mut unused }) = middle;
        }
        Ok(get_copy_path(unused))
    }

    fn move_directory(&mut self, from: &FilePath, to: &FilePath) -> Result<()> {
        if from == to || self.excluded_paths.contains(from) || !self.will_exist(from)? {
            return Ok(());
        }
        if from.store() != to.store() {
            let error = Error::unsupported(format!("Moving {from} to another file system, at {to},"));
            return Err(error.with_hint("Copy it instead, with INSERT, LOAD DATA or dfs -cp."));
        }
        if to.starts_with(from) {
            return Err(Error::execution(format!("Cannot move {from} into itself")));
        }
        if self.will_exist(to)? {
            if !self.view.is_directory(to)?
                || self.view.list_children(to)?.keys().any(|child| !is_internal_directory(child))
            {
                return Err(Error::execution(format!("Cannot move {from} to {to}, which exists")));
            }
            self.trash(to, &HashSet::new())?;
        }
        if self.excluded_ancestors.contains(from) {
            self.create_directory(to, false)?;
            let children = self.view.list_children(from)?;
            return children.keys().try_for_each(|child| self.move_directory(child, &to.join(&*child.name())));
        }
        to.parent().map_or(Ok(()), |parent| self.create_directory(&parent, true))?;
        self.rename(from, to)
    }

    /// Trashes what is in a directory, apart from the files in `retained_paths`.
    fn trash_children(&mut self, directory: &FilePath, retained_paths: &HashSet<&FilePath>) -> Result<()> {
        for child in self.view.list_children(directory)?.keys() {
            if !is_internal_directory(child) && !retained_paths.contains(child) && !self.excluded_paths.contains(child)
            {
                self.trash(child, retained_paths)?;
            }
        }
        Ok(())
    }

    /// An LZO file's index is trashed with it, since it would corrupt the splits of the next file of that name.
    fn trash_file(&mut self, file: &FilePath) -> Result<()> {
        if let Some(directory) = file.parent().filter(|_| file.name().ends_with(".lzo")) {
            self.trash(&directory.join(format!("{}.index", file.name())), &HashSet::new())?;
        }
        self.trash(file, &HashSet::new())
    }

    fn trash_loaded_file(&mut self, file: &DataFile) -> Result<()> {
        if !self.view.get_status(file.path())?.is_some_and(|status| file.matches(&status)) {
            let message = format!("{} was changed or removed while the statement was running", file.path());
            return Err(Error::execution(message));
        }
        self.trash_file(file.path())
    }

    /// Records the objects at and under `path` for deletion after the commit point.
    fn defer_deletion(&mut self, path: &FilePath) -> Result<()> {
        if self.vacated.contains(path) || !self.deferred_paths.insert(path.clone()) {
            return Ok(());
        }
        if self.view.is_directory(path)? {
            let listing = self.view.get_listing(path)?.unwrap_or_default();
            self.deletions.directory_markers.extend(listing.has_marker.then(|| path.clone()));
            return listing.entries.keys().try_for_each(|child| self.defer_deletion(child));
        }
        let status = self.view.get_status(path)?;
        self.deletions.objects.extend(status.map(|status| (path.clone(), status.version, status.modified)));
        Ok(())
    }

    fn trash(&mut self, path: &FilePath, retained_paths: &HashSet<&FilePath>) -> Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        if !self.will_exist(path)? {
            return Ok(());
        }
        if self.view.is_directory(path)? && !path.local().is_some_and(Path::is_symlink) {
            let must_stay = self.excluded_ancestors.contains(path)
                || path.local().is_some_and(|path| self.files.local.is_root(path))
                || !Stores::can_move(path, &parent)
                || retained_paths.iter().copied().chain(&self.staging).any(|inner| inner.starts_with(path));
            if must_stay {
                return self.trash_children(path, retained_paths);
            }
        }
        if !self.deferrable_paths.is_empty()
            && !self.reserved_paths.contains(path)
            && path.ancestors().any(|path| self.deferrable_paths.contains(&path))
        {
            self.source_directories.insert(parent);
            return self.defer_deletion(path);
        }
        let target = self.get_trash_directory(&parent)?.join(self.manifest.trashed.len().to_string());
        self.manifest.trashed.push(self.manifest.moved.len());
        self.rename(path, &target)
    }

    /// Returns the entry's directory on the file system of `directory`, or if a rename to that is impossible, a hidden
    /// one in `directory`.
    fn get_trash_directory(&mut self, directory: &FilePath) -> Result<FilePath> {
        if let Some(trash_directory) = self.trash_directories.get(directory) {
            return Ok(trash_directory.clone());
        }
        let mut trash_directory = self.files.get_trash_directory(directory).join(&self.plan.id);
        if !Stores::can_move(directory, &trash_directory) {
            trash_directory = directory.join(format!("{INTERNAL_PREFIX}trash-{}", self.plan.id));
            self.create_directory(&trash_directory, true)?;
            self.manifest.outside.push(trash_directory.clone());
        }
        self.trash_directories.insert(directory.clone(), trash_directory.clone());
        Ok(trash_directory)
    }

    /// In an object store, a directory that `is_filled` exists implicitly through its contents, as do its ancestors.
    fn create_directory(&mut self, directory: &FilePath, is_filled: bool) -> Result<()> {
        if self.will_exist(directory)? {
            return match self.created.contains(directory) || self.view.is_directory(directory)? {
                true => Ok(()),
                false => Err(Error::execution(format!("{directory} is not a directory"))),
            };
        }
        let is_object = self.is_object(directory)?;
        if let Some(parent) = directory.parent().filter(|_| !is_object) {
            self.create_directory(&parent, true)?;
        }
        if !is_object || !is_filled {
            self.plan.operations.push(Operation::CreateDirectory(self.to_relative_path(directory)));
        }
        self.created.insert(directory.clone());
        Ok(())
    }

    fn rename(&mut self, from: &FilePath, to: &FilePath) -> Result<()> {
        let is_staged = self.staging.iter().any(|staging| from.starts_with(staging));
        if !is_staged {
            self.manifest.moved.push((self.to_relative_path(from), self.to_relative_path(to)));
        }
        if self.is_object(from)? {
            self.copy_objects(from, to, is_staged)?;
            self.source_directories.extend(from.parent());
            self.target_directories.extend(to.parent());
        } else {
            self.plan.operations.push(Operation::Rename(self.to_relative_path(from), self.to_relative_path(to)));
        }
        self.created.remove(from);
        self.vacated.insert(from.clone());
        self.created.insert(to.clone());
        Ok(())
    }

    /// Renames by copying and deleting each object. Staged objects are deleted later, with their directory.
    fn copy_objects(&mut self, from: &FilePath, to: &FilePath, is_staged: bool) -> Result<()> {
        if self.view.is_directory(from)? {
            let listing = self.view.get_listing(from)?.unwrap_or_default();
            let remaining: Vec<_> = listing.entries.keys().filter(|child| !self.vacated.contains(child)).collect();
            remaining.iter().try_for_each(|child| self.copy_objects(child, &to.join(&*child.name()), is_staged))?;
            self.plan.operations.extend(remaining.is_empty().then(|| Operation::CreateDirectory(to.clone())));
            self.plan.operations.extend(listing.has_marker.then(|| Operation::RemoveDirectory(from.clone())));
            return Ok(());
        }
        let status = self.view.get_status(from)?.ok_or_else(|| Error::execution(format!("{from} does not exist")))?;
        let (Status { size, version, .. }, replaces) = (status, self.deleted.remove(to));
        let copy = Operation::Copy { from: from.clone(), to: to.clone(), size, version: version.clone(), replaces };
        self.plan.operations.push(copy);
        if !is_staged {
            self.plan.operations.push(Operation::Delete { file: from.clone(), copy: to.clone() });
            self.manifest.versions.insert(from.clone(), version.clone());
            self.deleted.insert(from.clone(), Replaced { version, copy: to.clone() });
        }
        Ok(())
    }

    fn is_object(&self, path: &FilePath) -> Result<bool> {
        Ok(self.files.get_file_system(path)?.is_object_store())
    }

    fn will_exist(&self, path: &FilePath) -> Result<bool> {
        Ok(self.created.contains(path) || (!self.is_vacated(path) && self.view.exists(path)?))
    }

    fn is_vacated(&self, path: &FilePath) -> bool {
        path.ancestors().any(|path| self.vacated.contains(&path))
    }

    fn to_relative_path(&self, path: &FilePath) -> FilePath {
        path.relative_to(&self.data_dir)
    }
}

/// Hive's name for a further file of the same name: the number goes before the last extension.
fn format_copy_name(name: &str, copy: usize) -> String {
    match name.rsplit_once('.') {
        _ if copy == 0 => name.into(),
        Some((stem, extension)) => format!("{stem}_copy_{copy}.{extension}"),
        None => format!("{name}_copy_{copy}"),
    }
}

/// The inverse of [`format_copy_name`].
fn strip_copy_suffix(name: &str) -> String {
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let original = stem.rsplit_once("_copy_").filter(|(_, number)| number.parse::<u32>().is_ok());
    format!("{}{extension}", original.map_or(stem, |(original, _)| original))
}

fn make_json_write(path: FilePath, value: &impl serde::Serialize) -> Result<Operation> {
    Ok(Operation::Write(path, serde_json::to_string(value).map_err(|error| Error::execution(error.to_string()))?))
}
