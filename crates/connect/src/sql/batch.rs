//! The keys of one load, bound as a plan says.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::ops::Range;

use hashbrown::HashTable;
use tidewall_shield::{Placeholder, PlaceholderKind, SourceKey};

use super::source::Source;
use super::{Cell, Param, Parameter};

/// The distinct keys that the plan's types can hold.
pub(super) struct Batch {
    keys: Vec<SourceKey>,
    /// The same number for each key.
    params: Vec<Param>,
    kinds: Vec<PlaceholderKind>,
    positions: HashTable<u32>,
    hasher: RandomState,
}

impl Batch {
    /// Also gives the position of each of `keys`, unless no row can answer it.
    pub fn new(source: &Source, parameters: &[Parameter], keys: &[SourceKey]) -> (Self, Vec<Option<usize>>) {
        let mut batch = Self {
            keys: Vec::with_capacity(keys.len()),
            params: Vec::with_capacity(keys.len() * parameters.len()),
            kinds: source.key.placeholders().iter().map(Placeholder::kind).collect(),
            positions: HashTable::with_capacity(keys.len()),
            hasher: RandomState::new(),
        };
        let positions = keys.iter().map(|key| batch.add(source, parameters, key)).collect();
        (batch, positions)
    }

    fn add(&mut self, source: &Source, parameters: &[Parameter], key: &SourceKey) -> Option<usize> {
        let keys = &mut self.keys;
        let hasher = &self.hasher;
        let hash = hash_of(hasher, key.parts());
        if let Some(&known) = self.positions.find(hash, |&index| keys[index as usize] == *key) {
            return Some(known as usize);
        }
        if source.bind(parameters, key, &mut self.params).is_none() {
            self.params.truncate(keys.len() * parameters.len());
            return None;
        }
        let position = keys.len();
        keys.push(key.clone());
        self.positions
            .insert_unique(hash, position as u32, |&index| hash_of(hasher, keys[index as usize].parts()));
        Some(position)
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// The position of the key that a row's key columns give.
    pub fn position(&self, key: &[Cell]) -> Option<usize> {
        let values: Vec<_> = key.iter().map(Cell::key_text).collect::<Option<_>>()?;
        let parts: Vec<_> = self.kinds.iter().zip(&values).map(|(kind, value)| kind.spell(value)).collect();
        let parts = parts.iter().map(|part| &**part);
        let is_match = |&index: &u32| self.keys[index as usize].parts().eq(parts.clone());
        self.positions.find(hash_of(&self.hasher, parts.clone()), is_match).map(|&index| index as usize)
    }

    pub fn bytes_of(&self, group: Range<usize>) -> usize {
        self.keys[group].iter().map(|key| key.as_bytes().len()).sum()
    }

    pub fn params_of(&self, group: Range<usize>) -> Vec<Param> {
        let width = self.params.len() / self.keys.len();
        self.params[group.start * width..group.end * width].to_vec()
    }
}

fn hash_of<'a>(hasher: &RandomState, parts: impl Iterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = hasher.build_hasher();
    for part in parts {
        hasher.write(part);
    }
    hasher.finish()
}
