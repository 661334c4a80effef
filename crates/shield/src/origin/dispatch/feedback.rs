//! What the end of a query means for the limits and the breakers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{Dispatcher, Pause};
use crate::api::{LoadError, LoadErrorKind};
use crate::origin::batch_size::SHRINK_ON_TIMEOUT;
use crate::origin::breaker::Verdict;
use crate::origin::limit::{Class, ConnectionLimit, Limit, Sample};
use crate::origin::query::{Ending, Report};
use crate::origin::{LaneId, QueryId};

/// An origin's mistake must not shut it off for hours.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A source that failed longer ago is no sign that the origin is failing now.
const FAILURE_SHARED_FOR: Duration = Duration::from_secs(15);

/// Whose fault a query's end is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Blame {
    /// It was answered.
    Nobody,
    /// It shows nothing of either.
    NotCounted,
    Source,
    Origin,
    /// The source's, and the origin's too if all sources are failing.
    Unknown,
}

fn blame_for(report: &Report) -> Blame {
    match &report.ending {
        Ending::Answered { .. } | Ending::Stopped => Blame::Nobody,
        Ending::Unused => Blame::NotCounted,
        Ending::Failed(error) => match error.kind() {
            kind if kind.is_of_keys() => Blame::NotCounted,
            LoadErrorKind::TooManyConnections => Blame::NotCounted,
            // It may only have been too large.
            LoadErrorKind::TimedOut if report.keys > SHRINK_ON_TIMEOUT => Blame::NotCounted,
            LoadErrorKind::OfSource | LoadErrorKind::IncompleteListing => Blame::Source,
            LoadErrorKind::Unreachable => Blame::Origin,
            _ => Blame::Unknown,
        },
    }
}

impl Dispatcher {
    /// Applies the passing of time, and a new `max_concurrency`.
    pub(super) fn update_limits(&mut self, now: Instant) {
        let ceiling = self.origin.limits().max_concurrency;
        if ceiling != self.limit.ceiling() {
            self.limit = Limit::new(ceiling, now);
        }
        let wall_clock = || self.lanes.first().map_or(0, |queue| queue.lane.space().now());
        self.limit.advance(self.permits.running(), now, wall_clock);
        if self.connections.take_if(|limit| now >= limit.forgotten_at()).is_some() {
            *self.origin.connection_refusal.lock() = None;
        }
    }

    pub(super) fn learn_from(&mut self, id: QueryId, report: Report, now: Instant) {
        self.count_statements(&report, now);
        self.tell_breakers(id, &report, now);
        let lane = self.queries[&id].lane;
        let timeout = self.origin.limits().timeout;
        match &report.ending {
            Ending::Answered { used } => {
                if let Some(queue) = self.queue_of(lane) {
                    queue.forecast.note_finished(*used);
                    queue.activity.note_answer(report.took, now);
                    queue.batch_size.note_answer(report.keys, report.took, timeout, now);
                }
                if let Some(connections) = &mut self.connections {
                    connections.note_answer();
                }
                self.add_sample(id, &report, now);
            }
            Ending::Failed(error) => match error.kind() {
                LoadErrorKind::TimedOut => self.note_timeout(id, &report, now),
                LoadErrorKind::TooManyConnections => self.note_refusal(error, now),
                LoadErrorKind::RetryAfter(pause) => self.pause_for(pause, error, now),
                _ => {}
            },
            Ending::Unused | Ending::Stopped => {}
        }
    }

    fn count_statements(&mut self, report: &Report, now: Instant) {
        self.origin.queries.fetch_add(report.further_statements.into(), Relaxed);
        let Some(rate) = &mut self.rate else { return };
        for _ in 0..report.further_statements {
            rate.spend(now);
        }
        if matches!(report.ending, Ending::Unused) {
            rate.refund();
        }
    }

    fn tell_breakers(&mut self, id: QueryId, report: &Report, now: Instant) {
        let query = &self.queries[&id];
        let name = &self.origin.name;
        let blame = blame_for(report);
        let cause =
            if let Ending::Failed(error) = &report.ending { error.to_string() } else { String::new() };
        let failure = Verdict::Failure(&cause);
        if matches!(blame, Blame::Source | Blame::Origin | Blame::Unknown) {
            self.origin.failures.fetch_add(1, Relaxed);
        }

        if let Some(queue) = self.lanes.iter_mut().find(|queue| queue.lane.id == query.lane) {
            let verdict = match blame {
                Blame::Nobody => Verdict::Success,
                Blame::Source | Blame::Unknown => failure,
                Blame::NotCounted | Blame::Origin => Verdict::Neutral,
            };
            match blame {
                Blame::Nobody | Blame::Source => queue.failed_at = None,
                Blame::Unknown => queue.failed_at = Some(now),
                Blame::NotCounted | Blame::Origin => {}
            }
            queue.breaker.record(name, query.probes_source, verdict, now);
            queue.lane.breaker_open.store(queue.breaker.is_open(), Relaxed);
        }

        let is_first_probe = query.probes_origin && self.breaker.refusal().is_some();
        let verdict = match blame {
            Blame::Nobody | Blame::Source => Verdict::Success,
            Blame::Origin => failure,
            Blame::Unknown if is_first_probe || self.are_all_sources_failing(now) => failure,
            Blame::Unknown | Blame::NotCounted => Verdict::Neutral,
        };
        self.breaker.record(name, query.probes_origin, verdict, now);
        self.origin.breaker_open.store(self.breaker.is_open(), Relaxed);
    }

    fn are_all_sources_failing(&self, now: Instant) -> bool {
        self.lanes.iter().all(|queue| queue.failed_at.is_some_and(|at| now < at + FAILURE_SHARED_FOR))
    }

    fn add_sample(&mut self, id: QueryId, report: &Report, now: Instant) {
        // The sample belongs to the slot in which it ended.
        self.update_limits(now);
        let query = &self.queries[&id];
        let sample = Sample {
            class: Class::new(query.lane, report.keys),
            began: query.start.at,
            latency: report.took,
            concurrency: self.permits.mean_since(query.start, now),
            has_timed_out: matches!(report.ending, Ending::Failed(_)),
        };
        self.limit.record(sample, now);
    }

    fn note_timeout(&mut self, id: QueryId, report: &Report, now: Instant) {
        let query = &self.queries[&id];
        let lane = query.lane;
        let may_be_congestion =
            blame_for(report) == Blame::Unknown && !self.was_another_answered(lane, query.start.at);
        if let Some(queue) = self.queue_of(lane) {
            queue.activity.note_timeout();
            queue.batch_size.note_timeout(report.keys, report.took, now);
        }
        if may_be_congestion {
            self.add_sample(id, report, now);
        }
    }

    fn was_another_answered(&self, lane: LaneId, since: Instant) -> bool {
        self.lanes.iter().any(|queue| queue.lane.id != lane && queue.activity.last_answer > Some(since))
    }

    fn note_refusal(&mut self, error: &LoadError, now: Instant) {
        if self.connections.is_none() {
            let name = &self.origin.name;
            tracing::warn!(
                "origin '{name}' takes no more connections, so fewer queries run at once: {error}"
            );
        }
        *self.origin.connection_refusal.lock() = Some(error.to_string());
        let others = self.permits.running() - 1;
        self.connections = Some(ConnectionLimit::after_refusal(self.connections.take(), others, now));
    }

    fn pause_for(&mut self, pause: Duration, error: &LoadError, now: Instant) {
        let pause = pause.min(LONGEST_PAUSE);
        if self.pause.as_ref().is_none_or(|earlier| earlier.until < now + pause) {
            let refusal = format!("it is left alone for {pause:.0?}, as it asked: {error}").into();
            self.pause = Some(Pause { until: now + pause, refusal });
        }
    }
}
