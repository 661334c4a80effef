//! When keys will expire, and whether many will at once.

use tidewall_store::{SampledEntry, Store};

use crate::prefixes::{Amount, NO_PREFIX, Sample, Shares};
use crate::report::Expiries;

const SAMPLES: usize = 512;
const STEP_MS: u64 = 10_000;
const STEPS: usize = 60;
/// How far ahead a wave is looked for.
const HORIZON_MS: u64 = 300_000;
pub(crate) const WAVE_MS: u64 = 10_000;
const MIN_KEYS: f32 = 5000.0;
/// Of all the keys that have a TTL.
const MIN_SHARE: f32 = 0.1;
/// How many times as many keys expire in a wave as in the time before it, and in the time after.
const STEEPNESS: f32 = 4.0;

#[derive(Clone, Debug, Default)]
pub(crate) struct Wave {
    /// The median of the deadlines in it and around it.
    pub time: u64,
    pub keys: f32,
    pub all_expiring: f32,
    /// The prefix of most of its keys.
    pub prefix: Option<String>,
    /// Whether origins gave most of them.
    pub is_loaded: bool,
}

struct Expiring {
    deadline: u64,
    /// Its `bytes` count keys.
    sample: Sample,
}

pub(crate) fn sample(store: &Store, now: u64) -> (Expiries, Option<Wave>) {
    let mut expiries = Expiries { from: now, step_ms: STEP_MS, keys: vec![0; STEPS] };
    let mut expiring = Vec::new();
    let mut all_expiring = 0.0;
    store.sample_expiring(SAMPLES, |SampledEntry { entry, is_loaded, stands_for, .. }| {
        let Some(deadline) = entry.deadline().filter(|&deadline| deadline >= now) else { return };
        let keys = stands_for as f32;
        all_expiring += keys;
        if deadline - now < STEP_MS * STEPS as u64 {
            let loaded = if is_loaded { keys } else { 0.0 };
            let sample = Sample::new(entry.key(), Amount { bytes: keys, keys, without_ttl: 0.0, loaded });
            expiring.push(Expiring { deadline, sample });
        }
    });
    expiring.sort_unstable_by_key(|key| key.deadline);
    let step_of = |key: &Expiring| ((key.deadline - now) / STEP_MS) as usize;
    for step in expiring.chunk_by(|a, b| step_of(a) == step_of(b)) {
        expiries.keys[step_of(&step[0])] = step.iter().map(|key| key.sample.amount.keys).sum::<f32>() as u64;
    }
    (expiries, first_wave(expiring, all_expiring, now))
}

/// `expiring` is sorted by deadline.
fn first_wave(mut expiring: Vec<Expiring>, all_expiring: f32, now: u64) -> Option<Wave> {
    let mut keys_before = vec![0.0];
    for key in &expiring {
        keys_before.push(keys_before[keys_before.len() - 1] + key.sample.amount.keys);
    }
    let index_of = |time: u64| expiring.partition_point(|key| key.deadline < time);
    let keys = |from: u64, to: u64| keys_before[index_of(to)] - keys_before[index_of(from)];
    let within = |start: u64| keys(start, start + WAVE_MS);
    let is_wave = |&start: &u64| {
        let around = keys(start.saturating_sub(WAVE_MS), start).max(within(start + WAVE_MS));
        within(start) >= MIN_KEYS.max(MIN_SHARE * all_expiring).max(STEEPNESS * around)
    };
    let starts = || {
        expiring.iter().map(|key| key.deadline).take_while(|&start| start < now + HORIZON_MS).filter(is_wave)
    };
    let first = starts().next()?;
    let start = starts()
        .take_while(|&start| start < first + WAVE_MS)
        .max_by(|&a, &b| within(a).total_cmp(&within(b)))?;
    let keys = within(start);
    let wave = index_of(start)..index_of(start + WAVE_MS);
    let time =
        expiring[index_of(start.saturating_sub(WAVE_MS)).midpoint(index_of(start + 2 * WAVE_MS))].deadline;

    let mut samples: Vec<_> = expiring.drain(wave).map(|key| key.sample).collect();
    let is_loaded = samples.iter().map(|sample| sample.amount.loaded).sum::<f32>() > keys / 2.0;
    let shares = Shares::of(&mut samples, &Shares::default());
    let leading =
        shares.list.iter().filter(|share| share.amount.keys > keys / 2.0 && *share.name != *NO_PREFIX);
    let prefix = leading.max_by_key(|share| share.name.len()).map(|share| share.name.to_string());
    Some(Wave { time, keys, all_expiring, prefix, is_loaded })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stretch is a prefix, its keys in hundreds, and the seconds between which they expire.
    fn wave(stretches: &[(&str, u64, u64, u64)]) -> Option<(u64, String)> {
        let amount = Amount { bytes: 100.0, keys: 100.0, ..Amount::default() };
        let mut expiring = Vec::new();
        for &(prefix, count, from, to) in stretches {
            let deadline = |index| from * 1000 + (to - from) * 1000 * index / count;
            expiring.extend((0..count).map(|index| Expiring {
                deadline: deadline(index),
                sample: Sample::new(format!("{prefix}{index}").as_bytes(), amount),
            }));
        }
        expiring.sort_by_key(|key| key.deadline);
        let all = expiring.len() as f32 * 100.0;
        first_wave(expiring, all, 0).map(|wave| (wave.time / 1000, wave.prefix.unwrap()))
    }

    #[test]
    fn a_wave_stands_out_from_what_expires_around_it() {
        assert_eq!(wave(&[("cart:", 300, 0, 600), ("page:", 100, 60, 61)]), Some((60, "page:".into())));
        assert_eq!(wave(&[("late:", 300, 200, 200), ("soon:", 100, 30, 30)]), Some((30, "soon:".into())));
    }

    #[test]
    fn keys_that_are_spread_out_few_or_far_off_make_no_wave() {
        assert_eq!(wave(&[("steady:", 500, 0, 20)]), None);
        assert_eq!(wave(&[("jittered:", 500, 270, 300)]), None);
        assert_eq!(wave(&[("few:", 40, 60, 60)]), None);
        assert_eq!(wave(&[("far:", 500, 400, 400)]), None);
    }
}
