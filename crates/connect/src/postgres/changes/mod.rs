//! Following PostgreSQL's logical replication.
//!
//! On one connection a [`stream`] brings committed rows, which are [mapped](mapping) to their keys. It shows no DDL,
//! and nothing of tables that are not published. So on another a [`poller`] reads the catalog, and decides which
//! sources can rely on the stream. Both report through a tracker, which asks the [`servers`] for their positions.

mod blockers;
mod catalog;
mod check;
mod connection;
mod control;
mod ddl;
mod detachments;
mod encoding;
mod key_text;
mod login;
mod mapping;
mod pgoutput;
mod poller;
mod publication;
mod rules;
mod servers;
mod setup;
mod slot;
mod stream;
mod version;
mod view;
mod visit;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{ChangeFeed, Changes, LoadError};
use tokio::time::sleep;

use self::connection::Connection;
use self::control::{ControlConnection, with_timeout};
use self::encoding::Encoding;
use self::poller::{CatalogPoller, POLL_INTERVAL, Poll};
use self::rules::Rules;
use self::servers::PostgresServers;
use self::slot::Slot;
use self::stream::{Shared, Stream};
use super::Postgres;
use crate::destination::Destination;
use crate::follow::{ChangeLog, Locator, LogChecker, Positions, Subscription};
use crate::remote::Drivers;
use crate::sql::Fault;
use crate::{DefinitionError, OriginOptions};

const OWN_PUBLICATION: &str = "tidewall";

type Tracker<'a> = crate::follow::Tracker<'a, PostgresServers>;

pub(super) fn open(
    drivers: Drivers<Postgres>,
    options: &OriginOptions,
    destination: Arc<Destination>,
) -> Result<Arc<dyn ChangeLog>, DefinitionError> {
    let publication = options.follow.as_ref().and_then(|follow| follow.publication.clone());
    if publication.as_ref().is_some_and(|name| name.is_empty() || name.contains('\0')) {
        return Err(DefinitionError::new("publication", "it is not a name", "name one, or remove it"));
    }
    let has_own_url = options.follow.as_ref().is_some_and(|follow| follow.url.is_some());
    Ok(Arc::new(ReplicationLog {
        postgres: drivers.for_log().clone(),
        locator: Locator::new(drivers.loads, drivers.log, options, destination),
        url_setting: if has_own_url { "changes-url" } else { "url" },
        publication,
        step_timeout: options.check_timeout(),
    }))
}

#[derive(Clone)]
struct ReplicationLog {
    postgres: Postgres,
    locator: Arc<Locator<PostgresServers>>,
    url_setting: &'static str,
    /// A publication that the user manages. Tidewall never alters it.
    publication: Option<String>,
    /// For each step of connecting.
    step_timeout: Duration,
}

impl ReplicationLog {
    fn publication_name(&self) -> &str {
        self.publication.as_deref().unwrap_or(OWN_PUBLICATION)
    }
}

impl ChangeLog for ReplicationLog {
    fn feed(&self, subscription: Subscription) -> Arc<dyn ChangeFeed> {
        let positions = Positions::new(Arc::clone(&self.locator));
        Arc::new(Feed { log: self.clone(), subscription, positions, slot: Slot::with_new_name() })
    }

    fn checker(&self) -> Box<dyn LogChecker + '_> {
        Box::new(check::ReplicationChecker::new(self))
    }
}

struct Feed {
    log: ReplicationLog,
    subscription: Subscription,
    positions: Positions<PostgresServers>,
    slot: Slot,
}

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        self.subscription.sources.clone()
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        self.subscription.keep_to_limits_of(changes);
        let Err(fault) = self.follow_until_lost(changes).await;
        LoadError::new(fault)
    }

    fn settle(&self) -> Duration {
        Duration::ZERO
    }

    fn has_barrier(&self) -> bool {
        true
    }

    async fn barrier(&self) -> Result<(), LoadError> {
        self.positions.barrier().await
    }

    async fn until_visible(&self) -> Result<(), LoadError> {
        self.positions.until_visible().await
    }
}

impl Feed {
    async fn follow_until_lost(&self, changes: &Changes) -> Result<Infallible, Fault> {
        let log = &self.log;
        let rules = &Rules::new(&self.subscription);
        let control = &ControlConnection::connect(log).await?;
        let mut walsender = self.connect_walsender(control).await?;
        // Before any DDL, which must not go to an unrelated server.
        log.locator.check_relation().await?;
        // Publish before creating the slot. Each change is decoded with the catalog as it was at that change, and
        // decoding fails if the publication did not exist then.
        let first = self.publish(control, rules, changes).await?;
        let encoding = Encoding::choose(control, &first.catalog).await?;
        self.create_slot(&mut walsender, control, rules, changes).await?;
        let stream = Stream::start(walsender, &self.slot.name, log.publication_name(), &encoding);
        let stream = with_timeout(log.step_timeout, stream).await?;

        let tracker = &self.positions.track(changes).await?;
        tracker.expect_log_at(&control.instance().await?)?;
        let shared = Shared::new(encoding);
        let poller = CatalogPoller { control, rules, tracker, slot: &self.slot.name, first };
        tokio::select! {
            lost = stream.read(&shared, tracker) => Ok(lost?),
            lost = tracker.run() => lost,
            lost = poller.run(&shared) => lost,
        }
    }

    async fn connect_walsender(&self, control: &ControlConnection<'_>) -> Result<Connection, Fault> {
        let mut server = control.server().await?;
        if server.slots.contains(&self.slot.name) {
            self.slot.release(control).await?;
            server = control.server().await?;
        }
        let walsender = control.connect_walsender(&server).await?;
        server.verify_free_slot()?;
        Ok(walsender)
    }

    /// Waits until the tables of at least one source are published.
    async fn publish(
        &self,
        control: &ControlConnection<'_>,
        rules: &Rules<'_>,
        changes: &Changes,
    ) -> Result<Poll, Fault> {
        loop {
            let poll = Poll::take(control, rules).await?;
            if poll.has_published_source() {
                return Ok(poll);
            }
            poll.report_lost(changes, "it is not published");
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn create_slot(
        &self,
        walsender: &mut Connection,
        control: &ControlConnection<'_>,
        rules: &Rules<'_>,
        changes: &Changes,
    ) -> Result<(), Fault> {
        self.slot.begin_creating(walsender, self.log.step_timeout).await?;
        while let Some(cause) = self.slot.wait_until_created(walsender, control, POLL_INTERVAL).await? {
            Poll::take(control, rules).await?.report_lost(changes, &cause);
        }
        Ok(())
    }
}
