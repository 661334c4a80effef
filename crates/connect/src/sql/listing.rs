//! Streams a source's keys over a connection of their own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::{KeySink, Listing, LoadError, Pattern};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::pool::Pool;
use super::source::{Source, ensure_renderable};
use super::{Cell, Column, Driver, Fault, RowSink, Session, Template};
use crate::DefinitionError;

/// The most keys on their way to the sink. Beyond it the database waits.
const BACKLOG: usize = 1024;

pub(super) async fn list<D: Driver>(
    pool: &Arc<Pool<D>>,
    source: &Arc<Source>,
    listing: Listing,
    longest_silence: Duration,
    sink: KeySink<'_>,
) -> Result<(), LoadError> {
    let unlisted = || LoadError::new("this source cannot list its keys; give it a `keys-query`");
    let query = source.listing(listing).ok_or_else(unlisted)?;
    stream(pool, query, &source.key, longest_silence, sink).await.map_err(LoadError::new)
}

async fn stream<D: Driver>(
    pool: &Arc<Pool<D>>,
    query: &Template,
    key: &Pattern,
    longest_silence: Duration,
    sink: KeySink<'_>,
) -> Result<(), Fault> {
    let (sender, mut receiver) = mpsc::channel(BACKLOG);
    let (query, key) = (query.clone(), key.clone());
    let mut scan = pin!(pool.run_apart(move |session| {
        Box::pin(async move {
            let plan = session.plan_query(&query).await?;
            let positions = key_positions(query.setting, &key, &plan.columns)?;
            session.run(Arc::new(plan), Vec::new(), Feed { positions, sender }).await.map(drop)
        })
    }));
    let (mut outcome, mut rows) = (None, Vec::new());
    loop {
        tokio::select! {
            ended = &mut scan, if outcome.is_none() => outcome = Some(ended),
            received = timeout(longest_silence, receiver.recv_many(&mut rows, BACKLOG)) => {
                if received.map_err(|_| Fault::TimedOut(longest_silence))? == 0 {
                    break;
                }
                for parts in rows.drain(..).flatten() {
                    if sink(&parts.iter().map(Vec::as_slice).collect::<Vec<_>>()).is_break() {
                        return Ok(());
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
    patience: Duration,
) -> Result<Option<u64>, Fault> {
    let Some(listing) = &source.all_keys else { return Ok(None) };
    let query =
        Template { sql: format!("SELECT count(*) FROM ({}) AS listed", listing.sql), ..listing.clone() };
    let counting = pool.run_apart(move |session| {
        Box::pin(async move {
            let plan = session.plan_query(&query).await?;
            session.run(Arc::new(plan), Vec::new(), Count(None)).await
        })
    });
    // It is only a hint, so a table that is too large to count in time goes without.
    timeout(patience, counting).await.map_or(Ok(None), |counted| Ok(counted?.0))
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

struct Feed {
    positions: Vec<usize>,
    /// A row that spells no key is sent as `None`, which still shows that the connection is alive.
    sender: mpsc::Sender<Option<Vec<Vec<u8>>>>,
}

impl RowSink for Feed {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        let parts = self.positions.iter().map(|&position| row[position].spelling()).collect();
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
