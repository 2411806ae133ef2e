//! TLS for both ports.

use std::path::PathBuf;
use std::sync::Arc;

use skep_types::{Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

/// PEM files.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    /// The server's certificate, then any intermediate ones.
    pub certificates: PathBuf,
    pub key: PathBuf,
}

pub(crate) fn create_acceptor(TlsFiles { certificates, key }: &TlsFiles) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificates).and_then(Iterator::collect);
    let chain = chain.map_err(|error| Error::execution(format!("{}: {error}", certificates.display())))?;
    let key =
        PrivateKeyDer::from_pem_file(key).map_err(|error| Error::execution(format!("{}: {error}", key.display())))?;
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| Error::execution(format!("The TLS certificate and key cannot be used: {error}")))?;
    Ok(Arc::new(config).into())
}
