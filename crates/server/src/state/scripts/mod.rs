//! The compiled scripts, and the one that is running.

mod cache;
mod running;
mod script;

use tidewall_store::Budget;

pub(crate) use self::cache::Scripts;
pub(crate) use self::running::{KILLED, Timer};
pub(crate) use self::script::{Script, ScriptFlags, Sha};

const LEAST_ALLOWANCE: usize = 4 << 20;
const MOST_ALLOWANCE: usize = 256 << 20;

/// The memory that a script may take without evicting. Scripts run one at a time, and the part that does not
/// come from free room is within what resident memory may pass the limit by.
pub(crate) fn allowance(budget: &Budget) -> usize {
    let share = |limit: usize| LEAST_ALLOWANCE + limit / 32 + limit.saturating_sub(budget.used()) / 2;
    budget.limit().map_or(MOST_ALLOWANCE, share).min(MOST_ALLOWANCE)
}
