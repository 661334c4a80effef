//! Which keys of each group matter on this node, so that a changed group becomes changed keys.
//!
//! A key is *entered* before anything can depend on its row: before its load begins, a client writes or watches it, or
//! the gate answers for it to somebody who will keep the answer. It stays until its group changes, the source is
//! flushed, or the [sweep] finds nothing left of it. Each of those invalidates it. So a hit never looks here, and
//! whatever follows a key follows its group too.

mod index;
mod sweep;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tidewall_store::Budget;
use tokio::sync::Notify;

use self::index::{Index, Member};
use crate::api::{Group, Groupings};

/// Keys that are gone may take this many bytes without a sweep.
const SLACK_BYTES: usize = 64 << 10;
/// Once the index is this many bytes past the size that calls for a sweep, it takes no more of the gate's answers.
const BACKLOG_BYTES: usize = 1 << 20;

pub(crate) struct Membership {
    groupings: ArcSwapOption<Groupings>,
    /// Whether a key was entered since the last flush. It counts without groupings too.
    is_used: AtomicBool,
    state: Mutex<State>,
    sweep_wanted: Notify,
    budget: Arc<Budget>,
}

struct State {
    index: Index,
    /// The size at which a sweep is due, whatever the store holds.
    sweep_at_bytes: usize,
    /// What flushes took out, until the sweep frees it.
    flushed: Vec<Index>,
}

impl Membership {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        let state = State { index: Index::new(budget), sweep_at_bytes: SLACK_BYTES, flushed: Vec::new() };
        Self {
            groupings: ArcSwapOption::empty(),
            is_used: AtomicBool::new(false),
            state: Mutex::new(state),
            sweep_wanted: Notify::new(),
            budget: Arc::clone(budget),
        }
    }

    pub(crate) fn groupings(&self) -> Option<Arc<Groupings>> {
        self.groupings.load_full()
    }

    /// The keys that were entered before this are in the wrong groups, so a flush must follow.
    pub(crate) fn set_groupings(&self, groupings: Option<Arc<Groupings>>) {
        self.groupings.store(groupings);
    }

    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(SeqCst)
    }

    pub(crate) fn memory(&self) -> usize {
        self.state.lock().index.bytes()
    }

    /// The key's shard must be locked.
    pub(crate) fn enter(&self, key: &[u8]) {
        let members = self.members_for(key);
        if !members.is_empty() {
            self.insert(&mut self.state.lock(), members);
        }
    }

    /// As [`enter`](Self::enter), unless the sweep is far behind. Says whether the key is entered.
    pub(crate) fn try_enter(&self, key: &[u8]) -> bool {
        let members = self.members_for(key);
        if members.is_empty() {
            return true;
        }
        let mut state = self.state.lock();
        if state.index.bytes() > state.sweep_at_bytes + BACKLOG_BYTES {
            return members.iter().all(|member| state.index.contains(member));
        }
        self.insert(&mut state, members);
        true
    }

    /// Takes out one of the group's keys, which the caller must invalidate.
    pub(super) fn pop(&self, group: Group) -> Option<Arc<[u8]>> {
        self.state.lock().index.pop(group)
    }

    /// Every shard must be locked, and the source be flushed under those locks. It takes constant time.
    pub(crate) fn clear(&self) {
        self.is_used.store(false, SeqCst);
        let mut state = self.state.lock();
        if state.index.len() > 0 {
            let old = std::mem::replace(&mut state.index, Index::new(&self.budget));
            state.flushed.push(old);
            state.sweep_at_bytes = SLACK_BYTES;
            self.sweep_wanted.notify_one();
        }
    }

    fn members_for(&self, key: &[u8]) -> Vec<Member> {
        if !self.is_used() {
            self.is_used.store(true, SeqCst);
        }
        let Some(groupings) = &*self.groupings.load() else { return Vec::new() };
        let name = Arc::<[u8]>::from(key);
        groupings.of_key(key).into_iter().map(|group| (group, Arc::clone(&name))).collect()
    }

    fn insert(&self, state: &mut State, members: Vec<Member>) {
        let was_due = state.index.bytes() > state.sweep_at_bytes;
        for member in members {
            state.index.insert(member);
        }
        if !was_due && state.index.bytes() > state.sweep_at_bytes {
            self.sweep_wanted.notify_one();
        }
    }
}
