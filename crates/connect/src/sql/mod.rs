//! What every database shares: all but its dialect, its types and its protocol.
//!
//! A [`Source`](source::Source) is a validated definition. A [`Session`] turns it into a [`Plan`] by asking the
//! database for its types. A load binds keys as the plan says, runs one statement, and assigns each row to the key
//! that its key columns give. Every result is compared with the plan, so a changed schema is noticed by the load
//! itself, which then plans again.

mod analysis;
mod batch;
mod batchable;
mod calendar;
mod catalog;
mod cell;
mod check;
mod completion;
mod database;
mod describe;
mod driver;
mod finder;
mod idle;
mod key;
mod keys_query;
mod lexer;
mod listing;
mod loader;
mod locate;
mod misuse;
mod outline;
mod pool;
mod references;
mod render;
mod results;
mod row_limit;
mod source;
mod table;
mod template;
mod usage;
mod volatility;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{LoadError, Loader};

pub(crate) use self::analysis::{CatalogReader, SourceSql};
pub(crate) use self::calendar::{Date, Interval, MICROS_IN_A_DAY, Time};
pub(crate) use self::catalog::{Catalog, Relation};
pub(crate) use self::cell::{Cell, hex};
use self::check::Spellings;
pub(crate) use self::database::Database;
pub(crate) use self::describe::Describe;
pub(crate) use self::driver::{
    BATCH_LIMIT, BatchPlan, BatchPlans, Driver, Fault, MAX_ROW_LEN, Parameter, Plan, RowSink, Session,
};
pub(crate) use self::finder::{Finder, Found, MAX_BATCH_LEN, Parts};
pub(crate) use self::key::{Calendar, KeyType, Param, inet6};
pub(crate) use self::lexer::{Syntax, Token};
pub(crate) use self::listing::PagedLayout;
use self::loader::SqlLoader;
use self::locate::Whereabouts;
pub(crate) use self::outline::{Outline, SET_OPERATORS, Span};
use self::pool::{Deadline, Pool};
pub(crate) use self::row_limit::{RowLimit, SHORT_ROW};
use self::source::Source;
pub(crate) use self::table::{Index, TableSource};
pub(crate) use self::template::Template;
pub(crate) use self::usage::Usage;
use crate::connector::Origin;
use crate::destination::Destination;
pub(crate) use crate::schema::Column;
use crate::schema::{ListedTable, Table};
pub(crate) use crate::table_name::TableName;
use crate::{Definition, DefinitionError, Inspection, OriginOptions};

pub(crate) fn open<D: Driver>(
    driver: D,
    options: &OriginOptions,
    destination: Arc<Destination>,
) -> Result<Arc<dyn Origin>, DefinitionError> {
    if !options.headers.is_empty() {
        return Err(DefinitionError::new("headers", "only an HTTP origin takes them", "remove them"));
    }
    Ok(Arc::new(SqlOrigin {
        pool: Arc::new(Pool::new(driver, options.max_connections, Whereabouts::new(options, destination))),
        is_followed: options.follow.is_some(),
        check_timeout: options.check_timeout(),
        read_timeout: (options.timeout * 15).max(Duration::from_secs(10)),
    }))
}

struct SqlOrigin<D: Driver> {
    pool: Arc<Pool<D>>,
    is_followed: bool,
    check_timeout: Duration,
    read_timeout: Duration,
}

#[async_trait]
impl<D: Driver> Origin for SqlOrigin<D> {
    fn loader(&self, definition: Definition) -> Result<Arc<dyn Loader>, DefinitionError> {
        let source = Source::new(&definition, D::SYNTAX)?;
        let timeouts = listing::Timeouts { step: self.check_timeout, silence: self.read_timeout };
        Ok(Arc::new(SqlLoader::new(Arc::clone(&self.pool), source, timeouts)))
    }

    async fn check(&self, definition: &Definition) -> Result<Inspection, DefinitionError> {
        let is_derived = self.is_followed && definition.invalidated_by.iter().all(|rule| rule.key.is_none());
        let spellings = if is_derived { Spellings::All } else { Spellings::One };
        check::check(&self.pool, Source::new(definition, D::SYNTAX)?, spellings, self.check_timeout).await
    }

    async fn reach(&self) -> Result<(), LoadError> {
        Ok(self.pool.driver.connect().await.map(drop)?)
    }

    fn statements_in_a_check(&self) -> u32 {
        // It plans the load, the same without a key, and the listing. It also asks for indexes, and about replication.
        // The rest is for a query's batches.
        3 * D::Session::STATEMENTS_TO_PLAN + 5 + batchable::USUAL_STATEMENTS
    }

    async fn derive_keys_query(&self, definition: &Definition) -> Result<String, DefinitionError> {
        let source = Arc::new(Source::new(definition, D::SYNTAX)?);
        let derived = self.pool.run(Deadline::after(self.check_timeout), move |session| {
            let source = Arc::clone(&source);
            Box::pin(async move { keys_query::derive::<D>(session, &source).await })
        });
        Ok(derived.await.map_err(check::explain)??.sql)
    }

    fn database(self: Arc<Self>) -> Option<Arc<dyn Database>> {
        Some(self)
    }

    async fn tables(&self) -> Result<Vec<ListedTable>, DefinitionError> {
        let deadline = Deadline::after(self.read_timeout);
        let listed = self.pool.run(deadline, |session| Box::pin(describe::tables::<D>(session)));
        listed.await.map_err(check::explain)
    }

    async fn describe(&self, table: &str) -> Result<Table, DefinitionError> {
        let deadline = Deadline::after(self.read_timeout);
        let name = TableName::parse(table);
        let found =
            self.pool.run(deadline, move |session| Box::pin(describe::table::<D>(session, name.clone())));
        found.await.map_err(check::attribute_to_setting("table", None)).map_err(check::explain)
    }
}
