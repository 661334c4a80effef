//! Building the gate, and building it again.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::Purpose;
use tidewall_store::bloom::FilterError;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::gate::{Gate, Sieve};
use super::status::GateState;
use super::{Source, retry_pause};
use crate::{Listing, LoadError};

/// An early rebuild waits this long, and this many times the last scan's length, so that no client can
/// keep the origin scanning.
const LEAST_REST: Duration = Duration::from_secs(1);
const RESTS_PER_SCAN: u32 = 10;

#[derive(thiserror::Error, Debug)]
enum BuildFailure {
    #[error(transparent)]
    Origin(#[from] LoadError),
    #[error(transparent)]
    NoRoom(#[from] FilterError),
}

impl Source {
    pub(super) async fn keep_gate_built(self: Arc<Self>) {
        let Some(gate) = &self.gate else { return };
        let (mut known_keys, mut failures) = (None, 0);
        loop {
            self.until_trusted().await;
            let started = Instant::now();
            let (scanned, failure) = match self.scan(gate, &mut known_keys).await {
                Ok(scanned) => (Some(scanned), None),
                Err(failure) => (None, Some(failure)),
            };
            let is_built = gate.end_build(scanned);
            gate.too_large.store(matches!(failure, Some(BuildFailure::NoRoom(_))), Relaxed);
            let is_unlistable =
                matches!(&failure, Some(BuildFailure::Origin(cause)) if cause.is_incomplete_listing());
            let was_unlistable = gate.unlistable.swap(is_unlistable, Relaxed);
            let (name, took) = (&self.name, started.elapsed().saturating_sub(self.origin.limits().settle));
            match failure {
                None if is_built => {
                    let keys = known_keys.unwrap_or(0);
                    match gate.status().builds {
                        1 => tracing::info!(
                            "source '{name}': the gate holds {keys} keys, scanned in {took:.1?}"
                        ),
                        _ => tracing::debug!("source '{name}': the gate was rebuilt with {keys} keys"),
                    }
                }
                // The gate was opened during the scan.
                None => {
                    sleep(took).await;
                    continue;
                }
                Some(BuildFailure::NoRoom(cause)) => {
                    // The table may have shrunk by the next try.
                    known_keys = None;
                    tracing::warn!(
                        "source '{name}': the gate cannot be built: {cause}; raise maxmemory or its error-rate"
                    );
                }
                Some(BuildFailure::Origin(cause)) if is_unlistable => {
                    gate.discard();
                    known_keys = None;
                    if !was_unlistable {
                        tracing::warn!("source '{name}': the gate stands open: {cause}");
                    }
                }
                Some(BuildFailure::Origin(cause)) => {
                    if failures == 0 {
                        tracing::warn!(
                            "source '{name}': the gate's scan failed, and will be tried again: {cause}"
                        );
                    }
                    sleep(retry_pause(failures).max(took)).await;
                    failures += 1;
                    continue;
                }
            }
            failures = 0;
            let (finished, period) = (Instant::now(), gate.options.rebuild_every);
            let _ = timeout(period, gate.wanted.notified()).await;
            let is_open = gate.status().state == GateState::Building;
            sleep_until(
                finished + if is_open { took } else { LEAST_REST.max(took * RESTS_PER_SCAN).min(period) },
            )
            .await;
        }
    }

    async fn scan(&self, gate: &Gate, known_keys: &mut Option<u64>) -> Result<Sieve, BuildFailure> {
        let expected = match *known_keys {
            Some(keys) => keys,
            None => self.count().await.unwrap_or(0),
        };
        self.store.released().await;
        let room = |bytes| self.store.reserve(Purpose::Gates, bytes, self.clock.now());
        // This build answers every request for one that was made before it.
        let _ = std::pin::pin!(gate.wanted.notified()).enable();
        let mut scanned = gate.begin_build(expected, &room)?;
        // What was announced before the recording began must have reached a replica.
        sleep(self.origin.limits().settle).await;

        let (mut listed, mut added) = (0, Ok(false));
        let add = |key: &[u8]| {
            listed += 1;
            added = scanned.add(key, &room);
            if added.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.list(Listing::All, add).await?;
        added?;
        *known_keys = Some(listed);
        Ok(scanned)
    }
}
