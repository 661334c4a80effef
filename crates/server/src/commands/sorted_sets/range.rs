//! Reading, counting, storing and removing ranges of members.

use std::ops::Range;

use tidewall_store::{Collection, Locked};
use tidewall_types::sorted_set::{SortedSet, SortedSetView};

use super::bounds::{Bounds, By};
use super::storing::{room_for, size_of_set, store};
use super::{Layout, reply_from};
use crate::commands::collections::shrink;
use crate::exec::call::{Call, integer, word};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::events::Class;

/// Which command's arguments are parsed.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// ZRANGE, whose options say what the bounds are and give the order.
    Range,
    /// ZRANGESTORE, which has the same options but for WITHSCORES.
    Store,
    /// An older command, whose name says both.
    Ascending(By),
    Descending(By),
}

struct Query<'a> {
    bounds: Bounds<'a>,
    is_reversed: bool,
    with_scores: bool,
    offset: usize,
    limit: usize,
}

impl<'a> Query<'a> {
    /// `args` start with the two bounds.
    #[inline]
    fn parse(args: &[&'a [u8]], form: Form) -> Result<Self, Fail> {
        let mut by = match form {
            Form::Range | Form::Store => None,
            Form::Ascending(by) | Form::Descending(by) => Some(by),
        };
        let takes_rev = by.is_none();
        let mut is_reversed = matches!(form, Form::Descending(_));
        let mut with_scores = false;
        let mut offset = 0;
        let mut limit = -1;
        let mut options = args[2..].iter();
        while let Some(option) = options.next() {
            match (word(option).as_slice(), options.as_slice()) {
                (b"withscores", _) if form != Form::Store => with_scores = true,
                (b"limit", [first, second, rest @ ..]) => {
                    offset = integer(first)?;
                    limit = integer(second)?;
                    options = rest.iter();
                }
                (b"rev", _) if takes_rev && !is_reversed => is_reversed = true,
                (b"byscore", _) if by.is_none() => by = Some(By::Score),
                (b"bylex", _) if by.is_none() => by = Some(By::Name),
                _ => return Err(SYNTAX),
            }
        }
        let by = by.unwrap_or(By::Rank);
        match by {
            By::Rank if limit != -1 => {
                return Err(Fail::fixed(
                    "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
                ));
            }
            By::Name if with_scores => {
                return Err(Fail::fixed(
                    "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
                ));
            }
            By::Rank => offset = 0,
            By::Score | By::Name => {}
        }
        let bounds = match (by, is_reversed) {
            // The rank `n` from the top is `-1 - n` from the bottom.
            (By::Rank, true) => Bounds::Ranks(-1 - integer(args[1])?, -1 - integer(args[0])?),
            (_, true) => Bounds::parse(by, args[1], args[0])?,
            (_, false) => Bounds::parse(by, args[0], args[1])?,
        };
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        let limit = usize::try_from(limit).unwrap_or(usize::MAX);
        Ok(Self { bounds, is_reversed, with_scores, offset, limit })
    }

    #[inline]
    fn ranks(&self, set: SortedSetView) -> Range<usize> {
        let all = self.bounds.ranks(set);
        let skipped = self.offset.min(all.len());
        let len = self.limit.min(all.len() - skipped);
        let start = if self.is_reversed { all.end - skipped - len } else { all.start + skipped };
        start..start + len
    }
}

fn read(call: &mut Call, locked: &mut Locked, form: Form) -> Done {
    let query = Query::parse(&call.args[2..], form)?;
    reply_from(call, locked, |set, out| {
        let layout = Layout::of(query.with_scores, out);
        let members = set.range(query.ranks(set));
        if query.is_reversed { layout.reply(members.rev(), out) } else { layout.reply(members, out) }
    })
}

pub(super) fn zrange(call: &mut Call, locked: &mut Locked) -> Done {
    read(call, locked, Form::Range)
}

pub(super) fn zrevrange(call: &mut Call, locked: &mut Locked) -> Done {
    read(call, locked, Form::Descending(By::Rank))
}

pub(super) fn zrangebyscore(call: &mut Call, locked: &mut Locked) -> Done {
    read(call, locked, Form::Ascending(By::Score))
}

pub(super) fn zrevrangebyscore(call: &mut Call, locked: &mut Locked) -> Done {
    read(call, locked, Form::Descending(By::Score))
}

pub(super) fn zrangebylex(call: &mut Call, locked: &mut Locked) -> Done {
    read(call, locked, Form::Ascending(By::Name))
}

pub(super) fn zrevrangebylex(call: &mut Call, locked: &mut Locked) -> Done {
    read(call, locked, Form::Descending(By::Name))
}

pub(super) fn zrangestore(call: &mut Call, locked: &mut Locked) -> Done {
    let query = Query::parse(&call.args[3..], Form::Store)?;
    let size = call.view::<SortedSet, _>(locked, 1, |set, _| size_of_set(set.range(query.ranks(set))))?;
    let room = room_for(locked, &call.keys[1], size.unwrap_or(0))?;
    let set = locked.entry(&call.keys[1]).map(|entry| entry.view::<SortedSet>()).transpose()?;
    let result = set.map(|set| set.range(query.ranks(set)).collect()).unwrap_or_default();
    drop(room);
    store(call, locked, result)
}

fn count(call: &mut Call, locked: &mut Locked, by: By) -> Done {
    let bounds = Bounds::parse(by, call.args[2], call.args[3])?;
    reply_from(call, locked, |set, out| out.integer(bounds.ranks(set).len()))
}

pub(super) fn zcount(call: &mut Call, locked: &mut Locked) -> Done {
    count(call, locked, By::Score)
}

pub(super) fn zlexcount(call: &mut Call, locked: &mut Locked) -> Done {
    count(call, locked, By::Name)
}

fn remove(call: &mut Call, locked: &mut Locked, by: By) -> Done {
    let bounds = Bounds::parse(by, call.args[2], call.args[3])?;
    let event = call.command.name;
    let removed = shrink(call, locked, Class::SortedSet, event, |set: &mut SortedSet, _| {
        let ranks = bounds.ranks(set.view());
        set.remove_range(ranks.clone());
        ranks.len()
    })?;
    call.out.integer(removed);
    Ok(())
}

pub(super) fn zremrangebyrank(call: &mut Call, locked: &mut Locked) -> Done {
    remove(call, locked, By::Rank)
}

pub(super) fn zremrangebyscore(call: &mut Call, locked: &mut Locked) -> Done {
    remove(call, locked, By::Score)
}

pub(super) fn zremrangebylex(call: &mut Call, locked: &mut Locked) -> Done {
    remove(call, locked, By::Name)
}
