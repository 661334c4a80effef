//! Recording use, and choosing what to evict.
//!
//! `sample` says which entries to look at, `score` and `cost` what each is worth, `scan` keeps the lowest, and `victim`
//! evicts them one at a time.

mod adaptive;
mod cost;
mod ghost;
mod sample;
mod scan;
mod score;
mod usage;
mod victim;

use fastrand::Rng;

pub(crate) use self::adaptive::Adaptive;
pub use self::cost::Cost;
use self::cost::MeanCost;
pub(crate) use self::cost::weight_of;
pub(crate) use self::sample::{Candidate, sample};
use self::scan::Scan;
pub use self::usage::Usage;
use crate::policy::{Order, Tuning};
use crate::space::Space;
use crate::table::{Entry, Handle};

/// One shard's eviction state.
pub(crate) struct Evictor {
    pub tuning: Tuning,
    pub adaptive: Adaptive,
    pub rng: Rng,
    scan: Scan,
    mean_cost: MeanCost,
    /// The last entry stored, which a scan would seldom catch while it is new.
    pub newest: Option<Candidate>,
    /// How many more small writes evict here before one weighs this shard against another.
    pub until_weighing: usize,
}

/// Whose entries an eviction may take, of those that the policy allows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Victims {
    Any,
    SourcesOnly,
}

/// How an entry is being used.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

impl Evictor {
    pub(crate) fn new(tuning: Tuning, adaptive: Adaptive, rng: Rng) -> Self {
        Self {
            tuning,
            adaptive,
            rng,
            scan: Scan::default(),
            mean_cost: MeanCost::default(),
            newest: None,
            until_weighing: 0,
        }
    }

    /// The usage of a key that was not resident.
    #[inline]
    pub(crate) fn first_use(&mut self, order: Order, hash: u64, now: u64) -> Usage {
        match order {
            Order::Adaptive => self.adaptive.admit(hash, now, &mut self.rng),
            Order::Frequency => Usage::first_count(now),
            _ => Usage::recent(now),
        }
    }

    #[inline(always)]
    pub(crate) fn record_use<'a>(
        &mut self,
        space: &'a mut Space,
        handle: Handle,
        access: Access,
        now: u64,
    ) -> Entry<'a> {
        let is_loaded = space.is_loaded();
        space.values.with_usage(
            handle,
            #[inline(always)]
            |entry| {
                let order = self.tuning.policy.order(is_loaded, entry.deadline().is_some());
                self.next_use(order, entry.usage(), access, now)
            },
        )
    }

    #[inline(always)]
    pub(crate) fn next_use(&mut self, order: Order, usage: Usage, access: Access, now: u64) -> Usage {
        match order {
            Order::Adaptive => self.adaptive.reuse(usage.adaptive_usage(), now, &mut self.rng),
            Order::Frequency => usage.count_use(now, &self.tuning, &mut self.rng),
            Order::Modification if access == Access::Read => usage,
            _ => Usage::recent(now),
        }
    }
}
