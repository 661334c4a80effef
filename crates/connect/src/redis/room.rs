//! Keeping values out of a server that is nearly full, where they would evict the application's keys or get its
//! writes refused.
//!
//! A node asks a server how much is free, and may then store a share of that before it asks again. So many nodes
//! together stay within the margin, and a server with much room is asked twice a second at most.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::InfoDict;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Values are stored while a server uses less than this share of its limit.
const MAX_PERCENT: usize = 80;
/// The part of the free room that one node may fill between two readings.
const SHARES: usize = 16;
const READING_LIFE: Duration = Duration::from_millis(500);
/// How long a server that had no room is left alone.
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(50);
/// A server that does not say what is free gets no values. It is asked rarely, since it logs each refusal.
const PAUSE_WHEN_UNKNOWN: Duration = Duration::from_secs(5);
/// The key, the hash and the deadline that come with a record.
const RECORD_OVERHEAD: usize = 400;

/// One primary's.
#[derive(Default)]
pub(super) struct Room {
    /// Locked while it is renewed.
    allowance: Mutex<Option<Allowance>>,
    /// Bytes that were admitted, and that a reading may not show yet.
    unstored: Arc<AtomicUsize>,
}

struct Allowance {
    bytes: usize,
    ends_at: Instant,
    /// Until then it is not renewed, however little is left.
    paused_until: Instant,
}

/// Keep it until the server has replied.
pub(super) struct Admission {
    /// For each record that was asked about.
    pub fits: Vec<bool>,
    bytes: usize,
    unstored: Arc<AtomicUsize>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.unstored.fetch_sub(self.bytes, Relaxed);
    }
}

impl Room {
    /// Says which records of these lengths may be stored. `memory` is `INFO memory`, and is awaited only if needed.
    pub async fn admit(
        &self,
        lengths: &[usize],
        memory: impl Future<Output = Option<InfoDict>>,
    ) -> Admission {
        // The allocator rounds a length up by as much as a quarter.
        let costs: Vec<_> = lengths.iter().map(|len| len + len / 4 + RECORD_OVERHEAD).collect();
        let wanted = costs.iter().sum();
        let mut kept = self.allowance.lock().await;
        let now = Instant::now();
        let is_usable = |allowance: &Allowance| {
            now < allowance.paused_until || now < allowance.ends_at && wanted <= allowance.bytes
        };
        let mut allowance = match kept.take().filter(is_usable) {
            Some(allowance) => allowance,
            None => {
                let unstored = self.unstored.load(Relaxed);
                let free = memory.await.as_ref().and_then(free_bytes);
                Allowance::new(free.map(|free| free.saturating_sub(unstored)), wanted)
            }
        };
        let mut admission = Admission { fits: Vec::new(), bytes: 0, unstored: Arc::clone(&self.unstored) };
        for cost in costs {
            let fits = cost <= allowance.bytes;
            admission.fits.push(fits);
            if fits {
                allowance.bytes -= cost;
                admission.bytes += cost;
            }
        }
        self.unstored.fetch_add(admission.bytes, Relaxed);
        *kept = Some(allowance);
        admission
    }
}

impl Allowance {
    fn new(free: Option<usize>, wanted: usize) -> Self {
        let now = Instant::now();
        let Some(free) = free else {
            return Self { bytes: 0, ends_at: now, paused_until: now + PAUSE_WHEN_UNKNOWN };
        };
        // A large batch gets more than a share, but the server holds it twice while it is stored.
        let bytes = (free / SHARES).max(wanted.min(free / 2));
        let paused_until = if bytes < wanted { now + PAUSE_WHEN_FULL } else { now };
        Self { bytes, ends_at: now + READING_LIFE, paused_until }
    }
}

/// With no `maxmemory`, the limit is the machine's.
pub(super) fn free_bytes(info: &InfoDict) -> Option<usize> {
    let positive = |field| info.get::<usize>(field).filter(|&bytes| bytes > 0);
    let limit = positive("maxmemory").or_else(|| positive("total_system_memory"))?;
    Some((limit / 100 * MAX_PERCENT).saturating_sub(info.get("used_memory")?))
}
