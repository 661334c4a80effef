//! The keys of one load, bound as a plan says.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use hashbrown::HashTable;
use tidewall_shield::{Placeholder, PlaceholderKind, SourceKey};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::source::Source;
use super::{Cell, Param, Parameter};

/// The distinct keys that the plan's types can hold.
pub(super) struct Batch {
    keys: Vec<Key>,
    /// Every key's parts, each followed by its length. Rows are matched against this one copy, which stays in the cache.
    parts: Vec<u8>,
    /// The same number for each key.
    params: Vec<Param>,
    kinds: Vec<PlaceholderKind>,
    positions: HashTable<u32>,
    seed: u64,
}

struct Key {
    parts: Range<usize>,
    hash: u64,
    /// Of the whole key.
    len: usize,
}

impl Batch {
    /// Also gives the position of each of `keys`, unless no row can answer it.
    pub fn new(source: &Source, parameters: &[Parameter], keys: &[SourceKey]) -> (Self, Vec<Option<usize>>) {
        let mut batch = Self {
            keys: Vec::with_capacity(keys.len()),
            parts: Vec::new(),
            params: Vec::with_capacity(keys.len() * parameters.len()),
            kinds: source.key.placeholders().iter().map(Placeholder::kind).collect(),
            positions: HashTable::with_capacity(keys.len()),
            seed: RandomState::new().hash_one(()),
        };
        let positions = keys.iter().map(|key| batch.add(source, parameters, key)).collect();
        (batch, positions)
    }

    fn add(&mut self, source: &Source, parameters: &[Parameter], key: &SourceKey) -> Option<usize> {
        let start = self.parts.len();
        for part in key.parts() {
            self.parts.extend_from_slice(part);
            self.parts.extend_from_slice(&part.len().to_le_bytes());
        }
        let hash = xxh3_64_with_seed(&self.parts[start..], self.seed);
        let known = self.find(hash, &self.parts[start..]);
        if known.is_some() || source.bind(parameters, key, &mut self.params).is_none() {
            self.parts.truncate(start);
            self.params.truncate(self.keys.len() * parameters.len());
            return known;
        }
        let position = self.keys.len();
        self.keys.push(Key { parts: start..self.parts.len(), hash, len: key.as_bytes().len() });
        self.positions.insert_unique(hash, position as u32, |&index| self.keys[index as usize].hash);
        Some(position)
    }

    fn find(&self, hash: u64, parts: &[u8]) -> Option<usize> {
        let is_match = |&index: &u32| self.parts[self.keys[index as usize].parts.clone()] == *parts;
        self.positions.find(hash, is_match).map(|&index| index as usize)
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// The position of the key that a row's key columns give. `scratch` spares each row an allocation.
    pub fn position(&self, key: &[Cell], scratch: &mut Vec<u8>) -> Option<usize> {
        scratch.clear();
        for (cell, &kind) in key.iter().zip(&self.kinds) {
            let start = scratch.len();
            cell.write_key_text(scratch)?;
            if kind == PlaceholderKind::Uuid {
                let value = scratch.split_off(start);
                scratch.extend_from_slice(&kind.spell(&value));
            }
            let len = scratch.len() - start;
            scratch.extend_from_slice(&len.to_le_bytes());
        }
        self.find(xxh3_64_with_seed(scratch, self.seed), scratch)
    }

    pub fn bytes_of(&self, group: Range<usize>) -> usize {
        self.keys[group].iter().map(|key| key.len).sum()
    }

    pub fn params_of(&self, group: Range<usize>) -> Vec<Param> {
        let width = self.params.len() / self.keys.len();
        self.params[group.start * width..group.end * width].to_vec()
    }
}
