//! The thread that reclaims expired keys, keeps to the memory limit and frees flushed entries, and the one that codes
//! sources' values.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SendError};
use std::time::{Duration, Instant};

use tidewall_store::{Compactor, Flushed, Store};

use super::{Clock, Health};

/// The threads end when the last of these is dropped.
#[derive(Clone)]
pub(crate) struct Upkeep {
    garbage: mpsc::Sender<Garbage>,
    _compacting: mpsc::Sender<()>,
}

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
    /// A thread cannot follow a runtime's paused time, so under such a clock there are none.
    pub(crate) fn start(store: Arc<Store>, clock: Clock, health: &Health) -> Self {
        let (garbage, flushed) = mpsc::channel();
        let (compacting, ended) = mpsc::channel();
        let compact = {
            let store = Arc::clone(&store);
            let health = health.clone();
            move || compact_until(&ended, &store, clock, &health)
        };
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
            spawn("upkeep", work);
            spawn("compactor", compact);
        }
        Self { garbage, _compacting: compacting }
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
        if let Err(SendError(garbage)) = self.garbage.send(garbage) {
            garbage.free();
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().name(name.into()).spawn(work).expect("the system can start a thread");
}

/// It has a thread of its own because training takes milliseconds, for which expiry should not wait.
fn compact_until(ended: &mpsc::Receiver<()>, store: &Store, clock: Clock, health: &Health) {
    let _guard = health.guard("the compactor");
    let mut compactor = Compactor::default();
    let mut rest = Duration::ZERO;
    while ended.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
        let began = Instant::now();
        rest = compactor.run(store, || clock.now()).rest(began.elapsed());
    }
}
