//! Lists a source's keys: in [pages](ranges) where it can, and otherwise with one statement.

mod key_index;
mod page_size;
mod ranges;
mod scan;

use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::{KeySink, Listing, LoadError, Pacer, Pattern};

pub(crate) use self::ranges::PagedLayout;
use self::scan::{Prepared, Scan};
use super::completion::{KeyListing, complete};
use super::keys_query;
use super::pool::{Deadline, Pool};
use super::source::{Source, ensure_renderable};
use super::{Cell, Column, Driver, Fault, RowSink, Session, Template};
use crate::DefinitionError;

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    /// For planning, for a count and for each page.
    pub step: Duration,
    /// Between two rows of a listing that is one statement.
    pub silence: Duration,
}

pub(super) fn is_possible<D: Driver>(source: &Source, listing: Listing) -> bool {
    source.listing(listing).is_some() || keys_query::may_be_derived::<D>(source)
}

pub(super) async fn list<D: Driver>(
    pool: &Arc<Pool<D>>,
    source: &Arc<Source>,
    listing: Listing,
    timeouts: Timeouts,
    sink: KeySink<'_>,
    pacer: &mut dyn Pacer,
) -> Result<(), LoadError> {
    if !is_possible::<D>(source, listing) {
        return Err(LoadError::new("this source cannot list its keys; give it a `keys-query`"));
    }
    let source = Arc::clone(source);
    let prepared = pool.run(Deadline::after(timeouts.step), move |session| {
        let source = Arc::clone(&source);
        Box::pin(async move { prepare::<D>(session, &source, listing).await })
    });
    match prepared.await.map_err(LoadError::new)? {
        KeyListing::Listed(prepared) => {
            let mut scan =
                Scan { pool, prepared: Arc::new(prepared), timeouts, sink, pacer, has_listed: false };
            scan.run(listing).await.map_err(LoadError::new)
        }
        KeyListing::Impossible(cause) => Err(LoadError::incomplete_listing(cause)),
    }
}

async fn prepare<D: Driver>(
    session: &mut D::Session,
    source: &Source,
    listing: Listing,
) -> Result<KeyListing<Prepared<D>>, Fault> {
    let query = match query_for::<D>(session, source, listing).await? {
        KeyListing::Listed(query) => query,
        KeyListing::Impossible(cause) => {
            // A table that is missing for now looks like a hidden view, but is a failure to try again.
            if let Some(query) = source.listing(listing) {
                session.plan_query(query).await?;
            }
            return Ok(KeyListing::Impossible(cause));
        }
    };
    let plan = session.plan_query(&query).await?;
    let positions = key_positions(query.setting, &source.key, &plan.columns)?;
    let index = key_index::find(session, &query.sql, &plan.columns, &positions, D::SYNTAX).await?;
    Ok(KeyListing::Listed(Prepared { query, plan: Arc::new(plan), positions, index }))
}

/// The query for a listing, which is derived if the source has none.
async fn query_for<D: Driver>(
    session: &mut D::Session,
    source: &Source,
    listing: Listing,
) -> Result<KeyListing, Fault> {
    let query = match source.listing(listing) {
        Some(query) => query.clone(),
        None => match keys_query::derive::<D>(session, source).await? {
            Ok(derived) => derived,
            Err(error) => return Ok(KeyListing::Impossible(format!("{}; {}", error.problem, error.remedy))),
        },
    };
    match listing {
        Listing::All => complete(session, source, &query, D::SYNTAX).await,
        _ => Ok(KeyListing::Listed(query)),
    }
}

/// Counts exactly, since statistics are missing or far behind just after a bulk load.
pub(super) async fn count<D: Driver>(
    pool: &Arc<Pool<D>>,
    source: &Arc<Source>,
    timeouts: Timeouts,
) -> Result<Option<u64>, Fault> {
    if !is_possible::<D>(source, Listing::All) {
        return Ok(None);
    }
    let source = Arc::clone(source);
    let counting = pool.run(Deadline::after(timeouts.step), move |session| {
        let source = Arc::clone(&source);
        Box::pin(async move {
            let KeyListing::Listed(listing) = query_for::<D>(session, &source, Listing::All).await? else {
                return Ok(Count(None));
            };
            let query =
                Template { sql: format!("SELECT count(*) FROM ({}) AS listed", listing.sql), ..listing };
            let plan = session.plan_query(&query).await?;
            session.run(Arc::new(plan), Vec::new(), Count(None)).await
        })
    });
    match counting.await {
        // The count is only a hint, so there is none if it takes too long.
        Err(Fault::TimedOut(_) | Fault::StatementLimit(_)) => Ok(None),
        counted => Ok(counted?.0),
    }
}

/// Which column holds each placeholder: by name, or in order if no name matches.
pub(super) fn key_positions(
    setting: &'static str,
    key: &Pattern,
    columns: &[Column],
) -> Result<Vec<usize>, DefinitionError> {
    let position = |name: &str| {
        let exactly = columns.iter().position(|column| column.name == name);
        exactly.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
    };
    let named: Vec<_> = key.placeholders().iter().map(|placeholder| position(placeholder.name())).collect();
    let positions: Vec<_> = match named.iter().position(Option::is_none) {
        None => named.into_iter().flatten().collect(),
        Some(_) if named.len() == columns.len() && named.iter().all(Option::is_none) => {
            (0..named.len()).collect()
        }
        Some(missing) => {
            let name = key.placeholders()[missing].name();
            let problem = format!("it gives no column for {{{name}}}");
            return Err(DefinitionError::new(setting, problem, format!("select one `AS {name}`")));
        }
    };
    positions.iter().try_for_each(|&position| ensure_renderable(setting, &columns[position]))?;
    Ok(positions)
}

struct Count(Option<u64>);

impl RowSink for Count {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        if let [Cell::Int(count)] = row {
            self.0 = u64::try_from(*count).ok();
        }
        Ok(())
    }
}
