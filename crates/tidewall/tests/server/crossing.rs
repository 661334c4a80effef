//! Reloads, slow scripts, eviction, expiry, snapshots and loads at once, on several threads, against a model.
//!
//! Each client draws its commands from a seed, and has keys of its own, whose replies the model knows exactly. What
//! they share is checked by invariants: the accounts add up, and a row is never older than a flag that followed its DEL.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::SystemTime;

use fastrand::Rng;
use tidewall_testkit::{Client, HttpOrigin, Node, Reply, Response};

use crate::rig::{Talk, builder};

const CLIENTS: usize = 4;
const STEPS: usize = 1200;
const ACCOUNTS: [&str; 4] = ["view:account-a", "view:account-b", "account:c", "account:d"];
/// Spins for `ARGV[2]` microseconds between its two writes, which is often past the timeout.
const TRANSFER: &str = "redis.call('DECRBY', KEYS[1], ARGV[1])
    local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end
    local start = now() while now() - start < tonumber(ARGV[2]) do end
    redis.call('SET', 'ballast:' .. start, string.rep('x', 20000), 'EX', 3600)
    return redis.call('INCRBY', KEYS[2], ARGV[1])";
const READ_ROW: &str = "return redis.call('MGET', ARGV[1], KEYS[1])";

/// The version of each client's row at the origin.
type Versions = Arc<[AtomicU64; CLIENTS]>;

fn config(origin: &HttpOrigin, rng: &mut Rng) -> String {
    let mut text = format!(
        "[origins.site]\nurl = '{}'\ntimeout = '60s'\n\
         [sources.row]\nkey = 'row:{{id}}'\norigin = 'site'\npath = '/{{id}}'\nttl = '{}ms'\n",
        origin.url(),
        rng.choice([5, 50, 60_000]).unwrap()
    );
    if rng.u8(..4) > 0 {
        text += &format!("[sources.view]\nkey = 'view:{{id}}'\nlease = '{}s'\njitter = 0.0\n", rng.u8(1..4));
    }
    text
}

fn now_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn number(reply: &Reply) -> i64 {
    if *reply == Reply::Nil { 0 } else { reply.text().parse().unwrap() }
}

/// Sends the commands, and again for as long as a slow script has any refused. Gives the last reply.
fn insist(client: &mut Client, commands: &[&[&str]]) -> Reply {
    loop {
        let mut replies = client.pipeline(commands.iter().copied());
        if !replies.iter().any(|reply| matches!(reply, Reply::Error(why) if why.contains("BUSY Redis"))) {
            return replies.pop().unwrap();
        }
    }
}

fn balance(client: &mut Client) -> i64 {
    insist(client, &[&[&["MGET"][..], &ACCOUNTS].concat()]).items().iter().map(number).sum()
}

/// One client and its model. Its keys have no TTL, so the policy spares them.
struct Actor {
    id: usize,
    client: Client,
    rng: Rng,
    versions: Versions,
    texts: BTreeMap<String, String>,
    queue: VecDeque<String>,
    /// The deadline of its one brief key, in Unix milliseconds.
    brief_until: i64,
}

impl Actor {
    fn ask(&mut self, command: &[&str]) -> Reply {
        insist(&mut self.client, &[command])
    }

    fn own_key(&mut self) -> String {
        format!("{}:{}-{}", self.rng.choice(["view", "plain"]).unwrap(), self.id, self.rng.u8(..20))
    }

    fn step(&mut self, step: usize) {
        match self.rng.u8(..12) {
            0 | 1 => self.write_text(step),
            2 => self.read_text(),
            3 => self.use_queue(step),
            4 | 5 => self.transfer(),
            6 => self.change_row(),
            7 | 8 => self.read_row(),
            9 => self.expire(),
            10 => _ = self.ask(&["STRLEN", &format!("row:wide{step}")]).int(),
            _ => {
                let key = format!("ballast:{}-{step}", self.id);
                assert_eq!(self.ask(&["SET", &key, &"x".repeat(30_000), "EX", "3600"]), Reply::ok());
            }
        }
    }

    fn write_text(&mut self, step: usize) {
        let key = self.own_key();
        if self.rng.u8(..4) == 0 {
            assert_eq!(self.ask(&["DEL", &key]).int(), i64::from(self.texts.remove(&key).is_some()), "{key}");
        } else {
            assert_eq!(self.ask(&["SET", &key, &step.to_string()]), Reply::ok());
            self.texts.insert(key, step.to_string());
        }
    }

    /// By MGET, since a GET that misses would take a lease.
    fn read_text(&mut self) {
        let key = self.own_key();
        let expected = self.texts.get(&key).map_or(Reply::Nil, Reply::bulk);
        assert_eq!(self.ask(&["MGET", &key]).items(), [expected], "{key}");
    }

    fn use_queue(&mut self, step: usize) {
        let key = format!("view:queue-{}", self.id);
        if self.rng.bool() {
            self.queue.push_back(step.to_string());
            assert_eq!(self.ask(&["RPUSH", &key, &step.to_string()]).int(), self.queue.len() as i64);
        } else {
            assert_eq!(self.ask(&["LPOP", &key]), self.queue.pop_front().map_or(Reply::Nil, Reply::bulk));
        }
    }

    fn transfer(&mut self) {
        let [from, to] = [(); 2].map(|()| self.rng.choice(ACCOUNTS).unwrap());
        if self.rng.bool() {
            let commands = [&["MULTI"][..], &["DECRBY", from, "7"], &["INCRBY", to, "7"], &["EXEC"]];
            let reply = insist(&mut self.client, &commands);
            assert!(reply.items().iter().all(|reply| matches!(reply, Reply::Int(_))), "{reply:?}");
        } else {
            let micros = if self.rng.u8(..12) == 0 { "40000" } else { "0" };
            match self.ask(&["EVAL", TRANSFER, "2", from, to, "7", micros]) {
                // The machine held it up for the whole timeout before its first write.
                Reply::Error(why) => assert!(why.contains("it wrote nothing"), "{why}"),
                balance => _ = balance.int(),
            }
        }
        assert_eq!(balance(&mut self.client), 0);
    }

    fn change_row(&mut self) {
        let version = self.versions[self.id].fetch_add(1, SeqCst) + 1;
        self.ask(&["DEL", &format!("row:{}", self.id)]).int();
        assert_eq!(self.ask(&["SET", &format!("flag:{}", self.id), &version.to_string()]), Reply::ok());
    }

    fn read_row(&mut self) {
        let owner = self.rng.usize(..CLIENTS);
        let flag = &format!("flag:{owner}");
        let row = &format!("row:{owner}");
        let cold = &format!("row:wide{}", self.rng.u32(..));
        let reply = match self.rng.bool() {
            true => insist(
                &mut self.client,
                &[&["MULTI"], &["GET", flag], &["GET", row], &["STRLEN", cold], &["EXEC"]],
            ),
            false => self.ask(&["EVAL", READ_ROW, "2", row, cold, flag]),
        };
        // A row that changes faster than it loads is an error, and so is a script that the machine held up.
        if let Reply::Array(items) = &reply
            && items[1].error_code().is_none()
        {
            assert!(number(&items[1]) >= number(&items[0]), "row {owner} is older than its flag: {items:?}");
        } else {
            let text = format!("{reply:?}");
            assert!(text.contains("cannot be loaded inside") || text.contains("it wrote nothing"), "{text}");
        }
    }

    fn expire(&mut self) {
        let key = format!("view:brief-{}", self.id);
        let has_expired = now_millis() > self.brief_until;
        let exists = self.ask(&["EXISTS", &key]).int() == 1;
        assert!(!(exists && has_expired), "{key} outlived its deadline");
        self.brief_until = now_millis() + self.rng.i64(1..100);
        assert_eq!(self.ask(&["SET", &key, "v", "PXAT", &self.brief_until.to_string()]), Reply::ok());
    }
}

/// Reloads and saves until told to stop, and gives the last few snapshots.
fn disturb(node: &Node, origin: &HttpOrigin, mut rng: Rng, is_done: &AtomicBool) -> Vec<Vec<u8>> {
    let mut client = node.client();
    let mut snapshots = VecDeque::new();
    for round in 0..500 {
        std::fs::write(node.folder().join("tidewall.toml"), config(origin, &mut rng)).unwrap();
        assert_eq!(insist(&mut client, &[&["TW.RELOAD"]]), Reply::ok());
        if round % 4 == 0 {
            assert_eq!(insist(&mut client, &[&["SAVE"]]), Reply::ok());
            snapshots.push_front(std::fs::read(node.folder().join("dump.rdb")).unwrap());
            snapshots.truncate(3);
        }
        if is_done.load(SeqCst) {
            break;
        }
    }
    snapshots.into()
}

fn cross(seed: u64) {
    let versions = Versions::default();
    let served = Arc::clone(&versions);
    let origin = HttpOrigin::start(move |request| match request.path[1..].parse::<usize>() {
        Ok(owner) => Response::ok(served[owner].load(SeqCst).to_string()),
        Err(_) => Response::ok(vec![b'v'; 20_000]),
    });
    let mut rng = Rng::with_seed(seed);
    let flags = "--threads 4 --maxmemory 12mb --maxmemory-policy volatile-lru --script-timeout 20ms";
    let node = builder().flags(flags.split(' ')).config(config(&origin, &mut rng)).start();
    let mut actors: Vec<_> = (0..CLIENTS)
        .map(|id| Actor {
            id,
            client: node.client(),
            rng: rng.fork(),
            versions: Arc::clone(&versions),
            texts: BTreeMap::new(),
            queue: VecDeque::new(),
            brief_until: 0,
        })
        .collect();
    let is_done = AtomicBool::new(false);
    let snapshots = std::thread::scope(|scope| {
        let disturber = scope.spawn(|| disturb(&node, &origin, rng, &is_done));
        let running: Vec<_> = actors
            .iter_mut()
            .map(|actor| scope.spawn(|| (0..STEPS).for_each(|step| actor.step(step))))
            .collect();
        let outcomes: Vec<_> = running.into_iter().map(|actor| actor.join()).collect();
        is_done.store(true, SeqCst);
        assert!(outcomes.iter().all(Result::is_ok), "seed {seed}");
        disturber.join().unwrap()
    });

    let mut client = node.client();
    assert!(client.figure("evicted_keys") > 0 && client.figure("expired_keys") > 0);
    client.check("SAVE => +OK");
    node.kill();
    node.start_again();
    let mut client = node.client();
    for (key, text) in actors.iter().flat_map(|actor| &actor.texts) {
        assert_eq!(client.call(["GET", key]).text(), text);
    }
    for snapshot in snapshots {
        let restored = builder();
        std::fs::write(restored.folder().join("dump.rdb"), snapshot).unwrap();
        assert_eq!(balance(&mut restored.start().client()), 0);
    }
}

#[test]
fn features_that_cross_agree_with_the_model() {
    for seed in [1, 2] {
        cross(seed);
    }
}
