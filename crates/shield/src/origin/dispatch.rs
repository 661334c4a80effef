//! The one task that begins an origin's queries, and so the one place where its limits are kept.
//!
//! It never touches the store, which a script may hold for long. Loads that end without a query complete in tasks.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::breaker::{Admission, Breaker};
use super::query::Query;
use super::queue::LaneQueue;
use super::rate::Rate;
use super::{LaneId, Message, Origin, Permit, Priority, Work};

const TIDY_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Dispatcher {
    origin: Arc<Origin>,
    messages: mpsc::UnboundedReceiver<Message>,
    lanes: Vec<LaneQueue>,
    /// Lanes are served round-robin from this index, so that a flood on one source does not starve the others.
    next_lane: usize,
    /// Each with the time at which it stops giving way to callers.
    scans: VecDeque<(Instant, oneshot::Sender<Permit>)>,
    lookups: VecDeque<oneshot::Sender<Permit>>,
    /// Lookups and other queries take turns, so that under a low limit neither starves the other.
    lookup_went_last: bool,
    running: usize,
    running_in_background: usize,
    running_lookups: usize,
    rate: Option<Rate>,
    breaker: Breaker,
    /// What callers are told while the breaker is open.
    refusal: Arc<str>,
    /// Queries, and loads that complete without one.
    tasks: JoinSet<()>,
}

impl Dispatcher {
    pub(super) fn new(origin: Arc<Origin>, messages: mpsc::UnboundedReceiver<Message>) -> Self {
        Self {
            origin,
            messages,
            lanes: Vec::new(),
            next_lane: 0,
            scans: VecDeque::new(),
            lookups: VecDeque::new(),
            lookup_went_last: false,
            running: 0,
            running_in_background: 0,
            running_lookups: 0,
            rate: None,
            breaker: Breaker::CLOSED,
            refusal: Arc::default(),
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
            let retry_at = self.begin_queries(now);
            self.end_loads_without_query();
            let tidy_at = self.lanes.iter().any(|queue| !queue.is_empty()).then_some(next_tidy);
            let mut message = self.next_message(retry_at.into_iter().chain(tidy_at).min()).await;
            while let Some(next) = message {
                if self.on_message(next).is_break() {
                    return;
                }
                message = self.messages.try_recv().ok();
            }
        }
    }

    fn end_loads_without_query(&mut self) {
        for queue in &mut self.lanes {
            if self.breaker.is_down()
                && let Some(failing) = queue.fail_all(&self.refusal)
            {
                self.tasks.spawn(failing);
            }
            if let Some(withdrawing) = queue.withdraw_abandoned() {
                self.tasks.spawn(withdrawing);
            }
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
                        queue.push(flight);
                    }
                }
            }
            Message::PutBack { lane, flights, guess, pause } => {
                if let Some(queue) = self.queue_of(lane) {
                    queue.forecast.note_stopped(guess);
                    queue.put_back(flights, Instant::now() + pause);
                }
            }
            Message::Measured { lane, used } => {
                if let Some(queue) = self.queue_of(lane) {
                    queue.forecast.note_finished(used);
                }
            }
            Message::Scan(grant) => {
                self.scans.push_back((Instant::now() + self.origin.limits().timeout, grant));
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
            Message::Verdict { was_probe, failure } => self.record_verdict(was_probe, failure),
            Message::Unused { was_probe } => {
                if let Some(rate) = &mut self.rate {
                    rate.refund();
                }
                if was_probe {
                    self.breaker.cancel_probe();
                }
            }
            Message::Released(work) => self.release(work),
            Message::Stop => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    /// `None` once the lane is closed.
    fn queue_of(&mut self, lane: LaneId) -> Option<&mut LaneQueue> {
        self.lanes.iter_mut().find(|queue| queue.lane.id == lane)
    }

    fn record_verdict(&mut self, was_probe: bool, failure: Option<Arc<str>>) {
        self.breaker.record(was_probe, failure.is_some(), Instant::now());
        if let Some(cause) = failure {
            self.origin.failures.fetch_add(1, Relaxed);
            self.refusal =
                format!("the breaker is open after repeated failures, the last being: {cause}").into();
        }
        let origin = &self.origin.name;
        let is_open = self.breaker.is_open();
        match (self.origin.breaker_open.swap(is_open, Relaxed), is_open) {
            (false, true) => tracing::warn!("origin '{origin}': {}", self.refusal),
            (true, false) => tracing::info!("origin '{origin}' answers again; the breaker is closed"),
            _ => {}
        }
    }

    /// Begins all that the limits allow, and says when more may become possible without a message.
    fn begin_queries(&mut self, now: Instant) -> Option<Instant> {
        let most = self.origin.limits().max_concurrency;
        while self.running < most {
            if let Some(until) = self.rate.as_ref().and_then(|rate| rate.blocked_until(now)) {
                return Some(until);
            }
            if !self.lookup_went_last && self.begin_lookup(most, now) {
                continue;
            }
            if let ControlFlow::Break(retry_at) = self.begin_load_or_scan(most, now)
                && !self.begin_lookup(most, now)
            {
                return retry_at;
            }
        }
        None
    }

    /// Says whether one began. Lookups take a quarter of the permits at most.
    fn begin_lookup(&mut self, most: usize, now: Instant) -> bool {
        while self.running_lookups < (most / 4).max(1)
            && let Some(grant) = self.lookups.pop_front()
        {
            if !grant.is_closed() {
                let _ = grant.send(self.permit(Work::Lookup, now));
                return true;
            }
        }
        false
    }

    /// Breaks if none can begin, with the time at which one may.
    fn begin_load_or_scan(&mut self, most: usize, now: Instant) -> ControlFlow<Option<Instant>> {
        let reserves =
            most > 1 && self.running_lookups == 0 && self.lanes.iter().any(|queue| queue.needs_lookups);
        if reserves && self.running + 1 >= most {
            return ControlFlow::Break(None);
        }
        let admission = self.breaker.admission(now);
        let may_load = matches!(admission, Admission::Free | Admission::Probe);
        // Background work leaves half of the permits to callers.
        let background_has_room = self.running_in_background < (most / 2).max(1);
        // A flood of absent keys must not hold off for ever the scan that would build their gate.
        let scan_is_overdue = background_has_room && self.scans.front().is_some_and(|&(due, _)| due <= now);

        if may_load
            && !scan_is_overdue
            && let Some((ready_at, index)) = self.first_ready(Priority::Caller, admission, now)
        {
            if ready_at > now {
                return ControlFlow::Break(Some(ready_at));
            }
            self.begin_load(index, Priority::Caller, now);
        } else if background_has_room && let Some((_, grant)) = self.scans.pop_front() {
            // A scan that has stopped waiting drops the permit, which releases it.
            let _ = grant.send(self.permit(Work::Scan, now));
        } else if may_load
            && background_has_room
            && let Some((ready_at, index)) = self.first_ready(Priority::Background, admission, now)
        {
            if ready_at > now {
                return ControlFlow::Break(Some(ready_at));
            }
            self.begin_load(index, Priority::Background, now);
        } else {
            return ControlFlow::Break(None);
        }
        ControlFlow::Continue(())
    }

    /// The earliest time, from `now` on, at which a lane is ready for a query, and that lane's index.
    fn first_ready(
        &self,
        priority: Priority,
        admission: Admission,
        now: Instant,
    ) -> Option<(Instant, usize)> {
        let ready = |step: usize| {
            let index = (self.next_lane + step) % self.lanes.len();
            let queue = &self.lanes[index];
            let gathered = queue.ready_at(priority)?;
            // A probe is sent at once, without waiting for a batch: whatever stays in the queue is refused.
            let gathered = if admission == Admission::Probe { now } else { gathered.max(now) };
            Some((gathered.max(queue.paused_until), index))
        };
        (0..self.lanes.len()).filter_map(ready).min_by_key(|&(ready_at, _)| ready_at)
    }

    fn begin_load(&mut self, index: usize, priority: Priority, now: Instant) {
        self.next_lane = index + 1;
        let queue = &mut self.lanes[index];
        // The sink was dropped, and the message that closes its lane is still on its way.
        let Some(sink) = queue.sink.upgrade() else { return queue.clear() };
        let Some(batch) = queue.take_batch(priority, now) else { return };
        let work = match priority {
            Priority::Caller => {
                queue.running_for_callers += 1;
                Work::CallersLoad(queue.lane.id)
            }
            Priority::Background => Work::BackgroundLoad,
        };
        let query = Query::new(Arc::clone(&queue.lane), sink, batch, self.breaker.begin());
        let permit = self.permit(work, now);
        self.tasks.spawn(query.run(permit));
    }

    fn permit(&mut self, work: Work, now: Instant) -> Permit {
        if let Some(rate) = &mut self.rate {
            rate.spend(now);
        }
        self.running += 1;
        self.origin.running.store(self.running, Relaxed);
        self.lookup_went_last = work == Work::Lookup;
        match work {
            Work::CallersLoad(_) => {}
            Work::BackgroundLoad | Work::Scan => self.running_in_background += 1,
            Work::Lookup => self.running_lookups += 1,
        }
        // A load counts itself, once it knows that it needs the origin.
        if matches!(work, Work::Scan | Work::Lookup) {
            self.origin.queries.fetch_add(1, Relaxed);
        }
        Permit { origin: Arc::clone(&self.origin), work }
    }

    fn release(&mut self, work: Work) {
        self.running -= 1;
        self.origin.running.store(self.running, Relaxed);
        match work {
            Work::CallersLoad(lane) => {
                if let Some(queue) = self.queue_of(lane) {
                    queue.running_for_callers -= 1;
                }
            }
            Work::BackgroundLoad | Work::Scan => self.running_in_background -= 1,
            Work::Lookup => self.running_lookups -= 1,
        }
    }
}
