//! The calls that open, close and describe sessions.

use std::sync::Arc;

use skep_settings::keys;
use skep_types::{Error, Result};
use skep_wire::messages::*;

use super::{Peer, SUCCESS, create_handle_id, to_error_status, to_status};
use crate::service::{Caller, FORBIDDEN, PROXY_USER, Session, SessionOptions, service_error};

/// Drivers enable features by name and version, so Skep reports the Hive release that it is compatible with.
const DBMS_NAME: &str = "Apache Hive";
const DBMS_VERSION: &str = "3.1.3";

impl Peer {
    pub(super) async fn open_session(&mut self, request: OpenSessionRequest) -> OpenSessionResponse {
        let protocol = request.protocol.clamp(ProtocolVersion(0), ProtocolVersion::V10);
        match self.create_session(request).await {
            Ok(session) => {
                // JDBC fails without this key.
                let fetch_size = session.engine.settings().get_integer(&keys::FETCH_SIZE).max(1);
                OpenSessionResponse {
                    status: SUCCESS,
                    protocol,
                    session: Some(SessionHandle { id: create_handle_id(session.id, session.secret) }),
                    configuration: Some([(keys::FETCH_SIZE.key.into(), fetch_size.to_string())].into()),
                }
            }
            Err(error) => {
                OpenSessionResponse { status: to_error_status(&error), protocol, session: None, configuration: None }
            }
        }
    }

    async fn create_session(&mut self, request: OpenSessionRequest) -> Result<Arc<Session>> {
        if request.protocol < ProtocolVersion::V6 {
            return Err(Error::unsupported("A protocol older than HIVE_CLI_SERVICE_PROTOCOL_V6"));
        }
        let user = request.user.filter(|user| !user.is_empty()).unwrap_or_else(|| "anonymous".into());
        let mut caller = Caller { user, address: self.address.clone() };
        match &self.user {
            Some(authenticated_user) => caller.user.clone_from(authenticated_user),
            None => {
                let login = self.service.log_in(&mut caller, &request.password.unwrap_or_default()).await;
                if login.map_err(|error| service_error(FORBIDDEN, error.message))?.is_some() {
                    self.user = Some(caller.user.clone());
                }
            }
        }
        let mut options =
            SessionOptions { is_v6_client: request.protocol == ProtocolVersion::V6, ..Default::default() };
        for (key, value) in request.configuration.unwrap_or_default() {
            if key == "use:database" {
                options.database = Some(value);
                continue;
            }
            let key = key.strip_prefix("set:").unwrap_or(&key);
            options.settings.insert(key.strip_prefix("hiveconf:").unwrap_or(key).into(), value);
        }
        options.settings.extend(self.proxy_user.clone().map(|user| (PROXY_USER.into(), user)));
        let session = self.service.open_session(&caller, options).await?;
        self.opened_sessions.retain(|session| session.strong_count() > 0);
        self.opened_sessions.push(Arc::downgrade(&session));
        Ok(session)
    }

    pub(super) async fn close_session(&self, request: SessionRequest) -> Result<()> {
        let closing = self.service.close_session(&self.get_session(&request.session)?);
        closing.await.map_err(|error| Error::internal(error.to_string()))
    }

    pub(super) fn get_info(&self, request: InfoRequest) -> InfoResponse {
        let text = |text: &str| InfoValue { text: Some(text.into()), length: None };
        let value = self.get_session(&request.session).and_then(|_| match request.kind {
            InfoKind::SERVER_NAME => Ok(text("Hive")),
            InfoKind::DBMS_NAME => Ok(text(DBMS_NAME)),
            InfoKind::DBMS_VERSION => Ok(text(DBMS_VERSION)),
            InfoKind::MAX_COLUMN_NAME_LENGTH | InfoKind::MAX_SCHEMA_NAME_LENGTH | InfoKind::MAX_TABLE_NAME_LENGTH => {
                Ok(InfoValue { text: None, length: Some(128) })
            }
            InfoKind::KEYWORDS => Ok(text(&skep_hiveql::RESERVED_WORDS.join(",").to_uppercase())),
            other => Err(Error::execution(format!("Unrecognized GetInfoType value: {}", other.0))),
        });
        // The value is required even in an error response.
        InfoResponse { status: to_status(&value), value: value.unwrap_or(text("")) }
    }
}
