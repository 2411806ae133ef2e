//! Resolves the paths and URIs that users write to locations that they may access.

use std::path::{Component, Path, PathBuf};

use skep_storage::FilePath;
use skep_types::{Error, Result};

use crate::{FileSystems, INTERNAL_PREFIX, Warehouse, generate_unique_name, with_path_context};

const MAX_ALTERNATIVES: usize = 10_000;

/// A path that statements may access, with `..` and symbolic links resolved. It need not exist.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    stored: String,
    path: FilePath,
}

impl Location {
    /// A path that the warehouse itself recorded.
    pub(crate) fn unchecked(path: FilePath) -> Self {
        Self { stored: path.uri(), path }
    }

    /// The form for the metastore: `/a/b` in the data directory's file system, which lets that directory move, and a URI
    /// elsewhere.
    pub fn stored(&self) -> &str {
        &self.stored
    }

    pub fn path(&self) -> &FilePath {
        &self.path
    }

    /// The form for DESCRIBE and INPUT__FILE__NAME. [`Warehouse::resolve`] reads it back.
    pub fn uri(&self) -> String {
        self.path.uri()
    }

    /// The path within its file system, if that is a store or the data directory's.
    pub fn without_store(&self) -> &str {
        let path = self.path.store().map_or(&*self.stored, |store| &self.stored[store.len()..]);
        if path.is_empty() { "/" } else { path }
    }
}

/// A parsed path or URI.
pub(crate) enum ParsedLocation<'a> {
    /// In the data directory's file system.
    Plain(&'a str),
    Local(&'a str),
    InStore(String, &'a str),
}

impl<'a> ParsedLocation<'a> {
    /// `default` is the store of a path without a scheme, or of a URI without a host.
    pub fn parse(text: &'a str, default: Option<&str>) -> Result<Self> {
        if text.is_empty() || text.contains('\0') {
            return Err(Error::semantic("A path must not be empty or hold a NUL character"));
        }
        let Some((scheme, rest)) = split_scheme(text) else {
            return Ok(default.map_or(Self::Plain(text), |store| Self::InStore(store.into(), text)));
        };
        let (host, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", rest),
        };
        if scheme.eq_ignore_ascii_case("file") {
            if !["", "localhost"].contains(&host) || path.is_empty() {
                let error = Error::semantic(format!("{text} names a host"));
                return Err(error.with_hint("A local URI begins with file:///"));
            }
            return Ok(Self::Local(path));
        }
        match default.and_then(|store| Some((store, store.split_once("://")?.1))).filter(|_| host.is_empty()) {
            Some((store, host)) if skep_storage::normalize_store_name(scheme, host).is_ok_and(|name| name == store) => {
                Ok(Self::InStore(store.into(), path))
            }
            _ => Ok(Self::InStore(skep_storage::normalize_store_name(scheme, host)?, path)),
        }
    }
}

impl FileSystems {
    /// Returns the form of `path` that the metastore holds.
    pub(crate) fn format_stored_location(&self, path: &FilePath) -> String {
        let inside = path.local().and_then(|path| path.strip_prefix(&self.local.root).ok());
        inside.map_or_else(|| path.uri(), |inside| format!("/{}", inside.display()))
    }

    /// The inverse of [`Self::format_stored_location`]. Unlike [`Warehouse::locate`], it checks no access rules.
    pub(crate) fn parse_stored_location(&self, stored: &str) -> FilePath {
        match stored.strip_prefix('/') {
            Some(inside) => FilePath::from(self.local.root.as_path()).join(inside),
            None => Path::new(stored.strip_prefix("file:").unwrap_or(stored)).into(),
        }
    }
}

impl Warehouse {
    /// A path or URI from a statement. Without a scheme it lies in the default file system, and if it is relative
    /// then under `/user/<user>`, as in HDFS.
    pub fn resolve(&self, text: &str, user: &str) -> Result<Location> {
        let default = self.files.default_store.as_deref();
        if text.is_empty() || text.starts_with('/') || split_scheme(text).is_some() {
            return self.resolve_stored_path(ParsedLocation::parse(text, default)?);
        }
        self.resolve_stored_path(ParsedLocation::parse(&format!("/user/{user}/{text}"), default)?)
    }

    /// A path after LOCAL: on the server's own disk, and if it is relative then under the working directory.
    pub fn resolve_local(&self, text: &str) -> Result<Location> {
        match ParsedLocation::parse(text, None)? {
            ParsedLocation::Plain(path) | ParsedLocation::Local(path) => {
                self.resolve_stored_path(ParsedLocation::Local(path))
            }
            ParsedLocation::InStore(store, _) => Err(Error::semantic(format!("A LOCAL path cannot be in {store}"))),
        }
    }

    /// A location from the metastore. It is checked again, since links and the configuration may have changed.
    pub fn locate(&self, stored: &str) -> Result<Location> {
        match stored.strip_prefix("temp:") {
            Some(inside) => Ok(Location { stored: stored.into(), path: self.temporary_path(inside)?.into() }),
            None => self.resolve_stored_path(ParsedLocation::parse(stored, None)?),
        }
    }

    fn resolve_stored_path(&self, written: ParsedLocation) -> Result<Location> {
        self.to_location(&match written {
            ParsedLocation::Plain(path) => self.files.local.root.join(normalize_path(path)?).into(),
            ParsedLocation::Local(path) => {
                let absolute = std::path::absolute(path).map_err(with_path_context(path.as_ref()))?;
                Path::new("/").join(normalize_path(&absolute.to_string_lossy())?).into()
            }
            ParsedLocation::InStore(store, path) => in_store(&store, path)?,
        })
    }

    /// The location of a path, if statements may access it.
    pub fn to_location(&self, path: &FilePath) -> Result<Location> {
        let path = self.files.check_access(path)?;
        if path.key().split('/').any(|name| name.starts_with(INTERNAL_PREFIX)) {
            return Err(Error::semantic(format!("{path} belongs to the server and cannot be reached")));
        }
        Ok(Location { stored: self.files.format_stored_location(&path), path })
    }

    /// What DESCRIBE shows for a location from the metastore, whether or not it can be reached today.
    pub fn uri(&self, stored: &str) -> String {
        match stored.strip_prefix("temp:") {
            Some(inside) => format!("file:{}/run{inside}", self.data_dir.display()),
            None if stored.starts_with('/') => format!("file:{}{stored}", self.files.local.root.display()),
            None => stored.into(),
        }
    }

    /// The file or directory `name`, which may hold slashes, under `directory`.
    pub fn resolve_child(&self, directory: &Location, name: &str) -> Result<Location> {
        let name = normalize_path(name)?;
        self.locate(&format!("{}/{}", directory.stored.trim_end_matches('/'), name.display()))
    }

    /// What exists and matches a location whose names hold Hadoop's wildcards: `*`, `?`, `[a-z]` and `{a,b}`.
    pub fn glob(&self, pattern: &Location) -> Result<Vec<Location>> {
        let (metadata_cache, mut base) = (self.files.create_metadata_cache(), pattern.path.clone());
        while !metadata_cache.exists(&base)?
            && let Some(parent) = base.parent()
        {
            base = parent;
        }
        if base == pattern.path {
            return Ok(vec![pattern.clone()]);
        }
        let rest = pattern.path.strip_prefix(&base).unwrap_or(Path::new("")).to_string_lossy().replace("[^", "[!");
        let mut found = Vec::new();
        for alternative in expand_braces(&rest)? {
            let mut level = vec![base.clone()];
            for name in &normalize_path(&alternative)? {
                let invalid = |error| Error::semantic(format!("Illegal file pattern '{rest}': {error}"));
                let requested = glob::Pattern::new(&name.to_string_lossy()).map_err(invalid)?;
                metadata_cache.load_listings(&level)?;
                let children = level
                    .iter()
                    .map(|directory| metadata_cache.list_children(directory))
                    .collect::<Result<Vec<_>>>()?;
                level = children.into_iter().flatten().map(|(path, _)| path).collect();
                level.retain(|path| !crate::is_internal_directory(path) && requested.matches(&path.name()));
            }
            found.extend(level.iter().map(|path| self.to_location(path)).collect::<Result<Vec<_>>>()?);
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// A name under which one session keeps its temporary tables.
    pub fn new_scope(&self) -> String {
        format!("{}/session-{}", self.process, generate_unique_name())
    }

    /// A new directory on the local disk for a temporary table, which no path in a statement can name.
    pub fn create_temporary_location(&self, scope: &str) -> Result<Location> {
        self.locate(&format!("temp:/{scope}/{}", generate_unique_name()))
    }

    pub(crate) fn temporary_path(&self, inside: &str) -> Result<PathBuf> {
        Ok(self.data_dir.join("run").join(normalize_path(inside)?))
    }
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let is_scheme = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    text.split_once(':').filter(|(name, rest)| is_scheme(name) && rest.starts_with('/'))
}

pub(crate) fn in_store(store: &str, path: &str) -> Result<FilePath> {
    if path.contains(|c: char| c.is_ascii_control()) {
        return Err(Error::semantic(format!("A path in {store} must not hold a control character")));
    }
    Ok(FilePath::in_store(store, &normalize_path(path)?.to_string_lossy()))
}

/// The path relative to its root, with `.` and `..` resolved lexically, as Hadoop does.
fn normalize_path(text: &str) -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for component in Path::new(text).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir if !path.pop() => {
                return Err(Error::semantic(format!("The path {text} climbs out of its file system")));
            }
            _ => {}
        }
    }
    Ok(path)
}

fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    let (mut pending, mut done) = (vec![pattern.to_string()], Vec::new());
    while let Some(text) = pending.pop() {
        match text.split_once('}').and_then(|(head, after)| Some((head.rsplit_once('{')?, after))) {
            Some(((before, choices), after)) => {
                pending.extend(choices.split(',').map(|choice| format!("{before}{choice}{after}")));
            }
            None => done.push(text),
        }
        if pending.len() + done.len() > MAX_ALTERNATIVES {
            return Err(Error::semantic(format!("A file pattern may have at most {MAX_ALTERNATIVES} alternatives")));
        }
    }
    Ok(done)
}
