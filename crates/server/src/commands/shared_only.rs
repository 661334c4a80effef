//! Commands that a lone node lacks and the shared Redis may have. With a row each, their keys are checked and
//! routed like any others. Nothing that administers Redis or changes what a connection is has a row here.

use std::ops::Range;

use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{
    AFTER_SUBCOMMAND, ANY, Args, BLOCKS, FAST, Flags, GROWS, KeySpec, NO_SCRIPT, NONE, ONE, PARTIAL, R, READ,
    RW, Routing, SHARED_ONLY, WRITE,
};

use crate::exec::call::{Call, word};
use crate::exec::command::Handler::Unlocked;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};

const CHANGES: Flags = WRITE | PARTIAL;
const ADDS: Flags = CHANGES | GROWS;

const fn shared(name: &'static str, arity: i8, flags: Flags, keys: KeySpec, routing: Routing) -> Command {
    row(name, arity, flags | SHARED_ONLY, Unlocked(keys, refuse), routing, "")
}

#[rustfmt::skip]
pub(super) const STREAMS: &[Command] = &[
    shared("xadd", -5, ADDS | FAST, ONE.needs(RW), ByKeys),
    shared("xack", -4, CHANGES | FAST, ONE.needs(RW), ByKeys),
    shared("xautoclaim", -6, CHANGES | FAST, ONE.needs(RW), ByKeys),
    shared("xclaim", -6, CHANGES | FAST, ONE.needs(RW), ByKeys),
    shared("xdel", -3, CHANGES | FAST, ONE.needs(RW), ByKeys),
    shared("xsetid", -3, ADDS | FAST, ONE.needs(RW), ByKeys),
    shared("xtrim", -4, CHANGES, ONE.needs(RW), ByKeys),
    shared("xlen", 2, READ | FAST, ONE.needs(R), ByKeys),
    shared("xpending", -3, READ, ONE.needs(R), ByKeys),
    shared("xrange", -4, READ, ONE.needs(R), ByKeys),
    shared("xrevrange", -4, READ, ONE.needs(R), ByKeys),
    shared("xread", -4, READ | BLOCKS, NONE.and(streams).needs(R), ByKeys).blocks_if(has_block_option),
    shared("xreadgroup", -7, CHANGES | BLOCKS, NONE.and(streams).needs(RW), ByKeys).blocks_if(has_block_option),
    shared("xgroup|create", -5, ADDS, AFTER_SUBCOMMAND.needs(RW), ByKeys),
    shared("xgroup|createconsumer", 5, ADDS, AFTER_SUBCOMMAND.needs(RW), ByKeys),
    shared("xgroup|delconsumer", 5, CHANGES, AFTER_SUBCOMMAND.needs(RW), ByKeys),
    shared("xgroup|destroy", 4, CHANGES, AFTER_SUBCOMMAND.needs(RW), ByKeys),
    shared("xgroup|setid", -5, CHANGES, AFTER_SUBCOMMAND.needs(RW), ByKeys),
    shared("xinfo|consumers", 4, READ, AFTER_SUBCOMMAND.needs(R), ByKeys),
    shared("xinfo|groups", 3, READ, AFTER_SUBCOMMAND.needs(R), ByKeys),
    shared("xinfo|stream", -3, READ, AFTER_SUBCOMMAND.needs(R), ByKeys),
];

pub(super) const REPLICATION: &[Command] =
    &[shared("wait", 3, BLOCKS | NO_SCRIPT, NONE.needs(ANY), Routing::WaitForReplicas)];

/// It is reached only for a source's keys.
fn refuse(call: &mut Call) -> Done {
    let name = call.command.name.to_ascii_uppercase().replace('|', " ");
    Err(Fail::new(format!("ERR {name} runs only in the shared Redis, and cannot be used on a source's key")))
}

/// The positions and names of the options of XREAD or XREADGROUP, up to STREAMS.
fn read_options<'a>(args: &'a [&[u8]]) -> impl Iterator<Item = (usize, &'a [u8])> {
    let next = |&position: &usize| match &*word(args.get(position)?) {
        b"streams" => None,
        b"group" => Some(position + 3),
        b"noack" => Some(position + 1),
        _ => Some(position + 2),
    };
    std::iter::successors(Some(1), next).filter_map(|position| Some((position, *args.get(position)?)))
}

fn streams(args: &[&[u8]]) -> Range<usize> {
    let found = read_options(args).find(|(_, name)| name.eq_ignore_ascii_case(b"streams"));
    found.map_or(0..0, |(position, _)| position + 1..position + 1 + (args.len() - position - 1) / 2)
}

fn has_block_option(args: Args) -> bool {
    read_options(args).any(|(_, name)| name.eq_ignore_ascii_case(b"block"))
}
