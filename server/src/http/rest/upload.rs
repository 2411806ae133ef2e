//! Loads an uploaded file into a table.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use skep_warehouse::{partition_name, with_path_context};
use tokio::io::AsyncWriteExt;
use utoipa::{IntoParams, ToSchema};

use super::catalog::describe_table;
use super::{Result, bad_request_error};
use crate::http::IDLE_TIMEOUT;
use crate::http::problem::Problem;
use crate::service::{Caller, Service, Session, SessionOptions};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct UploadOptions {
    /// As SHOW PARTITIONS names it, such as `dt=2024-05-01/hr=12`. It is created if necessary.
    partition: Option<String>,
    /// Replace the files of the table or partition.
    overwrite: Option<bool>,
    /// The file's name. Its extension, such as `.gz`, selects the codec of a text file.
    name: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Uploaded {
    bytes: u64,
    /// The lines and values that may be read differently than intended.
    #[serde(skip_serializing_if = "Option::is_none")]
    warnings: Option<Vec<String>>,
}

/// Loads the body, a file in the table's format, as LOAD DATA does. An incomplete upload loads nothing.
#[utoipa::path(
    post, path = "/api/v1/databases/{database}/tables/{table}/data", tag = "catalog", operation_id = "upload",
    params(("database" = String, Path), ("table" = String, Path), UploadOptions),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "Loaded", body = Uploaded), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn upload_file(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path((database, table)): Path<(String, String)>,
    Query(options): Query<UploadOptions>,
    body: Body,
) -> Result<Json<Uploaded>> {
    let name = options.name.unwrap_or_else(|| "000000_0".into());
    if name.is_empty() || name.starts_with(['.', '_']) || name.contains(|c: char| c == '/' || c.is_control()) {
        return Err(bad_request_error("`name` must be a file's name, which does not begin with . or _"));
    }
    let segments = options.partition.iter().flat_map(|partition| partition.split('/'));
    let partition = segments.map(|segment| {
        segment.split_once('=').map(|(key, value)| (key.into(), partition_name::unescape(value).into()))
    });
    let partition: Vec<_> = partition
        .collect::<Option<_>>()
        .ok_or_else(|| bad_request_error("`partition` must look like key=value/key=value"))?;
    let key = describe_table(&service.engine.open_catalog(&caller.user)?, &database, &table).await?.key;

    // The file is staged with the session's temporary tables, so closing the session always deletes it.
    let session = service.open_session(&caller, SessionOptions::default()).await?;
    let _closing = SessionGuard(service.clone(), session.clone());
    let warehouse = service.engine.warehouse();
    let file = warehouse.resolve_child(&warehouse.create_temporary_location(session.engine.scope())?, &name)?;
    let bytes = write_body_to_file(body, &file.path().without_store()).await?;

    let overwrite = options.overwrite.unwrap_or_default();
    let target = options.partition.map(|partition| format!(" PARTITION {partition}")).unwrap_or_default();
    let description = format!("UPLOAD {name} {}INTO TABLE {key}{target}", if overwrite { "OVERWRITE " } else { "" });
    let operation = service.start_operation(&session, description, Duration::ZERO, |job| {
        std::future::ready(session.engine.prepare_upload(file, [&key.database, &key.name], partition, overwrite, job))
            .boxed()
    })?;
    operation.wait_until_terminal().await.to_result()?;
    let warnings = Some(operation.job.get_warnings()).filter(|warnings| !warnings.is_empty());
    Ok(Json(Uploaded { bytes, warnings }))
}

async fn write_body_to_file(body: Body, path: &std::path::Path) -> Result<u64> {
    tokio::fs::create_dir_all(path.parent().unwrap_or(path)).await.map_err(with_path_context(path))?;
    let mut file = tokio::io::BufWriter::with_capacity(
        1 << 20,
        tokio::fs::File::create(path).await.map_err(with_path_context(path))?,
    );
    let (mut chunks, mut bytes) = (body.into_data_stream(), 0);
    let stalled = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "The upload stalled");
    while let Some(chunk) = tokio::time::timeout(IDLE_TIMEOUT, chunks.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(|error| bad_request_error(format!("The upload is incomplete: {error}")))?;
        file.write_all(&chunk).await.map_err(with_path_context(path))?;
        bytes += chunk.len() as u64;
    }
    file.flush().await.map_err(with_path_context(path))?;
    Ok(bytes)
}

struct SessionGuard(Arc<Service>, Arc<Session>);

impl Drop for SessionGuard {
    fn drop(&mut self) {
        self.0.close_session(&self.1);
    }
}
