//! Taking over the pending entries of other consumers.

use tidewall_resp::{Output, parse_integer};
use tidewall_store::Locked;
use tidewall_types::stream::{Claim, Claimed, Consumer, Deliveries, Group, Id, Log, Pending};

use super::{edit_group, ids, no_key_or_group, notify_of_consumer, peek_group, replies};
use crate::exec::call::{Call, word};
use crate::exec::fail::{Done, Fail, SYNTAX, quoted};

const USUAL_COUNT: usize = 100;
const MOST_COUNT: i64 = i64::MAX / 16;
/// Redis allocates 16 bytes for each entry that is asked for, and no address space holds this many.
const COUNT_TOO_HIGH: usize = 1 << 43;
/// XAUTOCLAIM looks at this many pending entries for each that it may claim.
const LOOKS_PER_ENTRY: usize = 10;

/// What the reply gives of each entry that was claimed.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    Entry,
    Id,
}

impl Shown {
    fn write(self, out: &mut Output, log: &Log, id: Id) {
        match self {
            Self::Entry => replies::entry(out, log.get(id).expect("only an entry that exists is claimed")),
            Self::Id => replies::id(out, id),
        }
    }

    /// An entry that the consumer is not given does not count as delivered.
    fn deliveries(self) -> Deliveries {
        if self == Self::Entry { Deliveries::Increment } else { Deliveries::Keep }
    }
}

fn number(call: &Call, text: &[u8], what: &str) -> Result<i64, Fail> {
    let invalid =
        || Fail::new(format!("ERR Invalid {what} argument for {}", call.command.name.to_uppercase()));
    parse_integer(text).ok_or_else(invalid)
}

fn min_idle(call: &Call) -> Result<u64, Fail> {
    Ok(number(call, call.args[4], "min-idle-time")?.max(0) as u64)
}

fn find_group<'l>(call: &Call, locked: &'l mut Locked) -> Result<(&'l Group, &'l Log), Fail> {
    peek_group(locked, &call.keys[0], call.args[2])?
        .ok_or_else(|| no_key_or_group(&call.keys[0], call.args[2], ""))
}

/// Lets `act` claim for the command's consumer, once there is room for it and for `new_pending` entries.
fn claiming(
    call: &mut Call,
    locked: &mut Locked,
    new_pending: usize,
    act: impl FnOnce(&mut Group, &Log, &mut Output),
) -> Done {
    let key = &call.keys[0];
    let consumer = call.args[3];
    let is_new = find_group(call, locked)?.0.consumer(consumer).is_none();
    let growth = new_pending * Pending::memory() + if is_new { Consumer::memory_for(consumer) } else { 0 };
    locked.make_room_within_slack(key, growth)?;
    edit_group(locked, key, call.args[2], |group, log| {
        group.see(consumer, call.now);
        act(group, log, call.out);
    })?;
    if is_new {
        notify_of_consumer(call, key);
    }
    Ok(())
}

pub(super) fn xclaim(call: &mut Call, locked: &mut Locked) -> Done {
    let now = call.now;
    let (group, log) = find_group(call, locked)?;
    let min_idle = min_idle(call)?;
    let ids: Vec<Id> = call.args[5..].iter().map_while(|text| ids::exact(text).ok()).collect();
    let mut options = &call.args[5 + ids.len()..];
    let mut shown = Shown::Entry;
    let mut is_forced = false;
    let mut delivered_at = None;
    let mut deliveries = None;
    let mut last_id = Id::MIN;
    while let Some(name) = options.split_off_first() {
        let unknown = || Fail::new(format!("ERR Unrecognized XCLAIM option '{}'", quoted(name)));
        let mut value = || options.split_off_first().copied().ok_or_else(unknown);
        match word(name).as_slice() {
            b"force" => is_forced = true,
            b"justid" => shown = Shown::Id,
            b"idle" => delivered_at = (now as i64).checked_sub(number(call, value()?, "IDLE option")?),
            b"time" => delivered_at = Some(number(call, value()?, "TIME option")?),
            b"retrycount" => deliveries = u64::try_from(number(call, value()?, "RETRYCOUNT option")?).ok(),
            b"lastid" => last_id = ids::exact(value()?)?,
            _ => return Err(unknown()),
        }
    }
    let claim = Claim {
        consumer: call.args[3],
        min_idle,
        // The client's clock may differ, so a time that cannot be is no error.
        delivered_at: delivered_at
            .and_then(|time| u64::try_from(time).ok())
            .map_or(now, |time| time.min(now)),
        deliveries: deliveries.map_or(shown.deliveries(), Deliveries::Set),
        is_forced,
    };
    if shown == Shown::Entry {
        replies::check_size(call, ids.iter().map(|&id| replies::size(log.get(id))).sum())?;
    }
    let new_pending = ids.iter().filter(|id| is_forced && !group.pending().contains_key(id)).count();
    claiming(call, locked, new_pending, |group, log, out| {
        group.last_delivered = group.last_delivered.max(last_id);
        let taken = ids.into_iter().filter(|&id| group.claim(log, id, &claim, now) == Claimed::Taken);
        replies::array(out, taken, |out, id| shown.write(out, log, id));
    })
}

pub(super) fn xautoclaim(call: &mut Call, locked: &mut Locked) -> Done {
    let now = call.now;
    let min_idle = min_idle(call)?;
    let start = ids::start(call.args[5])?;
    let mut options = &call.args[6..];
    let mut shown = Shown::Entry;
    let mut count = USUAL_COUNT;
    while let Some(name) = options.split_off_first() {
        match word(name).as_slice() {
            b"justid" => shown = Shown::Id,
            b"count" => {
                let given = parse_integer(options.split_off_first().ok_or(SYNTAX)?);
                let given = given.filter(|count| (1..=MOST_COUNT).contains(count));
                count = given.ok_or(Fail::fixed("ERR COUNT must be > 0"))? as usize;
            }
            _ => return Err(SYNTAX),
        }
    }
    if count >= COUNT_TOO_HIGH {
        find_group(call, locked)?;
        return Err(Fail::fixed(
            "ERR Insufficient memory, failed allocating transient memory, COUNT too high.",
        ));
    }
    let claim = Claim {
        consumer: call.args[3],
        min_idle,
        delivered_at: now,
        deliveries: shown.deliveries(),
        is_forced: false,
    };
    let longest_reply = call.server.longest_reply();
    claiming(call, locked, 0, |group, log, out| {
        let first_from = |group: &Group, start| group.pending().range(start..).next().map(|(&id, _)| id);
        let mut next = first_from(group, start);
        let mut taken = Vec::new();
        let mut dropped = Vec::new();
        let mut reply_size = 0;
        for _ in 0..LOOKS_PER_ENTRY * count {
            // The cursor tells the client that more is left.
            let has_room = taken.len() + dropped.len() < count && reply_size < longest_reply / 2;
            let Some(id) = next.filter(|_| has_room) else { break };
            match group.claim(log, id, &claim, now) {
                Claimed::Taken => {
                    taken.push(id);
                    reply_size += replies::size(if shown == Shown::Entry { log.get(id) } else { None });
                }
                Claimed::Dropped => dropped.push(id),
                Claimed::Left => {}
            }
            next = id.next().and_then(|start| first_from(group, start));
        }
        out.array(3);
        replies::id(out, next.unwrap_or(Id::MIN));
        replies::array(out, taken.into_iter(), |out, id| shown.write(out, log, id));
        replies::array(out, dropped.into_iter(), replies::id);
    })
}
