//! The one task that begins an origin's queries, and so the one place where its limits are kept.
//!
//! It never touches the store, which a script may hold for long. Loads that end without a query complete in tasks.

mod admission;
mod feedback;

use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::breaker::Breaker;
use super::hot_keys::KeyHash;
use super::limit::{ConnectionLimit, Limit};
use super::permits::{Holder, Mark, Permits};
use super::queue::LaneQueue;
use super::rate::Rate;
use super::{LaneId, Message, Origin, Permit, Priority, QueryId, Work};

const TIDY_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Dispatcher {
    origin: Arc<Origin>,
    messages: mpsc::UnboundedReceiver<Message>,
    lanes: Vec<LaneQueue>,
    /// Lanes are served round-robin from this index, so that a flood on one source does not starve the others.
    next_lane: usize,
    /// Each with the time at which it stops giving way to callers, the earliest first.
    scans: VecDeque<(Instant, oneshot::Sender<Permit>)>,
    lookups: VecDeque<oneshot::Sender<Permit>>,
    /// Lookups and other queries take turns, so that under a low limit neither starves the other.
    lookup_went_last: bool,
    permits: Permits,
    queries: HashMap<QueryId, RunningQuery>,
    next_query: u64,
    limit: Limit,
    connections: Option<ConnectionLimit>,
    rate: Option<Rate>,
    breaker: Breaker,
    pause: Option<Pause>,
    /// Queries, and loads that complete without one.
    tasks: JoinSet<()>,
}

/// A load's query, until its permit is released.
struct RunningQuery {
    lane: LaneId,
    priority: Priority,
    keys: Vec<KeyHash>,
    start: Mark,
    probes_origin: bool,
    probes_source: bool,
}

/// A time for which the origin has asked to be left alone.
struct Pause {
    until: Instant,
    /// What callers are told who cannot wait that long.
    refusal: Arc<str>,
}

impl Dispatcher {
    pub(super) fn new(origin: Arc<Origin>, messages: mpsc::UnboundedReceiver<Message>) -> Self {
        let now = Instant::now();
        Self {
            limit: Limit::new(origin.limits().max_concurrency, now),
            origin,
            messages,
            lanes: Vec::new(),
            next_lane: 0,
            scans: VecDeque::new(),
            lookups: VecDeque::new(),
            lookup_went_last: false,
            permits: Permits::new(now),
            queries: HashMap::new(),
            next_query: 0,
            connections: None,
            rate: None,
            breaker: Breaker::new("the breaker".into()),
            pause: None,
            tasks: JoinSet::new(),
        }
    }

    pub(super) async fn run(mut self) {
        self.rate = self.origin.limits().max_rate.map(Rate::new);
        let mut next_tidy = Instant::now();
        loop {
            let now = Instant::now();
            if now >= next_tidy {
                for queue in &mut self.lanes {
                    queue.tidy(now);
                }
                next_tidy = now + TIDY_EVERY;
            }
            self.update_limits(now);
            let retry_at = self.begin_queries(now);
            self.end_loads_without_query(now);
            self.origin.limit.store(self.limit.get().min(self.ceiling()), Relaxed);
            let tidy_at = self.lanes.iter().any(|queue| !queue.is_empty()).then_some(next_tidy);
            let forget_at = self.connections.as_ref().map(ConnectionLimit::forgotten_at);
            let wake = [retry_at, tidy_at, self.limit.wake_at(), forget_at].into_iter().flatten().min();
            let mut message = self.next_message(wake).await;
            while let Some(next) = message {
                if self.on_message(next).is_break() {
                    return;
                }
                message = self.messages.try_recv().ok();
            }
        }
    }

    /// The most queries at once, whatever the latency.
    fn ceiling(&self) -> usize {
        self.limit.ceiling().min(self.connections.as_ref().map_or(usize::MAX, ConnectionLimit::get))
    }

    fn end_loads_without_query(&mut self, now: Instant) {
        let longest_wait = self.origin.limits().timeout / 2;
        let pause = self.pause.as_ref().filter(|pause| pause.until > now + longest_wait);
        let shared_refusal = pause.map(|pause| &pause.refusal).or(self.breaker.refusal());
        for queue in &mut self.lanes {
            if let Some(refusal) = shared_refusal.or(queue.breaker.refusal()).cloned()
                && let Some(failing) = queue.fail_all(&refusal)
            {
                self.tasks.spawn(failing);
            }
            if let Some(withdrawing) = queue.withdraw_abandoned() {
                self.tasks.spawn(withdrawing);
            }
            for following in queue.take_followers() {
                self.tasks.spawn(following);
            }
            queue.rest_if_idle();
        }
    }

    /// Gives `None` at `wake`. A task that panicked has left its callers waiting, so its panic is passed on.
    async fn next_message(&mut self, wake: Option<Instant>) -> Option<Message> {
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => {
                    if let Some(panic) = ended.err().and_then(|error| error.try_into_panic().ok()) {
                        std::panic::resume_unwind(panic);
                    }
                }
                message = self.messages.recv() => return message,
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => return None,
            }
        }
    }

    fn on_message(&mut self, message: Message) -> ControlFlow<()> {
        let now = Instant::now();
        match message {
            Message::OpenLane(lane, sink) => self.lanes.push(LaneQueue::new(lane, sink)),
            Message::CloseLane(lane) => {
                for mut queue in self.lanes.extract_if(.., |queue| queue.lane.id == lane) {
                    queue.clear();
                }
            }
            Message::NewLimits(limits) => self.rate = limits.max_rate.map(Rate::new),
            Message::Load { lane, flights } => {
                if let Some(queue) = self.queue_of(lane) {
                    for flight in flights {
                        queue.push(flight, now);
                    }
                }
            }
            Message::PutBack { lane, flights, guess, pause } => {
                if let Some(queue) = self.queue_of(lane) {
                    queue.forecast.note_stopped(guess);
                    queue.put_back(flights, now + pause);
                }
            }
            Message::Scan(grant, patience) => {
                let due = now + patience;
                self.scans.insert(self.scans.partition_point(|&(other, _)| other <= due), (due, grant));
            }
            Message::Lookup(grant) => {
                self.lookups.retain(|waiting| !waiting.is_closed());
                self.lookups.push_back(grant);
            }
            Message::ReserveForLookups { lane, is_needed } => {
                if let Some(queue) = self.queue_of(lane) {
                    queue.needs_lookups = is_needed;
                }
            }
            Message::Ended(query, report) => self.learn_from(query, report, now),
            Message::Released(work) => self.release(work, now),
            Message::Stop => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    /// `None` once the lane is closed.
    fn queue_of(&mut self, lane: LaneId) -> Option<&mut LaneQueue> {
        self.lanes.iter_mut().find(|queue| queue.lane.id == lane)
    }

    fn permit(&mut self, work: Work, holder: Holder, now: Instant) -> Permit {
        if let Some(rate) = &mut self.rate {
            rate.spend(now);
        }
        self.permits.take(holder, now);
        self.origin.running.store(self.permits.running(), Relaxed);
        self.lookup_went_last = work == Work::Lookup;
        // A load counts itself, once it knows that it needs the origin.
        if matches!(work, Work::Scan | Work::Lookup) {
            self.origin.queries.fetch_add(1, Relaxed);
        }
        Permit { origin: Arc::clone(&self.origin), work }
    }

    fn release(&mut self, work: Work, now: Instant) {
        let holder = match work {
            Work::Load(id) => {
                let query = self.queries.remove(&id).expect("a permit is released once");
                if let Some(queue) = self.queue_of(query.lane) {
                    queue.end_query(&query.keys, query.priority);
                }
                holder_of(query.priority)
            }
            Work::Scan => Holder::Background,
            Work::Lookup => Holder::Lookup,
        };
        self.permits.release(holder, now);
        self.origin.running.store(self.permits.running(), Relaxed);
    }
}

fn holder_of(priority: Priority) -> Holder {
    match priority {
        Priority::Caller => Holder::Caller,
        Priority::Background => Holder::Background,
    }
}
