//! Counts the queries that a loader sends, for the demo and the drill.

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Copy, Default)]
pub struct QueryCounts {
    pub queries: usize,
    /// The most queries that were running at once.
    pub peak: usize,
}

#[derive(Default)]
pub struct QueryCounter {
    counts: Mutex<QueryCounts>,
    /// Each query holds a receiver while it runs, so a query that is dropped stops counting too.
    running: watch::Sender<()>,
}

impl QueryCounter {
    pub async fn count<T>(&self, query: impl Future<Output = T>) -> T {
        let _running = {
            let mut counts = self.counts.lock();
            let running = self.running.subscribe();
            counts.queries += 1;
            counts.peak = counts.peak.max(self.running.receiver_count());
            running
        };
        query.await
    }

    pub async fn wait_until_idle(&self) {
        self.running.closed().await;
    }

    /// The counts since the last call.
    pub fn take(&self) -> QueryCounts {
        std::mem::take(&mut self.counts.lock())
    }
}
