//! Counting, timing and showing each command.
//!
//! Reading the clock twice would cost a GET a third of its time. So after a connection's first 64, short commands are
//! timed one in 64, unless the slow log is set fine enough to want them all.

use std::time::{Duration, Instant};

use tidewall_spec::{PRELOADS, RUNS_TRANSACTION};

use super::Hooks;
use crate::exec::call::Call;
use crate::state::diagnostics::Invocation;

const TIMED_ONE_IN: u32 = 64;
/// A whole batch of commands that each take less than this lasts about a millisecond.
const CLOCK_GOES_STALE: Duration = Duration::from_micros(30);

/// Present for a command that is timed.
pub(crate) struct Timer {
    started: Instant,
    /// How many commands it stands for.
    weight: u32,
}

/// Picks the short commands of one connection that are timed.
pub(crate) struct Sampler {
    /// The commands until the next that is timed, with that one.
    left: u32,
    /// What `left` began at.
    gap: u32,
    samples: u32,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { left: 1, gap: 1, samples: 0 }
    }
}

impl Sampler {
    /// The gaps are random, or a client that takes turns with two commands would have only one of them timed.
    #[cold]
    fn start(&mut self) -> Timer {
        let weight = self.gap;
        self.samples = self.samples.saturating_add(1);
        self.gap = if self.samples < TIMED_ONE_IN { 1 } else { fastrand::u32(1..2 * TIMED_ONE_IN) };
        self.left = self.gap;
        Timer { started: Instant::now(), weight }
    }
}

/// Runs just before a handler, also within transactions and scripts.
#[inline]
pub(crate) fn before_handler(call: &mut Call, hooks: Hooks) -> Option<Timer> {
    // A script is shown before the commands that it calls.
    if hooks.contains(Hooks::MONITOR) && call.command.has(PRELOADS) {
        show(call);
    }
    if hooks.contains(Hooks::TIMING) || !call.command.is_short(call.args.len()) {
        return Some(Timer { started: Instant::now(), weight: 1 });
    }
    sample(call)
}

/// For a short command.
#[inline(always)]
pub(crate) fn sample(call: &mut Call) -> Option<Timer> {
    let sampler = &mut call.connection.sampler;
    sampler.left -= 1;
    (sampler.left == 0).then(|| sampler.start())
}

/// Runs after a handler that replied or gave `error`, and not after one that is to run again.
#[inline]
pub(crate) fn after_handler(call: &mut Call, hooks: Hooks, timer: Option<Timer>, error: Option<&str>) {
    let tally = &call.server.diagnostics.tally;
    tally.count_calls(call.command, 1);
    stop(call, timer);
    if let Some(error) = error {
        tally.count_failure(Some(&call.command.spec), error);
    }
    if hooks.contains(Hooks::MONITOR) && !call.command.has(PRELOADS) {
        show(call);
    }
}

#[inline(always)]
pub(crate) fn stop(call: &mut Call, timer: Option<Timer>) {
    if let Some(timer) = timer {
        record_time(call, timer.started.elapsed(), timer.weight);
    }
}

#[inline(never)]
fn record_time(call: &mut Call, took: Duration, weight: u32) {
    let diagnostics = &call.server.diagnostics;
    diagnostics.tally.count_time(call.command, took * weight);
    if diagnostics.keeps_histograms() {
        diagnostics.tally.add_to_histogram(call.command, took, weight);
    }
    diagnostics.latency.note(call.command, call.now, took);
    // A transaction's commands are logged in its place.
    if !call.command.has(RUNS_TRANSACTION) {
        diagnostics.slowlog.note(&invocation(call), call.now, took);
    }
    // The requests after it in its batch inherit this time.
    if took > CLOCK_GOES_STALE && !call.connection.is_atomic() {
        call.now = call.server.shield.now();
    }
}

#[cold]
fn show(call: &Call) {
    call.server.diagnostics.monitors.show(&invocation(call));
}

fn invocation<'a>(call: &'a Call) -> Invocation<'a> {
    let connection = &*call.connection;
    Invocation {
        spec: call.command,
        args: call.args,
        client: &connection.client,
        db: connection.db,
        is_from_script: connection.script.is_some(),
    }
}
