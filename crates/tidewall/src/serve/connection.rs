//! One client's socket: a read, a run of its commands, a write.
//!
//! Both buffers belong to the thread, and only what is left over is kept by the connection. A client may
//! send a whole pipeline before it reads, so when replies back up its commands pause but reading goes on.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tidewall_resp::Output;
use tidewall_server::{Client, Server, Session, Stop};
use tidewall_store::{Charge, Purpose};
use tokio::io::{AsyncWriteExt, ReadBuf};

use super::backlog::{InputBuffer, OutputQueue};
use super::stream::Stream;

/// As much as a session runs at a time.
const READ_SIZE: usize = 128 << 10;
/// Commands pause once more output than this is unsent, unless the buffered input is larger still.
const OUTPUT_HIGH_WATER: usize = 64 << 10;
/// A growing buffer of up to this size, plus a sixteenth of the limit, is copied without reserving memory: it fits
/// in the margin above the limit.
const UNRESERVED_COPY_LEN: usize = 2 << 20;
/// How long a client that is being closed has to take its last replies.
const LINGER: Duration = Duration::from_secs(10);
/// A half-closed connection looks like a closed one, so its loads stay queued for this long.
const HALF_CLOSE_GRACE: Duration = Duration::from_millis(100);
/// When the server stops, loads, barriers and forwarded commands get this long. It is above the default `timeout`.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// And what a client has sent by then is still read, up to this many times [`READ_SIZE`].
const LAST_READS: usize = 8;

thread_local! {
    static SCRATCH: RefCell<(Box<[u8]>, Output)> = RefCell::new((vec![0; READ_SIZE].into(), Output::default()));
}

/// Keeps a client on the server's list for as long as its task lives.
pub(super) struct Registration {
    pub server: Arc<Server>,
    pub client: Arc<Client>,
    pub _charge: Charge,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.server.clients.unregister(&self.client);
    }
}

/// `opening` gives the stream on the thread that will serve it.
pub(super) async fn serve<S: Stream>(
    opening: impl Future<Output = io::Result<S>>,
    registration: Registration,
) {
    let server = &*registration.server;
    let client = &registration.client;
    let served = async {
        let mut connection = Connection {
            stream: opening.await?,
            server,
            client,
            pending_input: InputBuffer::default(),
            unsent: OutputQueue::default(),
            charge: server.budget().charge(Purpose::Clients, 0),
            session_memory: 0,
            has_work: false,
            is_input_closed: false,
            is_draining: false,
        };
        let mut session = Session::new(server, Arc::clone(client));
        if let Err(error) = connection.run_until_closed(&mut session).await {
            if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) {
                tokio::time::timeout(LINGER, session.finish_forwarding()).await?;
            }
            return Err(error);
        }
        drop(session);
        tokio::time::timeout(LINGER, connection.close()).await?
    };
    if let Err(error) = served.await {
        tracing::debug!("a connection ended: {error}");
    }
}

struct Connection<'s, S> {
    stream: S,
    server: &'s Server,
    client: &'s Client,
    pending_input: InputBuffer,
    unsent: OutputQueue,
    charge: Charge,
    session_memory: usize,
    /// The input may hold whole requests that have not run.
    has_work: bool,
    /// The client has sent all that it will.
    is_input_closed: bool,
    /// The server is stopping, and takes no more requests.
    is_draining: bool,
}

impl<S: Stream> Connection<'_, S> {
    async fn run_until_closed(&mut self, session: &mut Session<'_>) -> io::Result<()> {
        self.client.set_waker(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        let clients = &self.server.clients;
        let draining = poll_fn(|_| if clients.is_draining() { Poll::Ready(()) } else { Poll::Pending });
        tokio::select! {
            biased;
            served = self.serve_requests(session) => return served,
            () = draining => {}
        }
        // Boxed, so that it takes no room in every connection's task.
        Box::pin(self.drain(session)).await
    }

    /// Runs the requests that have come, for a bounded time.
    async fn drain(&mut self, session: &mut Session<'_>) -> io::Result<()> {
        for _ in 0..LAST_READS {
            let read = |cx: &mut Context| Poll::Ready(self.poll_buffer_input(cx));
            let Poll::Ready(buffered) = poll_fn(read).await else { break };
            buffered?;
        }
        self.is_draining = true;
        self.has_work = true;
        session.begin_stopping();
        if let Ok(served) = tokio::time::timeout(DRAIN_TIMEOUT, self.serve_requests(session)).await {
            return served;
        }
        let mut output = Output::default();
        session.refuse_rest(self.pending_input.as_slice(), &mut output);
        poll_fn(|cx| Poll::Ready(self.send(cx, &mut output))).await
    }

    fn takes_requests(&self) -> bool {
        !self.is_input_closed && !self.is_draining
    }

    /// It is safe to cancel.
    async fn serve_requests(&mut self, session: &mut Session<'_>) -> io::Result<()> {
        loop {
            match poll_fn(|cx| self.poll_requests(cx, session)).await? {
                Stop::Close => return Ok(()),
                Stop::NeedsInput if !self.takes_requests() => return poll_fn(|cx| self.poll_flush(cx)).await,
                Stop::NeedsInput | Stop::Yield => tokio::task::yield_now().await,
                Stop::Waiting if self.is_input_closed && session.is_blocked() => return Ok(()),
                Stop::Waiting => self.await_loads(session).await?,
            }
        }
    }

    /// Serves requests as they come. It returns only for a load, an end, or to let other connections run.
    fn poll_requests(&mut self, cx: &mut Context, session: &mut Session) -> Poll<io::Result<Stop>> {
        SCRATCH.with_borrow_mut(|(input, output)| {
            if !output.is_empty() {
                // A command panicked on this thread, and these replies are another client's.
                *output = Output::default();
            }
            loop {
                let _ = self.poll_flush(cx)?;
                let read = self.poll_read(cx, input)?;
                let new_input = if let Poll::Ready(len) = read { &input[..len] } else { &[] };
                self.has_work |= session.poll_relay(cx, self.is_input_closed);
                self.has_work |= !new_input.is_empty() || self.client.has_pushes();
                if !self.has_work {
                    let is_over = !self.takes_requests() && !session.owes_replies();
                    return if is_over { Poll::Ready(Ok(Stop::NeedsInput)) } else { Poll::Pending };
                }
                if self.unsent.len() > OUTPUT_HIGH_WATER.max(self.pending_input.as_slice().len()) {
                    session.forget_loads();
                    self.buffer_input(new_input)?;
                    // Unless input came, there is nothing to do until the socket takes more.
                    return if new_input.is_empty() { Poll::Pending } else { Poll::Ready(Ok(Stop::Yield)) };
                }
                let stop = self.run(session, new_input, output);
                self.send(cx, output)?;
                let stop = stop?;
                self.has_work = stop != Stop::NeedsInput;
                self.session_memory = session.memory();
                if let Err(error) = self.try_charge(self.pending_input.memory()) {
                    self.server.note_evicted(self.client);
                    return Poll::Ready(Err(error));
                }
                if stop != Stop::NeedsInput || new_input.len() == input.len() {
                    return Poll::Ready(Ok(stop));
                }
            }
        })
    }

    #[inline]
    fn run(&mut self, session: &mut Session, new_input: &[u8], output: &mut Output) -> io::Result<Stop> {
        if !self.pending_input.as_slice().is_empty() {
            return self.run_with_backlog(session, new_input, output);
        }
        let (mut done, stop) = session.run(new_input, output);
        if stop == Stop::Close || done == new_input.len() {
            return Ok(stop);
        }
        done += self.refuse_if_too_large(session, &new_input[done..], output);
        self.buffer_input(&new_input[done..])?;
        Ok(stop)
    }

    fn run_with_backlog(
        &mut self,
        session: &mut Session,
        new_input: &[u8],
        output: &mut Output,
    ) -> io::Result<Stop> {
        if self.try_buffer_input(new_input, session.announced()).is_err() {
            // One request that is too large for memory is refused, and the connection goes on.
            if session.refuse_unfinished(output) {
                self.pending_input.consume(session.run(self.pending_input.as_slice(), output).0);
            }
            self.buffer_input(new_input)?;
        }
        let (done, stop) = session.run(self.pending_input.as_slice(), output);
        self.pending_input.consume(done);
        self.pending_input.consume(self.refuse_if_too_large(session, self.pending_input.as_slice(), output));
        Ok(stop)
    }

    /// Refuses a request as soon as its announced size rules it out, and gives the bytes skipped.
    fn refuse_if_too_large(&self, session: &mut Session, unfinished: &[u8], output: &mut Output) -> usize {
        let is_refused =
            session.announced() > self.server.clients_share() && session.refuse_unfinished(output);
        if is_refused { session.run(unfinished, output).0 } else { 0 }
    }

    /// Keeps reading and writing while the command waits, so that earlier replies are sent and a disconnect is
    /// noticed.
    async fn await_loads(&mut self, session: &mut Session<'_>) -> io::Result<()> {
        self.client.note_loading(true);
        loop {
            if self.is_input_closed && tokio::time::timeout(HALF_CLOSE_GRACE, session.wait()).await.is_err() {
                session.leave_loads();
            }
            let socket = self.stream.shared().filter(|_| self.unsent.len() == 0);
            let loan =
                socket.and_then(|socket| session.lend_socket(socket, self.pending_input.as_slice().len()));
            let buffer = |cx: &mut Context| {
                let _ = self.poll_flush(cx)?;
                if self.client.has_pushes() && self.unsent.len() == 0 {
                    return Poll::Ready(Ok(()));
                }
                self.poll_buffer_input(cx)
            };
            tokio::select! {
                biased;
                () = session.wait() => break,
                buffered = poll_fn(buffer) => buffered?,
            }
            drop(loan);
            if session.awaits_lease()
                || self.client.has_pushes()
                || self.is_input_closed && session.is_blocked()
            {
                break;
            }
        }
        self.client.note_loading(false);
        Ok(())
    }

    /// Reads once, and keeps the input for later.
    fn poll_buffer_input(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        SCRATCH.with_borrow_mut(|(input, _)| {
            let len = ready!(self.poll_read(cx, input))?;
            Poll::Ready(self.buffer_input(&input[..len]))
        })
    }

    /// Sends what is left. Closing with input unread would reset the connection, and might lose the last reply.
    async fn close(&mut self) -> io::Result<()> {
        self.pending_input = InputBuffer::default();
        poll_fn(|cx| self.poll_flush(cx)).await?;
        self.stream.shutdown().await?;
        self.server.clients.unregister(self.client);
        while !self.is_input_closed {
            poll_fn(|cx| SCRATCH.with_borrow_mut(|(input, _)| self.poll_socket(cx, input))).await?;
        }
        Ok(())
    }

    /// Gives 0 once, at the end of the input, and is pending ever after.
    #[inline]
    fn poll_read(&mut self, cx: &mut Context, input: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.takes_requests() { self.poll_socket(cx, input) } else { Poll::Pending }
    }

    #[inline]
    fn poll_socket(&mut self, cx: &mut Context, input: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut input = ReadBuf::new(input);
        match ready!(Pin::new(&mut self.stream).poll_read(cx, &mut input)) {
            // Few TLS clients announce their end, and a request that was cut short never runs anyway.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
            read => read?,
        }
        self.is_input_closed = input.filled().is_empty();
        self.client.note_traffic(input.filled().len(), 0);
        Poll::Ready(Ok(input.filled().len()))
    }

    /// Empties `output`, into the socket if it can.
    #[inline]
    fn send(&mut self, cx: &mut Context, output: &mut Output) -> io::Result<()> {
        let written = match output.contiguous().filter(|bytes| self.unsent.len() == 0 && !bytes.is_empty()) {
            Some(bytes) => Pin::new(&mut self.stream).poll_write(cx, bytes),
            None => Poll::Pending,
        };
        let sent = if let Poll::Ready(Ok(sent)) = written { sent } else { 0 };
        self.client.note_traffic(0, sent);
        output.drain(sent, |chunk| self.unsent.push(chunk));
        let _ = written?;
        let _ = self.poll_flush(cx)?;
        Ok(())
    }

    #[inline(always)]
    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.unsent.len() > 0 {
            ready!(self.poll_send_unsent(cx))?;
        }
        // TLS may still hold records that the socket did not take. A plain socket has nothing to do.
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    #[inline(never)]
    fn poll_send_unsent(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.unsent.len() > 0 {
            let sent = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, &self.unsent.slices()))?;
            self.client.note_traffic(0, sent);
            self.unsent.consume(sent);
            self.charge.set(self.charge.bytes().min(self.memory_with(self.pending_input.memory())));
            self.client.note_buffers(self.pending_input.memory(), self.unsent.len());
        }
        Poll::Ready(Ok(()))
    }

    /// Buffers input that cannot run yet. An error closes the connection.
    fn buffer_input(&mut self, input: &[u8]) -> io::Result<()> {
        let buffered = self.try_buffer_input(input, 0);
        if buffered.is_err() {
            self.server.note_evicted(self.client);
        }
        buffered
    }

    fn try_buffer_input(&mut self, input: &[u8], announced: usize) -> io::Result<()> {
        if (self.pending_input.as_slice().len() + input.len()) as u64
            > self.server.settings().client_query_buffer_limit
        {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let capacity = self.pending_input.capacity_for(input.len(), announced);
        self.try_charge(capacity)?;
        let _room = (capacity > self.pending_input.memory()).then(|| self.reserve_for_copy()).transpose()?;
        self.pending_input.push(input, capacity);
        Ok(())
    }

    /// A buffer that grows may be copied, and a large one must not pass the limit while it is held twice.
    fn reserve_for_copy(&self) -> io::Result<Option<Charge>> {
        let shield = &self.server.shield;
        let len = self.pending_input.as_slice().len();
        let is_large =
            self.server.budget().limit().is_some_and(|limit| len > UNRESERVED_COPY_LEN + limit / 16);
        let room = is_large.then(|| shield.store().reserve(Purpose::Pending, len, shield.now()));
        room.transpose().map_err(|_| ErrorKind::OutOfMemory.into())
    }

    /// Charges the connection's buffers to the clients' share of memory.
    #[inline]
    fn try_charge(&mut self, input_memory: usize) -> io::Result<()> {
        let memory = self.memory_with(input_memory);
        let charged = self.charge.bytes();
        if memory > charged {
            self.server
                .make_buffer_room(self.client, memory - charged)
                .map_err(|_| ErrorKind::OutOfMemory)?;
        }
        self.charge.set(memory);
        self.client.note_buffers(input_memory, self.unsent.len());
        Ok(())
    }

    #[inline]
    fn memory_with(&self, input_memory: usize) -> usize {
        input_memory + self.unsent.memory() + self.session_memory
    }
}
