//! Letting a transaction or a script pass the memory limit, so that it is never left half done.
//!
//! Room is made, and memory is judged, before it runs. Nothing is then evicted or refused until the overdraft is
//! used up. What it has overdrawn is evicted before the next one, or counts against that.
//!
//! An overdraft belongs to the thread that opened it. Other threads keep to the plain limit meanwhile.

use std::cell::Cell;
use std::marker::PhantomData;

use crate::budget::Budget;
use crate::lock_rules;
use crate::locked::Locked;
use crate::pages::PAGE;
use crate::store::Store;
use crate::sync::thread_local;

/// The overdraft is this much and a quarter of the limit.
const MIN_OVERDRAFT: usize = 16 << 20;

/// How full the store would be with everything evicted that may be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    #[default]
    HasRoom,
    /// Work that begins by growing the store is to be refused.
    Full,
    /// Half of the overdraft is in use, so work that may grow the store at any point is to be refused.
    Overdrawn,
}

/// The most that one thread may claim from one budget.
#[derive(Clone, Copy)]
struct Ceiling {
    /// Only compared, because a process may have several stores.
    budget: *const Budget,
    bytes: usize,
}

thread_local!(static CEILING: Cell<Option<Ceiling>> = const { Cell::new(None) });

/// The most that this thread may claim from `budget`, if it has an overdraft open.
#[cold]
#[inline(never)]
pub(crate) fn ceiling(budget: &Budget) -> Option<usize> {
    let ceiling = CEILING.with(Cell::get)?;
    std::ptr::eq(ceiling.budget, budget).then_some(ceiling.bytes)
}

/// While this lives, this thread's writes may pass the limit. It is not `Send`.
pub struct Overdraft<'a> {
    pressure: Pressure,
    bytes: usize,
    /// What the thread had before, to be put back.
    outer: Option<Ceiling>,
    _store: PhantomData<&'a Store>,
}

impl<'a> Overdraft<'a> {
    fn open(budget: &'a Budget, ceiling: usize, pressure: Pressure, bytes: usize) -> Self {
        let outer = CEILING.with(|cell| cell.replace(Some(Ceiling { budget, bytes: ceiling })));
        Self { pressure, bytes, outer, _store: PhantomData }
    }

    /// As it was when the overdraft was opened.
    pub fn pressure(&self) -> Pressure {
        self.pressure
    }

    /// Its size, or 0 where there is no limit.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Overdraft<'_> {
    fn drop(&mut self) {
        CEILING.with(|cell| cell.set(self.outer));
    }
}

impl Store {
    /// Evicts down to the limit, and opens an overdraft for this thread, which must hold no shard.
    pub fn overdraft(&self, now: u64) -> Overdraft<'_> {
        lock_rules::assert_no_shard_held("overdraft");
        let budget = &self.budget;
        let Some(limit) = budget.limit() else {
            // Another thread may set a limit halfway through the work, which must still finish.
            return Overdraft::open(budget, usize::MAX, Pressure::HasRoom, 0);
        };
        let bytes = MIN_OVERDRAFT + limit / 4;
        let mut debt = 0;
        let mut pressure = Pressure::HasRoom;
        if !budget.has_room_for(PAGE) {
            let mut locked = Locked::new(self, 0, now);
            // Far above a newly lowered limit, upkeep does the rest.
            locked.free_down_to(limit.max(budget.claimed().saturating_sub(bytes)));
            let unevictable = locked.unevictable_after_sweep(PAGE);
            debt = unevictable.saturating_sub(limit);
            if debt >= bytes / 2 {
                pressure = Pressure::Overdrawn;
            } else if unevictable + PAGE > limit {
                pressure = Pressure::Full;
            }
        }
        let base = limit.max(budget.claimed().saturating_sub(debt));
        // Work that only frees memory runs however deep the debt is, and needs a little room too.
        let ceiling = base.saturating_add(bytes).max(budget.claimed() + bytes / 2);
        Overdraft::open(budget, ceiling, pressure, bytes)
    }
}
