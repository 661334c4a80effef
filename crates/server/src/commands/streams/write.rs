//! Adding and removing entries.

use tidewall_store::Locked;
use tidewall_types::stream::{Id, Log, NodeLimits, Precision, Stream, Threshold};

use super::{ids, peek, replies};
use crate::commands::collections::shrink;
use crate::exec::call::{Call, integer, word};
use crate::exec::fail::{Done, Fail, NO_SUCH_KEY, SYNTAX};
use crate::state::events::Class;

/// Without LIMIT, trimming with `~` removes this many nodes' worth of entries at most.
const NODES_TRIMMED: usize = 100;
const MOST_TRIMMED: usize = 1_000_000;
/// The same, where nodes have no limit on their entries.
const USUALLY_TRIMMED: usize = 10_000;

/// The options that XADD and XTRIM share.
#[derive(Default)]
struct TrimOptions {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<usize>,
}

impl TrimOptions {
    /// Takes one option from the front of `args`, and says whether it was one of these.
    fn take(&mut self, args: &mut &[&[u8]]) -> Result<bool, Fail> {
        let [name, value, rest @ ..] = *args else { return Ok(false) };
        let not_negative = |text, name| {
            let number = usize::try_from(integer(text)?);
            number.map_err(|_| Fail::new(format!("ERR The {name} argument must be >= 0.")))
        };
        match word(name).as_slice() {
            b"limit" => {
                self.limit = Some(not_negative(value, "LIMIT")?);
                *args = rest;
            }
            b"maxlen" | b"minid" if self.threshold.is_some() => {
                return Err(Fail::fixed(
                    "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
                ));
            }
            name @ (b"maxlen" | b"minid") => {
                *args = rest;
                let mut value = *value;
                if let b"~" | b"=" = value
                    && let Some(next) = args.split_off_first()
                {
                    self.is_approximate = value == b"~";
                    value = next;
                }
                self.threshold = Some(match name {
                    b"maxlen" => Threshold::MaxLen(not_negative(value, "MAXLEN")?),
                    _ => Threshold::MinId(ids::exact(value)?),
                });
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn threshold(&self) -> Result<Option<Threshold>, Fail> {
        if self.threshold.is_none() && self.limit.is_some_and(|limit| limit > 0) {
            return Err(Fail::fixed(
                "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy",
            ));
        }
        Ok(self.threshold)
    }

    fn precision(&self, node: NodeLimits) -> Result<Precision, Fail> {
        Ok(match (self.is_approximate, self.limit) {
            (false, None) => Precision::Exact,
            (false, Some(_)) => {
                return Err(Fail::fixed(
                    "ERR syntax error, LIMIT cannot be used without the special ~ option",
                ));
            }
            (true, Some(0)) => Precision::WholeNodes(usize::MAX),
            (true, Some(limit)) => Precision::WholeNodes(limit),
            (true, None) if node.entries == 0 => Precision::WholeNodes(USUALLY_TRIMMED),
            (true, None) => {
                Precision::WholeNodes(node.entries.saturating_mul(NODES_TRIMMED).min(MOST_TRIMMED))
            }
        })
    }
}

/// The ID that XADD is asked to give.
#[derive(Clone, Copy)]
enum NewId {
    /// `*`
    Next,
    /// `ms-*`
    NextAt(u64),
    Given(Id),
}

impl NewId {
    fn parse(text: &[u8]) -> Result<Self, Fail> {
        match text {
            b"*" => Ok(Self::Next),
            [ms @ .., b'-', b'*'] => ids::part(ms).map(Self::NextAt),
            _ => ids::exact(text).map(Self::Given),
        }
    }

    fn after(self, last: Id, now: u64) -> Result<Id, Fail> {
        let exhausted =
            Fail::fixed("ERR The stream has exhausted the last possible ID, unable to add more items");
        let next = last.next().ok_or(exhausted)?;
        let id = match self {
            Self::Next => next.max(Id { ms: now, seq: 0 }),
            Self::NextAt(ms) if ms == next.ms => next,
            Self::NextAt(ms) => Id { ms, seq: 0 },
            Self::Given(id) => id,
        };
        if id < next {
            return Err(Fail::fixed(
                "ERR The ID specified in XADD is equal or smaller than the target stream top item",
            ));
        }
        Ok(id)
    }
}

pub(super) fn xadd(call: &mut Call, locked: &mut Locked) -> Done {
    let key = &call.keys[0];
    let limits = call.server.stream_node_limits();
    let mut options = TrimOptions::default();
    let mut makes_stream = true;
    let mut args = &call.args[2..];
    let new_id = loop {
        if options.take(&mut args)? {
            continue;
        }
        match args.split_off_first() {
            Some(option) if option.eq_ignore_ascii_case(b"nomkstream") => makes_stream = false,
            id => break id.map(|id| NewId::parse(id)).transpose()?,
        }
    };
    let threshold = options.threshold()?;
    let precision = options.precision(limits)?;
    let fields = args;
    let new_id = match new_id.filter(|_| !fields.is_empty() && fields.len().is_multiple_of(2)) {
        None => return Err(Fail::arity(call.command.name)),
        Some(NewId::Given(Id::MIN)) => {
            return Err(Fail::fixed("ERR The ID specified in XADD must be greater than 0-0"));
        }
        Some(new_id) => new_id,
    };
    if !makes_stream && peek(locked, key)?.is_none() {
        call.out.null();
        return Ok(());
    }
    let growth = fields.iter().map(|text| text.len() + 2).sum();
    let append = |log: &mut Log| {
        let id = new_id.after(log.last_id, call.now)?;
        log.append(id, fields, limits);
        Ok::<_, Fail>((id, threshold.map_or(0, |threshold| log.trim(threshold, precision))))
    };
    let (id, trimmed) = call.edit(locked, 0, growth, |stream: &mut Stream| {
        let appended = append(&mut stream.log);
        let has_changed = appended.is_ok();
        (appended, has_changed)
    })??;
    call.notify(Class::Stream, "xadd", key);
    if trimmed > 0 {
        call.notify(Class::Stream, "xtrim", key);
    }
    replies::id(call.out, id);
    Ok(())
}

pub(super) fn xtrim(call: &mut Call, locked: &mut Locked) -> Done {
    let mut options = TrimOptions::default();
    let mut args = &call.args[2..];
    while !args.is_empty() {
        if !options.take(&mut args)? {
            return Err(SYNTAX);
        }
    }
    let missing = Fail::fixed("ERR syntax error, XTRIM must be called with a trimming strategy");
    let threshold = options.threshold()?.ok_or(missing)?;
    let precision = options.precision(call.server.stream_node_limits())?;
    let removed = shrink(call, locked, Class::Stream, "xtrim", |stream: &mut Stream, _| {
        stream.log.trim(threshold, precision)
    })?;
    call.out.integer(removed);
    Ok(())
}

pub(super) fn xdel(call: &mut Call, locked: &mut Locked) -> Done {
    let mut removed = 0;
    if peek(locked, &call.keys[0])?.is_some() {
        let ids = ids::all_exact(&call.args[2..])?;
        removed = shrink(call, locked, Class::Stream, "xdel", |stream: &mut Stream, _| {
            ids.filter(|&id| stream.log.delete(id)).count()
        })?;
    }
    call.out.integer(removed);
    Ok(())
}

pub(super) fn xsetid(call: &mut Call, locked: &mut Locked) -> Done {
    let key = &call.keys[0];
    let smaller =
        |what, than| Err(Fail::new(format!("ERR The {what} specified in XSETID is smaller than {than}")));
    let id = ids::exact(call.args[2])?;
    let mut added = None;
    let mut max_deleted = Id::MIN;
    for option in call.args[3..].chunks(2) {
        let &[name, value] = option else { return Err(SYNTAX) };
        match word(name).as_slice() {
            b"entriesadded" => {
                let count = u64::try_from(integer(value)?);
                added = Some(count.map_err(|_| Fail::fixed("ERR entries_added must be positive"))?);
            }
            b"maxdeletedid" => max_deleted = ids::exact(value)?,
            _ => return Err(SYNTAX),
        }
        if id < max_deleted {
            return smaller("ID", "the provided max_deleted_entry_id");
        }
    }
    let log = &peek(locked, key)?.ok_or(NO_SUCH_KEY)?.log;
    if id < log.max_deleted_id {
        return smaller("ID", "current max_deleted_entry_id");
    }
    if log.last().is_some_and(|last| id < last.id) {
        return smaller("ID", "the target stream top item");
    }
    if added.is_some_and(|added| added < log.len() as u64) {
        return smaller("entries_added", "the target stream length");
    }
    call.edit(locked, 0, 0, |Stream { log, .. }: &mut Stream| {
        log.last_id = id;
        log.added = added.unwrap_or(log.added);
        if max_deleted != Id::MIN {
            log.max_deleted_id = max_deleted;
        }
        ((), false)
    })?;
    call.notify(Class::Stream, "xsetid", key);
    call.out.ok();
    Ok(())
}
