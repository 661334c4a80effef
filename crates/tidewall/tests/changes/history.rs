//! The short form of the history check. `bench/run history` is the long one.

use std::path::Path;
use std::time::Duration;

use tidewall_testkit::Engine;
use tidewall_testkit::consistency::history::{Fault, Layout, Plan, Tally};

use crate::rig::TIDEWALL;

fn run(engine: Engine, layout: Layout, faults: &[Fault]) -> Tally {
    let rounds = [None].into_iter().chain(faults.iter().copied().map(Some)).collect();
    let tally = Plan { seed: 1, layout, rounds, reads_per_round: 3000 }.run(engine, Path::new(TIDEWALL));
    assert!(tally.violations.is_empty(), "{tally}");
    tally
}

fn no_read_is_older_than_its_barrier_behind_a_replica(engine: Engine) {
    let moment = Duration::from_millis(700);
    let faults =
        [Fault::ReplicaLag(moment), Fault::Cut, Fault::Delay(moment), Fault::Freeze, Fault::Switchover];
    let tally = run(engine, Layout::Replica, &faults);
    assert!(tally.share_from_memory > 0.1, "{tally}");
}

fn no_read_is_older_than_its_barrier_through_a_switchover_behind_one_name(engine: Engine) {
    run(engine, Layout::OneName, &[Fault::Stall(Duration::from_millis(300)), Fault::Switchover]);
}

on_both_databases!(
    no_read_is_older_than_its_barrier_behind_a_replica,
    no_read_is_older_than_its_barrier_through_a_switchover_behind_one_name,
);
