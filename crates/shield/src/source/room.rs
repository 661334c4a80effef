//! Making room under the memory limit for values that are on their way in.

use std::time::Duration;

use tidewall_store::{Charge, Purpose};
use tokio::time::{Instant, sleep, timeout};

use super::Source;
use crate::SourceKey;
use crate::intake::{ASK_AGAIN_AFTER, Asker, NoRoom, Reservation};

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

impl Source {
    /// What one fetch may hold without a reservation.
    pub(crate) fn unreserved_bytes(&self) -> usize {
        self.origin.intake.unreserved_bytes()
    }

    /// Waits its turn for `bytes`, and makes room for them. Gives up after the origin's timeout.
    pub(crate) async fn reserve(&self, key: &SourceKey, bytes: usize) -> Option<Reservation> {
        let intake = &self.origin.intake;
        let asker = Asker::unique();
        let deadline = Instant::now() + self.origin.limits().timeout;
        while self.could_ever_hold(bytes) && Instant::now() < deadline {
            if !intake.is_backed_up()
                && let Some(mut reservation) = intake.try_reserve(asker, bytes)
                && let Ok(charge) = self.make_room(key, bytes, Eviction::Allowed).await
            {
                reservation.charge = charge;
                return Some(reservation);
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
        None
    }

    /// Charges `bytes`, evicting what the key's own value would.
    pub(crate) async fn make_room(
        &self,
        key: &SourceKey,
        bytes: usize,
        eviction: Eviction,
    ) -> Result<Charge, NoRoom> {
        let budget = self.store.budget();
        let Some(limit) = budget.limit() else { return Ok(budget.charge(Purpose::Pending, bytes)) };
        let fits = |overdraft| budget.used() + bytes <= limit + overdraft;
        if !fits(usual_overdraft(limit))
            && eviction == Eviction::Allowed
            && timeout(WAIT_FOR_THE_STORE, self.store.released()).await.is_ok()
        {
            let key = self.key(key.as_bytes());
            let mut locked = self.lock(&key);
            if let Ok(charge) = locked.reserve(&key, bytes) {
                return Ok(charge);
            }
            // Only with the overdraft can it fit. All that can be loaded again goes first.
            if bytes <= self.room_available(eviction) {
                let under_limit = self.room_available(eviction).saturating_sub(largest_overdraft(limit));
                let _ = locked.reserve(&key, under_limit.saturating_sub(limit / 16));
            }
        }
        if fits(largest_overdraft(limit)) { Ok(budget.charge(Purpose::Pending, bytes)) } else { Err(NoRoom) }
    }

    /// The most that room can surely be made for now.
    pub(crate) fn room_available(&self, eviction: Eviction) -> usize {
        let budget = self.store.budget();
        let Some(limit) = budget.limit() else { return usize::MAX };
        let evictable = match eviction {
            // Part-filled pages stay.
            Eviction::Allowed => self.evictable().saturating_sub(limit / 16),
            Eviction::Forbidden => 0,
        };
        (limit + largest_overdraft(limit) + evictable).saturating_sub(budget.used())
    }

    /// Whether `bytes` would fit once other loads and replies have gone their way.
    pub(crate) fn could_ever_hold(&self, bytes: usize) -> bool {
        let budget = self.store.budget();
        let passing = budget.held(Purpose::Pending) + budget.held(Purpose::Clients);
        bytes <= self.room_available(Eviction::Allowed).saturating_add(passing)
    }

    fn evictable(&self) -> usize {
        let budget = self.store.budget();
        let of_clients =
            [Purpose::Lasting, Purpose::Expiring, Purpose::Index].map(|purpose| budget.held(purpose));
        let of_clients =
            if self.store.tuning().policy.evicts_any_key() { of_clients.iter().sum() } else { 0 };
        budget.held(Purpose::Loaded) + of_clients
    }
}
