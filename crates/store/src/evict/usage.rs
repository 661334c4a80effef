//! The 32 bits in which an entry records its use.
//!
//! ```text
//! recency    | 0 0 | last use, in 4 ms                                30 |
//! frequency  | 0 1 | counter 8 | last use, in 256 ms                  22 |
//! adaptive   | 1 0 | class 3 | logical time 12 | last use, in 1024 ms 15 |
//! ```
//!
//! Each says which it is, so the policy can change without a pass over the keys.

use fastrand::Rng;

use crate::policy::Tuning;

/// A new key's counter, which keeps it from being the very next victim.
const FIRST_COUNT: u8 = 5;
pub(super) const TICK_MASK: u16 = (1 << 12) - 1;

/// How recently and how often a key was used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage(pub(crate) u32);

/// An adaptive entry's use class, and the logical time of its last use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AdaptiveUsage {
    pub class: u8,
    pub tick: u16,
}

impl AdaptiveUsage {
    pub(super) fn to_bits(self) -> u32 {
        u32::from(self.class) << 12 | u32::from(self.tick)
    }

    pub(super) fn from_bits(bits: u32) -> Self {
        Self { class: (bits >> 12 & 7) as u8, tick: bits as u16 & TICK_MASK }
    }
}

impl Usage {
    #[inline]
    pub(crate) fn recent(now: u64) -> Self {
        Self::with_time(0, now)
    }

    pub(super) fn first_count(now: u64) -> Self {
        Self::counted(FIRST_COUNT, now)
    }

    /// Counts a use. The counter is logarithmic, so that 8 bits tell thousands of uses from millions.
    pub(super) fn count_use(self, now: u64, tuning: &Tuning, rng: &mut Rng) -> Self {
        let count = self.frequency(now, tuning);
        let odds = u64::from(count.saturating_sub(FIRST_COUNT)) * u64::from(tuning.lfu_log_factor);
        Self::counted(count.saturating_add(u8::from(rng.u64(..=odds) == 0)), now)
    }

    #[inline]
    pub(super) fn adaptive(adaptive_usage: AdaptiveUsage, now: u64) -> Self {
        Self::with_time(2 << 30 | adaptive_usage.to_bits() << 15, now)
    }

    #[inline]
    pub(super) fn adaptive_usage(self) -> Option<AdaptiveUsage> {
        (self.0 >> 30 == 2).then(|| AdaptiveUsage::from_bits(self.0 >> 15))
    }

    /// Milliseconds since the last use. It wraps after 49 days; under LFU after 12, and under the
    /// adaptive order after 9 hours.
    #[inline]
    pub fn idle(self, now: u64) -> u64 {
        let (unit, mask) = self.clock();
        let idle = ((now >> unit) as u32).wrapping_sub(self.0) & mask;
        // Another thread's reading of the clock may be a little ahead of this one's.
        if idle > mask - mask / 256 { 0 } else { u64::from(idle) << unit }
    }

    /// The LFU counter after decay, or the adaptive use class.
    pub fn frequency(self, now: u64, tuning: &Tuning) -> u8 {
        if let Some(adaptive_usage) = self.adaptive_usage() {
            return adaptive_usage.class;
        }
        let count = if self.0 >> 30 == 1 { (self.0 >> 22) as u8 } else { FIRST_COUNT };
        let decay = self.idle(now).checked_div(u64::from(tuning.lfu_decay_minutes) * 60_000).unwrap_or(0);
        count.saturating_sub(decay.min(255) as u8)
    }

    /// About how many uses its LFU counter stands for. Decay takes it below one.
    pub(super) fn uses(self, now: u64, tuning: &Tuning) -> f64 {
        let count = self.frequency(now, tuning);
        let Some(steps) = count.checked_sub(FIRST_COUNT).map(f64::from) else {
            return 1.0 / f64::from(1 << (FIRST_COUNT - count));
        };
        1.0 + steps + f64::from(tuning.lfu_log_factor) * steps * (steps - 1.0) / 2.0
    }

    /// As if last used `idle` milliseconds ago, or as long ago as can be told. LFU takes no notice.
    pub fn with_idle(self, idle: u64, now: u64) -> Self {
        let (unit, mask) = self.clock();
        let longest = u64::from(mask - mask / 8) << unit;
        if self.0 >> 30 == 1 {
            self
        } else {
            Self::with_time(self.0 & !mask, now.saturating_sub(idle.min(longest)))
        }
    }

    /// With this counter. Only LFU takes notice.
    pub fn with_frequency(self, count: u8, now: u64) -> Self {
        if self.0 >> 30 == 1 { Self::counted(count, now) } else { self }
    }

    fn counted(count: u8, now: u64) -> Self {
        Self::with_time(1 << 30 | u32::from(count) << 22, now)
    }

    #[inline]
    fn with_time(upper: u32, now: u64) -> Self {
        let (unit, mask) = Self(upper).clock();
        Self(upper | (now >> unit) as u32 & mask)
    }

    /// The shift from milliseconds, and the mask, of the time of last use.
    #[inline]
    fn clock(self) -> (u32, u32) {
        match self.0 >> 30 {
            0 => (2, (1 << 30) - 1),
            1 => (8, (1 << 22) - 1),
            _ => (10, (1 << 15) - 1),
        }
    }
}
