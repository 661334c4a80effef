//! Every family of commands, in the order in which COMMAND lists them.

use tidewall_spec::Category;

use crate::commands::{
    acl, bitmaps, bloom, client, cluster, command, comparisons, config, connection, counters, diagnostics,
    doctor, dump, expiry, geo, hashes, hyperloglog, info, keys, keyspace, lcs, lists, memory, module,
    persistence, pubsub, reload, replication, scripts, set, sets, sort, sorted_sets, sources, streams,
    strings, transaction,
};
use crate::exec::command::Command;

pub(super) struct Family {
    /// Its group in COMMAND DOCS.
    pub group: &'static str,
    /// The ACL category of all its commands.
    pub category: Option<Category>,
    pub commands: &'static [Command],
}

const fn family(group: &'static str, category: Option<Category>, commands: &'static [Command]) -> Family {
    Family { group, category, commands }
}

pub(super) static FAMILIES: &[Family] = &[
    family("string", Some(Category::String), strings::COMMANDS),
    family("string", Some(Category::String), set::COMMANDS),
    family("string", Some(Category::String), comparisons::COMMANDS),
    family("string", Some(Category::String), counters::COMMANDS),
    family("string", Some(Category::String), lcs::COMMANDS),
    family("bitmap", Some(Category::Bitmap), bitmaps::COMMANDS),
    family("hyperloglog", Some(Category::HyperLogLog), hyperloglog::COMMANDS),
    family("hash", Some(Category::Hash), hashes::COMMANDS),
    family("list", Some(Category::List), lists::COMMANDS),
    family("list", Some(Category::List), lists::POP_COMMANDS),
    family("set", Some(Category::Set), sets::COMMANDS),
    family("sorted-set", Some(Category::SortedSet), sorted_sets::COMMANDS),
    family("geo", Some(Category::Geo), geo::COMMANDS),
    family("stream", Some(Category::Stream), streams::COMMANDS),
    family("generic", None, sort::COMMANDS),
    family("generic", Some(Category::Keyspace), dump::COMMANDS),
    family("transactions", Some(Category::Transaction), transaction::COMMANDS),
    family("scripting", Some(Category::Scripting), scripts::COMMANDS),
    family("pubsub", Some(Category::PubSub), pubsub::COMMANDS),
    family("server", None, acl::COMMANDS),
    family("server", None, diagnostics::COMMANDS),
    family("server", None, persistence::COMMANDS),
    family("generic", Some(Category::Keyspace), keys::COMMANDS),
    family("generic", Some(Category::Keyspace), expiry::COMMANDS),
    family("generic", Some(Category::Keyspace), keyspace::COMMANDS),
    family("connection", Some(Category::Connection), connection::COMMANDS),
    family("connection", None, connection::TIME),
    family("connection", Some(Category::Connection), client::COMMANDS),
    family("server", Some(Category::Connection), command::COMMANDS),
    family("server", None, config::COMMANDS),
    family("server", None, info::COMMANDS),
    family("server", None, memory::COMMANDS),
    family("generic", Some(Category::Keyspace), memory::OBJECT),
    family("server", None, replication::COMMANDS),
    family("cluster", None, cluster::COMMANDS),
    family("server", None, module::COMMANDS),
    family("module", Some(Category::Bloom), bloom::COMMANDS),
    family("module", None, sources::COMMANDS),
    family("module", None, doctor::COMMANDS),
    family("module", None, reload::COMMANDS),
];
