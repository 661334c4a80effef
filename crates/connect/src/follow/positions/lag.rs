//! How far the reports are behind the primary. No measure compares our clock with a server's.
//!
//! The end of the log is sampled on a connection of its own. So a backlog shows whatever causes it: a slow link, a
//! large transaction, or one that holds no change for this stream.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::servers::{Sample, Servers};
use super::tracker::Tracker;
use crate::sql::Fault;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// Later samples are left out, which can only make the lag seem larger.
const MAX_SAMPLES: usize = 4096;

pub(crate) struct Samples<P> {
    unreached: VecDeque<Sample<P>>,
    /// The stream has brought all that was committed by then.
    read_as_of: Instant,
    reported_at: Instant,
}

impl<P: Ord> Samples<P> {
    pub fn new() -> Self {
        Self { unreached: VecDeque::new(), read_as_of: Instant::now(), reported_at: Instant::now() }
    }

    pub fn push(&mut self, sample: Sample<P>) {
        // A replica can find itself further behind than it was thought to be.
        self.read_as_of = self.read_as_of.min(sample.as_of);
        self.unreached.pop_back_if(|last| last.position == sample.position);
        if self.unreached.len() < MAX_SAMPLES {
            self.unreached.push_back(sample);
        }
    }

    pub fn reach(&mut self, position: &P) {
        while let Some(sample) = self.unreached.pop_front_if(|sample| sample.position <= *position) {
            self.read_as_of = sample.as_of;
        }
    }

    pub fn oldest_unreached(&self) -> Option<Instant> {
        self.unreached.front().map(|sample| sample.as_of)
    }

    pub fn is_read(&self) -> bool {
        self.unreached.is_empty()
    }

    pub fn read_as_of(&self) -> Instant {
        self.read_as_of
    }
}

impl<S: Servers> Tracker<'_, S> {
    pub(super) async fn keep_sampling(&self) -> Result<Infallible, Fault> {
        self.state.lock().samples = Samples::new();
        loop {
            let next = Instant::now() + SAMPLE_INTERVAL;
            let sample = self.servers().sample().await?;
            {
                let state = &mut *self.state.lock();
                state.samples.push(sample);
                if let Some(position) = &state.position {
                    state.samples.reach(position);
                }
            }
            let _ = timeout(SAMPLE_INTERVAL / 2, self.until(|state| state.samples.is_read())).await;
            self.report_lag();
            sleep_until(next).await;
        }
    }

    /// The lag grows while a sample is overdue, too.
    pub(super) async fn keep_reporting_lag(&self) -> Infallible {
        loop {
            sleep(SAMPLE_INTERVAL).await;
            if self.state.lock().samples.reported_at.elapsed() >= 2 * SAMPLE_INTERVAL {
                self.changes.lag(self.lag());
            }
        }
    }

    fn report_lag(&self) {
        self.state.lock().samples.reported_at = Instant::now();
        self.changes.lag(self.lag());
    }

    fn lag(&self) -> Duration {
        let state = self.state.lock();
        let unread = state.samples.read_as_of().elapsed();
        let held = state.held.stale_since().map_or(Duration::ZERO, |since| since.elapsed());
        unread.max(held) + self.positions.lookups.lag()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_is_as_old_as_the_last_sample_that_it_has_reached() {
        let mut samples = Samples::new();
        let start = samples.read_as_of();
        let second = |nth| start + Duration::from_secs(nth);
        for (position, nth) in [(10, 1), (20, 2), (20, 3), (30, 4)] {
            samples.push(Sample { position, as_of: second(nth) });
        }
        for (position, nth) in [(9, 0), (19, 1), (20, 3), (99, 4)] {
            samples.reach(&position);
            assert_eq!(samples.read_as_of(), second(nth));
        }
        assert!(samples.is_read());
    }
}
