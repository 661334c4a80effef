//! The servers: a lone node and a fleet of two, over the same two databases.

use std::path::PathBuf;
use std::time::Instant;

use fastrand::Rng;
use tidewall_testkit::{Client, Engine, Node, Redis, Reply};

use super::events::{Event, EventCounts};
use super::outage::Outages;
use super::rows::Table;

pub const LONE: usize = 0;
pub const NODES: [&str; 3] = ["lone node", "fleet node 1", "fleet node 2"];

/// Keys without a TTL are never evicted, so the model can insist on them.
const LONE_SERVER: &str = "
[server]
threads = 2
maxmemory = '48mb'
maxmemory-policy = 'volatile-lru'
notify-keyspace-events = 'Exe'
";
const FLEET_SERVER: &str = "
[server]
threads = 2
maxmemory = '8mb'
maxmemory-policy = 'allkeys-adaptive'
";
const LEASES: &str = "
[sources.page]
key = 'page:{name}'
lease = '10s'
";

/// A node with `[shared]` forwards ordinary keys, so only a lone one holds them itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Lone,
    Fleet,
}

impl Side {
    pub fn of(node: usize) -> Self {
        if node == LONE { Self::Lone } else { Self::Fleet }
    }

    pub fn any_node(self, rng: &mut Rng) -> usize {
        match self {
            Self::Lone => LONE,
            Self::Fleet => rng.usize(LONE + 1..NODES.len()),
        }
    }
}

pub struct Testbed {
    pub binary: PathBuf,
    pub nodes: [Node; NODES.len()],
    pub tables: [Table; 2],
    pub redis: Redis,
    pub redis_outages: Outages,
    pub events: EventCounts,
}

impl Testbed {
    pub fn start(binary: PathBuf) -> Self {
        let tables = Engine::ALL.map(Table::create);
        let redis = Redis::start_with(&["--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"]);
        let sources = tables.iter().map(Table::config).collect::<String>() + LEASES;
        let lone = format!("{LONE_SERVER}{sources}");
        let fleet = format!("{FLEET_SERVER}{sources}[shared]\nurl = '{}'\n", redis.url());
        let nodes = [&lone, &fleet, &fleet].map(|config| Node::builder(&binary).config(config).start());
        Self {
            binary,
            nodes,
            tables,
            redis,
            redis_outages: Outages::default(),
            events: EventCounts::default(),
        }
    }

    /// A connection to each node.
    pub fn clients(&self) -> [Client; NODES.len()] {
        self.nodes.each_ref().map(Node::client)
    }

    /// Whether the Redis that holds this side's ordinary keys has been away at some time from `since` on.
    pub fn lost_redis(&self, side: Side, since: Instant) -> bool {
        side == Side::Fleet && self.redis_outages.any_since(since)
    }

    /// Whether this is `-BACKENDDOWN`, at a time when that is allowed.
    pub fn is_allowed_error(&self, side: Side, sent: Instant, reply: &Reply) -> bool {
        let is_excused = reply.error_code() == Some("BACKENDDOWN") && self.lost_redis(side, sent);
        if is_excused {
            self.events.count(Event::BackendError);
        }
        is_excused
    }
}

/// One number from INFO.
pub fn figure(client: &mut Client, section: &str, field: &str) -> u64 {
    let figure = client.info(section, field).and_then(|text| text.parse().ok());
    figure.unwrap_or_else(|| panic!("INFO {section} has no {field}"))
}

pub fn words(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}
