//! One query, from its start until the origin has really stopped.
//!
//! Its timeout, its permit and the breaker's verdict never wait for the store. Only its landing does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::Charge;
use tokio::time::{Instant, timeout};

use super::{Message, Permit};
use crate::flight::{Flight, Outcome, Reason};
use crate::intake::{Allowance, Need, Refusal};
use crate::source::{Keep, Source, Turn, failing_on_panic};
use crate::{Loaded, SourceKey};

/// A loader that has not returned after this many timeouts is dropped.
const TIMEOUTS_UNTIL_DROPPED: u32 = 5;
/// A load waits for memory for this many timeouts from its beginning.
const TIMEOUTS_UNTIL_SHED: u32 = 2;
/// How long a source's loads rest when there is no memory for the first of them.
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

pub(super) struct Query {
    source: Arc<Source>,
    batch: Batch,
    is_probe: bool,
    /// Its locks, in a fleet.
    turn: Option<Turn>,
}

impl Query {
    pub(super) fn new(source: Arc<Source>, batch: Batch, is_probe: bool) -> Self {
        Self { source, batch, is_probe, turn: None }
    }

    pub(super) async fn run(mut self, permit: Permit) {
        if self.batch.allowance.prepare().await.is_err() {
            self.source.origin.send(Message::Unused { was_probe: self.is_probe });
            drop(permit);
            return self.do_without_memory().await;
        }
        self.turn = self.source.take_turn(&mut self.batch.flights).await;
        if self.batch.flights.is_empty() {
            return self.source.origin.send(Message::Unused { was_probe: self.is_probe });
        }
        self.source.origin.queries.fetch_add(1, Relaxed);
        self.batch.flights.iter().for_each(|flight| self.source.note_query_start(flight));
        let loader = self.source.loader();
        let limit = self.source.origin.limits().timeout;
        let keys: Vec<SourceKey> = self.batch.flights.iter().map(|flight| flight.key.clone()).collect();
        let allowance = self.batch.allowance.clone();
        let started = Instant::now();
        let mut load =
            Box::pin(failing_on_panic(async { loader.load_within(&keys, limit, &allowance).await }));
        let answered = timeout(limit, &mut load).await;
        self.source.load_times.lock().add(started.elapsed());
        let Ok(answered) = answered else {
            // Callers and the breaker hear at once, but the permit waits for the origin.
            let outcomes = self.fail(format!("the query timed out after {limit:?}"));
            let stopping = async {
                let _ = timeout(limit.saturating_mul(TIMEOUTS_UNTIL_DROPPED - 1), load).await;
                drop(permit);
            };
            tokio::join!(biased; self.land(outcomes), stopping);
            return;
        };
        let mut outcomes = match (answered, allowance.refusal()) {
            (Ok(answers), _) if answers.len() == keys.len() => self.succeed(answers),
            (Ok(answers), _) => self.fail(format!("{} answers came for {} keys", answers.len(), keys.len())),
            (Err(_), Some(refusal)) => {
                // The origin did answer.
                self.judge(None);
                drop(load);
                drop((allowance, permit));
                return self.try_again(refusal).await;
            }
            (Err(error), None) => self.fail(error.to_string()),
        };
        allowance.end_charge();
        for (flight, outcome) in self.batch.flights.iter().zip(&mut outcomes) {
            self.source.receive(flight, outcome);
        }
        drop(permit);
        self.land(outcomes).await;
    }

    fn succeed(&self, answers: Vec<Loaded>) -> Vec<Outcome> {
        self.judge(None);
        self.source.note_sizes(&answers);
        let outcome = |answer| match answer {
            Loaded::Found(value) => Outcome::Found(value),
            Loaded::Absent => Outcome::Absent,
            Loaded::Failed(cause) => Outcome::Refused(cause.into()),
        };
        let outcomes: Vec<_> = answers.into_iter().map(outcome).collect();
        // A loader that does not use its allowance is known only by its values.
        let lengths = outcomes.iter().filter_map(Outcome::value_len);
        let value = lengths.clone().sum::<usize>() / lengths.count().max(1);
        let used = self.batch.allowance.used().max(Need { buffers: 0, value });
        self.source.origin.send(Message::Measured { lane: self.source.lane, used });
        outcomes
    }

    fn fail(&self, cause: String) -> Vec<Outcome> {
        tracing::debug!("source '{}': a load failed: {cause}", self.source.name());
        let cause = Arc::<str>::from(cause);
        self.judge(Some(Arc::clone(&cause)));
        vec![Outcome::Failed(cause); self.batch.flights.len()]
    }

    /// Each try has half of the keys at most, or one key and more memory, so the tries come to an end.
    async fn try_again(mut self, refusal: Refusal) {
        let flights = &self.batch.flights;
        if let Some(turn) = self.turn.take() {
            self.source.end_turn(turn, flights, &vec![Outcome::Shed; flights.len()]).await;
        }
        match flights.as_slice() {
            [alone] => {
                if alone.note_own_need(refusal) >= MOST_TRIES {
                    return self.give_up(Outcome::Shed).await;
                }
            }
            several => several.iter().for_each(|flight| flight.limit_batch(several.len() / 2)),
        }
        self.put_back(refusal.guess, Duration::ZERO);
    }

    /// For a lone key whose value is known to need more than there is.
    async fn do_without_memory(mut self) {
        let flight = &self.batch.flights[0];
        let least = flight.own_need().map_or(0, |refusal| refusal.least.bytes_for(1));
        let patience = self.source.origin.limits().timeout.saturating_mul(TIMEOUTS_UNTIL_SHED);
        let outcome = if flight.only_warms() {
            self.source.note_too_large_to_warm();
            self.batch.allowance = Allowance::unlimited();
            return self.land_as(vec![(Outcome::Refused(DOES_NOT_FIT.into()), Keep::Nothing)]).await;
        } else if !self.source.could_ever_hold(least) {
            Outcome::Refused(DOES_NOT_FIT.into())
        } else if flight.issued.elapsed() > patience {
            Outcome::Shed
        } else {
            return self.put_back(Need::default(), PAUSE_FOR_MEMORY);
        };
        self.give_up(outcome).await;
    }

    async fn give_up(mut self, outcome: Outcome) {
        // Others may use the reservation while this waits for the store.
        self.batch.allowance = Allowance::unlimited();
        self.land(vec![outcome]).await;
    }

    fn put_back(self, guess: Need, pause: Duration) {
        let Self { source, batch: Batch { flights, allowance, charge }, .. } = self;
        drop((allowance, charge));
        flights.iter().for_each(|flight| source.origin.readmit(source.lane, flight));
        source.origin.send(Message::PutBack { lane: source.lane, flights, guess, pause });
    }

    async fn land(&mut self, outcomes: Vec<Outcome>) {
        let flights = &self.batch.flights;
        let keeps = match self.turn.take() {
            Some(turn) => self.source.end_turn(turn, flights, &outcomes).await,
            None => self.source.keeps(flights, &outcomes),
        };
        self.land_as(outcomes.into_iter().zip(keeps).collect()).await;
    }

    /// The last first: a caller waits for its keys in order, and so is woken once and not for each. A warm-up
    /// keeps its order, since memory may run out on the way.
    async fn land_as(&mut self, results: Vec<(Outcome, Keep)>) {
        let flights = std::mem::take(&mut self.batch.flights);
        flights.iter().for_each(|flight| flight.note_answered());
        let warms = flights.iter().any(|flight| flight.reason == Reason::Warm);
        let mut landings: VecDeque<_> = flights.into_iter().zip(results).collect();
        while !landings.is_empty() {
            self.source.until_store_is_free().await;
            let is_crowded = warms && self.is_first_crowded_out(&landings);
            let next = if warms && !is_crowded { landings.pop_front() } else { landings.pop_back() };
            let Some((flight, (outcome, keep))) = next else { return };
            let keep = if is_crowded && flight.only_warms() { Keep::Nothing } else { keep };
            self.source.land_as(&flight, outcome, keep);
        }
    }

    /// Whether a warm-up must let go of its least wanted values to have room for the first.
    fn is_first_crowded_out(&self, landings: &VecDeque<(Arc<Flight>, (Outcome, Keep))>) -> bool {
        match landings.front() {
            Some((flight, (Outcome::Found(value), _))) => !self.source.keeps_warmed(flight, value),
            _ => false,
        }
    }

    fn judge(&self, failure: Option<Arc<str>>) {
        self.source.origin.send(Message::Verdict { was_probe: self.is_probe, failure });
    }
}
