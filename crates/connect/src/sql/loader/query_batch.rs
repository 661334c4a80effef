//! Loads several keys of a query with one statement, and never at their cost.
//!
//! Whatever goes wrong with that statement, its keys are regrouped, in the end each with the query itself. It gets a
//! third of the timeout, so that their callers still have time for that.
//!
//! A statement is used only while it has passed a recent **trial**: one key is loaded alone and then with the others,
//! and the two are compared in answer and in time. A trial runs while no other batch of the source does, since those
//! would slow its long statement more than its short one. [`Trials`] draws the conclusions.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::Loaded;
use tokio::sync::RwLock;
use tokio::time::{Instant, timeout_at};

use super::trials::{Timing, Trials};
use super::{BoundKeys, LoadLimits, PlanOf, SqlLoader, Statement};
use crate::sql::key::MAX_KEY_LEN;
use crate::sql::pool::Deadline;
use crate::sql::results::{MemoryUse, RowKey};
use crate::sql::{Driver, Fault, batchable};

/// A batch has one part in this many of the timeout.
const TIMEOUT_PARTS: u32 = 3;
/// A broken batch is split into this many. Even if all keys are bad, that adds only a fraction to their statements.
const SPLIT_INTO: usize = 8;

pub(super) struct QueryBatches<D: Driver> {
    /// A trial holds it for writing, and other batches for reading.
    statements: RwLock<Option<Statements<D>>>,
    trials: Mutex<Trials>,
}

struct Statements<D: Driver> {
    /// The plan of the query that they were made from.
    single: PlanOf<D>,
    /// The fastest first.
    ranked: Vec<PlanOf<D>>,
}

struct Load<'a, D: Driver> {
    loader: &'a SqlLoader<D>,
    trials: &'a Mutex<Trials>,
    single: &'a PlanOf<D>,
    bound: &'a BoundKeys<'a>,
    limits: LoadLimits<'a>,
}

struct Answers {
    loaded: Vec<Loaded>,
    took: Duration,
}

impl<D: Driver> QueryBatches<D> {
    pub fn new() -> Self {
        Self { statements: RwLock::new(None), trials: Mutex::new(Trials::new()) }
    }

    pub fn limit(&self) -> usize {
        self.trials.lock().limit()
    }

    pub fn unbatched_because(&self) -> Option<String> {
        self.trials.lock().unbatched_because()
    }

    pub fn note_lone_key(&self, took: Duration, timeout: Duration) {
        self.trials.lock().note_lone_key(took, timeout / TIMEOUT_PARTS);
    }

    pub async fn load(
        &self,
        loader: &SqlLoader<D>,
        single: &PlanOf<D>,
        bound: &BoundKeys<'_>,
        limits: LoadLimits<'_>,
    ) -> Result<Vec<Loaded>, Fault> {
        let load = Load { loader, trials: &self.trials, single, bound, limits };
        let longest_wait = load.cut_off().instant;
        let late = |_| regroup(1, "another batch took too long");
        loop {
            let statements = timeout_at(longest_wait, self.statements.read()).await.map_err(late)?;
            load.ensure_fit()?;
            if let Some((rank, plan)) = load.proven(&statements) {
                return Ok(load.together(rank, plan).await?.loaded);
            }
            drop(statements);
            let mut statements = timeout_at(longest_wait, self.statements.write()).await.map_err(late)?;
            // Another load's trial may have come between.
            if load.proven(&statements).is_none() {
                load.ensure_fit()?;
                return load.trial(&mut statements).await;
            }
        }
    }
}

impl<D: Driver> Load<'_, D> {
    fn keys(&self) -> usize {
        self.bound.batch.len()
    }

    fn time_allowed(&self) -> Duration {
        self.limits.deadline.timeout / TIMEOUT_PARTS
    }

    fn cut_off(&self) -> Deadline {
        let deadline = self.limits.deadline;
        Deadline { instant: deadline.instant.min(Instant::now() + self.time_allowed()), ..deadline }
    }

    /// The limit may have fallen since the shield asked for it.
    fn ensure_fit(&self) -> Result<(), Fault> {
        let keys = self.keys();
        if self.bound.batch.bytes_of(0..keys) > MAX_KEY_LEN {
            return Err(regroup(keys / 2, "the keys are too long for one statement"));
        }
        let limit = self.trials.lock().limit();
        if keys > limit { Err(self.too_many()) } else { Ok(()) }
    }

    fn too_many(&self) -> Fault {
        regroup(self.trials.lock().limit(), "the keys are too many for one statement")
    }

    /// The statement to use and its rank, if it needs no trial.
    fn proven<'s>(&self, statements: &'s Option<Statements<D>>) -> Option<(usize, &'s PlanOf<D>)> {
        let statements = statements.as_ref().filter(|known| Arc::ptr_eq(&known.single, self.single))?;
        let rank = self.trials.lock().proven(self.keys())?;
        Some((rank, &statements.ranked[rank]))
    }

    async fn trial(&self, statements: &mut Option<Statements<D>>) -> Result<Vec<Loaded>, Fault> {
        let has_ended_setback = self.trials.lock().begin_trial();
        statements.take_if(|known| has_ended_setback || !Arc::ptr_eq(&known.single, self.single));
        let statements = match statements {
            Some(known) => known,
            None => statements.insert(self.plan().await?),
        };
        let rank = self.trials.lock().rank_for(self.keys());
        let rank = rank.ok_or_else(|| self.too_many())?;
        let alone = self.first_alone().await?;
        let together = self.together(rank, &statements.ranked[rank]).await?;
        if alone.loaded[0] != together.loaded[0] {
            drop(together);
            // A write may have come between the two.
            let is_repeatable = self.first_alone().await?.loaded == alone.loaded;
            let mut trials = self.trials.lock();
            if is_repeatable {
                trials.give_up(rank, "a batch did not give the bytes of a key's own statement");
            } else {
                trials.note_unsteady_answer(rank);
            }
            return Err(regroup(self.keys() / 2, "a batch and a key's own statement differed"));
        }
        self.trials
            .lock()
            .judge(rank, Timing { keys: self.keys(), alone: alone.took, together: together.took });
        Ok(together.loaded)
    }

    async fn plan(&self) -> Result<Statements<D>, Fault> {
        let LoadLimits { deadline, allowance } = self.limits;
        let source = Arc::clone(&self.loader.source);
        let single = Arc::clone(self.single);
        (0..batchable::USUAL_STATEMENTS).for_each(|_| allowance.count_statement());
        let plans = self.loader.pool.run_within(deadline, allowance.clone(), move |session| {
            let source = Arc::clone(&source);
            let single = Arc::clone(&single);
            Box::pin(async move { batchable::plan::<D>(session, &source, &single).await })
        });
        match plans.await? {
            Ok(plans) => {
                self.trials.lock().set_sizes(plans.iter().map(|plan| plan.most_keys).collect());
                let ranked = plans.into_iter().map(|plan| plan.plan).collect();
                Ok(Statements { single: Arc::clone(self.single), ranked })
            }
            Err(reason) => {
                self.trials.lock().give_up_all(&reason);
                Err(regroup(1, reason))
            }
        }
    }

    async fn first_alone(&self) -> Result<Answers, Fault> {
        self.limits.allowance.count_statement();
        let cut_off = self.cut_off();
        self.fetch(self.single, RowKey::Columns(0), 1, cut_off).await.map_err(|fault| match fault {
            // The query is planned again.
            Fault::Stale | Fault::Rejected(_) => fault,
            _ => self.regroup_after(fault, cut_off),
        })
    }

    async fn together(&self, rank: usize, plan: &PlanOf<D>) -> Result<Answers, Fault> {
        let cut_off = self.cut_off();
        let outcome = self.fetch(plan, RowKey::Position, self.keys(), cut_off).await;
        let mut trials = self.trials.lock();
        match &outcome {
            Ok(answers) => trials.note_answer(self.keys(), answers.took, self.time_allowed()),
            Err(Fault::TimedOut(_) | Fault::StatementLimit(_)) => {
                trials.note_timeout(rank, self.keys(), self.time_allowed());
            }
            Err(Fault::Inexact(reason)) => trials.give_up(rank, reason),
            Err(Fault::NoRoom(_) | Fault::Unreachable(_) | Fault::TooManyConnections(_)) => {}
            Err(fault) => {
                trials.note_failure(rank, &fault.to_string());
                // The next trial's lone key shows whether the query must be planned again.
                if matches!(fault, Fault::Stale | Fault::Rejected(_)) {
                    trials.require_trial();
                }
            }
        }
        outcome.map_err(|fault| self.regroup_after(fault, cut_off))
    }

    /// Runs a statement for the first `keys` of the batch.
    async fn fetch(
        &self,
        plan: &PlanOf<D>,
        row_key: RowKey,
        keys: usize,
        deadline: Deadline,
    ) -> Result<Answers, Fault> {
        let statement = Statement { plan, row_key, group: 0..keys, used: MemoryUse::default() };
        let limits = LoadLimits { deadline, ..self.limits };
        let (results, took) = self.loader.fetch(statement, &self.bound.batch, limits).await?;
        Ok(Answers { loaded: self.bound.finish(&self.loader.source, plan, results).collect(), took })
    }

    fn regroup_after(&self, fault: Fault, cut_off: Deadline) -> Fault {
        match fault {
            Fault::NoRoom(_) | Fault::TooManyConnections(_) => fault,
            Fault::Unreachable(_) if Instant::now() < cut_off.instant => fault,
            // Callers have no time for a second slow batch.
            Fault::Unreachable(_) | Fault::TimedOut(_) | Fault::StatementLimit(_) => regroup(1, fault),
            Fault::Inexact(_) => regroup(self.keys() / 2, fault),
            _ => regroup(self.keys().div_ceil(SPLIT_INTO), fault),
        }
    }
}

fn regroup(keys: usize, cause: impl ToString) -> Fault {
    Fault::Regroup { keys, cause: cause.to_string() }
}
