//! A warehouse directory that was in use before Skep's first start, as when Skep is tried with Hive's own
//! configuration.
//!
//! Hive lets a new table or database take over the files in its directory, and DROP then deletes them. In such a
//! warehouse they are another catalog's, so only an explicit LOCATION takes them over.

use skep_settings::keys;
use skep_types::{Error, Result};
use skep_warehouse::{Location, Warehouse, is_hidden};

use crate::catalog::Catalog;

/// A property of the database `default`, which is `true` if the first start found the warehouse in use.
pub(super) const SHARED: &str = "skep.warehouse.shared";

/// Whether a directory outside the data directory has anything in it.
pub(super) fn is_in_use(warehouse: &Warehouse, directory: &Location) -> Result<bool> {
    if directory.stored().starts_with('/') {
        return Ok(false);
    }
    let listing = warehouse.files().get_file_system(directory.path())?.list(directory.path())?;
    Ok(listing.is_some_and(|listing| listing.entries.iter().any(|(path, _)| !is_hidden(&path.name()))))
}

/// Rejects the default `directory` of a new managed table or database, if the files in it may be another catalog's.
pub(super) async fn reject_foreign_files(catalog: &Catalog, directory: &Location) -> Result<()> {
    if !is_in_use(catalog.warehouse(), directory)? {
        return Ok(());
    }
    let default = catalog.get_database("default").await?;
    let is_shared = match default.properties.get(SHARED) {
        Some(value) => value.eq_ignore_ascii_case("true"),
        // The warehouse directory has changed since the first start, and nothing is known of the new one.
        None => {
            let now = catalog.resolve_path(catalog.settings.get_text(&keys::WAREHOUSE_DIR))?;
            now.stored() != default.location && directory.stored().starts_with(&format!("{}/", now.stored()))
        }
    };
    if !is_shared {
        return Ok(());
    }
    let message = format!("{} already holds files, which may be Hive's, and DROP would delete them", directory.uri());
    Err(Error::semantic(message)
        .with_hint("Choose another name, or give this directory as the LOCATION to take them over."))
}
