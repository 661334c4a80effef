//! What a source's keys cost its origin, which eviction weighs them by.
//!
//! One timing says little: a query may have met a new connection or a busy processor, and a key's share of a batch
//! depends on who else was in it. So all keys get the source's typical time. A key that was far slower in a query of
//! its own gets more, but only in a source where such keys have mostly been slow again at their next load.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

/// About how many queries a typical time is averaged over.
const QUERIES_AVERAGED: f32 = 64.0;
/// A clock can give no time at all.
const LEAST_TIME: Duration = Duration::from_micros(1);
/// A key is slow if it takes this many doublings of the typical time, or more.
const LEAST_SLOWNESS: f32 = 2.0;
const MOST_SLOWNESS: f32 = 16.0;
/// How many slow keys are watched for their next load.
const WATCHED: usize = 256;
/// One slow key in so many takes the place of another, which may never come again.
const REPLACING_ONE_IN: usize = 16;
const REPEATS_AVERAGED: f32 = 8.0;
/// The share of watched keys that must be slow again. Noise gives no more than its own share of all queries.
const LEAST_REPEATS: f32 = 2.0 / 3.0;

#[derive(Default)]
pub(super) struct Costs {
    per_key: TypicalTime,
    /// Of the queries for one key.
    alone: TypicalTime,
    /// The hashes of some keys that were slow, or 0. It is empty until there is one.
    watched: Vec<u64>,
    slow_keys: usize,
    /// The share of watched keys that were slow again, lately.
    repeats: f32,
}

/// A running geometric mean, which an outlier hardly moves.
#[derive(Default)]
struct TypicalTime {
    log_seconds: f32,
    queries: f32,
}

impl TypicalTime {
    fn add(&mut self, log_seconds: f32) {
        self.queries = (self.queries + 1.0).min(QUERIES_AVERAGED);
        self.log_seconds += (log_seconds - self.log_seconds) / self.queries;
    }
}

fn log_seconds(took: Duration) -> f32 {
    took.max(LEAST_TIME).as_secs_f32().log2()
}

impl Costs {
    pub(super) fn record_batch(&mut self, took: Duration, keys: usize) {
        self.per_key.add(log_seconds(took) - (keys as f32).log2());
    }

    /// For a query of one key. Gives that key's [slowness](tidewall_store::Cost::slowness).
    pub(super) fn record_alone(&mut self, took: Duration, key: &[u8]) -> u8 {
        self.record_batch(took, 1);
        self.alone.add(log_seconds(took));
        let slowness = log_seconds(took) - self.alone.log_seconds;
        let is_slow = slowness >= LEAST_SLOWNESS;
        self.watch(xxh3_64(key), is_slow);
        if is_slow && self.repeats >= LEAST_REPEATS { slowness.min(MOST_SLOWNESS).round() as u8 } else { 0 }
    }

    /// Of one key, once a query has been recorded.
    pub(super) fn typical_seconds(&self) -> f32 {
        self.per_key.log_seconds.exp2()
    }

    fn watch(&mut self, hash: u64, is_slow: bool) {
        if is_slow {
            self.watched.resize(WATCHED, 0);
            self.slow_keys += 1;
        }
        let Some(slot) = self.watched.get_mut(hash as usize % WATCHED) else { return };
        if *slot == hash {
            *slot = 0;
            self.repeats += (f32::from(is_slow) - self.repeats) / REPEATS_AVERAGED;
        } else if is_slow && (*slot == 0 || self.slow_keys.is_multiple_of(REPLACING_ONE_IN)) {
            *slot = hash;
        }
    }
}
