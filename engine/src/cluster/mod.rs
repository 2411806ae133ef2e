//! Runs statements on a cluster. Nothing here uses the network, which is behind [`Cluster`].
//!
//! On the server, `submit` cuts the physical plan into stages, serializes them and submits them as a job. On a worker,
//! a [`WorkerStatement`] decodes a stage's plan, and runs some of its partitions as a [`Task`].

mod config;
pub(crate) mod metrics;
pub(crate) mod submit;
mod task;
#[cfg(test)]
mod tests;
pub(crate) mod write;

pub use skep_execution::cluster::*;

pub use self::task::{Task, TaskSpec, WorkerStatement};
