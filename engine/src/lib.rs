//! Runs HiveQL over a warehouse directory.
//!
//! An [`Engine`] opens a data directory and creates [`Session`]s. [`Session::prepare`] substitutes variables, parses,
//! and authorizes. It then either picks a command, or takes a query through `skep_planner` to `skep_execution`.
//! [`Prepared::run`] does the work on the engine's thread pool and streams Arrow batches back. A [`Job`] carries the
//! log, the progress and the cancellation of one statement.

pub mod cluster;
mod commands;
mod context;
mod dfs;
mod dispatch;
mod engine;
mod errors;
mod explain;
mod maintenance;
mod privileges;
mod query;
mod session;
mod statement;
#[cfg(test)]
mod tests;
mod write;

pub use engine::{Config, Engine};
pub use session::Session;
pub use skep_execution::BatchStream;
pub use skep_job::{Job, Progress};
pub use statement::{Output, Prepared};
