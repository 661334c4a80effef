//! The promises, under random schedules of writes, invalidations, reads, faults and time.
//!
//! Each change to a row has a version. A read may see any version from the last one that was invalidated
//! before it began to the newest, and absence only if one of those versions is a deletion.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tidewall_shield::GateOptions;

use crate::rig::{Answer, Plan, Rig, ms, pass};
use crate::script::Fault;

const ROWS: usize = 12;
const SEEDS: u64 = 100;

#[derive(Clone)]
struct Row {
    /// Whether the row exists, at each version.
    exists: Vec<bool>,
    invalidated: usize,
}

#[derive(Clone)]
struct World {
    rig: Rig,
    rows: Arc<Mutex<Vec<Row>>>,
    seed: u64,
}

impl World {
    fn start(seed: u64, configure: impl FnOnce(&mut Plan)) -> Self {
        let rows = vec![Row { exists: vec![false], invalidated: 0 }; ROWS];
        Self { rig: Rig::start(configure), rows: Arc::new(Mutex::new(rows)), seed }
    }

    /// Changes the row in the origin alone, and gives its new version.
    fn change(&self, id: usize, exists: bool) -> usize {
        let row = &mut self.rows.lock()[id];
        let version = row.exists.len();
        row.exists.push(exists);
        if exists {
            self.rig.script().put(id, version.to_string());
        } else {
            self.rig.script().rows.remove(&id.to_string());
        }
        version
    }

    fn write(&self, id: usize, exists: bool) {
        let version = self.change(id, exists);
        self.rig.del(id);
        let row = &mut self.rows.lock()[id];
        row.invalidated = row.invalidated.max(version);
    }

    fn invalidate_source(&self) {
        let versions: Vec<_> = self.rows.lock().iter().map(|row| row.exists.len() - 1).collect();
        self.rig.shield.invalidate_source("item");
        for (row, version) in self.rows.lock().iter_mut().zip(versions) {
            row.invalidated = row.invalidated.max(version);
        }
    }

    /// Says whether the read had an answer.
    async fn read(self, id: usize) -> bool {
        let oldest = self.rows.lock()[id].invalidated;
        let seed = self.seed;
        let answer = self.rig.get(id).await;
        match answer {
            Answer::Value(text) => {
                let version: usize = str::from_utf8(&text).unwrap().parse().unwrap();
                assert!(version >= oldest, "seed {seed}: row {id} went back from {oldest} to {version}");
            }
            Answer::Absent => {
                assert!(
                    self.rows.lock()[id].exists[oldest..].contains(&false),
                    "seed {seed}: row {id} is hidden"
                );
            }
            Answer::Down | Answer::Busy => return false,
        }
        true
    }
}

fn random_plan(rng: &mut Rng, plan: &mut Plan) {
    let limits = &mut plan.limits;
    let options = &mut plan.options;
    limits.max_concurrency = rng.usize(1..5);
    limits.max_rate = rng.bool().then_some(40.0);
    limits.timeout = ms(rng.u64(50..300));
    limits.settle = ms(rng.u64(..2) * 80);
    options.ttl = (rng.u8(..4) > 0).then_some(ms(rng.u64(20..600)));
    options.jitter = rng.f64();
    options.null_ttl = ms(rng.u64(..3) * 400);
    options.stale_while_revalidate = ms(rng.u64(..2) * 500);
    options.stale_if_error = ms(rng.u64(..2) * 5000);
    options.refresh_ahead = rng.bool();
    options.refresh_every = rng.bool().then_some(ms(rng.u64(100..900)));
    options.warm = rng.bool();
    options.gate = rng.bool().then(GateOptions::default);
    if let Some(gate) = &mut options.gate {
        gate.rebuild_every = ms(rng.u64(200..2000));
    }
    plan.script.batch = rng.usize(1..6);
}

/// Gives how many reads had an answer, and how many had none.
async fn run_schedule(seed: u64) -> [usize; 2] {
    fastrand::seed(seed);
    let mut rng = Rng::with_seed(seed);
    let mut limits = Default::default();
    let mut readers = Vec::new();
    let world = World::start(seed, |plan| {
        random_plan(&mut rng, plan);
        limits = plan.limits.clone();
    });
    let rig = &world.rig;
    for _ in 0..600 {
        let id = rng.usize(..ROWS);
        match rng.u8(..100) {
            0..40 => readers.push(tokio::spawn(world.clone().read(id))),
            40..44 => readers.iter().rev().take(2).for_each(|reader| reader.abort()),
            44..56 => world.write(id, rng.u8(..5) > 0),
            56..58 => _ = world.change(id, rng.bool()),
            58 => world.invalidate_source(),
            59 => rig.flush(),
            60 => assert!(rig.source.warm()),
            61 => _ = rig.shield.store().maintain(|| rig.shield.now()),
            62..68 => rig.script().delay = ms(rng.u64(..12).pow(2)),
            68..70 => rig.script().scan_delay = ms(rng.u64(..150)),
            70..74 => rig.script().fault = [Fault::Error, Fault::Hang].get(rng.usize(..8)).copied(),
            74 => rig.script().scan_fault = (rng.u8(..4) == 0).then_some(Fault::Error),
            _ => pass(rng.u64(..12).pow(2)).await,
        }
    }
    let mut tally = [0; 2];
    for reader in readers {
        match reader.await {
            Ok(is_answered) => tally[usize::from(!is_answered)] += 1,
            Err(error) => assert!(error.is_cancelled(), "{error}"),
        }
    }
    rig.script().fault = None;
    rig.script().scan_fault = None;
    rig.script().delay = ms(0);
    rig.until_ready().await;
    rig.assert_nothing_left().await;
    rig.shield.store().validate();

    let script = rig.script();
    assert!(script.most_running <= limits.max_concurrency, "seed {seed}");
    for (rate, seconds) in limits.max_rate.into_iter().flat_map(|rate| [(rate, 0), (rate, 2)]) {
        let most = rate as usize * (1 + seconds);
        assert!(script.most_starts_within(ms(1000 * seconds as u64)) <= most, "seed {seed}");
    }
    tally
}

#[tokio::test(start_paused = true)]
async fn the_promises_hold_under_random_schedules() {
    let mut answered = 0;
    let mut unanswered = 0;
    for seed in 0..SEEDS {
        let tally = run_schedule(seed).await;
        answered += tally[0];
        unanswered += tally[1];
    }
    assert!(answered > unanswered && unanswered > 0, "{answered} and {unanswered}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_promises_hold_across_threads() {
    let world = World::start(0, |plan| {
        let mut gate = GateOptions::default();
        gate.rebuild_every = ms(5);
        plan.limits.max_concurrency = 3;
        plan.limits.timeout = ms(60_000);
        plan.script.batch = 4;
        plan.options.ttl = Some(ms(4));
        plan.options.stale_while_revalidate = ms(4);
        plan.options.gate = Some(gate);
        plan.options.refresh_ahead = true;
    });
    let client = |seed| {
        let world = world.clone();
        let mut rng = Rng::with_seed(seed);
        tokio::spawn(async move {
            for _ in 0..3000 {
                let id = rng.usize(..ROWS);
                match rng.u16(..1000) {
                    0 => world.invalidate_source(),
                    1 => world.rig.flush(),
                    2..4 => assert!(world.rig.source.warm()),
                    4..300 => world.write(id, rng.u8(..5) > 0),
                    _ => assert!(world.clone().read(id).await),
                }
            }
        })
    };
    for client in (0..8).map(client).collect::<Vec<_>>() {
        client.await.unwrap();
    }
    world.rig.until_ready().await;
    world.rig.assert_nothing_left().await;
    assert!(world.rig.script().most_running <= 3);
}
