//! The short form of the consistency run. `bench/run consistency` is the long one.

use std::path::Path;

use tidewall_testkit::Engine;
use tidewall_testkit::consistency::{Fault, Plan};

use crate::rig::TIDEWALL;

fn every_key_equals_its_row(engine: Engine) {
    let plan = Plan {
        seed: 1,
        zones: 128,
        rounds: vec![None, Some(Fault::Cut), None, Some(Fault::Silence), Some(Fault::Restart), None],
        transactions: 240,
        reads_per_transaction: 30,
    };
    for round in plan.run(engine, Path::new(TIDEWALL)) {
        assert!(round.violations.is_empty(), "{round}");
        assert!(round.commits > 0 && round.rollbacks > 0, "{round}");
    }
}

on_both_databases!(every_key_equals_its_row);
