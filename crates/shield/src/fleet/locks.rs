//! Locks that are released however their holder ends.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::watchdog::{Held, Watchdog};
use super::{Fleet, LINK_PATIENCE, Owner, Record, Slot, TierError, names};

/// Dropping it releases the locks in the background.
pub(crate) struct Locks {
    fleet: Arc<Fleet>,
    names: Vec<Bytes>,
    variant: u64,
    owner: Owner,
    asked_at: Instant,
}

impl Locks {
    /// Tries each lock, and holds those whose slots were not locked.
    pub(crate) async fn take(
        fleet: &Arc<Fleet>,
        names: Vec<Bytes>,
        variant: u64,
        patience: Duration,
    ) -> Result<(Self, Vec<Slot>), TierError> {
        // Made first, since a call that fails or is dropped may still have taken some.
        let (owner, ttl) = (Owner::random(), fleet.options.lock_ttl);
        let mut locks = Self { fleet: Arc::clone(fleet), names, variant, owner, asked_at: Instant::now() };
        let call = fleet.tier.lock(&locks.names, variant, owner, ttl);
        let slots = fleet.ask(locks.names.len(), patience, call).await?;
        let mut were_free = slots.iter().map(|slot| slot.locked_for.is_none());
        locks.names.retain(|_| were_free.next() == Some(true));
        Ok((locks, slots))
    }

    /// Keeps these of its locks, in this order, and releases the others.
    pub(crate) fn keep_only(&mut self, kept: Vec<Bytes>) {
        if kept.len() < self.names.len() {
            self.names.retain(|name| !kept.contains(name));
            self.release_in_background();
        }
        self.names = kept;
    }

    pub(crate) fn watch(&self, deadline: Option<Instant>) -> Watchdog {
        let (tier, ttl) = (Arc::clone(&self.fleet.tier), self.fleet.options.lock_ttl);
        let held = Held { tier, keys: self.names.clone(), owner: self.owner, ttl, asked_at: self.asked_at };
        Watchdog::start(held, deadline)
    }

    /// Stores what is given for each lock that is still held, and says which were.
    pub(crate) async fn release(
        mut self,
        records: Vec<Option<Record>>,
        patience: Duration,
    ) -> Result<Vec<bool>, TierError> {
        let released = self.names.iter().cloned().zip(records).collect();
        let were_held = self.fleet.release(released, self.variant, self.owner, patience).await?;
        self.names.clear();
        Ok(were_held)
    }

    fn release_in_background(&mut self) {
        let released: Vec<_> = self.names.drain(..).map(|name| (name, None)).collect();
        if let (false, Ok(runtime)) = (released.is_empty(), Handle::try_current()) {
            let (fleet, variant, owner) = (Arc::clone(&self.fleet), self.variant, self.owner);
            // If this fails too, they lapse.
            runtime.spawn(async move { fleet.release(released, variant, owner, LINK_PATIENCE).await });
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
        patience: Duration,
    ) -> Result<Vec<bool>, TierError> {
        let were_held = self.ask(locks.len(), patience, self.tier.release(&locks, variant, owner)).await?;
        self.tell_released(locks.iter().map(|(name, _)| names::digest(name)).collect());
        Ok(were_held)
    }
}
