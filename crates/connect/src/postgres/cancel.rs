//! Cancel requests that wait for the server to hang up, as libpq's do.
//!
//! The driver's own close at once. pgbouncer then drops the request, and version 1.18 crashes.
//!
//! A request carries the session's secret key, so a server that a balancer picks by mistake ignores it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::TryFutureExt;
use futures_util::future::MapOk;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres::{CancelToken, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::socket;
use super::url::Endpoint;
use crate::socket::Socket;
use crate::sql::Fault;

#[derive(Clone)]
pub(crate) struct Canceller {
    pub(super) token: CancelToken,
    /// The exact server that holds the session, since a host name may resolve to several.
    pub(super) endpoint: Endpoint,
    pub(super) tls: MakeRustlsConnect,
}

impl Canceller {
    pub(super) async fn cancel(&self) -> Result<(), Fault> {
        let opened = socket::open(&self.endpoint, &Config::new()).await;
        let (socket, name) = opened.map_err(|error| Fault::Unreachable(error.to_string()))?;
        let Ok(tls) =
            MakeTlsConnect::<WaitForClose<Box<dyn Socket>>>::make_tls_connect(&mut self.tls.clone(), name);
        Ok(socket::erased(self.token.cancel_query_raw(WaitForClose(socket), WaitForClose(tls))).await?)
    }
}

/// A stream whose shutdown waits for the peer's, or a TLS connector that makes such streams.
struct WaitForClose<T>(T);

impl<S: AsyncRead + Unpin> AsyncRead for WaitForClose<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for WaitForClose<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A cancel gets no reply, so a read ends only when the server has hung up, cleanly or not.
        let _hung_up = ready!(self.poll_read(cx, &mut ReadBuf::new(&mut [0])));
        Poll::Ready(Ok(()))
    }
}

impl<S: TlsStream + Unpin> TlsStream for WaitForClose<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.channel_binding()
    }
}

impl<S, T: TlsConnect<S>> TlsConnect<S> for WaitForClose<T> {
    type Stream = WaitForClose<T::Stream>;
    type Error = T::Error;
    type Future = MapOk<T::Future, fn(T::Stream) -> Self::Stream>;

    fn connect(self, stream: S) -> Self::Future {
        self.0.connect(stream).map_ok(WaitForClose)
    }
}
