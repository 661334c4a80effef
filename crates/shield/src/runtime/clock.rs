//! The time that deadlines are measured in.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// Beyond this a period is as good as endless, and adding it to an instant could overflow.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

/// Gives Unix milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    following: Option<(u64, Instant)>,
}

impl Clock {
    /// Starts at the present and then follows the runtime's time, which a test can pause.
    pub fn following_tokio() -> Self {
        Self { following: Some((Self::default().now(), Instant::now())) }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        match self.following {
            None => millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            Some((start, started)) => start + millis(started.elapsed()),
        }
    }

    pub(crate) fn is_real(&self) -> bool {
        self.following.is_none()
    }
}

/// Capped so that sums of a few never overflow.
#[inline]
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_secs().min(1 << 48) * 1000 + u64::from(duration.subsec_millis())
}

/// Brings a deadline forward by a uniform share, up to `jitter`, of the time that is left.
pub(crate) fn jittered(now: u64, deadline: u64, jitter: f64) -> u64 {
    deadline - (deadline.saturating_sub(now) as f64 * jitter * fastrand::f64()) as u64
}
