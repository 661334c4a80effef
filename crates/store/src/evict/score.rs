//! What an entry is worth under each order. The lowest score goes first.

use super::cost::weight_of;
use super::{Evictor, Usage};
use crate::policy::Order;
use crate::table::Entry;

/// The idle time of an entry that was just used: one step of its clock.
const LEAST_IDLE_MS: u64 = 4;
/// So far above any idle time that it only decides between equal LFU counters.
const FOREVER_MS: f64 = (1_u64 << 42) as f64;

impl Evictor {
    /// `relative_cost` is that of the entry's table.
    #[inline(always)]
    pub(super) fn score_entry(&mut self, order: Order, entry: &Entry, relative_cost: f64, now: u64) -> f64 {
        let weight = weight_of(relative_cost * entry.cost_factor());
        self.score(order, entry.usage(), entry.memory(), || entry.deadline(), weight, now)
    }

    /// Never negative, so scores are in the order of their bits. A `weight` of 1 is that of a client's key.
    #[inline(always)]
    pub(crate) fn score(
        &mut self,
        order: Order,
        usage: Usage,
        bytes: usize,
        deadline: impl FnOnce() -> Option<u64>,
        weight: f64,
        now: u64,
    ) -> f64 {
        match order {
            Order::Random => self.rng.f64(),
            Order::Deadline => deadline().unwrap_or(u64::MAX) as f64,
            Order::Recency | Order::Modification => weight / (usage.idle(now) + LEAST_IDLE_MS) as i64 as f64,
            Order::Frequency => {
                weight * usage.uses(now, &self.tuning) * (1.0 - usage.idle(now) as f64 / FOREVER_MS)
            }
            Order::Adaptive => weight * f64::from(self.adaptive.score(usage, bytes)),
        }
    }
}
