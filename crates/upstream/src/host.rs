//! What this crate needs from the program around it.

use std::io;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;

use tidewall_spec::Spec;
use tidewall_store::Budget;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::address::Address;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Each range of slots, with the address of its primary. Outside a cluster one range covers all.
pub type Slots = Vec<(RangeInclusive<u16>, String)>;

/// The way to the shared Redis. An address is `HOST:PORT`, with an IPv6 host in brackets.
pub trait Backend: Send + Sync + 'static {
    fn is_cluster(&self) -> bool;

    /// A key's slot in a cluster.
    fn slot_of(&self, key: &[u8]) -> u16;

    /// Waits for the next result of the topology watcher. Only one task calls it.
    fn next_topology(&self) -> BoxFuture<'_, io::Result<Slots>>;

    /// Asks the watcher to look again soon.
    fn refresh_topology(&self);

    /// Gives a connection that has logged in, and speaks RESP2 in database 0.
    fn open<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Duplex>>>;
}

/// The server, as [`monitor`](crate::monitor) sees it.
pub trait Node: Send + Sync + 'static {
    /// A message that is this long is refused.
    fn max_message_bytes(&self) -> usize;

    /// Takes what any node, this one too, has published on [`SharedRedis::channel`](crate::SharedRedis::channel).
    fn on_message(&self, message: &[u8]);
}

/// One client of the server, as its relay sees it.
pub trait Client<'s>: Send + Sync {
    fn budget(&self) -> &Arc<Budget>;

    /// The most that all clients' buffers may hold together.
    fn max_buffer_bytes(&self) -> usize;

    /// Finds room for more of its buffers, and says whether there is some. No shard is locked.
    fn make_room(&self, bytes: usize) -> bool;

    /// Reports the memory that is held for its forwarded commands.
    fn set_relayed_bytes(&self, bytes: usize);

    /// Reports where its command is blocked: the server, and the CLIENT ID of the connection there.
    fn set_blocked(&self, blocked: Option<(Address, i64)>);

    /// Sends it an invalidation of tracked keys. `None` stands for all keys.
    fn invalidate(&self, keys: Option<&[&[u8]]>);

    /// Counts an error reply, against the command if that was forwarded.
    fn count_error(&self, command: Option<&'static Spec>, error: &str);

    /// Waits until the other nodes have been told of the changes to sources so far. The error is a reply.
    fn published(&self) -> BoxFuture<'s, Result<(), Vec<u8>>>;

    /// Follows that wait, and fails if one of these keys is on a shard that is down. The error is a reply.
    fn check_delivered(&self, changed_keys: &[u64]) -> Result<(), Vec<u8>>;
}
