//! Counting a source's loads by why their keys had no value.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use tidewall_store::sizing::{Attribution, MissCause};

/// The reads that began a load, by cause. Only the server samples keys, so elsewhere nearly all are estimated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Misses {
    /// In the order of [`MissCause::ALL`].
    pub by_cause: [u64; 4],
    /// Those of them whose cause was taken from another key's.
    pub estimated: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct ExplainedMiss {
    cause: MissCause,
    is_estimated: bool,
}

#[derive(Default)]
pub(crate) struct MissCounters {
    by_cause: [AtomicU64; 4],
    estimated: AtomicU64,
    /// The cause of the last sampled miss, which stands for those of which nothing is known until the next.
    last_sampled: AtomicU8,
}

impl MissCounters {
    pub(crate) fn explain(&self, attribution: Attribution) -> ExplainedMiss {
        let cause = match attribution {
            Attribution::Noted(cause) => cause,
            Attribution::Sampled(cause) => {
                self.last_sampled.store(cause as u8, Relaxed);
                cause
            }
            Attribution::Unknown => MissCause::ALL[usize::from(self.last_sampled.load(Relaxed))],
        };
        ExplainedMiss { cause, is_estimated: attribution == Attribution::Unknown }
    }

    pub(crate) fn add(&self, miss: ExplainedMiss) {
        self.by_cause[miss.cause as usize].fetch_add(1, Relaxed);
        self.estimated.fetch_add(miss.is_estimated.into(), Relaxed);
    }

    pub(super) fn read(&self) -> Misses {
        let estimated = self.estimated.load(Relaxed);
        Misses { by_cause: self.by_cause.each_ref().map(|count| count.load(Relaxed)), estimated }
    }

    pub(super) fn reset(&self) {
        for count in self.by_cause.iter().chain([&self.estimated]) {
            count.store(0, Relaxed);
        }
    }
}
