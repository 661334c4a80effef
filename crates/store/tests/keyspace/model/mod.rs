//! Random operations against a simple model. `MODEL_ROUNDS=100` runs a hundred times the seeds.

mod checks;
mod operations;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use tidewall_store::{Charge, ExpireMode, Key, Policy, SpaceId, Value};

use crate::rig::{KB, Load, Rig};

const STEPS: usize = 1000;
/// The places of the spaces: two databases, then this source.
const SOURCE: usize = 2;
const GRACE: u64 = 300;
/// The longest key and value that are packed together.
const LONGEST_PACKED: usize = 16 * KB - 24;

/// The places of a space and of a name.
type Id = (usize, usize);

#[derive(Clone, PartialEq)]
enum Content {
    Text(Vec<u8>),
    Filter { items: u64 },
}

impl Content {
    fn matches(&self, value: Value) -> bool {
        match (self, value) {
            (Self::Text(expected), Value::Text(text)) => expected[..] == *text.read(),
            (Self::Filter { items }, Value::Filter(filter)) => *items == filter.len(),
            _ => false,
        }
    }
}

#[derive(Clone)]
struct Held {
    content: Content,
    deadline: Option<u64>,
    provisional: bool,
}

impl Held {
    fn is_fresh(&self, now: u64) -> bool {
        self.deadline.is_none_or(|deadline| now <= deadline)
    }

    fn is_dead(&self, (space, _): Id, now: u64) -> bool {
        let grace = if space == SOURCE && !self.provisional { GRACE } else { 0 };
        self.deadline.is_some_and(|deadline| deadline.saturating_add(grace) < now)
    }
}

/// What a store with endless memory would hold, less what the real one was seen to evict.
#[derive(Default)]
struct Model {
    values: BTreeMap<Id, Held>,
    /// Causes, empty for a null, and deadlines.
    notes: BTreeMap<Id, (Vec<u8>, u64)>,
    tickets: BTreeMap<Id, Arc<Load>>,
}

impl Model {
    fn fresh(&self, id: Id, now: u64) -> Option<Held> {
        self.values.get(&id).filter(|held| held.is_fresh(now)).cloned()
    }

    fn write(&mut self, id: Id, content: Content, deadline: Option<u64>) {
        self.remove(id);
        self.values.insert(id, Held { content, deadline, provisional: false });
    }

    fn remove(&mut self, id: Id) {
        self.values.remove(&id);
        self.notes.remove(&id);
        self.tickets.remove(&id);
    }
}

/// What an operation did, as far as the checks after it care.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    /// It needed no room, so it must not have evicted.
    Free,
    /// It made room, and this many victims may have been overwritten since.
    Wrote(u64),
    Refused,
    Maintained,
}

struct World<'a> {
    rig: Rig,
    rng: Rng,
    /// Where texts are cut from.
    noise: &'a [u8],
    spaces: [SpaceId; 3],
    /// Every name, hashed once.
    keys: Vec<Key<'a>>,
    model: Model,
    /// Loads that have begun, whether or not their tickets are live.
    loads: Vec<(Id, Arc<Load>)>,
    /// Shared texts, with what they said when they were read.
    readers: Vec<(Bytes, Vec<u8>)>,
    reserved: Vec<Charge>,
}

impl<'a> World<'a> {
    fn key(&self, (space, name): Id) -> Key<'a> {
        self.keys[name].in_space(self.spaces[space])
    }
}

/// Names the run and step that failed.
struct Context(String, usize);

impl Drop for Context {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}, step {}", self.0, self.1);
        }
    }
}

/// Gives the number of evictions and of refusals.
fn run(seed: u64, policy: Policy, mode: ExpireMode, noise: &[u8]) -> (u64, usize) {
    let mut context = Context(format!("seed {seed}, {policy:?}, {mode:?}"), 0);
    let names = [0, 1, 2, 3, 7, 8, 9, 30, 300, 5000, LONGEST_PACKED + 1].map(|len| &noise[..len]);
    // One shard or eight.
    let rig = Rig::seeded(seed, seed.is_multiple_of(2).then_some(KB));
    let source = rig.store.add_source(0, Duration::from_millis(GRACE)).unwrap();
    rig.tune(|tuning| (tuning.policy, tuning.expire_mode, tuning.limit) = (policy, mode, Some(160 * KB)));
    let mut world = World {
        rng: Rng::with_seed(seed),
        noise,
        spaces: [rig.space, rig.store.database(1).unwrap(), source],
        keys: names.map(|name| rig.store.key(rig.space, name)).into(),
        rig,
        model: Model::default(),
        loads: Vec::new(),
        readers: Vec::new(),
        reserved: Vec::new(),
    };
    let mut refusals = 0;
    for step in 0..STEPS {
        context.1 = step;
        let before = world.observe();
        // The first half of a run keeps the policy and the mode that it is named for.
        let outcome = world.operate(step > STEPS / 2);
        world.check(&before, outcome);
        refusals += usize::from(outcome == Outcome::Refused);
    }
    world.check_that_all_memory_returns();
    (world.rig.stats().evicted, refusals)
}

fn run_every_policy(mode: ExpireMode, first_seed: u64) {
    let rounds = std::env::var("MODEL_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let mut noise = vec![0; 512 * KB];
    Rng::with_seed(0).fill(&mut noise);
    let policies = Policy::ALL.iter().cycle().take(rounds * Policy::ALL.len());
    let runs = (first_seed..).zip(policies).map(|(seed, &policy)| run(seed, policy, mode, &noise));
    let (evictions, refusals) = runs.fold((0, 0), |sum, run| (sum.0 + run.0, sum.1 + run.1));
    assert!(evictions > 100 && refusals > 20, "too gentle: {evictions} evictions, {refusals} refusals");
}

#[test]
fn the_store_follows_the_model_with_timer_expiry() {
    run_every_policy(ExpireMode::Timer, 1_000_000);
}

#[test]
fn the_store_follows_the_model_with_periodic_expiry() {
    run_every_policy(ExpireMode::Periodic, 2_000_001);
}

#[test]
fn the_store_follows_the_model_with_lazy_expiry() {
    run_every_policy(ExpireMode::Lazy, 3_000_000);
}
