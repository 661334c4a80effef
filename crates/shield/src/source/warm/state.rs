//! Requests for a warm-up, and its progress.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidewall_store::Budget;
use tokio::sync::Notify;

use super::backlog::Backlog;
use super::hot::HotKeys;
use super::worklist::Worklist;
use super::{ENTRY_OVERHEAD, has_room_to_warm};
use crate::api::{SourceOptions, WarmStatus};

#[derive(Default)]
pub(in crate::source) struct WarmState {
    progress: Mutex<Progress>,
    requested: Notify,
    restored_requested: Notify,
    /// A flush has come since the last warm-up began.
    pub(super) outdated: Notify,
    pub hot: Arc<HotKeys>,
}

#[derive(Default)]
struct Progress {
    /// Its `running` is not kept here, but follows from the next two fields.
    status: WarmStatus,
    /// Whether a full warm-up is under way or waits.
    is_requested: bool,
    /// The snapshots whose keys are being warmed or wait.
    restoring: usize,
    /// The keys of the snapshot that is being read.
    remembered: Option<RestoredKeys>,
    /// Each with its number of keys.
    waiting: VecDeque<(Arc<Worklist>, u64)>,
    /// Those of snapshots and of hot keys.
    worklists: Vec<Weak<Worklist>>,
}

/// Keys that were resident before a restart.
struct RestoredKeys {
    backlog: Backlog,
    count: u64,
}

impl Progress {
    fn track(&mut self, keys: Backlog, budget: &Arc<Budget>) -> Arc<Worklist> {
        let worklist = Worklist::new(keys, budget);
        self.worklists.retain(|known| known.strong_count() > 0);
        self.worklists.push(Arc::downgrade(&worklist));
        worklist
    }
}

impl WarmState {
    pub(in crate::source) fn new(options: &SourceOptions) -> Self {
        let state = Self::default();
        if options.warm {
            state.request();
        }
        state
    }

    pub(in crate::source) fn status(&self) -> WarmStatus {
        let progress = self.progress.lock();
        WarmStatus { running: progress.is_requested || progress.restoring > 0, ..progress.status.clone() }
    }

    pub(super) fn update_status(&self, update: impl FnOnce(&mut WarmStatus)) {
        update(&mut self.progress.lock().status);
    }

    /// Counts from zero, unless a snapshot's keys are being warmed and counted meanwhile.
    pub(super) fn reset_status(&self) {
        let mut progress = self.progress.lock();
        if progress.restoring == 0 {
            progress.status = WarmStatus::default();
        }
    }

    pub(in crate::source) fn mark_full(&self) {
        self.update_status(|status| status.stopped_at_limit = true);
    }

    pub(in crate::source) fn request(&self) {
        let mut progress = self.progress.lock();
        progress.is_requested = true;
        self.requested.notify_one();
    }

    pub(super) async fn next_request(&self) {
        self.requested.notified().await;
    }

    pub(in crate::source) fn mark_outdated(&self) {
        self.outdated.notify_one();
    }

    /// A warm-up that begins now makes up for every flush so far.
    pub(super) fn clear_outdated(&self) {
        let _ = pin!(self.outdated.notified()).enable();
    }

    pub(super) fn finish_request(&self) {
        // Under the lock, so that a request cannot come between the check and the change.
        let mut progress = self.progress.lock();
        if pin!(self.requested.notified()).enable() {
            self.requested.notify_one();
        } else {
            progress.is_requested = false;
        }
    }

    pub(in crate::source) fn remember(&self, key: &[u8], budget: &Arc<Budget>) {
        if has_room_to_warm(budget, ENTRY_OVERHEAD) {
            let mut progress = self.progress.lock();
            let keys = progress
                .remembered
                .get_or_insert_with(|| RestoredKeys { backlog: Backlog::new(budget), count: 0 });
            keys.backlog.push(key);
            keys.count += 1;
        }
    }

    pub(in crate::source) fn request_restored(&self, budget: &Arc<Budget>) {
        let mut progress = self.progress.lock();
        let Some(keys) = progress.remembered.take() else { return };
        progress.restoring += 1;
        progress.status.listed += keys.count;
        let worklist = progress.track(keys.backlog, budget);
        progress.waiting.push_back((worklist, keys.count));
        self.restored_requested.notify_one();
    }

    pub(super) async fn next_restored(&self) -> (Arc<Worklist>, u64) {
        loop {
            if let Some(keys) = self.progress.lock().waiting.pop_front() {
                return keys;
            }
            self.restored_requested.notified().await;
        }
    }

    pub(super) fn finish_restored(&self) {
        self.progress.lock().restoring -= 1;
    }

    /// A worklist whose keys count as unwarmed for as long as it is held.
    pub(super) fn track(&self, keys: Backlog, budget: &Arc<Budget>) -> Arc<Worklist> {
        self.progress.lock().track(keys, budget)
    }

    pub(in crate::source) fn visit_unwarmed(&self, mut visit: impl FnMut(&[u8])) {
        self.hot.visit(&mut visit);
        let progress = self.progress.lock();
        if let Some(remembered) = &progress.remembered {
            remembered.backlog.keys().for_each(&mut visit);
        }
        let worklists: Vec<_> = progress.worklists.iter().filter_map(Weak::upgrade).collect();
        // A warm-up takes these two locks in the other order.
        drop(progress);
        for worklist in worklists {
            worklist.lock().all().for_each(&mut visit);
        }
    }
}
