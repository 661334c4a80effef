//! The order of a large set: a B-tree whose branches count the items beneath them.
//!
//! It does not know how items compare. A position is named by a test that holds for all the items before it.

use tidewall_store::heap_size;

use super::members::Id;

const LEAF_ITEMS: usize = 64;
const BRANCH_CHILDREN: usize = 32;

/// The score is repeated here so that a search looks at members only to break ties.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Item {
    pub score: f64,
    pub id: Id,
}

#[derive(Clone)]
pub(super) struct Tree {
    root: Node,
    memory: usize,
}

/// Its vector always has the capacity of a full node. Only the root may be empty.
enum Node {
    Leaf(Vec<Item>),
    Branch(Vec<Child>),
}

#[derive(Clone)]
struct Child {
    last: Item,
    len: u32,
    node: Node,
}

impl Default for Tree {
    fn default() -> Self {
        let root = Node::Leaf(Vec::with_capacity(LEAF_ITEMS));
        Self { memory: root.memory(), root }
    }
}

impl Tree {
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// How many items lie before a position.
    #[inline]
    pub fn rank(&self, is_before: impl Fn(Item) -> bool) -> usize {
        let mut node = &self.root;
        let mut rank = 0;
        loop {
            match node {
                Node::Leaf(items) => return rank + items.partition_point(|&item| is_before(item)),
                Node::Branch(children) => {
                    let index = child_at(children, &is_before);
                    rank += children[..index].iter().map(|child| child.len as usize).sum::<usize>();
                    node = &children[index].node;
                }
            }
        }
    }

    /// The leaf that holds the item of this rank, and where in it that is.
    pub fn leaf(&self, mut rank: usize) -> (&[Item], usize) {
        let mut node = &self.root;
        loop {
            match node {
                Node::Leaf(items) => return (items, rank),
                Node::Branch(children) => {
                    let mut index = 0;
                    while rank >= children[index].len as usize {
                        rank -= children[index].len as usize;
                        index += 1;
                    }
                    node = &children[index].node;
                }
            }
        }
    }

    pub fn insert(&mut self, item: Item, is_before: impl Fn(Item) -> bool) {
        let Some(right) = self.root.insert(item, &is_before, &mut self.memory) else { return };
        let left = std::mem::replace(&mut self.root, Node::Branch(Vec::new()));
        self.root = Node::Branch(node_with(BRANCH_CHILDREN, [left, right].map(Child::of)));
        self.memory += self.root.memory();
    }

    /// Removes the item at a position.
    pub fn remove(&mut self, is_before: impl Fn(Item) -> bool) {
        self.root.remove(&is_before, &mut self.memory);
        if let Node::Branch(children) = &mut self.root
            && children.len() == 1
        {
            let only = children.remove(0).node;
            self.memory -= std::mem::replace(&mut self.root, only).memory();
        }
    }

    /// Gives a new number to the item at a position.
    pub fn renumber(&mut self, id: Id, is_before: impl Fn(Item) -> bool) {
        self.root.renumber(id, &is_before);
    }
}

impl Node {
    /// Gives the right part of the node if it had to be split.
    fn insert(&mut self, item: Item, is_before: &impl Fn(Item) -> bool, memory: &mut usize) -> Option<Self> {
        let right = match self {
            Self::Leaf(items) => {
                let index = items.partition_point(|&item| is_before(item));
                // Rising scores, such as times, leave full leaves behind them.
                let kept = if index == LEAF_ITEMS { LEAF_ITEMS - 1 } else { LEAF_ITEMS / 2 };
                Self::Leaf(insert_or_split(items, LEAF_ITEMS, kept, index, item)?)
            }
            Self::Branch(children) => {
                let index = child_at(children, is_before);
                let child = &mut children[index];
                let Some(right) = child.node.insert(item, is_before, memory) else {
                    child.len += 1;
                    if is_before(child.last) {
                        child.last = item;
                    }
                    return None;
                };
                child.recount();
                let kept = BRANCH_CHILDREN / 2;
                Self::Branch(insert_or_split(children, BRANCH_CHILDREN, kept, index + 1, Child::of(right))?)
            }
        };
        *memory += right.memory();
        Some(right)
    }

    fn remove(&mut self, is_before: &impl Fn(Item) -> bool, memory: &mut usize) -> Item {
        let children = match self {
            Self::Leaf(items) => return items.remove(items.partition_point(|&item| is_before(item))),
            Self::Branch(children) => children,
        };
        let index = child_at(children, is_before);
        let child = &mut children[index];
        let removed = child.node.remove(is_before, memory);
        child.len -= 1;
        if child.node.is_sparse() {
            *memory -= rebalance(children, index.saturating_sub(1));
        } else if child.last.id == removed.id {
            child.last = child.node.last();
        }
        removed
    }

    fn renumber(&mut self, id: Id, is_before: &impl Fn(Item) -> bool) {
        match self {
            Self::Leaf(items) => {
                let index = items.partition_point(|&item| is_before(item));
                items[index].id = id;
            }
            Self::Branch(children) => {
                let index = child_at(children, is_before);
                children[index].node.renumber(id, is_before);
                children[index].last = children[index].node.last();
            }
        }
    }

    fn last(&self) -> Item {
        match self {
            Self::Leaf(items) => items[items.len() - 1],
            Self::Branch(children) => children[children.len() - 1].last,
        }
    }

    fn len(&self) -> u32 {
        match self {
            Self::Leaf(items) => items.len() as u32,
            Self::Branch(children) => children.iter().map(|child| child.len).sum(),
        }
    }

    fn is_sparse(&self) -> bool {
        match self {
            Self::Leaf(items) => items.len() < LEAF_ITEMS / 3,
            Self::Branch(children) => children.len() < BRANCH_CHILDREN / 3,
        }
    }

    /// Without that of its children.
    fn memory(&self) -> usize {
        heap_size(match self {
            Self::Leaf(_) => LEAF_ITEMS * size_of::<Item>(),
            Self::Branch(_) => BRANCH_CHILDREN * size_of::<Child>(),
        })
    }
}

impl Clone for Node {
    fn clone(&self) -> Self {
        match self {
            Self::Leaf(items) => Self::Leaf(node_with(LEAF_ITEMS, items.iter().copied())),
            Self::Branch(children) => Self::Branch(node_with(BRANCH_CHILDREN, children.iter().cloned())),
        }
    }
}

impl Child {
    fn of(node: Node) -> Self {
        Self { last: node.last(), len: node.len(), node }
    }

    fn recount(&mut self) {
        self.last = self.node.last();
        self.len = self.node.len();
    }
}

/// The child that holds a position. The position after every item is in the last one.
#[inline]
fn child_at(children: &[Child], is_before: &impl Fn(Item) -> bool) -> usize {
    children[..children.len() - 1].partition_point(|child| is_before(child.last))
}

fn node_with<T>(capacity: usize, parts: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut node = Vec::with_capacity(capacity);
    node.extend(parts);
    node
}

/// A full node first gives up all that follows its `kept` parts, and that is returned.
#[inline]
fn insert_or_split<T>(
    node: &mut Vec<T>,
    capacity: usize,
    kept: usize,
    index: usize,
    part: T,
) -> Option<Vec<T>> {
    if node.len() < capacity {
        node.insert(index, part);
        return None;
    }
    let mut right = node_with(capacity, node.drain(kept..));
    match index.checked_sub(kept) {
        None => node.insert(index, part),
        Some(index) => right.insert(index, part),
    }
    Some(right)
}

/// Joins a child and the next, or evens them out. Gives the bytes that this frees.
fn rebalance(children: &mut Vec<Child>, index: usize) -> usize {
    let [left, right, ..] = &mut children[index..] else { unreachable!("a branch has two children") };
    let is_joined = match (&mut left.node, &mut right.node) {
        (Node::Leaf(left), Node::Leaf(right)) => join_or_share(left, right, LEAF_ITEMS),
        (Node::Branch(left), Node::Branch(right)) => join_or_share(left, right, BRANCH_CHILDREN),
        _ => unreachable!("all leaves are equally deep"),
    };
    left.recount();
    if is_joined {
        return children.remove(index + 1).node.memory();
    }
    right.recount();
    0
}

fn join_or_share<T>(left: &mut Vec<T>, right: &mut Vec<T>, capacity: usize) -> bool {
    let total = left.len() + right.len();
    if total <= capacity {
        left.append(right);
    } else if left.len() < total / 2 {
        left.extend(right.drain(..total / 2 - left.len()));
    } else {
        right.splice(..0, left.drain(total / 2..));
    }
    total <= capacity
}
