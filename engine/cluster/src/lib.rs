//! Runs statements on a scheduler and workers, with Apache Ballista.
//!
//! The engine cuts a physical plan into stages and serializes them (see [`skep_engine::cluster`]). A server's
//! [`Client`] submits them to the [`scheduler`], which wraps each in a `StageExec` for Ballista. Ballista assigns
//! partitions to tasks, and reruns the tasks of a failed worker. A [`worker`] decodes the plan of each task, and uses
//! Ballista to write its output to disk and to serve it over Arrow Flight.

mod client;
mod network;
mod protocol;
pub mod scheduler;
mod shuffle;
mod stage_plan;
pub mod worker;

pub use client::Client;
pub use network::Network;

/// Converts an error of Ballista or DataFusion that no statement should be able to cause.
fn internal_error(error: impl std::fmt::Display) -> skep_types::Error {
    skep_types::Error::internal(format!("in the cluster: {error}"))
}
