//! Connections and authentication between the processes of a cluster.
//!
//! With a secret, every connection uses mutual TLS, with one key that is derived from the secret.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use rcgen::{CertificateParams, KeyPair};
use sha2::{Digest, Sha256};
use skep_types::{Error, Result};
use skep_warehouse::with_path_context;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};

use crate::internal_error;

const MIN_SECRET_BYTES: usize = 32;
/// The name in the certificate, which all hosts share.
const COMMON_NAME: &str = "skep-cluster";
/// PKCS #8 for an Ed25519 key, up to its 32 bytes (RFC 8410, section 7).
const KEY_PREFIX: [u8; 16] = *b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// An unresponsive peer is disconnected after the sum of these.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// HTTP/2's default of 64 KB would make a large message wait for many round trips.
const WINDOW_BYTES: u32 = 8 << 20;

#[derive(Clone, Default)]
pub struct Network {
    credentials: Option<(Certificate, Identity)>,
}

/// A bound port that is not yet served.
pub struct Listener {
    network: Network,
    incoming: TcpIncoming,
    pub address: SocketAddr,
}

impl Network {
    /// Without `secret_file`, only loopback addresses can be bound.
    pub fn new(secret_file: Option<&Path>) -> Result<Self> {
        let Some(file) = secret_file else { return Ok(Self::default()) };
        let secret = std::fs::read(file).map_err(with_path_context(file))?;
        // A trailing newline must not change the secret.
        let secret = secret.trim_ascii();
        if secret.len() < MIN_SECRET_BYTES {
            return Err(Error::execution(format!("{} has under {MIN_SECRET_BYTES} bytes", file.display()))
                .with_hint("Make a secret with: head -c 32 /dev/urandom | base64"));
        }
        let seed = Sha256::new().chain_update(COMMON_NAME).chain_update(secret).finalize();
        let key = KeyPair::try_from([&KEY_PREFIX, seed.as_slice()].concat()).map_err(internal_error)?;
        let certificate = CertificateParams::new([COMMON_NAME.to_string()]).and_then(|params| params.self_signed(&key));
        let certificate = certificate.map_err(internal_error)?.pem();
        let identity = Identity::from_pem(&certificate, key.serialize_pem());
        Ok(Self { credentials: Some((Certificate::from_pem(certificate), identity)) })
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.credentials.is_some()
    }

    pub fn listen(&self, address: SocketAddr) -> Result<Listener> {
        if !address.ip().is_loopback() && !self.uses_tls() {
            return Err(Error::execution(format!("Refusing to listen on {} without a secret", address.ip()))
                .with_hint("Give the scheduler, the workers and the server the same --cluster-secret FILE."));
        }
        let to_error = |error| Error::execution(format!("Cannot listen on {address}: {error}"));
        let incoming = TcpIncoming::bind(address).map_err(to_error)?.with_nodelay(Some(true));
        Ok(Listener { network: self.clone(), address: incoming.local_addr().map_err(to_error)?, incoming })
    }

    /// Returns a channel to `HOST:PORT` that connects lazily, and reconnects after a failure.
    pub(crate) fn create_channel(&self, address: &str) -> Result<Channel> {
        let scheme = if self.uses_tls() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).ok();
        let endpoint = endpoint.filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/");
        let endpoint = endpoint.ok_or_else(|| Error::execution(format!("{address} is not of the form HOST:PORT")))?;
        Ok(self.configure_endpoint(endpoint).map_err(internal_error)?.connect_lazy())
    }

    pub(crate) fn configure_endpoint(&self, endpoint: Endpoint) -> Result<Endpoint, tonic::transport::Error> {
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES * 4);
        let Some((certificate, identity)) = self.credentials.clone() else { return Ok(endpoint) };
        let tls = ClientTlsConfig::new().ca_certificate(certificate).identity(identity).domain_name(COMMON_NAME);
        endpoint.tls_config(tls.timeout(CONNECT_TIMEOUT))
    }
}

impl Listener {
    pub(crate) async fn serve(self, routes: Routes) -> Result<()> {
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES * 4);
        if let Some((certificate, identity)) = self.network.credentials {
            let tls = ServerTlsConfig::new().identity(identity).client_ca_root(certificate);
            server = server.tls_config(tls.timeout(CONNECT_TIMEOUT)).map_err(internal_error)?;
        }
        server.add_routes(routes).serve_with_incoming(self.incoming).await.map_err(internal_error)
    }
}

/// Returns the root cause of `status`, since tonic's own text is only "transport error".
pub(crate) fn format_status(status: &tonic::Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    causes.last().map_or_else(|| status.message().into(), ToString::to_string)
}

/// Formats `address` as the host of a URL.
pub(crate) fn format_host(address: std::net::IpAddr) -> String {
    match address.to_canonical() {
        std::net::IpAddr::V6(address) => format!("[{address}]"),
        other => other.to_string(),
    }
}
