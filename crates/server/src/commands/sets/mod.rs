//! Sets.

mod algebra;
mod basic;

use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{ALL, ANY, FAST, Flags, GROWS, NONE, ONE, PARTIAL, R, READ, RW, TWO, W, WRITE};

use self::algebra::{difference, intersection, reply, store, union};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};

const ADDS: Flags = WRITE | GROWS | PARTIAL;
const REMOVES: Flags = WRITE | FAST | PARTIAL;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("sadd", -3, ADDS | FAST, Keyed(ONE.needs(W), basic::sadd), ByKeys, "Adds members to a set."),
    row("srem", -3, REMOVES, Keyed(ONE.needs(W), basic::srem), ByKeys, "Removes members from a set."),
    row("spop", -2, REMOVES, Keyed(ONE.needs(RW), basic::spop), ByKeys, "Removes members at random, and gives them."),
    row("smove", 4, ADDS | FAST, Keyed(TWO.needs(RW).then(W), basic::smove), ByKeys, "Moves a member from one set to another."),
    row("scard", 2, READ | FAST, Keyed(ONE.needs(ANY), basic::scard), ByKeys, "Counts a set's members."),
    row("sismember", 3, READ | FAST, Keyed(ONE.needs(ANY), basic::sismember), ByKeys, "Says whether a set has a member."),
    row("smismember", -3, READ | FAST, Keyed(ONE.needs(R), basic::smismember), ByKeys, "Says which of several members a set has."),
    row("smembers", 2, READ, Keyed(ONE.needs(R), basic::smembers), ByKeys, "Lists a set's members."),
    row("srandmember", -2, READ, Keyed(ONE.needs(R), basic::srandmember), ByKeys, "Gives members of a set at random."),
    row("sscan", -3, READ, Keyed(ONE.needs(R), basic::sscan), ByKeys, "Lists a set a few members at a time."),
    row("sinter", -2, READ, Keyed(ALL.needs(R), |call, locked| reply(call, locked, intersection)), ByKeys, "Lists the members that are in every set."),
    row("sunion", -2, READ, Keyed(ALL.needs(R), |call, locked| reply(call, locked, union)), ByKeys, "Lists the members that are in any set."),
    row("sdiff", -2, READ, Keyed(ALL.needs(R), |call, locked| reply(call, locked, difference)), ByKeys, "Lists the members that are in the first set only."),
    row("sinterstore", -3, ADDS, Keyed(ALL.needs(W).then(R), |call, locked| store(call, locked, intersection)), ByKeys, "Stores what SINTER would list."),
    row("sunionstore", -3, ADDS, Keyed(ALL.needs(W).then(R), |call, locked| store(call, locked, union)), ByKeys, "Stores what SUNION would list."),
    row("sdiffstore", -3, ADDS, Keyed(ALL.needs(W).then(R), |call, locked| store(call, locked, difference)), ByKeys, "Stores what SDIFF would list."),
    row("sintercard", -3, READ, Keyed(NONE.and_counted::<1>().needs(R), algebra::sintercard), ByKeys, "Counts the members that are in every set."),
];
