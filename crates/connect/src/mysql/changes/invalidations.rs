//! What transactions will invalidate when they commit, held in bounded memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::follow::MAX_TRACED_ROWS;

/// For one source in one transaction, and for all prepared transactions together.
const MAX_KEY_BYTES: usize = 4 << 20;
/// The bytes counted for a prepared transaction, in addition to its keys.
const PREPARED_OVERHEAD: usize = 1024;

/// The keys and the whole sources that one transaction invalidates.
#[derive(Default)]
pub(super) struct Invalidations {
    flushed: BTreeSet<usize>,
    keys_by_source: BTreeMap<usize, Keys>,
}

#[derive(Default)]
struct Keys {
    rows: usize,
    bytes: Vec<u8>,
    lens: Vec<usize>,
}

impl Invalidations {
    pub fn flush(&mut self, sources: impl IntoIterator<Item = usize>) {
        for source in sources {
            self.flushed.insert(source);
            self.keys_by_source.remove(&source);
        }
    }

    pub fn flushes(&self, source: usize) -> bool {
        self.flushed.contains(&source)
    }

    pub fn count_row(&mut self, source: usize) {
        self.update_keys(source, |keys| keys.rows += 1);
    }

    pub fn add_key(&mut self, source: usize, key: &[u8]) {
        self.update_keys(source, |keys| {
            keys.bytes.extend_from_slice(key);
            keys.lens.push(key.len());
        });
    }

    pub fn flushed(&self) -> impl Iterator<Item = usize> {
        self.flushed.iter().copied()
    }

    pub fn keys(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.keys_by_source.iter().flat_map(|(&source, keys)| {
            let mut rest = keys.bytes.as_slice();
            keys.lens.iter().filter_map(move |&len| Some((source, rest.split_off(..len)?)))
        })
    }

    fn update_keys(&mut self, source: usize, add: impl FnOnce(&mut Keys)) {
        if !self.flushes(source) {
            let keys = self.keys_by_source.entry(source).or_default();
            add(keys);
            if keys.rows > MAX_TRACED_ROWS || keys.size() > MAX_KEY_BYTES {
                self.flush([source]);
            }
        }
    }

    fn size(&self) -> usize {
        PREPARED_OVERHEAD + self.keys_by_source.values().map(Keys::size).sum::<usize>()
    }
}

impl Keys {
    fn size(&self) -> usize {
        self.bytes.len() + size_of_val(self.lens.as_slice())
    }
}

/// XA transactions, whose rows are logged when they are prepared. It is always safe to forget one,
/// because the commit of one that is unknown invalidates every source.
#[derive(Default)]
pub(super) struct Prepared {
    by_id: HashMap<String, Invalidations>,
    size: usize,
}

impl Prepared {
    pub fn insert(&mut self, id: String, invalidations: Invalidations) {
        self.size += invalidations.size();
        self.by_id.insert(id, invalidations);
        if self.size > MAX_KEY_BYTES {
            *self = Self::default();
        }
    }

    pub fn remove(&mut self, id: &str) -> Option<Invalidations> {
        let invalidations = self.by_id.remove(id)?;
        self.size -= invalidations.size();
        Some(invalidations)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_keys_give_way_to_a_flush_of_their_source_alone() {
        let mut invalidations = Invalidations::default();
        invalidations.add_key(0, b"short");
        for _ in 0..5 {
            invalidations.add_key(1, &vec![b'x'; 1 << 20]);
        }
        assert_eq!(invalidations.flushed().collect::<Vec<_>>(), [1]);
        assert_eq!(invalidations.keys().collect::<Vec<_>>(), [(0, &b"short"[..])]);
    }

    #[test]
    fn transactions_that_are_never_completed_do_not_pile_up() {
        let mut prepared = Prepared::default();
        for id in 0..100_000 {
            prepared.insert(id.to_string(), Invalidations::default());
        }
        assert!(prepared.by_id.len() <= MAX_KEY_BYTES / PREPARED_OVERHEAD);
    }
}
