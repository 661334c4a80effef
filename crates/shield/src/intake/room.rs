//! Making room under the memory limit for values that are on their way in.

use std::sync::Arc;
use std::time::Duration;

use tidewall_store::{Charge, Purpose};
use tokio::time::{Instant, sleep, timeout};

use super::{ASK_AGAIN_AFTER, Intake, NoRoom, RequesterId, Reservation};
use crate::runtime::Space;

/// Long enough for a transaction to end. A slow script is not waited for.
const WAIT_FOR_THE_STORE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eviction {
    Allowed,
    /// For a warm-up.
    Forbidden,
}

/// Loads may pass the limit by this much and leave the evicting to whoever stores next.
fn usual_overdraft(limit: usize) -> usize {
    (2 << 20) + limit / 32
}

/// Loads may pass the limit by this much when nothing can be evicted, so that a full cache still answers.
fn largest_overdraft(limit: usize) -> usize {
    (8 << 20) + limit / 32
}

/// Makes room for the values of one source.
pub(crate) struct Room {
    pub space: Space,
    pub intake: Arc<Intake>,
}

impl Room {
    /// Queues for a reservation of `bytes`, and makes room for them. Gives up after `limit`.
    pub(crate) async fn reserve(&self, key: &[u8], bytes: usize, limit: Duration) -> Option<Reservation> {
        let requester = RequesterId::unique();
        let deadline = Instant::now() + limit;
        while self.could_ever_hold(bytes) && Instant::now() < deadline {
            if !self.intake.is_backed_up()
                && let Some(mut reservation) = self.intake.try_reserve(requester, bytes)
                && let Ok(charge) = self.make(key, bytes, Eviction::Allowed).await
            {
                reservation.charge = charge;
                return Some(reservation);
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
        None
    }

    /// Charges `bytes`, evicting what the key's own value would.
    pub(super) async fn make(&self, key: &[u8], bytes: usize, eviction: Eviction) -> Result<Charge, NoRoom> {
        let budget = self.space.budget();
        let Some(limit) = budget.limit() else { return Ok(budget.charge(Purpose::Pending, bytes)) };
        let fits = |overdraft| budget.used() + bytes <= limit + overdraft;
        if !fits(usual_overdraft(limit))
            && eviction == Eviction::Allowed
            && timeout(WAIT_FOR_THE_STORE, self.space.until_store_is_free()).await.is_ok()
        {
            let key = self.space.key(key);
            let mut locked = self.space.lock(&key);
            if let Ok(charge) = locked.reserve(&key, bytes) {
                return Ok(charge);
            }
            // Only with the overdraft can it fit. All that can be loaded again goes first.
            if bytes <= self.available(eviction) {
                let under_limit = self.available(eviction).saturating_sub(largest_overdraft(limit));
                let _ = locked.reserve(&key, under_limit);
            }
        }
        if fits(largest_overdraft(limit)) { Ok(budget.charge(Purpose::Pending, bytes)) } else { Err(NoRoom) }
    }

    /// The most that room can surely be made for now.
    pub(super) fn available(&self, eviction: Eviction) -> usize {
        let budget = self.space.budget();
        let Some(limit) = budget.limit() else { return usize::MAX };
        let evictable = match eviction {
            // Part-filled pages stay.
            Eviction::Allowed => self.evictable().saturating_sub(limit / 16),
            Eviction::Forbidden => 0,
        };
        (limit + largest_overdraft(limit) + evictable).saturating_sub(budget.used())
    }

    /// Whether `bytes` would fit once other loads and replies have been freed.
    pub(crate) fn could_ever_hold(&self, bytes: usize) -> bool {
        let budget = self.space.budget();
        let transient =
            [Purpose::Pending, Purpose::Clients, Purpose::Garbage].map(|purpose| budget.held(purpose));
        bytes <= self.available(Eviction::Allowed).saturating_add(transient.iter().sum())
    }

    fn evictable(&self) -> usize {
        let budget = self.space.budget();
        let of_clients =
            [Purpose::Lasting, Purpose::Expiring, Purpose::Index].map(|purpose| budget.held(purpose));
        let of_clients =
            if self.space.store().tuning().policy.evicts_any_key() { of_clients.iter().sum() } else { 0 };
        budget.held(Purpose::Loaded) + of_clients
    }
}
