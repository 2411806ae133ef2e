//! The requests that the catalog service accepts, as plain data with no expression, query or session in them.
//!
//! The HiveQL parser builds them from DDL statements, and any other front end can build them directly.

mod names;
mod requests;

pub use names::*;
pub use requests::*;
