//! The Bloom gate: answers for keys that the origin does not have.
//!
//! A built gate is two filters: the keys that a scan listed, and the keys that were announced since
//! before that scan began. Between them they hold every key that the gate was told of. Whenever that
//! cannot be kept true, both are dropped and the gate stands open.
//!
//! Where placeholders are folded, the filters hold each key's spellings as a group. A group that changed is announced
//! as a whole, and lets all of its keys through.

mod build;
mod filter;
#[cfg(all(test, feature = "shuttle"))]
mod interleavings;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_store::bloom::FilterError;
use tidewall_store::sync::RwLock;
use tidewall_store::{Budget, OutOfMemory, Purpose};
use tokio::sync::Notify;

pub(crate) use self::build::GateBuilder;
use self::filter::{GateFilter, Growth, Reserve};
use crate::api::{GateOptions, GateState, GateStatus, Group, Groupings};

const AUDIT_EVERY_MS: u64 = 1000;
/// The scanned filter's share of the error rate. The announced one has the rest.
const SCANNED_SHARE: f64 = 0.8;

pub(crate) struct Gate {
    options: GateOptions,
    filters: RwLock<Filters>,
    budget: Arc<Budget>,
    /// Asks for a build before the scheduled one.
    build_wanted: Notify,
    /// What the status says while no gate is built. It follows from how the last build ended.
    state_while_open: Mutex<GateState>,
    next_audit: AtomicU64,
    hidden_rows: AtomicU64,
    builds: AtomicU64,
}

#[derive(Default)]
struct Filters {
    built: Option<Built>,
    /// What was announced since the build under way began. Without it that build is void.
    recording: Option<GateFilter>,
    groupings: Option<Arc<Groupings>>,
}

struct Built {
    scanned: GateFilter,
    announced: GateFilter,
}

impl Built {
    fn contains(&self, key: &[u8]) -> bool {
        self.scanned.bloom.contains(key)
            || !self.announced.bloom.is_empty() && self.announced.bloom.contains(key)
    }
}

impl Filters {
    fn rejects(&self, key: &[u8]) -> bool {
        let Some(built) = &self.built else { return false };
        let Some(groupings) = &self.groupings else { return !built.contains(key) };
        let has = |group: Group| built.contains(&group.to_bytes());
        let is_listed = match groupings.of_spellings(key) {
            Some(spellings) => spellings.into_iter().any(has),
            None => built.contains(key),
        };
        !is_listed && !groupings.of_key(key).into_iter().any(has)
    }
}

impl Gate {
    pub(crate) fn new(options: GateOptions, budget: &Arc<Budget>) -> Self {
        Self {
            options,
            filters: RwLock::default(),
            budget: Arc::clone(budget),
            build_wanted: Notify::new(),
            state_while_open: Mutex::new(GateState::Building),
            next_audit: AtomicU64::new(0),
            hidden_rows: AtomicU64::new(0),
            builds: AtomicU64::new(0),
        }
    }

    pub(crate) fn rejects(&self, key: &[u8]) -> bool {
        self.filters.read().rejects(key)
    }

    pub(crate) fn prefetch(&self, key: &[u8]) {
        if let Some(Filters { built: Some(built), .. }) = self.filters.try_read().as_deref() {
            built.scanned.bloom.prefetch(key);
        }
    }

    /// Lets `key` through from now on.
    pub(crate) fn announce(&self, key: &[u8]) {
        let Some(spellings) = self.groupings().and_then(|groupings| groupings.of_spellings(key)) else {
            return self.add(key);
        };
        for group in spellings {
            self.announce_group(group);
        }
    }

    /// Lets the group's keys through from now on.
    pub(crate) fn announce_group(&self, group: Group) {
        self.add(&group.to_bytes());
    }

    /// Stands open until a build by these groupings.
    pub(crate) fn set_groupings(&self, groupings: Option<Arc<Groupings>>) {
        *self.filters.write() = Filters { groupings, ..Filters::default() };
        self.build_wanted.notify_one();
    }

    fn groupings(&self) -> Option<Arc<Groupings>> {
        self.filters.read().groupings.clone()
    }

    fn add(&self, key: &[u8]) {
        let filters = self.filters.read();
        // A build that begins after this check scans after it too, and so lists the key's row.
        if filters.recording.is_none() && filters.built.as_ref().is_none_or(|built| built.contains(key)) {
            return;
        }
        drop(filters);
        // A shard is locked here, so nothing can be evicted; upkeep makes up for a modest excess.
        let reserve = |bytes| match self.budget.source_limit() {
            Some(limit) if bytes > limit / 32 && !self.budget.has_room_for_sources(bytes) => Err(OutOfMemory),
            _ => Ok(self.budget.charge(Purpose::Gates, bytes)),
        };
        // Both filters change under one lock, so that the end of a build cannot come between them.
        let mut filters = self.filters.write();
        if let Some(recording) = &mut filters.recording
            && recording.add(key, &reserve).is_err()
        {
            filters.recording = None;
        }
        if let Some(built) = filters.built.as_mut().filter(|built| !built.contains(key)) {
            let growth = built.announced.add(key, &reserve);
            if growth != Ok(Growth::None) {
                self.build_wanted.notify_one();
            }
            if growth.is_err() {
                filters.built = None;
            }
        }
    }

    /// Stands open until a build that begins after this.
    pub(crate) fn open(&self) {
        self.discard();
        self.build_wanted.notify_one();
    }

    /// Stands open until the next scheduled build.
    fn discard(&self) {
        let mut filters = self.filters.write();
        filters.built = None;
        filters.recording = None;
    }

    /// Says yes at most once a second.
    pub(crate) fn is_audit_due(&self, now: u64) -> bool {
        let due = self.next_audit.load(Relaxed);
        now >= due && self.next_audit.compare_exchange(due, now + AUDIT_EVERY_MS, Relaxed, Relaxed).is_ok()
    }

    pub(crate) fn report_hidden_row(&self, key: &[u8]) {
        self.announce(key);
        self.hidden_rows.fetch_add(1, Relaxed);
        self.build_wanted.notify_one();
    }

    /// Starts recording announcements, and gives the filter for a scan of about `keys` keys to fill.
    fn begin_build(&self, keys: u64, reserve: Reserve) -> Result<GateFilter, FilterError> {
        let rate = self.options.error_rate;
        let scanned = GateFilter::new(keys.saturating_add(keys / 16), rate * SCANNED_SHARE, reserve)?;
        let recording = GateFilter::new(keys / 8, rate * (1.0 - SCANNED_SHARE), reserve)?;
        self.filters.write().recording = Some(recording);
        Ok(scanned)
    }

    /// Puts a finished scan to use, and says whether it could: it cannot if the gate was opened meanwhile.
    fn finish_build(&self, scanned: GateFilter) -> bool {
        let mut filters = self.filters.write();
        let Some(announced) = filters.recording.take() else { return false };
        let _freed_outside_the_lock = filters.built.replace(Built { scanned, announced });
        drop(filters);
        self.builds.fetch_add(1, Relaxed);
        true
    }

    /// Whether the build under way can still be put to use.
    fn is_recording(&self) -> bool {
        self.filters.read().recording.is_some()
    }

    /// The old gate stays.
    fn abort_build(&self) {
        self.filters.write().recording = None;
    }

    pub(crate) fn status(&self) -> GateStatus {
        let filters = self.filters.read();
        let built = || filters.built.iter().flat_map(|built| [&built.scanned, &built.announced]);
        GateStatus {
            state: if filters.built.is_some() { GateState::Built } else { *self.state_while_open.lock() },
            keys: built().map(|filter| filter.bloom.len()).sum(),
            memory: built().map(GateFilter::memory).sum(),
            builds: self.builds.load(Relaxed),
            hidden_rows: self.hidden_rows.load(Relaxed),
        }
    }
}
