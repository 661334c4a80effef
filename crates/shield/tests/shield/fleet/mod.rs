//! Several shields over one tier in memory and one scripted origin.

mod blips;
mod deadlines;
mod following;
mod formats;
mod gaps;
mod groups;
mod invalidation;
mod loading;
mod random;
mod refresh;
mod retuning;
mod shards;
mod sync;
pub mod tier;

use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tidewall_shield::SharedStatus;
use tidewall_shield::internal::Clock;

use self::tier::{Faults, Link, State, Tier};
use crate::rig::{Answer, Plan, Rig, pass};
use crate::script::{Script, Scripted};

#[derive(Clone)]
struct Node {
    rig: Rig,
    link: Link,
}

impl Deref for Node {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Node {
    fn faults(&self) -> MutexGuard<'_, Faults> {
        self.link.faults.lock()
    }

    fn shared(&self) -> SharedStatus {
        self.shield.shared_status().unwrap()
    }

    /// Cuts the link, and returns once the node has noticed.
    async fn cut(&self) {
        self.faults().state = State::Cut;
        while self.shared().down.is_none() {
            pass(10).await;
        }
    }

    async fn heal(&self) {
        *self.faults() = Faults::default();
        self.until_ready().await;
    }

    /// Writes the row, deletes the key, and waits as DEL does.
    async fn change(&self, id: impl Display, value: impl Into<Bytes>) {
        self.write(id, value);
        self.shield.published().await.unwrap();
    }
}

struct Fleet {
    tier: Arc<Mutex<Tier>>,
    origin: Scripted,
    /// For the next nodes. They are an hour apart.
    clocks: Mutex<Vec<Clock>>,
}

impl Fleet {
    /// Its origin has ten rows that hold `v`.
    async fn new() -> Self {
        let mut clocks = Vec::new();
        for _ in 0..4 {
            clocks.push(Clock::following_tokio());
            tokio::time::sleep(Duration::from_secs(3600)).await;
        }
        clocks.swap(0, 2);
        let fleet = Self { tier: Arc::default(), origin: Scripted::default(), clocks: Mutex::new(clocks) };
        fleet.script().fill(10);
        fleet
    }

    async fn of<const N: usize>(configure: impl Fn(&mut Plan)) -> (Self, [Node; N]) {
        let fleet = Self::new().await;
        let nodes = fleet.join(configure).await;
        (fleet, nodes)
    }

    fn start(&self, configure: impl FnOnce(&mut Plan)) -> Node {
        let link = Link { tier: Arc::clone(&self.tier), faults: Arc::default() };
        let rig = Rig::start(|plan| {
            plan.clock = self.clocks.lock().pop().unwrap_or(plan.clock);
            plan.fleet = Some((Arc::new(link.clone()), self.origin.clone()));
            configure(plan);
        });
        Node { rig, link }
    }

    /// Starts nodes together, and waits until they are ready.
    async fn join<const N: usize>(&self, configure: impl Fn(&mut Plan)) -> [Node; N] {
        let nodes = std::array::from_fn(|_| self.start(&configure));
        for node in &nodes {
            node.until_ready().await;
        }
        nodes
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.origin.0.lock()
    }

    fn tier(&self) -> MutexGuard<'_, Tier> {
        self.tier.lock()
    }

    fn queries(&self) -> usize {
        self.script().queries.len()
    }

    async fn assert_nothing_left(&self, nodes: &[Node]) {
        for node in nodes {
            node.assert_nothing_left().await;
        }
        pass(20).await;
        assert_eq!(self.tier().locks(), 0);
    }
}

/// Asks the nodes one after another.
async fn assert_all_read(nodes: &[Node], id: impl Display, wanted: Answer) {
    for (index, node) in nodes.iter().enumerate() {
        assert_eq!(node.get(&id).await, wanted, "key {id} on node {index}");
    }
}
