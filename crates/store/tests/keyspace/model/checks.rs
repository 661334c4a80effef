//! What must hold after every step.

use std::collections::BTreeSet;

use tidewall_store::{Entry, ExpireMode, NegativeEntry, Policy, Purpose, Stats};

use super::{Held, Id, Outcome, SOURCE, World};
use crate::rig::{KB, slack};

const LONGEST_NOTED_KEY: usize = 2047;

pub struct Observed {
    stats: Stats,
    /// Notes have an allowance of their own.
    used_but_for_notes: usize,
}

fn may_evict(policy: Policy, (space, _): Id, held: &Held) -> bool {
    let name = policy.name();
    space == SOURCE || name.starts_with("allkeys") || name.starts_with("volatile") && held.deadline.is_some()
}

fn assert_same(entry: &Entry, held: &Held) {
    assert!(held.content.matches(entry.value()), "a value changed");
    assert_eq!((entry.deadline(), entry.is_provisional()), (held.deadline, held.provisional));
}

impl World<'_> {
    pub fn observe(&self) -> Observed {
        let notes = self.rig.store.budget().held(Purpose::NegativeEntries);
        Observed { stats: self.rig.stats(), used_but_for_notes: self.rig.used() - notes }
    }

    pub fn check(&mut self, before: &Observed, outcome: Outcome) {
        let now = self.rig.now;
        let tuning = self.rig.store.tuning();
        let after = self.observe();
        let evicted = after.stats.evicted - before.stats.evicted;
        self.rig.store.validate();
        self.model.values.retain(|&id, held| !held.is_dead(id, now));
        self.model.notes.retain(|_, (_, deadline)| now <= *deadline);

        let lost = self.compare_values();
        assert!(lost <= evicted, "{lost} keys were lost to {evicted} evictions");
        assert!(tuning.limit.is_some() || evicted == 0 && outcome != Outcome::Refused);
        match outcome {
            Outcome::Wrote(overwritten) => assert!(evicted <= lost + overwritten),
            Outcome::Maintained => assert_eq!(evicted, lost),
            // Evicting a text that a reader holds frees nothing, which the store cannot foresee.
            Outcome::Refused if !self.readers.is_empty() => {}
            Outcome::Free | Outcome::Refused => assert_eq!(evicted, 0, "{outcome:?}"),
        }

        self.compare_loads();
        let dead = self.compare_census();
        assert!(evicted == 0 || dead == 0, "a live key went before an expired one");
        if outcome == Outcome::Maintained && tuning.expire_mode != ExpireMode::Lazy {
            assert_eq!(dead, 0);
        }
        self.check_memory(before, &after, outcome);
        assert!(self.readers.iter().all(|(shared, said)| shared == said), "a reader saw its text change");
    }

    /// Drops from the model what the store has lost, and gives the number.
    fn compare_values(&mut self) -> u64 {
        let now = self.rig.now;
        let policy = self.rig.store.tuning().policy;
        let mut locked = self.rig.store.lock_all(now);
        let mut present = BTreeSet::new();
        for (space, &space_id) in self.spaces.iter().enumerate() {
            for entry in locked.entries(&[space_id]) {
                let id = (space, self.keys.iter().position(|key| key.bytes() == entry.key()).unwrap());
                let held = self.model.values.get(&id).filter(|held| held.is_fresh(now));
                assert_same(&entry, held.expect("an expired or removed key is visible"));
                assert!(present.insert(id));
            }
        }
        for (&id, held) in self.model.values.iter().filter(|(_, held)| !held.is_fresh(now)) {
            if let Some(entry) = locked.stale(&self.key(id), false) {
                assert_same(&entry, held);
                present.insert(id);
            }
        }
        let lost = self.model.values.extract_if(.., |id, _| !present.contains(id));
        lost.inspect(|(id, held)| assert!(may_evict(policy, *id, held), "{policy:?} lost {id:?}")).count()
            as u64
    }

    fn compare_loads(&mut self) {
        let is_limited = self.rig.store.tuning().limit.is_some();
        let mut locked = self.rig.store.lock_all(self.rig.now);
        for id in (0..self.keys.len()).map(|name| (SOURCE, name)) {
            let key = self.key(id);
            assert_eq!(locked.ticket(&key).is_some(), self.model.tickets.contains_key(&id));
            let expected = self.model.notes.get(&id).map(|(cause, deadline)| {
                (
                    if cause.is_empty() { NegativeEntry::Null } else { NegativeEntry::Failure(cause) },
                    *deadline,
                )
            });
            match locked.negative_entry(&key) {
                None if is_limited || key.bytes().len() > LONGEST_NOTED_KEY => {
                    drop(self.model.notes.remove(&id))
                }
                note => assert_eq!(note, expected),
            }
        }
    }

    /// Gives the number of expired entries that are still resident.
    fn compare_census(&self) -> usize {
        let census = self.rig.store.lock_all(self.rig.now).census(&self.spaces);
        let fresh = || self.model.values.values().filter(|held| held.is_fresh(self.rig.now));
        assert_eq!(census.keys, fresh().count());
        assert_eq!(census.expiring, fresh().filter(|held| held.deadline.is_some()).count());
        assert_eq!(
            (census.negative_entries, census.tickets),
            (self.model.notes.len(), self.model.tickets.len())
        );
        let budget = self.rig.store.budget();
        let outside =
            [Purpose::History, Purpose::Gates, Purpose::Clients].map(|purpose| budget.held(purpose));
        assert_eq!(census.memory + outside.iter().sum::<usize>(), budget.used());
        census.stale - (self.model.values.len() - census.keys)
    }

    fn check_memory(&self, before: &Observed, after: &Observed, outcome: Outcome) {
        let tuning = self.rig.store.tuning();
        let Some(limit) = tuning.limit else { return };
        // Above a lowered limit it is enough not to grow, but for the odd bucket of the index.
        let most = (limit + slack(limit)).max(before.used_but_for_notes + KB);
        assert!(after.used_but_for_notes <= most, "{} of {limit}", after.used_but_for_notes);
        if outcome == Outcome::Maintained {
            assert!(self.rig.store.budget().held(Purpose::NegativeEntries) <= limit / 32);
            let can_evict = self.model.values.iter().any(|(&id, held)| may_evict(tuning.policy, id, held));
            assert!(self.rig.used() <= limit || !can_evict);
        }
    }

    pub fn check_that_all_memory_returns(&mut self) {
        let mut locked = self.rig.store.lock_all(self.rig.now);
        for &space in &self.spaces {
            self.keys.iter().for_each(|key| _ = locked.remove(&key.in_space(space)));
        }
        drop(locked);
        self.readers.clear();
        self.reserved.clear();
        assert_eq!(self.rig.used(), 0);
    }
}
