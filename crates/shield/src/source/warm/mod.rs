//! Warm-up: loading keys before anybody asks, until memory is nearly full.
//!
//! Keys are listed first and then loaded as misses are, through tickets, so that an invalidation during
//! the warm-up wins and no query stays open while callers wait for its permit.

mod backlog;
mod state;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tidewall_store::{Budget, Key, Locked, heap_size};
use tokio::time::{Instant, sleep, sleep_until};

use self::backlog::Backlog;
use self::state::RestoredKeys;
pub(super) use self::state::WarmState;
use super::Source;
use super::background::load_all;
use crate::api::{Listing, LoadError, WarmStatus};
use crate::fleet::WarmListing;
use crate::origin::{Flight, Reason};
use crate::runtime::retry_pause;

const POLL_EVERY: Duration = Duration::from_millis(10);
/// Flushes come in bursts, and in a fleet from each node in turn.
const PAUSE_AFTER_FLUSH: Duration = Duration::from_secs(1);
/// A flush brings no warm-up until this many times the last one's length has passed, so that frequent flushes cannot
/// keep the origin busy.
const REST_IN_WARM_UPS: u32 = 10;
/// What an entry takes besides its key and value.
const ENTRY_OVERHEAD: usize = 40;
/// Keys that fail this often while the breaker is closed get one more try at the end, and are then left to
/// their readers.
const TRIES: u32 = 4;
/// Small, since the size of the values is not known at first.
const LEAST_WINDOW: usize = 8;

/// A task that runs one source's warm-ups.
pub(super) struct Warmer {
    source: Arc<Source>,
}

impl Warmer {
    pub(super) fn new(source: &Arc<Source>) -> Self {
        Self { source: Arc::clone(source) }
    }

    pub(super) async fn warm_on_request(self) {
        let state = &self.source.warm;
        let mut is_at_start = self.source.options.warm;
        let mut rested_at = Instant::now();
        loop {
            let due_again = async {
                state.until_outdated().await;
                sleep_until(rested_at.max(Instant::now() + PAUSE_AFTER_FLUSH)).await;
            };
            tokio::select! {
                () = state.next_request() => {}
                () = due_again => {
                    state.request();
                    continue;
                }
            }
            let started = Instant::now();
            // Whoever asks for another warm-up wants the keys that there are now.
            let listed_since = if is_at_start { None } else { Some(started) };
            is_at_start = false;
            let took = self.warm_up(listed_since).await;
            rested_at = Instant::now() + took * REST_IN_WARM_UPS;
            let name = self.source.name();
            let WarmStatus { listed, loaded, stopped_at_limit, .. } = state.status();
            let cut = if stopped_at_limit { ", and memory is nearly full" } else { "" };
            tracing::info!(
                "source '{name}': warmed {loaded} of {listed} keys in {:.1?}{cut}",
                started.elapsed()
            );
            state.finish_request();
        }
    }

    pub(super) async fn warm_restored_keys(self) {
        let source = &self.source;
        loop {
            let RestoredKeys { backlog, count } = source.warm.next_restored().await;
            self.until_worth_warming().await;
            self.warm_with_retry(backlog, source.space.now()).await;
            tracing::info!("source '{}': finished warming the {count} keys of the snapshot", source.name());
            source.warm.finish_restored();
        }
    }

    async fn until_worth_warming(&self) {
        if let Some(member) = &self.source.member {
            member.until_handed_off().await;
        }
        self.source.stream.until_trusted().await;
    }

    /// Gives the time that it took, without the wait for its turn.
    async fn warm_up(&self, listed_since: Option<Instant>) -> Duration {
        // Listed keys cannot be evicted, so they might leave no room for the snapshot.
        while self.source.space.store().is_restoring() {
            sleep(POLL_EVERY).await;
        }
        self.until_worth_warming().await;
        self.source.warm.clear_outdated();
        let began = Instant::now();
        let started = self.source.space.now();
        let mut failures = 0;
        let backlog = loop {
            match self.list(listed_since).await {
                Ok(backlog) => break backlog,
                Err(cause) if cause.is_incomplete_listing() => {
                    tracing::warn!("source '{}': it is not warmed: {cause}", self.source.name());
                    return began.elapsed();
                }
                Err(cause) if failures == 0 => {
                    let name = self.source.name();
                    tracing::warn!("source '{name}': warm-up cannot list keys, and will try again: {cause}");
                }
                Err(_) => {}
            }
            sleep(retry_pause(failures)).await;
            failures += 1;
        };
        self.warm_with_retry(backlog, started).await;
        began.elapsed()
    }

    async fn warm_with_retry(&self, backlog: Backlog, started: u64) {
        // In an outage a window or two fail before the breaker opens. Their keys get this second pass.
        let failed = self.warm_backlog(backlog, started, TRIES).await;
        self.warm_backlog(failed, started, 1).await;
    }

    /// Loads the keys that have no value from after `started`, and gives those that failed.
    async fn warm_backlog(&self, mut backlog: Backlog, started: u64, tries: u32) -> Backlog {
        let Source { space, lane, warm: state, .. } = &*self.source;
        let mut failed = Backlog::new(space.budget());
        let mut window = LEAST_WINDOW;
        while !backlog.is_empty() {
            let each = Flight::weight(b"") + ENTRY_OVERHEAD + lane.typical_len();
            if has_room_to_warm(space.budget(), window * each) {
                let keys: Vec<_> = std::iter::from_fn(|| backlog.pop()).take(window).collect();
                let taken = keys.len();
                let unloaded = self.warm_window(keys, started, tries).await;
                state.update_status(|status| status.loaded += (taken - unloaded.len()) as u64);
                for key in &unloaded {
                    failed.push(key);
                }
                window = (4 * lane.batch_size()).max(64).min(lane.values_at_once());
            } else if window > LEAST_WINDOW {
                window /= 2;
            } else {
                state.mark_full();
                if !backlog.drop_last_chunk() {
                    break;
                }
            }
        }
        failed
    }

    /// A full queue or an open breaker is no fault of the keys, so neither uses up a try.
    async fn warm_window(&self, mut keys: Vec<Vec<u8>>, started: u64, mut tries: u32) -> Vec<Vec<u8>> {
        let origin = self.source.origin();
        let is_outdated = |locked: &mut Locked, key: &Key| {
            locked.peek(key).is_none_or(|entry| entry.stored_at() < Some(started))
        };
        for round in 0.. {
            self.until_worth_warming().await;
            let failures = origin.status().failures;
            keys = load_all(&self.source, keys, Reason::Warm, is_outdated).await;
            if keys.is_empty() {
                break;
            }
            // The pause also lets the breaker count this round.
            sleep(retry_pause(round)).await;
            let status = origin.status();
            if status.failures > failures && !status.breaker_open {
                tries -= 1;
            }
            if tries == 0 {
                break;
            }
        }
        keys
    }

    async fn list(&self, since: Option<Instant>) -> Result<Backlog, LoadError> {
        let source = &self.source;
        let budget = source.space.budget();
        source.warm.reset_status();
        let mut backlog = Backlog::new(budget);
        let mut least_needed = 0;
        let mut collect = |key: &[u8]| {
            if !has_room_to_warm(budget, least_needed) {
                source.warm.mark_full();
                return ControlFlow::Break(());
            }
            if source.owns(key) {
                backlog.push(key);
                least_needed += ENTRY_OVERHEAD;
                source.warm.update_status(|status| status.listed += 1);
            }
            ControlFlow::Continue(())
        };
        let listing = match &source.member {
            Some(member) => member.find_listing(since, &mut collect).await?,
            None => WarmListing::Wanted(None),
        };
        if let WarmListing::Wanted(lock) = listing {
            source.lane.list(&source.pattern, Listing::Warm, |key, _| collect(key)).await?;
            if let Some((member, lock)) = source.member.as_ref().zip(lock) {
                member.share_listing(lock, backlog.chunks()).await;
            }
        }
        Ok(backlog)
    }
}

/// Warm-up never evicts: it stops a sixteenth short of the limit.
fn has_room_to_warm(budget: &Budget, bytes: usize) -> bool {
    budget.has_room_for_sources(bytes + budget.source_limit().unwrap_or(0) / 16)
}

/// Whether a loaded key and value, of `len` bytes together, can be stored without evicting.
pub(super) fn has_room_for_entry(budget: &Budget, len: usize) -> bool {
    budget.has_room_for_sources(heap_size(len) + budget.source_limit().unwrap_or(0) / 32)
}
