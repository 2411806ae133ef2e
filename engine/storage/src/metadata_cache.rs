//! A cache of the stores' listings and statuses, which can be fetched in bulk.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use skep_types::Result;

use crate::network::{PARALLEL_REQUESTS, parallel_map_remote};
use crate::{FilePath, Listing, Status, Stores};

/// Looks up one path at a time as on the local disk, so that the same code can walk any file system. The `load_`
/// methods only prefetch. The local disk is never cached.
pub struct MetadataCache {
    stores: Arc<Stores>,
    /// `None` for what is not a directory.
    listings: Mutex<HashMap<FilePath, Option<Arc<Listing>>>>,
    statuses: Mutex<HashMap<FilePath, Option<Status>>>,
    loaded_trees: Mutex<HashSet<FilePath>>,
}

impl MetadataCache {
    pub fn new(stores: &Arc<Stores>) -> Self {
        Self {
            stores: stores.clone(),
            listings: Mutex::default(),
            statuses: Mutex::default(),
            loaded_trees: Mutex::default(),
        }
    }

    pub fn get_status(&self, path: &FilePath) -> Result<Option<Status>> {
        if path.local().is_some() {
            return self.stores.get_file_system(path)?.get_status(path);
        }
        if let Some(cached) = self.get_cached_status(path) {
            return Ok(cached);
        }
        let status = self.stores.get_file_system(path)?.get_status(path)?;
        self.statuses.lock().insert(path.clone(), status.clone());
        Ok(status)
    }

    pub fn exists(&self, path: &FilePath) -> Result<bool> {
        Ok(self.is_listed(path) || self.get_status(path)?.is_some())
    }

    pub fn is_directory(&self, path: &FilePath) -> Result<bool> {
        Ok(self.is_listed(path) || self.get_status(path)?.is_some_and(|status| status.is_directory()))
    }

    /// `None` unless a directory is there.
    pub fn get_listing(&self, directory: &FilePath) -> Result<Option<Arc<Listing>>> {
        if let Some(cached) = self.listings.lock().get(directory) {
            return Ok(cached.clone());
        }
        let listing = self.stores.get_file_system(directory)?.list(directory)?.map(Arc::new);
        if directory.local().is_none() {
            self.listings.lock().insert(directory.clone(), listing.clone());
        }
        Ok(listing)
    }

    /// What is in a directory, in order; nothing if it is missing.
    pub fn list_children(&self, directory: &FilePath) -> Result<BTreeMap<FilePath, Status>> {
        Ok(self.get_listing(directory)?.map(|listing| Arc::unwrap_or_clone(listing).entries).unwrap_or_default())
    }

    /// Fetches the listing of every directory at and under the roots.
    pub fn load_trees<'a>(&self, roots: impl IntoIterator<Item = &'a FilePath>) -> Result<()> {
        let mut by_store: HashMap<_, Vec<_>> = HashMap::new();
        for root in roots.into_iter().filter(|root| root.local().is_none() && !self.is_loaded(root)) {
            by_store.entry(root.store()).or_default().push(root.clone());
        }
        for mut roots in by_store.into_values() {
            roots.sort_unstable();
            roots.dedup();
            let found = self.stores.get_file_system(&roots[0])?.list_trees(&roots)?;
            self.loaded_trees.lock().extend(roots.iter().cloned());
            let mut listings = self.listings.lock();
            listings.extend(roots.into_iter().map(|root| (root, None)));
            listings.extend(found.into_iter().map(|(directory, listing)| (directory, Some(Arc::new(listing)))));
        }
        Ok(())
    }

    /// Fetches the listings of these directories alone.
    pub fn load_listings<'a>(&self, directories: impl IntoIterator<Item = &'a FilePath>) -> Result<()> {
        let mut directories: Vec<_> = directories.into_iter().filter(|directory| directory.local().is_none()).collect();
        directories.sort_unstable();
        directories.dedup();
        parallel_map_remote(&directories, |directory| self.get_listing(directory)).map(drop)
    }

    /// Fetches the status of each path. For many paths in one directory, the directory is listed instead.
    pub fn load_statuses<'a>(&self, paths: impl IntoIterator<Item = &'a FilePath>) -> Result<()> {
        let is_unknown = |path: &&FilePath| !self.is_listed(path) && self.get_cached_status(path).is_none();
        let mut by_directory: HashMap<_, Vec<_>> = HashMap::new();
        for path in paths.into_iter().filter(|path| path.local().is_none()).filter(is_unknown) {
            by_directory.entry(path.parent()).or_default().push(path);
        }
        let (crowded, single): (Vec<_>, Vec<_>) =
            by_directory.into_iter().partition(|(_, paths)| paths.len() > PARALLEL_REQUESTS);
        self.load_listings(crowded.iter().filter_map(|(directory, _)| directory.as_ref()))?;
        let single: Vec<_> = single.into_iter().flat_map(|(_, paths)| paths).collect();
        parallel_map_remote(&single, |path| self.get_status(path)).map(drop)
    }

    fn is_loaded(&self, directory: &FilePath) -> bool {
        self.is_listed(directory) && directory.ancestors().any(|root| self.loaded_trees.lock().contains(&root))
    }

    fn is_listed(&self, directory: &FilePath) -> bool {
        directory.local().is_none() && self.listings.lock().get(directory).is_some_and(Option::is_some)
    }

    fn get_cached_status(&self, path: &FilePath) -> Option<Option<Status>> {
        let listings = self.listings.lock();
        let nearest = path.ancestors().find_map(|inner| Some((listings.get(&inner.parent()?)?, inner)));
        if let Some((listing, inner)) = nearest {
            let status = listing.as_ref().and_then(|listing| listing.entries.get(&inner));
            if inner == *path || status.is_none() {
                return Some(status.cloned());
            }
        }
        self.statuses.lock().get(path).cloned()
    }
}
