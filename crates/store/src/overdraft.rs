//! Letting a transaction or a script pass the memory limit, so that it is never left half done.
//!
//! Room is made, and memory is judged, before it runs. Nothing is then evicted or refused until the overdraft is
//! used up. What it has overdrawn is evicted before the next one, or counts against that.

use crate::exclusive::Exclusive;
use crate::locked::Locked;
use crate::pages::PAGE;
use crate::store::Store;

/// The overdraft is this much and a quarter of the limit.
const LEAST_OVERDRAFT: usize = 16 << 20;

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

/// While this lives, writes may pass the limit.
pub struct Overdraft<'a> {
    store: &'a Store,
    pressure: Pressure,
    bytes: usize,
}

impl Overdraft<'_> {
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
        if self.bytes > 0 {
            self.store.budget.set_overdraft_ceiling(0);
        }
    }
}

impl Store {
    /// Evicts down to the limit, and opens the overdraft.
    pub fn overdraft<'a>(&'a self, _owner: &'a Exclusive, now: u64) -> Overdraft<'a> {
        let budget = &self.budget;
        let Some(limit) = budget.limit() else {
            return Overdraft { store: self, pressure: Pressure::HasRoom, bytes: 0 };
        };
        let bytes = LEAST_OVERDRAFT + limit / 4;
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
        budget.set_overdraft_ceiling(base.saturating_add(bytes).max(budget.claimed() + bytes / 2));
        Overdraft { store: self, pressure, bytes }
    }
}
