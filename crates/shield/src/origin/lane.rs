//! One source's loads that are waiting for a query.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::Purpose;
use tokio::time::Instant;

use super::query::Batch;
use crate::flight::{Flight, Outcome};
use crate::intake::{ASK_AGAIN_AFTER, Allowance, Asker, Forecast, Need, Reservation, Terms};
use crate::source::{Eviction, Source};

/// While a callers' query runs, further misses gather for this long before they take a second connection.
const CALLERS_GATHER: Duration = Duration::from_millis(1);
const BACKGROUND_GATHERS: Duration = Duration::from_millis(10);
/// A load that has waited less than this was never really queued, and runs even if its caller left.
const BRIEF_WAIT: Duration = Duration::from_millis(20);
/// A batch ends once its keys are this long together. Drivers copy them several times.
const BATCH_KEY_BYTES: usize = 64 << 10;

pub(super) struct Lane {
    pub source: Arc<Source>,
    /// Callers' loads, then background ones.
    queues: [VecDeque<Arc<Flight>>; 2],
    pub running_for_callers: usize,
    /// Claimed loads that all callers have left, until a task withdraws them.
    deserted: Vec<Arc<Flight>>,
    pub forecast: Forecast,
    asker: Asker,
    /// No query begins before this, for want of memory.
    pub rests_until: Instant,
}

impl Lane {
    pub(super) fn new(source: Arc<Source>) -> Self {
        Self {
            source,
            queues: Default::default(),
            running_for_callers: 0,
            deserted: Vec::new(),
            forecast: Forecast::default(),
            asker: Asker::unique(),
            rests_until: Instant::now(),
        }
    }

    pub(super) fn push(&mut self, flight: Arc<Flight>) {
        self.queues[usize::from(!flight.urgent.load(Relaxed))].push_back(flight);
    }

    /// Takes back claimed loads, which go first.
    pub(super) fn put_back(&mut self, flights: Vec<Arc<Flight>>, rest_until: Instant) {
        self.rests_until = self.rests_until.max(rest_until);
        for flight in flights.into_iter().rev() {
            flight.unclaim();
            self.queues[usize::from(!flight.urgent.load(Relaxed))].push_front(flight);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queues.iter().all(VecDeque::is_empty)
    }

    /// When the queue will be worth a query, if it holds anything.
    pub(super) fn ready_at(&self, background: bool) -> Option<Instant> {
        let queue = &self.queues[usize::from(background)];
        let gathering = match background {
            _ if queue.len() >= self.source.batch_size() => Duration::ZERO,
            true => BACKGROUND_GATHERS,
            false if self.running_for_callers > 0 => CALLERS_GATHER,
            false => Duration::ZERO,
        };
        Some(queue.front()?.issued + gathering)
    }

    /// Claims the loads for one query. There is none if nobody wants them any more, or if they must wait for memory.
    pub(super) fn take_batch(&mut self, background: bool, now: Instant) -> Option<Batch> {
        let intake = Arc::clone(&self.source.origin.intake);
        if intake.is_backed_up() {
            self.rests_until = now + ASK_AGAIN_AFTER;
            return None;
        }
        let mut wanted = self.forecast.need().max(Need { buffers: intake.usual_buffers(), value: 0 });
        let most_keys = (intake.most_for_a_batch() / 2 / wanted.value.max(1)).max(1);
        let mut flights = self.claim(background, most_keys.min(self.source.batch_size()), now);
        let own_need = flights.first()?.own_need();
        wanted = wanted.max(own_need.map(|need| need.guess).unwrap_or_default());
        let reservation = self.reserve(&mut flights, wanted, now)?;

        self.source.origin.discharge(self.source.lane, flights.iter().map(|flight| &**flight));
        let weight = flights.iter().map(|flight| Flight::weight(flight.key.as_bytes())).sum();
        let only_warms = flights.iter().all(|flight| flight.only_warms());
        let terms = Terms {
            key: flights[0].key.clone(),
            keys: flights.len(),
            wanted,
            least: own_need.map(|need| need.least).unwrap_or_default(),
            eviction: if only_warms { Eviction::Forbidden } else { Eviction::Allowed },
        };
        let allowance = Allowance::new(Arc::clone(&self.source), reservation, terms);
        Some(Batch { flights, allowance, charge: intake.budget.charge(Purpose::Pending, weight) })
    }

    fn claim(&mut self, background: bool, mut most_keys: usize, now: Instant) -> Vec<Arc<Flight>> {
        let queue = &mut self.queues[usize::from(background)];
        let patience = patience(&self.source);
        let mut flights = Vec::new();
        let mut key_bytes = 0;
        while flights.len() < most_keys
            && key_bytes < BATCH_KEY_BYTES
            && let Some(first) = queue.front()
        {
            // Under overload the oldest callers would time out before their answer came. Serving the newest
            // keeps every query useful.
            let is_overloaded = !background && now > first.last_wanted() + patience;
            let next = if is_overloaded { queue.len() - 1 } else { 0 };
            if queue[next].batch_limit() <= flights.len() {
                break;
            }
            let Some(flight) = queue.remove(next).filter(|flight| flight.claim()) else { continue };
            if is_deserted(&self.source, &flight, now) {
                self.deserted.push(flight);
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
        let intake = Arc::clone(&self.source.origin.intake);
        if let Some(reservation) = intake.try_reserve(self.asker, wanted.bytes_for(flights.len())) {
            return Some(reservation);
        }
        let fitting = intake.unreserved_bytes().saturating_sub(wanted.buffers) / wanted.value.max(1);
        let rest = if fitting == 0 { ASK_AGAIN_AFTER } else { Duration::ZERO };
        self.put_back(flights.split_off(fitting.min(flights.len())), now + rest);
        (fitting > 0).then(|| intake.unreserved())
    }

    /// Frees the places of loads that have begun from the other queue, or that all callers have left.
    pub(super) fn tidy(&mut self, now: Instant) {
        for queue in &mut self.queues {
            queue.retain(|flight| {
                if is_deserted(&self.source, flight, now) && flight.claim() {
                    self.deserted.push(Arc::clone(flight));
                }
                !flight.is_claimed()
            });
            queue.shrink_to(2 * queue.len());
        }
        self.advance_hot_keys(now);
    }

    /// An old load that callers keep joining is neither the newest nor ever deserted, so under overload it
    /// would wait for good. It goes to the front, where its recent callers get it served.
    fn advance_hot_keys(&mut self, now: Instant) {
        let (source, [callers, _]) = (&self.source, &mut self.queues);
        let (mut advanced, patience) = (0, patience(source));
        for at in 0..callers.len() {
            let flight = &callers[at];
            if now > flight.issued + patience && now <= flight.last_wanted() + patience {
                callers.swap(advanced, at);
                advanced += 1;
            }
        }
    }

    /// Empties the queues, and gives the work of telling the callers.
    pub(super) fn fail_all(&mut self, cause: &Arc<str>) -> Option<impl Future<Output = ()> + use<>> {
        let queued = self.queues.iter_mut().flat_map(std::mem::take);
        let flights: Vec<_> = queued.filter(|flight| flight.claim()).collect();
        flights.iter().for_each(|flight| flight.note_answered());
        let source = Arc::clone(&self.source);
        let cause = Arc::clone(cause);
        (!flights.is_empty()).then_some(async move {
            for flight in flights {
                source.until_store_is_free().await;
                source.origin.discharge(source.lane, [&*flight]);
                source.land(&flight, Outcome::Failed(Arc::clone(&cause)));
            }
        })
    }

    /// Gives the work of giving up the loads that were found deserted.
    pub(super) fn withdraw_deserted(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        if self.deserted.is_empty() {
            return None;
        }
        let flights = std::mem::take(&mut self.deserted);
        let source = Arc::clone(&self.source);
        Some(async move {
            for flight in flights {
                source.until_store_is_free().await;
                let leave = || {
                    source.origin.discharge(source.lane, [&*flight]);
                    true
                };
                if !source.withdraw(&flight, leave) {
                    // A caller joined it after it was claimed.
                    flight.unclaim();
                    source.origin.submit(source.lane, vec![flight]);
                }
            }
        })
    }
}

/// A caller who has waited longer than this is unlikely to get an answer in time.
fn patience(source: &Source) -> Duration {
    source.origin.limits().timeout / 2
}

fn is_deserted(source: &Source, flight: &Flight, now: Instant) -> bool {
    flight.is_deserted() && now > flight.issued + BRIEF_WAIT.min(patience(source))
}
