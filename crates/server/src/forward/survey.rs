//! The node's own watch on the shared Redis: who its primaries are, whether they answer, and what other nodes say.
//!
//! A connection that is blocked cannot be asked whether it is alive, so its client relies on this.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use tidewall_resp::Reply;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::errand::request;
use super::fleet::{Address, Fleet, Map, Primary, Slots};
use super::scripts;
use super::wire::{SILENCE, Wire};
use crate::state::server::Server;

const SURVEY_PERIOD: Duration = Duration::from_secs(1);
const PING_PERIOD: Duration = Duration::from_millis(500);
/// The least time between two surveys.
const PAUSE: Duration = Duration::from_millis(100);

/// Under the prefix. A message is one of the letters below and its subject; other letters are passed over.
pub(super) const CHANNEL: &str = "forward:1";
pub(super) const LEASE_ENDED: u8 = b'E';
pub(super) const SCRIPT_LOADED: u8 = b'L';
pub(super) const SCRIPTS_FLUSHED: u8 = b'F';

pub(super) async fn keep_watch(server: Arc<Server>) {
    let fleet = server.fleet.get().expect("the node has joined");
    let mut tasks = JoinSet::new();
    let mut probes = HashMap::<Address, AbortHandle>::new();
    loop {
        let old = fleet.map();
        match fleet.backend.slots().await {
            Ok(ranges) if !ranges.is_empty() => {
                let map = redraw(&old, ranges);
                if map.ranges != old.ranges {
                    fleet.map.send_replace(Arc::new(map));
                }
            }
            // While nobody can say who the primaries are, they probably are who they were.
            _ if !old.primaries.is_empty() => {}
            none => {
                let fault = none.map_or_else(|error| error.to_string(), |_| "no slot is served".into());
                fleet.map.send_replace(Arc::new(Map { fault: Some(fault), ..Map::default() }));
            }
        }
        let map = fleet.map();
        probes.extract_if(|address, _| map.primary(address).is_none()).for_each(|(_, task)| task.abort());
        while tasks.try_join_next().is_some() {}
        for primary in &map.primaries {
            let start = || tasks.spawn(probe(Arc::clone(&server), Arc::clone(primary)));
            probes.entry(Arc::clone(&primary.address)).or_insert_with(start);
        }
        sleep(PAUSE).await;
        if !map.primaries.is_empty() {
            let _ = timeout(SURVEY_PERIOD, fleet.doubted.notified()).await;
        }
    }
}

fn redraw(old: &Map, ranges: Slots) -> Map {
    let ranges: Vec<_> = ranges.into_iter().map(|(slots, address)| (slots, Address::from(address))).collect();
    let primary = |address: &Address| match old.primary(address) {
        Some(known) => Arc::clone(known),
        None => Arc::new(Primary { address: Arc::clone(address), is_silent: false.into() }),
    };
    let addresses: BTreeSet<_> = ranges.iter().map(|(_, address)| address).collect();
    Map { primaries: addresses.into_iter().map(primary).collect(), ranges, fault: None }
}

async fn probe(server: Arc<Server>, primary: Arc<Primary>) {
    let fleet = server.fleet.get().expect("the node has joined");
    loop {
        let Err(error) = listen(&server, fleet, &primary).await;
        // A server that refuses connections makes its clients fail soon enough, and they see first that it is back.
        primary.is_silent.store(error.kind() == ErrorKind::TimedOut, Relaxed);
        fleet.doubted.notify_one();
        sleep(2 * PAUSE).await;
    }
}

async fn listen(server: &Server, fleet: &Fleet, primary: &Primary) -> io::Result<Infallible> {
    let mut wire = Wire::new(fleet.backend.open(&primary.address));
    wire.send(request(["hello", "3"]));
    let mut is_subscribed = false;
    let began = Instant::now();
    // Connecting has a time limit of its own.
    let is_slow = || began.elapsed() > SILENCE / 2;
    let greeted = next_reply(server, fleet, &mut wire, SILENCE).await;
    greeted.map_err(|error| if is_slow() { ErrorKind::TimedOut.into() } else { error })?;
    loop {
        primary.is_silent.store(false, Relaxed);
        // A cluster gives a message to all of its servers, so one subscription is enough.
        if is_subscribed != (fleet.map().home() == Some(&primary.address)) {
            is_subscribed = !is_subscribed;
            let verb: &[u8] = if is_subscribed { b"subscribe" } else { b"unsubscribe" };
            wire.send(request([verb, &fleet.own_name(CHANNEL)]));
        }
        match next_reply(server, fleet, &mut wire, PING_PERIOD).await {
            Err(error) if error.kind() != ErrorKind::TimedOut => return Err(error),
            _ => wire.send(request(["ping"])),
        }
        next_reply(server, fleet, &mut wire, SILENCE).await?;
    }
}

/// Hears the other nodes meanwhile.
async fn next_reply(
    server: &Server,
    fleet: &Fleet,
    wire: &mut Wire<'_>,
    most: Duration,
) -> io::Result<Vec<u8>> {
    let reply = poll_fn(|cx| {
        let mut frames = Vec::new();
        let mut reply = None;
        wire.poll_write(cx)?;
        while wire.poll_read(cx, &mut frames, &mut |bytes| bytes < server.clients_share())?.is_ready() {
            for frame in frames.drain(..) {
                match Reply(&frame) {
                    push if push.is_push() => hear(server, fleet, push),
                    _ => reply = Some(frame),
                }
            }
        }
        reply.map_or(Poll::Pending, |reply| Poll::Ready(Ok(reply)))
    });
    timeout(most, reply).await?
}

fn hear(server: &Server, fleet: &Fleet, push: Reply) {
    match push.items().nth(2).and_then(Reply::text) {
        Some([LEASE_ENDED, key @ ..]) => fleet.leases.wake(key),
        Some([SCRIPT_LOADED, source @ ..]) => scripts::keep(server, source),
        Some([SCRIPTS_FLUSHED]) => server.scripts.clear(),
        _ => {}
    }
}

/// Checks an address from a redirection before the password is sent there, since a script can make one up.
pub(super) async fn check_member(server: &Server, fleet: &Fleet, address: &str) -> io::Result<()> {
    let home = fleet.map().home().cloned().ok_or(ErrorKind::NotConnected)?;
    let mut wire = Wire::new(fleet.backend.open(&home));
    wire.send(request(["cluster", "nodes"]));
    let nodes = next_reply(server, fleet, &mut wire, SILENCE).await?;
    let (host, port) = split_address(address);
    // The second field of a line is `IP:PORT@BUS,HOSTNAME`.
    let is_it = |line: &str| {
        let (place, names) =
            line.split(' ').nth(1).and_then(|field| field.split_once('@')).unwrap_or_default();
        let mut hosts = names.split(',').skip(1).chain([split_address(place).0, split_address(&home).0]);
        split_address(place).1 == port && hosts.any(|known| known == host)
    };
    match String::from_utf8_lossy(Reply(&nodes).text().unwrap_or_default()).lines().any(is_it) {
        true => Ok(()),
        false => Err(io::Error::other("it is no member of the cluster")),
    }
}

/// The host, without brackets, and the port.
pub(super) fn split_address(address: &str) -> (&str, &str) {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();
    (host.trim_matches(['[', ']']), port)
}
