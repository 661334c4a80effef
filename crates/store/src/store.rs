//! The shards, their locks and their shared budget.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fastrand::Rng;
use parking_lot::{Mutex, RwLock};

use crate::budget::{Budget, Purpose};
use crate::cpu::Line;
use crate::evict::{Adaptive, Evictor};
use crate::exclusive::Ownership;
use crate::key::{Hasher, Key, SpaceId};
use crate::locked::Locked;
use crate::machine;
use crate::observe::Observation;
use crate::panics;
use crate::policy::Tuning;
use crate::shard::Shard;
use crate::sources::Listing;
use crate::stamp::Invalidations;
use crate::table::{NEVER, Table};

pub(crate) const MOST_SHARDS: usize = 64;
/// Each shard has part-filled blocks of its own, so a small limit gets few shards.
const LEAST_BYTES_A_SHARD: usize = 4 << 20;
const PREFETCHED_TOGETHER: usize = 32;

/// What is fixed when a store is made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreOptions {
    /// How many threads will use the store at once.
    pub threads: usize,
    pub databases: usize,
    pub tuning: Tuning,
    /// Makes hashing and sampling repeatable. Leave it unset wherever others choose the keys.
    pub seed: Option<u64>,
    /// What the system lets the process take. Sources keep within half of it, unless a lower limit is set.
    pub allowed_memory: Option<usize>,
    /// Called by a thread that is about to be busy or blocked for long, so that it can hand over its other work.
    pub before_blocking: fn(),
}

impl Default for StoreOptions {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            threads,
            databases: 16,
            tuning: Tuning::default(),
            seed: None,
            allowed_memory: machine::allowed_memory(),
            before_blocking: || (),
        }
    }
}

/// Keeps each lock off its neighbours' cache lines.
#[repr(align(128))]
pub(crate) struct Padded<T>(pub T);

/// A keyspace that any thread may use. Times are Unix milliseconds, and the caller reads the clock.
pub struct Store {
    pub(crate) shards: Box<[Padded<Mutex<Shard>>]>,
    /// For each shard, a moment until which it needs no sweep. Written under that shard's lock.
    pub(crate) dues: Box<[AtomicU64]>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) ownership: Ownership,
    pub(crate) observation: Arc<Observation>,
    pub(crate) has_snapshot: AtomicBool,
    pub(crate) is_restoring: AtomicBool,
    pub(crate) invalidations: Invalidations,
    pub(crate) before_blocking: fn(),
    is_poisoned: AtomicBool,
    hasher: Hasher,
    pub(crate) databases: usize,
    /// One for each space after the databases' own. The last is never free.
    pub(crate) sources: RwLock<Vec<Listing>>,
    /// Never held while waiting for a shard, so that it can be read under a shard's lock.
    tuning: Mutex<Tuning>,
    /// Held throughout a change that visits every shard.
    pub(crate) reshaping: Mutex<()>,
}

impl Store {
    pub fn new(options: &StoreOptions) -> Self {
        let affordable = options.tuning.limit.map_or(MOST_SHARDS, |limit| limit / LEAST_BYTES_A_SHARD);
        // A lone thread takes one lock for a whole batch. Several pass each lock's cache line between them, and do
        // so least with the most shards.
        let wanted = if options.threads > 1 { MOST_SHARDS } else { 1 };
        let count = 1 << wanted.min(affordable).max(1).ilog2();
        let budget = Arc::new(Budget::new(options.allowed_memory));
        let hasher = Hasher::new(options.seed);
        let pooled = Arc::default();
        budget.set_limit(options.tuning.limit, false);
        let mut rng = options.seed.map_or_else(Rng::new, Rng::with_seed);
        let observation = Arc::<Observation>::default();
        let shard = |_| {
            let adaptive = Adaptive::new(Arc::clone(&pooled), count, budget.charge(Purpose::History, 0));
            Padded(Mutex::new(Shard::new(
                &budget,
                hasher,
                Evictor::new(options.tuning, adaptive, rng.fork()),
                Arc::clone(&observation),
            )))
        };
        Self {
            shards: (0..count).map(shard).collect(),
            dues: (0..count).map(|_| AtomicU64::new(NEVER)).collect(),
            budget,
            ownership: Ownership::default(),
            observation,
            has_snapshot: AtomicBool::new(false),
            is_restoring: AtomicBool::new(false),
            invalidations: Invalidations::default(),
            before_blocking: options.before_blocking,
            is_poisoned: AtomicBool::new(false),
            hasher,
            databases: options.databases.clamp(1, 1024),
            sources: RwLock::default(),
            tuning: Mutex::new(options.tuning),
            reshaping: Mutex::default(),
        }
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Whether a thread has panicked while it held a shard or owned the store, which may now be half changed.
    #[inline]
    pub fn is_poisoned(&self) -> bool {
        self.is_poisoned.load(Relaxed)
    }

    /// A lock that a destructor takes during an earlier panic does its work whole.
    #[inline(always)]
    pub(crate) fn poison_if_panic_began(&self, was_panicking: bool) {
        if std::thread::panicking() && !was_panicking {
            panics::end_process_if_fatal();
            self.is_poisoned.store(true, Relaxed);
        }
    }

    pub fn tuning(&self) -> Tuning {
        *self.tuning.lock()
    }

    /// Takes effect at once. After a lower limit, [`maintain`](Self::maintain) evicts down to it.
    pub fn tune(&self, tuning: Tuning) {
        let _reshaping = self.reshaping.lock();
        let old = std::mem::replace(&mut *self.tuning.lock(), tuning);
        self.budget.set_limit(tuning.limit, !self.sources.read().is_empty());
        for Padded(shard) in &self.shards {
            let evictor = &mut shard.lock().evictor;
            if (tuning.policy, tuning.limit) != (old.policy, old.limit) {
                evictor.adaptive.forget();
            }
            evictor.tuning = tuning;
        }
    }

    #[inline]
    pub fn key<'a>(&self, space: SpaceId, bytes: &'a [u8]) -> Key<'a> {
        Key { bytes, hash: self.hasher.hash(bytes), space }
    }

    /// Locks what `keys` need. A thread may hold one [`Locked`] at a time. Any wait is added to `now`.
    #[inline]
    pub fn lock(&self, keys: &[Key], now: u64) -> Locked<'_> {
        Locked::new(self, keys.iter().fold(0, |shards, key| shards | 1 << self.shard_of(key)), now)
    }

    pub fn lock_all(&self, now: u64) -> Locked<'_> {
        Locked::new(self, u64::MAX >> (MOST_SHARDS - self.shards.len()), now)
    }

    /// Starts loading the keys' buckets, and then their entries, so that a batch waits for memory twice
    /// in all and not twice for each key.
    pub fn prefetch(&self, keys: &[Key]) {
        self.prefetch_or(keys, |_| ());
    }

    /// As [`prefetch`](Self::prefetch), and tells `absent` the position of each key that seems to have no entry.
    /// It may be called under a shard's lock.
    #[inline(never)]
    pub fn prefetch_or(&self, keys: &[Key], mut absent: impl FnMut(usize)) {
        let [Padded(only)] = &*self.shards else {
            // Locks that another core had last then come together, and not one by one.
            keys.iter().for_each(|key| Line::of(&self.shards[self.shard_of(key)]).claim());
            self.prefetch_lines(keys, Table::bucket_line, |_| ());
            return self.prefetch_lines(keys, Table::entry_lines, absent);
        };
        let Some(shard) = only.try_lock() else { return };
        let table = |key: &Key| shard.spaces.get(key.space).map(|space| &space.values);
        for key in keys {
            if let Some([line]) = table(key).and_then(|table| table.bucket_line(key.hash)) {
                line.prefetch_among(keys.len());
            }
        }
        for (at, key) in keys.iter().enumerate() {
            let lines = if let Some(table) = table(key) { table.entry_lines(key.hash) } else { None };
            match lines {
                Some(lines) => lines.into_iter().for_each(|line| line.prefetch_among(keys.len())),
                None => absent(at),
            }
        }
    }

    /// Finds all the lines before it asks for any: taking a lock waits for the address translations that
    /// are under way, which would then go one at a time.
    #[inline(always)]
    fn prefetch_lines<const N: usize>(
        &self,
        keys: &[Key],
        find: impl Fn(&Table, u64) -> Option<[Line; N]>,
        mut absent: impl FnMut(usize),
    ) {
        for (chunk, keys) in keys.chunks(PREFETCHED_TOGETHER).enumerate() {
            let mut found = [None; PREFETCHED_TOGETHER];
            for (key, found) in keys.iter().zip(&mut found) {
                if let Some(shard) = self.shards[self.shard_of(key)].0.try_lock() {
                    *found = shard.spaces.get(key.space).and_then(|space| find(&space.values, key.hash));
                }
            }
            for (at, found) in found[..keys.len()].iter().enumerate() {
                match found {
                    Some(lines) => lines.iter().for_each(|line| line.prefetch_among(keys.len())),
                    None => absent(chunk * PREFETCHED_TOGETHER + at),
                }
            }
        }
    }

    /// The index takes a hash's low bits and its top byte, so the shard comes from between them.
    #[inline(always)]
    pub(crate) fn shard_of(&self, key: &Key) -> usize {
        (key.hash >> 48) as usize & (self.shards.len() - 1)
    }

    /// Checks every invariant, and that the budget equals what the tables hold. For tests: it visits
    /// every key, and no other thread may be writing.
    ///
    /// # Panics
    /// If the store is inconsistent.
    pub fn validate(&self) {
        let mut held = 0;
        for (Padded(shard), due) in self.shards.iter().zip(&self.dues) {
            let shard = shard.lock();
            assert!(due.load(Relaxed) <= shard.next_due(), "a shard would be swept late");
            for table in shard.spaces.iter().flat_map(|(_, space)| space.tables()).chain(&shard.flushed) {
                table.validate();
                held += table.memory();
            }
        }
        let purposes = [Purpose::Lasting, Purpose::Expiring, Purpose::Index, Purpose::Loaded, Purpose::Notes];
        assert_eq!(purposes.map(|purpose| self.budget.held(purpose)).iter().sum::<usize>(), held);
    }
}
