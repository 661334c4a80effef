//! Streams.
//!
//! ```text
//! | nodes | counters | groups | from STREAM_4: what it remembers of producers |
//! node:     | base ID | listpack: live, deleted, number of names, names, 0, entries |
//! entry:    | flags | ms - base.ms | seq - base.seq | values, or a number of fields and the fields | elements before this |
//! group:    | name | last ID | from STREAM_2: entries read | pending entries | consumers | from STREAM_5: released IDs |
//! consumer: | name | seen at | from STREAM_3: active at | pending IDs |
//! ```
//!
//! An ID is given as one number: its milliseconds, and then its sequence number. Times are in Unix milliseconds.

mod read;
mod write;

pub(crate) use self::read::read;
pub use self::read::{Elements, StreamPart};
pub use self::write::{StreamLayout, StreamWriter};

const DELETED: i64 = 1;
const SHARES_NAMES: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamCounters {
    pub len: u64,
    pub last_id: u128,
    pub first_id: u128,
    pub max_deleted_id: u128,
    pub added: u64,
}

/// An entry that was not deleted.
pub struct StreamEntry<I> {
    pub id: u128,
    /// If so, its elements are values for its node's names. Otherwise they are names and values in turn.
    pub shares_names: bool,
    pub elements: I,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingEntry {
    pub id: u128,
    pub delivered_at: u64,
    pub deliveries: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamConsumer<'a> {
    pub name: &'a [u8],
    pub seen_at: u64,
    pub active_at: Option<u64>,
}

/// How many entries a group has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntriesRead {
    /// The layout is from before the count, so it is worked out from the stream's counters.
    Unrecorded,
    Recorded(Option<u64>),
}

fn join(ms: u64, seq: u64) -> u128 {
    u128::from(ms) << 64 | u128::from(seq)
}

fn split(id: u128) -> [u64; 2] {
    [(id >> 64) as u64, id as u64]
}
