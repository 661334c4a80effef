//! The command table and its handlers. A [`Session`] turns a connection's bytes into replies, and does no I/O.

#![forbid(unsafe_code)]
#![doc(hidden)]

mod access;
mod ahead;
mod atomic;
mod batch;
mod blocking;
mod busy;
mod call;
mod clients;
mod connection;
mod descriptors;
mod diagnostics;
pub mod doctor;
mod events;
mod execute;
mod fail;
mod families;
mod forward;
mod glob;
mod inbox;
mod leasing;
mod observed;
mod persistence;
mod pins;
mod reload;
mod scripts;
mod server;
mod session;
mod streak;
mod table;
mod watches;

pub use clients::{Addresses, Client, Clients, Refusal};
pub use forward::{Backend, Coming, Duplex, Slots};
pub use server::{Server, tuning_of};
pub use session::{Session, Stop};
