//! A model of an origin whose throughput falls past some number of queries, and callers that do not wait for it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use tidewall_shield::{LoadError, Loaded, Loader, SourceKey};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::rig::{ms, pass};

/// A query's work is done in this many parts, each at the speed that the load then allows.
const PARTS: u32 = 3;
const TRIES: usize = 3;
const PAUSE_BEFORE_RETRY: Duration = ms(100);

pub struct State {
    /// With `n` queries past this many, each takes `(n / capacity) ^ exponent` times as long.
    pub capacity: usize,
    /// At 1 the queries only share the origin. Above it, the origin thrashes.
    pub exponent: f64,
    /// Queries of other users that are always running.
    pub other_queries: usize,
    /// Each way. A query on its way takes none of the capacity.
    pub network_delay: Duration,
    /// Each query's work is multiplied by up to this, or divided by up to it.
    pub spread: f64,
    /// The work of all answered queries, as it would have taken alone.
    pub work_done: Duration,
    pub most_in_flight: usize,
    in_flight: usize,
    working: usize,
    rng: Rng,
}

#[derive(Clone)]
pub struct Model(Arc<Mutex<State>>);

/// Counts until it is dropped.
struct Counted<'a>(&'a Model, fn(&mut State) -> &mut usize);

impl<'a> Counted<'a> {
    fn new(model: &'a Model, count: fn(&mut State) -> &mut usize) -> Self {
        *count(&mut model.state()) += 1;
        Self(model, count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        *self.1(&mut self.0.state()) -= 1;
    }
}

impl Model {
    pub fn new(capacity: usize, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            capacity,
            exponent: 1.5,
            other_queries: 0,
            network_delay: Duration::ZERO,
            spread: 1.2,
            work_done: Duration::ZERO,
            most_in_flight: 0,
            in_flight: 0,
            working: 0,
            rng: Rng::with_seed(seed),
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Dropping it cancels the query.
    pub async fn query(&self, work: Duration) {
        let _in_flight = Counted::new(self, |state| &mut state.in_flight);
        let (work, delay) = {
            let state = &mut *self.state();
            state.most_in_flight = state.most_in_flight.max(state.in_flight);
            (work.mul_f64(state.spread.powf(2.0 * state.rng.f64() - 1.0)), state.network_delay)
        };
        let mut due = Instant::now() + delay;
        sleep_until(due).await;
        let working = Counted::new(self, |state| &mut state.working);
        for _ in 0..PARTS {
            due += (work / PARTS).mul_f64(self.slowdown());
            sleep_until(due).await;
        }
        drop(working);
        sleep_until(due + delay).await;
        self.state().work_done += work;
    }

    fn slowdown(&self) -> f64 {
        let state = self.state();
        let queries = state.working + state.other_queries;
        (queries as f64 / state.capacity as f64).max(1.0).powf(state.exponent)
    }

    /// The seconds of work that it answers in a second, over the coming `seconds`.
    pub async fn throughput(&self, seconds: u64) -> f64 {
        let before = self.state().work_done;
        pass(seconds * 1000).await;
        (self.state().work_done - before).as_secs_f64() / seconds as f64
    }

    /// The throughput of a model like this one under the best of all fixed limits, each kept full of `work`.
    pub async fn best_fixed_throughput(&self, ceiling: usize, work: Duration) -> f64 {
        let mut best = 0.0;
        // Below the capacity, more is always better.
        let capacity = self.state().capacity;
        for limit in capacity.min(ceiling)..=ceiling.min(3 * capacity) {
            let copy = Self::new(capacity, 0);
            copy.state().network_delay = self.state().network_delay;
            copy.state().spread = self.state().spread;
            let mut workers = JoinSet::new();
            for _ in 0..limit {
                let copy = copy.clone();
                workers.spawn(async move {
                    loop {
                        copy.query(work).await;
                    }
                });
            }
            pass(1000).await;
            best = copy.throughput(4).await.max(best);
        }
        best
    }
}

/// A source of the model, in which every key has a row.
#[derive(Clone)]
pub struct Table {
    pub model: Model,
    pub batch_limit: usize,
    pub work_for_a_query: Duration,
    pub work_for_a_key: Duration,
}

impl Table {
    pub fn of_single_keys(model: &Model, work: Duration) -> Self {
        Self { model: model.clone(), batch_limit: 1, work_for_a_query: work, work_for_a_key: Duration::ZERO }
    }
}

#[async_trait]
impl Loader for Table {
    fn batch_limit(&self) -> usize {
        self.batch_limit
    }

    async fn load(&self, keys: &[SourceKey], limit: Duration) -> Result<Vec<Loaded>, LoadError> {
        let work = self.work_for_a_query + self.work_for_a_key * keys.len() as u32;
        timeout(limit, self.model.query(work)).await.map_err(LoadError::timed_out)?;
        Ok(vec![Loaded::Found("v".into()); keys.len()])
    }
}

/// Callers that arrive at a steady rate, however the earlier ones fare, and try again when they fail.
#[derive(Default)]
pub struct Callers {
    arrivals: JoinSet<()>,
    answered: Arc<AtomicUsize>,
}

impl Callers {
    /// They come in groups of random size up to `largest_group`. `read` gets the caller's number, and says whether
    /// it had an answer.
    pub fn add<F>(
        &mut self,
        per_second: f64,
        largest_group: usize,
        read: impl Fn(usize) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = bool> + Send + 'static,
    {
        let read = Arc::new(read);
        let answered = Arc::clone(&self.answered);
        let mut rng = Rng::with_seed(self.arrivals.len() as u64);
        self.arrivals.spawn(async move {
            let start = Instant::now();
            let mut callers = JoinSet::new();
            let mut next = 0;
            loop {
                let group = next..next + rng.usize(1..=largest_group);
                next = group.end;
                for number in group {
                    callers.spawn(call(Arc::clone(&read), number, Arc::clone(&answered)));
                }
                while callers.try_join_next().is_some() {}
                sleep_until(start + Duration::from_secs_f64(next as f64 / per_second)).await;
            }
        });
    }

    pub fn answered(&self) -> usize {
        self.answered.load(Relaxed)
    }

    /// The answers that callers get in a second, over the coming `seconds`.
    pub async fn goodput(&self, seconds: u64) -> f64 {
        let before = self.answered();
        pass(seconds * 1000).await;
        (self.answered() - before) as f64 / seconds as f64
    }
}

async fn call<F: Future<Output = bool>>(
    read: Arc<impl Fn(usize) -> F>,
    number: usize,
    answered: Arc<AtomicUsize>,
) {
    for _ in 0..TRIES {
        if read(number).await {
            answered.fetch_add(1, Relaxed);
            return;
        }
        sleep(PAUSE_BEFORE_RETRY).await;
    }
}
