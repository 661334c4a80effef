//! Leases across the nodes of a fleet. The values are ordinary keys of the shared Redis, with up to three more
//! keys for each:
//!
//! | Key | Meaning |
//! |---|---|
//! | `lease` | Taken by a GET that missed. It lives for the lease and then for the pass-through time, and holds `HOLDER:WRITES:HAS_LET_PASS` |
//! | `stale` | A copy of the value that outlives it by `stale-while-revalidate` |
//! | `taint` | The key was deleted under a lease. Until that would lapse, what is stored expires with this |
//!
//! All of it is in TTLs, so no node has a timer to keep, and any may die. A GET runs one script, and each write is
//! followed by another. The server only carries these commands, as a [`LeaseTransport`].

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{LeaseReader, LeaseSource, PASS_THROUGH};
use crate::api::ReadOutcome;

/// The leases that a node may leave unfilled within the pass-through time. Past this, misses take none.
const MAX_UNFILLED: i64 = 100_000;
/// A waiter looks again this often, in case its message was lost or the key was written directly to Redis.
const RECHECK: Duration = Duration::from_millis(250);
/// Covers the round trip to Redis, so that a waiter who gives up finds the lease lapsed if it asks again.
const SLACK: Duration = Duration::from_millis(20);
const WAKERS: usize = 1024;
const ARRAY_OF_ONE: &[u8] = b"*1\r\n";

/// Takes the pass-through time, the lease's whole life or 0 to take none, and the [`LeaseReader`]'s connection, writes
/// and lock. Gives the value, or the stale copy in an array, or how long to wait, or 0 for a new lease.
const READ_SCRIPT: &str = "local value = redis.pcall('get', KEYS[1])
if value then return value end
local life = redis.call('pttl', KEYS[2])
local left = life - ARGV[1]
if left > 0 then
  local holder, writes, has_let_pass = string.match(redis.call('get', KEYS[2]), '^(%x+):(%d+):(%d)$')
  if holder == ARGV[3] and writes ~= ARGV[4] then writes = ARGV[4]
  elseif ARGV[5] == '1' and has_let_pass == '0' then has_let_pass = '1'
  else
    local stale = redis.call('get', KEYS[3])
    return stale and {stale} or left
  end
  redis.pcall('set', KEYS[2], holder .. ':' .. writes .. ':' .. has_let_pass, 'px', life)
  return false
end
if ARGV[2] == '0' then return false end
local taken = redis.pcall('set', KEYS[2], ARGV[3] .. ':' .. ARGV[4] .. ':0', 'nx', 'px', ARGV[2])
return taken and taken.ok and 0 or false";

/// Takes the pass-through time, the stale window, whether the write was a deletion, and how to wake the waiters.
/// Gives 1 if it ended a lease.
const WRITTEN_SCRIPT: &str =
    "local life, left = redis.call('pttl', KEYS[1]), redis.call('pttl', KEYS[2]) - ARGV[1]
redis.call('del', KEYS[3])
if life == -2 then
  if ARGV[3] == '1' and left > 0 then redis.call('set', KEYS[4], '1', 'px', left)
  elseif ARGV[3] == '1' then redis.call('del', KEYS[2]) end
  return 0
end
local taint = redis.call('pttl', KEYS[4])
if taint >= 0 then
  if life == -1 or life > taint then redis.call('pexpire', KEYS[1], taint) end
elseif life >= 0 and ARGV[2] ~= '0' and redis.call('type', KEYS[1]).ok == 'string' then
  redis.pcall('set', KEYS[3], redis.call('get', KEYS[1]), 'px', string.format('%.0f', life + ARGV[2]))
end
if left > 0 then redis.call('publish', ARGV[4], ARGV[5]) end
return redis.call('del', KEYS[2])";

/// Carries one client's commands about one key to the shared Redis. Each is sent when the method is called, in
/// order with the client's other commands.
pub trait LeaseTransport: Send + Sync {
    /// Gives the reply as it is on the wire.
    type Response: Future<Output = Vec<u8>> + Send;

    /// A `{tag}` that puts other keys in the key's slot.
    fn hash_tag(&self) -> u32;

    fn send(&self, command: &[&[u8]]) -> Self::Response;

    /// As `send`, but it gives [`ReplyKind::SlotMoving`] and does not try again. A script cannot run while its slot
    /// moves, because some of its keys are missing.
    fn send_script(&self, command: &[&[u8]]) -> Self::Response;

    fn kind_of(reply: &[u8]) -> ReplyKind;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyKind {
    Integer(i64),
    Null,
    SlotMoving,
    /// The shared Redis could not be reached.
    Unavailable,
    /// A value, or any other error.
    Other,
}

/// How a GET of a leased key ends.
#[derive(Debug, PartialEq, Eq)]
pub enum SharedRead<T> {
    /// This reply from Redis is the client's.
    Reply(Vec<u8>),
    /// The reader holds the lease, and should compute the value and store it.
    Granted,
    /// The caller ended the wait.
    Interrupted(T),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    Delete,
    Other,
}

/// A command that may write a leased key.
pub struct LeaseWrite {
    key: Vec<u8>,
    kind: WriteKind,
    stale_window: Duration,
}

impl LeaseWrite {
    pub fn new(source: &LeaseSource, key: &[u8], kind: WriteKind) -> Self {
        Self { key: key.into(), kind, stale_window: source.options().stale_while_revalidate }
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }
}

/// A node's part in the leases of all its sources.
pub struct SharedLeases {
    /// Begins the names of Tidewall's own keys.
    prefix: String,
    channel: Vec<u8>,
    message_tag: u8,
    /// Keys share these, since a waiter that is woken for another key only looks again.
    wakers: Vec<watch::Sender<()>>,
    hasher: RandomState,
    unfilled: Mutex<Unfilled>,
}

/// The leases taken, less those filled.
struct Unfilled {
    count: i64,
    since: Instant,
}

impl SharedLeases {
    /// The end of a lease is published on `channel`, as `message_tag` and the key. Give each such key to
    /// [`wake`](Self::wake).
    pub fn new(prefix: &str, channel: Vec<u8>, message_tag: u8) -> Self {
        Self {
            prefix: prefix.into(),
            channel,
            message_tag,
            wakers: std::iter::repeat_with(watch::Sender::default).take(WAKERS).collect(),
            hasher: RandomState::new(),
            unfilled: Mutex::new(Unfilled { count: 0, since: Instant::now() }),
        }
    }

    pub fn wake(&self, key: &[u8]) {
        self.waker(key).send_replace(());
    }

    /// Reads as GET does. The first command is sent before this returns. `interrupted` is polled only while
    /// another reader holds the lease.
    pub fn read<'a, T: LeaseTransport + 'a, I: Future<Output: Send> + Send + 'a>(
        &'a self,
        source: &LeaseSource,
        key: Vec<u8>,
        reader: LeaseReader,
        transport: T,
        interrupted: I,
    ) -> impl Future<Output = SharedRead<I::Output>> + Send + use<'a, T, I> {
        let may_grant = self.add_unfilled(0) < MAX_UNFILLED;
        let life = if may_grant { source.options().lease + PASS_THROUGH } else { Duration::ZERO };
        // It subscribes before it sends, or the lease could end unnoticed between the reply and the wait.
        let mut woken = self.waker(&key).subscribe();
        // Each node has its own hasher, so their connections' numbers do not clash.
        let connection = format!("{:x}", self.hasher.hash_one(reader.connection));
        let args =
            [in_millis(life), connection, reader.writes.to_string(), u8::from(reader.has_locked).to_string()];
        let first = self.run_script(&transport, READ_SCRIPT, &key, &args.each_ref().map(String::as_bytes));
        let sent_at = Instant::now();
        let counters = Arc::clone(&source.counters);
        async move {
            let get = [b"get", &key[..]];
            let reply = first.await;
            if let Some(stale) = reply.strip_prefix(ARRAY_OF_ONE) {
                counters.add(ReadOutcome::Stale);
                return SharedRead::Reply(stale.into());
            }
            let kind = T::kind_of(&reply);
            counters.add(match kind {
                ReplyKind::Integer(..=0) => ReadOutcome::SharedLoad,
                ReplyKind::Integer(_) => ReadOutcome::Joined,
                ReplyKind::Null if may_grant => ReadOutcome::Null,
                ReplyKind::Null | ReplyKind::SlotMoving => ReadOutcome::Shed,
                ReplyKind::Unavailable => ReadOutcome::Failed,
                ReplyKind::Other => ReadOutcome::SharedHit,
            });
            let left = match kind {
                ReplyKind::SlotMoving => return SharedRead::Reply(transport.send(&get).await),
                ReplyKind::Integer(..=0) => {
                    self.add_unfilled(1);
                    return SharedRead::Granted;
                }
                ReplyKind::Integer(left) => Duration::from_millis(left as u64),
                _ => return SharedRead::Reply(reply),
            };
            // Not from now: this reply may have queued behind another wait.
            let lapses_at = sent_at + left + SLACK;
            let mut interrupted = pin!(interrupted);
            loop {
                tokio::select! {
                    biased;
                    output = &mut interrupted => return SharedRead::Interrupted(output),
                    _ = woken.changed() => {}
                    () = sleep_until(lapses_at.min(Instant::now() + RECHECK)) => {}
                }
                let reply = transport.send(&get).await;
                if T::kind_of(&reply) != ReplyKind::Null || Instant::now() >= lapses_at {
                    return SharedRead::Reply(reply);
                }
            }
        }
    }

    /// Ends or taints the key's lease, and renews its stale copy. Call it right after sending the write. The script
    /// is sent before this returns.
    pub fn after_write<'a, T: LeaseTransport + 'a>(
        &'a self,
        write: LeaseWrite,
        transport: T,
    ) -> impl Future<Output = ()> + Send + use<'a, T> {
        let window = in_millis(write.stale_window);
        let deletes = if write.kind == WriteKind::Delete { b"1" } else { b"0" };
        let message = [&[self.message_tag], write.key()].concat();
        let args: [&[u8]; 4] = [window.as_bytes(), deletes, &self.channel, &message];
        let response = self.run_script(&transport, WRITTEN_SCRIPT, write.key(), &args);
        async move {
            match T::kind_of(&response.await) {
                ReplyKind::Integer(ended) => _ = self.add_unfilled(-ended),
                ReplyKind::Unavailable => {}
                // The script did not run. Waiters find the value by themselves, but an old copy must not outlast it.
                _ => _ = transport.send(&[b"del", &self.name_of("stale", &transport, write.key())]).await,
            }
        }
    }

    fn run_script<T: LeaseTransport>(
        &self,
        transport: &T,
        script: &str,
        key: &[u8],
        args: &[&[u8]],
    ) -> T::Response {
        let [lease, stale, taint] =
            ["lease", "stale", "taint"].map(|kind| self.name_of(kind, transport, key));
        let pass_through = in_millis(PASS_THROUGH);
        let head: [&[u8]; 8] =
            [b"eval", script.as_bytes(), b"4", key, &lease, &stale, &taint, pass_through.as_bytes()];
        transport.send_script(&[&head, args].concat())
    }

    fn name_of(&self, kind: &str, transport: &impl LeaseTransport, key: &[u8]) -> Vec<u8> {
        [format!("{}{kind}:1:{{{}}}", self.prefix, transport.hash_tag()).as_bytes(), key].concat()
    }

    fn waker(&self, key: &[u8]) -> &watch::Sender<()> {
        &self.wakers[self.hasher.hash_one(key) as usize % WAKERS]
    }

    /// Gives the new count.
    fn add_unfilled(&self, change: i64) -> i64 {
        let mut unfilled = self.unfilled.lock();
        if unfilled.since.elapsed() > PASS_THROUGH {
            *unfilled = Unfilled { count: 0, since: Instant::now() };
        }
        unfilled.count += change;
        unfilled.count
    }
}

fn in_millis(time: Duration) -> String {
    time.as_millis().to_string()
}
