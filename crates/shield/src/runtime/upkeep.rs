//! The thread that reclaims expired keys, keeps to the memory limit and frees flushed entries.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use tidewall_store::{Flushed, Store};

use super::{Clock, Health};

/// The thread ends when the last of these is dropped.
#[derive(Clone)]
pub(crate) struct Upkeep(mpsc::Sender<Flushed>);

impl Upkeep {
    /// A thread cannot follow a runtime's paused time, so under such a clock there is none.
    pub(crate) fn start(store: Arc<Store>, clock: Clock, health: &Health) -> Self {
        let (sender, flushed) = mpsc::channel();
        let health = health.clone();
        let work = move || {
            let _guard = health.guard("the upkeep thread");
            while !matches!(
                flushed.recv_timeout(store.maintain(|| clock.now())),
                Err(RecvTimeoutError::Disconnected)
            ) {
                for entries in flushed.try_iter() {
                    drop(entries);
                }
            }
        };
        if clock.is_real() {
            std::thread::Builder::new()
                .name("upkeep".into())
                .spawn(work)
                .expect("the system can start a thread");
        }
        Self(sender)
    }

    pub(crate) fn free(&self, flushed: Flushed) {
        // With no thread, the error carries the entries and frees them here.
        let _ = self.0.send(flushed);
    }
}
