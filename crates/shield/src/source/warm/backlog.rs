//! The keys that a warm-up has yet to load.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use tidewall_store::{Budget, Charge, Purpose};

const CHUNK: usize = 32 << 10;

/// Listed keys, each after its length, in chunks that are freed as they are used. A fleet shares the chunks as
/// they are, so their layout is a format.
pub(super) struct Backlog {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been used.
    read: usize,
    len: usize,
    charge: Charge,
}

impl Backlog {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        Self { chunks: VecDeque::new(), read: 0, len: 0, charge: budget.charge(Purpose::Pending, 0) }
    }

    /// The bytes that a key takes here.
    pub(super) fn weight(key: &[u8]) -> usize {
        4 + key.len()
    }

    pub(super) fn push(&mut self, key: &[u8]) {
        if self.chunks.back().is_none_or(|last| last.capacity() - last.len() < 4 + key.len()) {
            let chunk = Vec::with_capacity(CHUNK.max(4 + key.len()));
            self.charge.set(self.charge.bytes() + chunk.capacity());
            self.chunks.push_back(chunk);
        }
        if let Some(last) = self.chunks.back_mut() {
            last.extend((key.len() as u32).to_le_bytes().iter().chain(key));
            self.len += 1;
        }
    }

    /// Takes the first keys of `other`, up to about `bytes` of them.
    pub(super) fn append(&mut self, mut other: Self, mut bytes: usize) {
        while let Some(key) = other.pop()
            && let Some(rest) = bytes.checked_sub(Self::weight(&key))
        {
            self.push(&key);
            bytes = rest;
        }
    }

    pub(super) fn pop(&mut self) -> Option<Vec<u8>> {
        let (len, rest) = self.chunks.front()?[self.read..].split_first_chunk()?;
        let (key, rest) = rest.split_at(u32::from_le_bytes(*len) as usize);
        let key = key.to_vec();
        self.read += 4 + key.len();
        self.len -= 1;
        if rest.is_empty() {
            self.read = 0;
            let used = self.chunks.pop_front();
            self.free(used);
        }
        Some(key)
    }

    /// Gives up the least wanted keys, to make room for the values of the others.
    pub(super) fn drop_last_chunk(&mut self) -> bool {
        if self.chunks.len() <= 1 {
            return false;
        }
        self.len = self.len_before_last_chunk();
        let last = self.chunks.pop_back();
        self.free(last);
        true
    }

    pub(super) fn len_before_last_chunk(&self) -> usize {
        match self.chunks.back() {
            Some(last) if self.chunks.len() > 1 => self.len - keys_in(last).count(),
            _ => 0,
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [self.read].into_iter().chain(iter::repeat(0));
        self.chunks.iter().zip(starts).flat_map(|(chunk, start)| keys_in(&chunk[start..]))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub(super) fn chunks(&mut self) -> &[Vec<u8>] {
        self.chunks.make_contiguous()
    }

    fn free(&mut self, chunk: Option<Vec<u8>>) {
        if let Some(chunk) = chunk {
            self.charge.set(self.charge.bytes() - chunk.capacity());
        }
    }
}

fn keys_in(mut chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let (len, rest) = chunk.split_first_chunk()?;
        let (key, rest) = rest.split_at(u32::from_le_bytes(*len) as usize);
        chunk = rest;
        Some(key)
    })
}
