//! The keys of one warm-up that are not loaded yet. A snapshot may read them at any time.

use std::mem;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tidewall_store::Budget;

use super::backlog::Backlog;

pub(super) struct Worklist(Mutex<Keys>);

pub(super) struct Keys {
    pub backlog: Backlog,
    /// Those that are being loaded.
    window: Vec<Vec<u8>>,
    failed: Backlog,
}

impl Worklist {
    pub(super) fn new(backlog: Backlog, budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Keys { backlog, window: Vec::new(), failed: Backlog::new(budget) })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Keys> {
        self.0.lock()
    }
}

impl Keys {
    pub(super) fn begin_window(&mut self, len: usize) -> Vec<Vec<u8>> {
        self.window = std::iter::from_fn(|| self.backlog.pop()).take(len).collect();
        self.window.clone()
    }

    pub(super) fn end_window(&mut self, failed: &[Vec<u8>]) {
        self.window.clear();
        for key in failed {
            self.failed.push(key);
        }
    }

    /// Puts the keys that failed in the place of the backlog.
    pub(super) fn retry_failed(&mut self, budget: &Arc<Budget>) {
        self.backlog = mem::replace(&mut self.failed, Backlog::new(budget));
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &[u8]> {
        self.window.iter().map(Vec::as_slice).chain(self.backlog.keys()).chain(self.failed.keys())
    }
}
