//! A warm-up's listing, made by one node and read by the others.
//!
//! It is kept as pages, and a head that names them and is stored last, under the lock.

use std::ops::ControlFlow;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::time::{Instant, sleep};

use super::entry::{Answer, Entry, Stamp};
use super::locks::Locks;
use super::{Member, Watchdog, names};
use crate::api::{Invalidation, LoadError, bounded, random_token};
use crate::runtime::millis;

/// A listing is shared for this long, or for the source's TTL if that is shorter.
const LONGEST_LIFE: Duration = Duration::from_secs(300);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const PAGES_PER_CALL: usize = 16;
/// No caller waits for these calls.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum WarmListing {
    /// Another node's was given to `take`.
    Read,
    /// This node must list, and then share the result if it can.
    Wanted(Option<ListingLock>),
}

pub(crate) struct ListingLock {
    locks: Locks,
    _watchdog: Watchdog,
    stamp: Stamp,
}

impl Member {
    /// Reads another node's listing, waiting for one that is being made. One from before `since` will not do.
    pub(crate) async fn find_listing(
        &self,
        since: Option<Instant>,
        take: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<WarmListing, LoadError> {
        while let Some(stamp) = self.stamp_after(0).await {
            let name = names::listing(self.name());
            let oldest = since.map(|since| millis(since.elapsed()));
            let Ok((locks, slots)) =
                Locks::take(&self.fleet, vec![name], stamp.fingerprint, CALL_TIMEOUT).await
            else {
                break;
            };
            let is_recent = |head: &Answer| oldest.is_none_or(|oldest| head.age < oldest);
            if let Some(head) = Entry::read(slots[0].record.as_ref(), stamp).answer.filter(is_recent) {
                drop(locks);
                if self.read_listing(head, stamp, take).await.is_some() {
                    return Ok(WarmListing::Read);
                }
                let removal = [Invalidation::new(names::listing(self.name()), Duration::ZERO, None)];
                let _ = bounded(CALL_TIMEOUT, self.fleet.tier.invalidate(&removal)).await;
                return Err(LoadError::new("a part of the shared listing is gone"));
            }
            if slots[0].locked_for.is_none() {
                return Ok(WarmListing::Wanted(Some(ListingLock {
                    _watchdog: locks.watch(None),
                    locks,
                    stamp,
                })));
            }
            if slots[0].is_locked_for_other {
                break;
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(WarmListing::Wanted(None))
    }

    async fn read_listing(
        &self,
        head: Answer,
        stamp: Stamp,
        mut take: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Option<()> {
        let fleet = &self.fleet;
        let mut head = head.value?;
        let id = head.try_get_u128_le().ok()?;
        let pages = head.try_get_u32_le().ok()? as usize;
        for first in (0..pages).step_by(PAGES_PER_CALL) {
            let names: Vec<_> =
                (first..pages).take(PAGES_PER_CALL).map(|number| names::listing_page(id, number)).collect();
            for slot in fleet
                .ask(names.len(), CALL_TIMEOUT, fleet.tier.fetch(&names, stamp.fingerprint))
                .await
                .ok()?
            {
                let mut page = Entry::read(slot.record.as_ref(), stamp).answer?.value?;
                while let Ok(len) = page.try_get_u32_le() {
                    if take(page.get(..len as usize)?).is_break() {
                        return Some(());
                    }
                    page.advance(len as usize);
                }
            }
        }
        Some(())
    }

    /// Each page holds keys, each after its length. If sharing fails, the next node lists for itself.
    pub(crate) async fn share_listing(&self, lock: ListingLock, pages: &[Vec<u8>]) {
        let fleet = &self.fleet;
        let stamp = lock.stamp;
        let id = random_token();
        let life = self.ttls().value.map_or(LONGEST_LIFE, |ttl| ttl.min(LONGEST_LIFE));
        let record = |bytes: &[u8], life| {
            Answer::new(Some(Bytes::copy_from_slice(bytes)), Some(millis(life))).into_record(stamp)
        };
        for (call, pages) in pages.chunks(PAGES_PER_CALL).enumerate() {
            let write = |(page, number): (&Vec<u8>, usize)| {
                // Pages outlast the head, for a node that reads it at the last moment.
                let replacement = (stamp.fingerprint, record(page, life + Duration::from_secs(10)));
                Invalidation::new(names::listing_page(id, number), Duration::ZERO, Some(replacement))
            };
            let writes: Vec<_> = pages.iter().zip(call * PAGES_PER_CALL..).map(write).collect();
            if bounded(CALL_TIMEOUT, fleet.tier.invalidate(&writes)).await.is_err() {
                return;
            }
        }
        let mut head = id.to_le_bytes().to_vec();
        head.put_u32_le(pages.len() as u32);
        let _ = lock.locks.release(vec![Some(record(&head, life))], CALL_TIMEOUT).await;
    }
}
