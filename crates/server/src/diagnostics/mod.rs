//! What tools ask about the commands that have run.
//!
//! Reading the clock twice would cost a GET a third of its time. So short commands are timed one in 64, unless
//! the slow log is set fine enough to want them all.

mod latency;
mod monitor;
mod slowlog;
mod tally;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tidewall_settings::Settings;
use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, NO_MULTI, NO_SCRIPT, PRELOADS};

use self::latency::Latency;
use self::monitor::{Monitoring, Monitors};
use self::slowlog::SlowLog;
pub(crate) use self::tally::Tally;
use crate::exec::call::Call;
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::persistence;

#[rustfmt::skip]
pub(crate) const COMMANDS: &[Command] = &[
    row("slowlog", -2, 0, Parent(slowlog::SUBCOMMANDS, None), Local, "Reports the commands that were slow."),
    row("latency", -2, 0, Parent(latency::SUBCOMMANDS, None), Local, "Reports spikes of latency."),
    row("debug", -2, ADMIN, Parent(DEBUG, None), Local, "Tests the server."),
    row("monitor", 1, ADMIN | NO_SCRIPT | NO_MULTI, Plain(monitor::monitor), Local, "Streams every command that is run."),
];

const DEBUG: &[Command] = &[row(
    "debug|reload",
    -2,
    ADMIN | NO_SCRIPT | NO_MULTI,
    Plain(persistence::reload),
    Local,
    "Saves a snapshot, unless NOSAVE, and loads it in place of all keys.",
)];

const SAMPLED: u32 = 64;
/// Below this threshold in microseconds, the slow log may want a short command.
const FINE_THRESHOLD: i64 = 1000;

#[derive(Default)]
pub(crate) struct Diagnostics {
    pub tally: Tally,
    slowlog: SlowLog,
    latency: Latency,
    monitors: Arc<Monitors>,
    /// Whether every command is to be timed or shown.
    is_attentive: AtomicBool,
}

#[derive(Default)]
pub(crate) struct ClientDiagnostics {
    commands: u32,
    monitoring: Option<Monitoring>,
}

/// When a timed command began, and how many it stands for.
pub(crate) struct Started(Option<(Instant, u32)>);

impl Diagnostics {
    pub(crate) fn configure(&self, settings: &Settings) {
        self.slowlog.configure(settings);
        self.latency.configure(settings);
        self.is_attentive.store((0..FINE_THRESHOLD).contains(&settings.slowlog_log_slower_than), Relaxed);
    }

    #[inline(always)]
    pub(crate) fn wants_every_command(&self) -> bool {
        self.is_attentive.load(Relaxed) || self.monitors.are_listening()
    }
}

/// Runs just before a handler, also within transactions and scripts.
#[inline(always)]
pub(crate) fn before_handler(call: &mut Call) -> Started {
    let diagnostics = &call.server.diagnostics;
    let command = call.command;
    // A script is shown before the commands that it calls.
    if command.has(PRELOADS) && diagnostics.monitors.are_listening() {
        diagnostics.monitors.show(call);
    }
    if !command.is_short(call.args.len()) || diagnostics.is_attentive.load(Relaxed) {
        return Started(Some((Instant::now(), 1)));
    }
    before_short_handler(call)
}

#[inline(always)]
pub(crate) fn before_short_handler(call: &mut Call) -> Started {
    let count = &mut call.connection.diagnostics.commands;
    *count = count.wrapping_add(1);
    Started(count.is_multiple_of(SAMPLED).then(|| (Instant::now(), SAMPLED)))
}

/// Runs after a handler that replied or gave `error`, and not after one that is to run again.
#[inline(always)]
pub(crate) fn after_handler(call: &mut Call, started: Started, error: Option<&str>) {
    let diagnostics = &call.server.diagnostics;
    diagnostics.tally.count_calls(call.command, 1);
    note_time(call, started);
    if let Some(error) = error {
        diagnostics.tally.count_error(Some(call.command), false, error);
    }
    if diagnostics.monitors.are_listening() && !call.command.has(PRELOADS) {
        diagnostics.monitors.show(call);
    }
}

#[inline(always)]
pub(crate) fn note_time(call: &Call, started: Started) {
    if let Some((at, weight)) = started.0 {
        record_time(call, at.elapsed(), weight);
    }
}

#[inline(never)]
fn record_time(call: &Call, took: Duration, weight: u32) {
    let diagnostics = &call.server.diagnostics;
    diagnostics.tally.count_time(call.command, took * weight);
    diagnostics.latency.note(call, took);
    // A transaction's commands are logged in its place.
    if call.command.name != "exec" {
        diagnostics.slowlog.note(call, took);
    }
}

/// Runs for a command that was refused before its handler.
#[cold]
pub(crate) fn refused(call: &mut Call, error: &str) {
    call.server.diagnostics.tally.count_error(Some(call.command), true, error);
}

/// For RESET.
pub(crate) fn reset(call: &mut Call) {
    call.connection.diagnostics.monitoring = None;
    call.connection.client.profile.lock().is_monitor = false;
}

/// A command's arguments, without those that may be passwords.
fn shown_arguments<'a>(call: &Call<'a, '_>) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
    let name = call.command.name;
    let args = call.args;
    let follows = move |at: usize, distance: usize, word: &[u8]| {
        at > distance && args[at - distance].eq_ignore_ascii_case(word)
    };
    args.iter().enumerate().map(move |(at, &argument)| {
        let is_secret = match name {
            "auth" => at > 0,
            "hello" => follows(at, 1, b"auth") || follows(at, 2, b"auth"),
            "acl|setuser" => at > 1,
            "config|set" => {
                at % 2 == 1
                    && args[at - 1]
                        .to_ascii_lowercase()
                        .windows(4)
                        .any(|part| part == b"pass" || part == b"auth")
            }
            _ => false,
        };
        if is_secret { b"(redacted)" } else { argument }
    })
}
