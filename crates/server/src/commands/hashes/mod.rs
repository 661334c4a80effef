//! Hashes.

use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{ANY, FAST, Flags, GROWS, LOADS, LONG_REPLY, ONE, PARTIAL, R, READ, RW, W, WRITE};

use super::expiry::Unit;
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};

mod expiry;
mod field_lists;
mod read;
mod write;

const READS: Flags = READ | LOADS;
const CHANGES: Flags = WRITE | FAST | PARTIAL;
const ADDS: Flags = CHANGES | GROWS;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("hset", -4, ADDS, Keyed(ONE.needs(W), write::hset), ByKeys, "Sets fields of a hash."),
    row("hmset", -4, ADDS, Keyed(ONE.needs(W), write::hmset), ByKeys, "An old form of HSET."),
    row("hsetnx", 4, ADDS, Keyed(ONE.needs(W), write::hsetnx), ByKeys, "Sets a field, unless the hash has it."),
    row("hincrby", 4, ADDS, Keyed(ONE.needs(RW), write::hincrby), ByKeys, "Adds to the integer in a field."),
    row("hincrbyfloat", 4, ADDS, Keyed(ONE.needs(RW), write::hincrbyfloat), ByKeys, "Adds to the decimal number in a field."),
    row("hdel", -3, CHANGES, Keyed(ONE.needs(W), write::hdel), ByKeys, "Removes fields from a hash."),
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
    row("hexpire", -6, CHANGES, Keyed(ONE.needs(W), |call, locked| expiry::expire(call, locked, Unit::SECONDS)), ByKeys, "Sets fields' TTL in seconds."),
    row("hpexpire", -6, CHANGES, Keyed(ONE.needs(W), |call, locked| expiry::expire(call, locked, Unit::MILLIS)), ByKeys, "Sets fields' TTL in milliseconds."),
    row("hexpireat", -6, CHANGES, Keyed(ONE.needs(W), |call, locked| expiry::expire(call, locked, Unit::AT_SECOND)), ByKeys, "Sets fields' deadline in Unix seconds."),
    row("hpexpireat", -6, CHANGES, Keyed(ONE.needs(W), |call, locked| expiry::expire(call, locked, Unit::AT_MILLI)), ByKeys, "Sets fields' deadline in Unix milliseconds."),
    row("httl", -5, READS | FAST, Keyed(ONE.needs(R), |call, locked| expiry::ttl(call, locked, Unit::SECONDS)), ByKeys, "Gives fields' TTLs in seconds."),
    row("hpttl", -5, READS | FAST, Keyed(ONE.needs(R), |call, locked| expiry::ttl(call, locked, Unit::MILLIS)), ByKeys, "Gives fields' TTLs in milliseconds."),
    row("hexpiretime", -5, READS | FAST, Keyed(ONE.needs(R), |call, locked| expiry::ttl(call, locked, Unit::AT_SECOND)), ByKeys, "Gives fields' deadlines in Unix seconds."),
    row("hpexpiretime", -5, READS | FAST, Keyed(ONE.needs(R), |call, locked| expiry::ttl(call, locked, Unit::AT_MILLI)), ByKeys, "Gives fields' deadlines in Unix milliseconds."),
    row("hpersist", -5, CHANGES, Keyed(ONE.needs(W), expiry::hpersist), ByKeys, "Removes fields' TTLs."),
    row("hsetex", -6, ADDS, Keyed(ONE.needs(W), expiry::hsetex), ByKeys, "Sets fields, perhaps on a condition or with a TTL."),
    row("hgetex", -5, WRITE | FAST | LOADS | LONG_REPLY, Keyed(ONE.needs(RW), expiry::hgetex), ByKeys, "Gives fields' values, and changes their TTL."),
    row("hgetdel", -5, CHANGES, Keyed(ONE.needs(RW), expiry::hgetdel), ByKeys, "Gives fields' values, and removes the fields."),
];
