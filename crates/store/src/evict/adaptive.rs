//! `allkeys-adaptive`: evict the entry that promises the fewest hits for the memory and time it takes.
//!
//! An entry has a use class, raised by uses that are not close together, and an age in logical time.
//! For each class and power-of-two age the policy counts re-uses, of resident and of evicted keys, and
//! samples how many keys were waiting there. Their ratio is the rate of re-use, from which follows
//! each cell's best hits per unit of time held. So it learns from the workload whether recency or
//! frequency matters, and a scan earns nothing. It is a relative of LHD (Beckmann, Chen and Cidon,
//! NSDI 2018).

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::ghost::Ghost;
use super::usage::{AdaptiveUsage, TICK_MASK, Usage};
use crate::budget::Charge;

const CLASSES: usize = 8;
const AGES: usize = 13;
/// A period is as many requests as there are resident keys. Logical time advances this often in one.
const TICKS_PER_PERIOD: usize = 16;
const TICKS_PER_SCORING: u16 = 4;
/// Counts are halved this often, so that the policy follows a changing workload.
const PERIODS_PER_HALVING: usize = 32;
/// With fewer re-uses than this the rates are noise.
const ENOUGH_REUSES: f32 = 64.0;
/// How many re-uses' worth of trust a cell puts in the rate of all classes at its age.
const SMOOTHING: f32 = 2.0;
const BONUS_PER_CLASS: f32 = 0.15;
/// The share of its class's overall rate that an entry is credited with, fading with age. Where no
/// re-use was ever seen, age alone would otherwise decide, and a long scan would flush the working set.
const CLASS_CREDIT: f32 = 0.1;

type Cells = [[f32; AGES]; CLASSES];

#[derive(Default)]
struct Counts {
    reuses: Cells,
    /// Keys times ticks.
    exposure: Cells,
}

/// The counts of all shards: one alone would learn too slowly.
#[derive(Default)]
pub(crate) struct SharedCounts {
    counts: Counts,
    scorings: usize,
}

pub(crate) struct Adaptive {
    tick: u16,
    requests_until_tick: usize,
    /// Nothing is counted until memory first runs out.
    learning: bool,
    local_counts: Counts,
    scores: Cells,
    ghost: Ghost,
    shared_counts: Arc<Mutex<SharedCounts>>,
    shards: usize,
}

impl Adaptive {
    pub(crate) fn new(shared_counts: Arc<Mutex<SharedCounts>>, shards: usize, history: Charge) -> Self {
        let local_counts = Counts::default();
        let ghost = Ghost::new(history);
        let scores = local_counts.scores();
        Self {
            tick: 0,
            requests_until_tick: 1,
            learning: false,
            local_counts,
            scores,
            ghost,
            shared_counts,
            shards,
        }
    }

    /// The usage of a key that was not resident. One that was evicted lately resumes its class.
    #[inline]
    pub(super) fn admit(&mut self, hash: u64, now: u64, rng: &mut Rng) -> Usage {
        let remembered = self.ghost.take(hash);
        self.reuse(remembered, now, rng)
    }

    #[inline]
    pub(super) fn reuse(&mut self, before: Option<AdaptiveUsage>, now: u64, rng: &mut Rng) -> Usage {
        self.requests_until_tick = self.requests_until_tick.saturating_sub(1);
        let class = before.map_or(0, |before| {
            let (class, age) = self.cell(before);
            if self.learning {
                self.local_counts.reuses[class][age] += 1.0;
            }
            // Uses close together are one burst, and each higher class takes twice as many to reach.
            let rises = age > 0 && class + 1 < CLASSES && (class < 2 || rng.u32(..1 << (class - 1)) == 0);
            before.class + u8::from(rises)
        });
        Usage::adaptive(AdaptiveUsage { class, tick: self.tick }, now)
    }

    #[inline(always)]
    pub(super) fn score(&self, usage: Usage, bytes: usize) -> f32 {
        // An entry from before a change of policy has not been used since.
        let (class, age) =
            usage.adaptive_usage().map_or((0, AGES - 1), |adaptive_usage| self.cell(adaptive_usage));
        self.scores[class][age] / bytes.cast_signed() as f32
    }

    pub(crate) fn evicted(&mut self, hash: u64, usage: Usage, resident: usize) {
        self.learning = true;
        self.ghost.fit(resident);
        if let Some(adaptive_usage) = usage.adaptive_usage() {
            self.ghost.remember(hash, adaptive_usage);
        }
    }

    /// Starts loading what is remembered of a key that is about to come or go.
    #[inline]
    pub(crate) fn prefetch(&self, hash: u64) {
        self.ghost.prefetch(hash);
    }

    /// Lets go of the evicted keys.
    pub(crate) fn forget(&mut self) {
        self.learning = false;
        self.ghost.fit(0);
    }

    #[inline]
    pub(crate) fn is_tick_due(&self) -> bool {
        self.requests_until_tick == 0
    }

    /// How many resident keys the next tick wants to see.
    pub(crate) fn samples_wanted(&self, resident: usize) -> usize {
        if self.learning { (resident / 128).clamp(8, 64).min(resident) } else { 0 }
    }

    pub(crate) fn tick(&mut self, resident: usize, samples: &[Usage], rng: &mut Rng) {
        for usage in samples {
            self.expose(usage.adaptive_usage(), resident as f32 / samples.len() as f32);
            self.expose(self.ghost.sample(rng), self.ghost.slots() as f32 / samples.len() as f32);
        }
        self.tick = (self.tick + 1) & TICK_MASK;
        self.requests_until_tick = (resident / TICKS_PER_PERIOD).max(16);
        if self.learning && self.tick.is_multiple_of(TICKS_PER_SCORING) {
            self.rescore();
        }
    }

    fn expose(&mut self, adaptive_usage: Option<AdaptiveUsage>, keys: f32) {
        if let Some((class, age)) = adaptive_usage.map(|adaptive_usage| self.cell(adaptive_usage)) {
            self.local_counts.exposure[class][age] += keys;
        }
    }

    #[inline]
    fn cell(&self, adaptive_usage: AdaptiveUsage) -> (usize, usize) {
        let age = self.tick.wrapping_sub(adaptive_usage.tick) & TICK_MASK;
        (usize::from(adaptive_usage.class), (u16::BITS - age.leading_zeros()) as usize)
    }

    fn rescore(&mut self) {
        let Some(mut shared_counts) = self.shared_counts.try_lock() else { return };
        let per_halving =
            self.shards * PERIODS_PER_HALVING * TICKS_PER_PERIOD / usize::from(TICKS_PER_SCORING);
        shared_counts.scorings += 1;
        let kept = if shared_counts.scorings.is_multiple_of(per_halving) { 0.5 } else { 1.0 };
        for (total, part) in shared_counts.counts.cells().zip(self.local_counts.cells()) {
            *total = *total * kept + std::mem::take(part);
        }
        self.scores = shared_counts.counts.scores();
    }
}

impl Counts {
    fn cells(&mut self) -> impl Iterator<Item = &mut f32> {
        self.reuses.iter_mut().chain(&mut self.exposure).flatten()
    }

    fn scores(&self) -> Cells {
        use std::array::from_fn;
        if self.reuses.iter().flatten().sum::<f32>() < ENOUGH_REUSES {
            // Low classes first, so that a scan cannot flush the working set meanwhile.
            return from_fn(|class| from_fn(|age| (class + 1) as f32 - age as f32 / AGES as f32));
        }
        let of_all_classes = |cells: &Cells, age: usize| cells.iter().map(|row| row[age]).sum::<f32>();
        let mut younger = 1.0_f32;
        let shared_rates: [f32; AGES] = from_fn(|age| {
            // An age that few keys have reached is taken to be half as good as the one before.
            let prior = (younger / 2.0).max(f32::EPSILON);
            younger = smooth(of_all_classes(&self.reuses, age), of_all_classes(&self.exposure, age), prior);
            younger
        });
        from_fn(|class| {
            let rates =
                from_fn(|age| smooth(self.reuses[class][age], self.exposure[class][age], shared_rates[age]));
            let scores = hits_per_tick(&rates);
            let [reuses, exposure] =
                [&self.reuses, &self.exposure].map(|cells| cells[class].iter().sum::<f32>());
            let credit = CLASS_CREDIT * reuses / exposure.max(1.0);
            // The credit ends before ages wrap, or its weight could keep a slow source's dead entry for ever.
            let credit_at = |age| if age + 1 < AGES { credit / (age + 1) as f32 } else { 0.0 };
            from_fn(|age| (scores[age] + credit_at(age)) * (1.0 + BONUS_PER_CLASS * class as f32))
        })
    }
}

fn smooth(reuses: f32, exposure: f32, prior_rate: f32) -> f32 {
    (reuses + SMOOTHING) / (exposure + SMOOTHING / prior_rate)
}

/// For an entry of each age, the best ratio of expected hits to expected time held, over all horizons.
fn hits_per_tick(rates: &[f32; AGES]) -> [f32; AGES] {
    let ticks_at = |age: usize| (1_u32 << age.saturating_sub(1)) as f32;
    let hit_chances: [f32; AGES] = std::array::from_fn(|age| -(-rates[age] * ticks_at(age)).exp_m1());
    std::array::from_fn(|from| {
        let mut still_waiting = 1.0;
        let mut hits = 0.0;
        let mut held = 0.0;
        let mut best = 0.0_f32;
        for (chance, rate) in hit_chances.iter().zip(rates).skip(from) {
            hits += still_waiting * chance;
            held += still_waiting * chance / rate;
            still_waiting *= 1.0 - chance;
            best = best.max(hits / held);
        }
        best
    })
}
