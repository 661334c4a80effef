//! XINFO and XPENDING: how a stream and its groups stand.

use tidewall_resp::Output;
use tidewall_store::Locked;
use tidewall_types::stream::{Consumer, Entry, Group, Id, Log, Pending, Stream};

use super::{ids, no_group, no_key_or_group, replies, subcommand_syntax};
use crate::exec::call::{Call, integer};
use crate::exec::fail::{Done, Fail, NO_SUCH_KEY, SYNTAX};

/// How many entries of each list XINFO STREAM FULL shows, unless it is told.
const USUAL_COUNT: usize = 10;

/// Writes a field's name. Its value comes next.
fn field<'o>(out: &'o mut Output, name: &str) -> &'o mut Output {
    out.bulk(name);
    out
}

fn integer_or_null(out: &mut Output, number: Option<i64>) {
    match number {
        Some(number) => out.integer(number),
        None => out.null(),
    }
}

fn entry_or_null(out: &mut Output, entry: Option<Entry>) {
    match entry {
        Some(entry) => replies::entry(out, entry),
        None => out.null(),
    }
}

fn describe(call: &mut Call, locked: &mut Locked, reply: impl FnOnce(&Stream, &mut Output) -> Done) -> Done {
    call.view::<Stream, _>(locked, 0, reply)?.ok_or(NO_SUCH_KEY)?
}

pub(super) fn stream(call: &mut Call, locked: &mut Locked) -> Done {
    let args = call.args;
    describe(call, locked, |stream, out| {
        let is = |position: usize, name: &str| args[position].eq_ignore_ascii_case(name.as_bytes());
        match args.len() {
            3 => summary(out, stream),
            4 if is(3, "full") => full(out, stream, USUAL_COUNT),
            6 if is(3, "full") && is(4, "count") => match integer(args[5])? {
                ..0 => full(out, stream, USUAL_COUNT),
                0 => full(out, stream, usize::MAX),
                count => full(out, stream, count as usize),
            },
            _ => return Err(subcommand_syntax(args)),
        }
        Ok(())
    })
}

/// Begins a map that has `more` fields after these.
fn counters(out: &mut Output, log: &Log, more: usize) {
    out.map(7 + more);
    field(out, "length").integer(log.len());
    field(out, "radix-tree-keys").integer(log.nodes().len());
    // The nodes are in one array, which stands for the tree's root.
    field(out, "radix-tree-nodes").integer(log.nodes().len() + 1);
    replies::id(field(out, "last-generated-id"), log.last_id);
    replies::id(field(out, "max-deleted-entry-id"), log.max_deleted_id);
    field(out, "entries-added").integer(log.added);
    replies::id(field(out, "recorded-first-entry-id"), log.first_id());
}

fn summary(out: &mut Output, stream: &Stream) {
    counters(out, &stream.log, 3);
    field(out, "groups").integer(stream.groups().len());
    entry_or_null(field(out, "first-entry"), stream.log.iter_from(Id::MIN).next());
    entry_or_null(field(out, "last-entry"), stream.log.last());
}

fn full(out: &mut Output, stream: &Stream, count: usize) {
    counters(out, &stream.log, 2);
    replies::array(field(out, "entries"), stream.log.iter_from(Id::MIN).take(count), replies::entry);
    replies::array(field(out, "groups"), stream.groups(), |out, (name, group)| {
        out.map(7);
        field(out, "name").bulk(name);
        progress(out, group, &stream.log);
        field(out, "pel-count").integer(group.pending().len());
        replies::array(field(out, "pending"), group.pending().iter().take(count), |out, (&id, pending)| {
            pending_row(out, id, pending, pending.delivered_at);
        });
        replies::array(field(out, "consumers"), group.consumers(), |out, consumer| {
            full_consumer(out, group, consumer, count);
        });
    });
}

fn full_consumer(out: &mut Output, group: &Group, consumer: &Consumer, count: usize) {
    out.map(5);
    field(out, "name").bulk(&consumer.name);
    field(out, "seen-time").integer(consumer.seen_at);
    field(out, "active-time").integer(consumer.active_at.map_or(-1, |time| time as i64));
    field(out, "pel-count").integer(consumer.pending().len());
    replies::array(field(out, "pending"), consumer.pending().iter().take(count), |out, id| {
        let pending = &group.pending()[id];
        out.array(3);
        replies::id(out, *id);
        out.integer(pending.delivered_at);
        out.integer(pending.deliveries);
    });
}

/// Three fields of a group.
fn progress(out: &mut Output, group: &Group, log: &Log) {
    replies::id(field(out, "last-delivered-id"), group.last_delivered);
    integer_or_null(field(out, "entries-read"), group.entries_read.map(|read| read as i64));
    integer_or_null(field(out, "lag"), group.lag(log));
}

fn pending_row(out: &mut Output, id: Id, pending: &Pending, time: u64) {
    out.array(4);
    replies::id(out, id);
    out.bulk(&pending.consumer);
    out.integer(time);
    out.integer(pending.deliveries);
}

pub(super) fn groups(call: &mut Call, locked: &mut Locked) -> Done {
    describe(call, locked, |stream, out| {
        replies::array(out, stream.groups(), |out, (name, group)| {
            out.map(6);
            field(out, "name").bulk(name);
            field(out, "consumers").integer(group.consumers().len());
            field(out, "pending").integer(group.pending().len());
            progress(out, group, &stream.log);
        });
        Ok(())
    })
}

pub(super) fn consumers(call: &mut Call, locked: &mut Locked) -> Done {
    let args = call.args;
    let now = call.now;
    describe(call, locked, |stream, out| {
        let group = stream.group(args[3]).ok_or_else(|| no_group(args))?;
        replies::array(out, group.consumers(), |out, consumer| {
            out.map(4);
            field(out, "name").bulk(&consumer.name);
            field(out, "pending").integer(consumer.pending().len());
            field(out, "idle").integer(now.saturating_sub(consumer.seen_at));
            field(out, "inactive")
                .integer(consumer.active_at.map_or(-1, |time| now.saturating_sub(time) as i64));
        });
        Ok(())
    })
}

/// Which pending entries XPENDING is to list.
struct Listing<'a> {
    min_idle: u64,
    start: Id,
    end: Id,
    count: usize,
    consumer: Option<&'a [u8]>,
}

impl<'a> Listing<'a> {
    fn parse(mut args: &[&'a [u8]]) -> Result<Self, Fail> {
        if !(3..=6).contains(&args.len()) {
            return Err(SYNTAX);
        }
        let mut min_idle = 0;
        if args[0].eq_ignore_ascii_case(b"idle") {
            min_idle = integer(args[1])?.max(0) as u64;
            args = &args[2..];
        }
        let [start, end, count, rest @ ..] = args else { return Err(SYNTAX) };
        let count = integer(count)?.max(0) as usize;
        Ok(Self {
            min_idle,
            start: ids::start(start)?,
            end: ids::end(end)?,
            count,
            consumer: rest.first().copied(),
        })
    }

    fn reply<'g>(&self, out: &mut Output, from_start: impl Iterator<Item = (&'g Id, &'g Pending)>, now: u64) {
        let in_range = from_start.take_while(|&(&id, _)| id <= self.end);
        let listed = in_range.filter(|(_, pending)| pending.idle(now) >= self.min_idle).take(self.count);
        replies::array(out, listed, |out, (&id, pending)| pending_row(out, id, pending, pending.idle(now)));
    }
}

pub(super) fn xpending(call: &mut Call, locked: &mut Locked) -> Done {
    let name = call.args[2];
    let now = call.now;
    let listing = (call.args.len() > 3).then(|| Listing::parse(&call.args[3..])).transpose()?;
    let found = call.view::<Stream, _>(locked, 0, |stream, out| {
        let group = stream.group(name)?;
        match listing {
            None => pending_summary(out, group),
            Some(listing @ Listing { consumer: None, start, .. }) => {
                listing.reply(out, group.pending().range(start..), now);
            }
            Some(listing @ Listing { consumer: Some(consumer), start, .. }) => {
                let ids = group
                    .consumer(consumer)
                    .into_iter()
                    .flat_map(|consumer| consumer.pending().range(start..));
                listing.reply(out, ids.map(|id| (id, &group.pending()[id])), now);
            }
        }
        Some(())
    })?;
    found.flatten().ok_or_else(|| no_key_or_group(&call.keys[0], name, ""))
}

fn pending_summary(out: &mut Output, group: &Group) {
    let ids = || group.pending().keys().copied();
    out.array(4);
    out.integer(ids().len());
    let Some((first, last)) = ids().next().zip(ids().next_back()) else {
        out.null();
        out.null();
        return out.null_array();
    };
    replies::id(out, first);
    replies::id(out, last);
    let busy = group.consumers().filter(|consumer| !consumer.pending().is_empty());
    replies::array(out, busy, |out, consumer| {
        out.array(2);
        out.bulk(&consumer.name);
        out.bulk(consumer.pending().len().to_string());
    });
}
