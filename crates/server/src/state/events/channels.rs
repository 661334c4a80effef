//! Who is subscribed to what. One lock covers it, so all subscribers see messages in the same order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_resp::Output;
use tidewall_store::{Budget, Charge, Purpose};

use super::frame::Frame;
use crate::state::clients::Client;

/// What a subscription takes besides its name: at worst, a node of each tree.
const OVERHEAD: usize = 320;

/// In the order of `Profile::subscriptions`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topic {
    Channel,
    Pattern,
    Shard,
}

pub(crate) const TOPICS: [Topic; 3] = [Topic::Channel, Topic::Pattern, Topic::Shard];

pub(crate) type Name = Arc<[u8]>;

#[derive(Default)]
pub(crate) struct Channels {
    registry: Mutex<Registry>,
    has_subscribers: AtomicBool,
}

#[derive(Default)]
struct Registry {
    by_name: [BTreeMap<Name, BTreeMap<u64, Arc<Client>>>; 3],
    by_client: BTreeMap<u64, [BTreeSet<Name>; 3]>,
    charge: Option<Charge>,
}

pub(crate) fn cost(name: &[u8]) -> usize {
    name.len() + OVERHEAD
}

impl Channels {
    /// Gives the client's numbers of subscriptions afterwards.
    pub(crate) fn add(
        &self,
        client: &Arc<Client>,
        topic: Topic,
        name: &[u8],
        budget: &Arc<Budget>,
    ) -> [usize; 3] {
        let Registry { by_name, by_client, charge } = &mut *self.registry.lock();
        let held = by_client.entry(client.id).or_default();
        let name = Name::from(name);
        if held[topic as usize].insert(Arc::clone(&name)) {
            let charge = charge.get_or_insert_with(|| budget.charge(Purpose::Clients, 0));
            charge.set(charge.bytes() + cost(&name));
            by_name[topic as usize].entry(name).or_default().insert(client.id, Arc::clone(client));
            self.has_subscribers.store(true, Relaxed);
        }
        held.each_ref().map(BTreeSet::len)
    }

    /// Gives the client's numbers of subscriptions afterwards.
    pub(crate) fn remove(&self, client: u64, topic: Topic, name: &[u8]) -> [usize; 3] {
        let Registry { by_name, by_client, charge } = &mut *self.registry.lock();
        let Some(held) = by_client.get_mut(&client) else { return [0; 3] };
        let by_name = &mut by_name[topic as usize];
        if held[topic as usize].remove(name)
            && let (Some(subscribers), Some(charge)) = (by_name.get_mut(name), charge)
        {
            charge.set(charge.bytes() - cost(name));
            subscribers.remove(&client);
            if subscribers.is_empty() {
                by_name.remove(name);
            }
        }
        let counts = held.each_ref().map(BTreeSet::len);
        if counts == [0; 3] {
            by_client.remove(&client);
            self.has_subscribers.store(!by_client.is_empty(), Relaxed);
        }
        counts
    }

    pub(crate) fn remove_all(&self, client: u64) {
        for topic in TOPICS {
            for name in &self.held_by(client, topic) {
                self.remove(client, topic, name);
            }
        }
    }

    pub(crate) fn held_by(&self, client: u64, topic: Topic) -> Vec<Name> {
        let registry = self.registry.lock();
        registry.by_client.get(&client).into_iter().flat_map(|held| &held[topic as usize]).cloned().collect()
    }

    /// Gives the number of deliveries. Patterns do not match shard channels.
    pub(crate) fn publish(&self, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        if !self.has_subscribers() {
            return 0;
        }
        let registry = self.registry.lock();
        let send = |subscribers: &BTreeMap<u64, Arc<Client>>, parts: &[&[u8]]| {
            let mut frame = Frame::new(|out: &mut Output| {
                out.push(parts.len());
                for part in parts {
                    out.bulk(part);
                }
            });
            for client in subscribers.values() {
                frame.send(client);
            }
            subscribers.len()
        };
        let kind: &[u8] = if topic == Topic::Shard { b"smessage" } else { b"message" };
        let subscribers = registry.by_name[topic as usize].get(channel);
        let mut sent = subscribers.map_or(0, |subscribers| send(subscribers, &[kind, channel, message]));
        if topic == Topic::Channel {
            for (pattern, subscribers) in &registry.by_name[Topic::Pattern as usize] {
                if tidewall_glob::matches(pattern, channel) {
                    sent += send(subscribers, &[b"pmessage", pattern, channel, message]);
                }
            }
        }
        sent
    }

    #[inline]
    pub(crate) fn has_subscribers(&self) -> bool {
        self.has_subscribers.load(Relaxed)
    }

    pub(crate) fn names(&self, topic: Topic) -> Vec<Name> {
        self.registry.lock().by_name[topic as usize].keys().cloned().collect()
    }

    pub(crate) fn count_names(&self, topic: Topic) -> usize {
        self.registry.lock().by_name[topic as usize].len()
    }

    pub(crate) fn count_subscribers(&self, topic: Topic, name: &[u8]) -> usize {
        self.registry.lock().by_name[topic as usize].get(name).map_or(0, BTreeMap::len)
    }

    pub(crate) fn count_clients(&self) -> usize {
        self.registry.lock().by_client.len()
    }

    pub(crate) fn memory(&self) -> usize {
        self.registry.lock().charge.as_ref().map_or(0, Charge::bytes)
    }
}
