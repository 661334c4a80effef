//! The keys of each group, as a sorted set that is charged to the budget.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use tidewall_store::{Budget, Charge, Purpose, heap_size};

use crate::api::Group;

pub(super) type Member = (Group, Arc<[u8]>);

pub(super) struct Index {
    members: BTreeSet<Member>,
    charge: Charge,
}

/// With its share of a tree whose nodes are about two thirds full.
fn weight(key: &[u8]) -> usize {
    2 * size_of::<Member>() + heap_size(2 * size_of::<usize>() + key.len())
}

impl Index {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        Self { members: BTreeSet::new(), charge: budget.charge(Purpose::Loaded, 0) }
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub(super) fn contains(&self, member: &Member) -> bool {
        self.members.contains(member)
    }

    pub(super) fn insert(&mut self, member: Member) {
        let weight = weight(&member.1);
        if self.members.insert(member) {
            self.charge.set(self.bytes() + weight);
        }
    }

    pub(super) fn remove(&mut self, member: &Member) {
        if self.members.remove(member) {
            self.charge.set(self.bytes() - weight(&member.1));
        }
    }

    /// Takes out one of the group's keys.
    pub(super) fn pop(&mut self, group: Group) -> Option<Arc<[u8]>> {
        let first = self.members.range((group, Arc::default())..).next();
        let member = first.filter(|(found, _)| *found == group)?.clone();
        self.remove(&member);
        Some(member.1)
    }

    /// The next `count` members after `last`, or from the start.
    pub(super) fn after(&self, last: Option<&Member>, count: usize) -> Vec<Member> {
        let from = last.map_or(Bound::Unbounded, Bound::Excluded);
        self.members.range((from, Bound::Unbounded)).take(count).cloned().collect()
    }

    /// Frees up to `count` members, and says whether any are left.
    pub(super) fn shrink(&mut self, count: usize) -> bool {
        let freed = std::iter::from_fn(|| self.members.pop_first()).take(count);
        let bytes: usize = freed.map(|(_, key)| weight(&key)).sum();
        self.charge.set(self.bytes() - bytes);
        !self.members.is_empty()
    }
}
