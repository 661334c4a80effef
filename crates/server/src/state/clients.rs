//! The connected clients: who they are, what they have done, and how to close them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_resp::Protocol;
use tidewall_spec::Spec;
use tidewall_store::Budget;
use tokio::task::AbortHandle;

use crate::state::inbox::Inbox;

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub peer: Address,
    pub local: Address,
}

#[derive(Clone, Copy, Debug)]
pub enum Address {
    Tcp(SocketAddr),
    /// The path of the server's socket, which stands for both ends.
    Unix(&'static str),
}

impl Addresses {
    pub fn tcp(peer: SocketAddr, local: SocketAddr) -> Self {
        Self { peer: Address::Tcp(peer), local: Address::Tcp(local) }
    }

    pub fn unix(path: &'static str) -> Self {
        Self { peer: Address::Unix(path), local: Address::Unix(path) }
    }

    pub(crate) fn is_local(&self) -> bool {
        match self.peer {
            Address::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Address::Unix(_) => true,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "{path}:0"),
        }
    }
}

/// Why a connection is turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    TooMany,
    NotLocal,
}

impl Refusal {
    pub fn reply(self) -> &'static str {
        match self {
            Self::TooMany => "-ERR max number of clients reached\r\n",
            Self::NotLocal => {
                "-DENIED Tidewall is in protected mode: with no password set, it serves local clients only. \
                 Set requirepass or, on a network that you trust, set protected-mode to no.\r\n"
            }
        }
    }
}

/// What others may see of a connection. Only its own thread writes the counters, so they cost no contention.
#[repr(align(64))]
pub struct Client {
    pub(crate) id: u64,
    pub(crate) addresses: Addresses,
    pub(crate) connected_at: u64,
    pub(crate) profile: Mutex<Profile>,
    pub(crate) active_at: AtomicU64,
    pub(crate) inbox: Inbox,
    /// By [`Count`].
    counts: [AtomicU64; Count::ALL.len()],
    /// The bytes read and written when [`Client::idle_for`] last looked.
    traffic_seen: AtomicU64,
    pub(crate) input_bytes: AtomicUsize,
    pub(crate) output_bytes: AtomicUsize,
    /// What is held for its commands that are forwarded.
    pub(crate) relayed_bytes: AtomicUsize,
    /// While its command is blocked in the shared Redis: the server, and the connection's number there.
    pub(crate) blocked_at: Mutex<Option<(tidewall_upstream::Address, i64)>>,
    /// The commands of an open transaction, or -1 if there is none.
    pub(crate) queued_commands: AtomicIsize,
    pub(crate) watched_keys: AtomicUsize,
    pub(crate) is_loading: AtomicBool,
    is_closing: AtomicBool,
    task: Mutex<Option<AbortHandle>>,
}

#[derive(Clone, Copy)]
enum Count {
    Commands,
    BytesIn,
    BytesOut,
    /// Commands that may have changed a key.
    Writes,
}

impl Count {
    const ALL: [Self; 4] = [Self::Commands, Self::BytesIn, Self::BytesOut, Self::Writes];
}

#[derive(Clone, Default)]
pub(crate) struct Profile {
    pub name: String,
    pub library: String,
    pub library_version: String,
    pub db: usize,
    pub protocol: Protocol,
    /// Channels, patterns and shard channels.
    pub subscriptions: [usize; 3],
    /// Empty for the default user.
    pub user: String,
    pub is_monitor: bool,
    pub last_command: Option<&'static str>,
    /// The last command that was forwarded and may block, with its arguments.
    pub last_blocking: Option<(&'static Spec, Vec<Vec<u8>>)>,
}

#[derive(Default)]
pub struct Clients {
    /// The registry's length, to be read without its lock.
    count: AtomicUsize,
    registry: Mutex<Registry>,
    pub(crate) rejected: AtomicU64,
    pub(crate) last_refusal: Mutex<Option<Refusal>>,
    pub(crate) evicted: AtomicU64,
    is_draining: AtomicBool,
}

#[derive(Default)]
struct Registry {
    connected: BTreeMap<u64, Arc<Client>>,
    last_id: u64,
    received: u64,
    /// Added to the connected clients' counts, with wrapping, it gives the totals.
    carried: [u64; Count::ALL.len()],
}

#[derive(Clone, Copy)]
pub(crate) struct Totals {
    pub connections: u64,
    pub commands: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Commands that may have changed a key. It is never reset.
    pub writes: u64,
}

impl Client {
    #[inline]
    pub fn note_traffic(&self, read: usize, written: usize) {
        add(&self.counts[Count::BytesIn as usize], read as u64);
        add(&self.counts[Count::BytesOut as usize], written as u64);
    }

    #[inline]
    pub fn note_buffers(&self, input: usize, output: usize) {
        self.input_bytes.store(input, Relaxed);
        self.output_bytes.store(output, Relaxed);
    }

    #[inline]
    pub(crate) fn note_transaction(&self, queued: Option<usize>, watched: usize) {
        self.queued_commands.store(queued.map_or(-1, |count| count as isize), Relaxed);
        self.watched_keys.store(watched, Relaxed);
    }

    pub fn note_loading(&self, is_loading: bool) {
        self.is_loading.store(is_loading, Relaxed);
    }

    pub(crate) fn note_blocked(&self, place: Option<(tidewall_upstream::Address, i64)>) {
        let mut blocked_at = self.blocked_at.lock();
        self.note_loading(place.is_some());
        *blocked_at = place;
    }

    /// Gives the task that serves the client, so that others can close it.
    pub fn set_task(&self, task: AbortHandle) {
        let mut held = self.task.lock();
        if self.is_closing() {
            task.abort();
        }
        *held = Some(task);
    }

    /// Gives the waker of that task, which is woken when there are [pushes](Self::has_pushes).
    pub fn set_waker(&self, waker: std::task::Waker) {
        self.inbox.set_reader(waker);
    }

    /// Whether its session has something to send, though no request came.
    #[inline(always)]
    pub fn has_pushes(&self) -> bool {
        self.inbox.has_pushes()
    }

    /// Sends a frame, encoded in the client's protocol, between two of its replies. A client that is too far
    /// behind is closed. Any thread may call it, under any lock.
    pub(crate) fn push(&self, frame: Bytes) {
        if !self.inbox.push(frame) && !self.is_closing() {
            tracing::warn!("closing client {}: it is not reading what is pushed to it", self.id);
            self.close();
        }
    }

    #[inline(always)]
    pub(crate) fn note_writes(&self, writes: u64) {
        add(&self.counts[Count::Writes as usize], writes);
    }

    pub(crate) fn writes(&self) -> u64 {
        self.counts[Count::Writes as usize].load(Relaxed)
    }

    pub(crate) fn close(&self) {
        self.mark_closing();
        let task = self.task.lock().take();
        if let Some(task) = task {
            task.abort();
        }
    }

    /// Says whether this is the first time.
    pub(crate) fn mark_closing(&self) -> bool {
        !self.is_closing.swap(true, Relaxed)
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    pub(crate) fn buffered(&self) -> usize {
        let buffers = [&self.input_bytes, &self.output_bytes, &self.relayed_bytes];
        buffers.iter().map(|bytes| bytes.load(Relaxed)).sum::<usize>() + self.inbox.bytes()
    }

    /// In milliseconds. Waiting for a load is not idleness, and nor is moving a long request or reply.
    pub(crate) fn idle_for(&self, now: u64) -> u64 {
        let is_listening = Some(self.profile.lock())
            .is_some_and(|profile| profile.is_monitor || profile.subscriptions != [0; 3]);
        let traffic = self.counts[Count::BytesIn as usize].load(Relaxed)
            + self.counts[Count::BytesOut as usize].load(Relaxed);
        if self.traffic_seen.swap(traffic, Relaxed) != traffic
            || self.is_loading.load(Relaxed)
            || is_listening
        {
            self.active_at.store(now, Relaxed);
        }
        now.saturating_sub(self.active_at.load(Relaxed))
    }

    #[inline]
    pub(crate) fn note_commands(&self, count: u64, last: Option<&'static Spec>, now: u64) {
        add(&self.counts[Count::Commands as usize], count);
        self.active_at.store(now, Relaxed);
        if let Some(last) = last {
            self.profile.lock().last_command = Some(last.name);
        }
    }
}

#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed) + amount, Relaxed);
}

impl Clients {
    pub(crate) fn register(
        &self,
        addresses: Addresses,
        most: usize,
        budget: &Arc<Budget>,
        now: u64,
    ) -> Option<Arc<Client>> {
        let mut registry = self.registry.lock();
        if registry.connected.len() >= most {
            return None;
        }
        registry.last_id += 1;
        registry.received += 1;
        let client = Arc::new(Client {
            id: registry.last_id,
            addresses,
            connected_at: now,
            profile: Mutex::default(),
            active_at: AtomicU64::new(now),
            inbox: Inbox::new(budget),
            counts: Default::default(),
            traffic_seen: AtomicU64::new(0),
            input_bytes: AtomicUsize::new(0),
            output_bytes: AtomicUsize::new(0),
            relayed_bytes: AtomicUsize::new(0),
            blocked_at: Mutex::new(None),
            queued_commands: AtomicIsize::new(-1),
            watched_keys: AtomicUsize::new(0),
            is_loading: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            task: Mutex::new(None),
        });
        registry.connected.insert(client.id, Arc::clone(&client));
        self.count.store(registry.connected.len(), Relaxed);
        Some(client)
    }

    pub fn unregister(&self, client: &Client) {
        let mut registry = self.registry.lock();
        let Some(client) = registry.connected.remove(&client.id) else { return };
        self.count.store(registry.connected.len(), Relaxed);
        for (carried, count) in registry.carried.iter_mut().zip(&client.counts) {
            *carried = carried.wrapping_add(count.load(Relaxed));
        }
    }

    /// Has every connection answer what it has received, and then close.
    pub(crate) fn begin_draining(&self) {
        self.is_draining.store(true, Relaxed);
        for client in self.list() {
            client.inbox.wake_reader();
        }
    }

    /// A client's [waker](Client::set_waker) is woken when this becomes true.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// Oldest first, without those that have been told to close.
    pub(crate) fn list(&self) -> Vec<Arc<Client>> {
        self.registry.lock().connected.values().filter(|client| !client.is_closing()).cloned().collect()
    }

    /// What the clients that have been told to close are about to free.
    pub(crate) fn departing_bytes(&self) -> usize {
        let registry = self.registry.lock();
        registry.connected.values().filter(|client| client.is_closing()).map(|client| client.buffered()).sum()
    }

    pub(crate) fn totals(&self) -> Totals {
        let registry = self.registry.lock();
        let [commands, bytes_in, bytes_out, writes] = Count::ALL
            .map(|count| registry.carried[count as usize].wrapping_add(registry.connected_sum(count)));
        Totals { connections: registry.received, commands, bytes_in, bytes_out, writes }
    }

    pub(crate) fn reset_totals(&self) {
        let mut registry = self.registry.lock();
        registry.received = 0;
        for count in [Count::Commands, Count::BytesIn, Count::BytesOut] {
            registry.carried[count as usize] = registry.connected_sum(count).wrapping_neg();
        }
        self.rejected.store(0, Relaxed);
        self.evicted.store(0, Relaxed);
    }
}

impl Registry {
    fn connected_sum(&self, count: Count) -> u64 {
        self.connected.values().map(|client| client.counts[count as usize].load(Relaxed)).sum()
    }
}
