//! The large form: members found by name, and a tree of their numbers in order.

use std::ops::Range;

use tidewall_store::pieces::{Numbered, Piece, Unrecorded};

use super::Scored;
use super::members::{Id, Members};
use super::tree::{Item, Tree};

#[derive(Clone, Default)]
pub(super) struct Large {
    members: Members,
    order: Tree,
    pub unrecorded: Unrecorded,
}

/// The test for items that sort before this member with this score.
#[inline]
fn before<'a>(members: &'a Members, name: &'a [u8], score: f64) -> impl Fn(Item) -> bool + 'a {
    move |item| if item.score == score { members.name(item.id) < name } else { item.score < score }
}

impl Large {
    #[inline]
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn memory(&self) -> usize {
        self.members.memory() + self.order.memory()
    }

    pub fn score(&self, name: &[u8]) -> Option<f64> {
        self.members.find(name).ok().map(|id| self.members.score(id))
    }

    pub fn rank(&self, name: &[u8]) -> Option<(usize, f64)> {
        let score = self.score(name)?;
        Some((self.order.rank(before(&self.members, name, score)), score))
    }

    pub fn count_scores(&self, is_before: impl Fn(f64) -> bool) -> usize {
        self.order.rank(|item| is_before(item.score))
    }

    pub fn count_members(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        self.order.rank(|item| is_before(self.members.name(item.id)))
    }

    pub fn numbered(&self, id: usize) -> Scored<'_> {
        (self.members.name(id as Id), self.members.score(id as Id))
    }

    pub fn range(&self, ranks: Range<usize>) -> Iter<'_> {
        Iter { set: self, ranks, front: &[], back: &[] }
    }

    #[inline]
    pub fn update(&mut self, name: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) -> Option<f64> {
        let found = self.members.find(name);
        let old = found.ok().map(|id| self.members.score(id));
        let Some(score) = decide(old).filter(|&score| Some(score) != old) else { return old };
        let id = match found {
            Ok(id) => {
                self.preserve(id as usize..id as usize + 1);
                self.order.remove(before(&self.members, name, self.members.score(id)));
                self.members.set_score(id, score);
                id
            }
            Err(hash) => self.members.push(name, hash, score),
        };
        self.order.insert(Item { score, id }, before(&self.members, name, score));
        old
    }

    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Ok(id) = self.members.find(name) else { return false };
        self.remove_numbered(id);
        true
    }

    pub fn remove_range(&mut self, ranks: Range<usize>) {
        if ranks.len() == self.len() {
            *self = Self::default();
            return;
        }
        for rank in ranks.rev() {
            let (leaf, index) = self.order.leaf(rank);
            self.remove_numbered(leaf[index].id);
        }
    }

    fn remove_numbered(&mut self, id: Id) {
        // The last member takes its number.
        for moved in [id as usize, self.len() - 1] {
            self.preserve(moved..moved + 1);
        }
        let Self { members, order, .. } = self;
        let before_member = |id| before(members, members.name(id), members.score(id));
        order.remove(before_member(id));
        let last = members.len() as Id - 1;
        if id != last {
            order.renumber(id, before_member(last));
        }
        members.swap_remove(id);
    }
}

impl Numbered for Large {
    fn unrecorded(&self) -> &Unrecorded {
        &self.unrecorded
    }

    fn record_block(&mut self, block: Range<usize>) {
        let mut members = block.clone().map(|id| (self.members.name(id as Id), self.members.score(id as Id)));
        self.unrecorded.record_block(block, Piece::Scored(&mut members));
    }
}

impl Drop for Large {
    fn drop(&mut self) {
        self.preserve(Self::ALL);
    }
}

impl<'a> FromIterator<Scored<'a>> for Large {
    fn from_iter<I: IntoIterator<Item = Scored<'a>>>(members: I) -> Self {
        let mut set = Self::default();
        for (name, score) in members {
            set.update(name, |_| Some(score));
        }
        set
    }
}

#[derive(Clone)]
pub(super) struct Iter<'a> {
    set: &'a Large,
    ranks: Range<usize>,
    /// What remains of the leaves at either end.
    front: &'a [Item],
    back: &'a [Item],
}

impl<'a> Iter<'a> {
    pub fn len(&self) -> usize {
        self.ranks.len()
    }

    #[inline]
    pub fn next(&mut self) -> Option<Scored<'a>> {
        let rank = self.ranks.next()?;
        if self.front.is_empty() {
            let (leaf, index) = self.set.order.leaf(rank);
            self.front = &leaf[index..];
        }
        self.front.split_off_first().map(|item| (self.set.members.name(item.id), item.score))
    }

    #[inline]
    pub fn next_back(&mut self) -> Option<Scored<'a>> {
        let rank = self.ranks.next_back()?;
        if self.back.is_empty() {
            let (leaf, index) = self.set.order.leaf(rank);
            self.back = &leaf[..=index];
        }
        self.back.split_off_last().map(|item| (self.set.members.name(item.id), item.score))
    }
}
