//! Following a listed file through the commits that have moved it since, by their manifests in the trash.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use skep_storage::FilePath;
use skep_types::Result;

use crate::FileSystems;
use crate::files::trash::{Manifest, TrashPin, list_entry_ids};

/// The maximum clock skew between two servers on one warehouse.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(10);

/// What one commit moved.
pub(crate) struct Moves {
    destinations: HashMap<FilePath, FilePath>,
    versions: BTreeMap<FilePath, String>,
}

/// Where a file may be, and its version there. A copied object has a new one, which is not known until a later commit
/// moves it again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FileLocation {
    pub path: FilePath,
    pub version: Option<String>,
}

/// Tracks the moves on one file system that follow a listing.
pub(crate) struct Reader {
    pub files: Arc<FileSystems>,
    pub trash: FilePath,
    pub since: SystemTime,
    /// Keeps what is trashed from being deleted. Only the process that made the listing has one.
    pin: Option<TrashPin>,
    /// For each later commit, in order.
    moves: Mutex<BTreeMap<String, Moves>>,
}

impl Moves {
    pub fn new(manifest: Manifest, data_dir: &FilePath) -> Self {
        let destinations =
            manifest.moved.iter().map(|(from, to)| (from.absolute_in(data_dir), to.absolute_in(data_dir)));
        Self { destinations: destinations.collect(), versions: manifest.versions }
    }

    /// Where the commit put what was at `path`, if it moved that or a directory above it.
    pub fn find_destination(&self, path: &FilePath) -> Option<FilePath> {
        let (from, to) = path.ancestors().find_map(|from| self.destinations.get_key_value(&from))?;
        Some(to.join(path.strip_prefix(from)?))
    }
}

impl Reader {
    pub fn new(files: &Arc<FileSystems>, trash: FilePath, since: SystemTime, pin: Option<TrashPin>) -> Arc<Self> {
        Arc::new(Self { files: files.clone(), trash, since, pin, moves: Mutex::default() })
    }

    pub fn new_unpinned(files: &Arc<FileSystems>, trash: FilePath) -> Arc<Self> {
        Self::new(files, trash, SystemTime::now(), None)
    }

    /// Returns every location to which commits since the listing may have moved a file, in the order of the moves.
    pub fn get_candidate_locations(&self, listed: FileLocation, refresh: bool) -> Result<Vec<FileLocation>> {
        if refresh {
            self.refresh()?;
        }
        let mut locations = vec![listed];
        for moves in self.moves.lock().values() {
            for index in 0..locations.len() {
                let location = &mut locations[index];
                let Some(path) = moves.find_destination(&location.path) else { continue };
                let version = match moves.versions.get(&location.path) {
                    Some(copied) if location.version.get_or_insert_with(|| copied.clone()) == copied => None,
                    Some(_) => continue,
                    None => location.version.clone(),
                };
                let next = FileLocation { path, version };
                if !locations.contains(&next) {
                    locations.push(next);
                }
            }
        }
        locations.iter().try_for_each(|location| self.check_access(&location.path))?;
        Ok(locations)
    }

    fn refresh(&self) -> Result<()> {
        self.check_access(&self.trash)?;
        let mut entries = list_entry_ids(&self.files, &self.trash)?;
        entries.retain(|_, time| *time + MAX_CLOCK_SKEW >= self.since);
        // An entry that has gone belongs to a commit that was rolled back. Another thread may know of newer ones.
        let newest = entries.last_key_value().map(|(id, _)| id);
        self.moves.lock().retain(|id, _| entries.contains_key(id) || Some(id) > newest);
        for id in entries.into_keys() {
            if !self.moves.lock().contains_key(&id)
                && let Some(manifest) = Manifest::read(&self.files, &self.trash.join(&id))?
            {
                let data_dir = self.trash.parent().unwrap_or_else(|| self.trash.clone());
                self.moves.lock().insert(id, Moves::new(manifest, &data_dir));
            }
        }
        Ok(())
    }

    /// A server may follow its own listings into its trash. A worker must stay within what it is allowed.
    pub fn check_access(&self, path: &FilePath) -> Result<()> {
        if self.pin.is_some() { Ok(()) } else { self.files.check_access(path).map(drop) }
    }
}
