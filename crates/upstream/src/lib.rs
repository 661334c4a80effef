//! The client side of forwarding: how a node of a fleet sends its clients' commands to the shared Redis.
//!
//! All clients of a node share one [`SharedRedis`], which [`monitor`] keeps up to date. Each client has a
//! [`Relay`], which keeps its replies in the order of its commands. The relay's [`UpstreamHandle`] sends each
//! [`UpstreamRequest`] over the client's own connections, so WATCH, blocking commands and subscriptions keep their
//! meaning. The server decides what to send.

#![forbid(unsafe_code)]
#![doc(hidden)]

mod address;
mod connection;
mod handle;
mod host;
mod monitor;
mod relay;
mod request;
mod routing;
mod shared_redis;
mod topology;
mod upstream;
mod wire;

pub use self::address::Address;
pub use self::connection::TrackingOptions;
pub use self::handle::{ResponseFuture, UpstreamHandle};
pub use self::host::{Backend, BoxFuture, Client, Duplex, Node, Slots};
pub use self::monitor::monitor;
pub use self::relay::{Interruption, PipelineMode, Relay};
pub use self::request::{
    ConnectionState, Role, Target, UNBLOCKED_BY_STOP, UpstreamRequest, aborted, encode_reply, encode_request,
    error_reply,
};
pub use self::shared_redis::SharedRedis;
pub use self::topology::Topology;
pub use self::wire::LARGE;
