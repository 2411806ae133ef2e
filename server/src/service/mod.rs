//! Sessions and operations, shared by every front end. This module does not depend on Thrift or HTTP.

mod audit;
mod cursor;
pub mod metadata;
mod metrics;
mod operation;
mod session;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub use operation::{Operation, State, Statement, invalid_operation_error};
use parking_lot::Mutex;
pub use session::{PROXY_USER, Session, SessionOptions, invalid_session_error};
use skep_engine::Engine;
use skep_types::{Error, Result};
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::Policy;
use crate::auth::Authenticator;

/// The number of closed statements that are retained for the console.
const HISTORY_LENGTH: usize = 200;

/// The error code of a retryable request that was rejected because the server is at a limit or shutting down.
pub const UNAVAILABLE: i32 = 40001;
/// The error code of a request that the user is not authorized to make.
pub const FORBIDDEN: i32 = 40003;
/// The error code for a session or operation that is closed or belongs to another user.
pub const INVALID_HANDLE: i32 = 40004;

/// The identity of a client.
#[derive(Debug, Clone)]
pub struct Caller {
    /// Authenticated, if authentication is enabled.
    pub user: String,
    pub address: String,
}

pub struct Service {
    pub engine: Arc<Engine>,
    pub policy: Policy,
    pub connections: Semaphore,
    pub metrics: metrics::Metrics,
    pub authenticator: Authenticator,
    audit: audit::AuditLog,
    sessions: Mutex<HashMap<Uuid, Arc<Session>>>,
    /// The operations that have not been closed.
    operations: Mutex<HashMap<Uuid, Arc<Operation>>>,
    history: Mutex<VecDeque<Arc<Operation>>>,
    is_draining: AtomicBool,
}

impl Service {
    pub fn new(engine: Arc<Engine>, policy: Policy) -> Result<Self> {
        Ok(Self {
            engine,
            connections: Semaphore::new(policy.max_connections),
            metrics: metrics::Metrics::default(),
            authenticator: Authenticator::new(policy.authentication.clone())?,
            audit: audit::AuditLog::open(policy.audit_log.as_deref())?,
            policy,
            sessions: Mutex::default(),
            operations: Mutex::default(),
            history: Mutex::default(),
            is_draining: AtomicBool::new(false),
        })
    }

    /// Authenticates `caller` and normalizes `caller.user`. Returns a ticket, or `None` if authentication is disabled.
    pub async fn log_in(&self, caller: &mut Caller, password: &str) -> Result<Option<String>> {
        caller.user = self.authenticator.normalize_user_name(&caller.user).into();
        self.authenticator.log_in(&caller.user, password).await.inspect_err(|_| {
            self.metrics.failed_logins.inc();
            self.audit.record_failed_login(caller);
        })
    }

    /// Whether `caller` may use the sessions and operations of `login`. Always true if authentication is disabled,
    /// because any client could then claim any name.
    pub fn may_use(&self, caller: &Caller, login: &str) -> bool {
        !self.authenticator.is_required() || caller.user == login
    }

    /// Whether `caller` may monitor and cancel the statements of `login`.
    pub fn may_monitor(&self, caller: &Caller, login: &str) -> bool {
        self.may_use(caller, login) || self.policy.admins.contains(&caller.user)
    }

    pub fn ensure_not_draining(&self) -> Result<()> {
        if self.is_draining.load(Relaxed) {
            Err(service_error(UNAVAILABLE, "The server is shutting down"))
        } else {
            Ok(())
        }
    }

    /// Periodically closes expired sessions and operations, and cleans up the warehouse. Never returns.
    pub async fn run_maintenance_loop(self: Arc<Self>) {
        let expiration_loop = async {
            let shortest = self.policy.idle_operation_timeout.min(self.policy.idle_session_timeout);
            loop {
                tokio::time::sleep((shortest / 4).clamp(Duration::from_millis(100), Duration::from_secs(60))).await;
                self.close_expired();
            }
        };
        let cleanup_loop = async {
            loop {
                tokio::time::sleep(Duration::from_secs(60)).await;
                if let Err(error) = self.engine.warehouse().run_cleanup().await {
                    tracing::warn!("warehouse cleanup failed: {}", error.message);
                }
            }
        };
        tokio::join!(expiration_loop, cleanup_loop);
    }

    fn close_expired(self: &Arc<Self>) {
        for operation in self.list_open_operations() {
            if operation.state().is_terminal()
                && operation.last_used.idle_duration() > self.policy.idle_operation_timeout
            {
                self.close_operation(&operation);
            }
        }
        for session in self.list_sessions() {
            let is_busy = session.operations().iter().any(|operation| !operation.state().is_terminal());
            if !is_busy && session.last_used.idle_duration() > self.policy.idle_session_timeout {
                self.close_session(&session);
            }
        }
    }

    /// Rejects new statements, waits up to `drain_timeout` for open ones to be run and fetched, and closes every
    /// session.
    pub async fn drain(self: &Arc<Self>, drain_timeout: Duration) {
        self.is_draining.store(true, Relaxed);
        let deadline = Instant::now() + drain_timeout;
        while Instant::now() < deadline && self.list_open_operations().iter().any(|operation| operation.is_in_use()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let sessions = self.list_sessions();
        futures::future::join_all(sessions.iter().map(|session| self.close_session(session))).await;
    }
}

pub fn service_error(code: i32, message: impl Into<String>) -> Error {
    Error { code: Some(code), ..Error::execution(message) }
}

/// Formats `error` for a client. The service's own errors are not about a statement, so they have no prefix.
pub fn format_error(error: &Error) -> String {
    match error.code {
        Some(UNAVAILABLE | FORBIDDEN | INVALID_HANDLE) => error.message.clone(),
        _ => error.to_string(),
    }
}

/// The time of the last access to a session or operation.
pub struct LastUsed(Mutex<Instant>);

impl LastUsed {
    fn now() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    fn touch(&self) {
        *self.0.lock() = Instant::now();
    }

    pub fn idle_duration(&self) -> Duration {
        self.0.lock().elapsed()
    }
}
