//! Values that have been fetched, and await the store or their readers.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use tidewall_store::{Charge, Purpose};

use super::Intake;

/// Replies copy a shorter value into their own buffers, which are counted.
const LEAST_SHARED: usize = 8 << 10;

/// Counts one value until it is dropped.
pub(crate) struct Arrival {
    intake: Arc<Intake>,
    charge: Charge,
    shared: Option<Arc<SharedValue>>,
}

struct SharedValue {
    value: Bytes,
    /// Set when the load is over and a slow reader still holds the value.
    left_to_readers: OnceLock<Charge>,
}

struct Reader(Arc<SharedValue>);

impl AsRef<[u8]> for Reader {
    fn as_ref(&self) -> &[u8] {
        &self.0.value
    }
}

impl Arrival {
    /// Replaces `value` with one that counts for the clients if it outlives the arrival.
    pub(crate) fn new(intake: &Arc<Intake>, value: &mut Bytes) -> Self {
        intake.arrived.fetch_add(value.len(), Relaxed);
        let charge = intake.budget.charge(Purpose::Pending, value.len());
        let shared = (value.len() >= LEAST_SHARED).then(|| {
            let shared =
                Arc::new(SharedValue { value: std::mem::take(value), left_to_readers: OnceLock::new() });
            *value = Bytes::from_owner(Reader(Arc::clone(&shared)));
            shared
        });
        Self { intake: Arc::clone(intake), charge, shared }
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        let bytes = self.charge.bytes();
        self.intake.arrived.fetch_sub(bytes, Relaxed);
        self.charge.set(0);
        if let Some(shared) = self.shared.as_ref().filter(|shared| Arc::strong_count(shared) > 1) {
            shared.left_to_readers.get_or_init(|| self.intake.budget.charge(Purpose::Clients, bytes));
        }
    }
}
