//! The privileges that each statement without a plan needs. A query or write declares its own while it is bound.
//!
//! Every match here is exhaustive, so a new kind of statement does not compile until it has declared them.

use skep_catalog::Privilege::{Administer, Alter, Create, Delete, Describe, Drop, Insert, Select};
use skep_catalog::{Access, Catalog, Privilege, Resource, ddl};
use skep_hiveql::ast::{
    self, Command, DatabaseChange, Ident, Maintenance, SessionStatement, Show, TableChange, TableName, ViewDefinition,
};
use skep_planner::PlanningContext;
use skep_planner::binder::bind_view;
use skep_types::Result;

pub fn get_command_accesses(cx: &PlanningContext, command: &Command) -> Result<Vec<Access>> {
    let catalog = &cx.catalog;
    let on_table = |privilege: Privilege, name: &TableName| privilege.on(Resource::Table(catalog.qualify_name(name)));
    let on_database = |privilege: Privilege, name: &Ident| privilege.on(Resource::Database(name.name.clone()));
    let to_create = |name: &TableName| Create.on(Resource::Database(catalog.qualify_name(name).database));
    let to_read = |name: &TableName, definition: &ViewDefinition| -> Result<Vec<Access>> {
        Ok(Vec::from_iter(bind_view(cx, catalog.qualify_name(name), &definition.query)?.accesses))
    };
    Ok(match command {
        Command::Use(_) => Vec::new(),
        Command::CreateDatabase(create) => {
            [vec![Create.on(Resource::Server)], catalog.get_location_accesses(&create.location)?].concat()
        }
        Command::DropDatabase { name, .. } => vec![on_database(Drop, name)],
        Command::AlterDatabase { name, change } => {
            let location = if let DatabaseChange::Location(path) = change { Some(path) } else { None };
            [vec![on_database(Alter, name)], catalog.get_location_accesses(location)?].concat()
        }
        Command::CreateTable(create) => ddl::get_create_table_accesses(catalog, create)?,
        Command::CreateView(create, definition) => {
            let mut accesses = to_read(&create.name, definition)?;
            accesses.push(to_create(&create.name));
            accesses.extend(create.or_replace.then(|| on_table(Alter, &create.name)));
            accesses
        }
        Command::RedefineView(name, definition) => [vec![on_table(Alter, name)], to_read(name, definition)?].concat(),
        Command::DropTable { name, .. }
        | Command::DropView { name, .. }
        | Command::DropMaterializedView { name, .. } => {
            vec![on_table(Drop, name)]
        }
        Command::AlterTable { name, change, .. } => {
            let additional = match change {
                TableChange::Rename(new_name) => vec![to_create(new_name)],
                TableChange::SetLocation(path) => catalog.get_location_accesses([path])?,
                TableChange::AddPartitions { partitions, .. } => {
                    // A relative location is inside the table's own directory.
                    let locations = partitions.iter().flat_map(|(_, location)| location);
                    catalog
                        .get_location_accesses(locations.filter(|path| path.starts_with('/') || path.contains(":/")))?
                }
                TableChange::DropPartitions { .. } => vec![on_table(Delete, name)],
                TableChange::ExchangePartition { source, .. } => {
                    vec![on_table(Insert, name), on_table(Select, source), on_table(Delete, source)]
                }
                _ => Vec::new(),
            };
            [vec![on_table(Alter, name)], additional].concat()
        }
        Command::Truncate { name, .. } => vec![on_table(Delete, name)],
        Command::Load { path, local, overwrite, table, .. } => {
            let source = if *local { catalog.warehouse().resolve_local(path)? } else { catalog.resolve_path(path)? };
            let mut accesses = get_load_accesses(catalog, table, *overwrite);
            accesses.push(Select.on(Resource::Path(source.uri())));
            accesses.extend((!local).then(|| Delete.on(Resource::Path(source.uri()))));
            accesses
        }
        Command::CheckPartitions { table, repair, .. } => vec![on_table(if *repair { Alter } else { Describe }, table)],
        Command::Show(show) => match show {
            Show::Columns { table, .. }
            | Show::Partitions { table, .. }
            | Show::TableProperties { table, .. }
            | Show::CreateTable(table)
            | Show::CreateView(table) => vec![on_table(Describe, table)],
            Show::CreateDatabase(name) => vec![on_database(Describe, name)],
            // The catalog filters these listings.
            Show::Databases { .. } | Show::Tables { .. } | Show::Views { .. } | Show::TableExtended { .. } => {
                Vec::new()
            }
            Show::MaterializedViews | Show::Functions { .. } | Show::Indexes | Show::Grants | Show::Locks => Vec::new(),
        },
        Command::Describe(describe) => match describe {
            ast::Describe::Database { name, .. } => vec![on_database(Describe, name)],
            ast::Describe::Table { name, .. } => vec![on_table(Describe, name)],
            ast::Describe::Function { .. } => Vec::new(),
        },
    })
}

/// Returns what LOAD DATA or an upload needs on its target.
pub fn get_load_accesses(catalog: &Catalog, table: &TableName, overwrite: bool) -> Vec<Access> {
    let privileges = std::iter::once(Insert).chain(overwrite.then_some(Delete));
    privileges.map(|privilege| privilege.on(Resource::Table(catalog.qualify_name(table)))).collect()
}

pub fn get_maintenance_accesses(catalog: &Catalog, statement: &Maintenance) -> Vec<Access> {
    let (table, privileges): (_, &[Privilege]) = match statement {
        Maintenance::Analyze { table, .. } => (table, &[Select, Alter]),
        Maintenance::CompareStorage { table, .. } => (table, &[Select]),
        Maintenance::TruncateColumns { table, .. } => (table, &[Delete]),
        Maintenance::ShowStorage { table: Some(table), .. } => (table, &[Describe]),
        Maintenance::ShowStorage { table: None, .. } => return Vec::new(),
        Maintenance::Concatenate { table, .. }
        | Maintenance::Archive { table, .. }
        | Maintenance::Unarchive { table, .. } => (table, &[Alter]),
    };
    privileges.iter().map(|privilege| privilege.on(Resource::Table(catalog.qualify_name(table)))).collect()
}

pub fn get_session_accesses(statement: &SessionStatement) -> Vec<Access> {
    use SessionStatement::*;
    match statement {
        Dfs(_) | AddFiles(_) => vec![Administer.on(Resource::Server)],
        ListSettings { .. } | ShowSetting(_) | Set { .. } | Reset(_) | DescribeSetting(_) => Vec::new(),
        DeleteFiles(_) | ListFiles | AddJars(_) | DeleteJars(_) | ListJars => Vec::new(),
        CreateMacro(_) | DropMacro { .. } => Vec::new(),
    }
}
