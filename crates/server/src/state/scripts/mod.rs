//! The compiled scripts, the one that is running, and the Lua states that they and functions run in.

pub(crate) mod api;
mod cache;
mod engine;
mod from_reply;
mod running;
mod script;
mod to_reply;

use tidewall_store::Budget;

pub(crate) use self::cache::Scripts;
pub(crate) use self::engine::{Engine, Heap};
pub(crate) use self::from_reply::scalar;
pub(crate) use self::running::{KILLED, Kind, SLOW, Timer};
pub(crate) use self::script::{FLAG_NAMES, Script, ScriptFlags, Sha};
pub(crate) use self::to_reply::Writer;

const LEAST_ALLOWANCE: usize = 4 << 20;
const MOST_ALLOWANCE: usize = 256 << 20;

/// The memory that a script may take without evicting. Scripts run one at a time, and the part that does not
/// come from free room is within what resident memory may pass the limit by.
pub(crate) fn allowance(budget: &Budget) -> usize {
    let share = |limit: usize| LEAST_ALLOWANCE + limit / 32 + limit.saturating_sub(budget.used()) / 2;
    budget.limit().map_or(MOST_ALLOWANCE, share).min(MOST_ALLOWANCE)
}
