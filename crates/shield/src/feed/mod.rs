//! Following an origin's changes, so that no application has to announce them.

mod barriers;
mod freshness;
mod rules;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::barriers::Barriers;
pub use self::rules::Turns;
use crate::api::{Flush, FlushCause, LoadError, failing_on_panic};
use crate::runtime::{Clock, millis, retry_pause};
use crate::source::Source;
use crate::stream::{Channel, Continuity, Rows};

/// A stream that is trusted and not heard for this long is taken for dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_millis(250);
/// Sources are told of the stream's life in steps of this many milliseconds, and not for each event.
const RENEWAL_STEP_MS: u64 = 100;
/// A stream that lasted this long is tried again at once.
const STEADY: Duration = Duration::from_secs(1);
const NO_POSITIONS: &str = "its change feed cannot tell when it has caught up";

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

    /// How long loads may go on giving a row as it was before a change that it has reported. It is zero for a feed
    /// that waits until they see the change, and by default 100 ms.
    fn settle(&self) -> Duration {
        Duration::from_millis(100)
    }

    /// Whether it implements [`barrier`](Self::barrier). In a fleet, a node that has lost the shared tier then passes
    /// barriers for its own reads, since no other node's `sync` can reach it.
    fn has_barrier(&self) -> bool {
        false
    }

    /// Returns once every commit that the database had acknowledged before this call is seen by loads, and has
    /// been reported since it came to be so. `sync` and strict reads wait for it.
    ///
    /// It runs beside [`follow`](Self::follow), one call at a time, and is dropped at the origin's timeout.
    ///
    /// # Errors
    /// If the stream is down, or is lost meanwhile. By default, always.
    async fn barrier(&self) -> Result<(), LoadError> {
        Err(LoadError::new(NO_POSITIONS))
    }

    /// Returns once loads see every commit that the database had acknowledged before this call. It must work
    /// without the stream: strict reads wait for it while that is down, and then load.
    ///
    /// It is called as [`barrier`](Self::barrier) is.
    ///
    /// # Errors
    /// If that cannot be told. By default, always.
    async fn until_visible(&self) -> Result<(), LoadError> {
        Err(LoadError::new(NO_POSITIONS))
    }
}

/// Where a [`ChangeFeed`] reports. No method waits for the store.
///
/// # Panics
/// Its methods panic on a `source` that is no place in [`ChangeFeed::sources`].
pub struct Changes {
    sources: Vec<Arc<Source>>,
    clock: Clock,
    /// When the stream will have been silent for too long. Once that has passed, only a new connection moves it.
    live_until: AtomicU64,
}

impl Changes {
    pub(crate) fn new(sources: Vec<Arc<Source>>, clock: Clock) -> Self {
        Self { sources, clock, live_until: AtomicU64::new(0) }
    }

    /// A committed change touched the row of `key`, which may be new. A key that is not the source's is ignored.
    pub fn key_changed(&self, source: usize, key: &[u8]) {
        let source = &self.sources[source];
        if !source.owns(key) {
            return;
        }
        // The outbox comes first, so that a load which begins once the key is gone finds the change there.
        if let Some(member) = &source.member {
            member.remove_from_tier(key);
        }
        source.stream.report_key(Channel::Feed, key);
    }

    /// Any of the source's rows may have changed or be new. It takes constant time.
    pub fn source_changed(&self, source: usize) {
        self.flush(source, Flush::new(FlushCause::Other));
    }

    /// As [`source_changed`](Self::source_changed), with the cause, and whether keys may be new.
    pub fn flush(&self, source: usize, flush: Flush) {
        let source = &self.sources[source];
        if let Some(member) = &source.member {
            // The other nodes open their gates when their own feeds tell them.
            member.request_generation(Rows::Known);
        }
        let rows = if flush.may_add_keys { Rows::MayBeNew } else { Rows::Known };
        source.want_hot_keys();
        source.stream.report_flush(Channel::Feed, rows);
        if flush.may_add_keys {
            source.warm_again();
        }
        source.stream.update_feed_status(|status| status.count_flush(flush));
    }

    /// The stream has caught up, and every later change to the source will be reported.
    pub fn source_followed(&self, source: usize, continuity: Continuity) {
        let source = &self.sources[source];
        if !source.stream.is_followed() {
            tracing::info!("source '{}': following changes", source.name());
        }
        self.record_activity();
        if let Some(member) = &source.member {
            member.on_feed_up(continuity);
        }
        if continuity == Continuity::Gap {
            source.warm_again();
        }
        source.stream.mark_up(Channel::Feed, continuity);
        source.stream.update_feed_status(|status| {
            status.down = None;
            if continuity == Continuity::Gap && status.losses > 0 {
                status.count_flush(Flush::new(FlushCause::Gap));
            }
        });
    }

    /// The source's changes may be missed from now on, for a cause that operators will read. It may be
    /// called again to give a newer cause.
    pub fn source_lost(&self, source: usize, cause: &str) {
        let source = &self.sources[source];
        let was_up = source.stream.is_followed();
        source.stream.mark_down(Channel::Feed);
        let mut is_new_cause = false;
        source.stream.update_feed_status(|status| {
            status.losses += u64::from(was_up);
            status.lag = None;
            is_new_cause = status.down.replace(cause.into()).as_deref() != Some(cause);
        });
        if is_new_cause {
            tracing::warn!("source '{}': not following changes: {cause}", source.name());
        }
    }

    /// Something came from the database, if only a heartbeat. A `lag`, if known, goes to [`lag`](Self::lag).
    /// In a fleet whose feeds never know, each node that joins empties the followed sources on all nodes.
    pub fn heard(&self, lag: Option<Duration>) {
        let is_alive = self.record_activity();
        if let Some(lag) = lag.filter(|_| is_alive) {
            self.lag(lag);
        }
    }

    pub(crate) async fn keep_following(self, feed: Arc<dyn ChangeFeed>) {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let (cause, was_followed) = self.follow_until_lost(&*feed).await;
            for source in 0..self.sources.len() {
                self.source_lost(source, &cause);
            }
            if was_followed && started.elapsed() >= STEADY {
                failures = 0;
            } else {
                sleep(retry_pause(failures).min(2 * STEADY)).await;
                failures += 1;
            }
        }
    }

    /// Gives the cause, and whether any source was followed at that time.
    async fn follow_until_lost(&self, feed: &dyn ChangeFeed) -> (String, bool) {
        let is_followed = || self.sources.iter().any(|source| source.stream.is_followed());
        let mut following = pin!(failing_on_panic(async { Ok(feed.follow(self).await) }));
        self.trust_from(self.clock.now());
        loop {
            let unless_silent = poll_fn(|context| {
                if self.clock.now() < self.live_until.load(Relaxed) {
                    following.as_mut().poll(context).map(Some)
                } else {
                    Poll::Ready(None)
                }
            });
            match timeout(POLL_EVERY, unless_silent).await {
                Ok(Some(Ok(cause) | Err(cause))) => return (cause.to_string(), is_followed()),
                Ok(None) => return (format!("the stream was silent for {LONGEST_SILENCE:?}"), true),
                Err(_) => {}
            }
            let was_clock_set_back =
                self.live_until.load(Relaxed) > self.clock.now() + millis(LONGEST_SILENCE);
            if !is_followed() || was_clock_set_back {
                self.record_activity();
            }
        }
    }

    /// Says whether it came in time. What a process finds waiting after it was frozen says nothing of the present.
    fn record_activity(&self) -> bool {
        let now = self.clock.now();
        let live_until = self.live_until.load(Relaxed);
        let is_in_time = now < live_until;
        if is_in_time && live_until.abs_diff(now + millis(LONGEST_SILENCE)) >= RENEWAL_STEP_MS {
            self.trust_from(now);
        }
        is_in_time
    }

    fn trust_from(&self, now: u64) {
        let until = now + millis(LONGEST_SILENCE);
        self.live_until.store(until, Relaxed);
        for source in &self.sources {
            source.stream.renew(Channel::Feed, until);
        }
    }
}
