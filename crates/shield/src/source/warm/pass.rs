//! Loading a warm-up's keys, a window at a time, until memory is nearly full.

use tidewall_store::{Key, Locked};
use tokio::time::{Instant, sleep};

use super::worklist::Worklist;
use super::{ENTRY_OVERHEAD, has_room_to_warm, until_worth_warming};
use crate::origin::{Flight, Reason};
use crate::runtime::retry_pause;
use crate::source::Source;
use crate::source::background::load_all;

/// Keys that fail this often while the breaker is closed get one more try at the end, and are then left to
/// their readers.
const TRIES: u32 = 4;
/// Small, since the size of the values is not known at first.
const LEAST_WINDOW: usize = 8;

/// Where a warm-up's keys come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keys {
    Listed,
    Restored,
    /// They are given up once clients have emptied the source more often than this.
    Hot {
        clears: u64,
    },
}

pub(super) struct Pass<'a> {
    pub source: &'a Source,
    pub keys: Keys,
    pub worklist: &'a Worklist,
    /// A key that has a value from this time on is left alone.
    pub started: u64,
}

impl Pass<'_> {
    pub(super) async fn run(&self) {
        let budget = self.source.space.budget();
        loop {
            let loaded = self.load_backlog(TRIES).await;
            let mut worklist = self.worklist.lock();
            worklist.retry_failed(budget);
            // A few keys use up their tries before the breaker opens. Only a listing shows that the origin is up.
            if loaded > 0 || self.keys == Keys::Listed || worklist.backlog.is_empty() {
                break;
            }
        }
        // In an outage a window or two fail before the breaker opens. Their keys get this second pass.
        self.load_backlog(1).await;
    }

    /// Gives the number of keys that did not fail.
    async fn load_backlog(&self, tries: u32) -> usize {
        let Source { lane, warm: state, .. } = self.source;
        let mut loaded = 0;
        let mut len = LEAST_WINDOW;
        while let Some(window) = self.next_window(len) {
            let taken = window.len();
            let began = Instant::now();
            let failed = self.load_window(window, tries).await;
            self.worklist.lock().end_window(&failed);
            loaded += taken - failed.len();
            if let Keys::Hot { .. } = self.keys {
                // Callers miss after a flush too, so half of the time is left to them alone.
                sleep(began.elapsed().min(lane.limits().timeout)).await;
            } else {
                state.update_status(|status| status.loaded += (taken - failed.len()) as u64);
            }
            len = (4 * lane.batch_size()).max(64).min(lane.values_at_once());
        }
        loaded
    }

    /// Up to `len` keys for which there is room.
    fn next_window(&self, mut len: usize) -> Option<Vec<Vec<u8>>> {
        let Source { space, lane, warm: state, .. } = self.source;
        let stored = ENTRY_OVERHEAD + lane.typical_len();
        let loading = Flight::weight(b"") + stored;
        let mut worklist = self.worklist.lock();
        while !worklist.backlog.is_empty() && !self.is_cancelled() {
            if has_room_to_warm(space.budget(), len * loading) {
                return Some(worklist.begin_window(len));
            }
            // Keys that will never fit go before the window shrinks. Otherwise their memory would come free a chunk
            // at a time, each good for a few tiny queries.
            let backlog = &mut worklist.backlog;
            let has_surplus = !has_room_to_warm(space.budget(), backlog.len_before_last_chunk() * stored);
            if (has_surplus || len <= LEAST_WINDOW) && backlog.drop_last_chunk() {
                state.mark_full();
            } else if len > LEAST_WINDOW {
                len /= 2;
            } else {
                state.mark_full();
                break;
            }
        }
        None
    }

    /// Gives the keys that failed. A full queue or an open breaker is no fault of theirs, so neither uses up a try.
    async fn load_window(&self, mut keys: Vec<Vec<u8>>, mut tries: u32) -> Vec<Vec<u8>> {
        let origin = self.source.origin();
        let is_wanted = |locked: &mut Locked, key: &Key| {
            !self.is_cancelled()
                && locked.peek(key).is_none_or(|entry| entry.stored_at() < Some(self.started))
        };
        for round in 0.. {
            until_worth_warming(self.source).await;
            let failures = origin.status().failures;
            keys = load_all(self.source, keys, Reason::Warm, is_wanted).await;
            if keys.is_empty() {
                break;
            }
            // The pause also lets the breaker count this round.
            sleep(retry_pause(round)).await;
            if origin.status().failures > failures && !self.source.lane.is_breaker_open() {
                tries -= 1;
            }
            if tries == 0 {
                break;
            }
        }
        keys
    }

    fn is_cancelled(&self) -> bool {
        matches!(self.keys, Keys::Hot { clears } if clears != self.source.warm.hot.clears())
    }
}
