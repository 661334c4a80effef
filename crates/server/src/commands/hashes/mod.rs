//! Hashes.

use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{ANY, FAST, Flags, GROWS, LOADS, ONE, PARTIAL, R, READ, RW, W, WRITE};

use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};

mod read;
mod write;

const READS: Flags = READ | LOADS;
const ADDS: Flags = WRITE | GROWS | FAST | PARTIAL;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("hset", -4, ADDS, Keyed(ONE.needs(W), write::hset), ByKeys, "Sets fields of a hash."),
    row("hmset", -4, ADDS, Keyed(ONE.needs(W), write::hmset), ByKeys, "An old form of HSET."),
    row("hsetnx", 4, ADDS, Keyed(ONE.needs(W), write::hsetnx), ByKeys, "Sets a field, unless the hash has it."),
    row("hincrby", 4, ADDS, Keyed(ONE.needs(RW), write::hincrby), ByKeys, "Adds to the integer in a field."),
    row("hincrbyfloat", 4, ADDS, Keyed(ONE.needs(RW), write::hincrbyfloat), ByKeys, "Adds to the decimal number in a field."),
    row("hdel", -3, WRITE | FAST | PARTIAL, Keyed(ONE.needs(W), write::hdel), ByKeys, "Removes fields from a hash."),
    row("hget", 3, READS | FAST, Keyed(ONE.needs(R), read::hget), ByKeys, "Gives a field's value."),
    row("hmget", -3, READS | FAST, Keyed(ONE.needs(R), read::hmget), ByKeys, "Gives the values of several fields."),
    row("hexists", 3, READS | FAST, Keyed(ONE.needs(ANY), read::hexists), ByKeys, "Says whether a hash has a field."),
    row("hstrlen", 3, READS | FAST, Keyed(ONE.needs(ANY), read::hstrlen), ByKeys, "Gives the length of a field's value."),
    row("hlen", 2, READS | FAST, Keyed(ONE.needs(ANY), read::hlen), ByKeys, "Counts a hash's fields."),
    row("hgetall", 2, READS, Keyed(ONE.needs(R), read::hgetall), ByKeys, "Gives a hash's fields with their values."),
    row("hkeys", 2, READS, Keyed(ONE.needs(R), |call, locked| read::list(call, locked, |pair| pair.0)), ByKeys, "Lists a hash's fields."),
    row("hvals", 2, READS, Keyed(ONE.needs(R), |call, locked| read::list(call, locked, |pair| pair.1)), ByKeys, "Lists a hash's values."),
    row("hrandfield", -2, READS, Keyed(ONE.needs(R), read::hrandfield), ByKeys, "Gives fields of a hash at random."),
    row("hscan", -3, READS, Keyed(ONE.needs(R), read::hscan), ByKeys, "Lists a hash a few fields at a time."),
];
