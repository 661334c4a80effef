//! Commands on a whole database. They see its own keys and its sources' fresh values alike.

use std::ops::Range;

use tidewall_glob::Glob;
use tidewall_spec::{DANGEROUS, FAST, READ, Routing, WRITE};
use tidewall_store::{Flushed, Locked, SpaceId};

use super::collections::scan::{self, MOST_SCANNED};
use super::keys::{database, type_name};
use crate::exec::call::{Call, integer, word};
use crate::exec::command::Handler::{Plain, Whole};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::exec::hooks::tracking;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("dbsize", 1, READ | FAST, Whole(dbsize), Routing::CountKeys, "Counts the database's keys."),
    row("keys", 2, READ | DANGEROUS, Whole(keys), Routing::ListKeys, "Lists the keys that match a pattern."),
    row("scan", -2, READ, Whole(scan), Routing::ScanKeys, "Lists keys a few at a time."),
    row("randomkey", 1, READ, Whole(randomkey), Routing::RandomKey, "Gives a key at random."),
    row("swapdb", 3, WRITE | FAST | DANGEROUS, Whole(swapdb), Routing::SwapDatabases, "Exchanges the keys of two databases."),
    row("flushdb", -1, WRITE | DANGEROUS, Plain(flushdb), Routing::Flush, "Empties the database, and invalidates its sources."),
    row("flushall", -1, WRITE | DANGEROUS, Plain(flushall), Routing::Flush, "Empties every database, and invalidates every source."),
];

fn spaces(call: &Call) -> Vec<SpaceId> {
    spaces_of(call, call.connection.db)
}

/// A node of a fleet answers only for the sources that have an origin.
pub(super) fn spaces_of(call: &Call, db: usize) -> Vec<SpaceId> {
    if call.connection.relay.is_none() {
        return call.server.shield.store().spaces_of(db);
    }
    let sources = call.server.shield.sources();
    sources.iter().filter(|source| source.options().db == db).map(|source| source.space()).collect()
}

fn dbsize(call: &mut Call, locked: &mut Locked) -> Done {
    call.out.integer(locked.census(&spaces(call)).keys);
    Ok(())
}

fn keys(call: &mut Call, locked: &mut Locked) -> Done {
    let spaces = spaces(call);
    let pattern = Glob::new(call.args[1]).map_err(Fail::fixed)?;
    // Two passes, because a list of every key could take more memory than the reply.
    let matching = || locked.entries(&spaces).map(|entry| entry.key()).filter(|key| pattern.matches(key));
    let count = matching().count();
    call.out.array(count);
    for key in matching().take(count) {
        call.out.bulk(key);
    }
    Ok(())
}

fn scan(call: &mut Call, locked: &mut Locked) -> Done {
    let cursor = scan::cursor(call.args[1])?;
    let mut pattern = &b"*"[..];
    let mut count = 10;
    let mut kind = None;
    for option in call.args[2..].chunks(2) {
        let &[name, value] = option else { return Err(SYNTAX) };
        match word(name).as_slice() {
            b"match" => pattern = value,
            b"count" => count = Some(integer(value)?).filter(|&count| count > 0).ok_or(SYNTAX)?,
            b"type" => kind = Some(value),
            _ => return Err(SYNTAX),
        }
    }
    let pattern = Glob::new(pattern).map_err(Fail::fixed)?;
    let mut found = Vec::new();
    let next = locked.scan(&spaces(call), cursor, count.min(MOST_SCANNED) as usize, |entry| {
        let is_of_kind =
            kind.is_none_or(|kind| kind.eq_ignore_ascii_case(type_name(entry.value()).as_bytes()));
        if is_of_kind && pattern.matches(entry.key()) {
            found.push(entry.key());
        }
    });
    scan::begin_reply(call.out, next, found.len());
    for key in found {
        call.out.bulk(key);
    }
    Ok(())
}

fn randomkey(call: &mut Call, locked: &mut Locked) -> Done {
    match locked.random_entry(&spaces(call), false) {
        Some(entry) => call.out.bulk(entry.key()),
        None => call.out.null(),
    }
    Ok(())
}

fn swapdb(call: &mut Call, locked: &mut Locked) -> Done {
    let number = |position, which| {
        let number = call.integer(position).ok().filter(|&number| i32::try_from(number).is_ok());
        number.ok_or_else(|| Fail::new(format!("ERR invalid {which} DB index")))
    };
    // Both must be numbers before either is looked up, as that decides which error is given.
    let first = number(1, "first")?;
    let second = number(2, "second")?;
    let first = database(call, first)?;
    let second = database(call, second)?;
    if [first.number, second.number].into_iter().any(|db| call.server.shield.store().spaces_of(db).len() > 1)
    {
        return Err(Fail::fixed("ERR a database that has sources cannot be swapped"));
    }
    locked.swap(first.space, second.space);
    call.out.ok();
    Ok(())
}

fn flushdb(call: &mut Call) -> Done {
    flush(call, call.connection.db..call.connection.db + 1)
}

fn flushall(call: &mut Call) -> Done {
    let databases = call.server.settings().databases;
    flush(call, 0..databases)?;
    super::persistence::save_after_flush(call);
    Ok(())
}

fn flush(call: &mut Call, databases: Range<usize>) -> Done {
    let in_background = match call.args[1..] {
        [] => false,
        [mode] if mode.eq_ignore_ascii_case(b"sync") => false,
        [mode] if mode.eq_ignore_ascii_case(b"async") => true,
        _ => return Err(SYNTAX),
    };
    let shield = &call.server.shield;
    let mut flushed = Flushed::default();
    let mut locked = shield.store().lock_all(call.now);
    for db in databases {
        flushed += shield.flush(&mut locked, db);
    }
    drop(locked);
    call.note_source_change(None);
    tracking::push_before_reply(call);
    if in_background {
        shield.store().free_in_background(flushed);
    }
    call.out.ok();
    Ok(())
}
