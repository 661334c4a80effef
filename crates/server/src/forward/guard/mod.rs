//! Keeping code that runs in the shared Redis away from source keys, which do not exist there. It would read nil for
//! a row, and its DEL would invalidate nothing.
//!
//! A script or a library is sent behind `redis.lua`, which checks each command that it calls. The guarded text depends
//! on nothing but the user's. The patterns go with each run as two more arguments, so a reload changes no SHA-1 and no
//! library, and nodes whose sources differ share both.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use memchr::memmem;
use tidewall_resp::{Reply, parse_integer};
use tidewall_shield::PlaceholderKind;
use tidewall_shield::internal::RouteTable;

use crate::exec::call::Call;

/// Begins the name under which a guarded library has each function a second time. Only a guarded library has it, so a
/// call of that name can never run unguarded code. The number is that of the form of [`arguments`].
pub(super) const TWIN: &str = "__tidewall1_";
const BEGIN: &str = "--[[tidewall]]";
const END: &str = "--[[/tidewall]]";
/// These begin a route and end a field. Neither occurs in UTF-8.
const ROUTE: u8 = 255;
const FIELD: u8 = 254;
/// A longer start of a prefix would turn few more arguments away.
const LONGEST_HEAD: usize = 12;

static OF_SCRIPTS: LazyLock<Prologues> =
    LazyLock::new(|| Prologues::ending_with("enter(table.remove(ARGV), table.remove(ARGV))"));
static OF_LIBRARIES: LazyLock<Prologues> =
    LazyLock::new(|| Prologues::ending_with(&include_str!("library.lua").replace("$TWIN", TWIN)));

/// Each is on one line, so that the user's lines keep their numbers.
struct Prologues {
    usual: String,
    with_globals: String,
}

impl Prologues {
    fn ending_with(start: &str) -> Self {
        let redis = include_str!("redis.lua").replace("$CHECK", include_str!("check.lua"));
        let prologue = |names: &str, globals: &str, values: &str| {
            let lines = [&redis, globals, start].into_iter().flat_map(str::lines).map(str::trim);
            let code: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with("--")).collect();
            format!("{BEGIN}local {names} = (function() {} return {values} end)();{END}", code.join(" "))
        };
        Self {
            usual: prologue("redis, server", "", "guarded, guarded"),
            with_globals: prologue(
                "redis, server, _G, loadstring, load",
                include_str!("globals.lua"),
                "guarded, guarded, globals, globals.loadstring, globals.load",
            ),
        }
    }

    fn before(&self, text: &[u8]) -> Vec<u8> {
        let names_globals = ["_G", "load"].iter().any(|name| memmem::find(text, name.as_bytes()).is_some());
        let prologue = if names_globals { &self.with_globals } else { &self.usual };
        match split_flags(text) {
            // Redis refuses it.
            ([.., last], _) if *last != b'\n' => text.into(),
            (flags, body) => [flags, prologue.as_bytes(), body].concat(),
        }
    }
}

/// A first line of flags, which must stay first, and the rest.
fn split_flags(text: &[u8]) -> (&[u8], &[u8]) {
    let end = || memchr::memchr(b'\n', text).map_or(text.len(), |newline| newline + 1);
    text.split_at(if text.starts_with(b"#!") { end() } else { 0 })
}

pub(super) fn script(text: &[u8]) -> Vec<u8> {
    OF_SCRIPTS.before(text)
}

/// The code may have a guard already, if it was taken from the shared Redis directly.
pub(super) fn library(code: &[u8]) -> Vec<u8> {
    OF_LIBRARIES.before(&unguarded(code))
}

/// A library's code as its user wrote it.
pub(super) fn unguarded(code: &[u8]) -> Cow<'_, [u8]> {
    let (flags, body) = split_flags(code);
    match body.starts_with(BEGIN.as_bytes()).then(|| memmem::find(body, END.as_bytes())).flatten() {
        Some(end) => [flags, &body[end + END.len()..]].concat().into(),
        None => code.into(),
    }
}

/// The arguments of a guarded run that follow the script or the function's name. There are none if the count of keys is
/// wrong: Redis refuses that, but more arguments could make it right.
pub(super) fn arguments<'a>(call: &Call<'a, '_>) -> Option<Vec<Cow<'a, [u8]>>> {
    let own = || [heads(call.route_table), routes(call.route_table, call.connection.db)].map(Cow::from);
    let is_counted = parse_integer(call.args[2]) == i64::try_from(call.keys.len()).ok();
    is_counted.then(|| call.args[2..].iter().map(|&argument| argument.into()).chain(own()).collect())
}

/// A Lua pattern that the start of every source's key matches, and that most other arguments do not.
fn heads(table: &RouteTable) -> Vec<u8> {
    let prefixes = || {
        table.rows().filter(|(.., route)| route.source().is_some()).map(|(_, pattern, _)| pattern.prefix())
    };
    let Some(width) = prefixes().map(<[u8]>::len).min() else { return b"^$".into() };
    let mut heads = b"^".to_vec();
    for position in 0..width.min(LONGEST_HEAD) {
        heads.push(b'[');
        for byte in prefixes().map(|prefix| prefix[position]).collect::<BTreeSet<_>>() {
            match byte {
                0 => heads.extend(b"%z"),
                _ if byte.is_ascii_punctuation() => heads.extend([b'%', byte]),
                _ => heads.push(byte),
            }
        }
        heads.push(b']');
    }
    heads
}

/// The client's database and the length of the shortest prefix, by which the guard searches. Then each route in the
/// order in which they are tried: its prefix, its database, its source if that has an origin, and its placeholders.
fn routes(table: &RouteTable, db: usize) -> Vec<u8> {
    let width = table.rows().map(|(_, pattern, _)| pattern.prefix().len()).min().unwrap_or(0);
    let mut routes = format!("{db} {width}").into_bytes();
    let mut field = |lead: &[u8], text: &[u8]| routes.extend(lead.iter().chain(text).chain([&FIELD]));
    for (db, pattern, route) in table.rows() {
        field(&[ROUTE], pattern.prefix());
        field(b"", itoa::Buffer::new().format(db).as_bytes());
        field(b"", route.source().map_or("", |source| source.name()).as_bytes());
        for placeholder in pattern.placeholders() {
            let kind = match placeholder.kind() {
                PlaceholderKind::Text => b"t",
                PlaceholderKind::Int => b"i",
                PlaceholderKind::Uuid => b"u",
                _ => b"r",
            };
            field(kind, placeholder.suffix());
        }
    }
    routes
}

/// The reply, in which an error has the user's name for the code in place of the guard's.
pub(super) fn renamed(mut reply: Vec<u8>, guarded: &[u8], own: &[u8]) -> Vec<u8> {
    if let Some(at) = Reply(&reply).error().and_then(|_| memmem::rfind(&reply, guarded)) {
        reply.splice(at..at + guarded.len(), own.iter().copied());
    }
    reply
}
