//! Taking out of the index the keys that were evicted, have expired, or never had a value.
//!
//! A sweep is due when the index has grown by half, or when the store holds a quarter less for each member than it did
//! after the last one. So each change to either pays for a few steps, and the index stays in proportion to the store.

use std::time::Duration;

use tidewall_store::{Locked, SpaceId};
use tokio::task::yield_now;
use tokio::time::timeout;

use super::SLACK_BYTES;
use super::index::Member;
use crate::stream::Stream;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The members that are dealt with between two yields.
const STEP: usize = 512;

impl Stream {
    /// Runs for as long as a followed source is declared.
    pub(crate) async fn keep_swept(&self) {
        let mut members_per_entry: f64 = 1.0;
        loop {
            let is_wanted = timeout(LOOK_EVERY, self.membership.sweep_wanted.notified()).await.is_ok();
            self.free_flushed().await;
            if !self.membership.is_used() {
                continue;
            }
            let entries = if is_wanted { self.count_entries().await } else { self.release_if_idle().await };
            let groupings = self.membership.groupings().map_or(1, |groupings| groupings.len());
            if self.is_sweep_due(entries as f64 * members_per_entry.max(groupings as f64)) {
                self.sweep().await;
                let entries = self.count_entries().await;
                let mut state = self.membership.state.lock();
                state.sweep_at_bytes = state.index.bytes() * 3 / 2 + SLACK_BYTES;
                members_per_entry = state.index.len() as f64 / entries.max(1) as f64;
            }
        }
    }

    fn is_sweep_due(&self, expected_members: f64) -> bool {
        let state = self.membership.state.lock();
        let bytes = state.index.bytes();
        bytes > state.sweep_at_bytes
            || bytes > SLACK_BYTES && expected_members < 0.75 * state.index.len() as f64
    }

    async fn free_flushed(&self) {
        let flushed = std::mem::take(&mut self.membership.state.lock().flushed);
        for mut index in flushed {
            while index.shrink(STEP) {
                yield_now().await;
            }
        }
    }

    async fn count_entries(&self) -> usize {
        self.space.until_store_is_free().await;
        self.space.lock_all().resident(&self.spaces())
    }

    /// Lets a source that has emptied by itself count as unused again. Gives the number of its entries.
    async fn release_if_idle(&self) -> usize {
        self.space.until_store_is_free().await;
        let mut locked = self.space.lock_all();
        let entries = locked.resident(&self.spaces());
        // A client that tracks or watches keys may depend on one of which nothing is left.
        if entries == 0 && !locked.is_observed() {
            self.membership.clear();
            let flushed = locked.flush(&self.spaces());
            drop(locked);
            self.upkeep.free(flushed);
        }
        entries
    }

    /// Keys that are entered meanwhile are not waited for, so it ends however fast they come.
    async fn sweep(&self) {
        let mut last = None;
        let steps = self.membership.state.lock().index.len().div_ceil(STEP);
        for _ in 0..2 * steps {
            self.space.until_store_is_free().await;
            let mut members = self.membership.state.lock().index.after(last.as_ref(), STEP);
            for member in &members {
                self.forget_if_gone(member);
            }
            last = members.pop();
            if last.is_none() {
                return;
            }
            yield_now().await;
        }
    }

    fn forget_if_gone(&self, member: &Member) {
        let key = self.space.key(&member.1);
        let mut locked = self.space.lock(&key);
        let is_set_aside =
            |locked: &mut Locked| self.aside_key(&key).is_some_and(|(copy, _)| locked.is_resident(&copy));
        if !is_set_aside(&mut locked) && locked.forget(&key) {
            self.membership.state.lock().index.remove(member);
        }
    }

    /// The source's own space, and the one where its values are set aside.
    pub(crate) fn spaces(&self) -> Vec<SpaceId> {
        [self.space.id()].into_iter().chain(self.aside_space()).collect()
    }
}
