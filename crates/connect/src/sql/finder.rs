//! Runs the lookup that leads from link values to keys, on the pool that loads use.
//!
//! It is planned and bound as a source's query is, with a placeholder for each value.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidewall_analysis::{Encoding, Lookup};
use tidewall_shield::{LoadError, Pattern};

use super::loader::PlanOf;
use super::pool::{Deadline, Pool};
use super::{Cell, Driver, Fault, RowSink, Session, Template};

/// Past this many keys or groups, invalidating the source is quicker than each.
const MAX_ROWS: usize = 50_000;
const MAX_BYTES: usize = 8 << 20;

/// The most rows of values in one statement.
pub(crate) const MAX_BATCH_LEN: usize = 256;
/// Few sizes mean few plans, so a batch is filled up with repeats. A template refuses IN with one placeholder.
const BATCH_LENS: [usize; 4] = [2, 16, 64, MAX_BATCH_LEN];

/// The key text of some columns of one row.
pub(crate) type Parts = Vec<Vec<u8>>;

/// The statement of a link.
#[async_trait]
pub(crate) trait Finder: Send + Sync {
    /// It takes from 1 to [`MAX_BATCH_LEN`] rows of values.
    async fn find(&self, values: &[Parts], timeout: Duration) -> Result<Found, LoadError>;
}

pub(crate) enum Found {
    Rows(Vec<Parts>),
    TooMany,
}

pub(super) struct SqlFinder<D: Driver> {
    pool: Arc<Pool<D>>,
    lookup: Lookup,
    /// By the number of rows of values that they take.
    statements: Mutex<HashMap<usize, Arc<Statement<D>>>>,
}

struct Statement<D: Driver> {
    template: Template,
    plan: PlanOf<D>,
}

impl<D: Driver> SqlFinder<D> {
    pub fn new(pool: Arc<Pool<D>>, lookup: Lookup) -> Self {
        Self { pool, lookup, statements: Mutex::default() }
    }

    /// Fails if the database would refuse the lookup.
    pub async fn prepare(&self, deadline: Deadline) -> Result<(), Fault> {
        self.plan(self.columns_read(), deadline).await?;
        self.statement(BATCH_LENS[0], deadline).await.map(drop)
    }

    /// A query of all that the lookup reads. PostgreSQL checks no privileges in planning one that has a LIMIT.
    fn columns_read(&self) -> Template {
        let Lookup { dialect, hops, selected, .. } = &self.lookup;
        let mut tables = Vec::new();
        let mut columns = Vec::new();
        for (nth, hop) in hops.iter().enumerate() {
            tables.push(format!("{} AS t{nth}", hop.table.quoted(*dialect)));
            columns.extend(hop.columns.iter().map(|column| (nth, &column.name)));
            columns.extend(hop.previous.iter().filter(|_| nth > 0).map(|name| (nth - 1, name)));
        }
        columns.extend(selected.iter().map(|column| (hops.len() - 1, &column.name)));
        let columns = columns.iter().enumerate();
        let columns: Vec<_> = columns
            .map(|(nth, (table, name))| format!("t{table}.{} AS c{nth}", dialect.quote(name)))
            .collect();
        Template::internal(format!("SELECT {} FROM {}", columns.join(", "), tables.join(", ")))
    }

    async fn plan(&self, template: Template, deadline: Deadline) -> Result<PlanOf<D>, Fault> {
        let plan = self.pool.run(deadline, move |session| {
            let template = template.clone();
            Box::pin(async move { session.plan_query(&template).await })
        });
        Ok(Arc::new(plan.await?))
    }

    async fn statement(&self, rows: usize, deadline: Deadline) -> Result<Arc<Statement<D>>, Fault> {
        if let Some(known) = self.statements.lock().get(&rows) {
            return Ok(Arc::clone(known));
        }
        let width = self.lookup.link.len();
        let placeholders: Vec<_> = (0..rows * width).map(|nth| format!("{{v{nth}}}")).collect();
        let key: Pattern = placeholders.join(":").parse().expect("the placeholders differ and stand apart");
        let batch: Vec<_> = placeholders.chunks(width).map(<[String]>::to_vec).collect();
        let template = Template::query(&self.lookup.sql(&batch, MAX_ROWS + 1), &key, D::SYNTAX)?;
        let plan = self.plan(template.clone(), deadline).await?;
        let statement = Arc::new(Statement { template, plan });
        self.statements.lock().insert(rows, Arc::clone(&statement));
        Ok(statement)
    }

    async fn run(&self, values: &[Parts], deadline: Deadline) -> Result<Vec<Parts>, Fault> {
        let rows = BATCH_LENS.into_iter().find(|&rows| rows >= values.len()).expect("no batch is longer");
        let statement = self.statement(rows, deadline).await?;
        let width = self.lookup.link.len();
        let slots = statement.template.slots.iter().zip(&statement.plan.parameters);
        let params = slots.map(|(slot, parameter)| {
            parameter.key_type.bind(&values[slot.part / width % values.len()][slot.part % width])
        });
        let params: Vec<_> = params
            .collect::<Option<_>>()
            .ok_or_else(|| Fault::Data("a value does not fit the column that it is compared with".into()))?;
        let plan = Arc::clone(&statement.plan);
        let encodings: Vec<_> = self.lookup.parts.iter().map(|part| part.encoding).collect();
        let found = self.pool.run(deadline, move |session| {
            let sink = Rows { encodings: encodings.clone(), found: Vec::new(), count: 0, bytes: 0 };
            Box::pin(session.run(Arc::clone(&plan), params.clone(), sink))
        });
        Ok(found.await?.found)
    }
}

#[async_trait]
impl<D: Driver> Finder for SqlFinder<D> {
    async fn find(&self, values: &[Parts], timeout: Duration) -> Result<Found, LoadError> {
        let deadline = Deadline::after(timeout);
        let mut outcome = self.run(values, deadline).await;
        if let Err(Fault::Stale | Fault::Rejected(_)) = outcome {
            self.statements.lock().clear();
            outcome = self.run(values, deadline).await;
        }
        match outcome {
            Ok(rows) => Ok(Found::Rows(rows)),
            Err(Fault::Abandoned(_)) => Ok(Found::TooMany),
            Err(fault) => Err(LoadError::new(fault)),
        }
    }
}

struct Rows {
    /// One for each column.
    encodings: Vec<Encoding>,
    found: Vec<Parts>,
    /// Rows that give no key count too, since the statement's limit counts them.
    count: usize,
    bytes: usize,
}

impl RowSink for Rows {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        let part = |(cell, encoding): (&Cell, &Encoding)| match cell {
            Cell::Null => Ok(None),
            Cell::Unreadable(cause) => Err(Fault::Data((*cause).into())),
            // Only text that is all padding has no key text. It still equals other such text.
            _ => Ok(encoding.encode(&cell.key_text().unwrap_or_default())),
        };
        let parts: Option<Parts> = row.iter().zip(&self.encodings).map(part).collect::<Result<_, _>>()?;
        self.count += 1;
        self.bytes += parts.iter().flatten().map(Vec::len).sum::<usize>();
        if self.count > MAX_ROWS || self.bytes > MAX_BYTES {
            return Err(Fault::Abandoned("it finds too many keys".into()));
        }
        self.found.extend(parts);
        Ok(())
    }
}
