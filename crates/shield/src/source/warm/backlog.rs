//! The keys that a warm-up has yet to load.

use std::collections::VecDeque;
use std::sync::Arc;

use tidewall_store::{Budget, Charge, Purpose};

const CHUNK: usize = 32 << 10;

/// Listed keys, each after its length, in chunks that are freed as they are used. A fleet shares the chunks as
/// they are, so their layout is a format.
pub(super) struct Backlog {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been used.
    read: usize,
    charge: Charge,
}

impl Backlog {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        Self { chunks: VecDeque::new(), read: 0, charge: budget.charge(Purpose::Pending, 0) }
    }

    pub(super) fn push(&mut self, key: &[u8]) {
        if self.chunks.back().is_none_or(|last| last.capacity() - last.len() < 4 + key.len()) {
            let chunk = Vec::with_capacity(CHUNK.max(4 + key.len()));
            self.charge.set(self.charge.bytes() + chunk.capacity());
            self.chunks.push_back(chunk);
        }
        if let Some(last) = self.chunks.back_mut() {
            last.extend((key.len() as u32).to_le_bytes().iter().chain(key));
        }
    }

    pub(super) fn pop(&mut self) -> Option<Vec<u8>> {
        let (len, rest) = self.chunks.front()?[self.read..].split_first_chunk()?;
        let (key, rest) = rest.split_at(u32::from_le_bytes(*len) as usize);
        let key = key.to_vec();
        self.read += 4 + key.len();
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
        let last = self.chunks.pop_back();
        self.free(last);
        true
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
