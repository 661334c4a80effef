//! A vector that grows and shrinks without ever copying more than a chunk.

use std::ops::{Index, IndexMut};

use tidewall_store::heap_size;

const CHUNK: usize = 512;

/// Every chunk but the last is full, and none is empty.
#[derive(Clone)]
pub(crate) struct Chunks<T>(Vec<Vec<T>>);

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Chunks<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * CHUNK + last.len())
    }

    pub(crate) fn memory(&self) -> usize {
        let Some(last) = self.0.last() else { return 0 };
        heap_size(self.0.capacity() * size_of::<Vec<T>>())
            + heap_size(CHUNK * size_of::<T>()) * (self.0.len() - 1)
            + heap_size(last.capacity() * size_of::<T>())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.0.iter().flatten()
    }

    #[inline]
    pub(crate) fn push(&mut self, item: T) {
        let len = self.len();
        let spare = self.spare();
        if len.is_multiple_of(CHUNK) {
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact(self.0.len().max(1));
            }
            self.0.push(Vec::new());
        }
        let last = &mut self.0[len / CHUNK];
        if last.len() == last.capacity() {
            last.reserve_exact(spare.min(CHUNK - last.len()));
        }
        last.push(item);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let spare = self.spare();
        let last = self.0.last_mut()?;
        let item = last.pop();
        if last.is_empty() {
            self.0.pop();
            if self.0.len() <= self.0.capacity() / 4 {
                self.0.shrink_to(2 * self.0.len());
            }
        } else if last.capacity() - last.len() > 2 * spare {
            last.shrink_to(last.len() + spare);
        }
        item
    }

    /// How many unused places are worth holding.
    #[inline]
    fn spare(&self) -> usize {
        self.len() / 8 + 2
    }
}

impl<T> Index<usize> for Chunks<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.0[index / CHUNK][index % CHUNK]
    }
}

impl<T> IndexMut<usize> for Chunks<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.0[index / CHUNK][index % CHUNK]
    }
}
