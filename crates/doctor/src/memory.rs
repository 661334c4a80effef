//! Where the memory is: by prefix, and in which big keys.

use std::cmp::Reverse;

use tidewall_store::{Entry, Kind, SampledEntry, SpaceId, Store, Value};

use crate::format;
use crate::prefixes::{Amount, Sample, Shares};
use crate::report::BigKey;

const SAMPLES: usize = 1024;
/// The first sample is all that the first half minute is compared with, so it is more thorough.
const FIRST_SAMPLES: usize = 4 * SAMPLES;
const MAX_BIG_KEYS: usize = 16;
const MIN_BIG_BYTES: usize = 1 << 10;
/// A longer key is not remembered.
pub(crate) const MAX_NAME_LEN: usize = 1 << 10;

/// Remembers the biggest keys that it has met, and measures them again for each point. So they count
/// exactly, whether or not a sample meets them again.
#[derive(Default)]
pub(crate) struct MemorySampler {
    round: usize,
    big: Vec<Tracked>,
    last: Shares,
}

struct Tracked {
    space: SpaceId,
    name: Box<[u8]>,
    bytes: usize,
}

fn amount(entry: Entry, is_loaded: bool, stands_for: f64) -> Amount {
    let bytes = (entry.memory() as f64 * stands_for) as f32;
    let without_ttl = if entry.deadline().is_none() { bytes } else { 0.0 };
    Amount { bytes, keys: stands_for as f32, without_ttl, loaded: if is_loaded { bytes } else { 0.0 } }
}

/// Keeps the key if it is among the biggest.
fn consider(big: &mut Vec<Tracked>, space: SpaceId, entry: Entry) {
    let name = entry.key();
    let bytes = entry.memory();
    let index = big.partition_point(|known| known.bytes >= bytes);
    if bytes >= MIN_BIG_BYTES && name.len() <= MAX_NAME_LEN && index < MAX_BIG_KEYS && !has(big, space, name)
    {
        big.truncate(MAX_BIG_KEYS - 1);
        big.insert(index, Tracked { space, name: name.into(), bytes });
    }
}

fn has(big: &[Tracked], space: SpaceId, name: &[u8]) -> bool {
    big.iter().any(|known| known.space == space && *known.name == *name)
}

impl MemorySampler {
    /// For a key that is met in another way. A collection that grows fast is a hot key.
    pub fn consider(&mut self, space: SpaceId, entry: Entry) {
        consider(&mut self.big, space, entry);
    }

    pub fn sample(&mut self, store: &Store, now: u64) -> (Shares, Vec<BigKey>) {
        let mut samples = Vec::new();
        let (measured, shown) = self.measure_big(store, now, &mut samples);
        let count = if self.round == 0 { FIRST_SAMPLES } else { SAMPLES };
        let outsized = store.budget().used() / MAX_BIG_KEYS;
        store.sample_by_memory(count, self.round, |SampledEntry { entry, space, is_loaded, stands_for }| {
            if entry.memory() >= MIN_BIG_BYTES {
                if has(&measured, space, entry.key()) {
                    return;
                }
                consider(&mut self.big, space, entry);
            }
            // There cannot be many that are so large.
            let stands_for = if entry.memory() > outsized { 1.0 } else { stands_for };
            samples.push(Sample::new(entry.key(), amount(entry, is_loaded, stands_for)));
        });
        self.round += 1;
        self.last = Shares::of(&mut samples, &self.last);
        (self.last.clone(), shown)
    }

    /// Forgets the big keys that are gone, and adds the others to the sample.
    fn measure_big(
        &mut self,
        store: &Store,
        now: u64,
        samples: &mut Vec<Sample>,
    ) -> (Vec<Tracked>, Vec<BigKey>) {
        let mut measured = Vec::new();
        let mut shown = Vec::new();
        for Tracked { space, name, .. } in std::mem::take(&mut self.big) {
            let Some(db) = store.database_of(space) else { continue };
            let key = store.key(space, &name);
            let locked = store.lock(&[key], now);
            let Some(entry) = locked.entry(&key).filter(|entry| entry.memory() >= MIN_BIG_BYTES) else {
                continue;
            };
            let bytes = entry.memory();
            let kind = type_name(entry.value());
            let expires_in_ms = entry.deadline().map(|deadline| deadline - now);
            samples.push(Sample::new(&name, amount(entry, entry.stored_at().is_some(), 1.0)));
            self.consider(space, entry);
            drop(locked);
            shown.push(BigKey { key: format::key(&name), db, kind, bytes: bytes as u64, expires_in_ms });
            measured.push(Tracked { space, name, bytes });
        }
        shown.sort_by_key(|big| Reverse(big.bytes));
        (measured, shown)
    }
}

fn type_name(value: Value) -> &'static str {
    match value {
        Value::Text(_) => "string",
        Value::Filter(_) => "MBbloom--",
        Value::Collection(Kind::Hash) => "hash",
        Value::Collection(Kind::List) => "list",
        Value::Collection(Kind::Set) => "set",
        Value::Collection(Kind::SortedSet) => "zset",
        Value::Collection(Kind::Stream) => "stream",
    }
}

#[cfg(test)]
mod tests {
    use tidewall_store::StoreOptions;

    use super::*;

    fn store() -> Store {
        fastrand::seed(1);
        let mut options = StoreOptions::default();
        options.threads = 2;
        options.seed = Some(1);
        Store::new(&options)
    }

    /// Gives the bytes that the keys take.
    fn fill(store: &Store, prefix: &str, count: usize, len: usize) -> f32 {
        let value = vec![b'v'; len];
        let put = |index| {
            let name = format!("{prefix}{index}");
            let key = store.key(store.database(0).unwrap(), name.as_bytes());
            let mut locked = store.lock(&[key], 0);
            locked.put(&key, &value, None).unwrap();
            locked.peek(&key).unwrap().memory()
        };
        (0..count).map(put).sum::<usize>() as f32
    }

    #[test]
    fn prefixes_are_estimated_by_their_bytes_and_a_few_huge_keys_exactly() {
        let store = store();
        let small = fill(&store, "small:", 60_000, 20);
        let large = fill(&store, "large:", 400, 9000);
        let huge = fill(&store, "huge:", 3, 1 << 20);
        let mut memory_sampler = MemorySampler::default();
        memory_sampler.sample(&store, 0);
        for _ in 0..10 {
            let (shares, big) = memory_sampler.sample(&store, 0);
            let error = |name, truth: f32| (shares.get(name).unwrap().amount.bytes / truth - 1.0).abs();
            assert!(error("small:", small) < 0.05 && error("large:", large) < 0.05, "{shares:?}");
            assert!(error("huge:", huge) < 1e-6);
            assert!(big[..3].iter().all(|big| big.key.starts_with("huge:")));
        }
    }

    #[test]
    fn a_huge_key_is_found_among_more_long_ones_than_one_sample_can_weigh() {
        let store = store();
        let huge = fill(&store, "huge:", 1, 8 << 20);
        // A long name is the cheapest way not to be packed.
        let long = fill(&store, &format!("long:{}", "0".repeat(2100)), 10_000, 1);
        let mut memory_sampler = MemorySampler::default();
        let (shares, big) = (0..5).map(|_| memory_sampler.sample(&store, 0)).last().unwrap();
        assert_eq!((&*big[0].key, shares.get("huge:").unwrap().amount.bytes), ("huge:0", huge));
        assert!((shares.get("long:").unwrap().amount.bytes / long - 1.0).abs() < 0.05);
        let mut visits = 0;
        store.sample_by_memory(SAMPLES, 0, |_| visits += 1);
        assert!(visits <= SAMPLES + 16);
    }
}
