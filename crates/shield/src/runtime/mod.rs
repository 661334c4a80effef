//! What every layer needs: the time, a space in the store, and background work that reports its own death.

mod clock;
mod health;
mod space;
mod upkeep;

use std::time::Duration;

pub use self::clock::Clock;
pub(crate) use self::clock::{CENTURY, jittered, millis};
pub(crate) use self::health::Health;
pub(crate) use self::space::{Space, Spaces};
pub(crate) use self::upkeep::Upkeep;

/// The pause between tries of background work that keeps failing.
pub(crate) fn retry_pause(failures: u32) -> Duration {
    Duration::from_millis(250 << failures.min(5)).min(Duration::from_secs(5))
}
