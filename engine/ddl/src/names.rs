//! Names, types and partition specifications.

use std::fmt;

/// A name. Hive ignores case, quoted or not, so two are equal when their `name`s are.
#[derive(Debug, Clone, Eq)]
pub struct Ident {
    /// In lower case.
    pub name: String,
    /// As typed, without backticks.
    pub written: String,
    pub quoted: bool,
    /// The byte offset in the statement, for error messages.
    pub offset: usize,
}

impl PartialEq for Ident {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Ident {
    pub fn new(written: impl Into<String>, offset: usize) -> Self {
        let written = written.into();
        Self { name: written.to_lowercase(), written, quoted: false, offset }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableName {
    pub database: Option<Ident>,
    pub table: Ident,
}

impl TableName {
    pub fn offset(&self) -> usize {
        self.database.as_ref().unwrap_or(&self.table).offset
    }
}

/// Cased and qualified as typed, which is how clients look for it in an error.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.database {
            Some(database) => write!(f, "{}.{}", database.written, self.table.written),
            None => f.write_str(&self.table.written),
        }
    }
}

/// A type's text without comments. Its grammar belongs to `HiveType`, which also reads the metastore's types.
#[derive(Debug, Clone, Eq)]
pub struct TypeName {
    pub text: String,
    pub offset: usize,
}

impl PartialEq for TypeName {
    fn eq(&self, other: &Self) -> bool {
        self.text.eq_ignore_ascii_case(&other.text)
    }
}

/// The inside of `PARTITION (…)`; empty when there is none.
pub type PartitionSpec = Vec<PartitionKey>;

#[derive(Debug, Clone, PartialEq)]
pub struct PartitionKey {
    pub column: Ident,
    /// The literal's text, without quotes or a type suffix; `None` for a dynamic key.
    pub value: Option<String>,
}

pub type Properties = Vec<(String, String)>;
