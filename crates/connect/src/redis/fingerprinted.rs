//! A loader that knows its fingerprint, so that programs which share a tier need not remember to give one.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{Allowance, KeySink, Listing, LoadError, Loaded, Loader, Pacer, SourceKey};

use crate::{Connector, Definition};

pub(crate) struct Fingerprinted {
    pub loader: Arc<dyn Loader>,
    pub origin: Connector,
    pub definition: Definition,
}

#[async_trait]
impl Loader for Fingerprinted {
    fn inner(&self) -> Option<&dyn Loader> {
        Some(&*self.loader)
    }

    fn fingerprint(&self) -> u64 {
        super::fingerprint(&self.origin, &self.definition)
    }

    fn origin_identity(&self) -> Option<u64> {
        // A name that the user gave is in the fingerprint already.
        if self.origin.is_named() { Some(0) } else { self.loader.origin_identity() }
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
