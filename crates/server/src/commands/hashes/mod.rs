//! Hashes.

pub(super) mod members;
mod read;
pub(crate) mod scan;
mod write;

use crate::table::Handler::Keyed;
use crate::table::{Command, FAST, Flags, GROWS, LOADS, ONE, PARTIAL, READ, WRITE, row};

const READS: Flags = READ | LOADS;
const ADDS: Flags = WRITE | GROWS | FAST | PARTIAL;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("hset", -4, ADDS, Keyed(ONE, write::hset), "Sets fields of a hash."),
    row("hmset", -4, ADDS, Keyed(ONE, write::hmset), "An old form of HSET."),
    row("hsetnx", 4, ADDS, Keyed(ONE, write::hsetnx), "Sets a field, unless the hash has it."),
    row("hincrby", 4, ADDS, Keyed(ONE, write::hincrby), "Adds to the integer in a field."),
    row("hincrbyfloat", 4, ADDS, Keyed(ONE, write::hincrbyfloat), "Adds to the decimal number in a field."),
    row("hdel", -3, WRITE | FAST | PARTIAL, Keyed(ONE, write::hdel), "Removes fields from a hash."),
    row("hget", 3, READS | FAST, Keyed(ONE, read::hget), "Gives a field's value."),
    row("hmget", -3, READS | FAST, Keyed(ONE, read::hmget), "Gives the values of several fields."),
    row("hexists", 3, READS | FAST, Keyed(ONE, read::hexists), "Says whether a hash has a field."),
    row("hstrlen", 3, READS | FAST, Keyed(ONE, read::hstrlen), "Gives the length of a field's value."),
    row("hlen", 2, READS | FAST, Keyed(ONE, read::hlen), "Counts a hash's fields."),
    row("hgetall", 2, READS, Keyed(ONE, read::hgetall), "Gives a hash's fields with their values."),
    row("hkeys", 2, READS, Keyed(ONE, |call, locked| read::list(call, locked, |pair| pair.0)), "Lists a hash's fields."),
    row("hvals", 2, READS, Keyed(ONE, |call, locked| read::list(call, locked, |pair| pair.1)), "Lists a hash's values."),
    row("hrandfield", -2, READS, Keyed(ONE, read::hrandfield), "Gives fields of a hash at random."),
    row("hscan", -3, READS, Keyed(ONE, read::hscan), "Lists a hash a few fields at a time."),
];
