//! A source's trust in its own memory, when it counts on hearing of changes: from a feed, a fleet, or both.
//!
//! When either stream is lost, all of the source's values are moved aside in one step. There no read
//! or listing sees them. They serve under `stale-if-error`, invalidations still reach them, and they move back
//! if the stream resumes without a gap. Feeds and fleets report through the [inbox](super::inbox).

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_store::{Budget, Key, Locked, SpaceId};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use super::Source;
use super::inbox::{Flush, Inbox, Link};
use super::read::overdue;
use super::shared::Deed;
use crate::Continuity;
use crate::upkeep::Upkeep;

/// How long an entry lives that is stored while the stream is down.
const UNFOLLOWED_LIFE_MS: u64 = 1000;

pub(crate) struct Stream {
    pub(super) aside: SpaceId,
    /// When a stream was lost, or 0 while all are up. It changes only while every shard is locked.
    lost_at: AtomicU64,
    pub(super) trust: watch::Sender<Trust>,
    pub(super) inbox: Mutex<Inbox>,
    /// Notified when the inbox changes.
    pub(super) stirred: Notify,
    pub(super) upkeep: Upkeep,
    /// Present if there is a feed.
    report: Option<Mutex<StreamStatus>>,
}

pub(super) struct Trust {
    is_trusted: bool,
    /// When the source will have settled from the last gap.
    pub settles_at: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Why the stream is down; `None` while it is up.
    pub down: Option<String>,
    /// How far behind the database the stream was when it was last heard, if the feed can tell.
    pub lag: Option<Duration>,
    /// Keys that changes invalidated.
    pub keys_changed: u64,
    /// Times that the whole source was invalidated, by a change or after a gap.
    pub flushes: u64,
    pub losses: u64,
}

impl Stream {
    pub(crate) fn new(
        aside: SpaceId,
        now: u64,
        links: &[Link],
        budget: &Arc<Budget>,
        upkeep: Upkeep,
    ) -> Self {
        let down = Some("it has not connected yet".into());
        let report = StreamStatus { down, lag: None, keys_changed: 0, flushes: 0, losses: 0 };
        Self {
            aside,
            lost_at: AtomicU64::new(now.max(1)),
            trust: watch::Sender::new(Trust { is_trusted: false, settles_at: Instant::now() }),
            inbox: Mutex::new(Inbox::new(links, budget)),
            stirred: Notify::new(),
            upkeep,
            report: links.contains(&Link::Feed).then(|| Mutex::new(report)),
        }
    }

    pub(super) fn has_feed(&self) -> bool {
        self.report.is_some()
    }

    pub(super) fn status(&self) -> Option<StreamStatus> {
        self.report.as_ref().map(|report| report.lock().clone())
    }

    pub(super) fn has_settled(&self, now: u64) -> bool {
        let inbox = self.inbox.lock();
        let trust = self.trust.borrow();
        inbox.hears_all(now)
            && !inbox.will_open_gate()
            && trust.is_trusted
            && trust.settles_at <= Instant::now()
    }

    /// Every shard must be locked.
    pub(super) fn set_lost_at(&self, lost_at: Option<u64>) {
        self.lost_at.store(lost_at.map_or(0, |time| time.max(1)), Relaxed);
        self.trust.send_modify(|trust| trust.is_trusted = lost_at.is_none());
    }
}

impl Source {
    /// Whether every change is being heard of, or none is expected to be.
    pub(crate) fn is_trusted(&self) -> bool {
        self.lost_stream().is_none()
    }

    /// Whether every link is up and has been heard lately. It reads the clock, so it is right in a process that has
    /// just been resumed.
    pub(super) fn hears_all(&self) -> bool {
        self.stream.as_ref().is_none_or(|stream| stream.inbox.lock().hears_all(self.clock.now()))
    }

    /// Whether its feed is up, or it has none.
    pub(crate) fn is_followed(&self) -> bool {
        self.stream.as_ref().is_none_or(|stream| !stream.inbox.lock().is_down(Link::Feed))
    }

    /// The deadline to use in place of `deadline`, which is sooner while the stream is down.
    #[doc(hidden)]
    pub fn capped(&self, deadline: Option<u64>, now: u64) -> Option<u64> {
        deadline.into_iter().chain(self.lost_stream().map(|_| now + UNFOLLOWED_LIFE_MS)).min()
    }

    /// Call it under the lock that gives the key a newer value.
    pub(super) fn drop_set_aside(&self, locked: &mut Locked, key: &Key) {
        if let Some((stream, _)) = self.lost_stream() {
            locked.remove(&key.in_space(stream.aside));
        }
    }

    /// The key's value from before the stream was lost, and for how many milliseconds it has counted as expired.
    pub(super) fn set_aside_copy<'k>(&self, locked: &mut Locked, key: &Key<'k>) -> Option<(Key<'k>, u64)> {
        let (stream, lost_at) = self.lost_stream()?;
        let copy = key.in_space(stream.aside);
        let past_deadline = if locked.peek(&copy).is_some() { 1 } else { overdue(locked, &copy)? };
        Some((copy, past_deadline.max(locked.now().saturating_sub(lost_at))))
    }

    /// The source's own space, and then the one for values that are set aside.
    pub(super) fn spaces(&self) -> Vec<SpaceId> {
        [self.space].into_iter().chain(self.stream.as_ref().map(|stream| stream.aside)).collect()
    }

    /// Waits until what is loaded can be kept.
    pub(super) async fn until_trusted(&self) {
        let Some(stream) = &self.stream else { return };
        let mut trust = stream.trust.subscribe();
        let settles_at = trust.wait_for(|trust| trust.is_trusted).await.map(|trust| trust.settles_at);
        if let Ok(settles_at) = settles_at {
            sleep_until(settles_at).await;
        }
    }

    /// The feed reports a change to the key's row, as every node's will.
    pub(crate) fn follow_key(&self, key: &[u8]) {
        // The outbox comes first, so that a load which begins once the key is gone finds it there.
        self.tell_fleet(&self.key(key), Deed::Followed);
        self.update_inbox(|inbox, now| inbox.push_key(key, Link::Feed, now));
    }

    /// The feed reports that any row may have changed or be new.
    pub(crate) fn follow_flush(&self) {
        // The other nodes open their gates when their own streams tell them.
        self.owe_generation(false);
        let flush = Flush { rows_may_be_new: true, follows_gap: false, reported: 1 };
        self.update_inbox(|inbox, now| inbox.push_flush(flush, now));
    }

    /// The link has reported every change lately, and need not be heard again before `until`.
    pub(crate) fn hear_until(&self, link: Link, until: u64) {
        self.update_inbox(|inbox, now| inbox.hear_until(link, until, now));
    }

    /// Says whether the cause is news.
    pub(crate) fn lose_stream(&self, cause: &str) -> bool {
        let was_up = self.is_followed();
        let mut is_news = false;
        self.update_inbox(|inbox, now| inbox.lose(Link::Feed, now));
        self.report_on_stream(|report| {
            report.losses += u64::from(was_up);
            report.lag = None;
            is_news = report.down.replace(cause.into()).as_deref() != Some(cause);
        });
        is_news
    }

    pub(crate) fn gain_stream(&self, continuity: Continuity) {
        self.review_cover(continuity);
        self.gain_link(Link::Feed, continuity);
        self.report_on_stream(|report| {
            report.down = None;
            report.flushes += u64::from(continuity == Continuity::Gap && report.losses > 0);
        });
    }

    pub(super) fn gain_link(&self, link: Link, continuity: Continuity) {
        self.update_inbox(|inbox, now| {
            if continuity == Continuity::Gap {
                inbox.push_flush(Flush { rows_may_be_new: true, follows_gap: true, reported: 0 }, now);
            }
            inbox.gain(link, now);
        });
    }

    pub(crate) fn report_on_stream(&self, change: impl FnOnce(&mut StreamStatus)) {
        if let Some(report) = self.stream.as_ref().and_then(|stream| stream.report.as_ref()) {
            change(&mut report.lock());
        }
    }

    fn lost_stream(&self) -> Option<(&Stream, u64)> {
        let stream = self.stream.as_ref()?;
        Some((stream, stream.lost_at.load(Relaxed))).filter(|&(_, lost_at)| lost_at > 0)
    }
}
