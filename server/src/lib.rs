//! The server: one [`service`] of sessions and operations over the engine, and thin front ends over that.
//!
//! The binary port serves Thrift. The HTTP port serves Thrift, REST and the web console.

pub mod auth;
mod http;
mod listener;
mod service;
mod stream;
mod thrift;
mod tls;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use auth::Authentication;
use listener::{Acceptor, Port};
use service::Service;
use skep_engine::Engine;
use skep_types::{Error, Result};
pub use tls::TlsFiles;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// The maximum size of a Thrift message or JSON request.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Authentication, authorization and resource limits.
#[derive(Debug, Clone)]
pub struct Policy {
    pub authentication: Authentication,
    /// The users who may impersonate other users.
    pub proxy_users: Vec<String>,
    /// The users who may see and cancel every user's statements.
    pub admins: Vec<String>,
    pub audit_log: Option<PathBuf>,
    /// The limit for both ports combined.
    pub max_connections: usize,
    pub max_sessions: usize,
    pub idle_session_timeout: Duration,
    pub idle_operation_timeout: Duration,
    /// The statements of `.hiverc`, which every session runs first.
    pub init_statements: Vec<String>,
    /// A path for Thrift over HTTP, in addition to `/` and `/cliservice`.
    pub thrift_path: Option<String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            authentication: Authentication::None,
            proxy_users: Vec::new(),
            admins: Vec::new(),
            audit_log: None,
            max_connections: 2000,
            max_sessions: 10_000,
            idle_session_timeout: Duration::from_secs(4 * 3600),
            idle_operation_timeout: Duration::from_secs(2 * 3600),
            init_statements: Vec::new(),
            thrift_path: None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Network {
    pub bind: IpAddr,
    /// For this and `http_port`, 0 selects a free port.
    pub port: u16,
    pub http_port: u16,
    pub tls: Option<TlsFiles>,
}

pub struct Server {
    service: Arc<Service>,
    shutdown_token: CancellationToken,
}

/// The addresses that a server is bound to.
#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub thrift: SocketAddr,
    pub http: SocketAddr,
}

impl Server {
    pub fn new(engine: Arc<Engine>, policy: Policy) -> Result<Self> {
        Ok(Self { service: Arc::new(Service::new(engine, policy)?), shutdown_token: CancellationToken::new() })
    }

    /// Binds both ports, and starts the accept loops and the maintenance loop.
    pub async fn listen(&self, network: &Network) -> Result<Addresses> {
        let bind = async |port, flag| {
            let address = SocketAddr::new(network.bind, port);
            TcpListener::bind(address).await.map_err(|error| {
                Error::execution(format!("Cannot listen on {address}: {error}"))
                    .with_hint(format!("Choose another {flag}."))
            })
        };
        let (thrift, http) = (bind(network.port, "--port").await?, bind(network.http_port, "--http-port").await?);
        let addresses = Addresses { thrift: thrift.local_addr()?, http: http.local_addr()? };
        let acceptor = Arc::new(Acceptor::new(self.service.clone(), network, addresses)?);
        let stopped = || self.shutdown_token.clone();
        tokio::spawn(stopped().run_until_cancelled_owned(acceptor.clone().accept_connections(thrift, Port::Thrift)));
        tokio::spawn(stopped().run_until_cancelled_owned(acceptor.accept_connections(http, Port::Http)));
        tokio::spawn(stopped().run_until_cancelled_owned(self.service.clone().run_maintenance_loop()));
        Ok(addresses)
    }

    /// Opens an in-process Thrift connection, for the embedded shell.
    pub fn connect_in_process(&self) -> Result<std::os::unix::net::UnixStream> {
        let (server_end, client_end) = tokio::net::UnixStream::pair()?;
        tokio::spawn(thrift::binary::serve_connection(
            self.service.clone(),
            Box::new(server_end),
            "embedded".into(),
            false,
        ));
        let client_end = client_end.into_std()?;
        client_end.set_nonblocking(false)?;
        Ok(client_end)
    }

    /// Rejects new statements, waits up to `drain_timeout` for running ones, cancels the rest, and closes every
    /// session.
    pub async fn shut_down(&self, drain_timeout: Duration) {
        self.service.drain(drain_timeout).await;
        self.shutdown_token.cancel();
        if let Err(error) = self.service.engine.warehouse().close().await {
            tracing::warn!("warehouse cleanup failed and will be retried at the next start: {}", error.message);
        }
    }
}
