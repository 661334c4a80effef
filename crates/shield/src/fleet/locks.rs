//! Locks that are released however their holder ends.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::watchdog::{HeldLocks, Watchdog};
use super::{Fleet, LINK_TIMEOUT, names};
use crate::api::{Owner, Record, Slot, TierError};

/// Dropping it releases the locks in the background.
pub(super) struct Locks {
    fleet: Arc<Fleet>,
    names: Vec<Bytes>,
    variant: u64,
    owner: Owner,
    asked_at: Instant,
}

impl Locks {
    /// Tries each lock, and holds those whose slots were not locked.
    pub(super) async fn take(
        fleet: &Arc<Fleet>,
        names: Vec<Bytes>,
        variant: u64,
        limit: Duration,
    ) -> Result<(Self, Vec<Slot>), TierError> {
        // Made first, since a call that fails or is dropped may still have taken some.
        let owner = Owner::random();
        let ttl = fleet.options.lock_ttl;
        let mut locks = Self { fleet: Arc::clone(fleet), names, variant, owner, asked_at: Instant::now() };
        let call = fleet.tier.lock(&locks.names, variant, owner, ttl);
        let slots = fleet.ask(locks.names.len(), limit, call).await?;
        let mut were_free = slots.iter().map(|slot| slot.locked_for.is_none());
        locks.names.retain(|_| were_free.next() == Some(true));
        Ok((locks, slots))
    }

    /// Keeps these of its locks, in this order, and releases the others.
    pub(super) fn keep_only(&mut self, kept: Vec<Bytes>) {
        if kept.len() < self.names.len() {
            self.names.retain(|name| !kept.contains(name));
            self.release_in_background();
        }
        self.names = kept;
    }

    pub(super) fn watch(&self, deadline: Option<Instant>) -> Watchdog {
        let tier = Arc::clone(&self.fleet.tier);
        let ttl = self.fleet.options.lock_ttl;
        let held =
            HeldLocks { tier, keys: self.names.clone(), owner: self.owner, ttl, asked_at: self.asked_at };
        Watchdog::start(held, deadline)
    }

    /// Stores what is given for each lock that is still held, and says which were.
    pub(super) async fn release(
        mut self,
        records: Vec<Option<Record>>,
        limit: Duration,
    ) -> Result<Vec<bool>, TierError> {
        let released = self.names.iter().cloned().zip(records).collect();
        let were_held = self.fleet.release(released, self.variant, self.owner, limit).await?;
        self.names.clear();
        Ok(were_held)
    }

    fn release_in_background(&mut self) {
        let released: Vec<_> = self.names.drain(..).map(|name| (name, None)).collect();
        if !released.is_empty()
            && let Ok(runtime) = Handle::try_current()
        {
            let fleet = Arc::clone(&self.fleet);
            let variant = self.variant;
            let owner = self.owner;
            // If this fails too, they lapse.
            runtime.spawn(async move { fleet.release(released, variant, owner, LINK_TIMEOUT).await });
        }
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.release_in_background();
    }
}

impl Fleet {
    pub(super) async fn release(
        &self,
        locks: Vec<(Bytes, Option<Record>)>,
        variant: u64,
        owner: Owner,
        limit: Duration,
    ) -> Result<Vec<bool>, TierError> {
        let were_held = self.ask(locks.len(), limit, self.tier.release(&locks, variant, owner)).await?;
        self.publish_released(locks.iter().map(|(name, _)| names::digest(name)).collect());
        Ok(were_held)
    }
}
