//! What a reconfiguration does to a source: it goes on, or it is retired.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_store::Flushed;

use super::{Declaration, Source};
use crate::{LoadError, Loaded, Loader, SourceKey};

struct Retired;

#[async_trait]
impl Loader for Retired {
    async fn load(&self, keys: &[SourceKey], _timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        Ok(vec![Loaded::Failed("the source was removed by a reload".into()); keys.len()])
    }
}

impl Source {
    /// Takes the new loader, which may have other connections, and the new rivals.
    pub(crate) fn renew(&self, Declaration { loader, outranked_by, .. }: Declaration) {
        *self.loader.write() = loader;
        let before = std::mem::replace(&mut *self.outranked_by.write(), outranked_by.clone());
        // The gate was never told of the keys that a departed rival had.
        if let Some(gate) = &self.gate
            && before.iter().any(|rival| !outranked_by.contains(rival))
        {
            gate.open();
        }
    }

    /// Lets go of entries and gate. No new read comes to the source, but those under way may finish.
    pub(crate) fn empty(&self) -> Flushed {
        self.quit_fleet();
        self.update_inbox(|inbox, _| inbox.close());
        self.forget_all(&mut self.store.lock_all(self.clock.now()), true)
    }

    /// Lets go of the loader and its connections too, once no caller can be waiting.
    pub(crate) async fn retire(&self) -> Flushed {
        tokio::time::sleep(2 * self.origin.limits().timeout).await;
        *self.loader.write() = Arc::new(Retired);
        self.store.released().await;
        self.empty()
    }
}
