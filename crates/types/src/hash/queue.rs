//! The deadlines of a large hash's fields, by position and earliest first.

use crate::members::Chunks;

const NO_PLACE: u32 = u32::MAX;

/// A binary heap that knows where each field is in it.
#[derive(Clone, Default)]
pub(super) struct Queue {
    heap: Chunks<Timed>,
    /// For each field's position, its place in the heap. Those past the end have none.
    places: Chunks<u32>,
}

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Timed {
    deadline: u64,
    position: u32,
}

impl Queue {
    pub(super) const BYTES_PER_POSITION: usize = size_of::<u32>();
    pub(super) const BYTES_PER_DEADLINE: usize = size_of::<Timed>() + Self::BYTES_PER_POSITION;

    pub(super) fn len(&self) -> usize {
        self.heap.len()
    }

    /// How many positions it has room for.
    pub(super) fn positions(&self) -> usize {
        self.places.len()
    }

    pub(super) fn memory(&self) -> usize {
        self.heap.memory() + self.places.memory()
    }

    /// The earliest deadline, and its field's position.
    pub(super) fn first(&self) -> Option<(u64, usize)> {
        (self.len() > 0).then(|| (self.heap[0].deadline, self.heap[0].position as usize))
    }

    /// It starts among the leaves, which have the latest deadlines.
    pub(super) fn are_all_before(&self, now: u64) -> bool {
        (0..self.len()).rev().all(|place| self.heap[place].deadline < now)
    }

    pub(super) fn get(&self, position: usize) -> Option<u64> {
        self.place_of(position).map(|place| self.heap[place].deadline)
    }

    pub(super) fn set(&mut self, position: usize, deadline: u64) {
        while self.places.len() <= position {
            self.places.push(NO_PLACE);
        }
        let timed = Timed { deadline, position: position as u32 };
        let place = self.place_of(position).unwrap_or_else(|| {
            self.heap.push(timed);
            self.heap.len() - 1
        });
        self.settle(place, timed);
    }

    pub(super) fn clear(&mut self, position: usize) {
        let Some(place) = self.place_of(position) else { return };
        self.places[position] = NO_PLACE;
        let last = self.heap.pop().expect("the field is in the heap");
        if place < self.len() {
            self.settle(place, last);
        }
    }

    /// Follows the removal of a field, whose gap the field at `last` has filled.
    pub(super) fn swap_remove(&mut self, position: usize, last: usize) {
        self.clear(position);
        if let Some(place) = self.place_of(last) {
            self.put(place, Timed { position: position as u32, ..self.heap[place] });
        }
        if self.places.len() > last {
            self.places.pop();
        }
    }

    fn place_of(&self, position: usize) -> Option<usize> {
        let place = (position < self.places.len()).then(|| self.places[position])?;
        (place != NO_PLACE).then_some(place as usize)
    }

    /// Puts `timed` at `place`, or above or below it as the order requires.
    fn settle(&mut self, mut place: usize, timed: Timed) {
        let deadline = timed.deadline;
        while place > 0 && self.heap[(place - 1) / 2].deadline > deadline {
            self.put(place, self.heap[(place - 1) / 2]);
            place = (place - 1) / 2;
        }
        let len = self.len();
        let children = |place: usize| 2 * place + 1..len.min(2 * place + 3);
        while let Some(child) = children(place).min_by_key(|&child| self.heap[child].deadline)
            && self.heap[child].deadline < deadline
        {
            self.put(place, self.heap[child]);
            place = child;
        }
        self.put(place, timed);
    }

    fn put(&mut self, place: usize, timed: Timed) {
        self.heap[place] = timed;
        self.places[timed.position as usize] = place as u32;
    }
}
