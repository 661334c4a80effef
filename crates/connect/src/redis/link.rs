//! The shared tier's connections to a deployment, from their opening to the first failure.
//!
//! While a link lasts, no acknowledged write can have been lost. So it never reconnects: it breaks when a
//! connection to any primary fails, which a restart causes too, and when any primary is replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::RwLock;
use redis::{Cmd, Pipeline, Value};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

use super::pool::{Pool, error_text};
use super::room::{Admission, Room};
use super::script::{self, Names};
use super::{Address, Deployment, Lookup, SlotRange, TopologyWatch, topology};

/// How often the link's connection to each primary is tried.
const PROBE_PERIOD: Duration = Duration::from_millis(500);
/// Redirections and reloads of the script that one command may take.
const MAX_ROUNDS: usize = 8;

pub(super) struct Link {
    /// The primary that carries all messages. A cluster would pass them on, but loses them silently.
    pub home: Address,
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
    pub async fn open(deployment: &Deployment, names: &Names) -> io::Result<Arc<Self>> {
        // The watcher's latest lookup may be from before the failover that broke the last link.
        let map = topology::locate(&Pool::new(deployment.clone())).await?;
        let link = Arc::new(Self {
            home: primaries_of(&map).pop_first().expect("a map has a range"),
            primaries: Pool::new(deployment.clone()),
            map_time: Mutex::new(Instant::now()),
            map: RwLock::new(map),
            rooms: Default::default(),
            probe: names.of("probe"),
            failure: watch::Sender::new(None),
        });
        link.try_primaries().await?;
        tokio::spawn(HealthCheck(Arc::downgrade(&link)).run(deployment.watch_topology()));
        Ok(link)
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
            let info = self.ask(primary, redis::cmd("INFO").arg("memory").clone()).await;
            redis::from_redis_value(info.ok()?).ok()
        };
        room.admit(lengths, memory).await
    }

    /// Runs one command on one primary.
    pub async fn ask(&self, primary: &Address, command: Cmd) -> io::Result<Value> {
        match self.send(primary, redis::pipe().add_command(command)).await?.remove(0) {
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

    async fn send(&self, to: &Address, pipeline: &Pipeline) -> io::Result<Vec<Value>> {
        tokio::select! {
            biased;
            cause = self.broken() => Err(cause),
            replies = self.primaries.send(to, pipeline) => replies.map_err(|cause| self.fail(cause)),
        }
    }

    /// Explains a server's error, and breaks the link if the server is no longer a working primary.
    fn refusal(&self, from: &Address, text: &str) -> io::Error {
        match text.split(' ').next().unwrap_or_default() {
            "READONLY" => self.fail(from.error("it is a replica, not a primary")),
            "LOADING" | "MASTERDOWN" | "CLUSTERDOWN" => self.fail(from.error(text)),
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
        if let Some(home) = primaries.first().filter(|&home| *home != self.home) {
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

    async fn try_primaries(&self) -> io::Result<()> {
        // A write that changes nothing detects a demoted server, with no right to administer it. In a
        // cluster, the map does.
        let probe = if self.is_cluster() { redis::cmd("PING") } else { Cmd::del(&self.probe) };
        try_join_all(self.primaries().iter().map(|primary| self.ask(primary, probe.clone()))).await.map(drop)
    }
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
            if let Err(cause) = link.try_primaries().await {
                link.fail(cause);
            }
        }
    }
}
