//! Keeping a script that runs in the shared Redis away from source keys, which do not exist there. It would read nil
//! for a row, and its DEL would invalidate nothing.
//!
//! A script whose text or arguments show a part of a source's pattern is sent behind `guard.lua`, which checks each
//! command that it calls. A function's code cannot be changed for one call, so only its arguments are checked.

use std::fmt::Write;
use std::sync::LazyLock;

use memchr::memmem;
use tidewall_shield::internal::RouteTable;
use tidewall_shield::{Pattern, PlaceholderKind};
use tidewall_spec::{PRELOADS, READ, Routing};

use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail, UNKNOWN_SCRIPT, quoted};
use crate::state::scripts::Sha;

/// On one line, so that the script's lines keep their numbers.
static GUARD: LazyLock<String> = LazyLock::new(|| {
    let lines = include_str!("guard.lua").lines().map(str::trim);
    lines.filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join(" ")
});

/// The arguments after the declared keys.
fn arguments<'a>(call: &Call<'a, '_>) -> &'a [&'a [u8]] {
    &call.args[3 + call.keys.len()..]
}

/// Refuses a script or a function that is given a source's key as a plain argument, unless it can be guarded.
pub(super) fn check(call: &Call) -> Done {
    let source_of = |&argument| Some((argument, call.route_table.source_of(call.connection.db, argument)?));
    let Some((key, source)) = arguments(call).iter().find_map(source_of) else { return Ok(()) };
    match call.command.routing {
        Routing::Function => Err(Fail::new(format!(
            "ERR '{}' is a key of source '{}', which a function in the shared Redis cannot reach; declare it as a \
             key, or if it is only a value, pass it in parts",
            quoted(key),
            source.name()
        ))),
        // The client then sends the text.
        Routing::CachedScript if with_text(call, |_| ()).is_none() => Err(UNKNOWN_SCRIPT),
        _ => Ok(()),
    }
}

fn with_text<T>(call: &Call, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
    match call.command.routing {
        Routing::Function => None,
        Routing::CachedScript => {
            call.server.scripts.get(&Sha::parse(call.args[1])?)?.text.as_deref().map(take)
        }
        _ => Some(take(call.args[1])),
    }
}

/// The command as an EVAL with the guard, if it is a script that needs one.
pub(super) fn guarded(call: &Call) -> Option<Vec<Vec<u8>>> {
    if !call.command.has(PRELOADS) || !call.route_table.has_sources() {
        return None;
    }
    let text = with_text(call, |text| {
        let mut marks = call.route_table.rows().filter(|(.., route)| route.source().is_some());
        let is_needed = marks.any(|(_, pattern, _)| {
            let mark = longest_literal(pattern);
            arguments(call).iter().chain([&text]).any(|shown| memmem::find(shown, mark).is_some())
        });
        // Flags must stay on the first line.
        let start = if text.starts_with(b"#!") { memchr::memchr(b'\n', text)? + 1 } else { 0 };
        let (flags, body) = text.split_at(start);
        is_needed.then(|| [flags, prologue(call.route_table, call.connection.db).as_bytes(), body].concat())
    })??;
    let name = if call.command.has(READ) { "eval_ro" } else { "eval" };
    Some(
        [name.into(), text]
            .into_iter()
            .chain(call.args[2..].iter().map(|argument| argument.to_vec()))
            .collect(),
    )
}

fn longest_literal(pattern: &Pattern) -> &[u8] {
    let suffixes = pattern.placeholders().iter().map(|placeholder| placeholder.suffix());
    suffixes
        .fold(pattern.prefix(), |longest, suffix| if suffix.len() > longest.len() { suffix } else { longest })
}

fn prologue(routes: &RouteTable, db: usize) -> String {
    let mut rows = String::new();
    for (db, pattern, route) in routes.rows() {
        let source = route.source().map_or("nil".into(), |source| literal(source.name().as_bytes()));
        let _ = write!(rows, "{{db={db},source={source},prefix={},", literal(pattern.prefix()));
        for placeholder in pattern.placeholders() {
            let kind = match placeholder.kind() {
                PlaceholderKind::Text => "text",
                PlaceholderKind::Int => "int",
                PlaceholderKind::Uuid => "uuid",
                _ => "rest",
            };
            let _ = write!(rows, "{{'{kind}',{}}},", literal(placeholder.suffix()));
        }
        rows.push_str("},");
    }
    format!("local redis = ({})(redis, {db}, {{{rows}}}) local server = redis;", *GUARD)
}

/// A string in Lua, with every byte escaped.
fn literal(bytes: &[u8]) -> String {
    format!("'{}'", bytes.iter().map(|byte| format!("\\{byte}")).collect::<String>())
}
