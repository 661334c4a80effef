//! A list: a deque of short packed runs, so that both ends take constant time and an item costs one byte.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Weak;

use smallvec::SmallVec;
use tidewall_store::packed::{self, Items};
use tidewall_store::pieces::{Numbered, Piece, PieceRecorder, Unrecorded};
use tidewall_store::{Collection, Kind, heap_size};

/// A run takes no more items once it has this many, or would pass this many bytes.
const RUN_ITEMS: usize = 128;
const RUN_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

#[derive(Clone, Default)]
pub struct List {
    /// None is empty.
    runs: VecDeque<Run>,
    len: usize,
    run_memory: usize,
    unrecorded: Unrecorded,
}

#[derive(Default)]
struct Run {
    bytes: Vec<u8>,
    len: usize,
    /// Its index when the last snapshot began. A later run has a recorded neighbour's, so these never fall.
    place: usize,
}

#[derive(Clone, Copy)]
pub enum ListView<'a> {
    Packed(&'a [u8]),
    Large(&'a List),
}

impl Clone for Run {
    /// Keeps the capacity, which the list has counted.
    fn clone(&self) -> Self {
        let mut bytes = Vec::with_capacity(self.bytes.capacity());
        bytes.extend_from_slice(&self.bytes);
        Self { bytes, ..*self }
    }
}

impl Run {
    fn has_room_for(&self, item: &[u8]) -> bool {
        self.len < RUN_ITEMS && self.bytes.len() + item.len() < RUN_BYTES
    }

    fn offset(&self, index: usize) -> usize {
        if index == self.len {
            return self.bytes.len();
        }
        let mut items = Items::new(&self.bytes);
        items.by_ref().take(index).for_each(drop);
        items.offset()
    }

    fn splice(&mut self, range: Range<usize>, items: &[&[u8]]) {
        let bytes = self.offset(range.start)..self.offset(range.end);
        let needed = self.bytes.len() + items.iter().map(|item| item.len() + 5).sum::<usize>();
        if needed > self.bytes.capacity() {
            self.bytes.reserve_exact(heap_size(needed) - self.bytes.len());
        }
        packed::splice(&mut self.bytes, bytes, items);
        self.len = self.len - range.len() + items.len();
    }
}

impl List {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push_back(&mut self, item: &[u8]) {
        self.insert(self.len, item);
    }

    pub fn push(&mut self, end: End, item: &[u8]) {
        self.insert(if end == End::Front { 0 } else { self.len }, item);
    }

    /// Puts `item` before the one at `index`, which may be the length.
    pub fn insert(&mut self, index: usize, item: &[u8]) {
        let (mut run_index, mut item_index) = self.locate(index);
        if self.runs.get(run_index).is_none_or(|run| !run.has_room_for(item)) {
            let len = self.runs.get(run_index).map_or(0, |run| run.len);
            if item_index > 0 && item_index < len {
                self.split(run_index, item_index);
            }
            if item_index == 0 || !self.runs[run_index].has_room_for(item) {
                run_index += usize::from(item_index > 0);
                item_index = 0;
                self.insert_run(run_index);
            }
        }
        self.edit_run(run_index, |run| run.splice(item_index..item_index, &[item]));
    }

    pub fn replace(&mut self, index: usize, item: &[u8]) {
        self.remove(index..index + 1);
        self.insert(index, item);
    }

    pub fn remove(&mut self, range: Range<usize>) {
        let (mut run_index, mut item_index) = self.locate(range.start);
        let mut left = range.len();
        while left > 0 {
            let taken = left.min(self.runs[run_index].len - item_index);
            run_index +=
                usize::from(self.edit_run(run_index, |run| run.splice(item_index..item_index + taken, &[])));
            item_index = 0;
            left -= taken;
        }
    }

    /// Removes up to `most` items that equal `item`, starting from `end`, and gives their number.
    pub fn remove_equal(&mut self, item: &[u8], end: End, most: usize) -> usize {
        let before = self.len;
        let mut passed = 0;
        while passed < self.runs.len() && before - self.len < most {
            let run_index = if end == End::Front { passed } else { self.runs.len() - 1 - passed };
            let wanted = most - (before - self.len);
            passed += usize::from(self.edit_run(run_index, |run| {
                let equal = Items::new(&run.bytes).enumerate().filter(|(_, known)| *known == item);
                let equal: SmallVec<[usize; 16]> = equal.map(|(index, _)| index).collect();
                let spared = equal.len().saturating_sub(wanted);
                let to_remove =
                    if end == End::Front { &equal[..equal.len() - spared] } else { &equal[spared..] };
                for &index in to_remove.iter().rev() {
                    run.splice(index..index + 1, &[]);
                }
            }));
        }
        before - self.len
    }

    /// The run that holds `index`, and the index within it, found from the nearer end. The length is in the last.
    fn locate(&self, index: usize) -> (usize, usize) {
        if index < self.len / 2 {
            let mut start = 0;
            for (run_index, run) in self.runs.iter().enumerate() {
                if index < start + run.len {
                    return (run_index, index - start);
                }
                start += run.len;
            }
        } else {
            let mut start = self.len;
            for (run_index, run) in self.runs.iter().enumerate().rev() {
                start -= run.len;
                if index >= start {
                    return (run_index, index - start);
                }
            }
        }
        (0, 0)
    }

    fn split(&mut self, run_index: usize, item_index: usize) {
        let mut tail = Run::default();
        self.edit_run(run_index, |run| {
            let bytes = run.bytes.split_off(run.offset(item_index));
            tail = Run { bytes, len: run.len - item_index, place: run.place };
            run.len = item_index;
        });
        self.insert_run(run_index + 1);
        self.edit_run(run_index + 1, |run| *run = tail);
    }

    fn insert_run(&mut self, run_index: usize) {
        let place = self.runs.get(run_index.saturating_sub(1)).map_or(0, |neighbour| neighbour.place);
        self.preserve(place..place + 1);
        self.runs.insert(run_index, Run { place, ..Run::default() });
    }

    /// Keeps the counts, and says whether the run is still there.
    fn edit_run(&mut self, run_index: usize, edit: impl FnOnce(&mut Run)) -> bool {
        let place = self.runs[run_index].place;
        self.preserve(place..place + 1);
        let run = &mut self.runs[run_index];
        let len = run.len;
        let memory = heap_size(run.bytes.capacity());
        edit(run);
        if run.bytes.len() <= run.bytes.capacity() / 4 {
            run.bytes.shrink_to(2 * run.bytes.len());
        }
        self.len = self.len - len + run.len;
        self.run_memory = self.run_memory - memory + heap_size(run.bytes.capacity());
        let remains = run.len > 0;
        if !remains {
            self.runs.remove(run_index);
            self.runs.shrink_to(4 * self.runs.len());
        }
        remains
    }
}

impl Collection for List {
    const KIND: Kind = Kind::List;
    type View<'a> = ListView<'a>;

    fn from_packed(bytes: Vec<u8>) -> Self {
        let len = Items::new(&bytes).count();
        let run_memory = heap_size(bytes.capacity());
        Self { runs: [Run { bytes, len, place: 0 }].into(), len, run_memory, unrecorded: Unrecorded::NONE }
    }

    fn packed(&self) -> Option<&[u8]> {
        let only = self.runs.front().filter(|run| run.len == self.len && run.bytes.len() <= 2 * RUN_BYTES);
        only.map(|run| run.bytes.as_slice())
    }

    fn view(&self) -> ListView<'_> {
        ListView::Large(self)
    }

    fn view_packed(bytes: &[u8]) -> ListView<'_> {
        ListView::Packed(bytes)
    }

    fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn memory(&self) -> usize {
        self.run_memory + heap_size(self.runs.capacity() * size_of::<Run>())
    }

    fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>) {
        for (place, run) in self.runs.iter_mut().enumerate() {
            run.place = place;
        }
        self.unrecorded = Unrecorded::numbered(recorder, self.runs.len(), self.memory());
    }

    fn advance_capture(&mut self) {
        self.record_next();
    }

    fn is_being_captured(&self) -> bool {
        self.unrecorded.is_awaited()
    }
}

impl Numbered for List {
    fn unrecorded(&self) -> &Unrecorded {
        &self.unrecorded
    }

    fn record_block(&mut self, block: Range<usize>) {
        let first = self.runs.partition_point(|run| run.place < block.start);
        let mut items = self.runs.range(first..first + block.len()).flat_map(|run| Items::new(&run.bytes));
        self.unrecorded.record_block(block, Piece::Items(&mut items));
    }
}

impl Drop for List {
    fn drop(&mut self) {
        self.preserve(Self::ALL);
    }
}

impl<'a> ListView<'a> {
    pub fn len(self) -> usize {
        match self {
            Self::Packed(bytes) => Items::new(bytes).count(),
            Self::Large(list) => list.len,
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn encoding(self) -> &'static str {
        if matches!(self, Self::Packed(_)) { "listpack" } else { "quicklist" }
    }

    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        self.iter_from(0)
    }

    /// The items from `index` on.
    pub fn iter_from(self, index: usize) -> impl Iterator<Item = &'a [u8]> {
        let (first, item_index) = match self {
            Self::Packed(_) => (0, index),
            Self::Large(list) => list.locate(index.min(list.len)),
        };
        self.runs_from(first).flat_map(Items::new).skip(item_index)
    }

    /// The items, starting from one end.
    pub fn iter_at(self, end: End) -> impl Iterator<Item = &'a [u8]> {
        // On the heap, or every move of the iterator would copy kilobytes.
        let backwards = |run| {
            let mut items = Vec::with_capacity(RUN_ITEMS);
            items.extend(Items::new(run));
            items.into_iter().rev()
        };
        let from_back = (end == End::Back).then(|| self.runs_from(0).rev().flat_map(backwards));
        (end == End::Front).then(|| self.iter()).into_iter().flatten().chain(from_back.into_iter().flatten())
    }

    fn runs_from(self, first: usize) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let (packed, runs) = match self {
            Self::Packed(bytes) => (Some(bytes), Default::default()),
            Self::Large(list) => (None, list.runs.range(first..)),
        };
        packed.into_iter().chain(runs.map(|run| run.bytes.as_slice()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_edits_agree_with_a_vector() {
        for seed in 0..6 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut list = List::default();
            let mut model = Vec::<Vec<u8>>::new();
            for _ in 0..2500 {
                let item =
                    vec![rng.u8(..4); if seed % 2 == 0 { 1 } else { [0, 3, 3, 200, 5000][rng.usize(..5)] }];
                let index = rng.usize(..=model.len());
                let end = [End::Front, End::Back][rng.usize(..2)];
                match rng.usize(..40) {
                    0 => {
                        let range = index..model.len().min(index + rng.usize(..40));
                        list.remove(range.clone());
                        model.drain(range);
                    }
                    1 => {
                        let most = rng.usize(..9);
                        let mut equal: Vec<_> =
                            (0..model.len()).filter(|&position| model[position] == item).collect();
                        let spared = equal.len().saturating_sub(most);
                        equal.drain(if end == End::Front {
                            equal.len() - spared..equal.len()
                        } else {
                            0..spared
                        });
                        assert_eq!(list.remove_equal(&item, end, most), equal.len());
                        for &position in equal.iter().rev() {
                            model.remove(position);
                        }
                    }
                    2..6 if index < model.len() => {
                        list.replace(index, &item);
                        model[index] = item;
                    }
                    6..16 => {
                        list.insert(index, &item);
                        model.insert(index, item);
                    }
                    _ => {
                        list.push(end, &item);
                        model.insert(if end == End::Front { 0 } else { model.len() }, item);
                    }
                }
                let view = list.packed().map_or(list.view(), List::view_packed);
                let index = index.min(model.len());
                assert_eq!(
                    (view.len(), view.iter_from(index).next()),
                    (model.len(), model.get(index).map(Vec::as_slice))
                );
            }
            assert!(
                list.view().iter().eq(&model)
                    && list.clone().view().iter_at(End::Back).eq(model.iter().rev())
            );
            list.remove(0..model.len());
            assert_eq!(list.memory(), 0);
        }
    }
}
