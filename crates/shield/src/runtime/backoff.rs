//! Spacing out costly work that is asked for again and again, as a scan is by each flush.
//!
//! The first request runs at once. While more keep coming, the pause after each run doubles. It ends early once they
//! have stopped, so that a burst does not leave the work undone for long.

use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// Requests that are further apart than this, and than the longest rest, are unrelated.
const CALM: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// Pauses grow to this many times the length of a run, within the two bounds below.
const LONGEST_PAUSE_IN_RUNS: u32 = 500;
const CHEAP_WORK_PAUSE: Duration = Duration::from_secs(8);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// The part of a pause that never ends early grows to this many times the length of a run.
const LONGEST_REST_IN_RUNS: u32 = 10;

pub(crate) struct Backoff {
    finished: Instant,
    took: Duration,
    last_request: Option<Instant>,
    /// How many runs in a row were asked for soon after the one before.
    repeats: u32,
    /// Between any two of their requests.
    longest_gap: Duration,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        Self {
            finished: Instant::now(),
            took: Duration::ZERO,
            last_request: None,
            repeats: 0,
            longest_gap: Duration::ZERO,
        }
    }

    /// A run has just ended.
    pub(crate) fn note_run(&mut self, took: Duration) {
        self.finished = Instant::now();
        self.took = took;
    }

    /// Call it on taking a request from `requests`. Those that come meanwhile are taken too.
    pub(crate) async fn until_due(&mut self, requests: &Notify, not_before: Instant) {
        let calm = CALM.max(self.took * LONGEST_REST_IN_RUNS);
        if self.last_request.is_some_and(|last| last.elapsed() < calm) {
            self.repeats += 1;
        } else {
            self.repeats = 0;
            self.last_request = None;
            self.longest_gap = Duration::ZERO;
        }
        loop {
            let now = Instant::now();
            if let Some(last) = self.last_request.replace(now) {
                self.longest_gap = self.longest_gap.max(now - last);
            }
            let due = self.due(now).max(not_before);
            if due <= now || timeout_at(due, requests.notified()).await.is_err() {
                return;
            }
        }
    }

    fn due(&self, last_request: Instant) -> Instant {
        if self.repeats == 0 {
            return self.finished;
        }
        let factor = 1 << self.repeats.min(16);
        let longest = (self.took * LONGEST_PAUSE_IN_RUNS).clamp(CHEAP_WORK_PAUSE, LONGEST_PAUSE);
        let pause = (self.took.max(FIRST_PAUSE / 2) * factor).min(longest);
        let stopped_at = last_request + (self.longest_gap * 2).clamp(FIRST_PAUSE, CALM);
        let rested_at = self.finished + self.took * factor.min(LONGEST_REST_IN_RUNS);
        (self.finished + pause).min(stopped_at).max(rested_at)
    }
}
