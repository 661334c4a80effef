//! SLOWLOG: the latest commands that took longer than a threshold.

use tidewall_resp::parse_integer;
use tidewall_spec::ADMIN;
use tidewall_spec::Routing::Local;

use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    row("slowlog|get", -2, ADMIN, Plain(get), Local, "Gives the latest entries: 10, or a count, or all for -1."),
    row("slowlog|len", 2, ADMIN, Plain(len), Local, "Counts the entries."),
    row("slowlog|reset", 2, ADMIN, Plain(reset), Local, "Drops the entries."),
];

fn get(call: &mut Call) -> Done {
    let count = match call.args[2..] {
        [] => Some(10),
        [count] => parse_integer(count).filter(|&count| count >= -1),
        _ => return Err(Fail::arity(call.command.name)),
    };
    let count = count.ok_or(Fail::fixed("ERR count should be greater than or equal to -1"))?;
    let log = call.server.diagnostics.slowlog.log.lock();
    let out = &mut *call.out;
    let entries = log.entries.iter().take(count.try_into().unwrap_or(usize::MAX));
    out.array(entries.len());
    for entry in entries {
        out.array(6);
        out.integer(entry.id);
        out.integer(entry.unix_second);
        out.integer(entry.micros);
        out.array(entry.args.len());
        for argument in entry.args.iter() {
            out.bulk(argument);
        }
        out.bulk(&entry.peer);
        out.bulk(&entry.client_name);
    }
    Ok(())
}

fn len(call: &mut Call) -> Done {
    call.out.integer(call.server.diagnostics.slowlog.log.lock().entries.len());
    Ok(())
}

fn reset(call: &mut Call) -> Done {
    call.server.diagnostics.slowlog.log.lock().entries.clear();
    call.out.ok();
    Ok(())
}
