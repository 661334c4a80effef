//! Removals that wait for a part of the tier which is out of reach, while the outbox goes on without them.
//!
//! A name stays here until the tier has acknowledged its removal, and no load reads it from the tier meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_store::{Budget, Charge, Purpose};

use super::member::Audience;
use super::names;
use super::outbox::{ChangeKind, ITEMS_PER_ROUND, KeyChange, most_bytes};
use crate::api::SharedTier;
use crate::origin::LaneId;

pub(super) struct Deferred {
    state: Mutex<State>,
    budget: Arc<Budget>,
}

struct State {
    /// By digest and name, since a caller that waits for a change keeps only the digest.
    removals: BTreeMap<(u64, Bytes), KeyChange>,
    charge: Charge,
}

fn place_of(name: &Bytes) -> (u64, Bytes) {
    (names::digest(name), name.clone())
}

impl Deferred {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        let state = State { removals: BTreeMap::new(), charge: budget.charge(Purpose::Pending, 0) };
        Self { state: Mutex::new(state), budget: Arc::clone(budget) }
    }

    pub(super) fn keys(&self) -> usize {
        self.state.lock().removals.len()
    }

    pub(super) fn is_over_limit(&self) -> bool {
        self.state.lock().charge.bytes() > most_bytes(&self.budget)
    }

    pub(super) fn has_name(&self, name: &Bytes) -> bool {
        let state = self.state.lock();
        !state.removals.is_empty() && state.removals.contains_key(&place_of(name))
    }

    pub(super) fn has_digest(&self, digest: u64) -> bool {
        let state = self.state.lock();
        state.removals.range((digest, Bytes::new())..).next().is_some_and(|((found, _), _)| *found == digest)
    }

    pub(super) fn has_clients_changes(&self) -> bool {
        self.state.lock().removals.values().any(|removal| removal.audience == Audience::AllNodes)
    }

    /// One round's worth of those that can be sent by now.
    pub(super) fn replayable(&self, tier: &dyn SharedTier) -> Vec<KeyChange> {
        let state = self.state.lock();
        let reachable = state.removals.values().filter(|removal| tier.can_reach(&removal.name));
        reachable.take(ITEMS_PER_ROUND).cloned().collect()
    }

    /// Ends a round. It is one step, since a replay may be among the `undelivered` again.
    pub(super) fn update(&self, replayed: &[KeyChange], undelivered: &[KeyChange]) {
        let State { removals, charge } = &mut *self.state.lock();
        for removal in replayed.iter().filter_map(|change| removals.remove(&place_of(&change.name))) {
            charge.set(charge.bytes() - removal.weight());
        }
        for change in undelivered {
            let removal = removals.entry(place_of(&change.name)).or_insert_with(|| {
                charge.set(charge.bytes() + change.weight());
                KeyChange { kind: ChangeKind::Removal, ..change.clone() }
            });
            removal.audience = removal.audience.max(change.audience);
        }
    }

    /// The source has a new generation, so its old records need no removal.
    pub(super) fn forget(&self, lane: LaneId) {
        let State { removals, charge } = &mut *self.state.lock();
        for (_, removal) in removals.extract_if(.., |_, removal| removal.lane == lane) {
            charge.set(charge.bytes() - removal.weight());
        }
    }
}
