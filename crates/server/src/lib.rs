//! The command table and its handlers. A [`Session`] turns a connection's bytes into replies, and does no I/O.

#![doc(hidden)]

mod commands;
mod exec;
mod forward;
mod session;
mod setup;
mod state;

pub use session::{Session, Stop};
pub use state::blocked::{SharedSocket, SocketLoan};
pub use state::clients::{Addresses, Client, Clients, Refusal};
pub use state::fleet::UnsentHook;
pub use state::reloads::FileJob;
pub use state::server::{Server, tuning_of};
pub use tidewall_acl::file::replace as replace_file;
pub use tidewall_persist::Item;
