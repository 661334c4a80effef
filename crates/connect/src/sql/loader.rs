//! Loads a batch of keys with one statement.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{Allowance, KeySink, Listing, LoadError, Loaded, Loader, SourceKey};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::answers::{Answers, Held};
use super::batch::Batch;
use super::key::MAX_KEY_LEN;
use super::pool::{Deadline, Pool};
use super::source::{Lookup, Source};
use super::{Driver, Fault, Plan, Session, listing};
use crate::Format;

const BATCH_LIMIT: usize = 500;
/// Enough to single out three keys of a full batch. It bounds what bad keys can cost the database.
const MAX_SPLITS: usize = 32;
/// How long a plan may refuse keys by itself. No statement runs for them that could show it to be old.
const UNCONFIRMED_PLAN_LIFE: Duration = Duration::from_secs(1);
/// How long parameter types that were read from a query's text are trusted. No result confirms them.
const INFERRED_PLAN_LIFE: Duration = Duration::from_secs(10);

type PlanOf<D> = Arc<Plan<<<D as Driver>::Session as Session>::Layout>>;

/// The time and the memory that one load has, for all of its statements.
#[derive(Clone, Copy)]
struct Bounds<'a> {
    deadline: Deadline,
    allowance: &'a Allowance,
}

pub(super) struct SqlLoader<D: Driver> {
    pool: Arc<Pool<D>>,
    source: Arc<Source>,
    /// Locked while planning, so that loads which start together plan once.
    plan: Mutex<Option<(PlanOf<D>, Instant)>>,
    longest_silence: Duration,
}

impl<D: Driver> SqlLoader<D> {
    pub fn new(pool: Arc<Pool<D>>, source: Source, longest_silence: Duration) -> Self {
        Self { pool, source: Arc::new(source), plan: Mutex::new(None), longest_silence }
    }

    /// The current plan and when it was made. It is a new one if the current one is `doubted`.
    async fn plan(
        &self,
        doubted: Option<&PlanOf<D>>,
        bounds: Bounds<'_>,
    ) -> Result<(PlanOf<D>, Instant), Fault> {
        let Bounds { deadline, allowance } = bounds;
        let late = |_| Fault::TimedOut(deadline.timeout);
        let mut current = timeout_at(deadline.at, self.plan.lock()).await.map_err(late)?;
        current.take_if(|(plan, _)| doubted.is_some_and(|doubted| Arc::ptr_eq(plan, doubted)));
        if let Some(current) = &*current {
            return Ok(current.clone());
        }
        let source = Arc::clone(&self.source);
        let plan = self.pool.run_within(deadline, allowance.clone(), move |session| {
            let source = Arc::clone(&source);
            Box::pin(async move { source.plan(session).await })
        });
        Ok(current.insert((Arc::new(plan.await?), Instant::now())).clone())
    }

    async fn load_healing(&self, keys: &[SourceKey], bounds: Bounds<'_>) -> Result<Vec<Loaded>, Fault> {
        let (plan, made) = self.plan(None, bounds).await?;
        let bound = self.bind(&plan, keys);
        let life = match self.source.lookup {
            _ if bound.0.len() == 0 => UNCONFIRMED_PLAN_LIFE,
            Lookup::Query(_) if !D::REPORTS_PARAMETER_TYPES => INFERRED_PLAN_LIFE,
            _ => Duration::MAX,
        };
        if made.elapsed() < life {
            match self.answer(&plan, bound, bounds).await {
                Err(Fault::Stale | Fault::Rejected(_)) => {}
                outcome => return outcome,
            }
        }
        let (plan, _) = self.plan(Some(&plan), bounds).await?;
        match (self.answer(&plan, self.bind(&plan, keys), bounds).await, &self.source.lookup) {
            // The database has just accepted the query, so it is the key that it rejects.
            (Err(Fault::Rejected(cause)), Lookup::Query(_)) => Ok(vec![Loaded::Failed(cause); keys.len()]),
            (outcome, _) => outcome,
        }
    }

    fn bind(&self, plan: &PlanOf<D>, keys: &[SourceKey]) -> (Batch, Vec<Option<usize>>) {
        Batch::new(&self.source, &plan.parameters, keys)
    }

    /// Runs one statement, unless some key breaks it. Then it halves the batch to find that key.
    async fn answer(
        &self,
        plan: &PlanOf<D>,
        (batch, positions): (Batch, Vec<Option<usize>>),
        bounds: Bounds<'_>,
    ) -> Result<Vec<Loaded>, Fault> {
        let (len, limit, batch) = (batch.len(), self.batch_limit(), Arc::new(batch));
        let mut answers = vec![Loaded::Absent; len];
        let mut groups: Vec<_> = (0..len).step_by(limit).map(|first| first..len.min(first + limit)).collect();
        let mut splits = 0;
        let mut held = Held::default();
        while let Some(group) = groups.pop() {
            if batch.bytes_of(group.clone()) > MAX_KEY_LEN {
                groups.extend(batch.halves(group));
                continue;
            }
            match self.fetch(plan, &batch, group.clone(), held, bounds).await {
                Ok(found) => {
                    held = found.held();
                    group.zip(found.finish()).for_each(|(at, answer)| answers[at] = answer);
                }
                Err(Fault::Unholdable(_)) if group.len() == 1 => {}
                Err(Fault::Unholdable(cause) | Fault::Data(cause) | Fault::Abandoned(cause)) => {
                    if group.len() > 1 && splits < MAX_SPLITS {
                        splits += 1;
                        groups.extend(batch.halves(group));
                    } else {
                        answers[group].fill(Loaded::Failed(cause));
                    }
                }
                Err(fault) => return Err(fault),
            }
        }
        if positions.iter().copied().eq((0..len).map(Some)) {
            return Ok(answers);
        }
        Ok(positions.into_iter().map(|at| at.map_or(Loaded::Absent, |at| answers[at].clone())).collect())
    }

    async fn fetch(
        &self,
        plan: &PlanOf<D>,
        batch: &Arc<Batch>,
        group: Range<usize>,
        held: Held,
        bounds: Bounds<'_>,
    ) -> Result<Answers, Fault> {
        let (plan, batch) = (Arc::clone(plan), Arc::clone(batch));
        let (format, key_width) = (self.source.format, self.source.key_width());
        let allowance = bounds.allowance.clone();
        let answers = self.pool.run_within(bounds.deadline, allowance.clone(), move |session| {
            let answers = Answers::new(format, key_width, &plan.columns, Arc::clone(&batch), group.clone());
            let answers = answers.within(allowance.clone(), held);
            Box::pin(session.run(Arc::clone(&plan), batch.params_of(group.clone()), answers))
        });
        answers.await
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

    async fn load(&self, keys: &[SourceKey], timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        self.load_within(keys, timeout, &Allowance::unlimited()).await
    }

    async fn load_within(
        &self,
        keys: &[SourceKey],
        timeout: Duration,
        allowance: &Allowance,
    ) -> Result<Vec<Loaded>, LoadError> {
        let bounds = Bounds { deadline: Deadline::after(timeout), allowance };
        self.load_healing(keys, bounds).await.map_err(LoadError::new)
    }

    fn lists(&self, listing: Listing) -> bool {
        self.source.listing(listing).is_some()
    }

    async fn list(&self, listing: Listing, sink: KeySink<'_>) -> Result<(), LoadError> {
        listing::list(&self.pool, &self.source, listing, self.longest_silence, sink).await
    }

    async fn count(&self) -> Result<Option<u64>, LoadError> {
        listing::count(&self.pool, &self.source, self.longest_silence).await.map_err(LoadError::new)
    }
}
