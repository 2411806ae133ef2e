//! The name of a file or directory on any file system.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// `/a/b` on the local disk, or such as `s3a://bucket/a/b` in a store. Names are literal: nothing is URL-encoded.
///
/// Paths sort name by name, so what is under a directory comes immediately after it.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FilePath(PathBuf);

impl FilePath {
    /// The path of `key`, such as `a/b`, in `store`, such as `s3a://bucket`.
    pub fn in_store(store: &str, key: &str) -> Self {
        Self(if key.is_empty() { store.into() } else { format!("{store}/{key}").into() })
    }

    /// The store and the key within it, unless the path is local.
    fn split_uri(&self) -> Option<(&str, &str)> {
        if self.0.has_root() {
            return None;
        }
        let text = self.0.to_str()?;
        let host = text.find("://")? + 3;
        Some(text[host..].find('/').map_or((text, ""), |end| (&text[..host + end], &text[host + end + 1..])))
    }

    /// Such as `s3a://bucket`; `None` on the local disk.
    pub fn store(&self) -> Option<&str> {
        self.split_uri().map(|(store, _)| store)
    }

    /// What follows the store and its slash.
    pub fn key(&self) -> &str {
        self.split_uri().map_or("", |(_, key)| key)
    }

    pub fn local(&self) -> Option<&Path> {
        self.split_uri().is_none().then_some(&self.0)
    }

    /// The path within its own file system.
    pub fn without_store(&self) -> Cow<'_, Path> {
        self.local().map_or_else(|| Path::new("/").join(self.key()).into(), Cow::Borrowed)
    }

    /// The form that Hadoop shows.
    pub fn uri(&self) -> String {
        if self.local().is_some() { format!("file:{self}") } else { self.to_string() }
    }

    /// The last name; empty for a root.
    pub fn name(&self) -> Cow<'_, str> {
        if self.is_root() { "".into() } else { self.0.file_name().unwrap_or_default().to_string_lossy() }
    }

    pub fn is_root(&self) -> bool {
        self.split_uri().map_or_else(|| self.0.parent().is_none(), |(_, key)| key.is_empty())
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.parent().filter(|_| !self.is_root()).map(Self::from)
    }

    /// The path itself, its parent, and so on up to its root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// Returns the path at a relative path under this directory.
    pub fn join(&self, inside: impl AsRef<Path>) -> Self {
        if inside.as_ref().as_os_str().is_empty() { self.clone() } else { Self(self.0.join(inside)) }
    }

    pub fn starts_with(&self, directory: &Self) -> bool {
        self.0.starts_with(&directory.0)
    }

    /// The rest of the path after `directory`, if it is at or under that.
    pub fn strip_prefix(&self, directory: &Self) -> Option<&Path> {
        self.0.strip_prefix(&directory.0).ok()
    }

    /// For a record that must remain valid after a move of `directory`: the path relative to it, if it is inside.
    pub fn relative_to(&self, directory: &Self) -> Self {
        self.strip_prefix(directory).map_or_else(|| self.clone(), Self::from)
    }

    /// The reverse of [`Self::relative_to`].
    pub fn absolute_in(&self, directory: &Self) -> Self {
        self.local().map_or_else(|| self.clone(), |path| directory.join(path))
    }

    /// Orders as bytes do, which is the order of Hadoop's listings.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_os_str().as_encoded_bytes()
    }
}

/// Whether Hive skips a file or directory of this name.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

impl From<PathBuf> for FilePath {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

impl From<&Path> for FilePath {
    fn from(path: &Path) -> Self {
        Self(path.into())
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl fmt::Debug for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_is_the_root_of_its_paths() {
        let path = FilePath::in_store("hdfs://host:8020", "a/b=x%2Fy");
        let ancestors: Vec<_> = path.ancestors().map(|path| path.to_string()).collect();
        assert_eq!(ancestors, ["hdfs://host:8020/a/b=x%2Fy", "hdfs://host:8020/a", "hdfs://host:8020"]);
        assert_eq!((path.store(), path.key(), &*path.name()), (Some("hdfs://host:8020"), "a/b=x%2Fy", "b=x%2Fy"));
        assert!(!FilePath::in_store("s3a://bucket2", "a").starts_with(&FilePath::in_store("s3a://bucket", "")));
    }

    #[test]
    fn only_local_paths_are_recorded_relative_to_a_directory() {
        let (directory, moved) = (FilePath::from(Path::new("/data")), FilePath::from(Path::new("/moved")));
        let again = |path: FilePath| path.relative_to(&directory).absolute_in(&moved).uri();
        assert_eq!(again(directory.join("fs/a:")), "file:/moved/fs/a:");
        assert_eq!(again(Path::new("/database").into()), "file:/database");
        assert_eq!(again(FilePath::in_store("s3a://data", "a")), "s3a://data/a");
    }
}
