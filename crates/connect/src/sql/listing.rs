//! Streams a source's keys over a connection of their own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::{KeySink, Listing, LoadError, Pattern};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::completion::{KeyListing, complete};
use super::keys_query;
use super::pool::Pool;
use super::source::{Source, ensure_renderable};
use super::{Cell, Column, Driver, Fault, RowSink, Session, Template};
use crate::DefinitionError;

/// The most keys on their way to the sink. Beyond it the database waits.
const BACKLOG: usize = 1024;

pub(super) fn is_possible<D: Driver>(source: &Source, listing: Listing) -> bool {
    source.listing(listing).is_some() || keys_query::may_be_derived::<D>(source)
}

pub(super) async fn list<D: Driver>(
    pool: &Arc<Pool<D>>,
    source: &Arc<Source>,
    listing: Listing,
    read_timeout: Duration,
    sink: KeySink<'_>,
) -> Result<(), LoadError> {
    if !is_possible::<D>(source, listing) {
        return Err(LoadError::new("this source cannot list its keys; give it a `keys-query`"));
    }
    match stream(pool, Arc::clone(source), listing, read_timeout, sink).await.map_err(LoadError::new)? {
        KeyListing::Listed(()) => Ok(()),
        KeyListing::Impossible(cause) => Err(LoadError::incomplete_listing(cause)),
    }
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

async fn stream<D: Driver>(
    pool: &Arc<Pool<D>>,
    source: Arc<Source>,
    listing: Listing,
    read_timeout: Duration,
    sink: KeySink<'_>,
) -> Result<KeyListing<()>, Fault> {
    let (sender, mut receiver) = mpsc::channel(BACKLOG);
    let mut scan = pin!(pool.run_unpooled(move |session| {
        Box::pin(async move {
            let query = match query_for::<D>(session, &source, listing).await? {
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
            session.run(Arc::new(plan), Vec::new(), KeySender { positions, sender }).await?;
            Ok(KeyListing::Listed(()))
        })
    }));
    let mut outcome = None;
    let mut rows = Vec::new();
    loop {
        tokio::select! {
            ended = &mut scan, if outcome.is_none() => outcome = Some(ended),
            received = timeout(read_timeout, receiver.recv_many(&mut rows, BACKLOG)) => {
                if received.map_err(|_| Fault::TimedOut(read_timeout))? == 0 {
                    break;
                }
                for parts in rows.drain(..).flatten() {
                    if sink(&parts.iter().map(Vec::as_slice).collect::<Vec<_>>()).is_break() {
                        return Ok(KeyListing::Listed(()));
                    }
                }
            }
        }
    }
    match outcome {
        Some(outcome) => outcome,
        None => scan.await,
    }
}

/// Counts exactly, since statistics are missing or far behind just after a bulk load.
pub(super) async fn count<D: Driver>(
    pool: &Arc<Pool<D>>,
    source: &Arc<Source>,
    limit: Duration,
) -> Result<Option<u64>, Fault> {
    if !is_possible::<D>(source, Listing::All) {
        return Ok(None);
    }
    let source = Arc::clone(source);
    let counting = pool.run_unpooled(move |session| {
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
    // The count is only a hint, so there is none if it takes too long.
    timeout(limit, counting).await.map_or(Ok(None), |counted| Ok(counted?.0))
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

struct KeySender {
    positions: Vec<usize>,
    /// A row that has no key is sent as `None`, which still shows that the connection is alive.
    sender: mpsc::Sender<Option<Vec<Vec<u8>>>>,
}

impl RowSink for KeySender {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        let parts = self.positions.iter().map(|&position| row[position].key_text()).collect();
        self.sender.send(parts).await.map_err(|_| Fault::Abandoned("nobody reads the listing".into()))
    }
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
