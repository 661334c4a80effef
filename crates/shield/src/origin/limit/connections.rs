//! How many connections an origin will give, as its refusals have shown.

use std::time::Duration;

use tokio::time::Instant;

/// After a refusal, the wait before one more connection is tried.
const FIRST_GROWTH_AFTER: Duration = Duration::from_secs(1);
const GROWTH_EVERY: Duration = Duration::from_millis(250);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);
/// Between tries, while the origin gives no connection at all.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(in crate::origin) struct ConnectionLimit {
    most: usize,
    refused_at: Instant,
    grows_at: Instant,
    growth: usize,
    pause: Duration,
}

impl ConnectionLimit {
    /// `others` were running when a query was refused. Some of them may yet be refused too.
    pub fn after_refusal(earlier: Option<Self>, others: usize, now: Instant) -> Self {
        let (most, pause) = earlier.map_or((usize::MAX, Duration::ZERO), |limit| (limit.most, limit.pause));
        Self {
            most: others.clamp(1, most),
            refused_at: now,
            grows_at: now + FIRST_GROWTH_AFTER,
            growth: 1,
            pause: if others == 0 { (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE) } else { Duration::ZERO },
        }
    }

    pub fn get(&self) -> usize {
        self.most
    }

    pub fn paused_until(&self) -> Instant {
        self.refused_at + self.pause
    }

    pub fn forgotten_at(&self) -> Instant {
        self.refused_at + FORGOTTEN_AFTER
    }

    pub fn note_answer(&mut self) {
        self.pause = Duration::ZERO;
    }

    /// Call it only while loads wait for this limit, since each step may cost a refused login.
    pub fn grow(&mut self, now: Instant) {
        if now >= self.grows_at {
            self.most = self.most.saturating_add(self.growth);
            self.growth = self.growth.saturating_mul(2);
            self.grows_at = now + GROWTH_EVERY;
        }
    }
}
