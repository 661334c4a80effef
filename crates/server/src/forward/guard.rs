//! Keeping code that runs in the shared Redis away from source keys, which do not exist there. It would read nil for
//! a row, and its DEL would invalidate nothing.
//!
//! A script or a library is sent behind `guard.lua`, which checks each command that it calls. The guarded text depends
//! on nothing but the user's. The patterns go with each run as one more argument, so a reload changes no SHA-1 and no
//! library, and nodes whose sources differ share both.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem;
use tidewall_resp::{Reply, parse_integer};
use tidewall_shield::PlaceholderKind;
use tidewall_shield::internal::RouteTable;

use crate::exec::call::Call;

/// Begins the name under which a guarded library has each function a second time. Only a guarded library has it, so a
/// call of that name can never run unguarded code. The number is that of the form of [`routes`].
pub(super) const TWIN: &str = "__tidewall1_";
const BEGIN: &str = "--[[tidewall]]";
const END: &str = "--[[/tidewall]]";
/// These begin a route and end a field. Neither occurs in UTF-8.
const ROUTE: u8 = 255;
const FIELD: u8 = 254;

static OF_SCRIPTS: LazyLock<String> =
    LazyLock::new(|| prologue("function(_, enter) enter(table.remove(ARGV)) end"));
static OF_LIBRARIES: LazyLock<String> =
    LazyLock::new(|| prologue(&include_str!("guard_library.lua").replace("$TWIN", TWIN)));

/// It is on one line, so that the user's lines keep their numbers.
fn prologue(start: &str) -> String {
    let joined = |code: &str| {
        let lines = code.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
        lines.collect::<Vec<_>>().join(" ")
    };
    let guard = joined(include_str!("guard.lua"));
    format!("{BEGIN}local redis, server, _G, loadstring, load = ({guard})({});{END}", joined(start))
}

/// A first line of flags, which must stay first, and the rest.
fn split_flags(text: &[u8]) -> (&[u8], &[u8]) {
    let end = || memchr::memchr(b'\n', text).map_or(text.len(), |newline| newline + 1);
    text.split_at(if text.starts_with(b"#!") { end() } else { 0 })
}

fn behind(prologue: &str, text: &[u8]) -> Vec<u8> {
    match split_flags(text) {
        // Redis refuses it.
        ([.., last], _) if *last != b'\n' => text.into(),
        (flags, body) => [flags, prologue.as_bytes(), body].concat(),
    }
}

pub(super) fn script(text: &[u8]) -> Vec<u8> {
    behind(&OF_SCRIPTS, text)
}

/// The code may have a guard already, if it was taken from the shared Redis directly.
pub(super) fn library(code: &[u8]) -> Vec<u8> {
    behind(&OF_LIBRARIES, &unguarded(code))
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
/// wrong: Redis refuses that, but one more argument could make it right.
pub(super) fn arguments<'a>(call: &Call<'a, '_>) -> Option<Vec<Cow<'a, [u8]>>> {
    let routes = || routes(call.route_table, call.connection.db).into();
    let is_counted = parse_integer(call.args[2]) == i64::try_from(call.keys.len()).ok();
    is_counted.then(|| call.args[2..].iter().map(|&argument| argument.into()).chain([routes()]).collect())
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
