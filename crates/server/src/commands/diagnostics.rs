//! The commands that tools use to see what has run.

use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, NO_MULTI, NO_SCRIPT};

use super::persistence;
use super::{latency, slowlog};
use crate::exec::call::Call;
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::Done;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("slowlog", -2, 0, Parent(slowlog::SUBCOMMANDS, None), Local, "Reports the commands that were slow."),
    row("latency", -2, 0, Parent(latency::SUBCOMMANDS, None), Local, "Reports spikes of latency."),
    row("debug", -2, ADMIN, Parent(DEBUG, None), Local, "Tests the server."),
    row("monitor", 1, ADMIN | NO_SCRIPT | NO_MULTI, Plain(monitor), Local, "Streams every command that is run."),
];

#[rustfmt::skip]
const DEBUG: &[Command] = &[
    row("debug|reload", -2, ADMIN | NO_SCRIPT | NO_MULTI, Plain(persistence::reload), Local, "Saves a snapshot, unless NOSAVE, and loads it in place of all keys."),
];

fn monitor(call: &mut Call) -> Done {
    let connection = &mut *call.connection;
    if connection.monitoring.is_none() {
        connection.monitoring = Some(call.server.diagnostics.monitors.add(&connection.client));
        connection.client.profile.lock().is_monitor = true;
    }
    call.out.ok();
    Ok(())
}
