//! Loading many keys that no caller waits for.

use tidewall_store::{Key, Locked};

use super::Source;
use crate::fleet::LocalCache;
use crate::origin::{Outcome, Reason};

/// Loads those of `keys` that pass `is_wanted` and are not loading already. Gives the ones that are worth
/// another try.
pub(super) async fn load_all(
    source: &Source,
    keys: Vec<Vec<u8>>,
    reason: Reason,
    is_wanted: impl Fn(&mut Locked, &Key) -> bool,
) -> Vec<Vec<u8>> {
    let mut flights = Vec::new();
    let mut unloaded = Vec::new();
    source.space.until_store_is_free().await;
    for bytes in keys {
        let key = source.key(&bytes);
        let mut locked = source.lock_key(&key);
        if locked.ticket(&key).is_none() && is_wanted(&mut locked, &key) {
            match source.issue(&mut locked, &key, reason) {
                Some(flight) => flights.push(flight),
                None => unloaded.push(bytes),
            }
        }
    }
    source.submit(flights.clone());
    for flight in flights {
        if let Outcome::Failed(_) | Outcome::Shed = flight.outcome().await {
            unloaded.push(flight.key.as_bytes().to_vec());
        }
    }
    unloaded
}
