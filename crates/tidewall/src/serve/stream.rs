//! The kinds of stream that clients come by.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tidewall_server::SharedSocket;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpStream, UnixStream};

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// A way for other threads to write to it, if it has one.
    fn shared(&self) -> Option<Arc<dyn SharedSocket>> {
        None
    }
}

impl Stream for UnixStream {}

impl Stream for tokio_rustls::server::TlsStream<TcpStream> {}

pub(super) struct PlainTcp {
    reader: OwnedReadHalf,
    writer: Arc<Writer>,
}

struct Writer(OwnedWriteHalf);

impl PlainTcp {
    pub(super) fn open(stream: std::net::TcpStream) -> io::Result<Self> {
        let (reader, writer) = TcpStream::from_std(stream)?.into_split();
        Ok(Self { reader, writer: Arc::new(Writer(writer)) })
    }

    #[inline]
    fn poll_write_with(
        &self,
        cx: &mut Context,
        try_write: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let stream = self.writer.0.as_ref();
        loop {
            match try_write(stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => ready!(stream.poll_write_ready(cx))?,
                written => return Poll::Ready(written),
            }
        }
    }
}

impl Stream for PlainTcp {
    fn shared(&self) -> Option<Arc<dyn SharedSocket>> {
        Some(self.writer.clone())
    }
}

impl SharedSocket for Writer {
    fn try_send(&self, bytes: &[u8]) -> usize {
        // The connection meets an error again when it sends the rest.
        self.0.try_write(bytes).unwrap_or(0)
    }
}

impl AsyncRead for PlainTcp {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(cx, buffer)
    }
}

impl AsyncWrite for PlainTcp {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, |stream| stream.try_write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, |stream| stream.try_write_vectored(slices))
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(self.writer.0.as_ref()).shutdown(Shutdown::Write))
    }
}
