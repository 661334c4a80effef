//! What access rules can name: each command with its categories, and what it needs of its keys.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::needs::KeyNeeds;
use crate::forward::extra;
use crate::table::{self, ADMIN, BLOCKS, Command, DANGEROUS, FAST, Family, READ, WRITE};

/// Redis's, in its order, and RedisBloom's.
#[rustfmt::skip]
pub(super) const CATEGORIES: &[&str] = &[
    "keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "bitmap", "hyperloglog", "geo",
    "stream", "pubsub", "admin", "fast", "slow", "blocking", "dangerous", "connection", "transaction",
    "scripting", "bloom",
];

/// Redis's commands that a rule may name though the table lacks them, so that its users' files load.
const NOT_OFFERED: &str = "asking bgrewriteaof cluster debug failover fcall fcall_ro geoadd geodist geohash \
    geopos georadius georadius_ro georadiusbymember georadiusbymember_ro geosearch geosearchstore hexpire \
    hexpireat hexpiretime hgetdel hgetex hpersist hpexpire hpexpireat hpexpiretime hpttl hsetex httl lolwut \
    migrate pfdebug pfselftest psync readonly readwrite replconf replicaof restore-asking role slaveof sync \
    wait waitaof xack xadd xautoclaim xclaim xdel xgroup xinfo xlen xpending xrange xread xreadgroup xrevrange \
    xsetid xtrim client|no-evict client|no-touch client|pause client|reply client|unpause \
    command|getkeysandflags config|rewrite function|delete function|dump function|kill function|load \
    function|restore function|stats latency|graph latency|histogram memory|doctor memory|malloc-stats \
    memory|purge module|load module|loadex module|unload script|debug script|kill";

pub(super) struct Listed {
    pub command: &'static Command,
    /// Its place among [`all`].
    pub index: usize,
    pub categories: Vec<&'static str>,
    pub needs: KeyNeeds,
}

static ALL: LazyLock<Vec<Listed>> = LazyLock::new(|| {
    let rows = table::all().chain(extra::all()).flat_map(|(family, parent)| {
        [parent].into_iter().chain(parent.subcommands()).map(move |command| (family, command))
    });
    let list = |(index, (family, command))| Listed {
        command,
        index,
        categories: categories_of(family, command),
        needs: KeyNeeds::of(command),
    };
    rows.enumerate().map(list).collect()
});

static BY_NAME: LazyLock<HashMap<&str, &Listed>> =
    LazyLock::new(|| all().iter().map(|listed| (listed.command.name, listed)).collect());

fn categories_of(family: &Family, command: &Command) -> Vec<&'static str> {
    let is_scripting = family.category == Some("scripting");
    let follows_from_row = |category: &str| match category {
        "read" => command.has(READ) && !is_scripting,
        "write" => command.has(WRITE),
        "admin" => command.has(ADMIN),
        "dangerous" => command.has(ADMIN | DANGEROUS),
        "fast" => command.has(FAST),
        "slow" => !command.has(FAST),
        "blocking" => command.has(BLOCKS),
        other => family.category == Some(other),
    };
    let is_in = |category: &&str| match (command.name, *category) {
        // Where Redis files a command apart from its flags and its family.
        ("sort" | "sort_ro", "set" | "sortedset" | "list") => true,
        ("lastsave", "admin") | ("function|flush", "write") => true,
        (name, "keyspace") if name.starts_with("object|") => true,
        ("time", "connection") => false,
        _ => follows_from_row(category),
    };
    CATEGORIES.iter().copied().filter(is_in).collect()
}

/// Every command and subcommand.
pub(super) fn all() -> &'static [Listed] {
    &ALL
}

/// Takes a name in lower case, such as `get` or `client|list`.
pub(super) fn find(name: &str) -> Option<&'static Listed> {
    BY_NAME.get(name).copied()
}

pub(super) fn listing(command: &Command) -> &'static Listed {
    BY_NAME[command.name]
}

pub(super) fn category(name: &str) -> Option<&'static str> {
    CATEGORIES.iter().copied().find(|category| category.eq_ignore_ascii_case(name))
}

/// Whether Redis has this command, or the parent of this subcommand, and Tidewall does not.
pub(crate) fn is_not_offered(name: &str) -> bool {
    let parent = name.split_once('|').map_or(name, |(parent, _)| parent);
    NOT_OFFERED.split(' ').any(|absent| absent == name || absent == parent)
}

/// A command's ACL categories, without the `@`, in Redis's order.
pub(crate) fn categories(command: &Command) -> Vec<&'static str> {
    listing(command).categories.clone()
}
