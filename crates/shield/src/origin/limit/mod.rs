//! The limit on queries at once, which adapts below `max_concurrency`.
//!
//! Latency alone does not show congestion: a longer route, a slow source and a large batch raise it too, and a node
//! that starts under overload never sees how low it could be. So the limit is found by **trials**. It is changed for
//! a short time, and the latencies are compared with those before. By Little's law, throughput is concurrency over
//! latency. So if latency moves as much as concurrency did, the extra queries only waited, and the lower of the two
//! limits is kept. If it moves less, the higher is. A trial that succeeds is followed at once by a larger one.
//!
//! One node of ten hardly moves the latency, and alone would always find that more is better. So trials follow a
//! **cycle** on the wall clock, and the nodes make them together without a message, as BBR's flows drain a queue
//! together. A node with one permit takes a second before the trial of a lower limit, so that it has one to give up.
//! Every node then sees the effect of all, and none tries a higher limit after seeing a large one. That is what keeps
//! a fleet that is too large for its origin at two queries a node.
//!
//! Queries that take a good part of a second make the cycle too slow and its samples too few. When they have become
//! that slow, the node **retreats**: it halves its limit again and again, and goes back only if that changes nothing.

mod baseline;
mod connections;
mod cycle;
mod trial;
mod window;

use std::f64::consts::LN_2;
use std::time::Duration;

use tokio::time::Instant;

use self::baseline::Baseline;
pub(super) use self::connections::ConnectionLimit;
use self::cycle::{Cycle, Phase, Slot};
use self::trial::{Kind, Trial};
use self::window::Window;
pub(super) use self::window::{Class, Sample};

/// A ceiling this low is used as it is.
const HIGHEST_FIXED: usize = 2;
/// A shorter burst of loads meets no trial.
const BUSY_BEFORE_TRIALS: Duration = Duration::from_secs(1);
const HEAVY_CONCURRENCY: f64 = 7.5;

// Steps and changes are logarithms of ratios.
const SMALLEST_STEP: f64 = 0.125;
/// For noisy latencies, and for a limit that nothing waits for.
const LARGE_STEP: f64 = 0.5;
/// Latency that changed by less has stayed where it was.
const STEADY: f64 = 0.1;

pub(super) struct Limit {
    ceiling: usize,
    current: usize,
    trial: Option<Trial>,
    /// Whether a cycle's trial of a lower limit has clearly failed since the limit last fell.
    is_settled: bool,
    /// Whether this cycle's trial of a lower limit has left room for one of a higher.
    may_raise: bool,
    cycle: Cycle,
    /// The phase of the present slot.
    phase: Phase,
    slot_end: Instant,
    window: Window,
    /// Answers to queries that began before this show another limit, and are left out.
    changed_at: Instant,
    /// Likewise for timeouts, which would otherwise all be left out while the limit keeps changing.
    cut_at: Instant,
    /// The last slot's, if it had the same limit and no trial.
    previous: Option<Window>,
    /// How much latency moves from slot to slot by itself.
    jitter: f64,
    baseline: Baseline,
    busy_since: Instant,
    waited_at: Instant,
}

impl Limit {
    pub fn new(ceiling: usize, now: Instant) -> Self {
        Self {
            ceiling,
            current: ceiling,
            trial: None,
            is_settled: false,
            may_raise: false,
            cycle: Cycle::SHORTEST,
            phase: Phase::Rest,
            slot_end: now,
            window: Window::default(),
            changed_at: now,
            cut_at: now,
            previous: None,
            jitter: 0.0,
            baseline: Baseline::default(),
            busy_since: now,
            waited_at: now,
        }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    pub fn ceiling(&self) -> usize {
        self.ceiling
    }

    /// When [`advance`](Self::advance) must be called even if nothing happens.
    pub fn wake_at(&self) -> Option<Instant> {
        (self.current < self.ceiling).then_some(self.slot_end)
    }

    /// The limit keeps this many queries from beginning.
    pub fn note_waiting(&mut self, queries: usize) {
        self.window.loads_waited = true;
        // A burst has come, which the limit before the trial might have served in time.
        if let Some(Trial { kind: Kind::Lower { .. }, from, reference }) = &self.trial
            && !reference.loads_waited
            && queries as f64 > reference.mean_concurrency()
        {
            self.current = *from;
            self.trial = None;
        }
    }

    /// Timeouts hide how slow the origin is, so they halve the limit with no trial.
    pub fn record(&mut self, sample: Sample, now: Instant) {
        let earliest = if sample.has_timed_out { self.cut_at } else { self.changed_at };
        if self.ceiling <= HIGHEST_FIXED || sample.began < earliest {
            return;
        }
        self.window.add(&sample);
        if self.window.has_many_timeouts() && self.may_lower(&self.window) {
            self.current = self.lowered(LN_2, &self.window);
            self.trial = None;
            self.is_settled = false;
            self.window = Window::default();
            self.cut_at = now;
            self.note_change(now);
        }
    }

    /// Ends the slot if it is over. `wall_clock` gives Unix milliseconds.
    pub fn advance(&mut self, running: usize, now: Instant, wall_clock: impl FnOnce() -> u64) {
        if self.ceiling <= HIGHEST_FIXED || now < self.slot_end {
            return;
        }
        let window = std::mem::take(&mut self.window);
        if running == 0 && (window.len() == 0 || now > self.slot_end + self.cycle.slot_length()) {
            self.cycle = Cycle::SHORTEST;
            self.busy_since = now;
        }
        let loads_waited = window.loads_waited;
        if loads_waited {
            self.waited_at = now;
        }
        self.baseline.note(&window, now);
        // Other nodes' trials move the latency, and the cycle must not change length in the middle of one.
        if self.trial.is_none() && self.phase != Phase::Measure {
            self.note_plain_slot(&window);
        }

        let unix_ms = wall_clock();
        let next = self.cycle.slot_at(unix_ms);
        let before = self.current;
        match self.trial.take() {
            Some(trial) => self.judge(trial, window, next, now),
            None if self.phase == Phase::Measure && next.continues(Phase::Measure) => self.window = window,
            None => self.choose_trial(window, next, now),
        }
        let begins_measuring = self.trial.is_none() && next.begins(Phase::Measure);
        if begins_measuring && loads_waited {
            self.current = self.current.max(2);
        }
        if begins_measuring || self.current != before {
            self.note_change(now);
        }
        self.phase = next.phase;
        self.slot_end = now + self.cycle.time_left(unix_ms);
    }

    fn note_change(&mut self, now: Instant) {
        self.changed_at = now;
        self.previous = None;
    }

    fn note_plain_slot(&mut self, window: &Window) {
        self.fit_cycle(window);
        let previous = self.previous.replace(window.clone());
        if let Some(change) = previous.and_then(|previous| window.change_from(&previous)) {
            // One large change is more likely a new level than noise.
            let moved = change.latency.abs().min(2.0 * self.jitter + STEADY);
            self.jitter += (moved - self.jitter) / 8.0;
        }
    }

    fn fit_cycle(&mut self, window: &Window) {
        self.cycle = window.mean_latency().map_or(self.cycle, Cycle::fitting);
    }

    /// After a slot with none.
    fn choose_trial(&mut self, window: Window, next: Slot, now: Instant) {
        if next.begins(Phase::Lower) {
            self.may_raise = window.len() > 1 && !self.may_lower(&window);
        }
        if self.is_overloaded(&window, now) {
            if self.is_worth_a_trial(&window, now) {
                self.begin(Kind::Retreat { idle_steps: 0 }, window);
            }
        } else if next.begins(Phase::Lower) && self.is_worth_a_trial(&window, now) {
            let step = if self.is_settled { self.step_for(&window) } else { LN_2 };
            self.begin(Kind::Lower { step, is_common: true }, window);
        } else if next.begins(Phase::Raise) && now > self.waited_at + self.cycle.length() {
            self.current = self.raised(LARGE_STEP);
        } else if next.begins(Phase::Raise) {
            self.raise_if_allowed(window, now);
        }
    }

    fn raise_if_allowed(&mut self, reference: Window, now: Instant) {
        if std::mem::take(&mut self.may_raise)
            && reference.len() > 0
            && reference.loads_waited
            && (2..self.ceiling).contains(&self.current)
            && !self.is_overloaded(&reference, now)
        {
            self.begin(Kind::Raise { step: self.step_for(&reference), is_common: true }, reference);
        }
    }

    fn is_overloaded(&self, window: &Window, now: Instant) -> bool {
        window.is_slow() && self.baseline.is_exceeded_by(window, now)
    }

    /// A trial makes loads wait, so light traffic that is answered as usual is spared.
    fn is_worth_a_trial(&self, window: &Window, now: Instant) -> bool {
        let is_heavy = window.loads_waited
            || window.mean_concurrency() >= HEAVY_CONCURRENCY
            || self.baseline.is_exceeded_by(window, now);
        is_heavy && now >= self.busy_since + BUSY_BEFORE_TRIALS && self.may_lower(window)
    }

    /// A few queries at once that nothing keeps waiting are left alone.
    fn may_lower(&self, window: &Window) -> bool {
        let least = if window.loads_waited { 1.5 } else { 3.5 };
        self.current > 1 && window.len() > 1 && !window.is_fast() && window.mean_concurrency() >= least
    }

    /// From what was in use, which may be far below the limit.
    fn lowered(&self, step: f64, window: &Window) -> usize {
        let used = window.mean_concurrency().round().min(self.current as f64);
        ((used / step.exp()).round().min(used - 1.0) as usize).max(1)
    }

    fn raised(&self, step: f64) -> usize {
        let scaled = (self.current as f64 * step.exp()) as usize;
        scaled.max(self.current + 1).min(self.ceiling)
    }

    /// Large enough for its effect to stand out.
    fn step_for(&self, window: &Window) -> f64 {
        (4.0 * self.noise(window.expected_error())).clamp(SMALLEST_STEP, LARGE_STEP)
    }

    fn noise(&self, error: f64) -> f64 {
        error.max(self.jitter)
    }
}
