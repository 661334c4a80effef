//! The loader that both sides of the comparison use. It counts and delays their queries.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{KeySink, Listing, LoadError, Loaded, Loader, Pacer, SourceKey};

use crate::query_counter::{QueryCounter, QueryCounts};

/// Added to every query, to stand for a database across a network.
pub(super) const ROUND_TRIP: Duration = Duration::from_millis(5);

pub(super) struct CountingLoader {
    database: Arc<dyn Loader>,
    counter: QueryCounter,
}

impl CountingLoader {
    pub fn new(database: Arc<dyn Loader>) -> Self {
        Self { database, counter: QueryCounter::default() }
    }

    /// The counts since the last call.
    pub fn take(&self) -> QueryCounts {
        self.counter.take()
    }

    async fn measure<T>(&self, query: impl Future<Output = T>) -> T {
        let delayed = async {
            tokio::time::sleep(ROUND_TRIP).await;
            query.await
        };
        self.counter.count(delayed).await
    }
}

#[async_trait]
impl Loader for CountingLoader {
    fn inner(&self) -> Option<&dyn Loader> {
        Some(&*self.database)
    }

    async fn load(&self, keys: &[SourceKey], timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        self.measure(self.database.load(keys, timeout)).await
    }

    async fn list(&self, listing: Listing, sink: KeySink<'_>) -> Result<(), LoadError> {
        self.measure(self.database.list(listing, sink)).await
    }

    async fn list_in_pages(
        &self,
        listing: Listing,
        sink: KeySink<'_>,
        pacer: &mut dyn Pacer,
    ) -> Result<(), LoadError> {
        self.measure(self.database.list_in_pages(listing, sink, pacer)).await
    }

    async fn count(&self) -> Result<Option<u64>, LoadError> {
        self.measure(self.database.count()).await
    }
}
