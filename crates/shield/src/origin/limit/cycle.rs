//! The schedule of trials, counted on the wall clock so that all nodes keep the same one.
//!
//! A cycle has four phases of equal length, and a phase has one to four slots. Nodes may disagree on the slots,
//! which follow from the latency, and still agree on the phases.

use std::time::Duration;

const SHORTEST_PHASE_MS: u64 = 1024;
const MOST_SLOTS_IN_A_PHASE: u64 = 4;
const LATENCIES_IN_A_SLOT: u64 = 3;
const PHASES: [Phase; 4] = [Phase::Lower, Phase::Raise, Phase::Rest, Phase::Measure];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Lower,
    Raise,
    /// The queries of trials end.
    Rest,
    /// Gives the latencies with which the lower limit is compared.
    Measure,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub phase: Phase,
    pub begins_phase: bool,
}

impl Slot {
    pub fn begins(self, phase: Phase) -> bool {
        self.phase == phase && self.begins_phase
    }

    pub fn continues(self, phase: Phase) -> bool {
        self.phase == phase && !self.begins_phase
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cycle {
    phase_ms: u64,
    slots_in_a_phase: u64,
}

impl Cycle {
    pub const SHORTEST: Self = Self { phase_ms: SHORTEST_PHASE_MS, slots_in_a_phase: MOST_SLOTS_IN_A_PHASE };

    /// Phases grow only as far as a query needs, since overload is when time matters.
    pub fn fitting(latency: Duration) -> Self {
        let latency = (latency.as_millis() as u64).max(1);
        let phase_ms = (latency + latency / 2).next_power_of_two().max(SHORTEST_PHASE_MS);
        let slots = phase_ms / (LATENCIES_IN_A_SLOT * latency);
        Self { phase_ms, slots_in_a_phase: slots.clamp(1, MOST_SLOTS_IN_A_PHASE) }
    }

    pub fn length(self) -> Duration {
        Duration::from_millis(self.phase_ms * PHASES.len() as u64)
    }

    pub fn slot_length(self) -> Duration {
        Duration::from_millis(self.phase_ms / self.slots_in_a_phase)
    }

    /// The slot that begins nearest to that time.
    pub fn slot_at(self, unix_ms: u64) -> Slot {
        let number = self.slot_number(unix_ms);
        let phase = number / self.slots_in_a_phase % PHASES.len() as u64;
        Slot { phase: PHASES[phase as usize], begins_phase: number.is_multiple_of(self.slots_in_a_phase) }
    }

    /// Until the end of that slot.
    pub fn time_left(self, unix_ms: u64) -> Duration {
        let end = (self.slot_number(unix_ms) + 1) * self.phase_ms / self.slots_in_a_phase;
        Duration::from_millis(end - unix_ms)
    }

    /// Rounded, since the wall clock drifts from the timers' clock, and a slot may seem to end a little early.
    fn slot_number(self, unix_ms: u64) -> u64 {
        (unix_ms * self.slots_in_a_phase + self.phase_ms / 2) / self.phase_ms
    }
}
