//! Sessions, which keep their database, settings and temporary tables between requests.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{JsonBody, Result, format_timestamp, parse_id, stringify_settings};
use crate::http::problem::Problem;
use crate::service::{Caller, Service, Session, SessionOptions};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SessionRequest {
    database: Option<String>,
    #[schema(value_type = Option<Object>)]
    settings: Option<BTreeMap<String, Value>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SessionInfo {
    id: String,
    user: String,
    address: String,
    database: String,
    opened: String,
    idle_seconds: u64,
    open_operations: usize,
    /// The settings that differ from the defaults, except those that may be secrets.
    settings: BTreeMap<String, String>,
}

impl SessionInfo {
    fn new(session: &Arc<Session>) -> Self {
        let settings = session.engine.settings();
        Self {
            id: session.id.to_string(),
            user: session.engine.user().into(),
            address: session.login.address.clone(),
            database: session.engine.database(),
            opened: format_timestamp(session.open_time),
            idle_seconds: session.last_used.idle_duration().as_secs(),
            open_operations: session.operations().len(),
            settings: settings.list_visible(false).into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        }
    }
}

/// Opens a session.
#[utoipa::path(
    post, path = "/api/v1/sessions", tag = "sessions", request_body = SessionRequest,
    responses((status = 201, description = "The session", body = SessionInfo), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn open_session(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    JsonBody(SessionRequest { database, settings }): JsonBody<SessionRequest>,
) -> Result<(StatusCode, Json<SessionInfo>)> {
    let settings = stringify_settings(settings.unwrap_or_default()).collect();
    let session = service.open_session(&caller, SessionOptions { database, settings, ..Default::default() }).await?;
    Ok((StatusCode::CREATED, Json(SessionInfo::new(&session))))
}

/// Lists the sessions that the caller may see, of every front end.
#[utoipa::path(
    get, path = "/api/v1/sessions", tag = "sessions",
    responses((status = 200, description = "Oldest first", body = [SessionInfo]))
)]
pub(super) async fn list_sessions(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
) -> Json<Vec<SessionInfo>> {
    let mut sessions = service.list_sessions();
    sessions.retain(|session| !session.is_single_use && service.may_monitor(&caller, &session.login.user));
    sessions.sort_by_key(|session| session.open_time);
    Json(sessions.iter().map(SessionInfo::new).collect())
}

/// Describes a session, and keeps it from expiring.
#[utoipa::path(
    get, path = "/api/v1/sessions/{id}", tag = "sessions", params(("id" = String, Path)),
    responses((status = 200, description = "The session", body = SessionInfo), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn get_session(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<Json<SessionInfo>> {
    Ok(Json(SessionInfo::new(&service.get_session(&caller, parse_id(&id))?)))
}

/// Closes a session, cancelling its statements and dropping its temporary tables.
#[utoipa::path(
    delete, path = "/api/v1/sessions/{id}", tag = "sessions", params(("id" = String, Path)),
    responses((status = 204, description = "Closed"), (status = "default", description = "A failure", body = Problem))
)]
pub(super) async fn close_session(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    let closing = service.close_session(&service.get_session(&caller, parse_id(&id))?);
    closing.await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(StatusCode::NO_CONTENT)
}
