//! Reads the catalog for a loader, which derives a `keys-query` from it.

use std::time::Duration;

use async_trait::async_trait;
use mysql_async::{Conn, Opts};
use tidewall_analysis::{Function, Name, Relation};

use super::inspector::Inspector;
use super::server::ControlConnection;
use crate::follow::CatalogReader;
use crate::sql::Fault;

/// It opens a connection of its own, since the loader's SQL mode would change what SHOW prints.
pub(in crate::mysql) struct ReaderApart {
    opts: Opts,
    control: Option<ControlConnection>,
}

impl ReaderApart {
    pub fn beside(conn: &Conn) -> Self {
        Self { opts: conn.opts().clone(), control: None }
    }

    async fn inspector(&mut self) -> Result<Inspector<'_>, Fault> {
        let control = match self.control.take() {
            Some(control) => control,
            None => ControlConnection::start(Conn::new(self.opts.clone()).await?).await?,
        };
        // The loader has a deadline for all of its work.
        Ok(self.control.insert(control).inspector(Duration::MAX))
    }
}

#[async_trait]
impl CatalogReader for ReaderApart {
    async fn relation(&mut self, name: &Name) -> Result<Relation, Fault> {
        self.inspector().await?.relation(name).await
    }

    async fn function(&mut self, name: &Name) -> Result<Function, Fault> {
        self.inspector().await?.function(name).await
    }
}
