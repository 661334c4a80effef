//! Which query begins next.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Dispatcher, RunningQuery, holder_of};
use crate::origin::breaker::Admission;
use crate::origin::limit::ConnectionLimit;
use crate::origin::permits::Holder;
use crate::origin::query::Query;
use crate::origin::queue::LaneQueue;
use crate::origin::shares::{Shares, Usage, share_of_one};
use crate::origin::{Priority, QueryId, Work};

/// A source that is failing lets the others probe the origin first, since its own failure would keep them out.
const HEAD_START_OF_OTHERS: Duration = Duration::from_secs(1);

impl Dispatcher {
    /// Begins all that the limits allow, and says when more may become possible without a message.
    pub(super) fn begin_queries(&mut self, now: Instant) -> Option<Instant> {
        let retry_at = self.fill_permits(now);
        let running = self.permits.running();
        let share = share_of_one(self.limit.ceiling(), self.lanes.len());
        let is_at_limit = running >= self.limit.get().min(share);
        let is_at_ceiling = running >= self.ceiling_for_loads();
        if !is_at_limit && self.connections.is_none() {
            return retry_at;
        }
        let waiting: usize = self.lanes.iter().map(LaneQueue::queries_waiting).sum();
        if waiting > 0 && is_at_limit {
            self.limit.note_waiting(waiting);
        }
        if let Some(connections) = self.connections.as_mut().filter(|_| waiting > 0 && is_at_ceiling) {
            connections.grow(now);
        }
        // Either may have made room.
        if running < self.limit.get().min(self.ceiling()) { self.fill_permits(now) } else { retry_at }
    }

    fn fill_permits(&mut self, now: Instant) -> Option<Instant> {
        let asked = self.pause.as_ref().map(|pause| pause.until);
        let paused_until = asked.max(self.connections.as_ref().map(ConnectionLimit::paused_until));
        if paused_until > Some(now) {
            return paused_until;
        }
        while self.permits.running() < self.ceiling() {
            if let Some(until) = self.rate.as_ref().and_then(|rate| rate.blocked_until(now)) {
                return Some(until);
            }
            if !self.lookup_went_last && self.begin_lookup(now) {
                continue;
            }
            if let ControlFlow::Break(retry_at) = self.begin_load_or_scan(now)
                && !self.begin_lookup(now)
            {
                return retry_at;
            }
        }
        None
    }

    /// Says whether one began. Lookups take a quarter of the limit at most, and may pass it by that much.
    fn begin_lookup(&mut self, now: Instant) -> bool {
        let most = (self.limit.get().min(self.ceiling()) / 4).max(1);
        while self.permits.held_by(Holder::Lookup) < most
            && let Some(grant) = self.lookups.pop_front()
        {
            if !grant.is_closed() {
                let _ = grant.send(self.permit(Work::Lookup, Holder::Lookup, now));
                return true;
            }
        }
        false
    }

    /// Less the permit that is kept for lookups.
    fn ceiling_for_loads(&self) -> usize {
        let ceiling = self.ceiling();
        let reserves = ceiling > 1
            && self.permits.held_by(Holder::Lookup) == 0
            && self.lanes.iter().any(|queue| queue.needs_lookups);
        ceiling - usize::from(reserves)
    }

    /// Breaks if none can begin, with the time at which one may.
    fn begin_load_or_scan(&mut self, now: Instant) -> ControlFlow<Option<Instant>> {
        let usage = Usage {
            ceiling: self.ceiling_for_loads(),
            limit: self.limit.get(),
            running: self.permits.running(),
            in_background: self.permits.held_by(Holder::Background),
        };
        if usage.running >= usage.ceiling {
            return ControlFlow::Break(None);
        }
        let shares = Shares::new(usage, self.lanes.iter().map(|queue| &queue.activity), now);
        let scan_due_at = self.scans.front().map(|&(due, _)| due).filter(|_| shares.has_room_in_background());
        // A flood of absent keys must not hold off for ever the scan that would build their gate.
        let scan_is_overdue = scan_due_at.is_some_and(|due| due <= now);
        let scan_has_room = scan_is_overdue || scan_due_at.is_some() && usage.running < usage.limit;

        if !scan_is_overdue && let Some((ready_at, index)) = self.first_ready(Priority::Caller, &shares, now)
        {
            if ready_at > now {
                return ControlFlow::Break(Some(ready_at));
            }
            self.begin_load(index, Priority::Caller, now);
        } else if scan_has_room && let Some((_, grant)) = self.scans.pop_front() {
            // A scan that has stopped waiting drops the permit, which releases it.
            let _ = grant.send(self.permit(Work::Scan, Holder::Background, now));
        } else if let Some((ready_at, index)) = self.first_ready(Priority::Background, &shares, now) {
            if ready_at > now {
                return ControlFlow::Break(Some(ready_at));
            }
            self.begin_load(index, Priority::Background, now);
        } else {
            return ControlFlow::Break(scan_due_at);
        }
        ControlFlow::Continue(())
    }

    /// The earliest time, from `now` on, at which a lane is ready for a query, and that lane's index.
    fn first_ready(&self, priority: Priority, shares: &Shares, now: Instant) -> Option<(Instant, usize)> {
        let ready = |step: usize| {
            let index = (self.next_lane + step) % self.lanes.len();
            let queue = &self.lanes[index];
            let gathered = queue.ready_at(priority).filter(|_| shares.admits(&queue.activity, priority))?;
            let gathered = match self.admission(queue, now) {
                Admission::Free => gathered.max(now),
                // A probe is sent at once, without waiting for a batch: whatever stays in the queue is refused.
                Admission::Probe => now,
                Admission::Hold | Admission::Refuse => return None,
            };
            Some((gathered.max(queue.paused_until), index))
        };
        (0..self.lanes.len()).filter_map(ready).min_by_key(|&(ready_at, _)| ready_at)
    }

    fn admission(&self, queue: &LaneQueue, now: Instant) -> Admission {
        let gives_way = self.breaker.is_open()
            && queue.failed_at.is_some()
            && self.lanes.iter().any(|other| other.failed_at.is_none() && other.activity.is_in_use(now));
        let delay = if gives_way { HEAD_START_OF_OTHERS } else { Duration::ZERO };
        self.breaker.admission(delay, now).max(queue.breaker.admission(Duration::ZERO, now))
    }

    fn begin_load(&mut self, index: usize, priority: Priority, now: Instant) {
        self.next_lane = index + 1;
        let queue = &mut self.lanes[index];
        // The sink was dropped, and the message that closes its lane is still on its way.
        let Some(sink) = queue.sink.upgrade() else { return queue.clear() };
        let Some(batch) = queue.take_batch(priority, now) else { return };
        let id = QueryId(self.next_query);
        self.next_query += 1;
        let running = RunningQuery {
            lane: queue.lane.id,
            priority,
            keys: queue.begin_query(&batch, priority, now),
            start: self.permits.mark(now),
            probes_origin: self.breaker.begin(),
            probes_source: queue.breaker.begin(),
        };
        self.queries.insert(id, running);
        let query = Query::new(Arc::clone(&queue.lane), sink, batch, id);
        let permit = self.permit(Work::Load(id), holder_of(priority), now);
        self.tasks.spawn(query.run(permit));
    }
}
