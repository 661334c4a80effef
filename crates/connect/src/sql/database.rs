//! What a change feed asks of the pool that loads use, whichever the driver.

use std::sync::Arc;

use async_trait::async_trait;
use tidewall_analysis::Lookup;

use super::analysis::SourceSql;
use super::check::{attribute_to_setting, explain};
use super::finder::{Finder, SqlFinder};
use super::pool::Deadline;
use super::source::{self, Source};
use super::{Cell, Driver, Fault, RowSink, Session, SqlOrigin, Template};
use crate::{Definition, DefinitionError};

#[async_trait]
pub(crate) trait Database: Send + Sync {
    async fn source_sql(&self, definition: &Definition) -> Result<SourceSql, DefinitionError>;

    /// The error is why the database refuses the lookup. Passing trouble is none, since each run plans again.
    async fn finder(&self, lookup: &Lookup) -> Result<Box<dyn Finder>, String>;

    /// The first column of a query that takes no parameters.
    async fn texts(&self, sql: &'static str) -> Result<Vec<String>, DefinitionError>;
}

#[async_trait]
impl<D: Driver> Database for SqlOrigin<D> {
    async fn source_sql(&self, definition: &Definition) -> Result<SourceSql, DefinitionError> {
        let dialect = D::DIALECT.expect("a database that has a change log has a dialect");
        let source = Arc::new(Source::new(definition, D::SYNTAX)?);
        if let source::Lookup::Table(table) = &source.lookup {
            return Ok(SourceSql::of_table(table, &source.key, dialect));
        }
        let sql = self.pool.run(Deadline::after(self.check_timeout), move |session| {
            let source = Arc::clone(&source);
            Box::pin(async move { SourceSql::read(session, &source, D::SYNTAX, dialect).await })
        });
        sql.await.map_err(attribute_to_setting("query", None)).map_err(explain)
    }

    async fn finder(&self, lookup: &Lookup) -> Result<Box<dyn Finder>, String> {
        let finder = SqlFinder::new(Arc::clone(&self.pool), lookup.clone());
        match finder.prepare(Deadline::after(self.check_timeout)).await {
            Err(Fault::Origin(cause) | Fault::Rejected(cause)) => Err(cause),
            Err(Fault::Definition(error)) => Err(error.problem),
            _ => Ok(Box::new(finder)),
        }
    }

    async fn texts(&self, sql: &'static str) -> Result<Vec<String>, DefinitionError> {
        let texts = self.pool.run(Deadline::after(self.check_timeout), move |session| {
            Box::pin(async move {
                let plan = session.plan_query(&Template::internal(sql.into())).await?;
                session.run(Arc::new(plan), Vec::new(), Texts(Vec::new())).await
            })
        });
        Ok(texts.await.map_err(explain)?.0)
    }
}

struct Texts(Vec<String>);

impl RowSink for Texts {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        self.0.extend(row[0].key_text().map(|text| String::from_utf8_lossy(&text).into_owned()));
        Ok(())
    }
}
