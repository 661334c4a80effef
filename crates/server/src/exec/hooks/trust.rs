//! Whether the store will report the end of the answer that a read is about to give.
//!
//! It reports every change to a fresh value. It says nothing of a first load, of the end of a remembered null
//! or a stale copy, or of an answer that was loaded and never stored.

use std::time::Duration;

use tidewall_spec::LOADS;
use tidewall_store::{Locked, NegativeEntry};

use crate::exec::call::Call;
use crate::exec::pin::Pin;

/// Bounds the sums of times. An early invalidation is harmless.
const LONGEST_TRUST: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) enum Trust {
    Full,
    /// It lapses unreported after this long.
    For(Duration),
    None,
}

/// The key must be tracked already, so that a change between this and the read is reported.
pub(super) fn of_answer(call: &Call, locked: &mut Locked, index: usize) -> Trust {
    let key = &call.keys[index];
    let expires_lazily = call.server.observed.events.tracking.expires_lazily();
    let lasting = |life: Duration| Trust::For(life.min(LONGEST_TRUST));
    let until = |deadline: u64| lasting(Duration::from_millis(deadline.saturating_sub(call.now)));
    let loaded = match call.pins.get(index) {
        Some(Pin::Answered(Ok(answer), _) | Pin::Released(answer)) => Some(answer.as_deref()),
        // Nobody caches an error.
        Some(Pin::Answered(Err(_), _) | Pin::Refused) => return Trust::Full,
        _ => None,
    };
    if let Some(entry) = locked.peek(key) {
        return match entry.deadline().into_iter().chain(entry.first_part_deadline()).min() {
            _ if call.source(index).is_some()
                && loaded.is_some_and(|value| value != entry.bytes().as_deref()) =>
            {
                Trust::None
            }
            Some(deadline) if expires_lazily => until(deadline),
            _ => Trust::Full,
        };
    }
    if loaded.flatten().is_some() || locked.stale(key, false).is_some() {
        return Trust::None;
    }
    let Some(source) = call.source(index) else { return Trust::Full };
    let needs_load = source.needs_load(locked, key);
    match locked.negative_entry(key) {
        Some((NegativeEntry::Null, deadline)) => until(deadline),
        // The gate answers, and may be wrong about a row that it was never told of.
        None if !needs_load && call.command.has(LOADS) => lasting(source.present_options().null_ttl),
        _ => Trust::None,
    }
}
