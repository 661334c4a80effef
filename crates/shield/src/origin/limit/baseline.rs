//! The lowest latencies of late, to tell when queries have become much slower.

use std::time::Duration;

use tokio::time::Instant;

use super::window::Window;

/// Half as long again, as a logarithm.
const SLOWDOWN: f64 = 0.4;
/// The baseline grows by a factor of e in this time, so that an origin that has become slower for good is accepted.
const AGEING: Duration = Duration::from_secs(200);

#[derive(Default)]
pub(super) struct Baseline {
    /// With the time at which it ended.
    lowest: Option<(Window, Instant)>,
}

impl Baseline {
    /// A node that starts under overload has seen nothing better, so a slow window becomes the first baseline only
    /// by [`reset`](Self::reset). If queries then get much faster and are still slow, that was a mistake.
    pub fn note(&mut self, window: &Window, now: Instant) {
        if window.len() < 2 || window.has_timeouts() {
            return;
        }
        let excess = self.lowest.as_ref().and_then(|(lowest, at)| {
            window.change_from(lowest).map(|change| change.latency + change.error - aged(*at, now))
        });
        if window.is_slow() && (self.lowest.is_none() || excess.is_some_and(|excess| excess < -SLOWDOWN)) {
            self.lowest = None;
        } else if excess.is_none_or(|excess| excess < 0.0) {
            self.reset(window.clone(), now);
        }
    }

    pub fn reset(&mut self, window: Window, now: Instant) {
        self.lowest = Some((window, now));
    }

    pub fn is_exceeded_by(&self, window: &Window, now: Instant) -> bool {
        let Some((lowest, at)) = &self.lowest else { return true };
        window
            .change_from(lowest)
            .is_some_and(|change| change.latency - change.error > aged(*at, now) + SLOWDOWN)
    }
}

fn aged(since: Instant, now: Instant) -> f64 {
    (now - since).div_duration_f64(AGEING)
}
