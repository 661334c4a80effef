//! The node's own connections to the shared Redis, which learn whether each primary answers and receive the other
//! nodes' messages.
//!
//! A connection that is blocked cannot be asked whether it is alive, so its client relies on these probes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use tidewall_resp::Reply;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::address::{Address, split_address};
use crate::host::Node;
use crate::request::encode_request;
use crate::shared_redis::SharedRedis;
use crate::topology::{Primary, Topology};
use crate::wire::{REPLY_TIMEOUT, Wire};

const PING_PERIOD: Duration = Duration::from_millis(500);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// Passes the backend's topology on to the clients, and keeps one probe running for each primary.
pub async fn monitor(redis: Arc<SharedRedis>, node: Arc<dyn Node>) {
    let mut tasks = JoinSet::new();
    let mut probes = HashMap::<Address, AbortHandle>::new();
    loop {
        let old = redis.topology();
        match redis.backend.next_topology().await {
            Ok(ranges) if !ranges.is_empty() => {
                let topology = old.updated(ranges);
                if topology.ranges != old.ranges {
                    redis.topology.send_replace(Arc::new(topology));
                }
            }
            // While no server can name the primaries, the last known ones are used.
            _ if !old.primaries.is_empty() => {}
            none => {
                let failure = none.map_or_else(|error| error.to_string(), |_| "no slot is served".into());
                redis
                    .topology
                    .send_replace(Arc::new(Topology { failure: Some(failure), ..Topology::default() }));
            }
        }
        let topology = redis.topology();
        for (_, task) in probes.extract_if(|address, _| topology.primary(address).is_none()) {
            task.abort();
        }
        while tasks.try_join_next().is_some() {}
        for primary in &topology.primaries {
            let start = || tasks.spawn(probe(Arc::clone(&redis), Arc::clone(&node), Arc::clone(primary)));
            probes.entry(Arc::clone(&primary.address)).or_insert_with(start);
        }
    }
}

async fn probe(redis: Arc<SharedRedis>, node: Arc<dyn Node>, primary: Arc<Primary>) {
    loop {
        let Err(error) = listen(&*node, &redis, &primary).await;
        // Only a timeout marks it. Clients fail quickly by themselves if it refuses connections, and then notice
        // its return before this probe does.
        primary.is_silent.store(error.kind() == ErrorKind::TimedOut, Relaxed);
        redis.refresh_topology();
        sleep(RECONNECT_PAUSE).await;
    }
}

async fn listen(node: &dyn Node, redis: &SharedRedis, primary: &Primary) -> io::Result<Infallible> {
    let mut wire = Wire::new(redis.backend.open(&primary.address));
    wire.send(encode_request(["hello", "3"]));
    let mut is_subscribed = false;
    let began = Instant::now();
    // Connecting has a time limit of its own.
    let is_slow = || began.elapsed() > REPLY_TIMEOUT / 2;
    let greeted = next_reply(node, &mut wire, REPLY_TIMEOUT).await;
    greeted.map_err(|error| if is_slow() { ErrorKind::TimedOut.into() } else { error })?;
    loop {
        primary.is_silent.store(false, Relaxed);
        // A cluster gives a message to all of its servers, so one subscription is enough.
        if is_subscribed != (redis.topology().home() == Some(&primary.address)) {
            is_subscribed = !is_subscribed;
            let verb: &[u8] = if is_subscribed { b"subscribe" } else { b"unsubscribe" };
            wire.send(encode_request([verb, &redis.channel()]));
        }
        match next_reply(node, &mut wire, PING_PERIOD).await {
            Err(error) if error.kind() != ErrorKind::TimedOut => return Err(error),
            _ => wire.send(encode_request(["ping"])),
        }
        next_reply(node, &mut wire, REPLY_TIMEOUT).await?;
    }
}

/// Gives the other nodes' messages to `node` meanwhile.
async fn next_reply(node: &dyn Node, wire: &mut Wire<'_>, limit: Duration) -> io::Result<Vec<u8>> {
    let on_push = |push: Reply| {
        if let Some(message) = push.items().nth(2).and_then(Reply::text) {
            node.on_message(message);
        }
    };
    let replies = read_replies(wire, 1, |bytes| bytes < node.max_message_bytes(), on_push);
    Ok(timeout(limit, replies).await??.pop().unwrap_or_default())
}

/// Waits for at least `count`.
async fn read_replies(
    wire: &mut Wire<'_>,
    count: usize,
    mut has_room: impl FnMut(usize) -> bool,
    on_push: impl Fn(Reply),
) -> io::Result<Vec<Vec<u8>>> {
    let mut replies = Vec::new();
    poll_fn(move |cx| {
        let mut frames = Vec::new();
        wire.poll_write(cx)?;
        while wire.poll_read(cx, &mut frames, &mut has_room)?.is_ready() {
            for frame in frames.drain(..) {
                match Reply(&frame) {
                    push if push.is_push() => on_push(push),
                    _ => replies.push(frame),
                }
            }
        }
        if replies.len() < count { Poll::Pending } else { Poll::Ready(Ok(std::mem::take(&mut replies))) }
    })
    .await
}

impl SharedRedis {
    /// Gives the replies to these commands, which it sends on a connection of their own.
    pub async fn ask_apart(
        &self,
        address: &Address,
        commands: Vec<Bytes>,
        max_reply_bytes: usize,
    ) -> io::Result<Vec<Vec<u8>>> {
        let mut wire = Wire::new(self.backend.open(address));
        let count = commands.len();
        for command in commands {
            wire.send(command);
        }
        timeout(REPLY_TIMEOUT, read_replies(&mut wire, count, |bytes| bytes < max_reply_bytes, |_| ()))
            .await?
    }
}

/// Checks an address from a redirection before the password is sent there, since a script can make one up.
pub(crate) async fn check_member(
    redis: &SharedRedis,
    address: &str,
    max_reply_bytes: usize,
) -> io::Result<()> {
    let home = redis.topology().home().cloned().ok_or(ErrorKind::NotConnected)?;
    let nodes =
        redis.ask_apart(&home, vec![encode_request(["cluster", "nodes"])], max_reply_bytes).await?.remove(0);
    let (host, port) = split_address(address);
    // The second field of a line is `IP:PORT@BUS,HOSTNAME`.
    let is_member = |line: &str| {
        let (place, names) =
            line.split(' ').nth(1).and_then(|field| field.split_once('@')).unwrap_or_default();
        let mut hosts = names.split(',').skip(1).chain([split_address(place).0, split_address(&home).0]);
        split_address(place).1 == port && hosts.any(|known| known == host)
    };
    match String::from_utf8_lossy(Reply(&nodes).text().unwrap_or_default()).lines().any(is_member) {
        true => Ok(()),
        false => Err(io::Error::other("it is no member of the cluster")),
    }
}
