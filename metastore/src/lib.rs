//! The catalog: databases, tables, partitions, statistics and write intents, on SQLite or Postgres.
//!
//! Reads are methods of [`Metastore`]. Every write is a list of [`Change`]s applied in one transaction. Names arrive
//! in lower case, and types and locations are strings that the engine interprets.
//!
//! Errors are [`std::io::Error`]s: `AlreadyExists` and `NotFound` for a change that does not fit the catalog, and
//! `Other` for a failure of the database.

mod binding;
mod change;
mod connect;
pub mod ddl;
mod intent;
mod model;
pub mod partition_name;
mod read;
#[cfg(test)]
mod tests;

pub use binding::DirectoryBinding;
pub use change::Change;
pub use intent::IN_DOUBT;
pub use model::*;

/// A pool of connections to one catalog. Clones share the pool.
#[derive(Debug, Clone)]
pub struct Metastore {
    pool: sqlx::AnyPool,
    backend: Backend,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Postgres,
}

/// How many rows one statement names or inserts, well under both databases' limits on parameters.
const ROWS_PER_STATEMENT: usize = 500;

fn metastore_error(error: impl std::fmt::Display) -> std::io::Error {
    std::io::Error::other(format!("Metastore: {error}"))
}

fn to_json(value: &impl serde::Serialize) -> std::io::Result<String> {
    serde_json::to_string(value).map_err(metastore_error)
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> std::io::Result<T> {
    serde_json::from_str(text).map_err(metastore_error)
}

/// `$first, $first+1, …`, `count` of them.
fn format_placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|n| format!("${n}")).collect::<Vec<_>>().join(",")
}

/// Conditions that together find `names` in `column`, each with its parameters from `$2` on. Each also has a range,
/// without which Postgres reads all of a table's partitions when it does not yet know that there are many.
fn build_name_conditions<'a>(column: &str, names: &'a [String]) -> Vec<(String, Vec<&'a str>)> {
    let mut names: Vec<_> = names.iter().map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    let condition =
        |count| format!("{column} BETWEEN $2 AND ${} AND {column} IN ({})", count + 1, format_placeholders(2, count));
    names.chunks(ROWS_PER_STATEMENT).map(|names| (condition(names.len()), names.to_vec())).collect()
}
