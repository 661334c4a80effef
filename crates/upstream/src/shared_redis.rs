//! What all of a node's clients know of the shared Redis.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use tidewall_resp::Reply;
use tokio::sync::watch;

use crate::host::Backend;
use crate::topology::Topology;

const SLOTS: usize = 16384;
/// Under the prefix.
const CHANNEL: &str = "forward:1";

pub struct SharedRedis {
    pub(crate) backend: Box<dyn Backend>,
    pub is_cluster: bool,
    /// Begins Tidewall's own keys and channels.
    pub prefix: String,
    pub(crate) topology: watch::Sender<Arc<Topology>>,
    /// The highest database that the shared Redis is known to have.
    pub(crate) highest_db: AtomicUsize,
    /// For each slot of a cluster, a number that hashes to it.
    hash_tags: OnceLock<Vec<u32>>,
}

impl SharedRedis {
    pub fn new(backend: Box<dyn Backend>, prefix: String) -> Self {
        Self {
            is_cluster: backend.is_cluster(),
            backend,
            prefix,
            topology: watch::Sender::default(),
            highest_db: AtomicUsize::new(0),
            hash_tags: OnceLock::new(),
        }
    }

    pub fn topology(&self) -> Arc<Topology> {
        Arc::clone(&self.topology.borrow())
    }

    /// Waits until the topology [is known](Topology::is_known).
    pub async fn topology_known(&self) {
        let _ = self.topology.subscribe().wait_for(|topology| topology.is_known()).await;
    }

    /// Call it when the topology may be out of date.
    pub(crate) fn refresh_topology(&self) {
        self.backend.refresh_topology();
    }

    /// Outside a cluster all keys share a slot.
    pub fn slot_of(&self, key: &[u8]) -> u16 {
        if self.is_cluster { self.backend.slot_of(key) } else { 0 }
    }

    /// A number that, as the `{tag}` of another key, puts that key in the slot of this one.
    pub fn hash_tag_of(&self, key: &[u8]) -> u32 {
        if !self.is_cluster {
            return 0;
        }
        self.hash_tags.get_or_init(|| self.find_hash_tags())[usize::from(self.slot_of(key))]
    }

    /// The least positive number for each slot, so that all nodes choose the same.
    fn find_hash_tags(&self) -> Vec<u32> {
        let mut tags = vec![0; SLOTS];
        let mut missing = SLOTS;
        let mut tag = 0;
        while missing > 0 {
            tag += 1;
            let slot = usize::from(self.slot_of(itoa::Buffer::new().format(tag).as_bytes()));
            if tags[slot] == 0 {
                tags[slot] = tag;
                missing -= 1;
            }
        }
        tags
    }

    /// Whether a key or a channel is Tidewall's.
    pub fn owns(&self, name: &[u8]) -> bool {
        name.starts_with(self.prefix.as_bytes())
    }

    pub fn own_name(&self, name: &str) -> Vec<u8> {
        [&self.prefix, name].concat().into_bytes()
    }

    /// The channel on which nodes send each other messages about forwarded commands.
    pub fn channel(&self) -> Vec<u8> {
        self.own_name(CHANNEL)
    }

    /// Whether a message is on one of Tidewall's own channels, or about one of its keys.
    pub(crate) fn is_own_message(&self, message: Reply) -> bool {
        let mut parts = message.items().filter_map(Reply::text);
        let has_pattern = parts.next() == Some(b"pmessage");
        let (Some(channel), Some(text)) = (parts.nth(has_pattern.into()), parts.next()) else { return false };
        let subject = match channel.iter().position(|&byte| byte == b':') {
            Some(colon) if channel.starts_with(b"__keyspace@") => &channel[colon + 1..],
            _ if channel.starts_with(b"__keyevent@") => text,
            _ => channel,
        };
        self.owns(subject)
    }
}
