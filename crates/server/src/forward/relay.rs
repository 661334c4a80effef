//! The replies that a client of a fleet is owed, in the order of its commands.
//!
//! While nothing is owed, replies go straight to the output, as on a lone node. Otherwise later commands still run,
//! and what they write is taken back out of the output to wait its turn.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tidewall_resp::{Mark, Output, Protocol, Reply};

use super::errand::{Errand, Manner, Role, Target, error, request};
use super::fleet::{Coming, Fleet};
use super::leases::Interruption;
use super::line::TrackingOptions;
use super::upstream::{BACKLOG, Courier};
use super::wire::LARGE;
use crate::exec::command::Command;
use crate::state::clients::Client;
use crate::state::server::Server;

/// What a reply that has not come takes, besides its errands.
const BYTES_PER_REPLY: usize = 512;
const MOST_OWED: usize = 16 << 10;

/// What later commands and messages may do while a reply is owed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Pipelined,
    /// Commands wait.
    Alone,
    /// Commands wait, perhaps for ever, so mail goes ahead.
    Blocking,
    /// Commands wait, and so do the messages that it may bring.
    Subscribing,
}

enum Text<'s> {
    Ready(Vec<u8>),
    Coming(Coming<'s, Vec<u8>>),
}

struct Owed<'s> {
    text: Text<'s>,
    pace: Pace,
    /// For a forwarded command, to count its error.
    command: Option<&'static Command>,
    /// The number of the change to a source that the other nodes must hear of first, or 0.
    change: u64,
    /// CLIENT REPLY has turned it off.
    is_silent: bool,
}

/// Waiting for the other nodes to be told of this client's changes. One wait covers all that were made before it.
#[derive(Default)]
struct Publication<'s> {
    made: u64,
    settled: u64,
    /// The reply to those that were settled last, if they could not be published.
    failure: Option<Vec<u8>>,
    /// With the last change that it covers.
    under_way: Option<(u64, Coming<'s, Published>)>,
}

pub(crate) struct Relay<'s> {
    server: &'s Server,
    pub(super) fleet: &'s Fleet,
    client: Arc<Client>,
    courier: Option<Courier<'s>>,
    owed: VecDeque<Owed<'s>>,
    /// Of the owed replies that are ready.
    held_bytes: usize,
    /// What the running command has forwarded.
    forwarded: Option<(Coming<'s, Vec<u8>>, Pace)>,
    /// Where the output that follows the last owed reply begins.
    tail: Mark,
    publication: Publication<'s>,
    /// The next command runs once nothing is owed.
    is_stalled: bool,
    /// The next command runs once there is room.
    is_full: bool,
    /// The connection closes once nothing is owed.
    is_closing: bool,
    /// The node's first survey is known to be over.
    pub(super) has_map: bool,
    /// The shared Redis has been asked for the script of the command that is to run again.
    pub(super) has_sought_script: bool,
    pub(super) watched_slot: Option<u16>,
    /// The reply to the shared half of the transaction that is to run again.
    pub(super) committed: Option<Arc<OnceLock<Vec<u8>>>>,
    pub(super) interruption: Option<Arc<Interruption>>,
}

/// The error is a reply.
type Published = Result<(), Vec<u8>>;

pub(super) async fn published(server: &Server) -> Published {
    server.shield.published().await.map_err(|cause| {
        error(&format!(
            "BACKENDDOWN the change was made on this node, and the others are yet to hear: {cause}"
        ))
    })
}

impl<'s> Relay<'s> {
    pub(crate) fn new(server: &'s Server, client: &Arc<Client>) -> Option<Box<Self>> {
        Some(Box::new(Self {
            server,
            fleet: server.fleet.get()?,
            client: Arc::clone(client),
            courier: None,
            owed: VecDeque::new(),
            held_bytes: 0,
            forwarded: None,
            tail: Mark::default(),
            publication: Publication::default(),
            is_stalled: false,
            is_full: false,
            is_closing: false,
            has_map: false,
            has_sought_script: false,
            watched_slot: None,
            committed: None,
            interruption: None,
        }))
    }

    pub(super) fn courier(&mut self) -> &Courier<'s> {
        self.courier.get_or_insert_with(|| Courier::new(self.server, self.fleet, Arc::clone(&self.client)))
    }

    pub(super) fn set_forwarded(&mut self, reply: Coming<'s, Vec<u8>>, pace: Pace) {
        self.forwarded = Some((reply, pace));
    }

    #[inline(always)]
    pub(crate) fn owes(&self) -> bool {
        !self.owed.is_empty()
    }

    pub(super) fn is_publishing(&self) -> bool {
        self.publication.settled < self.publication.made
    }

    /// Says whether the running command must wait for the replies before it, and run again.
    pub(super) fn stall(&mut self) -> bool {
        self.is_stalled = self.owes();
        self.is_stalled
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// Whether the next request must wait.
    #[inline(always)]
    pub(crate) fn holds_back(&mut self) -> bool {
        self.owes() && self.holds_back_while_owing()
    }

    fn holds_back_while_owing(&mut self) -> bool {
        self.is_full = !self.has_room();
        self.is_full || self.is_stalled || self.owed.back().is_some_and(|last| last.pace != Pace::Pipelined)
    }

    fn has_room(&self) -> bool {
        self.held_bytes < BACKLOG
            && self.owed.len() < MOST_OWED
            && self.courier.as_ref().is_none_or(|courier| courier.lock().has_room())
    }

    /// Follows a command that the client sent, whose output begins at `reply`.
    #[inline(always)]
    pub(crate) fn finish(
        &mut self,
        command: &'static Command,
        has_changed: bool,
        reply: Mark,
        out: &mut Output,
    ) {
        if has_changed || self.forwarded.is_some() {
            self.owe(command, has_changed, reply, out);
        }
    }

    fn owe(&mut self, command: &'static Command, has_changed: bool, reply: Mark, out: &mut Output) {
        let written = out.split_off(reply);
        self.hold_tail(out);
        self.publication.made += u64::from(has_changed);
        let change = if has_changed { self.publication.made } else { 0 };
        let is_silent = written.is_empty();
        let (text, pace, command) = match self.forwarded.take() {
            Some((reply, pace)) => (Text::Coming(reply), pace, Some(command)),
            None => (Text::Ready(written), Pace::Pipelined, None),
        };
        self.insert(self.owed.len(), Owed { text, pace, command, change, is_silent });
        self.tail = out.mark();
    }

    fn insert(&mut self, at: usize, owed: Owed<'s>) {
        if let Text::Ready(text) = &owed.text {
            self.held_bytes += text.capacity();
        }
        self.owed.insert(at, owed);
    }

    fn hold(&mut self, at: usize, text: Vec<u8>) {
        let text = Text::Ready(text);
        let pace = Pace::Pipelined;
        self.insert(at, Owed { text, pace, command: None, change: 0, is_silent: false });
    }

    /// Takes out of the output what must follow the owed replies.
    fn hold_tail(&mut self, out: &mut Output) {
        let Some(last) = self.owed.back().map(|last| last.pace) else { return };
        let text = out.split_off(self.tail);
        // No command runs behind one that is alone, so this is mail.
        match last {
            _ if text.is_empty() => {}
            Pace::Blocking => self.hold(self.owed.len() - 1, text),
            Pace::Pipelined => self.hold(self.owed.len(), text),
            pace => {
                self.hold(self.owed.len(), text);
                self.owed.back_mut().into_iter().for_each(|mail| mail.pace = pace);
            }
        }
    }

    /// For an error that is written between two runs.
    pub(crate) fn refuse(&mut self, text: &str) {
        self.hold(self.owed.len(), error(text));
    }

    /// Begins a run of the client's requests, with the messages and replies that are ready. Says whether a long
    /// reply was left for when the output is empty.
    pub(crate) fn begin_run(&mut self, out: &mut Output) -> bool {
        if let Some(courier) = self.courier.as_ref().filter(|_| self.passes_messages()) {
            let mut upstream = courier.lock();
            for mut message in std::mem::take(&mut upstream.messages) {
                upstream.reply_bytes -= message.capacity();
                message[0] = if out.protocol == Protocol::Resp2 { b'*' } else { b'>' };
                out.adopt(message);
            }
        }
        while self.is_first_ready()
            && let Some(Owed { text: Text::Ready(text), is_silent, .. }) = self.owed.pop_front_if(|first| {
                out.is_empty()
                    || matches!(&first.text, Text::Ready(text) if text.len().max(out.len()) <= LARGE)
            })
        {
            self.held_bytes -= text.capacity();
            if !is_silent {
                out.adopt(text);
            }
            self.settle_first(&mut Context::from_waker(std::task::Waker::noop()));
        }
        if !self.owes() {
            self.is_stalled = false;
            self.is_full = false;
            self.owed.shrink_to(4);
        }
        self.tail = out.mark();
        self.is_first_ready()
    }

    /// Ends the run. Says whether the connection closes now; `is_closing` is whether the run asked for that.
    pub(crate) fn end_run(&mut self, is_closing: bool, out: &mut Output) -> bool {
        self.hold_tail(out);
        self.is_closing |= is_closing || self.courier.as_ref().is_some_and(|courier| courier.lock().is_lost);
        // A blocked command must not keep a client that has lost its subscriptions from learning of it.
        self.is_closing && self.owed.front().is_none_or(|first| first.pace == Pace::Blocking)
    }

    /// Sees the commands that have been accepted through, and drops their replies.
    pub(crate) async fn finish_unheard(&mut self) {
        self.is_closing = true;
        self.is_full = false;
        while self.owes() {
            poll_fn(|cx| if self.poll(cx, true) { Poll::Ready(()) } else { Poll::Pending }).await;
            self.begin_run(&mut Output::default());
        }
    }

    fn passes_messages(&self) -> bool {
        self.owed.front().is_none_or(|first| first.pace != Pace::Subscribing)
    }

    fn is_first_ready(&self) -> bool {
        self.owed.front().is_some_and(|first| first.change == 0 && matches!(first.text, Text::Ready(_)))
    }

    /// Moves the errands on, and says whether the session has something to do. It must follow every run, which
    /// leaves no waker behind.
    #[inline(always)]
    pub(crate) fn poll(&mut self, cx: &mut Context, is_leaving: bool) -> bool {
        (self.owes() || self.courier.is_some()) && self.poll_errands(cx, is_leaving)
    }

    fn poll_errands(&mut self, cx: &mut Context, is_leaving: bool) -> bool {
        // This may send errands, so it comes first. It is woken by their answers.
        self.settle_first(cx);
        let mut has_news = false;
        if let Some(courier) = &self.courier {
            let mut upstream = courier.lock();
            upstream.is_leaving |= is_leaving;
            upstream.relay_bytes = self.held_bytes + self.owed.len() * BYTES_PER_REPLY;
            upstream.poll(cx);
            has_news = upstream.is_lost && !self.is_closing
                || !upstream.messages.is_empty() && self.passes_messages();
        }
        has_news || self.is_first_ready() || self.is_full && self.has_room()
    }

    fn settle_first(&mut self, cx: &mut Context) {
        let Some(first) = self.owed.front_mut() else { return };
        if first.change > self.publication.settled && self.publication.poll(self.server, cx).is_pending() {
            return;
        }
        if let Text::Coming(reply) = &mut first.text {
            let Poll::Ready(text) = reply.as_mut().poll(cx) else { return };
            self.held_bytes += text.capacity();
            first.text = Text::Ready(text);
        }
        let Text::Ready(text) = &mut first.text else { return };
        if let Some(failure) = self.publication.failure.as_ref().filter(|_| first.change > 0) {
            self.held_bytes -= std::mem::replace(text, failure.clone()).capacity();
            self.held_bytes += text.capacity();
        }
        let command = first.command.take();
        let had_change = std::mem::take(&mut first.change) > 0;
        if let Some(error) = Reply(text).error().filter(|_| command.is_some() || had_change) {
            self.server
                .diagnostics
                .tally
                .count_failure(command.map(|command| &command.spec), &String::from_utf8_lossy(error));
        }
    }

    /// Follows CLIENT TRACKING.
    pub(crate) fn track(&mut self, options: Option<TrackingOptions>) {
        self.courier().lock().track(options);
    }

    /// Follows the end of a transaction and its watches, however that came.
    pub(crate) fn unwatch(&mut self, protocol: Protocol, db: usize) {
        self.committed = None;
        if let Some(slot) = self.watched_slot.take() {
            let errand =
                Errand::new(Target::Slot(slot), Manner { db, protocol, caching: None }, request(["unwatch"]));
            self.courier().send(Errand { role: Role::Unwatches, ..errand });
        }
    }

    /// Closes the client's lines, with all that they hold.
    pub(super) fn hang_up(&mut self) {
        self.courier = None;
        self.client.relayed_bytes.store(0, std::sync::atomic::Ordering::Relaxed);
    }
}

impl<'s> Publication<'s> {
    fn poll(&mut self, server: &'s Server, cx: &mut Context) -> Poll<()> {
        let (covered, wait) = self.under_way.get_or_insert_with(|| (self.made, Box::pin(published(server))));
        self.failure = std::task::ready!(wait.as_mut().poll(cx)).err();
        self.settled = *covered;
        self.under_way = None;
        Poll::Ready(())
    }
}
