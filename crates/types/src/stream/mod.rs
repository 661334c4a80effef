//! A stream: a log of entries, and the consumer groups that read it.

mod capture;
mod group;
mod id;
mod item;
mod log;
mod node;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Weak;

use tidewall_store::pieces::PieceRecorder;
use tidewall_store::{Collection, Kind, heap_size};

pub use self::group::{Acknowledgement, Claim, Claimed, Consumer, Deliveries, Group, Pending};
pub use self::id::Id;
pub use self::item::{Item, Items};
pub use self::log::{Log, NodeLimits, Precision, Threshold};
pub use self::node::{Entry, Names, Node};

/// Counters stop at the greatest integer that a reply can hold.
pub const MOST_COUNTED: u64 = i64::MAX as u64;

#[derive(Clone, Default)]
pub struct Stream {
    pub log: Log,
    groups: BTreeMap<Box<[u8]>, Box<Group>>,
    group_memory: usize,
}

impl Stream {
    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.groups.get(name).map(|group| &**group)
    }

    /// In the order of their names.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &Group)> {
        self.groups.iter().map(|(name, group)| (&**name, &**group))
    }

    /// Says whether the name was free. If it was not, nothing changes.
    pub fn add_group(&mut self, name: &[u8], group: Group) -> bool {
        if self.groups.contains_key(name) {
            return false;
        }
        self.group_memory += Group::memory_for(name) + group.memory();
        self.groups.insert(name.into(), Box::new(group));
        true
    }

    /// Says whether there was such a group.
    pub fn remove_group(&mut self, name: &[u8]) -> bool {
        let Some(group) = self.groups.remove(name) else { return false };
        self.group_memory -= Group::memory_for(name) + group.memory();
        true
    }

    /// Gives nothing if there is no such group.
    #[inline]
    pub fn edit_group<T>(&mut self, name: &[u8], edit: impl FnOnce(&mut Group, &Log) -> T) -> Option<T> {
        let group = self.groups.get_mut(name)?;
        self.group_memory -= group.memory();
        let result = edit(group, &self.log);
        self.group_memory += group.memory();
        Some(result)
    }
}

/// A stream has no packed form, and stays a key when it has no entry.
impl Collection for Stream {
    const KIND: Kind = Kind::Stream;
    type View<'a> = &'a Self;

    fn from_packed(_: Vec<u8>) -> Self {
        Self::default()
    }

    fn packed(&self) -> Option<&[u8]> {
        None
    }

    fn view(&self) -> &Self {
        self
    }

    fn view_packed(_: &[u8]) -> &Self {
        static EMPTY: Stream = Stream { log: Log::new(), groups: BTreeMap::new(), group_memory: 0 };
        &EMPTY
    }

    fn is_empty(&self) -> bool {
        false
    }

    #[inline]
    fn memory(&self) -> usize {
        self.log.memory() + self.group_memory
    }

    fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>) {
        self.begin_sections(recorder);
    }

    fn advance_capture(&mut self) {
        self.record_some();
    }

    fn is_being_captured(&self) -> bool {
        self.has_unrecorded()
    }
}

/// A node of the standard library's B-tree has room for 11 items.
#[inline]
fn tree_node_memory<T>() -> usize {
    heap_size(11 * size_of::<T>() + 16)
}

/// An item's share of such a tree, which does not tell its size. With items added in order, it has a node for every six.
#[inline]
fn tree_item_memory<T>() -> usize {
    tree_node_memory::<T>() / 6
}
