//! Limits how much is read from a connection's socket, since the driver buffers whatever it can read.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tidewall_shield::Allowance;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::sync::Notify;

use crate::sql::Fault;

const MIN_STEP: usize = 64 << 10;
/// The driver's buffer doubles as it grows, and is held twice while it moves.
const ROW_COPIES: usize = 2;

#[derive(Default)]
pub(super) struct ReadThrottle {
    state: Mutex<State>,
    credit_exhausted: Notify,
}

#[derive(Default)]
struct State {
    /// The bytes that may still be read, if they are limited.
    credit: Option<usize>,
    /// The connection's task, while it waits for credit.
    reader: Option<Waker>,
}

impl ReadThrottle {
    fn set_credit(&self, credit: Option<usize>) {
        let mut state = self.state.lock();
        state.credit = credit;
        if let Some(reader) = state.reader.take() {
            reader.wake();
        }
    }

    pub(super) fn remove_limit(&self) {
        self.set_credit(None);
    }

    pub(super) fn is_limiting(&self) -> bool {
        self.state.lock().credit.is_some()
    }

    async fn until_reader_waits(&self) {
        while self.state.lock().reader.is_none() {
            self.credit_exhausted.notified().await;
        }
    }
}

/// Lets one result be read as far as its query's allowance goes.
pub(super) struct ResultReader<'a> {
    throttle: &'a ReadThrottle,
    allowance: Allowance,
    step: usize,
}

impl<'a> ResultReader<'a> {
    pub(super) fn begin(throttle: &'a ReadThrottle, allowance: Allowance) -> Self {
        throttle.set_credit((!allowance.is_unlimited()).then_some(MIN_STEP));
        Self { throttle, allowance, step: MIN_STEP }
    }

    /// Gives credit only while `message` waits for it, so the driver is never more than a step ahead.
    pub(super) async fn next<T>(&mut self, message: impl Future<Output = T>) -> Result<T, Fault> {
        let mut message = std::pin::pin!(message);
        // The last step may have brought the start of this message.
        let mut buffered = self.step;
        loop {
            tokio::select! {
                biased;
                message = &mut message => return Ok(message),
                () = self.throttle.until_reader_waits() => {}
            }
            self.step = MIN_STEP.max(buffered / 8);
            buffered += self.step;
            self.allowance.hold_buffers(ROW_COPIES * buffered).await?;
            self.throttle.set_credit(Some(self.step));
        }
    }
}

pub(super) struct ThrottledSocket<S> {
    socket: Take<S>,
    throttle: Arc<ReadThrottle>,
}

impl<S: AsyncRead> ThrottledSocket<S> {
    pub(super) fn new(socket: S, throttle: Arc<ReadThrottle>) -> Self {
        Self { socket: socket.take(0), throttle }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ThrottledSocket<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { socket, throttle } = self.get_mut();
        let mut state = throttle.state.lock();
        let Some(credit) = state.credit else { return Pin::new(socket.get_mut()).poll_read(cx, buf) };
        if credit == 0 {
            state.reader = Some(cx.waker().clone());
            throttle.credit_exhausted.notify_one();
            return Poll::Pending;
        }
        socket.set_limit(credit as u64);
        let read = Pin::new(&mut *socket).poll_read(cx, buf);
        state.credit = Some(socket.limit() as usize);
        read
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for ThrottledSocket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(self.socket.get_mut()).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.socket.get_mut()).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.socket.get_mut()).poll_shutdown(cx)
    }
}
