//! Where the earliest deadlines are, without a second table of keys.
//!
//! Each group of 32 slots has a lower bound on when its entries are due, and a tree holds the least
//! bound of each page. A write only ever lowers bounds; a visit makes a group's bound exact. So a few
//! dead keys among millions of live ones are found at once, for a quarter of a byte a key.

pub(super) const GROUP: usize = 32;
pub(crate) const NEVER: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct ExpiryIndex {
    /// A binary heap's layout: node `n` is the least of `2n` and `2n + 1`, and the second half is pages.
    tree: Vec<u64>,
    groups: Vec<Box<[u64]>>,
    group_count: usize,
}

impl ExpiryIndex {
    #[inline]
    pub(super) fn earliest(&self) -> u64 {
        self.tree.get(1).copied().unwrap_or(NEVER)
    }

    /// The page and group with the least bound. Ties go to the last, whose entries leave without moving any.
    pub(super) fn earliest_group(&self) -> Option<(usize, usize)> {
        let earliest = Some(self.earliest()).filter(|&due| due != NEVER)?;
        let mut node = 1;
        while node < self.pages() {
            node = 2 * node + usize::from(self.tree[2 * node + 1] == earliest);
        }
        let page = node - self.pages();
        Some((page, self.groups[page].iter().rposition(|&due| due == earliest)?))
    }

    /// Visits each page and group that may hold an entry due before `now`.
    pub(super) fn each_due(&self, now: u64, visit: &mut impl FnMut(usize, usize)) {
        self.each_due_under(1, now, visit);
    }

    #[inline]
    pub(super) fn bound(&self, page: usize, group: usize) -> u64 {
        self.groups.get(page).and_then(|groups| groups.get(group)).copied().unwrap_or(NEVER)
    }

    #[inline]
    pub(super) fn lower(&mut self, page: usize, slot: usize, due: u64) {
        let bound = &mut self.groups[page][slot / GROUP];
        if due < *bound {
            *bound = due;
            if due < self.tree[self.pages() + page] {
                self.set_page(page, due);
            }
        }
    }

    /// As [`lower`](Self::lower), for an index that has only the groups that it was told of.
    pub(super) fn lower_or_add(&mut self, page: usize, slot: usize, due: u64) {
        if self.groups.get(page).is_none_or(|groups| groups.len() <= slot / GROUP) {
            self.resize_page(page, slot + 1);
        }
        self.lower(page, slot, due);
    }

    pub(super) fn set(&mut self, page: usize, group: usize, due: u64) {
        if let Some(bound) = self.groups[page].get_mut(group) {
            *bound = due;
        }
        self.set_page(page, self.groups[page].iter().copied().min().unwrap_or(NEVER));
    }

    /// Gives a page room for `slots` timed entries; none, when it is freed.
    pub(super) fn resize_page(&mut self, page: usize, slots: usize) {
        if page >= self.pages() {
            self.grow_to((page + 1).next_power_of_two());
        }
        let mut groups = std::mem::take(&mut self.groups[page]).into_vec();
        self.group_count = self.group_count - groups.len() + slots.div_ceil(GROUP);
        groups.resize(slots.div_ceil(GROUP), NEVER);
        self.set_page(page, groups.iter().copied().min().unwrap_or(NEVER));
        self.groups[page] = groups.into();
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        8 * (self.tree.len() + self.group_count) + size_of::<Box<[u64]>>() * self.pages()
    }

    #[inline]
    fn pages(&self) -> usize {
        self.groups.len()
    }

    fn grow_to(&mut self, pages: usize) {
        let mut tree = vec![NEVER; 2 * pages];
        tree[pages..][..self.pages()].copy_from_slice(&self.tree[self.pages()..]);
        for node in (1..pages).rev() {
            tree[node] = tree[2 * node].min(tree[2 * node + 1]);
        }
        self.tree = tree;
        self.groups.resize_with(pages, Box::default);
    }

    fn set_page(&mut self, page: usize, due: u64) {
        let mut node = self.pages() + page;
        self.tree[node] = due;
        while node > 1 {
            node /= 2;
            self.tree[node] = self.tree[2 * node].min(self.tree[2 * node + 1]);
        }
    }

    fn each_due_under(&self, node: usize, now: u64, visit: &mut impl FnMut(usize, usize)) {
        if self.tree.get(node).is_none_or(|&due| due >= now) {
            return;
        }
        let Some(page) = node.checked_sub(self.pages()) else {
            self.each_due_under(2 * node, now, visit);
            return self.each_due_under(2 * node + 1, now, visit);
        };
        let groups = self.groups[page].iter().enumerate();
        for (group, &due) in groups {
            if due < now {
                visit(page, group);
            }
        }
    }
}
