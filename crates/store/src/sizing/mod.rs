//! Why reads miss, and how many would under another memory limit.
//!
//! Keys whose hash is below a threshold are a **sample**. All that happens to them is replayed in miniature caches
//! of several sizes, each scaled down by the sampling rate and run by the eviction policy's own code (Waldspurger et
//! al., "Cache Modeling and Optimization using Miniature Simulations", USENIX ATC 2017). Any other key costs one
//! comparison. Nothing is sampled until [`Store::simulate`] is first called.

mod causes;
mod curve;
mod hooks;
mod record;
mod sample;
mod simulation;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use self::causes::Notes;
pub use self::causes::{Attribution, MissCause};
pub use self::curve::{PRESENT, SCALES, Simulated};
use self::sample::{Sample, Scope};
use crate::key::Key;
use crate::lock_rules;
use crate::policy::Policy;
use crate::store::Store;

/// The threshold that samples every key.
const EVERY_KEY: u64 = 1 << 32;

#[derive(Default)]
pub(crate) struct Sizing {
    /// For clients' own keys, and for sources'.
    thresholds: [AtomicU64; 2],
    notes: OnceLock<Notes>,
    /// Taken under a shard's lock, so nothing else is taken under it. The box keeps it off the thresholds' cache line.
    sample: Box<Mutex<Option<Sample>>>,
}

/// The part of a hash that is compared with the threshold. It leaves out the bits that choose a shard.
#[inline(always)]
fn position(hash: u64) -> u64 {
    u64::from((hash >> 16) as u32)
}

impl Sizing {
    #[inline(always)]
    fn samples(&self, key: &Key, is_sources: bool) -> bool {
        position(key.hash) < self.thresholds[usize::from(is_sources)].load(Relaxed)
    }

    /// Runs `event` if the key is in the sample, which another thread may just have narrowed.
    fn replay<T>(&self, key: &Key, now: u64, event: impl FnOnce(&mut Sample) -> T) -> Option<T> {
        let mut sample = self.sample.lock();
        let sample = sample.as_mut().filter(|sample| position(key.hash) < sample.threshold())?;
        let result = event(sample);
        if sample.end_event(now) {
            self.publish(Some(sample));
        }
        Some(result)
    }

    fn publish(&self, sample: Option<&Sample>) {
        let of_clients = sample.filter(|sample| sample.scope().evicts_clients_keys());
        for (threshold, sample) in self.thresholds.iter().zip([of_clients, sample]) {
            threshold.store(sample.map_or(0, Sample::threshold), Relaxed);
        }
    }
}

impl Store {
    /// Gives what the simulations have counted since the last call, and has them follow the tuning. Call it about
    /// once a second. It gives `None` while the store has nothing that it could evict.
    pub fn simulate(&self, now: u64) -> Option<Simulated> {
        lock_rules::assert_no_shard_held("simulate");
        let sizing = &self.changes.sizing;
        let tuning = self.tuning();
        let scope = Scope { policy: if tuning.limit.is_some() { tuning.policy } else { Policy::NoEviction } };
        let has_sources = !self.sources.read().is_empty();
        if has_sources {
            sizing.notes.get_or_init(Notes::default);
        }
        let is_wanted = has_sources || scope.evicts_clients_keys();
        let mut sample = sizing.sample.lock();
        sample.take_if(|sample| !is_wanted || sample.scope() != scope);
        let new = || Sample::new(&self.budget, scope, tuning, now);
        let counts = is_wanted.then(|| sample.get_or_insert_with(new).take_counts(tuning, now));
        sizing.publish(sample.as_ref());
        counts
    }
}
