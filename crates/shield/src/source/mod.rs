//! A family of keys that load from one origin, and its protections.

mod catch_up;
mod gate;
mod gate_build;
mod inbox;
mod land;
mod list;
mod load_times;
mod read;
mod refresh;
mod renew;
mod room;
mod settle;
mod shared;
mod status;
mod stream;
mod wait;
mod warm;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tidewall_store::{Flushed, Key, Locked, SpaceId, Store};
use tokio::task::JoinSet;

use self::gate::Gate;
pub(crate) use self::inbox::Link;
pub(crate) use self::land::Keep;
pub(crate) use self::list::failing_on_panic;
pub use self::load_times::LoadTimes;
pub use self::read::{Miss, Served};
pub(crate) use self::room::Eviction;
use self::settle::Settling;
pub(crate) use self::shared::Turn;
use self::shared::{Deed, Shared};
pub(crate) use self::status::{Count, Counters};
pub use self::status::{Explanation, GateState, GateStatus, KeyState, Reads, SourceStatus, WarmStatus};
pub(crate) use self::stream::Stream;
pub use self::stream::StreamStatus;
pub use self::wait::{Loads, Waiter};
use self::warm::Warming;
use crate::clock::{jittered, millis};
use crate::fleet::Fleet;
use crate::flight::{Flight, Reason};
use crate::health::Health;
use crate::origin::Origin;
use crate::{Clock, Listing, Loaded, Loader, Pattern, SourceOptions};

/// A longer key is absent without a query.
const LONGEST_KEY: usize = 64 << 10;
/// The bytes of values that one query should fetch: a 64th of the memory limit, within these bounds.
const BATCH_BYTES: std::ops::RangeInclusive<usize> = 256 << 10..=4 << 20;

/// What a user declares of a source.
pub(crate) struct Declaration {
    pub name: String,
    pub pattern: Pattern,
    pub options: SourceOptions,
    pub loader: Arc<dyn Loader>,
    /// The patterns of its database that have more literal text, and so take keys from it.
    pub outranked_by: Vec<Pattern>,
    pub stream: Option<Stream>,
}

pub struct Source {
    name: String,
    pattern: Pattern,
    options: SourceOptions,
    space: SpaceId,
    loader: RwLock<Arc<dyn Loader>>,
    gives_hashes: bool,
    pub(crate) origin: Arc<Origin>,
    pub(crate) lane: usize,
    store: Arc<Store>,
    clock: Clock,
    gate: Option<Gate>,
    settling: Option<Settling>,
    /// Present if a change feed or a fleet keeps the source fresh.
    stream: Option<Stream>,
    /// When the oldest work in the stream's inbox fell due, or a link will have gone silent. Every hit reads it.
    inbox_due: AtomicU64,
    shared: Option<Box<Shared>>,
    pub(crate) health: Health,
    warming: Warming,
    outranked_by: RwLock<Vec<Pattern>>,
    counters: Counters,
    pub(crate) load_times: Mutex<LoadTimes>,
    /// A running average of the length of loaded values.
    typical_len: AtomicUsize,
}

impl Source {
    pub(crate) fn new(
        declared: Declaration,
        (origin, lane): (Arc<Origin>, usize),
        (store, space): (Arc<Store>, SpaceId),
        clock: Clock,
        fleet: Option<Arc<Fleet>>,
        health: Health,
    ) -> Self {
        let shared = fleet.map(|fleet| Box::new(Shared::new(fleet, &declared)));
        let Declaration { name, pattern, options, loader, outranked_by, stream } = declared;
        Self {
            gate: options.gate.clone().map(|options| Gate::new(options, store.budget())),
            settling: Settling::new(origin.limits().settle, store.budget()),
            warming: Warming::new(options.warm),
            counters: Counters::default(),
            typical_len: AtomicUsize::new(0),
            name,
            pattern,
            load_times: Mutex::default(),
            outranked_by: RwLock::new(outranked_by),
            stream,
            inbox_due: AtomicU64::new(u64::MAX),
            shared,
            health,
            options,
            space,
            gives_hashes: loader.gives_hashes(),
            loader: RwLock::new(loader),
            origin,
            lane,
            store,
            clock,
        }
    }

    pub(crate) fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        if self.stream.is_some() {
            tasks
                .spawn(self.health.watch("the task that applies changes", Arc::clone(self).keep_caught_up()));
        }
        if self.gate.is_some() {
            tasks.spawn(self.health.watch("a gate's build", Arc::clone(self).keep_gate_built()));
        }
        if self.loader().lists(Listing::Warm) {
            tasks.spawn(self.health.watch("a warm-up", Arc::clone(self).warm_when_asked()));
        }
        if let Some(period) = self.options.refresh_every {
            tasks.spawn(self.health.watch("a scheduled refresh", Arc::clone(self).refresh_every(period)));
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    #[inline]
    pub fn options(&self) -> &SourceOptions {
        &self.options
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Whether what it loads is a packed hash, and not text.
    #[doc(hidden)]
    pub fn gives_hashes(&self) -> bool {
        self.gives_hashes
    }

    pub(crate) fn loader(&self) -> Arc<dyn Loader> {
        Arc::clone(&self.loader.read())
    }

    #[doc(hidden)]
    #[inline]
    pub fn space(&self) -> SpaceId {
        self.space
    }

    /// The deadline of a value that is stored now, with its jitter.
    #[doc(hidden)]
    pub fn deadline(&self, now: u64) -> Option<u64> {
        self.capped(self.options.ttl.map(|ttl| jittered(now, now + millis(ttl), self.options.jitter)), now)
    }

    /// Hears that the key's row may have changed or been made. Call it under the lock that replaces the
    /// key's value, which a fleet then shares.
    #[doc(hidden)]
    pub fn announce(&self, locked: &mut Locked, key: &Key) {
        self.note_change(locked, key);
        self.tell_fleet(key, Deed::Written);
    }

    fn note_change(&self, locked: &mut Locked, key: &Key) {
        self.drop_set_aside(locked, key);
        if let Some(gate) = &self.gate {
            gate.tell(key.bytes());
        }
        if let Some(settling) = &self.settling {
            settling.mark(key.hash(), locked.now());
        }
    }

    /// Drops all that is known of a key, and says whether it had a fresh value.
    #[doc(hidden)]
    pub fn invalidate(&self, locked: &mut Locked, key: &Key) -> bool {
        self.note_change(locked, key);
        self.tell_fleet(key, Deed::Deleted);
        locked.remove(key)
    }

    /// Drops all that is known, since any row may have changed. `locked` must hold every shard.
    pub(crate) fn flush(&self, locked: &mut Locked, rows_may_be_new: bool) -> Flushed {
        self.owe_generation(rows_may_be_new);
        self.forget_all(locked, rows_may_be_new)
    }

    /// As [`flush`](Self::flush), but on this node alone.
    pub(crate) fn forget_all(&self, locked: &mut Locked, rows_may_be_new: bool) -> Flushed {
        if let Some(settling) = &self.settling {
            settling.mark_all(locked.now());
        }
        if let Some(gate) = self.gate.as_ref().filter(|_| rows_may_be_new) {
            gate.open();
        }
        locked.flush(&self.spaces())
    }

    /// How many values make a reasonable amount to hold at once.
    #[doc(hidden)]
    pub fn values_at_once(&self) -> usize {
        let bytes = self.store.budget().limit().map_or(usize::MAX, |limit| limit / 64);
        let bytes = bytes.clamp(*BATCH_BYTES.start(), *BATCH_BYTES.end());
        (bytes / self.typical_len.load(Relaxed).max(1)).max(1)
    }

    pub(crate) fn batch_size(&self) -> usize {
        self.loader.read().batch_limit().clamp(1, self.values_at_once())
    }

    pub(crate) fn note_sizes(&self, answers: &[Loaded]) {
        let len = |answer: &Loaded| if let Loaded::Found(value) = answer { Some(value.len()) } else { None };
        self.note_lengths(answers.iter().filter_map(len));
    }

    fn note_lengths(&self, lengths: impl Iterator<Item = usize>) {
        let average = |typical, len| if typical == 0 { len } else { (7 * typical + len) / 8 };
        self.typical_len.store(lengths.fold(self.typical_len.load(Relaxed), average), Relaxed);
    }

    /// Whether a read of `key` would come to this source and could load.
    pub(crate) fn owns(&self, key: &[u8]) -> bool {
        key.len() <= LONGEST_KEY
            && self.pattern.matches(key)
            && !self.outranked_by.read().iter().any(|rival| rival.matches(key))
    }

    pub(crate) fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        self.store.key(self.space, bytes)
    }

    /// Locks the key's shard, with the source caught up.
    pub(crate) fn lock(&self, key: &Key) -> Locked<'_> {
        loop {
            let mut now = self.clock.now();
            if now >= self.inbox_due.load(Relaxed) {
                self.catch_up(now);
                now = self.clock.now();
            }
            let locked = self.store.lock(&[*key], now);
            if !self.is_behind(locked.now()) {
                return locked;
            }
        }
    }

    /// Issues the key's ticket, if the origin's queue has a place. The flight must then be [submitted](Self::submit).
    fn issue(&self, locked: &mut Locked, key: &Key, reason: Reason) -> Option<Arc<Flight>> {
        let parsed = self.pattern.parse(key.bytes());
        let parsed = parsed.filter(|_| self.origin.admit(self.lane, key.bytes(), reason))?;
        // An audit is a question for the origin, about this node's gate.
        let flight = Flight::new(parsed, reason, self.shared.is_some() && reason != Reason::Audit);
        locked.issue(key, flight.clone());
        Some(flight)
    }

    /// Sends new flights on their way, and moves up those that have become urgent.
    fn submit(&self, mut flights: Vec<Arc<Flight>>) {
        if self.shared.is_some() {
            self.look_up(flights.extract_if(.., |flight| flight.take_first_lookup()).collect());
        }
        if !flights.is_empty() {
            self.origin.submit(self.lane, flights);
        }
    }
}

/// Pauses between tries of background work that keeps failing.
pub(crate) fn retry_pause(failures: u32) -> Duration {
    Duration::from_millis(250 << failures.min(5)).min(Duration::from_secs(5))
}
