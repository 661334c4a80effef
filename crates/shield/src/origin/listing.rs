//! Asking a loader for its keys, in a way that outlasts a scan which hangs or panics.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, timeout};

use super::{Lane, Origin, Permit};
use crate::api::{Listing, LoadError, Pacer, Pattern, failing_on_panic};

/// A scan that lists nothing for a whole such period is given up, or a dead connection would hold its
/// permit for ever. It is long because a database may sort for minutes before its first row.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
const TIMEOUTS_FOR_A_COUNT: u32 = 5;
/// Between pages, a scan gives way to callers for this many times as long as the last page took.
const PAGES_OF_PATIENCE: u32 = 4;

impl Lane {
    /// Gives `take` each key of the listing with its parts, and takes one of the origin's permits for each query.
    pub(crate) async fn list(
        &self,
        pattern: &Pattern,
        listing: Listing,
        mut take: impl FnMut(&[u8], &[&[u8]]) -> ControlFlow<()> + Send,
    ) -> Result<(), LoadError> {
        let origin = self.origin();
        let permit = Some(origin.scan_permit(self.limits().timeout).await);
        let is_alive = AtomicBool::new(false);
        let mut pacer = ScanPacer { origin, permit, granted_at: Instant::now(), is_alive: &is_alive };
        let mut key = Vec::new();
        let mut sink = |parts: &[&[u8]]| {
            is_alive.store(true, Relaxed);
            key.clear();
            pattern.spell(parts, &mut key);
            take(&key, parts)
        };
        let loader = self.loader();
        let mut scan = pin!(failing_on_panic(loader.list_in_pages(listing, &mut sink, &mut pacer)));
        let result = loop {
            match timeout(LONGEST_SILENCE, &mut scan).await {
                Ok(result) => break result,
                Err(_) if is_alive.swap(false, Relaxed) => {}
                Err(_) => break Err(LoadError::new(format!("no key came for {LONGEST_SILENCE:?}"))),
            }
        };
        self.queries.lock().scan_failure = result.as_ref().err().map(ToString::to_string);
        result
    }

    /// Roughly how many keys there are. It is only a hint, so a count that is slow or fails gives none.
    pub(crate) async fn count(&self) -> Option<u64> {
        let _permit = self.origin().scan_permit(self.limits().timeout).await;
        let limit = self.limits().timeout.saturating_mul(TIMEOUTS_FOR_A_COUNT);
        timeout(limit, failing_on_panic(self.loader().count())).await.ok()?.ok()?
    }
}

struct ScanPacer<'a> {
    origin: &'a Origin,
    permit: Option<Permit>,
    granted_at: Instant,
    /// A page may have no key.
    is_alive: &'a AtomicBool,
}

#[async_trait]
impl Pacer for ScanPacer<'_> {
    async fn next_query(&mut self) {
        self.is_alive.store(true, Relaxed);
        self.permit = None;
        let patience = (self.granted_at.elapsed() * PAGES_OF_PATIENCE).min(self.origin.limits().timeout);
        self.permit = Some(self.origin.scan_permit(patience).await);
        self.granted_at = Instant::now();
    }
}
