//! Warm-up: loading keys before anybody asks, until memory is nearly full.
//!
//! Keys are listed first and then loaded as misses are, through tickets, so that an invalidation during
//! the warm-up wins and no query stays open while callers wait for its permit.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_store::{Budget, Charge, Key, Locked, Purpose, heap_size};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::shared::WarmListing;
use super::status::WarmStatus;
use super::{Source, retry_pause};
use crate::flight::{Flight, Reason};
use crate::{Listing, LoadError};

const LOOK_EVERY: Duration = Duration::from_millis(10);
const CHUNK: usize = 32 << 10;
/// What an entry takes besides its key and value.
const ENTRY_OVERHEAD: usize = 40;
/// Keys that fail this often while the breaker is closed get one more try at the end, and are then left to
/// their readers.
const TRIES: u32 = 4;
/// Small, since the size of the values is not known at first.
const LEAST_WINDOW: usize = 8;

pub(super) struct Warming {
    pub status: Mutex<WarmStatus>,
    asked: Notify,
    /// Keys that were resident before a restart.
    remembered: Mutex<Option<(Backlog, u64)>>,
    /// The two reasons for the status to say `running`. They change under its lock.
    is_asked: AtomicBool,
    rewarmings: AtomicUsize,
}

impl Warming {
    pub(super) fn new(at_start: bool) -> Self {
        let warming = Self {
            status: Mutex::default(),
            asked: Notify::new(),
            remembered: Mutex::default(),
            is_asked: AtomicBool::new(false),
            rewarmings: AtomicUsize::new(0),
        };
        if at_start {
            warming.ask();
        }
        warming
    }

    fn ask(&self) {
        let mut status = self.status.lock();
        status.running = true;
        self.is_asked.store(true, Relaxed);
        self.asked.notify_one();
    }

    fn is_running(&self) -> bool {
        self.is_asked.load(Relaxed) || self.rewarmings.load(Relaxed) > 0
    }
}

/// Listed keys, each after its length, in chunks that are freed as they are used. A fleet shares the chunks as
/// they are, so their layout is a format.
struct Backlog {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been used.
    read: usize,
    charge: Charge,
}

impl Backlog {
    fn new(budget: &Arc<Budget>) -> Self {
        Self { chunks: VecDeque::new(), read: 0, charge: budget.charge(Purpose::Pending, 0) }
    }

    fn push(&mut self, key: &[u8]) {
        if self.chunks.back().is_none_or(|last| last.capacity() - last.len() < 4 + key.len()) {
            let chunk = Vec::with_capacity(CHUNK.max(4 + key.len()));
            self.charge.set(self.charge.bytes() + chunk.capacity());
            self.chunks.push_back(chunk);
        }
        if let Some(last) = self.chunks.back_mut() {
            last.extend((key.len() as u32).to_le_bytes().iter().chain(key));
        }
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        let (len, rest) = self.chunks.front()?[self.read..].split_first_chunk()?;
        let (key, rest) = rest.split_at(u32::from_le_bytes(*len) as usize);
        let key = key.to_vec();
        self.read += 4 + key.len();
        if rest.is_empty() {
            self.read = 0;
            self.free(VecDeque::pop_front);
        }
        Some(key)
    }

    /// Gives up the least wanted keys, to make room for the values of the others.
    fn drop_last_chunk(&mut self) -> bool {
        self.chunks.len() > 1 && self.free(VecDeque::pop_back)
    }

    fn free(&mut self, take: fn(&mut VecDeque<Vec<u8>>) -> Option<Vec<u8>>) -> bool {
        take(&mut self.chunks).map(|chunk| self.charge.set(self.charge.bytes() - chunk.capacity())).is_some()
    }
}

impl Source {
    /// Begins a warm-up, or queues one behind that under way. Says whether the source can list keys for it.
    pub fn warm(&self) -> bool {
        self.loader().lists(Listing::Warm).then(|| self.warming.ask()).is_some()
    }

    /// Notes a key for [`warm_remembered`](Self::warm_remembered), unless memory is nearly full.
    #[doc(hidden)]
    pub fn remember(&self, key: &[u8]) {
        if self.owns(key) && self.has_room_to_warm(ENTRY_OVERHEAD) {
            let mut remembered = self.warming.remembered.lock();
            let (backlog, count) = remembered.get_or_insert_with(|| (Backlog::new(self.store.budget()), 0));
            backlog.push(key);
            *count += 1;
        }
    }

    /// Begins loading the remembered keys on the current runtime. The source is not ready until that is done.
    /// It does not queue behind a full warm-up, which might leave no room for the keys that were in use.
    #[doc(hidden)]
    pub fn warm_remembered(self: &Arc<Self>) {
        let Some((backlog, count)) = self.warming.remembered.lock().take() else { return };
        let mut status = self.warming.status.lock();
        self.warming.rewarmings.fetch_add(1, Relaxed);
        (status.running, status.listed) = (true, status.listed + count);
        let source = Arc::clone(self);
        tokio::spawn(self.health.watch("a warm-up", async move {
            source.until_worth_warming().await;
            source.warm_with_retry(backlog, source.clock.now()).await;
            tracing::info!("source '{}': finished warming the {count} keys of the snapshot", source.name);
            let mut status = source.warming.status.lock();
            source.warming.rewarmings.fetch_sub(1, Relaxed);
            status.running = source.warming.is_running();
        }));
    }

    pub(super) async fn warm_when_asked(self: Arc<Self>) {
        let mut is_at_start = self.options.warm;
        loop {
            self.warming.asked.notified().await;
            let started = Instant::now();
            // Whoever asks for another warm-up wants the keys that there are now.
            self.warm_up((!std::mem::take(&mut is_at_start)).then_some(started)).await;
            let mut status = self.warming.status.lock();
            let (name, WarmStatus { listed, loaded, .. }) = (&self.name, &*status);
            let cut = if status.stopped_at_limit { ", and memory is nearly full" } else { "" };
            tracing::info!(
                "source '{name}': warmed {loaded} of {listed} keys in {:.1?}{cut}",
                started.elapsed()
            );
            if std::pin::pin!(self.warming.asked.notified()).enable() {
                self.warming.asked.notify_one();
            } else {
                self.warming.is_asked.store(false, Relaxed);
            }
            status.running = self.warming.is_running();
        }
    }

    async fn until_worth_warming(&self) {
        self.until_covered().await;
        self.until_trusted().await;
    }

    async fn warm_up(&self, listed_since: Option<Instant>) {
        // Listed keys cannot be evicted, so they might leave no room for the snapshot.
        while self.store.is_restoring() {
            sleep(LOOK_EVERY).await;
        }
        self.until_worth_warming().await;
        let started = self.clock.now();
        let mut failures = 0;
        let backlog = loop {
            match self.list_for_warming(listed_since).await {
                Ok(backlog) => break backlog,
                Err(cause) if failures == 0 => {
                    tracing::warn!(
                        "source '{}': warm-up cannot list keys, and will try again: {cause}",
                        self.name
                    );
                }
                Err(_) => {}
            }
            sleep(retry_pause(failures)).await;
            failures += 1;
        };
        self.warm_with_retry(backlog, started).await;
    }

    async fn warm_with_retry(&self, backlog: Backlog, started: u64) {
        // An outage costs a window or two before the breaker opens and shows it for what it is.
        let failed = self.warm_backlog(backlog, started, TRIES).await;
        self.warm_backlog(failed, started, 1).await;
    }

    /// Loads the keys that have no value from after `started`, and gives those that failed.
    async fn warm_backlog(&self, mut backlog: Backlog, started: u64, tries: u32) -> Backlog {
        let (mut failed, mut window) = (Backlog::new(self.store.budget()), LEAST_WINDOW);
        while !backlog.chunks.is_empty() {
            let each = Flight::weight(b"") + ENTRY_OVERHEAD + self.typical_len.load(Relaxed);
            if self.has_room_to_warm(window * each) {
                let keys: Vec<_> = std::iter::from_fn(|| backlog.pop()).take(window).collect();
                let taken = keys.len();
                let unloaded = self.warm_window(keys, started, tries).await;
                self.warming.status.lock().loaded += (taken - unloaded.len()) as u64;
                unloaded.iter().for_each(|key| failed.push(key));
                window = (4 * self.batch_size()).max(64).min(self.values_at_once());
            } else if window > LEAST_WINDOW {
                window /= 2;
            } else {
                self.warming.status.lock().stopped_at_limit = true;
                if !backlog.drop_last_chunk() {
                    break;
                }
            }
        }
        failed
    }

    /// A full queue or an open breaker says nothing against the keys, so neither uses up a try.
    async fn warm_window(&self, mut keys: Vec<Vec<u8>>, started: u64, mut tries: u32) -> Vec<Vec<u8>> {
        let is_outdated = |locked: &mut Locked, key: &Key| {
            locked.peek(key).is_none_or(|entry| entry.stored_at() < Some(started))
        };
        for round in 0.. {
            self.until_worth_warming().await;
            let failures = self.origin.status().failures;
            keys = self.load_all(keys, Reason::Warm, is_outdated).await;
            if keys.is_empty() {
                break;
            }
            // The pause also lets the breaker hear of this round.
            sleep(retry_pause(round)).await;
            let origin = self.origin.status();
            tries -= u32::from(origin.failures > failures && !origin.breaker_open);
            if tries == 0 {
                break;
            }
        }
        keys
    }

    async fn list_for_warming(&self, since: Option<Instant>) -> Result<Backlog, LoadError> {
        // Remembered keys that are being warmed meanwhile are counted in the same status.
        if self.warming.rewarmings.load(Relaxed) == 0 {
            *self.warming.status.lock() = WarmStatus { running: true, ..WarmStatus::default() };
        }
        let (mut backlog, mut least_needed) = (Backlog::new(self.store.budget()), 0);
        let mut collect = |key: &[u8]| {
            let mut status = self.warming.status.lock();
            if !self.has_room_to_warm(least_needed) {
                status.stopped_at_limit = true;
                return ControlFlow::Break(());
            }
            if self.owns(key) {
                backlog.push(key);
                least_needed += ENTRY_OVERHEAD;
                status.listed += 1;
            }
            ControlFlow::Continue(())
        };
        if let WarmListing::Wanted(lister) = self.find_listing(since, &mut collect).await? {
            self.list(Listing::Warm, collect).await?;
            if let Some(lister) = lister {
                self.share_listing(lister, backlog.chunks.make_contiguous()).await;
            }
        }
        Ok(backlog)
    }

    /// Values may be far larger than those that a window was sized by. One that would evict is let go,
    /// unless a caller wants it.
    pub(crate) fn keeps_warmed(&self, flight: &Flight, text: &[u8]) -> bool {
        let budget = self.store.budget();
        let bytes =
            heap_size(flight.key.as_bytes().len() + text.len()) + budget.source_limit().unwrap_or(0) / 32;
        let keeps = budget.has_room_for_sources(bytes) || flight.urgent.load(Relaxed);
        if !keeps {
            self.note_too_large_to_warm();
        }
        keeps
    }

    pub(crate) fn note_too_large_to_warm(&self) {
        self.warming.status.lock().stopped_at_limit = true;
    }

    /// Warm-up never evicts: it stops a sixteenth short of the limit.
    fn has_room_to_warm(&self, bytes: usize) -> bool {
        let budget = self.store.budget();
        budget.has_room_for_sources(bytes + budget.source_limit().unwrap_or(0) / 16)
    }
}
