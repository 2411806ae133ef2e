//! The client's transports: a socket, or HTTP.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use skep_wire::{Framing, MessageDecoder, sasl};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, crypto};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::{Error, Result, Url};

const MAX_REPLY_BYTES: usize = i32::MAX as usize;

pub(crate) trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub(crate) enum Transport {
    Socket { stream: Box<dyn Stream>, framing: Framing, decoder: MessageDecoder, buffer: Vec<u8> },
    Http { agent: ureq::Agent, url: String, authorization: String, replies: VecDeque<Vec<u8>> },
}

impl Transport {
    pub fn open(url: &Url) -> Result<Self> {
        if let Some(path) = &url.http_path {
            return Self::open_http(url, path);
        }
        let host = url.host.trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, url.port))?;
        socket.set_nodelay(true)?;
        let mut stream: Box<dyn Stream> =
            if url.tls { Box::new(wrap_in_tls(socket, host, url)?) } else { Box::new(socket) };
        if !url.sasl {
            return Ok(Self::from_stream(stream, Framing::Unframed));
        }
        stream.write_all(&sasl::encode_plain_login(&url.user, &url.password))?;
        let mut header = [0; sasl::HEADER_BYTES];
        stream.read_exact(&mut header)?;
        let (status, length) =
            sasl::parse_header(header).ok_or_else(|| Error::new("The server does not speak SASL here"))?;
        let mut payload = vec![0; length];
        stream.read_exact(&mut payload)?;
        match status {
            sasl::COMPLETE => Ok(Self::from_stream(stream, Framing::Framed)),
            _ => Err(Error::new(String::from_utf8_lossy(&payload))),
        }
    }

    pub fn from_stream(stream: Box<dyn Stream>, framing: Framing) -> Self {
        Self::Socket {
            stream,
            framing,
            decoder: MessageDecoder::new(framing, MAX_REPLY_BYTES),
            buffer: vec![0; 256 << 10],
        }
    }

    fn open_http(url: &Url, path: &str) -> Result<Self> {
        // A redirect would turn the POST into a GET, and as with JDBC no proxy is taken from the environment.
        let mut config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        if url.tls {
            let roots: Vec<_> =
                load_root_certificates(url)?.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
            config = config.tls_config(TlsConfig::builder().root_certs(RootCerts::new_with_certs(&roots)).build());
        }
        Ok(Self::Http {
            agent: config.build().into(),
            url: format!("{}://{}:{}/{path}", if url.tls { "https" } else { "http" }, url.host, url.port),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", url.user, url.password))),
            replies: VecDeque::new(),
        })
    }

    pub fn framing(&self) -> Framing {
        match self {
            Self::Socket { framing, .. } => *framing,
            Self::Http { .. } => Framing::Unframed,
        }
    }

    /// Sends calls, whose replies [`Self::receive`] returns in order. If an HTTP request fails, no reply is queued.
    pub fn send(&mut self, messages: &[Vec<u8>]) -> Result<()> {
        match self {
            Self::Socket { stream, .. } => Ok(stream.write_all(&messages.concat()).and_then(|()| stream.flush())?),
            Self::Http { agent, url, authorization, replies } => {
                let responses = messages.iter().map(|message| post_message(agent, url, authorization, message));
                replies.extend(responses.collect::<Result<Vec<_>>>()?);
                Ok(())
            }
        }
    }

    pub fn receive(&mut self) -> Result<Vec<u8>> {
        match self {
            Self::Socket { stream, decoder, buffer, .. } => loop {
                if let Some(reply) = decoder.pop()? {
                    return Ok(reply);
                }
                match stream.read(buffer)? {
                    0 => return Err(Error::new("The server closed the connection")),
                    count => decoder.push(&buffer[..count]),
                }
            },
            Self::Http { replies, .. } => replies.pop_front().ok_or_else(|| Error::new("No call awaits a reply")),
        }
    }
}

fn post_message(agent: &ureq::Agent, url: &str, authorization: &str, message: &[u8]) -> Result<Vec<u8>> {
    let request = agent.post(url).content_type("application/x-thrift").header("Authorization", authorization);
    let mut response = request.header("X-XSRF-HEADER", "true").send(message).map_err(Error::new)?;
    let body = response.body_mut().with_config().limit(MAX_REPLY_BYTES as u64).read_to_vec().map_err(Error::new)?;
    if !response.status().is_success() {
        return Err(Error::new(format!("HTTP {}: {}", response.status(), String::from_utf8_lossy(&body).trim())));
    }
    Ok(body)
}

fn wrap_in_tls(socket: TcpStream, host: &str, url: &Url) -> Result<StreamOwned<ClientConnection, TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(load_root_certificates(url)?);
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
    let config = builder.with_safe_default_protocol_versions().map_err(Error::new)?.with_root_certificates(roots);
    let name = ServerName::try_from(host.to_string()).map_err(Error::new)?;
    let connection = ClientConnection::new(Arc::new(config.with_no_client_auth()), name).map_err(Error::new)?;
    Ok(StreamOwned::new(connection, socket))
}

fn load_root_certificates(url: &Url) -> Result<Vec<CertificateDer<'static>>> {
    let Some(file) = &url.certificate else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    certificates.map_err(|error| Error::new(format!("{}: {error}", file.display())))
}
