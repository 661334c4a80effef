//! How an origin's permits are shared, so that no source keeps the others out.
//!
//! The **ceiling** is never passed. Where there are several sources, none holds more than three quarters of it, and
//! the last quarter goes to none that is stalled. The adaptive **limit** is softer: whatever one source holds beyond
//! three quarters of it does not count against the others.

use std::time::Duration;

use tokio::time::Instant;

use super::Priority;

/// A source is in use for this long after a caller's miss.
const IN_USE_FOR: Duration = Duration::from_secs(60);
/// A source is stalled when it has had no answer for two of its latencies and this.
const STALL_MARGIN: Duration = Duration::from_millis(10);

/// What one source's queries are doing.
#[derive(Default)]
pub(super) struct Activity {
    pub running: usize,
    pub running_for_callers: usize,
    pub last_miss: Option<Instant>,
    pub last_answer: Option<Instant>,
    /// Since when it has had queries running or queued.
    busy_since: Option<Instant>,
    /// The longest of its last few latencies. `None` before its first answer, and after a timeout.
    latency: Option<Duration>,
}

impl Activity {
    pub(super) fn begin(&mut self, priority: Priority, now: Instant) {
        self.running += 1;
        self.running_for_callers += usize::from(priority == Priority::Caller);
        self.busy_since.get_or_insert(now);
    }

    pub(super) fn end(&mut self, priority: Priority) {
        self.running -= 1;
        self.running_for_callers -= usize::from(priority == Priority::Caller);
    }

    /// Call it while nothing is queued.
    pub(super) fn rest_if_idle(&mut self) {
        if self.running == 0 {
            self.busy_since = None;
        }
    }

    pub(super) fn note_answer(&mut self, took: Duration, now: Instant) {
        self.last_answer = Some(now);
        self.latency = Some(took.max(self.latency.unwrap_or_default() / 8 * 7));
    }

    pub(super) fn note_timeout(&mut self) {
        self.latency = None;
    }

    fn is_stalled(&self, now: Instant) -> bool {
        let progress = self.last_answer.max(self.busy_since).unwrap_or(now);
        self.running > 0 && self.latency.is_none_or(|latency| now > progress + 2 * latency + STALL_MARGIN)
    }

    pub(super) fn is_in_use(&self, now: Instant) -> bool {
        self.last_miss.is_some_and(|miss| now < miss + IN_USE_FOR)
    }
}

/// The permits that are out, and their bounds.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub ceiling: usize,
    pub limit: usize,
    pub running: usize,
    pub in_background: usize,
}

/// Who holds them at one moment.
pub(super) struct Shares {
    usage: Usage,
    now: Instant,
    sources: usize,
    held_by_stalled: usize,
    most_held_by_one: usize,
}

impl Shares {
    pub(super) fn new<'a>(usage: Usage, sources: impl Iterator<Item = &'a Activity>, now: Instant) -> Self {
        let mut shares = Self { usage, now, sources: 0, held_by_stalled: 0, most_held_by_one: 0 };
        for source in sources {
            shares.sources += 1;
            shares.held_by_stalled += if source.is_stalled(now) { source.running } else { 0 };
            shares.most_held_by_one = shares.most_held_by_one.max(source.running);
        }
        shares
    }

    /// Background work leaves half of the ceiling to callers.
    pub(super) fn has_room_in_background(&self) -> bool {
        self.usage.in_background < (self.usage.ceiling / 2).max(1)
    }

    pub(super) fn admits(&self, source: &Activity, priority: Priority) -> bool {
        let has_room = priority == Priority::Caller || self.has_room_in_background();
        has_room && self.is_within_ceiling(source) && self.is_within_limit(source, priority)
    }

    fn is_within_ceiling(&self, source: &Activity) -> bool {
        let Usage { ceiling, running, .. } = self.usage;
        let share = share_of_one(ceiling, self.sources);
        // Several sources that hang must not take the last quarter between them.
        let is_held_back = running >= share && source.is_stalled(self.now);
        running < ceiling && source.running < share && !is_held_back
    }

    fn is_within_limit(&self, source: &Activity, priority: Priority) -> bool {
        let Usage { limit, running, in_background, .. } = self.usage;
        let mut held_by_others = 0;
        if priority == Priority::Caller {
            held_by_others = in_background;
        }
        if source.running < self.most_held_by_one {
            held_by_others = held_by_others.max(self.most_held_by_one);
        }
        if !source.is_stalled(self.now) {
            held_by_others = held_by_others.max(self.held_by_stalled);
        }
        running - held_by_others.saturating_sub(three_quarters(limit)) < limit
    }
}

/// The most permits that one of that many sources may hold. Its table may be locked at any moment, and a query that
/// hangs keeps its permit, so the rest cannot be lent to it.
pub(super) fn share_of_one(ceiling: usize, sources: usize) -> usize {
    if sources > 1 { three_quarters(ceiling).max(1) } else { ceiling }
}

/// Rounded down.
fn three_quarters(permits: usize) -> usize {
    permits - permits.div_ceil(4)
}
