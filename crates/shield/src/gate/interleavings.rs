//! Announcements that race with a gate's builds, under shuttle's schedules.

use std::sync::Arc;

use tidewall_store::sync::{Mutex, explore, thread};
use tidewall_store::{Budget, Purpose};

use super::Gate;
use crate::api::GateOptions;

const NEW_KEYS: [&[u8]; 2] = [b"item:1", b"item:2"];

/// A gate, and the table that it stands before.
struct Rig {
    gate: Gate,
    rows: Mutex<Vec<&'static [u8]>>,
}

impl Rig {
    fn new() -> Self {
        // A false positive would hide a lost key.
        let options = GateOptions::default().error_rate(1e-9);
        Self { gate: Gate::new(options, &Arc::<Budget>::default()), rows: Mutex::new(vec![b"item:0"]) }
    }

    /// The steps of the gate's builder.
    fn build(&self) {
        let reserve = |bytes| Ok(self.gate.budget.charge(Purpose::Gates, bytes));
        let mut scanned = self.gate.begin_build(1, &reserve).unwrap();
        let rows = self.rows.lock().clone();
        for key in rows {
            scanned.add(key, &reserve).unwrap();
        }
        self.gate.finish_build(scanned);
    }

    /// As an application does: it inserts the row, and then deletes the key.
    fn insert(&self, key: &'static [u8]) {
        self.rows.lock().push(key);
        self.gate.announce(key);
        assert!(!self.gate.rejects(key));
    }
}

#[test]
fn no_key_that_is_announced_before_or_during_a_build_is_lost() {
    explore(|| {
        let rig = Rig::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                rig.build();
                rig.build();
            });
            for key in NEW_KEYS {
                let rig = &rig;
                scope.spawn(move || rig.insert(key));
            }
        });
        assert!(NEW_KEYS.iter().all(|key| !rig.gate.rejects(key)));
        assert!(rig.gate.rejects(b"item:3"));
    });
}

#[test]
fn a_scan_from_before_the_gate_was_opened_is_never_used() {
    explore(|| {
        let rig = Rig::new();
        rig.build();
        thread::scope(|scope| {
            scope.spawn(|| rig.build());
            scope.spawn(|| {
                rig.rows.lock().push(NEW_KEYS[0]);
                rig.gate.open();
                assert!(!rig.gate.rejects(NEW_KEYS[0]));
            });
        });
        assert!(!rig.gate.rejects(NEW_KEYS[0]));
    });
}
