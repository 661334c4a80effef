//! Keeping a client's replies in the order of its commands, when some of them come from the shared Redis.
//!
//! While no reply is pending, replies go straight to the output, as on a lone node. Otherwise later commands still
//! run, and what they write is taken back out of the output until the replies before it are sent.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tidewall_resp::{Mark, Output, Protocol, Reply};
use tidewall_spec::Spec;

use crate::connection::TrackingOptions;
use crate::handle::UpstreamHandle;
use crate::host::{BoxFuture, Client};
use crate::request::{ConnectionState, Role, Target, UpstreamRequest, encode_request, error_reply};
use crate::shared_redis::SharedRedis;
use crate::upstream::BACKLOG;
use crate::wire::LARGE;

/// What a reply that has not come takes, besides its requests.
const BYTES_PER_REPLY: usize = 512;
const MAX_PENDING: usize = 16 << 10;

/// What later commands and messages may do while a reply is pending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PipelineMode {
    Pipelined,
    /// Commands wait.
    Exclusive,
    /// Commands wait, perhaps for ever, so pushed messages go ahead.
    Blocking,
    /// Commands wait, and so do the messages that it may bring.
    Subscribing,
}

enum ReplyBody<'s> {
    Ready(Vec<u8>),
    Waiting(BoxFuture<'s, Vec<u8>>),
}

struct PendingReply<'s> {
    text: ReplyBody<'s>,
    mode: PipelineMode,
    /// For a forwarded command, to count its error.
    command: Option<&'static Spec>,
    /// The number of the change to a source that the other nodes must be told of first, or 0.
    change: u64,
    /// The digests of that change's keys.
    changed_keys: Vec<u64>,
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
    under_way: Option<(u64, BoxFuture<'s, Published>)>,
}

pub struct Relay<'s> {
    redis: &'s SharedRedis,
    client: Arc<dyn Client<'s> + 's>,
    upstream: Option<UpstreamHandle<'s>>,
    pending: VecDeque<PendingReply<'s>>,
    /// Of the pending replies that are ready.
    held_bytes: usize,
    /// What the running command has forwarded.
    forwarded: Option<(BoxFuture<'s, Vec<u8>>, PipelineMode)>,
    /// Where the output that follows the last pending reply begins.
    tail: Mark,
    publication: Publication<'s>,
    /// The next command runs once nothing is pending.
    is_stalled: bool,
    /// The next command runs once there is room.
    is_full: bool,
    /// The connection closes once nothing is pending.
    is_closing: bool,
    /// The server is stopping, so no command waits for a lease or blocks.
    is_stopping: bool,
    /// The topology was known at an earlier command, and so it need not be checked again.
    pub has_topology: bool,
    /// The slot of the keys that the client watches in the shared Redis.
    pub watched_slot: Option<u16>,
    /// The reply to the shared half of the transaction that is to run again.
    pub committed: Option<Arc<OnceLock<Vec<u8>>>>,
    /// Shared by the GETs that may be waiting for a lease, until a command sets it.
    pub interruption: Option<Arc<Interruption>>,
}

/// What ended the lease waits of the GETs before it: a command, with the keys and values that it stores.
pub type Interruption = OnceLock<Vec<(Vec<u8>, Vec<u8>)>>;

/// The error is a reply.
type Published = Result<(), Vec<u8>>;

impl<'s> Relay<'s> {
    pub fn new(redis: &'s SharedRedis, client: impl Client<'s> + 's) -> Self {
        Self {
            redis,
            client: Arc::new(client),
            upstream: None,
            pending: VecDeque::new(),
            held_bytes: 0,
            forwarded: None,
            tail: Mark::default(),
            publication: Publication::default(),
            is_stalled: false,
            is_full: false,
            is_closing: false,
            is_stopping: false,
            has_topology: false,
            watched_slot: None,
            committed: None,
            interruption: None,
        }
    }

    pub fn upstream(&mut self) -> &UpstreamHandle<'s> {
        self.upstream.get_or_insert_with(|| UpstreamHandle::new(self.redis, Arc::clone(&self.client)))
    }

    pub fn set_forwarded(&mut self, reply: BoxFuture<'s, Vec<u8>>, mode: PipelineMode) {
        self.forwarded = Some((reply, mode));
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_publishing(&self) -> bool {
        self.publication.settled < self.publication.made
    }

    /// Says whether the running command must wait for the replies before it, and run again.
    pub fn stall(&mut self) -> bool {
        self.is_stalled = self.has_pending();
        self.is_stalled
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// Whether the next request must wait.
    #[inline]
    pub fn must_wait(&mut self) -> bool {
        self.has_pending() && self.must_wait_for_pending()
    }

    fn must_wait_for_pending(&mut self) -> bool {
        self.is_full = !self.has_room();
        self.is_full
            || self.is_stalled
            || self.pending.back().is_some_and(|last| last.mode != PipelineMode::Pipelined)
    }

    fn has_room(&self) -> bool {
        self.held_bytes < BACKLOG
            && self.pending.len() < MAX_PENDING
            && self.upstream.as_ref().is_none_or(|upstream| upstream.lock().has_room())
    }

    /// Call it after a command that the client sent, whose output begins at `reply`. `changes` is given if it changed
    /// a source, and has the digests of the keys.
    #[inline]
    pub fn finish(
        &mut self,
        command: &'static Spec,
        changes: Option<Vec<u64>>,
        reply: Mark,
        out: &mut Output,
    ) {
        if changes.is_some() || self.forwarded.is_some() {
            self.defer_reply(command, changes, reply, out);
        }
    }

    fn defer_reply(
        &mut self,
        command: &'static Spec,
        changes: Option<Vec<u64>>,
        reply: Mark,
        out: &mut Output,
    ) {
        let written = out.split_off(reply);
        self.hold_tail(out);
        self.publication.made += u64::from(changes.is_some());
        let change = if changes.is_some() { self.publication.made } else { 0 };
        let changed_keys = changes.unwrap_or_default();
        let is_silent = written.is_empty();
        let (text, mode, command) = match self.forwarded.take() {
            Some((reply, mode)) => (ReplyBody::Waiting(reply), mode, Some(command)),
            None => (ReplyBody::Ready(written), PipelineMode::Pipelined, None),
        };
        self.insert(
            self.pending.len(),
            PendingReply { text, mode, command, change, changed_keys, is_silent },
        );
        self.tail = out.mark();
    }

    fn insert(&mut self, index: usize, pending: PendingReply<'s>) {
        if let ReplyBody::Ready(text) = &pending.text {
            self.held_bytes += text.capacity();
        }
        self.pending.insert(index, pending);
    }

    fn hold(&mut self, index: usize, text: Vec<u8>) {
        let text = ReplyBody::Ready(text);
        let mode = PipelineMode::Pipelined;
        let changed_keys = Vec::new();
        self.insert(
            index,
            PendingReply { text, mode, command: None, change: 0, changed_keys, is_silent: false },
        );
    }

    /// Takes out of the output what must follow the pending replies.
    fn hold_tail(&mut self, out: &mut Output) {
        let Some(last) = self.pending.back().map(|last| last.mode) else { return };
        let text = out.split_off(self.tail);
        // No command runs behind one that is not pipelined, so these are pushed messages.
        match last {
            _ if text.is_empty() => {}
            PipelineMode::Blocking => self.hold(self.pending.len() - 1, text),
            PipelineMode::Pipelined => self.hold(self.pending.len(), text),
            mode => {
                self.hold(self.pending.len(), text);
                if let Some(pushes) = self.pending.back_mut() {
                    pushes.mode = mode;
                }
            }
        }
    }

    /// For an error that is written between two runs.
    pub fn refuse(&mut self, text: &str) {
        self.hold(self.pending.len(), error_reply(text));
    }

    /// Begins a run of the client's requests, with the messages and replies that are ready. Says whether a long
    /// reply was left for when the output is empty.
    pub fn begin_run(&mut self, out: &mut Output) -> bool {
        if let Some(upstream) = self.upstream.as_ref().filter(|_| self.passes_messages()) {
            let mut upstream = upstream.lock();
            for mut message in std::mem::take(&mut upstream.messages) {
                upstream.reply_bytes -= message.capacity();
                message[0] = if out.protocol == Protocol::Resp2 { b'*' } else { b'>' };
                out.adopt(message);
            }
        }
        while self.is_first_ready()
            && let Some(PendingReply { text: ReplyBody::Ready(text), is_silent, .. }) =
                self.pending.pop_front_if(|first| {
                    out.is_empty()
                        || matches!(&first.text, ReplyBody::Ready(text) if text.len().max(out.len()) <= LARGE)
                })
        {
            self.held_bytes -= text.capacity();
            if !is_silent {
                out.adopt(text);
            }
            self.settle_first(&mut Context::from_waker(std::task::Waker::noop()));
        }
        if !self.has_pending() {
            self.is_stalled = false;
            self.is_full = false;
            self.pending.shrink_to(4);
        }
        self.tail = out.mark();
        self.is_first_ready()
    }

    /// Ends the run. Says whether the connection closes now; `is_closing` is whether the run asked for that.
    pub fn end_run(&mut self, is_closing: bool, out: &mut Output) -> bool {
        self.hold_tail(out);
        self.is_closing |=
            is_closing || self.upstream.as_ref().is_some_and(|upstream| upstream.lock().is_lost);
        // A blocked command must not keep a client that has lost its subscriptions from learning of it.
        self.is_closing && self.pending.front().is_none_or(|first| first.mode == PipelineMode::Blocking)
    }

    /// Finishes the commands that have been accepted, and drops their replies.
    pub async fn finish_and_discard(&mut self) {
        self.is_closing = true;
        self.is_full = false;
        while self.has_pending() {
            poll_fn(|cx| if self.poll(cx, true) { Poll::Ready(()) } else { Poll::Pending }).await;
            self.begin_run(&mut Output::default());
        }
    }

    /// Ends the waits that have no bound of their own, now and from now on. Other commands run to their end.
    pub fn begin_stopping(&mut self) {
        self.is_stopping = true;
    }

    /// Writes every pending reply, with `error` in place of those that have not come.
    pub fn give_up(&mut self, error: &str, out: &mut Output) {
        for pending in self.pending.drain(..).filter(|pending| !pending.is_silent) {
            match pending.text {
                ReplyBody::Ready(text) if pending.change == 0 => out.adopt(text),
                _ => out.error(error),
            }
        }
        self.held_bytes = 0;
    }

    fn passes_messages(&self) -> bool {
        self.pending.front().is_none_or(|first| first.mode != PipelineMode::Subscribing)
    }

    fn is_first_ready(&self) -> bool {
        self.pending
            .front()
            .is_some_and(|first| first.change == 0 && matches!(first.text, ReplyBody::Ready(_)))
    }

    /// Makes progress on the requests, and says whether the session has something to do. It must follow
    /// every run, which leaves no waker behind.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context, is_leaving: bool) -> bool {
        (self.has_pending() || self.upstream.is_some()) && self.poll_requests(cx, is_leaving)
    }

    fn poll_requests(&mut self, cx: &mut Context, is_leaving: bool) -> bool {
        if let Some(interruption) = self.interruption.take_if(|_| self.is_stopping) {
            let _ = interruption.set(Vec::new());
        }
        // This may send requests, so it comes first. It is woken by their responses.
        self.settle_first(cx);
        let mut has_work = false;
        if let Some(upstream) = &self.upstream {
            let mut upstream = upstream.lock();
            upstream.is_leaving |= is_leaving;
            upstream.is_stopping = self.is_stopping;
            upstream.relay_bytes = self.held_bytes + self.pending.len() * BYTES_PER_REPLY;
            upstream.poll(cx);
            has_work = upstream.is_lost && !self.is_closing
                || !upstream.messages.is_empty() && self.passes_messages();
        }
        has_work || self.is_first_ready() || self.is_full && self.has_room()
    }

    fn settle_first(&mut self, cx: &mut Context) {
        let Some(first) = self.pending.front_mut() else { return };
        if first.change > self.publication.settled && self.publication.poll(&*self.client, cx).is_pending() {
            return;
        }
        if let ReplyBody::Waiting(reply) = &mut first.text {
            let Poll::Ready(text) = reply.as_mut().poll(cx) else { return };
            self.held_bytes += text.capacity();
            first.text = ReplyBody::Ready(text);
        }
        let ReplyBody::Ready(text) = &mut first.text else { return };
        let changed_keys = std::mem::take(&mut first.changed_keys);
        let failure = match first.change {
            0 => None,
            _ => {
                self.publication.failure.clone().or_else(|| self.client.check_delivered(&changed_keys).err())
            }
        };
        if let Some(failure) = failure {
            self.held_bytes -= std::mem::replace(text, failure).capacity();
            self.held_bytes += text.capacity();
        }
        let command = first.command.take();
        let had_change = std::mem::take(&mut first.change) > 0;
        if let Some(error) = Reply(text).error().filter(|_| command.is_some() || had_change) {
            self.client.count_error(command, &String::from_utf8_lossy(error));
        }
    }

    /// Call it after CLIENT TRACKING.
    pub fn track(&mut self, options: Option<TrackingOptions>) {
        self.upstream().lock().track(options);
    }

    /// Call it after the end of a transaction and its watches, however that came.
    pub fn unwatch(&mut self, protocol: Protocol, db: usize) {
        self.committed = None;
        if let Some(slot) = self.watched_slot.take() {
            let request = UpstreamRequest::new(
                Target::Slot(slot),
                ConnectionState { db, protocol, caching: None },
                encode_request(["unwatch"]),
            );
            self.upstream().send(UpstreamRequest { role: Role::Unwatches, ..request });
        }
    }

    /// Closes the client's connections, with all that they hold.
    pub fn disconnect(&mut self) {
        self.upstream = None;
        self.client.set_relayed_bytes(0);
    }
}

impl<'s> Publication<'s> {
    fn poll(&mut self, client: &dyn Client<'s>, cx: &mut Context) -> Poll<()> {
        let (covered, wait) = self.under_way.get_or_insert_with(|| (self.made, client.published()));
        self.failure = std::task::ready!(wait.as_mut().poll(cx)).err();
        self.settled = *covered;
        self.under_way = None;
        Poll::Ready(())
    }
}
