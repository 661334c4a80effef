//! Delivering entries to a group's consumers, and hearing that they are done.
//!
//! A full store must still let its queues be worked off. So pending entries may use the budget's slack, and a read
//! gives fewer new entries if there is no room for all.

use smallvec::SmallVec;
use tidewall_resp::Output;
use tidewall_store::{Key, Locked};
use tidewall_types::stream::{Acknowledgement, Consumer, Group, Id, Log, Pending};

use super::read::ReadOptions;
use super::{edit_group, ids, no_key_or_group, notify_of_consumer, peek_group, replies};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::blocked::Awaited;

/// Which of a stream's entries a consumer asks for.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    New,
    PendingAfter(Id),
}

impl Wanted {
    fn parse(text: &[u8]) -> Result<Self, Fail> {
        match *text {
            [b'>'] => Ok(Self::New),
            [symbol @ (b'$' | b'+')] => Err(Fail::new(format!(
                "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of this \
                 consumer by specifying a proper ID, or use the > ID to get new messages. The {0} ID would just \
                 return an empty result set.",
                char::from(symbol)
            ))),
            _ => ids::exact(text).map(Self::PendingAfter),
        }
    }
}

struct Delivery<'a> {
    consumer: &'a [u8],
    acknowledgement: Acknowledgement,
    /// The most entries from each stream.
    most_new: usize,
    most_pending: usize,
    now: u64,
}

/// What a delivery would take.
#[derive(Default)]
struct Cost {
    memory: usize,
    reply: usize,
    /// The most new entries that any one stream would give.
    longest: usize,
}

impl Delivery<'_> {
    fn add_cost(&self, group: &Group, log: &Log, wanted: Wanted, cost: &mut Cost) {
        let consumer = group.consumer(self.consumer);
        if consumer.is_none() {
            cost.memory += Consumer::memory_for(self.consumer);
        }
        match wanted {
            Wanted::New => {
                let entries = log.iter_after(group.last_delivered).take(self.most_new);
                let len = entries.map(|entry| cost.reply += replies::size(Some(entry))).count();
                cost.longest = cost.longest.max(len);
                if self.acknowledgement == Acknowledgement::Awaited {
                    cost.memory += len * Pending::memory();
                }
            }
            Wanted::PendingAfter(after) => {
                let ids = consumer.iter().flat_map(|consumer| consumer.pending_after(after));
                cost.reply += ids.take(self.most_pending).map(|id| replies::size(log.get(id))).sum::<usize>();
            }
        }
    }

    /// Writes an array of the entries, and gives their number.
    fn deliver(&self, group: &mut Group, log: &Log, wanted: Wanted, out: &mut Output) -> usize {
        let Wanted::PendingAfter(after) = wanted else {
            return replies::array(
                out,
                log.iter_after(group.last_delivered).take(self.most_new),
                |out, entry| {
                    group.deliver(log, entry.id, self.consumer, self.acknowledgement, self.now);
                    replies::entry(out, entry);
                },
            );
        };
        let entries = group.deliver_again(log, self.consumer, after, self.now).take(self.most_pending);
        replies::array(out, entries, |out, (id, entry)| match entry {
            Some(entry) => replies::entry(out, entry),
            None => {
                out.array(2);
                replies::id(out, id);
                out.null_array();
            }
        })
    }

    /// Makes room for the delivery, which it shortens if it must.
    fn fit(&mut self, call: &Call, locked: &mut Locked, name: &[u8], wanted: &[Wanted]) -> Done {
        loop {
            let mut cost = Cost::default();
            let mut fits = Ok(());
            for (key, &wanted) in call.keys.iter().zip(wanted) {
                if let Some((group, log)) = peek_group(locked, key, name)? {
                    self.add_cost(group, log, wanted, &mut cost);
                }
                fits = replies::check_size(call, cost.reply);
                if fits.is_err() {
                    break;
                }
            }
            match fits.and_then(|()| locked.make_room_within_slack(&call.keys[0], cost.memory)) {
                Err(_) if cost.longest > 1 => self.most_new = cost.longest / 2,
                fits => return Ok(fits?),
            }
        }
    }
}

fn check_group(locked: &mut Locked, key: &Key, name: &[u8]) -> Done {
    let missing = || no_key_or_group(key, name, " in XREADGROUP with GROUP option");
    peek_group(locked, key, name)?.map(drop).ok_or_else(missing)
}

pub(super) fn xreadgroup(call: &mut Call, locked: &mut Locked) -> Done {
    let options = ReadOptions::parse(call)?;
    let (name, consumer) = options.reader.ok_or(Fail::fixed("ERR Missing GROUP option for XREADGROUP"))?;
    let mut wanted = SmallVec::<[Wanted; 4]>::new();
    for (key, id) in call.keys.iter().zip(options.ids) {
        check_group(locked, key, name)?;
        wanted.push(Wanted::parse(id)?);
    }
    let mut delivery = Delivery {
        consumer,
        acknowledgement: options.acknowledgement,
        most_new: options.count,
        most_pending: options.count,
        now: call.now,
    };
    delivery.fit(call, locked, name, &wanted)?;
    // Making room spares only the first stream.
    call.keys[1..].iter().try_for_each(|key| check_group(locked, key, name))?;
    let mark = call.out.mark();
    let mut streams = 0;
    let mut has_changed = false;
    for (key, &wanted) in call.keys.iter().zip(&wanted) {
        let stream_mark = call.out.mark();
        replies::begin_stream(call.out, key);
        let delivered = edit_group(locked, key, name, |group, log| {
            (group.see(consumer, delivery.now), delivery.deliver(group, log, wanted, call.out))
        })?;
        let (is_new_consumer, len) = delivered.expect("the group was checked");
        if is_new_consumer {
            notify_of_consumer(call, key);
        }
        has_changed |= is_new_consumer || wanted == Wanted::New && len > 0;
        if len > 0 || wanted != Wanted::New {
            streams += 1;
        } else {
            call.out.rewind(stream_mark);
        }
    }
    call.connection.client.note_writes(has_changed.into());
    match options.block {
        _ if streams > 0 => replies::end_streams(call.out, mark, streams),
        None => call.out.null_array(),
        Some(timeout) => {
            let awaited = Awaited::EntriesFor(name.to_vec());
            return call.block(call.keys.len(), awaited, timeout, Output::null_array);
        }
    }
    Ok(())
}

pub(super) fn xack(call: &mut Call, locked: &mut Locked) -> Done {
    let acknowledged = edit_group(locked, &call.keys[0], call.args[2], |group, _| {
        ids::all_exact(&call.args[3..]).map(|ids| ids.filter(|&id| group.acknowledge(id)).count())
    })?;
    call.out.integer(acknowledged.transpose()?.unwrap_or(0));
    Ok(())
}
