//! Work that callers share. It is done one round at a time, and each caller takes the outcome of a round that began
//! after it arrived.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

/// A failure is its cause.
pub(crate) type Passage = Result<(), Arc<str>>;

pub(crate) const STOPPED: &str = "its change feed has stopped";

#[derive(Default)]
pub(crate) struct Rounds {
    state: Mutex<State>,
    wanted: Notify,
}

#[derive(Default)]
struct State {
    /// The round that callers join. It has not begun.
    next: Option<Round>,
    is_closed: bool,
}

/// Its callers fail if it is dropped unfinished.
pub(crate) struct Round {
    outcome: watch::Sender<Option<Passage>>,
    pub first_joined: Instant,
}

impl Round {
    /// How many are waiting for it.
    pub(crate) fn callers(&self) -> usize {
        self.outcome.receiver_count()
    }

    pub(crate) fn finish(self, outcome: Passage) {
        self.outcome.send_replace(Some(outcome));
    }
}

impl Rounds {
    /// The caller arrives now, and not when the future is first polled.
    pub(crate) fn join(&self) -> impl Future<Output = Passage> + Send + use<> {
        let mut state = self.state.lock();
        if state.next.is_none() && !state.is_closed {
            state.next = Some(Round { outcome: watch::Sender::new(None), first_joined: Instant::now() });
            self.wanted.notify_one();
        }
        let outcome = state.next.as_ref().map(|round| round.outcome.subscribe());
        async move {
            let mut outcome = outcome.ok_or(STOPPED)?;
            let finished = outcome.wait_for(Option::is_some).await.ok().and_then(|passage| passage.clone());
            finished.ok_or(STOPPED)?
        }
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.state.lock().next.is_some()
    }

    /// Waits for a caller, and begins its round. It is safe to cancel.
    pub(crate) async fn begin(&self) -> Round {
        loop {
            if let Some(round) = self.state.lock().next.take() {
                return round;
            }
            self.wanted.notified().await;
        }
    }

    /// Runs `work` once for each round.
    pub(crate) async fn serve<F: Future<Output = Passage>>(&self, mut work: impl FnMut() -> F) {
        loop {
            let round = self.begin().await;
            round.finish(work().await);
        }
    }

    /// Nobody will begin a round again.
    pub(super) fn close(&self) {
        *self.state.lock() = State { next: None, is_closed: true };
    }
}
