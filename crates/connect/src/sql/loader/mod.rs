//! Loads a batch of keys with one statement.

mod query_batch;
mod trials;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::RwLock;
use tidewall_shield::{Allowance, KeySink, Listing, LoadError, Loaded, Loader, Pacer, SourceKey, Unpaced};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use self::query_batch::QueryBatches;
use super::batch::Batch;
use super::key::MAX_KEY_LEN;
use super::pool::{Deadline, Pool};
use super::results::{MemoryUse, NO_ROWS, Results, RowKey};
use super::source::{Lookup, Source};
use super::{BATCH_LIMIT, Driver, Fault, Plan, Session, batchable, listing};
use crate::Format;

/// How long a plan is trusted when it rejects every key of a load. No statement runs then, so nothing would show
/// that the plan is stale.
const UNCONFIRMED_PLAN_MAX_AGE: Duration = Duration::from_secs(1);
/// How long parameter types that were read from a query's text are trusted. No result confirms them.
const INFERRED_PLAN_MAX_AGE: Duration = Duration::from_secs(10);

pub(super) type PlanOf<D> = Arc<Plan<<<D as Driver>::Session as Session>::Layout>>;

/// The time and the memory that one load has, for all of its statements.
#[derive(Clone, Copy)]
struct LoadLimits<'a> {
    deadline: Deadline,
    allowance: &'a Allowance,
}

impl LoadLimits<'_> {
    /// Only a shield tries keys again. Any other caller's keys are loaded one after another.
    fn can_regroup(self) -> bool {
        !self.allowance.is_unlimited()
    }
}

struct BoundKeys<'k> {
    keys: &'k [SourceKey],
    batch: Arc<Batch>,
    /// Each key's position in the batch, or `None` if no row can have that key.
    positions: Vec<Option<usize>>,
}

impl BoundKeys<'_> {
    /// The answers of the statement's keys.
    fn finish<L>(&self, source: &Source, plan: &Plan<L>, results: Results) -> impl Iterator<Item = Loaded> {
        results.finish(move |position| {
            let index = self.positions.iter().position(|known| *known == Some(position));
            source.hash_of_key(&self.keys[index.expect("some key has each position")], &plan.columns)
        })
    }
}

/// One statement of a load.
struct Statement<'a, D: Driver> {
    plan: &'a PlanOf<D>,
    row_key: RowKey,
    /// Its keys' positions in the batch.
    group: Range<usize>,
    /// The memory that the load's earlier statements took.
    used: MemoryUse,
}

struct Planned<D: Driver> {
    plan: PlanOf<D>,
    at: Instant,
    /// It then serves no load, but still tells the gate the keys' types.
    is_stale: bool,
}

enum Batching<D: Driver> {
    /// The plan takes any number of keys.
    Table,
    Query(Box<QueryBatches<D>>),
    /// With the reason.
    Never(String),
}

pub(super) struct SqlLoader<D: Driver> {
    pool: Arc<Pool<D>>,
    source: Arc<Source>,
    planned: RwLock<Option<Planned<D>>>,
    /// Held while planning, so that loads which start together plan once.
    planning: Mutex<()>,
    batching: Batching<D>,
    listing_timeouts: listing::Timeouts,
}

impl<D: Driver> SqlLoader<D> {
    pub fn new(pool: Arc<Pool<D>>, source: Source, listing_timeouts: listing::Timeouts) -> Self {
        let batching = match source.lookup {
            Lookup::Table(_) => Batching::Table,
            Lookup::Query(_) => batchable::refusal::<D>(&source)
                .map_or_else(|| Batching::Query(Box::new(QueryBatches::new())), Batching::Never),
        };
        Self {
            pool,
            source: Arc::new(source),
            planned: RwLock::new(None),
            planning: Mutex::new(()),
            batching,
            listing_timeouts,
        }
    }

    /// The current plan and when it was made. If the current plan is `stale`, a new one is made.
    async fn plan(
        &self,
        stale: Option<&PlanOf<D>>,
        limits: LoadLimits<'_>,
    ) -> Result<(PlanOf<D>, Instant), Fault> {
        if let Some(stale) = stale
            && let Some(planned) = &mut *self.planned.write()
        {
            planned.is_stale |= Arc::ptr_eq(&planned.plan, stale);
        }
        if let Some(current) = self.current_plan() {
            return Ok(current);
        }
        let LoadLimits { deadline, allowance } = limits;
        let late = |_| Fault::TimedOut(deadline.timeout);
        let _planning = timeout_at(deadline.instant, self.planning.lock()).await.map_err(late)?;
        if let Some(current) = self.current_plan() {
            return Ok(current);
        }
        let source = Arc::clone(&self.source);
        let plan = self.pool.run_within(deadline, allowance.clone(), move |session| {
            let source = Arc::clone(&source);
            Box::pin(async move { source.plan(session).await })
        });
        let plan = Arc::new(plan.await?);
        let at = Instant::now();
        *self.planned.write() = Some(Planned { plan: Arc::clone(&plan), at, is_stale: false });
        Ok((plan, at))
    }

    fn current_plan(&self) -> Option<(PlanOf<D>, Instant)> {
        let planned = self.planned.read();
        planned
            .as_ref()
            .filter(|planned| !planned.is_stale)
            .map(|planned| (Arc::clone(&planned.plan), planned.at))
    }

    async fn load_replanning(
        &self,
        keys: &[SourceKey],
        limits: LoadLimits<'_>,
    ) -> Result<Vec<Loaded>, Fault> {
        let (plan, planned_at) = self.plan(None, limits).await?;
        let bound = self.bind(&plan, keys);
        let max_age = match self.source.lookup {
            _ if bound.batch.len() == 0 => UNCONFIRMED_PLAN_MAX_AGE,
            Lookup::Query(_) if !D::REPORTS_PARAMETER_TYPES => INFERRED_PLAN_MAX_AGE,
            _ => Duration::MAX,
        };
        if planned_at.elapsed() < max_age {
            match self.run_batch(&plan, bound, limits).await {
                Err(Fault::Stale | Fault::Rejected(_)) => {
                    // The new plan, and the second run.
                    limits.allowance.count_statement();
                    limits.allowance.count_statement();
                }
                outcome => return outcome,
            }
        }
        let (plan, _) = self.plan(Some(&plan), limits).await?;
        match (self.run_batch(&plan, self.bind(&plan, keys), limits).await, &self.source.lookup) {
            (Err(Fault::Rejected(cause)), Lookup::Query(_)) if keys.len() > 1 && limits.can_regroup() => {
                Err(Fault::Regroup { keys: 1, cause })
            }
            // The database has just accepted the query, so it is the key that it rejects.
            (Err(Fault::Rejected(cause)), Lookup::Query(_)) => Ok(vec![Loaded::Failed(cause); keys.len()]),
            (outcome, _) => outcome,
        }
    }

    fn bind<'k>(&self, plan: &PlanOf<D>, keys: &'k [SourceKey]) -> BoundKeys<'k> {
        let (batch, positions) = Batch::new(&self.source, &plan.parameters, keys);
        BoundKeys { keys, batch: Arc::new(batch), positions }
    }

    async fn run_batch(
        &self,
        plan: &PlanOf<D>,
        bound: BoundKeys<'_>,
        limits: LoadLimits<'_>,
    ) -> Result<Vec<Loaded>, Fault> {
        let len = bound.batch.len();
        let results = match &self.batching {
            Batching::Query(batches) if len > 1 => match batches.load(self, plan, &bound, limits).await {
                Err(Fault::Regroup { .. }) if !limits.can_regroup() => {
                    self.run_plan(plan, &bound, limits).await?
                }
                outcome => outcome?,
            },
            _ => self.run_plan(plan, &bound, limits).await?,
        };
        if bound.positions.iter().copied().eq((0..len).map(Some)) {
            return Ok(results);
        }
        let answer =
            |position: Option<usize>| position.map_or(Loaded::Absent, |position| results[position].clone());
        Ok(bound.positions.into_iter().map(answer).collect())
    }

    /// Answers the batch's keys by the source's own plan: with one statement, unless they are more than it takes.
    async fn run_plan(
        &self,
        plan: &PlanOf<D>,
        bound: &BoundKeys<'_>,
        limits: LoadLimits<'_>,
    ) -> Result<Vec<Loaded>, Fault> {
        let batch = &bound.batch;
        let len = batch.len();
        let limit = if let Batching::Table = self.batching { BATCH_LIMIT } else { 1 };
        let row_key = RowKey::Columns(self.source.key_width());
        let mut results = vec![Loaded::Absent; len];
        let mut groups: Vec<_> = (0..len).step_by(limit).map(|first| first..len.min(first + limit)).collect();
        let mut used = MemoryUse::default();
        while let Some(group) = groups.pop() {
            if batch.bytes_of(group.clone()) > MAX_KEY_LEN {
                if group.len() == 1 {
                    results[group.start] = Loaded::Failed("the key is longer than 1 MiB".into());
                    continue;
                }
                let middle = group.start + group.len() / 2;
                groups.extend([middle..group.end, group.start..middle]);
                continue;
            }
            match self.fetch(Statement { plan, row_key, group: group.clone(), used }, batch, limits).await {
                Ok((found, took)) => {
                    if let Batching::Query(batches) = &self.batching {
                        batches.note_lone_key(took, limits.deadline.timeout);
                    }
                    used = found.used();
                    for (index, result) in group.zip(bound.finish(&self.source, plan, found)) {
                        results[index] = result;
                    }
                }
                Err(Fault::InvalidParameter(_)) if group.len() == 1 => {}
                Err(Fault::InvalidParameter(cause) | Fault::Data(cause) | Fault::Abandoned(cause)) => {
                    if group.len() > 1 {
                        return Err(Fault::BrokenBatch(cause));
                    }
                    results[group.start] = Loaded::Failed(cause);
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(results)
    }

    /// Also gives how long the statement took, without the wait for a connection.
    async fn fetch(
        &self,
        statement: Statement<'_, D>,
        batch: &Arc<Batch>,
        limits: LoadLimits<'_>,
    ) -> Result<(Results, Duration), Fault> {
        let Statement { plan, row_key, group, used } = statement;
        let plan = Arc::clone(plan);
        let batch = Arc::clone(batch);
        let format = self.source.format;
        let forms = self.source.forms(&plan.columns)?;
        let allowance = limits.allowance.clone();
        let results = self.pool.run_within(limits.deadline, allowance.clone(), move |session| {
            let results = Results::new(format, row_key, &plan.columns, Arc::clone(&batch), group.clone());
            let results = results.rendered(forms.clone()).within(allowance.clone(), used);
            let run = session.run(Arc::clone(&plan), batch.params_of(group.clone()), results);
            Box::pin(async move {
                let started = Instant::now();
                Ok((run.await?, started.elapsed()))
            })
        });
        results.await
    }
}

#[async_trait]
impl<D: Driver> Loader for SqlLoader<D> {
    fn batch_limit(&self) -> usize {
        match &self.batching {
            Batching::Table => BATCH_LIMIT,
            Batching::Query(batches) => batches.limit(),
            Batching::Never(_) => 1,
        }
    }

    fn unbatched_because(&self) -> Option<String> {
        match &self.batching {
            Batching::Table => None,
            Batching::Query(batches) => batches.unbatched_because(),
            Batching::Never(reason) => Some(reason.clone()),
        }
    }

    fn gives_hashes(&self) -> bool {
        self.source.format == Format::Hash
    }

    fn may_have_empty_values(&self) -> bool {
        self.source.format == Format::JsonRows
    }

    fn empty_value(&self, key: &[u8]) -> Option<Bytes> {
        if !self.may_have_empty_values() {
            return None;
        }
        // As in a load, a key that its types cannot hold is absent.
        if let Some(Planned { plan, .. }) = &*self.planned.read() {
            self.source.bind(&plan.parameters, &self.source.key.parse(key)?, &mut Vec::new())?;
        }
        Some(NO_ROWS)
    }

    fn origin_identity(&self) -> Option<u64> {
        self.pool.identity.get()
    }

    async fn identify_origin(&self, timeout: Duration) {
        self.pool.identify(Deadline::after(timeout)).await;
    }

    async fn load(&self, keys: &[SourceKey], timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        self.load_within(keys, timeout, &Allowance::unlimited()).await
    }

    async fn load_within(
        &self,
        keys: &[SourceKey],
        timeout: Duration,
        allowance: &Allowance,
    ) -> Result<Vec<Loaded>, LoadError> {
        let limits = LoadLimits { deadline: Deadline::after(timeout), allowance };
        Ok(self.load_replanning(keys, limits).await?)
    }

    fn lists(&self, listing: Listing) -> bool {
        listing::is_possible::<D>(&self.source, listing)
    }

    async fn list(&self, listing: Listing, sink: KeySink<'_>) -> Result<(), LoadError> {
        self.list_in_pages(listing, sink, &mut Unpaced).await
    }

    async fn list_in_pages(
        &self,
        listing: Listing,
        sink: KeySink<'_>,
        pacer: &mut dyn Pacer,
    ) -> Result<(), LoadError> {
        if self.source.format == Format::JsonRows {
            // A gate's answers need the plan, and may come before any load.
            let deadline = Deadline::after(self.listing_timeouts.step);
            self.plan(None, LoadLimits { deadline, allowance: &Allowance::unlimited() }).await?;
        }
        listing::list(&self.pool, &self.source, listing, self.listing_timeouts, sink, pacer).await
    }

    async fn count(&self) -> Result<Option<u64>, LoadError> {
        listing::count(&self.pool, &self.source, self.listing_timeouts).await.map_err(LoadError::new)
    }
}
