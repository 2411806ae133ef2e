//! SHOW CREATE.

use skep_catalog::Catalog;
use skep_metastore::ddl::{self, quote_identifier};
use skep_metastore::{Database, Table};

pub(super) fn format_create_table(catalog: &Catalog, table: &Table) -> Vec<String> {
    let name = format!("{}.{}", quote_identifier(&table.key.database), quote_identifier(&table.key.name));
    let name = if table.key.database == catalog.database { quote_identifier(&table.key.name) } else { name };
    let location = (!table.location.starts_with("temp:")).then(|| catalog.warehouse().uri(&table.location));
    let text = match &table.view {
        Some(view) => format!("CREATE VIEW {name}{} AS {}", ddl::format_view_clauses(table), view.query),
        None => ddl::create_table(table, &name, location.as_deref()),
    };
    text.lines().map(Into::into).collect()
}

pub(super) fn format_create_database(catalog: &Catalog, database: &Database) -> Vec<String> {
    ddl::create_database(database, &catalog.warehouse().uri(&database.location)).lines().map(Into::into).collect()
}
