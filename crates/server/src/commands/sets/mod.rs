//! Sets.

mod algebra;
mod basic;

use self::algebra::{difference, intersection, reply, store, union};
use crate::table::Handler::Keyed;
use crate::table::{ALL, Command, FAST, Flags, GROWS, NONE, ONE, PARTIAL, READ, TWO, WRITE, row};

const ADDS: Flags = WRITE | GROWS | PARTIAL;
const REMOVES: Flags = WRITE | FAST | PARTIAL;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("sadd", -3, ADDS | FAST, Keyed(ONE, basic::sadd), "Adds members to a set."),
    row("srem", -3, REMOVES, Keyed(ONE, basic::srem), "Removes members from a set."),
    row("spop", -2, REMOVES, Keyed(ONE, basic::spop), "Removes members at random, and gives them."),
    row("smove", 4, ADDS | FAST, Keyed(TWO, basic::smove), "Moves a member from one set to another."),
    row("scard", 2, READ | FAST, Keyed(ONE, basic::scard), "Counts a set's members."),
    row("sismember", 3, READ | FAST, Keyed(ONE, basic::sismember), "Says whether a set has a member."),
    row("smismember", -3, READ | FAST, Keyed(ONE, basic::smismember), "Says which of several members a set has."),
    row("smembers", 2, READ, Keyed(ONE, basic::smembers), "Lists a set's members."),
    row("srandmember", -2, READ, Keyed(ONE, basic::srandmember), "Gives members of a set at random."),
    row("sscan", -3, READ, Keyed(ONE, basic::sscan), "Lists a set a few members at a time."),
    row("sinter", -2, READ, Keyed(ALL, |call, locked| reply(call, locked, intersection)), "Lists the members that are in every set."),
    row("sunion", -2, READ, Keyed(ALL, |call, locked| reply(call, locked, union)), "Lists the members that are in any set."),
    row("sdiff", -2, READ, Keyed(ALL, |call, locked| reply(call, locked, difference)), "Lists the members that are in the first set only."),
    row("sinterstore", -3, ADDS, Keyed(ALL, |call, locked| store(call, locked, intersection)), "Stores what SINTER would list."),
    row("sunionstore", -3, ADDS, Keyed(ALL, |call, locked| store(call, locked, union)), "Stores what SUNION would list."),
    row("sdiffstore", -3, ADDS, Keyed(ALL, |call, locked| store(call, locked, difference)), "Stores what SDIFF would list."),
    row("sintercard", -3, READ, Keyed(NONE.and_counted::<1>(), algebra::sintercard), "Counts the members that are in every set."),
];
