//! Following PostgreSQL's logical replication.
//!
//! A feed holds two connections. On one, a [`stream`] brings committed rows, which are
//! [traced](trace) to their keys. It shows no DDL, and is silent about tables that are not published. So on
//! the other a [`supervisor`] reads the catalogue, and decides which sources can rely on it.

mod check;
mod control;
mod detachments;
mod lag;
mod login;
mod obstacles;
mod pgoutput;
mod publication;
mod reports;
mod slot;
mod stream;
mod supervisor;
mod survey;
mod trace;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{ChangeFeed, Changes, LoadError};
use tokio::time::sleep;

use self::control::{Control, within};
use self::slot::Slot;
use self::stream::{Shared, Stream};
use self::supervisor::{READING_INTERVAL, Reading, Supervisor};
use self::trace::Tracer;
use self::wire::Wire;
use super::Postgres;
use crate::follow::{ChangeLog, Subscription, Watch};
use crate::sql::Fault;
use crate::{DefinitionError, OriginOptions, Warning};

const OWN_PUBLICATION: &str = "tidewall";

pub(crate) fn open(
    options: &OriginOptions,
    publication: Option<String>,
) -> Result<Arc<dyn ChangeLog>, DefinitionError> {
    if publication.as_ref().is_some_and(|name| name.is_empty() || name.contains('\0')) {
        return Err(DefinitionError::new("publication", "it is not a name", "name one, or remove it"));
    }
    let has_own_url = options.follow.as_ref().is_some_and(|follow| follow.url.is_some());
    Ok(Arc::new(Log {
        postgres: Arc::new(Postgres::new(options)?),
        url_setting: if has_own_url { "changes-url" } else { "url" },
        publication,
        patience: options.check_timeout(),
    }))
}

#[derive(Clone)]
struct Log {
    postgres: Arc<Postgres>,
    url_setting: &'static str,
    /// Somebody else's, which is never altered.
    publication: Option<String>,
    /// For each step of connecting.
    patience: Duration,
}

impl Log {
    fn publication_name(&self) -> &str {
        self.publication.as_deref().unwrap_or(OWN_PUBLICATION)
    }
}

#[async_trait]
impl ChangeLog for Log {
    fn feed(&self, subscription: Subscription) -> Arc<dyn ChangeFeed> {
        Arc::new(Feed { log: self.clone(), subscription, slot: Slot::with_new_name() })
    }

    async fn check(&self, watches: &[Watch]) -> Result<Vec<Warning>, DefinitionError> {
        check::check(self, watches).await.map_err(|fault| match fault {
            Fault::Definition(error) => error,
            _ => DefinitionError::new(self.url_setting, fault, "check the URL, and that the server is up"),
        })
    }
}

struct Feed {
    log: Log,
    subscription: Subscription,
    slot: Slot,
}

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        self.subscription.sources.clone()
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        let Err(fault) = self.follow_until_lost(changes).await;
        LoadError::new(fault)
    }
}

impl Feed {
    async fn follow_until_lost(&self, changes: &Changes) -> Result<Infallible, Fault> {
        let (log, subscription) = (&self.log, &self.subscription);
        let control = &Control::connect(log).await?;
        let mut sender = self.connect_sender(control).await?;
        // The log is decoded with the catalogue of its time, in which the publication must exist already.
        let first = self.publish(control, changes).await?;
        self.create_slot(&mut sender, control, changes).await?;
        let stream =
            within(log.patience, Stream::start(sender, &self.slot.name, log.publication_name())).await?;

        let shared = Shared::new(Tracer::new(&subscription.watches, changes));
        let supervisor = Supervisor { control, subscription, changes, slot: &self.slot.name, first };
        tokio::select! {
            lost = stream.read(&shared, changes) => Ok(lost?),
            lost = supervisor.run(&shared) => lost,
        }
    }

    async fn connect_sender(&self, control: &Control<'_>) -> Result<Wire, Fault> {
        let mut server = control.server().await?;
        if server.slots.contains(&self.slot.name) {
            self.slot.release(control).await?;
            server = control.server().await?;
        }
        let sender = control.connect_sender(&server).await?;
        server.verify_free_slot()?;
        Ok(sender)
    }

    /// Returns once there is something to follow.
    async fn publish(&self, control: &Control<'_>, changes: &Changes) -> Result<Reading, Fault> {
        loop {
            let reading = Reading::take(control, &self.subscription).await?;
            if reading.has_published_source() {
                return Ok(reading);
            }
            reading.report_lost(changes, "it is not published");
            sleep(READING_INTERVAL).await;
        }
    }

    async fn create_slot(
        &self,
        sender: &mut Wire,
        control: &Control<'_>,
        changes: &Changes,
    ) -> Result<(), Fault> {
        self.slot.begin_creating(sender, self.log.patience).await?;
        while let Some(cause) = self.slot.delay(sender, control, READING_INTERVAL).await? {
            Reading::take(control, &self.subscription).await?.report_lost(changes, &cause);
        }
        Ok(())
    }
}
