//! The rules of DDL. Each operation locks its tables, validates under the lock, and makes one commit.

mod alter;
mod columns;
mod constraints;
mod create;
mod database;
mod drop;
mod partitions;
mod rename;
mod repair;
mod shared_warehouse;
mod statistics;
mod storage;
mod view;

use skep_metastore::{Table, TableKind};
use skep_types::{Error, Result};

pub use self::alter::alter_table;
pub use self::constraints::ExpressionValidator;
pub use self::create::{create_table, define_table, get_create_table_accesses, update_ddl_time};
pub use self::database::{alter_database, create_database, create_default_database};
pub use self::drop::{DropOptions, drop_database, drop_table, skips_trash, truncate_table};
pub use self::partitions::filter_partition_names;
pub use self::repair::check_partitions;
pub use self::storage::define_storage;
pub use self::view::{ViewQuery, create_view, redefine_view};

/// Rejects a view where `statement` needs files.
pub fn reject_view(table: &Table, statement: &str) -> Result<()> {
    if table.kind == TableKind::View {
        return Err(Error::coded(
            10090,
            format!("A view cannot be used as target table for {statement}: {}", table.key),
        ));
    }
    Ok(())
}
