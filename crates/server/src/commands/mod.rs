//! The commands, a family to a file, each row beside its handler.

mod bitmaps;
mod bloom;
mod client;
mod command;
mod config;
mod connection;
mod counters;
mod doctor;
mod dump;
mod expiry;
mod hashes;
mod hyperloglog;
mod info;
mod keys;
mod keyspace;
mod lcs;
mod lists;
mod memory;
mod module;
pub(crate) mod reload;
pub(crate) mod report;
pub(crate) mod scripts;
mod set;
mod sets;
mod sort;
mod sorted_sets;
mod sources;
mod strings;
mod transaction;

pub(crate) use self::set::text_stored_by;
pub(crate) use self::transaction::Transaction;
use crate::table::{Command, Family};
use crate::{access, diagnostics, events, persistence};

const fn family(group: &'static str, category: Option<&'static str>, commands: &'static [Command]) -> Family {
    Family { group, category, commands }
}

pub(crate) static FAMILIES: &[Family] = &[
    family("string", Some("string"), strings::COMMANDS),
    family("string", Some("string"), set::COMMANDS),
    family("string", Some("string"), counters::COMMANDS),
    family("string", Some("string"), lcs::COMMANDS),
    family("bitmap", Some("bitmap"), bitmaps::COMMANDS),
    family("hyperloglog", Some("hyperloglog"), hyperloglog::COMMANDS),
    family("hash", Some("hash"), hashes::COMMANDS),
    family("list", Some("list"), lists::COMMANDS),
    family("list", Some("list"), lists::POP_COMMANDS),
    family("set", Some("set"), sets::COMMANDS),
    family("sorted-set", Some("sortedset"), sorted_sets::COMMANDS),
    family("generic", None, sort::COMMANDS),
    family("generic", Some("keyspace"), dump::COMMANDS),
    family("transactions", Some("transaction"), transaction::COMMANDS),
    family("scripting", Some("scripting"), scripts::COMMANDS),
    family("pubsub", Some("pubsub"), events::COMMANDS),
    family("server", None, access::COMMANDS),
    family("server", None, diagnostics::COMMANDS),
    family("server", None, persistence::COMMANDS),
    family("generic", Some("keyspace"), keys::COMMANDS),
    family("generic", Some("keyspace"), expiry::COMMANDS),
    family("generic", Some("keyspace"), keyspace::COMMANDS),
    family("connection", Some("connection"), connection::COMMANDS),
    family("connection", Some("connection"), client::COMMANDS),
    family("server", Some("connection"), command::COMMANDS),
    family("server", None, config::COMMANDS),
    family("server", None, info::COMMANDS),
    family("server", None, memory::COMMANDS),
    family("server", None, module::COMMANDS),
    family("module", Some("bloom"), bloom::COMMANDS),
    family("module", None, sources::COMMANDS),
    family("module", None, doctor::COMMANDS),
    family("module", None, reload::COMMANDS),
];

/// The version that clients are told, because they switch features on by it.
pub(crate) const REDIS_VERSION: &str = "7.4.0";
pub(crate) const TIDEWALL_VERSION: &str = env!("CARGO_PKG_VERSION");
