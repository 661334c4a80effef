//! Following the row binlog of MySQL and MariaDB, by file and position.
//!
//! The [`server`]'s settings and its [`schema`] give a [`plan`], which says how each table affects the sources.
//! The [`feed`] then adds each [`event`] of the [`log`] to a [`transaction`], [maps](mapping) its rows to keys, and
//! reports them once the [`servers`] show its commit. A change that cannot be mapped to keys flushes the source.

mod alteration;
mod apart;
mod cascade;
mod catalog;
mod channel;
mod charset;
mod check;
mod comparison;
mod connection;
mod coverage;
mod cursor;
mod event;
mod feed;
mod gtid;
mod housekeeping;
mod inspector;
mod key_format;
mod lexer;
mod log;
mod log_ends;
mod login;
mod mapping;
mod payload;
mod plan;
mod position;
mod prepared;
mod primary;
mod progress;
mod relation;
mod rows;
mod schema;
mod server;
mod servers;
mod setup;
mod statement;
mod table;
mod transaction;
mod usage;
mod view;
mod visit;

use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::ChangeFeed;
use tokio::time::timeout;

pub(super) use self::apart::ReaderApart;
use self::feed::Feed;
use self::servers::MySqlServers;
use super::MySql;
use crate::destination::Destination;
use crate::follow::{ChangeLog, Locator, LogChecker, Subscription};
use crate::remote::Drivers;
use crate::sql::Fault;
use crate::{DefinitionError, OriginOptions};

type Tracker<'a> = crate::follow::Tracker<'a, MySqlServers>;

pub(super) fn open(
    drivers: Drivers<MySql>,
    options: &OriginOptions,
    destination: Arc<Destination>,
) -> Result<Arc<dyn ChangeLog>, DefinitionError> {
    if options.follow.as_ref().is_some_and(|follow| follow.publication.is_some()) {
        return Err(DefinitionError::new("publication", "only PostgreSQL has publications", "remove it"));
    }
    let has_own_url = options.follow.as_ref().is_some_and(|follow| follow.url.is_some());
    Ok(Arc::new(Binlog(Arc::new(Endpoint {
        server: drivers.for_log().clone(),
        locator: Locator::new(drivers.loads, drivers.log, options, destination),
        url_setting: if has_own_url { "changes-url" } else { "url" },
        timeout: options.check_timeout(),
    }))))
}

struct Binlog(Arc<Endpoint>);

/// The server to follow, and how long to wait for each of its replies.
struct Endpoint {
    server: MySql,
    locator: Arc<Locator<MySqlServers>>,
    url_setting: &'static str,
    timeout: Duration,
}

impl Endpoint {
    async fn with_timeout<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        timeout(self.timeout, work).await.unwrap_or(Err(Fault::TimedOut(self.timeout)))
    }
}

impl ChangeLog for Binlog {
    fn feed(&self, subscription: Subscription) -> Arc<dyn ChangeFeed> {
        Arc::new(Feed::new(Arc::clone(&self.0), subscription))
    }

    fn checker(&self) -> Box<dyn LogChecker + '_> {
        Box::new(check::BinlogChecker::new(&self.0))
    }
}
