//! Decides from the catalogue which sources are followed, and invalidates those that DDL has touched.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::{Changes, Continuity};
use tokio::time::{Instant, sleep};
use tokio_postgres::types::{Oid, Type};

use super::control::{Control, Setbacks};
use super::detachments::Detachments;
use super::reports::{LOOK_INTERVAL, Snapshot};
use super::stream::Shared;
use super::survey::{Server, Survey};
use super::trace::Tracer;
use crate::follow::Subscription;
use crate::sql::Fault;

pub(super) const READING_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// However often a reading is asked for, the server spends at most a tenth of the time on them.
const TIME_PER_READING: u32 = 10;

const WRITERS: &str = "
SELECT DISTINCT virtualtransaction, pid FROM pg_locks
WHERE relation = ANY($1) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND granted AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock', 'SIReadLock')
ORDER BY pid";

/// A source whose tables are all published.
#[derive(Clone, Default)]
pub(super) struct Shape {
    membership: Membership,
    definitions: Vec<String>,
}

/// While it stays the same, the source's tables were published without a break.
#[derive(Clone, Default, PartialEq)]
struct Membership {
    publication_version: Option<String>,
    tables: Vec<Oid>,
    entries: Vec<Oid>,
}

enum Standing {
    Lost,
    /// What a transaction wrote before its table was published is never sent, even if it commits later.
    /// So the source waits for those that were writing when it was first seen published.
    Joining(Membership, Vec<Writer>),
    Followed(Shape),
}

#[derive(PartialEq)]
struct Writer {
    transaction: String,
    /// A prepared transaction has none.
    process: Option<i32>,
}

/// A reading of the catalogue, with each source's shape or the reason why it cannot be followed.
pub(super) struct Reading {
    survey: Survey,
    shapes: Vec<Result<Shape, String>>,
}

impl Reading {
    pub async fn take(control: &Control<'_>, subscription: &Subscription) -> Result<Self, Fault> {
        let (survey, setbacks) = control.survey_and_publish(&subscription.watches).await?;
        let sources = 0..subscription.sources.len();
        let shapes = sources.map(|source| shape(source, subscription, &survey, &setbacks)).collect();
        Ok(Self { survey, shapes })
    }

    pub fn has_published_source(&self) -> bool {
        self.shapes.iter().any(Result::is_ok)
    }

    /// Tells each source its own obstacle, or else `cause`.
    pub fn report_lost(&self, changes: &Changes, cause: &str) {
        for (source, shape) in self.shapes.iter().enumerate() {
            changes.source_lost(source, shape.as_ref().err().map_or(cause, String::as_str));
        }
    }
}

fn shape(
    source: usize,
    subscription: &Subscription,
    survey: &Survey,
    setbacks: &Setbacks,
) -> Result<Shape, String> {
    let mut shape = Shape::default();
    for (watch, tree) in subscription.watches.iter().zip(&survey.trees) {
        if watch.source != source {
            continue;
        }
        if let Some(table) = survey.unpublished(watch, tree).map_err(|error| error.to_string())?.first() {
            let unexplained = || format!("`{}` is not published yet", table.name);
            return Err(setbacks.get(&table.oid).cloned().unwrap_or_else(unexplained));
        }
        shape.definitions.extend(tree.tables.iter().map(|table| table.definition.clone()));
        shape.membership.tables.extend(tree.leaves().map(|leaf| leaf.oid));
        let entries = tree.leaves().flat_map(|leaf| survey.publication.entries_of(leaf));
        shape.membership.entries.extend(entries.map(|entry| entry.oid));
    }
    let version = survey.publication.version.clone().ok_or("the publication could not be created")?;
    shape.membership.publication_version = Some(version);
    Ok(shape)
}

pub(super) struct Supervisor<'a> {
    pub control: &'a Control<'a>,
    pub subscription: &'a Subscription,
    pub changes: &'a Changes,
    pub slot: &'a str,
    /// The reading from before the slot was created.
    pub first: Reading,
}

impl Supervisor<'_> {
    /// Reads the catalogue once a second, and sooner when the stream suspects DDL.
    pub async fn run(&self, shared: &Shared<'_>) -> Result<Infallible, Fault> {
        let Shared { tracer, lag, suspects_ddl } = shared;
        let mut standings: Vec<_> = self.subscription.sources.iter().map(|_| Standing::Lost).collect();
        let mut detachments = Detachments::default();
        let mut joining_pause = SHORTEST_PAUSE;
        loop {
            let started = Instant::now();
            suspects_ddl.store(false, Relaxed);
            let reading = Reading::take(self.control, self.subscription).await?;
            self.verify_stream(&reading)?;
            let server = &reading.survey.server;
            lag.lock().log_ends_at(server.end_of_log);
            self.look_for_unseen(tracer, server).await?;
            // Routes come first, so that a change is either traced or older than the flush.
            tracer.lock().reroute(&reading.survey);
            self.look_for_missed_partitions(&mut detachments, &reading.survey).await?;
            for (source, (standing, shape)) in standings.iter_mut().zip(reading.shapes).enumerate() {
                *standing = self.advance(source, standing, shape).await?;
            }

            let is_joining = standings.iter().any(|standing| matches!(standing, Standing::Joining(..)));
            let pause = if is_joining { joining_pause } else { READING_INTERVAL };
            joining_pause = if is_joining { (pause * 2).min(READING_INTERVAL) } else { SHORTEST_PAUSE };
            let shortest_pause = (started.elapsed() * TIME_PER_READING).clamp(SHORTEST_PAUSE, pause);
            loop {
                sleep(LOOK_INTERVAL).await;
                self.look_for_unseen(tracer, server).await?;
                if started.elapsed() >= if suspects_ddl.load(Relaxed) { shortest_pause } else { pause } {
                    break;
                }
            }
        }
    }

    async fn look_for_missed_partitions(
        &self,
        detachments: &mut Detachments,
        survey: &Survey,
    ) -> Result<(), Fault> {
        let trees = self.subscription.watches.iter().zip(&survey.trees);
        let parents = trees.filter(|(_, tree)| tree.root().is_some_and(|root| root.may_have_children));
        let sources: BTreeSet<_> = parents.map(|(watch, _)| watch.source).collect();
        if sources.is_empty() {
            *detachments = Detachments::default();
        } else if detachments.were_missed(self.control).await? {
            sources.into_iter().for_each(|source| self.changes.source_changed(source));
        }
        Ok(())
    }

    async fn look_for_unseen(&self, tracer: &Mutex<Tracer<'_>>, server: &Server) -> Result<(), Fault> {
        if tracer.lock().reports.needs_snapshot() {
            let snapshot = Snapshot::take(self.control).await?;
            tracer.lock().reports.look_through(&snapshot, !server.synchronous_standbys.is_empty());
        }
        Ok(())
    }

    fn verify_stream(&self, Reading { survey, shapes }: &Reading) -> Result<(), Fault> {
        let has_joined = |(now, first): (&Result<Shape, _>, &Result<Shape, _>)| {
            now.as_ref()
                .is_ok_and(|now| !first.as_ref().is_ok_and(|first| first.membership == now.membership))
        };
        let cause = if !survey.server.slots.iter().any(|slot| slot == self.slot) {
            "the replication slot is gone"
        } else if survey.publication.oid != self.first.survey.publication.oid {
            "the publication was dropped"
        } else if may_overlook_new_tables(&survey.server)
            && shapes.iter().zip(&self.first.shapes).any(has_joined)
        {
            "a table was published, for which this release of PostgreSQL needs a new stream"
        } else {
            return Ok(());
        };
        Err(Fault::Origin(cause.into()))
    }

    async fn advance(
        &self,
        source: usize,
        standing: &Standing,
        shape: Result<Shape, String>,
    ) -> Result<Standing, Fault> {
        let shape = match shape {
            Ok(shape) => shape,
            Err(cause) => {
                self.changes.source_lost(source, &cause);
                return Ok(Standing::Lost);
            }
        };
        let awaited = match standing {
            Standing::Followed(known) if known.membership == shape.membership => {
                if known.definitions != shape.definitions {
                    self.changes.source_changed(source);
                }
                return Ok(Standing::Followed(shape));
            }
            Standing::Followed(_) => {
                self.changes
                    .source_lost(source, "its tables, or their place in the publication, have changed");
                None
            }
            Standing::Joining(known, awaited) => (*known == shape.membership).then_some(awaited),
            Standing::Lost => None,
        };

        let rows = self.control.query(WRITERS, &[(&shape.membership.tables, Type::OID_ARRAY)]).await?;
        let writers = rows.iter().map(|row| Writer { transaction: row.get(0), process: row.get(1) });
        // Preparing a transaction renames it, so any prepared one may be one that is awaited.
        let is_awaited = |writer: &Writer| {
            writer.process.is_none() || awaited.is_none_or(|awaited| awaited.contains(writer))
        };
        let writers: Vec<_> = writers.filter(is_awaited).collect();
        let Some(writer) = writers.first() else {
            self.changes.source_followed(source, Continuity::Gap);
            return Ok(Standing::Followed(shape));
        };
        let whose = writer.process.map_or("a prepared one".into(), |process| format!("process {process}"));
        let cause =
            format!("it waits for a transaction that may have written to its table unpublished: {whose}");
        self.changes.source_lost(source, &cause);
        Ok(Standing::Joining(shape.membership, writers))
    }
}

/// Before the releases of May 2025, a sender could go on taking a table for unpublished for good, if a
/// transaction had written to it while it was being added.
fn may_overlook_new_tables(server: &Server) -> bool {
    let first_mended = [14_0018, 15_0013, 16_0009, 17_0005];
    first_mended.iter().any(|&mended| mended / 10_000 == server.major_version() && server.version < mended)
}
