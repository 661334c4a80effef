//! Intersections, unions and differences. They are streamed, so that a large one takes little memory
//! beside its reply or its stored result.

use std::cmp::Reverse;
use std::collections::HashSet;

use tidewall_resp::parse_integer;
use tidewall_store::{Collection, Key, Locked};
use tidewall_types::members::growth;
use tidewall_types::set::{MOST_PACKED_INTEGERS, Set, SetView};

use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::events::Class;

/// A member is looked up in this many sets. The members of any further ones are gathered in one table.
const MOST_PROBED: usize = 8;
/// A result up to this long is remembered while it is counted. A longer one is worked out twice.
const MOST_REMEMBERED: usize = 1 << 16;

type Members<'s, 'a> = Box<dyn Iterator<Item = &'a [u8]> + 's>;
/// Takes at least one set, and may reorder them.
type Operation = for<'s, 'a> fn(&'s mut [SetView<'a>]) -> Members<'s, 'a>;

pub(super) fn intersection<'s, 'a>(sets: &'s mut [SetView<'a>]) -> Members<'s, 'a> {
    sets.sort_by_cached_key(|set| set.len());
    let smallest = sets[0];
    let others = &sets[1..];
    Box::new(smallest.iter().filter(|member| others.iter().all(|set| set.contains(member))))
}

pub(super) fn union<'s, 'a>(sets: &'s mut [SetView<'a>]) -> Members<'s, 'a> {
    let (probed, others) = split_largest(sets, MOST_PROBED);
    let mut gathered = HashSet::new();
    let of_probed = probed.iter().enumerate().flat_map(|(index, set)| without(set.iter(), &probed[..index]));
    let of_others = without(others.iter().flat_map(|set| set.iter()), probed);
    Box::new(of_probed.chain(of_others.filter(move |member| gathered.insert(*member))))
}

pub(super) fn difference<'s, 'a>(sets: &'s mut [SetView<'a>]) -> Members<'s, 'a> {
    let first = sets[0];
    let taken = &mut sets[1..];
    let is_probing_cheaper = first.len() * taken.len() <= taken.iter().map(|set| set.len()).sum();
    let (probed, others) = split_largest(taken, if is_probing_cheaper { usize::MAX } else { MOST_PROBED });
    let gathered: HashSet<_> = others.iter().flat_map(|set| set.iter()).collect();
    Box::new(without(first.iter(), probed).filter(move |member| !gathered.contains(member)))
}

/// The `most` largest sets, and the others.
fn split_largest<'s, 'a>(sets: &'s mut [SetView<'a>], most: usize) -> (&'s [SetView<'a>], &'s [SetView<'a>]) {
    if sets.len() > most {
        sets.sort_by_cached_key(|set| Reverse(set.len()));
    }
    sets.split_at(most.min(sets.len()))
}

fn without<'a>(members: impl Iterator<Item = &'a [u8]>, sets: &[SetView]) -> impl Iterator<Item = &'a [u8]> {
    members.filter(|member| !sets.iter().any(|set| set.contains(member)))
}

/// The keys' sets, with an empty one for a missing key.
fn operands<'l>(locked: &'l Locked, keys: &[Key]) -> Result<Vec<SetView<'l>>, Fail> {
    let view = |key| locked.entry(key).map_or(Ok(Set::view_packed(&[])), |entry| entry.view::<Set>());
    Ok(keys.iter().map(view).collect::<Result<_, _>>()?)
}

fn count_as_read(locked: &mut Locked, keys: &[Key]) {
    for key in keys {
        locked.read(key);
    }
}

pub(super) fn reply(call: &mut Call, locked: &mut Locked, operation: Operation) -> Done {
    count_as_read(locked, call.keys);
    let mut sets = operands(locked, call.keys)?;
    let mut members = operation(&mut sets).fuse();
    let mut remembered: Vec<_> = members.by_ref().take(MOST_REMEMBERED).collect();
    let forgotten = members.count();
    call.out.set(remembered.len() + forgotten);
    if forgotten > 0 {
        for member in operation(&mut sets) {
            call.out.bulk(member);
        }
        return Ok(());
    }
    // Redis lists a few integers in ascending order.
    if remembered.len() <= MOST_PACKED_INTEGERS && remembered.iter().all(|text| parse_integer(text).is_some())
    {
        remembered.sort_by_cached_key(|text| parse_integer(text));
    }
    for member in remembered {
        call.out.bulk(member);
    }
    Ok(())
}

pub(super) fn store(call: &mut Call, locked: &mut Locked, operation: Operation) -> Done {
    let destination = &call.keys[0];
    let keys = &call.keys[1..];
    count_as_read(locked, keys);
    // The result may be as large as all of its operands, so room is made before it is built.
    let bytes = match call.server.budget().limit() {
        Some(_) => operation(&mut operands(locked, keys)?).map(|member| growth(member.len())).sum(),
        None => 0,
    };
    let room = (bytes > 0).then(|| locked.reserve(destination, bytes)).transpose()?;
    let mut result = Set::default();
    let len = operation(&mut operands(locked, keys)?).filter(|member| result.insert(member)).count();
    drop(room);
    if len > 0 {
        locked.put_collection(destination, result, None)?;
        call.notify(Class::Set, call.command.name, destination);
    } else if call.remove(locked, 0) {
        call.notify(Class::Generic, "del", destination);
    }
    call.out.integer(len);
    Ok(())
}

pub(super) fn sintercard(call: &mut Call, locked: &mut Locked) -> Done {
    if parse_integer(call.args[1]).is_none_or(|count| count < 1) {
        return Err(Fail::fixed("ERR numkeys should be greater than 0"));
    } else if call.keys.is_empty() {
        return Err(Fail::fixed("ERR Number of keys can't be greater than number of args"));
    }
    let mut limit = 0;
    for option in call.args[2 + call.keys.len()..].chunks(2) {
        let count = match option {
            [name, count] if name.eq_ignore_ascii_case(b"limit") => parse_integer(count),
            _ => return Err(SYNTAX),
        };
        limit = count
            .and_then(|count| usize::try_from(count).ok())
            .ok_or(Fail::fixed("ERR LIMIT can't be negative"))?;
    }
    count_as_read(locked, call.keys);
    let limit = if limit == 0 { usize::MAX } else { limit };
    call.out.integer(intersection(&mut operands(locked, call.keys)?).take(limit).count());
    Ok(())
}
