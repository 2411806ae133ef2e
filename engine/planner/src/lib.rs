//! From a syntax tree to an optimized logical plan.
//!
//! [`binder`] resolves names and types against the catalog and returns a [`plan::StatementPlan`], with the privileges
//! that it needs. [`optimizer::optimize`] rewrites it and lists the files of its scans. Nothing here runs a query.

pub mod binder;
mod context;
pub mod optimizer;
mod parse;
pub mod plan;

pub use context::{Macros, PlanningContext};
pub use parse::from_parser;
