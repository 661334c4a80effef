//! Leases: protecting an application that computes and stores its own values.
//!
//! The first reader who misses is told so and holds the key's lease, and later ones wait for it to end. A
//! lease is the key's ticket in the store, so any write of the key, by any command or connection, ends it.
//!
//! A holder may take a lock of its own and read again, as double-checked locking does, and must not wait for itself
//! then. Connections are shared and pooled, so a reader can only be guessed at: see [`LeaseReader`].
//!
//! In a fleet the values are in the shared Redis, and [`shared`] keeps the same rules there.

pub(crate) mod shared;

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_store::{Charge, Entry, Fill, Flushed, Key, Locked, Purpose, Ticket};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::api::{
    Explanation, KeyState, LastErrors, LeaseOptions, LoadTimes, Pattern, ReadCounters, ReadOutcome,
    SourceStatus, WarmStatus,
};
use crate::runtime::{Space, jittered, millis};

/// After a lease lapses unfilled, the key's readers do not wait for this long.
const PASS_THROUGH: Duration = Duration::from_secs(30);
/// The bytes that a source's leases may take: a sixteenth of the memory limit, within these bounds.
const LEASE_BYTES: std::ops::RangeInclusive<usize> = 1 << 20..=64 << 20;
/// The store remembers nothing of a longer key, so its lapsed leases could not be told apart.
const LONGEST_KEY: usize = 2047;

/// What a user declares of a lease source.
pub(crate) struct LeaseDeclaration {
    pub name: String,
    pub pattern: Pattern,
    pub options: LeaseOptions,
}

/// A family of keys whose misses are leased to the application.
pub struct LeaseSource {
    name: String,
    pattern: Pattern,
    options: LeaseOptions,
    pub(crate) space: Space,
    running: Mutex<Running>,
    granted: Notify,
    pub(crate) counters: Arc<ReadCounters>,
}

struct Running {
    /// Every lease until its time is up, filled or not. All are as long, so the oldest is first.
    leases: VecDeque<Arc<Lease>>,
    charge: Charge,
}

struct Lease {
    key: Box<[u8]>,
    lapses_at: Instant,
    /// The connection that it was given to, and that connection's writes when it last got nil.
    holder: u64,
    holder_writes: AtomicU64,
    /// A reader on any connection has passed as the holder.
    has_let_pass: AtomicBool,
    /// The key was deleted meanwhile, so what the holder stores may be out of date.
    is_tainted: AtomicBool,
    has_ended: AtomicBool,
    ended: Notify,
}

/// What is known of the connection that a GET comes by.
///
/// The lease's own connection passes once for each time that it has written since. If it has not, the reader is
/// another caller that shares it. A pool may give the holder another connection, so one reader that has taken a lock
/// passes too. A wrong guess costs one more computation.
#[derive(Clone, Copy, Default)]
pub struct LeaseReader {
    pub connection: u64,
    /// Grows with each of its writes.
    pub writes: u64,
    /// Since its last read of a leased key, it has sent SET NX or SETNX for another key.
    pub has_locked: bool,
    /// This read was counted when its wait began.
    pub has_waited: bool,
}

impl Lease {
    /// Whether the reader is taken for the holder. It uses up the reason for that.
    fn lets_pass(&self, reader: LeaseReader) -> bool {
        reader.connection == self.holder && self.holder_writes.swap(reader.writes, Relaxed) != reader.writes
            || reader.has_locked && !self.has_let_pass.swap(true, Relaxed)
    }
}

/// A lease as its key's ticket. The store drops it when the key is written.
struct LeaseTicket(Arc<Lease>);

pub enum LeaseRead<T> {
    /// A fresh value, or a stale copy while another reader holds the lease.
    Found(T),
    /// The reader should compute the value, and store it.
    Missing,
    Wait(LeaseWait),
}

/// A place among those who wait for a lease to end.
pub struct LeaseWait(Arc<Lease>);

impl Ticket for LeaseTicket {
    fn key(&self) -> &[u8] {
        &self.0.key
    }
}

impl Drop for LeaseTicket {
    fn drop(&mut self) {
        self.0.has_ended.store(true, Release);
        self.0.ended.notify_waiters();
    }
}

impl LeaseWait {
    pub fn has_ended(&self) -> bool {
        self.0.has_ended.load(Acquire)
    }

    /// Returns when the key has been written or the lease has lapsed. It is safe to cancel.
    pub async fn wait(&self) {
        let ended = self.0.ended.notified();
        if !self.has_ended() {
            ended.await;
        }
    }
}

fn held(locked: &mut Locked, key: &Key) -> Option<Arc<LeaseTicket>> {
    (locked.ticket(key)?.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
}

fn weight(key: &[u8]) -> usize {
    size_of::<Lease>() + key.len() + 128
}

impl LeaseSource {
    pub(crate) fn new(declared: LeaseDeclaration, space: Space) -> Self {
        let LeaseDeclaration { name, pattern, options } = declared;
        let charge = space.budget().charge(Purpose::Pending, 0);
        let running = Mutex::new(Running { leases: VecDeque::new(), charge });
        Self { name, pattern, options, space, running, granted: Notify::new(), counters: Arc::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    #[inline]
    pub fn options(&self) -> &LeaseOptions {
        &self.options
    }

    /// The deadline to use in place of one that the application gave.
    #[doc(hidden)]
    pub fn jittered(&self, deadline: u64, now: u64) -> u64 {
        jittered(now, deadline, self.options.jitter)
    }

    /// Reads as GET does.
    #[doc(hidden)]
    pub fn read<T>(
        &self,
        locked: &mut Locked,
        key: &Key,
        reader: LeaseReader,
        take: impl FnOnce(Entry) -> T,
    ) -> LeaseRead<T> {
        if let Some(entry) = if reader.has_waited { locked.peek(key) } else { locked.read(key) } {
            return LeaseRead::Found(take(entry));
        }
        let (outcome, read) = match held(locked, key) {
            Some(held) if held.0.lets_pass(reader) => (ReadOutcome::Null, LeaseRead::Missing),
            Some(held) => match locked.stale(key, true) {
                Some(entry) => (ReadOutcome::Stale, LeaseRead::Found(take(entry))),
                None => (ReadOutcome::Joined, LeaseRead::Wait(LeaseWait(Arc::clone(&held.0)))),
            },
            None if locked.negative_entry(key).is_some() => (ReadOutcome::Null, LeaseRead::Missing),
            None if self.grant(locked, key, reader) => {
                let miss = self.counters.misses.explain(locked.explain_miss(key));
                if !reader.has_waited {
                    self.counters.misses.add(miss);
                }
                return LeaseRead::Missing;
            }
            None => (ReadOutcome::Shed, LeaseRead::Missing),
        };
        if !reader.has_waited {
            self.counters.add(outcome);
        }
        read
    }

    /// Leases the key, unless there are too many leases already.
    fn grant(&self, locked: &mut Locked, key: &Key, reader: LeaseReader) -> bool {
        let most = self.space.budget().limit().map_or(usize::MAX, |limit| limit / 16);
        let Running { leases, charge } = &mut *self.running.lock();
        let bytes = charge.bytes() + weight(key.bytes());
        if key.bytes().len() > LONGEST_KEY || bytes > most.clamp(*LEASE_BYTES.start(), *LEASE_BYTES.end()) {
            return false;
        }
        let lease = Arc::new(Lease {
            key: key.bytes().into(),
            lapses_at: Instant::now() + self.options.lease,
            holder: reader.connection,
            holder_writes: AtomicU64::new(reader.writes),
            has_let_pass: AtomicBool::new(false),
            is_tainted: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            ended: Notify::new(),
        });
        charge.set(bytes);
        leases.push_back(Arc::clone(&lease));
        if leases.len() == 1 {
            self.granted.notify_one();
        }
        locked.issue(key, Arc::new(LeaseTicket(lease)));
        true
    }

    /// Deletes the key now and, if it is leased, again when the lease would have lapsed.
    pub(crate) fn delete(&self, locked: &mut Locked, key: &Key) -> bool {
        if let Some(held) = held(locked, key) {
            held.0.is_tainted.store(true, Relaxed);
        }
        remove_keeping_lease(locked, key)
    }

    /// Deletes every key, as [`delete`](Self::delete) does. Waiters are released once the result is dropped.
    pub(crate) fn flush(&self, locked: &mut Locked) -> Flushed {
        for lease in self.running.lock().leases.iter().filter(|lease| !lease.has_ended.load(Acquire)) {
            lease.is_tainted.store(true, Relaxed);
        }
        locked.flush(&[self.space.id()])
    }

    /// Lets go of everything, which releases the waiters.
    pub(crate) fn retire(&self) -> Flushed {
        let flushed = self.space.lock_all().flush(&[self.space.id()]);
        let Running { leases, charge } = &mut *self.running.lock();
        *leases = VecDeque::new();
        charge.set(0);
        flushed
    }

    pub(crate) async fn lapse_leases(self: Arc<Self>) {
        loop {
            let Some(lease) = self.running.lock().leases.front().cloned() else {
                self.granted.notified().await;
                continue;
            };
            sleep_until(lease.lapses_at).await;
            self.space.until_store_is_free().await;
            self.lapse(&lease);
            let Running { leases, charge } = &mut *self.running.lock();
            leases.pop_front();
            leases.shrink_to(4 * leases.len());
            charge.set(charge.bytes().saturating_sub(weight(&lease.key)));
        }
    }

    fn lapse(&self, lease: &Arc<Lease>) {
        let key = self.space.key(&lease.key);
        let mut locked = self.space.lock(&key);
        if let Some(unfilled) = held(&mut locked, &key).filter(|held| Arc::ptr_eq(&held.0, lease)) {
            locked.fill(&key, &*unfilled, Fill::Null { deadline: Some(locked.now() + millis(PASS_THROUGH)) });
        } else if lease.is_tainted.load(Relaxed) {
            remove_keeping_lease(&mut locked, &key);
        }
    }

    /// Reads that took a lease count as `loaded`, those that waited as `joined`, those that passed after a
    /// lapse or as the holder as `null`, and those that found no room for a lease as `shed`.
    pub fn status(&self) -> SourceStatus {
        let census = self.space.lock_all().census(&[self.space.id()]);
        SourceStatus {
            keys: census.keys,
            stale_copies: census.stale,
            nulls: census.negative_entries,
            failures: 0,
            loading: census.tickets,
            memory: census.memory,
            reads: self.counters.reads(census.hits),
            load_times: LoadTimes::default(),
            failed_queries: 0,
            last_errors: LastErrors::default(),
            batch_limit: 1,
            unbatched_because: None,
            gate: None,
            warm: WarmStatus::default(),
            stream: None,
            audited: 0,
            audit_stale: 0,
            breaker_open: false,
        }
    }

    /// What is known of one of the source's keys: it is loading while leased, and null after a lapse.
    pub fn explain(&self, key: &[u8]) -> Explanation {
        let key = self.space.key(key);
        let mut locked = self.space.lock(&key);
        let now = locked.now();
        let loading = locked.ticket(&key).is_some();
        let (state, deadline) = if let Some(entry) = locked.peek(&key) {
            (KeyState::Fresh, entry.deadline())
        } else if let Some(entry) = locked.stale(&key, false) {
            (KeyState::Stale, entry.deadline())
        } else if let Some((_, until)) = locked.negative_entry(&key) {
            (KeyState::Null, Some(until))
        } else {
            (if loading { KeyState::Loading } else { KeyState::Absent }, None)
        };
        let expires_in = deadline.and_then(|deadline| deadline.checked_sub(now)).map(Duration::from_millis);
        let stale_for =
            deadline.filter(|&deadline| deadline < now).map(|deadline| Duration::from_millis(now - deadline));
        Explanation { state, age: None, expires_in, stale_for, loading, failure: None }
    }
}

/// Removes the key, but keeps its lease: the holder is still computing, and its waiters waiting.
fn remove_keeping_lease(locked: &mut Locked, key: &Key) -> bool {
    let lease = held(locked, key);
    let had_value = locked.remove(key);
    if let Some(lease) = lease {
        locked.issue(key, lease);
    }
    had_value
}
