//! Loads a batch of keys with one statement.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::RwLock;
use tidewall_shield::{Allowance, KeySink, Listing, LoadError, Loaded, Loader, Pacer, SourceKey, Unpaced};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::batch::Batch;
use super::key::MAX_KEY_LEN;
use super::pool::{Deadline, Pool};
use super::results::{MemoryUse, NO_ROWS, Results};
use super::source::{Lookup, Source};
use super::{Driver, Fault, Plan, Session, listing};
use crate::Format;

const BATCH_LIMIT: usize = 500;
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

struct BoundKeys<'k> {
    keys: &'k [SourceKey],
    batch: Batch,
    /// Each key's position in the batch, or `None` if no row can have that key.
    positions: Vec<Option<usize>>,
}

pub(super) struct SqlLoader<D: Driver> {
    pool: Arc<Pool<D>>,
    source: Arc<Source>,
    /// Locked while planning, so that loads which start together plan once.
    plan: Mutex<Option<(PlanOf<D>, Instant)>>,
    /// For those who cannot wait.
    latest_plan: RwLock<Option<PlanOf<D>>>,
    listing_timeouts: listing::Timeouts,
}

impl<D: Driver> SqlLoader<D> {
    pub fn new(pool: Arc<Pool<D>>, source: Source, listing_timeouts: listing::Timeouts) -> Self {
        Self {
            pool,
            source: Arc::new(source),
            plan: Mutex::new(None),
            latest_plan: RwLock::new(None),
            listing_timeouts,
        }
    }

    /// The current plan and when it was made. If the current plan is `stale`, a new one is made.
    async fn plan(
        &self,
        stale: Option<&PlanOf<D>>,
        limits: LoadLimits<'_>,
    ) -> Result<(PlanOf<D>, Instant), Fault> {
        let LoadLimits { deadline, allowance } = limits;
        let late = |_| Fault::TimedOut(deadline.timeout);
        let mut current = timeout_at(deadline.instant, self.plan.lock()).await.map_err(late)?;
        current.take_if(|(plan, _)| stale.is_some_and(|stale| Arc::ptr_eq(plan, stale)));
        if let Some(current) = &*current {
            return Ok(current.clone());
        }
        let source = Arc::clone(&self.source);
        let plan = self.pool.run_within(deadline, allowance.clone(), move |session| {
            let source = Arc::clone(&source);
            Box::pin(async move { source.plan(session).await })
        });
        let plan = Arc::new(plan.await?);
        *self.latest_plan.write() = Some(Arc::clone(&plan));
        Ok(current.insert((plan, Instant::now())).clone())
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
            // The database has just accepted the query, so it is the key that it rejects.
            (Err(Fault::Rejected(cause)), Lookup::Query(_)) => Ok(vec![Loaded::Failed(cause); keys.len()]),
            (outcome, _) => outcome,
        }
    }

    fn bind<'k>(&self, plan: &PlanOf<D>, keys: &'k [SourceKey]) -> BoundKeys<'k> {
        let (batch, positions) = Batch::new(&self.source, &plan.parameters, keys);
        BoundKeys { keys, batch, positions }
    }

    /// Runs one statement, unless it is given more keys than a shield ever gives.
    async fn run_batch(
        &self,
        plan: &PlanOf<D>,
        bound: BoundKeys<'_>,
        limits: LoadLimits<'_>,
    ) -> Result<Vec<Loaded>, Fault> {
        let BoundKeys { keys, batch, positions } = bound;
        let len = batch.len();
        let limit = self.batch_limit();
        let batch = Arc::new(batch);
        let mut results = vec![Loaded::Absent; len];
        let mut groups: Vec<_> = (0..len).step_by(limit).map(|first| first..len.min(first + limit)).collect();
        let mut used = MemoryUse::default();
        let without_fields = |position| {
            let index = positions.iter().position(|known| *known == Some(position));
            self.source.hash_of_key(&keys[index.expect("some key has each position")], &plan.columns)
        };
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
            match self.fetch(plan, &batch, group.clone(), used, limits).await {
                Ok(found) => {
                    used = found.used();
                    for (index, result) in group.zip(found.finish(without_fields)) {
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
        if positions.iter().copied().eq((0..len).map(Some)) {
            return Ok(results);
        }
        Ok(positions
            .into_iter()
            .map(|position| position.map_or(Loaded::Absent, |position| results[position].clone()))
            .collect())
    }

    async fn fetch(
        &self,
        plan: &PlanOf<D>,
        batch: &Arc<Batch>,
        group: Range<usize>,
        used: MemoryUse,
        limits: LoadLimits<'_>,
    ) -> Result<Results, Fault> {
        let plan = Arc::clone(plan);
        let batch = Arc::clone(batch);
        let format = self.source.format;
        let key_width = self.source.key_width();
        let forms = self.source.forms(&plan.columns)?;
        let allowance = limits.allowance.clone();
        let results = self.pool.run_within(limits.deadline, allowance.clone(), move |session| {
            let results = Results::new(format, key_width, &plan.columns, Arc::clone(&batch), group.clone());
            let results = results.rendered(forms.clone()).within(allowance.clone(), used);
            Box::pin(session.run(Arc::clone(&plan), batch.params_of(group.clone()), results))
        });
        results.await
    }
}

#[async_trait]
impl<D: Driver> Loader for SqlLoader<D> {
    fn batch_limit(&self) -> usize {
        match self.source.lookup {
            Lookup::Table(_) => BATCH_LIMIT,
            Lookup::Query(_) => 1,
        }
    }

    fn gives_hashes(&self) -> bool {
        self.source.format == Format::Hash
    }

    fn empty_value(&self, key: &[u8]) -> Option<Bytes> {
        if self.source.format != Format::JsonRows {
            return None;
        }
        // As in a load, a key that its types cannot hold is absent.
        if let Some(plan) = &*self.latest_plan.read() {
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
