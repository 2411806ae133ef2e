//! Opening, finding and closing sessions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use skep_types::{Error, Result};
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::{Caller, FORBIDDEN, INVALID_HANDLE, LastUsed, Operation, Service, UNAVAILABLE, service_error};
use crate::auth::check_user_name;

pub const PROXY_USER: &str = "hive.server2.proxy.user";

/// The limit for each session. Only a client that leaks operations reaches it.
const MAX_OPERATIONS: usize = 1000;

pub struct Session {
    pub id: Uuid,
    /// The secret part of the Thrift handle, which is never displayed.
    pub secret: Uuid,
    /// The authenticated client. `engine` has the effective user.
    pub login: Caller,
    pub engine: Arc<skep_engine::Session>,
    /// Whether the client uses protocol V6, and so supports only the types of that version.
    pub is_v6_client: bool,
    /// Whether it was opened for one operation, and closes with it.
    pub is_single_use: bool,
    pub open_time: SystemTime,
    pub last_used: LastUsed,
    /// `None` once the session is closed.
    operations: Mutex<Option<Vec<Arc<Operation>>>>,
}

#[derive(Debug, Default)]
pub struct SessionOptions {
    pub database: Option<String>,
    /// Keys in the form that SET accepts, and `hive.server2.proxy.user`.
    pub settings: BTreeMap<String, String>,
    pub is_v6_client: bool,
    pub is_single_use: bool,
}

impl Session {
    pub fn operations(&self) -> Vec<Arc<Operation>> {
        self.operations.lock().clone().unwrap_or_default()
    }

    pub(super) fn add_operation(&self, operation: &Arc<Operation>) -> Result<()> {
        let mut operations = self.operations.lock();
        let operations = operations.as_mut().ok_or_else(|| invalid_session_error(self.id))?;
        if operations.len() >= MAX_OPERATIONS {
            return Err(service_error(
                UNAVAILABLE,
                format!("The session has its limit of {MAX_OPERATIONS} open operations"),
            ));
        }
        operations.push(operation.clone());
        Ok(())
    }

    /// Removes `operation`. Returns whether the session is open and contained it.
    pub(super) fn remove_operation(&self, operation: &Operation) -> bool {
        let mut operations = self.operations.lock();
        operations.as_mut().is_some_and(|open| open.extract_if(.., |open| open.id == operation.id).count() > 0)
    }
}

impl Service {
    pub async fn open_session(&self, caller: &Caller, mut options: SessionOptions) -> Result<Arc<Session>> {
        self.ensure_not_draining()?;
        let user = options.settings.remove(PROXY_USER).filter(|user| !user.is_empty()).unwrap_or(caller.user.clone());
        check_user_name(&user)?;
        if !self.may_use(caller, &user) && !self.policy.proxy_users.contains(&caller.user) {
            let message = format!("User {} is not allowed to impersonate {user}: see --proxy-user", caller.user);
            return Err(service_error(FORBIDDEN, message));
        }
        let engine = skep_engine::Session::new(&self.engine, &user);
        self.run_init_statements(&engine).await;
        options.settings.iter().try_for_each(|(key, value)| engine.set(key, value))?;
        if let Some(database) = options.database.filter(|database| !database.is_empty() && database != "default") {
            engine.use_database(&database).await?;
        }
        let session = Arc::new(Session {
            id: Uuid::new_v4(),
            secret: Uuid::new_v4(),
            login: caller.clone(),
            engine,
            is_v6_client: options.is_v6_client,
            is_single_use: options.is_single_use,
            open_time: SystemTime::now(),
            last_used: LastUsed::now(),
            operations: Mutex::new(Some(Vec::new())),
        });
        let mut sessions = self.sessions.lock();
        if sessions.len() >= self.policy.max_sessions {
            return Err(service_error(UNAVAILABLE, format!("The server has its limit of {} sessions", sessions.len())));
        }
        sessions.insert(session.id, session.clone());
        Ok(session)
    }

    /// As in Hive, a statement that fails is logged and does not prevent the session from opening.
    async fn run_init_statements(&self, session: &Arc<skep_engine::Session>) {
        for (index, sql) in self.policy.init_statements.iter().enumerate() {
            let running = async { session.prepare(sql, &[], Arc::default()).await?.run().await };
            if let Err(error) = running.await {
                tracing::warn!("statement {} of .hiverc failed: {}", index + 1, error.message);
            }
        }
    }

    /// Returns the caller's session `id`, and resets its idle timer.
    pub fn get_session(&self, caller: &Caller, id: Uuid) -> Result<Arc<Session>> {
        let session = self.sessions.lock().get(&id).cloned();
        let session = session.filter(|session| self.may_use(caller, &session.login.user));
        session.inspect(|session| session.last_used.touch()).ok_or_else(|| invalid_session_error(id))
    }

    pub fn list_sessions(&self) -> Vec<Arc<Session>> {
        self.sessions.lock().values().cloned().collect()
    }

    /// Cancels the session's operations, waits for them to stop, and drops its temporary tables. This runs whether or
    /// not the returned handle is awaited.
    pub fn close_session(self: &Arc<Self>, session: &Arc<Session>) -> JoinHandle<()> {
        let operations = session.operations.lock().take().unwrap_or_default();
        operations.iter().for_each(|operation| self.close_operation(operation));
        let (service, session) = (self.clone(), session.clone());
        tokio::spawn(async move {
            for operation in &operations {
                operation.wait_until_terminal().await;
            }
            if let Err(error) = session.engine.close().await {
                tracing::warn!("cannot drop the temporary tables of a session: {}", error.message);
            }
            service.sessions.lock().remove(&session.id);
        })
    }
}

/// Hue opens a new session when it sees this wording.
pub fn invalid_session_error(id: Uuid) -> Error {
    service_error(INVALID_HANDLE, format!("Invalid SessionHandle: SessionHandle [{id}]"))
}
