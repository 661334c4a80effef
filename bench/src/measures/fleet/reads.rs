//! What being in a fleet adds to a node's hit, and what a node adds to a GET of Valkey's.

use std::time::Instant;

use anyhow::{Result, ensure};
use redis::{Commands, Connection};

use super::{Fleet, RESIDENT};
use crate::load::{Gets, Readers, VALUE};
use crate::server::{Server, info};
use crate::usage::cpu_time;
use crate::verdict::{Verdict, median, percentile};

const MAX_COST: f64 = 1.05;
const ROUNDS: usize = 21;
/// Each pipeline depth, with the GETs in one of its rounds.
const DEPTHS: [(usize, usize); 2] = [(1, 10_000), (16, 80_000)];
const FORWARDED_GETS: usize = 10_000;
const PLAIN_KEY: &str = "plain:0000000000";

pub(super) fn local_hit(fleet: &Fleet, lone: &Server) -> Result<Vec<Verdict>> {
    let servers = [&fleet.nodes[0], lone];
    Gets::of(0..RESIDENT).send_all(servers[0], 100)?;
    // The lone node's keys would otherwise come near the end of their TTL.
    redis::cmd("TW.INVALIDATE").arg("item").exec(&mut lone.connect()?)?;
    Gets::of(0..RESIDENT).send_all(lone, 100)?;
    let misses = |server: &Server| info(&mut server.connect()?, "stats", "keyspace_misses");
    let misses_before = [misses(servers[0])?, misses(lone)?];
    let mut readers = [Readers::connect(servers[0])?, Readers::connect(lone)?];
    let mut random = fastrand::Rng::with_seed(1);
    let mut verdicts = Vec::new();
    for (depth, hits) in DEPTHS {
        let gets = Gets::of((0..ROUNDS * hits).map(|_| random.u64(..RESIDENT)));
        let mut costs = [[0.0; 2]; ROUNDS];
        for (round, cost) in costs.iter_mut().enumerate() {
            for side in [round % 2, 1 - round % 2] {
                let before = cpu_time(servers[side].pid())?;
                gets.send(&mut readers[side], depth, round * hits..(round + 1) * hits)?;
                cost[side] = (cpu_time(servers[side].pid())? - before).as_nanos() as f64 / hits as f64;
            }
        }
        let [in_fleet, alone] = [0, 1].map(|side| median(costs.map(|cost| cost[side])));
        println!("  hit, pipeline {depth:<2}     {in_fleet:.0} ns of CPU; on a lone node {alone:.0} ns");
        let what = format!("a fleet of {}, pipeline {depth}, hit / a lone node's", fleet.nodes.len());
        verdicts.push(Verdict::at_most(MAX_COST, median(costs.map(|[ours, lone]| ours / lone)), what));
    }
    ensure!([misses(servers[0])?, misses(lone)?] == misses_before, "some reads were not hits");
    Ok(verdicts)
}

pub(super) fn forwarded(fleet: &Fleet) -> Result<()> {
    let mut direct = fleet.valkey.connect()?;
    let mut through = fleet.nodes[0].connect()?;
    // Written to Valkey, so that only a node which forwards can find it.
    direct.set::<_, _, ()>(PLAIN_KEY, VALUE)?;
    let pairs: Vec<_> = (0..FORWARDED_GETS)
        .map(|_| Ok([time_get(&mut direct)?, time_get(&mut through)?]))
        .collect::<Result<_>>()?;
    for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
        let [direct, through] = [0, 1].map(|side| percentile(pairs.iter().map(|pair| pair[side]), share));
        println!(
            "  forwarded GET, {name}   {through:.0} µs; direct {direct:.0} µs; added {:.0} µs",
            through - direct
        );
    }
    Ok(())
}

/// In microseconds.
fn time_get(connection: &mut Connection) -> Result<f64> {
    let sent = Instant::now();
    let value: Vec<u8> = connection.get(PLAIN_KEY)?;
    let took = sent.elapsed();
    ensure!(value == VALUE, "a wrong reply: {}", value.escape_ascii());
    Ok(took.as_secs_f64() * 1e6)
}
