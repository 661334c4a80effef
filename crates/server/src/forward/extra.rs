//! Commands that a lone node lacks and the shared Redis may have. With a row each, their keys are checked and
//! routed like any others. Nothing that administers Redis or changes what a connection is has a row here.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use crate::exec::call::{Call, word};
use crate::exec::fail::{Done, Fail};
use crate::table::Handler::{Parent, Unlocked};
use crate::table::{
    self, AFTER_SUBCOMMAND, BLOCKS, Command, FAST, Family, Flags, GROWS, Keys, NO_SCRIPT, NONE, ONE, PARTIAL,
    PRELOADS, READ, SHARED_ONLY, TWO, WRITE, row,
};

const CHANGES: Flags = WRITE | PARTIAL;
const ADDS: Flags = CHANGES | GROWS;
const DECLARED: Keys = NONE.and_counted::<2>();

const fn shared(name: &'static str, arity: i8, flags: Flags, keys: Keys) -> Command {
    row(name, arity, flags | SHARED_ONLY, Unlocked(keys, refuse), "")
}

const fn family(group: &'static str, commands: &'static [Command]) -> Family {
    Family { group, category: Some(group), commands }
}

#[rustfmt::skip]
pub(crate) static FAMILIES: &[Family] = &[
    family("stream", &[
        shared("xadd", -5, ADDS | FAST, ONE),
        shared("xack", -4, CHANGES | FAST, ONE),
        shared("xautoclaim", -6, CHANGES | FAST, ONE),
        shared("xclaim", -6, CHANGES | FAST, ONE),
        shared("xdel", -3, CHANGES | FAST, ONE),
        shared("xsetid", -3, ADDS | FAST, ONE),
        shared("xtrim", -4, CHANGES, ONE),
        shared("xlen", 2, READ | FAST, ONE),
        shared("xpending", -3, READ, ONE),
        shared("xrange", -4, READ, ONE),
        shared("xrevrange", -4, READ, ONE),
        shared("xread", -4, READ | BLOCKS, NONE.and(streams)),
        shared("xreadgroup", -7, CHANGES | BLOCKS, NONE.and(streams)),
        shared("xgroup|create", -5, ADDS, AFTER_SUBCOMMAND),
        shared("xgroup|createconsumer", 5, ADDS, AFTER_SUBCOMMAND),
        shared("xgroup|delconsumer", 5, CHANGES, AFTER_SUBCOMMAND),
        shared("xgroup|destroy", 4, CHANGES, AFTER_SUBCOMMAND),
        shared("xgroup|setid", -5, CHANGES, AFTER_SUBCOMMAND),
        shared("xinfo|consumers", 4, READ, AFTER_SUBCOMMAND),
        shared("xinfo|groups", 3, READ, AFTER_SUBCOMMAND),
        shared("xinfo|stream", -3, READ, AFTER_SUBCOMMAND),
    ]),
    family("geo", &[
        shared("geoadd", -5, ADDS, ONE),
        shared("geodist", -4, READ, ONE),
        shared("geohash", -2, READ, ONE),
        shared("geopos", -2, READ, ONE),
        shared("geosearch", -7, READ, ONE),
        shared("geosearchstore", -8, ADDS, TWO),
        shared("georadius", -6, ADDS, ONE.and(destination::<6>)),
        shared("georadius_ro", -6, READ, ONE),
        shared("georadiusbymember", -5, ADDS, ONE.and(destination::<5>)),
        shared("georadiusbymember_ro", -5, READ, ONE),
    ]),
    family("hash", &[
        shared("hexpire", -6, ADDS | FAST, ONE),
        shared("hexpireat", -6, ADDS | FAST, ONE),
        shared("hpexpire", -6, ADDS | FAST, ONE),
        shared("hpexpireat", -6, ADDS | FAST, ONE),
        shared("hpersist", -5, CHANGES | FAST, ONE),
        shared("hgetdel", -5, CHANGES | FAST, ONE),
        shared("hgetex", -5, CHANGES | FAST, ONE),
        shared("hsetex", -6, ADDS | FAST, ONE),
        shared("httl", -5, READ | FAST, ONE),
        shared("hpttl", -5, READ | FAST, ONE),
        shared("hexpiretime", -5, READ | FAST, ONE),
        shared("hpexpiretime", -5, READ | FAST, ONE),
    ]),
    family("scripting", &[
        shared("fcall", -3, PRELOADS | NO_SCRIPT, DECLARED),
        shared("fcall_ro", -3, PRELOADS | NO_SCRIPT | READ, DECLARED),
        shared("function|load", -3, WRITE | GROWS | NO_SCRIPT, NONE),
        shared("function|restore", -3, WRITE | GROWS | NO_SCRIPT, NONE),
        shared("function|delete", 3, WRITE | NO_SCRIPT, NONE),
        shared("function|dump", 2, NO_SCRIPT, NONE),
        shared("function|stats", 2, NO_SCRIPT, NONE),
    ]),
    family("connection", &[shared("wait", 3, BLOCKS | NO_SCRIPT, NONE)]),
];

static BY_NAME: LazyLock<HashMap<&[u8], &Command>> =
    LazyLock::new(|| all().map(|(_, command)| (command.name.as_bytes(), command)).collect());

pub(crate) fn all() -> impl Iterator<Item = (&'static Family, &'static Command)> {
    FAMILIES.iter().flat_map(|family| family.commands.iter().map(move |command| (family, command)))
}

/// As [`table::resolve`], on a node of a fleet.
#[inline(always)]
pub(crate) fn resolve(args: &[&[u8]]) -> Option<&'static Command> {
    match table::resolve(args) {
        Some(command) if !matches!(command.handler, Parent(..)) => Some(command),
        other => find(args).or(other),
    }
}

#[inline(never)]
fn find(args: &[&[u8]]) -> Option<&'static Command> {
    let name = Some(word(args.first()?)).filter(|name| !name.contains(&b'|'))?;
    let with_subcommand = || BY_NAME.get(&*[&name, &b"|"[..], &word(args.get(1)?)].concat());
    BY_NAME.get(&*name).or_else(with_subcommand).copied()
}

/// It is reached only for a source's keys.
fn refuse(call: &mut Call) -> Done {
    let name = call.command.name.to_ascii_uppercase().replace('|', " ");
    Err(Fail::new(format!("ERR {name} runs only in the shared Redis, and cannot be used on a source's key")))
}

/// The places and names of the options of XREAD or XREADGROUP, up to STREAMS.
fn read_options<'a>(args: &'a [&[u8]]) -> impl Iterator<Item = (usize, &'a [u8])> {
    let next = |&at: &usize| match &*word(args.get(at)?) {
        b"streams" => None,
        b"group" => Some(at + 3),
        b"noack" => Some(at + 1),
        _ => Some(at + 2),
    };
    std::iter::successors(Some(1), next).filter_map(|at| Some((at, *args.get(at)?)))
}

fn streams(args: &[&[u8]]) -> Range<usize> {
    let found = read_options(args).find(|(_, name)| name.eq_ignore_ascii_case(b"streams"));
    found.map_or(0..0, |(at, _)| at + 1..at + 1 + (args.len() - at - 1) / 2)
}

/// The key after the last STORE or STOREDIST among the options, which begin at `FROM`.
fn destination<const FROM: usize>(args: &[&[u8]]) -> Range<usize> {
    let mut at = FROM;
    let mut found = 0..0;
    while at + 1 < args.len() {
        if let b"store" | b"storedist" = &*word(args[at]) {
            at += 1;
            found = at..at + 1;
        }
        at += 1;
    }
    found
}

/// Whether the request may wait for as long as it likes.
pub(super) fn blocks(command: &Command, args: &[&[u8]]) -> bool {
    command.has(BLOCKS)
        && (!command.name.starts_with("xread")
            || read_options(args).any(|(_, name)| name.eq_ignore_ascii_case(b"block")))
}
