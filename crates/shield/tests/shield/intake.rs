//! Queries share the memory for values on their way in.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::internal::Clock;
use tidewall_shield::{Allowance, Limits, LoadError, Loaded, Loader, Shield, SourceKey, SourceOptions};
use tidewall_store::Purpose;
use tokio::task::JoinSet;

use crate::rig::{ms, pass, store, timed};

const LIMIT: usize = 16 << 20;

/// A key ends with the length of its value. Like MySQL's driver, it learns only that a row was too long.
#[derive(Default)]
struct Rows {
    delay: Duration,
    held: AtomicUsize,
    most_held: AtomicUsize,
}

impl Rows {
    async fn read(&self, keys: &[SourceKey], allowance: &Allowance) -> Result<Vec<Loaded>, LoadError> {
        let mut answers = Vec::new();
        let mut total = 0;
        for key in keys {
            let len: usize = str::from_utf8(key.parts().last().unwrap()).unwrap().parse().unwrap();
            if 2 * len > allowance.buffers() {
                return Err(LoadError::new(allowance.outgrow_buffers()));
            }
            total += len;
            allowance.hold_buffers(2 * len).await.map_err(LoadError::new)?;
            allowance.hold_values(total, answers.len() + 1).await.map_err(LoadError::new)?;
            answers.push(Loaded::Found(vec![0; len].into()));
        }
        self.most_held.fetch_max(self.held.fetch_add(total, Relaxed) + total, Relaxed);
        tokio::time::sleep(self.delay).await;
        self.held.fetch_sub(total, Relaxed);
        Ok(answers)
    }
}

#[async_trait]
impl Loader for Rows {
    fn batch_limit(&self) -> usize {
        50
    }

    async fn load(&self, keys: &[SourceKey], _timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        self.read(keys, &Allowance::unlimited()).await
    }

    async fn load_within(
        &self,
        keys: &[SourceKey],
        _timeout: Duration,
        allowance: &Allowance,
    ) -> Result<Vec<Loaded>, LoadError> {
        self.read(keys, allowance).await
    }
}

/// The origins `a` and `b`, each with a source of its name.
fn start(loaders: [Arc<Rows>; 2]) -> Arc<Shield> {
    let mut limits = Limits::default();
    limits.timeout = ms(60_000);
    let mut shield = Shield::builder(store(Some(LIMIT))).clock(Clock::following_tokio());
    for (name, loader) in ["a", "b"].into_iter().zip(loaders) {
        let pattern = format!("{name}:{{id}}:{{len}}").parse().unwrap();
        shield =
            shield.origin(name, limits.clone()).source(name, pattern, name, loader, SourceOptions::default());
    }
    Arc::new(shield.start().unwrap())
}

fn ask(shield: &Arc<Shield>, source: &str, id: usize, len: usize) -> impl Future<Output = ()> + use<> {
    let shield = Arc::clone(shield);
    let key = format!("{source}:{id}:{len}");
    async move { assert_eq!(shield.get(0, key.as_bytes()).await.unwrap().unwrap().len(), len) }
}

#[tokio::test(start_paused = true)]
async fn rows_of_random_sizes_are_all_answered_and_few_are_held_at_once() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rows = Arc::new(Rows { delay: ms(5), ..Rows::default() });
        let shield = start([Arc::clone(&rows), Arc::clone(&rows)]);
        let idle = shield.store().budget().held(Purpose::Pending);
        let mut callers = JoinSet::new();
        for id in 0..300 {
            let longest = rng.choice([100, 100, 100, 10_000, 400_000, 3_000_000]).unwrap();
            callers.spawn(ask(&shield, rng.choice(["a", "b"]).unwrap(), id, rng.usize(..longest)));
            if rng.usize(..40) == 0 {
                pass(rng.u64(..20)).await;
            }
        }
        callers.join_all().await;
        pass(10).await;
        assert!(rows.most_held.load(Relaxed) <= LIMIT / 2, "seed {seed}");
        assert!(shield.store().budget().peak() <= LIMIT * 115 / 100 + (16 << 20), "seed {seed}");
        assert_eq!(shield.store().budget().held(Purpose::Pending), idle, "seed {seed}");
        assert!(shield.sources().iter().all(|source| source.origin().status().failures == 0));
    }
}

#[tokio::test(start_paused = true)]
async fn small_rows_do_not_wait_for_another_origins_large_ones() {
    let shield = start([Arc::new(Rows { delay: ms(5000), ..Rows::default() }), Arc::default()]);
    let _large = JoinSet::from_iter((0..5).map(|id| ask(&shield, "a", id, 3_000_000)));
    pass(100).await;
    let small = JoinSet::from_iter((0..500).map(|id| ask(&shield, "b", id, 10_000)));
    assert!(timed(small.join_all()).await.1 < ms(100));
}

#[tokio::test(start_paused = true)]
async fn origins_take_turns_with_large_rows() {
    let rows = Arc::new(Rows { delay: ms(100), ..Rows::default() });
    let shield = start([Arc::clone(&rows), rows]);
    let _flood = JoinSet::from_iter((0..100).map(|id| ask(&shield, "a", id, 3_000_000)));
    pass(500).await;
    assert!(timed(ask(&shield, "b", 0, 3_000_000)).await.1 < ms(1000));
}

#[tokio::test(start_paused = true)]
async fn a_row_that_can_never_fit_fails_at_once_and_spares_the_breaker() {
    let shield = start([Arc::default(), Arc::default()]);
    let (read, took) = timed(shield.get(0, b"a:1:15000000")).await;
    assert!(read.unwrap_err().to_string().contains("maxmemory") && took < ms(100));
    assert_eq!(shield.sources()[0].origin().status().failures, 0);
}
