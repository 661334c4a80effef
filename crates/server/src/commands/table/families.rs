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
    /// The ACL category of all its commands.
    pub category: Option<Category>,
    pub commands: &'static [Command],
}

const fn family(category: Option<Category>, commands: &'static [Command]) -> Family {
    Family { category, commands }
}

pub(super) static FAMILIES: &[Family] = &[
    family(Some(Category::String), strings::COMMANDS),
    family(Some(Category::String), set::COMMANDS),
    family(Some(Category::String), comparisons::COMMANDS),
    family(Some(Category::String), counters::COMMANDS),
    family(Some(Category::String), lcs::COMMANDS),
    family(Some(Category::Bitmap), bitmaps::COMMANDS),
    family(Some(Category::HyperLogLog), hyperloglog::COMMANDS),
    family(Some(Category::Hash), hashes::COMMANDS),
    family(Some(Category::List), lists::COMMANDS),
    family(Some(Category::List), lists::POP_COMMANDS),
    family(Some(Category::Set), sets::COMMANDS),
    family(Some(Category::SortedSet), sorted_sets::COMMANDS),
    family(Some(Category::Geo), geo::COMMANDS),
    family(Some(Category::Stream), streams::COMMANDS),
    family(None, sort::COMMANDS),
    family(Some(Category::Keyspace), dump::COMMANDS),
    family(Some(Category::Transaction), transaction::COMMANDS),
    family(Some(Category::Scripting), scripts::COMMANDS),
    family(Some(Category::PubSub), pubsub::COMMANDS),
    family(None, acl::COMMANDS),
    family(None, diagnostics::COMMANDS),
    family(None, persistence::COMMANDS),
    family(Some(Category::Keyspace), keys::COMMANDS),
    family(Some(Category::Keyspace), expiry::COMMANDS),
    family(Some(Category::Keyspace), keyspace::COMMANDS),
    family(Some(Category::Connection), connection::COMMANDS),
    family(None, connection::TIME),
    family(Some(Category::Connection), client::COMMANDS),
    family(Some(Category::Connection), command::COMMANDS),
    family(None, config::COMMANDS),
    family(None, info::COMMANDS),
    family(None, memory::COMMANDS),
    family(Some(Category::Keyspace), memory::OBJECT),
    family(None, replication::COMMANDS),
    family(None, cluster::COMMANDS),
    family(None, module::COMMANDS),
    family(Some(Category::Bloom), bloom::COMMANDS),
    family(None, sources::COMMANDS),
    family(None, doctor::COMMANDS),
    family(None, reload::COMMANDS),
];
