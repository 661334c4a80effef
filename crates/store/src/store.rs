//! The shards, their locks and their shared budget.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fastrand::Rng;

use crate::budget::{Budget, Purpose};
use crate::changes::Changes;
use crate::cpu::Line;
use crate::evict::{Adaptive, Evictor};
use crate::exclusive::Ownership;
use crate::key::{Hasher, Key, SpaceId};
use crate::lock_rules;
use crate::locked::Locked;
use crate::machine;
use crate::panics;
use crate::policy::Tuning;
use crate::shard::Shard;
use crate::shard_lock::ShardLock;
use crate::sources::Listing;
use crate::sync::{Mutex, RwLock};
use crate::table::{NEVER, Table};

pub(crate) const MAX_SHARDS: usize = 64;
/// Each shard has part-filled blocks of its own, so a small limit gets few shards.
const MIN_BYTES_PER_SHARD: usize = 4 << 20;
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

/// A keyspace that any thread may use. Times are Unix milliseconds, and the caller reads the clock.
pub struct Store {
    pub(crate) shards: Box<[ShardLock]>,
    /// For each shard, a moment until which it needs no sweep. Written under that shard's lock.
    pub(crate) next_sweeps: Box<[AtomicU64]>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) ownership: Ownership,
    pub(crate) changes: Arc<Changes>,
    pub(crate) has_snapshot: AtomicBool,
    pub(crate) is_restoring: AtomicBool,
    pub(crate) before_blocking: fn(),
    is_poisoned: AtomicBool,
    hasher: Hasher,
    pub(crate) databases: usize,
    /// One for each space after the databases' own. The last is never free.
    pub(crate) sources: RwLock<Vec<Listing>>,
    /// Never held while waiting for a shard, so that it can be read under a shard's lock.
    tuning: Mutex<Tuning>,
    /// Held throughout a change that visits every shard.
    pub(crate) reconfiguring: Mutex<()>,
}

impl Drop for Store {
    /// Garbage refers to the budget that holds it, so neither would ever be dropped.
    fn drop(&mut self) {
        while self.budget.free_some_garbage() {}
    }
}

impl Store {
    pub fn new(options: &StoreOptions) -> Self {
        let affordable = options.tuning.limit.map_or(MAX_SHARDS, |limit| limit / MIN_BYTES_PER_SHARD);
        // A lone thread takes one lock for a whole batch. Several pass each lock's cache line between them, and do
        // so least with the most shards.
        let wanted = if options.threads > 1 { MAX_SHARDS } else { 1 };
        let count = 1 << wanted.min(affordable).max(1).ilog2();
        let budget = Arc::new(Budget::new(options.allowed_memory));
        let hasher = Hasher::new(options.seed);
        let shared_counts = Arc::default();
        budget.set_limit(options.tuning.limit, false);
        let mut rng = options.seed.map_or_else(Rng::new, Rng::with_seed);
        let changes = Arc::<Changes>::default();
        let shard = |index| {
            let adaptive =
                Adaptive::new(Arc::clone(&shared_counts), count, budget.charge(Purpose::History, 0));
            let evictor = Evictor::new(options.tuning, adaptive, rng.fork());
            ShardLock::new(index, Shard::new(&budget, hasher, evictor, Arc::clone(&changes)))
        };
        Self {
            shards: (0..count).map(shard).collect(),
            next_sweeps: (0..count).map(|_| AtomicU64::new(NEVER)).collect(),
            budget,
            ownership: Ownership::default(),
            changes,
            has_snapshot: AtomicBool::new(false),
            is_restoring: AtomicBool::new(false),
            before_blocking: options.before_blocking,
            is_poisoned: AtomicBool::new(false),
            hasher,
            databases: options.databases.clamp(1, 1024),
            sources: RwLock::default(),
            tuning: Mutex::new(options.tuning),
            reconfiguring: Mutex::default(),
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

    /// Takes effect at once. After a lower limit, [`maintain`](Self::maintain) evicts down to it. The caller
    /// must hold no shard.
    pub fn tune(&self, tuning: Tuning) {
        lock_rules::assert_no_shard_held("tune");
        let _reconfiguring = self.reconfiguring.lock();
        let old = std::mem::replace(&mut *self.tuning.lock(), tuning);
        self.budget.set_limit(tuning.limit, !self.sources.read().is_empty());
        for shard in &self.shards {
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

    /// Locks every shard, for work on whole spaces.
    pub fn lock_all(&self, now: u64) -> Locked<'_> {
        Locked::new(self, self.all_shards(), now)
    }

    /// A bit for each shard.
    pub(crate) fn all_shards(&self) -> u64 {
        u64::MAX >> (MAX_SHARDS - self.shards.len())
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
        let [only] = &*self.shards else {
            // Locks that another core had last then come together, and not one by one.
            for key in keys {
                Line::of(&self.shards[self.shard_of(key)]).claim();
            }
            self.prefetch_lines(keys, Table::bucket_line, |_| ());
            return self.prefetch_lines(keys, Table::entry_lines, absent);
        };
        let Some(shard) = only.try_lock() else { return };
        for (chunk, keys) in keys.chunks(PREFETCHED_TOGETHER).enumerate() {
            let mut homes = [None; PREFETCHED_TOGETHER];
            for (key, home) in keys.iter().zip(&mut homes) {
                *home = shard.spaces.get(key.space).and_then(|space| space.values.home(key.hash));
                if let Some(home) = home {
                    home.line().prefetch_among(keys.len());
                }
            }
            for (position, (key, home)) in keys.iter().zip(&homes).enumerate() {
                match home.and_then(|home| home.entry_lines(key.hash)) {
                    Some(lines) => lines.into_iter().for_each(|line| line.prefetch_among(keys.len())),
                    None => absent(chunk * PREFETCHED_TOGETHER + position),
                }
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
                if let Some(shard) = self.shards[self.shard_of(key)].try_lock() {
                    *found = shard.spaces.get(key.space).and_then(|space| find(&space.values, key.hash));
                }
            }
            for (position, found) in found[..keys.len()].iter().enumerate() {
                match found {
                    Some(lines) => lines.iter().for_each(|line| line.prefetch_among(keys.len())),
                    None => absent(chunk * PREFETCHED_TOGETHER + position),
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
        while self.budget.free_some_garbage() {}
        let mut held = 0;
        for (shard, due) in self.shards.iter().zip(&self.next_sweeps) {
            let shard = shard.lock();
            assert!(due.load(Relaxed) <= shard.next_due(), "a shard would be swept late");
            for table in shard.spaces.iter().flat_map(|(_, space)| space.tables()).chain(&shard.flushed) {
                table.validate();
                held += table.memory();
            }
        }
        let purposes =
            [Purpose::Lasting, Purpose::Expiring, Purpose::Index, Purpose::Loaded, Purpose::NegativeEntries];
        assert_eq!(purposes.map(|purpose| self.budget.held(purpose)).iter().sum::<usize>(), held);
    }
}
