//! What a connection holds between reads: input that has not run, and output that the client has not taken. An idle
//! connection holds nothing.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::Buf;
use tidewall_resp::Chunk;

#[derive(Default)]
pub(super) struct InputBuffer {
    bytes: Vec<u8>,
    start: usize,
}

impl InputBuffer {
    #[inline]
    pub(super) fn as_slice(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    /// The capacity to take for `more` bytes. It grows with what has come, and stops at what was `announced`.
    pub(super) fn capacity_for(&self, more: usize, announced: usize) -> usize {
        let needed = self.as_slice().len() + more;
        match self.bytes.len() + more <= self.bytes.capacity() {
            true => self.bytes.capacity(),
            // The last step is a long one, so that most of a large value is never copied.
            false if announced > 8 * needed => 2 * needed,
            false if announced > needed => announced + 1024,
            false if self.bytes.is_empty() => needed,
            false => needed + needed / 4,
        }
    }

    pub(super) fn push(&mut self, more: &[u8], capacity: usize) {
        if self.bytes.len() + more.len() > self.bytes.capacity() {
            self.reallocate(capacity);
        }
        self.bytes.extend_from_slice(more);
    }

    #[inline]
    pub(super) fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start > self.bytes.capacity() / 4 * 3 || self.start == self.bytes.len() {
            self.reallocate(self.as_slice().len());
        }
    }

    fn reallocate(&mut self, capacity: usize) {
        self.bytes.drain(..std::mem::take(&mut self.start));
        self.bytes.shrink_to(capacity);
        self.bytes.reserve_exact(capacity - self.bytes.len());
    }
}

#[derive(Default)]
pub(super) struct OutputQueue {
    /// Each with the memory that it keeps until the last of it is sent.
    chunks: VecDeque<(Chunk, usize)>,
    len: usize,
    memory: usize,
}

impl OutputQueue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    pub(super) fn push(&mut self, chunk: Chunk) {
        let memory = 128 + if chunk.is_shared { 0 } else { chunk.bytes.len() };
        self.len += chunk.bytes.len();
        self.memory += memory;
        self.chunks.push_back((chunk, memory));
    }

    pub(super) fn slices(&self) -> Vec<IoSlice<'_>> {
        self.chunks.iter().take(64).map(|(chunk, _)| IoSlice::new(&chunk.bytes)).collect()
    }

    pub(super) fn consume(&mut self, mut sent: usize) {
        self.len -= sent;
        while let Some((chunk, memory)) = self.chunks.pop_front_if(|(chunk, _)| chunk.bytes.len() <= sent) {
            sent -= chunk.bytes.len();
            self.memory -= memory;
        }
        match self.chunks.front_mut() {
            Some((chunk, _)) => chunk.bytes.advance(sent),
            None => self.chunks = VecDeque::new(),
        }
    }
}
