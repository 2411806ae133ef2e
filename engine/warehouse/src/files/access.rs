//! The rules for which paths on the local disk statements may access.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use skep_storage::local::ignore_not_found;
use skep_types::{Error, Result};

use crate::with_path_context;

const MAX_LINKS: usize = 40;

pub(crate) struct LocalAccess {
    pub data_dir: PathBuf,
    /// The data directory's file system.
    pub root: PathBuf,
    allowed: Vec<PathBuf>,
    protected: Vec<PathBuf>,
}

impl LocalAccess {
    pub fn new(data_dir: &Path, allowed: &[PathBuf], protected: &[PathBuf]) -> Result<Self> {
        let real = |paths: &[PathBuf]| paths.iter().map(|path| resolve_real_path(path)).collect::<Result<Vec<_>>>();
        let mut protected = real(protected)?;
        protected.push(data_dir.into());
        let root = resolve_real_path(&data_dir.join("fs"))?;
        Ok(Self { data_dir: data_dir.into(), root, allowed: real(allowed)?, protected })
    }

    /// Returns the path with links resolved, or an error if statements may not access it.
    pub fn check_access(&self, path: &Path) -> Result<PathBuf> {
        let path = match path.strip_prefix(&self.root) {
            Ok(inside) => follow_links(self.root.clone(), inside, &mut { MAX_LINKS })?,
            Err(_) => resolve_real_path(path)?,
        };
        let in_root = path.starts_with(&self.root);
        if self.protected.iter().any(|secret| path.starts_with(secret) && !(in_root && *secret == self.data_dir)) {
            return Err(Error::semantic(format!("{} belongs to the server and cannot be reached", path.display())));
        }
        if !in_root && !self.allowed.iter().any(|root| path.starts_with(root)) {
            let message =
                format!("{} is outside the directories that --allow-local opens to statements", path.display());
            return Err(Error::semantic(message).with_hint("Start the server with --allow-local DIR to open one."));
        }
        Ok(path)
    }

    /// Whether this directory contains a path that statements may not access.
    pub fn contains_protected_files(&self, directory: &Path) -> bool {
        self.protected.iter().any(|secret| secret.starts_with(directory))
    }

    /// Whether the directory must stay where it is, because it is one of the roots or holds one.
    pub fn is_root(&self, directory: &Path) -> bool {
        directory == self.root || self.allowed.iter().any(|root| root.starts_with(directory))
    }

    /// Returns why the directory must not be deleted, if it is or contains a protected location.
    pub fn get_deletion_protection_reason(&self, directory: &Path) -> Option<&'static str> {
        let own_home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        if directory == self.root || directory.parent().is_none_or(|parent| parent.parent().is_none()) {
            Some("a root directory")
        } else if own_home.is_some_and(|home| home.starts_with(directory))
            || directory.parent().is_some_and(|parent| parent == "/home" || parent == "/Users")
        {
            Some("a home directory")
        } else {
            self.contains_protected_files(directory).then_some("the server's own files")
        }
    }
}

/// Like `canonicalize`, but the path's end need not exist. `real` is a directory without links that it is relative to.
fn follow_links(mut real: PathBuf, path: &Path, links_left: &mut usize) -> Result<PathBuf> {
    for component in path.components() {
        if component == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(component);
        let target = match real.read_link() {
            Err(error) if error.kind() == ErrorKind::InvalidInput => None,
            other => ignore_not_found(other, &real)?,
        };
        if let Some(target) = target {
            let too_many = || Error::execution(format!("{}: too many links", real.display()));
            *links_left = links_left.checked_sub(1).ok_or_else(too_many)?;
            real.pop();
            real = follow_links(real, &target, links_left)?;
        }
    }
    Ok(real.components().collect())
}

fn resolve_real_path(path: &Path) -> Result<PathBuf> {
    follow_links("/".into(), &std::path::absolute(path).map_err(with_path_context(path))?, &mut { MAX_LINKS })
}
