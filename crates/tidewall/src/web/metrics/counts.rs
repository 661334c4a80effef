//! The figures that need the store's locks, which a script can hold for seconds.

use std::sync::Arc;
use std::time::Duration;

use tidewall_server::Server;
use tidewall_store::{Census, Stats};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use crate::web::sources::{self, SourceSnapshot};

/// After this a scrape uses the last counts. They are still right, since no other command runs while the store is
/// held.
const COUNT_TIMEOUT: Duration = Duration::from_millis(500);

pub(in crate::web) struct Counts {
    pub(super) keys: Census,
    pub(super) stats: Stats,
    pub(super) sources: Vec<SourceSnapshot>,
}

pub(in crate::web) struct CountCache {
    last: Arc<Counts>,
    /// A count that is still waiting for the store.
    pending: Option<JoinHandle<Counts>>,
}

impl Counts {
    fn take(server: &Server) -> Self {
        let store = server.shield.store();
        let spaces: Vec<_> = (0..server.settings().databases).filter_map(|db| store.database(db)).collect();
        let locked = store.lock_all(server.shield.now());
        let keys = locked.census(&spaces);
        let stats = locked.stats();
        drop(locked);
        Self { keys, stats, sources: sources::read_all(&server.shield) }
    }
}

impl CountCache {
    pub(in crate::web) fn new(server: &Server) -> Self {
        Self { last: Arc::new(Counts::take(server)), pending: None }
    }

    /// Fresh counts, or the last ones if the store is held.
    pub(in crate::web) async fn count(&mut self, server: &Arc<Server>) -> Arc<Counts> {
        if self.pending.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish().await;
        }
        if self.pending.is_none() {
            let server = Arc::clone(server);
            self.pending = Some(spawn_blocking(move || Counts::take(&server)));
            let _ = timeout(COUNT_TIMEOUT, self.finish()).await;
        }
        Arc::clone(&self.last)
    }

    async fn finish(&mut self) {
        if let Some(counting) = &mut self.pending
            && let Ok(counts) = counting.await
        {
            self.last = Arc::new(counts);
        }
        self.pending = None;
    }
}
