//! The keys and channels that a request touches, and the permission that each takes.

use super::catalogue::Listed;
use crate::exec::call::word;
use crate::table::{Command, READ, WRITE};

/// What a key pattern grants, or what a command needs. A command that needs nothing still needs a pattern.
pub(super) type Rights = u8;
pub(super) const READING: Rights = 1;
pub(super) const WRITING: Rights = 2;
pub(super) const BOTH: Rights = READING | WRITING;

/// They tell of a key's size or presence, as the replies of writes do too.
const SHOW_NO_DATA: &str = "exists hexists hlen hstrlen llen memory|usage object|encoding object|freq \
    object|idletime object|refcount scard sismember strlen touch type watch zcard";
const ONLY_WRITE: &str = "append del expire expireat hdel hmset hset hsetnx linsert lpush lpushx lrem lset ltrim \
    mset msetnx persist pexpire pexpireat pfadd psetex restore rpush rpushx sadd set setex setnx setrange srem \
    unlink zadd zrem zremrangebylex zremrangebyrank zremrangebyscore";
const STORE_IN_FIRST: &str =
    "bitop geosearchstore sdiffstore sinterstore sunionstore zdiffstore zinterstore zrangestore zunionstore";
const MOVE_FROM_FIRST: &str = "blmove brpoplpush lmove rename renamenx rpoplpush smove";

#[derive(Clone, Copy)]
pub(super) struct KeyNeeds {
    first: Rights,
    others: Rights,
}

impl KeyNeeds {
    /// A write that is not listed here needs both rights.
    pub(super) fn of(command: &Command) -> Self {
        let is_among = |names: &str| names.split(' ').any(|name| name == command.name);
        let (first, others) = match command.name {
            _ if is_among(SHOW_NO_DATA) => (0, 0),
            _ if is_among(ONLY_WRITE) => (WRITING, WRITING),
            _ if is_among(STORE_IN_FIRST) => (WRITING, READING),
            _ if is_among(MOVE_FROM_FIRST) => (BOTH, WRITING),
            "copy" | "georadius" | "georadiusbymember" | "sort" => (READING, WRITING),
            "pfmerge" => (BOTH, READING),
            "eval_ro" | "evalsha_ro" | "pfcount" => (READING, READING),
            _ if command.has(READ) && !command.has(WRITE) => (READING, READING),
            _ => (BOTH, BOTH),
        };
        Self { first, others }
    }
}

/// The position of each key, with the rights that it takes.
pub(super) fn keys(listed: &Listed, args: &[&[u8]]) -> impl Iterator<Item = (usize, Rights)> {
    let has = |from: usize, option: &[u8]| args[from..].iter().any(|at| at.eq_ignore_ascii_case(option));
    let first = match listed.command.name {
        "set" if has(3, b"get") => BOTH,
        "bitfield" if args.len() == 2 || has(2, b"get") && !has(2, b"set") && !has(2, b"incrby") => READING,
        _ => listed.needs.first,
    };
    let explained = (listed.command.name == "tw.explain").then_some(1);
    let rights = [first].into_iter().chain(std::iter::repeat(listed.needs.others));
    listed.command.key_positions(args).chain(explained).zip(rights)
}

/// The positions of the channels, and whether they are patterns. Leaving a channel is always allowed.
pub(super) fn channels(command: &Command, args: &[&[u8]]) -> (std::ops::Range<usize>, bool) {
    match command.name {
        "publish" | "spublish" => (1..2, false),
        "subscribe" | "ssubscribe" => (1..args.len(), false),
        "psubscribe" => (1..args.len(), true),
        _ => (0..0, false),
    }
}

/// The option with which a SORT reads keys that it does not name.
pub(super) fn sort_lookup(command: &Command, args: &[&[u8]]) -> Option<&'static str> {
    if !matches!(command.name, "sort" | "sort_ro") {
        return None;
    }
    let mut options = &args[2..];
    while let [option, rest @ ..] = options {
        options = match (word(option).as_slice(), rest) {
            (b"by", [pattern, ..]) if pattern.contains(&b'*') => return Some("BY"),
            (b"get", [pattern, ..]) if *pattern != b"#" => return Some("GET"),
            (b"by" | b"get" | b"store", [_, rest @ ..]) => rest,
            _ => rest,
        };
    }
    None
}
