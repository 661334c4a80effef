//! The shared tier's connections to a deployment, from their opening to the first failure.
//!
//! While a link lasts, nothing is read from a server that may have lost an acknowledged write. So it breaks when any
//! primary is replaced or restarted, and when the connection to the one that carries the messages fails. Any other
//! primary of a cluster may be down meanwhile. Its keys fail, and it is used again only as the same [`Run`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use parking_lot::RwLock;
use redis::{Cmd, Pipeline, Value};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::pool::{Pool, error_text};
use super::room::{Admission, Room};
use super::script::{self, Names};
use super::shard::{Run, Shard};
use super::{Address, Deployment, Lookup, SlotRange, TopologyWatch, topology};

/// How often the link's connection to each primary is tried.
const PROBE_PERIOD: Duration = Duration::from_millis(500);
/// A shard that is silent for this long is down. Its calls then fail soon enough for the node's heartbeat to go on.
const SHARD_SILENCE: Duration = Duration::from_secs(1);
/// Redirections and reloads of the script that one command may take.
const MAX_ROUNDS: usize = 8;

pub(super) struct Link {
    /// The primary that carries all messages. A cluster would pass them on, but loses them silently. It is the one
    /// with the lowest address, of those that were not dead when the link was opened.
    pub home: Address,
    /// The primaries of that time.
    shards: BTreeMap<Address, Shard>,
    primaries: Pool,
    /// When the link last learned the map by asking for itself. It is locked while the map is renewed.
    map_time: Mutex<Instant>,
    map: RwLock<Vec<SlotRange>>,
    rooms: parking_lot::Mutex<BTreeMap<Address, Arc<Room>>>,
    /// A key that never exists.
    probe: String,
    failure: watch::Sender<Option<String>>,
}

/// A command of a batch that has no reply yet.
struct PendingCall {
    index: usize,
    is_asking: bool,
}

impl Link {
    pub async fn open(
        deployment: &Deployment,
        names: &Names,
        earlier: Option<&Self>,
    ) -> io::Result<Arc<Self>> {
        // The watcher's latest lookup may be from before the failover that broke the last link.
        let map = topology::locate(&Pool::new(deployment.clone())).await?;
        let primaries = Pool::new(deployment.clone());
        let addresses = primaries_of(&map);
        let runs = join_all(addresses.iter().map(|address| Run::ask(&primaries, address))).await;
        let last = addresses.last().cloned();
        let mut home = None;
        let mut shards = BTreeMap::new();
        for (address, run) in addresses.into_iter().zip(runs) {
            let shard = match run {
                Ok(run) => {
                    home.get_or_insert_with(|| address.clone());
                    Shard::new(run)
                }
                // One that is only silent may still be the other nodes' home.
                Err(cause) if home.is_none() && (!is_dead(&cause) || last.as_ref() == Some(&address)) => {
                    return Err(cause);
                }
                Err(cause) => {
                    let shard = Shard::new(earlier.and_then(|link| link.shards.get(&address)?.run));
                    shard.mark_down(&cause);
                    shard
                }
            };
            shards.insert(address, shard);
        }
        let link = Arc::new(Self {
            home: home.expect("a map has a range"),
            shards,
            primaries,
            map_time: Mutex::new(Instant::now()),
            map: RwLock::new(map),
            rooms: Default::default(),
            probe: names.of("probe"),
            failure: watch::Sender::new(None),
        });
        link.confirm_home().await?;
        // Those that are down have just been tried.
        let is_up = |address: &Address| link.shards[address].is_up();
        link.try_primaries(link.primaries().into_iter().filter(is_up)).await?;
        tokio::spawn(HealthCheck(Arc::downgrade(&link)).run(deployment.watch_topology()));
        Ok(link)
    }

    /// A primary that refuses this node alone is still the other nodes' home. So the cluster must have lost one too.
    async fn confirm_home(&self) -> io::Result<()> {
        let Some((first, shard)) = self.shards.first_key_value().filter(|(first, _)| **first != self.home)
        else {
            return Ok(());
        };
        let nodes = self.ask(&self.home, redis::cmd("CLUSTER").arg("NODES").clone()).await?;
        let nodes: String = redis::from_redis_value(nodes).unwrap_or_default();
        let port = format!(":{}@", first.port);
        if nodes.lines().any(|line| line.contains(&port) && line.contains(" disconnected")) {
            return Ok(());
        }
        Err(io::Error::other(shard.outage().unwrap_or_default()))
    }

    /// See [`Subscription::epoch`](tidewall_shield::Subscription::epoch). Addresses are left out, since nodes may
    /// know a server by different ones.
    pub fn epoch(&self) -> Option<u64> {
        let runs: BTreeSet<_> = self.shards.values().map(|shard| shard.run).collect::<Option<_>>()?;
        Some(xxh3_64(&Vec::from_iter(runs.iter().flat_map(|run| run.0.to_le_bytes()))))
    }

    /// Why a shard is down, if any is.
    pub fn outage(&self) -> Option<String> {
        self.shards.values().find_map(Shard::outage)
    }

    /// `slot` is called only while a shard is down.
    pub fn can_reach(&self, slot: impl FnOnce() -> u16) -> bool {
        let is_up = |owner: Address| self.shards.get(&owner).is_none_or(Shard::is_up);
        self.shards.values().all(Shard::is_up) || self.owner_of(slot()).is_ok_and(is_up)
    }

    pub fn is_broken(&self) -> bool {
        self.failure.borrow().is_some()
    }

    /// Waits until it breaks, and gives the cause.
    pub async fn broken(&self) -> io::Error {
        let mut failure = self.failure.subscribe();
        let cause = failure.wait_for(Option::is_some).await.expect("the link holds the sender");
        io::Error::other(cause.clone().unwrap_or_default())
    }

    /// Breaks it, and returns the cause.
    pub fn fail(&self, cause: io::Error) -> io::Error {
        self.failure.send_modify(|first| _ = first.get_or_insert_with(|| cause.to_string()));
        cause
    }

    pub fn primaries(&self) -> BTreeSet<Address> {
        primaries_of(&self.map.read())
    }

    /// Says which records of these lengths the primary has room for.
    pub async fn admit(&self, primary: &Address, lengths: &[usize]) -> Admission {
        let room = Arc::clone(self.rooms.lock().entry(primary.clone()).or_default());
        let memory = async {
            let replies = self.send(primary, redis::pipe().cmd("INFO").arg("memory")).await;
            redis::from_redis_value(replies.ok()?.remove(0)).ok()
        };
        room.admit(lengths, memory).await
    }

    /// Runs one command on one primary. It must read no key, since the primary may be down for keys.
    pub async fn ask(&self, primary: &Address, command: Cmd) -> io::Result<Value> {
        match self.send_even_if_down(primary, redis::pipe().add_command(command)).await?.remove(0) {
            Value::ServerError(error) => Err(self.refusal(primary, &error_text(&error))),
            reply => Ok(reply),
        }
    }

    /// Runs calls of the script, each where its slot is, in one pipeline for each primary. A call has no reply if
    /// its keys are divided by a migration.
    pub async fn run(&self, calls: &[(u16, Cmd)]) -> io::Result<Vec<Option<Value>>> {
        let mut replies = vec![None; calls.len()];
        let mut round = BTreeMap::<Address, Vec<PendingCall>>::new();
        for (index, (slot, _)) in calls.iter().enumerate() {
            round.entry(self.owner_of(*slot)?).or_default().push(PendingCall { index, is_asking: false });
        }
        for number in 0..MAX_ROUNDS {
            // Later rounds are rare, and their server may well not know the script.
            let sending = round
                .iter()
                .map(|(to, batch)| self.send_batch(to, batch, calls, (number > 0).then(script::load)));
            let answers = try_join_all(sending).await?;
            for ((from, batch), answers) in std::mem::take(&mut round).into_iter().zip(answers) {
                for (pending, answer) in batch.into_iter().zip(answers) {
                    let Value::ServerError(error) = answer else {
                        replies[pending.index] = Some(answer);
                        continue;
                    };
                    let target = error.details().and_then(|text| from.redirected(text.split_once(' ')?.1));
                    let (to, is_asking) = match (error.code(), target.filter(|_| self.is_cluster())) {
                        ("TRYAGAIN", _) => continue,
                        ("NOSCRIPT", _) => (from.clone(), pending.is_asking),
                        ("ASK", Some(target)) => (target, true),
                        ("MOVED", Some(target)) => {
                            self.learn_of_move(calls[pending.index].0, &from, &target).await?;
                            (target, false)
                        }
                        _ => return Err(self.refusal(&from, &error_text(&error))),
                    };
                    round.entry(to).or_default().push(PendingCall { is_asking, ..pending });
                }
            }
            if round.is_empty() {
                return Ok(replies);
            }
        }
        Err(io::Error::other("the cluster's nodes disagree on who serves a slot"))
    }

    /// Gives the reply of each call, without those of ASKING and SCRIPT LOAD.
    async fn send_batch(
        &self,
        to: &Address,
        batch: &[PendingCall],
        calls: &[(u16, Cmd)],
        script_load: Option<Cmd>,
    ) -> io::Result<Vec<Value>> {
        let mut pipeline = Pipeline::with_capacity(batch.len());
        let loads_script = script_load.is_some();
        if let Some(command) = script_load {
            pipeline.add_command(command);
        }
        for pending in batch {
            if pending.is_asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(calls[pending.index].1.clone());
        }
        let mut replies = self.send(to, &pipeline).await?.into_iter();
        if loads_script && let Some(Value::ServerError(error)) = replies.next() {
            return Err(self.refusal(to, &error_text(&error)));
        }
        Ok(batch.iter().filter_map(|pending| replies.nth(pending.is_asking.into())).collect())
    }

    /// Sends a command that has keys, or is about them.
    async fn send(&self, to: &Address, pipeline: &Pipeline) -> io::Result<Vec<Value>> {
        let Some(shard) = self.shards.get(to) else { return self.send_even_if_down(to, pipeline).await };
        tokio::select! {
            biased;
            cause = shard.down() => Err(cause),
            replies = self.send_even_if_down(to, pipeline) => replies,
        }
    }

    async fn send_even_if_down(&self, to: &Address, pipeline: &Pipeline) -> io::Result<Vec<Value>> {
        tokio::select! {
            biased;
            cause = self.broken() => Err(cause),
            replies = self.primaries.send(to, pipeline) => replies.map_err(|cause| self.lose(to, cause)),
        }
    }

    /// The connection to a server has failed. Returns the cause.
    fn lose(&self, server: &Address, cause: io::Error) -> io::Error {
        if *server == self.home { self.fail(cause) } else { self.mark_down(server, cause) }
    }

    /// A server takes no keys at present. Outside a cluster, or if it has joined lately, that breaks the link.
    fn mark_down(&self, server: &Address, cause: io::Error) -> io::Error {
        let Some(shard) = self.shards.get(server).filter(|_| self.is_cluster()) else {
            return self.fail(cause);
        };
        shard.mark_down(&cause);
        cause
    }

    /// Explains a server's error, and stops using the server if it is no longer a working primary.
    fn refusal(&self, from: &Address, text: &str) -> io::Error {
        match text.split(' ').next().unwrap_or_default() {
            "READONLY" => self.fail(from.error("it is a replica, not a primary")),
            "LOADING" | "MASTERDOWN" => self.fail(from.error(text)),
            "CLUSTERDOWN" => self.mark_down(from, from.error(text)),
            "NOAUTH" => from.error("it wants a password, and the URL has none"),
            "MOVED" | "ASK" => from.error("it is part of a cluster, which needs redis+cluster://"),
            _ => from.error(text),
        }
    }

    fn is_cluster(&self) -> bool {
        self.primaries.deployment.is_cluster()
    }

    pub fn owner_of(&self, slot: u16) -> io::Result<Address> {
        let map = self.map.read();
        let range = map.get(map.partition_point(|range| *range.slots.end() < slot));
        let range = range.filter(|range| range.slots.contains(&slot));
        range
            .map(|range| range.primary.clone())
            .ok_or_else(|| io::Error::other(format!("slot {slot} is not served")))
    }

    /// A move may be a failover, and nothing must be read from the new primary before that is known. So it asks
    /// the old one at once, and does not wait for the watcher.
    async fn learn_of_move(&self, slot: u16, from: &Address, to: &Address) -> io::Result<()> {
        let mut map_time = self.map_time.lock().await;
        if self.owner_of(slot)? == *to {
            return Ok(());
        }
        let map = topology::ask_member(&self.primaries, from).await;
        *map_time = Instant::now();
        map.and_then(|map| self.adopt(map)).map_err(|cause| self.fail(cause))
    }

    /// A failover takes every slot from a primary, and a migration that leaves it some loses nothing.
    fn adopt(&self, map: Vec<SlotRange>) -> io::Result<()> {
        let primaries = primaries_of(&map);
        if let Some(replaced) = self.primaries().difference(&primaries).next() {
            return Err(replaced.error("it is no longer a primary"));
        }
        if let Some(home) = primaries.range(..&self.home).find(|&new| !self.shards.contains_key(new)) {
            return Err(home.error("it has joined, and carries the fleet's messages from now on"));
        }
        *self.map.write() = map;
        Ok(())
    }

    async fn take_lookup(&self, lookup: Lookup) -> io::Result<()> {
        let map_time = self.map_time.lock().await;
        // It may be older than the map, and would then undo a move or look like a failover.
        if lookup.started_at < *map_time {
            return Ok(());
        }
        match lookup.ranges {
            Ok(map) => self.adopt(map),
            // Sentinels that are all down replace nobody, and the primary works without them.
            Err(_) if !self.is_cluster() => Ok(()),
            Err(cause) => Err(io::Error::other(cause)),
        }
    }

    async fn try_primaries(&self, primaries: impl IntoIterator<Item = Address>) -> io::Result<()> {
        if !self.is_cluster() {
            // A write that changes nothing detects a demoted server, with no right to administer it. In a
            // cluster, the map does.
            return self.ask(&self.home, Cmd::del(&self.probe)).await.map(drop);
        }
        join_all(primaries.into_iter().map(|primary| self.try_shard(primary))).await;
        if self.is_broken() { Err(self.broken().await) } else { Ok(()) }
    }

    /// Marks the shard as up or down, or breaks the link.
    async fn try_shard(&self, address: Address) {
        let shard = self.shards.get(&address);
        let was_down = shard.is_some_and(|shard| !shard.is_up());
        let mut probing = pin!(self.probe_shard(&address, shard.filter(|_| was_down)));
        // The probe goes on, since only its failure replaces a connection that is dead.
        let probed = match timeout(SHARD_SILENCE, &mut probing).await {
            Ok(probed) => probed,
            Err(_) => {
                if let Some(shard) = shard.filter(|_| address != self.home) {
                    shard.mark_down(&address.error(format_args!("no answer within {SHARD_SILENCE:?}")));
                }
                probing.await
            }
        };
        match (probed, shard) {
            (Ok(()), Some(shard)) if was_down => shard.mark_up(&address),
            (Ok(()), _) => {}
            (Err(cause), _) if address < self.home && !is_dead(&cause) => _ = self.fail(cause),
            (Err(cause), _) => _ = self.mark_down(&address, cause),
        }
    }

    /// Succeeds if it takes keys. One that is `returning` must also be the run that it was.
    async fn probe_shard(&self, address: &Address, returning: Option<&Shard>) -> io::Result<()> {
        let info = self.ask(address, redis::cmd("CLUSTER").arg("INFO").clone()).await?;
        let info: String = redis::from_redis_value(info).unwrap_or_default();
        if *address < self.home {
            return Err(address.error("it is back, and carries the fleet's messages from now on"));
        }
        if *address == self.home && !topology::is_in_majority(&info) {
            return Err(self.fail(address.error("the cluster is down")));
        }
        if let Some(shard) = returning {
            let run = Run::ask(&self.primaries, address).await.map_err(|cause| self.lose(address, cause))?;
            if run.is_none() || run != shard.run {
                return Err(self.fail(address.error("it has restarted, or may have")));
            }
        }
        if topology::is_serving(&info) { Ok(()) } else { Err(address.error("the cluster is down")) }
    }
}

/// Whether the server's machine says that nothing listens there.
fn is_dead(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::ConnectionRefused
}

fn primaries_of(map: &[SlotRange]) -> BTreeSet<Address> {
    map.iter().map(|range| range.primary.clone()).collect()
}

/// Held by the task that checks a link. It breaks the link if that task dies, since a failover would go unnoticed.
struct HealthCheck(Weak<Link>);

impl Drop for HealthCheck {
    fn drop(&mut self) {
        if let Some(link) = self.0.upgrade() {
            link.fail(io::Error::other("the task that watches the servers has stopped"));
        }
    }
}

impl HealthCheck {
    /// Ends when the link is broken or dropped. A slow probe must not delay the news of a failover, so the two
    /// loops run side by side.
    async fn run(self, topology: TopologyWatch) {
        tokio::select! {
            () = self.follow_topology(topology) => {}
            () = self.probe_primaries() => {}
        }
    }

    fn link(&self) -> Option<Arc<Link>> {
        self.0.upgrade().filter(|link| !link.is_broken())
    }

    async fn follow_topology(&self, mut topology: TopologyWatch) {
        loop {
            let lookup = topology.next().await;
            let Some(link) = self.link() else { return };
            if let Err(cause) = link.take_lookup(lookup).await {
                link.fail(cause);
            }
        }
    }

    async fn probe_primaries(&self) {
        loop {
            sleep(PROBE_PERIOD).await;
            let Some(link) = self.link() else { return };
            if let Err(cause) = link.try_primaries(link.primaries()).await {
                link.fail(cause);
            }
        }
    }
}
