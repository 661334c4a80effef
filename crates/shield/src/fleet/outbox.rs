//! What a node has yet to send to the tier and the other nodes.
//!
//! Items are numbered, and stay until they are acknowledged, so whatever a lost link cut off is sent again.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_store::{Budget, Charge, Purpose};
use tokio::sync::Notify;

use super::member::Audience;
use super::message::Notice;
use crate::origin::LaneId;

/// The bytes that may be queued: a 32nd of the memory limit, within these bounds.
const BYTES: std::ops::RangeInclusive<usize> = 256 << 10..=32 << 20;
pub(super) const ITEMS_PER_ROUND: usize = 512;
/// Past this, waiters are left to try again when the lock would have lapsed.
const MOST_RELEASED: usize = 16 << 10;

/// A key that was invalidated or written on this node, or a group that was invalidated.
#[derive(Clone)]
pub(super) struct KeyChange {
    /// The key's name in the tier, which ends with the key. A group has no key.
    pub name: Bytes,
    pub key_len: usize,
    pub db: usize,
    /// Names the source.
    pub lane: LaneId,
    pub settle: Duration,
    pub kind: ChangeKind,
    pub audience: Audience,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChangeKind {
    Removal,
    /// Memory holds a client's value, for all nodes to have.
    Write,
    /// A client has moved the value's deadline. If the tier cannot take that, the value is removed.
    SoonerDeadline,
    /// As above, but if the tier cannot take it, other nodes merely load the key again sooner.
    LaterDeadline,
}

impl ChangeKind {
    /// The one change that stands for both. The deadline is read from memory when it is sent.
    fn followed_by(self, next: Self) -> Self {
        match (self, next) {
            (_, Self::Removal | Self::Write) | (Self::LaterDeadline, _) => next,
            _ => self,
        }
    }
}

impl KeyChange {
    pub(super) fn key(&self) -> Bytes {
        self.name.slice(self.name.len() - self.key_len..)
    }

    /// With its share of two tables that may be half empty.
    pub(super) fn weight(&self) -> usize {
        2 * size_of::<Item>() + self.name.len() + 128
    }
}

#[derive(Clone)]
pub(super) enum Item {
    Change(KeyChange),
    Notice(Notice),
    /// Stands for work that the sources hold themselves.
    Mark,
}

impl Item {
    fn weight(&self) -> usize {
        if let Self::Change(change) = self { change.weight() } else { 2 * size_of::<Self>() }
    }
}

/// The bytes of changes that may wait.
pub(super) fn most_bytes(budget: &Budget) -> usize {
    budget.limit().map_or(usize::MAX, |limit| limit / 32).clamp(*BYTES.start(), *BYTES.end())
}

pub(super) struct Outbox {
    queue: Mutex<Queue>,
    budget: Arc<Budget>,
    pub(super) changed: Notify,
}

struct Queue {
    items: VecDeque<Item>,
    /// The number of the item before the first.
    acknowledged: u64,
    /// How many items are being sent.
    taken: usize,
    /// The number of each key's last item.
    latest: HashMap<Bytes, u64>,
    released: Vec<u64>,
    charge: Charge,
}

impl Queue {
    fn last(&self) -> u64 {
        self.acknowledged + self.items.len() as u64
    }

    fn push(&mut self, item: Item) {
        self.charge.set(self.charge.bytes() + item.weight());
        self.items.push_back(item);
    }

    fn untaken(&mut self, name: &[u8]) -> Option<&mut KeyChange> {
        let index = (self.latest.get(name)? - self.acknowledged - 1) as usize;
        match &mut self.items[index] {
            Item::Change(change) if index >= self.taken => Some(change),
            _ => None,
        }
    }
}

impl Outbox {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        let charge = budget.charge(Purpose::Pending, 0);
        let queue = Mutex::new(Queue {
            items: VecDeque::new(),
            acknowledged: 0,
            taken: 0,
            latest: HashMap::new(),
            released: Vec::new(),
            charge,
        });
        Self { queue, budget: Arc::clone(budget), changed: Notify::new() }
    }

    /// Says whether there was room.
    #[must_use]
    pub(super) fn push(&self, change: KeyChange) -> bool {
        let mut queue = self.queue.lock();
        if let Some(earlier) = queue.untaken(&change.name) {
            let kind = earlier.kind.followed_by(change.kind);
            *earlier = KeyChange { kind, audience: earlier.audience.max(change.audience), ..change };
            return true;
        }
        if queue.charge.bytes() >= most_bytes(&self.budget) {
            return false;
        }
        let number = queue.last() + 1;
        queue.latest.insert(change.name.clone(), number);
        queue.push(Item::Change(change));
        drop(queue);
        self.notify();
        true
    }

    /// The notice goes out once the tier has every change that was pushed before it.
    pub(super) fn push_notice(&self, notice: Notice) {
        self.queue.lock().push(Item::Notice(notice));
        self.notify();
    }

    /// Makes sure that [`last`](Self::last) is acknowledged only by a round that begins after this.
    pub(super) fn mark(&self) {
        let mut queue = self.queue.lock();
        if queue.items.len() == queue.taken {
            queue.push(Item::Mark);
        }
        drop(queue);
        self.notify();
    }

    pub(super) fn push_released(&self, digests: Vec<u64>) {
        let mut queue = self.queue.lock();
        let room = MOST_RELEASED - queue.released.len();
        queue.released.extend(digests.into_iter().take(room));
        drop(queue);
        self.notify();
    }

    /// Asks for a round of the link's work.
    pub(super) fn notify(&self) {
        self.changed.notify_one();
    }

    pub(super) fn last(&self) -> u64 {
        self.queue.lock().last()
    }

    pub(super) fn keys(&self) -> usize {
        self.queue.lock().latest.len()
    }

    pub(super) fn has_clients_changes(&self) -> bool {
        let is_clients =
            |item: &Item| matches!(item, Item::Change(change) if change.audience == Audience::AllNodes);
        self.queue.lock().items.iter().any(is_clients)
    }

    /// The item that must be acknowledged before the tier can be believed about these keys, or 0.
    pub(super) fn last_about(&self, names: &[Bytes]) -> u64 {
        let queue = self.queue.lock();
        names.iter().filter_map(|name| queue.latest.get(name).copied()).max().unwrap_or(0)
    }

    /// Whether a write of the key will reach the tier after all that is there now.
    pub(super) fn will_write(&self, name: &[u8]) -> bool {
        self.queue.lock().untaken(name).is_some_and(|change| change.kind == ChangeKind::Write)
    }

    /// Begins a round.
    pub(super) fn take(&self) -> Vec<Item> {
        let mut queue = self.queue.lock();
        queue.taken = queue.items.len().min(ITEMS_PER_ROUND);
        queue.items.iter().take(queue.taken).cloned().collect()
    }

    pub(super) fn take_released(&self) -> Vec<u64> {
        std::mem::take(&mut self.queue.lock().released)
    }

    /// Ends a round, and gives the number of its last item.
    pub(super) fn acknowledge(&self) -> u64 {
        let Queue { items, acknowledged, taken, latest, charge, .. } = &mut *self.queue.lock();
        for item in items.drain(..std::mem::take(taken)) {
            *acknowledged += 1;
            charge.set(charge.bytes() - item.weight());
            if let Item::Change(change) = item
                && latest.get(&change.name) == Some(acknowledged)
            {
                latest.remove(&change.name);
            }
        }
        if items.is_empty() {
            items.shrink_to(ITEMS_PER_ROUND);
            latest.shrink_to(ITEMS_PER_ROUND);
        } else {
            self.notify();
        }
        *acknowledged
    }

    /// The link is lost. By the time it is back a written value may be out of date, so only its removal is replayed.
    /// Gives the sources that had a value in the round which was cut off.
    pub(super) fn hold_for_replay(&self) -> Vec<LaneId> {
        let mut queue = self.queue.lock();
        let taken = std::mem::take(&mut queue.taken);
        let mut written = Vec::new();
        for (index, item) in queue.items.iter_mut().enumerate() {
            if let Item::Change(change) = item {
                if index < taken && change.kind == ChangeKind::Write {
                    written.push(change.lane);
                }
                change.kind = ChangeKind::Removal;
            }
        }
        written
    }
}
