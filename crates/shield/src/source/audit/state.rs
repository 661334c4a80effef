//! What the audit notes of a source's changes, and what it has found.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tidewall_store::{Budget, Charge, Key, Purpose};
use tokio::sync::Notify;

/// How many of the lately invalidated keys are kept, and how long each may be.
const RECENT_KEYS: usize = 128;
const LONGEST_RECENT_KEY: usize = 256;
const WRITE_SLOTS: usize = 4096;

pub(crate) struct Audit {
    is_followed: bool,
    is_on: AtomicBool,
    /// When a client last wrote a value while the audit was off.
    last_unnoted_write: AtomicU64,
    is_exempt: AtomicBool,
    recent: Mutex<VecDeque<Vec<u8>>>,
    /// Keys behind the gate that have a row, and are yet to be judged. One comes each second at most.
    gate_finds: Mutex<Vec<Vec<u8>>>,
    has_gate_finds: Notify,
    /// Made at the first write.
    writes: OnceLock<Writes>,
    budget: Arc<Budget>,
    pub(in crate::source) audited: AtomicU64,
    pub(in crate::source) stale: AtomicU64,
}

/// When clients last wrote values. Each key marks two slots, and a collision only keeps a value from the audit.
struct Writes {
    slots: Box<[AtomicU64]>,
    _charge: Charge,
}

impl Writes {
    fn slots_of(&self, key: &Key) -> [&AtomicU64; 2] {
        [key.hash() as u32, (key.hash() >> 32) as u32].map(|half| &self.slots[half as usize % WRITE_SLOTS])
    }
}

impl Audit {
    pub(in crate::source) fn new(rate: Option<f64>, is_followed: bool, budget: &Arc<Budget>) -> Self {
        let audit = Self {
            is_followed,
            is_on: AtomicBool::new(false),
            last_unnoted_write: AtomicU64::new(0),
            is_exempt: AtomicBool::new(false),
            recent: Mutex::default(),
            gate_finds: Mutex::default(),
            has_gate_finds: Notify::new(),
            writes: OnceLock::new(),
            budget: Arc::clone(budget),
            audited: AtomicU64::new(0),
            stale: AtomicU64::new(0),
        };
        audit.set_rate(rate);
        audit
    }

    /// Takes [`SourceOptions::audit`](crate::SourceOptions::audit).
    pub(in crate::source) fn set_rate(&self, rate: Option<f64>) {
        self.is_on.store(rate.map_or(self.is_followed, |rate| rate > 0.0), Relaxed);
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(crate) fn exempt(&self) {
        self.is_exempt.store(true, Relaxed);
    }

    pub(super) fn is_exempt(&self) -> bool {
        self.is_exempt.load(Relaxed)
    }

    /// It is only a sample, so no invalidation waits for it.
    pub(in crate::source) fn note_invalidation(&self, key: &[u8]) {
        if !self.is_on() || key.len() > LONGEST_RECENT_KEY {
            return;
        }
        let Some(mut recent) = self.recent.try_lock() else { return };
        let mut copy =
            if recent.len() == RECENT_KEYS { recent.pop_front() } else { None }.unwrap_or_default();
        copy.clear();
        copy.extend_from_slice(key);
        recent.push_back(copy);
    }

    /// The oldest, which has had the most time to be loaded again.
    pub(super) fn take_recent(&self) -> Option<Vec<u8>> {
        self.recent.lock().pop_front()
    }

    pub(super) fn add_gate_find(&self, key: &[u8]) {
        self.gate_finds.lock().push(key.to_vec());
        self.has_gate_finds.notify_one();
    }

    /// Waits until one has been added.
    pub(super) async fn take_gate_finds(&self) -> Vec<Vec<u8>> {
        self.has_gate_finds.notified().await;
        std::mem::take(&mut self.gate_finds.lock())
    }

    /// The key's shard must be locked.
    pub(in crate::source) fn note_write(&self, key: &Key, now: u64) {
        if !self.is_on() {
            self.last_unnoted_write.fetch_max(now, Relaxed);
            return;
        }
        let writes = self.writes.get_or_init(|| {
            let slots: Box<[_]> = (0..WRITE_SLOTS).map(|_| AtomicU64::new(0)).collect();
            Writes { _charge: self.budget.charge(Purpose::Pending, size_of_val(&*slots)), slots }
        });
        for slot in writes.slots_of(key) {
            slot.fetch_max(now, Relaxed);
        }
    }

    /// Whether the key's value, stored at that time, may be a client's own.
    pub(super) fn may_be_written(&self, key: &Key, stored_at: u64) -> bool {
        let is_marked = |slot: &&AtomicU64| slot.load(Relaxed) >= stored_at;
        is_marked(&&self.last_unnoted_write)
            || self.writes.get().is_some_and(|writes| writes.slots_of(key).iter().all(is_marked))
    }
}
