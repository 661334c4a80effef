//! How many keys a source's query can take and still be answered well within its time.

use std::time::Duration;

use tokio::time::Instant;

/// A timeout shows only that the batch was too large, and each further one costs a whole timeout.
pub(super) const SHRINK_ON_TIMEOUT: usize = 8;
const MOST_GROWTH: f64 = 4.0;
/// The keys of a batch should use one part in this many of the time that there is for them.
const MARGIN: u32 = 3;
const CUT_OFF_REMEMBERED_FOR: Duration = Duration::from_secs(60);

pub(super) struct BatchSize {
    most: usize,
    /// What a query takes however few keys it has. No smaller batch would save that.
    fixed_cost: Duration,
    /// How long the last query that timed out had run, and when. A server may allow less than `timeout`.
    cut_off: Option<(Duration, Instant)>,
}

impl BatchSize {
    pub(super) const UNKNOWN: Self = Self { most: usize::MAX, fixed_cost: Duration::MAX, cut_off: None };

    pub(super) fn get(&self) -> usize {
        self.most
    }

    pub(super) fn note_answer(&mut self, keys: usize, took: Duration, timeout: Duration, now: Instant) {
        self.fixed_cost = if keys == 1 { took } else { self.fixed_cost.min(took) };
        let cut_off = self.cut_off.filter(|&(_, at)| now < at + CUT_OFF_REMEMBERED_FOR);
        let allowed = cut_off.map_or(timeout, |(after, _)| after.min(timeout));
        let for_keys = allowed.saturating_sub(self.fixed_cost) / MARGIN;
        let used = took - self.fixed_cost;
        let scale =
            if used.is_zero() { MOST_GROWTH } else { for_keys.div_duration_f64(used).min(MOST_GROWTH) };
        let fitting = ((keys as f64 * scale) as usize).max(1);
        self.most = if used > for_keys { self.most.min(fitting) } else { self.most.max(fitting) };
    }

    pub(super) fn note_timeout(&mut self, keys: usize, took: Duration, now: Instant) {
        if keys > 1 {
            self.most = self.most.min(keys / SHRINK_ON_TIMEOUT).max(1);
            self.cut_off = Some((took, now));
        }
    }
}
