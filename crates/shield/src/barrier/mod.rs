//! Where callers wait until memory shows what the database had committed when they arrived.
//!
//! Each feed has one [`Barrier`], which its sources share. The feed's task does the work of its rounds.

mod rounds;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::rounds::{Passage, Round, Rounds, STOPPED};

#[derive(Default)]
pub struct Barrier {
    /// The feed can pass it.
    pub(crate) is_supported: bool,
    /// The feed has reported every commit. All the others build on it, so the database gets one question at a time.
    pub(crate) reported: Rounds,
    /// Strict sources can be read.
    pub(crate) strict: Rounds,
    /// Every node shows the commits.
    pub(crate) everywhere: Rounds,
    /// This node shows them, for another that has asked.
    pub(crate) asked: Rounds,
    /// Why the last strict round could vouch neither for memory nor for loads.
    failure: Mutex<Option<Arc<str>>>,
}

impl Barrier {
    pub(crate) fn new(is_supported: bool) -> Self {
        Self { is_supported, ..Self::default() }
    }

    /// Returns when a strict source of this feed gives nothing older than what was committed before this call. It has
    /// no outcome of its own: if the barrier fails, so do those sources' reads.
    pub fn pass(&self) -> impl Future<Output = ()> + Send + use<> {
        let round = self.strict.join();
        async move {
            let _ = round.await;
        }
    }

    pub(crate) fn failure(&self) -> Option<Arc<str>> {
        self.failure.lock().clone()
    }

    pub(crate) fn set_failure(&self, failure: Option<Arc<str>>) {
        *self.failure.lock() = failure;
    }

    /// The feed's task has ended.
    pub(crate) fn close(&self) {
        for rounds in [&self.reported, &self.strict, &self.everywhere, &self.asked] {
            rounds.close();
        }
    }
}
