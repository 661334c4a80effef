//! A server inside the test's own thread, with no socket and with a clock that only the test moves.
//!
//! The server runs while the test waits for it. After each write to a connection it runs until nothing more can
//! happen at that instant, so a test never polls: a command that is going to block has blocked when `send`
//! returns. The clock moves in [`Node::advance`], and while a client reads a reply that needs a timer to fire.

mod connection;
mod executor;
mod node;
mod site;
mod table;

use std::time::Duration;

pub use node::{Node, start};
pub use site::Site;
pub use table::Table;

pub type Client = tidewall_testclient::Client<connection::Pipe>;

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const HOUR: Duration = Duration::from_secs(3600);
