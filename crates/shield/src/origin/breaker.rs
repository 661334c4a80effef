//! Stops querying an origin or a source that keeps failing, and finds out when it is back.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

const WINDOW: u32 = 20;
const FAILURES_TO_OPEN: u32 = 10;
const SUCCESSES_TO_CLOSE: u8 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug)]
enum State {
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

/// What may become of the loads that are queued. Of two, the greater holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Admission {
    Free,
    /// One query may go, to test the origin.
    Probe,
    /// A probe is out and the last one succeeded, so waiting is worth it.
    Hold,
    Refuse,
}

/// What a query means to one breaker.
#[derive(Clone, Copy)]
pub(super) enum Verdict<'a> {
    Success,
    Failure(&'a str),
    /// It shows nothing. If it was the probe, another may go.
    Neutral,
}

pub(super) struct Breaker {
    state: State,
    /// What messages call it.
    title: String,
    /// What callers are told while it is open.
    refusal: Arc<str>,
}

impl Breaker {
    pub(super) fn new(title: String) -> Self {
        Self { state: State::Closed { history: 0 }, title, refusal: Arc::default() }
    }

    /// With a `delay`, each probe is that much later.
    pub(super) fn admission(&self, delay: Duration, now: Instant) -> Admission {
        match self.state {
            State::Closed { .. } => Admission::Free,
            State::Open { probing: false, next_probe, .. } if now >= next_probe + delay => Admission::Probe,
            State::Open { successes: 1.., .. } => Admission::Hold,
            State::Open { .. } => Admission::Refuse,
        }
    }

    /// Notes that a query begins, and says whether it is a probe.
    pub(super) fn begin(&mut self) -> bool {
        let State::Open { probing, .. } = &mut self.state else { return false };
        *probing = true;
        true
    }

    /// Logs it if the breaker opens or closes.
    pub(super) fn record(&mut self, origin: &str, was_probe: bool, verdict: Verdict, now: Instant) {
        let was_open = self.is_open();
        self.state.record(was_probe, verdict, now);
        let title = &self.title;
        if let Verdict::Failure(cause) = verdict
            && self.is_open()
        {
            self.refusal = format!("{title} is open after repeated failures, the last being: {cause}").into();
        }
        match (was_open, self.is_open()) {
            (false, true) => tracing::warn!("origin '{origin}': {}", self.refusal),
            (true, false) => tracing::info!("origin '{origin}' answers again; {title} is closed"),
            _ => {}
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    /// Why loads fail at once, if the last that was heard was a failure that keeps the breaker open.
    pub(super) fn refusal(&self) -> Option<&Arc<str>> {
        matches!(self.state, State::Open { successes: 0, .. }).then_some(&self.refusal)
    }
}

impl State {
    fn record(&mut self, was_probe: bool, verdict: Verdict, now: Instant) {
        let open = |pause| Self::Open { next_probe: now + pause, pause, probing: false, successes: 0 };
        let is_neutral = matches!(verdict, Verdict::Neutral);
        let failed = matches!(verdict, Verdict::Failure(_));
        match self {
            Self::Closed { .. } if is_neutral => {}
            Self::Closed { history } => {
                *history = (*history << 1 | u32::from(failed)) & ((1 << WINDOW) - 1);
                if history.count_ones() >= FAILURES_TO_OPEN {
                    *self = open(FIRST_PAUSE);
                }
            }
            // A query that began before the breaker opened says nothing of the present.
            Self::Open { .. } if !was_probe => {}
            Self::Open { probing, .. } if is_neutral => *probing = false,
            Self::Open { pause, .. } if failed => *self = open(LONGEST_PAUSE.min(*pause * 2)),
            Self::Open { successes, .. } if *successes + 1 == SUCCESSES_TO_CLOSE => {
                *self = Self::Closed { history: 0 };
            }
            Self::Open { successes, probing, next_probe, .. } => {
                *next_probe = now;
                *successes += 1;
                *probing = false;
            }
        }
    }
}
