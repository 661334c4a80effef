//! COMMAND: the table, as clients read it.

use tidewall_glob::Glob;
use tidewall_spec::Routing::Local;
use tidewall_spec::{PARENT, Rights};

use super::reference::key_specs::Usage;
use super::reference::{Reference, replies};
use super::table;
use crate::exec::call::{Call, word};
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX};

pub(super) const COMMANDS: &[Command] =
    &[row("command", -1, 0, Parent(SUBCOMMANDS, Some(info)), Local, "Describes the commands.")];

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    row("command|count", 2, 0, Plain(count), Local, "Counts the commands."),
    row("command|list", -2, 0, Plain(list), Local, "Names the commands; FILTERBY takes PATTERN, ACLCAT or MODULE."),
    row("command|info", -2, 0, Plain(info), Local, "Gives the arity, flags and key positions of commands."),
    row("command|docs", -2, 0, Plain(docs), Local, "Gives the summaries and arguments of commands."),
    row("command|getkeys", -3, 0, Plain(getkeys), Local, "Picks the keys out of a command."),
    row("command|getkeysandflags", -3, 0, Plain(getkeysandflags), Local, "Picks the keys out of a command, with what it does to each."),
];

/// A description can be a hundred times as long as the name that asks for it.
const MOST_NAMED: usize = 1024;

/// Those that `rename-command` has not removed.
fn reachable() -> impl Iterator<Item = &'static Command> {
    table::local().filter(|command| !table::is_removed(command))
}

/// Takes a name such as `get` or `client|list`.
fn find(name: &[u8]) -> Option<&'static Command> {
    match memchr::memchr(b'|', name) {
        Some(bar) => table::find(&name[..bar])?.subcommand(&name[bar + 1..]),
        None => table::find(name),
    }
}

/// The commands that the request names, or all if it names none.
pub(super) fn named(call: &Call) -> Result<Vec<Option<&'static Command>>, Fail> {
    match call.args.get(2..).unwrap_or_default() {
        [] => Ok(reachable().map(Some).collect()),
        names if names.len() <= MOST_NAMED => Ok(names.iter().map(|name| find(name)).collect()),
        _ => Err(Fail::new(format!("ERR at most {MOST_NAMED} commands can be named at once"))),
    }
}

fn count(call: &mut Call) -> Done {
    call.out.integer(reachable().count());
    Ok(())
}

fn list(call: &mut Call) -> Done {
    let mut rows: Vec<_> = reachable().flat_map(Command::with_subcommands).collect();
    match call.args[2..] {
        [] => {}
        [filterby, kind, value] if filterby.eq_ignore_ascii_case(b"filterby") => {
            let value = value.to_ascii_lowercase();
            match word(kind).as_slice() {
                b"pattern" => {
                    let pattern = Glob::new(&value).map_err(Fail::fixed)?;
                    rows.retain(|command| pattern.matches(command.name.as_bytes()));
                }
                b"aclcat" => rows.retain(|command| {
                    command.categories.iter().any(|category| category.name().as_bytes() == value)
                }),
                b"module" => rows.retain(|command| {
                    command.name.split_once('.').is_some_and(|(module, _)| module.as_bytes() == value)
                }),
                _ => return Err(SYNTAX),
            }
        }
        _ => return Err(SYNTAX),
    }
    call.out.array(rows.len());
    for command in rows {
        call.out.bulk(command.name);
    }
    Ok(())
}

fn info(call: &mut Call) -> Done {
    let rows = named(call)?;
    call.out.array(rows.len());
    for row in rows {
        match row {
            Some(row) => replies::describe(row, call.out),
            None => call.out.null(),
        }
    }
    Ok(())
}

fn docs(call: &mut Call) -> Done {
    let mut rows: Vec<_> = named(call)?.into_iter().flatten().collect();
    rows.sort_by_key(|row| row.index);
    rows.dedup_by_key(|row| row.index);
    replies::document(&rows, call.out);
    Ok(())
}

/// One key of the command that a request asks about.
struct FoundKey<'a> {
    name: &'a [u8],
    usage: Usage,
    rights: Rights,
}

fn find_keys<'a>(call: &Call<'a, '_>) -> Result<Vec<FoundKey<'a>>, Fail> {
    let args = &call.args[2..];
    let command = table::resolve(args).filter(|command| !command.has(PARENT) || args.len() == 1);
    let command = command.ok_or(Fail::fixed("ERR Invalid command specified"))?;
    let reference = Reference::of(command);
    let usages: Vec<_> = reference.key_usages().collect();
    let (Some(&first), Some(&others)) = (usages.first(), usages.last()) else {
        return Err(Fail::fixed("ERR The command has no key arguments"));
    };
    if !command.accepts(args.len()) {
        return Err(Fail::fixed("ERR Invalid number of arguments specified for command"));
    }
    let usages = std::iter::once(first).chain(std::iter::repeat(others));
    let found =
        |((position, rights), usage): ((usize, _), _)| FoundKey { name: args[position], usage, rights };
    let keys: Vec<_> = command.key_rights(args).zip(usages).map(found).collect();
    if keys.is_empty() && !reference.has_optional_keys() {
        return Err(Fail::fixed("ERR Invalid arguments specified for command"));
    }
    Ok(keys)
}

fn getkeys(call: &mut Call) -> Done {
    let keys = find_keys(call)?;
    call.out.array(keys.len());
    for key in keys {
        call.out.bulk(key.name);
    }
    Ok(())
}

fn getkeysandflags(call: &mut Call) -> Done {
    let keys = find_keys(call)?;
    call.out.array(keys.len());
    for key in keys {
        call.out.array(2);
        call.out.bulk(key.name);
        replies::set_of_words(key.usage.flags_with(key.rights), call.out);
    }
    Ok(())
}
