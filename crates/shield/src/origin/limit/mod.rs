//! The limit on queries at once, which adapts below `max_concurrency`.
//!
//! Latency alone does not show congestion: a longer route, a slow source and a large batch raise it too, and a node
//! that starts under overload never sees how low it could be. So the limit is found by **trials**. It is changed for
//! one **slot** of time, and the latencies are compared with those of the slot before. By Little's law, throughput is
//! concurrency over latency. So if latency moves as much as concurrency did, the extra queries only waited, and the
//! lower of the two limits is kept. If it moves much less, the higher is. A trial that succeeds is followed at once by
//! a larger one.
//!
//! One node of ten hardly moves the latency, and alone would always find that more is better. So slots are counted on
//! the wall clock, and their length follows from the latency, which all nodes see alike. The nodes then make their
//! trials together without a message, as BBR's flows drain a queue together. A raise outside the common slot is kept
//! only if latency stayed where it was.
//!
//! Nodes that come and go blur each other's trials. So while queries take over twice their **baseline**, the burden of
//! proof is turned round: the lower limit is kept unless a trial shows that it makes no difference. Only such a trial
//! raises the baseline.
//!
//! A **surge**, in which all queries suddenly slow down or time out, cuts the limit without waiting for a slot. The
//! cut is a trial too, and is undone if it does not help.

mod connections;
mod history;
mod trial;
mod window;

use std::f64::consts::LN_2;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use self::connections::ConnectionLimit;
use self::history::{History, Surge};
use self::trial::{Kind, Trial};
use self::window::Window;
pub(super) use self::window::{Class, Sample};
use super::LaneId;

/// A ceiling this low is used as it is.
const HIGHEST_FIXED: usize = 2;
const SHORTEST_SLOT_MS: u64 = 128;
const LATENCIES_IN_A_SLOT: u64 = 4;
/// A slot grows past this only as far as a query needs, since overload is when time matters.
const LONG_SLOT_MS: u64 = 1024;
/// Raises are tried in one slot of this many. Trials begin in even slots, so that each has a slot to compare with.
const CYCLE: u64 = 16;
const SLOT_FOR_RAISES: u64 = 10;
/// The most slots between trials of a lower limit while no load waits. While loads wait it is [`CYCLE`].
const LONGEST_REST: u64 = 64;
/// While loads wait, slots that are long still bring such a trial this often, or in every fourth.
const LONGEST_REST_MS: u64 = 16_384;
/// A shorter burst of loads meets no trial.
const BUSY_BEFORE_TRIALS: Duration = Duration::from_secs(1);
/// An origin that answers this fast is not congested, and its latency is mostly this machine's scheduling.
const FAST: Duration = Duration::from_millis(2);
const HEAVY_CONCURRENCY: f64 = 7.5;
const FEWEST_SAMPLES: usize = 2;

// Steps and changes are logarithms of ratios.
const SMALLEST_STEP: f64 = 0.125;
const STEP_WHILE_UNUSED: f64 = 0.25;
const STEP_OF_RECOVERY: f64 = 0.4;
/// Latency that changed by less has stayed where it was.
const STEADY: f64 = 0.1;
/// Latency that rose by more brings the next trial of a lower limit forward.
const SUSPICIOUS: f64 = 0.2;

/// A cut that no answer has judged after this long, or eight of the surge's latencies, is undone once nothing runs.
const CUT_KEPT_FOR: Duration = Duration::from_secs(10);

pub(super) struct Limit {
    ceiling: usize,
    current: usize,
    trial: Option<Trial>,
    window: Window,
    /// The last slot's, if it had no trial.
    previous: Option<Window>,
    slot_ms: u64,
    slot_start: Instant,
    slot_end: Instant,
    busy_since: Instant,
    /// A lower limit is tried in slots whose number is a multiple of this.
    rest: u64,
    /// How much latency moves from slot to slot by itself.
    jitter: f64,
    /// Trials in a row that have shown a suspected congestion to be none.
    acquittals: u32,
    /// A cut has ended the slowdown altogether, and so may have been too deep.
    is_recovering: bool,
    history: History,
    cut_at: Instant,
}

impl Limit {
    pub fn new(ceiling: usize, now: Instant) -> Self {
        Self {
            ceiling,
            current: ceiling,
            trial: None,
            window: Window::default(),
            previous: None,
            slot_ms: SHORTEST_SLOT_MS,
            slot_start: now,
            slot_end: now,
            busy_since: now,
            rest: 2,
            jitter: 0.0,
            acquittals: 0,
            is_recovering: false,
            history: History::default(),
            cut_at: now,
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

    pub fn forget(&mut self, lane: LaneId) {
        self.history.forget(lane);
    }

    /// The limit keeps this many queries from beginning.
    pub fn note_waiting(&mut self, queries: usize) {
        self.window.loads_waited = true;
        // A burst has come, which the limit before the trial might have served in time.
        if let Some(Trial { kind: Kind::Lower { .. }, from, reference, .. }) = &self.trial
            && !reference.loads_waited
            && queries as f64 > reference.mean_concurrency()
        {
            self.current = *from;
            self.trial = None;
        }
    }

    pub fn record(&mut self, sample: Sample, running: usize, now: Instant) {
        if self.ceiling <= HIGHEST_FIXED || sample.began < self.cut_at {
            return;
        }
        if sample.has_timed_out {
            self.window.timeouts += 1;
        } else {
            self.window.add(&sample);
            if let Some(trial) = self.trial.as_mut().filter(|_| sample.began < self.slot_start) {
                trial.leftovers += 1;
            }
        }
        if let Some(surge) = self.history.note(sample, running) {
            self.cut(surge, now);
        } else if self.window.len() > self.current.max(3)
            && let Some(trial) = self.trial.take_if(|trial| matches!(trial.kind, Kind::Cut { .. }))
        {
            let window = std::mem::take(&mut self.window);
            self.fit_slot(&window);
            self.slot_end = self.slot_end.min(now + Duration::from_millis(self.slot_ms));
            self.judge(trial, window);
        }
    }

    /// Ends the slot if it is over. `wall_clock` gives Unix milliseconds.
    pub fn advance(&mut self, running: usize, now: Instant, wall_clock: impl FnOnce() -> u64) {
        if now < self.slot_end {
            return;
        }
        if let Some(Trial { kind: Kind::Cut { expires, .. }, from, .. }) = self.trial {
            if now < expires || running > 0 {
                self.slot_end = now + Duration::from_millis(SHORTEST_SLOT_MS);
                return;
            }
            self.current = from;
            self.trial = None;
        }
        let window = std::mem::take(&mut self.window);
        let was_silent = window.len() == 0 || now > self.slot_end + Duration::from_millis(self.slot_ms);
        self.fit_slot(&window);
        if running == 0 && was_silent {
            self.slot_ms = SHORTEST_SLOT_MS;
            self.busy_since = now;
            self.rest = 2;
        }

        // The two clocks drift, so a slot may seem to end a little early.
        let wall_clock = wall_clock();
        let position = wall_clock + self.slot_ms / 8;
        let number = position / self.slot_ms;
        let is_on_time = position % self.slot_ms < self.slot_ms / 2;
        match self.trial.take() {
            Some(mut trial) if running > 0 && trial.needs_another_slot(&window) => {
                trial.is_extended = true;
                self.trial = Some(trial);
            }
            Some(trial) => self.judge(trial, window),
            None => self.begin_slot(is_on_time.then_some(number), window, now),
        }
        self.slot_start = now;
        let slots = if self.trial.is_some() && !is_on_time { 2 } else { 1 };
        self.slot_end = now + Duration::from_millis((number + slots) * self.slot_ms - wall_clock);
    }

    fn fit_slot(&mut self, window: &Window) {
        if let Some(latency) = window.mean_latency() {
            let latency = latency.as_millis() as u64;
            let least = (latency * LATENCIES_IN_A_SLOT).min(LONG_SLOT_MS).max(latency + latency / 2);
            self.slot_ms = least.max(SHORTEST_SLOT_MS).next_power_of_two();
        }
    }

    /// After a slot with no trial. The new one has no `number` if most of it is over.
    fn begin_slot(&mut self, number: Option<u64>, window: Window, now: Instant) {
        if let Some(change) = self.previous.take().and_then(|previous| window.change_from(&previous)) {
            if change.latency > SUSPICIOUS.max(3.0 * self.noise(change.error)) {
                self.rest = 2;
            }
            // One large change is more likely a new level than noise.
            let moved = change.latency.abs().min(2.0 * self.jitter + STEADY);
            self.jitter += (moved - self.jitter) / 8.0;
        }
        let step = self.step_for(&window);
        let has_room = self.current < self.ceiling;
        let is_for_raises = number.is_some_and(|number| number % CYCLE == SLOT_FOR_RAISES);
        if self.history.suspects_congestion(&window) {
            self.rest = 2;
        } else if window.loads_waited {
            self.rest = self.rest.min((LONGEST_REST_MS / self.slot_ms).clamp(4, CYCLE));
        }
        let is_for_lowering = !is_for_raises && number.is_some_and(|number| number % self.rest == 0);
        self.is_recovering &= has_room;
        if self.is_recovering && window.loads_waited {
            self.begin(Kind::LoneRaise { step: STEP_OF_RECOVERY }, window);
        } else if self.is_recovering {
            self.current = self.raised(LN_2);
        } else if has_room && is_for_raises && window.loads_waited {
            self.begin(Kind::CommonRaise { step }, window);
        } else if has_room && is_for_raises {
            self.current = self.raised(STEP_WHILE_UNUSED);
        } else if is_for_lowering && self.is_worth_a_trial(&window, now) {
            // Small steps would take too many of such long slots.
            let is_urgent = self.rest == 2 && self.slot_ms >= LONG_SLOT_MS && self.is_under_pressure(&window);
            let step = if is_urgent { LN_2 } else { step };
            self.rest = (self.rest * 2).min(LONGEST_REST);
            self.begin(Kind::Lower { step }, window);
        } else {
            self.previous = Some(window);
        }
    }

    fn cut(&mut self, surge: Surge, now: Instant) {
        let Surge { slowdown, window: mut reference } = surge;
        reference.loads_waited = self.window.loads_waited;
        self.is_recovering = false;
        if let Some(Trial { kind: Kind::CommonRaise { .. } | Kind::LoneRaise { .. }, from, .. }) = self.trial
        {
            self.current = from;
            self.trial = None;
        } else if self.may_lower(&reference) {
            let longest = CUT_KEPT_FOR.max(reference.mean_latency().unwrap_or_default().saturating_mul(8));
            let lowering = self.trial.take().filter(|trial| matches!(trial.kind, Kind::Lower { .. }));
            let cut = self.begin(Kind::Cut { slowdown, expires: now + longest }, reference);
            cut.from = lowering.map_or(cut.from, |lowering| lowering.from);
        } else {
            return;
        }
        self.window = Window::default();
        self.cut_at = now;
    }

    /// A trial makes loads wait, so light traffic that is answered as usual is spared.
    fn is_worth_a_trial(&self, window: &Window, now: Instant) -> bool {
        let is_heavy = self.is_under_pressure(window) || window.mean_concurrency() >= HEAVY_CONCURRENCY;
        is_heavy && now >= self.busy_since + BUSY_BEFORE_TRIALS && self.may_lower(window)
    }

    fn is_under_pressure(&self, window: &Window) -> bool {
        window.loads_waited || self.history.suspects_congestion(window)
    }

    /// A few queries at once that nothing keeps waiting are left alone.
    fn may_lower(&self, window: &Window) -> bool {
        let least = if window.loads_waited { 1.5 } else { 3.5 };
        self.current > 1
            && window.len() >= FEWEST_SAMPLES
            && !is_fast(window)
            && window.mean_concurrency() >= least
    }

    /// From what was in use, which may be far below the limit.
    fn lowered(&self, step: f64, window: &Window) -> usize {
        let used = window.mean_concurrency().round().min(self.current as f64);
        ((used / step.exp()).round().min(used - 1.0) as usize).max(1)
    }

    fn raised(&self, step: f64) -> usize {
        let scaled = (self.current as f64 * step.exp()).round() as usize;
        scaled.max(self.current + 1).min(self.ceiling)
    }

    /// Large enough for its effect to stand out.
    fn step_for(&self, window: &Window) -> f64 {
        (4.0 * self.noise(window.expected_error())).clamp(SMALLEST_STEP, LN_2)
    }

    fn noise(&self, error: f64) -> f64 {
        error.max(self.jitter)
    }
}

fn is_fast(window: &Window) -> bool {
    window.mean_latency().is_some_and(|latency| latency < FAST)
}
