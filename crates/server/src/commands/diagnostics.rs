//! The commands that tools use to see what has run.

use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, FAST, NO_MULTI, NO_SCRIPT, READ};

use super::persistence;
use super::reference::Reference;
use super::{latency, slowlog};
use crate::exec::call::{Call, word};
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, quoted};
use crate::state::version::{REDIS_VERSION, TIDEWALL_VERSION};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("slowlog", -2, 0, Parent(slowlog::SUBCOMMANDS, None), Local, "Reports the commands that were slow."),
    row("latency", -2, 0, Parent(latency::SUBCOMMANDS, None), Local, "Reports spikes of latency."),
    row("debug", -2, ADMIN | NO_SCRIPT | NO_MULTI, Plain(debug), Local, "With RELOAD, saves a snapshot and loads it in place of all keys."),
    row("lolwut", -1, READ | FAST, Plain(lolwut), Local, "Gives the server's version."),
    row("monitor", 1, ADMIN | NO_SCRIPT | NO_MULTI, Plain(monitor), Local, "Streams every command that is run."),
];

fn debug(call: &mut Call) -> Done {
    match word(call.args[1]).as_slice() {
        b"reload" => return persistence::reload(call),
        b"help" => {
            call.out.array(2);
            call.out.status(&format!("DEBUG {}", Reference::of(call.command).usage()));
            call.out.status(&format!("    {}", call.command.summary));
        }
        _ => {
            let request = format!("DEBUG {}", quoted(call.args[1]));
            return Err(Fail::not_offered(&request, "the only subcommand is RELOAD"));
        }
    }
    Ok(())
}

fn lolwut(call: &mut Call) -> Done {
    if call.args.len() > 2 && call.args[1].eq_ignore_ascii_case(b"version") {
        call.integer(2)?;
    }
    call.out.verbatim(&format!("Tidewall {TIDEWALL_VERSION}, which answers as Redis ver. {REDIS_VERSION}\n"));
    Ok(())
}

fn monitor(call: &mut Call) -> Done {
    let connection = &mut *call.connection;
    if connection.monitoring.is_none() {
        connection.monitoring = Some(call.server.diagnostics.monitors.add(&connection.client));
        connection.client.profile.lock().is_monitor = true;
    }
    call.out.ok();
    Ok(())
}
