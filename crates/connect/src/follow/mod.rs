//! What following a change log means for each source, whichever database writes the log.
//!
//! A source's definition and the catalog give a [`Derivation`], with a [`Watch`] for each way in which a table's rows
//! lead to keys. A feed finds a watch's columns in the log with a [`Route`], which adds each changed row to the
//! transaction's [`Invalidations`]. Those report the keys that the rows spell, and [`Lookups`] asks the database for
//! the others.

mod derivation;
mod derive;
mod invalidations;
mod lookups;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod positions;
mod route;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidewall_shield::internal::Turns;
use tidewall_shield::{ChangeFeed, Changes};

pub(crate) use self::derivation::Derivation;
pub(crate) use self::invalidations::Invalidations;
pub(crate) use self::lookups::Lookups;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub(crate) use self::positions::{
    Layout, Locator, LogEnd, Positions, Relation, Sample, Server, Servers, Tracker, View, Visibility,
};
pub(crate) use self::route::{Datum, Operation, Route, RowChange};
pub(crate) use self::watch::{NewKeys, Target, Untraced, Watch};
use crate::checker::FollowChecker;
use crate::connector::Follower;
use crate::schema::Setup;
pub(crate) use crate::sql::CatalogReader;
use crate::sql::{Database, Fault, TableName};
use crate::{Definition, DefinitionError, Inspection};

/// One kind of change log.
pub(crate) trait ChangeLog: Send + Sync {
    fn feed(&self, subscription: Subscription) -> Arc<dyn ChangeFeed>;

    fn checker(&self) -> Box<dyn LogChecker + '_>;
}

#[async_trait]
pub(crate) trait LogChecker: Send {
    /// Verifies settings, privileges and tables for the one source of `subscription`, changing nothing.
    async fn check(&mut self, subscription: &Subscription) -> Result<Inspection, DefinitionError>;

    /// Finds all that is missing for these tables at once, changing nothing.
    async fn setup(&mut self, tables: &[TableName]) -> Result<Setup, Fault>;
}

/// The followed sources of one origin.
pub(crate) struct Subscription {
    pub sources: Vec<String>,
    definitions: Vec<Definition>,
    /// The pool behind `url`.
    pub database: Arc<dyn Database>,
    /// A check has none.
    turns: Mutex<Option<Turns>>,
}

impl Subscription {
    /// From now on, what is planned for the sources' rules counts against their origin's limits.
    pub fn keep_to_limits_of(&self, changes: &Changes) {
        *self.turns.lock() = Some(changes.turns());
    }

    /// Derives a source's rules from its SQL and the catalog. The error is the reader's.
    ///
    /// It plans the source's query and its lookups, so it is for the start, for DDL and for a source that is blocked.
    pub async fn derive(&self, source: usize, reader: &mut dyn CatalogReader) -> Result<Derivation, Fault> {
        let turns = self.turns.lock().clone();
        derive::derive(source, &self.definitions[source], &*self.database, turns, reader).await
    }
}

/// An origin's log, and the pool on which its sources are loaded.
pub(crate) struct Following {
    pub log: Arc<dyn ChangeLog>,
    pub database: Arc<dyn Database>,
}

impl Following {
    fn subscription(&self, sources: &[(&str, &Definition)]) -> Subscription {
        Subscription {
            sources: sources.iter().map(|(name, _)| (*name).into()).collect(),
            definitions: sources.iter().map(|(_, definition)| (*definition).clone()).collect(),
            database: Arc::clone(&self.database),
            turns: Mutex::default(),
        }
    }
}

impl Follower for Following {
    fn feed(&self, sources: &[(&str, &Definition)]) -> Arc<dyn ChangeFeed> {
        self.log.feed(self.subscription(sources))
    }

    fn checker(&self) -> Box<dyn FollowChecker + '_> {
        Box::new(SourceChecker { following: self, log: self.log.checker() })
    }
}

struct SourceChecker<'a> {
    following: &'a Following,
    log: Box<dyn LogChecker + 'a>,
}

#[async_trait]
impl FollowChecker for SourceChecker<'_> {
    async fn check(&mut self, definition: &Definition) -> Result<Inspection, DefinitionError> {
        self.log.check(&self.following.subscription(&[("", definition)])).await
    }

    async fn setup(&mut self, tables: &[TableName]) -> Option<Setup> {
        self.log.setup(tables).await.ok()
    }
}
