//! Handing the driver a stream that is ready, with or without TLS.
//!
//! The driver is told to begin TLS without asking the server, and is given a connector that does nothing.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::socket::CertificateHash;

pub(super) struct Handover(pub CertificateHash, pub Closing);

/// What shutting the stream down does.
#[derive(Clone, Copy)]
pub(super) enum Closing {
    AtOnce,
    /// It only waits for the server to hang up.
    ByServer,
}

pub(super) struct DriverStream<S> {
    socket: S,
    certificate_hash: CertificateHash,
    closing: Closing,
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsConnect<S> for Handover {
    type Stream = DriverStream<S>;
    type Error = Infallible;
    type Future = Ready<Result<DriverStream<S>, Infallible>>;

    fn connect(self, socket: S) -> Self::Future {
        ready(Ok(DriverStream { socket, certificate_hash: self.0, closing: self.1 }))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream for DriverStream<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.certificate_hash.clone().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for DriverStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for DriverStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.closing {
            Closing::AtOnce => Pin::new(&mut self.socket).poll_shutdown(cx),
            Closing::ByServer => {
                // A cancel gets no reply, so a read ends only when the server has hung up, cleanly or not.
                let _hung_up = ready!(self.poll_read(cx, &mut ReadBuf::new(&mut [0])));
                Poll::Ready(Ok(()))
            }
        }
    }
}

/// Hides the future's type. The compiler cannot show that an async function is `Send` while it awaits one that is
/// generic over a boxed socket.
pub(super) fn erased<'a, T>(
    future: impl Future<Output = T> + Send + 'a,
) -> Pin<Box<dyn Future<Output = T> + Send + 'a>> {
    Box::pin(future)
}
