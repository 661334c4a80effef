//! Warm-up: loading keys before anybody asks, until memory is nearly full.
//!
//! Keys are listed first and then loaded as misses are, through tickets, so that an invalidation during
//! the warm-up wins and no query stays open while callers wait for its permit.

mod backlog;
mod hot;
mod pass;
mod state;
mod worklist;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tidewall_store::{Budget, heap_size};
use tokio::time::{Instant, sleep};

use self::backlog::Backlog;
use self::pass::{Keys, Pass};
pub(super) use self::state::WarmState;
use self::worklist::Worklist;
use super::Source;
use crate::api::{Listing, LoadError, WarmStatus};
use crate::fleet::WarmListing;
use crate::runtime::{Backoff, scan_retry_pause};

const POLL_EVERY: Duration = Duration::from_millis(10);
/// Flushes come in bursts, and in a fleet from each node in turn.
const PAUSE_AFTER_FLUSH: Duration = Duration::from_secs(1);
/// A flush brings no warm-up until this many times the last one's length has passed, so that frequent flushes cannot
/// keep the origin busy.
const REST_IN_WARM_UPS: u32 = 10;
/// A warm-up of hot keys counts as no longer than this, since it may only have waited for its origin.
const LONGEST_HOT_WARM_UP: Duration = Duration::from_secs(3);
/// What an entry takes besides its key and value.
const ENTRY_OVERHEAD: usize = 40;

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
        let mut is_at_start = self.source.options.load().warm;
        let mut rested_at = Instant::now();
        let mut backoff = Backoff::new();
        loop {
            let due_again = async {
                state.outdated.notified().await;
                backoff.until_due(&state.outdated, rested_at.max(Instant::now() + PAUSE_AFTER_FLUSH)).await;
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
            backoff.note_run(took);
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
            let (worklist, count) = source.warm.next_restored().await;
            until_worth_warming(source).await;
            Pass { source, keys: Keys::Restored, worklist: &worklist, started: source.space.now() }
                .run()
                .await;
            tracing::info!("source '{}': finished warming the {count} keys of the snapshot", source.name());
            source.warm.finish_restored();
        }
    }

    /// It does not bear on the source's readiness, nor on its status.
    pub(super) async fn warm_hot_keys(self) {
        let source = &self.source;
        let hot = &source.warm.hot;
        let mut backoff = Backoff::new();
        loop {
            hot.collected.notified().await;
            // A value that is loaded while the flush settles would not be kept.
            let pause = PAUSE_AFTER_FLUSH.max(source.lane.limits().settle + POLL_EVERY);
            backoff.until_due(&hot.collected, Instant::now() + pause).await;
            if hot.is_in_doubt() {
                sleep(hot::FEEDS_APART).await;
            }
            until_worth_warming(source).await;
            let Some((keys, clears)) = hot.take() else { continue };
            let worklist = source.warm.track(keys, source.space.budget());
            let began = Instant::now();
            let began_at = source.space.now();
            Pass { source, keys: Keys::Hot { clears }, worklist: &worklist, started: 0 }.run().await;
            hot.note_warm_up(began_at..source.space.now() + 1);
            backoff.note_run(began.elapsed().min(LONGEST_HOT_WARM_UP));
        }
    }

    /// Gives the time that it took, without the wait for its turn.
    async fn warm_up(&self, listed_since: Option<Instant>) -> Duration {
        // Listed keys cannot be evicted, so they might leave no room for the snapshot.
        while self.source.space.store().is_restoring() {
            sleep(POLL_EVERY).await;
        }
        until_worth_warming(&self.source).await;
        self.source.warm.clear_outdated();
        let began = Instant::now();
        let started = self.source.space.now();
        let mut failures = 0;
        let backlog = loop {
            let tried_at = Instant::now();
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
            sleep(scan_retry_pause(failures, tried_at.elapsed())).await;
            failures += 1;
        };
        let worklist = Worklist::new(backlog, self.source.space.budget());
        Pass { source: &self.source, keys: Keys::Listed, worklist: &worklist, started }.run().await;
        began.elapsed()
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

async fn until_worth_warming(source: &Source) {
    if let Some(member) = &source.member {
        member.until_handed_off().await;
    }
    source.stream.until_trusted().await;
}

/// Warm-up never evicts: it stops a sixteenth short of the limit.
fn has_room_to_warm(budget: &Budget, bytes: usize) -> bool {
    budget.has_room_for_sources(bytes + budget.source_limit().unwrap_or(0) / 16)
}

/// Whether a loaded key and value, of `len` bytes together, can be stored without evicting.
pub(super) fn has_room_for_entry(budget: &Budget, len: usize) -> bool {
    budget.has_room_for_sources(heap_size(len) + budget.source_limit().unwrap_or(0) / 32)
}
