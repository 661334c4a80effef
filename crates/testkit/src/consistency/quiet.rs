//! A quiet point: with writes stopped and the stream caught up, every key must equal its row.

use super::deployment::Deployment;
use super::traffic::is_origin_error;
use super::zone::{self, Accounts, Reading, SELECT_ROWS, SOURCES};
use super::{Fault, Round};
use crate::{Client, Reply, eventually};

/// Few enough misses at once that none is shed.
const PIPELINED: usize = 200;

/// Adds its findings to the round, and names the sources that had to load half of their keys or more.
pub(super) fn compare(deployment: &Deployment, round: &mut Round) -> Vec<String> {
    let mut modelled = Accounts::new();
    let mut expected = Vec::new();
    for zone in &deployment.zones {
        let mut zone = zone.lock();
        zone.forget_history();
        modelled.extend(zone.accounts());
        expected.extend(zone.readings());
    }
    assert!(
        zone::parse(&deployment.database.sql(SELECT_ROWS)) == modelled,
        "the model differs from the table"
    );

    let mut client = deployment.node.client();
    let mut shortfalls = Vec::new();
    for source in SOURCES {
        let expected = Vec::from_iter(expected.iter().filter(|(key, _)| key.name().starts_with(source)));
        let answered_from_memory = || -> u64 {
            ["hit", "null", "gated"]
                .iter()
                .map(|outcome| deployment.field(source, outcome).int() as u64)
                .sum()
        };
        let before = answered_from_memory();
        for batch in expected.chunks(PIPELINED) {
            compare_keys(&mut client, batch, round);
        }
        let keys = expected.len() as u64;
        let from_memory = answered_from_memory() - before;
        if from_memory * 2 <= keys {
            shortfalls.push(format!("only {from_memory} of {keys} keys of {source} came from memory"));
        }
        round.keys += keys;
        round.from_memory += from_memory;
    }
    shortfalls
}

fn compare_keys(client: &mut Client, expected: &[&Reading], round: &mut Round) {
    let names = Vec::from_iter(expected.iter().map(|(key, _)| key.name()));
    // The states come first, since reading a gated key may have it audited and let in.
    let states = client.pipeline(names.iter().map(|name| ["TW.EXPLAIN", name]));
    let replies = client.pipeline(names.iter().map(|name| ["GET", name]));
    for ((((_, value), name), state), mut reply) in expected.iter().zip(&names).zip(states).zip(replies) {
        let state = state.field("state").expect("every key has a state").text();
        if round.fault == Some(Fault::Restart) && is_origin_error(&reply) {
            eventually("a remembered failure is forgotten", || {
                reply = client.call(["GET", name]);
                !is_origin_error(&reply)
            });
        }
        if value.is_some() && state == "gated" {
            round.violations.push(format!("{name} is gated, but its row exists"));
        } else if reply != value.as_ref().map_or(Reply::Nil, Reply::bulk) {
            round.violations.push(format!("{name} is {state} and gives {reply:?}, but should be {value:?}"));
        }
    }
}
