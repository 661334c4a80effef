//! How long one command's calls have taken.
//!
//! Each doubling of time is cut into eight buckets, so a percentile is at most an eighth too high. The unit is an
//! eighth of a microsecond, which makes every power of two in microseconds the end of a bucket.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const UNIT_NANOS: u64 = 125;
const PER_DOUBLING: usize = 8;
/// The last ends at 134 seconds, and also takes all that is longer.
const BUCKETS: usize = 28 * PER_DOUBLING;

/// What one thread records.
pub(super) struct Recorded([AtomicU64; BUCKETS]);

/// The sum over all threads.
pub(crate) struct Histogram([u64; BUCKETS]);

impl Default for Recorded {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; BUCKETS])
    }
}

impl Recorded {
    pub(super) fn add(&self, took: Duration, calls: u32) {
        self.0[bucket_of(took)].fetch_add(calls.into(), Relaxed);
    }

    pub(super) fn reset(&self) {
        self.0.iter().for_each(|count| count.store(0, Relaxed));
    }
}

fn bucket_of(took: Duration) -> usize {
    let units = (took.as_nanos() as u64).saturating_sub(1) / UNIT_NANOS;
    let shift = units.max(1).ilog2().saturating_sub(PER_DOUBLING.ilog2());
    (shift as usize * PER_DOUBLING + (units >> shift) as usize).min(BUCKETS - 1)
}

/// The longest time in a bucket.
fn end_of(bucket: usize) -> Duration {
    let shift = (bucket / PER_DOUBLING).saturating_sub(1);
    let units = ((bucket - shift * PER_DOUBLING + 1) as u64) << shift;
    Duration::from_nanos(units * UNIT_NANOS)
}

impl Histogram {
    pub(super) fn sum<'a>(parts: impl Iterator<Item = &'a Recorded>) -> Self {
        let mut sums = [0; BUCKETS];
        for part in parts {
            sums.iter_mut().zip(&part.0).for_each(|(sum, count)| *sum += count.load(Relaxed));
        }
        Self(sums)
    }

    pub(crate) fn calls(&self) -> u64 {
        self.0.iter().sum()
    }

    /// The end of each bucket, with the calls that took no longer.
    fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.0.iter().enumerate().scan(0, |calls, (bucket, count)| {
            *calls += count;
            Some((end_of(bucket), *calls))
        })
    }

    pub(crate) fn percentile(&self, percent: f64) -> Duration {
        let rank = ((self.calls() as f64 * percent / 100.0).ceil() as u64).max(1);
        self.cumulative().find(|&(_, calls)| calls >= rank).map_or(Duration::ZERO, |(end, _)| end)
    }

    /// Powers of two in microseconds, each with the calls that took no longer. One that adds no call is left out.
    pub(crate) fn by_powers_of_two(&self) -> Vec<(u64, u64)> {
        let ends = self.cumulative().skip(PER_DOUBLING - 1).step_by(PER_DOUBLING);
        let mut steps: Vec<_> = ends
            .filter(|&(_, calls)| calls > 0)
            .map(|(end, calls)| (end.as_micros() as u64, calls))
            .collect();
        steps.dedup_by_key(|&mut (_, calls)| calls);
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_ends_at_most_an_eighth_after_any_time_in_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let took = Duration::from_nanos(rng.u64(..1 << 36) >> rng.u32(..36));
            let end = end_of(bucket_of(took));
            assert!(took <= end && end <= took + took / 8 + Duration::from_nanos(UNIT_NANOS), "{took:?}");
        }
    }

    #[test]
    fn percentiles_and_steps_count_every_call() {
        let recorded = Recorded::default();
        for (micros, calls) in [(1, 50), (4, 49), (1024, 1)] {
            recorded.add(Duration::from_micros(micros), calls);
        }
        let histogram = Histogram::sum([&recorded, &recorded].into_iter());
        assert_eq!(histogram.by_powers_of_two(), [(1, 100), (4, 198), (1024, 200)]);
        let micros = [0.0, 50.0, 99.0, 99.9].map(|percent| histogram.percentile(percent).as_micros());
        assert_eq!(micros, [1, 1, 4, 1024]);
    }
}
