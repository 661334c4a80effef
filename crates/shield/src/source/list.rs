//! Asking a loader for its keys, in a way that outlasts a scan which hangs or panics.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::panics;
use tokio::time::timeout;

use super::Source;
use crate::{Listing, LoadError};

/// A scan that lists nothing for a whole such period is given up, or a dead connection would hold its
/// permit for good. It is long because a database may sort for minutes before its first row.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
const TIMEOUTS_FOR_A_COUNT: u32 = 5;

impl Source {
    /// Gives `take` each key of the listing, under one of the origin's permits.
    pub(super) async fn list(
        &self,
        listing: Listing,
        mut take: impl FnMut(&[u8]) -> ControlFlow<()> + Send,
    ) -> Result<(), LoadError> {
        let _permit = self.origin.scan_permit().await;
        let (heard, mut key) = (AtomicBool::new(false), Vec::new());
        let mut sink = |parts: &[&[u8]]| {
            heard.store(true, Relaxed);
            key.clear();
            self.pattern.spell(parts, &mut key);
            take(&key)
        };
        let loader = self.loader();
        let mut scan = pin!(failing_on_panic(loader.list(listing, &mut sink)));
        loop {
            match timeout(LONGEST_SILENCE, &mut scan).await {
                Ok(result) => return result,
                Err(_) if heard.swap(false, Relaxed) => {}
                Err(_) => return Err(LoadError::new(format!("no key came for {LONGEST_SILENCE:?}"))),
            }
        }
    }

    /// Roughly how many keys there are. It is only a hint, so a count that is slow or fails gives none.
    pub(super) async fn count(&self) -> Option<u64> {
        let _permit = self.origin.scan_permit().await;
        let patience = self.origin.limits().timeout.saturating_mul(TIMEOUTS_FOR_A_COUNT);
        timeout(patience, failing_on_panic(self.loader().count())).await.ok()?.ok()?
    }
}

pub(crate) async fn failing_on_panic<T>(
    work: impl Future<Output = Result<T, LoadError>>,
) -> Result<T, LoadError> {
    panics::contain(work).await.unwrap_or_else(|_| Err(LoadError::new("the origin's driver panicked")))
}
