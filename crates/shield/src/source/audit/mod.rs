//! The audit: loading a sample of resident keys again, to measure how many are stale and to repair those.
//!
//! Half of a sample are keys that were lately invalidated, where races show. The others are taken in the store's
//! order, which is that of their hashes, since only they show a change that the log never had. A value that differs
//! may have a change on its way. So it counts only if that same entry is still there after a barrier.
//!
//! Rows that ORDER BY leaves tied come in the order of the database's plan, which can differ between a batch and a
//! lone key. So a value whose rows have only changed places is dropped, but not counted.

mod hidden_rows;
mod state;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use memchr::memmem;
use tidewall_store::{Entry, Key, Locked};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::state::Audit;
use super::Source;
use crate::api::Tracing;
use crate::fleet::LocalCache;
use crate::origin::{Flight, Outcome, Reason, Sharing};
use crate::runtime::CENTURY;

const DEFAULT_PERIOD: Duration = Duration::from_secs(60);
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LARGEST_BATCH: usize = 100;
/// Where there is no log, an application has this long after a commit to send its DEL.
const TIME_FOR_DEL: Duration = Duration::from_secs(1);

/// Tells an entry from any later one of its key.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    stored_at: u64,
    digest: Digest,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Digest {
    of_bytes: u64,
    /// For a JSON array of objects, it is the same whatever their order.
    of_rows: u64,
}

impl Digest {
    fn of(value: &[u8]) -> Self {
        let of_bytes = xxh3_64(value);
        let rows = value.strip_prefix(b"[{").and_then(|rest| rest.strip_suffix(b"}]"));
        Self { of_bytes, of_rows: rows.map_or(of_bytes, sum_of_row_hashes) }
    }
}

/// A row that has the separator within it is cut there, in the same way wherever it stands.
fn sum_of_row_hashes(rows: &[u8]) -> u64 {
    const SEPARATOR: &[u8] = b"},{";
    let mut sum = 0_u64;
    let mut start = 0;
    for end in memmem::find_iter(rows, SEPARATOR).chain([rows.len()]) {
        sum = sum.wrapping_add(xxh3_64(&rows[start..end]));
        start = end + SEPARATOR.len();
    }
    sum
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Difference {
    Order,
    Contents,
}

struct Sample {
    key: Vec<u8>,
    version: Version,
}

struct Auditor<'s> {
    source: &'s Source,
    audit: &'s Audit,
    cursor: u64,
    /// Keys that the scan has given and no sample has taken.
    scanned: Vec<Vec<u8>>,
}

pub(super) async fn run(source: Arc<Source>) {
    tokio::join!(audit_values(&source), hidden_rows::judge_finds(&source));
}

async fn audit_values(source: &Source) {
    let audit = &source.audit;
    if !audit.is_on() {
        return;
    }
    let batch = source.lane.batch_size().min(LARGEST_BATCH);
    let (period, keys) = match source.options.load().audit {
        None => (DEFAULT_PERIOD, batch),
        Some(rate) => {
            let period = Duration::try_from_secs_f64(rate.ceil().min(batch as f64) / rate).unwrap_or(CENTURY);
            let period = period.clamp(SHORTEST_PERIOD, CENTURY);
            (period, (rate * period.as_secs_f64()).round() as usize)
        }
    };
    let mut auditor = Auditor { source, audit, cursor: 0, scanned: Vec::new() };
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        auditor.audit(keys.clamp(1, source.lane.values_at_once())).await;
    }
}

impl Auditor<'_> {
    /// Gives up if nothing can be told at present.
    async fn audit(&mut self, keys: usize) -> Option<()> {
        let source = self.source;
        source.space.until_store_is_free().await;
        let samples = if self.can_judge() { self.sample(keys) } else { Vec::new() };
        if samples.is_empty() {
            return None;
        }
        // A feed that has no barrier could show only the values that agree.
        self.pass_barrier().await?;
        let (agreeing, differing) = self.compare(samples).await;
        self.audit.audited.fetch_add(agreeing, Relaxed);
        if differing.is_empty() {
            return None;
        }
        if source.barrier.is_none() {
            sleep(TIME_FOR_DEL + source.lane.limits().settle).await;
        }
        self.pass_barrier().await?;
        for (sample, difference) in differing {
            if let Some(member) = &source.member
                && member.may_be_written(&sample.key).await
            {
                continue;
            }
            source.space.until_store_is_free().await;
            if self.can_judge() {
                self.repair(&sample, difference);
            }
        }
        Some(())
    }

    fn can_judge(&self) -> bool {
        let stream = &self.source.stream;
        let tables = stream.feed_status().map(|status| status.tables).unwrap_or_default();
        let ignores_changes = tables.iter().any(|table| table.tracing == Tracing::Ignored);
        !self.audit.is_exempt() && !ignores_changes && stream.is_live() && stream.is_trusted()
    }

    async fn pass_barrier(&self) -> Option<()> {
        match &self.source.barrier {
            Some(barrier) => barrier.reported.join().await.ok(),
            None => Some(()),
        }
    }

    fn sample(&mut self, keys: usize) -> Vec<Sample> {
        let mut samples = Vec::new();
        // An odd key goes to either half by chance, since a batch may have only one.
        let recent = (keys + fastrand::usize(..2)) / 2;
        while samples.len() < recent
            && let Some(key) = self.audit.take_recent()
        {
            self.add(key, &mut samples);
        }
        let wanted = keys - samples.len();
        if self.scanned.len() < wanted {
            let space = &self.source.space;
            let keep = |entry: Entry| self.scanned.push(entry.key().to_vec());
            self.cursor = space.lock_all().scan(&[space.id()], self.cursor, wanted, keep);
        }
        for key in self.scanned.split_off(self.scanned.len().saturating_sub(wanted)) {
            self.add(key, &mut samples);
        }
        samples
    }

    fn add(&self, bytes: Vec<u8>, samples: &mut Vec<Sample>) {
        let key = self.source.key(&bytes);
        let version = self.version(&mut self.source.lock_key(&key), &key);
        if let Some(version) = version.filter(|_| samples.iter().all(|sample| sample.key != bytes)) {
            samples.push(Sample { key: bytes, version });
        }
    }

    /// The version of a fresh value that was loaded. One of this very millisecond could not be told from the next.
    fn version(&self, locked: &mut Locked, key: &Key) -> Option<Version> {
        let now = locked.now();
        let entry = locked.peek(key).filter(|entry| !entry.is_provisional())?;
        let stored_at =
            entry.stored_at().filter(|&time| time < now && !self.audit.may_be_written(key, time))?;
        Some(Version { stored_at, digest: entry.contents()?.with(Digest::of) })
    }

    /// Gives how many agree with the origin, and those that differ. A key whose load fails is in neither.
    async fn compare(&self, samples: Vec<Sample>) -> (u64, Vec<(Sample, Difference)>) {
        let Source { lane, pattern, .. } = self.source;
        let mut loads = Vec::new();
        for sample in samples {
            // It has no ticket, so it stores nothing, and no reader joins it.
            if let Some(key) = pattern.parse(&sample.key)
                && lane.take_place(&sample.key, Reason::Comparison)
            {
                let hash = self.source.key(&sample.key).hash();
                loads.push((sample, Flight::new(key, hash, Reason::Comparison, Sharing::Alone)));
            }
        }
        lane.submit(loads.iter().map(|(_, flight)| Arc::clone(flight)).collect());
        let mut agreeing = 0;
        let mut differing = Vec::new();
        for (sample, flight) in loads {
            let held = sample.version.digest;
            match flight.outcome().await {
                Outcome::Found(value) => match Digest::of(&value) {
                    loaded if loaded == held => agreeing += 1,
                    loaded if loaded.of_rows == held.of_rows => differing.push((sample, Difference::Order)),
                    _ => differing.push((sample, Difference::Contents)),
                },
                Outcome::Absent => differing.push((sample, Difference::Contents)),
                Outcome::Failed(_) | Outcome::Refused(_) | Outcome::Shed => {}
            }
        }
        (agreeing, differing)
    }

    fn repair(&self, sample: &Sample, difference: Difference) {
        let source = self.source;
        let key = source.key(&sample.key);
        source.catch_up(source.space.now());
        let mut locked = source.lock_key(&key);
        if self.version(&mut locked, &key) != Some(sample.version) {
            return;
        }
        if difference == Difference::Order {
            source.invalidate(&mut locked, &key);
            return;
        }
        self.audit.audited.fetch_add(1, Relaxed);
        let earlier = self.audit.stale.fetch_add(1, Relaxed);
        source.invalidate(&mut locked, &key);
        drop(locked);
        // A table that was changed unseen may have any number of them.
        if (earlier + 1).is_power_of_two() {
            tracing::warn!(
                "source '{}': the audit found {:?} stale and dropped it ({} so far); its row changed unannounced",
                source.name(),
                String::from_utf8_lossy(&sample.key),
                earlier + 1,
            );
        }
    }
}
