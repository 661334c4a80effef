//! Applying a source's [inbox](super::inbox) to the store: by a task, or by a reader who finds it overdue.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::{Flushed, Locked};
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::Source;
use super::inbox::{ChangedKey, Inbox, Link};
use super::stream::Stream;

impl Source {
    /// Whether memory may hold what a read at `now` must not see: a change that was heard earlier has not been
    /// applied, or a link has been silent for too long, as it is to a process that was frozen.
    ///
    /// A transaction's clock stands still, so what is heard while it runs does not disturb it.
    #[inline(always)]
    pub(super) fn is_behind(&self, now: u64) -> bool {
        now > self.inbox_due.load(Relaxed)
    }

    /// Applies all that was due by `now`. The caller must hold no shard, but may own the store.
    #[doc(hidden)]
    #[inline(always)]
    pub fn catch_up(&self, now: u64) {
        while now >= self.inbox_due.load(Relaxed) && self.apply_next(now) {}
    }

    pub(super) async fn keep_caught_up(self: Arc<Self>) {
        let Some(stream) = &self.stream else { return };
        loop {
            self.store.released().await;
            if self.apply_next(self.clock.now()) {
                consume_budget().await;
            } else {
                stream.stirred.notified().await;
            }
        }
    }

    /// Changes the inbox, without touching the store. `change` is given the time.
    pub(super) fn update_inbox(&self, change: impl FnOnce(&mut Inbox, u64)) {
        let Some(stream) = &self.stream else { return };
        let mut inbox = stream.inbox.lock();
        change(&mut inbox, self.clock.now());
        self.publish_due(&inbox);
        drop(inbox);
        stream.stirred.notify_one();
    }

    fn publish_due(&self, inbox: &Inbox) {
        self.inbox_due.store(inbox.due(self.is_trusted()), Relaxed);
    }

    /// Says whether there was anything to do. The inbox is never held while waiting for a shard.
    #[cold]
    fn apply_next(&self, now: u64) -> bool {
        let Some(stream) = &self.stream else { return false };
        let inbox = stream.inbox.lock();
        let needs_every_shard = inbox.has_changed() || now >= inbox.source_due(self.is_trusted());
        let oldest_key = inbox.oldest_key();
        drop(inbox);
        if needs_every_shard {
            let flushed = self.apply_to_source(stream, &mut self.store.lock_all(now.max(self.clock.now())));
            stream.upkeep.free(flushed);
        } else if let Some(changed) = oldest_key {
            self.apply_to_key(stream, &changed);
        } else {
            return false;
        }
        true
    }

    fn apply_to_key(&self, stream: &Stream, changed: &ChangedKey) {
        let key = self.key(&changed.key);
        let mut locked = self.store.lock(&[key], self.clock.now());
        let mut inbox = stream.inbox.lock();
        if !inbox.take_key(changed) {
            return;
        }
        self.publish_due(&inbox);
        drop(inbox);
        self.note_change(&mut locked, &key);
        // Of two writes at once, the one that reaches the tier last is the one that every node keeps.
        if changed.link == Link::Feed || !self.will_share_write(&key) {
            locked.remove(&key);
        }
        if changed.link == Link::Feed {
            self.report_on_stream(|report| report.keys_changed += 1);
        }
    }

    fn apply_to_source(&self, stream: &Stream, locked: &mut Locked) -> Flushed {
        let mut flushed = Flushed::default();
        let mut inbox = stream.inbox.lock();
        let now = locked.now();
        let due = inbox.source_due(self.is_trusted());
        if let Some(flush) = inbox.take_flush() {
            flushed += self.forget_all(locked, flush.rows_may_be_new);
            self.report_on_stream(|report| report.flushes += flush.reported);
            if flush.follows_gap {
                // A little longer, since the store's clock counts whole milliseconds.
                let settle = self.origin.limits().settle + Duration::from_millis(2);
                stream.trust.send_modify(|trust| trust.settles_at = Instant::now() + settle);
            }
        }
        match (self.is_trusted(), inbox.hears_all(now)) {
            (true, false) => {
                stream.set_lost_at(Some(due.min(now)));
                locked.swap_values(self.space, stream.aside);
                flushed += locked.flush(&[self.space]);
            }
            (false, true) => {
                stream.set_lost_at(None);
                flushed += locked.flush(&[self.space]);
                locked.swap_values(self.space, stream.aside);
            }
            _ => {}
        }
        self.publish_due(&inbox);
        flushed
    }
}
