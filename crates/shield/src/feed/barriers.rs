//! The work behind a feed's [`Barrier`].
//!
//! A round asks the feed to report every commit, and then applies the inbox. That drops the values, nulls and stale
//! copies which those commits outdated, tells the gate, and voids loads and pins. In a fleet a later load waits until
//! the shared tier has the same removals. So a read that follows needs no check of its own.
//!
//! A strict round that cannot have that sets the source's values aside, and asks only that loads see the commits. A
//! strict source keeps nothing in that state, and leaves it only by a later round that passes. A node that
//! has lost the shared tier is beyond other nodes' barriers, so all of its reads wait for strict rounds.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::ChangeFeed;
use crate::api::{LoadError, failing_on_panic};
use crate::barrier::{Barrier, Passage, Round, Rounds, STOPPED};
use crate::fleet::Fleet;
use crate::source::Source;
use crate::stream::{Channel, Doubt, Rows};

/// Strict readers wait for the stream for this part of the origin's timeout, and then load.
const PATIENCE_DIVISOR: u32 = 4;
/// While several read at once, strict rounds begin no closer than this, so that each question serves many.
const PACE: Duration = Duration::from_micros(500);
/// How often a strict source in doubt tries again with no reader, since it is not ready until then.
const RECOVERY_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Barriers {
    feed: Arc<dyn ChangeFeed>,
    barrier: Arc<Barrier>,
    sources: Vec<Arc<Source>>,
    fleet: Option<Arc<Fleet>>,
    /// Loads see every commit.
    visible: Rounds,
    /// Since when other nodes' questions have found a source lost.
    lost_since: Mutex<Option<Instant>>,
}

/// What a strict round has shown to be fresh.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fresh {
    Memory,
    Loads,
}

impl Barriers {
    pub(crate) fn new(
        feed: Arc<dyn ChangeFeed>,
        barrier: Arc<Barrier>,
        sources: Vec<Arc<Source>>,
        fleet: Option<Arc<Fleet>>,
    ) -> Self {
        Self { feed, barrier, sources, fleet, visible: Rounds::default(), lost_since: Mutex::new(None) }
    }

    pub(crate) async fn run(self) {
        tokio::join!(
            self.barrier.reported.serve(|| self.ask(async { self.feed.barrier().await })),
            self.visible.serve(|| self.ask(async { self.feed.until_visible().await })),
            self.barrier.everywhere.serve(|| self.sync_everywhere()),
            self.barrier.asked.serve(|| self.sync_for_other_node()),
            self.serve_strict_reads(),
        );
    }

    /// A feed goes on reporting for a source that a reload has removed.
    fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.iter().filter(|source| !source.stream.is_closed())
    }

    fn strict_sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources().filter(|source| source.is_strict() || source.is_out_of_reach())
    }

    fn timeout(&self) -> Duration {
        self.sources.iter().map(|source| source.lane.limits().timeout).max().unwrap_or_default()
    }

    async fn ask(&self, question: impl Future<Output = Result<(), LoadError>>) -> Passage {
        let limit = self.timeout();
        match timeout(limit, failing_on_panic(question)).await {
            Ok(answer) => answer.map_err(|cause| cause.to_string().into()),
            Err(_) => Err(too_slow(limit)),
        }
    }

    async fn apply_inboxes(&self) {
        let Some(space) = self.sources.first().map(|source| source.lane.space()) else { return };
        space.until_store_is_free().await;
        let now = space.now();
        for source in &self.sources {
            source.catch_up(now);
        }
    }

    async fn sync_everywhere(&self) -> Passage {
        self.sync_here().await?;
        let (Some(fleet), Some(first)) = (&self.fleet, self.sources().next()) else { return Ok(()) };
        let names = self.sources().map(|source| source.name().to_owned()).collect();
        fleet.sync_others(first.origin().name(), names, self.timeout()).await
    }

    async fn sync_here(&self) -> Passage {
        self.check_followed()?;
        self.barrier.reported.join().await?;
        self.check_followed()?;
        self.finish_sync().await;
        Ok(())
    }

    async fn finish_sync(&self) {
        self.apply_inboxes().await;
        // Another thread may be applying a change that it took, and tracking clients must be told of it first.
        if let Some(source) = self.sources.first() {
            drop(source.lane.space().lock_all());
        }
    }

    fn check_followed(&self) -> Passage {
        let Some(lost) = self.sources().find(|source| !source.stream.is_followed()) else { return Ok(()) };
        let cause = lost.stream.feed_status().and_then(|status| status.down).unwrap_or_default();
        Err(format!("source '{}' is not following changes: {cause}", lost.name()).into())
    }

    /// One node's lost stream must not fail the whole fleet's barriers for long. So when it does not come back soon,
    /// this node gives up the values that it has set aside, and goes on from loads alone.
    async fn sync_for_other_node(&self) -> Passage {
        let Some(lost) = self.sources().find(|source| !source.stream.is_keeping_up()) else {
            *self.lost_since.lock() = None;
            return self.sync_here().await;
        };
        let lost_for = self.lost_since.lock().get_or_insert_with(Instant::now).elapsed();
        if lost_for < self.timeout() / 2 {
            return Err(format!("source '{}' is not following changes", lost.name()).into());
        }
        let (following, lost): (Vec<_>, Vec<_>) =
            self.sources().partition(|source| source.stream.is_keeping_up());
        if following.is_empty() {
            self.visible.join().await?;
        } else {
            self.barrier.reported.join().await?;
        }
        for source in lost {
            source.stream.report_flush(Channel::Feed, Rows::MayBeNew);
        }
        self.finish_sync().await;
        Ok(())
    }

    async fn serve_strict_reads(&self) {
        loop {
            let round = self.next_strict_round().await;
            let began = Instant::now();
            let patience = self.timeout() / PATIENCE_DIVISOR;
            let deadline = (round.first_joined + self.timeout()).max(began + patience);
            self.prepare_strict_sources(patience, deadline).await;
            let is_busy = round.callers() > 1 || self.barrier.strict.is_wanted();
            round.finish(Ok(()));
            if is_busy && began.elapsed() < PACE {
                sleep_until(began + PACE).await;
            }
        }
    }

    async fn next_strict_round(&self) -> Round {
        let rounds = &self.barrier.strict;
        let in_doubt = || self.sources().filter(|source| source.stream.has_doubt(Doubt::Barrier));
        while in_doubt().next().is_some() {
            // Once other nodes can reach it again, a source that is not strict needs no round of its own.
            for source in in_doubt().filter(|source| !source.is_strict() && !source.is_out_of_reach()) {
                source.stream.clear_doubt(Doubt::Barrier);
            }
            if let Ok(round) = timeout(RECOVERY_INTERVAL, rounds.begin()).await {
                return round;
            }
            if in_doubt().any(|source| source.stream.is_keeping_up()) {
                drop(rounds.join());
            }
        }
        rounds.begin().await
    }

    async fn prepare_strict_sources(&self, patience: Duration, deadline: Instant) {
        let following: Vec<_> =
            self.strict_sources().filter(|source| source.stream.is_keeping_up()).collect();
        let shown = async {
            if following.is_empty() { self.show_loads().await } else { self.show_memory(patience).await }
        };
        let fresh = timeout_at(deadline, shown).await.unwrap_or_else(|_| Err(too_slow(self.timeout())));
        for source in self.strict_sources() {
            let was_following = following.iter().any(|known| Arc::ptr_eq(known, source));
            if fresh == Ok(Fresh::Memory) && was_following && source.stream.is_followed() {
                source.stream.clear_doubt(Doubt::Barrier);
            } else {
                source.stream.raise_doubt(Doubt::Barrier);
            }
        }
        self.barrier.set_failure(fresh.err());
        self.apply_inboxes().await;
    }

    /// Settles for loads if the stream fails, or is still behind once they are fresh.
    async fn show_memory(&self, patience: Duration) -> Result<Fresh, Arc<str>> {
        let mut reported = pin!(self.barrier.reported.join());
        match timeout(patience, &mut reported).await {
            Ok(Ok(())) => Ok(Fresh::Memory),
            Ok(Err(_)) => self.show_loads().await,
            Err(_) => tokio::select! {
                biased;
                Ok(()) = reported => Ok(Fresh::Memory),
                shown = self.show_loads() => shown,
            },
        }
    }

    async fn show_loads(&self) -> Result<Fresh, Arc<str>> {
        self.visible.join().await.map(|()| Fresh::Loads)
    }
}

impl Drop for Barriers {
    fn drop(&mut self) {
        self.barrier.set_failure(Some(STOPPED.into()));
        for source in self.strict_sources() {
            source.stream.raise_doubt(Doubt::Barrier);
        }
        self.barrier.close();
    }
}

fn too_slow(limit: Duration) -> Arc<str> {
    format!("its changes did not all show within {limit:?}").into()
}
