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

use super::errand::{Errand, Role, request};
use super::fleet::{Address, Fleet, Primary};
use super::survey::check_member;
use super::wire::{SILENCE, Wire};
use crate::state::server::Server;

/// The options of CLIENT TRACKING ON, without REDIRECT.
pub(crate) type TrackingOptions = Arc<Vec<Vec<u8>>>;

/// What the next reply is to.
#[derive(Clone, Copy)]
enum Expected {
    Errand(u64, Role),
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

pub(super) enum Event {
    Answer(u64, Vec<u8>),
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

pub(super) struct Line<'s> {
    /// Tells it from an earlier line to the same server.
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

fn open<'s>(server: &'s Server, fleet: &'s Fleet, address: &Address, is_known: bool) -> Wire<'s> {
    let address = Arc::clone(address);
    Wire::new(Box::pin(async move {
        if !is_known {
            check_member(server, fleet, &address).await?;
        }
        let began = Instant::now();
        match fleet.backend.open(&address).await {
            // Its time may have run out while the client's task was held up. A server that is silent fails the line.
            Err(_) if began.elapsed() > SILENCE / 2 => fleet.backend.open(&address).await,
            opened => opened,
        }
    }))
}

fn refusal(reply: Reply) -> io::Result<()> {
    reply.error().map_or(Ok(()), |text| Err(io::Error::other(String::from_utf8_lossy(text))))
}

impl<'s> Line<'s> {
    pub(super) fn new(
        (server, fleet): (&'s Server, &'s Fleet),
        number: u64,
        address: Address,
        primary: Option<Arc<Primary>>,
    ) -> Self {
        let wire = open(server, fleet, &address, primary.is_some());
        let (has_subscribed, tracking, listener, expected, gaps, db, protocol) = Default::default();
        Self {
            number,
            address,
            primary,
            has_subscribed,
            tracking,
            wire,
            listener,
            expected,
            gaps,
            db,
            protocol,
        }
    }

    fn ask(&mut self, request: Bytes, expected: Expected) {
        self.expect(expected);
        self.wire.send(request);
    }

    fn expect(&mut self, expected: Expected) {
        if self.expected.is_empty() {
            self.wire.heard_at = Instant::now();
        }
        self.expected.push_back(expected);
    }

    fn select(&mut self, fleet: &Fleet, db: usize) {
        if std::mem::replace(&mut self.db, db) == db {
            return;
        }
        let select = request(["select", &db.to_string()]);
        if db <= fleet.highest_db.load(Relaxed) {
            return self.ask(select, Expected::Setup);
        }
        self.ask(select, Expected::Database(db));
        self.wire.leave_gap();
        self.gaps.push_back(None);
    }

    /// `is_asking` is for a server that is importing the errand's slot.
    pub(super) fn send(&mut self, fleet: &Fleet, id: u64, errand: &Errand, is_asking: bool) {
        if errand.highest_db > fleet.highest_db.load(Relaxed) {
            self.select(fleet, errand.highest_db);
        }
        self.select(fleet, errand.manner.db);
        if std::mem::replace(&mut self.protocol, errand.manner.protocol) != self.protocol {
            self.ask(request(["hello", &(self.protocol as u8).to_string()]), Expected::Setup);
        }
        if errand.role == Role::Blocks {
            self.ask(request(["client", "id"]), Expected::ClientId);
        }
        // Each of these two undoes the other.
        if is_asking {
            self.ask(request(["asking"]), Expected::Unwanted);
        } else if let Some(caches) = errand.manner.caching {
            self.ask(request(["client", "caching", if caches { "yes" } else { "no" }]), Expected::Unwanted);
        }
        (0..errand.queued).for_each(|_| self.expect(Expected::Queued(id)));
        self.ask(errand.request.clone(), Expected::Errand(id, errand.role));
        self.has_subscribed |= errand.role == Role::Subscribes;
    }

    pub(super) fn track(
        &mut self,
        (server, fleet): (&'s Server, &'s Fleet),
        options: Option<TrackingOptions>,
    ) {
        if std::mem::replace(&mut self.tracking, options.clone()).is_some() {
            self.ask(request(["client", "tracking", "off"]), Expected::Setup);
        }
        if options.is_none() {
            return;
        }
        self.listener.get_or_insert_with(|| {
            let mut wire = open(server, fleet, &self.address, self.primary.is_some());
            wire.send(request(["hello", "3"]));
            wire.send(request(["client", "id"]));
            Listener { wire, id: None, replies_due: 2 }
        });
        self.expect(Expected::Setup);
        self.wire.leave_gap();
        self.gaps.push_back(options);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.expected.is_empty()
    }

    pub(super) fn is_blocked(&self) -> bool {
        matches!(self.expected.front(), Some(Expected::Errand(_, Role::Blocks)))
    }

    /// Whether the server may send something at any time.
    pub(super) fn is_listening(&self) -> bool {
        self.has_subscribed || self.tracking.is_some()
    }

    pub(super) fn memory(&self) -> usize {
        let listener = self.listener.as_ref().map_or(0, |listener| listener.wire.memory());
        self.wire.memory() + listener + self.expected.capacity() * size_of::<Expected>()
    }

    /// The errands that it has not answered.
    pub(super) fn errands(&self) -> impl Iterator<Item = u64> {
        self.expected
            .iter()
            .filter_map(|next| if let Expected::Errand(id, _) = next { Some(*id) } else { None })
    }

    /// With `is_leaving`, a blocked command is made to end without taking anything.
    pub(super) fn poll_write(&mut self, cx: &mut Context, is_leaving: bool) -> io::Result<()> {
        if let Some(listener) = &mut self.listener {
            listener.wire.poll_write(cx)?;
            while let Some(id) = listener.id
                && let Some(Some(options)) = self.gaps.pop_front_if(|gap| gap.is_some())
            {
                let id = id.to_string();
                let head = ["client", "tracking", "on", "redirect", &id].map(str::as_bytes);
                let args: Vec<_> = head.into_iter().chain(options.iter().map(Vec::as_slice)).collect();
                self.wire.fill_gap(Some(request(args)));
            }
        }
        if self.wire.poll_write(cx)? && is_leaving && self.is_blocked() {
            self.wire.end(cx);
        }
        Ok(())
    }

    /// Reads once, and says whether anything came. Replies are left with the server unless it `takes_replies`.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context,
        fleet: &Fleet,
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
                refusal(Reply(&frame))?;
                listener.id = listener.id.or(Reply(&frame).integer());
                listener.replies_due = listener.replies_due.saturating_sub(1);
            }
        }
        if takes_replies {
            has_read |= self.wire.poll_read(cx, &mut frames, has_room)?.is_ready();
        } else {
            self.wire.heard_at = Instant::now();
        }
        for frame in frames {
            events.extend(self.interpret(fleet, frame)?);
        }
        Ok(has_read)
    }

    fn interpret(&mut self, fleet: &Fleet, frame: Vec<u8>) -> io::Result<Option<Event>> {
        let reply = Reply(&frame);
        if reply.is_push() {
            let kind = reply.items().next().and_then(Reply::text).unwrap_or_default();
            match (kind, self.expected.front()) {
                (b"message" | b"pmessage" | b"smessage", _) => return Ok(Some(Event::Message(frame))),
                (
                    b"subscribe" | b"psubscribe" | b"ssubscribe",
                    Some(Expected::Errand(_, Role::Subscribes)),
                )
                | (
                    b"unsubscribe" | b"punsubscribe" | b"sunsubscribe",
                    Some(Expected::Errand(_, Role::Unsubscribes)),
                ) => {}
                (kind, _) => {
                    return Err(io::Error::other(format!("it sent '{}' unasked", kind.escape_ascii())));
                }
            }
        }
        let expected = self.expected.front().copied();
        if let Some(Expected::Setup | Expected::Database(_)) | None = expected {
            refusal(reply)?;
        }
        self.expected.pop_front();
        if self.expected.is_empty() {
            self.expected.shrink_to(8);
        }
        Ok(match expected.ok_or_else(|| io::Error::other("it sent a reply unasked"))? {
            Expected::Errand(id, _) => Some(Event::Answer(id, frame)),
            Expected::Queued(id) if reply.error().is_some() => Some(Event::Refusal(id, frame)),
            Expected::ClientId => reply.integer().map(Event::Blocked),
            Expected::Database(db) => {
                fleet.highest_db.fetch_max(db, Relaxed);
                self.gaps.pop_front();
                self.wire.fill_gap(None);
                None
            }
            Expected::Queued(_) | Expected::Setup | Expected::Unwanted => None,
        })
    }

    /// Fails if the server has gone silent. Where silence would hide a loss, it asks for a sign of life.
    pub(super) fn check_pulse(&mut self, now: Instant) -> io::Result<()> {
        let is_quiet = now >= self.wire.heard_at + SILENCE;
        let mut is_silent = is_quiet && !self.is_idle() && !self.is_blocked();
        if is_quiet && self.is_idle() && self.is_listening() {
            self.ask(request(["ping"]), Expected::Unwanted);
        }
        if let Some(listener) = self.listener.as_mut().filter(|it| now >= it.wire.heard_at + SILENCE) {
            is_silent |= listener.replies_due > 0;
            listener.wire.send(request(["ping"]));
            listener.replies_due = 1;
            listener.wire.heard_at = now;
        }
        let is_given_up = self.primary.as_ref().is_some_and(|primary| primary.is_silent.load(Relaxed));
        if is_silent || is_given_up { Err(io::Error::other("it does not answer")) } else { Ok(()) }
    }

    /// Silence counts from now, since nobody was writing or listening.
    pub(super) fn excuse_silence(&mut self, now: Instant) {
        self.wire.heard_at = now;
        self.listener.iter_mut().for_each(|listener| listener.wire.heard_at = now);
    }
}
