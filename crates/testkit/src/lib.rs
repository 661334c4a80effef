//! Real servers in temporary folders, and the means to talk to them and break them.
//!
//! Everything blocks, listens on loopback only, and panics on failure, so a missing server fails
//! its test. No server outlives the test process, even if it is held in a static or the test is killed.

mod certificate;
mod cluster;
pub mod consistency;
mod database;
mod http;
mod listener;
mod mariadb;
mod node;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod proxy;
pub mod queries;
mod redis;
mod sentinel;
mod session;
mod wait;

pub use certificate::Certificates;
pub use cluster::{Cluster, Migration};
pub use database::{Database, Engine};
pub use http::{HttpOrigin, Request, Response};
pub use mariadb::MariaDb;
pub use node::{Node, NodeBuilder};
pub use pgbouncer::PgBouncer;
pub use port::free_port;
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use redis::Redis;
pub use sentinel::Sentinel;
pub use session::Session;
pub use tidewall_testclient::{Client, Reply};
pub use wait::{eventually, eventually_within};

/// The rows of a result, as the database's own client prints them. NULL is the text `NULL`.
pub type Rows = Vec<Vec<String>>;
