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
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::backlog::{Unrun, Unsent};

const READ_SIZE: usize = 64 << 10;
/// Commands pause once more than this is unsent, unless they are themselves the larger backlog.
const BACKED_UP: usize = 64 << 10;
/// A copy of this much, and of a sixteenth of the limit, fits in the margin above the limit.
const FREELY_MOVED: usize = 2 << 20;
/// How long a client that is being closed has to take its last replies.
const LINGER: Duration = Duration::from_secs(10);
/// A client that has only stopped sending looks like one that has left, so its loads keep their places this long.
const PRESUMED_GONE: Duration = Duration::from_millis(100);

thread_local! {
    static SCRATCH: RefCell<(Box<[u8]>, Output)> = RefCell::new((vec![0; READ_SIZE].into(), Output::default()));
}

/// Keeps a client on the server's list for as long as its task lives.
pub(super) struct Admitted {
    pub server: Arc<Server>,
    pub client: Arc<Client>,
    pub _charge: Charge,
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.server.clients.unregister(&self.client);
    }
}

/// `opening` gives the stream on the thread that will serve it.
pub(super) async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    opening: impl Future<Output = io::Result<S>>,
    admitted: Admitted,
) {
    let (server, client) = (&*admitted.server, &admitted.client);
    let served = async {
        let mut link = Link {
            stream: opening.await?,
            server,
            client,
            unrun: Unrun::default(),
            unsent: Unsent::default(),
            charge: server.budget().charge(Purpose::Clients, 0),
            session_memory: 0,
            has_work: false,
            has_ended: false,
        };
        let mut session = Session::new(server, Arc::clone(client));
        if let Err(error) = link.converse(&mut session).await {
            if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) {
                tokio::time::timeout(LINGER, session.finish_forwarding()).await?;
            }
            return Err(error);
        }
        drop(session);
        tokio::time::timeout(LINGER, link.close()).await?
    };
    if let Err(error) = served.await {
        tracing::debug!("a connection ended: {error}");
    }
}

struct Link<'s, S> {
    stream: S,
    server: &'s Server,
    client: &'s Client,
    unrun: Unrun,
    unsent: Unsent,
    charge: Charge,
    session_memory: usize,
    /// The input may hold whole requests that have not run.
    has_work: bool,
    /// The client has sent all that it will.
    has_ended: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Link<'_, S> {
    async fn converse(&mut self, session: &mut Session<'_>) -> io::Result<()> {
        self.client.set_waker(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        loop {
            match poll_fn(|cx| self.poll_turn(cx, session)).await? {
                Stop::Close => return Ok(()),
                Stop::NeedsInput if self.has_ended => return poll_fn(|cx| self.poll_flush(cx)).await,
                Stop::NeedsInput | Stop::TurnOver => tokio::task::yield_now().await,
                Stop::Loading if self.has_ended && session.is_blocked() => return Ok(()),
                Stop::Loading => self.await_loads(session).await?,
            }
        }
    }

    /// Serves requests as they come. It returns only for a load, an end, or to let other connections run.
    fn poll_turn(&mut self, cx: &mut Context, session: &mut Session) -> Poll<io::Result<Stop>> {
        SCRATCH.with_borrow_mut(|(input, output)| {
            if !output.is_empty() {
                // A command panicked on this thread, and these replies are another client's.
                *output = Output::default();
            }
            loop {
                let _ = self.poll_flush(cx)?;
                let read = self.poll_read(cx, input)?;
                let fresh = if let Poll::Ready(len) = read { &input[..len] } else { &[] };
                self.has_work |= session.poll_relay(cx, self.has_ended);
                self.has_work |= !fresh.is_empty() || self.client.has_mail();
                if !self.has_work {
                    let is_over = self.has_ended && !session.owes_replies();
                    return if is_over { Poll::Ready(Ok(Stop::NeedsInput)) } else { Poll::Pending };
                }
                if self.unsent.len() > BACKED_UP.max(self.unrun.as_slice().len()) {
                    session.forget_loads();
                    self.keep(fresh)?;
                    // Unless input came, there is nothing to do until the socket takes more.
                    return if fresh.is_empty() { Poll::Pending } else { Poll::Ready(Ok(Stop::TurnOver)) };
                }
                let stop = self.run(session, fresh, output);
                self.send(cx, output)?;
                let stop = stop?;
                self.has_work = stop != Stop::NeedsInput;
                self.session_memory = session.memory();
                self.try_account(self.unrun.memory())
                    .inspect_err(|_| self.server.note_evicted(self.client))?;
                if stop != Stop::NeedsInput || fresh.len() == input.len() {
                    return Poll::Ready(Ok(stop));
                }
            }
        })
    }

    #[inline]
    fn run(&mut self, session: &mut Session, fresh: &[u8], output: &mut Output) -> io::Result<Stop> {
        if !self.unrun.as_slice().is_empty() {
            return self.run_with_backlog(session, fresh, output);
        }
        let (mut done, stop) = session.run(fresh, output);
        if stop == Stop::Close || done == fresh.len() {
            return Ok(stop);
        }
        done += self.refuse_if_hopeless(session, &fresh[done..], output);
        self.keep(&fresh[done..])?;
        Ok(stop)
    }

    fn run_with_backlog(
        &mut self,
        session: &mut Session,
        fresh: &[u8],
        output: &mut Output,
    ) -> io::Result<Stop> {
        if self.try_keep(fresh, session.announced()).is_err() {
            // One request that is too large for memory is refused, and the connection goes on.
            if session.refuse_unfinished(output) {
                self.unrun.consume(session.run(self.unrun.as_slice(), output).0);
            }
            self.keep(fresh)?;
        }
        let (done, stop) = session.run(self.unrun.as_slice(), output);
        self.unrun.consume(done);
        self.unrun.consume(self.refuse_if_hopeless(session, self.unrun.as_slice(), output));
        Ok(stop)
    }

    /// Refuses a request as soon as its announced size rules it out, and gives the bytes passed over.
    fn refuse_if_hopeless(&self, session: &mut Session, unfinished: &[u8], output: &mut Output) -> usize {
        let is_refused =
            session.announced() > self.server.clients_share() && session.refuse_unfinished(output);
        if is_refused { session.run(unfinished, output).0 } else { 0 }
    }

    /// Goes on reading and writing meanwhile, so that earlier replies are not held up and a departure is seen.
    async fn await_loads(&mut self, session: &mut Session<'_>) -> io::Result<()> {
        self.client.note_loading(true);
        loop {
            if self.has_ended && tokio::time::timeout(PRESUMED_GONE, session.wait()).await.is_err() {
                session.leave_loads();
            }
            let buffer = |cx: &mut Context| {
                let _ = self.poll_flush(cx)?;
                if self.client.has_mail() && self.unsent.len() == 0 {
                    return Poll::Ready(Ok(()));
                }
                SCRATCH.with_borrow_mut(|(input, _)| {
                    let len = ready!(self.poll_read(cx, input))?;
                    Poll::Ready(self.keep(&input[..len]))
                })
            };
            tokio::select! {
                biased;
                () = session.wait() => break,
                buffered = poll_fn(buffer) => buffered?,
            }
            if session.awaits_lease() || self.client.has_mail() || self.has_ended && session.is_blocked() {
                break;
            }
        }
        self.client.note_loading(false);
        Ok(())
    }

    /// Sends what is left. Closing with input unread would reset the connection, and might lose the last reply.
    async fn close(&mut self) -> io::Result<()> {
        self.unrun = Unrun::default();
        poll_fn(|cx| self.poll_flush(cx)).await?;
        self.stream.shutdown().await?;
        self.server.clients.unregister(self.client);
        while !self.has_ended {
            poll_fn(|cx| SCRATCH.with_borrow_mut(|(input, _)| self.poll_read(cx, input))).await?;
        }
        Ok(())
    }

    /// Gives 0 once, at the end of the input, and is pending ever after.
    #[inline]
    fn poll_read(&mut self, cx: &mut Context, input: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.has_ended {
            return Poll::Pending;
        }
        let mut input = ReadBuf::new(input);
        match ready!(Pin::new(&mut self.stream).poll_read(cx, &mut input)) {
            // Few TLS clients announce their end, and a request that was cut short never runs anyway.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
            read => read?,
        }
        self.has_ended = input.filled().is_empty();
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
        let _ = (written?, self.poll_flush(cx)?);
        Ok(())
    }

    #[inline]
    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.unsent.len() > 0 {
            let sent = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, &self.unsent.slices()))?;
            self.client.note_traffic(0, sent);
            self.unsent.consume(sent);
            self.charge.set(self.charge.bytes().min(self.memory_with(self.unrun.memory())));
            self.client.note_buffers(self.unrun.memory(), self.unsent.len());
        }
        // TLS may still hold records that the socket did not take. A plain socket has nothing to do.
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// An error closes the connection.
    fn keep(&mut self, input: &[u8]) -> io::Result<()> {
        self.try_keep(input, 0).inspect_err(|_| self.server.note_evicted(self.client))
    }

    fn try_keep(&mut self, input: &[u8], announced: usize) -> io::Result<()> {
        if (self.unrun.as_slice().len() + input.len()) as u64
            > self.server.settings().client_query_buffer_limit
        {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let capacity = self.unrun.capacity_for(input.len(), announced);
        self.try_account(capacity)?;
        let _room = (capacity > self.unrun.memory()).then(|| self.room_to_move()).transpose()?;
        self.unrun.push(input, capacity);
        Ok(())
    }

    /// A buffer that grows may be copied, and a large one must not pass the limit while it is held twice.
    fn room_to_move(&self) -> io::Result<Option<Charge>> {
        let (shield, len) = (&self.server.shield, self.unrun.as_slice().len());
        let is_large = self.server.budget().limit().is_some_and(|limit| len > FREELY_MOVED + limit / 16);
        let room = is_large.then(|| shield.store().reserve(Purpose::Pending, len, shield.now()));
        room.transpose().map_err(|_| ErrorKind::OutOfMemory.into())
    }

    /// Charges the connection's buffers to the clients' share of memory.
    #[inline]
    fn try_account(&mut self, input_memory: usize) -> io::Result<()> {
        let (memory, charged) = (self.memory_with(input_memory), self.charge.bytes());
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
