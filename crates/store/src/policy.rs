//! What the operator chooses about expiry and eviction.

/// When expired keys that nobody reads are reclaimed. They are invisible in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExpireMode {
    /// Soon after their deadline, however many there are.
    #[default]
    Timer,
    /// By a pass of bounded length every 100 ms.
    Periodic,
    /// Only when memory is needed.
    Lazy,
}

impl ExpireMode {
    pub const ALL: &[Self] = &[Self::Timer, Self::Periodic, Self::Lazy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Periodic => "periodic",
            Self::Lazy => "lazy",
        }
    }
}

/// Which keys give way at the memory limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    #[default]
    NoEviction,
    AllKeysLru,
    AllKeysLfu,
    AllKeysLrm,
    AllKeysRandom,
    AllKeysAdaptive,
    VolatileLru,
    VolatileLfu,
    VolatileLrm,
    VolatileRandom,
    VolatileTtl,
}

impl Policy {
    pub const ALL: &[Self] = &[
        Self::VolatileLru,
        Self::VolatileLfu,
        Self::VolatileRandom,
        Self::VolatileTtl,
        Self::VolatileLrm,
        Self::AllKeysLru,
        Self::AllKeysLfu,
        Self::AllKeysRandom,
        Self::AllKeysLrm,
        Self::AllKeysAdaptive,
        Self::NoEviction,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoEviction => "noeviction",
            Self::AllKeysLru => "allkeys-lru",
            Self::AllKeysLfu => "allkeys-lfu",
            Self::AllKeysLrm => "allkeys-lrm",
            Self::AllKeysRandom => "allkeys-random",
            Self::AllKeysAdaptive => "allkeys-adaptive",
            Self::VolatileLru => "volatile-lru",
            Self::VolatileLfu => "volatile-lfu",
            Self::VolatileLrm => "volatile-lrm",
            Self::VolatileRandom => "volatile-random",
            Self::VolatileTtl => "volatile-ttl",
        }
    }
}

/// What makes one entry a better victim than another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Recency,
    Modification,
    Frequency,
    Random,
    Deadline,
    Adaptive,
}

impl Policy {
    /// Whether use is recorded as an LFU counter.
    pub fn is_lfu(self) -> bool {
        matches!(self, Self::AllKeysLfu | Self::VolatileLfu)
    }

    pub(crate) fn is_volatile(self) -> bool {
        self.covers(true) && !self.covers(false)
    }

    pub fn evicts_any_key(self) -> bool {
        self.covers(false)
    }

    /// A source's entries can be loaded again, so every policy may evict them.
    #[inline]
    pub(crate) fn may_evict(self, loaded: bool, timed: bool) -> bool {
        loaded || self.covers(timed)
    }

    #[inline]
    pub(crate) fn order(self, loaded: bool, timed: bool) -> Order {
        match self {
            _ if loaded && !self.covers(timed) => Order::Adaptive,
            Self::NoEviction | Self::AllKeysLru | Self::VolatileLru => Order::Recency,
            Self::AllKeysLrm | Self::VolatileLrm => Order::Modification,
            Self::AllKeysLfu | Self::VolatileLfu => Order::Frequency,
            Self::AllKeysRandom | Self::VolatileRandom => Order::Random,
            Self::VolatileTtl => Order::Deadline,
            Self::AllKeysAdaptive => Order::Adaptive,
        }
    }

    #[inline]
    fn covers(self, timed: bool) -> bool {
        match self {
            Self::NoEviction => false,
            Self::VolatileLru | Self::VolatileLfu | Self::VolatileLrm => timed,
            Self::VolatileRandom | Self::VolatileTtl => timed,
            Self::AllKeysLru | Self::AllKeysLfu | Self::AllKeysLrm => true,
            Self::AllKeysRandom | Self::AllKeysAdaptive => true,
        }
    }
}

/// The choices that can change while a store runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// The most bytes to hold.
    pub limit: Option<usize>,
    pub policy: Policy,
    pub expire_mode: ExpireMode,
    /// How many entries are compared for each eviction.
    pub samples: usize,
    /// The higher, the more uses each step of the LFU counter takes.
    pub lfu_log_factor: u32,
    /// The idle minutes that take one off the LFU counter; 0 is never.
    pub lfu_decay_minutes: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            limit: None,
            policy: Policy::default(),
            expire_mode: ExpireMode::default(),
            samples: 16,
            lfu_log_factor: 10,
            lfu_decay_minutes: 1,
        }
    }
}
