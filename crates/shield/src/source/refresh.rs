//! Loading many keys in the background, and doing so on a schedule.

use std::sync::Arc;
use std::time::Duration;

use tidewall_store::{Key, Locked};
use tokio::time::{Instant, sleep_until};

use super::Source;
use crate::flight::{Flight, Outcome, Reason};

/// A scheduled pass goes in steps about this far apart.
const STEP: Duration = Duration::from_millis(50);

impl Source {
    /// Loads those of `keys` that pass `wanted` and are not loading already. Gives the ones that are worth
    /// another try.
    pub(super) async fn load_all(
        &self,
        keys: Vec<Vec<u8>>,
        reason: Reason,
        wanted: impl Fn(&mut Locked, &Key) -> bool,
    ) -> Vec<Vec<u8>> {
        let (mut flights, mut unloaded) = (Vec::<Arc<Flight>>::new(), Vec::new());
        self.store.released().await;
        for bytes in keys {
            let key = self.key(&bytes);
            let mut locked = self.lock(&key);
            if locked.ticket(&key).is_none() && wanted(&mut locked, &key) {
                match self.issue(&mut locked, &key, reason) {
                    Some(flight) => flights.push(flight),
                    None => unloaded.push(bytes),
                }
            }
        }
        self.submit(flights.clone());
        for flight in flights {
            if let Outcome::Failed(_) | Outcome::Shed = flight.landing().await {
                unloaded.push(flight.key.as_bytes().to_vec());
            }
        }
        unloaded
    }

    /// Reloads each resident key once a period, at an even pace.
    pub(super) async fn refresh_every(self: Arc<Self>, period: Duration) {
        let spaces = [self.space];
        loop {
            self.store.released().await;
            let started = Instant::now();
            let resident = self.store.lock_all(self.clock.now()).census(&spaces).keys.max(1);
            let (mut cursor, mut done) = (0, 0);
            loop {
                // Steps grow to make up for slow queries, so that the pass keeps to its period.
                let due = (resident as f64 * (started.elapsed() + STEP).div_duration_f64(period)) as usize;
                let step = due.saturating_sub(done).clamp(self.batch_size().min(100), 2000);
                let step = step.min(self.values_at_once());
                self.store.released().await;
                let mut keys = Vec::new();
                let collect = |entry: tidewall_store::Entry| keys.push(entry.key().to_vec());
                cursor = self.store.lock_all(self.clock.now()).scan(&spaces, cursor, step, collect);
                done += keys.len();
                // A key that fails keeps its value until the next pass.
                self.load_all(keys, Reason::Refresh, |locked, key| locked.peek(key).is_some()).await;
                let share_done = if cursor == 0 { 1.0 } else { (done as f64 / resident as f64).min(1.0) };
                sleep_until(started + period.mul_f64(share_done)).await;
                if cursor == 0 {
                    break;
                }
            }
        }
    }
}
