//! A large stream's [pieces](tidewall_store::pieces) in a snapshot. A place is an ID.
//!
//! Its sections are its nodes, and then for each group the pending entries, followed by each consumer's IDs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Weak;

use tidewall_store::pieces::{Piece, PieceRecorder, Unrecorded};

use super::{Consumer, Group, Id, Log, Pending, Stream};

/// A piece has up to this many pending entries on either side of the one that it is for.
const NEIGHBOURS: usize = 256;
const ALL: RangeInclusive<u128> = 0..=u128::MAX;

fn unrecorded(recorder: &Weak<dyn PieceRecorder>, section: usize, ends: Option<(&Id, &Id)>) -> Unrecorded {
    ends.map_or(Unrecorded::NONE, |(&first, &last)| {
        Unrecorded::new(recorder, section, first.into()..=last.into())
    })
}

fn first_of(unrecorded: &Unrecorded) -> Option<Id> {
    unrecorded.gap_in(ALL).map(|gap| Id::from(*gap.start()))
}

/// The IDs around `id` that make one piece, if it is unrecorded. `within` gives those that are there.
fn piece_around<I: DoubleEndedIterator<Item = Id>>(
    unrecorded: &Unrecorded,
    id: Id,
    within: impl Fn(RangeInclusive<Id>) -> I,
) -> Option<RangeInclusive<Id>> {
    let (first, last) = unrecorded.gap_in(id.into()..=id.into())?.into_inner();
    let (first, last) = (Id::from(first), Id::from(last));
    let start = within(first..=id).nth_back(NEIGHBOURS).unwrap_or(first);
    Some(start..=within(id..=last).nth(NEIGHBOURS).unwrap_or(last))
}

fn places(ids: RangeInclusive<Id>) -> RangeInclusive<u128> {
    (*ids.start()).into()..=(*ids.end()).into()
}

impl Stream {
    pub(super) fn begin_sections(&mut self, recorder: &Weak<dyn PieceRecorder>) {
        let nodes = &self.log.nodes;
        let ends = nodes.front().zip(nodes.back()).map(|(first, last)| (&first.base, &last.base));
        self.log.unrecorded = unrecorded(recorder, 0, ends);
        let mut section = 0;
        for group in self.groups.values_mut() {
            section += 1;
            let ends = group.pending.keys().next().zip(group.pending.keys().next_back());
            group.unrecorded = unrecorded(recorder, section, ends);
            for consumer in group.consumers.values_mut() {
                section += 1;
                let ends = consumer.pending.first().zip(consumer.pending.last());
                consumer.unrecorded = unrecorded(recorder, section, ends);
            }
        }
    }

    pub(super) fn has_unrecorded(&self) -> bool {
        let of_group = |group: &Group| {
            group.unrecorded.is_awaited()
                || group.consumers().any(|consumer| consumer.unrecorded.is_awaited())
        };
        self.log.unrecorded.is_awaited() || self.groups().any(|(_, group)| of_group(group))
    }

    /// Records several pieces, since finding the first takes a look at every consumer before it.
    pub(super) fn record_some(&mut self) {
        let mut left = 16;
        let mut repeat = |record_next: &mut dyn FnMut() -> bool| {
            while left > 0 && record_next() {
                left -= 1;
            }
            left > 0
        };
        let _ = repeat(&mut || self.log.record_next())
            && self.groups.values_mut().all(|group| {
                repeat(&mut || group.record_next())
                    && group.consumers.values_mut().all(|consumer| repeat(&mut || consumer.record_next()))
            });
    }
}

impl Log {
    /// Must come before any change to the node at this index.
    #[inline]
    pub(super) fn preserve(&mut self, index: usize) {
        if !self.unrecorded.is_empty() {
            self.record_node(index);
        }
    }

    /// A node's places run from its base to the next one's.
    #[cold]
    fn record_node(&mut self, index: usize) {
        let Some(node) = self.nodes.get(index) else { return };
        let base = u128::from(node.base);
        let Some(gap) = self.unrecorded.gap_in(base..=base) else { return };
        let last = self.nodes.get(index + 1).map_or(u128::MAX, |next| u128::from(next.base) - 1);
        self.unrecorded.record(base..=last.min(*gap.end()), Piece::Other(node));
    }

    fn record_next(&mut self) -> bool {
        first_of(&self.unrecorded).map(|base| self.record_node(self.locate(base))).is_some()
    }
}

impl Group {
    /// Must come before any change to this pending entry, its creation included.
    #[inline]
    pub(super) fn preserve(&mut self, id: Id) {
        preserve_pending(&mut self.unrecorded, &self.pending, id);
    }

    fn record_next(&mut self) -> bool {
        first_of(&self.unrecorded).map(|id| self.preserve(id)).is_some()
    }
}

/// As [`Group::preserve`], for a caller that has borrowed another part of the group.
#[inline]
pub(super) fn preserve_pending(unrecorded: &mut Unrecorded, pending: &BTreeMap<Id, Pending>, id: Id) {
    if let Some(ids) = piece_around(unrecorded, id, |ids| pending.range(ids).map(|(&id, _)| id)) {
        let entries: Vec<_> =
            pending.range(ids.clone()).map(|(&id, pending)| (id, pending.clone())).collect();
        unrecorded.record(places(ids), Piece::Other(&entries));
    }
}

impl Consumer {
    /// Must come before it gains or loses this ID.
    #[inline]
    pub(super) fn preserve(&mut self, id: Id) {
        if let Some(ids) = piece_around(&self.unrecorded, id, |ids| self.pending.range(ids).copied()) {
            let own: Vec<_> = self.pending.range(ids.clone()).copied().collect();
            self.unrecorded.record(places(ids), Piece::Other(&own));
        }
    }

    fn record_next(&mut self) -> bool {
        first_of(&self.unrecorded).map(|id| self.preserve(id)).is_some()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        while self.record_next() {}
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        while self.record_next() {}
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        while self.record_next() {}
    }
}
