//! A source's trust in its own memory, when it counts on being told of changes: by a feed, a fleet, or both.
//!
//! When either channel is lost, all of the source's values are moved aside in one step. There no read
//! or listing sees them. They serve under `stale-if-error`, invalidations still reach them, and they move back
//! if the channel resumes without a gap. Feeds and fleets report through the [inbox].
//!
//! A source with neither channel has a stream too, which is always trusted and never has work.

mod catch_up;
mod change;
mod doubt;
mod groups;
mod inbox;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_store::{Key, Locked, SpaceId};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

pub(crate) use self::change::{Cause, Change, ChangeSink, Channel, Removed, Rows};
pub(crate) use self::doubt::{Doubt, FleetLink};
use self::groups::Membership;
use self::inbox::{Inbox, PendingFlush};
use crate::api::{Flush, FlushCause, Group, StreamStatus};
use crate::runtime::{Space, Upkeep};

/// How long an entry lives that is stored while a channel is down.
const UNTRUSTED_LIFE_MS: u64 = 1000;

/// Whether a stream has reported everything since its source was last followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// It has, so the source's values are good again.
    Resumed,
    /// It has not, or this is the first time, so the source is invalidated.
    Gap,
}

pub(crate) struct Stream {
    /// When the oldest work in the inbox fell due, or a channel will have gone silent. Every hit reads it.
    due: AtomicU64,
    space: Space,
    /// Where values are set aside. It is present if there is a channel.
    aside: Option<Space>,
    /// When a channel was lost, or 0 while all are up. It changes only while every shard is locked.
    lost_at: AtomicU64,
    trust: watch::Sender<Trust>,
    inbox: Mutex<Inbox>,
    inbox_changed: Notify,
    pub(crate) membership: Membership,
    pub(crate) upkeep: Upkeep,
    /// Present if there is a feed.
    feed_status: Option<Mutex<StreamStatus>>,
}

struct Trust {
    is_trusted: bool,
    /// When the source will have settled from the last gap.
    settles_at: Instant,
}

impl Stream {
    /// The channels begin as down.
    pub(crate) fn new(space: Space, aside: Option<Space>, channels: &[Channel], upkeep: Upkeep) -> Self {
        let down = Some("it has not connected yet".into());
        let status = StreamStatus { down, ..StreamStatus::default() };
        let is_trusted = channels.is_empty();
        Self {
            due: AtomicU64::new(u64::MAX),
            aside,
            lost_at: AtomicU64::new(if is_trusted { 0 } else { space.now().max(1) }),
            trust: watch::Sender::new(Trust { is_trusted, settles_at: Instant::now() }),
            inbox: Mutex::new(Inbox::new(channels, space.budget())),
            inbox_changed: Notify::new(),
            membership: Membership::new(space.budget()),
            upkeep,
            feed_status: channels.contains(&Channel::Feed).then(|| Mutex::new(status)),
            space,
        }
    }

    pub(crate) fn has_channels(&self) -> bool {
        self.aside.is_some()
    }

    pub(crate) fn has_feed(&self) -> bool {
        self.feed_status.is_some()
    }

    pub(crate) fn feed_status(&self) -> Option<StreamStatus> {
        let mut status = self.feed_status.as_ref()?.lock().clone();
        if self.has_doubt(Doubt::Lag) {
            status.down.get_or_insert_with(|| "the stream is further behind than max-lag".into());
        }
        Some(status)
    }

    pub(crate) fn update_feed_status(&self, update: impl FnOnce(&mut StreamStatus)) {
        if let Some(status) = &self.feed_status {
            update(&mut status.lock());
        }
    }

    /// Whether the values are in their own space, and not set aside.
    pub(crate) fn is_trusted(&self) -> bool {
        self.lost_at.load(Relaxed) == 0
    }

    /// Whether every channel is up and has been heard lately. It reads the clock, so it is right in a process that
    /// has just been resumed.
    pub(crate) fn is_live(&self) -> bool {
        self.inbox.lock().is_live(self.space.now())
    }

    /// Whether the feed is up, or there is none.
    pub(crate) fn is_followed(&self) -> bool {
        !self.inbox.lock().is_down(Channel::Feed)
    }

    pub(crate) fn has_settled(&self) -> bool {
        let inbox = self.inbox.lock();
        let trust = self.trust.borrow();
        inbox.is_live(self.space.now())
            && !inbox.will_open_gate()
            && trust.is_trusted
            && trust.settles_at <= Instant::now()
    }

    /// Waits until what is loaded can be kept.
    pub(crate) async fn until_trusted(&self) {
        if !self.has_channels() {
            return;
        }
        let mut trust = self.trust.subscribe();
        let settles_at = trust.wait_for(|trust| trust.is_trusted).await.map(|trust| trust.settles_at);
        if let Ok(settles_at) = settles_at {
            sleep_until(settles_at).await;
        }
    }

    /// The deadline to use in place of `deadline`, which is sooner while a channel is down.
    pub(crate) fn cap_deadline(&self, deadline: Option<u64>, now: u64) -> Option<u64> {
        let cap = (!self.is_trusted()).then_some(now + UNTRUSTED_LIFE_MS);
        deadline.into_iter().chain(cap).min()
    }

    pub(crate) fn aside_space(&self) -> Option<SpaceId> {
        self.aside.as_ref().map(Space::id)
    }

    /// While values are set aside: where the key's would be, and since when.
    pub(crate) fn aside_key<'k>(&self, key: &Key<'k>) -> Option<(Key<'k>, u64)> {
        let aside = self.aside_space()?;
        let lost_at = self.lost_at.load(Relaxed);
        (lost_at > 0).then(|| (key.in_space(aside), lost_at))
    }

    /// Call it under the lock that gives the key a newer value.
    pub(crate) fn drop_set_aside(&self, locked: &mut Locked, key: &Key) {
        if let Some((copy, _)) = self.aside_key(key) {
            locked.remove(&copy);
        }
    }

    /// The key's row may have changed or be new.
    pub(crate) fn report_key(&self, channel: Channel, key: &[u8]) {
        self.report_keys(channel, [key]);
    }

    /// The rows of all of the group's keys may have changed or be new.
    pub(crate) fn report_group(&self, group: Group) {
        // They are taken out under the inbox's lock, so that each is always in one or the other.
        self.report_keys(Channel::Feed, std::iter::from_fn(|| self.membership.pop(group)));
    }

    fn report_keys(&self, channel: Channel, keys: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.update_inbox(|inbox, now| {
            if keys.into_iter().try_for_each(|key| inbox.push_key(key.as_ref(), channel, now)).is_err() {
                self.update_feed_status(|status| status.count_flush(Flush::new(FlushCause::TooMany)));
            }
        });
    }

    /// Any row may have changed.
    pub(crate) fn report_flush(&self, channel: Channel, rows: Rows) {
        let flush = PendingFlush { channel, rows, follows_gap: false };
        self.update_inbox(|inbox, now| inbox.push_flush(flush, now));
    }

    /// The channel has reported every change lately, and need not be heard again before `until`.
    pub(crate) fn renew(&self, channel: Channel, until: u64) {
        self.update_inbox(|inbox, now| inbox.renew(channel, until, now));
    }

    pub(crate) fn mark_down(&self, channel: Channel) {
        self.update_inbox(|inbox, now| inbox.mark_down(channel, now));
    }

    pub(crate) fn mark_up(&self, channel: Channel, continuity: Continuity) {
        self.update_inbox(|inbox, now| {
            if continuity == Continuity::Gap {
                inbox.push_flush(PendingFlush { channel, rows: Rows::MayBeNew, follows_gap: true }, now);
            }
            inbox.mark_up(channel, now);
        });
    }

    /// The source is no longer declared.
    pub(crate) fn close(&self) {
        self.update_inbox(|inbox, _| inbox.close());
    }

    /// Changes the inbox, without touching the store. `update` is given the time.
    fn update_inbox(&self, update: impl FnOnce(&mut Inbox, u64)) {
        let mut inbox = self.inbox.lock();
        update(&mut inbox, self.space.now());
        self.update_due(&inbox);
        drop(inbox);
        self.inbox_changed.notify_one();
    }

    fn update_due(&self, inbox: &Inbox) {
        self.due.store(inbox.due(self.is_trusted()), Relaxed);
    }
}
