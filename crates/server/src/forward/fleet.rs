//! What all of a node's clients know of the shared Redis.

use std::io;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, watch};

use super::leases::Leases;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Coming<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Each range of slots, with the address of its primary.
pub type Slots = Vec<(RangeInclusive<u16>, String)>;

/// The way to the shared Redis. An address is `HOST:PORT`, with an IPv6 host in brackets.
pub trait Backend: Send + Sync + 'static {
    fn is_cluster(&self) -> bool;

    /// A key's slot in a cluster.
    fn slot_of(&self, key: &[u8]) -> u16;

    /// Asks who serves the slots now. Outside a cluster one range covers all.
    fn slots(&self) -> Coming<'_, io::Result<Slots>>;

    /// Gives a connection that has logged in, and speaks RESP2 in database 0.
    fn open<'a>(&'a self, address: &'a str) -> Coming<'a, io::Result<Box<dyn Duplex>>>;
}

pub(crate) type Address = Arc<str>;

pub(crate) struct Fleet {
    pub(super) backend: Box<dyn Backend>,
    pub(super) is_cluster: bool,
    /// Begins Tidewall's own keys and channels.
    pub(super) prefix: String,
    pub(super) map: watch::Sender<Arc<Map>>,
    /// Told when a client has reason to think that the map is out of date.
    pub(super) doubted: Notify,
    /// The highest database that the shared Redis is known to have.
    pub(super) highest_db: AtomicUsize,
    pub(super) leases: Leases,
}

/// Who serves which slots.
#[derive(Default)]
pub(super) struct Map {
    /// In the order of their addresses, so that all nodes count them alike.
    pub primaries: Vec<Arc<Primary>>,
    /// In the order of slots.
    pub ranges: Vec<(RangeInclusive<u16>, Address)>,
    /// Why there are no primaries, once that is known.
    pub fault: Option<String>,
}

pub(super) struct Primary {
    pub address: Address,
    /// It has left a PING unanswered, so commands for it fail at once.
    pub is_silent: AtomicBool,
}

impl Fleet {
    pub(super) fn new(backend: Box<dyn Backend>, prefix: String) -> Self {
        let (map, doubted, highest_db, leases) = Default::default();
        Self { is_cluster: backend.is_cluster(), backend, prefix, map, doubted, highest_db, leases }
    }

    pub(super) fn map(&self) -> Arc<Map> {
        Arc::clone(&self.map.borrow())
    }

    pub(crate) fn primary_count(&self) -> usize {
        self.map.borrow().primaries.len()
    }

    /// Outside a cluster all keys share a slot.
    pub(super) fn slot_of(&self, key: &[u8]) -> u16 {
        if self.is_cluster { self.backend.slot_of(key) } else { 0 }
    }

    /// Whether a key or a channel is Tidewall's.
    pub(super) fn owns(&self, name: &[u8]) -> bool {
        name.starts_with(self.prefix.as_bytes())
    }

    pub(super) fn own_name(&self, name: &str) -> Vec<u8> {
        [&self.prefix, name].concat().into_bytes()
    }
}

impl Map {
    /// Whether the shared Redis has been asked, with or without success.
    pub(super) fn is_surveyed(&self) -> bool {
        !self.primaries.is_empty() || self.fault.is_some()
    }

    /// The primary that carries plain channels. With one for all, PUBLISH counts every subscriber.
    pub(super) fn home(&self) -> Option<&Address> {
        self.primaries.first().map(|primary| &primary.address)
    }

    pub(super) fn owner_of(&self, slot: u16) -> Option<&Address> {
        let at = self.ranges.partition_point(|(slots, _)| *slots.end() < slot);
        self.ranges.get(at).filter(|(slots, _)| slots.contains(&slot)).map(|(_, address)| address)
    }

    pub(super) fn primary(&self, address: &str) -> Option<&Arc<Primary>> {
        self.primaries.iter().find(|primary| *primary.address == *address)
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.primaries.iter().map(|primary| &primary.address)
    }
}
