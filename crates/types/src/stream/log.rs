//! A stream's entries in the order of their IDs, and what it remembers of those that are gone.

use std::collections::VecDeque;

use tidewall_store::heap_size;
use tidewall_store::pieces::Unrecorded;

use super::MOST_COUNTED;
use super::id::Id;
use super::item::Item;
use super::node::{Draft, Entry, Names, Node, SMALL_NODE};

/// A node's entries are counted in 32 bits, and so are its bytes in a snapshot, where it is larger.
const LARGEST_NODE: usize = 256 << 20;

#[derive(Clone, Default)]
pub struct Log {
    /// None is empty.
    pub(super) nodes: VecDeque<Node>,
    node_memory: usize,
    len: usize,
    /// [`Id::MIN`] if there is no entry.
    first_id: Id,
    /// No entry has a greater ID, and the next one must.
    pub last_id: Id,
    /// The greatest ID that was deleted by name. Trimming does not move it.
    pub max_deleted_id: Id,
    /// How many entries it has ever been given.
    pub added: u64,
    pub(super) unrecorded: Unrecorded,
}

/// When a node takes no more entries. 0 is no limit.
#[derive(Clone, Copy)]
pub struct NodeLimits {
    pub entries: usize,
    pub bytes: usize,
}

/// Which of the oldest entries to remove.
#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLen(usize),
    MinId(Id),
}

#[derive(Clone, Copy, Debug)]
pub enum Precision {
    Exact,
    /// Only whole nodes go, with at most this many entries.
    WholeNodes(usize),
}

impl Log {
    pub(super) const fn new() -> Self {
        let none = Id::MIN;
        Self {
            nodes: VecDeque::new(),
            node_memory: 0,
            len: 0,
            first_id: none,
            last_id: none,
            max_deleted_id: none,
            added: 0,
            unrecorded: Unrecorded::NONE,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// [`Id::MIN`] if there is no entry.
    pub fn first_id(&self) -> Id {
        self.first_id
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.iter()
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.node_memory + heap_size(self.nodes.capacity() * size_of::<Node>())
    }

    /// Adds an entry after [`last_id`](Self::last_id). `fields` are names and values in turn.
    #[inline]
    pub fn append(&mut self, id: Id, fields: &[&[u8]], limits: NodeLimits) {
        debug_assert!(id > self.last_id);
        self.preserve(self.nodes.len().saturating_sub(1));
        let items = |first, step| fields[first..].iter().step_by(step).map(|text| Item::new(text));
        let most_bytes = if limits.bytes == 0 { LARGEST_NODE } else { limits.bytes.min(LARGEST_NODE) };
        let is_open = |node: &&mut Node| limits.entries == 0 || node.added() < limits.entries;
        let is_added = self.nodes.back_mut().filter(is_open).is_some_and(|node| {
            let draft = match node.has_names(items(0, 2)) {
                true => Draft::new(id, Names::Shared, items(1, 2)),
                false => Draft::new(id, Names::Own, items(0, 1)),
            };
            self.node_memory -= node.memory();
            let is_added = node.push_within(draft, most_bytes);
            self.node_memory += node.memory();
            is_added
        });
        if is_added {
            self.len += 1;
        } else {
            // A node is likely to grow as large as the one before it did.
            let mut node = Node::new(items(0, 2), self.seal().min(SMALL_NODE));
            node.push(id, Names::Shared, items(1, 2));
            self.push_node(node);
        }
        self.last_id = id;
        self.added = MOST_COUNTED.min(self.added + 1);
    }

    /// Adds a node whose entries follow all others. The caller sets the counters.
    pub fn push_node(&mut self, node: Node) {
        if node.is_empty() {
            return;
        }
        self.seal();
        if self.nodes.is_empty() {
            self.first_id = node.base;
            self.nodes.reserve_exact(1);
        }
        self.len += node.len();
        self.node_memory += node.memory();
        self.nodes.push_back(node);
    }

    /// Seals the last node, and gives its memory.
    fn seal(&mut self) -> usize {
        let Some(node) = self.nodes.back_mut() else { return 0 };
        self.node_memory -= node.memory();
        node.seal();
        self.node_memory += node.memory();
        node.memory()
    }

    /// The index of the one node that may hold `id`.
    #[inline]
    pub(super) fn locate(&self, id: Id) -> usize {
        self.nodes.partition_point(|node| node.base <= id).saturating_sub(1)
    }

    /// The entries from `start` on.
    #[inline]
    pub fn iter_from(&self, start: Id) -> impl Iterator<Item = Entry<'_>> {
        let first = if start > self.last_id { self.nodes.len() } else { self.locate(start) };
        self.nodes.range(first..).flat_map(Node::entries).filter(move |entry| entry.id >= start)
    }

    #[inline]
    pub fn iter_after(&self, id: Id) -> impl Iterator<Item = Entry<'_>> {
        // Only the greatest ID has no next.
        self.iter_from(id.next().unwrap_or(id)).filter(move |entry| entry.id > id)
    }

    /// The entries from `end` back.
    pub fn iter_back_from(&self, end: Id) -> impl Iterator<Item = Entry<'_>> {
        let nodes = self.nodes.range(..self.nodes.len().min(self.locate(end) + 1));
        nodes.rev().flat_map(move |node| {
            let mut entries = Vec::with_capacity(node.len());
            entries.extend(node.entries().take_while(|entry| entry.id <= end));
            entries.into_iter().rev()
        })
    }

    pub fn get(&self, id: Id) -> Option<Entry<'_>> {
        self.iter_from(id).next().filter(|entry| entry.id == id)
    }

    pub fn last(&self) -> Option<Entry<'_>> {
        self.nodes.back()?.entries().last()
    }

    /// Says whether there was such an entry.
    pub fn delete(&mut self, id: Id) -> bool {
        let index = self.locate(id);
        self.preserve(index);
        if self.nodes.get_mut(index).is_none_or(|node| node.delete(id, id, 1) == 0) {
            return false;
        }
        self.len -= 1;
        self.max_deleted_id = self.max_deleted_id.max(id);
        if self.nodes[index].is_empty() {
            self.remove_node(index);
        }
        if id == self.first_id {
            self.find_first();
        }
        true
    }

    /// Gives the number of entries that it removed.
    pub fn trim(&mut self, threshold: Threshold, precision: Precision) -> usize {
        let before = self.len;
        let (end, excess) = match threshold {
            Threshold::MaxLen(len) if len < self.len => (Id::MAX, self.len - len),
            Threshold::MinId(id) if id > self.first_id => (id.previous().expect("an ID is less"), self.len),
            _ => return 0,
        };
        let most = if let Precision::WholeNodes(limit) = precision { excess.min(limit) } else { excess };
        while !self.nodes.is_empty() {
            self.preserve(0);
            let node = &mut self.nodes[0];
            let wanted = most - (before - self.len);
            let is_old = !matches!(threshold, Threshold::MinId(id) if !node.ends_before(id));
            if node.len() <= wanted && is_old {
                self.remove_node(0);
                continue;
            }
            if let Precision::Exact = precision {
                self.len -= node.delete(Id::MIN, end, wanted);
                if node.is_empty() {
                    self.remove_node(0);
                    continue;
                }
            }
            break;
        }
        if self.len < before {
            self.find_first();
        }
        before - self.len
    }

    fn remove_node(&mut self, index: usize) {
        let node = self.nodes.remove(index).expect("the node is there");
        self.len -= node.len();
        self.node_memory -= node.memory();
        if self.nodes.len() <= self.nodes.capacity() / 4 {
            self.nodes.shrink_to(2 * self.nodes.len());
        }
    }

    fn find_first(&mut self) {
        let first = self.nodes.front().and_then(|node| node.entries().next());
        self.first_id = first.map_or(Id::MIN, |entry| entry.id);
    }

    /// Whether an entry from `id` on may have been deleted by name.
    pub(super) fn has_gap_from(&self, id: Id) -> bool {
        !self.is_empty() && self.max_deleted_id != Id::MIN && self.max_deleted_id >= id
    }

    /// How many entries were ever added up to `id`, where the counters alone can tell.
    pub fn added_up_to(&self, id: Id) -> Option<u64> {
        if self.added == 0 || self.is_empty() && id <= self.last_id {
            return Some(self.added);
        }
        if id > self.last_id || id != Id::MIN && id < self.max_deleted_id {
            return None;
        }
        if id == self.last_id {
            return Some(self.added);
        }
        let gone = self.added.saturating_sub(self.len as u64);
        (id <= self.first_id && !self.has_gap_from(self.first_id))
            .then(|| gone + u64::from(id == self.first_id))
    }
}
