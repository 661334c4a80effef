//! Beginning a trial of another limit, and judging it.

use std::f64::consts::LN_2;

use tokio::time::Instant;

use super::window::{Change, Window};
use super::{LONG_SLOT_MS, Limit, SHORTEST_SLOT_MS, STEADY, SUSPICIOUS, is_fast};

/// To an eighth.
const DEEPEST_CUT: f64 = 3.0 * LN_2;
/// A smaller change of concurrency shows nothing.
const LEAST_CHANGE: f64 = 0.03;

const LEAST_ELASTICITY_TO_LOWER: f64 = 0.8;
const MOST_ELASTICITY_TO_RAISE: f64 = 0.7;
const LEAST_ELASTICITY_OF_A_CUT: f64 = 0.25;
const ELASTICITY_OF_THRASHING: f64 = 1.2;
/// When all nodes add a query, one that holds more than the others grows the least, and so sees more than this.
const ELASTICITY_OF_A_LARGE_SHARE: f64 = 2.0;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Lower {
        step: f64,
    },
    /// In the slot in which all nodes raise.
    CommonRaise {
        step: f64,
    },
    LoneRaise {
        step: f64,
    },
    Cut {
        slowdown: f64,
        expires: Instant,
    },
}

pub(super) struct Trial {
    pub kind: Kind,
    /// The limit to go back to.
    pub from: usize,
    pub reference: Window,
    /// Answers to queries that began before it.
    pub leftovers: usize,
    pub is_extended: bool,
    /// It follows another at once, and so may meet the end of other nodes' trials.
    is_chained: bool,
    suspects_congestion: bool,
}

impl Trial {
    /// Whether slow queries have not shown the new limit yet. A raise that has already slowed them ends at once, or
    /// it would profit from the nodes that end theirs.
    pub fn needs_another_slot(&self, window: &Window) -> bool {
        let has_failed = matches!(self.kind, Kind::CommonRaise { .. })
            && window.change_from(&self.reference).is_none_or(|change| change.latency > SUSPICIOUS);
        !self.is_extended && !has_failed && 2 * self.leftovers >= window.len()
    }
}

impl Limit {
    pub(super) fn begin(&mut self, kind: Kind, reference: Window) -> &mut Trial {
        let from = self.current;
        self.current = match kind {
            Kind::Lower { step } => self.lowered(step, &reference),
            Kind::CommonRaise { step } | Kind::LoneRaise { step } => self.raised(step),
            // By the square root, since an origin that thrashes slows down faster than its load grows.
            Kind::Cut { slowdown, .. } => self.lowered(DEEPEST_CUT.min(slowdown / 2.0), &reference),
        };
        self.previous = None;
        self.trial.insert(Trial {
            kind,
            from,
            suspects_congestion: self.history.suspects_congestion(&reference),
            reference,
            leftovers: 0,
            is_extended: false,
            is_chained: false,
        })
    }

    /// Keeps the trial's limit or goes back, and may begin the next trial.
    pub(super) fn judge(&mut self, trial: Trial, window: Window) {
        let change = window.change_from(&trial.reference);
        let change = change.filter(|change| change.concurrency.abs() >= LEAST_CHANGE);
        if matches!(trial.kind, Kind::CommonRaise { .. })
            && change.is_some_and(|change| self.shows_large_share(change))
        {
            self.current = (trial.from - trial.from.div_ceil(8)).max(1);
            return;
        }
        if trial.suspects_congestion {
            let has_timeouts = window.has_many_timeouts() || trial.reference.has_many_timeouts();
            if has_timeouts || !change.is_some_and(Change::shows_no_effect) {
                return self.keep_the_lower(trial, change, window);
            }
            self.acquit(&trial);
        }
        match trial.kind {
            Kind::Lower { step } => self.judge_lowering(trial, step, change, window),
            Kind::CommonRaise { step } | Kind::LoneRaise { step } => {
                self.judge_raise(trial, step, change, window)
            }
            Kind::Cut { .. } => self.judge_cut(&trial, change),
        }
    }

    fn shows_large_share(&self, change: Change) -> bool {
        let least_rise = change.latency - self.own_noise(change);
        change.concurrency > 0.0 && least_rise > ELASTICITY_OF_A_LARGE_SHARE * change.concurrency
    }

    /// In slots above the shortest, jitter comes from other nodes' trials more than from this machine.
    fn own_noise(&self, change: Change) -> f64 {
        if self.slot_ms > SHORTEST_SLOT_MS { change.error } else { self.noise(change.error) }
    }

    fn keep_the_lower(&mut self, trial: Trial, change: Option<Change>, window: Window) {
        self.acquittals = 0;
        self.rest = 2;
        self.is_recovering = has_ended_surge(&trial, change);
        if trial.from < self.current {
            self.undo(trial);
        } else if !self.is_recovering && self.may_lower(&window) {
            let step = if self.history.suspects_congestion(&window) { LN_2 } else { self.step_for(&window) };
            self.chain(Kind::Lower { step }, window);
        }
    }

    /// A very long slot has few samples, so it takes two.
    fn acquit(&mut self, trial: &Trial) {
        self.acquittals += 1;
        if !trial.is_chained && (self.slot_ms <= LONG_SLOT_MS || self.acquittals >= 2) {
            self.history.reset_baselines();
        }
    }

    /// In doubt the higher limit stays.
    fn judge_lowering(&mut self, trial: Trial, step: f64, change: Option<Change>, window: Window) {
        let is_clear =
            |change: &Change| change.concurrency < 0.0 && change.latency < -2.0 * self.noise(change.error);
        let elasticity = change.filter(is_clear).map_or(0.0, Change::elasticity);
        if elasticity > LEAST_ELASTICITY_TO_LOWER {
            self.rest = 2;
            let next_step = if elasticity > ELASTICITY_OF_THRASHING { 3.0 * step } else { 2.0 * step };
            if self.may_lower(&window) {
                self.chain(Kind::Lower { step: next_step.min(LN_2) }, window);
            }
        } else {
            self.undo(trial);
            // It helped a little, so it may help enough in a slot in which other nodes try too.
            if elasticity > 0.0 {
                self.rest = self.rest.min(4);
            }
        }
    }

    fn judge_raise(&mut self, trial: Trial, step: f64, change: Option<Change>, window: Window) {
        let is_steady =
            is_fast(&window) || change.is_some_and(|change| change.latency < STEADY + self.own_noise(change));
        let is_common = matches!(trial.kind, Kind::CommonRaise { .. });
        let has_helped = match change {
            _ if is_fast(&window) => true,
            Some(change) => change.elasticity() < MOST_ELASTICITY_TO_RAISE && (is_steady || is_common),
            // Nothing can be compared. The raise stays, unless the answers have stopped.
            None => window.len() > 0 || !window.loads_waited,
        };
        if !has_helped {
            self.undo(trial);
            self.is_recovering = false;
        } else if is_steady && window.loads_waited && self.current < self.ceiling {
            self.chain(Kind::LoneRaise { step: LN_2.min(2.0 * step) }, window);
        }
    }

    fn judge_cut(&mut self, trial: &Trial, change: Option<Change>) {
        if change.is_some_and(|change| change.elasticity().abs() < LEAST_ELASTICITY_OF_A_CUT) {
            self.current = trial.from;
            self.rest = 4;
        } else {
            self.is_recovering = has_ended_surge(trial, change);
            self.rest = 2;
        }
    }

    fn chain(&mut self, kind: Kind, reference: Window) {
        self.begin(kind, reference).is_chained = true;
    }

    fn undo(&mut self, trial: Trial) {
        self.current = trial.from;
        self.previous = Some(trial.reference);
    }
}

/// Whether it is a cut after which latency is back where it was.
fn has_ended_surge(trial: &Trial, change: Option<Change>) -> bool {
    let Kind::Cut { slowdown, .. } = trial.kind else { return false };
    change.is_none_or(|change| slowdown + change.latency < SUSPICIOUS)
}
