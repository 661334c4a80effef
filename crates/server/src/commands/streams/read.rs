//! Reading entries without a group, and the arguments that XREAD shares with XREADGROUP.

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;
use tidewall_resp::{Output, parse_integer};
use tidewall_spec::{Args, WRITE};
use tidewall_store::Locked;
use tidewall_types::stream::{Acknowledgement, Id, Stream};

use super::{ids, peek, replies};
use crate::commands::collections::reply_from;
use crate::exec::call::{Call, integer, word};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::blocked::Awaited;

pub(super) fn xlen(call: &mut Call, locked: &mut Locked) -> Done {
    reply_from::<Stream>(call, locked, |stream, out| {
        out.integer(stream.log.len());
        Ok(())
    })
}

pub(super) fn xrange(call: &mut Call, locked: &mut Locked) -> Done {
    let start = ids::start(call.args[2])?;
    let end = ids::end(call.args[3])?;
    range(call, locked, |stream, count, out| {
        let entries = stream.log.iter_from(start).take_while(|entry| entry.id <= end);
        replies::array(out, entries.take(count), replies::entry);
    })
}

pub(super) fn xrevrange(call: &mut Call, locked: &mut Locked) -> Done {
    let start = ids::start(call.args[3])?;
    let end = ids::end(call.args[2])?;
    range(call, locked, |stream, count, out| {
        let entries = stream.log.iter_back_from(end).take_while(|entry| entry.id >= start);
        replies::array(out, entries.take(count), replies::entry);
    })
}

/// `reply` is given the most entries that are wanted.
fn range(call: &mut Call, locked: &mut Locked, reply: impl FnOnce(&Stream, usize, &mut Output)) -> Done {
    let mut count = usize::MAX;
    for option in call.args[4..].chunks(2) {
        match option {
            [name, value] if name.eq_ignore_ascii_case(b"count") => count = integer(value)?.max(0) as usize,
            _ => return Err(SYNTAX),
        }
    }
    let found = call.view::<Stream, _>(locked, 0, |stream, out| match count {
        0 => out.null_array(),
        _ => reply(stream, count, out),
    })?;
    if found.is_none() {
        call.out.array(0);
    }
    Ok(())
}

/// The positions and names of the options of XREAD or XREADGROUP, up to STREAMS.
fn option_names<'a>(args: Args<'a>) -> impl Iterator<Item = (usize, &'a [u8])> {
    let next = |&position: &usize| match &*word(args.get(position)?) {
        b"streams" => None,
        b"group" => Some(position + 3),
        b"noack" => Some(position + 1),
        _ => Some(position + 2),
    };
    std::iter::successors(Some(1), next).filter_map(|position| Some((position, *args.get(position)?)))
}

pub(super) fn keys(args: Args) -> Range<usize> {
    let found = option_names(args).find(|(_, name)| name.eq_ignore_ascii_case(b"streams"));
    found.map_or(0..0, |(position, _)| position + 1..position + 1 + (args.len() - position - 1) / 2)
}

pub(super) fn has_block_option(args: Args) -> bool {
    option_names(args).any(|(_, name)| name.eq_ignore_ascii_case(b"block"))
}

pub(super) struct ReadOptions<'a> {
    /// The most entries from each stream.
    pub count: usize,
    /// Present with BLOCK. A timeout of `None` is for ever.
    pub block: Option<Option<Duration>>,
    /// The group and the consumer.
    pub reader: Option<(&'a [u8], &'a [u8])>,
    pub acknowledgement: Acknowledgement,
    /// One for each key.
    pub ids: Args<'a>,
}

impl<'a> ReadOptions<'a> {
    pub(super) fn parse(call: &Call<'a, '_>) -> Result<Self, Fail> {
        let has_group = call.command.has(WRITE);
        let needs_group = |name| {
            Fail::new(format!(
                "ERR The {name} option is only supported by XREADGROUP. You called XREAD instead."
            ))
        };
        let acknowledgement = Acknowledgement::Awaited;
        let mut options = Self { count: usize::MAX, block: None, reader: None, acknowledgement, ids: &[] };
        for (position, name) in option_names(call.args) {
            match (word(name).as_slice(), &call.args[position + 1..]) {
                (b"block", [millis, ..]) => options.block = Some(timeout(millis, call.now)?),
                (b"count", [count, ..]) => {
                    options.count = Some(integer(count)?)
                        .filter(|&count| count > 0)
                        .map_or(usize::MAX, |count| count as usize);
                }
                (b"group", [_, _, ..]) if !has_group => return Err(needs_group("GROUP")),
                (b"group", &[group, consumer, ..]) => options.reader = Some((group, consumer)),
                (b"noack", _) if !has_group => return Err(needs_group("NOACK")),
                (b"noack", _) => options.acknowledgement = Acknowledgement::Waived,
                (b"streams", rest) if !rest.len().is_multiple_of(2) => {
                    let name = call.command.name;
                    let symbol = if has_group { '>' } else { '$' };
                    return Err(Fail::new(format!(
                        "ERR Unbalanced '{name}' list of streams: for each stream key an ID or '{symbol}' must be specified."
                    )));
                }
                (b"streams", rest @ [_, ..]) => return Ok(Self { ids: &rest[rest.len() / 2..], ..options }),
                _ => break,
            }
        }
        Err(SYNTAX)
    }
}

fn timeout(millis: &[u8], now: u64) -> Result<Option<Duration>, Fail> {
    match parse_integer(millis) {
        None => Err(Fail::fixed("ERR timeout is not an integer or out of range")),
        Some(..0) => Err(Fail::fixed("ERR timeout is negative")),
        Some(0) => Ok(None),
        Some(millis) if millis.checked_add_unsigned(now).is_none() => {
            Err(Fail::fixed("ERR timeout is out of range"))
        }
        Some(millis) => Ok(Some(Duration::from_millis(millis as u64))),
    }
}

/// The ID after which XREAD reads a stream.
fn read_after(text: &[u8], stream: Option<&Stream>) -> Result<Id, Fail> {
    match text {
        b"$" => Ok(stream.map_or(Id::MIN, |stream| stream.log.last_id)),
        b"+" => {
            let last = stream.and_then(|stream| stream.log.last());
            Ok(last.and_then(|entry| entry.id.previous()).unwrap_or(Id::MIN))
        }
        b">" => Err(Fail::fixed(
            "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
        )),
        _ => ids::exact(text),
    }
}

pub(super) fn xread(call: &mut Call, locked: &mut Locked) -> Done {
    let options = ReadOptions::parse(call)?;
    let afters = call.keys.iter().zip(options.ids).map(|(key, id)| read_after(id, peek(locked, key)?));
    let afters: SmallVec<[Id; 4]> = afters.collect::<Result<_, _>>()?;
    let mark = call.out.mark();
    let mut streams = 0;
    for (index, (key, &after)) in call.keys.iter().zip(&afters).enumerate() {
        call.view::<Stream, _>(locked, index, |stream, out| {
            let mut entries = stream.log.iter_after(after).take(options.count).peekable();
            if entries.peek().is_some() {
                replies::begin_stream(out, key);
                replies::array(out, entries, replies::entry);
                streams += 1;
            }
        })?;
    }
    if streams > 0 {
        replies::end_streams(call.out, mark, streams);
        return Ok(());
    }
    let Some(timeout) = options.block else {
        call.out.null_array();
        return Ok(());
    };
    // After the wait, `$` must still mean the ID that was last before it.
    let mut args = call.owned_args();
    for (text, after) in args.iter_mut().rev().zip(afters.iter().rev()).filter(|(text, _)| *text == b"$") {
        *text = after.spell(<[u8]>::to_vec);
    }
    call.block_as(
        args,
        call.keys.len(),
        Awaited::EntriesAfter(afters.into_vec()),
        timeout,
        Output::null_array,
    )
}
