//! Accepts connections. A client that uses the wrong port or transport gets an error in its own protocol.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use skep_types::Result;
use skep_wire::{ApplicationErrorKind, Framing, MessageHeader, sasl};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::service::Service;
use crate::stream::{HANDSHAKE_TIMEOUT, Stream, send_and_close};
use crate::{Addresses, Network, http, thrift, tls};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Port {
    Thrift,
    Http,
}

/// A client's protocol, as identified by its first byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Sasl,
    RawThrift,
    Tls,
    Http,
}

pub(crate) struct Acceptor {
    service: Arc<Service>,
    tls: Option<TlsAcceptor>,
    router: axum::Router,
    addresses: Addresses,
}

impl Acceptor {
    pub fn new(service: Arc<Service>, network: &Network, addresses: Addresses) -> Result<Self> {
        let router = http::create_router(service.clone(), network);
        Ok(Self { service, tls: network.tls.as_ref().map(tls::create_acceptor).transpose()?, router, addresses })
    }

    pub async fn accept_connections(self: Arc<Self>, listener: TcpListener, port: Port) {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let acceptor = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = acceptor.serve_connection(socket, peer.to_string(), port).await {
                            tracing::debug!("connection from {peer}: {error}");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn serve_connection(&self, socket: TcpStream, peer: String, port: Port) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut stream: BufReader<Box<dyn Stream>> = BufReader::new(Box::new(socket));
        let permit = self.service.connections.try_acquire();
        let handshake_timeout = if permit.is_ok() { HANDSHAKE_TIMEOUT } else { Duration::from_secs(1) };
        let mut protocol = timeout(handshake_timeout, detect_protocol(&mut stream)).await??;
        if let Some(tls) = &self.tls {
            if protocol != Protocol::Tls {
                return reject_connection(
                    stream,
                    protocol,
                    400,
                    "This server needs TLS: use ssl=true in a JDBC URL, or https://",
                )
                .await;
            }
            stream = BufReader::new(Box::new(timeout(handshake_timeout, tls.accept(stream)).await??));
            protocol = timeout(handshake_timeout, detect_protocol(&mut stream)).await??;
        }
        if permit.is_err() {
            let message = format!("The server has its limit of {} connections", self.service.policy.max_connections);
            return reject_connection(stream, protocol, 503, &message).await;
        }
        let (thrift, http) = (self.addresses.thrift.port(), self.addresses.http.port());
        match (port, protocol) {
            (Port::Thrift, Protocol::Sasl | Protocol::RawThrift) => {
                thrift::binary::serve_connection(
                    self.service.clone(),
                    Box::new(stream),
                    peer,
                    protocol == Protocol::Sasl,
                )
                .await
            }
            (Port::Http, Protocol::Http) => http::serve_connection(self.router.clone(), Box::new(stream), peer).await,
            _ => {
                let message = format!("Wrong port: binary Thrift is on port {thrift}, and HTTP on port {http}");
                reject_connection(stream, protocol, 400, &message).await
            }
        }
    }
}

async fn detect_protocol(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Protocol> {
    match stream.fill_buf().await?.first() {
        None => Err(io::ErrorKind::UnexpectedEof.into()),
        Some(&sasl::START) => Ok(Protocol::Sasl),
        Some(0x80) => Ok(Protocol::RawThrift),
        Some(0x16) => Ok(Protocol::Tls),
        Some(_) => Ok(Protocol::Http),
    }
}

async fn reject_connection(
    mut stream: BufReader<Box<dyn Stream>>,
    protocol: Protocol,
    status: u16,
    message: &str,
) -> io::Result<()> {
    let reply = match protocol {
        Protocol::Sasl => sasl::encode_message(sasl::BAD, message.as_bytes()),
        Protocol::RawThrift => MessageHeader::read(&mut stream.buffer())?.encode_exception(
            ApplicationErrorKind::ProtocolError,
            message.into(),
            Framing::Unframed,
        )?,
        // A fatal handshake_failure alert. TLS alerts cannot carry a message.
        Protocol::Tls => vec![0x15, 3, 3, 0, 2, 2, 40],
        Protocol::Http => {
            let headers =
                format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", message.len() + 1);
            format!("HTTP/1.1 {status} {message}\r\n{headers}\r\n\r\n{message}\n").into_bytes()
        }
    };
    send_and_close(&mut stream, &reply).await
}
