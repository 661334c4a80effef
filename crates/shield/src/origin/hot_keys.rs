//! At most two queries for one key, however often it is invalidated.
//!
//! Each invalidation makes the key's next reader begin a new load. While two queries run, the newest load is held
//! back, and the older ones follow it: its query begins after all of their callers came, so its answer is theirs too.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashTable;
use tokio::time::{Instant, timeout_at};

use super::{Flight, Lane, LoadSink, Outcome, Reason, Retention};

const MOST_RUNNING: usize = 2;

/// A claimed load that gets no query of its own. It keeps its place in the queue.
pub(super) struct Follower {
    flight: Arc<Flight>,
    /// With none it is shed.
    leader: Option<Arc<Flight>>,
}

/// Stands for a key while its query runs. Two keys that share one, by a chance of 2^-64, only wait for each other.
pub(super) type KeyHash = u64;

#[derive(Default)]
pub(super) struct HotKeys {
    /// How many queries each key is in.
    running: HashTable<(KeyHash, usize)>,
    held: HashMap<Bytes, Arc<Flight>>,
    /// Until a task takes them.
    pub followers: Vec<Follower>,
}

fn queries_of(running: &HashTable<(KeyHash, usize)>, key: KeyHash) -> usize {
    running.find(key, |&(own, _)| own == key).map_or(0, |&(_, queries)| queries)
}

impl HotKeys {
    pub(super) fn begin(&mut self, keys: &[KeyHash]) {
        for &key in keys {
            let entry = self.running.entry(key, |&(own, _)| own == key, |&(own, _)| own);
            entry.or_insert((key, 0)).get_mut().1 += 1;
        }
    }

    /// Gives the loads that were held back for these keys.
    pub(super) fn end(&mut self, keys: &[KeyHash]) -> Vec<Arc<Flight>> {
        for &key in keys {
            if let Ok(mut running) = self.running.find_entry(key, |&(own, _)| own == key) {
                running.get_mut().1 -= 1;
                if running.get().1 == 0 {
                    running.remove();
                }
            }
        }
        let may_run =
            |_: &Bytes, flight: &mut Arc<Flight>| queries_of(&self.running, flight.hash) < MOST_RUNNING;
        self.held.extract_if(may_run).map(|(_, flight)| flight).collect()
    }

    pub(super) fn must_hold(&self, flight: &Flight) -> bool {
        queries_of(&self.running, flight.hash) >= MOST_RUNNING
    }

    /// Takes a claimed load.
    pub(super) fn hold(&mut self, flight: Arc<Flight>, now: Instant) {
        // The audit wants the origin's own answer, and can do without this key.
        if flight.reason == Reason::Comparison {
            return self.followers.push(Follower { flight, leader: None });
        }
        let mut leader = flight;
        if let Some(mut other) = self.held.remove(&leader.key.bytes).filter(|other| other.claim()) {
            if other.issued > leader.issued {
                std::mem::swap(&mut other, &mut leader);
            }
            // It is claimed, so it cannot be withdrawn meanwhile, and its shard need not be locked.
            leader.join(now);
            self.followers.push(Follower { flight: other, leader: Some(Arc::clone(&leader)) });
        }
        leader.unclaim();
        self.held.insert(leader.key.bytes.clone(), leader);
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn take_held(&mut self) -> impl Iterator<Item = Arc<Flight>> {
        self.held.drain().map(|(_, flight)| flight)
    }

    /// Gives back the memory of a flood.
    pub(super) fn shrink(&mut self) {
        if self.running.is_empty() {
            self.running.shrink_to(16, |&(key, _)| key);
        }
    }
}

impl Follower {
    pub(super) fn into_flight(self) -> Arc<Flight> {
        self.flight
    }

    pub(super) async fn run(self, lane: Arc<Lane>, sink: Arc<dyn LoadSink>) {
        let Self { flight, leader } = self;
        let mut outcome = Outcome::Shed;
        if let Some(leader) = leader {
            let deadline = flight.last_joined_at().max(flight.submitted_at()) + lane.limits().timeout;
            outcome = timeout_at(deadline, leader.outcome()).await.unwrap_or(Outcome::Shed);
            leader.leave();
        }
        // The leader has counted and stored the value. All that may be left of this load is its ticket.
        flight.finish(outcome);
        lane.space().until_store_is_free().await;
        lane.release_places([&*flight]);
        sink.complete(&flight, Outcome::Shed, Retention::Discard);
    }
}
