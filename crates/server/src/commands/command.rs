//! COMMAND: the table, as clients read it.

use tidewall_glob::Glob;
use tidewall_resp::Output;
use tidewall_spec::Routing::Local;
use tidewall_spec::{
    ADMIN, BLOCKS, FAST, Flags, GROWS, Keys, NO_AUTH, NO_MULTI, NO_SCRIPT, READ, SHARED_ONLY, WRITE,
};

use crate::commands::table;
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
    row("command|docs", -2, 0, Plain(docs), Local, "Gives the summaries of commands."),
    row("command|getkeys", -3, 0, Plain(getkeys), Local, "Picks the keys out of a command."),
];

const FLAG_NAMES: &[(Flags, &str)] = &[
    (WRITE, "write"),
    (READ, "readonly"),
    (GROWS, "denyoom"),
    (ADMIN, "admin"),
    (NO_SCRIPT, "noscript"),
    (BLOCKS, "blocking"),
    (FAST, "fast"),
    (NO_AUTH, "no_auth"),
    (NO_MULTI, "no_multi"),
];

/// A description can be a hundred times as long as the name that asks for it.
const MOST_NAMED: usize = 1024;

fn with_subcommands() -> impl Iterator<Item = &'static Command> {
    table::with_subcommands().filter(|command| !command.has(SHARED_ONLY))
}

/// The commands that the request names, or all if it names none.
fn named(call: &Call) -> Result<Vec<Option<&'static Command>>, Fail> {
    let find = |name: &&[u8]| with_subcommands().find(|row| name.eq_ignore_ascii_case(row.name.as_bytes()));
    match call.args.get(2..).unwrap_or_default() {
        [] => Ok(table::local().map(Some).collect()),
        names if names.len() <= MOST_NAMED => Ok(names.iter().map(find).collect()),
        _ => Err(Fail::new(format!("ERR at most {MOST_NAMED} commands can be named at once"))),
    }
}

fn count(call: &mut Call) -> Done {
    call.out.integer(table::local().count());
    Ok(())
}

fn list(call: &mut Call) -> Done {
    let mut rows: Vec<_> = with_subcommands().collect();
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
            Some(row) => describe(row, call.out),
            None => call.out.null(),
        }
    }
    Ok(())
}

fn describe(command: &Command, out: &mut Output) {
    out.array(10);
    out.bulk(command.name);
    out.integer(command.arity);
    let flags = FLAG_NAMES.iter().filter(|(flag, _)| command.has(*flag)).map(|(_, name)| *name);
    let flags: Vec<_> = flags.chain(command.keys.more.map(|_| "movablekeys")).collect();
    out.set(flags.len());
    for name in flags {
        out.status(name);
    }
    let keys =
        Some(command.keys).filter(|keys| keys.last != 0).unwrap_or(Keys { step: 0, ..Keys::span(0, 0) });
    out.integer(keys.first);
    out.integer(keys.last);
    out.integer(keys.step);
    let categories: Vec<_> = command.categories.iter().collect();
    out.set(categories.len());
    for category in categories {
        out.status(&format!("@{}", category.name()));
    }
    // No tips, and no key specifications: the positions above are enough.
    out.set(0);
    out.set(0);
    out.array(command.subcommands().len());
    for subcommand in command.subcommands().iter() {
        describe(subcommand, out);
    }
}

fn docs(call: &mut Call) -> Done {
    document(&named(call)?.into_iter().flatten().collect::<Vec<_>>(), call.out);
    Ok(())
}

fn document(commands: &[&Command], out: &mut Output) {
    out.map(commands.len());
    for command in commands {
        let subcommands: Vec<_> = command.subcommands().iter().collect();
        out.bulk(command.name);
        out.map(2 + usize::from(!subcommands.is_empty()));
        for text in ["summary", command.summary, "group", command.group] {
            out.bulk(text);
        }
        if !subcommands.is_empty() {
            out.bulk("subcommands");
            document(&subcommands, out);
        }
    }
}

fn getkeys(call: &mut Call) -> Done {
    let args = &call.args[2..];
    let command = table::resolve(args).ok_or(Fail::fixed("ERR Invalid command specified"))?;
    if command.keys.last == 0 && command.keys.more.is_none() {
        return Err(Fail::fixed("ERR The command has no key arguments"));
    }
    if !command.accepts(args.len()) {
        return Err(Fail::fixed("ERR Invalid number of arguments specified for command"));
    }
    call.out.array(command.key_positions(args).len());
    for position in command.key_positions(args) {
        call.out.bulk(args[position]);
    }
    Ok(())
}
