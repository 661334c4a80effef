//! Redis's snapshot format, read and written.
//!
//! [`Reader`] takes RDB versions 1 to 14 and Valkey's 80, holding one string at a time. [`Writer`] gives the
//! lowest version from 9 on that holds what it is given. [`Payload`] and [`write_payload`] do the same for the
//! single values of RESTORE and DUMP.

#![forbid(unsafe_code)]
#![doc(hidden)]

mod checksum;
mod codes;
mod compact;
mod error;
mod input;
mod listpack;
mod module;
mod payload;
mod reader;
mod skip;
mod stream;
mod timed_hash;
mod value;
mod writer;

pub use checksum::Checksummed;
pub use codes::ModuleId;
pub use error::{Error, ensure};
pub use listpack::Element;
pub use module::{ModuleReader, ModuleWriter};
pub use payload::Payload;
pub use reader::{Reader, Record};
pub use stream::{
    Elements, EntriesRead, PendingEntry, StreamConsumer, StreamCounters, StreamEntry, StreamLayout,
    StreamPart, StreamWriter,
};
pub use value::{Kind, Value};
pub use writer::{Head, ValueWriter, Writer, write_payload};
