//! Building the gate, and building it again.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tidewall_store::Purpose;
use tidewall_store::bloom::FilterError;
use tokio::time::{Instant, sleep, timeout_at};

use super::Gate;
use super::filter::GateFilter;
use crate::api::{GateState, Listing, LoadError, Pattern};
use crate::origin::Lane;
use crate::runtime::{Backoff, CENTURY, scan_retry_pause};
use crate::stream::Stream;

/// An early rebuild waits this long, and this many times the last scan's length, so that no client can
/// keep the origin scanning.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_IN_SCANS: u32 = 10;
/// How many keys a scan lists between two looks at whether it is void.
const VOID_CHECK_EVERY: u64 = 1024;

#[derive(thiserror::Error, Debug)]
enum BuildFailure {
    #[error(transparent)]
    Origin(#[from] LoadError),
    #[error(transparent)]
    NoRoom(#[from] FilterError),
}

/// When the next build begins.
enum NextBuild {
    After(Duration),
    /// After `rebuild_every`, or sooner if one is asked for.
    Scheduled,
}

/// The task that keeps one gate built.
pub(crate) struct GateBuilder {
    gate: Arc<Gate>,
    pattern: Pattern,
    lane: Arc<Lane>,
    stream: Arc<Stream>,
    /// How many keys the last scan listed.
    known_keys: Option<u64>,
    /// Scans that have failed in a row.
    failures: u32,
    backoff: Backoff,
}

impl GateBuilder {
    pub(crate) fn new(gate: Arc<Gate>, pattern: Pattern, lane: Arc<Lane>, stream: Arc<Stream>) -> Self {
        Self { gate, pattern, lane, stream, known_keys: None, failures: 0, backoff: Backoff::new() }
    }

    pub(crate) async fn run(mut self) {
        loop {
            self.stream.until_trusted().await;
            let started = Instant::now();
            let scanned = self.scan().await;
            let took = started.elapsed().saturating_sub(self.lane.limits().settle);
            let next = match scanned {
                Ok(scanned) => self.on_success(scanned, took),
                Err(failure) => self.on_failure(failure, took),
            };
            match next {
                NextBuild::After(pause) => sleep(pause).await,
                NextBuild::Scheduled => {
                    self.failures = 0;
                    self.until_next_build(took).await;
                }
            }
        }
    }

    async fn scan(&mut self) -> Result<GateFilter, BuildFailure> {
        let expected = match self.known_keys {
            Some(keys) => keys,
            None => self.lane.count().await.unwrap_or(0),
        };
        let space = self.lane.space();
        space.until_store_is_free().await;
        let reserve = |bytes| space.store().reserve(Purpose::Gates, bytes, space.now());
        // This build answers every request for one that was made before it.
        let _ = pin!(self.gate.build_wanted.notified()).enable();
        let mut scanned = self.gate.begin_build(expected, &reserve)?;
        // What was announced before the recording began must have reached a replica.
        sleep(self.lane.limits().settle).await;

        let mut listed = 0;
        let mut no_room = None;
        // If they change after this, the build is void.
        let groupings = self.gate.groupings();
        let add = |key: &[u8], parts: &[&[u8]]| {
            listed += 1;
            if listed % VOID_CHECK_EVERY == 0 && !self.gate.is_recording() {
                return ControlFlow::Break(());
            }
            let added = match groupings.as_ref().and_then(|groupings| groupings.of_spellings_of_parts(parts))
            {
                Some(groups) => {
                    groups.iter().try_for_each(|group| scanned.add(&group.to_bytes(), &reserve).map(drop))
                }
                None => scanned.add(key, &reserve).map(drop),
            };
            if let Err(error) = added {
                no_room = Some(error);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        };
        self.lane.list(&self.pattern, Listing::All, add).await?;
        if let Some(error) = no_room {
            return Err(error.into());
        }
        // A void scan may have stopped early.
        self.known_keys = Some(if self.gate.is_recording() { listed } else { listed.max(expected) });
        Ok(scanned)
    }

    fn on_success(&self, scanned: GateFilter, took: Duration) -> NextBuild {
        let is_built = self.gate.finish_build(scanned);
        self.set_state_while_open(GateState::Building);
        if !is_built {
            self.gate.build_wanted.notify_one();
            return NextBuild::Scheduled;
        }
        let name = &self.lane.name;
        let keys = self.known_keys.unwrap_or(0);
        match self.gate.status().builds {
            1 => tracing::info!("source '{name}': the gate holds {keys} keys, scanned in {took:.1?}"),
            _ => tracing::debug!("source '{name}': the gate was rebuilt with {keys} keys"),
        }
        NextBuild::Scheduled
    }

    fn on_failure(&mut self, failure: BuildFailure, took: Duration) -> NextBuild {
        self.gate.abort_build();
        let name = &self.lane.name;
        match failure {
            BuildFailure::NoRoom(cause) => {
                self.set_state_while_open(GateState::TooLarge);
                // The table may have shrunk by the next try.
                self.known_keys = None;
                tracing::warn!(
                    "source '{name}': the gate cannot be built: {cause}; raise maxmemory or its error-rate"
                );
                NextBuild::Scheduled
            }
            BuildFailure::Origin(cause) if cause.is_incomplete_listing() => {
                let earlier = self.set_state_while_open(GateState::Unlistable);
                self.gate.discard();
                self.known_keys = None;
                if earlier != GateState::Unlistable {
                    tracing::warn!("source '{name}': the gate stands open: {cause}");
                }
                NextBuild::Scheduled
            }
            BuildFailure::Origin(cause) => {
                self.set_state_while_open(GateState::Building);
                if self.failures == 0 {
                    tracing::warn!(
                        "source '{name}': the gate's scan failed, and will be tried again: {cause}"
                    );
                }
                let pause = scan_retry_pause(self.failures, took);
                self.failures += 1;
                NextBuild::After(pause)
            }
        }
    }

    /// Gives what it was before.
    fn set_state_while_open(&self, state: GateState) -> GateState {
        std::mem::replace(&mut self.gate.state_while_open.lock(), state)
    }

    async fn until_next_build(&mut self, took: Duration) {
        let finished = Instant::now();
        let Self { gate, backoff, .. } = self;
        backoff.note_run(took);
        let early = async {
            gate.build_wanted.notified().await;
            let is_open = gate.status().state == GateState::Building;
            let pause = if is_open { took } else { LEAST_PAUSE.max(took * PAUSE_IN_SCANS) };
            backoff.until_due(&gate.build_wanted, finished + pause).await;
        };
        let _ = timeout_at(finished + gate.options.rebuild_every.min(CENTURY), early).await;
    }
}
