//! A loader that knows its fingerprint, so that programs which share a tier need not remember to give one.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tidewall_shield::{Allowance, KeySink, Listing, LoadError, Loaded, Loader, Pacer, SourceKey};

use crate::{Connector, Definition};

pub(crate) struct Fingerprinted {
    pub loader: Arc<dyn Loader>,
    pub origin: Connector,
    pub definition: Definition,
}

#[async_trait]
#[deny(clippy::missing_trait_methods, reason = "a default would hide the loader's own method")]
impl Loader for Fingerprinted {
    fn fingerprint(&self) -> u64 {
        super::fingerprint(&self.origin, &self.definition)
    }

    fn empty_value(&self, key: &[u8]) -> Option<Bytes> {
        self.loader.empty_value(key)
    }

    fn origin_identity(&self) -> Option<u64> {
        // A name that the user gave is in the fingerprint already.
        if self.origin.is_named() { Some(0) } else { self.loader.origin_identity() }
    }

    async fn identify_origin(&self, timeout: Duration) {
        self.loader.identify_origin(timeout).await;
    }

    fn batch_limit(&self) -> usize {
        self.loader.batch_limit()
    }

    fn unbatched_because(&self) -> Option<String> {
        self.loader.unbatched_because()
    }

    fn gives_hashes(&self) -> bool {
        self.loader.gives_hashes()
    }

    async fn load(&self, keys: &[SourceKey], timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        self.loader.load(keys, timeout).await
    }

    async fn load_within(
        &self,
        keys: &[SourceKey],
        timeout: Duration,
        allowance: &Allowance,
    ) -> Result<Vec<Loaded>, LoadError> {
        self.loader.load_within(keys, timeout, allowance).await
    }

    fn lists(&self, listing: Listing) -> bool {
        self.loader.lists(listing)
    }

    async fn list(&self, listing: Listing, sink: KeySink<'_>) -> Result<(), LoadError> {
        self.loader.list(listing, sink).await
    }

    async fn list_in_pages(
        &self,
        listing: Listing,
        sink: KeySink<'_>,
        pacer: &mut dyn Pacer,
    ) -> Result<(), LoadError> {
        self.loader.list_in_pages(listing, sink, pacer).await
    }

    async fn count(&self) -> Result<Option<u64>, LoadError> {
        self.loader.count().await
    }
}
