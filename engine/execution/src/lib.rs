//! Runs logical plans.
//!
//! [`physical::PhysicalPlanner`] turns a plan into DataFusion's operators and our own [`operators`], of which the scan
//! is one. A [`sink::Sink`] writes their rows into staged files. All statements share one set of [`Resources`].

mod admission;
pub mod cluster;
pub mod codec;
mod context;
mod memory;
pub mod operators;
pub mod physical;
mod resources;
pub mod sink;

pub use context::ExecutionContext;
pub use operators::BatchStream;
pub use resources::Resources;
