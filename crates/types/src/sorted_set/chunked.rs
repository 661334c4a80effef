//! An array that grows and shrinks by small steps, so that no push copies or reserves much.

use std::ops::{Index, IndexMut};

use tidewall_store::heap_size;

const CHUNK: usize = 512;

/// Every chunk but the last is full, and none is empty.
#[derive(Clone)]
pub(super) struct Chunked<T>(Vec<Vec<T>>);

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Chunked<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * CHUNK + last.len())
    }

    pub fn push(&mut self, item: T) {
        match self.0.last_mut().filter(|last| last.len() < CHUNK) {
            None => self.0.push(vec![item]),
            Some(last) => {
                if last.len() == last.capacity() {
                    last.reserve_exact((last.len() / 2).max(4).min(CHUNK - last.len()));
                }
                last.push(item);
            }
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let last = self.0.last_mut()?;
        let item = last.pop();
        if last.is_empty() {
            self.0.pop();
            shrink_if_sparse(&mut self.0);
        } else {
            shrink_if_sparse(last);
        }
        item
    }

    pub fn memory(&self) -> usize {
        let Some(last) = self.0.last() else { return 0 };
        heap_size(self.0.capacity() * size_of::<Vec<T>>())
            + (self.0.len() - 1) * heap_size(CHUNK * size_of::<T>())
            + heap_size(last.capacity() * size_of::<T>())
    }
}

fn shrink_if_sparse<T>(items: &mut Vec<T>) {
    if items.len() < items.capacity() / 4 {
        items.shrink_to(2 * items.len());
    }
}

impl<T> Index<u32> for Chunked<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.0[index as usize / CHUNK][index as usize % CHUNK]
    }
}

impl<T> IndexMut<u32> for Chunked<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.0[index as usize / CHUNK][index as usize % CHUNK]
    }
}
