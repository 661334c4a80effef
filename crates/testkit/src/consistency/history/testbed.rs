//! A primary and its replica, two nodes that share a Redis, and the faults that a run injects.

use std::path::Path;
use std::thread::sleep;

use fastrand::Rng;
use parking_lot::{Mutex, RwLock};

use super::reader::Reader;
use super::writer::{self, WRITERS, Zone};
use super::{Fault, Layout, Tally};
use crate::{Database, Engine, Node, Proxy, Redis, eventually};

/// Each source's name, and the settings that are its own.
const SOURCES: [(&str, &str); 3] = [
    ("product", "table = 'products'\ncolumns = ['version']"),
    ("entry", "table = 'entries'\ncolumns = ['version']\nbloom = true"),
    (
        "cart",
        "query = '''SELECT p.version FROM carts c JOIN orders o ON o.id = c.order_id
                    JOIN products p ON p.id = o.product_id WHERE c.id = {id}'''",
    ),
];
const CONSISTENCIES: [&str; 2] = ["eventual", "strict"];

pub(super) struct Testbed {
    pub nodes: [Node; 2],
    /// Each node's way to the primary.
    proxies: [Proxy; 2],
    _redis: Redis,
    engine: Engine,
    primary: Database,
    replica: Database,
    pub written_url: RwLock<String>,
    pub acknowledged: [Mutex<Zone>; WRITERS],
    pub tally: Mutex<Tally>,
}

impl Testbed {
    pub fn start(engine: Engine, layout: Layout, binary: &Path) -> Self {
        let primary = engine.start_with_change_log();
        let replica = primary.start_replica();
        primary.sql(&writer::schema());
        if engine == Engine::Postgres {
            primary.sql("ALTER TABLE orders REPLICA IDENTITY FULL; ALTER TABLE carts REPLICA IDENTITY FULL");
        }
        replica.catch_up_with(&primary);
        let redis = Redis::start();
        let proxies = [(); 2].map(|()| Proxy::start(primary.port()));
        let nodes = proxies.each_ref().map(|proxy| {
            let name = primary.url_through(proxy.port());
            let urls = match layout {
                Layout::Replica => format!("url = '{}'\nchanges-url = '{name}'", replica.url()),
                Layout::OneName => format!("url = '{name}'"),
            };
            Node::builder(binary).flags(["--threads", "2"]).config(config(&urls, &redis.url())).start()
        });
        Self {
            nodes,
            proxies,
            _redis: redis,
            engine,
            written_url: RwLock::new(primary.url()),
            primary,
            replica,
            acknowledged: std::array::from_fn(|number| Mutex::new(Zone::new(number))),
            tally: Mutex::default(),
        }
    }

    /// Returns once the nodes have recovered.
    pub fn inject(&self, fault: Fault, random: &mut Rng) {
        let chosen = random.usize(..2);
        match fault {
            Fault::ReplicaLag(length) => {
                self.replica.pause_replay();
                sleep(length);
                self.replica.resume_replay();
            }
            Fault::Cut => self.proxies[chosen].cut(),
            Fault::Delay(length) => {
                self.proxies[chosen].hang();
                sleep(length);
                self.proxies[chosen].resume();
            }
            Fault::Stall(length) => {
                self.nodes[chosen].pause();
                sleep(length);
                self.nodes[chosen].resume();
            }
            Fault::Freeze => self.freeze(chosen, random),
            Fault::Switchover => self.switch_over(),
        }
        eventually("both nodes pass a barrier and are ready", || {
            self.nodes.iter().all(|node| {
                let mut client = node.client();
                client.call(["TW.SYNC"]).error_code().is_none()
                    && client.info("shield", "shield_ready").as_deref() == Some("1")
            })
        });
    }

    fn freeze(&self, chosen: usize, random: &mut Rng) {
        let mut reader = Reader::new(self, random.fork());
        self.nodes[chosen].pause();
        reader.read_from_frozen(chosen, || self.nodes[chosen].resume());
    }

    /// The old primary stays up, and so do the nodes' connections to it.
    fn switch_over(&self) {
        let mut url = self.written_url.write();
        self.replica.catch_up_with(&self.primary);
        if self.engine == Engine::Postgres {
            self.primary.sql("ALTER SYSTEM SET default_transaction_read_only = on");
            self.primary.sql("SELECT pg_reload_conf()");
            eventually("the old primary is read-only", || {
                self.primary.sql("SHOW default_transaction_read_only")[0][0] == "on"
            });
        } else {
            self.primary.sql("SET GLOBAL read_only = 1");
        }
        self.replica.promote();
        for proxy in &self.proxies {
            proxy.redirect(self.replica.port());
        }
        *url = self.replica.url();
    }

    pub fn tally(&self) -> Tally {
        let mut from_memory = 0;
        let mut loaded = 0;
        for node in &self.nodes {
            for source in node.client().call(["TW.SOURCES"]).items() {
                let sum = |fields: &[&str]| -> i64 {
                    fields.iter().map(|field| source.field(field).expect("a counter").int()).sum()
                };
                from_memory += sum(&["hit", "null", "gated"]);
                loaded += sum(&["loaded", "joined"]);
            }
        }
        let share_from_memory = from_memory as f64 / (from_memory + loaded) as f64;
        Tally { share_from_memory, ..self.tally.lock().clone() }
    }
}

/// Nothing expires during a run, so a missed invalidation cannot heal by itself.
fn config(urls: &str, redis_url: &str) -> String {
    let mut text = format!("[shared]\nurl = '{redis_url}'\n[origins.shop]\n{urls}\nfollow-changes = true\n");
    for consistency in CONSISTENCIES {
        for (name, settings) in SOURCES {
            text += &format!(
                "[sources.{consistency}-{name}]
                key = '{consistency}-{name}:{{id:int}}'
                origin = 'shop'
                {settings}
                format = 'value'
                consistency = '{consistency}'
                ttl = '10h'
                null-ttl = '10h'
                stale-if-error = '10h'
                audit = 0\n"
            );
        }
    }
    text
}
