//! Applying a source's [inbox](super::inbox) to the store: by a task, or by a reader who finds it overdue.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::{Flushed, Key, Locked};
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::inbox::ChangedKey;
use super::{Cause, Change, ChangeSink, Channel, FleetLink, Stream};

impl Stream {
    /// Whether memory may hold what a read at `now` must not see: a change that was received earlier has not been
    /// applied, or a channel has been silent for too long, as it is to a process that was frozen.
    ///
    /// A transaction's clock stands still, so what is received while it runs does not disturb it.
    #[inline(always)]
    pub(crate) fn is_behind(&self, now: u64) -> bool {
        now > self.due.load(Relaxed)
    }

    /// Applies all that was due by `now`. The caller must hold no shard, but may own the store.
    #[inline(always)]
    pub(crate) fn catch_up(&self, now: u64, sink: &dyn ChangeSink) {
        while now >= self.due.load(Relaxed) && self.apply_next(now, sink) {}
    }

    /// Locks the key's shard, with all that is due applied.
    pub(crate) fn lock_caught_up(&self, key: &Key, sink: &dyn ChangeSink) -> Locked<'_> {
        loop {
            let mut now = self.space.now();
            if now >= self.due.load(Relaxed) {
                self.catch_up(now, sink);
                now = self.space.now();
            }
            let locked = self.space.store().lock(&[*key], now);
            // More may have fallen due while this waited for the shard.
            if !self.is_behind(locked.now()) {
                return locked;
            }
        }
    }

    pub(crate) async fn keep_caught_up(&self, sink: &(dyn ChangeSink + Sync)) {
        loop {
            self.space.until_store_is_free().await;
            if self.apply_next(self.space.now(), sink) {
                consume_budget().await;
            } else {
                self.inbox_changed.notified().await;
            }
        }
    }

    /// Says whether there was anything to do. The inbox is never held while waiting for a shard.
    #[cold]
    fn apply_next(&self, now: u64, sink: &dyn ChangeSink) -> bool {
        let inbox = self.inbox.lock();
        let needs_every_shard = inbox.has_changed() || now >= inbox.all_shards_due(self.is_trusted());
        let oldest_key = inbox.oldest_key();
        drop(inbox);
        if needs_every_shard {
            let mut locked = self.space.store().lock_all(now.max(self.space.now()));
            let flushed = self.apply_to_all_shards(&mut locked, sink);
            drop(locked);
            self.upkeep.free(flushed);
        } else if let Some(changed) = oldest_key {
            self.apply_to_key(&changed, sink);
        } else {
            return false;
        }
        true
    }

    fn apply_to_key(&self, changed: &ChangedKey, sink: &dyn ChangeSink) {
        let key = self.space.key(&changed.key);
        // The shard is locked first, so that no reader finds the inbox empty and the old value still there.
        let mut locked = self.space.lock(&key);
        let mut inbox = self.inbox.lock();
        if !inbox.take_key(changed) {
            return;
        }
        self.update_due(&inbox);
        drop(inbox);
        sink.apply(&mut locked, Change::Invalidate(&key), Cause::Received(changed.channel));
        if changed.channel == Channel::Feed {
            self.update_feed_status(|status| status.keys_changed += 1);
        }
    }

    fn apply_to_all_shards(&self, locked: &mut Locked, sink: &dyn ChangeSink) -> Flushed {
        let mut flushed = Flushed::default();
        let mut inbox = self.inbox.lock();
        let now = locked.now();
        let due = inbox.all_shards_due(self.is_trusted());
        if let Some(flush) = inbox.take_flush() {
            flushed += sink.apply(locked, Change::Flush(flush.rows), Cause::Received(flush.channel)).flushed;
            if flush.follows_gap {
                // A little longer, since the store's clock counts whole milliseconds.
                let settle = sink.settle() + Duration::from_millis(2);
                self.trust.send_modify(|trust| trust.settles_at = Instant::now() + settle);
            }
        }
        let own = self.space.id();
        match (self.aside_space(), self.is_trusted(), inbox.is_live(now)) {
            (Some(aside), true, false) => {
                self.set_lost_at(Some(due.min(now)));
                locked.swap_values(own, aside);
                flushed += locked.flush(&[own]);
            }
            (Some(aside), false, true) => {
                self.set_lost_at(None);
                flushed += locked.flush(&[own]);
                locked.swap_values(own, aside);
            }
            // Neither another node nor the feed can now tell of changes to what was stored meanwhile.
            (Some(_), false, false)
                if sink.has_barrier() && inbox.fleet_link(now) == FleetLink::LostWithFeed =>
            {
                flushed += locked.flush(&[own]);
            }
            _ => {}
        }
        self.update_due(&inbox);
        flushed
    }

    /// Every shard must be locked.
    fn set_lost_at(&self, lost_at: Option<u64>) {
        self.lost_at.store(lost_at.map_or(0, |time| time.max(1)), Relaxed);
        self.trust.send_modify(|trust| trust.is_trusted = lost_at.is_none());
    }
}
