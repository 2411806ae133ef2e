//! The interface through which every request is authorized and every listing filtered.

use std::fmt;

use skep_metastore::TableKey;
use skep_types::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privilege {
    /// Read a definition.
    Describe,
    /// Read rows or files.
    Select,
    Insert,
    /// Remove rows or files, also by overwriting them.
    Delete,
    /// Create an object inside the resource.
    Create,
    Alter,
    Drop,
    /// Run commands that bypass tables, such as `dfs` and TRANSFORM.
    Administer,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Server,
    Database(String),
    /// A table or view. A temporary table's key has a scope.
    Table(TableKey),
    /// The URI of a file or directory.
    Path(String),
}

/// One privilege that a request needs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Access {
    pub privilege: Privilege,
    pub resource: Resource,
}

impl Privilege {
    pub fn on(self, resource: Resource) -> Access {
        Access { privilege: self, resource }
    }
}

pub trait Authorizer: fmt::Debug + Send + Sync {
    /// Fails unless `user` is allowed all of `accesses`, which are everything that one request needs.
    fn authorize(&self, user: &str, accesses: &[&Access]) -> Result<()>;

    /// Whether listings and suggestions may show `resource` to `user`.
    fn is_visible(&self, user: &str, resource: &Resource) -> bool;
}

/// The default policy, under which every authenticated user has every privilege.
#[derive(Debug)]
pub struct AllowAll;

impl Authorizer for AllowAll {
    fn authorize(&self, _: &str, _: &[&Access]) -> Result<()> {
        Ok(())
    }

    fn is_visible(&self, _: &str, _: &Resource) -> bool {
        true
    }
}
