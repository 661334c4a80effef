//! The one task that begins an origin's queries, and so the one place where its limits are kept.
//!
//! It never touches the store, which a script may hold for long. Loads that end without a query land in tasks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::breaker::{Admission, Breaker};
use super::lane::Lane;
use super::query::Query;
use super::rate::Rate;
use super::{Message, Origin, Permit};

const TIDY_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Dispatcher {
    pub origin: Arc<Origin>,
    messages: mpsc::UnboundedReceiver<Message>,
    lanes: Vec<Lane>,
    /// Lanes take turns, so that a flood on one source does not starve the others.
    turn: usize,
    /// Each with the time at which it stops giving way to callers.
    scans: VecDeque<(Instant, oneshot::Sender<Permit>)>,
    running: usize,
    running_in_background: usize,
    rate: Option<Rate>,
    breaker: Breaker,
    /// What callers are told while the breaker is open.
    refusal: Arc<str>,
    /// Queries and landings.
    tasks: JoinSet<()>,
}

impl Dispatcher {
    pub(super) fn new(origin: Arc<Origin>, messages: mpsc::UnboundedReceiver<Message>) -> Self {
        Self {
            origin,
            messages,
            lanes: Vec::new(),
            turn: 0,
            scans: VecDeque::new(),
            running: 0,
            running_in_background: 0,
            rate: None,
            breaker: Breaker::CLOSED,
            refusal: Arc::default(),
            tasks: JoinSet::new(),
        }
    }

    pub(crate) async fn run(mut self) {
        self.rate = self.origin.limits().max_rate.map(Rate::new);
        let mut next_tidy = Instant::now();
        loop {
            let now = Instant::now();
            if now >= next_tidy {
                self.lanes.iter_mut().for_each(|lane| lane.tidy(now));
                next_tidy = now + TIDY_EVERY;
            }
            let retry_at = self.begin_queries(now);
            if self.breaker.is_down() {
                let landings = self.lanes.iter_mut().filter_map(|lane| lane.fail_all(&self.refusal));
                landings.for_each(|landing| _ = self.tasks.spawn(landing));
            }
            let landings = self.lanes.iter_mut().filter_map(Lane::withdraw_deserted);
            landings.for_each(|landing| _ = self.tasks.spawn(landing));
            let tidy_at = self.lanes.iter().any(|lane| !lane.is_empty()).then_some(next_tidy);
            let mut message = self.next_message(retry_at.into_iter().chain(tidy_at).min()).await;
            while let Some(next) = message {
                self.take(next);
                message = self.messages.try_recv().ok();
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

    fn take(&mut self, message: Message) {
        match message {
            Message::NewLane(source) => self.lanes.push(Lane::new(source)),
            Message::NewLimits(limits) => self.rate = limits.max_rate.map(Rate::new),
            Message::Load { lane, flights } => flights.into_iter().for_each(|one| self.lanes[lane].push(one)),
            Message::PutBack { lane, flights, guess, pause } => {
                self.lanes[lane].forecast.note_stopped(guess);
                self.lanes[lane].put_back(flights, Instant::now() + pause);
            }
            Message::Measured { lane, used } => self.lanes[lane].forecast.note_finished(used),
            Message::Scan(grant) => {
                self.scans.push_back((Instant::now() + self.origin.limits().timeout, grant))
            }
            Message::Verdict { was_probe, failure } => self.judge(was_probe, failure),
            Message::Unused { was_probe } => {
                self.rate.iter_mut().for_each(Rate::refund);
                if was_probe {
                    self.breaker.cancel_probe();
                }
            }
            Message::Released { lane, background } => {
                self.running -= 1;
                self.running_in_background -= usize::from(background);
                self.origin.running.store(self.running, Relaxed);
                if let Some(lane) = lane {
                    self.lanes[lane].running_for_callers -= usize::from(!background);
                }
            }
        }
    }

    fn judge(&mut self, was_probe: bool, failure: Option<Arc<str>>) {
        self.breaker.record(was_probe, failure.is_some(), Instant::now());
        if let Some(cause) = failure {
            self.origin.failures.fetch_add(1, Relaxed);
            self.refusal =
                format!("the breaker is open after repeated failures, the last being: {cause}").into();
        }
        let (origin, is_open) = (&self.origin.name, self.breaker.is_open());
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
            let admission = self.breaker.admission(now);
            let may_load = matches!(admission, Admission::Free | Admission::Probe);
            // Background work leaves half of the permits to callers.
            let background_has_room = self.running_in_background < (most / 2).max(1);
            let ready = |background| {
                let lanes = (0..self.lanes.len()).map(|step| (self.turn + step) % self.lanes.len());
                // A probe does not wait for company: whatever it leaves in the queue is refused.
                let at = |lane: usize| {
                    let lane = &self.lanes[lane];
                    let gathered = lane.ready_at(background)?;
                    let gathered = if admission == Admission::Probe { now } else { gathered.max(now) };
                    Some(gathered.max(lane.rests_until))
                };
                let lanes = lanes.filter(|_| may_load && (background_has_room || !background));
                lanes.filter_map(|lane| Some((at(lane)?, lane))).min_by_key(|&(at, _)| at)
            };
            // A flood of absent keys must not hold off for good the scan that would build their gate.
            let scan_is_overdue =
                background_has_room && self.scans.front().is_some_and(|&(due, _)| due <= now);
            match (ready(false).filter(|_| !scan_is_overdue), ready(true)) {
                (Some((at, lane)), _) if at == now => self.begin_load(lane, false, now),
                (Some((at, _)), _) => return Some(at),
                _ if background_has_room && let Some((_, grant)) = self.scans.pop_front() => {
                    // A scan that has stopped waiting drops the permit, which releases it.
                    let _ = grant.send(self.permit(None, true, now));
                }
                (_, Some((at, lane))) if at == now => self.begin_load(lane, true, now),
                (_, later) => return later.map(|(at, _)| at),
            }
        }
        None
    }

    fn begin_load(&mut self, lane: usize, background: bool, now: Instant) {
        self.turn = lane + 1;
        if let Some(batch) = self.lanes[lane].take_batch(background, now) {
            self.lanes[lane].running_for_callers += usize::from(!background);
            let query = Query::new(Arc::clone(&self.lanes[lane].source), batch, self.breaker.begin());
            let permit = self.permit(Some(lane), background, now);
            self.tasks.spawn(query.run(permit));
        }
    }

    fn permit(&mut self, lane: Option<usize>, background: bool, now: Instant) -> Permit {
        if let Some(rate) = &mut self.rate {
            rate.spend(now);
        }
        self.running += 1;
        self.running_in_background += usize::from(background);
        self.origin.running.store(self.running, Relaxed);
        // A load counts itself, once it knows that it needs the origin.
        self.origin.queries.fetch_add(u64::from(lane.is_none()), Relaxed);
        Permit { inbox: self.origin.inbox.clone(), lane, background }
    }
}
