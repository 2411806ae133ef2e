//! The catalog service: the only way to read or change databases, tables and partitions.
//!
//! A [`Catalog`] is one user's view for one request. Its methods look objects up, take locks and consult the
//! [`Authorizer`]. The functions in [`ddl`] apply the rules of DDL to the plain requests of `skep_ddl`. SQL commands,
//! REST and JDBC metadata all go through them.

mod authorizer;
mod catalog;
pub mod ddl;
mod partition_codec;

pub use authorizer::{Access, AllowAll, Authorizer, Privilege, Resource};
pub use catalog::{
    ARCHIVED_PROPERTY, Catalog, PartitionValues, has_manifests, is_archived, parse_columns, reject_archived,
};
pub use partition_codec::PartitionCodec;
