//! One query, from its start until the origin has really stopped.
//!
//! Its timeout, its permit and the breaker's verdict never wait for the store. Only storing its results does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::Charge;
use tokio::time::{Instant, timeout};

use super::batch_size::SHRINK_ON_TIMEOUT;
use super::{
    Flight, KeyLocks, Lane, LoadSink, Message, Outcome, Permit, Priority, QueryId, Reason, Retention,
};
use crate::api::{LoadError, LoadErrorKind, Loaded, SourceKey, failing_on_panic};
use crate::intake::{Allowance, Need, Refusal};

/// A loader that has not returned after this many timeouts is dropped.
const TIMEOUTS_UNTIL_DROPPED: u32 = 5;
/// A load waits for memory for this many timeouts from its beginning.
const TIMEOUTS_UNTIL_SHED: u32 = 2;
/// How long a source's loads pause when there is no memory for the first of them.
const PAUSE_FOR_MEMORY: Duration = Duration::from_millis(10);
/// For one key. Four are enough to find its size, unless other loads keep taking the memory.
const MOST_TRIES: u32 = 12;
/// Enough to single out three keys of a batch of 500. It bounds what bad keys can cost the origin.
const MOST_SPLITS: usize = 32;
const DOES_NOT_FIT: &str = "the value is too large to load in the memory that maxmemory leaves";

/// Claimed loads, and the memory to run them in.
pub(super) struct Batch {
    pub flights: Vec<Arc<Flight>>,
    pub allowance: Allowance,
    /// For the flights and their tickets, which the queue no longer counts.
    pub charge: Charge,
}

/// How a query ended, for the dispatcher.
pub(super) struct Report {
    pub ending: Ending,
    pub keys: usize,
    pub took: Duration,
    /// Statements that the loader sent besides the first.
    pub further_statements: u32,
}

pub(super) enum Ending {
    /// Nothing was sent, for lack of memory, or since other nodes had or were loading all of its keys.
    Unused,
    Answered {
        used: Need,
    },
    /// The origin answered, but the rows outgrew their memory.
    Stopped,
    Failed(LoadError),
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
    id: QueryId,
    /// Its locks, in a fleet.
    locks: Option<Box<dyn KeyLocks>>,
}

/// The cause, if every key of an answered query failed, as they do on an expired token.
fn failure_of_all(answers: &[Loaded]) -> Option<String> {
    let Some(Loaded::Failed(cause)) = answers.first() else { return None };
    answers.iter().all(|answer| matches!(answer, Loaded::Failed(_))).then(|| cause.to_string())
}

impl Query {
    pub(super) fn new(lane: Arc<Lane>, sink: Arc<dyn LoadSink>, batch: Batch, id: QueryId) -> Self {
        Self { lane, sink, batch, id, locks: None }
    }

    pub(super) async fn run(mut self, permit: Permit) {
        if self.batch.allowance.prepare().await.is_err() {
            self.report(Ending::Unused, Duration::ZERO);
            drop(permit);
            return self.do_without_memory().await;
        }
        self.locks = self.sink.lock_keys(&mut self.batch.flights).await;
        if self.batch.flights.is_empty() {
            return self.report(Ending::Unused, Duration::ZERO);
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
        let took = started.elapsed();
        let Ok(answered) = answered else {
            // Callers and the breaker are told at once, but the permit waits for the origin.
            let error = LoadError::timed_out(format!("the query timed out after {limit:?}"));
            self.log(took, Some(error.to_string()));
            self.report(Ending::Failed(error.clone()), took);
            let stopping = async {
                let _ = timeout(limit.saturating_mul(TIMEOUTS_UNTIL_DROPPED - 1), load).await;
                drop(permit);
            };
            tokio::join!(biased; self.fail(error), stopping);
            return;
        };
        drop(load);
        let answered = answered.and_then(|answers| match answers.len() {
            len if len == keys.len() => Ok(answers),
            len => Err(LoadError::of_source(format!("{len} answers came for {} keys", keys.len()))),
        });
        let refusal = allowance.refusal();
        let failure = match &answered {
            Ok(answers) => failure_of_all(answers),
            // It is a failure only if its keys get no other try.
            Err(error) if error.kind().is_of_keys() => None,
            Err(error) => refusal.is_none().then(|| error.to_string()),
        };
        self.log(took, failure);
        drop(allowance);
        match (answered, refusal) {
            (Ok(answers), _) => {
                let outcomes = self.succeed(answers, took);
                drop(permit);
                self.complete(outcomes).await;
            }
            (Err(_), Some(refusal)) => {
                self.report(Ending::Stopped, took);
                drop(permit);
                self.retry_with_more_memory(refusal).await;
            }
            (Err(error), None) => {
                self.report(Ending::Failed(error.clone()), took);
                drop(permit);
                self.fail(error).await;
            }
        }
    }

    fn succeed(&self, answers: Vec<Loaded>, took: Duration) -> Vec<Outcome> {
        let outcome = |answer| match answer {
            Loaded::Found(value) => Outcome::Found(value),
            Loaded::Absent => Outcome::Absent,
            Loaded::Failed(cause) => Outcome::Refused(cause.into()),
        };
        let mut outcomes: Vec<_> = answers.into_iter().map(outcome).collect();
        let lengths = outcomes.iter().filter_map(Outcome::value_len);
        self.lane.record_lengths(lengths.clone());
        self.lane.record_time(&self.batch.flights, took);
        // A loader that does not use its allowance is known only by its values.
        let value = lengths.clone().sum::<usize>() / lengths.count().max(1);
        let used = self.batch.allowance.used().max(Need { buffers: 0, value });
        self.report(Ending::Answered { used }, took);
        self.batch.allowance.end_charge();
        for (flight, outcome) in self.batch.flights.iter().zip(&mut outcomes) {
            flight.charge_value(self.lane.intake(), outcome);
        }
        outcomes
    }

    /// Fails the keys, or queues them again where another try can end differently.
    async fn fail(self, error: LoadError) {
        tracing::debug!("source '{}': a load failed: {error}", self.lane.name);
        let cause = Arc::<str>::from(error.to_string());
        let keys = self.batch.flights.len();
        let outcomes = match error.kind() {
            LoadErrorKind::TooManyConnections => vec![Outcome::Shed; keys],
            LoadErrorKind::TimedOut if keys > 1 => self.shrink(cause),
            LoadErrorKind::BadKey if keys > 1 && self.may_split() => return self.split().await,
            LoadErrorKind::Regroup(most) if keys > 1 => {
                for flight in &self.batch.flights {
                    flight.limit_batch(most.clamp(1, keys - 1));
                }
                vec![Outcome::Shed; keys]
            }
            kind if kind.is_of_keys() => {
                self.lane.queries.lock().add_failure(error.to_string());
                vec![Outcome::Refused(cause); keys]
            }
            _ => vec![Outcome::Failed(cause); keys],
        };
        self.retry_shed(outcomes, Need::default()).await;
    }

    /// After a timeout. A load whose callers have no time left fails, and the others go on in smaller batches.
    fn shrink(&self, cause: Arc<str>) -> Vec<Outcome> {
        let flights = &self.batch.flights;
        let timeout = self.lane.limits().timeout;
        let outcome = |flight: &Arc<Flight>| {
            if flight.priority() == Priority::Caller && flight.last_joined_at().elapsed() >= timeout {
                return Outcome::Failed(Arc::clone(&cause));
            }
            flight.limit_batch((flights.len() / SHRINK_ON_TIMEOUT).max(1));
            Outcome::Shed
        };
        flights.iter().map(outcome).collect()
    }

    fn may_split(&self) -> bool {
        let flights = &self.batch.flights;
        let splits = flights.iter().find_map(|flight| flight.splits()).unwrap_or_default();
        for flight in flights {
            flight.share_splits(&splits);
        }
        splits.fetch_add(1, Relaxed) < MOST_SPLITS
    }

    /// Queues the keys as two batches. Those in plain ASCII go together where some are not, since text that a
    /// column's character set cannot hold is the usual bad key.
    async fn split(mut self) {
        self.release_locks(&vec![Outcome::Shed; self.batch.flights.len()]).await;
        let mut flights = std::mem::take(&mut self.batch.flights);
        let is_ascii = |flight: &Arc<Flight>| flight.key.parts().all(<[u8]>::is_ascii);
        flights.sort_by_key(|flight| !is_ascii(flight));
        let ascii_keys = flights.partition_point(is_ascii);
        let middle = if (1..flights.len()).contains(&ascii_keys) { ascii_keys } else { flights.len() / 2 };
        for half in [&flights[..middle], &flights[middle..]] {
            for flight in half {
                flight.limit_batch(half.len());
            }
        }
        self.put_back(flights, Need::default(), Duration::ZERO);
    }

    /// Each try has half of the keys at most, or one key and more memory, so the tries come to an end.
    async fn retry_with_more_memory(self, refusal: Refusal) {
        let keys = self.batch.flights.len();
        match self.batch.flights.as_slice() {
            [alone] => {
                if alone.record_refusal(refusal) >= MOST_TRIES {
                    return self.give_up(Outcome::Shed).await;
                }
            }
            several => {
                for flight in several {
                    flight.limit_batch(keys / 2);
                }
            }
        }
        self.retry_shed(vec![Outcome::Shed; keys], refusal.guess).await;
    }

    /// Queues the loads whose outcome is [`Outcome::Shed`] again, and completes the others.
    async fn retry_shed(mut self, mut outcomes: Vec<Outcome>, guess: Need) {
        self.batch.allowance = Allowance::unlimited();
        let retentions = self.release_locks(&outcomes).await;
        let is_shed = |outcome: &Outcome| matches!(outcome, Outcome::Shed);
        let mut retried = Vec::new();
        let mut kept_retentions = Vec::new();
        let flights = std::mem::take(&mut self.batch.flights);
        for ((flight, outcome), retention) in flights.into_iter().zip(&outcomes).zip(retentions) {
            if is_shed(outcome) {
                retried.push(flight);
            } else {
                self.batch.flights.push(flight);
                kept_retentions.push(retention);
            }
        }
        outcomes.retain(|outcome| !is_shed(outcome));
        if !retried.is_empty() {
            self.put_back(retried, guess, Duration::ZERO);
        }
        self.store_results(outcomes, kept_retentions).await;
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
            let flights = std::mem::take(&mut self.batch.flights);
            return self.put_back(flights, Need::default(), PAUSE_FOR_MEMORY);
        };
        self.give_up(outcome).await;
    }

    async fn give_up(mut self, outcome: Outcome) {
        // Others may use the reservation while this waits for the store.
        self.batch.allowance = Allowance::unlimited();
        self.complete(vec![outcome]).await;
    }

    /// For flights that were taken out of the batch.
    fn put_back(&mut self, flights: Vec<Arc<Flight>>, guess: Need, pause: Duration) {
        self.batch.allowance = Allowance::unlimited();
        let remaining = self.batch.flights.iter().map(|flight| Flight::weight(flight.key.as_bytes()));
        self.batch.charge.set(remaining.sum());
        for flight in &flights {
            self.lane.restore_place(flight);
        }
        self.lane.origin().send(Message::PutBack { lane: self.lane.id, flights, guess, pause });
    }

    async fn complete(&mut self, outcomes: Vec<Outcome>) {
        let retentions = self.release_locks(&outcomes).await;
        self.store_results(outcomes, retentions).await;
    }

    /// Says for how long each outcome may be kept.
    async fn release_locks(&mut self, outcomes: &[Outcome]) -> Vec<Retention> {
        // Counted from now, and not from when the store is free.
        let now = self.lane.space().now();
        let pairs = self.batch.flights.iter().zip(outcomes);
        let mut retentions: Vec<_> =
            pairs.map(|(flight, outcome)| self.sink.retention(flight, outcome, now)).collect();
        if let Some(locks) = self.locks.take() {
            locks.release(outcomes, &mut retentions, now).await;
        }
        retentions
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

    fn log(&self, took: Duration, failure: Option<String>) {
        let mut log = self.lane.queries.lock();
        log.times.add(took);
        if let Some(cause) = failure {
            log.add_failure(cause);
        }
    }

    fn report(&self, ending: Ending, took: Duration) {
        let keys = self.batch.flights.len();
        let further_statements = self.batch.allowance.further_statements();
        self.lane.origin().send(Message::Ended(self.id, Report { ending, keys, took, further_statements }));
    }
}
