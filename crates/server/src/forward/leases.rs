//! Carrying the commands of [`SharedLeases`](tidewall_shield::internal::SharedLeases), which has the policy of leases.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use tidewall_resp::{Output, Reply, parse_integer};
use tidewall_shield::internal::{LeaseTransport, LeaseWrite, ReplyKind, SharedRead, WriteKind};
use tidewall_spec::{PRELOADS, READ, RUNS_TRANSACTION, WRITE};
use tidewall_upstream::{
    BoxFuture, ConnectionState, PipelineMode, ResponseFuture, SharedRedis, Target, UpstreamHandle,
    UpstreamRequest, encode_reply, encode_request,
};

use super::Order;
use super::plan::check_not_own;
use crate::exec::call::{Call, word};
use crate::exec::fail::Done;
use crate::state::fleet::Fleet;

/// What follows a write of a leased key.
pub(super) struct PostWriteHook {
    write: LeaseWrite,
    /// As it was when the write was planned, since a transaction may select other databases.
    state: ConnectionState,
}

struct Transport<'s> {
    upstream: UpstreamHandle<'s>,
    state: ConnectionState,
    slot: u16,
    hash_tag: u32,
}

impl<'s> Transport<'s> {
    fn new(redis: &SharedRedis, upstream: &UpstreamHandle<'s>, state: ConnectionState, key: &[u8]) -> Self {
        Self { upstream: upstream.clone(), state, slot: redis.slot_of(key), hash_tag: redis.hash_tag_of(key) }
    }

    fn request(&self, command: &[&[u8]]) -> UpstreamRequest {
        UpstreamRequest::new(Target::Slot(self.slot), self.state, encode_request(command))
    }
}

impl<'s> LeaseTransport for Transport<'s> {
    type Response = ResponseFuture<'s>;

    fn hash_tag(&self) -> u32 {
        self.hash_tag
    }

    fn send(&self, command: &[&[u8]]) -> Self::Response {
        self.upstream.send(self.request(command))
    }

    fn send_script(&self, command: &[&[u8]]) -> Self::Response {
        self.upstream.send(UpstreamRequest { returns_tryagain: true, ..self.request(command) })
    }

    fn kind_of(reply: &[u8]) -> ReplyKind {
        match Reply(reply).integer() {
            Some(number) => ReplyKind::Integer(number),
            None if Reply(reply).is_null() => ReplyKind::Null,
            None if reply.starts_with(b"-TRYAGAIN") => ReplyKind::SlotMoving,
            None if reply.starts_with(b"-BACKENDDOWN") => ReplyKind::Unavailable,
            None => ReplyKind::Other,
        }
    }
}

pub(super) fn get(call: &mut Call) -> Done {
    let fleet = call.fleet();
    let key = call.args[1].to_vec();
    let state = call.connection_state();
    check_not_own(call, &key)?;
    let order = if call.relay().is_publishing() { Order::AfterEarlierReplies } else { Order::Pipelined };
    call.wait_to_forward(order)?;

    let interruption = Arc::clone(call.relay().interruption.get_or_insert_default());
    let wanted = key.clone();
    // It needs no waker: only this connection's own task sets it, and that task polls this afterwards.
    let interrupted = poll_fn(move |_| match interruption.get() {
        Some(stored) => {
            Poll::Ready(stored.iter().rfind(|(key, _)| *key == wanted).map(|(_, value)| value.clone()))
        }
        None => Poll::Pending,
    });
    let transport = Transport::new(&fleet.redis, call.upstream(), state, &key);
    let reader = call.connection.begin_leased_read();
    let source = call.lease_source(0).expect("the key has a lease source");
    let read = fleet.leases.read(source, key, reader, transport, interrupted);
    call.defer_reply(PipelineMode::Pipelined, async move {
        match read.await {
            SharedRead::Reply(reply) => reply,
            SharedRead::Interrupted(Some(value)) => encode_reply(state.protocol, |out| out.bulk(value)),
            SharedRead::Granted | SharedRead::Interrupted(None) => encode_reply(state.protocol, Output::null),
        }
    });
    Ok(())
}

/// Ends the waits of the GETs before a command, unless that is a read: their holder may be behind it.
pub(super) fn interrupt(call: &mut Call) {
    let is_read = call.command.has(READ);
    let Some(interruption) = call.relay().interruption.take_if(|_| !is_read) else { return };
    if Arc::strong_count(&interruption) > 1 {
        let leased = call.keys.iter().enumerate().filter(|&(index, _)| call.lease_source(index).is_some());
        let stored = |key: &[u8]| Some((key.into(), call.command.stored_text(call.args, key)?.into()));
        let _ = interruption.set(leased.filter_map(|(_, key)| stored(key.bytes())).collect());
    }
}

/// Notes what a lone node would learn by running the command, for telling a lease's holder by.
pub(super) fn note_forwarded(call: &mut Call) {
    if call.command.stores_if_free(call.args) {
        call.note_lock();
    }
    // What a script or a transaction writes in the shared Redis is not seen here.
    if call.command.has(PRELOADS | RUNS_TRANSACTION) && !call.command.has(READ) {
        call.connection.client.note_writes(1);
    }
}

/// For each leased key that the command may write.
pub(super) fn post_write_hooks(call: &Call) -> Vec<PostWriteHook> {
    if !call.command.has(WRITE | PRELOADS) || call.command.has(READ) {
        return Vec::new();
    }
    let deletes = call.command.deletes(call.args, call.now);
    let kind = if deletes { WriteKind::Delete } else { WriteKind::Other };
    let hook = |index: usize| {
        let write = LeaseWrite::new(call.lease_source(index)?, call.keys[index].bytes(), kind);
        Some(PostWriteHook { write, state: call.connection_state() })
    };
    (0..call.keys.len()).filter_map(hook).collect()
}

/// Call it right after sending the write. The command's reply must wait for the result.
pub(super) fn start_hooks<'s>(
    fleet: &'s Fleet,
    upstream: &UpstreamHandle<'s>,
    hooks: Vec<PostWriteHook>,
) -> Option<BoxFuture<'s, ()>> {
    if hooks.is_empty() {
        return None;
    }
    let start = |PostWriteHook { write, state }| {
        let transport = Transport::new(&fleet.redis, upstream, state, write.key());
        fleet.leases.after_write(write, transport)
    };
    let started: Vec<_> = hooks.into_iter().map(start).collect();
    Some(Box::pin(async move {
        for hook in started {
            hook.await;
        }
    }))
}

/// The command with its TTL shortened, if it gives one to keys of one leased source alone. A bad one is left for
/// Redis to refuse.
pub(super) fn with_jitter(call: &Call) -> Option<Vec<Vec<u8>>> {
    let source = call.routes.first().copied()??.lease_source()?;
    let ttl = call.command.ttl_argument(call.args)?;
    if call.keys.iter().any(|key| key.space() != call.keys[0].space()) {
        return None;
    }
    let unit = word(call.args[ttl.unit]);
    let (in_millis, scale) = match &*unit {
        [b'p', ..] => (unit.to_vec(), 1),
        b"ex" => (b"px".into(), 1000),
        b"exat" => (b"pxat".into(), 1000),
        seconds => ([b"p", seconds].concat(), 1000),
    };
    let origin = if unit.ends_with(b"at") { 0 } else { call.now as i64 };
    let deadline = parse_integer(call.args[ttl.time])
        .filter(|&time| time > 0)?
        .checked_mul(scale)?
        .checked_add(origin)?;
    let time = (source.jittered(deadline as u64, call.now) as i64 - origin).max(1);
    let mut args: Vec<_> = call.args.iter().map(|argument| argument.to_vec()).collect();
    args[ttl.unit] = in_millis;
    args[ttl.time] = time.to_string().into();
    Some(args)
}
