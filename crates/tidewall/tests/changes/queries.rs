//! The short form of the run over random queries. `bench/run queries` is the long one.

use std::path::Path;

use tidewall_testkit::Engine;
use tidewall_testkit::queries::{Plan, Rule};

use crate::rig::TIDEWALL;

const PLAN: Plan = Plan {
    seed: 1,
    schemas: 2,
    queries: 16,
    rounds: 3,
    transactions: 12,
    reads: 2_000,
    probes: 10,
    removes_rules: false,
};

fn every_key_stays_fresh_and_a_write_costs_only_its_own_keys(engine: Engine) {
    let report = PLAN.run(engine, Path::new(TIDEWALL));
    assert!(report.violations.is_empty(), "{report}");
    assert!(report.commits > 0 && report.planned_tables > 0, "{report}");
    assert!(report.lost > 0 && report.lost * 10 < report.held, "{report}");
}

fn the_removal_of_each_kind_of_rule_is_caught(engine: Engine) {
    let plan =
        Plan { schemas: 1, queries: 30, rounds: 5, transactions: 40, probes: 0, removes_rules: true, ..PLAN };
    let report = plan.run(engine, Path::new(TIDEWALL));
    assert!(report.violations.is_empty(), "{report}");
    for rule in [Rule::ByKey, Rule::ByLookup, Rule::WholeSource] {
        assert!(report.caught(rule) * 2 > report.removed(rule), "{report}");
    }
}

on_both_databases!(
    every_key_stays_fresh_and_a_write_costs_only_its_own_keys,
    the_removal_of_each_kind_of_rule_is_caught
);
