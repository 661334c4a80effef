//! How far the log has been reported, and what that means for each source. It outlives connections.

use std::mem;

use tidewall_shield::{Continuity, Flush, FlushCause};

use super::Tracker;
use super::plan::Plan;
use super::position::Position;
use super::prepared::Prepared;
use super::view::{Commit, CommitId};
use crate::follow::Invalidations;

pub(super) struct Progress {
    pub plan: Plan,
    /// Between two transactions. Everything before it has gone to the tracker.
    pub position: Position,
    /// The timestamp in the header of the position's file. It distinguishes the file from a later one with the same
    /// name.
    pub file_date: Option<u32>,
    pub prepared: Prepared,
    states: Vec<SourceState>,
}

#[derive(Clone, Copy, PartialEq)]
enum SourceState {
    Followed,
    /// Waiting for the stream to catch up, or for a blocker to be fixed.
    Waiting(Continuity),
}

impl Progress {
    /// Goes on from `earlier` if the log seems to be the same, and otherwise starts at the log's end.
    pub fn connect(earlier: Option<Self>, plan: Plan, tracker: &Tracker) -> Self {
        let is_same_log = |earlier: &Self| {
            earlier.file_date.is_some()
                && earlier.plan.log.identity == plan.log.identity
                && plan.log.end >= earlier.position
        };
        let Some(mut progress) = earlier.filter(is_same_log) else {
            let mut progress = Self {
                position: plan.log.end.clone(),
                file_date: None,
                prepared: Prepared::default(),
                states: vec![SourceState::Waiting(Continuity::Gap); plan.sources.len()],
                plan,
            };
            progress.report_plan(tracker);
            return progress;
        };
        for state in progress.states.iter_mut().filter(|state| **state == SourceState::Followed) {
            *state = SourceState::Waiting(Continuity::Resumed);
        }
        progress.replace_plan(plan, tracker);
        progress
    }

    /// Makes the next connection start at the log's end, and report a gap.
    pub fn forget_position(&mut self) {
        self.file_date = None;
    }

    /// Invalidates the sources whose tables differ, in case the DDL was kept out of the log.
    pub fn replace_plan(&mut self, plan: Plan, tracker: &Tracker) {
        let earlier = mem::replace(&mut self.plan, plan);
        for source in 0..self.states.len() {
            if !self.plan.agrees_with(&earlier, source) {
                self.prepared = Prepared::default();
                self.flush(source, FlushCause::Schema, tracker);
            }
        }
        self.report_plan(tracker);
    }

    pub fn report(&mut self, commit: Commit, invalidations: Invalidations, tracker: &Tracker) {
        for (source, _) in invalidations.flushed() {
            self.note_flush(source);
        }
        tracker.hold(commit, invalidations);
    }

    /// A crash can lose the end of the log, and a server that was down may have run without one.
    pub fn report_restart(&mut self, tracker: &Tracker) {
        self.prepared = Prepared::default();
        for source in 0..self.states.len() {
            self.flush(source, FlushCause::Gap, tracker);
        }
    }

    pub fn has_caught_up(&self) -> bool {
        self.position >= self.plan.log.end
    }

    pub fn report_followed(&mut self, tracker: &Tracker) {
        for (source, state) in self.states.iter_mut().enumerate() {
            if let (SourceState::Waiting(continuity), None) = (*state, &self.plan.sources[source].blocker) {
                tracker.follow(source, continuity, Commit::new(self.position.clone(), CommitId::Unknown));
                *state = SourceState::Followed;
            }
        }
    }

    fn flush(&mut self, source: usize, cause: FlushCause, tracker: &Tracker) {
        let mut invalidations = Invalidations::default();
        invalidations.flush(source, Flush::new(cause));
        // The cause is no later than the plan, or than the position if that is further on.
        let end = (&self.position).max(&self.plan.log.end).clone();
        self.report(Commit::new(end, CommitId::Seen), invalidations, tracker);
    }

    fn note_flush(&mut self, source: usize) {
        if let SourceState::Waiting(continuity) = &mut self.states[source] {
            *continuity = Continuity::Gap;
        }
    }

    fn report_plan(&mut self, tracker: &Tracker) {
        for (source, planned) in self.plan.sources.iter().enumerate() {
            planned.derivation.declare(&planned.watches, tracker.changes);
            if let Some(blocker) = &planned.blocker {
                tracker.lose(source, &blocker.to_string());
                self.states[source] = SourceState::Waiting(Continuity::Gap);
            }
        }
    }
}
