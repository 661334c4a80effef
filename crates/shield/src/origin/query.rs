//! One query, from its start until the origin has really stopped.
//!
//! Its timeout, its permit and the breaker's verdict never wait for the store. Only storing its results does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::Charge;
use tokio::time::{Instant, timeout};

use super::{Flight, KeyLocks, Lane, LoadSink, Message, Outcome, Permit, Reason, Retention};
use crate::api::{Loaded, SourceKey, failing_on_panic};
use crate::intake::{Allowance, Need, Refusal};

/// A loader that has not returned after this many timeouts is dropped.
const TIMEOUTS_UNTIL_DROPPED: u32 = 5;
/// A load waits for memory for this many timeouts from its beginning.
const TIMEOUTS_UNTIL_SHED: u32 = 2;
/// How long a source's loads pause when there is no memory for the first of them.
const PAUSE_FOR_MEMORY: Duration = Duration::from_millis(10);
/// For one key. Four are enough to find its size, unless other loads keep taking the memory.
const MOST_TRIES: u32 = 12;
const DOES_NOT_FIT: &str = "the value is too large to load in the memory that maxmemory leaves";

/// Claimed loads, and the memory to run them in.
pub(super) struct Batch {
    pub flights: Vec<Arc<Flight>>,
    pub allowance: Allowance,
    /// For the flights and their tickets, which the queue no longer counts.
    pub charge: Charge,
}

struct LoadResult {
    flight: Arc<Flight>,
    outcome: Outcome,
    retention: Retention,
}

pub(super) struct Query {
    lane: Arc<Lane>,
    sink: Arc<dyn LoadSink>,
    batch: Batch,
    is_probe: bool,
    /// Its locks, in a fleet.
    locks: Option<Box<dyn KeyLocks>>,
}

impl Query {
    pub(super) fn new(lane: Arc<Lane>, sink: Arc<dyn LoadSink>, batch: Batch, is_probe: bool) -> Self {
        Self { lane, sink, batch, is_probe, locks: None }
    }

    pub(super) async fn run(mut self, permit: Permit) {
        if self.batch.allowance.prepare().await.is_err() {
            self.lane.origin().send(Message::Unused { was_probe: self.is_probe });
            drop(permit);
            return self.do_without_memory().await;
        }
        self.locks = self.sink.lock_keys(&mut self.batch.flights).await;
        if self.batch.flights.is_empty() {
            return self.lane.origin().send(Message::Unused { was_probe: self.is_probe });
        }
        self.lane.origin().queries.fetch_add(1, Relaxed);
        for flight in &self.batch.flights {
            self.sink.on_query_start(flight);
        }
        let loader = self.lane.loader();
        let limit = self.lane.limits().timeout;
        let keys: Vec<SourceKey> = self.batch.flights.iter().map(|flight| flight.key.clone()).collect();
        let allowance = self.batch.allowance.clone();
        let started = Instant::now();
        let mut load =
            Box::pin(failing_on_panic(async { loader.load_within(&keys, limit, &allowance).await }));
        let answered = timeout(limit, &mut load).await;
        self.lane.load_times.lock().add(started.elapsed());
        let Ok(answered) = answered else {
            // Callers and the breaker are told at once, but the permit waits for the origin.
            let outcomes = self.fail(format!("the query timed out after {limit:?}"));
            let stopping = async {
                let _ = timeout(limit.saturating_mul(TIMEOUTS_UNTIL_DROPPED - 1), load).await;
                drop(permit);
            };
            tokio::join!(biased; self.complete(outcomes), stopping);
            return;
        };
        let mut outcomes = match (answered, allowance.refusal()) {
            (Ok(answers), _) if answers.len() == keys.len() => self.succeed(answers),
            (Ok(answers), _) => self.fail(format!("{} answers came for {} keys", answers.len(), keys.len())),
            (Err(_), Some(refusal)) => {
                // The origin did answer.
                self.send_verdict(None);
                drop(load);
                drop(allowance);
                drop(permit);
                return self.try_again(refusal).await;
            }
            (Err(error), None) => self.fail(error.to_string()),
        };
        allowance.end_charge();
        for (flight, outcome) in self.batch.flights.iter().zip(&mut outcomes) {
            flight.charge_value(self.lane.intake(), outcome);
        }
        drop(permit);
        self.complete(outcomes).await;
    }

    fn succeed(&self, answers: Vec<Loaded>) -> Vec<Outcome> {
        self.send_verdict(None);
        let outcome = |answer| match answer {
            Loaded::Found(value) => Outcome::Found(value),
            Loaded::Absent => Outcome::Absent,
            Loaded::Failed(cause) => Outcome::Refused(cause.into()),
        };
        let outcomes: Vec<_> = answers.into_iter().map(outcome).collect();
        let lengths = outcomes.iter().filter_map(Outcome::value_len);
        self.lane.record_lengths(lengths.clone());
        // A loader that does not use its allowance is known only by its values.
        let value = lengths.clone().sum::<usize>() / lengths.count().max(1);
        let used = self.batch.allowance.used().max(Need { buffers: 0, value });
        self.lane.origin().send(Message::Measured { lane: self.lane.id, used });
        outcomes
    }

    fn fail(&self, cause: String) -> Vec<Outcome> {
        tracing::debug!("source '{}': a load failed: {cause}", self.lane.name);
        let cause = Arc::<str>::from(cause);
        self.send_verdict(Some(Arc::clone(&cause)));
        vec![Outcome::Failed(cause); self.batch.flights.len()]
    }

    /// Each try has half of the keys at most, or one key and more memory, so the tries come to an end.
    async fn try_again(mut self, refusal: Refusal) {
        let flights = &self.batch.flights;
        if let Some(locks) = self.locks.take() {
            let outcomes = vec![Outcome::Shed; flights.len()];
            let mut retentions = vec![Retention::Discard; flights.len()];
            locks.release(&outcomes, &mut retentions, self.lane.space().now()).await;
        }
        match flights.as_slice() {
            [alone] => {
                if alone.record_refusal(refusal) >= MOST_TRIES {
                    return self.give_up(Outcome::Shed).await;
                }
            }
            several => {
                for flight in several {
                    flight.limit_batch(several.len() / 2);
                }
            }
        }
        self.put_back(refusal.guess, Duration::ZERO);
    }

    /// For a lone key whose value is known to need more than there is.
    async fn do_without_memory(mut self) {
        let flight = &self.batch.flights[0];
        let least = flight.known_need().map_or(0, |refusal| refusal.least.bytes_for(1));
        let longest_wait = self.lane.limits().timeout.saturating_mul(TIMEOUTS_UNTIL_SHED);
        let outcome = if flight.only_warms() {
            self.sink.on_warm_up_full();
            self.batch.allowance = Allowance::unlimited();
            let refused = Outcome::Refused(DOES_NOT_FIT.into());
            return self.store_results(vec![refused], vec![Retention::Discard]).await;
        } else if !self.lane.room.could_ever_hold(least) {
            Outcome::Refused(DOES_NOT_FIT.into())
        } else if flight.issued.elapsed() > longest_wait {
            Outcome::Shed
        } else {
            return self.put_back(Need::default(), PAUSE_FOR_MEMORY);
        };
        self.give_up(outcome).await;
    }

    async fn give_up(mut self, outcome: Outcome) {
        // Others may use the reservation while this waits for the store.
        self.batch.allowance = Allowance::unlimited();
        self.complete(vec![outcome]).await;
    }

    fn put_back(self, guess: Need, pause: Duration) {
        let Batch { flights, allowance, charge } = self.batch;
        drop(allowance);
        drop(charge);
        for flight in &flights {
            self.lane.restore_place(flight);
        }
        self.lane.origin().send(Message::PutBack { lane: self.lane.id, flights, guess, pause });
    }

    async fn complete(&mut self, outcomes: Vec<Outcome>) {
        // Counted from now, and not from when the store is free.
        let now = self.lane.space().now();
        let pairs = self.batch.flights.iter().zip(&outcomes);
        let mut retentions: Vec<_> =
            pairs.map(|(flight, outcome)| self.sink.retention(flight, outcome, now)).collect();
        if let Some(locks) = self.locks.take() {
            locks.release(&outcomes, &mut retentions, now).await;
        }
        self.store_results(outcomes, retentions).await;
    }

    /// The last first: a caller waits for its keys in order, and so is woken once and not for each. A warm-up
    /// keeps its order, since memory may run out on the way.
    async fn store_results(&mut self, outcomes: Vec<Outcome>, retentions: Vec<Retention>) {
        let flights = std::mem::take(&mut self.batch.flights);
        let warms = flights.iter().any(|flight| flight.reason == Reason::Warm);
        let mut results = VecDeque::with_capacity(flights.len());
        for ((flight, outcome), retention) in flights.into_iter().zip(outcomes).zip(retentions) {
            flight.mark_answered();
            results.push_back(LoadResult { flight, outcome, retention });
        }
        while let Some(first) = results.front() {
            self.lane.space().until_store_is_free().await;
            // A warm-up that has no room for its most wanted value drops the least wanted.
            let is_full = warms && !self.has_room_for(first);
            let next = if warms && !is_full { results.pop_front() } else { results.pop_back() };
            let Some(LoadResult { flight, outcome, retention }) = next else { return };
            let retention = if is_full && flight.only_warms() { Retention::Discard } else { retention };
            self.sink.complete(&flight, outcome, retention);
        }
    }

    fn has_room_for(&self, warmed: &LoadResult) -> bool {
        match &warmed.outcome {
            Outcome::Found(value) => self.sink.admits_warmed(&warmed.flight, value),
            _ => true,
        }
    }

    fn send_verdict(&self, failure: Option<Arc<str>>) {
        self.lane.origin().send(Message::Verdict { was_probe: self.is_probe, failure });
    }
}
