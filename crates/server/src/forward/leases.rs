//! Leases across nodes. The values are ordinary keys of the shared Redis, with up to three more beside each:
//!
//! | Key | Meaning |
//! |---|---|
//! | `lease` | Taken by a GET that missed. It lives for the lease and then for the time in which readers pass |
//! | `stale` | A copy of the value that outlives it by `stale-while-revalidate` |
//! | `taint` | The key was deleted under a lease. Until that would lapse, what is stored expires with this |
//!
//! All of it is in TTLs, so no node has a timer to keep, and any may die. A GET runs one script, and each write is
//! followed by another.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_resp::{Output, Reply, parse_integer};
use tidewall_spec::{PRELOADS, READ, WRITE};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::errand::{Errand, Target, encoded, request};
use super::fleet::{Coming, Fleet};
use super::plan::check_not_own;
use super::relay::Pace;
use super::survey::{CHANNEL, LEASE_ENDED};
use super::upstream::Courier;
use crate::exec::call::{Call, word};
use crate::exec::fail::Done;

/// After a lease lapses unfilled, the key's readers do not wait for this long.
const PASSING: Duration = Duration::from_secs(30);
/// The leases that a node leaves unfilled in that time. Past this, misses take none.
const MOST_UNFILLED: i64 = 100_000;
/// A waiter looks again this often, in case its waking was lost or the key was written past the nodes.
const RECHECK: Duration = Duration::from_millis(250);
/// Covers the way to the tier, so that a waiter who gives up finds the lease lapsed if it asks again.
const SLACK: Duration = Duration::from_millis(20);
const BELLS: usize = 1024;
const SLOTS: usize = 16384;

/// Takes the time of passing, and the lease's whole life or 0 to take none. Gives the value, or how long to wait,
/// or 0 for a new lease.
const READ_SCRIPT: &str = "local value = redis.pcall('get', KEYS[1])
if value then return value end
local left = redis.call('pttl', KEYS[2]) - ARGV[1]
if left > 0 then return redis.call('get', KEYS[3]) or left end
if ARGV[2] == '0' then return false end
local taken = redis.pcall('set', KEYS[2], '1', 'nx', 'px', ARGV[2])
return taken and taken.ok and 0 or false";

/// Takes the time of passing, the stale window, whether the write was a deletion, and how to wake the waiters.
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

pub(super) struct Leases {
    /// Keys share these, since a waiter that is woken in vain only looks again.
    bells: Vec<watch::Sender<()>>,
    hasher: RandomState,
    /// When the count began, and the leases taken less those filled.
    unfilled: Mutex<(Instant, i64)>,
    /// For each slot of a cluster, a number that hashes to it.
    tags: OnceLock<Vec<u32>>,
}

/// What ended the waits of the GETs before it on a connection: a command, with the values that it stores.
pub(super) type Interruption = OnceLock<Vec<(Vec<u8>, Vec<u8>)>>;

/// What follows a write of a leased key.
pub(super) struct Aftercare {
    errand: Errand,
    stale_copy: Vec<u8>,
}

impl Default for Leases {
    fn default() -> Self {
        let bells = std::iter::repeat_with(watch::Sender::default).take(BELLS).collect();
        Self {
            bells,
            hasher: RandomState::new(),
            unfilled: Mutex::new((Instant::now(), 0)),
            tags: OnceLock::new(),
        }
    }
}

impl Leases {
    fn bell(&self, key: &[u8]) -> &watch::Sender<()> {
        &self.bells[self.hasher.hash_one(key) as usize % BELLS]
    }

    pub(super) fn wake(&self, key: &[u8]) {
        self.bell(key).send_replace(());
    }

    fn add_unfilled(&self, count: i64) -> i64 {
        let (since, unfilled) = &mut *self.unfilled.lock();
        if since.elapsed() > PASSING {
            *since = Instant::now();
            *unfilled = 0;
        }
        *unfilled += count;
        *unfilled
    }
}

/// The names of a key's lease, stale copy and taint, which are in its slot.
fn beside(fleet: &Fleet, key: &[u8]) -> [Vec<u8>; 3] {
    let find_tags = || {
        let mut tags = vec![0; SLOTS];
        let mut missing = SLOTS;
        for tag in (1..).take_while(|_| fleet.is_cluster) {
            let known = &mut tags[usize::from(fleet.slot_of(itoa::Buffer::new().format(tag).as_bytes()))];
            if *known == 0 {
                *known = tag;
                missing = missing - 1;
            }
            if missing == 0 {
                break;
            }
        }
        tags
    };
    let tag = fleet.leases.tags.get_or_init(find_tags)[usize::from(fleet.slot_of(key))];
    ["lease", "stale", "taint"].map(|kind| [&fleet.own_name(&format!("{kind}:1:{{{tag}}}")), key].concat())
}

fn millis(time: Duration) -> String {
    time.as_millis().to_string()
}

/// A script on the key and those beside it. While their slot moves it cannot run, since some of them are missing.
fn script(call: &Call, text: &str, key: &[u8], args: &[&[u8]]) -> Errand {
    let [lease, stale, taint] = beside(call.fleet(), key);
    let passing = millis(PASSING);
    let head: [&[u8]; 8] = [b"eval", text.as_bytes(), b"4", key, &lease, &stale, &taint, passing.as_bytes()];
    let errand = call.errand(Target::Slot(call.fleet().slot_of(key)), [&head, args].concat());
    Errand { is_impatient: true, ..errand }
}

pub(super) fn get(call: &mut Call) -> Done {
    let fleet = call.fleet();
    let key = call.args[1].to_vec();
    let protocol = call.connection.protocol;
    check_not_own(call, &key)?;
    let must_lead = call.relay().is_publishing();
    call.take_turn(must_lead)?;
    let lease = call.lease_source(0).filter(|_| fleet.leases.add_unfilled(0) < MOST_UNFILLED);
    let life = millis(lease.map_or(Duration::ZERO, |source| source.options().lease + PASSING));
    let first = script(call, READ_SCRIPT, &key, &[life.as_bytes()]);
    let plain = Errand { request: request([b"get", &key[..]]), is_impatient: false, ..first.clone() };
    let interruption = Arc::clone(call.relay().interruption.get_or_insert_default());
    let courier = call.relay().courier().clone();
    let mut bell = fleet.leases.bell(&key).subscribe();
    let ticket = courier.send(first);
    let began = Instant::now();
    call.owe(Pace::Pipelined, async move {
        let answer = ticket.await;
        let left = match Reply(&answer).integer() {
            // The key's slot is moving.
            None if answer.starts_with(b"-TRYAGAIN") => return courier.send(plain).await,
            None => return answer,
            Some(..=0) => {
                fleet.leases.add_unfilled(1);
                return encoded(protocol, Output::null);
            }
            Some(left) => Duration::from_millis(left as u64),
        };
        // Not from now: this reply may have queued behind another wait.
        let lapse = began + left + SLACK;
        loop {
            tokio::select! {
                biased;
                // Only this connection's own task sets it, and that polls this afterwards.
                stored = poll_fn(|_| interruption.get().map_or(Poll::Pending, Poll::Ready)) => {
                    let value = stored.iter().rfind(|(stored, _)| *stored == key);
                    return encoded(protocol, |out| match value {
                        Some((_, value)) => out.bulk(value),
                        None => out.null(),
                    });
                }
                _ = bell.changed() => {}
                () = sleep_until(lapse.min(Instant::now() + RECHECK)) => {}
            }
            let answer = courier.send(plain.clone()).await;
            if !Reply(&answer).is_null() || Instant::now() >= lapse {
                return answer;
            }
        }
    });
    Ok(())
}

/// Ends the waits of the GETs before a command, unless that is a read: their holder may be behind it.
pub(super) fn interrupt(call: &mut Call) {
    let is_read = call.command.has(READ);
    let Some(interruption) = call.relay().interruption.take_if(|_| !is_read) else { return };
    if Arc::strong_count(&interruption) > 1 {
        let leased = call.keys.iter().enumerate().filter(|&(at, _)| call.lease_source(at).is_some());
        let stored = |key: &[u8]| Some((key.into(), call.command.stored_text(call.args, key)?.into()));
        let _ = interruption.set(leased.filter_map(|(_, key)| stored(key.bytes())).collect());
    }
}

/// For each leased key that the command may write.
pub(super) fn aftercare(call: &Call) -> Vec<Aftercare> {
    if !call.command.has(WRITE | PRELOADS) || call.command.has(READ) {
        return Vec::new();
    }
    let deletes = call.command.deletes(call.args, call.now);
    let after = |at: usize| {
        let window = millis(call.lease_source(at)?.options().stale_while_revalidate);
        let key = call.keys[at].bytes();
        let channel = call.fleet().own_name(CHANNEL);
        let message = [&[LEASE_ENDED], key].concat();
        let args: [&[u8]; 4] = [window.as_bytes(), if deletes { b"1" } else { b"0" }, &channel, &message];
        let [_, stale_copy, _] = beside(call.fleet(), key);
        Some(Aftercare { errand: script(call, WRITTEN_SCRIPT, key, &args), stale_copy })
    };
    (0..call.keys.len()).filter_map(after).collect()
}

/// Call it right after sending the write.
pub(super) fn begin_aftercare<'s>(courier: &Courier<'s>, all: Vec<Aftercare>) -> Option<Coming<'s, ()>> {
    if all.is_empty() {
        return None;
    }
    let begun: Vec<_> = all.into_iter().map(|care| (courier.send(care.errand.clone()), care)).collect();
    let (courier, fleet) = (courier.clone(), courier.lock().fleet);
    Some(Box::pin(async move {
        for (ticket, Aftercare { errand, stale_copy }) in begun {
            let answer = ticket.await;
            if let Some(ended) = Reply(&answer).integer() {
                fleet.leases.add_unfilled(-ended);
            } else if !answer.starts_with(b"-BACKENDDOWN") {
                // Waiters find the value by themselves, but an old copy must not outlast it.
                courier.send(Errand { request: request([b"del", &stale_copy[..]]), ..errand }).await;
            }
        }
    }))
}

/// The command with its TTL shortened, if it gives one to a leased key. A bad one is left for Redis to refuse.
pub(super) fn with_jitter(call: &Call) -> Option<Vec<Vec<u8>>> {
    let source = call.routes.first().copied()??.lease_source()?;
    let ttl = call.command.ttl_argument(call.args)?;
    let unit = word(call.args[ttl.unit]);
    let (in_millis, scale) = match &*unit {
        [b'p', ..] => (unit.to_vec(), 1),
        b"ex" => (b"px".into(), 1000),
        b"exat" => (b"pxat".into(), 1000),
        seconds => ([b"p", seconds].concat(), 1000),
    };
    let origin = if unit.ends_with(b"at") { 0 } else { call.now as i64 };
    let deadline = parse_integer(call.args[ttl.time])
        .filter(|&time| time > 0)?
        .checked_mul(scale)?
        .checked_add(origin)?;
    let time = (source.jittered(deadline as u64, call.now) as i64 - origin).max(1);
    let mut args: Vec<_> = call.args.iter().map(|argument| argument.to_vec()).collect();
    args[ttl.unit] = in_millis;
    args[ttl.time] = time.to_string().into();
    Some(args)
}
