//! Stops querying an origin that keeps failing, and finds out when it is back.

use std::time::Duration;

use tokio::time::Instant;

const WINDOW: u32 = 20;
const FAILURES_TO_OPEN: u32 = 10;
const SUCCESSES_TO_CLOSE: u8 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) enum Breaker {
    /// A bit for each recent query, set if it failed.
    Closed {
        history: u32,
    },
    Open {
        next_probe: Instant,
        pause: Duration,
        probing: bool,
        successes: u8,
    },
}

/// What may become of the loads that are queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Free,
    /// One query may go, to test the origin.
    Probe,
    /// A probe is out and the last one succeeded, so waiting is worth it.
    Hold,
    Refuse,
}

impl Breaker {
    pub(super) const CLOSED: Self = Self::Closed { history: 0 };

    pub(super) fn admission(&self, now: Instant) -> Admission {
        match *self {
            Self::Closed { .. } => Admission::Free,
            Self::Open { probing: false, next_probe, .. } if now >= next_probe => Admission::Probe,
            Self::Open { successes: 1.., .. } => Admission::Hold,
            Self::Open { .. } => Admission::Refuse,
        }
    }

    /// Notes that a query begins, and says whether it is a probe.
    pub(super) fn begin(&mut self) -> bool {
        let Self::Open { probing, .. } = self else { return false };
        *probing = true;
        true
    }

    /// The probe that began made no query after all.
    pub(super) fn cancel_probe(&mut self) {
        if let Self::Open { probing, .. } = self {
            *probing = false;
        }
    }

    pub(super) fn record(&mut self, was_probe: bool, failed: bool, now: Instant) {
        let open = |pause| Self::Open { next_probe: now + pause, pause, probing: false, successes: 0 };
        match self {
            Self::Closed { history } => {
                *history = (*history << 1 | u32::from(failed)) & ((1 << WINDOW) - 1);
                if history.count_ones() >= FAILURES_TO_OPEN {
                    *self = open(FIRST_PAUSE);
                }
            }
            // A query that began before the breaker opened says nothing of the present.
            Self::Open { .. } if !was_probe => {}
            Self::Open { pause, .. } if failed => *self = open(LONGEST_PAUSE.min(*pause * 2)),
            Self::Open { successes, .. } if *successes + 1 == SUCCESSES_TO_CLOSE => *self = Self::CLOSED,
            Self::Open { successes, probing, .. } => {
                *successes += 1;
                *probing = false;
            }
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    /// Whether the last that was heard of the origin was a failure that keeps the breaker open.
    pub(super) fn is_down(&self) -> bool {
        matches!(self, Self::Open { successes: 0, .. })
    }
}
