//! Databases, tables and partitions. Temporary tables belong to their sessions and are not here.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde::Serialize;
use skep_catalog::{Catalog, Privilege, Resource};
use skep_metastore::{Field, Table, TableKey};
use skep_types::Error;
use utoipa::ToSchema;

use super::Result;
use crate::http::problem::Problem;
use crate::service::{Caller, Service};

#[derive(Serialize, ToSchema)]
pub(super) struct DatabaseInfo {
    name: String,
    comment: Option<String>,
    location: String,
    owner: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct TableEntry {
    name: String,
    /// `MANAGED_TABLE`, `EXTERNAL_TABLE` or `VIRTUAL_VIEW`.
    kind: &'static str,
}

#[derive(Serialize, ToSchema)]
pub(super) struct TableInfo {
    database: String,
    name: String,
    kind: &'static str,
    owner: String,
    columns: Vec<FieldInfo>,
    partition_keys: Vec<FieldInfo>,
    location: String,
    serde: String,
    input_format: String,
    properties: BTreeMap<String, String>,
    /// The query of a view.
    query: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct FieldInfo {
    name: String,
    r#type: String,
    comment: Option<String>,
}

/// Lists the databases.
#[utoipa::path(get, path = "/api/v1/databases", tag = "catalog", operation_id = "databases", responses((status = 200, description = "By name", body = [DatabaseInfo])))]
pub(super) async fn list_databases(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<DatabaseInfo>>> {
    let warehouse = service.engine.warehouse();
    let databases = service.engine.open_catalog(&caller.user)?.list_databases().await?.into_iter();
    let info = databases.map(|d| DatabaseInfo {
        location: warehouse.uri(&d.location),
        name: d.name,
        comment: d.comment,
        owner: d.owner,
    });
    Ok(Json(info.collect()))
}

/// Lists a database's tables and views.
#[utoipa::path(
    get, path = "/api/v1/databases/{database}/tables", tag = "catalog", operation_id = "tables", params(("database" = String, Path)),
    responses((status = 200, description = "By name", body = [TableEntry]), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn list_tables(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path(database): Path<String>,
) -> Result<Json<Vec<TableEntry>>> {
    let catalog = service.engine.open_catalog(&caller.user)?;
    let entries = catalog.list_table_entries(&catalog.get_database(&database.to_lowercase()).await?.name).await?;
    Ok(Json(entries.into_iter().map(|entry| TableEntry { name: entry.key.name, kind: entry.kind.name() }).collect()))
}

/// Describes a table or view.
#[utoipa::path(
    get, path = "/api/v1/databases/{database}/tables/{table}", tag = "catalog", operation_id = "table", params(("database" = String, Path), ("table" = String, Path)),
    responses((status = 200, description = "The table", body = TableInfo), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn get_table(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path((database, name)): Path<(String, String)>,
) -> Result<Json<TableInfo>> {
    let table = describe_table(&service.engine.open_catalog(&caller.user)?, &database, &name).await?;
    let fields = |fields: Vec<Field>| {
        fields.into_iter().map(|f| FieldInfo { name: f.name, r#type: f.ty, comment: f.comment }).collect()
    };
    Ok(Json(TableInfo {
        database: table.key.database,
        name: table.key.name,
        kind: table.kind.name(),
        owner: table.owner,
        columns: fields(table.storage.columns),
        partition_keys: fields(table.partition_keys),
        location: service.engine.warehouse().uri(&table.location),
        serde: table.storage.serde,
        input_format: table.storage.input_format,
        properties: table.properties,
        query: table.view.map(|view| view.query),
    }))
}

/// Lists a table's partitions, as SHOW PARTITIONS names them.
#[utoipa::path(
    get, path = "/api/v1/databases/{database}/tables/{table}/partitions", tag = "catalog", operation_id = "partitions", params(("database" = String, Path), ("table" = String, Path)),
    responses((status = 200, description = "By name", body = [String]), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn list_partitions(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path((database, name)): Path<(String, String)>,
) -> Result<Json<Vec<String>>> {
    let catalog = service.engine.open_catalog(&caller.user)?;
    let table = describe_table(&catalog, &database, &name).await?;
    Ok(Json(catalog.list_partition_names(&table, &[]).await?))
}

pub(super) async fn describe_table(catalog: &Catalog, database: &str, name: &str) -> Result<Table, Error> {
    let key = TableKey::new(database.to_lowercase(), name.to_lowercase());
    catalog.authorize([&Privilege::Describe.on(Resource::Table(key.clone()))])?;
    let table = catalog.find_table_by_key(&key).await?;
    table.ok_or_else(|| Error::coded(10001, format!("Table not found {database}.{name}")))
}
