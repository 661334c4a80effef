//! A seeded store with a clock of its own, and shorthand for numbered keys.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tidewall_store::{
    Census, Fill, Key, Locked, OutOfMemory, Policy, SpaceId, Stats, Store, StoreOptions, Ticket, Tuning,
};

pub const KB: usize = 1 << 10;
pub const MB: usize = 1 << 20;
pub const HOUR: u64 = 3_600_000;
const START: u64 = 1_800_000_000_000;

pub struct Load(pub Vec<u8>);

impl Ticket for Load {
    fn key(&self) -> &[u8] {
        &self.0
    }
}

pub struct Rig {
    pub store: Store,
    /// Where the shorthand works: database 0 at first.
    pub space: SpaceId,
    pub now: u64,
}

impl Rig {
    /// Eight shards and no limit.
    pub fn unlimited() -> Self {
        Self::seeded(1, None)
    }

    /// One shard, for any limit under 8 MB.
    pub fn limited(policy: Policy, limit: usize) -> Self {
        let rig = Self::seeded(1, Some(limit));
        rig.tune(|tuning| tuning.policy = policy);
        rig
    }

    /// Eight shards, as when the limit is set at run time.
    pub fn sharded(policy: Policy, limit: usize) -> Self {
        let rig = Self::unlimited();
        rig.tune(|tuning| (tuning.policy, tuning.limit) = (policy, Some(limit)));
        rig
    }

    pub fn seeded(seed: u64, limit: Option<usize>) -> Self {
        // Work that has no key picks its shards with the thread's generator.
        fastrand::seed(seed);
        let mut options = StoreOptions::default();
        // One thread gets one shard, and this limit at most eight.
        options.threads = if seed % 4 == 3 { 1 } else { 2 };
        options.seed = Some(seed);
        options.tuning.limit = Some(limit.unwrap_or(usize::MAX).min(32 * MB));
        let store = Store::new(&options);
        options.tuning.limit = limit;
        store.tune(options.tuning);
        Self { space: store.database(0).unwrap(), store, now: START }
    }

    pub fn tune(&self, change: impl FnOnce(&mut Tuning)) {
        let mut tuning = self.store.tuning();
        change(&mut tuning);
        self.store.tune(tuning);
    }

    /// Moves the shorthand to a new source, and gives the space that it left.
    pub fn enter_source(&mut self, grace: u64) -> SpaceId {
        let source = self.store.add_source(0, Duration::from_millis(grace)).unwrap();
        std::mem::replace(&mut self.space, source)
    }

    pub fn with<T>(&self, name: &str, act: impl FnOnce(&mut Locked, &Key) -> T) -> T {
        let key = self.store.key(self.space, name.as_bytes());
        act(&mut self.store.lock(&[key], self.now), &key)
    }

    pub fn put(&self, name: &str, len: usize, ttl: Option<u64>) -> Result<(), OutOfMemory> {
        self.with(name, |locked, key| locked.put(key, &vec![b'v'; len], ttl.map(|ttl| self.now + ttl)))
    }

    /// Writes a key each millisecond.
    pub fn fill(&mut self, prefix: &str, numbers: Range<usize>, len: usize, ttl: Option<u64>) {
        for name in names(prefix, numbers) {
            self.now += 1;
            self.put(&name, len, ttl).unwrap();
        }
    }

    /// Writes until the first refusal, and gives the number stored.
    pub fn fill_up(&self, prefix: &str, len: usize, ttl: Option<u64>) -> usize {
        names(prefix, 0..usize::MAX).take_while(|name| self.put(name, len, ttl).is_ok()).count()
    }

    /// Reads a key each millisecond.
    pub fn read(&mut self, prefix: &str, numbers: Range<usize>) {
        for name in names(prefix, numbers) {
            self.now += 1;
            self.with(&name, |locked, key| locked.read(key).is_some());
        }
    }

    /// Runs a whole load, from ticket to fill.
    pub fn load(&self, name: &str, fill: Fill) {
        let ticket = Arc::new(Load(name.into()));
        self.with(name, |locked, key| {
            locked.issue(key, ticket.clone());
            assert!(locked.fill(key, &*ticket, fill));
        });
    }

    pub fn has(&self, name: &str) -> bool {
        self.with(name, |locked, key| locked.peek(key).is_some())
    }

    pub fn remove(&self, name: &str) -> bool {
        self.with(name, |locked, key| locked.remove(key))
    }

    /// The share of the keys that are there.
    pub fn kept(&self, prefix: &str, numbers: Range<usize>) -> f64 {
        names(prefix, numbers.clone()).filter(|name| self.has(name)).count() as f64 / numbers.len() as f64
    }

    /// The clock stands still, so upkeep runs until it has nothing left to do.
    pub fn maintain(&self) -> Duration {
        self.store.maintain(|| self.now)
    }

    pub fn census(&self) -> Census {
        self.store.lock_all(self.now).census(&[self.space])
    }

    pub fn stats(&self) -> Stats {
        self.store.lock_all(self.now).stats()
    }

    pub fn used(&self) -> usize {
        self.store.budget().used()
    }
}

pub fn names(prefix: &str, numbers: Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(move |number| format!("{prefix}:{number}"))
}

/// How far a write that must not be refused may pass the limit.
pub fn slack(limit: usize) -> usize {
    (limit / 16).max(64 * KB)
}
