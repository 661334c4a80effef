//! What every layer needs: the time, a space in the store, and background work that reports its own death.

mod backoff;
mod clock;
mod health;
mod space;
mod upkeep;

use std::time::Duration;

use bytes::Bytes;
use tidewall_store::Entry;

pub(crate) use self::backoff::Backoff;
pub use self::clock::Clock;
pub(crate) use self::clock::{CENTURY, jittered, millis};
pub(crate) use self::health::Health;
pub(crate) use self::space::{Space, Spaces};
pub(crate) use self::upkeep::Upkeep;

/// The bytes of a text or of a packed hash, free of the lock. Long ones are shared, and others copied.
pub(crate) fn bytes_of(entry: Entry) -> Option<Bytes> {
    entry.shared_text().or_else(|| Some(entry.contents()?.with(Bytes::copy_from_slice)))
}

/// The pause between tries of background work that keeps failing.
pub(crate) fn retry_pause(failures: u32) -> Duration {
    Duration::from_millis(250 << failures.min(5)).min(Duration::from_secs(5))
}

/// The same for a scan, which may have done much work before it failed.
pub(crate) fn scan_retry_pause(failures: u32, took: Duration) -> Duration {
    let longest = took.max(Duration::from_secs(60));
    retry_pause(failures).max((took * (1 << failures.min(3))).min(longest))
}
