//! Reloading a source's resident keys on a schedule.

use std::time::Duration;

use tidewall_store::Entry;
use tokio::time::{Instant, sleep_until};

use super::Source;
use super::background::load_all;
use crate::origin::Reason;

/// A pass goes in steps about this far apart.
const STEP: Duration = Duration::from_millis(50);

/// Reloads each resident key once a period, at an even pace.
pub(super) async fn run(source: &Source) {
    let Some(period) = source.options.load().refresh_every else { return };
    loop {
        refresh_once(source, period).await;
    }
}

async fn refresh_once(source: &Source, period: Duration) {
    let Source { space, lane, .. } = source;
    space.until_store_is_free().await;
    let started = Instant::now();
    let resident = space.lock_all().census(&[space.id()]).keys.max(1);
    let mut cursor = 0;
    let mut done = 0;
    loop {
        // Steps grow to make up for slow queries, so that the pass keeps to its period.
        let due = (resident as f64 * (started.elapsed() + STEP).div_duration_f64(period)) as usize;
        let step =
            due.saturating_sub(done).clamp(lane.batch_size().min(100), 2000).min(lane.values_at_once());
        space.until_store_is_free().await;
        let mut keys = Vec::new();
        cursor = space
            .lock_all()
            .scan(&[space.id()], cursor, step, |entry: Entry| keys.push(entry.key().to_vec()));
        done += keys.len();
        // A key that fails keeps its value until the next pass.
        load_all(source, keys, Reason::Refresh, |locked, key| locked.peek(key).is_some()).await;
        let share_done = if cursor == 0 { 1.0 } else { (done as f64 / resident as f64).min(1.0) };
        sleep_until(started + period.mul_f64(share_done)).await;
        if cursor == 0 {
            return;
        }
    }
}
