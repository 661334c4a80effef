//! What is known of one sampled key.

use super::causes::MissCause;
use super::curve::SCALES;
use crate::key::{Key, SpaceId};
use crate::space::Space;
use crate::table::{Entry, NEVER};

pub(super) const NOWHERE: u16 = u16::MAX;

/// What a simulation needs of a real entry. Times are milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Facts {
    /// Or [`NEVER`].
    pub deadline: u64,
    pub bytes: u32,
    /// How long it stays as a stale copy.
    pub grace: u32,
    /// Its source's, or 0 if that is not known.
    pub load_seconds: f32,
    slowness: u8,
    pub is_loaded: bool,
    pub is_sources: bool,
}

impl Facts {
    pub(super) fn of(entry: &Entry, space: &Space) -> Self {
        Self {
            deadline: entry.deadline().unwrap_or(NEVER),
            bytes: saturate(entry.memory() as u64),
            grace: saturate(space.values.grace),
            load_seconds: space.values.load_seconds.unwrap_or(0.0),
            slowness: entry.slowness(),
            is_loaded: space.is_loaded(),
            is_sources: space.source.is_some(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Stored,
    /// A read has missed, so the next write is that reader's, and would not have happened after a hit.
    Missed,
    Invalidated,
}

pub(super) struct Record {
    pub hash: u64,
    pub space: SpaceId,
    /// As of its last real hit or write.
    pub facts: Facts,
    pub state: State,
    /// How long its last real value was to live.
    ttl: u32,
    /// Its place among the residents of each simulation, or [`NOWHERE`].
    pub places: [u16; SCALES.len()],
}

impl Record {
    pub(super) fn new(key: &Key, facts: Facts, now: u64) -> Self {
        let places = [NOWHERE; SCALES.len()];
        let mut record =
            Self { hash: key.hash, space: key.space, facts, state: State::Stored, ttl: 0, places };
        record.begin_life(now);
        record
    }

    pub(super) fn begin_life(&mut self, now: u64) {
        self.ttl = saturate(self.facts.deadline.saturating_sub(now));
    }

    /// The deadline that a value would get if it were loaded now.
    pub(super) fn deadline_from(&self, now: u64) -> u64 {
        if self.facts.deadline == NEVER { NEVER } else { now + u64::from(self.ttl) }
    }

    /// The seconds that it would take to load, given each space's latest time.
    pub(super) fn cost(&self, load_seconds: &[f32]) -> Option<f64> {
        let typical = load_seconds.get(usize::from(self.space.0)).filter(|&&seconds| seconds > 0.0)?;
        Some(f64::from(*typical) * f64::from(1_u32 << self.facts.slowness.min(30)))
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.places != [NOWHERE; SCALES.len()]
    }

    /// Why it is not in memory, given that it is not.
    pub(super) fn cause(&self, now: u64) -> MissCause {
        match self.state {
            State::Invalidated => MissCause::Invalidated,
            _ if self.facts.deadline < now => MissCause::Expired,
            _ => MissCause::Evicted,
        }
    }

    /// A hash for the policy's history, in which no bit is fixed by the sampling.
    pub(super) fn mixed_hash(&self) -> u64 {
        (self.hash ^ u64::from(self.space.0)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
    }
}

fn saturate(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
