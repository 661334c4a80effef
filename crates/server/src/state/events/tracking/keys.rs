//! The table of keys that clients have read.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use tokio::time::Instant;

use smallvec::SmallVec;

/// An entry's share of the two trees, when their nodes are half full, and its allocation's rounding.
const BYTES_PER_KEY: usize = 192;
const BYTES_PER_READER: usize = 16;

/// Ordered by a keyed hash, so that the first entry after a random number is a random one.
#[derive(Default)]
pub(super) struct Keys {
    hasher: RandomState,
    entries: BTreeMap<u64, Entry>,
    lapses: BTreeSet<(Instant, u64)>,
    readers: usize,
    key_bytes: usize,
}

pub(super) struct Entry {
    pub key: Box<[u8]>,
    /// Clients' numbers, in order. Some may have stopped tracking.
    pub readers: SmallVec<[u64; 2]>,
    lapses_at: Option<Instant>,
}

impl Keys {
    /// Gives the entry of another key with the same hash, which has made way.
    pub(super) fn add(
        &mut self,
        key: &[u8],
        reader: u64,
        is_tracking: impl Fn(u64) -> bool,
    ) -> Option<Entry> {
        let hash = self.hasher.hash_one(key);
        let collides = self.entries.get(&hash).is_some_and(|entry| *entry.key != *key);
        let displaced = collides.then(|| self.take_hash(hash)).flatten();
        let Entry { readers, .. } = self.entries.entry(hash).or_insert_with(|| {
            self.key_bytes += key.len();
            Entry { key: key.into(), readers: SmallVec::new(), lapses_at: None }
        });
        if readers.binary_search(&reader).is_err() {
            self.readers -= readers.len();
            if readers.len() == readers.capacity() {
                readers.retain(|&mut reader| is_tracking(reader));
            }
            readers.insert(readers.partition_point(|&other| other < reader), reader);
            self.readers += readers.len();
        }
        displaced
    }

    /// Makes the key's entry lapse no later than `time`.
    pub(super) fn lapse_at(&mut self, key: &[u8], time: Instant) {
        let hash = self.hasher.hash_one(key);
        let Some(entry) = self.entries.get_mut(&hash) else { return };
        if entry.lapses_at.is_none_or(|old| time < old) {
            if let Some(old) = entry.lapses_at.replace(time) {
                self.lapses.remove(&(old, hash));
            }
            self.lapses.insert((time, hash));
        }
    }

    pub(super) fn take(&mut self, key: &[u8]) -> Option<Entry> {
        self.take_hash(self.hasher.hash_one(key))
    }

    pub(super) fn take_any(&mut self) -> Option<Entry> {
        let (&hash, _) = self.entries.range(fastrand::u64(..)..).chain(&self.entries).next()?;
        self.take_hash(hash)
    }

    pub(super) fn take_lapsed(&mut self, now: Instant) -> Option<Entry> {
        let &(_, hash) = self.lapses.first().filter(|(time, _)| *time <= now)?;
        self.take_hash(hash)
    }

    fn take_hash(&mut self, hash: u64) -> Option<Entry> {
        let entry = self.entries.remove(&hash)?;
        if let Some(time) = entry.lapses_at {
            self.lapses.remove(&(time, hash));
        }
        self.readers -= entry.readers.len();
        self.key_bytes -= entry.key.len();
        Some(entry)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn readers(&self) -> usize {
        self.readers
    }

    pub(super) fn has_lapses(&self) -> bool {
        !self.lapses.is_empty()
    }

    pub(super) fn memory(&self) -> usize {
        self.len() * BYTES_PER_KEY + self.key_bytes + self.readers * BYTES_PER_READER
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_table_agrees_with_a_map_of_sets() {
        let mut rng = fastrand::Rng::with_seed(1);
        let start = Instant::now();
        let mut keys = Keys::default();
        let mut model = BTreeMap::<u8, (BTreeSet<u64>, u64)>::new();
        for _ in 0..20_000 {
            let key = rng.u8(..30);
            let reader = rng.u64(..9);
            let time = rng.u64(..100);
            let instant = start + Duration::from_secs(time);
            let taken = match rng.u8(..12) {
                0 => keys.take_any(),
                1 => {
                    assert_eq!(keys.take(&[key]).is_some(), model.remove(&key).is_some());
                    None
                }
                2 => {
                    let earliest = model.values().map(|entry| entry.1).min().filter(|&due| due <= time);
                    let taken = keys.take_lapsed(instant);
                    assert_eq!(taken.as_ref().map(|entry| model[&entry.key[0]].1), earliest);
                    taken
                }
                3 | 4 => {
                    keys.lapse_at(&[key], instant);
                    model.entry(key).and_modify(|entry| entry.1 = entry.1.min(time));
                    None
                }
                _ => {
                    model.entry(key).or_insert((BTreeSet::new(), u64::MAX)).0.insert(reader);
                    keys.add(&[key], reader, |_| true)
                }
            };
            if let Some(entry) = taken {
                assert!(entry.readers.iter().eq(&model.remove(&entry.key[0]).unwrap().0));
            }
            let readers = model.values().map(|entry| entry.0.len()).sum();
            assert_eq!((keys.len(), keys.readers()), (model.len(), readers));
        }
    }
}
