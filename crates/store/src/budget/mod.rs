//! One account of everything that the process holds above its idle size.

mod garbage;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use self::garbage::Garbage;
pub use self::garbage::GarbageCounts;
use crate::overdraft;
use crate::pages::PAGE;
use crate::policy::Policy;

/// The most that remembered nulls and failures take, however high the limit.
const MAX_NEGATIVE_BYTES: usize = 32 << 20;

/// The budgets in this process that have sources and no limit. They divide the sources' half between them.
static UNLIMITED_BUDGETS: AtomicUsize = AtomicUsize::new(0);

/// What memory is held for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Clients' entries without a TTL.
    Lasting,
    /// Clients' entries with a TTL.
    Expiring,
    /// The index of clients' entries.
    Index,
    /// Sources' entries and their index.
    Loaded,
    /// Remembered nulls and failures.
    NegativeEntries,
    /// What the adaptive policy remembers of evicted keys.
    History,
    Gates,
    /// The sample that sizes the cache, and the doctor's history of sources.
    Doctor,
    /// What sources' values are coded and decoded with.
    Dictionaries,
    /// Loads, warm-ups and writes that are under way.
    Pending,
    /// Large values that have left the keyspace, and are yet to be freed in the background.
    Garbage,
    Clients,
}

/// A write was refused because it does not fit under the memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not enough memory under the limit")]
pub struct OutOfMemory;

#[derive(Debug, Default)]
pub struct Budget {
    /// Zero means none.
    limit: AtomicUsize,
    /// Everything but negative entries, whose whole allowance is set aside so that they never displace a value,
    /// and the garbage that writes need not wait for.
    committed: AtomicUsize,
    set_aside: AtomicUsize,
    peak: AtomicUsize,
    held: [AtomicUsize; Purpose::Clients as usize + 1],
    /// What the system lets the process take.
    allowed: Option<usize>,
    /// Whether it is one of the [`UNLIMITED_BUDGETS`].
    is_counted_as_unlimited: AtomicBool,
    garbage: Garbage,
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.count_as_unlimited(false);
    }
}

impl Budget {
    pub(crate) fn new(allowed: Option<usize>) -> Self {
        let mut budget = Self::default();
        budget.allowed = allowed;
        budget
    }

    /// The most that sources' entries, gates and loads may hold: the limit, or without one a share of the machine.
    pub fn source_limit(&self) -> Option<usize> {
        self.automatic_source_limit().or(self.limit())
    }

    /// Whether sources can hold `bytes` more without evicting anything.
    pub fn has_room_for_sources(&self, bytes: usize) -> bool {
        self.has_room_for(bytes) && !self.sources_would_outgrow_machine(bytes)
    }

    /// Whether `bytes` more are a large part of what the system allows, and would take the process near its end.
    pub fn would_exhaust_machine(&self, bytes: usize) -> bool {
        let is_too_much =
            |allowed| bytes > allowed / 16 && self.used().saturating_add(bytes) > allowed / 4 * 3;
        self.allowed.is_some_and(is_too_much)
    }

    pub(crate) fn sources_would_outgrow_machine(&self, bytes: usize) -> bool {
        self.automatic_source_limit()
            .is_some_and(|limit| self.held_by_sources().saturating_add(bytes) > limit)
    }

    /// Half of what the system allows, and less once clients' own data takes over a quarter. A limit that the
    /// process could never reach counts as none.
    fn automatic_source_limit(&self) -> Option<usize> {
        let allowed = self.allowed.filter(|_| self.is_unlimited())?;
        let of_clients = self.used().saturating_sub(self.held_by_sources());
        let share = (allowed / 4 * 3).saturating_sub(of_clients).clamp(allowed / 16, allowed / 2);
        Some(share / UNLIMITED_BUDGETS.load(Relaxed).max(1))
    }

    fn is_unlimited(&self) -> bool {
        self.limit().is_none_or(|limit| self.allowed.is_some_and(|allowed| limit >= allowed))
    }

    fn count_as_unlimited(&self, counts: bool) {
        let was_counted = self.is_counted_as_unlimited.swap(counts, Relaxed);
        if counts && !was_counted {
            UNLIMITED_BUDGETS.fetch_add(1, Relaxed);
        } else if was_counted && !counts {
            UNLIMITED_BUDGETS.fetch_sub(1, Relaxed);
        }
    }

    fn held_by_sources(&self) -> usize {
        let purposes = [
            Purpose::Loaded,
            Purpose::NegativeEntries,
            Purpose::History,
            Purpose::Gates,
            Purpose::Dictionaries,
            Purpose::Pending,
        ];
        purposes.into_iter().map(|purpose| self.held(purpose)).sum()
    }

    pub fn limit(&self) -> Option<usize> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit > 0)
    }

    pub fn used(&self) -> usize {
        self.committed.load(Relaxed) + self.held(Purpose::NegativeEntries) + self.garbage.excused()
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed).max(self.used())
    }

    pub fn held(&self, purpose: Purpose) -> usize {
        self.held[purpose as usize].load(Relaxed)
    }

    /// Whether `bytes` more fit without evicting anything. This thread's overdraft counts as room.
    #[inline]
    pub fn has_room_for(&self, bytes: usize) -> bool {
        let Some(limit) = self.limit() else { return true };
        let wanted = self.claimed().saturating_add(bytes);
        wanted <= limit || overdraft::ceiling(self).is_some_and(|ceiling| wanted <= ceiling)
    }

    /// The limit, with this thread's overdraft if it has one open.
    pub(crate) fn ceiling(&self) -> Option<usize> {
        self.limit().map(|limit| limit.max(overdraft::ceiling(self).unwrap_or(0)))
    }

    /// Whether `bytes` more pass the limit by at most a sixteenth of it, or a page if that is more.
    /// This slack is for writes that it is too late, or too harsh, to refuse.
    pub(crate) fn has_slack_for(&self, bytes: usize) -> bool {
        let excess = |limit| self.claimed().saturating_add(bytes).saturating_sub(limit);
        self.ceiling().is_none_or(|limit| excess(limit) <= PAGE.max(limit / 16))
    }

    /// Counts `bytes` until the charge is dropped, whether or not they fit.
    pub fn charge(self: &Arc<Self>, purpose: Purpose, bytes: usize) -> Charge {
        let mut charge = Charge { budget: Arc::clone(self), purpose, bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// What is measured against the limit.
    #[inline]
    pub(crate) fn claimed(&self) -> usize {
        self.committed.load(Relaxed) + self.set_aside.load(Relaxed)
    }

    /// What evicting all that the policy allows would free.
    pub(crate) fn evictable(&self, policy: Policy) -> usize {
        let purposes = [
            (Purpose::Loaded, true),
            (Purpose::Expiring, policy.may_evict(false, true)),
            (Purpose::Lasting, policy.may_evict(false, false)),
            (Purpose::Index, policy.may_evict(false, false)),
        ];
        purposes.into_iter().filter(|&(_, may_evict)| may_evict).map(|(purpose, _)| self.held(purpose)).sum()
    }

    /// What would be held under any limit, and the share of the rest of a limit that entries would get.
    pub(crate) fn room_for_entries(&self, policy: Policy) -> (usize, f64) {
        let evictable = self.evictable(policy);
        let history = self.held(Purpose::History);
        let fixed = self.committed.load(Relaxed).saturating_sub(evictable + history);
        let for_history = history as f64 / (evictable + history).max(1) as f64;
        let for_nulls = self.limit().map_or(0.0, |limit| self.set_aside.load(Relaxed) as f64 / limit as f64);
        (fixed, (1.0 - for_history) * (1.0 - for_nulls))
    }

    pub(crate) fn negative_allowance(&self) -> usize {
        let limit = self.limit().or(self.allowed.map(|allowed| allowed / 2));
        limit.map_or(MAX_NEGATIVE_BYTES, |limit| MAX_NEGATIVE_BYTES.min(limit / 32))
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>, has_sources: bool) {
        self.limit.store(limit.unwrap_or(0), Relaxed);
        self.set_aside.store(if has_sources { self.negative_allowance() } else { 0 }, Relaxed);
        self.count_as_unlimited(has_sources && self.is_unlimited());
    }
}

/// Bytes that count against a [`Budget`] for as long as this lives.
#[derive(Debug)]
pub struct Charge {
    budget: Arc<Budget>,
    purpose: Purpose,
    bytes: usize,
}

impl Charge {
    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        // Adding the wrapped difference subtracts when the charge shrinks.
        let change = bytes.wrapping_sub(self.bytes);
        if change == 0 {
            return;
        }
        self.bytes = bytes;
        self.budget.held[self.purpose as usize].fetch_add(change, Relaxed);
        if self.purpose != Purpose::NegativeEntries {
            self.budget.committed.fetch_add(change, Relaxed);
        }
        let used = self.budget.used();
        if used > self.budget.peak.load(Relaxed) {
            self.budget.peak.fetch_max(used, Relaxed);
        }
    }

    pub(crate) fn exchange(&mut self, old: usize, new: usize) {
        self.set(self.bytes - old + new);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// What an allocation of `len` bytes really takes: allocators have four sizes for each doubling.
pub fn heap_size(len: usize) -> usize {
    let step = (len.checked_next_power_of_two().unwrap_or(usize::MAX) / 8).max(16);
    len.checked_next_multiple_of(step).unwrap_or(usize::MAX)
}
