//! A client's byte stream, as both front ends use it.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

/// The timeout of each step of the TLS and SASL handshakes.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Sends `reply`, then discards the remaining input. Closing a socket with unread input would reset the connection
/// before the client had read the reply.
pub(crate) async fn send_and_close(stream: &mut impl Stream, reply: &[u8]) -> io::Result<()> {
    let send = async {
        stream.write_all(reply).await?;
        stream.shutdown().await?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await.map(drop)
    };
    timeout(Duration::from_secs(2), send).await?
}
