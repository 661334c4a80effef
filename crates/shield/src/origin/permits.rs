//! Counts the permits that are out.

use tokio::time::Instant;

/// A moment, from which the mean number of permits can be taken later.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub at: Instant,
    /// The seconds for which permits have been held, all together.
    held_seconds: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Caller,
    Background,
    Lookup,
}

pub(super) struct Permits {
    counts: [usize; Holder::Lookup as usize + 1],
    last_change: Mark,
}

impl Permits {
    pub(super) fn new(now: Instant) -> Self {
        Self { counts: Default::default(), last_change: Mark { at: now, held_seconds: 0.0 } }
    }

    pub(super) fn running(&self) -> usize {
        self.counts.iter().sum()
    }

    pub(super) fn held_by(&self, holder: Holder) -> usize {
        self.counts[holder as usize]
    }

    pub(super) fn take(&mut self, holder: Holder, now: Instant) {
        self.last_change = self.mark(now);
        self.counts[holder as usize] += 1;
    }

    pub(super) fn release(&mut self, holder: Holder, now: Instant) {
        self.last_change = self.mark(now);
        self.counts[holder as usize] -= 1;
    }

    pub(super) fn mark(&self, now: Instant) -> Mark {
        let Mark { at, held_seconds } = self.last_change;
        Mark { at: now, held_seconds: held_seconds + self.running() as f64 * (now - at).as_secs_f64() }
    }

    /// For a permit that has been held since `start`, so it is at least one.
    pub(super) fn mean_since(&self, start: Mark, now: Instant) -> f64 {
        let seconds = (now - start.at).as_secs_f64();
        let held = self.mark(now).held_seconds - start.held_seconds;
        if seconds > 0.0 { (held / seconds).max(1.0) } else { self.running().max(1) as f64 }
    }
}
