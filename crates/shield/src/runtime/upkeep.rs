//! The thread that reclaims expired keys, keeps to the memory limit and frees flushed entries.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SendError};

use tidewall_store::{Flushed, Store};

use super::{Clock, Health};

/// The thread ends when the last of these is dropped.
#[derive(Clone)]
pub(crate) struct Upkeep(mpsc::Sender<Garbage>);

type LastLook = Box<dyn FnOnce(&Flushed) + Send>;

struct Garbage {
    entries: Flushed,
    last_look: Option<LastLook>,
}

impl Garbage {
    fn free(self) {
        if let Some(look) = self.last_look {
            look(&self.entries);
        }
    }
}

impl Upkeep {
    /// A thread cannot follow a runtime's paused time, so under such a clock there is none.
    pub(crate) fn start(store: Arc<Store>, clock: Clock, health: &Health) -> Self {
        let (sender, flushed) = mpsc::channel();
        let health = health.clone();
        let work = move || {
            let _guard = health.guard("the upkeep thread");
            loop {
                match flushed.recv_timeout(store.maintain(|| clock.now())) {
                    Ok(first) => std::iter::once(first).chain(flushed.try_iter()).for_each(Garbage::free),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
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

    pub(crate) fn free(&self, entries: Flushed) {
        self.send(Garbage { entries, last_look: None });
    }

    /// Shows the entries to `look` first, which must not lock the store.
    pub(crate) fn free_after(&self, entries: Flushed, look: impl FnOnce(&Flushed) + Send + 'static) {
        self.send(Garbage { entries, last_look: Some(Box::new(look)) });
    }

    fn send(&self, garbage: Garbage) {
        // With no thread, the entries are freed here.
        if let Err(SendError(garbage)) = self.0.send(garbage) {
            garbage.free();
        }
    }
}
