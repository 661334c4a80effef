//! Polls the catalog to decide which sources are followed, and flushes those that DDL has touched.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::{Changes, Continuity, Flush, FlushCause};
use tokio::time::{Instant, sleep_until};
use tokio_postgres::types::{Oid, Type};

use super::Tracker;
use super::catalog::{Catalog, Server};
use super::control::{ControlConnection, PublishErrors};
use super::detachments::Detachments;
use super::rules::{self, Rules, SourceRules};
use super::stream::Shared;
use super::version::TableVersion;
use crate::follow::{Invalidations, Servers, Watch};
use crate::sql::Fault;

pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Polls start at least this many times their duration apart, so the server spends at most a tenth of its time on
/// them.
const INTERVAL_TO_POLL_TIME: u32 = 10;

const WRITERS: &str = "
SELECT DISTINCT virtualtransaction, pid FROM pg_locks
WHERE relation = ANY($1) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND granted AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock', 'SIReadLock')
ORDER BY pid";

/// A source whose tables are all published.
#[derive(Clone, Default)]
pub(super) struct PublishedSource {
    membership: Membership,
    /// Those of its rules, views and functions.
    definitions: Vec<String>,
    tables: Vec<TableVersion>,
}

impl PublishedSource {
    fn has_values_of(&self, earlier: &Self) -> bool {
        self.definitions == earlier.definitions
            && self.tables.len() == earlier.tables.len()
            && self.tables.iter().zip(&earlier.tables).all(|(now, before)| now.has_values_of(before))
    }
}

/// While it stays the same, the source's tables were published without a break.
#[derive(Clone, Default, PartialEq)]
struct Membership {
    publication_version: Option<String>,
    tables: Vec<Oid>,
    entries: Vec<Oid>,
}

enum SourceState {
    Lost,
    /// What a transaction wrote before its table was published is never sent, even if it commits later.
    /// So the source waits for those that were writing when it was first seen published.
    AwaitingWriters(Membership, Vec<Writer>),
    Followed(PublishedSource),
}

#[derive(PartialEq)]
struct Writer {
    transaction: String,
    /// A prepared transaction has none.
    process: Option<i32>,
}

/// The result of one poll: the catalog, and for each source its published tables or why it cannot be followed.
pub(super) struct Poll {
    rules: Vec<Arc<SourceRules>>,
    /// Those of all the rules. The catalog has a tree for each.
    watches: Vec<Watch>,
    pub catalog: Catalog,
    by_source: Vec<Result<PublishedSource, String>>,
}

impl Poll {
    pub async fn take(control: &ControlConnection<'_>, rules: &Rules<'_>) -> Result<Self, Fault> {
        let rules = rules.current(control).await?;
        let watches = rules::watches(&rules);
        let (catalog, publish_errors) = control.read_catalog_and_publish(&watches).await?;
        // A stream needs a publication, even for a source that has no table to put in it.
        let reads_no_table = |rules: &Arc<SourceRules>| {
            rules.derivation.blocker.is_none() && rules.derivation.watches.is_empty()
        };
        if catalog.publication.is_ours
            && catalog.publication.oid.is_none()
            && rules.iter().any(reads_no_table)
        {
            control.alter(&catalog.create_publication(&[])).await?;
        }
        let by_source =
            rules.iter().map(|rules| published_source(rules, &watches, &catalog, &publish_errors)).collect();
        Ok(Self { rules, watches, catalog, by_source })
    }

    /// Tells the shield how each source's changes will be traced.
    fn declare(&self, changes: &Changes) {
        let watches = self.catalog.with_caveats(&self.watches);
        for rules in &self.rules {
            rules.derivation.declare(&watches, changes);
        }
    }

    pub fn has_published_source(&self) -> bool {
        self.by_source.iter().any(Result::is_ok)
    }

    /// Reports every source as lost, with its own blocker if it has one and otherwise with `cause`.
    pub fn report_lost(&self, changes: &Changes, cause: &str) {
        for (source, published) in self.by_source.iter().enumerate() {
            changes.source_lost(source, published.as_ref().err().map_or(cause, String::as_str));
        }
    }
}

fn published_source(
    rules: &SourceRules,
    watches: &[Watch],
    catalog: &Catalog,
    publish_errors: &PublishErrors,
) -> Result<PublishedSource, String> {
    if let Some(blocker) = &rules.derivation.blocker {
        return Err(blocker.to_string());
    }
    let mut published = PublishedSource { definitions: rules.definitions().collect(), ..Default::default() };
    for (watch, tree) in watches.iter().zip(&catalog.trees) {
        if watch.source != rules.derivation.source {
            continue;
        }
        if let Some(table) = catalog.unpublished(watch, tree).map_err(|error| error.to_string())?.first() {
            let unexplained = || format!("`{}` is not published yet", table.name);
            return Err(publish_errors.get(&table.oid).cloned().unwrap_or_else(unexplained));
        }
        published.tables.extend(tree.tables.iter().map(|table| table.version.seen_by(watch)));
        published.membership.tables.extend(tree.leaves().map(|leaf| leaf.oid));
        let entries = tree.leaves().flat_map(|leaf| catalog.publication.entries_of(leaf));
        published.membership.entries.extend(entries.map(|entry| entry.oid));
    }
    // A change of rules may add or drop a watch of a table that stays.
    for oids in [&mut published.membership.tables, &mut published.membership.entries] {
        oids.sort_unstable();
        oids.dedup();
    }
    let version = catalog.publication.version.clone().ok_or("the publication could not be created")?;
    published.membership.publication_version = Some(version);
    Ok(published)
}

pub(super) struct CatalogPoller<'a> {
    pub control: &'a ControlConnection<'a>,
    pub rules: &'a Rules<'a>,
    pub tracker: &'a Tracker<'a>,
    pub slot: &'a str,
    /// The poll from before the slot was created.
    pub first: Poll,
}

impl CatalogPoller<'_> {
    /// Reads the catalog once a second, and sooner after a Relation message in the stream or for a barrier.
    pub async fn run(&self, shared: &Shared) -> Result<Infallible, Fault> {
        let Shared { mapper, saw_relation } = shared;
        let ddl = &self.tracker.servers().ddl;
        let mut states: Vec<_> = self.first.rules.iter().map(|_| SourceState::Lost).collect();
        let mut detachments = Detachments::default();
        let mut backoff = MIN_POLL_INTERVAL;
        loop {
            let started = Instant::now();
            let _ = pin!(saw_relation.notified()).enable();
            let poll = Poll::take(self.control, self.rules).await?;
            self.verify_stream(&poll)?;
            ddl.watch(&poll.catalog, &poll.rules);
            // Update the routes before any flush below. Otherwise a change that arrives between the flush and the
            // update would be missed.
            mapper.lock().reroute(&poll.watches, &poll.catalog);
            poll.declare(self.tracker.changes);
            self.check_missed_partitions(&mut detachments, &poll).await?;
            for (source, (state, published)) in states.iter_mut().zip(poll.by_source).enumerate() {
                *state = self.next_state(source, state, published).await?;
            }
            ddl.finish_poll(started);

            let awaits_writers = states.iter().any(|state| matches!(state, SourceState::AwaitingWriters(..)));
            let pause = if awaits_writers { backoff } else { POLL_INTERVAL };
            backoff = if awaits_writers { (pause * 2).min(POLL_INTERVAL) } else { MIN_POLL_INTERVAL };
            let min_pause = (started.elapsed() * INTERVAL_TO_POLL_TIME).clamp(MIN_POLL_INTERVAL, pause);
            let after_relation = async {
                saw_relation.notified().await;
                sleep_until(started + min_pause).await;
            };
            tokio::select! {
                () = sleep_until(started + pause) => {}
                () = after_relation => {}
                () = ddl.until_poll_is_wanted() => {}
            }
        }
    }

    async fn check_missed_partitions(&self, detachments: &mut Detachments, poll: &Poll) -> Result<(), Fault> {
        let trees = poll.watches.iter().zip(&poll.catalog.trees);
        let parents = trees.filter(|(_, tree)| tree.root().is_some_and(|root| root.may_have_children));
        let sources: BTreeSet<_> = parents.map(|(watch, _)| watch.source).collect();
        if sources.is_empty() {
            *detachments = Detachments::default();
        } else if detachments.were_missed(self.control).await? {
            for source in sources {
                self.flush(source).await?;
            }
        }
        Ok(())
    }

    /// A standby may not have replayed yet what the poll has seen.
    async fn flush(&self, source: usize) -> Result<(), Fault> {
        let mut invalidations = Invalidations::default();
        invalidations.flush(source, Flush::new(FlushCause::Schema));
        self.tracker.hold(self.tracker.servers().latest_commit().await?, invalidations);
        Ok(())
    }

    fn verify_stream(&self, Poll { catalog, by_source, .. }: &Poll) -> Result<(), Fault> {
        let is_newly_published =
            |(now, first): (&Result<PublishedSource, _>, &Result<PublishedSource, _>)| {
                now.as_ref()
                    .is_ok_and(|now| !first.as_ref().is_ok_and(|first| first.membership == now.membership))
            };
        let cause = if !catalog.server.slots.iter().any(|slot| slot == self.slot) {
            "the replication slot is gone"
        } else if catalog.publication.oid != self.first.catalog.publication.oid {
            "the publication was dropped"
        } else if may_overlook_new_tables(&catalog.server)
            && by_source.iter().zip(&self.first.by_source).any(is_newly_published)
        {
            "a table was published, for which this release of PostgreSQL needs a new stream"
        } else {
            return Ok(());
        };
        Err(Fault::Origin(cause.into()))
    }

    async fn next_state(
        &self,
        source: usize,
        state: &SourceState,
        published: Result<PublishedSource, String>,
    ) -> Result<SourceState, Fault> {
        let published = match published {
            Ok(published) => published,
            Err(cause) => {
                self.tracker.lose(source, &cause);
                return Ok(SourceState::Lost);
            }
        };
        let awaited = match state {
            SourceState::Followed(known) if known.membership == published.membership => {
                if !published.has_values_of(known) {
                    self.flush(source).await?;
                }
                return Ok(SourceState::Followed(published));
            }
            SourceState::Followed(_) => {
                self.tracker.lose(source, "its tables, or their place in the publication, have changed");
                None
            }
            SourceState::AwaitingWriters(known, awaited) => {
                (*known == published.membership).then_some(awaited)
            }
            SourceState::Lost => None,
        };

        let rows = self.control.query(WRITERS, &[(&published.membership.tables, Type::OID_ARRAY)]).await?;
        let writers = rows.iter().map(|row| Writer { transaction: row.get(0), process: row.get(1) });
        // Preparing a transaction renames it, so any prepared one may be one that is awaited.
        let is_awaited = |writer: &Writer| {
            writer.process.is_none() || awaited.is_none_or(|awaited| awaited.contains(writer))
        };
        let writers: Vec<_> = writers.filter(is_awaited).collect();
        let Some(writer) = writers.first() else {
            self.tracker.follow(source, Continuity::Gap, self.tracker.servers().latest_commit().await?);
            return Ok(SourceState::Followed(published));
        };
        let whose = writer.process.map_or("a prepared one".into(), |process| format!("process {process}"));
        let cause =
            format!("it waits for a transaction that may have written to its table unpublished: {whose}");
        self.tracker.lose(source, &cause);
        Ok(SourceState::AwaitingWriters(published.membership, writers))
    }
}

/// Before the releases of May 2025, a walsender could permanently treat a table as unpublished if a transaction
/// wrote to it while it was being added.
fn may_overlook_new_tables(server: &Server) -> bool {
    let first_fixed = [14_0018, 15_0013, 16_0009, 17_0005];
    first_fixed.iter().any(|&fixed| fixed / 10_000 == server.major_version() && server.version < fixed)
}
