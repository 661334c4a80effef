//! Commands on keys of any type.

use tidewall_shield::internal::Route;
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{
    ALL, ANY, Effect, FAST, GROWS, Merge, ONE, PARTIAL, R, READ, RW, Routing, TWO, W, WRITE,
};
use tidewall_store::{Key, Kind, Locked, SpaceId, Value};

use crate::exec::call::{Call, integer, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::execute::refuse_partial_write;
use crate::exec::fail::{Done, Fail, NO_SUCH_KEY, SYNTAX};
use crate::state::events::Class;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("del", -2, WRITE, Keyed(ALL.needs(W), del), Routing::Split(Merge::Sum), "Deletes keys, or invalidates a source's.").effect(Effect::Deletes),
    row("unlink", -2, WRITE | FAST, Keyed(ALL.needs(W), unlink), Routing::Split(Merge::Sum), "As DEL, but large values are freed in the background.").effect(Effect::Deletes),
    row("exists", -2, READ | FAST, Keyed(ALL.needs(ANY), exists), Routing::Split(Merge::Sum), "Counts the keys that have a fresh value."),
    row("touch", -2, READ | FAST, Keyed(ALL.needs(ANY), touch), Routing::Split(Merge::Sum), "Marks keys as used, and counts them."),
    row("type", 2, READ | FAST, Keyed(ONE.needs(ANY), type_of), ByKeys, "Gives the type of a key's value."),
    row("rename", 3, WRITE | PARTIAL, Keyed(TWO.needs(RW).then(W), rename), ByKeys, "Gives a value another key."),
    row("renamenx", 3, WRITE | FAST | PARTIAL, Keyed(TWO.needs(RW).then(W), renamenx), ByKeys, "Gives a value another key, if that is free."),
    row("copy", -3, WRITE | GROWS, Keyed(TWO.needs(R).then(W), copy), Routing::Copy, "Copies a value to another key."),
    row("move", 3, WRITE | FAST | PARTIAL, Keyed(ONE.needs(RW), move_key), Routing::Move, "Moves a key to another database."),
];

const SAME_KEY: Fail = Fail::fixed("ERR source and destination objects are the same");

pub(super) fn type_name(value: Value) -> &'static str {
    match value {
        Value::Text(_) => "string",
        Value::Filter(_) => "MBbloom--",
        Value::Collection(Kind::Hash) => "hash",
        Value::Collection(Kind::List) => "list",
        Value::Collection(Kind::Set) => "set",
        Value::Collection(Kind::SortedSet) => "zset",
        Value::Collection(Kind::Stream) => "stream",
    }
}

#[derive(Clone, Copy)]
pub(super) struct Database {
    pub number: usize,
    /// Where its keys are, unless they are a source's.
    pub space: SpaceId,
}

/// The database that a client's number stands for.
pub(super) fn database(call: &Call, number: i64) -> Result<Database, Fail> {
    i32::try_from(number).map_err(|_| {
        Fail::fixed("ERR value is out of range, value must between -2147483648 and 2147483647")
    })?;
    let found = usize::try_from(number)
        .ok()
        .and_then(|number| Some(Database { number, space: call.server.shield.store().database(number)? }));
    found.ok_or(Fail::fixed("ERR DB index is out of range"))
}

/// Deletes a key, or invalidates a source's. Says whether it had a fresh value.
pub(super) fn delete(call: &mut Call, locked: &mut Locked, key_index: usize) -> bool {
    let had_value = call.remove(locked, key_index);
    if had_value {
        call.notify(Class::Generic, "del", &call.keys[key_index]);
    }
    had_value
}

pub(super) fn del(call: &mut Call, locked: &mut Locked) -> Done {
    let removed = (0..call.keys.len()).filter(|&key_index| delete(call, locked, key_index)).count();
    call.out.integer(removed);
    Ok(())
}

fn unlink(call: &mut Call, locked: &mut Locked) -> Done {
    del(call, locked)?;
    locked.free_removed_in_background();
    Ok(())
}

fn exists(call: &mut Call, locked: &mut Locked) -> Done {
    call.out.integer(call.keys.iter().filter(|key| locked.peek(key).is_some()).count());
    Ok(())
}

fn touch(call: &mut Call, locked: &mut Locked) -> Done {
    call.out.integer(call.keys.iter().filter(|key| locked.read(key).is_some()).count());
    Ok(())
}

fn type_of(call: &mut Call, locked: &mut Locked) -> Done {
    call.out.status(locked.peek(&call.keys[0]).map_or("none", |entry| type_name(entry.value())));
    Ok(())
}

/// Moves the first key's value, raising one event for each of the two keys. Says whether it had a value.
fn transfer(call: &Call, locked: &mut Locked, db: usize, to: &Key, events: [&str; 2]) -> Result<bool, Fail> {
    let from = &call.keys[0];
    let had_value = locked.rename(from, to)?;
    if had_value && (from.space(), from.bytes()) != (to.space(), to.bytes()) {
        // To the store, a value that moves is not new.
        call.notify_in(db, Class::New, "new", to);
        call.notify(Class::Generic, events[0], from);
        call.notify_in(db, Class::Generic, events[1], to);
    }
    Ok(had_value)
}

fn rename_first(call: &Call, locked: &mut Locked) -> Result<bool, Fail> {
    transfer(call, locked, call.connection.db, &call.keys[1], ["rename_from", "rename_to"])
}

fn rename(call: &mut Call, locked: &mut Locked) -> Done {
    if !rename_first(call, locked)? {
        return Err(NO_SUCH_KEY);
    }
    call.out.ok();
    Ok(())
}

fn renamenx(call: &mut Call, locked: &mut Locked) -> Done {
    locked.peek(&call.keys[0]).ok_or(NO_SUCH_KEY)?;
    let renamed = locked.peek(&call.keys[1]).is_none() && rename_first(call, locked)?;
    call.out.integer(u8::from(renamed));
    Ok(())
}

/// A key's name in another database, where it must not have an origin.
fn destination<'k>(call: &Call, key: Key<'k>, db: Database) -> Result<Key<'k>, Fail> {
    let route = call.route_table.route(db.number, key.bytes());
    let to = key.in_space(route.map_or(db.space, Route::space));
    match route.and_then(Route::source) {
        Some(source) => Err(refuse_partial_write(call.command, source.name())),
        None if (to.space(), to.bytes()) == (call.keys[0].space(), call.keys[0].bytes()) => Err(SAME_KEY),
        None => Ok(to),
    }
}

fn copy(call: &mut Call, locked: &mut Locked) -> Done {
    let mut db = Database { number: call.connection.db, space: call.connection.space };
    let mut replaces = false;
    let mut options = call.args[3..].iter();
    while let Some(option) = options.next() {
        match word(option).as_slice() {
            b"replace" => replaces = true,
            b"db" => db = database(call, integer(options.next().ok_or(SYNTAX)?)?)?,
            _ => return Err(SYNTAX),
        }
    }
    let to = destination(call, call.keys[1], db)?;
    let copied = (replaces || locked.peek(&to).is_none()) && locked.copy(&call.keys[0], &to)?;
    if copied {
        call.notify_in(db.number, Class::Generic, "copy_to", &to);
    }
    call.out.integer(u8::from(copied));
    Ok(())
}

fn move_key(call: &mut Call, locked: &mut Locked) -> Done {
    let db = database(call, call.integer(2)?)?;
    let to = destination(call, call.keys[0], db)?;
    let moved =
        locked.peek(&to).is_none() && transfer(call, locked, db.number, &to, ["move_from", "move_to"])?;
    call.out.integer(u8::from(moved));
    Ok(())
}
