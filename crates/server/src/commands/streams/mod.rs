//! Streams and their consumer groups.
//!
//! As in Redis, WATCH and tracking follow a stream's entries, and not its counters or what its groups do.

mod claim;
mod deliver;
mod groups;
mod ids;
mod info;
mod read;
mod replies;
mod write;

use tidewall_spec::Routing::{ByKeys, Local};
use tidewall_spec::{
    AFTER_SUBCOMMAND, ANY, BLOCKS, COUNTS_OWN_WRITES, FAST, Flags, GROWS, NONE, ONE, PARTIAL, R, READ, W,
    WRITE,
};
use tidewall_store::{Key, Locked};
use tidewall_types::stream::{Group, Log, Stream};

use crate::exec::call::Call;
use crate::exec::command::Handler::{Keyed, Parent};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Fail, quoted};
use crate::state::events::Class;

const CHANGES: Flags = WRITE | PARTIAL;
const ADDS: Flags = CHANGES | GROWS;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("xadd", -5, ADDS | FAST, Keyed(ONE.needs(W), write::xadd), ByKeys, "Adds an entry at the end."),
    row("xtrim", -4, CHANGES, Keyed(ONE.needs(W), write::xtrim), ByKeys, "Removes the oldest entries."),
    row("xdel", -3, CHANGES | FAST, Keyed(ONE.needs(W), write::xdel), ByKeys, "Removes entries by their IDs."),
    row("xsetid", -3, ADDS | FAST, Keyed(ONE.needs(W), write::xsetid), ByKeys, "Sets the ID that later entries must follow."),
    row("xlen", 2, READ | FAST, Keyed(ONE.needs(ANY), read::xlen), ByKeys, "Counts the entries."),
    row("xrange", -4, READ, Keyed(ONE.needs(R), read::xrange), ByKeys, "Gives the entries between two IDs."),
    row("xrevrange", -4, READ, Keyed(ONE.needs(R), read::xrevrange), ByKeys, "As XRANGE, newest first."),
    row("xread", -4, READ | BLOCKS, Keyed(NONE.and(read::keys).needs(R), read::xread), ByKeys, "Gives the entries after an ID in each stream, or waits for some.").blocks_if(read::has_block_option),
    row("xreadgroup", -7, CHANGES | BLOCKS | COUNTS_OWN_WRITES, Keyed(NONE.and(read::keys).needs(R), deliver::xreadgroup), ByKeys, "Gives a consumer new entries, or its pending ones again.").blocks_if(read::has_block_option),
    row("xack", -4, CHANGES | FAST, Keyed(ONE.needs(W), deliver::xack), ByKeys, "Acknowledges pending entries."),
    row("xpending", -3, READ, Keyed(ONE.needs(R), info::xpending), ByKeys, "Describes a group's pending entries."),
    row("xclaim", -6, CHANGES | FAST, Keyed(ONE.needs(W), claim::xclaim), ByKeys, "Gives pending entries to another consumer."),
    row("xautoclaim", -6, CHANGES | FAST, Keyed(ONE.needs(W), claim::xautoclaim), ByKeys, "As XCLAIM, finding the idle entries itself."),
    row("xgroup", -2, 0, Parent(XGROUP, None), Local, "Manages consumer groups."),
    row("xinfo", -2, 0, Parent(XINFO, None), Local, "Describes a stream and its groups."),
];

#[rustfmt::skip]
const XGROUP: &[Command] = &[
    row("xgroup|create", -5, ADDS, Keyed(AFTER_SUBCOMMAND.needs(W), groups::create), ByKeys, "Makes a group that reads on from an ID."),
    row("xgroup|setid", -5, CHANGES, Keyed(AFTER_SUBCOMMAND.needs(W), groups::set_id), ByKeys, "Sets the ID from which a group reads on."),
    row("xgroup|destroy", 4, CHANGES, Keyed(AFTER_SUBCOMMAND.needs(W), groups::destroy), ByKeys, "Removes a group."),
    row("xgroup|createconsumer", 5, ADDS, Keyed(AFTER_SUBCOMMAND.needs(W), groups::create_consumer), ByKeys, "Adds a consumer to a group."),
    row("xgroup|delconsumer", 5, CHANGES, Keyed(AFTER_SUBCOMMAND.needs(W), groups::delete_consumer), ByKeys, "Removes a consumer, and forgets its pending entries."),
];

#[rustfmt::skip]
const XINFO: &[Command] = &[
    row("xinfo|stream", -3, READ, Keyed(AFTER_SUBCOMMAND.needs(R), info::stream), ByKeys, "Describes a stream; with FULL, all that it holds."),
    row("xinfo|groups", 3, READ, Keyed(AFTER_SUBCOMMAND.needs(R), info::groups), ByKeys, "Describes each group."),
    row("xinfo|consumers", 4, READ, Keyed(AFTER_SUBCOMMAND.needs(R), info::consumers), ByKeys, "Describes each consumer of a group."),
];

/// The key's stream. It does not count as a use of the key.
#[inline]
fn peek<'l>(locked: &'l mut Locked, key: &Key) -> Result<Option<&'l Stream>, Fail> {
    Ok(locked.peek(key).map(|entry| entry.view::<Stream>()).transpose()?)
}

/// As [`peek`], for a group and the entries that it reads.
#[inline]
fn peek_group<'l>(
    locked: &'l mut Locked,
    key: &Key,
    name: &[u8],
) -> Result<Option<(&'l Group, &'l Log)>, Fail> {
    Ok(peek(locked, key)?.and_then(|stream| Some((stream.group(name)?, &stream.log))))
}

/// Gives nothing if the key or the group is missing. Room for what `edit` adds must have been made.
#[inline]
fn edit_group<T>(
    locked: &mut Locked,
    key: &Key,
    name: &[u8],
    edit: impl FnOnce(&mut Group, &Log) -> T,
) -> Result<Option<T>, Fail> {
    Ok(locked.edit(key, 0, |stream: &mut Stream| (stream.edit_group(name, edit), false))?)
}

fn notify_of_consumer(call: &Call, key: &Key) {
    call.notify(Class::Stream, "xgroup-createconsumer", key);
}

fn no_key_or_group(key: &Key, group: &[u8], context: &str) -> Fail {
    Fail::new(format!(
        "NOGROUP No such key '{}' or consumer group '{}'{context}",
        quoted(key.bytes()),
        quoted(group)
    ))
}

/// For a subcommand, whose key and group follow its name.
fn no_group(args: &[&[u8]]) -> Fail {
    Fail::new(format!(
        "NOGROUP No such consumer group '{}' for key name '{}'",
        quoted(args[3]),
        quoted(args[2])
    ))
}

fn subcommand_syntax(args: &[&[u8]]) -> Fail {
    Fail::new(format!(
        "ERR unknown subcommand or wrong number of arguments for '{}'. Try {} HELP.",
        quoted(args[1]),
        quoted(args[0]).to_uppercase()
    ))
}
