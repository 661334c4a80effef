//! One unbroken stretch of contact with a deployment.
//!
//! While a link lasts, no acknowledged write can have been lost. So it never mends itself: it breaks when a
//! connection to any primary fails, which a restart causes too, and when any primary is replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::RwLock;
use redis::{Cmd, Pipeline, Value};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use super::pool::{Pool, words_of};
use super::room::{Admission, Room};
use super::script::{self, Names};
use super::{Address, Deployment, SlotRange, topology};

/// How often the primaries are looked up and tried.
const PATROL: Duration = Duration::from_millis(500);
/// Redirections and reloads of the script that one command may take.
const MOST_ROUNDS: usize = 8;

pub(super) struct Link {
    /// The primary that carries all messages. A cluster would pass them on, but loses them silently.
    pub home: Address,
    primaries: Pool,
    /// Asks where the primaries are, and may reconnect freely. It is locked while the map is renewed.
    scouts: Mutex<Pool>,
    map: RwLock<Vec<SlotRange>>,
    rooms: parking_lot::Mutex<BTreeMap<Address, Arc<Room>>>,
    /// A key that never exists.
    probe: String,
    breakage: watch::Sender<Option<String>>,
}

/// A command of a batch that has no reply yet.
struct Errand {
    index: usize,
    is_asking: bool,
}

impl Link {
    pub async fn open(deployment: &Deployment, names: &Names) -> io::Result<Arc<Self>> {
        let scouts = Pool::new(deployment.clone());
        let map = topology::locate(&scouts).await?;
        let link = Arc::new(Self {
            home: primaries_of(&map).pop_first().expect("a map has a range"),
            primaries: Pool::new(deployment.clone()),
            scouts: Mutex::new(scouts),
            map: RwLock::new(map),
            rooms: Default::default(),
            probe: names.of("probe"),
            breakage: watch::Sender::new(None),
        });
        link.try_primaries().await?;
        tokio::spawn(patrol(Patrolled(Arc::downgrade(&link))));
        Ok(link)
    }

    pub fn is_broken(&self) -> bool {
        self.breakage.borrow().is_some()
    }

    /// Waits until it breaks, and gives the cause.
    pub async fn broken(&self) -> io::Error {
        let mut breakage = self.breakage.subscribe();
        let cause = breakage.wait_for(Option::is_some).await.expect("the link holds the sender");
        io::Error::other(cause.clone().unwrap_or_default())
    }

    /// Breaks it, and hands the cause back.
    pub fn sever(&self, cause: io::Error) -> io::Error {
        self.breakage.send_modify(|first| _ = first.get_or_insert_with(|| cause.to_string()));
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
            Value::ServerError(error) => Err(self.refusal(primary, &words_of(&error))),
            reply => Ok(reply),
        }
    }

    /// Runs calls of the script, each where its slot is, in one pipeline for each primary. A call has no reply if
    /// its keys are divided by a migration.
    pub async fn run(&self, calls: &[(u16, Cmd)]) -> io::Result<Vec<Option<Value>>> {
        let mut replies = vec![None; calls.len()];
        let mut round = BTreeMap::<Address, Vec<Errand>>::new();
        for (index, (slot, _)) in calls.iter().enumerate() {
            round.entry(self.owner_of(*slot)?).or_default().push(Errand { index, is_asking: false });
        }
        for number in 0..MOST_ROUNDS {
            // Later rounds are rare, and their server may well not know the script.
            let sending = round.iter().map(|(to, errands)| self.deliver(to, errands, calls, number > 0));
            let answers = try_join_all(sending).await?;
            for ((from, errands), answers) in std::mem::take(&mut round).into_iter().zip(answers) {
                for (errand, answer) in errands.into_iter().zip(answers) {
                    let Value::ServerError(error) = answer else {
                        replies[errand.index] = Some(answer);
                        continue;
                    };
                    let target = error.details().and_then(|text| from.redirected(text.split_once(' ')?.1));
                    let (to, is_asking) = match (error.code(), target.filter(|_| self.is_cluster())) {
                        ("TRYAGAIN", _) => continue,
                        ("NOSCRIPT", _) => (from.clone(), errand.is_asking),
                        ("ASK", Some(target)) => (target, true),
                        ("MOVED", Some(target)) => {
                            self.learn_of_move(calls[errand.index].0, &from, &target).await?;
                            (target, false)
                        }
                        _ => return Err(self.refusal(&from, &words_of(&error))),
                    };
                    round.entry(to).or_default().push(Errand { is_asking, ..errand });
                }
            }
            if round.is_empty() {
                return Ok(replies);
            }
        }
        Err(io::Error::other("the cluster's nodes disagree on who serves a slot"))
    }

    /// Gives the reply of each errand's own command.
    async fn deliver(
        &self,
        to: &Address,
        errands: &[Errand],
        calls: &[(u16, Cmd)],
        loads_script: bool,
    ) -> io::Result<Vec<Value>> {
        let mut pipeline = Pipeline::with_capacity(errands.len());
        if loads_script {
            pipeline.add_command(script::load());
        }
        for errand in errands {
            if errand.is_asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(calls[errand.index].1.clone());
        }
        let mut replies = self.send(to, &pipeline).await?.into_iter();
        if loads_script && let Some(Value::ServerError(error)) = replies.next() {
            return Err(self.refusal(to, &words_of(&error)));
        }
        Ok(errands.iter().filter_map(|errand| replies.nth(errand.is_asking.into())).collect())
    }

    async fn send(&self, to: &Address, pipeline: &Pipeline) -> io::Result<Vec<Value>> {
        tokio::select! {
            biased;
            cause = self.broken() => Err(cause),
            replies = self.primaries.send(to, pipeline) => replies.map_err(|cause| self.sever(cause)),
        }
    }

    /// Explains a server's error, and breaks the link if the server is no longer a working primary.
    fn refusal(&self, from: &Address, words: &str) -> io::Error {
        match words.split(' ').next().unwrap_or_default() {
            "READONLY" => self.sever(from.blame("it is a replica, not a primary")),
            "LOADING" | "MASTERDOWN" | "CLUSTERDOWN" => self.sever(from.blame(words)),
            "NOAUTH" => from.blame("it wants a password, and the URL has none"),
            "MOVED" | "ASK" => from.blame("it is part of a cluster, which needs redis+cluster://"),
            _ => from.blame(words),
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

    /// A move may be a failover, and nothing must be read from the new primary before that is known.
    async fn learn_of_move(&self, slot: u16, from: &Address, to: &Address) -> io::Result<()> {
        let scouts = self.scouts.lock().await;
        if self.owner_of(slot)? == *to {
            return Ok(());
        }
        let map = topology::ask_member(&scouts, from).await;
        map.and_then(|map| self.adopt(map)).map_err(|cause| self.sever(cause))
    }

    /// A failover takes every slot from a primary, and a migration that leaves it some loses nothing.
    fn adopt(&self, map: Vec<SlotRange>) -> io::Result<()> {
        let primaries = primaries_of(&map);
        if let Some(deposed) = self.primaries().difference(&primaries).next() {
            return Err(deposed.blame("it is no longer a primary"));
        }
        if let Some(home) = primaries.first().filter(|&home| *home != self.home) {
            return Err(home.blame("it has joined, and carries the fleet's messages from now on"));
        }
        *self.map.write() = map;
        Ok(())
    }

    async fn look_up_primaries(&self) -> io::Result<()> {
        let scouts = self.scouts.lock().await;
        match topology::locate(&scouts).await {
            Ok(map) => self.adopt(map),
            // Sentinels that are all down replace nobody, and the primary works without them.
            Err(_) if !self.is_cluster() => Ok(()),
            Err(cause) => Err(cause),
        }
    }

    async fn try_primaries(&self) -> io::Result<()> {
        // A write that changes nothing finds out a demoted server, with no right to administer it. In a
        // cluster, the map does.
        let probe = if self.is_cluster() { redis::cmd("PING") } else { Cmd::del(&self.probe) };
        try_join_all(self.primaries().iter().map(|primary| self.ask(primary, probe.clone()))).await.map(drop)
    }
}

fn primaries_of(map: &[SlotRange]) -> BTreeSet<Address> {
    map.iter().map(|range| range.primary.clone()).collect()
}

/// Breaks the link if its patrol dies, since a failover would go unnoticed.
struct Patrolled(Weak<Link>);

impl Drop for Patrolled {
    fn drop(&mut self) {
        if let Some(link) = self.0.upgrade() {
            link.sever(io::Error::other("the task that watches the servers has stopped"));
        }
    }
}

async fn patrol(link: Patrolled) {
    loop {
        sleep(PATROL).await;
        let Some(link) = link.0.upgrade().filter(|link| !link.is_broken()) else { return };
        if let Err(cause) = tokio::try_join!(link.look_up_primaries(), link.try_primaries()) {
            link.sever(cause);
        }
    }
}
