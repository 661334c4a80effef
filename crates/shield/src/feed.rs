//! Following an origin's changes, so that no application has to announce them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};

use crate::clock::millis;
use crate::source::{Link, failing_on_panic, retry_pause};
use crate::{Clock, LoadError, Source};

/// A stream that is trusted and not heard for this long is taken for dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Sources hear of the stream's life in steps of this many milliseconds, and not for each event.
const RENEWAL_STEP_MS: u64 = 100;
/// A stream that lasted this long is tried again at once.
const STEADY: Duration = Duration::from_secs(1);

/// An origin's log of changes.
#[async_trait]
pub trait ChangeFeed: Send + Sync + 'static {
    /// The names of the sources that it keeps fresh. [`Changes`] knows each by its place in this list.
    fn sources(&self) -> Vec<String>;

    /// Connects, and reports to `changes` until the stream is lost. Gives the cause, which must hold no
    /// password. Every source then counts as lost, and it is called again after a pause.
    ///
    /// While any source is followed it must call [`Changes::heard`] about twice a second, or the future is
    /// dropped as dead. Until then it must bound its own waits.
    async fn follow(&self, changes: &Changes) -> LoadError;
}

/// Whether a stream has reported everything since its source was last followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// It has, so the source's values are good again.
    Resumed,
    /// It has not, or this is the first time, so the source is invalidated.
    Gap,
}

/// Where a [`ChangeFeed`] reports. No method waits for the store.
///
/// # Panics
/// Its methods panic on a `source` that is no place in [`ChangeFeed::sources`].
pub struct Changes {
    sources: Vec<Arc<Source>>,
    clock: Clock,
    /// When the stream will have been silent for too long. Once that has passed, only a new connection moves it.
    heard_until: AtomicU64,
}

impl Changes {
    pub(crate) fn new(sources: Vec<Arc<Source>>, clock: Clock) -> Self {
        Self { sources, clock, heard_until: AtomicU64::new(0) }
    }

    /// A committed change touched the row of `key`, which may be new. A key that is not the source's is ignored.
    pub fn key_changed(&self, source: usize, key: &[u8]) {
        let source = &self.sources[source];
        if source.owns(key) {
            source.follow_key(key);
        }
    }

    /// Any of the source's rows may have changed or be new. It takes constant time.
    pub fn source_changed(&self, source: usize) {
        self.sources[source].follow_flush();
    }

    /// The stream has caught up, and every later change to the source will be reported.
    pub fn source_followed(&self, source: usize, continuity: Continuity) {
        let source = &self.sources[source];
        if !source.is_followed() {
            tracing::info!("source '{}': following changes", source.name());
        }
        self.note_life();
        source.gain_stream(continuity);
    }

    /// The source's changes may be missed from now on, for a cause that operators will read. It may be
    /// called again to give a newer cause.
    pub fn source_lost(&self, source: usize, cause: &str) {
        let source = &self.sources[source];
        if source.lose_stream(cause) {
            tracing::warn!("source '{}': not following changes: {cause}", source.name());
        }
    }

    /// Something came from the database, if only a heartbeat. `lag` is how far behind the stream is, if known.
    /// In a fleet whose feeds never know, each node that joins empties the followed sources on all nodes.
    pub fn heard(&self, lag: Option<Duration>) {
        let is_alive = self.note_life();
        let Some(lag) = lag.filter(|_| is_alive) else { return };
        for source in &self.sources {
            source.report_on_stream(|report| report.lag = Some(lag));
            source.vouch(lag);
        }
    }

    pub(crate) async fn keep_following(self, feed: Arc<dyn ChangeFeed>) {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let (cause, was_followed) = self.follow_until_lost(&*feed).await;
            (0..self.sources.len()).for_each(|source| self.source_lost(source, &cause));
            if was_followed && started.elapsed() >= STEADY {
                failures = 0;
            } else {
                sleep(retry_pause(failures).min(2 * STEADY)).await;
                failures += 1;
            }
        }
    }

    async fn follow_until_lost(&self, feed: &dyn ChangeFeed) -> (String, bool) {
        let is_followed = || self.sources.iter().any(|source| source.is_followed());
        let mut following = pin!(failing_on_panic(async { Ok(feed.follow(self).await) }));
        self.trust_from(self.clock.now());
        loop {
            let look = poll_fn(|context| match self.clock.now() < self.heard_until.load(Relaxed) {
                true => following.as_mut().poll(context).map(Some),
                false => Poll::Ready(None),
            });
            match timeout(LOOK_EVERY, look).await {
                Ok(Some(Ok(cause) | Err(cause))) => return (cause.to_string(), is_followed()),
                Ok(None) => return (format!("the stream was silent for {LONGEST_SILENCE:?}"), true),
                Err(_) => {}
            }
            let was_clock_set_back =
                self.heard_until.load(Relaxed) > self.clock.now() + millis(LONGEST_SILENCE);
            if !is_followed() || was_clock_set_back {
                self.note_life();
            }
        }
    }

    /// Says whether it came in time. What a process finds waiting after it was frozen says nothing of the present.
    fn note_life(&self) -> bool {
        let now = self.clock.now();
        let heard_until = self.heard_until.load(Relaxed);
        let is_in_time = now < heard_until;
        if is_in_time && heard_until.abs_diff(now + millis(LONGEST_SILENCE)) >= RENEWAL_STEP_MS {
            self.trust_from(now);
        }
        is_in_time
    }

    fn trust_from(&self, now: u64) {
        let until = now + millis(LONGEST_SILENCE);
        self.heard_until.store(until, Relaxed);
        self.sources.iter().for_each(|source| source.hear_until(Link::Feed, until));
    }
}
