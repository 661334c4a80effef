//! The loader that every query of a drill goes through. It counts them, and ends the drill when one fails.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{Allowance, KeySink, Listing, LoadError, Loaded, Loader, Pacer, SourceKey};
use tokio::sync::SetOnce;

use crate::query_counter::{QueryCounter, QueryCounts};

/// Set, with the reason, once no further query may be sent.
#[derive(Clone, Default)]
pub(super) struct StopSignal(Arc<SetOnce<String>>);

impl StopSignal {
    pub async fn wait(&self) -> String {
        self.0.wait().await.clone()
    }

    pub fn check(&self) -> Result<(), LoadError> {
        self.0.get().map_or(Ok(()), |why| Err(LoadError::new(why)))
    }
}

pub(super) struct CountingLoader {
    loader: Arc<dyn Loader>,
    /// Names the source and its origin.
    title: String,
    pub timeout: Duration,
    stop: StopSignal,
    counter: QueryCounter,
}

impl CountingLoader {
    pub fn new(loader: Arc<dyn Loader>, title: String, timeout: Duration, stop: StopSignal) -> Self {
        Self { loader, title, timeout, stop, counter: QueryCounter::default() }
    }

    /// Waits for running queries to end, and returns the counts since the last call.
    pub async fn take(&self) -> QueryCounts {
        self.counter.wait_until_idle().await;
        self.counter.take()
    }

    pub async fn load_one(&self, key: &SourceKey) -> Result<Loaded, LoadError> {
        let mut answers = self.load(std::slice::from_ref(key), self.timeout).await?;
        answers.pop().ok_or_else(|| self.fail("no answer came"))
    }

    /// Ends the drill.
    pub fn fail(&self, cause: impl ToString) -> LoadError {
        let why = format!("{}: {}", self.title, cause.to_string());
        let _first_cause_stays = self.stop.0.set(why.clone());
        LoadError::new(why)
    }

    async fn measure<T>(&self, query: impl Future<Output = Result<T, LoadError>>) -> Result<T, LoadError> {
        self.stop.check()?;
        // The shield goes on to single out a bad key, which then fails alone.
        self.counter
            .count(query)
            .await
            .map_err(|error| if error.is_bad_key() { error } else { self.fail(error) })
    }
}

#[async_trait]
impl Loader for CountingLoader {
    fn inner(&self) -> Option<&dyn Loader> {
        Some(&*self.loader)
    }

    async fn load(&self, keys: &[SourceKey], timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        self.load_within(keys, timeout, &Allowance::unlimited()).await
    }

    /// An HTTP loader waits on past the timeout, but a query that late has failed.
    async fn load_within(
        &self,
        keys: &[SourceKey],
        timeout: Duration,
        allowance: &Allowance,
    ) -> Result<Vec<Loaded>, LoadError> {
        let load = self.loader.load_within(keys, timeout, allowance);
        let late = |_| LoadError::new(format!("a query took longer than its timeout of {timeout:?}"));
        let query = async { tokio::time::timeout(timeout, load).await.map_err(late)? };
        self.measure(query).await
    }

    async fn list(&self, listing: Listing, sink: KeySink<'_>) -> Result<(), LoadError> {
        self.measure(self.loader.list(listing, sink)).await
    }

    async fn list_in_pages(
        &self,
        listing: Listing,
        sink: KeySink<'_>,
        pacer: &mut dyn Pacer,
    ) -> Result<(), LoadError> {
        self.measure(self.loader.list_in_pages(listing, sink, pacer)).await
    }

    async fn count(&self) -> Result<Option<u64>, LoadError> {
        self.measure(self.loader.count()).await
    }
}
