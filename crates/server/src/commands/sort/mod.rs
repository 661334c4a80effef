//! SORT: a collection's items in order, perhaps ordered by and looked up in other keys.

mod lookup;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

use tidewall_spec::{Args, Category, DANGEROUS, GROWS, ONE, R, READ, Routing, W, WRITE};
use tidewall_store::{Entry, Kind, Locked};
use tidewall_types::list::List;
use tidewall_types::set::Set;
use tidewall_types::sorted_set::SortedSet;

use self::lookup::Lookups;
use crate::exec::call::{Call, integer, word};
use crate::exec::command::Handler::Anywhere;
use crate::exec::command::{Command, row};
use crate::exec::execute::refuse_partial_write;
use crate::exec::fail::{Done, Fail, SYNTAX, WRONG_TYPE};
use crate::state::events::Class;

const SORTED_TYPES: &[Category] = &[Category::Set, Category::SortedSet, Category::List];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("sort", -2, WRITE | GROWS | DANGEROUS, Anywhere(ONE.and(destination).needs(R).then(W).and_unnamed(lookup_option), sort), Routing::Sort, "Sorts a list or set, and may store the result.").also_in(SORTED_TYPES),
    row("sort_ro", -2, READ | DANGEROUS, Anywhere(ONE.needs(R).and_unnamed(lookup_option), sort), Routing::Sort, "Sorts a list or set.").also_in(SORTED_TYPES),
];

/// The option with which a SORT reads keys that it does not name.
fn lookup_option(args: Args) -> Option<&'static str> {
    let mut options = &args[2..];
    while let [option, rest @ ..] = options {
        options = match (word(option).as_slice(), rest) {
            (b"by", [pattern, ..]) if pattern.contains(&b'*') => return Some("BY"),
            (b"get", [pattern, ..]) if *pattern != b"#" => return Some("GET"),
            (b"by" | b"get" | b"store", [_, rest @ ..]) => rest,
            _ => rest,
        };
    }
    None
}

#[derive(Default)]
struct Options<'a> {
    descending: bool,
    as_text: bool,
    /// The offset and the count.
    limit: Option<(i64, i64)>,
    by: Option<&'a [u8]>,
    gets: Vec<&'a [u8]>,
}

enum Weight<'a> {
    Number(f64),
    Text(Option<Cow<'a, [u8]>>),
}

/// The position of the key after the last STORE.
fn destination(args: &[&[u8]]) -> Range<usize> {
    let mut position = 2;
    let mut found = 0..0;
    while position + 1 < args.len() {
        position += match word(args[position]).as_slice() {
            b"store" => {
                found = position + 1..position + 2;
                2
            }
            b"by" | b"get" => 2,
            b"limit" => 3,
            _ => 1,
        };
    }
    found
}

fn options<'a>(call: &Call<'a, '_>) -> Result<Options<'a>, Fail> {
    let mut options = Options::default();
    let mut rest = &call.args[2..];
    while let [name, after @ ..] = rest {
        rest = match (word(name).as_slice(), after) {
            (order @ (b"asc" | b"desc"), _) => {
                options.descending = order == b"desc";
                after
            }
            (b"alpha", _) => {
                options.as_text = true;
                after
            }
            (b"limit", [offset, count, after @ ..]) => {
                options.limit = Some((integer(offset)?, integer(count)?));
                after
            }
            (b"by", [pattern, after @ ..]) => {
                options.by = Some(pattern);
                after
            }
            (b"get", [pattern, after @ ..]) => {
                options.gets.push(pattern);
                after
            }
            (b"store", [_, after @ ..]) if call.command.has(WRITE) => after,
            _ => return Err(SYNTAX),
        };
    }
    Ok(options)
}

fn items_of(entry: Entry<'_>) -> Result<Vec<&[u8]>, Fail> {
    Ok(match entry.kind() {
        Some(Kind::List) => entry.view::<List>()?.iter().collect(),
        Some(Kind::Set) => entry.view::<Set>()?.iter().collect(),
        Some(Kind::SortedSet) => entry.view::<SortedSet>()?.iter().map(|(member, _)| member).collect(),
        _ => return Err(WRONG_TYPE),
    })
}

/// The most that a sort may copy.
fn most_bytes(call: &Call) -> usize {
    call.server.clients_share().min(4 * call.server.longest_bulk())
}

fn sorted<'l>(
    call: &Call,
    locked: &'l Locked,
    lookups: &'l Lookups,
    options: &Options,
    items: Vec<&'l [u8]>,
) -> Result<Vec<&'l [u8]>, Fail> {
    let mut room = most_bytes(call);
    let weigh = |item: &'l [u8]| {
        let text = options.by.map_or(Some(item.into()), |by| lookups.find(call, locked, by, item));
        if options.as_text {
            if let Some(Cow::Owned(copy)) = &text {
                room = room.checked_sub(copy.capacity()).ok_or(tidewall_store::OutOfMemory)?;
            }
            return Ok((Weight::Text(text), item));
        }
        let number = match text.as_deref().map(|text| str::from_utf8(text).unwrap_or("?")) {
            None | Some("") => Some(0.0),
            Some(text) => text.trim_start().parse::<f64>().ok().filter(|number| !number.is_nan()),
        };
        let number = number.ok_or(Fail::fixed("ERR One or more scores can't be converted into double"))?;
        Ok((Weight::Number(number), item))
    };
    let mut weighed = items.into_iter().map(weigh).collect::<Result<Vec<_>, Fail>>()?;
    weighed.sort_by(|(left, left_item), (right, right_item)| {
        let order = match (left, right) {
            (Weight::Number(left), Weight::Number(right)) => {
                left.partial_cmp(right).unwrap_or(Ordering::Equal).then_with(|| left_item.cmp(right_item))
            }
            (Weight::Text(left), Weight::Text(right)) => left.cmp(right),
            _ => Ordering::Equal,
        };
        if options.descending { order.reverse() } else { order }
    });
    Ok(weighed.into_iter().map(|(_, item)| item).collect())
}

fn sort(call: &mut Call, locked: &mut Locked) -> Done {
    let mut lookups = Lookups::default();
    // At most three rounds: the weights are completed, then the values.
    while !try_sort(call, locked, &lookups)? {
        lookups.complete(call, locked)?;
    }
    Ok(())
}

/// Says whether it has replied. It changes nothing while a source's key has no answer.
fn try_sort(call: &mut Call, locked: &mut Locked, lookups: &Lookups) -> Result<bool, Fail> {
    let mut options = options(call)?;
    let destination = call.keys.get(1);
    if let Some(source) = destination.and_then(|_| call.source(1)) {
        return Err(refuse_partial_write(call.command, source.name()));
    }
    let kind = locked.read(&call.keys[0]).and_then(|entry| entry.kind());
    let mut items = locked.entry(&call.keys[0]).map(items_of).transpose()?.unwrap_or_default();
    let mut keeps_order = options.by.is_some_and(|by| !by.contains(&b'*'));
    // What is stored or scripted must not depend on a set's inner order.
    if keeps_order && kind == Some(Kind::Set) && (destination.is_some() || call.connection.script.is_some()) {
        keeps_order = false;
        options.as_text = true;
        options.by = None;
    }
    if !keeps_order {
        items = sorted(call, locked, lookups, &options, items)?;
        if !lookups.is_complete() {
            return Ok(false);
        }
    } else if options.descending && kind != Some(Kind::Set) {
        items.reverse();
    }
    let (offset, count) = options.limit.unwrap_or((0, -1));
    items.drain(..items.len().min(offset.max(0) as usize));
    items.truncate(usize::try_from(count).unwrap_or(usize::MAX));
    if options.gets.is_empty() {
        options.gets.push(b"#");
    }
    let results = |call: &Call| -> Result<Vec<Option<Cow<[u8]>>>, Fail> {
        let mut results = Vec::new();
        let mut bytes = 0;
        let most = most_bytes(call);
        for (item, pattern) in
            items.iter().flat_map(|item| options.gets.iter().map(move |pattern| (item, pattern)))
        {
            let result = lookups.find(call, locked, pattern, item);
            bytes += size_of_val(&result) + result.as_deref().map_or(0, <[u8]>::len);
            results.push((bytes <= most).then_some(result).ok_or(tidewall_store::OutOfMemory)?);
        }
        Ok(results)
    };
    let results = results(call)?;
    if !lookups.is_complete() {
        return Ok(false);
    }
    let Some(destination) = destination else {
        call.out.array(results.len());
        for result in results {
            match result {
                Some(text) => call.out.bulk(text),
                None => call.out.null(),
            }
        }
        return Ok(true);
    };
    let mut list = List::default();
    let len = results.len();
    for result in results {
        list.push_back(&result.unwrap_or_default());
    }
    if len > 0 {
        locked.put_collection(destination, list, None)?;
        call.notify(Class::List, "sortstore", destination);
    } else if call.remove(locked, 1) {
        call.notify(Class::Generic, "del", destination);
    }
    call.out.integer(len);
    Ok(true)
}
