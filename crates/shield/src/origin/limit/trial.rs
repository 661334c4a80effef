//! Beginning a trial of another limit, and judging it.

use std::f64::consts::LN_2;
use std::time::Duration;

use tokio::time::Instant;

use super::cycle::{Phase, Slot};
use super::window::{Change, Window};
use super::{Limit, STEADY};

/// A smaller change of concurrency shows nothing.
const LEAST_CHANGE: f64 = 0.03;

/// Both are near 1, or an origin that slows gradually would be held well below what it can answer.
const LEAST_ELASTICITY_TO_LOWER: f64 = 0.95;
const MOST_ELASTICITY_TO_RAISE: f64 = 0.9;
/// A lower limit that shows less than this in its first slot is given up at once.
const PROMISING_ELASTICITY: f64 = 0.6;
/// A raise that shows less than this has met no queue.
const SLIGHT_ELASTICITY: f64 = 0.4;
/// If a lower limit moves latency by more, the origin has no room for a higher one from every node.
const LARGE_EFFECT: f64 = 0.5;

/// Past this latency, a smaller gain in speed is worth a lower limit.
const TOLERATED_LATENCY: Duration = Duration::from_millis(250);
const LEAST_TOLERANCE: f64 = 0.3;

/// A retreat has helped once latency has fallen by this.
const RELIEF: f64 = 0.3;
const WORSENING: f64 = 0.25;
/// Other nodes may begin their retreat later, so one step that changes nothing is not enough to go back.
const IDLE_STEPS_TO_END_A_RETREAT: u32 = 3;

/// A common trial is the one that all nodes begin with its phase. Any other follows a trial that succeeded.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Lower { step: f64, is_common: bool },
    Raise { step: f64, is_common: bool },
    Retreat { idle_steps: u32 },
}

pub(super) struct Trial {
    pub kind: Kind,
    /// The limit to go back to.
    pub from: usize,
    pub reference: Window,
}

impl Limit {
    pub(super) fn begin(&mut self, kind: Kind, reference: Window) {
        let from = self.current;
        self.current = match kind {
            Kind::Lower { step, .. } => self.lowered(step, &reference),
            Kind::Raise { step, .. } => self.raised(step),
            Kind::Retreat { .. } => self.lowered(LN_2, &reference),
        };
        self.may_raise = false;
        self.trial = Some(Trial { kind, from, reference });
    }

    /// Keeps the trial's limit, goes back or goes on, and may begin the next trial.
    pub(super) fn judge(&mut self, trial: Trial, window: Window, next: Slot, now: Instant) {
        let change = window.change_from(&trial.reference);
        match trial.kind {
            Kind::Lower { step, is_common } => {
                let change = change.filter(|change| change.concurrency < -LEAST_CHANGE);
                let is_promising = change.is_none_or(|change| change.elasticity() > PROMISING_ELASTICITY);
                if is_promising && next.continues(Phase::Lower) {
                    // Whatever their slots, all nodes then end it together.
                    self.window = window;
                    self.trial = Some(trial);
                } else if change.is_some_and(|change| self.favours_lower(change, &trial.reference)) {
                    self.keep_lower(2.0 * step, window, now);
                } else {
                    self.current = trial.from;
                    if is_common {
                        self.settle(trial.reference, change, next, now);
                    }
                }
            }
            Kind::Raise { step, is_common } => {
                let is_free = window.is_fast() || change.is_some_and(|change| self.shows_no_queue(change));
                // Other nodes' raises have ended by the time of a further one, which must not take their place.
                if !has_raise_helped(&trial.reference, &window, change) || !(is_common || is_free) {
                    self.current = trial.from;
                } else if is_free && self.has_room_to_grow(&window, now) {
                    self.begin(Kind::Raise { step: LN_2.min(2.0 * step), is_common: false }, trial.reference);
                }
            }
            Kind::Retreat { .. } if change.is_some_and(|change| change.latency + change.error < -RELIEF) => {
                self.keep_lower(LN_2, window, now);
            }
            Kind::Retreat { idle_steps } => self.retreat_further(trial, idle_steps, window, change, now),
        }
    }

    /// In doubt the higher limit stays.
    fn favours_lower(&self, change: Change, reference: &Window) -> bool {
        let doubt = self.noise(change.error) / change.concurrency.abs();
        change.elasticity() - doubt > LEAST_ELASTICITY_TO_LOWER * tolerance(reference)
    }

    fn keep_lower(&mut self, next_step: f64, window: Window, now: Instant) {
        self.is_settled = false;
        self.fit_cycle(&window);
        if !self.may_lower(&window) {
            return;
        }
        if self.is_overloaded(&window, now) {
            self.begin(Kind::Retreat { idle_steps: 0 }, window);
        } else {
            self.begin(Kind::Lower { step: next_step.min(LN_2), is_common: false }, window);
        }
    }

    /// After the common trial of a lower limit has failed. One failure may be chance, so a raise takes two.
    fn settle(&mut self, reference: Window, change: Option<Change>, next: Slot, now: Instant) {
        let Some(change) = change else { return };
        self.may_raise = self.is_settled && change.latency.abs() < LARGE_EFFECT;
        self.is_settled |= change.elasticity() < LEAST_ELASTICITY_TO_LOWER * tolerance(&reference);
        if next.begins(Phase::Raise) {
            self.raise_if_allowed(reference, now);
        }
    }

    fn shows_no_queue(&self, change: Change) -> bool {
        let steady = STEADY + self.noise(change.error).min(STEADY);
        change.latency.abs() < steady.max(SLIGHT_ELASTICITY * change.concurrency)
    }

    fn has_room_to_grow(&self, window: &Window, now: Instant) -> bool {
        window.loads_waited && self.current < self.ceiling && !self.baseline.is_exceeded_by(window, now)
    }

    /// The retreat has not helped yet.
    fn retreat_further(
        &mut self,
        trial: Trial,
        idle_steps: u32,
        window: Window,
        change: Option<Change>,
        now: Instant,
    ) {
        self.fit_cycle(&window);
        let has_worsened = change.is_some_and(|change| change.latency > WORSENING);
        let awaits_answers = window.len() == 0 && window.loads_waited;
        let idle_steps = idle_steps + u32::from(!has_worsened && !awaits_answers && !window.has_timeouts());
        if idle_steps == IDLE_STEPS_TO_END_A_RETREAT {
            self.current = trial.from;
            self.baseline.reset(window, now);
            return;
        }
        // The last step only waits for the others.
        if window.len() > 0 && idle_steps + 1 < IDLE_STEPS_TO_END_A_RETREAT {
            self.current = self.lowered(LN_2, &window);
        }
        let reference = if has_worsened { window } else { trial.reference };
        self.trial = Some(Trial { kind: Kind::Retreat { idle_steps }, from: trial.from, reference });
    }
}

fn has_raise_helped(reference: &Window, window: &Window, change: Option<Change>) -> bool {
    match change {
        _ if window.is_fast() => true,
        _ if window.has_timeouts() => false,
        Some(change) => {
            change.concurrency > LEAST_CHANGE
                && change.elasticity() < MOST_ELASTICITY_TO_RAISE * tolerance(reference)
        }
        // Nothing can be compared. The raise stays, unless the answers have stopped.
        None => window.len() > 0,
    }
}

/// What the thresholds of elasticity are multiplied by.
fn tolerance(reference: &Window) -> f64 {
    TOLERATED_LATENCY
        .div_duration_f64(reference.mean_latency().unwrap_or_default())
        .clamp(LEAST_TOLERANCE, 1.0)
}
