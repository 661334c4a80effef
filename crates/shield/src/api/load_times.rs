//! How long a source's queries take.

use std::time::Duration;

const SHORTEST_BOUND: Duration = Duration::from_micros(125);
const BUCKETS: usize = 20;

/// A histogram of the times that queries took, failed ones included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoadTimes {
    counts: [u64; BUCKETS],
    total: Duration,
}

fn bound(bucket: usize) -> Duration {
    if bucket + 1 < BUCKETS { SHORTEST_BOUND * (1 << bucket) } else { Duration::MAX }
}

impl LoadTimes {
    #[doc(hidden)]
    pub fn add(&mut self, time: Duration) {
        self.counts[(0..BUCKETS).take_while(|&bucket| bound(bucket) < time).count()] += 1;
        self.total += time;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn total(&self) -> Duration {
        self.total
    }

    /// Each bucket's upper bound, and how many times are in it and in no earlier one. The last bound is
    /// [`Duration::MAX`].
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        (0..BUCKETS).map(bound).zip(self.counts)
    }

    /// The times that were added after `earlier` was taken.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let counts = std::array::from_fn(|bucket| self.counts[bucket].saturating_sub(earlier.counts[bucket]));
        Self { counts, total: self.total.saturating_sub(earlier.total) }
    }
}
