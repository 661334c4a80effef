//! A consumer group: how far it has read, and which of its consumers is yet to acknowledge which entry.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use tidewall_store::heap_size;
use tidewall_store::pieces::Unrecorded;

use super::capture::preserve_pending;
use super::id::Id;
use super::log::Log;
use super::node::Entry;
use super::{MOST_COUNTED, tree_item_memory, tree_node_memory};

#[derive(Clone)]
pub struct Group {
    pub last_delivered: Id,
    /// How many entries were ever added up to `last_delivered`, if that is known.
    pub entries_read: Option<u64>,
    pub(super) pending: BTreeMap<Id, Pending>,
    pub(super) consumers: BTreeMap<Arc<[u8]>, Consumer>,
    consumer_memory: usize,
    pub(super) unrecorded: Unrecorded,
}

/// An entry that was delivered and not acknowledged. Times are in Unix milliseconds.
#[derive(Clone)]
pub struct Pending {
    pub consumer: Arc<[u8]>,
    pub delivered_at: u64,
    pub deliveries: u64,
}

#[derive(Clone)]
pub struct Consumer {
    pub name: Arc<[u8]>,
    /// When it last asked for entries.
    pub seen_at: u64,
    /// When an entry last became its own.
    pub active_at: Option<u64>,
    pub(super) pending: BTreeSet<Id>,
    pub(super) unrecorded: Unrecorded,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acknowledgement {
    Awaited,
    /// Entries never become pending.
    Waived,
}

/// A consumer's request to take over pending entries.
pub struct Claim<'a> {
    pub consumer: &'a [u8],
    pub min_idle: u64,
    pub delivered_at: u64,
    pub deliveries: Deliveries,
    /// Also takes entries that are not pending.
    pub is_forced: bool,
}

/// What a claim does to an entry's count of deliveries.
#[derive(Clone, Copy)]
pub enum Deliveries {
    Increment,
    Keep,
    Set(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimed {
    Taken,
    /// The stream no longer has the entry, so it is no longer pending.
    Dropped,
    Left,
}

impl Consumer {
    pub fn pending(&self) -> &BTreeSet<Id> {
        &self.pending
    }

    pub fn pending_after(&self, id: Id) -> impl Iterator<Item = Id> {
        self.pending.range((Excluded(id), Unbounded)).copied()
    }

    /// What one takes with nothing pending.
    pub fn memory_for(name: &[u8]) -> usize {
        let counts = 2 * size_of::<usize>();
        heap_size(counts + name.len()) + tree_item_memory::<(Arc<[u8]>, Self)>() + tree_node_memory::<Id>()
    }
}

impl Pending {
    /// What each takes, in the group's list and in its consumer's.
    pub fn memory() -> usize {
        tree_item_memory::<(Id, Self)>() + tree_item_memory::<Id>()
    }

    pub fn idle(&self, now: u64) -> u64 {
        now.saturating_sub(self.delivered_at)
    }
}

impl Group {
    pub fn new(last_delivered: Id, entries_read: Option<u64>) -> Self {
        Self {
            last_delivered,
            entries_read,
            pending: BTreeMap::new(),
            consumers: BTreeMap::new(),
            consumer_memory: 0,
            unrecorded: Unrecorded::NONE,
        }
    }

    /// What one takes with no consumer. Each of its two trees soon has a node.
    pub fn memory_for(name: &[u8]) -> usize {
        let roots = tree_node_memory::<(Id, Pending)>() + tree_node_memory::<(Arc<[u8]>, Consumer)>();
        heap_size(name.len())
            + heap_size(size_of::<Self>())
            + tree_item_memory::<(Box<[u8]>, usize)>()
            + roots
    }

    /// What its consumers and its pending entries take.
    #[inline]
    pub fn memory(&self) -> usize {
        self.consumer_memory + self.pending.len() * Pending::memory()
    }

    pub fn pending(&self) -> &BTreeMap<Id, Pending> {
        &self.pending
    }

    pub fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.consumers.get(name)
    }

    /// In the order of their names.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> + Clone {
        self.consumers.values()
    }

    /// Says whether it is new. One that is not stays as it was.
    pub fn add_consumer(&mut self, name: &[u8], seen_at: u64, active_at: Option<u64>) -> bool {
        if self.consumers.contains_key(name) {
            return false;
        }
        self.consumer_memory += Consumer::memory_for(name);
        let name = Arc::<[u8]>::from(name);
        let consumer =
            Consumer { name, seen_at, active_at, pending: BTreeSet::new(), unrecorded: Unrecorded::NONE };
        self.consumers.insert(Arc::clone(&consumer.name), consumer);
        true
    }

    /// Notes that a consumer has asked for entries, and says whether it is new.
    pub fn see(&mut self, name: &[u8], now: u64) -> bool {
        let Some(consumer) = self.consumers.get_mut(name) else { return self.add_consumer(name, now, None) };
        consumer.seen_at = now;
        false
    }

    /// Gives the number of its pending entries, which are pending no more.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(name)?;
        self.consumer_memory -= Consumer::memory_for(name);
        for id in &consumer.pending {
            self.preserve(*id);
            self.pending.remove(id);
        }
        Some(consumer.pending.len())
    }

    /// Makes an entry pending for a consumer that exists, whoever had it before.
    pub fn assign(&mut self, id: Id, name: &[u8], delivered_at: u64, deliveries: u64) -> &mut Consumer {
        let consumer = Arc::clone(&self.consumers[name].name);
        self.preserve(id);
        if let Some(old) = self.pending.insert(id, Pending { consumer, delivered_at, deliveries }) {
            self.consumer_to_change(&old.consumer, id).pending.remove(&id);
        }
        let consumer = self.consumer_to_change(name, id);
        consumer.pending.insert(id);
        consumer
    }

    /// Says whether the entry was pending.
    pub fn acknowledge(&mut self, id: Id) -> bool {
        self.preserve(id);
        let Some(pending) = self.pending.remove(&id) else { return false };
        self.consumer_to_change(&pending.consumer, id).pending.remove(&id)
    }

    /// A consumer that is about to gain or lose this ID.
    fn consumer_to_change(&mut self, name: &[u8], id: Id) -> &mut Consumer {
        let consumer = self.consumers.get_mut(name).expect("the consumer was added");
        consumer.preserve(id);
        consumer
    }

    /// Moves the group past the entry that follows `last_delivered`, which a consumer that exists is given.
    pub fn deliver(
        &mut self,
        log: &Log,
        id: Id,
        consumer: &[u8],
        acknowledgement: Acknowledgement,
        now: u64,
    ) {
        let has_missed_none = self.last_delivered >= log.first_id() && !log.has_gap_from(self.last_delivered);
        self.entries_read = match self.entries_read {
            Some(read) if has_missed_none => Some(MOST_COUNTED.min(read + 1)),
            _ => log.added_up_to(id),
        };
        self.last_delivered = id;
        if acknowledgement == Acknowledgement::Awaited {
            self.assign(id, consumer, now, 1).active_at = Some(now);
        }
    }

    /// A consumer's pending IDs, each with its entry if the stream still has it. Those count as delivered once more
    /// as they are taken.
    pub fn deliver_again<'a>(
        &'a mut self,
        log: &'a Log,
        consumer: &[u8],
        after: Id,
        now: u64,
    ) -> impl Iterator<Item = (Id, Option<Entry<'a>>)> + use<'a> {
        let Self { consumers, pending, unrecorded, .. } = self;
        consumers[consumer].pending_after(after).map(move |id| {
            let entry = log.get(id);
            if entry.is_some() {
                preserve_pending(unrecorded, pending, id);
                let pending = pending.get_mut(&id).expect("the group has what its consumers have");
                pending.delivered_at = now;
                pending.deliveries = MOST_COUNTED.min(pending.deliveries + 1);
            }
            (id, entry)
        })
    }

    /// The claim's consumer must exist.
    pub fn claim(&mut self, log: &Log, id: Id, claim: &Claim, now: u64) -> Claimed {
        if log.get(id).is_none() {
            return if self.acknowledge(id) { Claimed::Dropped } else { Claimed::Left };
        }
        let before = match self.pending.get(&id) {
            Some(pending) if pending.idle(now) >= claim.min_idle => pending.deliveries,
            None if claim.is_forced => 1,
            _ => return Claimed::Left,
        };
        let deliveries = match claim.deliveries {
            Deliveries::Increment => MOST_COUNTED.min(before + 1),
            Deliveries::Keep => before,
            Deliveries::Set(deliveries) => deliveries,
        };
        self.assign(id, claim.consumer, claim.delivered_at, deliveries).active_at = Some(now);
        Claimed::Taken
    }

    /// How many entries it is yet to be given, where the counters can tell. A count that a client set can make it
    /// negative.
    pub fn lag(&self, log: &Log) -> Option<i64> {
        if log.added == 0 || log.is_empty() {
            return Some(0);
        }
        if self.last_delivered < log.first_id() && !log.has_gap_from(log.first_id()) {
            return Some(log.len() as i64);
        }
        let read = self.entries_read.filter(|_| !log.has_gap_from(self.last_delivered));
        Some(log.added as i64 - read.or_else(|| log.added_up_to(self.last_delivered))? as i64)
    }
}
