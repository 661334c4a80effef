//! One lane's loads that are waiting for a query, and what decides their turn. Only the dispatcher touches them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tidewall_store::Purpose;
use tokio::time::Instant;

use super::batch_size::BatchSize;
use super::breaker::Breaker;
use super::hot_keys::{HotKeys, KeyHash};
use super::query::Batch;
use super::shares::Activity;
use super::{Flight, Lane, LoadSink, Outcome, Priority};
use crate::intake::{
    ASK_AGAIN_AFTER, Allowance, Estimate, Eviction, Forecast, Need, RequesterId, Reservation,
};

/// While a callers' query runs, further misses gather for this long before they take a second connection.
const CALLERS_GATHER: Duration = Duration::from_millis(1);
const BACKGROUND_GATHERS: Duration = Duration::from_millis(10);
/// A load that has waited less than this was never really queued, and runs even if its caller left.
const BRIEF_WAIT: Duration = Duration::from_millis(20);
/// A batch ends once its keys are this long together. Drivers copy them several times.
const BATCH_KEY_BYTES: usize = 64 << 10;

pub(super) struct LaneQueue {
    pub lane: Arc<Lane>,
    pub sink: Weak<dyn LoadSink>,
    /// By [`Priority`].
    queues: [VecDeque<Arc<Flight>>; 2],
    pub activity: Activity,
    pub breaker: Breaker,
    /// When its last query failed in a way that may be the origin's fault, unless one has been answered since.
    pub failed_at: Option<Instant>,
    pub batch_size: BatchSize,
    hot_keys: HotKeys,
    /// Claimed loads that all callers have left, until a task withdraws them.
    abandoned: Vec<Arc<Flight>>,
    pub forecast: Forecast,
    requester: RequesterId,
    /// No query begins before this, for lack of memory.
    pub paused_until: Instant,
    /// Whether its source's changes are traced by lookup.
    pub needs_lookups: bool,
}

impl LaneQueue {
    pub(super) fn new(lane: Arc<Lane>, sink: Weak<dyn LoadSink>) -> Self {
        Self {
            breaker: Breaker::new(format!("the breaker of source '{}'", lane.name)),
            lane,
            sink,
            queues: Default::default(),
            activity: Activity::default(),
            failed_at: None,
            batch_size: BatchSize::UNKNOWN,
            hot_keys: HotKeys::default(),
            abandoned: Vec::new(),
            forecast: Forecast::default(),
            requester: RequesterId::unique(),
            paused_until: Instant::now(),
            needs_lookups: false,
        }
    }

    pub(super) fn push(&mut self, flight: Arc<Flight>, now: Instant) {
        let priority = flight.priority();
        if priority == Priority::Caller {
            self.activity.last_miss = Some(now);
        }
        self.queues[priority as usize].push_back(flight);
    }

    /// Gives the batch's keys, which count as running until [`end_query`](Self::end_query).
    pub(super) fn begin_query(&mut self, batch: &Batch, priority: Priority, now: Instant) -> Vec<KeyHash> {
        let keys: Vec<_> = batch.flights.iter().map(|flight| flight.hash).collect();
        self.hot_keys.begin(&keys);
        self.activity.begin(priority, now);
        keys
    }

    pub(super) fn end_query(&mut self, keys: &[KeyHash], priority: Priority) {
        self.activity.end(priority);
        for flight in self.hot_keys.end(keys) {
            self.queues[flight.priority() as usize].push_front(flight);
        }
    }

    /// Call it after queries have been begun.
    pub(super) fn rest_if_idle(&mut self) {
        if self.is_empty() {
            self.activity.rest_if_idle();
            self.hot_keys.shrink();
        }
    }

    /// How many queries its queued loads need.
    pub(super) fn queries_waiting(&self) -> usize {
        let keys: usize = self.queues.iter().map(VecDeque::len).sum();
        if keys == 0 { 0 } else { keys.div_ceil(self.most_keys()) }
    }

    fn most_keys(&self) -> usize {
        self.lane.batch_size().min(self.batch_size.get())
    }

    /// Takes back claimed loads, which go first.
    pub(super) fn put_back(&mut self, flights: Vec<Arc<Flight>>, pause_until: Instant) {
        self.paused_until = self.paused_until.max(pause_until);
        for flight in flights.into_iter().rev() {
            flight.unclaim();
            self.queues[flight.priority() as usize].push_front(flight);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queues.iter().all(VecDeque::is_empty) && !self.hot_keys.holds_any()
    }

    /// When the queue will be worth a query, if it holds anything.
    pub(super) fn ready_at(&self, priority: Priority) -> Option<Instant> {
        let queue = &self.queues[priority as usize];
        let first = queue.front()?;
        let gathering = match priority {
            _ if queue.len() >= self.most_keys() => Duration::ZERO,
            Priority::Background => BACKGROUND_GATHERS,
            Priority::Caller if self.activity.running_for_callers > 0 => CALLERS_GATHER,
            Priority::Caller => Duration::ZERO,
        };
        Some(first.issued + gathering)
    }

    /// Claims the loads for one query. There is none if nobody wants them any more, or if they must wait for memory.
    pub(super) fn take_batch(&mut self, priority: Priority, now: Instant) -> Option<Batch> {
        let intake = Arc::clone(self.lane.intake());
        if intake.is_backed_up() {
            self.paused_until = now + ASK_AGAIN_AFTER;
            return None;
        }
        let mut wanted = self.forecast.need().max(Need { buffers: intake.usual_buffers(), value: 0 });
        let most_keys = (intake.most_for_a_batch() / 2 / wanted.value.max(1)).max(1);
        let mut flights = self.claim(priority, most_keys.min(self.most_keys()), now);
        let known_need = flights.first()?.known_need();
        wanted = wanted.max(known_need.map(|need| need.guess).unwrap_or_default());
        let reservation = self.reserve(&mut flights, wanted, now)?;

        self.lane.release_places(flights.iter().map(Arc::as_ref));
        let weight = flights.iter().map(|flight| Flight::weight(flight.key.as_bytes())).sum();
        let only_warms = flights.iter().all(|flight| flight.only_warms());
        let estimate = Estimate {
            key: flights[0].key.bytes.clone(),
            keys: flights.len(),
            wanted,
            least: known_need.map(|need| need.least).unwrap_or_default(),
            eviction: if only_warms { Eviction::Forbidden } else { Eviction::Allowed },
        };
        let allowance = Allowance::new(Arc::clone(&self.lane.room), reservation, estimate);
        Some(Batch { flights, allowance, charge: intake.budget.charge(Purpose::Pending, weight) })
    }

    fn claim(&mut self, priority: Priority, mut most_keys: usize, now: Instant) -> Vec<Arc<Flight>> {
        let useful_wait = self.useful_wait();
        let queue = &mut self.queues[priority as usize];
        let mut flights = Vec::new();
        let mut key_bytes = 0;
        while flights.len() < most_keys
            && key_bytes < BATCH_KEY_BYTES
            && let Some(first) = queue.front()
        {
            // Under overload the oldest callers would time out before their answer came. Serving the newest
            // keeps every query useful.
            let is_overloaded = priority == Priority::Caller && now > first.last_joined_at() + useful_wait;
            let next = if is_overloaded { queue.len() - 1 } else { 0 };
            if queue[next].batch_limit() <= flights.len() {
                break;
            }
            let Some(flight) = queue.remove(next).filter(|flight| flight.claim()) else { continue };
            if should_withdraw(&flight, useful_wait, now) {
                self.abandoned.push(flight);
            } else if self.hot_keys.must_hold(&flight) {
                self.hot_keys.hold(flight, now);
            } else {
                most_keys = most_keys.min(flight.batch_limit());
                key_bytes += flight.key.as_bytes().len();
                flights.push(flight);
            }
        }
        flights
    }

    /// When other queries hold the memory, small rows go on in a smaller batch, and large ones wait.
    fn reserve(&mut self, flights: &mut Vec<Arc<Flight>>, wanted: Need, now: Instant) -> Option<Reservation> {
        let intake = Arc::clone(self.lane.intake());
        if let Some(reservation) = intake.try_reserve(self.requester, wanted.bytes_for(flights.len())) {
            return Some(reservation);
        }
        let fitting = intake.unreserved_bytes().saturating_sub(wanted.buffers) / wanted.value.max(1);
        let pause = if fitting == 0 { ASK_AGAIN_AFTER } else { Duration::ZERO };
        self.put_back(flights.split_off(fitting.min(flights.len())), now + pause);
        (fitting > 0).then(|| intake.unreserved())
    }

    /// Removes loads that have begun from the other queue, or that all callers have left.
    pub(super) fn tidy(&mut self, now: Instant) {
        let useful_wait = self.useful_wait();
        for queue in &mut self.queues {
            queue.retain(|flight| {
                if should_withdraw(flight, useful_wait, now) && flight.claim() {
                    self.abandoned.push(Arc::clone(flight));
                }
                flight.is_queued()
            });
            queue.shrink_to(2 * queue.len());
        }
        self.advance_hot_keys(now);
    }

    /// An old load that callers keep joining is neither the newest nor ever abandoned, so under overload it
    /// would wait for ever. It goes to the front, where its recent callers get it served.
    fn advance_hot_keys(&mut self, now: Instant) {
        let useful_wait = self.useful_wait();
        let callers = &mut self.queues[Priority::Caller as usize];
        let mut advanced = 0;
        for index in 0..callers.len() {
            let flight = &callers[index];
            if now > flight.issued + useful_wait && now <= flight.last_joined_at() + useful_wait {
                callers.swap(advanced, index);
                advanced += 1;
            }
        }
    }

    /// Empties the queues, and gives the work of telling the callers.
    pub(super) fn fail_all(&mut self, cause: &Arc<str>) -> Option<impl Future<Output = ()> + use<>> {
        if self.is_empty() {
            return None;
        }
        let sink = self.sink.upgrade()?;
        let flights = self.claim_all();
        for flight in &flights {
            flight.mark_answered();
        }
        let lane = Arc::clone(&self.lane);
        let failure = Outcome::Failed(Arc::clone(cause));
        Some(async move {
            for flight in flights {
                lane.space().until_store_is_free().await;
                lane.release_places([&*flight]);
                let retention = sink.retention(&flight, &failure, lane.space().now());
                sink.complete(&flight, failure.clone(), retention);
            }
        })
    }

    /// Gives the work of giving up the loads that were found abandoned.
    pub(super) fn withdraw_abandoned(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        if self.abandoned.is_empty() {
            return None;
        }
        let sink = self.sink.upgrade()?;
        let flights = std::mem::take(&mut self.abandoned);
        let lane = Arc::clone(&self.lane);
        Some(async move {
            for flight in flights {
                lane.space().until_store_is_free().await;
                if !sink.withdraw(&flight) {
                    // A caller joined it after it was claimed.
                    lane.submit_claimed(vec![flight]);
                }
            }
        })
    }

    /// Gives the work of answering each load that follows a newer one of its key.
    pub(super) fn take_followers(&mut self) -> Vec<impl Future<Output = ()> + use<>> {
        let mut tasks = Vec::new();
        if !self.hot_keys.followers.is_empty()
            && let Some(sink) = self.sink.upgrade()
        {
            for follower in self.hot_keys.followers.drain(..) {
                tasks.push(follower.run(Arc::clone(&self.lane), Arc::clone(&sink)));
            }
        }
        tasks
    }

    /// Drops every load, for a sink that is gone. Their tickets go with its space.
    pub(super) fn clear(&mut self) {
        let mut flights = self.claim_all();
        flights.append(&mut self.abandoned);
        flights.extend(self.hot_keys.followers.drain(..).map(|follower| follower.into_flight()));
        self.lane.release_places(flights.iter().map(Arc::as_ref));
    }

    fn claim_all(&mut self) -> Vec<Arc<Flight>> {
        let queued = self.queues.iter_mut().flat_map(std::mem::take);
        queued.chain(self.hot_keys.take_held()).filter(|flight| flight.claim()).collect()
    }

    /// A caller who has waited longer than this is unlikely to get an answer in time.
    fn useful_wait(&self) -> Duration {
        self.lane.limits().timeout / 2
    }
}

fn should_withdraw(flight: &Flight, useful_wait: Duration, now: Instant) -> bool {
    now > flight.issued + BRIEF_WAIT.min(useful_wait) && flight.is_abandoned()
}
