//! One connection to a Redis server: requests go out, and whole replies come in. An idle one holds no buffer.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tidewall_resp::Framer;
use tokio::io::ReadBuf;
use tokio::time::Instant;

use crate::host::{BoxFuture, Duplex};

/// A connection fails if a reply is due and the server sends nothing for this long.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
/// Memory is reserved first for a request or a reply that is longer than this.
pub const LARGE: usize = 64 << 10;
const READ_SIZE: usize = 16 << 10;
const MAX_SLICES: usize = 256;
const TOO_LARGE: &[u8] =
    b"-OOM the command ran, but its reply does not fit in the clients' share of 'maxmemory'\r\n";

enum Stream<'s> {
    Opening(BoxFuture<'s, io::Result<Box<dyn Duplex>>>),
    Open(Box<dyn Duplex>),
}

pub struct Wire<'s> {
    stream: Stream<'s>,
    /// An empty item is a gap, at which writing stops.
    outbox: VecDeque<Bytes>,
    framer: Framer,
    frame: Vec<u8>,
    /// The current frame had no room, and is being skipped.
    is_dropping: bool,
    /// The last sign that the server is there.
    pub last_activity: Instant,
}

impl<'s> Wire<'s> {
    pub fn new(opening: BoxFuture<'s, io::Result<Box<dyn Duplex>>>) -> Self {
        Self {
            stream: Stream::Opening(opening),
            outbox: VecDeque::new(),
            framer: Framer::default(),
            frame: Vec::new(),
            is_dropping: false,
            last_activity: Instant::now(),
        }
    }

    pub fn send(&mut self, request: Bytes) {
        self.outbox.push_back(request);
    }

    /// Holds back what is sent from now on, until the gap is filled.
    pub fn leave_gap(&mut self) {
        self.outbox.push_back(Bytes::new());
    }

    /// Fills the oldest gap, with a request or with nothing.
    pub fn fill_gap(&mut self, request: Option<Bytes>) {
        match (self.outbox.iter().position(Bytes::is_empty), request) {
            (Some(index), Some(request)) => self.outbox[index] = request,
            (Some(index), None) => _ = self.outbox.remove(index),
            (None, _) => {}
        }
    }

    pub fn memory(&self) -> usize {
        self.frame.capacity()
    }

    /// Writes what the socket takes, and says whether that was all.
    pub fn poll_write(&mut self, cx: &mut Context) -> io::Result<bool> {
        if let Stream::Opening(opening) = &mut self.stream
            && let Poll::Ready(stream) = opening.as_mut().poll(cx)
        {
            self.stream = Stream::Open(stream?);
        }
        let Stream::Open(stream) = &mut self.stream else { return Ok(false) };
        while self.outbox.front().is_some_and(|first| !first.is_empty()) {
            let ready = self.outbox.iter().take(MAX_SLICES).take_while(|request| !request.is_empty());
            let slices: Vec<_> = ready.map(|request| IoSlice::new(request)).collect();
            let Poll::Ready(mut sent) = Pin::new(&mut **stream).poll_write_vectored(cx, &slices)? else {
                return Ok(false);
            };
            // Only progress on a long request is a sign of life: the socket buffers short ones in any case.
            if self.outbox[0].len() > LARGE {
                self.last_activity = Instant::now();
            }
            while let Some(request) = self.outbox.pop_front_if(|request| (1..=sent).contains(&request.len()))
            {
                sent -= request.len();
            }
            if let Some(request) = self.outbox.front_mut() {
                request.advance(sent);
            }
        }
        if self.outbox.is_empty() {
            self.outbox.shrink_to(8);
        }
        Ok(Pin::new(&mut **stream).poll_flush(cx)?.is_ready() && self.outbox.is_empty())
    }

    /// Tells the server that nothing more will come.
    pub fn end(&mut self, cx: &mut Context) {
        if let Stream::Open(stream) = &mut self.stream {
            let _ = Pin::new(&mut **stream).poll_shutdown(cx);
        }
    }

    /// Reads once, and adds the frames that are then whole. `has_room` is asked before a long one grows by some
    /// bytes. A reply that has no room becomes an error.
    pub fn poll_read(
        &mut self,
        cx: &mut Context,
        frames: &mut Vec<Vec<u8>>,
        has_room: &mut dyn FnMut(usize) -> bool,
    ) -> Poll<io::Result<()>> {
        let Stream::Open(stream) = &mut self.stream else { return Poll::Pending };
        let mut buffer = [MaybeUninit::uninit(); READ_SIZE];
        let mut buffer = ReadBuf::uninit(&mut buffer);
        ready!(Pin::new(&mut **stream).poll_read(cx, &mut buffer))?;
        let mut input = buffer.filled();
        if input.is_empty() {
            return Poll::Ready(Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection")));
        }
        self.last_activity = Instant::now();
        while !input.is_empty() {
            let end = self.framer.advance(input).map_err(io::Error::other)?;
            let (piece, rest) = input.split_at(end.unwrap_or(input.len()));
            self.keep(piece, has_room)?;
            if end.is_some() {
                let was_dropped = std::mem::take(&mut self.is_dropping);
                frames.push(if was_dropped { TOO_LARGE.into() } else { std::mem::take(&mut self.frame) });
            }
            input = rest;
        }
        Poll::Ready(Ok(()))
    }

    fn keep(&mut self, piece: &[u8], has_room: &mut dyn FnMut(usize) -> bool) -> io::Result<()> {
        let len = self.frame.len();
        let capacity = self.frame.capacity();
        if !self.is_dropping && len + piece.len() > capacity {
            let wanted = (len + piece.len()).saturating_add(self.framer.announced()).max(len + len / 4);
            if wanted <= LARGE || has_room(wanted - capacity) {
                self.frame.reserve_exact(wanted - len);
            } else if self.frame.first().or(piece.first()) == Some(&b'>') {
                return Err(io::Error::other("a message does not fit in the clients' share of 'maxmemory'"));
            } else {
                self.frame = Vec::new();
                self.is_dropping = true;
            }
        }
        if !self.is_dropping {
            self.frame.extend_from_slice(piece);
        }
        Ok(())
    }
}
