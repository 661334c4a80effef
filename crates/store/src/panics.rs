//! What becomes of a panic.
//!
//! Work that shares no state of its own, such as a connection or a query, is [contained](contain): a panic fails that
//! work alone. A panic under a shard's lock may leave the shard half changed, so it poisons the store even then. In a
//! server, which calls [`make_fatal`], that and any panic that is not contained end the process.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

static ARE_FATAL: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });

/// The work panicked, which the panic hook has reported.
#[derive(Debug)]
pub struct Panicked;

/// From now on the process ends rather than go on with a dead task or a half-changed shard.
pub fn make_fatal() {
    ARE_FATAL.store(true, Relaxed);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if !IS_CONTAINED.get() {
            end_process_if_fatal();
        }
    }));
}

/// It aborts, so that no destructor releases a lock, and no snapshot is written.
#[cold]
pub(crate) fn end_process_if_fatal() {
    if ARE_FATAL.load(Relaxed) {
        std::process::abort();
    }
}

pub async fn contain<F: Future>(work: F) -> Result<F::Output, Panicked> {
    let mut work = pin!(work);
    poll_fn(|context| {
        let was_contained = IS_CONTAINED.replace(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context)));
        IS_CONTAINED.set(was_contained);
        outcome.map_or(Poll::Ready(Err(Panicked)), |poll| poll.map(Ok))
    })
    .await
}
