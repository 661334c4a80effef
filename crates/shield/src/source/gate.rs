//! The Bloom gate: answers for keys that the origin does not have.
//!
//! A built gate is two filters: the keys that a scan listed, and the keys that were announced since
//! before that scan began. Between them they hold every key that the gate was told of. Whenever that
//! cannot be kept true, both are dropped and the gate stands open.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::RwLock;
use tidewall_store::bloom::{Added, Filter, FilterError, Shape};
use tidewall_store::{Budget, Charge, OutOfMemory, Purpose};
use tokio::sync::Notify;

use super::status::{GateState, GateStatus};
use crate::GateOptions;

const AUDIT_EVERY_MS: u64 = 1000;
/// The scanned filter's share of the error rate. The announced one has the rest.
const SCANNED_SHARE: f64 = 0.8;
const LEAST_CAPACITY: u64 = 4096;

pub(super) struct Gate {
    pub options: GateOptions,
    filters: RwLock<Filters>,
    budget: Arc<Budget>,
    /// Asks for a build before the scheduled one.
    pub wanted: Notify,
    /// The last build found no room, so nobody should wait for the gate.
    pub too_large: AtomicBool,
    /// The last build found that no listing holds every key, so nobody should wait for the gate.
    pub unlistable: AtomicBool,
    next_audit: AtomicU64,
    hidden_rows: AtomicU64,
    builds: AtomicU64,
}

#[derive(Default)]
struct Filters {
    built: Option<Built>,
    /// What was announced since the build under way began. Without it that build is void.
    recording: Option<Sieve>,
}

struct Built {
    scanned: Sieve,
    announced: Sieve,
}

/// A filter that is charged to the budget.
pub(super) struct Sieve {
    filter: Filter,
    charge: Charge,
}

/// Makes room for some bytes, and gives their charge.
pub(super) type Room<'a> = &'a (dyn Fn(usize) -> Result<Charge, OutOfMemory> + Sync);

impl Sieve {
    fn new(capacity: u64, error_rate: f64, room: Room) -> Result<Self, FilterError> {
        let shape =
            Shape { error_rate, capacity: capacity.max(LEAST_CAPACITY), expansion: NonZeroU32::new(2) };
        let charge = room(shape.memory()?).map_err(|_| FilterError::OutOfMemory)?;
        // A new seed each time, so that a false positive does not outlast a rebuild.
        Ok(Self { filter: Filter::with_seed(shape, fastrand::u64(..))?, charge })
    }

    /// Says whether the filter had to grow.
    pub(super) fn add(&mut self, key: &[u8], room: Room) -> Result<bool, FilterError> {
        if self.filter.add(key) != Added::Full {
            return Ok(false);
        }
        let _reserved = room(self.filter.growth()?).map_err(|_| FilterError::OutOfMemory)?;
        self.filter.grow()?;
        self.charge.set(self.filter.memory());
        Ok(self.filter.add(key) == Added::New)
    }
}

impl Built {
    fn contains(&self, key: &[u8]) -> bool {
        self.scanned.filter.contains(key)
            || !self.announced.filter.is_empty() && self.announced.filter.contains(key)
    }
}

impl Gate {
    pub(super) fn new(options: GateOptions, budget: &Arc<Budget>) -> Self {
        Self {
            options,
            filters: RwLock::default(),
            budget: Arc::clone(budget),
            wanted: Notify::new(),
            too_large: AtomicBool::new(false),
            unlistable: AtomicBool::new(false),
            next_audit: AtomicU64::new(0),
            hidden_rows: AtomicU64::new(0),
            builds: AtomicU64::new(0),
        }
    }

    pub(super) fn rejects(&self, key: &[u8]) -> bool {
        self.filters.read().built.as_ref().is_some_and(|built| !built.contains(key))
    }

    pub(super) fn prefetch(&self, key: &[u8]) {
        if let Some(Filters { built: Some(built), .. }) = self.filters.try_read().as_deref() {
            built.scanned.filter.prefetch(key);
        }
    }

    /// Lets `key` through from now on.
    pub(super) fn tell(&self, key: &[u8]) {
        let is_news =
            |at: &Filters| at.recording.is_some() || at.built.as_ref().is_some_and(|at| !at.contains(key));
        if !is_news(&self.filters.read()) {
            return;
        }
        // A shard is locked here, so nothing can be evicted; upkeep makes up for a modest excess.
        let room = |bytes| match self.budget.source_limit() {
            Some(limit) if bytes > limit / 32 && !self.budget.has_room_for_sources(bytes) => Err(OutOfMemory),
            _ => Ok(self.budget.charge(Purpose::Gates, bytes)),
        };
        let mut filters = self.filters.write();
        filters.recording.take_if(|recording| recording.add(key, &room).is_err());
        if let Some(built) = filters.built.as_mut().filter(|built| !built.contains(key)) {
            let grew = built.announced.add(key, &room);
            if grew != Ok(false) {
                self.wanted.notify_one();
            }
            filters.built.take_if(|_| grew.is_err());
        }
    }

    /// Stands open until a build that begins after this.
    pub(super) fn open(&self) {
        *self.filters.write() = Filters::default();
        self.wanted.notify_one();
    }

    /// Stands open until the next scheduled build.
    pub(super) fn discard(&self) {
        *self.filters.write() = Filters::default();
    }

    /// Says yes at most once a second.
    pub(super) fn is_audit_due(&self, now: u64) -> bool {
        let due = self.next_audit.load(Relaxed);
        now >= due && self.next_audit.compare_exchange(due, now + AUDIT_EVERY_MS, Relaxed, Relaxed).is_ok()
    }

    pub(super) fn report_hidden_row(&self, key: &[u8]) {
        self.tell(key);
        self.hidden_rows.fetch_add(1, Relaxed);
        self.wanted.notify_one();
    }

    /// Starts recording announcements, and gives the filter for a scan of about `keys` keys to fill.
    pub(super) fn begin_build(&self, keys: u64, room: Room) -> Result<Sieve, FilterError> {
        let rate = self.options.error_rate;
        let scanned = Sieve::new(keys.saturating_add(keys / 16), rate * SCANNED_SHARE, room)?;
        let recording = Sieve::new(keys / 8, rate * (1.0 - SCANNED_SHARE), room)?;
        self.filters.write().recording = Some(recording);
        Ok(scanned)
    }

    /// Puts a finished scan to use, and says whether it could. With `None`, the old gate stays.
    pub(super) fn end_build(&self, scanned: Option<Sieve>) -> bool {
        let mut filters = self.filters.write();
        let (Some(announced), Some(scanned)) = (filters.recording.take(), scanned) else { return false };
        let _freed_outside_the_lock = filters.built.replace(Built { scanned, announced });
        drop(filters);
        self.builds.fetch_add(1, Relaxed);
        true
    }

    pub(super) fn status(&self) -> GateStatus {
        let filters = self.filters.read();
        let built = || filters.built.iter().flat_map(|built| [&built.scanned, &built.announced]);
        GateStatus {
            state: match filters.built {
                Some(_) => GateState::Built,
                None if self.too_large.load(Relaxed) => GateState::TooLarge,
                None if self.unlistable.load(Relaxed) => GateState::Unlistable,
                None => GateState::Building,
            },
            keys: built().map(|sieve| sieve.filter.len()).sum(),
            memory: built().map(|sieve| sieve.charge.bytes()).sum(),
            builds: self.builds.load(Relaxed),
            hidden_rows: self.hidden_rows.load(Relaxed),
        }
    }
}
