//! Following the row binlog of MySQL and MariaDB, by file and position.
//!
//! The [`server`] is surveyed for its settings and its [`catalogue`], from which a [`plan`] says what each
//! table means to the sources. The [`feed`] then reads each [`event`] of the [`log`] into a [`transaction`], whose rows
//! are [traced](trace) to keys, and reports them when it commits. What cannot be traced invalidates
//! the source.

mod cascade;
mod catalogue;
mod charset;
mod check;
mod cursor;
mod effects;
mod event;
mod feed;
mod lexer;
mod log;
mod login;
mod payload;
mod plan;
mod position;
mod progress;
mod rows;
mod server;
mod spelling;
mod statement;
mod trace;
mod transaction;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::ChangeFeed;
use tokio::time::timeout;

use self::feed::Feed;
use super::MySql;
use crate::follow::{ChangeLog, Subscription, Watch};
use crate::sql::Fault;
use crate::{DefinitionError, OriginOptions, Warning};

pub(crate) fn open(options: &OriginOptions) -> Result<Arc<dyn ChangeLog>, DefinitionError> {
    let has_own_url = options.follow.as_ref().is_some_and(|follow| follow.url.is_some());
    let url_setting = if has_own_url { "changes-url" } else { "url" };
    let endpoint = Endpoint { server: MySql::new(options)?, url_setting, patience: options.check_timeout() };
    Ok(Arc::new(Binlog(Arc::new(endpoint))))
}

struct Binlog(Arc<Endpoint>);

/// Where the log is, and how long to wait for each answer from there.
struct Endpoint {
    server: MySql,
    url_setting: &'static str,
    patience: Duration,
}

impl Endpoint {
    async fn bounded<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        timeout(self.patience, work).await.unwrap_or(Err(Fault::TimedOut(self.patience)))
    }
}

#[async_trait]
impl ChangeLog for Binlog {
    fn feed(&self, subscription: Subscription) -> Arc<dyn ChangeFeed> {
        Arc::new(Feed::new(Arc::clone(&self.0), subscription))
    }

    async fn check(&self, watches: &[Watch]) -> Result<Vec<Warning>, DefinitionError> {
        check::check(&self.0, watches).await.map_err(|fault| match fault {
            Fault::Definition(error) => error,
            other => {
                DefinitionError::new(self.0.url_setting, other, "check its host, port, user and password")
            }
        })
    }
}
