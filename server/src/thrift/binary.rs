//! The binary transport: Thrift on a socket, with or without a SASL PLAIN handshake.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::poll_immediate;
use skep_wire::{ApplicationErrorKind, Framing, MessageDecoder, MessageHeader, sasl};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Peer;
use crate::MAX_MESSAGE_BYTES;
use crate::service::{Caller, Service};
use crate::stream::{HANDSHAKE_TIMEOUT, Stream, send_and_close};

/// The maximum message size before a client has authenticated.
const MAX_ANONYMOUS_BYTES: usize = 1 << 20;

const BUFFER_BYTES: usize = 16 << 10;

/// Serves one connection until it closes. As in Hive, the sessions that it opened are then closed.
pub(crate) async fn serve_connection(
    service: Arc<Service>,
    mut stream: Box<dyn Stream>,
    address: String,
    use_sasl: bool,
) -> io::Result<()> {
    let (mut user, mut framing) = (None, Framing::Unframed);
    if use_sasl {
        match timeout(HANDSHAKE_TIMEOUT, log_in(&service, &mut stream, &address)).await? {
            Ok(name) => (user, framing) = (Some(name), Framing::Framed),
            Err(error) => {
                return send_and_close(&mut stream, &sasl::encode_message(sasl::BAD, error.to_string().as_bytes()))
                    .await;
            }
        }
    }
    let mut peer = Peer::new(service.clone(), address, user);
    let result = process_messages(&mut peer, &mut stream, framing).await;
    if service.engine.settings().get("hive.server2.close.session.on.disconnect") != Some("false") {
        for session in peer.opened_sessions.iter().filter_map(Weak::upgrade) {
            service.close_session(&session);
        }
    }
    result
}

async fn log_in(service: &Service, stream: &mut Box<dyn Stream>, address: &str) -> io::Result<String> {
    let mechanism = read_sasl_payload(stream).await?;
    if mechanism != b"PLAIN" {
        let name = String::from_utf8_lossy(&mechanism);
        return Err(io::Error::other(format!(
            "Unsupported mechanism type {name}: this server accepts PLAIN or NOSASL"
        )));
    }
    let payload = read_sasl_payload(stream).await?;
    let (user, password) =
        sasl::parse_plain_credentials(&payload).ok_or_else(|| io::Error::other("No user name was given"))?;
    let mut caller = Caller { user: user.into(), address: address.into() };
    service.log_in(&mut caller, password).await.map_err(|error| io::Error::other(error.message))?;
    stream.write_all(&sasl::encode_message(sasl::COMPLETE, b"")).await?;
    stream.flush().await?;
    Ok(caller.user)
}

async fn read_sasl_payload(stream: &mut Box<dyn Stream>) -> io::Result<Vec<u8>> {
    let mut header = [0; sasl::HEADER_BYTES];
    stream.read_exact(&mut header).await?;
    let Some((sasl::START | sasl::OK | sasl::COMPLETE, length)) = sasl::parse_header(header) else {
        return Err(io::Error::other("Malformed SASL message"));
    };
    let mut payload = vec![0; length];
    stream.read_exact(&mut payload).await?;
    Ok(payload)
}

async fn process_messages(peer: &mut Peer, stream: &mut Box<dyn Stream>, framing: Framing) -> io::Result<()> {
    let mut decoder = MessageDecoder::new(framing, MAX_ANONYMOUS_BYTES);
    let mut buffer = vec![0; BUFFER_BYTES];
    // Replies to pipelined calls are sent in one write, unless that would delay a reply.
    let mut replies = Vec::new();
    loop {
        let is_trusted = peer.user.is_some() || !peer.service.authenticator.is_required();
        let io_timeout = if is_trusted { peer.service.policy.idle_session_timeout * 2 } else { HANDSHAKE_TIMEOUT };
        if is_trusted {
            decoder.set_limit(MAX_MESSAGE_BYTES);
        }
        let next = decoder.pop();
        if !matches!(next, Ok(Some(_))) || replies.len() > BUFFER_BYTES {
            flush_replies(stream, &mut replies, io_timeout).await?;
        }
        let message = match next {
            Ok(Some(message)) => message,
            Ok(None) => {
                let count = timeout(io_timeout, stream.read(&mut buffer)).await??;
                if count == 0 {
                    return Ok(());
                }
                decoder.push(&buffer[..count]);
                continue;
            }
            Err(error) => {
                let call = MessageHeader::read(&mut decoder.buffered_bytes())?;
                return send_and_close(
                    stream,
                    &call.encode_exception(ApplicationErrorKind::ProtocolError, error.to_string(), framing)?,
                )
                .await;
            }
        };
        let mut pending_reply = std::pin::pin!(peer.handle_message(&message, framing));
        let reply = match poll_immediate(&mut pending_reply).await {
            Some(reply) => reply?,
            None => {
                flush_replies(stream, &mut replies, io_timeout).await?;
                // Reading while the call runs detects a disconnect immediately.
                tokio::select! {
                    biased;
                    reply = &mut pending_reply => reply?,
                    count = stream.read(&mut buffer) => match count? {
                        0 => return Ok(()),
                        count => {
                            decoder.push(&buffer[..count]);
                            pending_reply.await?
                        }
                    },
                }
            }
        };
        if replies.is_empty() { replies = reply } else { replies.extend(reply) }
    }
}

async fn flush_replies(stream: &mut Box<dyn Stream>, replies: &mut Vec<u8>, io_timeout: Duration) -> io::Result<()> {
    if replies.is_empty() {
        return Ok(());
    }
    let bytes = std::mem::take(replies);
    timeout(io_timeout, async { stream.write_all(&bytes).await.and(stream.flush().await) }).await?
}
