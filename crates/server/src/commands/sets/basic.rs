//! Adding, removing and reading a set's members.

use tidewall_resp::parse_integer;
use tidewall_store::{Collection, Kind, Locked};
use tidewall_types::members::growth;
use tidewall_types::set::Set;

use crate::commands::collections::sample::Sample;
use crate::commands::collections::scan::{self, Options};
use crate::commands::collections::{bulk_or_null, reply_from, shrink};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::events::Class;

#[inline]
fn add(call: &Call, locked: &mut Locked, key_index: usize, members: &[&[u8]]) -> Result<usize, Fail> {
    let bytes = members.iter().map(|member| growth(member.len())).sum();
    call.edit(locked, key_index, bytes, |set: &mut Set| {
        let added = members.iter().filter(|member| set.insert(member)).count();
        (added, added > 0)
    })
}

fn remove(call: &mut Call, locked: &mut Locked, members: &[&[u8]]) -> Result<usize, Fail> {
    shrink(call, locked, Class::Set, "srem", |set: &mut Set, _| {
        members.iter().filter(|member| set.remove(member)).count()
    })
}

pub(super) fn sadd(call: &mut Call, locked: &mut Locked) -> Done {
    let added = add(call, locked, 0, &call.args[2..])?;
    if added > 0 {
        call.notify(Class::Set, "sadd", &call.keys[0]);
    }
    call.out.integer(added);
    Ok(())
}

pub(super) fn srem(call: &mut Call, locked: &mut Locked) -> Done {
    let removed = remove(call, locked, &call.args[2..])?;
    call.out.integer(removed);
    Ok(())
}

pub(super) fn smove(call: &mut Call, locked: &mut Locked) -> Done {
    let member = call.args[3];
    let mut is_member = false;
    if let Some(source) = locked.entry(&call.keys[0]) {
        is_member = source.view::<Set>()?.contains(member);
        locked.entry(&call.keys[1]).map(|destination| destination.view::<Set>()).transpose()?;
    }
    if is_member && call.args[1] != call.args[2] {
        // It is added first, since only that can be refused.
        let added = add(call, locked, 1, &[member])?;
        remove(call, locked, &[member])?;
        if added > 0 {
            call.notify(Class::Set, "sadd", &call.keys[1]);
        }
    }
    call.out.integer(u8::from(is_member));
    Ok(())
}

pub(super) fn spop(call: &mut Call, locked: &mut Locked) -> Done {
    let count = match call.args[2..] {
        [] => None,
        [count] => {
            let count = parse_integer(count).and_then(|count| usize::try_from(count).ok());
            Some(count.ok_or(Fail::fixed("ERR value is out of range, must be positive"))?)
        }
        _ => return Err(SYNTAX),
    };
    shrink(call, locked, Class::Set, "spop", |set: &mut Set, out| {
        let len = set.view().len();
        let popped = count.unwrap_or(1).min(len);
        match count {
            Some(_) => out.set(popped),
            None if len == 0 => out.null(),
            None => {}
        }
        if popped == len {
            for member in std::mem::take(set).view().iter() {
                out.bulk(member);
            }
            return popped;
        }
        for position in (0..popped).map(|gone| fastrand::usize(..len - gone)) {
            out.bulk(set.view().by_position()(position));
            set.remove_at(position);
        }
        popped
    })?;
    Ok(())
}

pub(super) fn scard(call: &mut Call, locked: &mut Locked) -> Done {
    let len = call.view::<Set, _>(locked, 0, |set, _| set.len())?;
    call.out.integer(len.unwrap_or(0));
    Ok(())
}

pub(super) fn sismember(call: &mut Call, locked: &mut Locked) -> Done {
    let members = &call.args[2..];
    reply_from::<Set>(call, locked, |set, out| {
        for member in members.iter() {
            out.integer(u8::from(set.contains(member)));
        }
        Ok(())
    })
}

pub(super) fn smismember(call: &mut Call, locked: &mut Locked) -> Done {
    call.out.array(call.args.len() - 2);
    sismember(call, locked)
}

pub(super) fn smembers(call: &mut Call, locked: &mut Locked) -> Done {
    reply_from::<Set>(call, locked, |set, out| {
        out.set(set.len());
        for member in set.iter() {
            out.bulk(member);
        }
        Ok(())
    })
}

pub(super) fn srandmember(call: &mut Call, locked: &mut Locked) -> Done {
    let sample = match call.args[2..] {
        [] => None,
        [count] => Some(Sample::parse(count)?),
        _ => return Err(SYNTAX),
    };
    reply_from::<Set>(call, locked, |set, out| {
        let Some(sample) = sample else {
            bulk_or_null(out, fastrand::choice(0..set.len()).map(set.by_position()));
            return Ok(());
        };
        let (count, positions) = sample.positions(set.len())?;
        out.array(count);
        for member in positions.map(set.by_position()) {
            out.bulk(member);
        }
        Ok(())
    })
}

pub(super) fn sscan(call: &mut Call, locked: &mut Locked) -> Done {
    let cursor = scan::cursor(call.args[2])?;
    let options = &call.args[3..];
    reply_from::<Set>(call, locked, |set, out| {
        let options = Options::parse(if set.is_empty() { &[] } else { options }, Kind::Set)?;
        let positions = options.positions(cursor, set.len(), set.is_packed());
        let found: Vec<_> =
            positions.clone().map(set.by_position()).filter(|member| options.matches(member)).collect();
        scan::begin_reply(out, positions.start, found.len());
        for member in found {
            out.bulk(member);
        }
        Ok(())
    })
}
