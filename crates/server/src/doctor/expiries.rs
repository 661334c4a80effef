//! When keys will expire, and whether many will at once.

use tidewall_store::{Sighting, Store};

use super::picture::Expiries;
use super::prefixes::{Amount, NO_PREFIX, Sample, Shares};

const SAMPLES: usize = 512;
const STEP_MS: u64 = 10_000;
const STEPS: usize = 60;
/// How far ahead a wave is looked for.
const HORIZON_MS: u64 = 300_000;
pub(super) const WAVE_MS: u64 = 10_000;
const LEAST_KEYS: f32 = 5000.0;
/// Of all the keys that have a TTL.
const LEAST_SHARE: f32 = 0.1;
/// How many times as many keys expire in a wave as in the time before it, and in the time after.
const STEEPNESS: f32 = 4.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Wave {
    /// The median of the deadlines in it and around it.
    pub at: u64,
    pub keys: f32,
    pub all_expiring: f32,
    /// The prefix of most of its keys.
    pub prefix: Option<String>,
    /// Whether origins gave most of them.
    pub is_loaded: bool,
}

/// A sample whose `bytes` count keys, and its deadline.
type Due = (u64, Sample);

pub(super) fn look(store: &Store, now: u64) -> (Expiries, Option<Wave>) {
    let mut expiries = Expiries { from: now, step_ms: STEP_MS, keys: vec![0; STEPS] };
    let mut dues = Vec::new();
    let mut all_expiring = 0.0;
    store.sample_expiring(SAMPLES, |Sighting { entry, is_loaded, stands_for, .. }| {
        let Some(deadline) = entry.deadline().filter(|&deadline| deadline >= now) else { return };
        let keys = stands_for as f32;
        all_expiring += keys;
        if deadline - now < STEP_MS * STEPS as u64 {
            let loaded = if is_loaded { keys } else { 0.0 };
            dues.push((
                deadline,
                Sample::new(entry.key(), Amount { bytes: keys, keys, lasting: 0.0, loaded }),
            ));
        }
    });
    dues.sort_unstable_by_key(|due| due.0);
    let step_of = |due: &Due| ((due.0 - now) / STEP_MS) as usize;
    for step in dues.chunk_by(|a, b| step_of(a) == step_of(b)) {
        expiries.keys[step_of(&step[0])] = step.iter().map(|due| due.1.amount.keys).sum::<f32>() as u64;
    }
    (expiries, first_wave(dues, all_expiring, now))
}

/// `dues` are in order.
fn first_wave(mut dues: Vec<Due>, all_expiring: f32, now: u64) -> Option<Wave> {
    let mut keys_before = vec![0.0];
    dues.iter().for_each(|due| keys_before.push(keys_before[keys_before.len() - 1] + due.1.amount.keys));
    let place = |time: u64| dues.partition_point(|due| due.0 < time);
    let keys = |from: u64, to: u64| keys_before[place(to)] - keys_before[place(from)];
    let within = |start: u64| keys(start, start + WAVE_MS);
    let is_wave = |&start: &u64| {
        let around = keys(start.saturating_sub(WAVE_MS), start).max(within(start + WAVE_MS));
        within(start) >= LEAST_KEYS.max(LEAST_SHARE * all_expiring).max(STEEPNESS * around)
    };
    let starts =
        || dues.iter().map(|due| due.0).take_while(|&start| start < now + HORIZON_MS).filter(is_wave);
    let first = starts().next()?;
    let start = starts()
        .take_while(|&start| start < first + WAVE_MS)
        .max_by(|&a, &b| within(a).total_cmp(&within(b)))?;
    let keys = within(start);
    let wave = place(start)..place(start + WAVE_MS);
    let at = dues[place(start.saturating_sub(WAVE_MS)).midpoint(place(start + 2 * WAVE_MS))].0;

    let mut samples: Vec<_> = dues.drain(wave).map(|due| due.1).collect();
    let is_loaded = samples.iter().map(|sample| sample.amount.loaded).sum::<f32>() > keys / 2.0;
    let shares = Shares::of(&mut samples, &Shares::default());
    let leading =
        shares.list.iter().filter(|share| share.amount.keys > keys / 2.0 && *share.name != *NO_PREFIX);
    let prefix = leading.max_by_key(|share| share.name.len()).map(|share| share.name.to_string());
    Some(Wave { at, keys, all_expiring, prefix, is_loaded })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stretch is a prefix, its keys in hundreds, and the seconds between which they expire.
    fn wave(stretches: &[(&str, u64, u64, u64)]) -> Option<(u64, String)> {
        let amount = Amount { bytes: 100.0, keys: 100.0, ..Amount::default() };
        let mut dues = Vec::new();
        for &(prefix, count, from, to) in stretches {
            let deadline = |at| from * 1000 + (to - from) * 1000 * at / count;
            dues.extend(
                (0..count).map(|at| (deadline(at), Sample::new(format!("{prefix}{at}").as_bytes(), amount))),
            );
        }
        dues.sort_by_key(|due| due.0);
        let all = dues.len() as f32 * 100.0;
        first_wave(dues, all, 0).map(|wave| (wave.at / 1000, wave.prefix.unwrap()))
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
