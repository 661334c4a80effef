//! At most two queries for one key, however often it is invalidated.
//!
//! Each invalidation makes the key's next reader begin a new load. While two queries run, the newest load is held
//! back, and the older ones follow it: its query begins after all of their callers came, so its answer is theirs too.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::{Flight, Lane, LoadSink, Outcome, Reason, Retention};

const MOST_RUNNING: usize = 2;

/// A claimed load that gets no query of its own. It keeps its place in the queue.
pub(super) struct Follower {
    flight: Arc<Flight>,
    /// With none it is shed.
    leader: Option<Arc<Flight>>,
}

#[derive(Default)]
pub(super) struct HotKeys {
    running: HashMap<Bytes, usize>,
    held: HashMap<Bytes, Arc<Flight>>,
    /// Until a task takes them.
    pub followers: Vec<Follower>,
}

impl HotKeys {
    pub(super) fn begin(&mut self, keys: &[Bytes]) {
        for key in keys {
            *self.running.entry(key.clone()).or_default() += 1;
        }
    }

    /// Gives the loads that were held back for these keys.
    pub(super) fn end(&mut self, keys: Vec<Bytes>) -> Vec<Arc<Flight>> {
        let mut released = Vec::new();
        for key in keys {
            if !self.held.is_empty() {
                released.extend(self.held.remove(&key));
            }
            if let Entry::Occupied(mut running) = self.running.entry(key) {
                *running.get_mut() -= 1;
                if *running.get() == 0 {
                    running.remove();
                }
            }
        }
        released
    }

    pub(super) fn must_hold(&self, flight: &Flight) -> bool {
        self.running.get(&flight.key.bytes).is_some_and(|&running| running >= MOST_RUNNING)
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
            self.running.shrink_to(16);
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
