//! What following a change log means for each source, whichever database writes the log.
//!
//! A [`Watch`] says how one table's rows lead to a source's keys. A feed finds its columns in the log with a
//! [`Route`], which adds each changed row to the transaction's [`Invalidations`]. Those report the keys that the rows
//! spell, and [`Lookups`] asks the database for the others.

// The feeds do not use all of this yet.
#![allow(dead_code, unused_imports)]

mod invalidations;
mod lookups;
mod route;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use tidewall_shield::ChangeFeed;

pub(crate) use self::invalidations::{Invalidations, MAX_TRACED_ROWS};
pub(crate) use self::lookups::Lookups;
pub(crate) use self::route::{Datum, Operation, Route, RowChange};
pub(crate) use self::watch::{Finder, Found, Hop, Link, NewKeys, Parts, Target, Untraced, Watch, declare};
use crate::table_name::TableName;
use crate::{Definition, DefinitionError, Fetch, Warning};

/// One kind of change log.
#[async_trait]
pub(crate) trait ChangeLog: Send + Sync {
    fn feed(&self, subscription: Subscription) -> Arc<dyn ChangeFeed>;

    /// Verifies settings, privileges and tables for one source, changing nothing.
    async fn check(&self, watches: &[Watch]) -> Result<Vec<Warning>, DefinitionError>;
}

/// The followed sources of one origin.
pub(crate) struct Subscription {
    pub sources: Vec<String>,
    pub watches: Vec<Watch>,
}

impl Subscription {
    /// Leaves out the sources that name no table.
    pub fn new<'a>(definitions: impl IntoIterator<Item = (&'a str, &'a Definition)>) -> Self {
        let mut subscription = Self { sources: Vec::new(), watches: Vec::new() };
        for (name, definition) in definitions {
            let source = subscription.sources.len();
            let watch = |setting, table, key| Watch::declared(source, setting, TableName::parse(table), key);
            let before = subscription.watches.len();
            if let Fetch::Table { table, .. } = &definition.fetch {
                subscription.watches.push(watch("table", table, Some(&definition.key)));
            }
            let rules = definition.invalidated_by.iter();
            subscription
                .watches
                .extend(rules.map(|rule| watch("invalidated-by", &rule.table, rule.key.as_ref())));
            if subscription.watches.len() > before {
                subscription.sources.push(name.into());
            }
        }
        subscription
    }
}
