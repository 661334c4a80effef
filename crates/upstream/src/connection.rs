//! A client's own connection to one Redis server, and the state that it has there.
//!
//! RESP2 has no room for invalidations between replies, so a client that tracks keys has a second connection, the
//! listener, to which Redis redirects them.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;

use bytes::Bytes;
use tidewall_resp::{Protocol, Reply};
use tokio::time::Instant;

use crate::address::Address;
use crate::host::Client;
use crate::monitor::check_member;
use crate::request::{Role, UpstreamRequest, encode_request};
use crate::shared_redis::SharedRedis;
use crate::topology::Primary;
use crate::wire::{REPLY_TIMEOUT, Wire};

/// The options of CLIENT TRACKING ON, without REDIRECT.
pub type TrackingOptions = Arc<Vec<Vec<u8>>>;

/// What the next reply is to.
#[derive(Clone, Copy)]
enum Expected {
    Request(u64, Role),
    /// A command of that transaction.
    Queued(u64),
    /// A change of the connection's state, which must not fail.
    Setup,
    /// The same, for a database that may not exist. Nothing is written until it is known to.
    Database(usize),
    /// The number by which the blocking command that follows can be unblocked.
    ClientId,
    Unwanted,
}

pub enum Event {
    Response(u64, Vec<u8>),
    /// A transaction's command was refused.
    Refusal(u64, Vec<u8>),
    Blocked(i64),
    Message(Vec<u8>),
    Invalidation(Vec<u8>),
}

struct Listener<'s> {
    wire: Wire<'s>,
    id: Option<i64>,
    replies_due: usize,
}

pub struct ServerConnection<'s> {
    /// Distinguishes it from an earlier connection to the same server.
    pub number: u64,
    pub address: Address,
    /// Absent for a server that is known only from a redirection.
    pub primary: Option<Arc<Primary>>,
    pub has_subscribed: bool,
    pub tracking: Option<TrackingOptions>,
    wire: Wire<'s>,
    listener: Option<Listener<'s>>,
    expected: VecDeque<Expected>,
    /// What belongs in each of the wire's gaps: tracking that waits for the listener's number, or nothing.
    gaps: VecDeque<Option<TrackingOptions>>,
    db: usize,
    protocol: Protocol,
}

fn open<'s>(
    redis: &'s SharedRedis,
    client: &dyn Client<'s>,
    address: &Address,
    primary: Option<&Primary>,
) -> Wire<'s> {
    let address = Arc::clone(address);
    let is_known = primary.is_some();
    let max_reply_bytes = client.max_buffer_bytes();
    Wire::new(Box::pin(async move {
        if !is_known {
            check_member(redis, &address, max_reply_bytes).await?;
        }
        let began = Instant::now();
        match redis.backend.open(&address).await {
            // It may have timed out only because the client's task did not run. A server that is really silent
            // fails the connection through `check_liveness`.
            Err(_) if began.elapsed() > REPLY_TIMEOUT / 2 => redis.backend.open(&address).await,
            opened => opened,
        }
    }))
}

fn check_not_error(reply: Reply) -> io::Result<()> {
    reply.error().map_or(Ok(()), |text| Err(io::Error::other(String::from_utf8_lossy(text))))
}

impl<'s> ServerConnection<'s> {
    pub fn new(
        redis: &'s SharedRedis,
        client: &dyn Client<'s>,
        number: u64,
        address: Address,
        primary: Option<Arc<Primary>>,
    ) -> Self {
        Self {
            wire: open(redis, client, &address, primary.as_deref()),
            number,
            address,
            primary,
            has_subscribed: false,
            tracking: None,
            listener: None,
            expected: VecDeque::new(),
            gaps: VecDeque::new(),
            db: 0,
            protocol: Protocol::default(),
        }
    }

    fn send_expecting(&mut self, request: Bytes, expected: Expected) {
        self.expect(expected);
        self.wire.send(request);
    }

    fn expect(&mut self, expected: Expected) {
        if self.expected.is_empty() {
            self.wire.last_activity = Instant::now();
        }
        self.expected.push_back(expected);
    }

    fn select(&mut self, redis: &SharedRedis, db: usize) {
        if std::mem::replace(&mut self.db, db) == db {
            return;
        }
        let select = encode_request(["select", &db.to_string()]);
        if db <= redis.highest_db.load(Relaxed) {
            return self.send_expecting(select, Expected::Setup);
        }
        self.send_expecting(select, Expected::Database(db));
        self.wire.leave_gap();
        self.gaps.push_back(None);
    }

    /// `is_asking` is for a server that is importing the request's slot.
    pub fn send(&mut self, redis: &SharedRedis, id: u64, request: &UpstreamRequest, is_asking: bool) {
        if request.highest_db > redis.highest_db.load(Relaxed) {
            self.select(redis, request.highest_db);
        }
        self.select(redis, request.state.db);
        if std::mem::replace(&mut self.protocol, request.state.protocol) != self.protocol {
            self.send_expecting(
                encode_request(["hello", &(self.protocol as u8).to_string()]),
                Expected::Setup,
            );
        }
        if request.role == Role::Blocks {
            self.send_expecting(encode_request(["client", "id"]), Expected::ClientId);
        }
        // ASKING and CLIENT CACHING each apply only to the very next command, so only one can be sent.
        if is_asking {
            self.send_expecting(encode_request(["asking"]), Expected::Unwanted);
        } else if let Some(caches) = request.state.caching {
            self.send_expecting(
                encode_request(["client", "caching", if caches { "yes" } else { "no" }]),
                Expected::Unwanted,
            );
        }
        for _ in 0..request.queued {
            self.expect(Expected::Queued(id));
        }
        let bytes = request.abbreviation.as_ref().unwrap_or(&request.bytes);
        self.send_expecting(bytes.clone(), Expected::Request(id, request.role));
        self.has_subscribed |= request.role == Role::Subscribes;
    }

    pub fn track(
        &mut self,
        redis: &'s SharedRedis,
        client: &dyn Client<'s>,
        options: Option<TrackingOptions>,
    ) {
        if std::mem::replace(&mut self.tracking, options.clone()).is_some() {
            self.send_expecting(encode_request(["client", "tracking", "off"]), Expected::Setup);
        }
        if options.is_none() {
            return;
        }
        self.listener.get_or_insert_with(|| {
            let mut wire = open(redis, client, &self.address, self.primary.as_deref());
            wire.send(encode_request(["hello", "3"]));
            wire.send(encode_request(["client", "id"]));
            Listener { wire, id: None, replies_due: 2 }
        });
        self.expect(Expected::Setup);
        self.wire.leave_gap();
        self.gaps.push_back(options);
    }

    pub fn is_idle(&self) -> bool {
        self.expected.is_empty()
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self.expected.front(), Some(Expected::Request(_, Role::Blocks)))
    }

    /// Whether the server may send something at any time.
    pub fn is_listening(&self) -> bool {
        self.has_subscribed || self.tracking.is_some()
    }

    pub fn memory(&self) -> usize {
        let listener = self.listener.as_ref().map_or(0, |listener| listener.wire.memory());
        self.wire.memory() + listener + self.expected.capacity() * size_of::<Expected>()
    }

    /// The requests that it has not answered.
    pub fn requests(&self) -> impl Iterator<Item = u64> {
        self.expected
            .iter()
            .filter_map(|next| if let Expected::Request(id, _) = next { Some(*id) } else { None })
    }

    /// With `is_leaving`, a blocked command is made to end without taking anything.
    pub fn poll_write(&mut self, cx: &mut Context, is_leaving: bool) -> io::Result<()> {
        if let Some(listener) = &mut self.listener {
            listener.wire.poll_write(cx)?;
            while let Some(id) = listener.id
                && let Some(Some(options)) = self.gaps.pop_front_if(|gap| gap.is_some())
            {
                let id = id.to_string();
                let head = ["client", "tracking", "on", "redirect", &id].map(str::as_bytes);
                let args: Vec<_> = head.into_iter().chain(options.iter().map(Vec::as_slice)).collect();
                self.wire.fill_gap(Some(encode_request(args)));
            }
        }
        if self.wire.poll_write(cx)? && is_leaving && self.is_blocked() {
            self.wire.end(cx);
        }
        Ok(())
    }

    /// Reads once, and says whether anything came. Replies are left with the server unless it `takes_replies`.
    pub fn poll_read(
        &mut self,
        cx: &mut Context,
        redis: &SharedRedis,
        takes_replies: bool,
        events: &mut Vec<Event>,
        has_room: &mut dyn FnMut(usize) -> bool,
    ) -> io::Result<bool> {
        let mut frames = Vec::new();
        let mut has_read = false;
        if let Some(listener) = &mut self.listener {
            has_read = listener.wire.poll_read(cx, &mut frames, has_room)?.is_ready();
            for frame in frames.drain(..) {
                if Reply(&frame).is_push() {
                    events.push(Event::Invalidation(frame));
                    continue;
                }
                check_not_error(Reply(&frame))?;
                listener.id = listener.id.or(Reply(&frame).integer());
                listener.replies_due = listener.replies_due.saturating_sub(1);
            }
        }
        if takes_replies {
            has_read |= self.wire.poll_read(cx, &mut frames, has_room)?.is_ready();
        } else {
            self.wire.last_activity = Instant::now();
        }
        for frame in frames {
            events.extend(self.interpret(redis, frame)?);
        }
        Ok(has_read)
    }

    fn interpret(&mut self, redis: &SharedRedis, frame: Vec<u8>) -> io::Result<Option<Event>> {
        let reply = Reply(&frame);
        if reply.is_push() {
            let kind = reply.items().next().and_then(Reply::text).unwrap_or_default();
            match (kind, self.expected.front()) {
                (b"message" | b"pmessage" | b"smessage", _) => return Ok(Some(Event::Message(frame))),
                (
                    b"subscribe" | b"psubscribe" | b"ssubscribe",
                    Some(Expected::Request(_, Role::Subscribes)),
                )
                | (
                    b"unsubscribe" | b"punsubscribe" | b"sunsubscribe",
                    Some(Expected::Request(_, Role::Unsubscribes)),
                ) => {}
                (kind, _) => {
                    return Err(io::Error::other(format!("it sent '{}' unasked", kind.escape_ascii())));
                }
            }
        }
        let expected = self.expected.front().copied();
        if let Some(Expected::Setup | Expected::Database(_)) | None = expected {
            check_not_error(reply)?;
        }
        self.expected.pop_front();
        if self.expected.is_empty() {
            self.expected.shrink_to(8);
        }
        Ok(match expected.ok_or_else(|| io::Error::other("it sent a reply unasked"))? {
            Expected::Request(id, _) => Some(Event::Response(id, frame)),
            Expected::Queued(id) if reply.error().is_some() => Some(Event::Refusal(id, frame)),
            Expected::ClientId => reply.integer().map(Event::Blocked),
            Expected::Database(db) => {
                redis.highest_db.fetch_max(db, Relaxed);
                self.gaps.pop_front();
                self.wire.fill_gap(None);
                None
            }
            Expected::Queued(_) | Expected::Setup | Expected::Unwanted => None,
        })
    }

    /// Fails if the server has gone silent. Where silence would hide a loss, it asks for a sign of life.
    pub fn check_liveness(&mut self, now: Instant) -> io::Result<()> {
        let is_quiet = now >= self.wire.last_activity + REPLY_TIMEOUT;
        let mut is_silent = is_quiet && !self.is_idle() && !self.is_blocked();
        if is_quiet && self.is_idle() && self.is_listening() {
            self.send_expecting(encode_request(["ping"]), Expected::Unwanted);
        }
        if let Some(listener) =
            self.listener.as_mut().filter(|listener| now >= listener.wire.last_activity + REPLY_TIMEOUT)
        {
            is_silent |= listener.replies_due > 0;
            listener.wire.send(encode_request(["ping"]));
            listener.replies_due = 1;
            listener.wire.last_activity = now;
        }
        let is_primary_silent = self.primary.as_ref().is_some_and(|primary| primary.is_silent.load(Relaxed));
        if is_silent || is_primary_silent { Err(io::Error::other("it does not answer")) } else { Ok(()) }
    }

    /// Counts the timeout from now, because the client's task did not run for a while.
    pub fn restart_timeout(&mut self, now: Instant) {
        self.wire.last_activity = now;
        if let Some(listener) = &mut self.listener {
            listener.wire.last_activity = now;
        }
    }
}
